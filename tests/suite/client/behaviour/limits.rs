//! Holding a lock for at least, and for at most, a given time.

use leasehold::{Error, Lease, Loss, Wait};

use super::site::{BRISK, LONG, SHORT, Site};

pub async fn an_early_release_leaves_the_lock_taken_for_the_minimum_hold_time(site: Site) {
    site.each_kind(async |it| {
        let least = LONG / 10;
        it.lock.clone().hold_at_least(least).run(Wait::NONE, async |_| ()).await.unwrap();
        it.assert_held().await;
        // The lease was longer, and has been cut.
        let left = it.lock.info().await.unwrap().unwrap().time_left.unwrap();
        assert!(left > least / 2 && left <= least, "{left:?}");
        it.lock.force_release().await.unwrap();

        drop(it.lock.clone().hold_at_least(SHORT).acquire(Wait::NONE).await.unwrap());
        it.rival.acquire(Wait::up_to(LONG / 10)).await.unwrap().release().await.unwrap();
    })
    .await;
}

pub async fn a_renewed_lease_ends_at_the_maximum_hold_time(site: Site) {
    site.each_kind(async |it| {
        let lock = it.with(Lease::renewed(BRISK * 2)).hold_at_most(BRISK * 2 + SHORT);
        let guard = lock.acquire(Wait::NONE).await.unwrap();
        guard.extend(LONG).await.unwrap();
        let _successor = it.rival.acquire(Wait::up_to(LONG / 10)).await.unwrap();
        assert!(
            matches!(guard.check(), Err(Error::Lost { cause: Loss::HeldTooLong, .. })),
            "{:?}",
            guard.check()
        );
    })
    .await;
}
