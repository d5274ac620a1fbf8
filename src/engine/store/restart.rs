//! Adjusts the keys' deadlines for a restart of the server.
//!
//! Downtime counts against every TTL, as on Redis. But a lock's holder could not renew while the server was
//! down, so a lock keeps up to [`GRACE_MS`] of the lease that it had left. For example, after an hour of
//! downtime a lock that had 20 s left still has 20 s, and a lock that had 5 minutes left has 30 s.

use super::{Entry, Store};
use crate::engine::wheel::Wheel;
use crate::model;

/// The default lease of Redisson and of this crate's client.
const GRACE_MS: u64 = 30_000;

/// The gap between one run of a server and the next. Each run has its own monotonic clock.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Restart {
    /// When the earlier run stopped, on its own clock.
    pub stopped_ms: u64,
    pub downtime_ms: u64,
    /// When the later run starts, on its own clock.
    pub started_ms: u64,
    /// Whether every key gets [`GRACE_MS`], and not only locks. Servers that wrote version 1 of the journal's
    /// format gave it to every key, so a replay of their files must do the same.
    pub has_grace_for_all_keys: bool,
}

impl Restart {
    /// Converts a deadline on the earlier run's clock to the later run's clock. If no time is left, the
    /// result is 1 ms before the later run starts, so that the key has already expired.
    #[inline]
    fn rebase(self, deadline_ms: u64, key: &[u8], entry: &Entry) -> u64 {
        let left_ms = deadline_ms.saturating_sub(self.stopped_ms);
        // A *lease helper key* is a separate key whose TTL is part of a lock's lease. For example, each
        // reader of a read-write lock has such a key.
        let has_grace = self.has_grace_for_all_keys
            || entry.class() == model::Class::Lock
            || model::is_lease_helper_key(key);
        let grace_ms = if has_grace { left_ms.min(GRACE_MS) } else { 0 };
        match left_ms.saturating_sub(self.downtime_ms).max(grace_ms) {
            0 => self.started_ms.saturating_sub(1),
            left_ms => self.started_ms.saturating_add(left_ms),
        }
    }
}

impl Store {
    /// Moves every key's deadline to the later run's clock. Only the keys' timers are kept, so no client may
    /// be waiting on a timer.
    pub fn rebase_deadlines(&mut self, restart: Restart) {
        // The new wheel starts at the earliest deadline that `Restart::rebase` can return.
        let mut timers = Wheel::new(restart.started_ms.saturating_sub(1));
        for database in &mut self.databases {
            for position in 0..database.entries.len() {
                let (key, entry) = database.entries.at(position);
                let Some(timer) = entry.timer else { continue };
                let deadline_ms = restart.rebase(self.timers.deadline_ms(timer), key, entry);
                database.entries.value_mut(position).timer =
                    Some(timers.insert(deadline_ms, *self.timers.payload_mut(timer)));
            }
        }
        self.timers = timers;
    }
}
