//! Opens a connection, signs in, and learns what the server can do.
//!
//! The reply to `INFO` has everything that the client needs. For a user who may not run `INFO`, the reply to
//! `HELLO` has most of it. Proxies such as twemproxy know neither command, and close the connection instead
//! of answering.

use std::sync::Arc;

use redis::aio::MultiplexedConnection;
use redis::{AsyncConnectionConfig, ErrorKind, ProtocolVersion, RedisError};

use super::address::Address;
use super::connection::{Capabilities, Connection};
use super::pipe::Pipe;
use super::replicas::{ReplicaCounting, ServerStatus};
use super::reply::{Reply, info_field, is_transient};
use super::socket::{Sockets, explain};
use super::state::{ConnectionObserver, ConnectionState};
use crate::client::base::{Cause, Context, Error};
use crate::local::LocalServer;

/// How many commands a socket's queue holds. No process has that many in flight, so writing never waits.
const WRITE_QUEUE_CAPACITY: usize = 1 << 26;

/// The capabilities that a leasehold server must list in `INFO` for the client to use its `LOCK.*` commands.
const NATIVE_CAPABILITIES: [&str; 3] = ["locks", "heartbeat", "renew-notify"];

/// The key to put in an error about a command that has no key.
const NO_KEY: &[u8] = b"";

/// Opens one client's connections.
pub(in crate::client) struct Connector {
    pub(super) context: Arc<Context>,
    pub(super) sockets: Sockets,
    observer: Arc<dyn ConnectionObserver>,
}

/// A new connection, and what its server said about itself.
pub(super) struct NewConnection {
    pub connection: Connection,
    pub status: ServerStatus,
    /// Whether the server says that it is a replica.
    pub is_replica: bool,
    /// Whether the replicas were not counted: the server refused `INFO`, and `WAIT` was refused or not tried.
    pub is_replica_count_unknown: bool,
}

/// What it means when the server closes the connection instead of answering a command.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum OnClose {
    /// The server is known not to be a proxy, so it has stopped or the network has failed.
    Outage,
    /// The server may be a proxy that does not know the command.
    MayBeProxy,
}

impl Connector {
    pub fn new(context: &Arc<Context>, observer: Arc<dyn ConnectionObserver>) -> Arc<Connector> {
        Arc::new(Connector { context: context.clone(), sockets: Sockets::new(&context.options), observer })
    }

    /// Connects to a server in this process, which needs no handshake.
    pub(super) fn open_local(&self, local: &dyn LocalServer, server: &str) -> Result<NewConnection, Error> {
        let state = ConnectionState::new(server.into(), self.observer.clone());
        let pipe = local.connect(state.clone()).map_err(|error| Error::unavailable(server, error))?;
        let mut connection = Connection::new(&self.context, Pipe::local(pipe), state);
        // The simulation tests connect in this way too, but over a simulated network. There the client must
        // behave as it does over a socket: send heartbeats, and combine script calls into batches.
        connection.capabilities = Capabilities {
            native_locks: !self.context.options.scripts_only,
            reports_holders: !local.simulates_network(),
            needs_heartbeats: local.simulates_network(),
            speaks_resp3: true,
            allows_batches: local.simulates_network(),
            server_id: server.into(),
            ..Capabilities::default()
        };
        if let Some(name) = &self.context.options.name {
            connection.send_and_forget(&[b"CLIENT", b"SETNAME", name.as_bytes()]);
        }
        if let Some(label) = &self.context.options.label {
            connection.send_and_forget(&[b"CLIENT", b"SETINFO", b"LABEL", label.as_bytes()]);
        }
        Ok(NewConnection {
            connection,
            status: ServerStatus::default(),
            is_replica: false,
            is_replica_count_unknown: false,
        })
    }

    /// Connects to a server that will get lock commands or subscriptions.
    pub(super) async fn open(&self, address: &Address, on_close: OnClose) -> Result<NewConnection, Error> {
        let connection = self.sign_in(address, on_close).await?;
        // A server that speaks RESP3 is not one of the proxies that close on an unknown command.
        let on_close = if connection.capabilities.speaks_resp3 { OnClose::Outage } else { on_close };
        let mut handshake = Handshake { connector: self, address, on_close, connection };
        let info = handshake.call_if_supported(&[b"INFO"]).await?;
        let Description { capabilities, status, is_replica } = match &info {
            Some(info) => handshake.describe_from_info(&info.text()),
            None => handshake.describe_without_info().await?,
        };
        // A server that reports which client holds a lock also accepts a label to show for that client.
        if capabilities.reports_holders {
            let label = self.context.options.label_or_default();
            handshake.call_if_supported(&[b"CLIENT", b"SETINFO", b"LABEL", label.as_bytes()]).await?;
        }
        if let Some(name) = &self.context.options.name {
            handshake.call_if_supported(&[b"CLIENT", b"SETNAME", name.as_bytes()]).await?;
        }
        let mut connection = handshake.connection;
        let is_replica_count_unknown =
            info.is_none() && capabilities.replica_counting == ReplicaCounting::Never;
        connection.capabilities = capabilities;
        Ok(NewConnection { connection, status, is_replica, is_replica_count_unknown })
    }

