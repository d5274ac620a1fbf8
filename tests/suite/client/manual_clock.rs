//! Exact timings, on a clock that only the test moves. A future that is polled once and is not ready
//! has done all that it can until the clock moves.

use std::pin::pin;
use std::time::Duration;

use futures_util::FutureExt;
use leasehold::{Client, ClientOptions, Error, Lease, Loss, Server, Wait};

use super::behaviour::site::{LONG, assert_busy, assert_lost};
use super::number;

const MILLISECOND: Duration = Duration::from_millis(1);
const SECOND: Duration = Duration::from_secs(1);

fn frozen() -> Server {
    Server::builder().manual_clock().start().unwrap()
}

/// A client that locks with Lua scripts, as it would on Redis, and not with native locks.
fn scripted(server: &Server) -> Client {
    server.client_with(ClientOptions::new().scripts_only())
}

#[tokio::test]
async fn the_default_lease_is_thirty_seconds_renewed_every_ten() {
    let server = frozen();
    for client in [server.client(), scripted(&server)] {
        let guard = client.lock("a").acquire(Wait::NONE).await.unwrap();
        server.advance(10 * SECOND - MILLISECOND);
        assert_eq!(number(&server, "PTTL a"), 20_001);
        server.advance(MILLISECOND);
        assert_eq!(number(&server, "PTTL a"), 30_000);
        server.advance(3600 * SECOND);
        assert_eq!(number(&server, "PTTL a"), 30_000);
        assert_eq!(guard.release().await, Ok(()));
    }
}

#[tokio::test]
async fn the_deadline_allows_one_percent_and_two_milliseconds_of_drift() {
    let server = frozen();
    let guard = server.client().lock("a").lease(Lease::fixed(10 * SECOND)).acquire(Wait::NONE).await.unwrap();
    assert_eq!(guard.time_left(), Duration::from_millis(10_000 - 100 - 2));
    let mut lost = pin!(guard.lost());
    server.advance(Duration::from_millis(9897));
    assert_eq!(lost.as_mut().now_or_never(), None);
    server.advance(MILLISECOND);
    assert!(
        matches!(lost.now_or_never(), Some(Error::Lost { name, cause: Loss::Expired, .. }) if name == "a")
    );
    assert_eq!(number(&server, "PTTL a"), 102);
}

#[tokio::test]
async fn a_wait_ends_on_time() {
    let server = frozen();
    let _guard = server.client().lock("a").acquire(Wait::NONE).await.unwrap();
    for client in [server.client(), scripted(&server)] {
        let lock = client.lock("a");
        let mut waiter = pin!(lock.acquire(Wait::up_to(2500 * MILLISECOND)));
        for step in [2499 * MILLISECOND, MILLISECOND] {
            assert!(waiter.as_mut().now_or_never().is_none());
            server.advance(step);
        }
        assert_busy(waiter.now_or_never().unwrap());
    }
}

#[tokio::test]
async fn a_scripted_waiter_sleeps_until_the_lease_ends() {
    let server = frozen();
    let lock = scripted(&server).lock("a").lease(Lease::fixed(400 * MILLISECOND));
    let _guard = lock.acquire(Wait::NONE).await.unwrap();
    let mut waiter = pin!(lock.acquire(Wait::FOREVER));
    assert!(waiter.as_mut().now_or_never().is_none());
    server.advance(400 * MILLISECOND);
    assert!(waiter.now_or_never().unwrap().is_ok());
}

#[tokio::test]
async fn a_release_wakes_a_waiter_with_no_time_passing() {
    let server = frozen();
    let client = scripted(&server);
    client.leased_semaphore("permits").init(1).await.unwrap();
    let locks = [
        server.client().lock("native"),
        client.lock("scripted"),
        client.fair_lock("fair"),
        client.write_lock("write").into(),
        client.leased_semaphore("permits").permits(1),
    ];
    for lock in locks {
        let guard = lock.acquire(Wait::NONE).await.unwrap();
        let mut waiter = pin!(lock.acquire(Wait::FOREVER));
        assert!(waiter.as_mut().now_or_never().is_none());
        guard.release().await.unwrap();
        assert!(tokio::time::timeout(LONG / 10, waiter).await.unwrap().is_ok(), "{lock:?}");
    }
}

