use leasehold::EventKind::*;
use leasehold::{Client, ClientOptions, Lock, Wait};

use super::*;

#[test]
fn a_native_lock_s_history_reads_as_sentences() {
    let sandbox = frozen();
    let [mut ann, mut bob, mut cy] = ["web", "batch", "cron"].map(|name| Peer::named(&sandbox, name));
    ann.expect("LOCK.ACQUIRE job ann LEASE 5000", "OK");
    bob.expect("LOCK.ACQUIRE job bob LEASE 2000", "nil");
    bob.send("LOCK.ACQUIRE job bob LEASE 2000 WAIT FOREVER");
    cy.send("LOCK.ACQUIRE job cy LEASE 2000 WAIT 500");
    sandbox.advance(SECOND);
    ann.expect("LOCK.RENEW 5000 job ann", "[1]");
    ann.expect("LOCK.RELEASE job ann", "1");
    sandbox.advance(LONG);

    let story = r#"At 0.000s, "ann" (web) acquired "job" with a lease of 5s.
At 0.000s, "bob" (batch) failed to get "job".
At 0.000s, "bob" (batch) began to wait for "job".
At 0.000s, "cy" (cron) began to wait for "job".
At 0.500s, "cy" (cron) stopped waiting for "job".
At 1.000s, "ann" (web) renewed "job" with a lease of 5s.
At 1.000s, "ann" (web) released "job".
At 1.000s, "bob" (batch) acquired "job" with a lease of 2s.
At 3.000s, "bob" (batch) outlived its lease on "job".
"#;
    assert_eq!(sandbox.history().to_string(), story);
}

#[test]
fn a_long_owner_that_a_script_names_twice_is_one_holder() {
    let (sandbox, owner) = (frozen(), "o".repeat(300));
    let enter = "redis.call('hexists', KEYS[1], ARGV[1]) redis.call('hset', KEYS[1], 'mode', 'read') \
        redis.call('hincrby', KEYS[1], ARGV[1], 1) redis.call('pexpire', KEYS[1], 5000)";
    for _ in 0..2 {
        sandbox.call(["EVAL", enter, "1", "job", &owner]);
    }
    assert_eq!(sandbox.history().kinds(), [Acquired, Reentered]);
}

#[test]
fn a_scripted_hash_lock_is_followed_through_re_entry_and_waiting() {
    let sandbox = frozen();
    let [mut commands, mut subscriptions] = [(); 2].map(|()| Peer::in_process(&sandbox));
    let (holder, waiter) = (redisson(1, 1), redisson(2, 1));
    for command in [java::lock(&holder), java::lock(&holder), java::lock(&waiter)] {
        commands.call(&command);
    }
    subscriptions.call(java::SUBSCRIBE);
    commands.expect(&java::lock(&waiter), "30000");
    commands.expect(&java::unlock(&waiter), "nil");
    for command in [java::unlock(&holder), java::unlock(&holder), java::lock(&waiter)] {
        commands.call(&command);
    }
    subscriptions.call(java::UNSUBSCRIBE);

    let history = sandbox.history();
    assert_eq!(
        history.kinds(),
        [Acquired, Reentered, Refused, Waiting, ReleaseFailed, Exited, Released, Acquired]
    );
    let owners: Vec<_> = history.events.iter().map(|event| &event.owner).collect();
    assert_eq!(owners, [&holder, &holder, &waiter, &waiter, &waiter, &holder, &holder, &waiter]);
}

#[test]
fn a_string_lock_s_holder_is_its_value_and_a_poller_is_noted_once() {
    let sandbox = frozen();
    let mut peer = Peer::socket(&sandbox);
    peer.expect("SET job ann PX 9000 nx", "OK");
    (0..50).for_each(|_| peer.expect("SETNX job bob", "0"));
    sandbox.advance(2 * SECOND);
    peer.expect("PEXPIRE job 9000", "1");
    peer.expect("DEL job", "1");

    let history = sandbox.history();
    assert_eq!(history.kinds(), [Acquired, Refused, Waiting, StoppedWaiting, Renewed, Released]);
    let owners: Vec<_> = history.events.iter().map(|event| &event.owner).collect();
    assert_eq!(owners, ["ann", "bob", "bob", "bob", "ann", "ann"]);
}

