//! Cluster redirects and Sentinel failovers. Embedded leasehold servers hold the locks, and fake cluster
//! nodes and sentinels direct the client to them.

use std::io::Write;
use std::net::{SocketAddr, TcpListener};
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;
use std::thread;

use leasehold::{Client, Error, Lease, Server, Wait};
use parking_lot::Mutex;

use super::behaviour::site::{LONG, assert_busy};
use super::number;

/// Starts a fake server that answers `HELLO` itself. For any other command it sends the RESP text that
/// `answer` returns. `answer` gets the command's words, joined by spaces, and the fake server's address.
fn stand_in(answer: impl Fn(&str, SocketAddr) -> String + Send + Sync + 'static) -> SocketAddr {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let (address, answer) = (listener.local_addr().unwrap(), Arc::new(answer));
    thread::spawn(move || {
        for mut socket in listener.incoming().flatten() {
            let answer = answer.clone();
            thread::spawn(move || {
                let mut parser = redis::Parser::new();
                while let Ok(command) = parser.parse_value(&socket) {
                    let command = redis::from_redis_value::<Vec<String>>(command).unwrap().join(" ");
                    let reply =
                        if command.starts_with("HELLO") { "%0".into() } else { answer(&command, address) };
                    let _client_gone = socket.write_all(format!("{reply}\r\n").as_bytes());
                }
            });
        }
    });
    address
}

/// A cluster node that claims every slot, and answers each script with `code` and the address of `target`.
fn redirecting_node(code: &'static str, target: SocketAddr) -> SocketAddr {
    let has_moved = AtomicBool::new(false);
    stand_in(move |command, own| match command {
        "INFO" => "$17\r\ncluster_enabled:1".into(),
        "CLUSTER SLOTS" => {
            let port = if has_moved.load(SeqCst) { target.port() } else { own.port() };
            format!("*1\r\n*3\r\n:0\r\n:16383\r\n*2\r\n+127.0.0.1\r\n:{port}")
        }
        _ => {
            has_moved.store(code == "MOVED", SeqCst);
            let slot_of_key_a = 15495;
            format!("-{code} {slot_of_key_a} {target}")
        }
    })
}

#[tokio::test]
async fn a_lock_follows_moved_and_ask() {
    for code in ["MOVED", "ASK"] {
        let target = leasehold::Sandbox::start().unwrap().into_cluster();
        let client = Client::connect(redirecting_node(code, target.addr()).to_string()).await.unwrap();
        let guard = client.fair_lock("a").acquire(Wait::NONE).await.unwrap();
        assert_eq!(number(&target, "EXISTS a"), 1, "{code}");
        assert_eq!(guard.release().await, Ok(()));
        assert_eq!(number(&target, "EXISTS a"), 0, "{code}");
    }
}

/// What a sentinel believes.
#[derive(Clone, Copy)]
struct View {
    primary: SocketAddr,
    epoch: u32,
    flags: &'static str,
}

/// Starts a fake sentinel. Returns its address, and its view for the test to change.
fn sentinel(view: View) -> (SocketAddr, Arc<Mutex<View>>) {
    let view = Arc::new(Mutex::new(view));
    let shared = view.clone();
    let address = stand_in(move |command, _| {
        let View { primary, epoch, flags } = *shared.lock();
        let port = primary.port();
        match command {
            "SENTINEL MASTER locks" => {
                format!("%4 +ip +127.0.0.1 +port +{port} +config-epoch +{epoch} +flags +{flags}")
                    .replace(' ', "\r\n")
            }
            "SENTINEL GET-MASTER-ADDR-BY-NAME locks" => format!("*2\r\n+127.0.0.1\r\n+{port}"),
            _ => "+OK".into(),
        }
    });
    (address, view)
}

#[tokio::test]
async fn a_client_follows_the_newest_sentinel_through_a_failover() {
    let [old, new] = [(); 2].map(|()| Server::builder().start().unwrap());
    let before = View { primary: old.addr(), epoch: 1, flags: "master" };
    let [(stale, _), (current, view)] = [before; 2].map(sentinel);
    let client = Client::connect(format!("redis+sentinel://{stale},{current}/locks")).await.unwrap();
    let lock = client.lock("a").lease(Lease::fixed(LONG));
    let guard = lock.acquire(Wait::NONE).await.unwrap();
    assert_busy(old.client().lock("a").acquire(Wait::NONE).await);

    // While no replica is promoted, the old primary is not used, although it answers.
    view.lock().flags = "master,failover_in_progress";
    old.call(["CLIENT", "KILL", "TYPE", "normal"]);
    let error = guard.extend(LONG).await.unwrap_err();
    assert!(
        matches!(error, Error::Unavailable { .. }) && error.to_string().contains("failing over"),
        "{error}"
    );

    new.call(["LOCK.ACQUIRE", "a", guard.owner(), "LEASE", "600000"]);
    *view.lock() = View { primary: new.addr(), epoch: 2, flags: "master" };
    assert_eq!(guard.release().await, Ok(()));
    assert_eq!((number(&old, "EXISTS a"), number(&new, "EXISTS a")), (1, 0));
}
