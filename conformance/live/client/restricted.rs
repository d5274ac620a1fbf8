//! The client and the commands on Redis as people run it: with ACLs, a memory limit, TLS or a proxy.

use std::net::TcpListener;
use std::time::Duration;

use leasehold::{Error, Lease, Lock, Wait};

use crate::real::{Flavor, RealServer};
use crate::redisson::Redisson;
use crate::support::{LONG, PATIENCE, assert_busy, call, eventually, leasehold, options, take};
use crate::twemproxy::Twemproxy;

fn redis(config: &str) -> RealServer {
    RealServer::start(Flavor::Redis, config)
}

/// A primary with this configuration, and its replica.
fn replicated(config: &str) -> (RealServer, RealServer) {
    let primary = redis(&format!("repl-diskless-sync-delay 0\n{config}"));
    let replica = crate::sentinel::replica_of(&primary);
    (primary, replica)
}

/// The URL of a user whose password is `secret`.
fn url_of(user: &str, server: &RealServer) -> String {
    format!("redis://{user}:secret@{}", server.addr())
}

#[test]
fn a_urls_database_and_user_are_honoured() {
    let server = redis("user alice on nopass ~alice:* &* +@all\nuser bob on >secret ~* &* +@all");
    let _guard = take(&options().connect_blocking(server.url() + "?db=2").unwrap().lock("job"));
    assert!(call::<bool>(&(server.url() + "/2"), "EXISTS job"));

    let without_password = |user| options().connect_blocking(format!("redis://{user}@{}", server.addr()));
    let alice = without_password("alice").unwrap();
    drop(take(&alice.lock("alice:job")));
    assert!(matches!(alice.lock("job").acquire_blocking(Wait::NONE), Err(Error::Denied { .. })));
    assert!(matches!(without_password("bob"), Err(Error::Denied { .. })));
}

#[test]
fn a_user_without_info_still_waits_for_replicas_even_for_one_that_comes_later() {
    let primary = redis("repl-diskless-sync-delay 0\nuser app on >secret ~* &* +@all -@dangerous");
    let connect = || options().connect_blocking(url_of("app", &primary)).unwrap();
    let early = connect();
    let replica = crate::sentinel::replica_of(&primary);
    let late = connect();
    replica.pause();
    let is_unconfirmed =
        |lock: Lock| matches!(lock.acquire_blocking(Wait::NONE), Err(Error::Unconfirmed { .. }));
    assert!(is_unconfirmed(late.lock("a")));
    // The early client found no replica when it connected, and has to count the replicas again.
    eventually("the earlier client counts again", || is_unconfirmed(early.lock("b")));
}

#[test]
fn the_client_and_leasehold_check_report_that_the_wait_command_is_denied() {
    let (primary, _replica) = replicated("user app on >secret ~* &* +@all -wait");
    let url = url_of("app", &primary);
    let error =
        options().connect_blocking(&url).unwrap().lock("a").acquire_blocking(Wait::FOREVER).unwrap_err();
    assert!(matches!(error, Error::Denied { .. }) && error.to_string().contains("allow WAIT"), "{error}");
    eventually("the grant is released", || !call::<bool>(&primary.url(), "EXISTS a"));

    leasehold(&["check", &url]).expect(1, "WAIT does not work");
    leasehold(&["check", &primary.url()]).expect(0, "ok       WAIT confirms");
    leasehold(&["run", "--url", &url, "--replicas", "0", "a", "--", "true"]).expect(0, "");
}

#[test]
fn a_server_that_evicts_is_refused_unless_that_is_allowed() {
    let server = redis("maxmemory 100mb\nmaxmemory-policy volatile-lru");
    let (url, lock) = (server.url(), options().connect_blocking(server.url()).unwrap().lock("a"));
    assert!(matches!(lock.acquire_blocking(Wait::FOREVER), Err(Error::Evicting { .. })));
    leasehold(&["run", "--url", &url, "a", "--", "true"]).expect(69, "maxmemory-policy volatile-lru");
    leasehold(&["run", "--url", &url, "--allow-eviction", "a", "--", "true"]).expect(0, "");
    leasehold(&["locks", "--url", &url]).expect(0, "NAME");

    // A connected client notices when eviction is turned off, and when it is turned on again.
    call::<()>(&url, "CONFIG SET maxmemory-policy noeviction");
    take(&lock).release_blocking().unwrap();
    call::<()>(&url, "CONFIG SET maxmemory-policy allkeys-lfu");
    eventually("it notices", || matches!(lock.acquire_blocking(Wait::NONE), Err(Error::Evicting { .. })));
}

