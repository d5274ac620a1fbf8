//! Holding, renewing, losing and releasing.
//!
//! `each_kind` runs its closure for every kind of lock. There, `it.lock` and `it.rival` are the same lock as
//! two clients see it, and `it.with(lease)` is `it.lock` with another lease.

use std::collections::BTreeSet;
use std::time::Duration;

use leasehold::{Error, Lease, Lock, Loss, Wait};

use super::site::{BRISK, Kind, LONG, SHORT, Site, assert_busy, assert_lost};

pub async fn a_held_lock_is_busy_until_it_is_released(site: Site) {
    site.each_kind(async |it| {
        let guard = it.lock.acquire(Wait::NONE).await.unwrap();
        assert!(matches!(it.rival.acquire(Wait::NONE).await.unwrap_err(), Error::Busy { name, .. } if name == it.name));
        assert_eq!(guard.release().await, Ok(()));
        it.assert_free().await;
    })
    .await;
}

pub async fn two_tasks_on_one_thread_exclude_each_other(site: Site) {
    site.each_kind(async |it| {
        let first = it.rival.acquire(Wait::NONE).await.unwrap();
        assert_busy(it.rival.acquire(Wait::NONE).await);
        let first_owner = first.owner().to_owned();
        first.release().await.unwrap();
        assert_ne!(it.rival.acquire(Wait::NONE).await.unwrap().owner(), first_owner);
    })
    .await;
}

pub async fn a_dropped_guard_releases(site: Site) {
    site.each_kind(async |it| {
        drop(it.rival.acquire(Wait::NONE).await.unwrap());
        // No flush is needed, because the drop has already queued its release ahead of this request.
        let guard = it.rival.acquire(Wait::NONE).await.unwrap();
        std::thread::spawn(move || drop(guard)).join().unwrap();
        it.assert_free().await;
    })
    .await;
}

pub async fn every_call_can_move_to_another_task(site: Site) {
    let (options, urls, client) = (site.options(), site.urls(), site.client().await);
    let task = tokio::spawn(async move {
        options.clone().connect(&urls[0]).await?;
        let redlock = options.connect_redlock(urls).await?;
        let lock = Lock::all([client.lock("a"), redlock.lock("b")]).lease(Lease::renewed(BRISK));
        lock.run(Wait::NONE, async |held| held.renewed().await.and(held.extend(LONG).await)).await??;
        lock.force_release().await?;
        client.write_lock("a").acquire(Wait::NONE).await?.downgrade().await?.release().await?;
        client.semaphore("c").add(1).await?;
        client.semaphore("c").acquire(1, Wait::NONE).await?.release().await?;
        client.latch("d").wait(Wait::NONE).await?;
        client.flush().await;
        lock.is_locked().await
    });
    assert_eq!(task.await.unwrap(), Ok(false));
}

pub async fn a_reentered_lock_is_held_until_its_last_guard_goes(site: Site) {
    site.each_kind(async |it| {
        let outer = it.lock.acquire(Wait::NONE).await.unwrap();
        let (middle, inner) = (outer.reenter().unwrap(), outer.reenter().unwrap());
        assert_eq!((inner.hold_count(), inner.owner()), (3, outer.owner()));
        outer.release().await.unwrap();
        drop(middle);
        it.flush().await;
        it.assert_held().await;
        assert_eq!((inner.hold_count(), inner.check()), (1, Ok(())));
        inner.release().await.unwrap();
        it.assert_free().await;
    })
    .await;
}

pub async fn a_fixed_lease_runs_out_and_the_holder_knows_first(site: Site) {
    site.each_kind(async |it| {
        let guard = it.with(Lease::fixed(SHORT)).acquire(Wait::NONE).await.unwrap();
        let successor = it.rival.acquire(Wait::FOREVER).await.unwrap();
        let expired = guard.check().unwrap_err();
        assert!(matches!(&expired, Error::Lost { name, cause: Loss::Expired, .. } if *name == it.name));
        assert_eq!(guard.time_left(), Duration::ZERO);
        assert_eq!(guard.lost().await, expired);
        assert_lost(guard.reenter());
        assert_lost(guard.extend(LONG).await);
        assert_eq!(guard.release().await, Err(expired));
        successor.release().await.unwrap();
    })
    .await;
}

pub async fn a_renewed_lease_outlives_its_term(site: Site) {
    site.each_kind(async |it| {
        let guard = it.with(Lease::renewed(BRISK)).acquire(Wait::NONE).await.unwrap();
        assert!(guard.renewed().await.unwrap() <= BRISK);
        assert_busy(it.rival.acquire(Wait::up_to(BRISK)).await);
        assert_eq!(guard.release().await, Ok(()));
        it.assert_free().await;
    })
    .await;
}

pub async fn extending_lengthens_a_lease_and_never_shortens_it(site: Site) {
    site.each_kind(async |it| {
        let guard = it.with(Lease::fixed(LONG / 60)).acquire(Wait::NONE).await.unwrap();
        guard.extend(LONG).await.unwrap();
        guard.extend(BRISK).await.unwrap();
        assert!(guard.time_left() > LONG / 60);
        let left = it.lock.info().await.unwrap().unwrap().time_left.unwrap();
        assert!(left > LONG / 2 && left < LONG + SHORT, "{left:?}");
        assert_eq!(guard.extend(Duration::ZERO).await, Err(Error::InvalidLease(Duration::ZERO)));
    })
    .await;
}

