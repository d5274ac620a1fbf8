//! Who counts as waiting for a lock, for `SANDBOX.AWAIT` and `Sandbox::await_waiters`.
//!
//! `redisson(process, thread)` is an owner as Redisson spells it.

use leasehold::{Client, ClientOptions, Lock, Wait};

use super::*;

/// How many clients wait for the lock `job` now.
fn waiting(sandbox: &Sandbox) -> usize {
    (1..).take_while(|&count| sandbox.await_waiters_blocking("job", count, Duration::ZERO)).count()
}

#[test]
fn await_answers_once_enough_clients_wait_and_times_out_even_under_a_frozen_clock() {
    for connect in ROUTES {
        let sandbox = frozen();
        let [mut test, mut bob, mut cy] = [(); 3].map(|()| connect(&sandbox));
        test.expect("LOCK.ACQUIRE job ann LEASE 1000", "OK");
        test.expect("SANDBOX.AWAIT job WAITERS 1 TIMEOUT 10", "0");
        test.send("sandbox.await job timeout 60000 waiters 2");
        bob.send("LOCK.ACQUIRE job bob LEASE 1000 WAIT FOREVER");
        cy.send("LOCK.ACQUIRE job cy LEASE 1000 WAIT FOREVER");
        assert_eq!(test.read(), "1");
        test.expect("LOCK.RELEASE job ann", "1");
        assert_eq!(waiting(&sandbox), 1);
    }
}

#[test]
fn a_subscriber_counts_as_soon_as_it_retries_the_lock_and_until_it_unsubscribes() {
    let sandbox = frozen();
    let [mut commands, mut subscriptions] = [(); 2].map(|()| Peer::in_process(&sandbox));
    commands.expect(&java::lock(&redisson(1, 1)), "nil");
    commands.call(&java::lock(&redisson(2, 1)));
    assert_eq!(waiting(&sandbox), 0);
    subscriptions.call(java::SUBSCRIBE);
    // A second thread of that process shares its subscription.
    for thread in [1, 2, 2] {
        commands.call(&java::lock(&redisson(2, thread)));
    }
    sandbox.advance(10 * SECOND);
    assert_eq!(waiting(&sandbox), 2);
    subscriptions.call(java::UNSUBSCRIBE);
    assert_eq!(waiting(&sandbox), 0);
}

#[test]
fn a_subscriber_counts_eventually_even_if_it_never_retries_or_never_tried_the_lock() {
    let sandbox = frozen();
    let mut peers = [(); 3].map(|()| Peer::in_process(&sandbox));
    peers[0].expect(&java::lock(&redisson(1, 1)), "nil");
    peers[0].call(&java::lock(&redisson(2, 1)));
    peers[1..].iter_mut().for_each(|peer| drop(peer.call(java::SUBSCRIBE)));
    assert!(sandbox.await_waiters_blocking("job", 2, LONG));
    drop(peers);
    assert_eq!(waiting(&sandbox), 0);
}

#[tokio::test]
async fn waiters_of_our_client_count_whatever_the_kind_of_lock() {
    let kinds: [fn(&Client) -> Lock; 6] = [
        |client| client.lock("job"),
        |client| client.spin_lock("job"),
        |client| client.fair_lock("job"),
        |client| client.write_lock("job").into(),
        |client| client.token_lock("job"),
        |client| client.deadline_lock("job"),
    ];
    for kind in kinds {
        let sandbox = frozen();
        let lock = || kind(&sandbox.client_with(ClientOptions::new().scripts_only()));
        let _guard = lock().acquire(Wait::NONE).await.unwrap();
        for lock in [lock(), lock()] {
            tokio::spawn(async move { lock.acquire(Wait::FOREVER).await.map(drop) });
        }
        assert!(sandbox.await_waiters("job", 2, 5 * SECOND).await, "{:?}\n{}", lock(), sandbox.history());
        assert_eq!(waiting(&sandbox), 2);
    }
}

#[tokio::test]
async fn each_call_of_a_batch_is_attributed_to_its_own_owner() {
    let sandbox = frozen();
    let client = ClientOptions::new().scripts_only().connect(sandbox.url()).await.unwrap();
    let take = async |name| client.token_lock(name).acquire(Wait::NONE).await;
    let _guards =
        [client.token_lock("a").acquire(Wait::NONE).await, client.token_lock("b").acquire(Wait::NONE).await];
    let refusals = futures_util::future::join_all(["a", "b", "a"].map(&take)).await;
    assert!(refusals.iter().all(Result::is_err));
    let events = &sandbox.history().events[2..];
    let mut refused: Vec<_> = events.iter().map(|event| (event.kind.name(), &*event.key)).collect();
    refused.sort_unstable();
    assert_eq!(refused, ["a", "a", "b"].map(|key| ("refused", key)));
    assert_eq!(events.iter().map(|event| &event.owner).collect::<std::collections::HashSet<_>>().len(), 3);
}

#[test]
fn a_bad_await_is_shown_the_right_form() {
    let sandbox = frozen();
    let mut peer = Peer::socket(&sandbox);
    for bad in [
        "",
        "job",
        "job WAITERS 1",
        "job WAITERS -1 TIMEOUT 1",
        "job WAITERS 1 WAITERS 1",
        "job WAITERS 1 TIMEOUT 5s",
    ] {
        assert!(
            peer.call(&format!("SANDBOX.AWAIT {bad}")).contains("SANDBOX.AWAIT key WAITERS n TIMEOUT ms"),
            "{bad}"
        );
    }
}
