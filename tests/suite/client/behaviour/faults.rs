//! Lost replies, broken and silent connections, and what the client costs a server.
//!
//! A test gets a `Site`, which is three fresh servers. In `each_kind_on_one_server`, `it` has one kind of
//! lock: `it.lock`, and `it.rival`, which competes with it from another client. `it.proxied(timeout)` gives
//! `it.lock` again, from a client that has this timeout and connects through a [`Proxy`].

use std::collections::HashSet;
use std::pin::pin;
use std::time::{Duration, Instant};

use futures_util::FutureExt;
use futures_util::future::{join, join_all};
use leasehold::{Error, Lease, Lock, Loss, Wait};

use super::proxy::Proxy;
use super::site::{BRISK, Kind, LONG, SHORT, Site, assert_busy, assert_lost, eventually, while_pending};

/// A timeout that a test can wait out.
const IMPATIENT: Duration = Duration::from_secs(2);

pub async fn an_acquire_whose_reply_is_lost_counts_once(site: Site) {
    site.each_kind_on_one_server(async |it| {
        let (lock, _, proxy) = it.proxied(LONG).await;
        proxy.lose_reply_to("acquire");
        let guard = lock.acquire(Wait::NONE).await.unwrap();
        proxy.assert_a_reply_was_lost();
        if it.kind == Kind::Fenced {
            assert_eq!(it.site.call::<i64>("GET redisson_lock_token:{Fenced}").await, 1);
        }
        it.assert_held().await;
        guard.release().await.unwrap();
        it.assert_free().await;
    })
    .await;
}

pub async fn a_release_whose_reply_is_lost_succeeds(site: Site) {
    site.each_kind_on_one_server(async |it| {
        let (lock, _, proxy) = it.proxied(LONG).await;
        let guard = lock.acquire(Wait::NONE).await.unwrap();
        proxy.lose_reply_to("release");
        assert_eq!(guard.release().await, Ok(()));
        proxy.assert_a_reply_was_lost();
        it.assert_free().await;
    })
    .await;
}

pub async fn a_lost_reply_mints_no_permit_and_skips_no_count(site: Site) {
    let (client, proxy) = site.proxied(site.options()).await;
    let (semaphore, latch) = (client.semaphore("a"), client.latch("b"));
    latch.init(3).await.unwrap();
    let lose = |word| {
        proxy.assert_a_reply_was_lost();
        proxy.lose_reply_to(word);
    };
    lose("init");
    assert_eq!(semaphore.init(5).await, Ok(true));
    lose("add");
    assert_eq!(semaphore.add(2).await, Ok(7));
    lose("acquire");
    let permits = semaphore.acquire(3, Wait::NONE).await.unwrap();
    assert_eq!(semaphore.available().await, Ok(4));
    lose("release");
    permits.release().await.unwrap();
    lose("count down");
    assert_eq!(latch.count_down().await, Ok(2));
    proxy.assert_a_reply_was_lost();
    assert_eq!((semaphore.available().await, latch.count().await), (Ok(7), Ok(2)));
}

pub async fn the_deadline_fires_while_a_renewal_hangs(site: Site) {
    site.each_kind_on_one_server(async |it| {
        let (lock, _, proxy) = it.proxied(LONG).await;
        let guard = lock.lease(Lease::renewed(BRISK)).acquire(Wait::NONE).await.unwrap();
        proxy.hold_replies(true);
        while_pending(guard.lost(), proxy.seen("renew", 1)).await;
        assert!(matches!(guard.lost().await, Error::Lost { cause: Loss::Expired, .. }));

        // The late confirmation revives nothing.
        proxy.hold_replies(false);
        assert_lost(guard.release().await);
    })
    .await;
}

