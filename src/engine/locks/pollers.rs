//! Gives a place in a lock's queue to each client that polls for the lock, as Redisson's spin lock does.
//!
//! A lock passes directly from one native waiter (a client queued by `LOCK.ACQUIRE`) to the next. The lock is
//! never free in between, so a poller would never get it. To prevent that, a client that is
//! [refused repeatedly](super::retriers) while there are native waiters joins the queue. When that client is
//! first in the queue and is expected to try again soon, the lock is left free for it. That period is called
//! a *vacancy*.
//!
//! Nobody uses the lock during a vacancy. So afterwards pollers are ignored for as long as the vacancy
//! lasted, which leaves native waiters at least half of the lock's time. All times here are real time, which
//! a test cannot freeze.

use hashlink::LinkedHashMap;

use super::vacancy::ROUND_MS;
use super::wait_summary::Thread;
use super::{Arrival, Locks};

/// The longest pause between two tries of Redisson's spin lock. A lock is left free only for a try that is
/// expected within this time. It also limits the extra time that a poller is allowed in case it backs off.
const MAX_PAUSE_MS: u64 = 128;

/// How many vacancies a poller gets before it loses its place. It needs several, since another client may
/// take the lock during one.
const VACANCIES_PER_PLACE: u8 = 3;

/// At most this many pollers are examined in the search for a poller that will try again soon.
const MAX_EXAMINED: usize = 16;

struct Poller {
    /// The poller's place in the queue.
    arrival: Arrival,
    /// When its next try is expected, if its pauses stay the same.
    expected_ms: u64,
    /// If it has not tried by this time, it is assumed to have given up.
    deadline_ms: u64,
    /// Counts down from [`VACANCIES_PER_PLACE`].
    vacancies_left: u8,
}

/// The pollers of one lock, in order of arrival. Each poller is a thread of a client application, identified
/// by its owner name or, for a string lock, by its connection.
#[derive(Default)]
pub(super) struct Pollers(LinkedHashMap<Thread, Poller>);

impl Pollers {
    /// Notes a refusal that came `pause_ms` after the thread's previous one. A thread that is not queued
    /// yet gets the place `queue_end`.
    pub fn note_retry(&mut self, thread: Thread, now_ms: u64, pause_ms: u64, queue_end: Arrival) {
        let expected_ms = now_ms + pause_ms;
        // A poller that backs off doubles its pause and adds some jitter, so the deadline allows for two more
        // pauses. `ROUND_MS`, a few milliseconds, is a further margin for the request to arrive.
        let deadline_ms = expected_ms + (2 * pause_ms).min(MAX_PAUSE_MS) + ROUND_MS;
        match self.0.get_mut(&thread) {
            Some(poller) => (poller.expected_ms, poller.deadline_ms) = (expected_ms, deadline_ms),
            None => {
                let vacancies_left = VACANCIES_PER_PLACE;
                self.0
                    .insert(thread, Poller { arrival: queue_end, expected_ms, deadline_ms, vacancies_left });
            }
        }
    }

    pub fn remove(&mut self, thread: &Thread) {
        self.0.remove(thread);
    }

    /// Gives a vacancy to the first poller that is ahead of the place `ahead_of` and will try again soon.
    /// Returns the time by which that poller must try.
    fn reserve_for_poller(&mut self, ahead_of: Arrival, now_ms: u64) -> Option<u64> {
        let has_lost_place = |poller: &Poller| poller.deadline_ms <= now_ms || poller.vacancies_left == 0;
        while self.0.front().is_some_and(|(_, poller)| has_lost_place(poller)) {
            self.0.pop_front();
        }
        let mut ahead = self.0.values_mut().take(MAX_EXAMINED).take_while(|poller| poller.arrival < ahead_of);
        let poller =
            ahead.find(|poller| !has_lost_place(poller) && poller.expected_ms <= now_ms + MAX_PAUSE_MS)?;
        poller.vacancies_left -= 1;
        Some(poller.deadline_ms)
    }
}

impl Locks {
    /// Decides whether to leave a free lock for a poller that is ahead of the place `ahead_of`. If so, uses
    /// up one of that poller's vacancies, and returns the time until which the lock stays free.
    #[inline]
    pub(super) fn reserve_for_poller(
        &mut self,
        db: usize,
        key: &[u8],
        ahead_of: Arrival,
        now_ms: u64,
    ) -> Option<u64> {
        let pollers = self.retriers.pollers_of(db, key)?;
        // For a while after each vacancy, the lock ignores pollers.
        self.by_key.get_mut(db, key).filter(|lock| lock.ignores_pollers_until_ms <= now_ms)?;
        pollers.reserve_for_poller(ahead_of, now_ms)
    }
}
