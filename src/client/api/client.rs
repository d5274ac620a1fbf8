//! [`Client`], which connects to a server and creates the handles for each kind of lock.

use std::fmt;
use std::sync::Arc;

use tokio::runtime::Handle;

use super::counters::{Counter, Latch, LeasedSemaphore, Semaphore};
use super::lock::Lock;
use super::markers::Writer;
use crate::client::base::{ClientOptions, Context, Error};
use crate::client::holding::{ClientLock, ClientState};
use crate::client::kinds::{self, KindDefinition, LockSettings};
use crate::client::transport::{Location, Retries, parse_url};
use crate::clock::Clock;

/// A client of one leasehold, Redis or Valkey deployment. Clones share its connections.
///
/// It uses leasehold's `LOCK.*` commands if the server has them, and Lua scripts otherwise. It reconnects by
/// itself. Its connections, one for commands and one for subscriptions, serve any number of locks and
/// waiters.
///
/// ```no_run
/// # use std::time::Duration;
/// # use leasehold::{Client, Wait};
/// # async fn example() -> Result<(), leasehold::Error> {
/// let client = Client::connect("redis://127.0.0.1").await?;
/// let guard = client.lock("invoice:42").fenced().acquire(Wait::up_to(Duration::from_secs(5))).await?;
/// println!("writing with token {}", guard.token());
/// guard.release().await
/// # }
/// ```
#[derive(Clone)]
pub struct Client {
    pub(super) state: Arc<ClientState>,
    /// In a blocking client, a value whose destructor waits for the releases that are still under way.
    pub(super) _flush_on_drop: Option<Arc<dyn Send + Sync>>,
}

impl Client {
    /// Connects to a server, to a Cluster through any of its nodes, or to a Sentinel service.
    ///
    /// | URL | Meaning |
    /// |---|---|
    /// | `redis://[user:password@]host[:port][/database]`, or `host:port` | TCP |
    /// | `rediss://...` | TLS, trusting the system's roots or `SSL_CERT_FILE` |
    /// | `unix:///path[?db=N&user=U&pass=P]` | A Unix socket |
    /// | `redis+sentinel://[user:password@]host[:port],.../service[/database]` | Sentinel |
    ///
    /// It keeps trying to connect until the client's [`timeout`](ClientOptions::timeout) has passed.
    /// Leases are renewed on the current Tokio runtime, which must keep running.
    pub async fn connect(url: impl AsRef<str>) -> Result<Client, Error> {
        ClientOptions::new().connect(url).await
    }

    /// A client of a server in this process. Messages show `server_name` in place of an address. Clients with
    /// the same [seed](ClientOptions::seed) must each get a different `ordinal`, so that their UUIDs differ.
    #[cfg(feature = "server")]
    pub(crate) fn in_process(
        server: Arc<dyn crate::local::LocalServer>,
        server_name: String,
        options: ClientOptions,
        ordinal: u64,
    ) -> Client {
        let uuid_bits = options.seed.map(|seed| [fastrand::Rng::with_seed(seed).u64(..), ordinal]);
        let context = Context::new(server.clock(), server.runtime(), options, uuid_bits);
        // A failed request is resent only a few times, since there is no network outage to wait for.
        Client::new(ClientState::new(context, vec![Location::Local(server, server_name)], Retries::Few))
    }

    pub(super) fn new(state: Arc<ClientState>) -> Client {
        Client { state, _flush_on_drop: None }
    }

    /// Connects to one deployment, or to several deployments as a Redlock.
    pub(super) async fn open(options: ClientOptions, locations: Vec<Location>) -> Result<Client, Error> {
        options.check()?;
        let no_runtime =
            |_| Error::Misuse("connect needs a Tokio runtime; without one, use connect_blocking");
        let runtime = Handle::try_current().map_err(no_runtime)?;
        // With `None`, the client's UUID is random.
        let uuid_bits = None;
        let context = Context::new(Clock::new(), runtime, options, uuid_bits);
        let state = ClientState::new(context, locations, Retries::UntilTimeout);
        state.backend.connect().await?;
        Ok(Client::new(state))
    }