pub async fn a_lost_guard_still_releases(site: Site) {
    let guard = site.client().await.lock("a").lease(Lease::fixed(BRISK)).acquire(Wait::NONE).await.unwrap();
    // The server's lease now outlasts the guard's, as it would after a renewal whose reply was lost.
    site.call::<()>("PEXPIRE a 600000").await;
    guard.lost().await;
    assert_eq!(site.call::<i64>("EXISTS a").await, 1);
    assert_lost(guard.release().await);
    assert_eq!(site.call::<i64>("EXISTS a").await, 0);
}

/// Acquires `a` with a fixed lease, and holds back the reply until less than `left` of the lease remains.
async fn delayed_grant(site: &Site, term: Duration, left: Duration) -> (leasehold::Guard, Proxy) {
    let (client, proxy) = site.proxied(site.options().timeout(LONG)).await;
    let lock = client.lock("a").lease(Lease::fixed(term));
    let mut acquire = pin!(lock.acquire(Wait::NONE));
    proxy.hold_replies(true);
    let aged = eventually(async || (0..left.as_millis() as i64).contains(&site.call("PTTL a").await));
    while_pending(&mut acquire, aged).await;
    proxy.hold_replies(false);
    (acquire.await.unwrap(), proxy)
}

pub async fn a_late_grant_is_renewed_before_it_is_used(site: Site) {
    let (guard, proxy) = delayed_grant(&site, BRISK * 2, BRISK).await;
    assert_eq!(proxy.count("renew"), 1);
    assert!(guard.time_left() > BRISK);
}

pub async fn a_lease_is_timed_from_the_request(site: Site) {
    let term = Duration::from_secs(30);
    let (guard, proxy) = delayed_grant(&site, term, term - SHORT).await;
    assert_eq!(proxy.count("renew"), 0);
    let clock_drift_allowance = term / 100;
    assert!(guard.time_left() < term - SHORT - clock_drift_allowance);
}

pub async fn a_cancelled_acquire_is_released_behind_its_request(site: Site) {
    site.each_kind_on_one_server(async |it| {
        let (lock, client, proxy) = it.proxied(LONG).await;
        proxy.hold_replies(true);
        while_pending(lock.acquire(Wait::FOREVER), proxy.seen("acquire", 1)).await;
        proxy.seen("release", 1).await;
        proxy.hold_replies(false);
        client.flush().await;
        assert_eq!(proxy.connections(), 1);
        it.assert_free().await;
    })
    .await;
}

pub async fn a_hold_whose_release_cannot_be_sent_lasts_one_lease_at_most(site: Site) {
    site.each_kind_on_one_server(async |it| {
        let (lock, _, proxy) = it.proxied(IMPATIENT).await;
        let lock = lock.lease(Lease::renewed(BRISK));
        proxy.hold_replies(true);
        let cut_off = async {
            eventually(async || it.lock.is_locked().await.unwrap()).await;
            proxy.refuse(true);
        };
        while_pending(lock.acquire(Wait::NONE), cut_off).await;
        assert!(it.rival.acquire(Wait::up_to(BRISK + SHORT)).await.is_ok());
        assert_eq!(proxy.count("release"), 0);
    })
    .await;
}

pub async fn an_outage_is_not_contention(site: Site) {
    site.each_kind_on_one_server(async |it| {
        let (lock, _, proxy) = it.proxied(IMPATIENT).await;
        let guard = it.rival.acquire(Wait::NONE).await.unwrap();
        let mut waiter = pin!(lock.acquire(Wait::up_to(IMPATIENT * 2)));
        while_pending(&mut waiter, proxy.seen("acquire", 1)).await;
        proxy.refuse(true);
        let (waited, behind_it) = join(waiter, lock.acquire(Wait::up_to(SHORT))).await;
        for error in [waited.unwrap_err(), behind_it.unwrap_err()] {
            assert!(matches!(error, Error::Unavailable { .. }), "{error:?}");
            assert!(error.to_string().contains(proxy.url.trim_start_matches("redis://")), "{error}");
        }
        drop(guard);
    })
    .await;
}

