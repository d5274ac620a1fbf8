//! A safe wrapper over Lua's C API, and the only part of scripting with `unsafe` code.
//!
//! Misusing this module's safe functions panics, as a bad slice index does, and is never undefined behaviour.
//! A *handle* is a [`Lua`], through which Rust uses the stack. A *native function* is a Lua function that is
//! written in Rust. The [`Host`] runs the Redis commands that a script calls.
//!
//! In this table, a name in parentheses is the submodule that has the details.
//!
//! | Hazard of the C API | What prevents it |
//! |---|---|
//! | A bad index, a value of the wrong type, or a push with no room | Each operation checks first (`frame`) |
//! | A string that is collected while Rust borrows its bytes | A borrowed string cannot leave the stack (`strings`) |
//! | A Lua error, whose `longjmp` skips a Rust destructor | Each operation either calls no metamethod or runs inside `lua_pcall`. No allocation fails while Rust code runs (`heap`). A native function returns its error, which is raised afterwards (`native`) |
//! | A Rust panic that unwinds through Lua | The panic is caught, ends the script, and resumes once Lua has returned |
//! | A handle that is used while another Lua function runs | A handle cannot escape the closure or native function that it was given to |
//! | A request's arguments that are read after the request has ended | Lua holds only their positions, and Rust reaches them only while the script runs (`inputs`) |
//! | Lua's own functions that corrupt memory on bad input | Those functions are removed when the VM is created |

#![allow(unsafe_code)]

pub(super) mod c_numbers;
mod calls;
mod compile;
mod cpu_time;
mod frame;
mod heap;
mod inputs;
mod iteration;
mod meter;
mod native;
mod registry;
mod stack;
mod strings;
mod tables;
#[cfg(test)]
mod tests;

use std::any::Any;
use std::cell::Cell;
use std::panic;
use std::ptr::NonNull;

use mlua::ffi;

pub(super) use cpu_time::thread_cpu_time;
use frame::Frame;
pub(super) use frame::{Index, Lua};
pub(super) use inputs::Inputs;
pub(super) use iteration::KeySummary;
pub(super) use native::{LuaResult, Native, NativeResult, Raised, Return, native};
pub(super) use registry::RegistryKey;
pub(super) use stack::Value;

use super::Host;
use crate::resp::Protocol;

/// Lua's functions that can corrupt memory, by library. Each one loads unverified bytecode, creates userdata
/// with finalizers, overflows an integer or the C stack, or uses an upvalue without checking its type.
const UNSOUND_FUNCTIONS: &[(&str, &[&str])] = &[
    ("_G", &["dofile", "load", "loadfile", "loadstring", "newproxy", "unpack"]),
    ("coroutine", &["wrap"]),
    ("string", &["find", "gfind", "gmatch", "gsub", "match"]),
];

