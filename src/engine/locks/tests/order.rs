//! Tests of the order in which waiters get a lock.
//!
//! A *subscriber* waits by subscribing to the lock's channel. A released lock is left free for the
//! subscribers for a moment, called a *vacancy*, in which each *round* of `ROUND_MS` wakes the next of them.
//! A subscriber that does not take the lock in its round is *suspended*, that is, skipped for a while. A
//! periodic *catch-up* wakes the subscribers that no round woke. A *newcomer* is a client that takes the lock
//! without having waited. See [`super::super::vacancy`].
//!
//! The lock is named `door`, and `Fixture::held` starts with Redisson's thread 0 holding it. Threads 1000 to
//! 1999 belong to one process, as do threads 2000 to 2999. Each lower number is a separate process.
//! `Fixture::heard` returns the number of messages that each subscriber has received since the previous call.
//! `Fixture::connect` opens a connection and sends a command on it. `Fixture::unlock` frees the lock, whoever
//! holds it, and publishes the release. Replies are in RESP3, where `_` is null.

use super::super::subscribers::{MAX_LOSSES, MAX_UNKNOWN_OUTCOMES};
use super::super::vacancy::ROUND_MS;
use super::{CHANNEL, Fixture, owner};

/// The lease with which `Fixture` takes the lock.
const LEASE_MS: u64 = 30_000;

#[test]
fn subscribers_and_native_waiters_are_served_in_order_of_arrival() {
    let mut fixture = Fixture::held();
    let first = fixture.wait_as_redisson(1);
    fixture.wait_natively("second");
    fixture.wait_natively("third");
    let fourth = fixture.wait_as_redisson(4);
    fixture.wait_natively("fifth");

    fixture.unlock();
    assert_eq!(fixture.heard([first, fourth]), [1, 0]);
    assert!(fixture.try_lock(1));
    fixture.engine.close(first);
    fixture.unlock();
    assert_eq!(fixture.run("LOCK.RELEASE door second"), ":1");
    assert_eq!((fixture.holder(), fixture.heard([fourth])), ("third".into(), [0]));
    fixture.run("LOCK.RELEASE door third");
    assert_eq!(fixture.heard([fourth]), [1]);
    assert!(fixture.try_lock(4));
    fixture.unlock();
    assert_eq!(fixture.holder(), "fifth");
}

#[test]
fn however_the_lock_comes_free_only_the_first_subscriber_is_woken() {
    let ways_to_free: [fn(&mut Fixture); 5] = [
        |fixture| drop(fixture.unlock()),
        |fixture| drop(fixture.run(&format!("LOCK.RELEASE door {}", owner(0)))),
        |fixture| drop(fixture.run(&format!("HDEL door {}", owner(0)))),
        |fixture| drop(fixture.run("DEL door")),
        |fixture| fixture.advance(LEASE_MS + 1),
    ];
    for (number, free) in ways_to_free.into_iter().enumerate() {
        let mut fixture = Fixture::held();
        let subscribers = [1, 2, 3].map(|thread| fixture.wait_as_redisson(thread));
        free(&mut fixture);
        assert_eq!(fixture.heard(subscribers), [1, 0, 0], "way {number}");
    }
}

#[test]
fn while_the_lock_stays_free_each_round_wakes_the_next_subscriber() {
    let mut fixture = Fixture::held();
    let subscribers = [1, 2, 3].map(|thread| fixture.wait_as_redisson(thread));
    fixture.wait_natively("last");
    fixture.unlock();
    for woken in [[1, 0, 0], [0, 1, 0], [0, 0, 1]] {
        fixture.advance(ROUND_MS - 1);
        assert_eq!((fixture.heard(subscribers), fixture.holder()), (woken, String::new()));
        fixture.advance(1);
    }
    assert_eq!(fixture.holder(), "last");
}

#[test]
fn a_vacancy_ends_in_real_time_on_a_frozen_clock() {
    let mut fixture = Fixture::held();
    fixture.subscribe();
    fixture.wait_natively("ann");
    fixture.unlock();
    let round_us = ROUND_MS * 1000;
    fixture.now.frozen = true;
    fixture.now.real.0 += round_us;
    fixture.engine.tick(fixture.now);
    assert_eq!(fixture.holder(), "ann");
}

#[test]
fn a_woken_subscriber_that_leaves_is_not_waited_for() {
    let mut fixture = Fixture::held();
    let [first, second] = [1, 2].map(|thread| fixture.wait_as_redisson(thread));
    fixture.wait_natively("third");
    fixture.unlock();
    fixture.send(first, &["UNSUBSCRIBE"]);
    assert_eq!(fixture.heard([second]), [1]);
    fixture.engine.close(second);
    assert_eq!(fixture.holder(), "third");
}

