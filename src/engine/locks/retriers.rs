//! Tracks the *retriers*: threads that wait for a lock by trying again, so that the server knows of them only
//! from their refused requests. They are listed as waiters, are included in deadlock detection, and may get a
//! place in the lock's queue as [pollers](super::pollers). A *thread* is one of the application's threads,
//! which the server identifies by its owner or, if the owner is not known, by its connection.
//!
//! A thread counts as waiting once it has been refused twice. A thread that polls stops counting as waiting
//! when it stops trying. A Redisson waiter does not poll: it is *asleep* until a release is published or the
//! holder's lease ends. So it counts as waiting until the end of that lease, provided that the lock's channel
//! has a subscriber.

use std::sync::Arc;

use hashbrown::HashMap;

use super::pollers::Pollers;
use super::subscribers::Winner;
use super::wait_summary::{Thread, WaitSummary};
use crate::engine::Engine;
use crate::engine::per_key::{DbKey, PerKey};
use crate::engine::store::{Blob, Identity, Value};
use crate::layout;
use crate::resp::Args;

/// A retrier that has not tried for this long is assumed to have given up, unless it is asleep.
const MAX_PAUSE_MS: i64 = 1500;

/// The most retriers that are tracked at once, for all locks.
const MAX_RETRIERS: usize = 20_000;

/// The position of the first key in `EVAL script numkeys key ...`. A lock script's first key is the lock.
const LOCK_KEY_INDEX: usize = 3;

/// A thread that has been refused a lock. Times are Unix times on the server's clock, except for
/// `last_try_real_ms`. That field is in real time, which a test cannot freeze or move.
struct Retrier {
    /// Empty if the owner is not known, as for a string lock.
    owner: Blob,
    identity: Arc<Identity>,
    /// When it was first refused.
    since_ms: i64,
    last_try_ms: i64,
    last_try_real_ms: u64,
    /// When the holder's lease ends, which is when a sleeping waiter tries again.
    wakes_at_ms: i64,
    /// Whether it has been refused more than once, and so counts as waiting.
    has_retried: bool,
}

#[derive(Default)]
struct LockRetriers {
    by_thread: HashMap<Thread, Retrier>,
    /// How many threads of each [client](Retrier::client) have retried. A client with none has no entry.
    waiting_by_client: HashMap<Blob, usize>,
    pollers: Pollers,
}

#[derive(Default)]
pub(super) struct Retriers {
    by_lock: PerKey<LockRetriers>,
    /// How many retriers there are, for all locks.
    count: usize,
    /// When [`Engine::forget_silent_retriers`] last ran.
    pruned_at_ms: i64,
}

impl Retriers {
    /// Whether the lock has refused a client that may still want it.
    pub fn has_retriers(&self, lock: &DbKey) -> bool {
        self.by_lock.get(lock).is_some()
    }

    #[inline]
    pub fn pollers_of(&mut self, db: usize, key: &[u8]) -> Option<&mut Pollers> {
        self.by_lock.get_mut(db, key).map(|retriers| &mut retriers.pollers)
    }

    fn remove(&mut self, lock: &DbKey, thread: &Thread) -> Option<Retrier> {
        let mut removed = None;
        self.by_lock.remove_if(lock.db, &lock.key, |retriers| {
            removed = retriers.by_thread.remove(thread);
            if let Some(client) = removed.as_ref().filter(|it| it.has_retried).map(Retrier::client)
                && let Some(threads) = retriers.waiting_by_client.get_mut(client)
            {
                *threads -= 1;
                if *threads == 0 {
                    retriers.waiting_by_client.remove(client);
                }
            }
            retriers.pollers.remove(thread);
            retriers.by_thread.is_empty()
        });
        self.count -= usize::from(removed.is_some());
        removed
    }
}

impl Retrier {
    /// The UUID of the retrier's Redisson client, or an empty slice if the owner is not known.
    fn client(&self) -> &[u8] {
        layout::client_of_owner(&self.owner).unwrap_or_default()
    }

    fn wait_summary(&self, lock: &DbKey, thread: &Thread) -> WaitSummary {
        WaitSummary {
            lock: lock.clone(),
            owner: self.owner.clone(),
            thread: thread.clone(),
            identity: self.identity.clone(),
            since_ms: self.since_ms,
        }
    }
}

impl Engine {
    /// Records that the running request has failed to create `key` because the key exists.
    #[cold]
    pub(in crate::engine) fn note_refused_string(&mut self, key: &[u8]) {
        let entry = self.store.database(self.current.db).entries.get(key);
        if entry.is_some_and(|entry| matches!(entry.value, Value::String(_)) && entry.is_likely_lock(key)) {
            self.note_refusal(key, None);
        }
    }

