//! What is particular to each kind of lock, and the key layouts that other libraries rely on.

use std::cell::RefCell;
use std::pin::pin;
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::{join, join_all};
use leasehold::{Error, Lease, Lock, Wait};

use super::site::{BRISK, LONG, SHORT, Site, assert_busy, assert_lost, while_pending};

async fn server_time_ms(site: &Site) -> i64 {
    let (seconds, micros): (i64, i64) = site.call("TIME").await;
    seconds * 1000 + micros / 1000
}

pub async fn a_fair_lock_goes_in_order_of_arrival(site: Site) {
    let clients = [site.client().await, site.client().await];
    let guard = clients[0].fair_lock("a").acquire(Wait::NONE).await.unwrap();
    let order = RefCell::new(Vec::new());
    let waiters = join_all((0..6).map(async |place| {
        site.until("LLEN redisson_lock_queue:{a}", place).await;
        let lock = clients[place as usize % 2].fair_lock("a");
        lock.run(Wait::FOREVER, async |_| order.borrow_mut().push(place)).await.unwrap();
    }));
    let mut waiters = pin!(waiters);
    while_pending(&mut waiters, site.until("LLEN redisson_lock_queue:{a}", 6)).await;
    guard.release().await.unwrap();
    assert_busy(clients[0].fair_lock("a").acquire(Wait::NONE).await);
    waiters.await;
    assert_eq!(*order.borrow(), [0, 1, 2, 3, 4, 5]);
    assert_eq!(site.call::<i64>("DBSIZE").await, 0);
}

pub async fn a_fair_waiter_keeps_its_place_behind_redisson(site: Site) {
    let (java, redisson_timeout_ms) = ("5f0c6f0e-8a53-4c0e-9d55-0a5d1f0e7c11:1", 300_000);
    let deadline = server_time_ms(&site).await + redisson_timeout_ms;
    site.call::<()>(&format!("RPUSH redisson_lock_queue:{{a}} {java}")).await;
    site.call::<()>(&format!("ZADD redisson_lock_timeout:{{a}} {deadline} {java}")).await;
    let lock = site.client().await.fair_lock("a");
    let mut waiter = pin!(lock.acquire(Wait::FOREVER));
    while_pending(&mut waiter, site.until("LLEN redisson_lock_queue:{a}", 2)).await;

    // A Redisson waiter that leaves subtracts its timeout from the deadlines behind it. Our deadline is later
    // than Redisson's by fair.lua's `WAITER_TIMEOUT_MS`, so that our waiter would still have that much left.
    let (_, ours): (String, i64) = site.call("ZRANGE redisson_lock_timeout:{a} -1 -1 WITHSCORES").await;
    assert_eq!(ours - deadline, 8000);
    // A deadline in the past times Redisson's waiter out.
    site.call::<()>(&format!("ZADD redisson_lock_timeout:{{a}} 1 {java}")).await;
    waiter.await.unwrap().release().await.unwrap();
    assert_eq!(site.call::<i64>("DBSIZE").await, 0);
}

pub async fn readers_share_and_the_last_one_admits_a_writer(site: Site) {
    let (one, other) = (site.client().await, site.client().await);
    let first = one.read_lock("a").acquire(Wait::NONE).await.unwrap();
    let write = other.write_lock("a");
    let mut writer = pin!(write.acquire(Wait::FOREVER));
    let meanwhile = async {
        site.until_subscribed("redisson_rwlock:{a}").await;
        let second = other.read_lock("a").acquire(Wait::FOREVER).await.unwrap();
        assert_eq!(one.read_lock("a").info().await.unwrap().unwrap().holders.len(), 2);
        first.release().await.unwrap();
        assert_busy(write.acquire(Wait::NONE).await);
        second
    };
    while_pending(&mut writer, meanwhile).await.release().await.unwrap();
    let writer = writer.await.unwrap();
    assert_eq!(site.call::<String>("HGET a mode").await, "write");
    assert_eq!(site.call::<i64>(&format!("HGET a {}", writer.owner())).await, 1);
    assert!(writer.owner().ends_with(":write"));
    writer.release().await.unwrap();
    assert_eq!(site.call::<i64>("DBSIZE").await, 0);
}

