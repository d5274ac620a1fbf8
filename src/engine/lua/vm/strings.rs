//! Pushes strings onto the Lua stack, and borrows the bytes of strings that are on the stack.
//!
//! Lua keeps a string alive while it is on the stack, and never moves or changes its bytes. So a borrow
//! *pins* the string and the values below it: until the borrow ends, popping or replacing them panics.

use std::slice;

use mlua::ffi;

use super::inputs::{Inputs, resolve};
use super::{Index, Lua};

impl<'a> Lua<'a> {
    #[inline]
    pub fn push_bytes(self, bytes: &[u8]) {
        let (pops, pushes) = (0, 1);
        // SAFETY: `begin_operation` makes room on the stack, and Lua copies the bytes.
        unsafe {
            ffi::lua_pushlstring_(
                self.frame.begin_operation(pops, pushes),
                bytes.as_ptr().cast(),
                bytes.len(),
            )
        }
    }

    /// Borrows a string for as long as this `Lua` lives. That suits a function's arguments, which stay on
    /// the stack. A number is first converted to a string in place. Any other value gives `None`.
    #[inline]
    pub fn to_bytes(self, index: Index) -> Option<&'a [u8]> {
        let index = self.frame.absolute_index(index)?;
        // SAFETY: the value exists, and is pinned for `'a` if it is a string.
        unsafe { self.unpinned_bytes(index) }.inspect(|_| self.frame.pin(index))
    }

    /// Borrows many arguments at once, as [`Self::to_bytes`] does: `strings[n]` gets the value at stack index
    /// `n + 1`, from `n = start` on. A reference to one of `inputs` gives that input. Stops at the end of
    /// `strings` or at a value of any other type, and returns the `n` at which it stopped.
    #[inline]
    pub fn fill_with_strings<'b>(self, strings: &mut [&'b [u8]], start: usize, inputs: Inputs<'b>) -> usize
    where
        'a: 'b,
    {
        let (end, mut position) = (strings.len().min(self.top() as usize), start);
        while position < end {
            let (state, index) = (self.frame.state, position as Index + 1);
            // SAFETY: the values up to `end` exist, and the borrowed strings are pinned for `'a` after the
            // loop.
            let bytes = unsafe {
                match ffi::lua_type(state, index) {
                    ffi::LUA_TSTRING => self.unpinned_bytes(index),
                    ffi::LUA_TLIGHTUSERDATA => resolve(ffi::lua_touserdata(state, index), inputs),
                    _ => None,
                }
            };
            let Some(bytes) = bytes else { break };
            strings[position] = bytes;
            position += 1;
        }
        self.frame.pin(position.min(end) as Index);
        position
    }

    /// As [`Self::to_bytes`], for a string that must be popped later. The borrow ends when `work` returns.
    #[inline]
    pub fn with_bytes<T>(self, index: Index, work: impl FnOnce(&[u8]) -> T) -> Option<T> {
        let index = self.frame.absolute_index(index)?;
        // SAFETY: the value exists, and is pinned while `work` runs. `work` cannot keep the bytes afterwards.
        let bytes = unsafe { self.unpinned_bytes(index) }?;
        Some(self.frame.pin_during(index, || work(bytes)))
    }

    /// As [`Self::with_bytes`], for a value that is known to be a string or a number.
    #[inline]
    pub fn with_string<T>(self, index: Index, work: impl FnOnce(&[u8]) -> T) -> T {
        self.with_bytes(index, work).expect("the Lua value is a string")
    }

    /// As [`Self::to_bytes`], but does not pin the string.
    ///
    /// # Safety
    /// A value must exist at `index`, and must stay there while the bytes are in use.
    #[inline]
    unsafe fn unpinned_bytes(self, index: Index) -> Option<&'a [u8]> {
        let mut len = 0;
        // SAFETY: the caller keeps the value on the stack. Lua returns null or the address of `len` bytes.
        unsafe {
            let bytes = ffi::lua_tolstring(self.frame.state, index, &raw mut len);
            (!bytes.is_null()).then(|| slice::from_raw_parts(bytes.cast(), len))
        }
    }
}
