//! The locks that Rust shares with Redisson.

use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};
use std::thread;
use std::time::{Duration, Instant};

use leasehold::{Client, Error, Lease, Lock, Loss, Wait};
use parking_lot::Mutex;

use super::{Site, Topology, connect_java};
use crate::support::{BRISK, LONG, PAST_A_LEASE, PATIENCE, assert_busy, eventually, options, take};

/// Pairs of lock kinds: a holder of the first keeps out a contender for the second. The names are those in
/// the commands that a Java thread takes, `KIND NAME ACTION [WAIT_MS]`, which `crate::redisson` lists.
const CONFLICTS: [(&str, &str); 8] = [
    ("lock", "lock"),
    ("fenced", "fenced"),
    ("lock", "spin"),
    ("spin", "spin"),
    ("fair", "fair"),
    ("write", "write"),
    ("write", "read"),
    ("read", "write"),
];

fn lock_of(client: &Client, kind: &str, name: &str) -> Lock {
    match kind {
        "lock" => client.lock(name),
        "fenced" => client.lock(name).fenced().into(),
        "spin" => client.spin_lock(name),
        "fair" => client.fair_lock(name),
        "read" => client.read_lock(name),
        "write" => client.write_lock(name).into(),
        _ => unreachable!("no kind is named {kind}"),
    }
}

fn wait_and_release(lock: &Lock) {
    lock.acquire_blocking(Wait::up_to(PATIENCE)).unwrap().release_blocking().unwrap();
}

pub fn each_kind_held_in_rust_keeps_java_out_and_wakes_it(site: &Site) {
    let java = site.java.thread();
    for (holder, contender) in CONFLICTS {
        // A name with a hash tag of its own has other channels and companion keys.
        for name in [format!("{holder}:{contender}"), format!("{{{holder}}}:{contender}:é")] {
            let guard = take(&lock_of(&site.rust, holder, &name));
            java.expect(&format!("{holder} {name} locked"), "true");
            java.expect(&format!("{contender} {name} acquire 0"), "false");
            java.begin_waiting(&format!("{contender} {name} acquire 600000"));

            guard.release_blocking().unwrap();
            assert_eq!(java.finish(), "true", "{name}");
            java.expect(&format!("{contender} {name} release"), "ok");
        }
    }
}

pub fn each_kind_held_in_java_keeps_rust_out_and_wakes_it(site: &Site) {
    let java = site.java.thread();
    for (holder, contender) in CONFLICTS {
        let hold = |name: &str| {
            java.expect(&format!("{holder} {name} acquire 0"), "true");
            assert_busy(&lock_of(&site.rust, contender, name), Wait::NONE);
        };
        let release = |name: &str, ()| java.expect(&format!("{holder} {name} release"), "ok");
        if contender == "spin" {
            hold("spin");
            release("spin", ());
            wait_and_release(&site.rust.spin_lock("spin"));
        } else {
            let wait = move |client: &Client, name: &str| wait_and_release(&lock_of(client, contender, name));
            site.assert_java_wakes_rust(hold, wait, release);
        }
    }
}

pub fn each_sides_renewals_keep_the_other_out(site: &Site) {
    let short_lease_client = connect_java(site.topology, &site.urls[0], BRISK);
    let java = short_lease_client.thread();
    let guards = CONFLICTS.map(|(holder, contender)| {
        java.expect(&format!("{holder} java:{holder}:{contender} acquire 0"), "true");
        let lock = lock_of(&site.rust, holder, &format!("rust:{holder}:{contender}"));
        lock.lease(Lease::renewed(BRISK)).acquire_blocking(Wait::NONE).unwrap()
    });

    // This wait outlasts a lease, so any lock that is still held after it has been renewed.
    assert_busy(&site.rust.lock("java:lock:lock"), PAST_A_LEASE);
    for ((holder, contender), guard) in CONFLICTS.into_iter().zip(guards) {
        assert_busy(&lock_of(&site.rust, contender, &format!("java:{holder}:{contender}")), Wait::NONE);
        java.expect(&format!("{contender} rust:{holder}:{contender} acquire 0"), "false");
        guard.release_blocking().unwrap();
    }
}

/// Each side must get `SHARE` grants. On leasehold, a side also keeps contending until the other has had its
/// share, which shows that neither can starve the other. Redis makes no such promise.
pub fn contenders_never_overlap_and_share_one_rising_token_sequence(site: &Site) {
    const SHARE: usize = 40;
    const RUST: usize = 0;
    const JAVA: usize = 1;
    let (start, inside, tokens) = (Instant::now(), AtomicBool::new(false), Mutex::new(Vec::new()));
    let grants = [AtomicUsize::new(0), AtomicUsize::new(0)];
    let has_had_share = |side: usize| grants[side].load(SeqCst) >= SHARE;
    let carries_on = |side| {
        assert!(start.elapsed() < PATIENCE, "a side starved; Rust and Java had {grants:?}");
        !has_had_share(side) || (site.topology == Topology::Leasehold && !has_had_share(1 - side))
    };
    let work = |side: usize, token: u64| {
        assert!(!inside.swap(true, SeqCst), "two holders at once");
        tokens.lock().push(token);
        thread::sleep(Duration::from_millis(1));
        grants[side].fetch_add(1, SeqCst);
        inside.store(false, SeqCst);
    };

    thread::scope(|scope| {
        for _ in 0..3 {
            scope.spawn(|| {
                let lock = site.rust.lock("job").fenced();
                while carries_on(RUST) {
                    lock.run_blocking(Wait::up_to(PATIENCE), |guard| work(RUST, guard.token())).unwrap();
                }
            });
            scope.spawn(|| {
                let java = site.java.thread();
                while carries_on(JAVA) {
                    let token = java.call("fenced job token 2000");
                    if token != "null" {
                        work(JAVA, token.parse().expect(&token));
                        java.expect("fenced job release", "ok");
                    }
                }
            });
        }
    });
    let tokens = tokens.into_inner();
    assert_eq!(tokens, (1..=tokens.len() as u64).collect::<Vec<_>>());
}

