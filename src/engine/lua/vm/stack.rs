//! A thread's stack, through operations that cannot raise.
//!
//! The compiler does not check the *stack discipline*, which is that of Lua's C API: an index names a
//! value that exists, and a table where one is needed; a push has room, of which a native function starts
//! with 20 slots; and borrowed bytes are used only while their string is on the stack or in a table that
//! is. Debug builds of Lua assert all but the last.

use std::ffi::c_int;
use std::{ptr, slice};

use mlua::ffi;

use super::Shared;

/// A place on the stack: 1 is the bottom and -1 the top.
pub(in crate::engine::lua) type Index = c_int;

pub(in crate::engine::lua) const REGISTRY: Index = ffi::LUA_REGISTRYINDEX;

pub(in crate::engine::lua) const fn upvalue(number: c_int) -> Index {
    ffi::lua_upvalueindex(number)
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(in crate::engine::lua) enum Value<'a> {
    /// Past the top: an argument that was not given.
    Absent,
    Nil,
    Boolean(bool),
    Number(f64),
    String(&'a [u8]),
    Table,
    Function,
    Coroutine,
    /// `cjson.null`, the only userdata that there is.
    Null,
}

/// A handle on one thread of the VM.
#[derive(Clone, Copy)]
pub(in crate::engine::lua) struct Lua<'a> {
    pub(super) state: *mut ffi::lua_State,
    pub shared: &'a Shared,
}

/// Defines methods that are one call of the C API each.
macro_rules! operations {
    ($state:ident; $($(#[$doc:meta])* fn $name:ident($($argument:ident: $type:ty),*) $(-> $result:ty)? $body:block)*) => {
        $($(#[$doc])* #[inline] pub fn $name(self, $($argument: $type),*) $(-> $result)? {
            let $state = self.state;
            // SAFETY: the stack discipline. None of these runs a metamethod or can be refused memory.
            unsafe { $body }
        })*
    };
}

impl<'a> Lua<'a> {
    operations! { state;
        fn top() -> Index { ffi::lua_gettop(state) }
        fn set_top(top: Index) { ffi::lua_settop(state, top) }
        fn pop(count: c_int) { ffi::lua_pop(state, count) }
        /// Moves the top value to `index`, and those from there on up.
        fn insert(index: Index) { ffi::lua_insert(state, index) }
        /// Pops a value into `index`.
        fn replace(index: Index) { ffi::lua_replace(state, index) }
        fn remove(index: Index) { ffi::lua_remove(state, index) }
        /// Makes room for `count` more values, unless that takes one function past 8,000.
        fn make_room(count: c_int) -> bool { ffi::lua_checkstack(state, count) != 0 }

        fn push_copy(index: Index) { ffi::lua_pushvalue(state, index) }
        fn push_nil() { ffi::lua_pushnil(state) }
        fn push_null() { ffi::lua_pushlightuserdata(state, ptr::null_mut()) }
        fn push_boolean(value: bool) { ffi::lua_pushboolean(state, value.into()) }
        fn push_number(value: f64) { ffi::lua_pushnumber(state, value) }
        fn push_bytes(bytes: &[u8]) { ffi::lua_pushlstring_(state, bytes.as_ptr().cast(), bytes.len()) }
        fn push_table(elements: c_int, fields: c_int) { ffi::lua_createtable(state, elements, fields) }
        fn push_globals() { ffi::lua_pushvalue(state, ffi::LUA_GLOBALSINDEX) }
        /// Pops the table that new functions and coroutines take as their globals.
        fn set_globals() { ffi::lua_replace(state, ffi::LUA_GLOBALSINDEX) }

        fn is_true(index: Index) -> bool { ffi::lua_toboolean(state, index) != 0 }
        fn is_native(index: Index) -> bool { ffi::lua_iscfunction(state, index) != 0 }
        /// A number, or a string that reads as one.
        fn to_number(index: Index) -> Option<f64> {
            let number = ffi::lua_tonumber(state, index);
            (number != 0.0 || ffi::lua_isnumber(state, index) != 0).then_some(number)
        }
        /// A string, or a number, which becomes a string in its place.
        fn to_bytes(index: Index) -> Option<&'a [u8]> {
            let mut len = 0;
            let bytes = ffi::lua_tolstring(state, index, &raw mut len);
            (!bytes.is_null()).then(|| slice::from_raw_parts(bytes.cast(), len))
        }

        /// The `#` of a table.
        fn length(table: Index) -> c_int { ffi::lua_objlen(state, table) as c_int }
        /// Replaces the key on top with its value.
        fn get(table: Index) { ffi::lua_rawget_(state, table) }
        /// Pops a value and, below it, a key that is neither nil nor NaN.
        fn set(table: Index) { ffi::lua_rawset(state, table) }
        fn get_at(table: Index, position: c_int) { ffi::lua_rawgeti_(state, table, position) }
        fn set_at(table: Index, position: c_int) { ffi::lua_rawseti_(state, table, position) }
        /// Replaces nil or one of the table's keys with the next key and its value, or with nothing.
        fn next(table: Index) -> bool { ffi::lua_next(state, table) != 0 }
        /// Pushes nothing if there is none.
        fn push_metatable(index: Index) -> bool { ffi::lua_getmetatable(state, index) != 0 }
        fn set_metatable(index: Index) { ffi::lua_setmetatable(state, index); }
        /// Pops the table in which `function` will find its globals.
        fn set_environment(function: Index) { ffi::lua_setfenv(state, function); }

        /// Pops a value into the registry, and gives its position there.
        fn register() -> c_int { ffi::luaL_ref(state, REGISTRY) }
        fn unregister(position: c_int) { ffi::luaL_unref(state, REGISTRY, position) }

        fn kind(index: Index) -> c_int { ffi::lua_type(state, index) }
    }

    #[inline]
    pub fn value(self, index: Index) -> Value<'a> {
        match self.kind(index) {
            ffi::LUA_TSTRING => Value::String(self.to_bytes(index).unwrap_or_default()),
            ffi::LUA_TNUMBER => Value::Number(self.to_number(index).unwrap_or_default()),
            ffi::LUA_TNIL => Value::Nil,
            ffi::LUA_TBOOLEAN => Value::Boolean(self.is_true(index)),
            ffi::LUA_TTABLE => Value::Table,
            ffi::LUA_TFUNCTION => Value::Function,
            ffi::LUA_TTHREAD => Value::Coroutine,
            ffi::LUA_TNONE => Value::Absent,
            _ => Value::Null,
        }
    }
}