    /// Connects and signs in with RESP3, or with RESP2 if the server or its proxy does not support RESP3.
    pub(super) async fn sign_in(&self, address: &Address, on_close: OnClose) -> Result<Connection, Error> {
        let error = match self.sign_in_with(address, ProtocolVersion::RESP3).await? {
            Ok(connection) => return Ok(connection),
            Err(error) => error,
        };
        let is_resp3_refused =
            error.kind() == ErrorKind::RESP3NotSupported || matches!(error.code(), Some("NOPROTO" | "ERR"));
        if is_resp3_refused {
            return self.sign_in_with_resp2(address).await;
        } else if error.is_connection_dropped() && on_close == OnClose::MayBeProxy {
            // Signing in with RESP3 sent `HELLO`, which may be why the connection closed. To find out, send
            // `HELLO` on a connection that has just answered `PING`. A proxy closes this connection too, and
            // so needs RESP2. A server that was only restarting answers: then the first error is returned,
            // and the caller retries.
            let connection = self.sign_in_with_resp2(address).await?;
            connection.call(&[b"PING"]).await?;
            if connection.call(&[b"HELLO"]).await.is_err() {
                return self.sign_in_with_resp2(address).await;
            }
        }
        Err(sign_in_error(address, error))
    }

    async fn sign_in_with_resp2(&self, address: &Address) -> Result<Connection, Error> {
        let signed_in = self.sign_in_with(address, ProtocolVersion::RESP2).await?;
        signed_in.map_err(|error| sign_in_error(address, error))
    }

    /// The outer error is a failure to open the socket, and the inner error is a failure to sign in.
    async fn sign_in_with(
        &self,
        address: &Address,
        protocol: ProtocolVersion,
    ) -> Result<Result<Connection, RedisError>, Error> {
        let login = self.sockets.login(address)?.set_protocol(protocol);
        let stream = self.sockets.open(address).await?;
        let state = ConnectionState::new(address.to_string(), self.observer.clone());
        let speaks_resp3 = protocol == ProtocolVersion::RESP3;
        let mut config = AsyncConnectionConfig::new()
            .set_response_timeout(None)
            .set_pipeline_buffer_size(WRITE_QUEUE_CAPACITY);
        if speaks_resp3 {
            let state = state.clone();
            config = config.set_push_sender(move |push| {
                state.receive_push(push);
                Ok::<(), ()>(())
            });
        }
        Ok(MultiplexedConnection::new_with_config(&login, stream, config).await.map(|(socket, driver)| {
            // `driver` is the `redis` crate's future that does the connection's I/O, until the socket closes.
            let state_to_close = state.clone();
            let driver = self.context.runtime.spawn(async move {
                driver.await;
                state_to_close.close();
            });
            let mut connection =
                Connection::new(&self.context, Pipe::remote(socket, driver.abort_handle()), state);
            connection.capabilities.speaks_resp3 = speaks_resp3;
            connection
        }))
    }
}

/// Turns a failure to sign in into the client's error.
pub(super) fn sign_in_error(address: &Address, error: RedisError) -> Error {
    let (server, message) = (address.to_string(), explain(&error));
    // In the `redis` crate, only the text distinguishes a refused `SELECT` from other errors.
    if let Some(reason) = error.detail().filter(|_| message.contains("refused to switch database")) {
        let message = format!("the URL's database {} cannot be selected ({reason})", address.database());
        return Error::Server { server, message };
    }
    match error.code() {
        _ if error.kind() == ErrorKind::AuthenticationFailed => Error::Denied { server, message },
        Some("NOAUTH" | "WRONGPASS" | "NOPERM" | "DENIED") => Error::Denied { server, message },
        Some(code) if !is_transient(code) && !message.contains("max number of clients") => {
            Error::Server { server, message }
        }
        Some(_) => Error::unavailable(&server, message),
        None => Error::unavailable(&server, message).caused_by(Cause::new(error)),
    }
}

/// A connection that has signed in, while the client finds out what its server can do.
struct Handshake<'a> {
    connector: &'a Connector,
    address: &'a Address,
    on_close: OnClose,
    connection: Connection,
}

/// What a server says about itself.
struct Description {
    capabilities: Capabilities,
    status: ServerStatus,
    is_replica: bool,
}

