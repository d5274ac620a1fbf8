//! References to a script's *inputs*, which are the elements of `KEYS` and `ARGV`.
//!
//! Making a Lua string means hashing, copying and later collecting its bytes. That is wasted on an input that
//! the script only passes to commands. Such a script is given a *reference* instead: a light userdata that
//! holds the input's position. [`Lua::fill_with_strings`] turns a reference back into the request's bytes.

use std::ffi::c_void;
use std::ptr::{self, NonNull};

use mlua::ffi;

use super::{Lua, set_during};

/// `KEYS` and `ARGV`.
pub(in crate::engine::lua) type Inputs<'a> = [&'a [&'a [u8]]; 2];

impl Lua<'_> {
    /// Lets native functions reach `inputs` while `work` runs.
    #[inline]
    pub fn provide_inputs<T>(self, inputs: &Inputs, work: impl FnOnce() -> T) -> T {
        set_during(&self.shared.inputs, NonNull::from(inputs).cast(), work)
    }

    /// Calls `work` with the inputs that [`Self::provide_inputs`] has set.
    #[inline]
    pub fn with_inputs<T>(self, work: impl FnOnce(Inputs) -> T) -> T {
        let inputs = self.shared.inputs.get().expect("scripts run with inputs");
        // SAFETY: the pointer is set, so this call is nested in `provide_inputs`, which borrows the inputs.
        // `work` must accept inputs of any lifetime, so it cannot keep them.
        work(unsafe { inputs.read() })
    }

    /// Pushes a reference to `inputs[table][position]`.
    #[inline]
    pub fn push_reference(self, table: usize, position: usize) {
        // Addresses start at 1, because the null address is `cjson.null`.
        let address = ptr::without_provenance_mut(1 + position * 2 + table);
        // SAFETY: `begin_operation` makes room. Lua never dereferences a light userdata.
        unsafe { ffi::lua_pushlightuserdata(self.frame.begin_operation(0, 1), address) }
    }
}

/// The input that a light userdata refers to, or `None` if it is not a reference.
#[inline]
pub(super) fn resolve<'a>(address: *mut c_void, inputs: Inputs<'a>) -> Option<&'a [u8]> {
    let number = address.addr().checked_sub(1)?;
    inputs[number % 2].get(number / 2).copied()
}
