//! Five ways in which locks go wrong in production. Each test shows the failure, and then the remedy.
//!
//! `java::lock` and `java::unlock` imitate Redisson's scripts. `lock` replies "nil" if it acquires, and
//! otherwise with the holder's TTL. conformance/live/sandbox.rs repeats the last two tests with real
//! Redisson.

use std::pin::pin;

use futures_util::FutureExt;
use leasehold::{ClientOptions, Error, EventKind, Fault, Lease, Redlock, Wait};

use super::*;

/// Every release wakes every waiter and the quickest wins, so a timed wait can end with nothing.
#[tokio::test]
async fn timed_wait() {
    let sandbox = frozen();
    let (mut pool, mut subscriptions) = (Peer::in_process(&sandbox), Peer::socket(&sandbox));
    let (patient, quick) = (redisson(1, 1), redisson(2, 1));
    pool.expect(&java::lock(&quick), "nil");
    subscriptions.call(java::SUBSCRIBE);
    for _ in 0..5 {
        sandbox.advance(SECOND);
        pool.expect(&java::unlock(&quick), "0");
        assert_eq!(subscriptions.read(), "[message redisson_lock__channel:{job} 0]");
        pool.expect(&java::lock(&quick), "nil");
        pool.expect(&java::lock(&patient), "30000");
    }

    // The server's queue hands the lock to whoever came first, before anyone else can ask.
    let sandbox = frozen();
    let (patient, quick) = (sandbox.client().lock("job"), sandbox.client().lock("job"));
    let guard = quick.acquire(Wait::NONE).await.unwrap();
    let mut waiter = pin!(patient.acquire(Wait::up_to(5 * SECOND)));
    assert!(waiter.as_mut().now_or_never().is_none());
    guard.release().await.unwrap();
    assert!(matches!(quick.acquire(Wait::NONE).await, Err(Error::Busy { .. })));
    waiter.await.unwrap().release().await.unwrap();
}

/// The 5 seconds that were meant as a wait became a lease, and `finally` unlocks whatever is there.
#[tokio::test]
async fn wait_or_lease() {
    let sandbox = frozen();
    let (mut ann, mut bob) = (Peer::named(&sandbox, "ann"), Peer::named(&sandbox, "bob"));
    ann.expect("SET job ann-host:4101 NX EX 5", "OK");
    sandbox.advance(8 * SECOND);
    bob.expect("SET job bob-host:4102 NX EX 5", "OK");
    ann.expect("DEL job", "1");
    assert_eq!(found(&sandbox), ["expired-while-held", "foreign-release"]);

    // A wait is not a lease, the default lease is renewed, and the loser has no guard to release.
    sandbox.reset();
    let lock = sandbox.client().lock("job");
    let guard = lock.acquire(Wait::up_to(5 * SECOND)).await.unwrap();
    sandbox.advance(3600 * SECOND);
    assert!(matches!(lock.acquire(Wait::NONE).await, Err(Error::Busy { .. })));
    guard.release().await.unwrap();
    assert_eq!(sandbox.findings(), []);
}

