//! The client on real servers that restrict access, lack some commands or have replicas.

use std::pin::pin;

use futures_util::future::join_all;
use leasehold::{Client, ClientOptions, Error, Lease, Wait};

use super::behaviour::proxy::Proxy;
use super::behaviour::site::{BRISK, LONG, eventually, while_pending};
use crate::real::{Flavor, RealServer};

fn call<T: redis::FromRedisValue>(url: &str, command: &str) -> T {
    let words: Vec<_> = command.split(' ').collect();
    let mut connection = redis::Client::open(url).unwrap().get_connection().unwrap();
    redis::cmd(words[0]).arg(&words[1..]).query(&mut connection).unwrap()
}

/// Releases a lock while another task waits for it, and checks that the waiter gets it long before the lease
/// would have ended. Returns the proxy, which has recorded the requests.
async fn hand_over(url: &str) -> Proxy {
    let proxy = Proxy::start(url).await;
    let lock = Client::connect(&proxy.url).await.unwrap().lock("a").lease(Lease::fixed(LONG));
    let guard = lock.acquire(Wait::NONE).await.unwrap();
    let mut waiter = pin!(lock.acquire(Wait::FOREVER));
    // One acquire is the holder's, so the waiter has tried three times.
    while_pending(&mut waiter, proxy.seen("acquire", 4)).await;
    guard.release().await.unwrap();
    tokio::time::timeout(LONG / 10, waiter).await.unwrap().unwrap().release().await.unwrap();
    proxy
}

#[tokio::test]
async fn a_unix_socket_takes_a_password_and_a_database() {
    let dir = tempfile::tempdir().unwrap();
    let socket = dir.path().join("redis.sock").display().to_string();
    let server = RealServer::start(Flavor::Redis, &format!("unixsocket {socket}\nrequirepass sesame"));
    let client = Client::connect(format!("unix://{socket}?db=3&pass=sesame")).await.unwrap();
    let _guard = client.lock("a").acquire(Wait::NONE).await.unwrap();
    assert!(call::<bool>(&format!("redis://:sesame@{}/3", server.addr()), "EXISTS a"));

    for url in [format!("unix://{socket}?pass=guess"), server.url()] {
        assert!(matches!(Client::connect(url).await, Err(Error::Denied { .. })));
    }
}

#[tokio::test]
async fn a_server_that_refuses_publish_still_hands_over() {
    hand_over(&RealServer::start(Flavor::Redis, "user default on nopass ~* &* +@all -publish").url()).await;
}

#[tokio::test]
async fn a_user_without_channels_or_info_still_hands_over() {
    let rules = "user default on nopass ~* resetchannels +@all -@dangerous";
    hand_over(&RealServer::start(Flavor::Redis, rules).url()).await;
}

#[tokio::test]
async fn a_batch_that_is_refused_whole_is_sent_again_call_by_call() {
    let server = RealServer::start(Flavor::Redis, "user default on nopass ~mine:* &* +@all");
    let client = Client::connect(server.url()).await.unwrap();
    let names = (0..20).map(|number| format!("{}:{number}", if number == 15 { "theirs" } else { "mine" }));
    let mut outcomes =
        join_all(names.map(async |name| client.lock(name).run(Wait::NONE, async |_| ()).await)).await;
    assert!(matches!(outcomes.remove(15), Err(Error::Denied { .. })));
    assert_eq!(outcomes, vec![Ok(()); 19]);
}

#[tokio::test]
async fn a_server_without_resp3_is_polled() {
    let server = RealServer::start(Flavor::Redis, "rename-command HELLO \"\"");
    assert_eq!(hand_over(&server.url()).await.count("subscribe"), 0);
}

#[tokio::test]
async fn an_error_hides_the_password_even_if_the_server_quotes_it() {
    let server = RealServer::start(Flavor::Redis, "rename-command HELLO \"\"\nrename-command AUTH \"\"");
    let error = Client::connect(format!("redis://:sesame@{}", server.addr())).await.unwrap_err();
    assert!(!format!("{error} {error:?}").contains("sesame"), "{error}");
}

#[tokio::test]
async fn a_full_server_still_renews_and_releases() {
    let server = RealServer::redis();
    let client = Client::connect(server.url()).await.unwrap();
    let guard = client.lock("a").acquire(Wait::NONE).await.unwrap();
    call::<()>(&server.url(), "CONFIG SET maxmemory 1");
    let refused = client.lock("b").acquire(Wait::FOREVER).await.unwrap_err();
    assert!(matches!(&refused, Error::Server { message, .. } if message.contains("OOM")), "{refused}");
    assert_eq!(guard.extend(LONG).await, Ok(()));
    assert_eq!(guard.release().await, Ok(()));
}

