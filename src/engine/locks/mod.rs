//! Native locks, and the queue that orders all of a lock's waiters, whatever their kind.
//!
//! Only the keyspace says who holds a lock: the key is a hash with one owner and a TTL, as in Redisson.
//! [`Locks`] keeps the state that a key cannot store, such as the waiters, so an uncontended lock is just its
//! key. When any command changes the key of a lock that has such state, the engine does a [`review`] of the
//! lock before anything else runs: it tells a holder that has lost the lock, and passes on a free lock.
//!
//! | Kind of waiter | How it waits | Where it is kept |
//! |---|---|---|
//! | Native waiter | It sends `LOCK.ACQUIRE ... WAIT`, and the server grants it the lock | [`native_queue`] |
//! | Subscriber | It tries again when it hears of a release, as Redisson's `RLock` does | [`subscribers`] |
//! | Poller | It tries again after a pause | [`pollers`] |
//!
//! Every waiter has an [`Arrival`] number, which puts the three kinds in one order. If a subscriber or a
//! poller is next, the lock is left free for a moment so that this client can take it. That period is a
//! [`vacancy`].
//!
//! Subscribers and pollers both wait by trying again after a refusal. The server recognises such client
//! threads by their refused requests, and calls them [`retriers`].

mod acquire;
mod channels;
mod deadlocks;
mod heartbeat;
mod native_queue;
mod pollers;
mod pushes;
mod retriers;
mod review;
mod subscribers;
#[cfg(test)]
mod tests;
mod vacancy;
mod wait_summary;
mod waiting;

use std::collections::{BTreeSet, VecDeque};

use hashlink::LinkedHashMap;
use slab::Slab;

use self::channels::Channels;
use self::heartbeat::HeartbeatClock;
use self::native_queue::Waiter;
use self::retriers::Retriers;
use self::vacancy::Vacancy;
use super::SessionId;
use super::per_key::{DbKey, PerKey};
use super::store::{Blob, Event, KeyChange, Store};

/// The options of `LOCK.ACQUIRE`.
#[derive(Clone, Copy, Debug)]
pub(super) struct AcquireOptions {
    pub lease_ms: u64,
    /// How long the request may wait. `u64::MAX` means no limit.
    pub wait_ms: u64,
    /// The waiter promises to repeat its request within this time, to show that it is still running.
    pub heartbeat_ms: Option<u64>,
    /// The grant carries a fencing token.
    pub fenced: bool,
    /// The connection does not block. It gets a push when the wait ends, and another if it loses the lock.
    pub notify: bool,
}

/// A waiter's place in its lock's queue. A waiter that joined earlier has a lower number.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
struct Arrival(u64);

impl Arrival {
    /// Nobody is ahead of this place.
    const FIRST: Arrival = Arrival(0);
}

/// The counter that issues [`Arrival`] numbers. All locks share it.
#[derive(Default)]
struct Arrivals(u64);

impl Arrivals {
    /// A place behind everyone who waits now.
    fn next(&mut self) -> Arrival {
        self.0 += 1;
        Arrival(self.0)
    }
}

/// What is known of one lock besides its key.
#[derive(Default)]
struct Lock {
    /// Its native waiters by owner, longest waiting first. Each is an index into [`Locks::waiters`].
    native_queue: LinkedHashMap<Blob, usize>,
    /// The holder and its session, if the holder gave `NOTIFY` and so must be told when it loses the lock.
    holder_to_notify: Option<(Blob, SessionId)>,
    /// An index into [`Locks::vacancies`], while the lock is left free for a subscriber or a poller.
    vacancy: Option<usize>,
    /// Until this time, the lock is not left free for [`pollers`]. The time is real time, which a test cannot
    /// freeze.
    ignores_pollers_until_ms: u64,
    /// Whether the lock is in [`Locks::to_review`], or is being reviewed.
    awaits_review: bool,
    /// The lock's entry in [`Locks::expiries`]: the end of its lease, and the index of its first waiter.
    expiry: Option<(u64, usize)>,
}

impl Lock {
    /// Whether there is nothing to remember about the lock.
    fn is_idle(&self) -> bool {
        self.native_queue.is_empty()
            && self.holder_to_notify.is_none()
            && self.vacancy.is_none()
            && !self.awaits_review
    }

    /// The index in [`Locks::waiters`] of the native waiter that has waited longest.
    fn first_waiter(&self) -> Option<usize> {
        self.native_queue.front().map(|(_, &waiter)| waiter)
    }
}

