//! The client through a real Sentinel failover: a primary, its replica and a sentinel.

use std::collections::HashMap;
use std::time::Duration;

use leasehold::{Client, Error, Fenced, Guard, Lease, Loss, Wait};

use crate::real::{Flavor, RealServer};
use crate::support::{BRISK, LONG, PATIENCE, assert_busy, call, eventually, leasehold, options, take};

/// The exit status of `leasehold` when the server denies it permission.
const DENIED: i32 = 77;

struct Service {
    primary: RealServer,
    replica: RealServer,
    sentinel: RealServer,
}

/// Starts a replica, and returns once it confirms writes.
pub fn replica_of(primary: &RealServer) -> RealServer {
    let replica = RealServer::start(Flavor::Redis, &format!("replicaof 127.0.0.1 {}", primary.addr().port()));
    let online = format!("port={},state=online", replica.addr().port());
    eventually("the replica is online", || {
        call::<String>(&replica.url(), "INFO replication").contains("master_link_status:up")
            && call::<String>(&primary.url(), "INFO replication").contains(&online)
    });
    replica
}

/// Starts a sentinel, and returns once it knows a replica of the primary.
fn sentinel_of(primary: &RealServer) -> RealServer {
    let config = format!("sentinel monitor locks 127.0.0.1 {} 1", primary.addr().port());
    let sentinel = RealServer::start(Flavor::Redis, &config);
    eventually("the sentinel knows the replica", || {
        let replicas: Vec<HashMap<String, String>> = call(&sentinel.url(), "SENTINEL REPLICAS locks");
        replicas.iter().any(|replica| replica["flags"] == "slave" && replica["master-link-status"] == "ok")
    });
    sentinel
}

impl Service {
    fn start() -> Service {
        let primary = RealServer::start(Flavor::Redis, "repl-diskless-sync-delay 0");
        Service { replica: replica_of(&primary), sentinel: sentinel_of(&primary), primary }
    }

    fn client(&self) -> Client {
        options().connect_blocking(format!("redis+sentinel://{}/locks", self.sentinel.addr())).unwrap()
    }

    /// Waits until the replica is promoted. The sentinel's timeouts are shortened only now, so that a busy
    /// machine cannot cause a failover earlier in the test.
    fn await_promotion(&self) {
        let shorten_timeouts = "SENTINEL SET locks down-after-milliseconds 2000 failover-timeout 5000";
        call::<()>(&self.sentinel.url(), shorten_timeouts);
        eventually("the replica is promoted", || {
            let (_, port): (String, u16) =
                call(&self.sentinel.url(), "SENTINEL GET-MASTER-ADDR-BY-NAME locks");
            port == self.replica.addr().port()
        });
    }
}

fn hold(client: &Client, lease: Lease) -> Guard<Fenced> {
    client.lock("job").fenced().lease(lease).acquire_blocking(Wait::NONE).unwrap()
}

/// The rival takes the lock as soon as it can. By then `guard` must report that it has lost the lock.
fn assert_told_before_a_rival_gets_in(guard: &Guard<Fenced>, rival: &Client) {
    let successor = rival.lock("job").fenced().acquire_blocking(Wait::up_to(PATIENCE)).unwrap();
    assert!(matches!(guard.check(), Err(Error::Lost { .. })), "two holders");
    assert!(successor.token() > guard.token());
}

/// Asserts that a holder keeps its lock through the failover that follows `fail`'s damage to the primary.
fn assert_kept_through(fail: impl FnOnce(&mut RealServer)) {
    let mut service = Service::start();
    let (holder, rival) = (service.client(), service.client());
    let guard = hold(&holder, Lease::renewed(LONG));
    fail(&mut service.primary);
    service.await_promotion();

    eventually("the holder reaches the new primary", || guard.extend_blocking(2 * LONG).is_ok());
    assert!(call::<u64>(&service.replica.url(), "TTL job") > LONG.as_secs());
    assert_busy(&rival.lock("job"), Wait::NONE);

    let token = guard.token();
    guard.release_blocking().unwrap();
    assert_eq!(take(&rival.lock("job").fenced()).token(), token + 1);
}

#[test]
fn a_holder_keeps_its_lock_when_the_primary_crashes() {
    assert_kept_through(RealServer::kill);
}

#[test]
fn a_holder_keeps_its_lock_when_the_primary_hangs() {
    assert_kept_through(|primary| primary.pause());
}

#[test]
fn a_holder_whose_lease_is_shorter_than_the_failover_is_told() {
    let mut service = Service::start();
    let (holder, rival) = (service.client(), service.client());
    let guard = hold(&holder, Lease::renewed(BRISK));
    service.primary.kill();
    assert!(matches!(guard.lost_blocking(), Error::Lost { cause: Loss::Expired, .. }));

    service.await_promotion();
    assert_told_before_a_rival_gets_in(&guard, &rival);
}