#[test]
fn every_kind_of_lock_of_our_client_has_the_same_history_and_no_finding() {
    let kinds: [fn(&Client) -> Lock; 7] = [
        |client| client.lock("job"),
        |client| client.spin_lock("job"),
        |client| client.fair_lock("job"),
        |client| client.read_lock("job"),
        |client| client.write_lock("job").into(),
        |client| client.token_lock("job"),
        |client| client.deadline_lock("job"),
    ];
    for (kind, options) in kinds
        .iter()
        .flat_map(|kind| [(kind, ClientOptions::new()), (kind, ClientOptions::new().scripts_only())])
    {
        let sandbox = frozen();
        let lock = kind(&sandbox.client_with(options));
        let guard = lock.acquire_blocking(Wait::NONE).unwrap();
        let owner = guard.owner().to_owned();
        sandbox.advance(11 * SECOND);
        assert!(lock.is_locked_blocking().unwrap());
        guard.release_blocking().unwrap();

        let mut history = sandbox.history();
        history.events.dedup_by_key(|event| event.kind);
        assert_eq!(history.kinds(), [Acquired, Renewed, Released], "{lock:?}");
        assert!(history.events.iter().all(|event| event.owner == owner && event.key == "job"), "{history}");
        assert_eq!(sandbox.findings(), []);
    }
}

#[test]
fn readers_come_and_go_one_by_one() {
    let sandbox = frozen();
    let lock = sandbox.client().read_lock("job");
    let guards = [(); 2].map(|()| lock.acquire_blocking(Wait::NONE).unwrap());
    assert!(sandbox.client().write_lock("job").acquire_blocking(Wait::NONE).is_err());
    guards.into_iter().for_each(|guard| guard.release_blocking().unwrap());
    assert_eq!(sandbox.history().kinds(), [Acquired, Acquired, Refused, Released, Released]);
}

#[test]
fn ordinary_data_has_no_history() {
    let sandbox = frozen();
    let mut peer = Peer::socket(&sandbox);
    for command in [
        "SET cached v EX 5",
        "HSET scores ann 1 bob 1",
        "EXPIRE scores 5",
        "HINCRBY totals visits 1",
        "HINCRBY totals visits 1",
        "EXPIRE totals 5",
        r#"SETNX bucket "\x03encoded""#,
        "SET redisson__helper 1 NX EX 5",
        "HDEL scores cy",
        "DELEX cached IFEQ other",
        r#"EVAL 'redis.call("hincrby", "rate", "/login", 1) redis.call("expire", "rate", 60)' 0"#,
        "SETNX ids 0",
        "INCRBY ids 5000",
    ] {
        peer.call(command);
    }
    sandbox.advance(LONG);
    peer.expect("SANDBOX.HISTORY", "[]");
}