#[tokio::test]
async fn a_grant_or_renewal_counts_only_once_the_replica_has_it() {
    let primary = RealServer::start(Flavor::Redis, "repl-diskless-sync-delay 0");
    // The client connects before there is a replica. It sends `WAIT` once it has noticed the replica.
    let client = Client::connect(primary.url()).await.unwrap();
    let mut replica =
        RealServer::start(Flavor::Redis, &format!("replicaof 127.0.0.1 {}", primary.addr().port()));
    eventually(async || {
        client.lock("probe").run(Wait::NONE, async |_| ()).await.ok();
        call::<String>(&primary.url(), "INFO commandstats").contains("cmdstat_wait:")
    })
    .await;
    let guard = client.lock("held").lease(Lease::renewed(BRISK * 2)).acquire(Wait::NONE).await.unwrap();
    assert!(call::<bool>(&replica.url(), "EXISTS held"));

    replica.pause();
    let refused = client.lock("new").acquire(Wait::NONE).await.unwrap_err();
    assert!(matches!(refused, Error::Unconfirmed { confirmed: 0, required: 1, .. }), "{refused}");
    assert!(!call::<bool>(&primary.url(), "EXISTS new"));
    guard.lost().await;
    assert!(call::<bool>(&primary.url(), "EXISTS held"), "the primary did renew it");

    let trusting = ClientOptions::new().replicas(0).connect(primary.url()).await.unwrap();
    assert_eq!(trusting.lock("new").run(Wait::NONE, async |_| ()).await, Ok(()));
    replica.kill();
    eventually(async || client.lock("new").acquire(Wait::NONE).await.is_ok()).await;
}

#[tokio::test]
async fn a_resent_grant_is_confirmed_like_the_first() {
    let primary = RealServer::start(Flavor::Redis, "repl-diskless-sync-delay 0");
    let replica = RealServer::start(Flavor::Redis, &format!("replicaof 127.0.0.1 {}", primary.addr().port()));
    eventually(async || call::<String>(&primary.url(), "INFO replication").contains("state=online")).await;
    let proxy = Proxy::start(&primary.url()).await;
    let client = ClientOptions::new().timeout(BRISK).connect(&proxy.url).await.unwrap();
    client.leased_semaphore("permits").init(1).await.unwrap();
    replica.pause();
    let locks = [
        client.lock("exclusive"),
        client.fair_lock("fair"),
        client.read_lock("read"),
        client.write_lock("write").into(),
        client.token_lock("token"),
        client.deadline_lock("deadline"),
        client.leased_semaphore("permits").permits(1),
    ];
    for lock in locks {
        proxy.lose_reply_to("acquire");
        assert!(matches!(lock.acquire(Wait::NONE).await, Err(Error::Unconfirmed { .. })), "{lock:?}");
        assert_eq!(lock.is_locked().await, Ok(false), "{lock:?}");
    }
}

#[tokio::test]
async fn a_primary_whose_replica_may_have_been_promoted_grants_and_renews_nothing() {
    let primary = RealServer::start(Flavor::Redis, "repl-diskless-sync-delay 0");
    let mut replica = crate::sentinel::replica_of(&primary);
    let client = Client::connect(primary.url()).await.unwrap();
    let guard = client.lock("held").lease(Lease::fixed(LONG)).acquire(Wait::NONE).await.unwrap();

    call::<()>(&replica.url(), "REPLICAOF NO ONE");
    eventually(async || call::<String>(&primary.url(), "INFO replication").contains("connected_slaves:0"))
        .await;
    for _ in 0..3 {
        assert!(matches!(guard.extend(2 * LONG).await, Err(Error::Unconfirmed { .. })));
        assert!(matches!(client.lock("new").acquire(Wait::NONE).await, Err(Error::Unconfirmed { .. })));
    }

    replica.kill();
    assert_eq!(guard.extend(2 * LONG).await, Ok(()));
}

#[tokio::test]
async fn a_url_that_now_leads_to_the_promoted_replica_needs_no_replica() {
    let primary = RealServer::start(Flavor::Redis, "repl-diskless-sync-delay 0");
    let replica = crate::sentinel::replica_of(&primary);
    let client = Client::connect(primary.url()).await.unwrap();
    let guard = client.lock("held").lease(Lease::fixed(LONG)).acquire(Wait::NONE).await.unwrap();

    // The replica takes over the primary's address. A listener keeps the replica's former port open, so that
    // the client cannot conclude that the replica has stopped.
    call::<()>(&replica.url(), "REPLICAOF NO ONE");
    let port = primary.addr().port();
    drop(primary);
    call::<()>(&replica.url(), &format!("CONFIG SET port {port}"));
    let _former_port = std::net::TcpListener::bind(replica.addr()).unwrap();
    assert_eq!(guard.extend(2 * LONG).await, Ok(()));
}
