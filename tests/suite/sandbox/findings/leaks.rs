//! Locks and permits that are never given back, and locks without a lease.
//!
//! A scenario is steps between semicolons, and `name:` sends a step on the connection of that name. `l` is a
//! lock, `A` and `B` are tokens, and `T1` and `T2` are Redisson's threads. `lock`, `read` and `unlock` stand
//! for scripts like Redisson's, and `extend` and `give` for those that renew and release a string lock.

use super::*;

#[test]
fn a_lock_that_would_stay_held_is_a_finding() {
    assert_found(
        "still-held",
        &[
            "lock l T1",
            "lock redisson_lock:order:1 T1",
            "read l T1; read l T2; unlock l T1",
            "SET l A NX PX 5000; extend l A 5000",
            "SET l A NX PX 5000; SANDBOX.FAULT ADD ERROR LOADING; give l A",
            "LOCK.ACQUIRE l ann LEASE 5000; SANDBOX.FAULT ADD ERROR LOADING; LOCK.RELEASE l ann",
        ],
    );
    assert_eq!(
        Scenario::run("web: lock l T1 9000; lock l T1 9000; unlock l T1").message(),
        "still-held: At 0.000s, \"l\" is still held by \"T1\" (thread 1, web), who took it at 0.000s. It entered \
         twice, left once. Unlock once for each time that the thread locks."
    );
}

#[test]
fn a_fixed_lease_that_is_left_to_run_out_is_a_hint() {
    assert_only_hinted(
        "still-held",
        &[
            "SET seen:7 1 NX EX 60",
            "SET session A NX EX 60; EXPIRE session 60",
            "lock l T1 5000; lock l T1 5000",
            "LOCK.ACQUIRE l ann LEASE 30000",
        ],
    );
}

#[test]
fn a_lock_without_a_lease_at_any_moment_is_a_finding_once_for_its_key() {
    assert_found(
        "no-ttl",
        &[
            "SETNX l A; EXPIRE l 30; give l A",
            "SETNX l A; DEL l; SETNX l B; DEL l",
            "SETNX order_lock 1; EXPIRE order_lock 30; DEL order_lock",
            "SETNX job:1 A; EXPIRE job:1 30; SET job:2 B NX EX 30; give job:2 B",
            "SET l A NX PX 9000; SET l A; give l A",
            "LOCK.ACQUIRE l ann LEASE 1000; PERSIST l",
        ],
    );
    assert_found("no-ttl no-ttl", &["SETNX l A; DEL l; SELECT 1; SETNX l B; DEL l"]);
    assert_only_hinted("no-ttl", &["SETNX config v", "SETNX seen:1 A; EXPIRE seen:1 60", "SETNX n 1; DEL n"]);
}

#[test]
fn a_deadline_in_the_value_is_a_lease() {
    // The values are Unix times, in milliseconds or seconds: 4… is in the future, and 16… in the past.
    // None of these scenarios gets a finding.
    assert_found(
        "",
        &[
            "SETNX l 4000000000000; DEL l",
            "SETNX l 4000000000.5; DEL l",
            "SETNX l 1600000000000; DEL l; SETNX l 4000000000000; DEL l",
            "web: SETNX l 1600000000000; batch: GETSET l 4000000000000; batch: DEL l",
            "MULTI; SETNX l A; EXPIRE l 30; EXEC; give l A",
        ],
    );
}

#[test]
fn semaphores_and_latches_have_a_history_and_missing_permits_are_a_hint() {
    use EventKind::*;
    let script =
        |command, key, channel| format!(r#"EVAL 'redis.call("{command}",KEYS[1],2)' 2 {key} {channel}"#);
    // The name of the channel, in a script's second key, tells the sandbox what the first key is.
    let (semaphore, latch) = ("redisson_sc:{s}", "redisson_countdownlatch__channel__{c}");
    let (set, take, give) = (script("set", "s", semaphore), "DECRBY s 2", script("incrby", "s", semaphore));
    let count_down = format!(r#"EVAL 'redis.call("del",KEYS[1])' 2 c {latch}"#);
    let Scenario { sandbox, .. } =
        Scenario::run(&format!("{set}; {take}; {give}; {}; {count_down}", script("set", "c", latch)));
    assert_eq!(sandbox.history().kinds(), [PermitsSet, PermitsTaken, PermitsReturned, LatchSet, CountedDown]);
    assert_eq!(sandbox.hints(), []);
    assert_only_hinted("leaked-permit", &[&format!("{set}; {take}")]);
}