pub async fn holders_and_waiters_survive_a_reconnection(site: Site) {
    site.each_kind_on_one_server(async |it| {
        let (lock, _, proxy) = it.proxied(LONG).await;
        let guard = lock.clone().lease(Lease::renewed(BRISK * 2)).acquire(Wait::NONE).await.unwrap();
        proxy.cut();
        guard.renewed().await.unwrap();
        guard.release().await.unwrap();

        let guard = it.rival.acquire(Wait::NONE).await.unwrap();
        let mut waiter = pin!(lock.acquire(Wait::FOREVER));
        while_pending(&mut waiter, proxy.seen("acquire", proxy.count("acquire") + 1)).await;
        proxy.cut();
        while_pending(&mut waiter, proxy.seen("acquire", proxy.count("acquire") + 1)).await;
        if it.kind == Kind::Write {
            while_pending(&mut waiter, it.site.until_subscribed("redisson_rwlock:{Write}")).await;
        }
        guard.release().await.unwrap();
        waiter.await.unwrap().release().await.unwrap();
    })
    .await;
}

pub async fn every_hold_is_checked_once_the_connection_is_back(site: Site) {
    site.each_kind_on_one_server(async |it| {
        let (lock, _, proxy) = it.proxied(LONG).await;
        let guard = lock.acquire(Wait::NONE).await.unwrap();
        proxy.refuse(true);
        it.lock.force_release().await.unwrap();
        proxy.cut();
        proxy.refuse(false);
        // The lease is long and fixed, so no renewal brings the news.
        assert!(matches!(guard.lost().await, Error::Lost { cause: Loss::Revoked, .. }));
    })
    .await;
}

pub async fn a_lease_is_renewed_even_if_replies_outlast_the_timeout(site: Site) {
    let (client, proxy) = site.proxied(site.options().timeout(SHORT)).await;
    let guard = client.lock("a").lease(Lease::renewed(BRISK * 5)).acquire(Wait::NONE).await.unwrap();
    // From now on, every reply on any connection takes longer than the client's timeout.
    proxy.delay_replies(SHORT * 2);
    guard.renewed().await.unwrap();
    assert_eq!(proxy.count("renew"), 1);
}

/// If the waiter held one lock while it waited for the other, it could deadlock with a process that takes the
/// servers in the opposite order.
pub async fn locks_of_one_name_on_two_servers_are_never_held_while_waiting(site: Site) {
    let nodes = proxies(&site).await;
    let clients = join_all(nodes[..2].iter().map(|node| site.options().connect(&node.url))).await;
    let locks: Vec<_> = clients.into_iter().map(|client| client.unwrap().lock("a")).collect();
    for (busy, free) in [(0, 1), (1, 0)] {
        let blocker = locks[busy].acquire(Wait::NONE).await.unwrap();
        let asked = nodes[busy].count("acquire");
        let mut waiter = pin!(Lock::all(locks.clone()).acquire(Wait::FOREVER));
        let meanwhile = async {
            nodes[busy].seen("acquire", asked + 2).await;
            assert_eq!(site.call_on::<i64>(free, "EXISTS a").await, 0);
        };
        while_pending(&mut waiter, meanwhile).await;
        blocker.release().await.unwrap();
        waiter.await.unwrap().release().await.unwrap();
    }
}

pub async fn a_half_open_connection_cannot_hang_a_waiter(site: Site) {
    site.each_kind_on_one_server(async |it| {
        let (lock, _, proxy) = it.proxied(IMPATIENT * 2).await;
        let guard = it.rival.acquire(Wait::NONE).await.unwrap();
        let mut waiter = pin!(lock.acquire(Wait::FOREVER));
        assert_busy(while_pending(&mut waiter, lock.acquire(Wait::up_to(SHORT))).await);
        proxy.ignore_open_connections();
        guard.release().await.unwrap();
        waiter.await.unwrap().release().await.unwrap();
    })
    .await;
}

