//! Waiting for a lock that someone holds.

use std::cell::Cell;
use std::pin::pin;
use std::time::{Duration, Instant};

use futures_util::future::join_all;
use leasehold::{Lease, Wait};

use super::site::{BRISK, Kind, SHORT, Site, assert_busy, while_pending};

const MOMENT: Duration = Duration::from_millis(100);

pub async fn a_release_wakes_a_waiter(site: Site) {
    site.each_kind(async |it| {
        let guard = it.lock.acquire(Wait::NONE).await.unwrap();
        let mut waiter = pin!(it.rival.acquire(Wait::FOREVER));
        assert_busy(while_pending(&mut waiter, it.rival.acquire(Wait::up_to(MOMENT))).await);
        guard.release().await.unwrap();
        waiter.await.unwrap().release().await.unwrap();
        it.assert_free().await;
    })
    .await;
}

pub async fn a_wait_that_runs_out_is_busy_and_leaves_nothing(site: Site) {
    site.each_kind(async |it| {
        let guard = it.lock.acquire(Wait::NONE).await.unwrap();
        let began = Instant::now();
        join_all((0..3).map(|_| it.rival.acquire(Wait::up_to(MOMENT))))
            .await
            .into_iter()
            .for_each(assert_busy);
        assert!(began.elapsed() >= MOMENT);
        guard.release().await.unwrap();
        it.assert_free().await;
    })
    .await;
}

pub async fn a_long_wait_yields_a_whole_lease(site: Site) {
    site.each_kind(async |it| {
        let _expiring =
            it.rival.clone().lease(Lease::fixed(BRISK + SHORT)).acquire(Wait::NONE).await.unwrap();
        let guard = it.with(Lease::fixed(BRISK)).acquire(Wait::FOREVER).await.unwrap();
        assert!(guard.time_left() > BRISK / 3, "{guard:?}");
    })
    .await;
}

pub async fn contenders_never_overlap(site: Site) {
    site.each_kind(async |it| {
        let (inside, entries) = (Cell::new(false), Cell::new(0));
        // Readers may overlap, so for a read lock all contenders but one are writers (`it.rival`).
        let other = if it.kind == Kind::Read { &it.rival } else { &it.lock };
        let contenders = [&it.rival, other, &it.rival, other, &it.rival, &it.lock].map(async |lock| {
            for _ in 0..10 {
                let guard = lock.acquire(Wait::FOREVER).await.unwrap();
                assert!(!inside.replace(true), "two holders");
                // Lets the other contenders run while this one is inside.
                it.site.call::<()>("PING").await;
                entries.set(entries.get() + 1);
                inside.set(false);
                guard.release().await.unwrap();
            }
        });
        join_all(contenders).await;
        assert_eq!(entries.get(), 60);
        it.assert_free().await;
    })
    .await;
}