    /// Checks whether the script that has just run refused a lock, or granted it to a retrier. A refusal is
    /// recognised by a read of the lock's TTL, which Redisson's acquire scripts return when they refuse.
    #[inline]
    pub(in crate::engine) fn note_script(&mut self, args: Args) {
        let has_read_ttl = self.store.has_read_lock_ttl;
        let Some(&key) = args.get(LOCK_KEY_INDEX) else { return };
        if has_read_ttl || self.locks.retriers.by_lock.get_mut(self.current.db, key).is_some() {
            self.note_contended_script(key, args, has_read_ttl);
        }
    }

    /// Works out whether the sender of a script now holds the lock `key`, or has been refused it.
    fn note_contended_script(&mut self, key: &[u8], args: Args, has_read_ttl: bool) {
        let db = self.current.db;
        let after_key = LOCK_KEY_INDEX + 1;
        // Redisson's script for a read lock is given both `owner` and `owner:write`. `min` picks `owner`,
        // which sorts first.
        let owner = args.rest(after_key).filter(|word| layout::client_of_owner(word).is_some()).min();
        let value = self.store.database(db).entries.get(key).map(|entry| &entry.value);
        let Some(Value::Hash(hash)) = value else { return };
        let is_holder = match owner {
            Some(owner) => hash.get(owner).is_some(),
            None => hash.only_field().is_some_and(|holder| args.rest(after_key).any(|word| word == holder)),
        };
        // Ports of Redisson to other languages may use another form of owner. Their acquire script is
        // recognised by having at least two arguments after its key, for the owner and the lease. That guess
        // is made only if there are native waiters (clients queued by `LOCK.ACQUIRE`). They pass the lock
        // among themselves, so the sender would never get it without a place in the queue.
        let has_owner_and_lease = args.len() >= after_key + 2;
        let is_acquire = owner.is_some() || (has_owner_and_lease && self.locks.waiter_count_of(db, key) > 0);
        if is_holder {
            self.note_holder(&DbKey::new(db, key), owner);
        } else if has_read_ttl && is_acquire {
            self.note_refusal(key, owner);
        }
    }

    /// The thread that has sent the running request.
    fn current_thread(&self, owner: Option<&[u8]>) -> Option<Thread> {
        owner.map(Thread::of_owner).or_else(|| self.store.acquisitions.sender().map(Thread::of_connection))
    }

    /// Records that the sender of the running script holds the lock, which ends its wait if it had one.
    fn note_holder(&mut self, lock: &DbKey, owner: Option<&[u8]>) {
        let Some(retriers) = self.locks.retriers.by_lock.get(lock) else { return };
        let Some(thread) = self.current_thread(owner) else { return };
        // The *winner* is the thread that has taken the lock. A release wakes one of the clients that
        // subscribe to the lock's channel. `Woken` means that the winner is a thread of that client, and
        // `threads` is how many of the client's threads were waiting. `Newcomer` means that it never waited.
        let winner = match retriers.by_thread.get(&thread) {
            Some(retrier) if retrier.has_retried => {
                Winner::Woken { threads: retriers.waiting_by_client[retrier.client()] }
            }
            // No thread has been refused twice, so the subscribers must be clients that sleep after one
            // refusal. The winner is presumed to be the subscriber that was woken.
            _ if retriers.waiting_by_client.is_empty() => Winner::Woken { threads: 1 },
            // The thread has been refused once, so the server cannot tell whether it was woken. Redisson
            // tries twice before it sleeps, but leasehold's client may sleep after its first try.
            Some(_) => Winner::Unknown,
            None => Winner::Newcomer,
        };
        self.locks.note_winner(lock.db, &lock.key, winner);
        self.end_retrying(lock, &thread, self.now.unix_ms());
    }