#[test]
fn on_a_full_server_every_kind_is_renewed_and_released() {
    let server = RealServer::redis();
    let client = options().connect_blocking(server.url()).unwrap();
    let (leased, plain, latch) =
        (client.leased_semaphore("leased"), client.semaphore("plain"), client.latch("latch"));
    assert_eq!(
        [leased.init_blocking(1), plain.init_blocking(1), latch.init_blocking(2)],
        [const { Ok(true) }; 3]
    );
    let permit = plain.acquire_blocking(1, Wait::NONE).unwrap();
    let guards = [
        client.lock("a"),
        client.fair_lock("b"),
        client.read_lock("c"),
        client.write_lock("d").into(),
        client.token_lock("e"),
        client.deadline_lock("f"),
        leased.permits(1),
    ]
    .map(|lock| take(&lock));
    call::<()>(&server.url(), "CONFIG SET maxmemory 1");
    for guard in guards {
        assert_eq!(guard.extend_blocking(2 * LONG), Ok(()), "{guard:?}");
        assert_eq!(guard.release_blocking(), Ok(()));
    }
    assert_eq!(permit.release_blocking(), Ok(()));
    assert_eq!((plain.available_blocking(), leased.available_blocking()), (Ok(1), Ok(1)));
    assert_eq!(latch.count_down_blocking(), Ok(1));
}

#[test]
fn a_permit_count_that_cannot_be_incremented_is_refused_before_anything_changes() {
    let server = RealServer::redis();
    let semaphore = options().connect_blocking(server.url()).unwrap().leased_semaphore("a");
    call::<()>(&server.url(), "ZADD {a}:timeout 1 expired");
    for count in ["1.5", "1e3", "007", "9223372036854775807"] {
        call::<()>(&server.url(), &format!("SET a {count}"));
        assert!(matches!(semaphore.permits(1).acquire_blocking(Wait::NONE), Err(Error::WrongType { .. })));
        assert_eq!(call::<i64>(&server.url(), "ZCARD {a}:timeout"), 1, "{count}");
    }
}

#[test]
fn a_reader_that_knows_redissons_watchdog_never_overlaps_a_writer() {
    let (server, watchdog) = (RealServer::redis(), Duration::from_secs(3));
    let client = options().redisson_watchdog(watchdog).connect_blocking(server.url()).unwrap();
    let reader = client.read_lock("a").lease(Lease::renewed(LONG)).acquire_blocking(Wait::NONE).unwrap();
    assert!(reader.time_left() <= watchdog);
    let java = Redisson::with_watchdog(&[server.url()], watchdog);
    java.thread().expect("read a acquire 0", "true");
    eventually("Redisson cuts the lease", || call::<u128>(&server.url(), "PTTL a") <= watchdog.as_millis());
    drop(java);

    let writer = client.write_lock("a").acquire_blocking(Wait::up_to(2 * watchdog));
    assert!(writer.is_err() || reader.check().is_err(), "a writer got in beside a reader");
}

#[test]
fn a_user_limited_to_a_key_prefix_can_list_locks_and_run_leasehold_check() {
    let server = redis(
        "user app on >secret ~app:* &app:* +@all\nuser locker on >secret ~app:* &app:* ~redisson_* &redisson_* +@all",
    );
    let (url, admin) = (url_of("app", &server), options().connect_blocking(server.url()).unwrap());
    let _guards = ["app:job", "other:job"].map(|name| take(&admin.lock(name)));
    let listed = options().connect_blocking(&url).unwrap().locks_blocking("*").unwrap();
    assert_eq!(listed.iter().map(|lock| &lock.name).collect::<Vec<_>>(), ["app:job"]);

    leasehold(&["check", &url]).expect(69, "--key-prefix");
    leasehold(&["check", "--key-prefix", "app:", &url]).expect(1, "redisson_lock_token:{app:");
    leasehold(&["check", "--key-prefix", "app:", &url_of("locker", &server)]).expect(0, "works");
}