#[tokio::test]
async fn a_lost_wake_up_costs_a_second() {
    // Like Redis, a server that broadcasts releases wakes nobody when a lock is deleted.
    let server = Server::builder().manual_clock().broadcast_releases().start().unwrap();
    let lock = scripted(&server).lock("a").lease(Lease::fixed(LONG));
    let _guard = lock.acquire(Wait::NONE).await.unwrap();
    let mut waiter = pin!(lock.acquire(Wait::FOREVER));
    assert!(waiter.as_mut().now_or_never().is_none());
    server.call(["DEL", "a"]);
    server.advance(SECOND - MILLISECOND);
    assert!(waiter.as_mut().now_or_never().is_none());
    server.advance(MILLISECOND);
    assert!(waiter.now_or_never().unwrap().is_ok());
}

#[tokio::test]
async fn a_native_queue_keeps_its_order_through_a_long_wait() {
    let server = frozen();
    let locks: Vec<_> = (0..3).map(|_| server.client().lock("a").fenced()).collect();
    let mut guard = locks[0].acquire(Wait::NONE).await.unwrap();
    let mut waiters: Vec<_> = locks.iter().map(|lock| Box::pin(lock.acquire(Wait::FOREVER))).collect();
    assert!(waiters.iter_mut().all(|waiter| waiter.now_or_never().is_none()));
    server.advance(60 * SECOND);
    // Each waiter repeats its request when it is polled. Here they do so in reverse order.
    assert!(waiters.iter_mut().rev().all(|waiter| waiter.now_or_never().is_none()));
    for (waiter, token) in waiters.into_iter().zip(2..) {
        guard.release().await.unwrap();
        guard = waiter.await.unwrap();
        assert_eq!(guard.token(), token);
    }
}

#[tokio::test]
async fn a_grant_that_lay_unread_is_renewed_or_asked_for_again() {
    let server = frozen();
    let lock = server.client().lock("a").lease(Lease::fixed(3 * SECOND));
    for unread in [2 * SECOND, 4 * SECOND] {
        let guard = lock.acquire(Wait::NONE).await.unwrap();
        let mut waiter = pin!(lock.acquire(Wait::FOREVER));
        assert!(waiter.as_mut().now_or_never().is_none());
        guard.release().await.unwrap();
        server.advance(unread);
        let guard = waiter.await.unwrap();
        // The client allows for 32 ms of drift: one percent, and two milliseconds.
        assert_eq!((number(&server, "PTTL a"), guard.time_left()), (3000, Duration::from_millis(2968)));
    }
}

#[tokio::test]
async fn a_native_holder_hears_of_a_loss_at_once() {
    let server = frozen();
    let guard = server.client().lock("a").acquire(Wait::NONE).await.unwrap();
    server.call(["DEL", "a"]);
    assert!(matches!(guard.lost().await, Error::Lost { name, cause: Loss::Revoked, .. } if name == "a"));
}

#[tokio::test]
async fn a_reader_reasserts_a_long_lease_that_redisson_cut_short() {
    let server = frozen();
    let guard = server.client().read_lock("a").lease(Lease::fixed(LONG)).acquire(Wait::NONE).await.unwrap();
    server.call(["PEXPIRE", "a", "30000"]);
    server.advance(10 * SECOND);
    assert_eq!(number(&server, "PTTL a"), 590_000);
    server.advance(589 * SECOND);
    assert_eq!((guard.check(), number(&server, "PTTL a")), (Ok(()), 1000));
    server.advance(SECOND);
    assert_lost(guard.check());
    assert_eq!(number(&server, "DBSIZE"), 0);
}

#[tokio::test]
async fn a_dead_fair_waiter_is_passed_over_after_eight_seconds() {
    let server = frozen();
    let lock = server.client().fair_lock("a");
    let guard = lock.acquire(Wait::NONE).await.unwrap();
    let mut dead: Vec<_> = (0..50).map(|_| Box::pin(lock.acquire(Wait::FOREVER))).collect();
    assert!(dead.iter_mut().all(|waiter| waiter.now_or_never().is_none()));
    guard.release().await.unwrap();
    server.advance(8 * SECOND - MILLISECOND);
    assert_busy(lock.acquire(Wait::NONE).await);
    server.advance(MILLISECOND);
    assert!(lock.acquire(Wait::NONE).await.is_ok());
}

