//! The sandbox with real Redisson and redis-py: its histories, its findings, and its cluster mode.
//!
//! The sandbox's clock is frozen throughout, so no lease runs out because the machine is busy. The timers of
//! the Java and Python processes still run on real time.
//!
//! `redisson.rs` lists the commands that Java threads take, such as `KIND NAME acquire WAIT_MS [LEASE_MS]`.

use std::process::Command;
use std::thread;
use std::time::{Duration, Instant};

use leasehold::EventKind::{Acquired, Exited, Reentered, Refused, Released, Renewed, Waiting};
use leasehold::{Client, ClientOptions, Fault, FindingKind, Redlock, Sandbox, Server, Wait};

use crate::redisson::Redisson;
use crate::support::{PATIENCE, assert_busy, eventually, options};

fn frozen() -> Sandbox {
    Server::builder().manual_clock().start_sandbox().unwrap()
}

fn found(sandbox: &Sandbox) -> Vec<FindingKind> {
    sandbox.findings().iter().map(|finding| finding.kind).collect()
}

#[track_caller]
fn await_waiters(sandbox: &Sandbox, key: &str, count: usize) {
    assert!(sandbox.await_waiters_blocking(key, count, PATIENCE), "{}", sandbox.history_of(key));
}

#[test]
fn a_lost_wake_up_costs_redisson_the_whole_lease_but_not_its_spin_lock_or_our_client() {
    let sandbox = frozen();
    let lost_messages = sandbox.inject(Fault::drop_script_publish());
    let java = Redisson::connect(&sandbox.url());
    let (holder, waiter) = (java.thread(), java.thread());

    let (lease, start) = (Duration::from_secs(4), Instant::now());
    holder.expect("lock job acquire 0 4000", "true");
    waiter.begin("lock job acquire 80000");
    await_waiters(&sandbox, "job", 1);
    holder.expect("lock job release", "ok");
    sandbox.advance(lease);
    assert_eq!(waiter.finish(), "true");
    assert!(start.elapsed() >= lease);
    waiter.expect("lock job release", "ok");
    assert_eq!((lost_messages.hits(), found(&sandbox)), (2, vec![FindingKind::SleptPastRelease]));

    // These leases are longer than the waits, so a waiter that slept until a lease ended would fail.
    holder.expect("spin job acquire 0 600000", "true");
    waiter.begin("spin job acquire 80000");
    await_waiters(&sandbox, "job", 1);
    holder.expect("spin job release", "ok");
    assert_eq!(waiter.finish(), "true");
    waiter.expect("spin job release", "ok");

    let scripted = ClientOptions::new().scripts_only().connect_blocking(sandbox.url());
    for client in [Client::connect_blocking(sandbox.url()), scripted] {
        holder.expect("lock job acquire 0 600000", "true");
        let lock = client.unwrap().lock("job");
        let ours = thread::spawn(move || lock.acquire_blocking(Wait::up_to(PATIENCE))?.release_blocking());
        await_waiters(&sandbox, "job", 1);
        holder.expect("lock job release", "ok");
        assert_eq!(ours.join().unwrap(), Ok(()));
    }
    assert_eq!(found(&sandbox), [FindingKind::SleptPastRelease]);
}

#[test]
fn a_failover_gives_redisson_two_holders_while_redlock_admits_one() {
    let nodes = [(); 3].map(|()| frozen());
    let urls = nodes.each_ref().map(|node| node.url());
    let processes = [(); 2].map(|()| Redisson::with_watchdog(&urls, PATIENCE));
    let [ann, bob] = processes.each_ref().map(Redisson::thread);
    ann.expect("lock job acquire 0 600000", "true");
    ann.expect("redlock safe acquire 30000 600000", "true");
    bob.expect("lock job acquire 0 600000", "false");

    nodes[0].failover();
    // The failover closes Redisson's connections, so Redisson's first requests after it may fail.
    eventually("Redisson has reconnected", || bob.call("lock job locked") == "false");
    bob.expect("lock job acquire 0 600000", "true");
    bob.expect("redlock safe acquire 0 600000", "false");
    let ours: Redlock = options().connect_redlock_blocking(&urls).unwrap();
    assert_busy(&ours.lock("safe"), Wait::NONE);

    // Only now does the first holder find out.
    eventually("Redisson has reconnected", || ann.call("lock job locked") == "true");
    assert!(ann.call("lock job release").starts_with("error IllegalMonitorStateException"));
    assert!(found(&nodes[0]).contains(&FindingKind::TwoHolders));
}