    /// Records that the sender of the running request has been refused the lock `key`.
    fn note_refusal(&mut self, key: &[u8], owner: Option<&[u8]>) {
        let (db, now_ms, real_ms) = (self.current.db, self.now.unix_ms(), self.now.real_ms());
        if now_ms.abs_diff(self.locks.retriers.pruned_at_ms) > MAX_PAUSE_MS as u64 {
            self.forget_silent_retriers();
        }
        let Some(thread) = self.current_thread(owner) else { return };
        let entry = self.store.database(db).entries.get(key);
        let deadline_ms = entry.and_then(|entry| self.store.deadline_ms(entry));
        let wakes_at_ms = deadline_ms.map_or(i64::MAX, |deadline_ms| self.unix_ms_of(deadline_ms));
        let has_native_waiters = self.locks.waiter_count_of(db, key) > 0;
        let retriers = &mut self.locks.retriers;
        if let Some(lock_retriers) = retriers.by_lock.get_mut(db, key)
            && let Some(known) = lock_retriers.by_thread.get_mut(&thread)
        {
            let pause_ms = real_ms.saturating_sub(known.last_try_real_ms);
            (known.last_try_ms, known.last_try_real_ms, known.wakes_at_ms) = (now_ms, real_ms, wakes_at_ms);
            if !std::mem::replace(&mut known.has_retried, true) {
                *lock_retriers.waiting_by_client.entry(known.client().into()).or_default() += 1;
            }
            if has_native_waiters && pause_ms <= MAX_PAUSE_MS as u64 {
                // `arrivals.next()` is a sequence number, which orders the members of the queue.
                lock_retriers.pollers.note_retry(thread, real_ms, pause_ms, self.locks.arrivals.next());
            }
        } else if retriers.count < MAX_RETRIERS {
            let retrier = Retrier {
                owner: owner.unwrap_or_default().into(),
                identity: self.store.acquisitions.sender().cloned().unwrap_or_default(),
                since_ms: now_ms,
                last_try_ms: now_ms,
                last_try_real_ms: real_ms,
                wakes_at_ms,
                has_retried: false,
            };
            retriers.by_lock.get_or_default(db, key).by_thread.insert(thread, retrier);
            retriers.count += 1;
        }
    }

    /// Whether a retrier may still want the lock, because it has tried lately or is asleep.
    fn is_still_trying(&self, key: &[u8], retrier: &Retrier) -> bool {
        let now_ms = self.now.unix_ms();
        let has_subscribers = |channel: &[u8]| self.pubsub.count_by_name(channel) > 0;
        let is_asleep = || {
            let channel = layout::lock_channel(key);
            let has_subscribed_channel =
                has_subscribers(&channel) || has_subscribers(&layout::read_write_channel(key));
            let is_overdue = now_ms - MAX_PAUSE_MS > retrier.wakes_at_ms;
            // A fair lock has a channel for each waiter, so its subscriber must be this retrier.
            let fair_channel = || [&channel, &b":"[..], &retrier.owner].concat();
            (has_subscribed_channel && !is_overdue) || has_subscribers(&fair_channel())
        };
        now_ms - retrier.last_try_ms <= MAX_PAUSE_MS || (retrier.has_retried && is_asleep())
    }

    /// The current waits of the retriers of one lock.
    pub(super) fn retrier_waits_for<'a>(&'a self, lock: &'a DbKey) -> impl Iterator<Item = WaitSummary> + 'a {
        let all = self.locks.retriers.by_lock.get(lock).into_iter().flat_map(|it| &it.by_thread);
        let waiting = all.filter(|(_, it)| it.has_retried && self.is_still_trying(&lock.key, it));
        waiting.map(|(thread, retrier)| retrier.wait_summary(lock, thread))
    }

    /// The current waits of the retriers of all locks.
    pub(super) fn retrier_waits(&self) -> impl Iterator<Item = WaitSummary> {
        self.locks.retriers.by_lock.iter().flat_map(|(lock, _)| self.retrier_waits_for(lock))
    }

    /// Ends the waits of the retriers that have stopped trying. Each has either given up or acquired a string
    /// lock. This is the only way in which the server notices the end of a wait for a string lock.
    pub fn forget_silent_retriers(&mut self) {
        let (now_ms, pruned_at_ms) = (self.now.unix_ms(), self.locks.retriers.pruned_at_ms);
        let mut gone = Vec::new();
        for (lock, retriers) in self.locks.retriers.by_lock.iter() {
            let silent = retriers.by_thread.iter().filter(|(_, it)| !self.is_still_trying(&lock.key, it));
            for (thread, retrier) in silent {
                // If the previous call kept this retrier although it had already stopped trying, the retrier
                // was asleep. So its wait lasted at least until that call, at `pruned_at_ms`.
                let was_asleep = pruned_at_ms - retrier.last_try_ms > MAX_PAUSE_MS;
                let ended_ms = if was_asleep { pruned_at_ms } else { retrier.last_try_ms };
                gone.push((lock.clone(), thread.clone(), ended_ms));
            }
        }
        gone.into_iter().for_each(|(lock, thread, ended_ms)| self.end_retrying(&lock, &thread, ended_ms));
        self.locks.retriers.pruned_at_ms = now_ms;
    }

    /// Forgets a retrier, and records its wait as an incident if the wait was long.
    fn end_retrying(&mut self, lock: &DbKey, thread: &Thread, ended_ms: i64) {
        if let Some(retrier) = self.locks.retriers.remove(lock, thread)
            && self.is_long_wait(ended_ms - retrier.since_ms)
        {
            self.record_long_wait(&retrier.wait_summary(lock, thread), ended_ms);
        }
    }
}
