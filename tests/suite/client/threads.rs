//! Many threads at once, where a race between a push, a destructor and the watchdog would show.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;

use leasehold::{Client, ClientOptions, Lease, Lock, Server, Wait};
use tokio::task::{JoinSet, yield_now};

use super::behaviour::site::LONG;
use super::number;

/// Starts tasks that take `lock`, and aborts about half of them wherever they happen to be.
async fn take_and_abort(lock: Lock, inside: Arc<AtomicBool>, seed: u64) {
    let mut random = fastrand::Rng::with_seed(seed);
    for _ in 0..150 {
        let (lock, inside) = (lock.clone(), inside.clone());
        let task = tokio::spawn(async move {
            let guard = lock.acquire(Wait::FOREVER).await.unwrap();
            assert!(!inside.swap(true, SeqCst), "two holders");
            std::thread::yield_now();
            inside.store(false, SeqCst);
            guard.release().await.unwrap();
        });
        if random.bool() {
            for _ in 0..random.u32(0..8) {
                yield_now().await;
            }
            task.abort();
        }
        assert!(!task.await.is_err_and(|error| error.is_panic()));
    }
}

#[tokio::test(flavor = "multi_thread", worker_threads = 4)]
async fn tasks_aborted_at_random_leave_nothing_with_any_kind_of_client() {
    let server = Server::builder().start().unwrap();
    let scripted = ClientOptions::new().scripts_only();
    let clients = [
        server.client(),
        server.client_with(scripted.clone()),
        Client::connect(server.url()).await.unwrap(),
        scripted.connect(server.url()).await.unwrap(),
    ];
    let mut tasks = JoinSet::new();
    for kind in [|client: &Client| client.lock("a"), |client: &Client| client.fair_lock("b")] {
        let inside = Arc::default();
        for (client, seed) in clients.iter().cycle().zip(0..12) {
            let lock = kind(client).lease(Lease::renewed(LONG));
            tasks.spawn(take_and_abort(lock, Arc::clone(&inside), seed));
        }
    }
    tokio::time::timeout(LONG / 3, tasks.join_all()).await.expect("an orphan holds the lock");
    for client in &clients {
        client.flush().await;
    }
    assert_eq!(number(&server, "DBSIZE"), 0);
}
