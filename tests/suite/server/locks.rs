//! The `LOCK.*` commands.

use super::{Talk, answer, frozen, ms};

/// The options with which `LOCK.ACQUIRE` joins the queue and stays there.
const WAIT: &str = "LEASE 1000 WAIT FOREVER";

#[test]
fn a_native_lock_is_redissons_hash_token_and_channel() {
    let server = frozen();
    let (ann, listener) = (Talk::to(&server), Talk::to(&server));
    listener.ask("SUBSCRIBE redisson_lock__channel:{door}");
    ann.expect("SET redisson_lock_token:{door} 41", "OK")
        .expect("LOCK.ACQUIRE door ann LEASE 1000 FENCED", "42")
        .expect("HGETALL door", "{ann 1}")
        .expect("PTTL door", "1000");
    let info = ann.ask("LOCK.INFO door");
    assert!(
        info.starts_with("{kind exclusive holders [ann] ttl 1000 waiters 0 subscribers 1 token 42 since ")
    );
    assert!(
        info.ends_with(" held_for 0 holds [{owner ann count 1 held_for 0 address in-process:0}] queue []}")
    );
    ann.expect("LOCK.ACQUIRE door bob LEASE 1000", "null")
        .expect("LOCK.RELEASE door bob", "0")
        .expect("lock.release door ann", "1")
        .expect("LOCK.RELEASE door ann", "0")
        .expect("LOCK.INFO door", "null")
        .expect("LOCK.ACQUIRE a{tag} ann lease 1000 fenced", "1")
        .expect("GET redisson_lock_token:a{tag}", "1");
    assert_eq!(listener.pushes()[1..], ["message redisson_lock__channel:{door} 0"]);
}

#[test]
fn a_holder_that_asks_again_gets_the_same_answer_and_never_a_shorter_lease() {
    let server = frozen();
    let ann = Talk::to(&server);
    for (lease, ttl) in [(1000, "1000"), (5000, "5000"), (10, "5000")] {
        ann.expect(&format!("LOCK.ACQUIRE door ann LEASE {lease} FENCED"), "1").expect("PTTL door", ttl);
    }
    ann.expect("HGETALL door", "{ann 1}").expect("LOCK.RELEASE door ann", "1").expect("EXISTS door", "0");
}

#[test]
fn a_holder_that_asks_for_a_token_late_does_not_get_the_previous_holders_token() {
    let server = frozen();
    Talk::to(&server)
        .expect("LOCK.ACQUIRE door ann LEASE 1000 FENCED", "1")
        .expect("LOCK.RELEASE door ann", "1")
        .expect("LOCK.ACQUIRE door bob LEASE 1000", "OK")
        .expect("LOCK.ACQUIRE door bob LEASE 1000 FENCED", "2")
        .expect("LOCK.ACQUIRE door bob LEASE 1000 FENCED", "2");
}

#[test]
fn renewal_neither_recreates_nor_shortens() {
    let server = frozen();
    Talk::to(&server)
        .expect("LOCK.ACQUIRE short ann LEASE 100", "OK")
        .expect("LOCK.ACQUIRE long ann LEASE 9000", "OK")
        .expect("SET string ann", "OK")
        .expect("LOCK.RENEW 500 short ann long ann long bob gone ann string ann", "[1 1 0 0 0]")
        .expect("PTTL short", "500")
        .expect("PTTL long", "9000")
        .expect("EXISTS gone", "0");
}

#[test]
fn however_the_key_is_removed_the_first_waiter_has_the_lock_before_the_next_command() {
    let java_unlock = "EVAL return(redis.call('del',KEYS[1])) 1 door";
    for way in [
        "LOCK.RELEASE door ann",
        "DEL door",
        "HDEL door ann",
        "PEXPIRE door 0",
        "RENAME door gate",
        java_unlock,
    ] {
        let server = frozen();
        let [ann, bob, cat] = [(); 3].map(|()| Talk::to(&server));
        ann.expect("LOCK.ACQUIRE door ann LEASE 1000 FENCED", "1");
        let first = bob.begin(&format!("LOCK.ACQUIRE door bob {WAIT} FENCED"));
        let _second = cat.begin(&format!("LOCK.ACQUIRE door cat {WAIT}"));
        ann.ask(way);
        ann.expect("SET door ann NX", "null").expect("HKEYS door", "[bob]");
        assert_eq!(answer(first), "2", "{way}");
    }
}