#[tokio::test]
async fn info_and_lock_list_agree_with_the_client_and_the_history_on_what_is_a_lock() {
    let sandbox = frozen();
    let mut peer = Peer::socket(&sandbox);
    let script = |test, write| format!(r#"EVAL 'if {test} then {write} end' 0"#);
    for command in [
        "HSET cart apples 1 pears 2".into(),
        "EXPIRE cart 60".into(),
        "HSET basket plums 1".into(),
        "EXPIRE basket 60".into(),
        java::lock(&redisson(1, 1)),
        "LOCK.ACQUIRE redisson_lock:order:1 ann LEASE 9000".into(),
        script(
            r#"not redis.call("get", "spring")"#,
            r#"redis.call("set", "spring", "web-1:4242", "px", 9000)"#,
        ),
        script(
            r#"not redis.call("get", "latch")"#,
            r#"redis.call("set", "redisson_unlock_latch:{job}:0f", 1, "nx", "px", 9000)"#,
        ),
        "SET seen:7 1 NX EX 60".into(),
        "SET order:1 ann NX PX 9000".into(),
        "DELEX order:1 IFEQ ann".into(),
        "SET order:2 bob NX PX 9000".into(),
    ] {
        assert!(!peer.call(&command).starts_with('-'), "{command}");
    }
    let held = ["job", "redisson_lock:order:1", "spring", "seen:7", "order:2"];
    assert!(peer.call("INFO locks").contains("locks_held:5\r\nlocks_candidates:2\r"));
    peer.expect("LOCK.LIST 0 COUNT 99", &format!("[0 [{}]]", held.join(" ")));
    let mut followed: Vec<_> = sandbox.history().events.into_iter().map(|event| event.key).collect();
    followed.retain(|key| key != "order:1");
    assert_eq!(followed, held);
    let listed = sandbox.client().locks("*").await.unwrap();
    let listed: Vec<_> = listed.iter().map(|lock| (&*lock.name, lock.candidate)).collect();
    let locks = ["job", "order:2", "redisson_lock:order:1"].map(|name| (name, false));
    let candidates = ["seen:7", "spring"].map(|name| (name, true));
    assert_eq!(listed, [&locks[..], &candidates[..]].concat());
}

#[test]
fn a_failover_shows_which_holds_were_lost_and_which_came_back() {
    let sandbox = frozen();
    let mut peer = Peer::socket(&sandbox);
    for command in
        ["LOCK.ACQUIRE kept ann LEASE 9000", "SET back ann NX PX 9000", "SANDBOX.CHECKPOINT", "DEL back"]
    {
        peer.call(command);
    }
    peer.expect("LOCK.ACQUIRE gone ann LEASE 9000", "OK");
    peer.expect("SANDBOX.FAILOVER", "OK");
    assert_eq!(sandbox.history_of("kept").kinds(), [Acquired]);
    assert_eq!(sandbox.history_of("back").kinds(), [Acquired, Released, Restored]);
    assert_eq!(sandbox.history_of("gone").kinds(), [Acquired, Lost]);
    peer.expect("FLUSHALL", "OK");
    assert_eq!(sandbox.history_of("kept").kinds(), [Acquired, Lost]);
    assert_eq!(sandbox.findings(), []);
}

#[test]
fn the_history_and_findings_commands_reply_with_maps_and_a_reset_empties_both() {
    let sandbox = frozen();
    let mut peer = Peer::socket(&sandbox);
    for command in [
        "CLIENT SETNAME web",
        "SELECT 2",
        "SANDBOX.CLOCK ADVANCE 70",
        "SET job ann NX PX 900",
        "SET other x NX PX 1",
    ] {
        peer.expect(command, "OK");
    }
    peer.expect("DEL other", "1");
    let text = r#"At 0.070s, "ann" (web) acquired "job" with a lease of 900ms."#;
    peer.expect(
        "SANDBOX.HISTORY job",
        &format!("[[event acquired key job owner ann client web text {text} time 70 db 2 lease 900]]"),
    );
    peer.expect("SANDBOX.FINDINGS", "[]");
    let hint = r#"[kind still-held severity hint key job text At 0.070s, "job" is still held by "ann" (web), who took it at 0.070s. Its lease is fixed, and will run out. remedy Release the lock on every path, as in a finally block. time 70 db 2 locks [job] owners [ann] events "#;
    let events = peer.call("SANDBOX.HISTORY job");
    assert!(peer.call("SANDBOX.FINDINGS ALL").ends_with(&format!("{hint}{events}]]")));

    peer.expect("SANDBOX.RESET", "OK");
    peer.expect("SANDBOX.HISTORY", "[]");
    peer.expect("SANDBOX.FINDINGS", "[]");
}

#[test]
fn the_history_is_bounded_and_says_what_it_has_dropped() {
    let sandbox = frozen();
    let connection = sandbox.connection();
    connection.call(["LOCK.ACQUIRE", "first", "ann", "LEASE", "1000"]);
    connection.call(["LOCK.ACQUIRE", "job", "ann", "LEASE", "1000"]);
    for _ in 0..100_000 {
        connection.call(["LOCK.ACQUIRE", "job", "bob", "LEASE", "1000"]);
    }
    let history = sandbox.history();
    assert_eq!((history.events.len(), history.dropped), (100_000, 2));
    Peer::socket(&sandbox)
        .expect("SANDBOX.HISTORY first", "[[event dropped text 2 earlier events were dropped. count 2]]");
}

#[test]
fn odd_names_are_escaped_and_long_ones_shortened_in_the_history_and_the_timeline() {
    let sandbox = frozen();
    sandbox.call([&b"SET"[..], b"</script>\x1b[2J\n", b"\xff\x00", b"NX", b"PX", b"1000"]);
    sandbox.call(["SET", &"é".repeat(100_000), "ann", "NX", "PX", "1000"]);
    let history = sandbox.history();
    assert!(
        history.events[0]
            .to_string()
            .contains(r#""\\xff\\x00" (connection 1) acquired "</script>\u{1b}[2J\n""#)
    );
    let (long, end) = (&history.events[1].key, "é".repeat(56));
    assert!(long.starts_with(&format!("{end}…")) && long.ends_with(&format!("…{end}")) && long.len() < 256);
    // Only the page's own two scripts are closed.
    assert_eq!(sandbox.timeline().matches("</script>").count(), 2);
}
