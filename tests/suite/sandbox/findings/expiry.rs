//! Leases that run out, and holds that are lost with the data.
//!
//! The parent module explains the scenarios' notation. In short, `take`, `give` and `extend` acquire, release
//! and renew a string lock, and `lock` and `unlock` act as Redisson does. `l` is a key, `A` and `T1` are
//! owners, and `web:` names a connection. An expected kind of `""` means no finding.

use super::*;

#[test]
fn an_owner_that_comes_back_after_its_lease_is_a_finding() {
    assert_found(
        "expired-while-held",
        &[
            "take l A; wait 61000; give l A",
            "SET l A NX PX 5000; close; wait 6000; give l A",
            "SET l ann NX PX 5000; wait 6000; give l ann",
            "SET l A NX PX 5000; wait 6000; extend l A 5000; give l A",
            "SET l A NX PX 5000; wait 6000; DELEX l IFEQ A",
            "SET l A NX PX 5000; wait 6000; SET l A IFEQ A PX 5000",
            "SET l A NX PX 5000; wait 6000; SET l A XX PX 5000",
            "SET l A NX PX 5000; wait 6000; DEL l",
            "SET l A NX PX 5000; wait 6000; PEXPIRE l 5000",
            "SET l A NX PX 5000; SANDBOX.EXPIRE l; SET l B NX PX 5000; give l B; give l A",
            "SET lock:1 1 NX PX 5000; DEL lock:1; SET lock:2 1 NX PX 5000; wait 6000; DEL lock:2",
            "LOCK.ACQUIRE l ann LEASE 5000; wait 6000; LOCK.RENEW 5000 l ann; LOCK.RELEASE l ann",
            "lock l T1 5000; wait 6000; unlock l T1",
            "lock l T1 5000; wait 6000; HEXISTS l T1",
            "lock l T1; wait 61000; unlock l T1",
            "lock l T1; lock l T1 1000; unlock l T1; wait 2000; unlock l T1",
            "read l T1; read l T2; wait 61000; unlock l T1",
            "lock l T1; SANDBOX.FAULT ADD ERROR LOADING; extend l T1 30000; SANDBOX.FAULT CLEAR; wait 61000",
        ],
    );
}

#[test]
fn a_late_delete_of_a_deadline_lock_is_a_finding_unless_it_follows_a_get_or_uses_another_connection() {
    for (steps, expected) in [("DEL l", "expired-while-held"), ("GET l; DEL l", ""), ("pool2: DEL l", "")] {
        let mut scenario = Scenario::run("PING");
        // The lock's value is its deadline. The slice is the ten digits of the Unix time in seconds.
        let deadline = Peer::in_process(&scenario.sandbox).call("TIME")[1..11].parse::<u64>().unwrap() + 600;
        scenario.then(&format!("SETNX l {deadline}; wait 601000; {steps}"));
        assert_eq!(kinds(&scenario.sandbox.findings()), expected, "{steps}");
    }
}

#[test]
fn a_semaphore_in_a_sorted_set_is_tracked_and_a_rate_limiter_is_not() {
    let add = |key, member| format!("MULTI; ZADD {key} 1 {member}; PEXPIRE {key} 5000; EXEC");
    assert_found(
        "expired-while-held",
        &[&format!("{}; wait 6000; ZREM semaphore:s A", add("semaphore:s", "A"))],
    );
    assert_eq!(Scenario::run(&add("rate:s", "A")).sandbox.history().events, []);
}

#[test]
fn the_message_of_an_expiry_names_both_holders_and_the_remedy() {
    let scenario = Scenario::run("web: lock l T1 5000; wait 6000; cron: lock l U1 5000; web: unlock l T1");
    assert_eq!(
        scenario.message(),
        "expired-while-held: \"T1\" (thread 1, web) took \"l\" at 0.000s with a lease of 5s, and the lease ran out at \
         5.000s. \"U1\" (thread 1, cron) took the lock at 6.000s. At 6.000s, the owner that had lost it came back to \
         release it. Take the lock without a lease time, so that the watchdog renews it."
    );
}

#[test]
fn a_lease_that_nobody_comes_back_for_is_only_a_hint() {
    assert_only_hinted(
        "expired-while-held",
        &[
            "SET seen:7 1 NX EX 60; wait 61000; SET seen:7 1 NX EX 60",
            "SET cached v NX EX 60; wait 61000; GET cached; DEL cached",
            "SET l A NX PX 5000; wait 6000; GET l; DEL l other",
            "SET l A NX PX 5000; wait 6000; SET l B NX PX 5000; give l B; DEL l",
            "web: SET l A NX PX 5000; wait 6000; test: DEL l",
            "take l A; wait 61000; take l B; take l A; give l B",
            "lock l T1 5000; wait 6000; lock l T1 5000; unlock l T1",
            "lock l T1 5000; wait 6000; lock l T2 5000; lock l T1 5000; HEXISTS l T1",
        ],
    );
}

