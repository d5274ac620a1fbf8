//! The client on a real Redis Cluster of three primaries. The tests that share each kind of lock with
//! Redisson on a cluster are in `interop`.

use std::collections::HashMap;
use std::thread;

use leasehold::{Client, Error, Lease, Lock, Wait};

use crate::real::{Flavor, RealServer};
use crate::redisson::Redisson;
use crate::support::{BRISK, LONG, PAST_A_LEASE, PATIENCE, assert_busy, call, eventually, options, take};

/// The first and last slot of each node. The keys `b`, `c` and `a` hash to nodes 0, 1 and 2 respectively.
const SLOTS: [(u16, u16); 3] = [(0, 5460), (5461, 10922), (10923, 16383)];

/// Returns once every node serves its third of the slots and knows the others'.
pub fn start() -> [RealServer; 3] {
    let nodes = SLOTS.map(|_| RealServer::start(Flavor::Redis, "cluster-enabled yes"));
    for (index, (node, (first, last))) in nodes.iter().zip(SLOTS).enumerate() {
        call::<()>(&node.url(), &format!("CLUSTER ADDSLOTSRANGE {first} {last}"));
        call::<()>(&node.url(), &format!("CLUSTER SET-CONFIG-EPOCH {}", index + 1));
        let config: HashMap<String, u16> = call(&node.url(), "CONFIG GET cluster-port");
        let meet = format!("CLUSTER MEET 127.0.0.1 {} {}", node.addr().port(), config["cluster-port"]);
        nodes[..index].iter().for_each(|earlier| call(&earlier.url(), &meet));
    }
    let is_ready =
        |node: &RealServer| call::<String>(&node.url(), "CLUSTER INFO").contains("cluster_state:ok");
    eventually("the cluster has formed", || nodes.iter().all(is_ready));
    nodes
}

/// Two clients that each know only one node, and not the same one.
fn clients(nodes: &[RealServer; 3]) -> [Client; 2] {
    [0, 2].map(|node| options().connect_blocking(nodes[node].url()).unwrap())
}

fn key_counts(nodes: &[RealServer; 3]) -> [usize; 3] {
    nodes.each_ref().map(|node| call(&node.url(), "DBSIZE"))
}

#[test]
fn locks_of_every_kind_are_renewed_on_every_primary() {
    let nodes = start();
    let [mine, theirs] = clients(&nodes);
    let locks_of = |client: &Client| {
        let mut locks: Vec<Lock> = Vec::new();
        for number in 0..8 {
            locks.extend([
                client.lock(format!("plain:{number}")),
                client.lock(format!("{{same}}:{number}")),
                client.lock(format!("fenced:{number}")).fenced().into(),
                client.fair_lock(format!("fair:{number}")),
                client.write_lock(format!("write:{number}")).into(),
                client.token_lock(format!("token:{number}")),
                client.deadline_lock(format!("deadline:{number}")),
            ]);
        }
        locks
    };
    let hold = |lock: Lock| lock.lease(Lease::renewed(BRISK)).acquire_blocking(Wait::NONE).unwrap();
    let guards: Vec<_> = locks_of(&mine).into_iter().map(hold).collect();
    assert!(!key_counts(&nodes).contains(&0));

    let rivals = locks_of(&theirs);
    assert_busy(&rivals[0], PAST_A_LEASE);
    for (guard, rival) in guards.into_iter().zip(&rivals) {
        assert_busy(rival, Wait::NONE);
        guard.release_blocking().unwrap();
        take(rival).release_blocking().unwrap();
    }
}

#[test]
fn a_multi_lock_spans_primaries() {
    let nodes = start();
    let [mine, theirs] = clients(&nodes);
    let all = Lock::all(["a", "b", "c"].map(|name| mine.lock(name)));

    let member = take(&theirs.lock("c"));
    assert_busy(&all, Wait::NONE);
    member.release_blocking().unwrap();
    eventually("the failed attempt has let go", || key_counts(&nodes) == [0, 0, 0]);

    let guard = take(&all);
    assert_eq!(key_counts(&nodes), [1, 1, 1]);
    guard.release_blocking().unwrap();
    assert_eq!(key_counts(&nodes), [0, 0, 0]);
}

