//! How a native waiter joins and leaves a lock's queue. A native waiter is a `LOCK.ACQUIRE ... WAIT` that is
//! waiting, and its *id* is its index in [`Locks::waiters`].

use super::{AcquireOptions, Arrival, Locks};
use crate::engine::per_key::DbKey;
use crate::engine::session::Sessions;
use crate::engine::store::{Blob, Store};
use crate::engine::timers::Timer;
use crate::engine::wheel::TimerId;
use crate::engine::{SessionId, quota};
use crate::resp::{Error, Outcome};

const MAX_WAITERS: usize = 1_000_000;

/// A `LOCK.ACQUIRE` that is waiting.
pub(super) struct Waiter {
    pub lock: DbKey,
    pub owner: Blob,
    pub session: SessionId,
    pub options: AcquireOptions,
    /// The waiter's place in the queue. A waiter that joined earlier has a lower number.
    pub arrival: Arrival,
    /// When the waiter joined the queue.
    pub since_ms: u64,
    /// The time on the [`HeartbeatClock`](super::heartbeat::HeartbeatClock) by which the client must repeat
    /// its request, to show that it is alive. `None` if the request had no `HEARTBEAT` option.
    pub heartbeat_due_ms: Option<u64>,
    /// The timer that ends the wait at its deadline. `None` if `WAIT` is `FOREVER` or 0. An acquire that
    /// asked not to wait is still queued while a free lock is briefly reserved for another client.
    pub timer: Option<TimerId>,
}

impl Waiter {
    /// The bytes that the waiter counts against its session's memory quota.
    fn cost(&self) -> usize {
        quota::cost(&self.lock.key) + quota::cost(&self.owner)
    }
}

impl Locks {
    /// How many native waiters there are, for all locks.
    pub fn waiter_count(&self) -> usize {
        self.waiters.len()
    }

    /// How many native waiters one lock has.
    pub fn waiter_count_of(&mut self, db: usize, key: &[u8]) -> usize {
        self.by_key.get_mut(db, key).map_or(0, |lock| lock.native_queue.len())
    }

    pub fn is_queued(&self, lock: &DbKey, owner: &[u8]) -> bool {
        self.by_key.get(lock).is_some_and(|lock| lock.native_queue.contains_key(owner))
    }

    /// The place in the queue of the lock's first native waiter.
    pub(super) fn first_native_arrival(&mut self, db: usize, key: &[u8]) -> Option<Arrival> {
        self.first_waiter(db, key).map(|first| self.waiters[first].arrival)
    }

    /// The id of the lock's first native waiter.
    pub(super) fn first_waiter(&mut self, db: usize, key: &[u8]) -> Option<usize> {
        self.by_key.get_mut(db, key)?.first_waiter()
    }

    /// The id of `owner`'s waiter in the lock's queue.
    #[inline]
    pub(super) fn find_waiter(&mut self, db: usize, key: &[u8], owner: &[u8]) -> Option<usize> {
        self.by_key.get_mut(db, key)?.native_queue.get(owner).copied()
    }

    /// Queues a waiter, and returns its id. If the same owner is queued already, the new waiter takes the
    /// old one's place, and the old one is returned too.
    pub(super) fn enqueue(
        &mut self,
        sessions: &mut Sessions,
        store: &mut Store,
        waiter: Waiter,
    ) -> Outcome<(usize, Option<Waiter>)> {
        let (db, requested_at_ms) = (waiter.lock.db, waiter.since_ms);
        let (id, replaced) = match self.find_waiter(db, &waiter.lock.key, &waiter.owner) {
            Some(id) => {
                self.detach(sessions, store, id);
                let Waiter { arrival, since_ms, .. } = self.waiters[id];
                let waiter = Waiter { arrival, since_ms, ..waiter };
                (id, Some(std::mem::replace(&mut self.waiters[id], waiter)))
            }
            None if self.waiter_count() >= MAX_WAITERS => {
                return Err(Error::new("ERR too many lock waiters: the limit is 1,000,000"));
            }
            None => {
                let (key, id) = (&waiter.lock.key, self.waiters.vacant_key());
                self.by_key.get_or_default(db, key).native_queue.insert(waiter.owner.clone(), id);
                // The end of a lock's lease is tracked only while the lock has native waiters. This may be
                // the first waiter, so `refresh` starts that tracking if need be.
                self.refresh(store, db, key);
                (self.waiters.insert(waiter), None)
            }
        };
        let waiter = &mut self.waiters[id];
        // `u64::MAX` stands for `WAIT FOREVER`.
        if (1..u64::MAX).contains(&waiter.options.wait_ms) {
            let deadline_ms = requested_at_ms + waiter.options.wait_ms;
            waiter.timer = Some(store.timers.insert(deadline_ms, Timer::LockWait { waiter: id as u32 }));
        }
        let session = &mut sessions[waiter.session];
        session.lock_waits.insert(id);
        session.used_quota_bytes += waiter.cost();
        Ok((id, replaced))
    }

    pub(super) fn dequeue(&mut self, sessions: &mut Sessions, store: &mut Store, id: usize) -> Waiter {
        self.detach(sessions, store, id);
        let waiter = self.waiters.remove(id);
        self.update(store, waiter.lock.db, &waiter.lock.key, |lock| {
            _ = lock.native_queue.remove(&waiter.owner)
        });
        waiter
    }

    /// Cancels a waiter's timer, and removes the waiter from its session's waits and quota.
    fn detach(&mut self, sessions: &mut Sessions, store: &mut Store, id: usize) {
        let waiter = &mut self.waiters[id];
        let session = &mut sessions[waiter.session];
        session.lock_waits.remove(&id);
        session.used_quota_bytes -= waiter.cost();
        if let Some(timer) = waiter.timer.take() {
            store.timers.cancel(timer);
        }
    }
}