/// The state that all native functions of one VM share. Lua stores a pointer to it as the allocator's
/// context, which is how native functions find it.
#[derive(Default)]
pub(super) struct Shared {
    pub heap: heap::Heap,
    /// Measures the running script's time, and records whether the script has been stopped.
    pub meter: meter::Meter,
    /// Runs the script's commands. It is set only during [`Lua::provide_host`].
    host: Cell<Option<NonNull<dyn Host>>>,
    /// The running script's `KEYS` and `ARGV`, whose real lifetime is that of [`Lua::provide_inputs`].
    inputs: Cell<Option<NonNull<Inputs<'static>>>>,
    /// A panic that was caught in a native function, to be resumed once Lua has returned.
    panic: Cell<Option<Box<dyn Any + Send>>>,
    /// The protocol in which the running script sees replies.
    pub protocol: Cell<Protocol>,
    /// An existing `{ok = "OK"}` table that the running script gets for its first `+OK` reply, which saves an
    /// allocation. It is set only for a script that is known to modify no table.
    pub reusable_ok_table: Cell<Option<RegistryKey>>,
    /// How many script runs have started. This also serves as an id for the current run.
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
// neither is tied to a thread. The host and the inputs are set only while such a borrow lasts.
unsafe impl Send for Vm {}

impl Vm {
    /// Creates a state with the memory-safe parts of Lua's base, table, string and math libraries.
    pub fn new() -> Vm {
        let shared = NonNull::from(Box::leak(Box::<Shared>::default()));
        // SAFETY: `shared` outlives the state. Opening a library fails only for lack of memory, and the
        // allocator does not fail before a script runs.
        let mut vm = unsafe {
            let state = ffi::lua_newstate(heap::allocate, shared.as_ptr().cast());
            let state = NonNull::new(state).expect("the allocator does not fail before a script runs");
            for open in [ffi::luaopen_base, ffi::luaopen_table, ffi::luaopen_string, ffi::luaopen_math] {
                ffi::lua_pushcfunction(state.as_ptr(), open);
                ffi::lua_call(state.as_ptr(), 0, 0);
            }
            // A step multiplier of 0 makes each step of the garbage collector a whole cycle, which is less
            // work than many small steps.
            ffi::lua_gc(state.as_ptr(), ffi::LUA_GCSETSTEPMUL, 0);
            Vm { state, shared }
        };
        vm.enter(|lua| {
            for (library, names) in UNSOUND_FUNCTIONS {
                lua.push_globals();
                lua.push_field(-1, library);
                for name in *names {
                    lua.push_nil();
                    lua.set_field(-2, name);
                }
                lua.pop(2);
            }
        });
        vm
    }

    pub fn shared(&self) -> &Shared {
        // SAFETY: `shared` lives until `self` is dropped, and is never borrowed mutably.
        unsafe { self.shared.as_ref() }
    }

    /// Calls `work` with a handle on the stack of Lua's main thread. Values that `work` leaves on the stack
    /// are still there for the next call.
    #[inline]
    pub fn enter<T>(&mut self, work: impl FnOnce(Lua) -> T) -> T {
        // SAFETY: `self` is borrowed exclusively, so no Lua function runs and no other frame exists.
        let frame = unsafe { Frame::outermost(self.state.as_ptr()) };
        let shared = self.shared();
        let result = work(Lua { frame: &frame, shared });
        if let Some(payload) = shared.panic.take() {
            panic::resume_unwind(payload);
        }
        result
    }
}

impl Drop for Vm {
    fn drop(&mut self) {
        // SAFETY: no handle outlives `self`. Nothing can create userdata, so no finalizer runs.
        unsafe {
            ffi::lua_close(self.state.as_ptr());
            drop(Box::from_raw(self.shared.as_ptr()));
        }
    }
}

impl Lua<'_> {
    /// Lets native functions reach `host` while `work` runs. The host must be `'static` so that it cannot
    /// contain this handle, which native functions must not use.
    #[inline]
    pub fn provide_host<T>(self, host: &mut (dyn Host + 'static), work: impl FnOnce() -> T) -> T {
        set_during(&self.shared.host, host.into(), work)
    }

    /// Calls `work` with the host that [`Self::provide_host`] has set.
    #[inline]
    pub fn with_host<T>(self, work: impl FnOnce(&mut dyn Host) -> T) -> T {
        let mut host = self.shared.host.take().expect("scripts run with a host, which runs no scripts");
        // SAFETY: `provide_host` holds the host's only borrow. The pointer has been taken out of its `Cell`,
        // so no nested call can use it.
        let result = work(unsafe { host.as_mut() });
        self.shared.host.set(Some(host));
        result
    }
}

/// Keeps `pointer` in `cell` while `work` runs. The cell is emptied even if `work` panics, so the pointer
/// never outlives the caller's borrow.
#[inline]
fn set_during<P, T>(cell: &Cell<Option<P>>, pointer: P, work: impl FnOnce() -> T) -> T {
    struct ClearOnDrop<'a, P>(&'a Cell<Option<P>>);
    impl<P> Drop for ClearOnDrop<'_, P> {
        fn drop(&mut self) {
            self.0.set(None);
        }
    }
    cell.set(Some(pointer));
    let _clear = ClearOnDrop(cell);
    work()
}
