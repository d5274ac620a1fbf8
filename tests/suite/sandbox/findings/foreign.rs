//! Releases and renewals of a lock by someone who does not hold it.
//!
//! The parent module describes the scenarios' notation. In short, `l` is the lock, `A` to `C` are random
//! tokens, and `T1`, `T2` and `U1` are Redisson's owners. `give` and `extend` are scripts that check the
//! token first, and `lock`, `unlock` and `force` act as Redisson's scripts do. `name:` picks a connection,
//! which has that client name unless it begins with `pool`.

use super::*;

#[test]
fn a_late_delete_is_a_foreign_release_on_any_connections() {
    assert_found(
        "expired-while-held foreign-release",
        &[
            "SET l A NX PX 1000; wait 2000; SET l B NX PX 9000; DEL l; DEL l",
            "SET l A NX PX 1000; wait 2000; SET l B NX PX 9000; DEL l; SET l C NX PX 9000; DEL l; DEL l",
            "SET lock 1 NX PX 1000; wait 2000; SET lock 1 NX PX 9000; DEL lock; DEL lock",
            "pool1: SET l A NX PX 1000; wait 2000; pool2: SET l B NX PX 9000; pool1: DEL l",
            "ann: SET l A NX PX 1000; wait 2000; bob: SET l B NX PX 9000; ann: DEL l; bob: DEL l",
            "SET l A NX PX 1000; wait 2000; SET l B NX PX 9000; SET l A XX PX 1000",
            "web: lock l T1 1000; wait 2000; cron: lock l U1; web: force l",
        ],
    );
}

#[test]
fn the_history_does_not_attribute_an_ambiguous_delete_to_the_holder() {
    let mut scenario = Scenario::run("SET l A NX PX 1000; wait 2000; SET l B NX PX 9000; DEL l");
    let last = scenario.sandbox.history().events.pop().unwrap();
    assert_eq!((last.kind, last.sender.as_deref()), (EventKind::Removed, Some("unknown")));
    assert_eq!(scenario.sandbox.findings(), []);

    scenario.then("SANDBOX.RESET; SET l A NX PX 9000; SET l B NX PX 9000; DEL l");
    assert_eq!(scenario.sandbox.history().kinds()[2], EventKind::Released);
    scenario.then("DEL l");
    assert_eq!(scenario.sandbox.history().kinds()[2..], [EventKind::Removed, EventKind::ReleaseFailed]);
}

#[test]
fn a_foreign_release_is_proven_by_who_sent_it_or_by_what_the_holder_does_next() {
    assert_found(
        "foreign-release",
        &[
            "web: SET l A NX PX 9000; batch: UNLINK l",
            "web: SET l A NX PX 9000; batch: MULTI; batch: DEL l; batch: EXEC",
            "SET l A NX PX 9000; SET l B NX PX 9000; DEL l; DEL l",
            "SET l A NX PX 9000; DEL l; give l A",
            "SET l A NX PX 9000; SET l B PX 9000; give l A",
            "SET l C NX PX 9000; give l C; pool1: SET l A NX PX 9000; pool2: SET l B PX 9000",
            "pool1: LOCK.ACQUIRE l ann LEASE 9000; pool2: DEL l",
            "lock l T1; force l; unlock l T1",
            "lock l T1; lock l T2; force l; HEXISTS l T1",
            "pool1: lock l T1; pool2: lock l U1; pool2: force l; pool1: unlock l T1",
        ],
    );
    assert_eq!(
        Scenario::run("web: SET l A NX PX 9000; wait 500; batch: DEL l").message(),
        "foreign-release: At 0.500s, batch deleted \"l\", which \"A\" (web) had held since 0.000s. Release only after a \
         successful acquire, in a script that first compares the value with your own random token."
    );
}

#[test]
fn a_release_with_no_check_that_did_no_harm_is_a_hint() {
    assert_only_hinted(
        "foreign-release",
        &[
            "pool1: SET l A NX PX 9000; pool2: SET l B NX PX 9000; pool2: DEL l",
            "SET l A NX PX 9000; DEL l; DEL l",
            "SET l A NX PX 9000; DEL l; extend l A 9000",
            "pool1: SET l A NX PX 1000; wait 2000; pool2: SET l B NX PX 9000; pool2: DEL l",
            "lock l T1; force l; HEXISTS l T1",
            "pool1: lock l T1 5000; pool2: DEL l",
            "web: SET cached v NX EX 60; batch: DEL cached",
        ],
    );
}

