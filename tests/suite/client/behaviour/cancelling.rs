//! Dropping an acquire before it has finished.

use std::cell::Cell;
use std::future::poll_fn;
use std::pin::pin;
use std::task::Poll;
use std::time::Duration;

use futures_util::future::join_all;
use leasehold::Wait;

use super::site::{Site, assert_busy, eventually, while_pending};

pub async fn a_cancelled_waiter_is_passed_over(site: Site) {
    site.each_kind(async |it| {
        let guard = it.lock.acquire(Wait::NONE).await.unwrap();
        let short_wait = it.rival.acquire(Wait::up_to(Duration::from_millis(100)));
        assert_busy(while_pending(it.rival.acquire(Wait::FOREVER), short_wait).await);
        it.flush().await;
        guard.release().await.unwrap();
        it.assert_free().await;
    })
    .await;
}

/// Polls `work` up to `turns` times, yielding to the runtime after each poll, and drops it if it has not
/// finished. The last yield lets a reply arrive that is never read.
async fn cut_short<T>(turns: u32, work: impl Future<Output = T>) -> Option<T> {
    let mut work = pin!(work);
    for _ in 0..turns {
        if let Poll::Ready(output) = poll_fn(|context| Poll::Ready(work.as_mut().poll(context))).await {
            return Some(output);
        }
        tokio::task::yield_now().await;
    }
    None
}

pub async fn acquires_cancelled_at_random_leave_nothing(site: Site) {
    const MIN_CANCELLED: u32 = 400;
    site.each_kind(async |it| {
        let (cancelled, won) = (Cell::new(0), Cell::new(0));
        let contenders =
            [&it.lock, &it.rival, &it.lock, &it.rival].into_iter().zip(1..).map(async |(lock, seed)| {
                let mut random = fastrand::Rng::with_seed(seed);
                // From 1 to 35, and usually few.
                let mut turns = || 1 << random.u32(0..6) | random.u32(0..4);
                while cancelled.get() < MIN_CANCELLED || won.get() < 3 {
                    // Once enough are cancelled, acquires run to the end, so a slow machine sees grants too.
                    let patience = if cancelled.get() < MIN_CANCELLED { turns() } else { u32::MAX };
                    let Some(guard) = cut_short(patience, lock.acquire(Wait::FOREVER)).await else {
                        cancelled.set(cancelled.get() + 1);
                        continue;
                    };
                    won.set(won.get() + 1);
                    // Holds the lock for a few turns, and then may cancel the release too.
                    cut_short(turns(), std::future::pending::<()>()).await;
                    cut_short(turns() - 1, guard.unwrap().release()).await.transpose().unwrap();
                }
            });
        join_all(contenders).await;
        it.assert_free().await;
    })
    .await;

    let client = site.client().await;
    let semaphore = client.semaphore("count");
    semaphore.init(2).await.unwrap();
    let mut random = fastrand::Rng::with_seed(5);
    for _ in 0..MIN_CANCELLED {
        cut_short(random.u32(1..8), semaphore.acquire(random.u32(1..4), Wait::FOREVER)).await;
    }
    client.flush().await;
    assert_eq!(semaphore.available().await, Ok(2));
    // The pattern matches a fair lock's `redisson_lock_queue` and `redisson_lock_timeout` keys.
    assert_eq!(
        site.call::<Vec<String>>("KEYS redisson_lock_[qt][ui]*").await,
        [""; 0],
        "a fair waiter is left"
    );
    eventually(async || site.call::<Vec<String>>("PUBSUB CHANNELS").await.is_empty()).await;
}
