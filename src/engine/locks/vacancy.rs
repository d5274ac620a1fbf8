//! Passes a lock that has come free to whoever has waited longest, whatever kind of waiter that is.
//!
//! A native waiter, which has sent `LOCK.ACQUIRE ... WAIT`, is simply granted the lock. A subscriber to the
//! lock's channel, or a client that [polls](super::pollers), must send another request to take it. So the
//! lock is left free for a moment, and native acquires are held back. That period is a *vacancy*.
//!
//! A vacancy runs in *rounds*. The first round wakes the first subscriber. Each time that the lock stays free
//! for [`ROUND_MS`], another round wakes the next subscriber. A subscriber that does not take the lock within
//! its round has *missed* that wake-up, and is *suspended*: later vacancies skip it for a while. Subscribers
//! that no round wakes are told of the release by a periodic message, the [*catch-up*](super::channels).
//!
//! An acquire by a script, such as Redisson's, is not held back, so a client that has not waited (a
//! *newcomer*) can take the lock during a vacancy, as on Redis. The subscriber that was woken then keeps its
//! place.
//!
//! Waiters of every kind share one queue. A waiter's place in it is its [`Arrival`] number, and a lower
//! number is further ahead.
//!
//! All times here are real time, so that nobody hangs when a test freezes the server's clock.

use super::subscribers::{Subscription, Winner};
use super::{Arrival, Locks};
use crate::engine::Engine;
use crate::engine::per_key::DbKey;
use crate::engine::timers::RealTimer;
use crate::engine::wheel::TimerId;

/// The time that a subscriber is given to take the lock before the next subscriber is woken. A vacancy's
/// first round is longer if the lock's subscribers are usually slow, since they would otherwise all be
/// presumed dead.
pub(super) const ROUND_MS: u64 = 5;

/// The number of initial rounds that wake only one subscriber each. Each later round wakes twice as many as
/// the round before, so that even thousands of dead subscribers delay a lock only briefly.
const SINGLE_SUBSCRIBER_ROUNDS: u32 = 4;

/// The maximum number of rounds in a vacancy. That is enough to wake 131,074 subscribers.
const MAX_ROUNDS: u32 = 20;

/// A *reservation* is the time for which native acquires are held back so that a woken subscriber can take
/// the lock. For a slow subscriber the reservation is doubled, but not beyond this length.
const MAX_RESERVATION_MS: u64 = 50;

/// Keeps the doubling of a reservation from overflowing.
const MAX_DOUBLINGS: u8 = 8;

/// A lock that is being left free for a subscriber or a poller.
pub(super) struct Vacancy {
    lock: DbKey,
    /// When the lock came free.
    pub since_ms: u64,
    /// Subscribers with this arrival number or a higher one are not woken, since they subscribed after the
    /// release.
    arrival_cutoff: Arrival,
    /// How many rounds have woken subscribers.
    rounds: u32,
    /// The subscribers that the latest round woke.
    woken: Vec<Subscription>,
    /// The end of the reservation for the woken subscribers, or `None` if there is no reservation.
    reserved_until_ms: Option<u64>,
    /// If the lock is being left free for a poller, native waiters are held back until this time.
    poller_deadline_ms: Option<u64>,
    /// Who is presumed to have taken the lock, once it is taken.
    winner: Winner,
    /// The timer that starts the next round.
    timer: Option<TimerId>,
}

impl Locks {
    /// The id of the lock's vacancy, which is its index in `vacancies`.
    fn vacancy_of(&mut self, db: usize, key: &[u8]) -> Option<usize> {
        self.by_key.get_mut(db, key)?.vacancy
    }

    /// Whether a native acquire must not take a free lock, because others are ahead of it. An acquire in a
    /// transaction or script cannot wait, so it gives way only to native waiters, who are sure to want the
    /// lock.
    #[inline]
    pub(super) fn is_reserved(&mut self, db: usize, key: &[u8], can_wait: bool) -> bool {
        let Some(lock) = self.by_key.get_mut(db, key) else { return false };
        let awaits_subscriber = |id: usize| self.vacancies[id].reserved_until_ms.is_some();
        !lock.native_queue.is_empty() || (can_wait && lock.vacancy.is_some_and(awaits_subscriber))
    }

    pub(super) fn note_winner(&mut self, db: usize, key: &[u8], winner: Winner) {
        if let Some(id) = self.vacancy_of(db, key) {
            self.vacancies[id].winner = winner;
        }
    }

    /// Handles a subscriber that has left a channel. If vacancy `id` was waiting for that subscriber alone,
    /// its next round starts as soon as the running request ends. `keys` are the two locks that share the
    /// channel, such as `door` and `{door}`: a channel's name has braces whether or not the lock's does.
    pub(super) fn stop_awaiting(&mut self, id: usize, subscription: Subscription, keys: [&[u8]; 2]) {
        // `id` may by now be the index of another lock's vacancy, which has woken the same connection.
        let is_waiting = |it: &&mut Vacancy| it.woken == [subscription] && keys.contains(&&*it.lock.key);
        if let Some(vacancy) = self.vacancies.get_mut(id).filter(is_waiting) {
            (vacancy.woken, vacancy.reserved_until_ms) = (Vec::new(), None);
            let DbKey { db, key } = vacancy.lock.clone();
            // This causes a call to `review_free_lock`, which starts the round.
            self.schedule_review(db, &key);
        }
    }
}