#[test]
fn a_holder_and_a_waiter_follow_their_slot_to_another_primary() {
    let nodes = start();
    let [mine, theirs] = clients(&nodes);
    let [from, to, _] = nodes.each_ref().map(RealServer::url);
    let [from_id, to_id] = [&from, &to].map(|url| call::<String>(url, "CLUSTER MYID"));
    let slot: u16 = call(&from, "CLUSTER KEYSLOT b");
    let guard = mine.lock("b").lease(Lease::renewed(BRISK)).acquire_blocking(Wait::NONE).unwrap();
    let waiter = thread::spawn(move || theirs.lock("b").acquire_blocking(Wait::up_to(PATIENCE)));
    let is_awaited = |url| !call::<Vec<String>>(url, "PUBSUB SHARDCHANNELS").is_empty();
    eventually("the waiter has subscribed", || is_awaited(&from));

    // Until the slot is assigned, the old primary answers ASK for the key that has left it.
    call::<()>(&to, &format!("CLUSTER SETSLOT {slot} IMPORTING {from_id}"));
    call::<()>(&from, &format!("CLUSTER SETSLOT {slot} MIGRATING {to_id}"));
    call::<()>(&from, &format!("MIGRATE 127.0.0.1 {} b 0 30000", nodes[1].addr().port()));
    guard.extend_blocking(BRISK).unwrap();
    for url in [&to, &from] {
        call::<()>(url, &format!("CLUSTER SETSLOT {slot} NODE {to_id}"));
    }

    assert_busy(&mine.lock("b"), PAST_A_LEASE);
    assert_eq!(key_counts(&nodes), [0, 1, 0]);
    eventually("the waiter has subscribed again", || is_awaited(&to));
    guard.release_blocking().unwrap();
    waiter.join().unwrap().unwrap().release_blocking().unwrap();
}

#[test]
fn locks_of_every_kind_are_renewed_while_their_slot_is_moving() {
    let nodes = start();
    let [mine, _] = clients(&nodes);
    mine.leased_semaphore("{b}permits").init_blocking(1).unwrap();
    let locks = [
        mine.fair_lock("{b}fair"),
        mine.read_lock("{b}read"),
        mine.deadline_lock("{b}deadline"),
        mine.leased_semaphore("{b}permits").permits(1),
    ];
    let guards = locks.map(|lock| take(&lock));
    let [from, to, _] = nodes.each_ref().map(RealServer::url);
    let [from_id, to_id] = [&from, &to].map(|url| call::<String>(url, "CLUSTER MYID"));
    let slot: u16 = call(&from, "CLUSTER KEYSLOT b");
    call::<()>(&to, &format!("CLUSTER SETSLOT {slot} IMPORTING {from_id}"));
    call::<()>(&from, &format!("CLUSTER SETSLOT {slot} MIGRATING {to_id}"));
    let renew_all = || guards.iter().for_each(|it| assert_eq!(it.extend_blocking(BRISK), Ok(()), "{it:?}"));
    renew_all();
    let keys = call::<Vec<String>>(&from, &format!("CLUSTER GETKEYSINSLOT {slot} 100")).join(" ");
    // The two spaces enclose an empty argument, which takes the place of the key when `KEYS` is used.
    call::<()>(&from, &format!("MIGRATE 127.0.0.1 {}  0 30000 KEYS {keys}", nodes[1].addr().port()));
    renew_all();
}

#[test]
fn a_name_whose_keys_would_lie_in_different_slots_is_refused_and_leaves_nothing() {
    let nodes = start();
    let [mine, _] = clients(&nodes);
    for name in ["job:{}", "a{b"] {
        for lock in [mine.read_lock(name), mine.fair_lock(name), mine.deadline_lock(name)] {
            let error = lock.acquire_blocking(Wait::NONE).unwrap_err();
            mine.flush_blocking();
            assert_eq!(key_counts(&nodes), [0, 0, 0], "{lock:?}");
            assert!(
                matches!(error, Error::Server { .. }) && error.to_string().contains("hash tag"),
                "{error}"
            );
        }
    }
}

/// Before 3.22, Redisson listens on ordinary channels, which `SPUBLISH` does not reach.
#[test]
fn a_release_wakes_the_oldest_redisson() {
    let nodes = start();
    let [mine, _] = clients(&nodes);
    let java = Redisson::oldest_on_cluster(&nodes[0].url());
    for (kind, lock) in [("lock", mine.lock("lock")), ("read", mine.write_lock("read").into())] {
        let (guard, waiter) = (take(&lock), java.thread());
        // The lease and the wait both outlast the test, so only the release's message can wake the waiter.
        // Each lock is named after the kind that Redisson asks for.
        waiter.begin_waiting(&format!("{kind} {kind} acquire {}", LONG.as_millis()));
        guard.release_blocking().unwrap();
        assert_eq!(waiter.finish(), "true");
    }
}

#[test]
fn a_user_who_may_not_run_info_sees_the_locks_of_every_primary() {
    let nodes = start();
    nodes.iter().for_each(|node| call(&node.url(), "ACL SETUSER app on >secret ~* &* +@all -@dangerous"));
    let [mine, _] = clients(&nodes);
    let _guards = ["a", "b", "c"].map(|name| take(&mine.lock(name)));
    let client = options().connect_blocking(format!("redis://app:secret@{}", nodes[0].addr())).unwrap();
    assert_eq!(client.locks_blocking("*").unwrap().len(), 3);
}
