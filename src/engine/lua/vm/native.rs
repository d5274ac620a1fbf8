//! Calls between Lua and Rust, in both directions.

use std::ffi::{CStr, c_char, c_int};
use std::ptr::{self, NonNull};

use mlua::ffi;

use super::{Index, Lua, upvalue};

/// An error whose value is on top of the stack.
#[derive(Debug)]
pub(in crate::engine::lua) struct Raised;

/// How a native function ends. What may raise is left to the trampoline.
pub(in crate::engine::lua) enum Return {
    /// With this many values from the top of the stack.
    Values(c_int),
    /// As Lua's own function in its first upvalue does, given the stack as it now is.
    Original,
    /// With the result of calling the function in its first upvalue on the stack's values.
    Call,
    /// With `first < second`.
    Less,
    /// With `first[second]`.
    Lookup,
}

pub(in crate::engine::lua) type Step<T = ()> = Result<T, Raised>;
pub(in crate::engine::lua) type Returned = Step<Return>;

/// A Rust function that Lua can call.
#[derive(Clone, Copy)]
pub(in crate::engine::lua) struct Native(ffi::lua_CFunction);

/// Takes a function, or a closure that captures nothing.
pub(in crate::engine::lua) fn native<F: Fn(Lua) -> Returned + Copy>(_: F) -> Native {
    const { assert!(size_of::<F>() == 0) };
    Native(trampoline::<F>)
}

unsafe extern "C-unwind" fn trampoline<F: Fn(Lua) -> Returned + Copy>(state: *mut ffi::lua_State) -> c_int {
    // SAFETY: Lua passes a thread of our state. `F` has no size, and `native` was given one. When
    // anything below raises, `function` has returned and this frame owns nothing.
    unsafe {
        let (lua, function) = (Lua::from_state(state), NonNull::<F>::dangling().as_ref());
        lua.shared.heap.refusable.set(false);
        let returned = function(lua);
        lua.shared.heap.refusable.set(true);
        match returned {
            Ok(Return::Values(count)) => return count,
            Ok(Return::Original) => return ffi::lua_tocfunction(state, upvalue(1)).map_or(0, |f| f(state)),
            Ok(Return::Call) => {
                lua.push_copy(upvalue(1));
                lua.insert(1);
                ffi::lua_call(state, lua.top() - 1, 1);
            }
            Ok(Return::Less) => lua.push_boolean(ffi::lua_lessthan(state, 1, 2) != 0),
            Ok(Return::Lookup) => ffi::lua_gettable_(state, 1),
            Err(Raised) => ffi::lua_error(state),
        }
        1
    }
}

/// A function on the call stack.
pub(in crate::engine::lua) struct Frame {
    pub name: Vec<u8>,
    pub is_method: bool,
    pub is_native: bool,
    pub source: Vec<u8>,
    pub short_source: Vec<u8>,
    pub line: c_int,
}

impl Lua<'_> {
    /// Pushes a function, which takes the top `upvalues` values with it.
    pub fn push_native(self, function: Native, upvalues: c_int) {
        // SAFETY: the stack discipline.
        unsafe { ffi::lua_pushcclosure(self.state, function.0, upvalues) }
    }

    /// Calls the function below the top `arguments` values, for all its results if `results` is `None`.
    pub fn call(self, arguments: c_int, results: Option<c_int>) -> Step {
        self.call_handled(arguments, results, 0)
    }

    /// As [`Self::call`]. An error first goes through the function at `handler`, where it happens.
    #[inline]
    pub fn call_handled(self, arguments: c_int, results: Option<c_int>, handler: Index) -> Step {
        self.shared.heap.refusable.set(true);
        // SAFETY: the stack discipline. The call is protected.
        let status =
            unsafe { ffi::lua_pcall(self.state, arguments, results.unwrap_or(ffi::LUA_MULTRET), handler) };
        self.shared.heap.refusable.set(false);
        if status == ffi::LUA_OK { Ok(()) } else { Err(Raised) }
    }

    /// Pushes a coroutine that will run the function at `function`.
    pub fn push_coroutine(self, function: Index) {
        // SAFETY: the stack discipline. A new thread has room for a value.
        unsafe { ffi::lua_xpush(self.state, ffi::lua_newthread(self.state), function) }
    }

    /// Grows a coroutine's stack ahead of a resume. Lua would do so outside any protected call, where
    /// being refused memory ends the process.
    pub fn make_room_in(self, coroutine: Index, values: c_int) {
        // SAFETY: the stack discipline. Anything but a coroutine gives null.
        unsafe {
            if let Some(thread) = NonNull::new(ffi::lua_tothread(self.state, coroutine)) {
                ffi::lua_checkstack(thread.as_ptr(), values);
            }
        }
    }

    /// Level 0 is the running function, and 1 its caller.
    pub fn frame(self, level: c_int) -> Option<Frame> {
        // SAFETY: zeros are a valid `lua_Debug`, which Lua fills with null or terminated strings.
        unsafe {
            let text =
                |text: *const c_char| if text.is_null() { b"?" } else { CStr::from_ptr(text).to_bytes() };
            let mut info: ffi::lua_Debug = std::mem::zeroed();
            if ffi::lua_getstack(self.state, level, &raw mut info) == 0 {
                return None;
            }
            ffi::lua_getinfo(self.state, c"nSl".as_ptr(), &raw mut info);
            Some(Frame {
                name: text(info.name).to_vec(),
                is_method: text(info.namewhat) == b"method",
                is_native: text(info.what) == b"C",
                source: text(info.source).to_vec(),
                short_source: text(info.short_src.as_ptr()).to_vec(),
                line: info.currentline,
            })
        }
    }

    /// # Safety
    /// `state` is a thread of a [`super::Vm`] that outlives the handle.
    #[inline]
    pub(super) unsafe fn from_state(state: *mut ffi::lua_State) -> Self {
        let mut context = ptr::null_mut();
        // SAFETY: such a state's allocator has the `Shared` as its context.
        unsafe {
            ffi::lua_getallocf(state, &raw mut context);
            Lua { state, shared: &*context.cast() }
        }
    }
}