impl Engine {
    /// Acts on a change that has left the lock free: passes the lock on, or continues its vacancy.
    pub(super) fn review_free_lock(&mut self, db: usize, key: &[u8]) {
        match self.locks.vacancy_of(db, key) {
            Some(id) if self.locks.vacancies[id].woken.is_empty() => self.run_round(id),
            Some(_) => {}
            None => self.pass_on(db, key),
        }
    }

    /// Begins a vacancy if a subscriber or a poller may be next, and otherwise serves the native queue.
    fn pass_on(&mut self, db: usize, key: &[u8]) {
        let (now_ms, first_native) = (self.now.real_ms(), self.locks.first_native_arrival(db, key));
        let has_subscribers = self.prepare_subscribers(db, key, first_native.is_some());
        let channel = self.locks.channels.of_lock(key).filter(|_| has_subscribers);
        let first_subscriber = channel.and_then(|channel| channel.subscribers.first_arrival());
        // The lock is reserved for a poller only if there are native waiters. Subscribers cannot starve a
        // poller, since a hand-over to a subscriber leaves the lock free for a round trip anyway.
        let first_non_poller =
            first_native.map(|native| first_subscriber.map_or(native, |it| it.min(native)));
        let poller_deadline_ms =
            first_non_poller.and_then(|before| self.locks.reserve_for_poller(db, key, before, now_ms));
        if !has_subscribers && poller_deadline_ms.is_none() {
            self.grant_to_first_waiter(db, key);
            return;
        }
        let id = self.locks.vacancies.insert(Vacancy {
            lock: DbKey::new(db, key),
            since_ms: now_ms,
            // No subscriber arrived before `Arrival::FIRST`, so with that cutoff the rounds wake nobody.
            arrival_cutoff: if has_subscribers { self.locks.arrivals.next() } else { Arrival::FIRST },
            rounds: 0,
            woken: Vec::new(),
            reserved_until_ms: None,
            poller_deadline_ms,
            // Unless `note_winner` says otherwise, a woken subscriber with one waiting thread takes the lock.
            winner: Winner::Woken { threads: 1 },
            timer: None,
        });
        self.locks.by_key.get_or_default(db, key).vacancy = Some(id);
        self.run_round(id);
    }

    /// Gets the lock's subscribers ready for a vacancy. Returns false if no subscriber should be woken.
    fn prepare_subscribers(&mut self, db: usize, key: &[u8], has_native_waiters: bool) -> bool {
        let Some(channel) = self.locks.channels.of_lock(key) else { return false };
        // `update_held` records that the lock is now free. It returns whether the lock was held as a plain
        // exclusive lock, which is the only kind whose subscribers are woken in turn.
        let was_held = channel.update_held(&self.store, db, key);
        if !was_held {
            return false;
        }
        channel.subscribers.end_suspensions(self.now.real_ms());
        // A server that *broadcasts* releases tells all subscribers at once, as Redis does.
        if !self.locks.broadcasts_releases {
            // The count is used to find the subscribers that have not yet been told of this release.
            self.count_release(key);
        } else if !channel.was_broadcast {
            // Nothing was published, so the lock has expired or been deleted, and Redis would stay silent.
            // A release is published only if there are native waiters, because they would otherwise take the
            // lock before any subscriber could find it free.
            if !has_native_waiters {
                return false;
            }
            self.publish_release(key);
        }
        true
    }

    /// The vacancy's timer has fired, so the subscribers of its last round have not taken the lock in time.
    pub(in crate::engine) fn vacancy_timer_fired(&mut self, id: usize) {
        let vacancy = &mut self.locks.vacancies[id];
        vacancy.timer = None;
        if let Some(channel) = self.locks.channels.of_lock(&vacancy.lock.key) {
            vacancy.woken.iter().for_each(|&it| channel.subscribers.note_miss(it, self.now.real_ms()));
        }
        self.run_round(id);
    }