    fn lock_of<K>(&self, kind: &'static KindDefinition, name: impl Into<String>) -> Lock<K> {
        Lock::new(&self.state, LockSettings::new(kind, name.into()))
    }

    fn counter_of(&self, kind: &'static KindDefinition, name: impl Into<String>) -> Counter {
        Counter(ClientLock::new(&self.state, LockSettings::new(kind, name.into())))
    }

    /// The exclusive lock, which is the right kind for most uses. Redisson's `RLock`.
    ///
    /// A leasehold server grants it in order of arrival.
    pub fn lock(&self, name: impl Into<String>) -> Lock {
        self.lock_of(&kinds::EXCLUSIVE, name)
    }

    /// The exclusive lock without pub/sub: waiters poll, with pauses that grow to 128 ms. Redisson's
    /// `RSpinLock`.
    pub fn spin_lock(&self, name: impl Into<String>) -> Lock {
        self.lock_of(&kinds::SPIN, name)
    }

    /// An exclusive lock that is granted in order of arrival, even on Redis. Redisson's `RFairLock`.
    pub fn fair_lock(&self, name: impl Into<String>) -> Lock {
        self.lock_of(&kinds::FAIR, name)
    }

    /// The shared half of a read-write lock. Redisson's `RReadWriteLock.readLock()`.
    pub fn read_lock(&self, name: impl Into<String>) -> Lock {
        // When a Redisson reader renews, it resets the whole lock's TTL to Redisson's watchdog timeout. So
        // this client relies on a lease for at most that long, even if it was granted a longer lease.
        let max_trusted_term = self.state.context.options.redisson_watchdog;
        Lock::new(
            &self.state,
            LockSettings { max_trusted_term, ..LockSettings::new(&kinds::READ, name.into()) },
        )
    }

    /// The exclusive half of a read-write lock. Redisson's `RReadWriteLock.writeLock()`.
    ///
    /// As in Redisson, a waiting writer does not hold back new readers.
    pub fn write_lock(&self, name: impl Into<String>) -> Lock<Writer> {
        self.lock_of(&kinds::WRITE, name)
    }

    /// The `SET name token NX PX` lock of redis-py, redsync, node-redlock and Spring. Waiters poll.
    ///
    /// The token here is the owner's id, not a fencing token.
    pub fn token_lock(&self, name: impl Into<String>) -> Lock {
        self.lock_of(&kinds::TOKEN, name)
    }

    /// The `SETNX` and `GETSET` lock whose value is its deadline in epoch milliseconds. Waiters poll.
    pub fn deadline_lock(&self, name: impl Into<String>) -> Lock {
        self.lock_of(&kinds::DEADLINE, name)
    }

    /// A semaphore whose permits are leased and renewed like locks.
    pub fn leased_semaphore(&self, name: impl Into<String>) -> LeasedSemaphore {
        LeasedSemaphore(self.counter_of(&kinds::LEASED_SEMAPHORE, name))
    }

    /// A semaphore that is only a count of free permits, with no leases.
    pub fn semaphore(&self, name: impl Into<String>) -> Semaphore {
        Semaphore(self.counter_of(&kinds::SEMAPHORE, name))
    }

    /// A countdown latch.
    pub fn latch(&self, name: impl Into<String>) -> Latch {
        Latch(self.counter_of(&kinds::LATCH, name))
    }

    /// Waits for the background releases that were started by dropping a guard or cancelling an acquire.
    ///
    /// Call it before the runtime shuts down, or those locks stay held until their leases end.
    pub async fn flush(&self) {
        self.state.backend.flush().await;
    }
}

impl fmt::Debug for Client {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let servers: Vec<_> = self.state.backend.deployments().iter().map(|it| it.address()).collect();
        f.debug_struct("Client").field("servers", &servers).finish_non_exhaustive()
    }
}

impl ClientOptions {
    /// As [`Client::connect`], with these settings.
    pub async fn connect(self, url: impl AsRef<str>) -> Result<Client, Error> {
        Client::open(self, vec![parse_url(url.as_ref())?]).await
    }
}
