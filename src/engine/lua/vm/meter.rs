//! Ends a script that has used too much time or memory.
//!
//! The interpreter's hook and native functions both come here after a small amount of work, which most
//! lock scripts never reach. Time is the thread's CPU time, so a paused machine ends nothing; the wall
//! clock, which is cheaper, only says when to read it. A script that is past a limit stays so: whatever
//! catches the error meets it again at its next instruction or command.

use std::cell::Cell;
use std::ffi::c_int;
use std::time::{Duration, Instant};

use mlua::ffi;

use super::{Lua, Raised, Step};
use crate::engine::lua::limits::{self, Exceeded};
use crate::resp::Error;

const HOOK_INSTRUCTIONS: c_int = 200;
/// One instruction can read a whole string or table, so a large heap is watched more closely.
const LARGE_HEAP_BYTES: usize = 16 << 20;
const LARGE_HEAP_HOOK_INSTRUCTIONS: c_int = 16;
/// The work that native functions do between checks, in bytes or elements handled.
const FUEL: usize = 4096;
const READING_INTERVAL: Duration = Duration::from_millis(5);

#[derive(Default)]
pub(in crate::engine::lua) struct Meter {
    exceeded: Cell<Option<Exceeded>>,
    fuel: Cell<usize>,
    next_reading: Cell<Option<Instant>>,
    first_reading: Cell<Option<Duration>>,
    /// Taken off the limit, so that tests need not spend all of it.
    #[cfg(test)]
    pub handicap: Cell<Duration>,
}

pub(in crate::engine::lua) fn thread_cpu_time() -> Duration {
    let mut time = libc::timespec { tv_sec: 0, tv_nsec: 0 };
    // SAFETY: `time` is valid for the write.
    unsafe { libc::clock_gettime(libc::CLOCK_THREAD_CPUTIME_ID, &raw mut time) };
    Duration::new(time.tv_sec as u64, time.tv_nsec as u32)
}

impl Meter {
    #[inline]
    pub fn exceeded(&self) -> Option<Exceeded> {
        self.exceeded.get()
    }

    pub(super) fn stop(&self, limit: Exceeded) {
        self.exceeded.set(self.exceeded().or(Some(limit)));
        self.fuel.set(0);
    }

    fn read_clock(&self) {
        let now = Instant::now();
        match self.next_reading.get() {
            Some(due) if now < due => return,
            Some(_) => {
                let reading = thread_cpu_time();
                let first = self.first_reading.get().unwrap_or(reading);
                self.first_reading.set(Some(first));
                #[cfg(test)]
                let reading = reading + self.handicap.get();
                if reading - first > limits::CPU_TIME {
                    self.stop(Exceeded::Time);
                }
            }
            None => {}
        }
        self.next_reading.set(Some(now + READING_INTERVAL));
    }
}

unsafe extern "C-unwind" fn hook(state: *mut ffi::lua_State, _: *mut ffi::lua_Debug) {
    // SAFETY: Lua passes a thread of our state, and this frame owns nothing.
    unsafe {
        let lua = Lua::from_state(state);
        if lua.check_limits().is_err() {
            lua.push_nil();
            ffi::lua_error(state);
        }
    }
}

impl Lua<'_> {
    /// Gives the script or compilation that is about to start its full time and memory.
    #[inline]
    pub fn start_meter(self) {
        let meter = &self.shared.meter;
        meter.exceeded.set(None);
        meter.fuel.set(FUEL);
        meter.next_reading.set(None);
        meter.first_reading.set(None);
        self.shared.heap.start();
        self.hook_after(HOOK_INSTRUCTIONS);
    }

    #[inline]
    fn hook_after(self, instructions: c_int) {
        // SAFETY: a hook may be set at any time.
        unsafe { ffi::lua_sethook(self.state, Some(hook), ffi::LUA_MASKCOUNT, instructions) };
    }

    #[cold]
    pub fn check_limits(self) -> Result<(), Exceeded> {
        let meter = &self.shared.meter;
        meter.read_clock();
        if let Some(limit) = meter.exceeded() {
            self.hook_after(1);
            return Err(limit);
        } else if self.shared.heap.used() > LARGE_HEAP_BYTES {
            self.hook_after(LARGE_HEAP_HOOK_INSTRUCTIONS);
        }
        meter.fuel.set(FUEL);
        Ok(())
    }

    /// Accounts for work that the hook cannot see, and leaves the stack alone.
    #[inline]
    pub fn work(self, amount: usize) -> Result<(), Exceeded> {
        let fuel = &self.shared.meter.fuel;
        fuel.set(fuel.get().saturating_sub(amount));
        if fuel.get() == 0 { self.check_limits() } else { Ok(()) }
    }

    /// Ends the script at its next check unless `bytes` more would fit in its memory.
    #[inline]
    pub fn fit(self, bytes: usize) {
        if !self.shared.heap.has_room(bytes) {
            self.shared.meter.stop(Exceeded::Memory);
        }
    }

    /// As [`Self::work`], for making something of `bytes`, which must fit in memory.
    #[inline]
    pub fn work_on_bytes(self, bytes: usize) -> Result<(), Exceeded> {
        self.fit(bytes);
        self.work(bytes / 8 + 1)
    }

    /// As [`Self::work`], in a native function.
    #[inline]
    pub fn spend(self, amount: usize) -> Step {
        self.work(amount).map_err(|limit| self.abort(limit))
    }

    /// As [`Self::work_on_bytes`], in a native function.
    #[inline]
    pub fn reserve(self, bytes: usize) -> Step {
        self.work_on_bytes(bytes).map_err(|limit| self.abort(limit))
    }

    #[cold]
    pub fn abort(self, limit: Exceeded) -> Raised {
        self.raise(Error::from(limit).text())
    }
}
