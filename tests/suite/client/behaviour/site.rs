//! The servers of one test, and each kind of lock on them.

use std::sync::Arc;
use std::time::Duration;

use leasehold::{Client, ClientOptions, Error, Lease, Lock, Redlock, Wait};
use redis::FromRedisValue;
use redis::aio::MultiplexedConnection;

use super::proxy::Proxy;

/// Longer than any test takes.
pub const LONG: Duration = Duration::from_secs(600);

/// A lease that a test can wait out.
pub const SHORT: Duration = Duration::from_millis(600);

/// A lease that a test can wait out, and that a loaded machine still renews in time.
pub const BRISK: Duration = Duration::from_millis(1800);

/// Three fresh servers of one type. A Redlock uses all three, and every other kind of lock uses the first.
pub trait Servers: Send + Sync + 'static {
    fn urls(&self) -> [String; 3];

    fn options(&self) -> ClientOptions {
        ClientOptions::new()
    }

    /// An in-process client, for tests to use in place of one that connects by URL.
    fn local_client(&self) -> Option<Client> {
        None
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Kind {
    Exclusive,
    Fenced,
    Spin,
    Fair,
    Write,
    Read,
    Token,
    Deadline,
    Permit,
    Multi,
    Redlock,
}

use Kind::*;

const KINDS: [Kind; 11] =
    [Exclusive, Fenced, Spin, Fair, Write, Read, Token, Deadline, Permit, Multi, Redlock];

/// The servers that one test runs on.
#[derive(Clone)]
pub struct Site {
    servers: Arc<dyn Servers>,
    /// A plain connection to each server, for commands that bypass the lock client.
    raw: Vec<MultiplexedConnection>,
}

impl Site {
    pub async fn run(servers: impl Servers, test: impl AsyncFnOnce(Site)) {
        let mut raw = Vec::new();
        for url in servers.urls() {
            let config =
                redis::AsyncConnectionConfig::new().set_connection_timeout(None).set_response_timeout(None);
            let client = redis::Client::open(url).unwrap();
            raw.push(client.get_multiplexed_async_connection_with_config(&config).await.unwrap());
        }
        let site = Site { servers: Arc::new(servers), raw };
        tokio::time::timeout(Duration::from_secs(120), test(site)).await.expect("the test hung");
    }

    pub fn urls(&self) -> [String; 3] {
        self.servers.urls()
    }

    pub fn options(&self) -> ClientOptions {
        self.servers.options()
    }

    pub async fn client(&self) -> Client {
        match self.servers.local_client() {
            Some(client) => client,
            None => self.options().connect(&self.urls()[0]).await.unwrap(),
        }
    }

    /// A client of the first server, behind a proxy of its own.
    pub async fn proxied(&self, options: ClientOptions) -> (Client, Proxy) {
        let proxy = Proxy::start(&self.urls()[0]).await;
        (options.connect(&proxy.url).await.unwrap(), proxy)
    }

    /// Runs a command, given as words, on the first server.
    pub async fn call<T: FromRedisValue>(&self, command: &str) -> T {
        self.call_on(0, command).await
    }

    pub async fn call_on<T: FromRedisValue>(&self, server: usize, command: &str) -> T {
        let words: Vec<_> = command.split(' ').collect();
        redis::cmd(words[0]).arg(&words[1..]).query_async(&mut self.raw[server].clone()).await.unwrap()
    }

    /// Completes once a command's reply is `expected`.
    pub async fn until(&self, command: &str, expected: i64) {
        eventually(async || self.call::<i64>(command).await == expected).await;
    }

    pub async fn until_subscribed(&self, channel: &str) {
        eventually(async || self.call::<(String, i64)>(&format!("PUBSUB NUMSUB {channel}")).await.1 > 0)
            .await;
    }

    /// Runs `test` on every kind at once.
    pub async fn each_kind<F: Future<Output = ()> + 'static>(&self, test: impl Fn(Subject) -> F) {
        let has_urls = self.servers.local_client().is_none();
        self.each_of(KINDS.into_iter().filter(|&kind| kind != Redlock || has_urls), test).await;
    }

    /// Runs `test` on every kind that lives on one server.
    pub async fn each_kind_on_one_server<F: Future<Output = ()> + 'static>(
        &self,
        test: impl Fn(Subject) -> F,
    ) {
        self.each_of(KINDS.into_iter().filter(|&kind| kind != Redlock), test).await;
    }

    async fn each_of<F>(&self, kinds: impl Iterator<Item = Kind>, test: impl Fn(Subject) -> F)
    where
        F: Future<Output = ()> + 'static,
    {
        let tasks = tokio::task::LocalSet::new();
        let mut running = Vec::new();
        for kind in kinds {
            running.push((kind, tasks.spawn_local(test(Subject::new(self, kind).await))));
        }
        for (kind, task) in running {
            assert!(tasks.run_until(task).await.is_ok(), "failed for {kind:?}");
        }
    }
}

