//! Sends random requests for the lock `door` in two databases, and checks that no waiter or subscriber is
//! forgotten.

use super::{CHANNEL, Fixture};
use crate::engine::SessionId;

/// Every subscriber must be notified of a release within this time.
const MAX_NOTIFICATION_DELAY_MS: u64 = 1000;

/// Every *vacancy* must end within this time. During a vacancy, a lock is left free so that a subscriber or a
/// poller can take it.
const MAX_VACANCY_MS: u64 = 300;

/// How many threads try to take the lock with a script, as Redisson does.
const THREADS: usize = 4;

struct Subscriber {
    session: SessionId,
    /// The time of the oldest release that this subscriber has not been notified of, if there is one.
    unaware_since_ms: Option<u64>,
}

#[test]
fn every_subscriber_is_notified_in_time_and_no_lock_stays_free_while_it_has_native_waiters() {
    for seed in 0..20 {
        let (mut fixture, mut random) = (Fixture::new(), fastrand::Rng::with_seed(seed));
        let mut subscribers: Vec<Subscriber> = Vec::new();
        for step in 0..300 {
            // A random number chooses the action. If that action's guard fails, the clock advances instead.
            match random.u8(..12) {
                0 => subscribers.push(Subscriber { session: fixture.subscribe(), unaware_since_ms: None }),
                1 if subscribers.len() > 2 => {
                    fixture.engine.close(subscribers.swap_remove(random.usize(..subscribers.len())).session)
                }
                2 => drop(fixture.run(&format!("SELECT {}", random.u8(..2)))),
                // The step's number serves as a new owner.
                3 => drop(fixture.run(&format!("LOCK.ACQUIRE door {step} LEASE 900 WAIT 700 NOTIFY"))),
                4..=6 => drop(fixture.try_lock(random.usize(..THREADS))),
                7..=9 if !fixture.holder().is_empty() => {
                    fixture.unlock();
                    for subscriber in &mut subscribers {
                        subscriber.unaware_since_ms.get_or_insert(fixture.now.real_ms());
                    }
                }
                _ => fixture.advance([1, 4, 6, 40, 200][random.usize(..5)]),
            }
            // Discard the results of `NOTIFY` acquires, so that they are not mistaken for the next reply.
            fixture.output(fixture.session);
            for Subscriber { session, unaware_since_ms } in &mut subscribers {
                let waited_ms = unaware_since_ms.map_or(0, |since_ms| fixture.now.real_ms() - since_ms);
                assert!(waited_ms < MAX_NOTIFICATION_DELAY_MS, "seed {seed}, step {step}");
                if fixture.output(*session).contains(CHANNEL) {
                    *unaware_since_ms = None;
                }
            }
            // A lock with waiters may be free only during a vacancy.
            for (lock, state) in fixture.engine.locks.by_key.iter() {
                let is_free = fixture.engine.store.database(lock.db).entries.get(&lock.key).is_none();
                assert!(!is_free || state.vacancy.is_some(), "seed {seed}, step {step}");
            }
            let mut vacancies = fixture.engine.locks.vacancies.iter();
            assert!(
                vacancies.all(|(_, vacancy)| fixture.now.real_ms() - vacancy.since_ms < MAX_VACANCY_MS),
                "seed {seed}"
            );
        }
        subscribers.iter().for_each(|subscriber| fixture.engine.close(subscriber.session));
        // Let every wait run out.
        fixture.advance(2000);
        // `needs_key_changes` is false only if no lock has any queue or subscriber left.
        assert!(
            !fixture.engine.locks.needs_key_changes() && fixture.engine.locks.vacancies.is_empty(),
            "seed {seed}"
        );
    }
}
