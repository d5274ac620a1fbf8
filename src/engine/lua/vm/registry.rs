//! The tables that Lua keeps outside the stack: the globals, each function's *environment* (the table in
//! which it looks up globals), and the *registry*, which only Rust can reach.
//!
//! `begin_operation(pops, pushes)` checks that the values to pop exist, and makes room for the values to
//! push.

use std::ffi::c_int;

use mlua::ffi;

use super::{Index, Lua};

/// The key of a value that the registry keeps alive.
#[derive(Clone, Copy)]
pub(in crate::engine::lua) struct RegistryKey(c_int);

impl Lua<'_> {
    /// Pops a table, and makes it the environment of the function at index `function`.
    pub fn set_environment(self, function: Index) {
        let function = self.frame.existing_index(function);
        self.assert_table_on_top();
        // SAFETY: the top value is a table, and Lua ignores a target that has no environment.
        unsafe { ffi::lua_setfenv(self.frame.begin_operation(1, 0), function) };
    }

    pub fn push_globals(self) {
        // SAFETY: `begin_operation` makes room.
        unsafe { ffi::lua_pushvalue(self.frame.begin_operation(0, 1), ffi::LUA_GLOBALSINDEX) }
    }

    /// Pops a table, and makes it the environment of new functions and coroutines.
    pub fn set_globals(self) {
        self.assert_table_on_top();
        // SAFETY: the top value is a table, and `begin_operation` checks the pop.
        unsafe { ffi::lua_replace(self.frame.begin_operation(1, 0), ffi::LUA_GLOBALSINDEX) }
    }

    /// Pushes the registry. Its integer keys are reserved for [`RegistryKey`].
    pub fn push_registry(self) {
        // SAFETY: `begin_operation` makes room.
        unsafe { ffi::lua_pushvalue(self.frame.begin_operation(0, 1), ffi::LUA_REGISTRYINDEX) }
    }

    /// Pops a value and stores it in the registry, which keeps it from the garbage collector.
    pub fn register(self) -> RegistryKey {
        self.frame.reserve(1);
        // SAFETY: there is room for the temporary value that Lua pushes, and `begin_operation` checks the
        // pop.
        RegistryKey(unsafe { ffi::luaL_ref(self.frame.begin_operation(1, 0), ffi::LUA_REGISTRYINDEX) })
    }

    pub fn unregister(self, key: RegistryKey) {
        self.frame.reserve(1);
        // SAFETY: there is room for the temporary value that Lua pushes.
        unsafe { ffi::luaL_unref(self.frame.state, ffi::LUA_REGISTRYINDEX, key.0) }
    }

    #[inline]
    pub fn push_registered(self, key: RegistryKey) {
        // SAFETY: the registry is a table, and `begin_operation` makes room.
        unsafe { ffi::lua_rawgeti_(self.frame.begin_operation(0, 1), ffi::LUA_REGISTRYINDEX, key.0) }
    }
}