pub async fn a_reader_refuses_an_exclusive_lock(site: Site) {
    let client = site.client().await;
    let _guard = client.lock("a").acquire(Wait::NONE).await.unwrap();
    assert_busy(client.read_lock("a").acquire(Wait::NONE).await);
    assert_busy(client.write_lock("a").acquire(Wait::NONE).await);
    assert_eq!(site.call::<i64>("HLEN a").await, 1);
}

pub async fn a_reader_renews_its_hold_key_and_relies_on_at_most_thirty_seconds(site: Site) {
    let guard =
        site.client().await.read_lock("a").lease(Lease::fixed(LONG)).acquire(Wait::NONE).await.unwrap();
    // A Redisson reader's renewal could cut the lock's TTL to 30 seconds, so ours relies on no more.
    assert!(guard.time_left() < Duration::from_secs(30));
    let hold_key = format!("{{a}}:{}:rwlock_timeout:1", guard.owner());
    guard.extend(LONG * 2).await.unwrap();
    assert!(site.call::<u128>(&format!("PTTL {hold_key}")).await > LONG.as_millis());
    site.call::<()>(&format!("DEL {hold_key}")).await;
    assert_lost(guard.extend(LONG).await);
}

pub async fn releasing_the_longest_read_lease_shortens_the_ttl(site: Site) {
    let client = site.client().await;
    let long = client.read_lock("a").lease(Lease::fixed(LONG)).acquire(Wait::NONE).await.unwrap();
    let _abandoned = client.read_lock("a").lease(Lease::fixed(SHORT)).acquire(Wait::NONE).await.unwrap();
    long.release().await.unwrap();
    assert!(site.call::<i64>("PTTL a").await <= SHORT.as_millis() as i64);
    assert!(client.write_lock("a").acquire(Wait::FOREVER).await.is_ok());
}

pub async fn a_downgrade_admits_readers_and_no_writer(site: Site) {
    let (one, other) = (site.client().await, site.client().await);
    let writer = one.write_lock("a").acquire(Wait::NONE).await.unwrap();
    assert!(matches!(writer.reenter().unwrap().downgrade().await, Err(Error::Misuse(_))));
    let read = other.read_lock("a");
    let mut waiter = pin!(read.acquire(Wait::FOREVER));
    while_pending(&mut waiter, site.until_subscribed("redisson_rwlock:{a}")).await;

    let reader = writer.downgrade().await.unwrap();
    waiter.await.unwrap().release().await.unwrap();
    assert_busy(other.write_lock("a").acquire(Wait::NONE).await);
    reader.release().await.unwrap();
    assert_eq!(site.call::<i64>("DBSIZE").await, 0);

    let writer = one.write_lock("a").acquire(Wait::NONE).await.unwrap();
    other.write_lock("a").force_release().await.unwrap();
    assert_lost(writer.downgrade().await);
}

pub async fn a_leased_semaphore_admits_as_many_as_it_has_permits(site: Site) {
    let semaphore = site.client().await.leased_semaphore("a");
    assert_eq!((semaphore.init(3).await, semaphore.init(9).await), (Ok(true), Ok(false)));
    let two = semaphore.permits(2).acquire(Wait::NONE).await.unwrap();
    assert_busy(semaphore.permits(2).acquire(Wait::NONE).await);
    let one = semaphore.permits(1).acquire(Wait::NONE).await.unwrap();
    assert_eq!((semaphore.available().await, site.call("ZCARD {a}:timeout").await), (Ok(0), 3));
    assert_eq!(semaphore.add(-1).await, Ok(-1));
    one.release().await.unwrap();
    assert_busy(semaphore.permits(1).acquire(Wait::NONE).await);
    two.release().await.unwrap();
    assert_eq!(semaphore.available().await, Ok(2));
}