#[test]
fn a_holder_in_the_midst_of_a_failover_keeps_its_lock_or_is_told() {
    let mut service = Service::start();
    let (holder, rival) = (service.client(), service.client());
    let guard = hold(&holder, Lease::renewed(BRISK));
    service.primary.kill();
    service.await_promotion();

    match rival.lock("job").acquire_blocking(Wait::up_to(BRISK + Duration::from_secs(1))) {
        Ok(_successor) => assert!(matches!(guard.check(), Err(Error::Lost { .. })), "two holders"),
        // A renewal may have reached the server just after the holder gave the lock up as lost. The key then
        // stays for one more lease.
        Err(Error::Busy { .. }) if guard.check().is_err() => {
            assert_told_before_a_rival_gets_in(&guard, &rival)
        }
        Err(Error::Busy { .. }) => guard.release_blocking().unwrap(),
        Err(error) => panic!("{error}"),
    }
}

#[test]
fn a_holder_is_told_when_the_new_primary_lacks_its_lock() {
    let mut service = Service::start();
    let guard = hold(&service.client(), Lease::renewed(LONG));
    service.primary.kill();
    call::<()>(&service.replica.url(), "CONFIG SET replica-read-only no");
    assert_eq!(call::<i64>(&service.replica.url(), "DEL job"), 1);
    service.await_promotion();

    assert!(matches!(guard.extend_blocking(LONG), Err(Error::Lost { cause: Loss::Revoked, .. })));
    assert!(guard.check().is_err());
}

#[test]
fn a_grant_that_the_replica_did_not_confirm_is_released_and_reported() {
    let service = Service::start();
    let lock = service.client().lock("job").lease(Lease::fixed(LONG));
    service.replica.pause();

    let outcome = lock.acquire_blocking(Wait::NONE);
    assert!(matches!(outcome, Err(Error::Unconfirmed { confirmed: 0, required: 1, .. })), "{outcome:?}");
    eventually("the grant is released", || !call::<bool>(&service.primary.url(), "EXISTS job"));
}

#[test]
fn a_renewal_that_the_replica_did_not_confirm_moves_no_deadline() {
    let service = Service::start();
    let guard = hold(&service.client(), Lease::fixed(LONG));
    service.replica.pause();

    let outcome = guard.extend_blocking(2 * LONG);
    assert!(matches!(outcome, Err(Error::Unconfirmed { .. })), "{outcome:?}");
    assert!(guard.time_left() <= LONG);
}

#[test]
fn a_primary_without_its_replica_renews_only_if_most_sentinels_vouch_for_it() {
    let mut service = Service::start();
    let others = [(); 2].map(|()| sentinel_of(&service.primary));
    let hosts = [&service.sentinel, &others[0], &others[1]].map(|it| it.addr().to_string()).join(",");
    let client = options().connect_blocking(format!("redis+sentinel://{hosts}/locks")).unwrap();
    let guard = hold(&client, Lease::fixed(LONG));

    // This is what the client sees from the primary's side of a partition.
    others.iter().for_each(RealServer::pause);
    service.replica.kill();
    for _ in 0..3 {
        assert!(guard.extend_blocking(2 * LONG).is_err());
    }
    assert!(guard.time_left() <= LONG);

    others[0].resume();
    eventually("two of three vouch for it", || guard.extend_blocking(2 * LONG).is_ok());
}

#[test]
fn one_hung_replica_of_two_ends_no_hold() {
    let service = Service::start();
    let second = replica_of(&service.primary);
    let clients = [service.client(), options().connect_blocking(service.primary.url()).unwrap()];
    let guards = [("a", &clients[0]), ("b", &clients[1])].map(|(name, client)| take(&client.lock(name)));
    eventually("both replicas have both locks", || call::<i64>(&second.url(), "EXISTS a b") == 2);
    second.pause();
    for guard in guards.iter().cycle().take(4) {
        assert_eq!(guard.extend_blocking(2 * LONG), Ok(()));
    }
}

#[test]
fn a_user_who_can_neither_count_replicas_nor_wait_for_them_is_refused() {
    let service = Service::start();
    call::<()>(&service.primary.url(), "ACL SETUSER app on >secret ~* &* +@all -info -wait");
    let url = format!("redis+sentinel://app:secret@{}/locks", service.sentinel.addr());
    leasehold(&["run", "--url", &url, "job", "--", "true"]).expect(DENIED, "allow WAIT");
    leasehold(&["run", "--url", &url, "--replicas", "0", "job", "--", "true"]).expect(0, "");
}

#[test]
fn check_takes_a_sentinel_url() {
    let service = Service::start();
    let url = format!("redis+sentinel://{}/locks", service.sentinel.addr());
    leasehold(&["check", &url]).expect(0, &service.primary.addr().to_string());
}