    /// Wakes the next subscribers, grants the lock to a native waiter, or waits a little longer.
    fn run_round(&mut self, id: usize) {
        let (now_ms, vacancy) = (self.now.real_ms(), &self.locks.vacancies[id]);
        let (DbKey { db, key }, first_round_ends_ms) = (vacancy.lock.clone(), vacancy.since_ms + ROUND_MS);
        let held_back_until_ms =
            vacancy.reserved_until_ms.max(vacancy.poller_deadline_ms).filter(|&ms| ms > now_ms);
        // While native waiters are held back anyway, the subscribers behind them may as well be woken.
        let first_native = self.locks.first_native_arrival(db, &key).filter(|_| held_back_until_ms.is_none());

        let next_round_ms = if let Some(round_ms) = self.wake_next_subscribers(id, first_native) {
            Some(now_ms + round_ms)
        } else if first_native.is_some() && self.grant_to_first_waiter(db, &key) {
            None
        } else if now_ms < first_round_ends_ms {
            // Wait for one round before waking the subscribers that have not heard of the release, such as
            // suspended ones. A busy lock will have been taken by then, so they need not be woken.
            Some(first_round_ends_ms)
        } else {
            self.wake_all_unaware(&key);
            held_back_until_ms
        };
        match next_round_ms {
            Some(at_ms) => {
                let timer = self.real_timers.insert(at_ms, RealTimer::Vacancy(id));
                if let Some(stale) = self.locks.vacancies[id].timer.replace(timer) {
                    self.real_timers.cancel(stale);
                }
            }
            None => drop(self.end_vacancy(db, &key)),
        }
    }

    /// Wakes the next round's subscribers, who must have arrived before `first_native`. Returns the round's
    /// length, or `None` if there is nobody to wake.
    fn wake_next_subscribers(&mut self, id: usize, first_native: Option<Arrival>) -> Option<u64> {
        let Locks { vacancies, channels, retriers, .. } = &mut self.locks;
        let vacancy = &mut vacancies[id];
        let channel = channels.of_lock(&vacancy.lock.key).filter(|_| vacancy.rounds < MAX_ROUNDS);
        let subscribers = &mut channel?.subscribers;
        let count = 1 << (vacancy.rounds + 1).saturating_sub(SINGLE_SUBSCRIBER_ROUNDS);
        let before = first_native.map_or(vacancy.arrival_cutoff, |it| it.min(vacancy.arrival_cutoff));
        let woken = subscribers.pick_first(count, before, id);
        let first = *woken.first()?;
        let round_ms =
            if vacancy.rounds == 0 { subscribers.slow_response_ms().max(ROUND_MS) } else { ROUND_MS };
        // A retrier is a client that was recently refused this lock and may still want it. If the lock has a
        // retrier, a subscriber that missed a wake-up may be that client on a slow connection, and not a mere
        // listener. So the reservation doubles with each wake-up that the subscriber has missed.
        let doublings = if retriers.has_retriers(&vacancy.lock) {
            subscribers.misses(first).min(MAX_DOUBLINGS)
        } else {
            0
        };
        let until_ms = self.now.real_ms() + (ROUND_MS << doublings).min(MAX_RESERVATION_MS).max(round_ms);
        vacancy.reserved_until_ms = vacancy.reserved_until_ms.max(Some(until_ms));
        vacancy.rounds += 1;
        let key = vacancy.lock.key.clone();
        self.wake(&key, &woken);
        self.locks.vacancies[id].woken = woken;
        Some(round_ms)
    }

    /// Acts on a change that has left the lock taken. If the lock had a vacancy, this ends it.
    pub(super) fn review_taken_lock(&mut self, db: usize, key: &[u8]) {
        let Some(vacancy) = self.end_vacancy(db, key) else { return };
        if let Some(channel) = self.locks.channels.of_lock(key) {
            if !vacancy.woken.is_empty() && matches!(vacancy.winner, Winner::Woken { .. }) {
                channel.subscribers.note_response(self.now.real_ms() - vacancy.since_ms);
            }
            // If there has been more than one round, or a recent catch-up, the winner may be any subscriber
            // that has been woken.
            let are_several_awake =
                vacancy.rounds > 1 || channel.catch_up_responses_until_ms > self.now.real_ms();
            let winner = match vacancy.winner {
                Winner::Woken { .. } if are_several_awake => Winner::Unknown,
                winner => winner,
            };
            for &subscription in &vacancy.woken {
                channel.subscribers.note_taken(subscription, winner, self.locks.arrivals.next());
            }
        }
        // A native acquire that asked not to wait is queued during a vacancy, so that it can still get the
        // lock if nobody else comes for it. The lock has now been taken, so that acquire is refused.
        let first = self.locks.first_waiter(db, key);
        if let Some(waiter) = first.filter(|&first| self.locks.waiters[first].options.wait_ms == 0) {
            let error = None;
            self.refuse_waiter(waiter, error);
        }
    }

    /// Removes the lock's vacancy, if it has one. After a vacancy for a poller, pollers are ignored for as
    /// long as the vacancy lasted, so that native waiters keep at least half of the lock's time.
    pub(super) fn end_vacancy(&mut self, db: usize, key: &[u8]) -> Option<Vacancy> {
        let lock = self.locks.by_key.get_mut(db, key)?;
        let vacancy = self.locks.vacancies.remove(lock.vacancy.take()?);
        if vacancy.poller_deadline_ms.is_some() {
            let now_ms = self.now.real_ms();
            lock.ignores_pollers_until_ms = now_ms + (now_ms - vacancy.since_ms);
        }
        if let Some(timer) = vacancy.timer {
            self.real_timers.cancel(timer);
        }
        self.locks.refresh(&self.store, db, key);
        Some(vacancy)
    }
}
