//! A lock's wait and its lease. They are separate types, so that a caller cannot swap them by mistake.

use std::time::Duration;

use super::error::Error;
use crate::layout::MAX_LEASE;

/// How long to wait for a lock that someone else holds, or whose server is unreachable.
///
/// Passing a [`Lease`] or a bare `Duration` in place of a `Wait` does not compile:
///
/// ```compile_fail,E0308
/// # async fn example(lock: leasehold::Lock) {
/// lock.acquire(leasehold::Lease::fixed(std::time::Duration::from_secs(5))).await;
/// # }
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Wait(pub(in crate::client) Duration);

impl Wait {
    /// Ask once, and fail if the lock is busy.
    pub const NONE: Wait = Wait(Duration::ZERO);

    /// Wait for as long as it takes, through outages too.
    pub const FOREVER: Wait = Wait(Duration::MAX);

    /// Wait at most this long, through outages too.
    pub const fn up_to(limit: Duration) -> Wait {
        Wait(limit)
    }
}

/// How long a lock stays held if it is neither renewed nor released, as when its holder crashes. The length
/// of a lease, called its *term*, must be from 10 ms to 366 days.
///
/// The default is a renewed lease of 30 seconds.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Lease {
    /// The length of the lease.
    pub(in crate::client) term: Duration,
    /// Whether the client renews the lease in the background.
    pub(in crate::client) renewed: bool,
}

impl Lease {
    /// A lease that the client renews three times per `term`, for as long as the guard exists.
    pub const fn renewed(term: Duration) -> Lease {
        Lease { term, renewed: true }
    }

    /// A lease that ends after `term`, whether or not the work is done, unless the guard extends it.
    pub const fn fixed(term: Duration) -> Lease {
        Lease { term, renewed: false }
    }
}

impl Default for Lease {
    fn default() -> Lease {
        Lease::renewed(Duration::from_secs(30))
    }
}

/// Refuses a lease that is too short to outlast clock drift, or so long that it must be a mistake.
pub(in crate::client) fn check_lease_length(term: Duration) -> Result<(), Error> {
    if (Duration::from_millis(10)..=MAX_LEASE).contains(&term) {
        Ok(())
    } else {
        Err(Error::InvalidLease(term))
    }
}

/// Returns the part of a lease's term that is safe to rely on even if the server's clock runs fast. That is
/// 99% of the term, minus 2 ms.
pub(in crate::client) fn minus_clock_drift(term: Duration) -> Duration {
    const FIXED_DRIFT_US: u64 = 2000;
    let micros = term.as_micros() as u64;
    Duration::from_micros(micros.saturating_sub(micros / 100 + FIXED_DRIFT_US))
}

/// Converts to milliseconds, rounding up so that the server's lease is never shorter than the client's.
pub(in crate::client) fn millis_rounded_up(span: Duration) -> u64 {
    span.as_secs().saturating_mul(1000).saturating_add(span.subsec_nanos().div_ceil(1_000_000).into())
}

/// Converts a reply to `PTTL`, in which a negative number means that the key has no time to live.
pub(in crate::client) fn time_to_live(ms: i64) -> Option<Duration> {
    ms.try_into().ok().map(Duration::from_millis)
}