#[test]
fn a_client_that_names_the_holder_or_watches_the_key_acts_for_the_holder() {
    assert_found(
        "",
        &[
            "web: SET l A NX PX 9000; batch: give l A",
            "web: SET l A NX PX 9000; batch: DELEX l IFEQ A",
            "web: SET l A NX PX 9000; batch: WATCH l; batch: GET l; batch: MULTI; batch: DEL l; batch: EXEC",
            "pool1: SET l A NX PX 1000; wait 2000; pool2: SET l B NX PX 9000; pool1: give l B",
            "pool1: SET l A NX PX 9000; pool2: SET l A PX 9000; pool2: PEXPIRE l 9000; give l A",
            "pool1: SET request:1 A NX EX 60; pool2: SET request:1 done EX 60; wait 61000",
            "web: SET rate 0 NX EX 5; batch: INCR rate; web: SETNX id 0; batch: INCR id; wait 9000",
        ],
    );
}

#[test]
fn renewing_another_s_lock_is_a_finding() {
    assert_found(
        "foreign-renewal",
        &[
            "web: SET l A NX PX 9000; batch: PEXPIRE l 9000; web: give l A",
            "SET l A NX PX 9000; MULTI; SETNX l B; EXPIRE l 9; EXEC; give l A",
        ],
    );
    let late = "SET l A NX PX 1000; wait 2000; SET l B NX PX 9000; PEXPIRE l 1000";
    assert_only_hinted("foreign-renewal", &[late]);
    assert_eq!(Scenario::run(late).sandbox.history().kinds().pop(), Some(EventKind::Extended));
    assert_found(
        "expired-while-held foreign-renewal",
        &[
            &format!("{late}; give l A; give l B"),
            "pool1: SET l A NX PX 1000; wait 2000; pool2: SET l B NX PX 9000; pool1: PEXPIRE l 1000",
        ],
    );
}

#[test]
fn redisson_s_unlock_without_a_hold_is_a_finding_and_a_library_s_clean_up_is_not() {
    assert_found("release-without-hold", &["lock l T1; unlock l T1; unlock l T1", "unlock l T1"]);
    assert_eq!(
        Scenario::run("lock l T1; lock l T2; unlock l T2; unlock l T1").message(),
        "release-without-hold: At 0.000s, \"T2\" (thread 2, connection 1) tried to release \"l\", which \"T1\" (thread \
         1, connection 1) had held since 0.000s. Unlock only after the acquire has succeeded, once, and on the same thread."
    );
    assert_only_hinted(
        "release-without-hold",
        &[
            "SET l A NX PX 9000; SET l B NX PX 9000; give l B; give l A",
            "LOCK.ACQUIRE l ann LEASE 9000; LOCK.RELEASE l bob; LOCK.RELEASE l ann",
            "SANDBOX.FAULT ADD ERROR LOADING TIMES 1; lock l T1; unlock l T1",
            "lock l T1; SANDBOX.RESET; unlock l T1",
        ],
    );
}

#[test]
fn a_clean_up_delete_is_no_release_where_the_traffic_tells_them_apart() {
    let (refusal, expiry) = ("SET l A NX PX 9000; SET l B NX PX 9000", "SET l A NX PX 1000; wait 2000");
    for steps in [
        format!("{refusal}; DEL l; pool2: DEL l"),
        format!("{refusal}; DEL l; EXISTS l; DEL l"),
        format!("{refusal}; GET l; DEL l; DEL l"),
        format!("{refusal}; give l A; DEL l"),
        format!("{expiry}; pool2: DEL l"),
        format!("{expiry}; GET l; DEL l"),
        format!("{expiry}; SET l B NX PX 9000; DEL l; pool2: DEL l"),
        format!("SET l C NX PX 9000; give l C; {expiry}; DEL l"),
    ] {
        assert_found("", &[&steps]);
    }
    assert_found("expired-while-held", &["SET l A NX PX 1000; GET l; wait 2000; DEL l"]);
}

#[test]
fn when_two_workers_both_delete_a_stale_lock_the_finding_does_not_name_its_crashed_owner() {
    for [crashed, ann, bob] in [["pool1", "pool2", "pool3"], ["pool"; 3]] {
        let mut scenario = Scenario::run("PING");
        // A lock's value here is its deadline in Unix seconds. `TIME` replies `[SECONDS MICROSECONDS]`.
        let now = Peer::in_process(&scenario.sandbox).call("TIME")[1..11].parse::<u64>().unwrap();
        let take_over = |worker| format!("{worker}: DEL l; {worker}: SETNX l {}", now + 1200);
        scenario.then(&format!("{crashed}: SETNX l {}; wait 601000; {ann}: GET l; {bob}: GET l", now + 600));
        scenario.then(&format!("{}; {}; {ann}: DEL l; {bob}: DEL l", take_over(ann), take_over(bob)));
        let message = scenario.message();
        assert!(message.starts_with("foreign-release") && message.contains("stale lock"), "{message}");
        assert!(!message.contains(&(now + 600).to_string()), "{message}");
        let kinds = scenario.sandbox.history().kinds();
        assert_eq!(kinds.iter().filter(|&&kind| kind == EventKind::ReleaseFailed).count(), 1);
    }
}
