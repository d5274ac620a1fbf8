//! The semaphores and the latch that Rust shares with Redisson.
//!
//! A Java thread takes commands such as `permits NAME acquire WAIT_MS [LEASE_MS]`, in which `permits` is
//! Redisson's semaphore with leases. `conformance/live/redisson.rs` lists them all.

use std::time::Duration;

use leasehold::{Error, Lease, Wait};

use super::Site;
use crate::support::{PATIENCE, assert_busy, take};

pub fn a_semaphore_is_shared(site: &Site) {
    let (java, semaphore) = (site.java.thread(), site.rust.semaphore("pool"));
    assert_eq!(semaphore.init_blocking(3), Ok(true));
    java.expect("semaphore pool set 9", "false");
    java.expect("semaphore pool acquire 0", "true");
    let permits = semaphore.acquire_blocking(2, Wait::NONE).unwrap();
    java.expect("semaphore pool available", "0");

    java.begin_waiting("semaphore pool acquire 600000");
    permits.release_blocking().unwrap();
    assert_eq!(java.finish(), "true");
    assert_eq!(semaphore.available_blocking(), Ok(1));

    site.assert_java_wakes_rust(
        |name| {
            java.expect(&format!("semaphore {name} set 1"), "true");
            java.expect(&format!("semaphore {name} acquire 0"), "true");
        },
        |client, name| client.semaphore(name).acquire_blocking(1, Wait::up_to(PATIENCE)).unwrap(),
        |name, ()| java.expect(&format!("semaphore {name} release"), "ok"),
    );
}

pub fn leased_permits_are_shared(site: &Site) {
    let (java, semaphore) = (site.java.thread(), site.rust.leased_semaphore("pool"));
    java.expect("permits pool set 2", "true");
    assert_eq!(semaphore.init_blocking(9), Ok(false));
    let guard = take(&semaphore.permits(2));
    java.expect("permits pool available", "0");

    java.begin_waiting("permits pool acquire 600000 600000");
    guard.release_blocking().unwrap();
    let permit = java.finish();
    assert_busy(&semaphore.permits(2), Wait::NONE);
    java.expect(&format!("permits pool release {permit}"), "true");
    assert_eq!(semaphore.available_blocking(), Ok(2));

    site.assert_java_wakes_rust(
        |name| {
            java.expect(&format!("permits {name} set 1"), "true");
            java.call(&format!("permits {name} acquire 0"))
        },
        |client, name| {
            client.leased_semaphore(name).permits(1).acquire_blocking(Wait::up_to(PATIENCE)).unwrap()
        },
        |name, permit| java.expect(&format!("permits {name} release {permit}"), "true"),
    );
}

pub fn an_expired_permit_goes_to_the_other_side(site: &Site) {
    let (java, semaphore) = (site.java.thread(), site.rust.leased_semaphore("pool"));
    java.expect("permits pool set 1", "true");
    let first = java.call("permits pool acquire 0 500");
    let brief = semaphore.permits(1).lease(Lease::fixed(Duration::from_secs(3)));
    let second = brief.acquire_blocking(Wait::up_to(PATIENCE)).unwrap();
    java.expect(&format!("permits pool release {first}"), "false");

    let third = java.call("permits pool acquire 60000 600000");
    assert!(matches!(second.release_blocking(), Err(Error::Lost { .. })));
    assert_eq!(semaphore.available_blocking(), Ok(0));
    java.expect(&format!("permits pool release {third}"), "true");
    assert_eq!(semaphore.available_blocking(), Ok(1));
}

pub fn a_latch_is_shared(site: &Site) {
    let (java, waiter, latch) = (site.java.thread(), site.java.thread(), site.rust.latch("start"));
    assert_eq!(latch.init_blocking(2), Ok(true));
    waiter.begin_waiting("latch start await 600000");
    java.expect("latch start count-down", "ok");
    assert_eq!((latch.count_blocking(), waiter.poll()), (Ok(1), None));
    assert_eq!(latch.count_down_blocking(), Ok(0));
    assert_eq!(waiter.finish(), "true");

    site.assert_java_wakes_rust(
        |name| java.expect(&format!("latch {name} set 1"), "true"),
        |client, name| client.latch(name).wait_blocking(Wait::up_to(PATIENCE)).unwrap(),
        |name, ()| java.expect(&format!("latch {name} count-down"), "ok"),
    );
}
