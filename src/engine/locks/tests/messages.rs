//! Tests of which subscribers are told of a lock's release, and when.
//!
//! The server tells one subscriber at once. If the lock stays free, it tells the next subscriber after each
//! *round* of `ROUND_MS`. A periodic *catch-up* sends one message to every subscriber that has still not been
//! told. A message that is *broadcast* goes to all subscribers at once instead, as in Redis.
//!
//! `Fixture::heard` returns how many messages each subscriber has received since the last call. The lock's
//! name is `door`, and the argument of `Fixture::try_lock` is the number of a Redisson thread.
//! `Fixture::held` starts with thread 0 as the holder, and `Fixture::advance` takes milliseconds.

use super::super::vacancy::ROUND_MS;
use super::{CHANNEL, Fixture, RELEASE, owner};

#[test]
fn every_subscriber_gets_one_message_within_a_second_however_many_releases_it_missed() {
    // Catch-ups are 400 ms apart, and a release may come at any point between two of them.
    for delay_ms in [0, 1, 399, 400, 401, 799] {
        let mut fixture = Fixture::held();
        // This first release starts the timer for the catch-ups.
        fixture.subscribe();
        fixture.unlock();
        assert!(fixture.try_lock(0));
        fixture.advance(delay_ms);

        // There are 100 waiters ahead of `last` and only 50 releases, so only a catch-up can reach `last`.
        (0..100).for_each(|thread| _ = fixture.wait_as_redisson(thread + 1));
        let last = fixture.subscribe();
        for thread in 1..=50 {
            fixture.unlock();
            assert!(fixture.try_lock(thread));
        }
        assert_eq!(fixture.heard([last]), [0]);
        fixture.advance(999);
        assert_eq!(fixture.output(last), format!(">3\r\n$7\r\nmessage\r\n$29\r\n{CHANNEL}\r\n$1\r\n0\r\n"));
        fixture.advance(2000);
        assert_eq!(fixture.heard([last]), [0]);
    }
}

#[test]
fn a_release_is_heard_even_if_its_transaction_takes_the_lock_again() {
    let mut fixture = Fixture::held();
    let subscriber = fixture.subscribe();
    for command in ["MULTI", "DEL door", &format!("PUBLISH {CHANNEL} 0"), "HSET door ann 1", "EXEC"] {
        fixture.run(command);
    }
    fixture.advance(999);
    assert_eq!(fixture.heard([subscriber]), [1]);
}

#[test]
fn a_subscriber_that_only_listens_hears_each_uncontended_release_once_within_a_round() {
    let mut fixture = Fixture::new();
    let subscriber = fixture.subscribe();
    for _ in 0..20 {
        assert!(fixture.try_lock(0));
        fixture.unlock();
        fixture.advance(ROUND_MS);
        assert_eq!(fixture.heard([subscriber]), [1]);
        fixture.advance(100);
    }
}

#[test]
fn the_reply_to_publish_counts_delayed_subscribers_and_pattern_subscribers_hear_at_once() {
    let mut fixture = Fixture::held();
    let subscribers = [(); 3].map(|()| fixture.subscribe());
    let pattern_subscribers =
        ["redisson_lock__channel:*", CHANNEL].map(|glob| fixture.connect(&format!("PSUBSCRIBE {glob}")));
    assert_eq!(fixture.unlock(), ":5", "three subscribers and two pattern subscribers");
    assert_eq!((fixture.heard(subscribers), fixture.heard(pattern_subscribers)), ([1, 0, 0], [1, 1]));

    assert!(fixture.try_lock(1));
    fixture.run(&format!("LOCK.RELEASE door {}", owner(1)));
    assert_eq!(fixture.heard(pattern_subscribers), [1, 1]);
    assert!(fixture.try_lock(2));
    fixture.run("DEL door");
    fixture.advance(1000);
    assert_eq!(fixture.heard(pattern_subscribers), [0, 0], "nothing was published");
}

#[test]
fn a_place_in_the_queue_counts_against_the_sessions_memory_quota_until_it_unsubscribes() {
    let mut fixture = Fixture::new();
    // A pattern subscriber gets no place in the queue.
    let [not_queued, subscriber] = [fixture.connect(&format!("PSUBSCRIBE {CHANNEL}")), fixture.subscribe()];
    assert!(
        fixture.engine.sessions[subscriber].used_quota_bytes
            > fixture.engine.sessions[not_queued].used_quota_bytes
    );
    for (session, command) in [(not_queued, "PUNSUBSCRIBE"), (subscriber, "UNSUBSCRIBE")] {
        fixture.send(session, &[command]);
        assert_eq!(fixture.engine.sessions[session].used_quota_bytes, 0);
    }
}

#[test]
fn shard_subscribers_queue_too() {
    let mut fixture = Fixture::held();
    let [first, second] = [(); 2].map(|()| fixture.connect(&format!("SSUBSCRIBE {CHANNEL}")));
    assert_eq!(fixture.send(fixture.session, &["EVAL", RELEASE, "2", "door", CHANNEL, "spublish"]), ":2");
    assert!(fixture.output(first).contains("smessage") && fixture.output(second).is_empty());
    fixture.advance(ROUND_MS);
    assert!(fixture.output(second).contains("smessage"));
}