impl Handshake<'_> {
    /// Runs a command, or returns `None` if the server lacks the command or does not allow it.
    async fn call_if_supported(&mut self, args: &[&[u8]]) -> Result<Option<Reply>, Error> {
        match self.connection.call(args).await {
            Err(_) if self.on_close == OnClose::MayBeProxy => {
                // If a new connection answers `PING`, the close was a proxy's refusal of the command.
                self.connection = self.connector.sign_in_with_resp2(self.address).await?;
                self.none_if_unsupported(self.connection.call(&[b"PING"]).await?)?;
                Ok(None)
            }
            reply => self.none_if_unsupported(reply?),
        }
    }

    /// Gives `None` for an error reply that only means that the server lacks the command or does not allow
    /// it.
    fn none_if_unsupported(&self, reply: Reply) -> Result<Option<Reply>, Error> {
        let server = self.connection.server();
        match reply {
            Reply::Error(message) if is_transient(&message) => Err(Error::unavailable(server, message)),
            Reply::Error(message) if message.starts_with("NOAUTH") => {
                Err(Error::refused(server, NO_KEY, message))
            }
            Reply::Error(_) => Ok(None),
            reply => Ok(Some(reply)),
        }
    }

    /// The capabilities that follow from the server's mode and version.
    fn capabilities(&self, is_cluster_node: bool, version: &str) -> Capabilities {
        Capabilities {
            needs_heartbeats: true,
            speaks_resp3: self.connection.capabilities.speaks_resp3,
            is_cluster_node,
            has_shard_channels: is_cluster_node && major_and_minor(version) >= (7, 0),
            server_id: self.connection.server().into(),
            ..Capabilities::default()
        }
    }

    fn describe_from_info(&self, info: &str) -> Description {
        let field = |name| info_field(info, name).unwrap_or_default();
        let mut capabilities = self.capabilities(field("cluster_enabled") == "1", field("redis_version"));
        let listed = |wanted: &&str| field("leasehold_capabilities").split(',').any(|name| name == *wanted);
        capabilities.native_locks = capabilities.speaks_resp3
            && !self.connector.context.options.scripts_only
            && NATIVE_CAPABILITIES.iter().all(listed);
        capabilities.reports_holders = listed(&"label");
        // A batch is one `EVAL` that combines the script calls for several unrelated locks, so it needs a
        // server that has all keys. A server that lacks RESP3 or does not report `cluster_enabled:0` may be a
        // cluster node or a sharding proxy.
        capabilities.allows_batches = capabilities.speaks_resp3 && field("cluster_enabled") == "0";
        if let Some(run_id) = info_field(info, "run_id") {
            capabilities.server_id = run_id.into();
        }
        // `ByInfo` makes the client keep checking the replicas and the eviction policy in `INFO`. A leasehold
        // server needs no such checks, because it has no replicas and evicts nothing.
        let is_leasehold = !field("leasehold_version").is_empty();
        if !is_leasehold {
            capabilities.replica_counting = ReplicaCounting::ByInfo;
        }
        Description {
            capabilities,
            status: ServerStatus::from_info(info),
            is_replica: field("role") == "slave",
        }
    }

    /// Describes the server as far as `HELLO` and `WAIT` allow, for a user who may not run `INFO`.
    async fn describe_without_info(&mut self) -> Result<Description, Error> {
        let hello = if self.connection.capabilities.speaks_resp3 {
            self.call_if_supported(&[b"HELLO"]).await?
        } else {
            None
        };
        let hello = hello.unwrap_or(Reply::Nil);
        let version = hello.field("version");
        let mut capabilities = self.capabilities(hello.field("mode") == "cluster", &version);
        let is_replica = hello.field("role") == "replica";
        let mut status = ServerStatus::default();
        // The replicas need not be counted if the user has said how many must confirm each grant.
        if self.connector.context.options.replicas.is_none() && !is_replica {
            // Before Redis 7.2, `WAIT` has to block for a moment to count all replicas.
            let counting = ReplicaCounting::ByWait { blocking: major_and_minor(&version) < (7, 2) };
            match self.call_if_supported(counting.wait_command()).await?.and_then(|count| count.integer()) {
                Some(count) => (capabilities.replica_counting, status.replicas) = (counting, count as usize),
                None => tracing::warn!(
                    server = self.connection.server(),
                    "INFO and WAIT are refused, so no grant waits for replicas; \
                     --replicas 0 or ClientOptions::replicas(0) accepts that"
                ),
            }
        }
        Ok(Description { capabilities, status, is_replica })
    }
}

fn major_and_minor(version: &str) -> (u32, u32) {
    let mut numbers = version.split('.').map(|number| number.parse().unwrap_or(0));
    (numbers.next().unwrap_or(0), numbers.next().unwrap_or(0))
}