#[test]
fn an_expired_lock_goes_to_the_first_waiter_whose_lease_starts_at_the_expiry() {
    let server = frozen();
    let [ann, bob, cat] = [(); 3].map(|()| Talk::to(&server));
    ann.expect("LOCK.ACQUIRE door ann LEASE 1000", "OK");
    let waits = [(&bob, "bob"), (&cat, "cat")]
        .map(|(talk, name)| talk.begin(&format!("LOCK.ACQUIRE door {name} {WAIT}")));
    server.advance(ms(999));
    ann.expect("HKEYS door", "[ann]");
    // This reaches 2300 ms. Bob's lease ran from 1000 to 2000, and Cat's runs from 2000 to 3000.
    server.advance(ms(1301));
    ann.expect("HKEYS door", "[cat]").expect("PTTL door", "700");
    assert_eq!(waits.map(answer), ["OK", "OK"]);
}

#[test]
fn a_wait_ends_by_timeout_withdrawal_unblocking_or_flush_and_leaves_nothing() {
    let flushed = "ERR the wait for the lock ended because of a flush";
    // The empty `way` lets the wait time out. Client 2 is Bob.
    for (way, outcome) in
        [("", "null"), ("LOCK.RELEASE door bob", "null"), ("CLIENT UNBLOCK 2", "null"), ("FLUSHDB", flushed)]
    {
        let server = frozen();
        let [ann, bob] = [(); 2].map(|()| Talk::to(&server));
        ann.expect("LOCK.ACQUIRE door ann LEASE 9000", "OK");
        let wait = bob.begin("LOCK.ACQUIRE door bob LEASE 1000 WAIT 500");
        let behind_it = bob.begin("ECHO next");
        server.advance(ms(499));
        assert!(ann.ask("LOCK.INFO door").contains("waiters 1"));
        if way.is_empty() {
            server.advance(ms(1))
        } else {
            drop(ann.ask(way))
        }
        assert_eq!([wait, behind_it].map(answer), [outcome, "next"], "{way}");
        ann.ask("DEL door");
        ann.expect("EXISTS door", "0");
    }
}

#[test]
fn a_closed_connection_leaves_the_queue_but_keeps_what_it_holds() {
    let server = frozen();
    let [ann, bob, cat] = [(); 3].map(|()| Talk::to(&server));
    ann.expect("LOCK.ACQUIRE door ann LEASE 1000", "OK");
    let _abandoned = bob.begin(&format!("LOCK.ACQUIRE door bob {WAIT}"));
    drop((ann, bob));
    let info = cat.ask("LOCK.INFO door");
    assert!(info.starts_with("{kind exclusive holders [ann] ttl 1000 waiters 0 subscribers 0 token null "));
    assert!(info.ends_with(" queue []}"), "{info}");
}

#[test]
fn a_waiter_that_asks_again_keeps_its_place_on_the_new_connection() {
    let server = frozen();
    let [ann, old, cat, new] = [(); 4].map(|()| Talk::to(&server));
    ann.expect("LOCK.ACQUIRE door ann LEASE 1000", "OK");
    let superseded = old.begin(&format!("LOCK.ACQUIRE door bob {WAIT}"));
    let _behind = cat.begin(&format!("LOCK.ACQUIRE door cat {WAIT}"));
    let moved = new.begin(&format!("LOCK.ACQUIRE door bob {WAIT}"));
    assert_eq!(answer(superseded), "null");
    drop(old);
    ann.expect("LOCK.RELEASE door ann", "1");
    assert_eq!(answer(moved), "OK");
}

#[test]
fn a_transaction_neither_waits_nor_jumps_the_queue() {
    let server = frozen();
    let [ann, bob] = [(); 2].map(|()| Talk::to(&server));
    ann.expect("LOCK.ACQUIRE door ann LEASE 1000", "OK");
    let wait = bob.begin(&format!("LOCK.ACQUIRE door bob {WAIT}"));
    ann.expect("MULTI", "OK").expect("LOCK.RELEASE door ann", "QUEUED");
    ann.expect(&format!("LOCK.ACQUIRE door again {WAIT}"), "QUEUED").expect("EXEC", "[1 null]");
    assert_eq!(answer(wait), "OK");
}