pub async fn a_semaphore_counts_permits_out_and_back(site: Site) {
    let semaphore = site.client().await.semaphore("a");
    assert_busy(semaphore.acquire(1, Wait::NONE).await);
    assert_eq!((semaphore.init(2).await, semaphore.init(9).await), (Ok(true), Ok(false)));
    let permit = semaphore.acquire(1, Wait::NONE).await.unwrap();
    let mut waiter = pin!(semaphore.acquire(3, Wait::FOREVER));
    let meanwhile = async {
        site.until_subscribed("redisson_sc:{a}").await;
        // The server briefly keeps a record of each request, to recognise a resent one. Deleting the records
        // simulates a permit that is held until after they have expired.
        for record in site.call::<Vec<String>>("KEYS leasehold_request:*").await {
            assert!(site.call::<i64>(&format!("PTTL {record}")).await > 0);
            site.call::<()>(&format!("DEL {record}")).await;
        }
        permit.release().await.unwrap();
    };
    while_pending(&mut waiter, meanwhile).await;
    assert_eq!(semaphore.add(1).await, Ok(3));
    drop(waiter.await.unwrap());
    semaphore.acquire(2, Wait::NONE).await.unwrap().forget();
    assert_eq!((semaphore.available().await, site.call("GET a").await), (Ok(1), 1));
}

pub async fn a_latch_opens_for_all_at_zero(site: Site) {
    let (latch, other) = (site.client().await.latch("a"), site.client().await.latch("a"));
    assert_eq!((latch.init(2).await, latch.init(9).await), (Ok(true), Ok(false)));
    let mut waiters = pin!(join_all([&latch, &other, &other].map(|latch| latch.wait(Wait::FOREVER))));
    let meanwhile = async {
        site.until_subscribed("redisson_countdownlatch__channel__{a}").await;
        assert_eq!((latch.count_down().await, other.count().await), (Ok(1), Ok(1)));
        assert_busy(other.wait(Wait::NONE).await);
    };
    while_pending(&mut waiters, meanwhile).await;
    assert_eq!(other.count_down().await, Ok(0));
    assert_eq!(waiters.await, [Ok(()), Ok(()), Ok(())]);
    assert_eq!((latch.count_down().await, site.call("EXISTS a").await), (Ok(0), 0));
    assert!(matches!(latch.init(0).await, Err(Error::Misuse(_))));
}

pub async fn the_token_lock_excludes_set_nx(site: Site) {
    let lock = site.client().await.token_lock("a");
    let guard = lock.acquire(Wait::NONE).await.unwrap();
    assert_eq!(site.call::<String>("GET a").await, guard.owner());
    assert!(!site.call::<bool>("SET a theirs NX PX 600000").await);
    guard.release().await.unwrap();
    assert!(site.call::<bool>("SET a theirs NX PX 600000").await);
    assert_busy(lock.acquire(Wait::NONE).await);
}

pub async fn the_deadline_lock_takes_over_only_a_stale_deadline(site: Site) {
    let (lock, now) = (site.client().await.deadline_lock("a"), server_time_ms(&site).await);
    site.call::<()>(&format!("SETNX a {}", now + 600_000)).await;
    assert_busy(lock.acquire(Wait::NONE).await);
    assert_eq!(lock.info().await.unwrap().unwrap().holders, [""; 0]);

    site.call::<()>(&format!("SET a {}", now - 1)).await;
    let guard = lock.acquire(Wait::NONE).await.unwrap();
    let deadline = site.call::<i64>("GET a").await;
    assert!((now..=server_time_ms(&site).await).contains(&(deadline - 30_000)));
    for key in ["a", "leasehold_owner:{a}"] {
        assert!(site.call::<i64>(&format!("PTTL {key}")).await > 0);
    }
    guard.release().await.unwrap();
    assert_eq!(site.call::<i64>("DBSIZE").await, 0);

    site.call::<()>("SET a precious").await;
    assert!(
        matches!(lock.acquire(Wait::NONE).await.unwrap_err(), Error::WrongType { name, .. } if name == "a")
    );
}