pub async fn forgotten_scripts_are_sent_again(site: Site) {
    let (client, proxy) = site.proxied(site.options()).await;
    let lock = client.fair_lock("a");
    let guard = lock.acquire(Wait::NONE).await.unwrap();
    site.call::<()>("SCRIPT FLUSH").await;
    assert_eq!(guard.release().await, Ok(()));
    lock.run(Wait::NONE, async |_| ()).await.unwrap();
    assert_eq!((proxy.count("eval"), proxy.count("evalsha")), (2, 3));
}

pub async fn connections_and_requests_do_not_grow_with_waiters(site: Site) {
    let (client, proxy) = site.proxied(site.options()).await;
    let holder = site.client().await;
    let _held =
        join_all((0..20).map(async |name| holder.write_lock(name.to_string()).acquire(Wait::NONE).await))
            .await;
    let locks: Vec<_> = (0..20).map(|name| client.write_lock(name.to_string())).collect();
    let began = Instant::now();
    // The first waiter for each lock asks once before it subscribes and once after, and then it polls.
    let mut firsts = pin!(join_all(locks.iter().map(|lock| lock.acquire(Wait::FOREVER))));
    while_pending(&mut firsts, proxy.seen("acquire", 40)).await;

    let crowd = join_all(locks.iter().cycle().take(1000).map(|lock| lock.acquire(Wait::FOREVER)));
    while_pending(join(firsts, crowd), proxy.seen("acquire", 60)).await;
    assert!(proxy.count("acquire") as u64 <= 20 * (3 + began.elapsed().as_secs()));
    // The line break keeps `unsubscribe` out of the count.
    assert_eq!((proxy.connections(), proxy.count("\nsubscribe")), (2, 20));
}

pub async fn busy_tasks_share_script_runs_but_not_errors(site: Site) {
    let (client, proxy) = site.proxied(site.options()).await;
    site.call::<()>("RPUSH 50 precious").await;
    let locks: Vec<_> = (0..100).map(|name| client.fair_lock(name.to_string()).fenced()).collect();
    for round in 1..=3 {
        let mut guards = join_all(locks.iter().map(|lock| lock.acquire(Wait::NONE))).await;
        assert!(matches!(guards.remove(50).unwrap_err(), Error::WrongType { name, .. } if name == "50"));
        let guards: Vec<_> = guards.into_iter().map(Result::unwrap).collect();
        assert!(guards.iter().all(|guard| guard.token() == round));
        if round == 1 {
            assert!(proxy.count("eval") + proxy.count("evalsha") < 20);
            site.call::<()>("SCRIPT FLUSH").await;
        }
        assert!(join_all(guards.into_iter().map(|guard| guard.release())).await.iter().all(Result::is_ok));
    }

    // Batching keeps requests in order, so these cancelled acquires are undone before the one after them.
    for lock in &locks[..40] {
        assert!(lock.acquire(Wait::NONE).now_or_never().is_none());
    }
    assert!(locks[39].acquire(Wait::NONE).await.is_ok());
    client.flush().await;
    assert_eq!(site.call::<Vec<String>>("KEYS [0-9]*").await, ["50"]);
}

pub async fn many_leases_share_a_renewal(site: Site) {
    let (client, proxy) = site.proxied(site.options()).await;
    let locks: Vec<_> =
        (0..300).map(|name| client.lock(name.to_string()).lease(Lease::renewed(BRISK * 3))).collect();
    let guards = join_all(locks.iter().map(|lock| lock.acquire(Wait::NONE).map(Result::unwrap))).await;
    let renewals = join_all(guards.iter().map(|guard| guard.renewed())).await;
    assert!(renewals.iter().all(Result::is_ok));
    assert!(proxy.count("renew") <= 30, "{} requests", proxy.count("renew"));
}

