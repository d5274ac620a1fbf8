//! Findings that depend on which thread did what: deadlocks, lock order and jammed fair queues.
//!
//! A scenario is steps between semicolons, and `name:` sends a step on that connection. `lock`, `read`,
//! `write`, `fair` and `unlock` act as Redisson does, for threads such as `T1` and `U1`. `take` and `give`
//! acquire and release a string lock, with the random tokens `A`, `B` and `C`. `mod.rs` has the details.

use super::*;

#[test]
fn owners_that_wait_for_each_other_are_a_deadlock_even_after_they_give_up() {
    let held = "lock a T1; lock b T2";
    let freed = "unlock a T1; unlock b T2";
    let subscribed = "lock b T1; pool2: SUBSCRIBE redisson_lock__channel:{b}; lock b T1";
    assert_found(
        "deadlock",
        &[
            &format!("{held}; {subscribed}; lock a T2; lock a T2; pool2: close; {freed}"),
            &format!("{held}; lock b T1; lock a T2; lock b T1; lock a T2; lock b T1; {freed}"),
            "read l T1; write l T1:write; write l T1:write; unlock l T1",
            "LOCK.ACQUIRE a ann LEASE 9000; LOCK.ACQUIRE b bob LEASE 9000; LOCK.ACQUIRE c cy LEASE 9000; \
             ann: LOCK.ACQUIRE b ann LEASE 9 WAIT 5; bob: LOCK.ACQUIRE c bob LEASE 9 WAIT 5; \
             cy: LOCK.ACQUIRE a cy LEASE 9 WAIT 5; wait 5",
        ],
    );
    assert_found(
        "",
        &[
            &format!("{held}; lock b T1; lock a T2; {freed}; {held}; lock b T1; lock a T2; {freed}"),
            &format!("{held}; lock b T1; lock b T1; lock a T2; lock a T2; {freed}"),
            &format!("{held}; {subscribed}; pool2: close; lock a T2; lock a T2; {freed}"),
            &format!("{held}; {subscribed}; lock a T3; lock a T3; {freed}"),
            "read l T1; write l T1:write; unlock l T1",
        ],
    );
}

#[test]
fn string_locks_have_threads_only_by_annotation() {
    let polls = "pool1: SET b C NX PX 9000; pool2: SET a ann NX PX 9000";
    let cycle = format!("pool1: SET a A NX PX 9000; pool2: SET b B NX PX 9000; {polls}; {polls}");
    assert_only_hinted("deadlock", &[&cycle]);
    let names = "SANDBOX.ANNOTATE a OWNER A THREAD one AT pay.py:7; SANDBOX.ANNOTATE b OWNER C THREAD one; \
        SANDBOX.ANNOTATE * OWNER B THREAD two; SANDBOX.ANNOTATE * OWNER ann THREAD two";
    assert_eq!(
        Scenario::run(&format!("{names}; {cycle}")).message(),
        "deadlock: At 0.000s, \"A\" (thread one, connection 2, at pay.py:7) held \"a\" and waited for \"b\", while \"B\" \
         (thread two, connection 3) held \"b\" and waited for \"a\". Take these locks in one fixed order everywhere."
    );
}