/// The lock's value is the time at which its lease ends. Two clients see that this deadline has passed, and
/// both send `GETSET`. The loser overwrites the winner's new deadline, so the key is never deleted.
#[tokio::test]
async fn deadline_lock() {
    let sandbox = frozen();
    let (mut winner, mut loser) = (Peer::named(&sandbox, "winner"), Peer::named(&sandbox, "loser"));
    // The reply is `[seconds microseconds]`, and the seconds have ten digits.
    let now_ms = winner.call("TIME")[1..11].parse::<u64>().unwrap() * 1000;
    let [stale, winning, losing] = [5000, 70_000, 70_001].map(|ms| (now_ms + ms).to_string());
    Peer::in_process(&sandbox).expect(&format!("SETNX pay {stale}"), "1");
    sandbox.advance(10 * SECOND);
    winner.expect("GET pay", &stale);
    loser.expect("GET pay", &stale);
    winner.expect(&format!("GETSET pay {winning}"), &stale);
    loser.expect(&format!("GETSET pay {losing}"), &winning);
    // The winner's unlock finds a deadline that is not its own, and so deletes nothing.
    winner.expect("GET pay", &losing);
    assert_eq!(found(&sandbox), ["foreign-release"]);

    // Our deadline lock stores the same kind of value, but takes over a stale lock atomically and sets a TTL.
    sandbox.reset();
    Peer::in_process(&sandbox).expect(&format!("SET pay {stale} NX EX 3600"), "OK");
    sandbox.advance(LONG);
    let lock = sandbox.client().deadline_lock("pay").lease(Lease::fixed(LONG));
    let guard = lock.acquire(Wait::NONE).await.unwrap();
    assert!(matches!(lock.acquire(Wait::NONE).await, Err(Error::Busy { .. })));
    loser.expect(&format!("SETNX pay {losing}"), "0");
    guard.release().await.unwrap();
    loser.expect("DBSIZE", "0");
    assert_eq!(sandbox.findings(), []);
}

/// A proxy drops what scripts publish, so a waiter that relies on the message sleeps until the lease ends.
#[tokio::test]
async fn lost_wake_up() {
    let sandbox = frozen();
    let proxy = sandbox.inject(Fault::drop_script_publish());
    let (mut pool, mut subscriptions) = (Peer::in_process(&sandbox), Peer::in_process(&sandbox));
    let (holder, sleeper) = (redisson(1, 1), redisson(2, 1));
    pool.expect(&java::lock(&holder), "nil");
    pool.expect(&java::lock(&sleeper), "30000");
    subscriptions.call(java::SUBSCRIBE);
    pool.expect(&java::unlock(&holder), "0");
    sandbox.advance(30 * SECOND);
    subscriptions.call(java::UNSUBSCRIBE);
    assert_eq!(found(&sandbox), ["slept-past-release"]);

    // Our client tries again within a second, even when it uses scripts instead of the native commands.
    pool.expect(&java::lock(&holder), "nil");
    let lock = sandbox.client_with(ClientOptions::new().scripts_only()).lock("job");
    let mut waiter = pin!(lock.acquire(Wait::FOREVER));
    assert!(waiter.as_mut().now_or_never().is_none());
    pool.expect(&java::unlock(&holder), "0");
    sandbox.advance(SECOND);
    waiter.now_or_never().unwrap().unwrap().release().await.unwrap();
    assert_eq!((proxy.hits(), found(&sandbox)), (3, vec!["slept-past-release"]));
}

/// The promoted replica has not heard of the lock, and gives it to a second holder.
#[tokio::test]
async fn failover() {
    let nodes = [(); 3].map(|()| frozen());
    let (ann, bob) = (nodes[0].client(), nodes[0].client());
    let first = ann.lock("job").acquire(Wait::NONE).await.unwrap();
    // Ann would notice as soon as she had reconnected, so her check is held up.
    let slow_check = nodes[0].inject(Fault::delay(Duration::from_secs(1)).command("LOCK.RENEW"));
    nodes[0].failover();
    let second = bob.lock("job").acquire(Wait::NONE).await.unwrap();
    assert_eq!((first.check(), second.check()), (Ok(()), Ok(())));
    assert_eq!(nodes[0].history().kinds(), [EventKind::Acquired, EventKind::Lost, EventKind::Acquired]);
    drop(slow_check);

    // A majority of independent servers outvotes the one that forgot.
    let redlock = Redlock::connect(nodes.iter().map(|node| node.url())).await.unwrap();
    let guard = redlock.lock("safe").acquire(Wait::NONE).await.unwrap();
    while nodes.iter().any(|node| node.history_of("safe").events.is_empty()) {
        tokio::task::yield_now().await;
    }
    nodes[0].failover();
    assert!(matches!(redlock.lock("safe").acquire(Wait::NONE).await, Err(Error::Busy { .. })));
    guard.release().await.unwrap();
}
