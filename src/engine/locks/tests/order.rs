//! Who gets the lock next.

use super::super::subscribers::MAX_WAKE_UPS;
use super::super::vacancy::ROUND_MS;
use super::{CHANNEL, Fixture, owner};

#[test]
fn subscribers_and_native_waiters_are_served_in_order_of_arrival() {
    let mut it = Fixture::held();
    let first = it.wait_as_redisson(1);
    it.wait_natively("second");
    it.wait_natively("third");
    let fourth = it.wait_as_redisson(4);
    it.wait_natively("fifth");

    it.unlock();
    assert_eq!(it.heard([first, fourth]), [1, 0]);
    assert!(it.try_lock(1));
    it.engine.close(first);
    it.unlock();
    assert_eq!(it.run("LOCK.RELEASE door second"), ":1");
    assert_eq!((it.holder(), it.heard([fourth])), ("third".into(), [0]));
    it.run("LOCK.RELEASE door third");
    assert_eq!(it.heard([fourth]), [1]);
    assert!(it.try_lock(4));
    it.unlock();
    assert_eq!(it.holder(), "fifth");
}

#[test]
fn however_the_lock_comes_free_only_the_first_subscriber_is_woken() {
    let ways: [fn(&mut Fixture); 5] = [
        |it| drop(it.unlock()),
        |it| drop(it.run(&format!("LOCK.RELEASE door {}", owner(0)))),
        |it| drop(it.run(&format!("HDEL door {}", owner(0)))),
        |it| drop(it.run("DEL door")),
        |it| it.advance(30_001),
    ];
    for (number, free) in ways.into_iter().enumerate() {
        let mut it = Fixture::held();
        let subscribers = [1, 2, 3].map(|thread| it.wait_as_redisson(thread));
        free(&mut it);
        assert_eq!(it.heard(subscribers), [1, 0, 0], "way {number}");
    }
}

#[test]
fn while_the_lock_stays_free_the_next_is_woken_every_few_milliseconds() {
    let mut it = Fixture::held();
    let subscribers = [1, 2, 3].map(|thread| it.wait_as_redisson(thread));
    it.wait_natively("last");
    it.unlock();
    for woken in [[1, 0, 0], [0, 1, 0], [0, 0, 1]] {
        it.advance(ROUND_MS - 1);
        assert_eq!((it.heard(subscribers), it.holder()), (woken, String::new()));
        it.advance(1);
    }
    assert_eq!(it.holder(), "last");
}

#[test]
fn a_vacancy_ends_in_real_time_on_a_frozen_clock() {
    let mut it = Fixture::held();
    it.subscribe();
    it.wait_natively("ann");
    it.unlock();
    (it.now.frozen, it.now.real.0) = (true, it.now.real.0 + ROUND_MS * 1000);
    it.engine.tick(it.now);
    assert_eq!(it.holder(), "ann");
}

#[test]
fn a_woken_subscriber_that_leaves_is_not_waited_for() {
    let mut it = Fixture::held();
    let [first, second] = [1, 2].map(|thread| it.wait_as_redisson(thread));
    it.wait_natively("third");
    it.unlock();
    it.send(first, &["UNSUBSCRIBE"]);
    assert_eq!(it.heard([second]), [1]);
    it.engine.close(second);
    assert_eq!(it.holder(), "third");
}

#[test]
fn a_subscriber_that_leaves_another_locks_channel_is_still_waited_for() {
    let (mut it, gate) = (Fixture::held(), "redisson_lock__channel:{gate}");
    it.run("HSET gate ann 1");
    let subscriber = it.connect(&format!("SUBSCRIBE {gate} {CHANNEL}"));
    it.run("DEL gate");
    it.run("HSET gate bob 1");
    it.unlock();
    assert_eq!(it.heard([subscriber]), [2]);
    assert!(!it.send(subscriber, &["UNSUBSCRIBE", gate]).contains(CHANNEL), "it was woken twice");
}

