//! Real Redisson as a waiter in leasehold's queue. `redisson.rs` lists the commands that Java threads take.

use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::thread;

use leasehold::Wait;

use super::{Site, connect_java};
use crate::support::{LONG, PATIENCE, call, eventually, take};

/// On Redis the waiters would sleep until the lease ran out, since `DEL` publishes nothing.
pub fn java_waiters_are_woken_when_the_lock_is_deleted(site: &Site) {
    let _guard = take(&site.rust.lock("door"));
    let other_process = connect_java(site.topology, &site.urls[0], LONG);
    let waiters = [site.java.thread(), other_process.thread()];
    waiters.iter().for_each(|java| java.begin_waiting("lock door acquire 600000"));
    assert_eq!(call::<i64>(&site.urls[0], "DEL door"), 1);
    for _ in &waiters {
        eventually("a waiter gets the lock", || {
            let winner = waiters.iter().find(|java| java.poll().is_some_and(|reply| reply == "true"));
            winner.inspect(|java| java.expect("lock door release", "ok")).is_some()
        });
    }
}

pub fn busy_native_waiters_starve_neither_a_java_lock_nor_a_spin_lock(site: &Site) {
    let (java, is_over, lock) = (site.java.thread(), AtomicBool::new(false), site.rust.lock("door"));
    let replies = thread::scope(|scope| {
        for _ in 0..4 {
            scope.spawn(|| {
                while !is_over.load(SeqCst) {
                    let guard = lock.acquire_blocking(Wait::up_to(PATIENCE)).unwrap();
                    // Holding on until someone else is queued means that the lock is never free by chance.
                    eventually("another waits", || site.queued("door") != Some(0) || is_over.load(SeqCst));
                    guard.release_blocking().unwrap();
                }
            });
        }
        eventually("there are native waiters", || site.queued("door") > Some(0));
        let replies = ["lock", "spin"].repeat(3).into_iter().map(|kind| {
            [java.call(&format!("{kind} door acquire 20000")), java.call(&format!("{kind} door release"))]
        });
        let replies: Vec<_> = replies.collect();
        is_over.store(true, SeqCst);
        replies
    });
    assert_eq!(replies, [["true", "ok"]; 6]);
}
