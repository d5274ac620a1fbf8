//! Tests of how the time that a server was down is subtracted from leases and other TTLs. A [`Run`] is one
//! lifetime of a server, and dropping it stops the server.
//!
//! A holder cannot renew while the server is down, so locks get a *grace period*: downtime never takes a
//! lease below 30 seconds, and leaves a shorter lease as it was.

use super::disk::Disk;
use super::{Run, START_MS, clock_at};
use crate::clock::Now;

const HOUR_MS: u64 = 3_600_000;

/// Takes a lock, stops the server one second later, restarts it at `restart`, and returns the lock's `PTTL`.
fn pttl_after_restart(lease_ms: u64, restart: Now) -> String {
    let disk = Disk::default();
    let mut run = Run::start(&disk, START_MS);
    run.call(&format!("lock.acquire job ann lease {lease_ms}"));
    run.advance_clock(1000);
    // Any write records the current time in the journal. The downtime counts from the last record.
    run.call("set unrelated value");
    drop(run);
    Run::try_start(&disk, restart).unwrap().call("pttl job")
}

/// The restart time that gives [`pttl_after_restart`] a downtime of `ms`.
fn down_for(ms: u64) -> Now {
    clock_at(START_MS + 1000 + ms)
}

#[test]
fn downtime_counts_against_a_long_lease() {
    assert_eq!(pttl_after_restart(100_000, down_for(9000)), ":90000");
}

#[test]
fn a_lock_keeps_the_lesser_of_thirty_seconds_and_what_it_had_left() {
    assert_eq!(pttl_after_restart(100_000, down_for(HOUR_MS)), ":30000");
    assert_eq!(pttl_after_restart(5000, down_for(HOUR_MS)), ":4000");
}

#[test]
fn only_locks_get_a_grace_period_and_other_ttls_shrink_by_exactly_the_downtime() {
    let (disk, owner) = (Disk::default(), "5c1d0e7a-93b4-4f6e-8a21-7d3f9b0c6e45:31");
    let mut run = Run::start(&disk, START_MS);
    for command in [
        // These three keys are not known to be locks.
        "set code 123456 ex 2",
        "set candidate 1 nx px 2000",
        &format!("set session x pxat {}", START_MS + 20_000),
        // A key that is set to an owner with `NX` and then renewed counts as a lock.
        &format!("set string-lock {owner} nx px 9000"),
        "pexpire string-lock 2000",
        // This is a read lock in Redisson's layout: a hash, and a key that holds the reader's lease.
        "hset shared mode read",
        &format!("hincrby shared {owner} 1"),
        "pexpire shared 2000",
        &format!("set {{shared}}:{owner}:rwlock_timeout:1 1 px 2000"),
    ] {
        run.call(command);
    }
    drop(run);
    // The second restart must also account for the downtime before the first restart.
    for unix_ms in [START_MS + 5000, START_MS + 7500] {
        let mut run = Run::start(&disk, unix_ms);
        assert_eq!(run.call("exists code candidate"), ":0");
        assert_eq!(run.call("pexpiretime session"), format!(":{}", START_MS + 20_000));
        for lock in ["string-lock", "shared", &format!("{{shared}}:{owner}:rwlock_timeout:1")] {
            assert_eq!(run.call(&format!("pttl {lock}")), ":2000", "{lock}");
        }
    }
}

#[test]
fn a_wall_clock_that_has_gone_back_lengthens_no_lease() {
    assert_eq!(pttl_after_restart(100_000, clock_at(START_MS - HOUR_MS)), ":99000");
}

#[test]
fn downtime_does_not_count_under_a_manual_clock() {
    assert_eq!(pttl_after_restart(100_000, Now { frozen: true, ..down_for(HOUR_MS) }), ":99000");
}

#[test]
fn setting_the_wall_clock_while_running_moves_no_deadline() {
    let disk = Disk::default();
    let mut run = Run::start(&disk, START_MS);
    run.call("lock.acquire job ann lease 100000");
    let now = run.engine.now();
    run.engine.tick(Now { wall_offset_ms: now.wall_offset_ms + HOUR_MS as i64, ..now });
    // Any write records the current time in the journal. The downtime counts from the last record.
    run.call("set unrelated value");
    drop(run);
    assert_eq!(Run::start(&disk, START_MS + HOUR_MS + 5000).call("pttl job"), ":95000");
}

#[test]
fn keys_whose_ttl_ended_before_the_stop_stay_expired_though_their_expiry_was_not_recorded() {
    let disk = Disk::default();
    let mut run = Run::start(&disk, START_MS);
    (0..2000).for_each(|key| drop(run.send(&format!("set {key} value px 500"))));
    run.advance_clock(1000);
    // A tick removes a limited number of expired keys, so the journal lacks the expiry of the others.
    assert_ne!(run.call("dbsize"), ":0", "one tick expires only so many");
    drop(run);
    let mut run = Run::start(&disk, START_MS);
    assert!((0..2000).all(|key| run.send(&format!("exists {key}")) == ":0"));
}

#[test]
fn a_renewed_lock_does_not_expire_partway_through_replay() {
    let disk = Disk::default();
    let mut run = Run::start(&disk, START_MS);
    run.call("lock.acquire job ann lease 1000");
    for _ in 0..5 {
        run.advance_clock(900);
        run.call("lock.renew 1000 job ann");
    }
    drop(run);
    assert_eq!(Run::start(&disk, START_MS + HOUR_MS).call("pttl job"), ":1000");
}

#[test]
fn a_crash_loop_subtracts_each_downtime_once_and_never_adds_to_a_lease() {
    let (disk, mut unix_ms) = (Disk::default(), START_MS);
    Run::start(&disk, unix_ms).call("lock.acquire job ann lease 60000");
    // Each round is 11 s of downtime and 1 s of running. Once the lease has fallen to 30 s, only the running
    // time shortens it.
    for left_ms in [49_000, 37_000, 30_000, 29_000, 28_000] {
        unix_ms += 11_000;
        let mut run = Run::start(&disk, unix_ms);
        assert_eq!(run.call("pttl job"), format!(":{left_ms}"));
        run.advance_clock(1000);
        // A heartbeat records the current time in the journal, and the next downtime counts from it.
        run.journal.record_heartbeat(run.engine.now());
        unix_ms += 1000;
    }
}
