//! Describes the waits for locks, whether the client is queued by `LOCK.ACQUIRE` or is a
//! [*retrier*](super::retriers), which keeps trying to take the lock. The descriptions are used by
//! `LOCK.INFO`, `INFO`, the history of incidents and the search for deadlocks.

use std::sync::Arc;

use super::native_queue::Waiter;
use crate::engine::Engine;
use crate::engine::per_key::DbKey;
use crate::engine::store::{Blob, Identity, Incident, IncidentKind, Involvement, short_text};
use crate::model;

/// A thread of the application. While it waits for one lock, it cannot release another.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) enum Thread {
    /// A thread that is known by its owner name, without the `:write` suffix that Redisson's writers add.
    Owner(Blob),
    /// A thread that is known only by its connection, as for a string lock, whose value names no thread. The
    /// number is the memory address of the connection's `Identity`.
    Connection(usize),
}

impl Thread {
    pub fn of_owner(owner: &[u8]) -> Thread {
        Thread::Owner(model::without_write_suffix(owner).into())
    }

    pub fn of_connection(identity: &Arc<Identity>) -> Thread {
        Thread::Connection(Arc::as_ptr(identity).addr())
    }
}

/// One thread's wait for one lock.
pub(in crate::engine) struct WaitSummary {
    pub(super) lock: DbKey,
    /// Empty if the owner is not known, as for a string lock.
    pub owner: Blob,
    pub(super) thread: Thread,
    /// The address and name of the waiter's connection.
    pub identity: Arc<Identity>,
    /// The Unix time at which the wait began.
    pub since_ms: i64,
}

impl WaitSummary {
    /// Converts this wait to the form in which an [`Incident`] stores it.
    pub(super) fn involvement(&self) -> Involvement {
        Involvement {
            db: self.lock.db,
            key: short_text(&self.lock.key),
            owner: short_text(&self.owner),
            identity: self.identity.clone(),
            since_ms: self.since_ms,
        }
    }
}

impl Engine {
    /// The longest waits for a lock, longest first, and at most `limit` of them.
    pub(in crate::engine) fn longest_waits_for(&self, lock: &DbKey, limit: usize) -> Vec<WaitSummary> {
        let queue = self.locks.by_key.get(lock).into_iter().flat_map(|lock| lock.native_queue.values());
        let queued = queue.take(limit).map(|&id| self.summary_of_waiter(&self.locks.waiters[id]));
        let mut waits: Vec<_> = queued.chain(self.retrier_waits_for(lock)).collect();
        waits.sort_by_key(|wait| wait.since_ms);
        waits.truncate(limit);
        waits
    }

    /// All waits, for any lock, that have lasted at least `min_ms`.
    pub(super) fn waits_of_at_least(&self, min_ms: u64) -> impl Iterator<Item = WaitSummary> {
        // A `Waiter`'s `since_ms` is on the server's monotonic clock, whereas a summary's is a Unix time.
        let waiters = self.locks.waiters.iter().map(|(_, waiter)| waiter);
        let queued = waiters.filter(move |waiter| waiter.since_ms + min_ms <= self.now.ms());
        let retrying =
            self.retrier_waits().filter(move |it| it.since_ms + min_ms as i64 <= self.now.unix_ms());
        retrying.chain(queued.map(|waiter| self.summary_of_waiter(waiter)))
    }

    pub(in crate::engine) fn longest_current_wait_ms(&self) -> i64 {
        let queued = self.locks.waiters.iter().map(|(_, waiter)| self.unix_ms_of(waiter.since_ms));
        let earliest_ms = queued.chain(self.retrier_waits().map(|wait| wait.since_ms)).min();
        earliest_ms.map_or(0, |since_ms| self.age_ms(since_ms))
    }

    /// The time elapsed since a Unix time. It is never negative, even if the wall clock has been set back.
    pub(in crate::engine) fn age_ms(&self, since_ms: i64) -> i64 {
        self.now.unix_ms().saturating_sub(since_ms).max(0)
    }

    pub(super) fn summary_of_waiter(&self, waiter: &Waiter) -> WaitSummary {
        WaitSummary {
            lock: waiter.lock.clone(),
            owner: waiter.owner.clone(),
            thread: Thread::of_owner(&waiter.owner),
            identity: self.store.acquisitions.identity(waiter.session.slot).cloned().unwrap_or_default(),
            since_ms: self.unix_ms_of(waiter.since_ms),
        }
    }

    /// Whether a wait of this length should be recorded as an incident.
    #[inline]
    pub(super) fn is_long_wait(&self, waited_ms: i64) -> bool {
        self.store.incidents.as_ref().is_some_and(|incidents| waited_ms >= incidents.long_wait_ms)
    }

    pub(super) fn record_long_wait(&mut self, wait: &WaitSummary, at_ms: i64) {
        if let Some(incidents) = &mut self.store.incidents {
            let involved = vec![wait.involvement()];
            incidents.record(Incident { at_ms, kind: IncidentKind::LongWait, involved, sender: None });
        }
    }
}