#[test]
fn subscribers_of_a_lock_whose_name_has_braces_queue_too() {
    // Redisson puts braces around a name in its channel only if the name has no opening brace already.
    for key in ["{door}", "a{b}c", "a{"] {
        let (mut fixture, channel) = (Fixture::new(), format!("redisson_lock__channel:{key}"));
        fixture.run(&format!("LOCK.ACQUIRE {key} ann LEASE 30000"));
        let subscribers = [(); 2].map(|()| fixture.connect(&format!("SUBSCRIBE {channel}")));
        fixture.run(&format!("LOCK.RELEASE {key} ann"));
        assert_eq!(fixture.heard(subscribers), [1, 0], "{key}");
    }
}

/// Creates the hash `door` with these `fields`, and runs `commands` as one transaction, with the word
/// `CHANNEL` replaced by `channel`. Three subscribers must each get one message at once, and none later.
#[track_caller]
fn assert_broadcast(fields: &str, channel: &str, commands: &[&str]) {
    let mut fixture = Fixture::new();
    fixture.run(&format!("HSET door {fields}"));
    let subscribers = [(); 3].map(|()| fixture.connect(&format!("SUBSCRIBE {channel}")));
    for command in ["MULTI"].iter().chain(commands).chain(&["EXEC"]) {
        fixture.run(&command.replace("CHANNEL", channel));
    }
    assert_eq!(fixture.heard(subscribers), [1; 3]);
    fixture.advance(1000);
    assert_eq!(fixture.heard(subscribers), [0; 3]);
}

#[test]
fn messages_on_other_channels_and_messages_that_free_no_lock_are_broadcast() {
    assert_broadcast("ann 1", "news", &["DEL door", "PUBLISH CHANNEL 0"]);
    // The lock's own channel has braces around the name, so this is another channel.
    assert_broadcast("ann 1", "redisson_lock__channel:door", &["DEL door", "PUBLISH CHANNEL 0"]);
    assert_broadcast("ann 1", "redisson_lock__channel:{gate}", &["DEL door", "PUBLISH CHANNEL 0"]);
    assert_broadcast("ann 1", CHANNEL, &["PUBLISH CHANNEL 0"]);
}

#[test]
fn a_message_other_than_redissons_unlock_message_is_broadcast() {
    let mut fixture = Fixture::held();
    let subscribers = [(); 2].map(|()| fixture.subscribe());
    // Redisson's unlock message is `0`.
    for command in ["MULTI", "DEL door", &format!("PUBLISH {CHANNEL} 1"), "EXEC"] {
        fixture.run(command);
    }
    assert!(subscribers.iter().all(|&subscriber| fixture.output(subscriber).contains("$1\r\n1\r\n")));
}

#[test]
fn releases_of_redissons_faster_multi_lock_are_broadcast_whether_or_not_its_key_is_deleted() {
    let ann = owner(1);
    // Redisson's `FasterMultiLock` locks several values in one hash, with three fields for each value.
    let fields_for =
        |value: &str| format!("{value} {ann} {value}:{ann}:expire_time 9 {value}:{ann}:lock_count 1");
    let release = ["a".into(), format!("a:{ann}:expire_time"), format!("a:{ann}:lock_count")];
    let release = release.map(|field| format!("HDEL door {field}"));
    let commands = [&release[0], &release[1], &release[2], "PUBLISH CHANNEL 0"];
    assert_broadcast(&fields_for("a"), CHANNEL, &commands);
    assert_broadcast(&format!("{} {}", fields_for("a"), fields_for("b")), CHANNEL, &commands);
}

#[test]
fn releases_of_read_write_and_fair_locks_are_broadcast() {
    let (ann, release) = (owner(1), ["DEL door", "PUBLISH CHANNEL 0"]);
    assert_broadcast(&format!("mode read {ann} 1"), "redisson_rwlock:{door}", &release);
    assert_broadcast(&format!("mode write {ann}:write 1"), "redisson_rwlock:{door}", &release);
    // Each waiter for a fair lock has its own channel, whose name ends in the waiter's owner name.
    assert_broadcast(&format!("{ann} 1"), &format!("{CHANNEL}:{}", owner(2)), &release);
}

#[test]
fn a_server_that_broadcasts_sends_what_redis_sends() {
    let mut fixture = Fixture::new();
    fixture.engine.broadcast_releases();
    let subscribers = [(); 3].map(|()| fixture.subscribe());
    for _ in 0..3 {
        assert!(fixture.try_lock(0));
        fixture.unlock();
        assert_eq!(fixture.heard(subscribers), [1; 3]);
    }
    assert!(fixture.try_lock(0));
    // The 30-second lease runs out, and Redis publishes nothing on expiry.
    fixture.advance(32_000);
    assert_eq!((fixture.holder(), fixture.heard(subscribers)), (String::new(), [0; 3]));
}
