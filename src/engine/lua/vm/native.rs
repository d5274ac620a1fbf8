//! *Native functions*: Rust functions that Lua can call.
//!
//! Lua raises an error with `longjmp`, which would skip the destructors of any Rust function that it jumps
//! over. So a native function never raises an error, and never does an operation that could. It returns a
//! [`Raised`] or a [`Return`] that describes what to do. Its caller, the [`trampoline`], then raises the
//! error or does the operation, which is safe because the trampoline has no destructors to skip.

use std::ffi::c_int;
use std::panic::{self, AssertUnwindSafe};
use std::ptr::{self, NonNull};

use mlua::ffi;

use super::{Frame, Lua, Shared};
use crate::engine::lua::limits::Stop;
use crate::resp::Error;

/// An error that a native function returns, for the trampoline to raise in Lua.
#[derive(Clone, Copy, Debug)]
pub(in crate::engine::lua) enum Raised {
    /// The error's value is on top of the stack.
    OnStack,
    /// The script has exceeded a limit or caused a panic, and must end.
    Stopped(Stop),
}

impl From<Stop> for Raised {
    fn from(stop: Stop) -> Raised {
        Raised::Stopped(stop)
    }
}

/// What a native function returns to Lua. Every variant but `Values` asks the trampoline for one last
/// operation, which the function cannot do itself because the operation may raise an error.
#[derive(Clone, Copy)]
pub(in crate::engine::lua) enum Return {
    /// Returns this many values from the top of the stack.
    Values(c_int),
    /// Runs the standard C function that the native function wraps, with the stack's values as its arguments.
    /// That function must be the first upvalue.
    CallOriginal,
    /// Calls the first upvalue with the stack's values, and returns its first result.
    CallUpvalue,
    /// Returns Lua's `a < b`, where `a` and `b` are at stack indexes 1 and 2.
    LessThan,
    /// Returns Lua's `table[key]`, where `table` is at stack index 1 and `key` is on top of the stack.
    IndexTable,
}

pub(in crate::engine::lua) type LuaResult<T = ()> = Result<T, Raised>;
pub(in crate::engine::lua) type NativeResult = LuaResult<Return>;

/// A Rust function that Lua can call.
#[derive(Clone, Copy)]
pub(in crate::engine::lua) struct Native(ffi::lua_CFunction);

/// Makes a function, or a closure that captures nothing, callable from Lua.
pub(in crate::engine::lua) fn native<F: Fn(Lua) -> NativeResult + Copy + Send + 'static>(_: F) -> Native {
    const { assert!(size_of::<F>() == 0) };
    Native(trampoline::<F>)
}

/// Given one of a VM's Lua threads, returns the [`Shared`] state that all of the VM's native functions use.
///
/// # Safety
/// `state` is a thread of a [`super::Vm`] that outlives `'a`.
#[inline]
pub(super) unsafe fn shared_of<'a>(state: *mut ffi::lua_State) -> &'a Shared {
    let mut context = ptr::null_mut();
    // SAFETY: the allocator of every VM has the VM's `Shared` as its context.
    unsafe {
        ffi::lua_getallocf(state, &raw mut context);
        &*context.cast()
    }
}

/// The C function that Lua calls for the native function `F`.
///
/// # Safety
/// Only Lua calls this, and [`native`] was given a value of type `F`.
unsafe extern "C-unwind" fn trampoline<F: Fn(Lua) -> NativeResult + Copy>(
    state: *mut ffi::lua_State,
) -> c_int {
    // SAFETY: Lua passes a thread of our VM. `F` has no size, so any address holds a copy of it.
    let (mut frame, shared, function) =
        unsafe { (Frame::of_native(state), shared_of(state), NonNull::<F>::dangling().as_ref()) };
    // A failed allocation would raise a Lua error, so none may fail while Rust code runs.
    shared.heap.allocation_may_fail.set(false);
    let result = panic::catch_unwind(AssertUnwindSafe(|| match function(Lua { frame: &frame, shared }) {
        Ok(Return::Values(count)) if (0..=frame.top()).contains(&count) => Ok(Return::Values(count)),
        other => {
            // While Rust borrows a stack value, the value is *pinned*: it cannot be moved or popped. The
            // function's borrows have ended by now, and `prepare` needs to rearrange the stack.
            frame.unpin_all();
            prepare(Lua { frame: &frame, shared }, other)
        }
    }))
    .unwrap_or_else(|payload| {
        shared.panic.set(Some(payload));
        shared.meter.stop(Stop::Panic);
        Err(Raised::Stopped(Stop::Panic))
    });
    shared.heap.allocation_may_fail.set(true);
    match result {
        Ok(Return::Values(count)) => count,
        // SAFETY: the result was returned by `prepare` or is `Stopped`, and no value with a destructor is
        // left in this function.
        other => unsafe { finish(state, other) },
    }
}

