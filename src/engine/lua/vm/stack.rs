//! Pushing, moving and reading values on Lua's stack.
//!
//! A [`Frame`](super::Frame) is Rust's record of the running function's part of the stack. Each operation
//! first checks its indexes against the frame, and panics on a mistake. A string is *borrowed* while Rust
//! holds a slice of its bytes. During that time the string and all values below it are *pinned*: they cannot
//! be moved or popped.
//!
//! `begin_operation(pops, pushes)` precedes a call of Lua's C API that pops and then pushes that many values.
//! It checks that the values to pop exist and are not pinned, makes room for the new values, and returns the
//! Lua state.

use std::ffi::c_int;
use std::ptr;

use mlua::ffi;

use super::{Index, Lua};

/// The type of a value on the stack, and the value itself if it is a boolean or a number.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(in crate::engine::lua) enum Value {
    /// The index is past the top, as for an argument that was not given.
    Absent,
    Nil,
    Boolean(bool),
    Number(f64),
    String,
    Table,
    Function,
    Coroutine,
    /// `cjson.null`, which is the only userdata value in this VM.
    Null,
}

impl Lua<'_> {
    /// How many values the stack has.
    #[inline]
    pub fn top(self) -> Index {
        self.frame.top()
    }

    /// Pops values, or pushes nils, until the stack has `top` values.
    #[inline]
    pub fn set_top(self, top: Index) {
        assert!(top >= 0, "the Lua stack cannot have a negative height");
        let state = self.frame.begin_operation((self.top() - top).max(0), (top - self.top()).max(0));
        // SAFETY: `begin_operation` has checked the values to pop, and made room for the nils.
        unsafe { ffi::lua_settop(state, top) }
    }

    #[inline]
    pub fn pop(self, count: c_int) {
        // SAFETY: `begin_operation` checks that the values exist and are not pinned.
        unsafe { ffi::lua_pop(self.frame.begin_operation(count, 0), count) }
    }

    /// Pops every value above the highest borrowed string.
    pub fn pop_unborrowed(self) {
        self.set_top(self.frame.pinned_count());
    }

    /// Makes room for `count` more values. Returns false if that would exceed Lua's limit of 8,000 values for
    /// one function.
    ///
    /// A push past that limit panics, so call this first wherever a script controls how many values are
    /// pushed. A function called from Lua starts with room for 20 values besides its arguments.
    #[inline]
    pub fn try_reserve(self, count: c_int) -> bool {
        self.frame.grow(count)
    }

    /// Moves the top value to `index`. The values at `index` and above each move up by one.
    #[inline]
    pub fn insert(self, index: Index) {
        // SAFETY: the value exists, and neither it nor any above it is borrowed.
        unsafe { ffi::lua_insert(self.frame.state, self.frame.movable_index(index)) }
    }

    /// Pops the top value, and replaces the value at `index` with it.
    #[inline]
    pub fn replace(self, index: Index) {
        let index = self.frame.movable_index(index);
        // SAFETY: both values exist, and neither is borrowed.
        unsafe { ffi::lua_replace(self.frame.begin_operation(1, 0), index) }
    }

    #[inline]
    pub fn push_copy(self, index: Index) {
        let index = self.frame.existing_index(index);
        // SAFETY: the value exists, and `begin_operation` makes room.
        unsafe { ffi::lua_pushvalue(self.frame.begin_operation(0, 1), index) }
    }

    #[inline]
    pub fn push_nil(self) {
        // SAFETY: `begin_operation` makes room.
        unsafe { ffi::lua_pushnil(self.frame.begin_operation(0, 1)) }
    }

    /// Pushes `cjson.null`.
    pub fn push_null(self) {
        // SAFETY: `begin_operation` makes room, and Lua never follows the pointer.
        unsafe { ffi::lua_pushlightuserdata(self.frame.begin_operation(0, 1), ptr::null_mut()) }
    }

    #[inline]
    pub fn push_boolean(self, value: bool) {
        // SAFETY: `begin_operation` makes room.
        unsafe { ffi::lua_pushboolean(self.frame.begin_operation(0, 1), value.into()) }
    }

    #[inline]
    pub fn push_number(self, value: f64) {
        // SAFETY: `begin_operation` makes room.
        unsafe { ffi::lua_pushnumber(self.frame.begin_operation(0, 1), value) }
    }

    #[inline]
    pub fn value(self, index: Index) -> Value {
        let Some(index) = self.frame.absolute_index(index) else { return Value::Absent };
        let state = self.frame.state;
        // SAFETY: the value exists, and these calls only read it.
        unsafe {
            match ffi::lua_type(state, index) {
                ffi::LUA_TSTRING => Value::String,
                ffi::LUA_TNUMBER => Value::Number(ffi::lua_tonumber(state, index)),
                ffi::LUA_TNIL => Value::Nil,
                ffi::LUA_TBOOLEAN => Value::Boolean(ffi::lua_toboolean(state, index) != 0),
                ffi::LUA_TTABLE => Value::Table,
                ffi::LUA_TFUNCTION => Value::Function,
                ffi::LUA_TTHREAD => Value::Coroutine,
                _ => Value::Null,
            }
        }
    }

    /// Whether the value at `index` exists and is neither nil nor false.
    #[inline]
    pub fn is_true(self, index: Index) -> bool {
        // SAFETY: the value exists.
        self.frame
            .absolute_index(index)
            .is_some_and(|index| unsafe { ffi::lua_toboolean(self.frame.state, index) } != 0)
    }

    /// Whether the value is a function written in Rust or C.
    pub fn is_native(self, index: Index) -> bool {
        // SAFETY: the value exists.
        self.frame
            .absolute_index(index)
            .is_some_and(|index| unsafe { ffi::lua_iscfunction(self.frame.state, index) } != 0)
    }

    /// Reads a number, or a string that Lua can convert to a number.
    #[inline]
    pub fn to_number(self, index: Index) -> Option<f64> {
        let (state, index) = (self.frame.state, self.frame.absolute_index(index)?);
        // SAFETY: the value exists, and these calls only read it.
        unsafe {
            let number = ffi::lua_tonumber(state, index);
            // `lua_tonumber` also returns 0 for a value that it cannot convert.
            (number != 0.0 || ffi::lua_isnumber(state, index) != 0).then_some(number)
        }
    }
}