/// Takes every kind of lock as it should be taken, with a waiter, a re-entry and the watchdog.
fn use_correctly(sandbox: &Sandbox, processes: &[Redisson; 2]) {
    let [holder, waiter] = processes.each_ref().map(Redisson::thread);
    for (held, wanted) in [
        ("lock", "lock"),
        ("spin", "spin"),
        ("fair", "fair"),
        ("fenced", "fenced"),
        ("read", "write"),
        ("write", "read"),
    ] {
        let key = format!("{held}-{wanted}");
        (0..2).for_each(|_| holder.expect(&format!("{held} {key} acquire 0"), "true"));
        waiter.begin(&format!("{wanted} {key} acquire 80000 600000"));
        await_waiters(sandbox, &key, 1);
        assert!(!sandbox.await_waiters_blocking(&key, 2, Duration::ZERO));
        eventually("the watchdog renews", || sandbox.history_of(&key).kinds().contains(&Renewed));
        (0..2).for_each(|_| holder.expect(&format!("{held} {key} release"), "ok"));
        assert_eq!(waiter.finish(), "true");
        waiter.expect(&format!("{wanted} {key} release"), "ok");

        let mut history = sandbox.history_of(&key);
        history.events.retain(|event| event.kind != Renewed);
        let expected = [Acquired, Reentered, Refused, Waiting, Exited, Released, Acquired, Released];
        assert_eq!(history.kinds(), expected, "{history}");
    }
    for (command, reply) in [
        ("multi a,b,c acquire 0", "true"),
        ("multi a,b,c release", "ok"),
        ("semaphore s set 1", "true"),
        ("semaphore s acquire 0", "true"),
        ("permits p set 1", "true"),
        ("latch l set 1", "true"),
    ] {
        holder.expect(command, reply);
    }
    holder.expect(&format!("permits p release {}", holder.call("permits p acquire 0 600000")), "true");
    sandbox.advance(Duration::from_secs(3600));
    assert_eq!(sandbox.findings(), []);
}

const QUICK_WATCHDOG: Duration = Duration::from_millis(900);

#[test]
fn correct_use_of_redisson_has_a_full_history_and_no_finding() {
    let sandbox = frozen();
    use_correctly(&sandbox, &[(); 2].map(|()| Redisson::with_watchdog(&[sandbox.url()], QUICK_WATCHDOG)));
}

#[test]
fn redisson_works_with_its_cluster_settings() {
    let sandbox = frozen().into_cluster();
    use_correctly(&sandbox, &[(); 2].map(|()| Redisson::cluster(&sandbox.url(), QUICK_WATCHDOG)));
}

#[test]
fn misuse_of_redisson_is_found() {
    let sandbox = frozen();
    let processes = [(); 2].map(|()| Redisson::connect(&sandbox.url()));
    let [ann, bob] = processes.each_ref().map(Redisson::thread);
    ann.expect("lock job acquire 0 5000", "true");
    sandbox.advance(Duration::from_secs(8));
    bob.expect("lock job acquire 0 5000", "true");
    ann.expect("lock job force", "true");
    ann.expect("lock leaked acquire 0", "true");
    assert_eq!(
        found(&sandbox),
        [FindingKind::ExpiredWhileHeld, FindingKind::ForeignRelease, FindingKind::StillHeld]
    );
}

#[test]
fn correct_use_of_redis_py_through_a_pool_has_no_finding() {
    let sandbox = frozen();
    let python = std::env::var("PYTHON").expect("PYTHON is not set: use conformance/run");
    let script = concat!(env!("CARGO_MANIFEST_DIR"), "/conformance/python/contend.py");
    assert!(Command::new(python).args([script, &sandbox.url()]).status().unwrap().success());
    assert_eq!(sandbox.findings(), []);
    let kinds = sandbox.history().kinds();
    let count = |wanted| kinds.iter().filter(|&&kind| kind == wanted).count();
    // The script takes the lock 80 times, and renews each hold twice.
    assert_eq!([Acquired, Renewed, Released].map(count), [80, 160, 80]);
}
