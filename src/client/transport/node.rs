//! A *node* is one server as the client sees it. It has two connections, one for commands and one for
//! subscriptions. Each is opened when it is first needed, and again after it breaks.

use std::sync::Arc;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::time::Duration;

use parking_lot::{Mutex, RwLock};

use super::address::Address;
use super::connection::{Capabilities, Connection};
use super::handshake::{Connector, NewConnection, OnClose};
use super::replicas::{PrimaryRecord, ReplicaCounting};
use super::sentinel::Sentinels;
use crate::client::base::{Context, Error};
use crate::clock::Moment;
use crate::local::LocalServer;

/// For this long after an attempt to connect has failed, requests get the same error instead of trying again.
const RECONNECT_DELAY: Duration = Duration::from_millis(20);

/// Where to find a node's server.
pub(in crate::client) enum Location {
    /// The server is in this process. The string is its name in errors.
    #[cfg_attr(not(feature = "server"), expect(dead_code))]
    Local(Arc<dyn LocalServer>, String),
    /// The server is at a fixed host and port, or Unix socket.
    Address(Address),
    /// The sentinels are asked for the primary's address each time that a connection is opened.
    Sentinels(Sentinels),
}

/// Which of a node's two connections is meant.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Purpose {
    /// This connection carries every command except subscriptions.
    Commands,
    /// Subscriptions have a connection of their own. A server or proxy that mishandles them can then delay a
    /// waiter, but cannot disturb the replies to lock commands. No command on this connection changes a key.
    Subscriptions,
}

/// One server, or the current primary of a Sentinel service.
pub(super) struct Node {
    pub location: Location,
    /// What is known about the server's replicas and its eviction policy.
    pub record: Mutex<PrimaryRecord>,
    connector: Arc<Connector>,
    /// Indexed by [`Purpose`].
    connections: [ConnectionCell; 2],
}

/// Holds the connection for one purpose, and lets only one task at a time open a new connection.
#[derive(Default)]
struct ConnectionCell {
    /// The newest connection, which may have closed since.
    connection: RwLock<Option<Arc<Connection>>>,
    /// Locked while a connection is being opened. It contains the error of the last attempt, if that attempt
    /// failed.
    opening: Arc<tokio::sync::Mutex<Option<Failure>>>,
}

/// A failed attempt to open a connection.
struct Failure {
    at: Moment,
    error: Error,
}

impl Node {
    pub fn new(connector: &Arc<Connector>, location: Location) -> Arc<Node> {
        Arc::new(Node {
            location,
            record: Mutex::default(),
            connector: connector.clone(),
            connections: Default::default(),
        })
    }

    fn context(&self) -> &Context {
        &self.connector.context
    }

    pub fn address(&self) -> String {
        match &self.location {
            Location::Local(_, name) => name.clone(),
            Location::Address(address) => address.to_string(),
            Location::Sentinels(sentinels) => sentinels.to_string(),
        }
    }

    /// The newest connection, even if it has closed.
    pub fn latest_connection(&self, purpose: Purpose) -> Option<Arc<Connection>> {
        self.connections[purpose as usize].connection.read().clone()
    }

    /// The current connection if it is open. This never connects.
    pub fn connection_if_open(&self, purpose: Purpose) -> Option<Arc<Connection>> {
        self.latest_connection(purpose).filter(|connection| connection.state.is_open())
    }

    /// Returns the current connection if it is open, and otherwise opens a new one.
    pub async fn connect(self: &Arc<Self>, purpose: Purpose) -> Result<Arc<Connection>, Error> {
        if let Some(connection) = self.connection_if_open(purpose) {
            return Ok(connection);
        }
        let started_at = self.context().clock.now();
        let mut last_failure = self.connections[purpose as usize].opening.clone().lock_owned().await;
        match (self.connection_if_open(purpose), &*last_failure, &self.location) {
            (Some(connection), ..) => return Ok(connection),
            (_, Some(Failure { at, error }), _) if started_at < *at + RECONNECT_DELAY => {
                return Err(error.clone());
            }
            (.., Location::Local(local, name)) => {
                return Ok(self.install(purpose, self.connector.open_local(&**local, name)?));
            }
            _ => {}
        }
        // The connection is opened in its own task, so that it still opens if the callers give up waiting.
        let node = self.clone();
        let opening = self.context().runtime.spawn(async move {
            // This waits twice as long as a request does, because a server that is running other clients'
            // long scripts is slow to answer.
            let opened = node.open_with_timeout(2 * node.context().options.timeout).await;
            *last_failure = opened
                .as_ref()
                .err()
                .map(|error| Failure { at: node.context().clock.now(), error: error.clone() });
            opened.map(|opened| node.install(purpose, opened))
        });
        let runtime_stopped =
            |_| Error::unavailable(&self.address(), "the runtime that made this client has shut down");
        opening.await.map_err(runtime_stopped)?
    }

