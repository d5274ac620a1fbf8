//! Stops a script that has used too much time or memory.
//!
//! The limits are checked each time the script has done a small amount of work. Most lock scripts end before
//! the first check. Lua's count hook measures the script's own instructions, and library functions written in
//! Rust report their work through [`Lua::count_work`].
//!
//! The time limit is on the thread's CPU time, so a machine that is suspended or overloaded stops no script.
//! Reading the CPU time is slow, so it is read at most once in every few milliseconds of real time.
//!
//! A script cannot continue by catching the error: its next instruction or command raises the error again.

use std::cell::Cell;
use std::ffi::c_int;
use std::time::{Duration, Instant};

use mlua::ffi;

use super::cpu_time::thread_cpu_time;
use super::native::shared_of;
use super::{Lua, Shared};
use crate::engine::lua::limits::{self, BYTES_PER_WORK_UNIT, Stop};

/// How many Lua instructions run between two checks.
const HOOK_INSTRUCTIONS: c_int = 200;
/// One instruction can read a whole string or table, which may be slow if the heap is large. So above this
/// heap size, the hook runs every [`LARGE_HEAP_HOOK_INSTRUCTIONS`] instructions instead.
const LARGE_HEAP_BYTES: usize = 16 << 20;
const LARGE_HEAP_HOOK_INSTRUCTIONS: c_int = 16;
/// How much work library functions may do between two checks. One unit of work is about one table element, or
/// [`BYTES_PER_WORK_UNIT`] bytes of a string.
const WORK_BETWEEN_CHECKS: usize = 4096;
const CPU_READING_INTERVAL: Duration = Duration::from_millis(5);

/// Measures the running script's time, and remembers whether the script has been stopped.
#[derive(Default)]
pub(in crate::engine::lua) struct Meter {
    /// Why the script must stop, or `None` while it may go on.
    stopped: Cell<Option<Stop>>,
    work_until_check: Cell<usize>,
    /// When the CPU time is next read. It is `None` until the script's first check.
    next_cpu_reading: Cell<Option<Instant>>,
    /// The CPU time from which the script's time is counted, or `None` until the CPU time is first read.
    first_cpu_reading: Cell<Option<Duration>>,
    /// Extra time that is counted against each script, so that tests need not wait for the whole limit.
    #[cfg(test)]
    pub time_already_used: Cell<Duration>,
}

impl Meter {
    #[inline]
    pub fn stopped(&self) -> Option<Stop> {
        self.stopped.get()
    }

    /// Ends the script at its next check. The first reason is the one that is reported.
    pub(super) fn stop(&self, reason: Stop) {
        self.stopped.set(self.stopped().or(Some(reason)));
        self.work_until_check.set(0);
    }

    fn check_time(&self) {
        let now = Instant::now();
        match self.next_cpu_reading.get() {
            Some(due) if now < due => return,
            Some(_) => {
                let reading = thread_cpu_time();
                let first = self.first_cpu_reading.get().unwrap_or(reading);
                self.first_cpu_reading.set(Some(first));
                #[cfg(test)]
                let reading = reading + self.time_already_used.get();
                if reading.saturating_sub(first) > limits::MAX_CPU_TIME {
                    self.stop(Stop::OutOfTime);
                }
            }
            // The first check only schedules a reading, so that a short script never reads the CPU time.
            None => {}
        }
        self.next_cpu_reading.set(Some(now + CPU_READING_INTERVAL));
    }
}

/// Lua's count hook, which raises a Lua error if the script must stop. The error's value is nil, because the
/// reason is kept in the [`Meter`].
///
/// # Safety
/// Only Lua calls this.
unsafe extern "C-unwind" fn hook(state: *mut ffi::lua_State, _: *mut ffi::lua_Debug) {
    // SAFETY: Lua passes a thread of our VM with room on its stack. Raising an error skips no destructor,
    // because this function owns no values.
    unsafe {
        if check_limits(state, shared_of(state)).is_err() {
            ffi::lua_pushnil(state);
            ffi::lua_error(state);
        }
    }
}

/// # Safety
/// `state` is a live Lua thread, and the `Shared` is that of its VM.
#[cold]
unsafe fn check_limits(state: *mut ffi::lua_State, Shared { meter, heap, .. }: &Shared) -> Result<(), Stop> {
    // SAFETY: a hook may be set at any time.
    let run_hook_every = |count| unsafe { ffi::lua_sethook(state, Some(hook), ffi::LUA_MASKCOUNT, count) };
    meter.check_time();
    if let Some(reason) = meter.stopped() {
        // If the script catches the error, the hook raises it again at the next instruction.
        run_hook_every(1);
        return Err(reason);
    } else if heap.used() > LARGE_HEAP_BYTES {
        run_hook_every(LARGE_HEAP_HOOK_INSTRUCTIONS);
    }
    meter.work_until_check.set(WORK_BETWEEN_CHECKS);
    Ok(())
}

impl Lua<'_> {
    /// Resets the limits on time and memory, for a script or a compilation that is about to start.
    #[inline]
    pub fn start_meter(self) {
        let meter = &self.shared.meter;
        meter.stopped.set(None);
        meter.work_until_check.set(WORK_BETWEEN_CHECKS);
        meter.next_cpu_reading.set(None);
        meter.first_cpu_reading.set(None);
        self.shared.heap.reset_limit();
        // SAFETY: a hook may be set at any time.
        unsafe { ffi::lua_sethook(self.frame.state, Some(hook), ffi::LUA_MASKCOUNT, HOOK_INSTRUCTIONS) };
    }

    /// Fails if the script must end.
    #[inline]
    pub fn check_limits(self) -> Result<(), Stop> {
        // SAFETY: `self.frame.state` is a live thread of the VM that `self.shared` belongs to.
        unsafe { check_limits(self.frame.state, self.shared) }
    }

    /// Counts work that was done in Rust, which Lua's instruction hook cannot see, and checks the limits if a
    /// check is due.
    #[inline]
    pub fn count_work(self, amount: usize) -> Result<(), Stop> {
        let left = &self.shared.meter.work_until_check;
        left.set(left.get().saturating_sub(amount));
        if left.get() == 0 { self.check_limits() } else { Ok(()) }
    }

    /// Stops the script at its next check if `bytes` more would not fit in its memory limit.
    #[inline]
    pub fn require_memory(self, bytes: usize) {
        if bytes > 0 && !self.shared.heap.has_room(bytes) {
            self.shared.meter.stop(Stop::OutOfMemory);
        }
    }

    /// Counts the work of making a value of `bytes` bytes, and fails if the value would not fit in the
    /// script's memory limit.
    #[inline]
    pub fn count_bytes(self, bytes: usize) -> Result<(), Stop> {
        self.require_memory(bytes);
        self.count_work(bytes / BYTES_PER_WORK_UNIT + 1)
    }
}
