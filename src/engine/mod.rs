//! The server's state and commands, with no sockets, files, tasks or clock reads.
//!
//! The code that owns a connection (a [`driver`]) gives the engine the time, runs the session's requests, and
//! takes the session's output. Command handlers change keys through the [`store`], which notes each change.
//! After every command, the changes are reported to `WATCH`, keyspace notifications and client-side caching.
//! After every request or timer, the clients that wait for the changed keys are served. Output for another
//! session goes into that session's buffer, and its driver is woken.

mod authentication;
mod blocking;
mod budget;
pub(crate) mod commands;
mod dispatch;
mod driver;
mod extension;
pub(crate) mod glob;
pub(crate) mod hooks;
mod identity;
mod locks;
mod lua;
mod memory;
mod monitor;
mod notify;
mod pages;
mod pause;
mod per_key;
mod propagation;
mod pubsub;
mod quota;
mod session;
mod simd;
mod statistics;
pub(crate) mod store;
mod timers;
mod tokens;
mod tracking;
mod transaction;
mod wheel;

pub(crate) use budget::buffer_bytes;
pub(crate) use driver::Execution;
pub(crate) use extension::DeferredReply;
pub(crate) use per_key::DbKey;
pub(crate) use session::{Peer, Session, SessionId, SessionState};
pub(crate) use timers::Alarm;

use self::hooks::Signal;
use self::store::{Db, Store};
use crate::clock::Now;

/// The Redis version that the server reports. Clients choose commands by version, and from 7.4 on they would
/// choose commands that are not served here, such as those for per-field TTLs.
pub(crate) const REDIS_VERSION: &str = "7.2.4";

/// The settings that a server starts with. `CONFIG SET` can change some of them.
#[derive(Clone)]
pub(crate) struct Config {
    pub port: u16,
    /// A client may authenticate with any of these. If the list is empty, no password is needed.
    pub passwords: Vec<Vec<u8>>,
    pub max_clients: usize,
    /// Writes that add data are refused once the data's estimated size is above this. 0 means no limit.
    pub max_memory_bytes: usize,
    /// The memory that all connections together may use outside the keyspace: see [`budget`].
    pub max_client_bytes: usize,
    /// Whether each fencing token is higher than all earlier tokens of the whole server, and not only the
    /// earlier tokens of the same lock: see [`tokens`].
    pub rising_tokens: bool,
    /// Whether the journal syncs in the background. The engine uses this only to answer `CONFIG GET`. The
    /// journal is configured separately.
    pub background_sync: bool,
}

impl Config {
    /// Whether a connection from `peer` counts as authenticated without giving a password.
    fn trusts(&self, peer: &Peer) -> bool {
        self.passwords.is_empty() || peer.is_in_process()
    }
}

impl Default for Config {
    fn default() -> Config {
        Config {
            port: 0,
            passwords: Vec::new(),
            max_clients: 20_000,
            max_memory_bytes: 1 << 30,
            max_client_bytes: 2 << 30,
            rising_tokens: false,
            background_sync: false,
        }
    }
}

/// The kind of server that `INFO` and `HELLO` report. Only a sandbox (a server for tests) can be a cluster or
/// a sentinel.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Mode {
    Standalone,
    /// A cluster of one node.
    Cluster,
    Sentinel,
}

impl Mode {
    fn name(self) -> &'static str {
        match self {
            Mode::Standalone => "standalone",
            Mode::Cluster => "cluster",
            Mode::Sentinel => "sentinel",
        }
    }
}

#[derive(Default)]
struct Counters {
    connections: u64,
    rejected_connections: u64,
    commands: u64,
    statistics: statistics::Statistics,
}

/// All of a server's state. Work that involves only one field is done by that field's own methods. The
/// engine's methods do the work that involves several fields.
pub(crate) struct Engine {
    config: Config,
    commands: commands::Commands,
    /// The time that the driver last passed in.
    now: Now,
    /// The time at which the engine was created.
    started: Now,
    /// A random id, by which clients can tell that the server has restarted.
    run_id: String,
    counters: Counters,
    store: Store,
    sessions: session::Sessions,
    /// The context of the running command, such as its session and database.
    current: dispatch::Current,
    /// The state of `CLIENT PAUSE`.
    pause: pause::Pause,
    /// The timers that run on real time, even when a test has frozen the server's clock.
    real_timers: wheel::Wheel<timers::RealTimer>,
    /// The sessions that are blocked on lists, sorted sets and streams.
    blocking: blocking::Blocking,
    /// The clients that wait for locks, and the holders that must be told if they lose a lock. The locks
    /// themselves are keys in `store`.
    locks: locks::Locks,
    /// Issues fencing tokens.
    tokens: tokens::Tokens,
    /// The sessions that `WATCH` each key.
    watchers: transaction::Watchers,
    pubsub: pubsub::PubSub,
    notifications: notify::NotificationFlags,
    /// The state of client-side caching (`CLIENT TRACKING`).
    tracking: tracking::Tracking,
    monitors: monitor::Monitors,
    /// The Lua interpreter and script cache. `None` before the first script, and while a script runs.
    scripts: Option<Box<lua::Scripts>>,
    /// The observers and the fault injector that other modules have installed.
    hooks: hooks::Hooks,
    /// Whether the engine is running, suspended for a simulated restart, or halted by a panic.
    phase: driver::Phase,
    /// Whether the server is shutting down. Each session then ends once it has run the requests that have
    /// arrived.
    is_draining: bool,
    mode: Mode,
    /// Whether a client has sent `SHUTDOWN`.
    is_shutdown_requested: bool,
}