#[test]
fn a_process_that_wins_and_stays_subscribed_for_its_other_threads_goes_to_the_back() {
    let mut it = Fixture::held();
    let processes = [10, 20].map(|thread| it.wait_as_redisson(thread));
    for thread in [11, 11, 21, 21] {
        assert!(!it.try_lock(thread));
    }
    for (thread, woken) in [(10, [1, 0]), (20, [0, 1]), (11, [1, 0]), (21, [0, 1])] {
        it.unlock();
        assert_eq!(it.heard(processes), woken);
        assert!(it.try_lock(thread));
    }
}

#[test]
fn a_subscriber_that_a_newcomer_beats_keeps_its_place_but_not_for_ever() {
    let mut it = Fixture::held();
    let subscribers = [1, 2].map(|thread| it.wait_as_redisson(thread));
    for newcomer in 0..usize::from(MAX_WAKE_UPS) {
        it.unlock();
        assert_eq!(it.heard(subscribers), [1, 0]);
        assert!(it.try_lock(100 + newcomer) && !it.try_lock(1));
    }
    it.unlock();
    assert_eq!(it.heard(subscribers), [0, 1]);
}

#[test]
fn a_native_holder_that_comes_straight_back_waits_for_the_subscriber() {
    for (does_subscriber_come, reply) in [(true, "_\r\n"), (false, "+OK\r\n")] {
        let mut it = Fixture::new();
        it.run("LOCK.ACQUIRE door ann LEASE 30000");
        it.wait_as_redisson(1);
        it.run("LOCK.RELEASE door ann");
        let ann = it.connect("LOCK.ACQUIRE door ann LEASE 30000");
        assert!(!does_subscriber_come || it.try_lock(1));
        it.advance(ROUND_MS);
        assert_eq!(it.output(ann), reply, "a free lock is not reported as busy");
    }
}

#[test]
fn an_acquire_that_is_resent_during_a_vacancy_is_still_granted() {
    let mut it = Fixture::held();
    it.subscribe();
    it.unlock();
    let sessions = [(); 2].map(|()| it.connect("LOCK.ACQUIRE door ann LEASE 30000"));
    it.advance(ROUND_MS);
    assert_eq!(sessions.map(|session| it.output(session)), ["_\r\n", "+OK\r\n"]);
}

#[test]
fn an_acquire_in_a_script_takes_a_lock_that_is_left_free_for_a_subscriber() {
    let mut it = Fixture::held();
    it.subscribe();
    it.unlock();
    assert_eq!(it.run("EVAL return(redis.call('lock.acquire','door','ann','lease',9)) 0"), "+OK");
}

#[test]
fn idle_subscribers_cost_an_uncontended_native_lock_next_to_nothing() {
    for (observers, least_cycles) in [(1, 4950), (3, 4850)] {
        let mut it = Fixture::new();
        for _ in 0..observers {
            it.subscribe();
            it.advance(70);
        }
        let (ann, mut cycles) = (it.connect("PING"), 0);
        // One cycle a millisecond, for five seconds, unless the acquire is blocked.
        for _ in 0..5000 {
            it.send(ann, &["LOCK.ACQUIRE", "door", "ann", "LEASE", "30000"]);
            cycles +=
                usize::from(it.run("HEXISTS door ann") == ":1" && it.run("LOCK.RELEASE door ann") == ":1");
            it.advance(1);
        }
        assert!(cycles >= least_cycles, "{cycles} cycles beside {observers} observers");
    }
}

#[test]
fn a_dead_waiter_delays_one_hand_over_and_is_then_skipped() {
    let mut it = Fixture::held();
    let subscribers = [1, 2, 3].map(|thread| it.wait_as_redisson(thread));
    it.unlock();
    it.advance(ROUND_MS);
    assert_eq!(it.heard(subscribers), [1, 1, 0]);
    assert!(it.try_lock(2));
    it.send(subscribers[1], &["UNSUBSCRIBE"]);
    it.unlock();
    assert_eq!(it.heard(subscribers), [0, 0, 1]);
}

#[test]
fn a_waiter_that_was_slow_once_gets_its_place_back() {
    let mut it = Fixture::held();
    let subscribers = [1, 2, 3].map(|thread| it.wait_as_redisson(thread));
    it.unlock();
    it.advance(ROUND_MS);
    assert!(it.try_lock(2) && !it.try_lock(1));
    it.advance(16);
    it.heard(subscribers);
    it.unlock();
    assert_eq!(it.heard(subscribers), [1, 0, 0]);
}