#[test]
fn an_annotation_may_follow_the_acquisition_and_name_a_redisson_thread_by_its_id() {
    let scenario = Scenario::run("lock l T2; SANDBOX.ANNOTATE l THREAD-ID 2 AT Invoice.java:12 THREAD main");
    assert!(scenario.message().contains(r#""T2" (thread main, connection 1, at Invoice.java:12)"#));
}

/// Takes the locks one inside the other, and releases them. A name in capitals is taken for reading.
fn nested(locks: &str, thread: &str) -> String {
    let take = |lock: &str| match lock.to_lowercase() {
        lower if lower == lock => format!("lock {lock} {thread}"),
        lower => format!("read {lower} {thread}"),
    };
    let releases = locks.rsplit(' ').map(|lock| format!("unlock {} {thread}", lock.to_lowercase()));
    locks.split(' ').map(take).chain(releases).collect::<Vec<_>>().join("; ")
}

#[test]
fn opposite_orders_are_a_finding_unless_something_keeps_them_from_blocking() {
    for (orders, expected) in [
        (&["x y", "y x", "x y", "y x"][..], "lock-order"),
        (&["x y", "y z", "z x"], "lock-order"),
        (&["X y", "Y x"], "lock-order"),
        (&["G x y", "G y x"], "lock-order"),
        (&["g x y", "g y x", "y x"], "lock-order"),
        (&["x y", "x y", "y z", "x z"], ""),
        (&["g x y", "g y x"], ""),
        (&["X Y", "Y X"], ""),
        (&["x y x"], ""),
    ] {
        for threads in [["T1", "T1"], ["T1", "U1"]] {
            let steps: Vec<_> =
                orders.iter().zip(threads.iter().cycle()).map(|(it, thread)| nested(it, thread)).collect();
            assert_found(expected, &[&steps.join("; ")]);
        }
    }
    assert_found(
        "",
        &[
            "lock x T1 5000; lock y T1 5000; wait 6000; lock y T1 5000; lock x T1 5000",
            "take x A; take y A; give y A; give x A; take y A; take x A; give x A; give y A",
        ],
    );
    assert_eq!(
        Scenario::run(&format!("{}; wait 1000; {}", nested("x y", "T1"), nested("y x", "T2"))).message(),
        "lock-order: At 0.000s, \"T1\" (thread 1, connection 1) took \"y\" while it held \"x\". At 1.000s, \"T2\" \
         (thread 2, connection 1) took \"x\" while it held \"y\". If these overlap, they deadlock. Take these locks in \
         one fixed order everywhere."
    );
}

#[test]
fn a_fair_queue_is_jammed_only_by_a_waiter_that_has_gone() {
    let (queued, refused) = ("fair l T1; pool2: fair l U1", "unlock l T1; fair l T2");
    let left = format!("pool3: SUBSCRIBE redisson_lock__channel:{{l}}:{}; pool3: close", owner("U1"));
    assert_found(
        "jammed-queue",
        &[&format!("{queued}; pool2: close; {refused}"), &format!("{queued}; {left}; {refused}")],
    );
    assert_found(
        "",
        &[
            &format!("{queued}; {refused}"),
            &format!("{queued}; {left}; {refused}; pool2: fair l U1; unlock l U1"),
        ],
    );
}

#[test]
fn a_hint_about_lock_order_says_that_the_threads_are_unknown_only_if_they_are() {
    let unknown = "take x A; take y B; give y B; give x A; take y C; take x A; give x A; give y C";
    // Here the threads are known. The result is only a hint because nothing shows that the keys are locks.
    let known = "SANDBOX.ANNOTATE * OWNER ann THREAD one; SANDBOX.ANNOTATE * OWNER bob THREAD two; \
        SET x ann NX PX 9000; SET y ann NX PX 9000; DEL y; DEL x; \
        SET y bob NX PX 9000; SET x bob NX PX 9000; DEL x; DEL y";
    for (steps, has_caveat) in [(unknown, true), (known, false)] {
        let hints = Scenario::run(steps).sandbox.hints();
        let hint = hints.iter().find(|hint| hint.kind.name() == "lock-order").expect(steps);
        assert_eq!(hint.to_string().contains("threads are unknown"), has_caveat, "{hint}");
    }
}

#[test]
fn opposite_orders_on_one_connection_are_a_hint_where_the_threads_are_unknown() {
    let orders = "take x A; take y B; give y B; give x A; take y C; take x A; give x A; give y C";
    assert_only_hinted("lock-order", &[orders]);
}

#[test]
fn a_native_acquire_that_does_not_wait_causes_no_lock_order_finding() {
    for (wait, expected) in [("", ""), (" wait 0", ""), (" wait 5", "lock-order")] {
        let nested = |outer, inner| {
            format!(
                "LOCK.ACQUIRE {outer} ann LEASE 9000; LOCK.ACQUIRE {inner} ann LEASE 9000{wait}; \
                 LOCK.RELEASE {inner} ann; LOCK.RELEASE {outer} ann"
            )
        };
        assert_found(expected, &[&format!("{}; {}", nested("x", "y"), nested("y", "x"))]);
    }
}