#[tokio::test]
async fn a_multi_lock_that_loses_a_member_starts_again_under_a_new_owner() {
    let server = frozen();
    let client = server.client();
    let blocker = client.lock("b").acquire(Wait::NONE).await.unwrap();
    let lock = leasehold::Lock::all([client.lock("a"), server.client().lock("b"), server.client().lock("a")]);
    let mut waiter = pin!(lock.acquire(Wait::FOREVER));
    assert!(waiter.as_mut().now_or_never().is_none());
    let first_round = client.lock("a").info().await.unwrap().unwrap().holders;
    server.call(["DEL", "a"]);
    server.advance(SECOND);
    assert!(waiter.as_mut().now_or_never().is_none());
    blocker.release().await.unwrap();
    let guard = waiter.await.unwrap();
    assert_ne!(first_round, [guard.owner()]);
    assert_eq!(guard.release().await, Ok(()));
}

#[tokio::test]
async fn a_seed_repeats_owners_between_runs_but_not_between_clients() {
    let owners = async |seed| {
        let server = frozen();
        let owner = async |name| {
            let lock = server.client_with(ClientOptions::new().seed(seed)).lock(name);
            lock.acquire(Wait::NONE).await.unwrap().owner().to_owned()
        };
        [owner("a").await, owner("b").await]
    };
    let [first, second] = owners(7).await;
    assert_ne!(first, second);
    assert_ne!(owners(8).await[0], first);
    assert_eq!(owners(7).await, [first, second]);
}

#[tokio::test]
async fn a_stopped_server_is_an_outage_even_on_a_frozen_clock() {
    let server = frozen();
    let (lock, write) = (server.client().lock("a"), server.client().write_lock("a"));
    let guard = lock.acquire(Wait::NONE).await.unwrap();
    let mut waiters = pin!(async { tokio::join!(lock.acquire(Wait::FOREVER), write.acquire(Wait::FOREVER)) });
    assert!(waiters.as_mut().now_or_never().is_none());
    drop(server);
    let outcomes = waiters.await;
    assert!(
        matches!(outcomes, (Err(Error::Unavailable { .. }), Err(Error::Unavailable { .. }))),
        "{outcomes:?}"
    );
    assert!(matches!(guard.release().await, Err(Error::Unavailable { .. })));
}

#[tokio::test]
async fn the_limits_on_a_hold_are_counted_from_the_grant() {
    let server = frozen();
    let lock = server.client().lock("a").hold_at_least(60 * SECOND).hold_at_most(100 * SECOND);
    for (held_s, ttl_after_release) in [(1, 59_000), (45, 15_000), (60, -2)] {
        let guard = lock.acquire(Wait::NONE).await.unwrap();
        assert_eq!(number(&server, "PTTL a"), 60_000, "a crash must not free it sooner");
        server.advance(held_s * SECOND);
        assert_eq!((guard.release().await, number(&server, "PTTL a")), (Ok(()), ttl_after_release));
        server.advance(60 * SECOND);
    }
    let guard = lock.acquire(Wait::NONE).await.unwrap();
    server.advance(99 * SECOND);
    assert_eq!((guard.check(), number(&server, "PTTL a")), (Ok(()), 1000));
    server.advance(SECOND);
    assert!(matches!(guard.check(), Err(Error::Lost { cause: Loss::HeldTooLong, .. })));
}

#[tokio::test]
async fn hold_at_least_does_not_count_as_an_expiry_and_can_be_cancelled() {
    let sandbox = Server::builder().manual_clock().start_sandbox().unwrap();
    let lock = sandbox.client().lock("a").hold_at_least(60 * SECOND);
    lock.run(Wait::NONE, async |_| ()).await.unwrap();
    assert_eq!(number(&sandbox, "PTTL a"), 60_000);
    sandbox.advance(60 * SECOND);
    assert!(format!("{:?}", sandbox.call(["INFO", "locks"])).contains("locks_expired_while_held:0"));

    lock.run(Wait::NONE, async |guard| guard.cancel_hold_at_least()).await.unwrap();
    assert_eq!(number(&sandbox, "EXISTS a"), 0);
    assert_eq!((sandbox.findings(), sandbox.hints()), (vec![], vec![]));
}

#[tokio::test]
async fn the_client_and_the_server_have_the_same_longest_lease() {
    let server = frozen();
    let longest = 366 * 24 * 3600 * SECOND;
    let acquire = |term| server.client().lock("a").lease(Lease::fixed(term)).acquire(Wait::NONE);
    assert!(matches!(acquire(longest + MILLISECOND).await, Err(Error::InvalidLease(_))));
    let too_long = (longest + MILLISECOND).as_millis().to_string();
    let refusal = server.call(["LOCK.ACQUIRE", "a", "ann", "LEASE", &too_long]);
    assert!(matches!(refusal, leasehold::Frame::SimpleError { .. }));
    assert!(acquire(longest).await.is_ok());
}