pub async fn the_deadline_lock_never_releases_a_foreign_one(site: Site) {
    let guard = site.client().await.deadline_lock("a").acquire(Wait::NONE).await.unwrap();
    let theirs = server_time_ms(&site).await + 600_000;
    site.call::<()>(&format!("GETSET a {theirs}")).await;
    assert_lost(guard.release().await);
    assert_eq!(site.call::<i64>("GET a").await, theirs);
}

pub async fn a_multi_lock_is_all_or_nothing(site: Site) {
    let client = site.client().await;
    let lock = Lock::all(["a", "b", "a", "c"].map(|name| client.lock(name)));
    let blocker = client.lock("c").acquire(Wait::NONE).await.unwrap();
    assert!(matches!(lock.acquire(Wait::NONE).await.unwrap_err(), Error::Busy { name, .. } if name == "c"));
    assert_eq!(site.call::<i64>("EXISTS a b").await, 0);
    blocker.release().await.unwrap();
    let _guard = lock.acquire(Wait::NONE).await.unwrap();
    assert_eq!(site.call::<i64>("EXISTS a b c").await, 3);
}

pub async fn multi_locks_in_opposite_orders_do_not_deadlock(site: Site) {
    let contend = async |names: [&str; 3]| {
        let client = site.client().await;
        let lock = Lock::all(names.map(|name| client.lock(name)));
        for _ in 0..20 {
            lock.run(Wait::FOREVER, async |_| site.call::<()>("INCR rounds").await).await.unwrap();
        }
    };
    join(contend(["a", "b", "c"]), contend(["c", "b", "a"])).await;
    assert_eq!(site.call::<i64>("GET rounds").await, 40);
}

pub async fn a_multi_lock_renews_what_it_has_while_it_waits(site: Site) {
    let client = site.client().await;
    let blocker = client.lock("b").acquire(Wait::NONE).await.unwrap();
    let lock = Lock::all([client.lock("a"), client.lock("b")]).lease(Lease::fixed(BRISK));
    let mut waiter = pin!(lock.acquire(Wait::FOREVER));
    let meanwhile = async {
        site.until("EXISTS a", 1).await;
        assert_busy(site.client().await.lock("a").acquire(Wait::up_to(BRISK + SHORT)).await);
    };
    while_pending(&mut waiter, meanwhile).await;
    blocker.release().await.unwrap();
    let _guard = waiter.await.unwrap();
    // Once all its members are held, the multi-lock stops renewing them, and their fixed leases run out.
    site.until("EXISTS a b", 0).await;
}

pub async fn a_multi_lock_is_lost_with_any_member(site: Site) {
    let client = site.client().await;
    let lock = Lock::all([client.lock("a"), client.token_lock("b")]).lease(Lease::renewed(BRISK));
    let guard = lock.acquire(Wait::NONE).await.unwrap();
    site.call::<()>("DEL b").await;
    assert!(matches!(guard.lost().await, Error::Lost { name, .. } if name == "b"));
    assert_lost(guard.release().await);
    assert_eq!(site.call::<i64>("DBSIZE").await, 0);
}

pub async fn a_fenced_multi_lock_has_each_members_token(site: Site) {
    let client = site.client().await;
    client.lock("b").fenced().run(Wait::NONE, async |_| ()).await.unwrap();
    // The futures outlive the locks that made them.
    let acquiring =
        tokio::spawn(Lock::all([client.lock("b"), client.fair_lock("a")]).fenced().acquire(Wait::NONE));
    let (guard, ()) =
        tokio::join!(acquiring, client.lock("c").run(Wait::NONE, async |_| ()).map(Result::unwrap));
    let guard = guard.unwrap().unwrap();
    assert_eq!(guard.tokens().collect::<Vec<_>>(), [("a", 1), ("b", 2)]);
    assert_eq!((guard.token_of("b"), guard.token_of("c")), (Some(2), None));
}
