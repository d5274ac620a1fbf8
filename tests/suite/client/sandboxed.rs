//! Faults that only the server itself can stage, on a clock that only the test moves.

use std::pin::pin;
use std::time::Duration;

use futures_util::FutureExt;
use leasehold::{Client, ClientOptions, Error, Fault, Lease, Loss, Sandbox, Server, Wait};

use super::behaviour::site::{LONG, assert_busy, assert_lost, eventually, while_pending};
use super::number;

const SECOND: Duration = Duration::from_secs(1);

fn frozen() -> Sandbox {
    Server::builder().manual_clock().start_sandbox().unwrap()
}

#[tokio::test]
async fn an_in_process_request_whose_reply_is_lost_takes_effect_once() {
    let sandbox = frozen();
    let lock = sandbox.client().lock("a").fenced();
    let faults = ["LOCK.ACQUIRE", "LOCK.RELEASE"]
        .map(|name| sandbox.inject(Fault::drop_reply().command(name).times(1)));
    let guard = lock.acquire(Wait::NONE).await.unwrap();
    assert_eq!(guard.token(), 1);
    assert_eq!(guard.release().await, Ok(()));
    assert_eq!(faults.each_ref().map(|fault| fault.hits()), [1, 1]);
    assert_eq!(number(&sandbox, "EXISTS a"), 0);
}

#[tokio::test]
async fn a_resent_release_is_no_success_for_a_guard_that_had_expired() {
    let sandbox = frozen();
    let guard = sandbox.client().lock("a").lease(Lease::fixed(SECOND)).acquire(Wait::NONE).await.unwrap();
    sandbox.advance(SECOND);
    let fault = sandbox.inject(Fault::drop_reply().command("LOCK.RELEASE").times(1));
    assert_lost(guard.release().await);
    assert_eq!(fault.hits(), 1);
}

#[tokio::test]
async fn a_grant_that_nobody_wants_is_released() {
    let sandbox = frozen();
    let lock = sandbox.client().lock("a");
    let guard = lock.acquire(Wait::NONE).await.unwrap();
    let other = sandbox.client();
    let refusal = sandbox.inject(Fault::error("ERR not now").command("LOCK.RELEASE").times(1));
    // This waiter queues and is dropped at once. The fault refuses the release that would withdraw it.
    assert!(other.lock("a").acquire(Wait::FOREVER).now_or_never().is_none());
    other.flush().await;
    assert_eq!(refusal.hits(), 1);

    // The cancelled waiter is still queued, so it gets the lock. The clock stands still, so its lease cannot
    // end, and the lock becomes free only if the client releases that grant.
    guard.release().await.unwrap();
    assert!(tokio::time::timeout(LONG / 10, lock.acquire(Wait::FOREVER)).await.unwrap().is_ok());
}

#[tokio::test]
async fn a_waiter_that_is_not_told_of_its_grant_asks_again() {
    let sandbox = frozen();
    let lock = sandbox.client().lock("a").fenced();
    let guard = lock.acquire(Wait::NONE).await.unwrap();
    let mut waiter = pin!(lock.acquire(Wait::FOREVER));
    assert!(waiter.as_mut().now_or_never().is_none());
    let _silence = sandbox.inject(Fault::drop_notify());
    guard.release().await.unwrap();
    assert!(waiter.as_mut().now_or_never().is_none());
    sandbox.advance(5 * SECOND);
    assert_eq!(waiter.now_or_never().unwrap().unwrap().token(), 2);
}

#[tokio::test]
async fn a_fair_waiter_whose_grant_has_gone_is_woken_by_the_next_release() {
    let sandbox = frozen();
    let rival = sandbox.client().fair_lock("a");
    let guard = rival.acquire(Wait::NONE).await.unwrap();
    let lock = sandbox.client().fair_lock("a").lease(Lease::fixed(SECOND));
    let mut waiter = pin!(lock.acquire(Wait::FOREVER));
    assert!(waiter.as_mut().now_or_never().is_none());
    guard.release().await.unwrap();

    // The reply that grants the lock is so late that the waiter must renew the lease before using it. The
    // key is deleted before that renewal, so the waiter has to queue again.
    let slow = sandbox.inject(Fault::delay(SECOND / 2).command("EVALSHA").times(1));
    while_pending(&mut waiter, eventually(async || slow.hits() == 1)).await;
    sandbox.advance(SECOND / 2);
    eventually(async || number(&sandbox, "DEL a") == 1).await;
    let guard = rival.acquire(Wait::NONE).await.unwrap();
    let is_queued = async || number(&sandbox, "LLEN redisson_lock_queue:{a}") == 1;
    while_pending(&mut waiter, eventually(is_queued)).await;

    // The clock stands still, so only the release's message can wake the waiter.
    guard.release().await.unwrap();
    assert!(tokio::time::timeout(LONG / 10, waiter).await.unwrap().is_ok());
}

