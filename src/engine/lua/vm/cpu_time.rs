//! The CPU time that the calling thread has used.

use std::time::Duration;

#[cfg(unix)]
pub(in crate::engine::lua) fn thread_cpu_time() -> Duration {
    let time = rustix::time::clock_gettime(rustix::time::ClockId::ThreadCPUTime);
    Duration::new(time.tv_sec as u64, time.tv_nsec as u32)
}

/// Windows updates a thread's CPU time only at the scheduler's ticks, which are about 16 ms apart.
#[cfg(windows)]
pub(in crate::engine::lua) fn thread_cpu_time() -> Duration {
    use windows_sys::Win32::Foundation::FILETIME;
    use windows_sys::Win32::System::Threading::{GetCurrentThread, GetThreadTimes};

    let [mut created, mut ended, mut kernel, mut user] = [FILETIME::default(); 4];
    // SAFETY: a thread may always read its own times, and each pointer is valid for its write.
    unsafe {
        GetThreadTimes(GetCurrentThread(), &raw mut created, &raw mut ended, &raw mut kernel, &raw mut user)
    };
    // A `FILETIME` counts units of 100 ns.
    let nanos = |time: FILETIME| (u64::from(time.dwHighDateTime) << 32 | u64::from(time.dwLowDateTime)) * 100;
    Duration::from_nanos(nanos(kernel) + nanos(user))
}
