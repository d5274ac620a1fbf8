//! What a restart does to a deadline.
//!
//! Times on disk count from the start of the run that wrote them, on its monotonic clock. The wall clock
//! is read only to learn how long the server was down.

use crate::clock::Now;

/// What a key keeps of its TTL however long the server was down: Redisson's default lease, and ours.
pub(crate) const GRACE_MS: u64 = 30_000;

/// When a record was written.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) struct Stamp {
    pub uptime_ms: u64,
    pub unix_ms: i64,
}

impl Stamp {
    pub fn at(now: Now, origin_ms: u64) -> Stamp {
        Stamp { uptime_ms: now.ms().saturating_sub(origin_ms), unix_ms: now.unix_ms() }
    }

    /// No time has passed if the wall clock has gone back, or if this run's is moved only by hand.
    pub fn downtime_ms(self, now: Now) -> u64 {
        if now.frozen { 0 } else { now.unix_ms().saturating_sub(self.unix_ms).max(0) as u64 }
    }
}

/// The gap between one run and the next.
#[derive(Clone, Copy, Debug)]
pub(super) struct Restart {
    /// The uptime of the earlier run's last record.
    pub stop_ms: u64,
    pub downtime_ms: u64,
}

impl Restart {
    /// Carries a deadline over to the next run. One that had passed becomes 0, and so stays passed.
    #[inline]
    pub fn carry(self, deadline_ms: u64) -> u64 {
        let left_ms = deadline_ms.saturating_sub(self.stop_ms);
        left_ms.saturating_sub(self.downtime_ms).max(left_ms.min(GRACE_MS))
    }
}
