//! Gives clients that poll for a lock, as Redisson's spin lock does, places in its queue.
//!
//! Native waiters pass a lock on without its ever being free, so a poller would never get it. A
//! [retrier](super::retriers) that is refused again while there are native waiters therefore joins the queue.
//! When it is first and its next try is near, the lock is left free for that try.
//!
//! The lock is idle meanwhile. So it then ignores pollers for as long again, which leaves native waiters at
//! least half of its time. All times here are real.

use hashlink::LinkedHashMap;

use super::vacancy::ROUND_MS;
use super::waits::Thread;
use super::{Arrival, Locks};

/// A try is near if it is expected within this time, and it may be this much later than expected. This is the
/// longest pause of Redisson's spin lock.
const NEAR_MS: u64 = 128;

/// How many vacancies a poller gets at one place. Other clients may take the lock during them.
const VACANCIES_PER_PLACE: u8 = 3;

/// How many pollers are examined for one whose try is near.
const MAX_EXAMINED: usize = 16;

struct Poller {
    arrival: Arrival,
    /// When its next try is expected, if its pauses stay the same.
    expected_ms: u64,
    /// If it has not tried by this time, it has given up.
    overdue_ms: u64,
    vacancies_left: u8,
}

/// The pollers of one lock, in order of arrival.
#[derive(Default)]
pub(super) struct Pollers(LinkedHashMap<Thread, Poller>);

impl Pollers {
    /// Notes a refusal that came `pause_ms` after the thread's previous one. `back` is the place at the back
    /// of the queue.
    pub fn note_retry(&mut self, thread: Thread, now_ms: u64, pause_ms: u64, back: Arrival) {
        let expected_ms = now_ms + pause_ms;
        // A poller that backs off doubles its pause, and adds some jitter.
        let overdue_ms = expected_ms + (2 * pause_ms).min(NEAR_MS) + ROUND_MS;
        match self.0.get_mut(&thread) {
            Some(poller) => (poller.expected_ms, poller.overdue_ms) = (expected_ms, overdue_ms),
            None => {
                let vacancies_left = VACANCIES_PER_PLACE;
                self.0.insert(thread, Poller { arrival: back, expected_ms, overdue_ms, vacancies_left });
            }
        }
    }

    pub fn remove(&mut self, thread: &Thread) {
        self.0.remove(thread);
    }

    fn next_poll_ms(&mut self, before: Arrival, now_ms: u64) -> Option<u64> {
        let is_spent = |poller: &Poller| poller.overdue_ms <= now_ms || poller.vacancies_left == 0;
        while self.0.front().is_some_and(|(_, poller)| is_spent(poller)) {
            self.0.pop_front();
        }
        let mut ahead = self.0.values_mut().take(MAX_EXAMINED).take_while(|poller| poller.arrival < before);
        let poller = ahead.find(|poller| !is_spent(poller) && poller.expected_ms <= now_ms + NEAR_MS)?;
        poller.vacancies_left -= 1;
        Some(poller.overdue_ms)
    }
}

impl Locks {
    /// If a free lock is to be left for a poller that arrived before `before`, the time until which it is.
    #[inline]
    pub(super) fn next_poll_ms(
        &mut self,
        db: usize,
        key: &[u8],
        before: Arrival,
        now_ms: u64,
    ) -> Option<u64> {
        let pollers = self.retriers.pollers_of(db, key)?;
        self.by_key.get_mut(db, key).filter(|lock| lock.ignores_pollers_until_ms <= now_ms)?;
        pollers.next_poll_ms(before, now_ms)
    }
}