#[test]
fn a_lease_that_is_cut_short_in_place_of_a_release_is_no_mistake() {
    assert_found(
        "",
        &[
            "SET j A NX PX 600000; SET j A XX PX 1000; wait 2000; SET j B NX PX 600000; DEL j",
            "SET j A NX PX 600000; SET j B XX PX 1000; wait 2000; SET j C NX PX 600000; DEL j",
            "SET j A NX PX 600000; extend j A 600000; extend j A 1000",
            "SET j ADDED:2027@web NX PX 5000; SET j ADDED:2027@web XX PX 5000",
        ],
    );
}

#[test]
fn a_renewing_advance_keeps_up_only_the_leases_that_a_connected_holder_renews() {
    assert_found(
        "",
        &[
            "lock l T1; wait 61000 RENEWING; unlock l T1",
            "read l T1; write w T2:write; wait 31622400000 renewing; unlock l T1; unlock w T2:write",
            "SET l A NX PX 5000; extend l A 5000; wait 61000 RENEWING; give l A",
        ],
    );
    assert_found(
        "expired-while-held",
        &[
            "lock l T1 60000; wait 61000 RENEWING; unlock l T1",
            "web: lock l T1; web: close; wait 61000 RENEWING; unlock l T1",
            "lock l T1; wait 61000 RENEWING; wait 30000; unlock l T1",
        ],
    );
}

#[test]
fn a_lease_that_the_sandbox_ends_wakes_redisson_s_waiters() {
    for (sandbox, ending) in [(frozen(), "wait 30000"), (Sandbox::start().unwrap(), "wait 30000")]
        .into_iter()
        .chain([frozen(), Sandbox::start().unwrap()].map(|sandbox| (sandbox, "SANDBOX.EXPIRE job")))
    {
        let (mut commands, mut subscriptions) = (Peer::in_process(&sandbox), Peer::socket(&sandbox));
        commands.call(&command("lock job T1"));
        subscriptions.call(java::SUBSCRIBE);
        commands.expect(&command(ending), "OK");
        assert_eq!(subscriptions.read(), "[message redisson_lock__channel:{job} 0]");
        subscriptions.expect("PING", "[pong ]");
    }
}

#[test]
fn work_that_nearly_uses_up_a_fixed_lease_is_a_hint() {
    assert_only_hinted("near-expiry", &["lock l T1 5000; wait 4100; unlock l T1"]);
    for steps in ["lock l T1 5000; wait 4000; unlock l T1", "lock l T1; wait 29000; unlock l T1"] {
        assert_eq!(Scenario::run(steps).sandbox.hints(), []);
    }
}

#[test]
fn a_hold_that_is_lost_with_the_data_and_then_relied_on_has_two_holders() {
    assert_found(
        "two-holders",
        &[
            "SANDBOX.CHECKPOINT; SET l A NX PX 60000; SANDBOX.FAILOVER; SET l B NX PX 60000; give l B; give l A",
            "lock l T1; FLUSHALL; extend l T1 30000; lock l U1; unlock l U1; unlock l T1",
            "SET l A NX PX 60000; SANDBOX.FAILOVER; SET l B NX PX 60000; extend l A 60000",
        ],
    );
    assert_only_hinted(
        "two-holders",
        &["SET l A NX PX 60000; SANDBOX.FAILOVER; SET l B NX PX 60000; give l B"],
    );
    assert_found(
        "",
        &[
            "lock l T1; SANDBOX.FAILOVER; unlock l T1; lock l U1; unlock l U1",
            "lock l T1; SANDBOX.CHECKPOINT; SANDBOX.FAILOVER; lock l U1; unlock l T1",
            "SET l A NX PX 60000; SANDBOX.FAILOVER; extend l A 60000; SET l B NX PX 60000; give l A; give l B",
            "read l T1; SANDBOX.FAILOVER; read l T2; unlock l T2; unlock l T1",
            "lock l T1; SANDBOX.CHECKPOINT; unlock l T1; SANDBOX.FAILOVER",
        ],
    );
}

#[test]
fn one_node_of_a_redlock_proves_two_holders_only_if_the_second_has_a_majority() {
    for (failovers, expected) in [(1, ""), (2, "two-holders")] {
        let nodes = [(); 3].map(|()| frozen());
        Sandbox::group(&nodes);
        let on_all = |step| nodes.iter().for_each(|node| drop(Peer::in_process(node).call(&command(step))));
        on_all("lock l T1");
        nodes[..failovers].iter().for_each(Sandbox::failover);
        ["lock l U1", "unlock l U1", "unlock l T1"].into_iter().for_each(on_all);
        assert_eq!(nodes.each_ref().map(|node| kinds(&node.findings())), [expected, expected, ""]);
    }
}