/// Returns 40 random hexadecimal digits, which is the format of Redis's `run_id`.
pub(crate) fn new_run_id() -> String {
    (0..40).map(|_| fastrand::digit(16)).collect()
}

impl Engine {
    pub fn new(config: Config, now: Now) -> Engine {
        Engine::with_store(config, Store::new(now.due_ms()), now)
    }

    /// An engine that starts from the data that a journal has recovered.
    pub fn with_store(config: Config, mut store: Store, now: Now) -> Engine {
        store.acquisitions.now_ms = now.unix_ms();
        Engine {
            tokens: tokens::Tokens::new(config.rising_tokens, &mut store, now),
            sessions: session::Sessions::new(budget::Budget::new(config.max_client_bytes)),
            config,
            commands: commands::Commands::new(),
            now,
            started: now,
            run_id: new_run_id(),
            counters: Counters::default(),
            store,
            current: dispatch::Current::default(),
            pause: pause::Pause::default(),
            real_timers: wheel::Wheel::new(now.real_ms()),
            blocking: blocking::Blocking::default(),
            locks: locks::Locks::default(),
            watchers: transaction::Watchers::default(),
            pubsub: pubsub::PubSub::default(),
            notifications: notify::NotificationFlags::default(),
            tracking: tracking::Tracking::default(),
            monitors: monitor::Monitors::default(),
            scripts: None,
            hooks: hooks::Hooks::default(),
            phase: driver::Phase::Running,
            is_draining: false,
            mode: Mode::Standalone,
            is_shutdown_requested: false,
        }
    }

    pub fn store(&self) -> &Store {
        &self.store
    }

    /// Only the journal's compaction and the sandbox (a server for tests) change the store directly. Other
    /// changes go through commands.
    pub fn store_mut(&mut self) -> &mut Store {
        &mut self.store
    }

    /// Takes the session out of every queue and subscription.
    fn unregister_session(&mut self, id: SessionId) {
        self.leave_lock_queues(id);
        self.end_block(id);
        self.discard_transaction(id);
        self.unsubscribe_everywhere(id);
        self.tracking.stop(&mut self.sessions[id]);
        self.monitors.remove(&mut self.sessions[id]);
    }

    /// The database that the running command has selected.
    #[inline]
    fn db(&mut self) -> Db<'_> {
        self.store.db(self.current.db)
    }

    /// The session whose command is running.
    #[inline]
    fn session(&mut self) -> &mut Session {
        &mut self.sessions[self.current.session]
    }

    /// Empties a database, and tells the clients that watch or wait for its keys.
    pub fn flush(&mut self, db: usize) {
        self.watchers.break_watches_on_existing_keys(db, &self.store, &mut self.sessions);
        self.store.db(db).flush();
        self.report_keys_replaced(db);
    }

    /// Exchanges the keys of two different databases. Each session keeps the database number that it has
    /// selected.
    fn swap_databases(&mut self, first: usize, second: usize) {
        // A watched key counts as changed if it exists before the swap or after it.
        for db in [first, second] {
            self.watchers.break_watches_on_existing_keys(db, &self.store, &mut self.sessions);
        }
        self.store.db(first).swap_with(second);
        for db in [first, second] {
            self.watchers.break_watches_on_existing_keys(db, &self.store, &mut self.sessions);
            self.report_keys_replaced(db);
        }
    }

    /// Tells waiters, lock holders and observers that all of a database's keys have been removed or replaced.
    fn report_keys_replaced(&mut self, db: usize) {
        self.blocking.mark_all_ready(db);
        self.signal(Signal::Flushed { db });
        // This fails the waiting `LOCK.ACQUIRE` requests, and tells holders that their locks are lost.
        self.abandon_locks(db);
    }

    /// Whether changes are written to a journal.
    fn is_durable(&self) -> bool {
        self.store.recorder.is_some()
    }
}