/// Figures about native locks, for `INFO`.
#[derive(Default)]
pub(super) struct Counters {
    /// How many locks `LOCK.RELEASE` has freed.
    pub released: u64,
    /// How many acquires have ended without the lock, at once or after a wait.
    pub refused: u64,
    /// How many grants followed a wait.
    pub waited: u64,
    /// The total length of the waits that ended in a grant.
    pub waited_ms: u64,
    pub longest_wait_ms: u64,
}

impl Counters {
    fn note_wait(&mut self, waited_ms: u64) {
        self.waited += 1;
        self.waited_ms += waited_ms;
        self.longest_wait_ms = self.longest_wait_ms.max(waited_ms);
    }
}

#[derive(Default)]
pub(super) struct Locks {
    by_key: PerKey<Lock>,
    /// The native waiters of all locks.
    waiters: Slab<Waiter>,
    channels: Channels,
    retriers: Retriers,
    arrivals: Arrivals,
    vacancies: Slab<Vacancy>,
    /// The locks whose keys have changed, and which have yet to be reviewed.
    to_review: VecDeque<DbKey>,
    /// For each lock that has native waiters, the end of its lease and the index of its first waiter. The
    /// waiter is there to identify the lock.
    expiries: BTreeSet<(u64, usize)>,
    /// The clock against which the waiters' heartbeats are timed.
    heartbeat_clock: HeartbeatClock,
    /// Whether a release is sent to all subscribers at once, as in Redis, instead of to one at a time.
    broadcasts_releases: bool,
    pub counters: Counters,
}

impl Locks {
    /// Whether any lock has state here or has subscribers, so that key changes must be reported.
    #[inline]
    pub fn needs_key_changes(&self) -> bool {
        (self.by_key.len() > 0) | !self.channels.is_empty()
    }

    /// Schedules a review if the changed key is a lock with state here or with subscribers. A new TTL
    /// (`Event::Expire`) matters only if the lock has native waiters, since only then is it in `expiries`.
    #[inline]
    pub fn note_change(&mut self, KeyChange { db, key, event }: KeyChange) {
        let needs_review = match self.by_key.get_mut(db, key) {
            Some(lock) => !lock.awaits_review && (event != Event::Expire || !lock.native_queue.is_empty()),
            None => event != Event::Expire && self.channels.of_lock(key).is_some(),
        };
        if needs_review {
            self.schedule_review(db, key);
        }
    }

    fn schedule_review(&mut self, db: usize, key: &[u8]) {
        if !std::mem::replace(&mut self.by_key.get_or_default(db, key).awaits_review, true) {
            self.to_review.push_back(DbKey::new(db, key));
        }
    }

    /// Notes that `LOCK.RELEASE` has freed a lock, so that its holder is not told of a loss.
    #[inline]
    fn note_release(&mut self, db: usize, key: &[u8], owner: &[u8]) {
        self.counters.released += 1;
        self.by_key.remove_if(db, key, |lock| {
            lock.holder_to_notify.take_if(|(holder, _)| **holder == *owner);
            lock.is_idle()
        });
    }

    /// The locks that have native waiters, and whose leases ended at or before `due_ms`.
    fn with_expired_leases(&self, due_ms: u64) -> impl Iterator<Item = &DbKey> {
        self.expiries.range(..=(due_ms, usize::MAX)).map(|&(_, waiter)| &self.waiters[waiter].lock)
    }

    /// The locks of this database that have state here.
    fn in_database(&self, db: usize) -> Vec<DbKey> {
        self.by_key.iter().map(|(key, _)| key).filter(|key| key.db == db).cloned().collect()
    }

    /// Updates a lock's entry in `expiries`, and forgets the lock if it is idle.
    fn refresh(&mut self, store: &Store, db: usize, key: &[u8]) {
        self.update(store, db, key, |_| {});
    }

    /// Applies `change` to a lock, updates the lock's entry in `expiries`, and forgets the lock if it is
    /// idle.
    fn update(&mut self, store: &Store, db: usize, key: &[u8], change: impl FnOnce(&mut Lock)) {
        self.by_key.remove_if(db, key, |lock| {
            change(lock);
            let deadline_ms = || store.deadline_ms(store.database(db).entries.get(key)?);
            let expiry = lock.first_waiter().and_then(|first| Some((deadline_ms()?, first)));
            if expiry != lock.expiry {
                if let Some(stale) = std::mem::replace(&mut lock.expiry, expiry) {
                    self.expiries.remove(&stale);
                }
                self.expiries.extend(expiry);
            }
            lock.is_idle()
        });
    }
}