#[test]
fn a_subscriber_that_leaves_another_locks_channel_is_still_waited_for() {
    // `gate` is a second lock. The subscriber is woken once for `gate`, and then once for `door`.
    let (mut fixture, gate_channel) = (Fixture::held(), "redisson_lock__channel:{gate}");
    fixture.run("HSET gate ann 1");
    let subscriber = fixture.connect(&format!("SUBSCRIBE {gate_channel} {CHANNEL}"));
    fixture.run("DEL gate");
    fixture.run("HSET gate bob 1");
    fixture.unlock();
    assert_eq!(fixture.heard([subscriber]), [2]);
    // If leaving `gate`'s channel ended `door`'s round, the subscriber would be woken for `door` again.
    let output = fixture.send(subscriber, &["UNSUBSCRIBE", gate_channel]);
    assert!(!output.contains(CHANNEL), "it was woken twice");
}

#[test]
fn a_subscribed_process_gets_the_lock_once_per_waiting_thread_and_then_goes_to_the_back_of_the_queue() {
    let mut fixture = Fixture::held();
    let processes = [1000, 2000].map(|thread| fixture.wait_as_redisson(thread));
    // A thread counts as waiting once it has been refused twice.
    for thread in [1001, 1001, 1002, 1002] {
        assert!(!fixture.try_lock(thread));
    }
    let mut previous_holder = None;
    for thread in [1000, 1001, 1002, 2000, 1000, 1001, 1002, 2000] {
        fixture.unlock();
        assert_eq!(fixture.heard(processes), if thread < 2000 { [1, 0] } else { [0, 1] }, "{thread}");
        assert!(fixture.try_lock(thread));
        if let Some(previous) = previous_holder.replace(thread) {
            // The previous holder starts to wait again.
            assert!(!fixture.try_lock(previous) && !fixture.try_lock(previous));
        }
    }
}

#[test]
fn a_subscriber_that_loses_to_a_newcomer_keeps_its_place_but_not_for_ever() {
    // If the thread that takes the lock has already been refused once, the server cannot tell whether that
    // thread is a newcomer, so a different limit applies.
    for (was_refused_once, limit) in [(false, MAX_LOSSES), (true, MAX_UNKNOWN_OUTCOMES)] {
        let mut fixture = Fixture::held();
        let subscribers = [1, 2].map(|thread| fixture.wait_as_redisson(thread));
        for newcomer in 100..100 + usize::from(limit) {
            if was_refused_once {
                assert!(!fixture.try_lock(newcomer));
            }
            fixture.unlock();
            assert_eq!(fixture.heard(subscribers), [1, 0]);
            assert!(fixture.try_lock(newcomer) && !fixture.try_lock(1));
        }
        fixture.unlock();
        assert_eq!(fixture.heard(subscribers), [0, 1]);
    }
}

#[test]
fn a_subscriber_keeps_its_place_if_it_loses_to_a_subscriber_woken_by_a_catch_up() {
    let mut fixture = Fixture::held();
    let subscribers = [1, 2, 3].map(|thread| fixture.wait_as_redisson(thread));
    fixture.unlock();
    let newcomer = 100;
    assert!(fixture.try_lock(newcomer));
    let two_catch_up_periods_ms = 800;
    fixture.advance(two_catch_up_periods_ms);
    fixture.unlock();
    // Each unlock has woken the first subscriber, and a catch-up has woken the other two.
    assert_eq!(fixture.heard(subscribers), [2, 1, 1]);
    assert!(fixture.try_lock(3));
    fixture.unlock();
    assert_eq!(fixture.heard(subscribers), [1, 0, 0]);
}

#[test]
fn a_native_holder_that_releases_and_acquires_again_at_once_waits_for_the_subscriber() {
    // Ann's second acquire has no `WAIT`, but its reply is delayed while the lock is left free. The acquire
    // is refused if the subscriber takes the lock, and granted otherwise.
    for (subscriber_takes_lock, reply) in [(true, "_\r\n"), (false, "+OK\r\n")] {
        let mut fixture = Fixture::new();
        fixture.run("LOCK.ACQUIRE door ann LEASE 30000");
        fixture.wait_as_redisson(1);
        fixture.run("LOCK.RELEASE door ann");
        let ann = fixture.connect("LOCK.ACQUIRE door ann LEASE 30000");
        if subscriber_takes_lock {
            assert!(fixture.try_lock(1));
        }
        fixture.advance(ROUND_MS);
        assert_eq!(fixture.output(ann), reply, "a free lock is not reported as busy");
    }
}

#[test]
fn an_acquire_that_is_resent_during_a_vacancy_is_still_granted() {
    let mut fixture = Fixture::held();
    fixture.subscribe();
    fixture.unlock();
    // The second connection resends the first connection's request, and gets the grant in its place.
    let sessions = [(); 2].map(|()| fixture.connect("LOCK.ACQUIRE door ann LEASE 30000"));
    fixture.advance(ROUND_MS);
    assert_eq!(sessions.map(|session| fixture.output(session)), ["_\r\n", "+OK\r\n"]);
}

