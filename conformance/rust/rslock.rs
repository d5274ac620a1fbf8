//! rslock's Redlock over the servers in `REDIS_URLS`. `conformance/run rust` starts this binary.

use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use rslock::{Lock, LockError, LockManager};

const SHORT: Duration = Duration::from_secs(1);
const PATIENCE: Duration = Duration::from_secs(45);
const LONG: Duration = Duration::from_secs(600);

fn manager() -> LockManager {
    LockManager::new(std::env::var("REDIS_URLS").expect("conformance/run sets it").split(',').collect())
}

async fn wait_for(manager: &LockManager, name: &str, lease: Duration) -> Lock {
    let waiting = tokio::time::timeout(PATIENCE, async {
        // Every error is retried, since on a busy machine an attempt can also fail for being too slow.
        loop {
            if let Ok(lock) = manager.lock(name, lease).await {
                return lock;
            }
        }
    });
    waiting.await.expect("the lock never came free")
}

async fn is_busy(name: &str) -> bool {
    matches!(manager().lock(name, LONG).await, Err(LockError::Unavailable))
}

#[tokio::test]
async fn a_held_lock_keeps_others_out_until_it_is_released() {
    let mine = manager();
    let held = wait_for(&mine, "held", LONG).await;
    assert!(is_busy("held").await);
    mine.unlock(&held).await;
    wait_for(&manager(), "held", LONG).await;
}

#[tokio::test]
async fn extending_replaces_the_lease() {
    let mine = manager();
    let held = wait_for(&mine, "extended", LONG).await;
    let start = Instant::now();
    mine.extend(&held, 5 * SHORT).await.unwrap();
    wait_for(&manager(), "extended", LONG).await;
    assert!(start.elapsed() > 4 * SHORT);
}

#[tokio::test]
async fn an_expired_lock_goes_to_another_and_a_late_release_does_not_free_it() {
    let (mine, start) = (manager(), Instant::now());
    let expired = wait_for(&mine, "expired", SHORT).await;
    wait_for(&manager(), "expired", LONG).await;
    assert!(start.elapsed() > SHORT - Duration::from_millis(20));
    mine.unlock(&expired).await;
    assert!(is_busy("expired").await);
}

#[tokio::test]
async fn contenders_never_overlap() {
    let inside = AtomicBool::new(false);
    let contend = async || {
        let manager = manager();
        for _ in 0..5 {
            let held = wait_for(&manager, "contended", LONG).await;
            assert!(!inside.swap(true, Ordering::SeqCst), "two holders at once");
            tokio::time::sleep(Duration::from_millis(2)).await;
            inside.store(false, Ordering::SeqCst);
            manager.unlock(&held).await;
        }
    };
    tokio::join!(contend(), contend(), contend());
}