#[test]
fn notify_pushes_grants_refusals_and_losses_but_not_ones_own_release() {
    let server = frozen();
    let talk = Talk::to(&server);
    talk.expect("LOCK.ACQUIRE door ann LEASE 1000 NOTIFY", "OK")
        .expect("LOCK.ACQUIRE door bob LEASE 1000 WAIT 100 NOTIFY", "QUEUED")
        .expect(&format!("LOCK.ACQUIRE door cat {WAIT} FENCED NOTIFY"), "QUEUED")
        .expect(&format!("LOCK.ACQUIRE door dan {WAIT} NOTIFY"), "QUEUED")
        .expect(&format!("LOCK.ACQUIRE door eve {WAIT} NOTIFY"), "QUEUED");
    server.advance(ms(1000));
    talk.expect("LOCK.RELEASE door cat", "1").expect("FLUSHALL", "OK");
    let expected =
        ["refused door bob null", "lost door ann null", "granted door cat 1", "granted door dan null"];
    let flushed = ["lost door dan null", "refused door eve null"];
    assert_eq!(
        talk.pushes(),
        expected.iter().chain(&flushed).map(|push| format!("lock {push}")).collect::<Vec<_>>()
    );
}

#[test]
fn ten_thousand_waiters_are_served_in_order_around_those_that_withdraw() {
    let server = frozen();
    let talk = Talk::to(&server);
    talk.expect("LOCK.ACQUIRE door 0 LEASE 1000", "OK");
    for owner in 1..=10_000 {
        talk.expect(&format!("LOCK.ACQUIRE door {owner} {WAIT} NOTIFY"), "QUEUED");
    }
    for owner in (1..10_000).rev().step_by(2) {
        talk.expect(&format!("LOCK.RELEASE door {owner}"), "0");
    }
    for owner in (0..=10_000).step_by(2) {
        talk.expect(&format!("LOCK.RELEASE door {owner}"), "1");
    }
    talk.expect("DBSIZE", "0");
}

#[test]
fn a_reader_of_a_read_write_lock_is_not_an_exclusive_holder() {
    let server = frozen();
    Talk::to(&server)
        .expect("HSET door mode read ann 1", "2")
        .expect("LOCK.ACQUIRE door ann LEASE 1000", "null")
        .expect("LOCK.RELEASE door ann", "0")
        .expect(
            "LOCK.INFO door",
            "{kind read holders [ann] candidate 1 ttl -1 waiters 0 subscribers 0 token null \
             holds [{owner ann count 1}] queue []}",
        );
}

#[test]
fn the_list_has_locks_and_no_other_keys() {
    let server = frozen();
    let talk = Talk::to(&server);
    for command in
        ["LOCK.ACQUIRE native ann LEASE 9", "SET token ann NX PX 9", "SETNX deadline 9", "SET cache x PX 9"]
    {
        talk.ask(command);
    }
    for command in ["HSET counts ann 1", "HSET profile name ann", "PEXPIRE profile 9"] {
        talk.ask(command);
    }
    talk.expect("LOCK.LIST 0", "[0 [native token deadline]]")
        .expect("LOCK.LIST 0 MATCH t* COUNT 99", "[0 [token]]");
}

#[test]
fn bad_input_names_its_cause_and_changes_nothing() {
    let server = frozen();
    let talk = Talk::to(&server);
    talk.expect("SET string x", "OK").expect("SET redisson_lock_token:{door} x", "OK");
    for (command, cause) in [
        ("LOCK.ACQUIRE door ann LEASE 0", "a lease is"),
        // One millisecond more than 366 days.
        ("LOCK.ACQUIRE door ann LEASE 31622400001", "a lease is"),
        ("LOCK.ACQUIRE door ann LEASE 1.5", "a lease is"),
        ("LOCK.ACQUIRE door ann LEASE 9 WAIT -1", "a wait is"),
        ("LOCK.ACQUIRE door ann WAIT 9", "expected LOCK.ACQUIRE key owner LEASE"),
        ("LOCK.ACQUIRE door ann LEASE 9 LEASE 9", "syntax error"),
        // The two spaces make an empty key.
        ("LOCK.ACQUIRE  ann LEASE 9", "cannot be empty"),
        ("LOCK.ACQUIRE string ann LEASE 9", "WRONGTYPE"),
        ("LOCK.ACQUIRE door ann LEASE 9 FENCED", "token key"),
        ("LOCK.ACQUIRE door ann LEASE 9 HEARTBEAT 9000", "needs NOTIFY"),
        ("LOCK.ACQUIRE door ann LEASE 9 NOTIFY HEARTBEAT 5", "a heartbeat is"),
        ("LOCK.RENEW 0 door ann", "a lease is"),
        ("LOCK.RENEW 9 door ann gate", "wrong number of arguments"),
    ] {
        let error = talk.ask(command);
        assert!(error.contains(cause), "{command}: {error}");
    }
    talk.expect("DBSIZE", "2");
}