#[test]
fn an_acquire_in_a_script_takes_a_lock_that_is_left_free_for_a_subscriber() {
    let mut fixture = Fixture::held();
    fixture.subscribe();
    fixture.unlock();
    assert_eq!(fixture.run("EVAL return(redis.call('lock.acquire','door','ann','lease',9)) 0"), "+OK");
}

#[test]
fn idle_subscribers_barely_slow_down_an_uncontended_native_lock() {
    const MS_BETWEEN_SUBSCRIPTIONS: u64 = 70;
    for (idle_subscribers, min_cycles) in [(1, 4950), (3, 4850)] {
        let mut fixture = Fixture::new();
        for _ in 0..idle_subscribers {
            fixture.subscribe();
            fixture.advance(MS_BETWEEN_SUBSCRIPTIONS);
        }
        let (ann, mut cycles) = (fixture.connect("PING"), 0);
        // Ann acquires and releases once a millisecond for five seconds, except while her acquire is blocked.
        for _ in 0..5000 {
            fixture.send(ann, &["LOCK.ACQUIRE", "door", "ann", "LEASE", "30000"]);
            cycles += usize::from(
                fixture.run("HEXISTS door ann") == ":1" && fixture.run("LOCK.RELEASE door ann") == ":1",
            );
            fixture.advance(1);
        }
        assert!(cycles >= min_cycles, "{cycles} cycles beside {idle_subscribers} idle subscribers");
    }
}

#[test]
fn an_unresponsive_subscriber_delays_one_hand_over_and_is_then_skipped() {
    let mut fixture = Fixture::held();
    let subscribers = [1, 2, 3].map(|thread| fixture.wait_as_redisson(thread));
    fixture.unlock();
    fixture.advance(ROUND_MS);
    assert_eq!(fixture.heard(subscribers), [1, 1, 0]);
    assert!(fixture.try_lock(2));
    fixture.send(subscribers[1], &["UNSUBSCRIBE"]);
    fixture.unlock();
    assert_eq!(fixture.heard(subscribers), [0, 0, 1]);
}

#[test]
fn a_waiter_that_was_slow_once_gets_its_place_back() {
    let mut fixture = Fixture::held();
    let subscribers = [1, 2, 3].map(|thread| fixture.wait_as_redisson(thread));
    fixture.unlock();
    fixture.advance(ROUND_MS);
    assert!(fixture.try_lock(2) && !fixture.try_lock(1));
    let longest_first_suspension_ms = 16;
    fixture.advance(longest_first_suspension_ms);
    fixture.heard(subscribers);
    fixture.unlock();
    assert_eq!(fixture.heard(subscribers), [1, 0, 0]);
}

#[test]
fn a_subscriber_with_a_slow_connection_is_given_more_time_until_it_gets_the_lock() {
    const ROUND_TRIP_MS: u64 = 30;
    let mut fixture = Fixture::held();
    let slow_subscriber = fixture.wait_as_redisson(1);
    let native_waiters = ["ann", "bob"].map(|name| (name, fixture.wait_natively(name)));
    fixture.unlock();
    let mut try_times_ms = Vec::new();
    for ms in 0..500 {
        // The subscriber's attempt reaches the server one round trip after each wake-up.
        if fixture.heard([slow_subscriber]) != [0] {
            try_times_ms.push(ms + ROUND_TRIP_MS);
        }
        if try_times_ms.contains(&ms) && fixture.try_lock(1) {
            return;
        }
        // If a native waiter holds the lock, that waiter releases it and joins the queue again.
        fixture.release_and_requeue(&native_waiters);
        fixture.advance(1);
    }
    panic!("it never got the lock, though it tried at {try_times_ms:?}");
}

#[test]
fn the_first_round_grows_while_all_subscribers_are_slow_and_shrinks_when_they_speed_up() {
    let mut fixture = Fixture::held();
    let subscribers = [(); 20].map(|()| fixture.subscribe());
    // Releases the lock, takes it again after `response_ms`, and returns how many subscribers were woken.
    let mut count_woken = |response_ms| {
        fixture.unlock();
        fixture.advance(response_ms);
        assert!(fixture.try_lock(1));
        fixture.heard(subscribers).iter().sum::<usize>()
    };
    // A slow response spans three rounds at first. After five such responses, the first round is long enough.
    let (slow_response_ms, fast_response_ms) = (12, 0);
    let woken = [slow_response_ms; 10].map(&mut count_woken);
    assert_eq!((woken[0], &woken[5..]), (3, &[1; 5][..]));
    // Fast responses shorten the first round to `ROUND_MS` again.
    assert_eq!([fast_response_ms; 20].map(&mut count_woken), [1; 20]);
    assert_eq!(count_woken(ROUND_MS), 2);
}

