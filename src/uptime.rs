//! A monotonic clock that keeps counting while the machine is suspended.
//!
//! On Unix, `Instant` stands still during a suspend, so a lock's holder would wake up trusting a lease that
//! ended long ago.

/// The time since the machine started, which is the same in every process.
#[cfg(unix)]
#[inline]
pub(crate) fn uptime_us() -> u64 {
    use rustix::time::{ClockId, clock_gettime};

    #[cfg(any(target_os = "linux", target_os = "android"))]
    let time = clock_gettime(ClockId::Boottime);
    // On macOS, `CLOCK_MONOTONIC` keeps counting during a suspend, although `Instant` does not.
    #[cfg(not(any(target_os = "linux", target_os = "android")))]
    let time = clock_gettime(ClockId::Monotonic);
    time.tv_sec as u64 * 1_000_000 + time.tv_nsec as u64 / 1000
}

/// The time since the first call. On Windows, `Instant` keeps counting during a suspend.
#[cfg(windows)]
pub(crate) fn uptime_us() -> u64 {
    use std::sync::LazyLock;
    use std::time::Instant;

    static ORIGIN: LazyLock<Instant> = LazyLock::new(Instant::now);
    ORIGIN.elapsed().as_micros() as u64
}