/// Checks that the stack has what a native function's result needs, and arranges the stack for [`finish`].
fn prepare(lua: Lua, result: NativeResult) -> NativeResult {
    match result {
        Ok(Return::Values(_)) => panic!("a native function returned values that are not on the Lua stack"),
        Ok(Return::CallOriginal) => lua.frame.reserve(ffi::LUA_MINSTACK),
        Ok(Return::CallUpvalue) => {
            lua.push_upvalue(1);
            lua.insert(1);
        }
        Ok(Return::LessThan | Return::IndexTable) => {
            assert!(lua.top() >= 2, "an operand is not on the Lua stack");
            lua.frame.reserve(1);
        }
        Err(Raised::OnStack) => assert!(lua.top() > 0, "a native function's error is not on the Lua stack"),
        Err(Raised::Stopped(stop)) => {
            lua.set_top(0);
            lua.push_bytes(Error::from(stop).text());
            return Err(Raised::OnStack);
        }
    }
    result
}

/// Does what a native function's result describes, and returns the number of values for Lua.
///
/// # Safety
/// `result` is `Stopped` or was returned by [`prepare`]. No Rust function between here and Lua has a
/// destructor to run.
unsafe fn finish(state: *mut ffi::lua_State, result: NativeResult) -> c_int {
    // SAFETY: `prepare` has checked the stack, and an error skips no destructor. Lua's standard C functions
    // need only the usual stack room, and check the types of their arguments and upvalues.
    unsafe {
        match result {
            Ok(Return::Values(count)) => return count,
            Ok(Return::CallOriginal) => {
                return ffi::lua_tocfunction(state, ffi::lua_upvalueindex(1))
                    .map_or(0, |original| original(state));
            }
            Ok(Return::CallUpvalue) => ffi::lua_call(state, ffi::lua_gettop(state) - 1, 1),
            Ok(Return::LessThan) => ffi::lua_pushboolean(state, ffi::lua_lessthan(state, 1, 2)),
            Ok(Return::IndexTable) => ffi::lua_gettable_(state, 1),
            Err(Raised::OnStack) => ffi::lua_error(state),
            // Only a panic gets here, because `prepare` turns any other stop into an error on the stack.
            Err(Raised::Stopped(_)) => {
                ffi::lua_settop(state, 0);
                ffi::lua_pushnil(state);
                ffi::lua_error(state)
            }
        }
    }
    // Each operation that has not returned or raised an error above leaves one result.
    1
}

// The arguments of `begin_operation` are how many values a call pops, and how many it then pushes.
impl Lua<'_> {
    /// Pushes a function, after popping `upvalues` values that become its upvalues.
    pub fn push_native(self, function: Native, upvalues: u8) {
        // SAFETY: `begin_operation` checks the pops and makes room.
        unsafe {
            ffi::lua_pushcclosure(self.frame.begin_operation(upvalues.into(), 1), function.0, upvalues.into())
        }
    }

    /// Pushes one of the running native function's upvalues, counted from 1, or nil if it does not exist.
    #[inline]
    pub fn push_upvalue(self, number: u8) {
        let upvalue = self.upvalue(number);
        // SAFETY: Lua pushes nil for an upvalue that does not exist, and `begin_operation` makes room.
        unsafe { ffi::lua_pushvalue(self.frame.begin_operation(0, 1), upvalue) }
    }

    /// Pops a value into one of the running native function's upvalues.
    pub fn set_upvalue(self, number: u8) {
        let upvalue = self.upvalue(number);
        // SAFETY: the upvalue is checked to exist and cannot be borrowed, and `begin_operation` checks the
        // pop.
        unsafe {
            assert!(
                ffi::lua_type(self.frame.state, upvalue) != ffi::LUA_TNONE,
                "the Lua upvalue does not exist"
            );
            ffi::lua_replace(self.frame.begin_operation(1, 0), upvalue);
        }
    }

    /// The C API's index for an upvalue, which is valid only while a native function runs.
    #[inline]
    fn upvalue(self, number: u8) -> c_int {
        assert!(self.frame.is_native && number > 0, "the Lua upvalue does not exist");
        ffi::lua_upvalueindex(number.into())
    }
}