#[test]
fn a_waiter_in_another_database_delays_a_hand_over_by_one_round_and_is_woken_for_its_own_lock() {
    let mut fixture = Fixture::held();
    fixture.run("SELECT 1");
    assert!(fixture.try_lock(10));
    let elsewhere = fixture.wait_as_redisson(11);
    fixture.run("SELECT 0");
    let here = fixture.wait_as_redisson(1);
    fixture.unlock();
    // All databases share the channel, so the first round wakes the other database's waiter.
    assert_eq!(fixture.heard([elsewhere, here]), [1, 0]);
    fixture.advance(ROUND_MS);
    assert_eq!(fixture.heard([here]), [1]);
    assert!(fixture.try_lock(1));
    fixture.engine.close(here);

    fixture.run("SELECT 1");
    assert!(!fixture.try_lock(11));
    fixture.unlock();
    fixture.advance(ROUND_MS);
    assert_eq!(fixture.heard([elsewhere]), [1]);
}

#[test]
fn ten_thousand_unresponsive_subscribers_delay_a_native_waiter_briefly_and_leave_nothing_behind() {
    let mut fixture = Fixture::held();
    let subscribers: Vec<_> = (0..10_000).map(|_| fixture.subscribe()).collect();
    fixture.wait_natively("ann");
    fixture.unlock();
    // After the first few rounds, each round wakes twice as many subscribers, so 17 rounds wake them all.
    fixture.advance(17 * ROUND_MS);
    assert_eq!(fixture.holder(), "ann");
    assert!(subscribers.iter().all(|&subscriber| fixture.heard([subscriber]) == [1]));

    subscribers.into_iter().for_each(|subscriber| fixture.engine.close(subscriber));
    let time_for_all_timers_to_fire_ms = 1000;
    fixture.advance(time_for_all_timers_to_fire_ms);
    let locks = &fixture.engine.locks;
    assert!(!locks.needs_key_changes() && locks.vacancies.is_empty());
    assert_eq!(fixture.engine.alarm().real_ms, u64::MAX, "a timer is still set");
}

#[test]
fn each_of_ten_thousand_subscribers_is_sent_one_message_and_in_order() {
    let mut fixture = Fixture::held();
    let subscribers: Vec<_> = (0..10_000).map(|_| fixture.subscribe()).collect();
    for subscriber in subscribers {
        assert_eq!(fixture.heard([subscriber]), [0]);
        fixture.run("DEL door");
        assert_eq!(fixture.heard([subscriber]), [1]);
        fixture.run("HSET door owner 1");
    }
}

#[test]
fn a_flush_ends_a_vacancy_and_does_not_count_as_a_release() {
    let mut fixture = Fixture::held();
    let subscribers = [(); 2].map(|()| fixture.subscribe());
    fixture.unlock();
    fixture.run("FLUSHALL");
    assert!(fixture.engine.locks.vacancies.is_empty());
    assert_eq!(fixture.run("LOCK.ACQUIRE door ann LEASE 30000"), "+OK");
    fixture.run("FLUSHALL");
    fixture.heard(subscribers);
    // This is Redisson's release message. If the flush counted as a release, the message would be taken to
    // announce that release, and would not be sent to every subscriber.
    fixture.run(&format!("PUBLISH {CHANNEL} 0"));
    assert_eq!(fixture.heard(subscribers), [1, 1]);
}

#[test]
fn a_server_that_wakes_all_subscribers_at_once_still_keeps_their_places_in_the_queue() {
    for free in [|fixture: &mut Fixture| fixture.unlock(), |fixture: &mut Fixture| fixture.run("DEL door")] {
        let mut fixture = Fixture::new();
        fixture.engine.broadcast_releases();
        assert!(fixture.try_lock(0));
        let first = fixture.wait_as_redisson(1);
        fixture.wait_natively("second");
        let third = fixture.wait_as_redisson(3);
        free(&mut fixture);
        assert_eq!(fixture.heard([first, third]), [1, 1]);
        assert!(fixture.try_lock(1));
        fixture.unlock();
        assert_eq!(fixture.holder(), "second");
    }
}

#[test]
fn a_backlog_of_other_expiries_lets_nobody_jump_the_queue() {
    let mut fixture = Fixture::new();
    // These keys expire together with the lock, and are more than one tick removes.
    fixture.send(fixture.session, &["EVAL", "for i = 1, 2000 do redis.call('set', i, 1, 'px', 10) end", "0"]);
    fixture.run("LOCK.ACQUIRE door ann LEASE 10");
    fixture.wait_natively("bob");
    fixture.advance(11);
    assert_eq!(fixture.run("SET door newcomer NX"), "_");
    assert_eq!(fixture.holder(), "bob");
}