enum LockClient {
    OneServer(Client),
    SeveralServers(Redlock),
}

/// One kind of lock under test. `lock` and `rival` are two clients' handles to it, which exclude each other.
/// Both have long fixed leases.
pub struct Subject {
    pub site: Site,
    pub kind: Kind,
    pub name: String,
    pub lock: Lock,
    pub rival: Lock,
    /// The clients of `lock` and `rival`.
    clients: [LockClient; 2],
}

impl Subject {
    async fn new(site: &Site, kind: Kind) -> Subject {
        let name = format!("{kind:?}");
        let connect = async |kind: Kind| {
            if kind == Redlock {
                let servers = site.options().connect_redlock(site.urls()).await.unwrap();
                return (servers.lock(&name), LockClient::SeveralServers(servers));
            }
            let client = site.client().await;
            (lock_of(kind, &client, &name), LockClient::OneServer(client))
        };
        let (lock, lock_client) = connect(kind).await;
        let (rival, rival_client) = connect(if kind == Read { Write } else { kind }).await;
        if let (Permit, LockClient::OneServer(client)) = (kind, &lock_client) {
            assert_eq!(client.leased_semaphore(&name).init(1).await, Ok(true));
        }
        let [lock, rival] = [lock, rival].map(|lock| lock.lease(Lease::fixed(LONG)));
        Subject { site: site.clone(), kind, name, lock, rival, clients: [lock_client, rival_client] }
    }

    /// Returns `lock` with another lease.
    pub fn with(&self, lease: Lease) -> Lock {
        self.lock.clone().lease(lease)
    }

    /// The same lock through a proxy, from a client that gives up after `timeout`.
    pub async fn proxied(&self, timeout: Duration) -> (Lock, Client, Proxy) {
        let (client, proxy) = self.site.proxied(self.site.options().timeout(timeout)).await;
        (lock_of(self.kind, &client, &self.name).lease(Lease::fixed(LONG)), client, proxy)
    }

    pub async fn flush(&self) {
        for lock_client in &self.clients {
            match lock_client {
                LockClient::OneServer(client) => client.flush().await,
                LockClient::SeveralServers(servers) => servers.flush().await,
            }
        }
    }

    pub async fn assert_held(&self) {
        assert_busy(self.rival.acquire(Wait::NONE).await);
    }

    /// Asserts that nobody holds the lock, and that no leftover waiter blocks it or gets it after a release.
    pub async fn assert_free(&self) {
        self.flush().await;
        assert_eq!(self.lock.info().await, Ok(None));
        self.rival.acquire(Wait::NONE).await.unwrap().release().await.unwrap();
        self.flush().await;
        assert_eq!(self.rival.info().await, Ok(None));
        if self.kind == Permit {
            // The semaphore's key, which is named after its kind, counts the free permits.
            assert_eq!(self.site.call::<i64>("GET Permit").await, 1);
        }
    }
}

fn lock_of(kind: Kind, client: &Client, name: &str) -> Lock {
    match kind {
        Exclusive | Redlock => client.lock(name),
        Fenced => client.lock(name).fenced().into(),
        Spin => client.spin_lock(name),
        Fair => client.fair_lock(name),
        Write => client.write_lock(name).into(),
        Read => client.read_lock(name),
        Token => client.token_lock(name),
        Deadline => client.deadline_lock(name),
        Permit => client.leased_semaphore(name).permits(1),
        Multi => Lock::all([client.fair_lock(format!("{name}:2")), client.lock(name)]),
    }
}

#[track_caller]
pub fn assert_busy<T: std::fmt::Debug>(outcome: Result<T, Error>) {
    assert!(matches!(outcome, Err(Error::Busy { .. })), "not busy: {outcome:?}");
}

#[track_caller]
pub fn assert_lost<T: std::fmt::Debug>(outcome: Result<T, Error>) {
    assert!(matches!(outcome, Err(Error::Lost { .. })), "not lost: {outcome:?}");
}

/// Polls until `condition` holds. It is for a state of the server that no event announces.
pub async fn eventually(mut condition: impl AsyncFnMut() -> bool) {
    while !condition().await {
        tokio::time::sleep(Duration::from_millis(5)).await;
    }
}

/// Polls `waiter` until `meanwhile` has finished, and panics if `waiter` finishes first.
pub async fn while_pending<T>(
    waiter: impl Future<Output: std::fmt::Debug>,
    meanwhile: impl Future<Output = T>,
) -> T {
    tokio::select! {
        biased;
        early = waiter => panic!("finished too early: {early:?}"),
        outcome = meanwhile => outcome,
    }
}