    /// `silent` is the connection for commands, and has stopped replying. This starts a task that replaces
    /// the connection if it is dead.
    ///
    /// Silence does not prove that a connection is dead, because a slow server is silent too, and closing a
    /// working connection would cost its waiters their places in the server's queues. So a connection counts
    /// as dead only if a new connection gets an answer while the old one stays silent.
    pub fn replace_if_dead(self: &Arc<Self>, silent: &Arc<Connection>) {
        if silent.is_being_probed.swap(true, Relaxed) {
            return;
        }
        let (node, silent) = (self.clone(), silent.clone());
        self.context().runtime.spawn(async move {
            let (context, replies_before) = (node.context(), silent.replies.load(Relaxed));
            if let Ok(opened) = node.open_with_timeout(context.options.reply_timeout()).await {
                // A server that was only slow answers both connections at about the same time. This short
                // pause lets the old connection's reply arrive.
                context.clock.sleep_until(context.clock.now() + context.options.timeout / 20).await;
                if silent.state.is_open() && silent.replies.load(Relaxed) == replies_before {
                    node.install(Purpose::Commands, opened);
                }
            }
            silent.is_being_probed.store(false, Relaxed);
        });
    }

    /// Closes the connection for commands, so that the requests that wait on it are retried.
    pub fn disconnect(&self) {
        if let Some(connection) = self.connection_if_open(Purpose::Commands) {
            connection.state.close();
        }
    }

    /// Puts a new connection into use, in place of the previous one.
    fn install(
        &self,
        purpose: Purpose,
        NewConnection { connection, status, .. }: NewConnection,
    ) -> Arc<Connection> {
        let connection = Arc::new(connection);
        if purpose == Purpose::Commands {
            connection.state.is_for_commands.store(true, SeqCst);
            let mut record = self.record.lock();
            if self.is_another_standalone_server(&connection) {
                *record = PrimaryRecord::default();
            }
            record.update(status, self.context().clock.now());
        }
        let previous = self.connections[purpose as usize].connection.write().replace(connection.clone());
        if let (Purpose::Commands, Some(previous)) = (purpose, previous) {
            previous.state.close();
            // The connection for subscriptions may be broken too, or lead to a former primary. It is mostly
            // idle, so the client would not notice either problem.
            self.connection_if_open(Purpose::Subscriptions)
                .inspect(|subscriptions| subscriptions.state.close());
        }
        connection
    }

    /// Whether the URL now leads to a different server process than before, as after a hosted service's
    /// failover. The new server need not have the same replicas as the old one.
    fn is_another_standalone_server(&self, connection: &Connection) -> bool {
        let Capabilities { server_id, is_cluster_node, .. } = &connection.capabilities;
        matches!(self.location, Location::Address(_))
            && !is_cluster_node
            && self
                .latest_connection(Purpose::Commands)
                .is_some_and(|old| old.capabilities.server_id != *server_id)
    }

    /// Opens a connection on which the server has answered at least once.
    async fn open_with_timeout(&self, timeout: Duration) -> Result<NewConnection, Error> {
        self.context()
            .with_timeout(timeout, self.open())
            .await
            .unwrap_or_else(|| Err(Error::no_reply(&self.address())))
    }

    async fn open(&self) -> Result<NewConnection, Error> {
        // A proxy may close the connection when it gets a command that it does not know. A server that has
        // spoken RESP3 is assumed not to be such a proxy, so a connection that it closes counts as an outage.
        let has_spoken_resp3 =
            self.latest_connection(Purpose::Commands).is_some_and(|it| it.capabilities.speaks_resp3);
        let opened = match &self.location {
            Location::Local(local, name) => {
                let opened = self.connector.open_local(&**local, name)?;
                opened.connection.call(&[b"PING"]).await?;
                opened
            }
            Location::Address(address) if has_spoken_resp3 => {
                self.connector.open(address, OnClose::Outage).await?
            }
            Location::Address(address) => self.connector.open(address, OnClose::MayBeProxy).await?,
            Location::Sentinels(sentinels) => {
                let primary = sentinels.find_primary(&self.connector).await?;
                let mut opened = self.connector.open(&primary.address, OnClose::Outage).await?;
                if opened.is_replica {
                    let cause = "the sentinels name it as the primary, but it is a replica";
                    return Err(Error::unavailable(opened.connection.server(), cause));
                }
                if opened.is_replica_count_unknown && primary.replicas > 0 {
                    // The server will not report its replicas, but the sentinels say that it has some.
                    // `ByWait` makes the client send `WAIT` after each grant. If the server refuses `WAIT`,
                    // the acquire fails, instead of succeeding without the replicas' confirmation.
                    // The client also recounts the replicas with a separate `WAIT` from time to time, and
                    // `blocking: false` makes that recount return at once.
                    opened.connection.capabilities.replica_counting =
                        ReplicaCounting::ByWait { blocking: false };
                    opened.status.replicas = primary.replicas;
                }
                self.record.lock().expected_replicas = primary.replicas.max(opened.status.replicas);
                opened
            }
        };
        let connection = &opened.connection;
        tracing::debug!(
            server = connection.server(),
            native = connection.capabilities.native_locks,
            "connected"
        );
        Ok(opened)
    }
}