pub fn a_forced_release_crosses_in_both_directions(site: &Site) {
    let (holder, waiter) = (site.java.thread(), site.java.thread());
    let lock = site.rust.lock("job");
    let guard = take(&lock);
    holder.expect("lock job force", "true");
    assert!(matches!(guard.extend_blocking(LONG), Err(Error::Lost { cause: Loss::Revoked, .. })));

    holder.expect("lock job acquire 0", "true");
    drop(guard);
    waiter.begin_waiting("lock job acquire 600000");
    assert_eq!(lock.force_release_blocking(), Ok(true));
    assert_eq!(waiter.finish(), "true");
    holder.expect("lock job held", "false");
}

pub fn a_fair_lock_serves_both_sides_in_order_of_arrival(site: &Site) {
    let lock = site.rust.fair_lock("job");
    let queue_in_rust = || {
        let lock = options().connect_blocking(&site.urls[0]).unwrap().fair_lock("job");
        site.waiting("job", move || lock.acquire_blocking(Wait::up_to(PATIENCE)).unwrap())
    };
    let (first, third) = (site.java.thread(), site.java.thread());
    let guard = take(&lock);
    first.begin_waiting("fair job acquire 600000");
    let second = queue_in_rust();
    third.begin_waiting("fair job acquire 600000");
    let fourth = queue_in_rust();

    guard.release_blocking().unwrap();
    assert_eq!(first.finish(), "true");
    first.expect("fair job release", "ok");
    second.join().unwrap().release_blocking().unwrap();
    assert_eq!(third.finish(), "true");
    third.expect("fair job release", "ok");
    fourth.join().unwrap().release_blocking().unwrap();
}

/// Redisson would keep a silent waiter's place for five minutes.
pub fn a_dead_rust_waiter_does_not_jam_a_fair_lock(site: &Site) {
    let short_lease_client = connect_java(site.topology, &site.urls[0], BRISK);
    let (holder, waiter) = (short_lease_client.thread(), short_lease_client.thread());
    holder.expect("fair job acquire 0", "true");

    // This runtime stands for another process, which dies when the runtime is dropped.
    let process = tokio::runtime::Builder::new_multi_thread().worker_threads(1).enable_all().build().unwrap();
    let lock = process.block_on(options().connect(&site.urls[0])).unwrap().fair_lock("job");
    // Leaked, because dropping the attempt would withdraw it.
    let attempt = Box::leak(Box::new(Box::pin(async move { lock.acquire(Wait::FOREVER).await })));
    process.spawn(attempt);
    eventually("Rust waits", || site.waiters("job") > 0);
    drop(process);

    waiter.begin_waiting("fair job acquire 600000");
    holder.expect("fair job release", "ok");
    assert_eq!(waiter.finish(), "true");
}

pub fn readers_share_and_neither_sides_release_evicts_the_other(site: &Site) {
    let (reader, writer) = (site.java.thread(), site.java.thread());
    let first = take(&site.rust.read_lock("doc"));
    reader.expect("read doc acquire 0", "true");
    first.release_blocking().unwrap();
    reader.expect("read doc held", "true");
    assert_busy(&site.rust.write_lock("doc"), Wait::NONE);

    // Java's release keeps the lock only for readers whose hold keys are still alive.
    let renewed = site.rust.read_lock("doc").lease(Lease::renewed(BRISK));
    let second = renewed.acquire_blocking(Wait::NONE).unwrap();
    assert_busy(&site.rust.write_lock("doc"), PAST_A_LEASE);
    reader.expect("read doc release", "ok");
    writer.expect("write doc acquire 0", "false");

    second.release_blocking().unwrap();
    writer.expect("write doc acquire 0", "true");
}

pub fn a_downgrade_in_rust_admits_java_readers_and_no_writer(site: &Site) {
    let (reader, writer) = (site.java.thread(), site.java.thread());
    let writing = take(&site.rust.write_lock("doc"));
    reader.begin_waiting("read doc acquire 600000");
    let reading = writing.downgrade_blocking().unwrap();
    assert_eq!(reader.finish(), "true");

    reader.expect("read doc release", "ok");
    writer.begin_waiting("write doc acquire 600000");
    reading.release_blocking().unwrap();
    assert_eq!(writer.finish(), "true");
}

pub fn multi_locks_exclude_each_other(site: &Site) {
    let java = site.java.thread();
    let both = Lock::all(["a", "b"].map(|name| site.rust.lock(name)));
    let guard = take(&both);
    java.begin_waiting("multi c,b acquire 600000");
    guard.release_blocking().unwrap();
    assert_eq!(java.finish(), "true");

    assert_busy(&both, Wait::NONE);
    java.expect("multi c,b release", "ok");
    wait_and_release(&both);
}