#[tokio::test]
async fn a_renewal_that_fails_is_tried_again_until_the_deadline() {
    let sandbox = frozen();
    let guard = sandbox.client().lock("a").acquire(Wait::NONE).await.unwrap();
    let fault = sandbox.inject(Fault::error("ERR not now").command("LOCK.RENEW"));
    sandbox.advance(28 * SECOND);
    // The first renewal is due after 10 of the lease's 30 seconds, and a failed one is retried every second.
    assert_eq!(fault.hits(), 19);
    drop(fault);
    sandbox.advance(SECOND);
    assert_eq!((guard.check(), number(&sandbox, "PTTL a")), (Ok(()), 30_000));

    let _fault = sandbox.inject(Fault::error("ERR not now").command("LOCK.RENEW"));
    sandbox.advance(30 * SECOND);
    assert!(matches!(guard.check(), Err(Error::Lost { name, cause: Loss::Expired, .. }) if name == "a"));
}

#[tokio::test]
async fn a_holder_keeps_its_lock_through_a_restart_and_hears_of_a_failover() {
    let sandbox = frozen();
    for options in [ClientOptions::new(), ClientOptions::new().scripts_only()] {
        let guard = sandbox.client_with(options).lock("a").acquire(Wait::NONE).await.unwrap();
        sandbox.stop();
        sandbox.advance(15 * SECOND);
        sandbox.restart().unwrap();
        sandbox.advance(60 * SECOND);
        assert_eq!(guard.check(), Ok(()));

        sandbox.failover();
        sandbox.advance(10 * SECOND);
        assert!(matches!(guard.check(), Err(Error::Lost { name, cause: Loss::Revoked, .. }) if name == "a"));
    }
}

#[tokio::test]
async fn work_that_was_done_under_the_lock_is_not_lost_to_a_failed_release() {
    let sandbox = frozen();
    assert_eq!(sandbox.client().lock("a").run(Wait::NONE, async |_| sandbox.stop()).await, Ok(()));
}

#[tokio::test]
async fn after_flushall_a_waiter_asks_again_and_gets_the_lock() {
    let sandbox = frozen();
    let lock = sandbox.client().lock("a");
    let guard = lock.acquire(Wait::NONE).await.unwrap();
    let mut waiter = pin!(lock.acquire(Wait::FOREVER));
    assert!(waiter.as_mut().now_or_never().is_none());
    sandbox.call(["FLUSHALL"]);
    assert!(waiter.await.is_ok());
    eventually(async || guard.check().is_err()).await;
}

#[tokio::test]
async fn correct_use_of_any_kind_gives_the_sandbox_nothing_to_report() {
    let sandbox = Sandbox::start().unwrap().into_cluster();
    let client = Client::connect(sandbox.url()).await.unwrap();
    client.leased_semaphore("h").init(1).await.unwrap();
    let locks = [
        client.lock("a"),
        client.spin_lock("b"),
        client.fair_lock("c"),
        client.write_lock("d").into(),
        client.token_lock("e"),
        client.deadline_lock("f"),
        client.leased_semaphore("h").permits(1),
    ];
    for lock in locks {
        let guard = lock.acquire(Wait::NONE).await.unwrap();
        guard.extend(LONG).await.unwrap();
        assert!(lock.acquire(Wait::FOREVER).now_or_never().is_none());
        assert_busy(lock.acquire(Wait::up_to(SECOND / 50)).await);
        guard.release().await.unwrap();
    }
    client
        .write_lock("g")
        .acquire(Wait::NONE)
        .await
        .unwrap()
        .downgrade()
        .await
        .unwrap()
        .release()
        .await
        .unwrap();
    client.flush().await;
    let findings = sandbox.findings();
    assert!(findings.is_empty(), "{findings:?}");
}

#[tokio::test]
async fn many_concurrent_calls_are_batched_and_give_the_sandbox_nothing_to_report() {
    let sandbox = Sandbox::start().unwrap();
    let proxy = super::behaviour::proxy::Proxy::start(&sandbox.url()).await;
    let client = Client::connect(&proxy.url).await.unwrap();
    for kind in [Client::fair_lock, Client::spin_lock, Client::token_lock, Client::read_lock] {
        let before = proxy.count("eval") + proxy.count("evalsha");
        // Each name is asked for twice, so that batches have refusals among their grants.
        let locks = (0..80).map(|number| kind(&client, format!("job:{}", number % 40)));
        let guards = futures_util::future::join_all(locks.map(|lock| lock.acquire(Wait::NONE))).await;
        drop(guards);
        client.flush().await;
        // Without batches, the 80 acquires and their releases would take at least 120 scripts.
        assert!(proxy.count("eval") + proxy.count("evalsha") - before < 60);
    }
    assert_eq!(sandbox.findings(), []);
}
