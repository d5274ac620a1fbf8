//! Reading and writing Lua tables.
//!
//! A `table` parameter is the table's index on the stack. All access is *raw*, which in Lua means that no
//! metamethod runs, so no operation can raise a Lua error. Each operation first checks the stack through the
//! [`Frame`](super::Frame), and panics on a mistake. The frame's `begin_operation(pops, pushes)` checks that
//! the stack has `pops` values to pop, and makes room to push `pushes` values.

use std::ffi::c_int;
use std::ops::Range;

use mlua::ffi;

use super::{Index, Lua, Value};

/// The most room that a new table is given in advance. Lua raises an error for a size that is too large.
const MAX_PREALLOCATED: usize = 1 << 24;

impl Lua<'_> {
    /// Returns the positive stack index of a table. Panics if the value is not a table.
    #[inline]
    pub(super) fn table_index(self, index: Index) -> Index {
        let index = self.frame.existing_index(index);
        // SAFETY: the value exists.
        let is_table = unsafe { ffi::lua_type(self.frame.state, index) } == ffi::LUA_TTABLE;
        assert!(is_table, "the Lua value is not a table");
        index
    }

    pub(super) fn assert_table_on_top(self) {
        self.table_index(-1);
    }

    /// Pushes an empty table with room for this many array elements and other fields.
    #[inline]
    pub fn push_table(self, elements: usize, fields: usize) {
        let [elements, fields] = [elements, fields].map(|count| count.min(MAX_PREALLOCATED) as c_int);
        // SAFETY: `begin_operation` makes room, and the sizes are within Lua's limit.
        unsafe { ffi::lua_createtable(self.frame.begin_operation(0, 1), elements, fields) }
    }

    /// Returns the table's length, as Lua's `#` operator does.
    pub fn length(self, table: Index) -> c_int {
        // SAFETY: the value is a table.
        unsafe { ffi::lua_objlen(self.frame.state, self.table_index(table)) as c_int }
    }

    /// Pops a key, and pushes `table[key]`.
    pub fn raw_get(self, table: Index) {
        let table = self.table_index(table);
        // SAFETY: the value is a table, and `begin_operation` checks that the key may be popped.
        unsafe { ffi::lua_rawget_(self.frame.begin_operation(1, 1), table) }
    }

    /// Pops a value and then a key, and sets `table[key] = value`. If the key is nil or NaN, both are popped,
    /// nothing is set, and the error is Lua's message.
    #[inline]
    pub fn try_raw_set(self, table: Index) -> Result<(), &'static str> {
        let table = self.table_index(table);
        let problem = match self.value(-2) {
            Value::Nil => "table index is nil",
            Value::Number(key) if key.is_nan() => "table index is NaN",
            _ => {
                // SAFETY: the value is a table, the key is valid, and `begin_operation` checks the pops.
                unsafe { ffi::lua_rawset(self.frame.begin_operation(2, 0), table) };
                return Ok(());
            }
        };
        self.pop(2);
        Err(problem)
    }

    /// As [`Self::try_raw_set`], for a key that is known to be valid.
    #[inline]
    pub fn raw_set(self, table: Index) {
        self.try_raw_set(table).expect("the key is neither nil nor NaN");
    }

    /// Pushes `table[position]`.
    #[inline]
    pub fn push_element(self, table: Index, position: c_int) {
        let table = self.table_index(table);
        // SAFETY: the value is a table, and `begin_operation` makes room.
        unsafe { ffi::lua_rawgeti_(self.frame.begin_operation(0, 1), table, position) }
    }

    /// Pops a value, and sets `table[position] = value`.
    #[inline]
    pub fn set_element(self, table: Index, position: c_int) {
        let table = self.table_index(table);
        // SAFETY: the value is a table, and `begin_operation` checks the pop.
        unsafe { ffi::lua_rawseti_(self.frame.begin_operation(1, 0), table, position) }
    }

    /// Pushes `table[name]`, and also returns it as a [`Value`].
    #[inline]
    pub fn push_field(self, table: Index, name: &str) -> Value {
        let table = self.table_index(table);
        self.push_bytes(name.as_bytes());
        // SAFETY: the value is a table, and the key was just pushed. The call replaces the key with the
        // field's value, so the stack's height does not change.
        unsafe { ffi::lua_rawget_(self.frame.state, table) };
        self.value(-1)
    }

    /// Pops a value, and sets `table[name] = value`.
    #[inline]
    pub fn set_field(self, table: Index, name: &str) {
        let table = self.table_index(table);
        self.push_bytes(name.as_bytes());
        // `lua_rawset` needs the value above the key, so push a copy. The original is popped afterwards.
        self.push_copy(-2);
        // SAFETY: the value is a table, the key is a string, and `begin_operation` checks the pops.
        unsafe { ffi::lua_rawset(self.frame.begin_operation(2, 0), table) };
        self.pop(1);
    }

    /// Sets `table[1]`, `table[2]` and so on to `strings`, and then sets the elements at
    /// `positions_to_clear` to nil.
    #[inline]
    pub fn set_strings(self, table: Index, strings: &[&[u8]], positions_to_clear: Range<c_int>) {
        let (state, table) = (self.frame.state, self.table_index(table));
        self.frame.reserve(1);
        // SAFETY: the value is a table, and there is room for the one value that is pushed and popped.
        unsafe {
            for (string, position) in strings.iter().zip(1..c_int::MAX) {
                ffi::lua_pushlstring_(state, string.as_ptr().cast(), string.len());
                ffi::lua_rawseti_(state, table, position);
            }
            for position in positions_to_clear {
                ffi::lua_pushnil(state);
                ffi::lua_rawseti_(state, table, position);
            }
        }
    }

    /// Pushes the metatable of the value at `index` and returns true. Pushes nothing if the value has none.
    pub fn push_metatable(self, index: Index) -> bool {
        let index = self.frame.existing_index(index);
        self.frame.reserve(1);
        // SAFETY: the value exists, and there is room.
        let has_metatable = unsafe { ffi::lua_getmetatable(self.frame.state, index) } != 0;
        // Lua may or may not have pushed a value, so the frame reads the stack's height again.
        self.frame.reload_top();
        has_metatable
    }

    /// Pops a table, which becomes the metatable of the table at `table`.
    pub fn set_metatable(self, table: Index) {
        let table = self.table_index(table);
        self.assert_table_on_top();
        // SAFETY: both values are tables, and `begin_operation` checks the pop.
        unsafe { ffi::lua_setmetatable(self.frame.begin_operation(1, 0), table) };
    }
}