pub async fn info_names_the_holder_and_the_time_left(site: Site) {
    site.each_kind(async |it| {
        assert_eq!(it.lock.is_locked().await, Ok(false));
        let guard = it.lock.acquire(Wait::NONE).await.unwrap();
        let info = it.lock.info().await.unwrap().unwrap();
        assert_eq!(info.holders.len(), if it.kind == Kind::Multi { 2 } else { 1 });
        assert!(info.holders.iter().any(|holder| holder.starts_with(guard.owner())), "{info:?}");
        assert!((guard.time_left()..=LONG).contains(&info.time_left.unwrap()), "{info:?}");
        assert_eq!(it.lock.is_locked().await, Ok(true));
    })
    .await;
}

pub async fn a_forced_release_is_a_loss_to_the_holder(site: Site) {
    site.each_kind(async |it| {
        let guard = it.with(Lease::renewed(BRISK * 2)).acquire(Wait::NONE).await.unwrap();
        assert_eq!(it.lock.force_release().await, Ok(true));
        assert!(matches!(guard.lost().await, Error::Lost { cause: Loss::Revoked, .. }));
        assert_eq!(it.lock.force_release().await, Ok(false));
        it.assert_free().await;
    })
    .await;
}

pub async fn a_stale_guard_cannot_release_its_successor(site: Site) {
    site.each_kind(async |it| {
        let stale = it.lock.acquire(Wait::NONE).await.unwrap();
        it.lock.force_release().await.unwrap();
        let successor = it.rival.acquire(Wait::NONE).await.unwrap();
        assert_lost(stale.release().await);
        it.assert_held().await;
        assert_eq!(successor.release().await, Ok(()));
        it.assert_free().await;
    })
    .await;
}

pub async fn run_returns_the_result_and_releases(site: Site) {
    site.each_kind(async |it| {
        let outcome = it.lock.run(Wait::NONE, async |held| {
            assert_busy(it.rival.run(Wait::NONE, async |_| unreachable!("it ran without the lock")).await);
            held.name().to_owned()
        });
        assert_eq!(outcome.await, Ok(it.name.clone()));
        it.assert_free().await;
    })
    .await;
}

pub async fn run_stops_the_work_when_the_lock_is_lost(site: Site) {
    site.each_kind(async |it| {
        assert_lost(
            it.with(Lease::fixed(SHORT)).run(Wait::NONE, async |_| std::future::pending::<()>().await).await,
        );
        it.assert_free().await;
    })
    .await;
}

pub async fn tokens_rise_across_clients_and_kinds(site: Site) {
    let (one, other) = (site.client().await, site.client().await);
    let locks = [
        one.lock("a"),
        other.spin_lock("a"),
        one.fair_lock("a"),
        other.token_lock("a"),
        one.deadline_lock("a"),
    ];
    for (lock, expected) in locks.into_iter().zip(1..) {
        let lock = lock.fenced();
        let guard = lock.acquire(Wait::NONE).await.unwrap();
        assert_busy(lock.acquire(Wait::NONE).await);
        assert_eq!((guard.token(), guard.reenter().unwrap().token()), (expected, expected));
        guard.release().await.unwrap();
    }
    assert_eq!(site.call::<u64>("GET redisson_lock_token:{a}").await, 5);
}

pub async fn bad_settings_are_refused_and_change_nothing(site: Site) {
    let client = site.client().await;
    let (too_short, too_long) = (Duration::from_millis(9), Duration::from_secs(367 * 86_400));
    for term in [Duration::ZERO, too_short, too_long, Duration::MAX] {
        let lock = client.lock("a").lease(Lease::renewed(term));
        assert_eq!(lock.acquire(Wait::NONE).await.unwrap_err(), Error::InvalidLease(term));
    }
    assert_eq!(client.lock("").acquire(Wait::NONE).await.unwrap_err(), Error::EmptyName);
    assert_eq!(client.semaphore("").init(1).await, Err(Error::EmptyName));
    let permits = client.leased_semaphore("a");
    let misused: [Lock; 9] = [
        client.read_lock("a").fenced().into(),
        permits.permits(1).fenced().into(),
        permits.permits(0),
        permits.permits(10_001),
        Lock::all([]),
        Lock::all([client.lock("a"), client.read_lock("b")]).fenced().into(),
        client.lock("a").hold_at_least(LONG).hold_at_most(SHORT),
        Lock::all([client.read_lock("a"), client.write_lock("a").into()]),
        site.options().connect_redlock(site.urls()).await.unwrap().lock("a").fenced().into(),
    ];
    for lock in misused {
        assert!(matches!(lock.acquire(Wait::FOREVER).await, Err(Error::Misuse(_))), "{lock:?}");
    }
    assert_eq!(site.call::<i64>("DBSIZE").await, 0);
}

pub async fn a_key_of_another_type_is_refused_and_left_alone(site: Site) {
    site.each_kind_on_one_server(async |it| {
        let name = &it.name;
        it.site.call::<()>(&format!("DEL {name}")).await;
        it.site.call::<()>(&format!("RPUSH {name} precious")).await;
        let keys = async || it.site.call::<BTreeSet<String>>(&format!("KEYS *{name}*")).await;
        let before = keys().await;
        let wrong_type = it.lock.acquire(Wait::FOREVER).await.unwrap_err();
        assert!(matches!(&wrong_type, Error::WrongType { name: refused, .. } if refused == name));
        assert_eq!(it.lock.force_release().await, Err(wrong_type));
        it.flush().await;
        assert_eq!(it.site.call::<Vec<String>>(&format!("LRANGE {name} 0 -1")).await, ["precious"]);
        assert_eq!(it.site.call::<i64>(&format!("PTTL {name}")).await, -1);
        assert_eq!(keys().await, before);
    })
    .await;
}
