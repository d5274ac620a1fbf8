//! Iterating over the keys of a Lua table. A `table` parameter is the table's index on the stack.

use std::ffi::c_int;

use mlua::ffi;

use super::{Index, Lua};

/// What the JSON and MessagePack encoders need to know to choose whether a table is an array or a map.
pub(in crate::engine::lua) struct KeySummary {
    pub count: usize,
    /// The largest key if every key is a positive integer, and otherwise `None`.
    pub max_array_index: Option<usize>,
}

impl Lua<'_> {
    /// Pops a key, pushes the table's next key and its value, and returns true. Start with nil as the key.
    /// If the popped key is the table's last, or is not in the table, this pushes nothing and returns false.
    /// It panics if the stack cannot grow by two values.
    pub fn next(self, table: Index) -> bool {
        /// Returns the number of its results: 2 for the next key and its value, or 0 after the last key.
        ///
        /// # Safety
        /// Only `lua_pcall` calls this, with a table and a key as the arguments.
        unsafe extern "C-unwind" fn protected_next(state: *mut ffi::lua_State) -> c_int {
            // SAFETY: the caller passes a table and a key. This frame has nothing to drop if Lua raises an
            // error.
            if unsafe { ffi::lua_next(state, 1) } != 0 { 2 } else { 0 }
        }

        // The key is about to be popped, so `movable_index` panics if it is a string that Rust has borrowed.
        let (state, table, key) = (self.frame.state, self.table_index(table), self.frame.movable_index(-1));
        self.frame.reserve(2);
        // SAFETY: the value is a table, the key is not borrowed, and there is room. `lua_next` raises an error
        // for an unknown key, so it runs unprotected only for nil or a key that has a value.
        unsafe {
            ffi::lua_pushvalue(state, key);
            ffi::lua_rawget_(state, table);
            let has_value = ffi::lua_isnil(state, -1) == 0;
            let cannot_raise = has_value || ffi::lua_isnil(state, key) != 0;
            ffi::lua_settop(state, key);
            if cannot_raise {
                ffi::lua_next(state, table);
            } else {
                // The garbage collector may have just removed this key's value from a weak table. Lua can
                // still continue from the key in that case, so `lua_next` is tried in a protected call.
                ffi::lua_pushvalue(state, table);
                ffi::lua_insert(state, key);
                ffi::lua_pushcfunction(state, protected_next);
                ffi::lua_insert(state, key);
                if ffi::lua_pcall(state, 2, ffi::LUA_MULTRET, 0) != ffi::LUA_OK {
                    ffi::lua_pop(state, 1);
                }
            }
        }
        self.frame.reload_top();
        // If there was a next key, it has replaced the old key, and its value lies above it.
        self.top() > key
    }

    /// Counts a table's keys, and finds the largest. Panics if the stack cannot grow by two values.
    pub fn summarize_keys(self, table: Index) -> KeySummary {
        let (state, table) = (self.frame.state, self.table_index(table));
        let mut keys = KeySummary { count: 0, max_array_index: Some(0) };
        self.frame.reserve(2);
        // SAFETY: the value is a table, and there is room. Each key comes from `lua_next`, and nothing changes
        // the table meanwhile. The stack ends as it began.
        unsafe {
            ffi::lua_pushnil(state);
            while ffi::lua_next(state, table) != 0 {
                ffi::lua_pop(state, 1);
                keys.count += 1;
                keys.max_array_index = keys.max_array_index.and_then(|highest| {
                    let key = (ffi::lua_type(state, -1) == ffi::LUA_TNUMBER)
                        .then(|| ffi::lua_tonumber(state, -1))?;
                    (key >= 1.0 && key.fract() == 0.0).then_some(highest.max(key as usize))
                });
            }
        }
        keys
    }
}
