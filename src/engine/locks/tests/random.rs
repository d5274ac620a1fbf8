//! Random requests in two databases, after which nobody may be left hanging.

use super::{CHANNEL, Fixture};
use crate::engine::SessionId;

struct Subscriber {
    session: SessionId,
    /// When the first release that it has not heard of was published.
    unaware_since_ms: Option<u64>,
}

#[test]
fn every_subscriber_hears_in_time_and_no_lock_stays_free_beside_native_waiters() {
    for seed in 0..20 {
        let (mut it, mut random) = (Fixture::new(), fastrand::Rng::with_seed(seed));
        let mut subscribers: Vec<Subscriber> = Vec::new();
        for step in 0..300 {
            match random.u8(..12) {
                0 => subscribers.push(Subscriber { session: it.subscribe(), unaware_since_ms: None }),
                1 if subscribers.len() > 2 => {
                    it.engine.close(subscribers.swap_remove(random.usize(..subscribers.len())).session)
                }
                2 => drop(it.run(&format!("SELECT {}", random.u8(..2)))),
                3 => drop(it.run(&format!("LOCK.ACQUIRE door {step} LEASE 900 WAIT 700 NOTIFY"))),
                4..=6 => drop(it.try_lock(random.usize(..4))),
                7..=9 if !it.holder().is_empty() => {
                    it.unlock();
                    for subscriber in &mut subscribers {
                        subscriber.unaware_since_ms.get_or_insert(it.now.real_ms());
                    }
                }
                _ => it.advance([1, 4, 6, 40, 200][random.usize(..5)]),
            }
            it.output(it.session);
            for Subscriber { session, unaware_since_ms } in &mut subscribers {
                let waited_ms = unaware_since_ms.map_or(0, |since_ms| it.now.real_ms() - since_ms);
                assert!(waited_ms < 1000, "seed {seed}, step {step}");
                unaware_since_ms.take_if(|_| it.output(*session).contains(CHANNEL));
            }
            for (lock, state) in it.engine.locks.by_key.iter() {
                let is_free = it.engine.store.database(lock.db).entries.get(&lock.key).is_none();
                assert!(!is_free || state.vacancy.is_some(), "seed {seed}, step {step}");
            }
            let mut vacancies = it.engine.locks.vacancies.iter();
            assert!(vacancies.all(|(_, vacancy)| it.now.real_ms() - vacancy.since_ms < 300), "seed {seed}");
        }
        subscribers.iter().for_each(|subscriber| it.engine.close(subscriber.session));
        it.advance(2000);
        assert!(!it.engine.locks.follows_keys() && it.engine.locks.vacancies.is_empty(), "seed {seed}");
    }
}
