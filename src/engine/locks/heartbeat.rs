//! Heartbeats prevent a waiter from blocking a lock's queue when its process has been suspended.
//!
//! A waiter that sends the option `HEARTBEAT ms` promises to repeat its request within every `ms`
//! milliseconds. If its turn comes and it has broken that promise, it is refused. If it has kept the promise,
//! it may still have been suspended since its last request, so it is only *offered* the lock: unless it
//! renews, its lease ends when its next heartbeat is due.

use super::AcquireOptions;
use super::native_queue::Waiter;
use crate::clock::Now;
use crate::engine::Engine;
use crate::engine::timers::RealTimer;

/// The interval at which the [`HeartbeatClock`] advances.
const TICK_MS: u64 = 1000;

/// A waiter that has queued for less than this is granted its whole lease instead of an offer. The waiter
/// must renew an offer, which on a busy lock would cost an extra request at each hand-over.
const JUST_QUEUED_MS: u64 = 100;

/// Measures the real time for which the server has been running and so able to receive heartbeats.
///
/// A timer advances the clock, so a server stall of any length counts as one tick and does not make waiters
/// miss their heartbeats.
#[derive(Default)]
pub(super) struct HeartbeatClock {
    ms: u64,
    /// Whether the timer for the next tick is set. The clock stops while there are no native waiters.
    is_ticking: bool,
}

/// What a waiter gets when it is first in the queue and the lock is free.
pub(super) enum HandOver {
    /// It gets the lock with the lease that it asked for.
    Grant,
    /// It gets the lock with this shorter lease, which ends when its heartbeat is due.
    Offer { lease_ms: u64 },
    /// It has missed its heartbeat, so its wait ends without the lock.
    Refuse,
}

impl HeartbeatClock {
    pub fn hand_over_for(&self, waiter: &Waiter, now: Now) -> HandOver {
        let Some(due_ms) = waiter.heartbeat_due_ms else { return HandOver::Grant };
        let left_ms = due_ms.saturating_sub(self.ms);
        let has_just_queued = now.ms() - waiter.since_ms < JUST_QUEUED_MS;
        match left_ms {
            0 => HandOver::Refuse,
            // No offer is made on a frozen clock, since a test could move that clock past the end of the
            // offer before the waiter has had any real time to renew.
            _ if left_ms >= waiter.options.lease_ms || has_just_queued || now.frozen => HandOver::Grant,
            lease_ms => HandOver::Offer { lease_ms },
        }
    }
}

impl Engine {
    /// Starts the heartbeat clock if need be, for a waiter that has just sent its request. Returns the time
    /// on the heartbeat clock by which the waiter must ask again, or `None` if it gave no `HEARTBEAT`.
    pub(super) fn next_heartbeat_due_ms(&mut self, options: AcquireOptions) -> Option<u64> {
        let heartbeat_ms = options.heartbeat_ms?;
        if !std::mem::replace(&mut self.locks.heartbeat_clock.is_ticking, true) {
            self.real_timers.insert(self.now.real_ms() + TICK_MS, RealTimer::Heartbeat);
        }
        Some(self.locks.heartbeat_clock.ms + heartbeat_ms)
    }

    pub(in crate::engine) fn tick_heartbeat_clock(&mut self) {
        self.locks.heartbeat_clock.ms += TICK_MS;
        self.locks.heartbeat_clock.is_ticking = self.locks.waiter_count() > 0;
        if self.locks.heartbeat_clock.is_ticking {
            self.real_timers.insert(self.now.real_ms() + TICK_MS, RealTimer::Heartbeat);
        }
    }
}

#[cfg(test)]
mod tests {
    use crate::clock::{Moment, Now};
    use crate::engine::{Config, Engine, Peer, SessionId};
    use crate::resp::Args;

    const BOB_ACQUIRES: &str = "LOCK.ACQUIRE door bob LEASE 30000 WAIT FOREVER HEARTBEAT 9000 NOTIFY";

    /// Ann holds a lock, for which Bob waits with a heartbeat and then Cat without one.
    struct Queue {
        engine: Engine,
        session: SessionId,
    }

    /// The time this many seconds after the start of the test.
    fn at(seconds: u64) -> Now {
        let (start_seconds, micros_per_second) = (1000, 1_000_000);
        let moment = Moment((start_seconds + seconds) * micros_per_second);
        Now { moment, real: moment, ..Now::default() }
    }

    impl Queue {
        fn new() -> Queue {
            let mut engine = Engine::new(Config::default(), at(0));
            let session = engine.open(Peer::in_process()).unwrap();
            let mut queue = Queue { engine, session };
            queue.run("LOCK.ACQUIRE door ann LEASE 600000");
            queue.run(BOB_ACQUIRES);
            queue.run("LOCK.ACQUIRE door cat LEASE 600000 WAIT FOREVER NOTIFY");
            queue
        }

        fn run(&mut self, command: &str) {
            self.engine
                .execute(self.session, Args(&command.split(' ').map(str::as_bytes).collect::<Vec<_>>()));
        }

        /// Moves the engine's clock to each of these times in turn.
        fn tick(&mut self, seconds: impl IntoIterator<Item = u64>) {
            seconds.into_iter().for_each(|second| self.engine.tick(at(second)));
        }

        fn is_held_by(&mut self, owner: &str) -> bool {
            let db = 0;
            self.engine.holds(db, b"door", owner.as_bytes())
        }

        fn locks_expired(&self) -> u64 {
            self.engine.store.counters.locks_expired
        }
    }

    #[test]
    fn a_waiter_that_has_missed_its_heartbeat_is_refused() {
        let mut queue = Queue::new();
        queue.tick(1..=9);
        queue.run("LOCK.RELEASE door ann");
        assert!(queue.is_held_by("cat"));
    }

    #[test]
    fn an_offer_ends_when_the_heartbeat_is_due_unless_it_is_renewed() {
        // Each case is what Bob sends during the offer, and who holds the lock after his heartbeat was due.
        let cases = [("PING", "cat"), ("LOCK.RENEW 30000 door bob", "bob"), (BOB_ACQUIRES, "bob")];
        for (request, holder) in cases {
            let mut queue = Queue::new();
            queue.tick(1..=2);
            queue.run("LOCK.RELEASE door ann");
            queue.tick(3..=8);
            assert!(queue.is_held_by("bob"));
            queue.run(request);
            queue.tick(9..=10);
            assert!(queue.is_held_by(holder), "{request}");
            assert_eq!(queue.locks_expired(), 0, "an unused offer does not count as expired");
            // If Bob renewed, his 30-second lease has run out by now, and does count as expired.
            queue.tick([40]);
            assert_eq!(queue.locks_expired(), u64::from(holder == "bob"), "{request}");
        }
    }

    #[test]
    fn a_server_stall_does_not_make_a_waiter_miss_its_heartbeat() {
        let mut queue = Queue::new();
        // One jump of the clock, with no ticks in between, is a stall.
        queue.tick([60]);
        queue.run("LOCK.RELEASE door ann");
        assert!(queue.is_held_by("bob"));
    }
}