pub async fn a_spin_lock_uses_no_pub_sub(site: Site) {
    let (client, proxy) = site.proxied(site.options()).await;
    let lock = client.spin_lock("a");
    let guard = lock.acquire(Wait::NONE).await.unwrap();
    let mut waiter = pin!(lock.acquire(Wait::FOREVER));
    while_pending(&mut waiter, proxy.seen("acquire", 6)).await;
    guard.release().await.unwrap();
    waiter.await.unwrap().release().await.unwrap();
    assert_eq!((proxy.connections(), proxy.count("subscribe")), (1, 0));
    assert!(!proxy.requests().contains("redisson_lock__channel"));
}

async fn proxies(site: &Site) -> Vec<Proxy> {
    join_all(site.urls().iter().map(|url| Proxy::start(url))).await
}

pub async fn redlock_survives_a_minority_outage_and_reports_a_majority_outage(site: Site) {
    let nodes = proxies(&site).await;
    let connect = || site.options().connect_redlock(nodes.iter().map(|node| &node.url));
    nodes[0].refuse(true);
    let lock = connect().await.unwrap().lock("a").lease(Lease::renewed(BRISK * 2));
    let guard = lock.acquire(Wait::NONE).await.unwrap();
    guard.renewed().await.unwrap();
    assert_busy(lock.acquire(Wait::NONE).await);

    nodes[1].hold_replies(true);
    assert!(matches!(guard.lost().await, Error::Lost { cause: Loss::Expired, .. }));
    for error in [lock.acquire(Wait::up_to(SHORT)).await.unwrap_err(), connect().await.unwrap_err()] {
        let Error::Unavailable { outages, .. } = error else { panic!("not an outage: {error}") };
        let named: Vec<_> = outages.iter().map(|outage| format!("redis://{}", outage.server)).collect();
        assert_eq!(named, [nodes[0].url.clone(), nodes[1].url.clone()]);
    }

    nodes[0].refuse(false);
    drop(guard);
    eventually(async || lock.run(Wait::FOREVER, async |_| ()).await.is_ok()).await;
}

pub async fn redlock_releases_a_failed_round_and_takes_a_new_owner(site: Site) {
    let nodes = proxies(&site).await;
    let servers = site.options().connect_redlock(nodes.iter().map(|node| &node.url)).await.unwrap();
    for server in [0, 1] {
        site.call_on::<()>(server, "HSET a someone 1").await;
    }
    // The one grant comes after the round has been decided.
    nodes[2].hold_replies(true);
    let lock = servers.lock("a").lease(Lease::fixed(LONG));
    assert_busy(lock.acquire(Wait::up_to(SHORT)).await);
    nodes[2].hold_replies(false);
    servers.flush().await;
    assert_eq!(site.call_on::<i64>(2, "EXISTS a").await, 0);

    let requests = nodes[0].requests();
    // An owner is `uuid:number`, and a UUID has 36 characters.
    let is_owner = |line: &&str| line.find(':') == Some(36) && !line.contains(' ');
    let owners: HashSet<_> = requests.lines().filter(is_owner).collect();
    assert!(owners.len() > 1);
    assert_eq!((nodes[0].count("acquire"), nodes[0].count("release")), (owners.len(), owners.len()));
}

pub async fn redlock_refuses_one_server_under_two_addresses(site: Site) {
    let [first, second, _] = site.urls();
    let alias = Proxy::start(&first).await;
    for again in [format!("{first}/1"), alias.url.clone()] {
        let outcome = site.options().connect_redlock([&first, &second, &again]).await;
        assert!(matches!(outcome, Err(Error::DuplicateServer { .. })), "{outcome:?}");
    }

    // If the alias is down when the client connects, the duplicate is detected when the alias first answers.
    alias.refuse(true);
    let lock = site.options().connect_redlock([&first, &second, &alias.url]).await.unwrap().lock("a");
    site.call_on::<()>(1, "HSET a someone 1").await;
    alias.refuse(false);
    assert_busy(lock.acquire(Wait::up_to(SHORT)).await);
    assert!(alias.count("acquire") > 0);
}
