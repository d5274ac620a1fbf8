//! The bridge to Lua's C API, and the only part of scripting with `unsafe` code.
//!
//! Lua raises an error with `longjmp`, which must never cross a Rust frame that owns something. Three
//! rules see to that. [`Lua`] offers only operations that cannot raise: raw access, and calls in
//! protected mode. The allocator refuses nothing while Rust code runs, which checks the limit itself.
//! And a native function returns its error, for a trampoline to raise once the function is gone.

#![allow(unsafe_code)]

pub(super) mod c_numbers;
mod compile;
mod heap;
mod meter;
mod native;
mod stack;

use std::cell::Cell;
use std::ptr::NonNull;

use mlua::ffi;

pub(super) use meter::thread_cpu_time;
pub(super) use native::{Native, Raised, Return, Returned, Step, native};
pub(super) use stack::{Index, Lua, REGISTRY, Value, upvalue};

use super::Host;
use crate::resp::Protocol;

/// What native functions share. Lua hands it back as the allocator's context.
#[derive(Default)]
pub(super) struct Shared {
    pub heap: heap::Heap,
    pub meter: meter::Meter,
    host: Cell<Option<NonNull<dyn Host>>>,
    /// The protocol in which the running script sees replies.
    pub protocol: Cell<Protocol>,
    /// Where the registry has a table for `+OK` that the running script cannot tell from a new one.
    pub spare_ok: Cell<Option<i32>>,
    /// Tells one run from the next.
    pub runs: Cell<u64>,
    /// The state of `math.random`.
    pub random: Cell<u64>,
    /// The source and line at which the running script failed.
    pub failed_at: Cell<Option<Vec<u8>>>,
}

/// Owns a Lua state.
pub(super) struct Vm {
    state: NonNull<ffi::lua_State>,
    shared: NonNull<Shared>,
}

// SAFETY: the state and `Shared` are reachable only through this owner and handles that borrow it, and
// neither is tied to a thread. The host is set only while such a borrow lasts.
unsafe impl Send for Vm {}

impl Vm {
    /// A state whose globals are Lua's own base, table, string and math libraries.
    pub fn new() -> Vm {
        let shared = NonNull::from(Box::leak(Box::<Shared>::default()));
        // SAFETY: `shared` outlives the state. Opening a library fails only for lack of memory, and the
        // allocator refuses nothing yet.
        unsafe {
            let state = ffi::lua_newstate(heap::allocate, shared.as_ptr().cast());
            let state = NonNull::new(state).expect("the allocator refuses nothing yet");
            for open in [ffi::luaopen_base, ffi::luaopen_table, ffi::luaopen_string, ffi::luaopen_math] {
                ffi::lua_pushcfunction(state.as_ptr(), open);
                ffi::lua_call(state.as_ptr(), 0, 0);
            }
            // No bound on a step, so each is a whole cycle: less work in all than many small ones.
            ffi::lua_gc(state.as_ptr(), ffi::LUA_GCSETSTEPMUL, 0);
            Vm { state, shared }
        }
    }

    /// The main thread. Its stack lasts from one script to the next.
    #[inline]
    pub fn lua(&self) -> Lua<'_> {
        // SAFETY: `shared` lives until `self` is dropped, and is never borrowed mutably.
        Lua { state: self.state.as_ptr(), shared: unsafe { self.shared.as_ref() } }
    }
}

impl Drop for Vm {
    fn drop(&mut self) {
        // SAFETY: no handle outlives `self`. Scripts cannot make userdata, so no finalizer runs.
        unsafe {
            ffi::lua_close(self.state.as_ptr());
            drop(Box::from_raw(self.shared.as_ptr()));
        }
    }
}

impl Lua<'_> {
    /// Lets native functions reach `host` for as long as `work` runs.
    #[inline]
    pub fn lend<T>(self, host: &mut dyn Host, work: impl FnOnce() -> T) -> T {
        struct Loan<'a>(&'a Shared);
        impl Drop for Loan<'_> {
            fn drop(&mut self) {
                self.0.host.set(None);
            }
        }
        // SAFETY: only the lifetime changes, and the loan ends before the borrow does.
        let host = unsafe { std::mem::transmute::<NonNull<dyn Host + '_>, NonNull<dyn Host>>(host.into()) };
        self.shared.host.set(Some(host));
        let _loan = Loan(self.shared);
        work()
    }

    #[inline]
    pub fn with_host<T>(self, work: impl FnOnce(&mut dyn Host) -> T) -> T {
        let mut host = self.shared.host.take().expect("scripts run with a host, which runs no scripts");
        // SAFETY: `lend` holds the host's only borrow, and taking the pointer keeps this use exclusive.
        let result = work(unsafe { host.as_mut() });
        self.shared.host.set(Some(host));
        result
    }
}