#[test]
fn a_distant_subscriber_is_given_longer_until_it_beats_the_native_waiters() {
    const ROUND_TRIP_MS: u64 = 30;
    let mut it = Fixture::held();
    let distant = it.wait_as_redisson(1);
    let natives = ["ann", "bob"].map(|name| (name, it.wait_natively(name)));
    it.unlock();
    let mut tries = Vec::new();
    for ms in 0..500 {
        tries.extend((it.heard([distant]) != [0]).then_some(ms + ROUND_TRIP_MS));
        if tries.contains(&ms) && it.try_lock(1) {
            return;
        }
        it.pass_between(&natives);
        it.advance(1);
    }
    panic!("it never got the lock, though it tried at {tries:?}");
}

#[test]
fn a_waiter_in_another_database_delays_a_hand_over_by_one_round_and_is_woken_for_its_own_lock() {
    let mut it = Fixture::held();
    it.run("SELECT 1");
    assert!(it.try_lock(10));
    let elsewhere = it.wait_as_redisson(11);
    it.run("SELECT 0");
    let here = it.wait_as_redisson(1);
    it.unlock();
    assert_eq!(it.heard([elsewhere, here]), [1, 0]);
    it.advance(ROUND_MS);
    assert_eq!(it.heard([here]), [1]);
    assert!(it.try_lock(1));
    it.engine.close(here);

    it.run("SELECT 1");
    assert!(!it.try_lock(11));
    it.unlock();
    it.advance(ROUND_MS);
    assert_eq!(it.heard([elsewhere]), [1]);
}

#[test]
fn ten_thousand_dead_subscribers_delay_a_native_waiter_briefly_and_leave_nothing_behind() {
    let mut it = Fixture::held();
    let subscribers: Vec<_> = (0..10_000).map(|_| it.subscribe()).collect();
    it.wait_natively("ann");
    it.unlock();
    it.advance(17 * ROUND_MS);
    assert_eq!(it.holder(), "ann");
    assert!(subscribers.iter().all(|&subscriber| it.heard([subscriber]) == [1]));

    subscribers.into_iter().for_each(|subscriber| it.engine.close(subscriber));
    it.advance(1000);
    let locks = &it.engine.locks;
    assert!(!locks.follows_keys() && locks.vacancies.is_empty());
    assert_eq!(it.engine.alarm().real_ms, u64::MAX);
}

#[test]
fn each_of_ten_thousand_subscribers_is_sent_one_message_and_in_order() {
    let mut it = Fixture::held();
    let subscribers: Vec<_> = (0..10_000).map(|_| it.subscribe()).collect();
    for subscriber in subscribers {
        assert_eq!(it.heard([subscriber]), [0]);
        it.run("DEL door");
        assert_eq!(it.heard([subscriber]), [1]);
        it.run("HSET door owner 1");
    }
}

#[test]
fn a_flush_ends_a_vacancy_and_is_no_release() {
    let mut it = Fixture::held();
    let subscribers = [(); 2].map(|()| it.subscribe());
    it.unlock();
    it.run("FLUSHALL");
    assert!(it.engine.locks.vacancies.is_empty());
    assert_eq!(it.run("LOCK.ACQUIRE door ann LEASE 30000"), "+OK");
    it.run("FLUSHALL");
    it.heard(subscribers);
    it.run(&format!("PUBLISH {CHANNEL} 0"));
    assert_eq!(it.heard(subscribers), [1, 1]);
}

#[test]
fn a_server_that_broadcasts_still_leaves_the_lock_free_for_a_subscriber_that_is_first() {
    for free in [|it: &mut Fixture| it.unlock(), |it: &mut Fixture| it.run("DEL door")] {
        let mut it = Fixture::new();
        it.engine.broadcast_releases();
        assert!(it.try_lock(0));
        let first = it.wait_as_redisson(1);
        it.wait_natively("second");
        let third = it.wait_as_redisson(3);
        free(&mut it);
        assert_eq!(it.heard([first, third]), [1, 1]);
        assert!(it.try_lock(1));
        it.unlock();
        assert_eq!(it.holder(), "second");
    }
}
