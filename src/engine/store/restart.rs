//! What a restart does to deadlines.
//!
//! Downtime counts against every TTL, as on Redis. Only a lock is spared part of it, because its holder
//! could not renew it while the server was down.

use super::{Entry, Store};
use crate::engine::timers::Timer;
use crate::engine::wheel::Wheel;
use crate::model;

/// However long the server was down, a lock keeps up to this much of its remaining lease. It is the default
/// lease of Redisson and of our client.
const GRACE_MS: u64 = 30_000;

/// The gap between one run of a server and the next.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Restart {
    /// When the earlier run stopped, on its own clock.
    pub stopped_ms: u64,
    pub downtime_ms: u64,
    /// When the later run starts, on its own clock.
    pub started_ms: u64,
    /// Every key gets [`GRACE_MS`], not only locks. Servers that wrote format 1 did this, so replaying their
    /// records must too.
    pub has_grace_for_all_keys: bool,
}

impl Restart {
    /// A deadline of the earlier run, on the later run's clock.
    #[inline]
    fn carry(self, deadline_ms: u64, key: &[u8], entry: &Entry) -> u64 {
        let left_ms = deadline_ms.saturating_sub(self.stopped_ms);
        let is_spared =
            self.has_grace_for_all_keys || entry.class() == model::Class::Lock || model::carries_lease(key);
        let grace_ms = if is_spared { left_ms.min(GRACE_MS) } else { 0 };
        match left_ms.saturating_sub(self.downtime_ms).max(grace_ms) {
            0 => self.started_ms.saturating_sub(1),
            left_ms => self.started_ms.saturating_add(left_ms),
        }
    }
}

impl Store {
    /// Moves every key's deadline to the later run's clock. No client may be waiting on a timer.
    pub fn rebase_deadlines(&mut self, restart: Restart) {
        let mut timers = Wheel::new(restart.started_ms.saturating_sub(1));
        for (db, database) in self.origins.into_iter().zip(&mut self.databases) {
            for row in 0..database.entries.len() {
                let (key, entry) = database.entries.at(row);
                let Some(timer) = entry.timer else { continue };
                let deadline_ms = restart.carry(self.timers.deadline_ms(timer), key, entry);
                database.entries.value_mut(row).timer =
                    Some(timers.insert(deadline_ms, Timer::Key { db, position: row as u32 }));
            }
        }
        self.timers = timers;
    }
}