#[test]
fn a_user_that_may_not_free_a_lock_is_told_so_and_not_that_the_lock_is_free() {
    let server = redis("user outsider on >secret ~app:* +@all\nuser reader on >secret %R~* +@all");
    let _guard = take(&options().connect_blocking(server.url()).unwrap().lock("job"));
    for user in ["outsider", "reader"] {
        leasehold(&["unlock", "--yes", "--url", &url_of(user, &server), "job"]).expect(77, "NOPERM");
    }
}

#[test]
fn leasehold_check_says_that_appendfsync_is_unknown_when_config_is_disabled() {
    let server = redis("appendonly yes\nappendfsync no\nrename-command CONFIG \"\"");
    leasehold(&["check", &server.url()]).expect(0, "CONFIG does not tell appendfsync");
}

#[test]
fn locks_and_check_work_through_twemproxy() {
    let shards = [(); 2].map(|()| RealServer::redis());
    let proxy = Twemproxy::start(&shards);
    let [mine, theirs] = [(); 2].map(|()| options().name("worker").connect_blocking(proxy.url()).unwrap());
    // This proxy ignores hash tags, so these names spread over both shards although they share a tag.
    let names: Vec<_> = (0..16).map(|number| format!("{{same}}:{number}:job")).collect();
    let hold =
        |name| mine.lock(name).lease(Lease::renewed(crate::support::BRISK)).acquire_blocking(Wait::NONE);
    let guards: Vec<_> = names.iter().map(|name| hold(name).unwrap()).collect();
    assert!(shards.iter().all(|shard| call::<usize>(&shard.url(), "DBSIZE") > 0));

    assert_busy(&theirs.lock(&names[0]), crate::support::PAST_A_LEASE);
    let waiter = std::thread::spawn(move || theirs.lock(&names[0]).acquire_blocking(Wait::up_to(PATIENCE)));
    guards.into_iter().for_each(|guard| guard.release_blocking().unwrap());
    waiter.join().unwrap().unwrap().release_blocking().unwrap();

    let report = leasehold(&["check", &proxy.url()]);
    report.expect(1, "ok       scripts run");
    report.expect(1, "FAILED   PUBLISH inside scripts");
}

#[test]
fn a_tls_cluster_takes_a_client_certificate_and_may_announce_its_ip() {
    let dir = tempfile::tempdir().unwrap();
    let made = rcgen::generate_simple_self_signed(["localhost".into()]).unwrap();
    let pem = dir.path().join("both.pem").display().to_string();
    std::fs::write(&pem, made.cert.pem() + &made.signing_key.serialize_pem()).unwrap();
    let port = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port();
    let node = redis(&format!(
        "tls-port {port}\ntls-cert-file {pem}\ntls-key-file {pem}\ntls-ca-cert-file {pem}\n\
         cluster-enabled yes\ntls-cluster yes\ncluster-announce-ip 127.0.0.1"
    ));
    call::<()>(&node.url(), "CLUSTER ADDSLOTSRANGE 0 16383");
    eventually("it serves", || call::<String>(&node.url(), "CLUSTER INFO").contains("cluster_state:ok"));

    let url = format!("rediss://localhost:{port}");
    for command in [&["run", "job"][..], &["locks"], &["check"]] {
        let with = |options: &[&str]| {
            let rest: &[&str] = if command[0] == "run" { &["--", "true"] } else { &[] };
            crate::support::leasehold_with(
                &[command, &["--url", &url], options, rest].concat(),
                &[("SSL_CERT_FILE", &pem)],
            )
        };
        with(&["--client-cert", &pem, "--client-key", &pem]).expect(0, "");
        // Without a certificate the connection fails. Only the host is looked for in the message, because the
        // TLS alert that names the cause can be lost in the connection reset that follows it.
        with(&["--timeout", "1s"]).expect(69, "localhost");
    }
}