#[test]
fn a_hold_that_was_made_some_other_way_is_not_given_an_earlier_token() {
    let server = frozen();
    Talk::to(&server)
        .expect("SET redisson_lock_token:{door} 7", "OK")
        .expect("HSET door ann 1", "1")
        .expect("LOCK.ACQUIRE door ann LEASE 1000 FENCED", "8")
        .expect("LOCK.ACQUIRE gate bob LEASE 1000 FENCED", "1")
        .expect("RENAME gate door", "OK")
        .expect("LOCK.ACQUIRE door bob LEASE 1000 FENCED", "9");
}

#[test]
fn a_renewal_with_notify_moves_the_news_of_a_loss_to_its_connection() {
    let server = frozen();
    Talk::to(&server).expect("LOCK.ACQUIRE door ann LEASE 1000 NOTIFY", "OK");
    let reconnected = Talk::to(&server);
    reconnected.expect("LOCK.RENEW 1 door ann gone ann NOTIFY", "[1 0]").expect("DEL door", "1");
    assert_eq!(reconnected.pushes(), ["lock lost door ann null"]);
}

#[test]
fn an_owner_named_mode_is_refused() {
    let server = frozen();
    let talk = Talk::to(&server);
    // In Redisson's layout, the field `mode` marks a read-write lock.
    assert!(talk.ask("LOCK.ACQUIRE door mode LEASE 1000").contains("owner cannot be 'mode'"));
    talk.expect("EXISTS door", "0").expect("LOCK.ACQUIRE door MODE LEASE 1000", "OK");
    assert!(talk.ask("LOCK.INFO door").contains("MODE"));
}

#[test]
fn a_delayed_release_sets_a_lease_whose_end_is_not_counted_as_an_expiry_while_held() {
    let server = frozen();
    let talk = Talk::to(&server);
    for key in ["other", "renewed", "door"] {
        talk.expect(&format!("LOCK.ACQUIRE {key} ann LEASE 9000"), "OK");
    }
    talk.expect("LOCK.RELEASE door bob AFTER 100", "0").expect("PTTL door", "9000");
    assert!(talk.ask("LOCK.RELEASE door ann AFTER").contains("[AFTER ms]"));
    assert!(talk.ask("LOCK.RELEASE door ann AFTER 0").contains("from 1 to"));
    talk.expect("LOCK.RELEASE renewed ann AFTER 100", "1").expect("LOCK.RENEW 200 renewed ann", "[1]");
    talk.expect("LOCK.RELEASE door ann after 100", "1").expect("PTTL door", "100");
    talk.expect("LOCK.RELEASE other ann", "1");
    let waiter = Talk::to(&server);
    let waiting = waiter.begin("LOCK.ACQUIRE door bob LEASE 9000 WAIT FOREVER");

    server.advance(ms(100));
    assert_eq!(answer(waiting), "OK");
    assert!(talk.ask("INFO locks").contains("locks_expired_while_held:0"));
    server.advance(ms(100));
    assert!(talk.ask("INFO locks").contains("locks_expired_while_held:1"));
}

#[test]
fn a_holder_that_could_not_be_given_a_token_never_gets_the_previous_holders() {
    let server = frozen();
    let talk = Talk::to(&server);
    // The next token is the highest that there can be.
    talk.expect("SET redisson_lock_token:{door} 9223372036854775806", "OK");
    talk.expect("LOCK.ACQUIRE door ann LEASE 1000 FENCED", "9223372036854775807");
    talk.expect("LOCK.RELEASE door ann", "1").expect("LOCK.ACQUIRE door bob LEASE 1000", "OK");
    for _ in 0..2 {
        let reply = talk.ask("LOCK.ACQUIRE door bob LEASE 1000 FENCED");
        assert!(reply.starts_with("ERR"), "{reply}");
    }
}
