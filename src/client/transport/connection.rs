//! One authenticated connection, shared by all of a client's tasks. It adds the server's capabilities,
//! batching and subscriptions to a [`Pipe`], which does the writing.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::time::Duration;

use super::batch::Batcher;
use super::pipe::{Pipe, Received, SentCommand};
use super::replicas::ReplicaCounting;
use super::reply::Reply;
use super::script::Script;
use super::state::ConnectionState;
use crate::client::base::{Context, Error};
use crate::layout::Name;

/// When more requests than this are under way, script calls are combined into batches.
const MAX_UNBATCHED_REQUESTS: usize = 6;

/// What the server at the other end can do.
#[derive(Default)]
pub(in crate::client) struct Capabilities {
    /// The client takes exclusive locks with the `LOCK.*` commands.
    pub native_locks: bool,
    /// The server accepts `CLIENT SETINFO LABEL`, and `LOCK.INFO` says which client holds a lock.
    pub reports_holders: bool,
    /// A waiter in the server's queue must repeat its request regularly. The server is in another process, so
    /// only a missing request can tell it that this process has been suspended.
    pub needs_heartbeats: bool,
    /// The connection speaks RESP3, so the server can push messages on it.
    pub speaks_resp3: bool,
    /// The server is a node of a Redis Cluster.
    pub is_cluster_node: bool,
    /// The server is a cluster node that has `SSUBSCRIBE` and `SPUBLISH`.
    pub has_shard_channels: bool,
    /// Script calls for different locks may be combined into one `EVAL`.
    pub allows_batches: bool,
    /// The server's `run_id` if it reports one, and otherwise its address.
    pub server_id: String,
    /// How the client learns the number of the server's replicas.
    pub(super) replica_counting: ReplicaCounting,
}

/// An open connection, with what is known about its server and its health.
pub(in crate::client) struct Connection {
    pub state: Arc<ConnectionState>,
    pub capabilities: Capabilities,
    pub(super) pipe: Arc<Pipe>,
    /// How many replies have been read. A rising count shows that the connection is alive.
    pub(super) replies: AtomicU64,
    /// Set while a task finds out whether the connection is dead.
    pub(super) is_being_probed: AtomicBool,
    context: Arc<Context>,
    /// Collects script calls into batches.
    batcher: Arc<Batcher>,
}

impl Connection {
    pub(super) fn new(context: &Arc<Context>, pipe: Pipe, state: Arc<ConnectionState>) -> Connection {
        let pipe = Arc::new(pipe);
        let (capabilities, replies, is_being_probed) = Default::default();
        let batcher = Batcher::new(&pipe, &context.runtime);
        Connection { state, capabilities, pipe, replies, is_being_probed, context: context.clone(), batcher }
    }

    /// The server's address, for errors.
    pub(super) fn server(&self) -> &str {
        &self.state.server
    }

    /// Writes a command, after any script calls that are waiting in a batch.
    pub(super) fn send(&self, args: &[&[u8]]) -> SentCommand {
        if self.capabilities.allows_batches {
            self.batcher.flush();
        }
        self.pipe.write(args)
    }

    /// Sends a command whose reply nobody needs.
    pub(super) fn send_and_forget(&self, args: &[&[u8]]) {
        self.discard(self.send(args));
    }

    /// Ignores a reply. A task still awaits it, because the `redis` crate does not write a command whose
    /// future has been dropped.
    fn discard(&self, sent: SentCommand) {
        if let SentCommand::Pending(reply) = sent {
            self.context.runtime.spawn(reply);
        }
    }

    /// Adds a script call to a batch, if the connection is busy enough to gain from batching. Returns `None`
    /// if the call was not added, in which case the caller must send it.
    pub(super) fn batch(
        self: &Arc<Self>,
        script: &'static Script,
        keys: &[Name],
        args: &[&[u8]],
    ) -> Option<SentCommand> {
        // Each request under way holds a reference to its connection, so the reference count is roughly the
        // number of those requests.
        let is_busy = self.capabilities.allows_batches && Arc::strong_count(self) > MAX_UNBATCHED_REQUESTS;
        if is_busy { self.batcher.add(script, keys, args) } else { None }
    }

    /// Awaits `reply`, or gives `None` if that takes longer than `limit`.
    pub(super) async fn with_timeout<T>(&self, limit: Duration, reply: impl Future<Output = T>) -> Option<T> {
        if self.pipe.is_in_process() {
            Box::pin(self.context.with_timeout(limit, reply)).await
        } else {
            // Tokio's timer is cheaper than the client's own clock, but cannot follow a clock that a test
            // moves. Only a client of a server in this process can have such a clock.
            tokio::time::timeout(limit, reply).await.ok()
        }
    }

    /// Counts a reply. If `received` is an error, the connection has failed, so this closes it.
    pub(super) fn record_reply(&self, received: Received) -> Result<Reply, Error> {
        self.replies.fetch_add(1, Relaxed);
        received.map_err(|cause| {
            self.state.close();
            Error::unavailable(self.server(), &cause).caused_by(cause)
        })
    }

    /// Awaits a reply with no timeout, so the caller must add one.
    async fn receive(&self, sent: SentCommand) -> Result<Reply, Error> {
        self.record_reply(sent.received().await)
    }

    /// Runs a command with no timeout, so the caller must add one.
    pub(super) async fn call(&self, args: &[&[u8]]) -> Result<Reply, Error> {
        self.receive(self.send(args)).await
    }

    /// Completes once the server has acknowledged the subscription.
    pub(super) async fn subscribe(self: Arc<Self>, channel: &[u8]) -> Result<Subscription, Error> {
        let command: &[u8] = if self.capabilities.has_shard_channels { b"SSUBSCRIBE" } else { b"SUBSCRIBE" };
        let sent = {
            let mut channels = self.state.channels.lock();
            channels.entry(channel.into()).or_default().subscriptions += 1;
            self.send(&[command, channel])
        };
        let subscription = Subscription { connection: self.clone(), channel: channel.into() };
        let Some(reply) = self.with_timeout(self.context.options.reply_timeout(), self.receive(sent)).await
        else {
            // The server may just be slow. Even so, closing the connection does little harm, because a waiter
            // that has no subscription polls for its lock instead.
            self.state.close();
            return Err(Error::no_reply(self.server()));
        };
        if let Reply::Error(message) = reply? {
            return Err(Error::refused(self.server(), channel, message));
        }
        self.state.channels.lock().entry(channel.into()).or_default().acknowledged = true;
        Ok(subscription)
    }
}

/// A subscription to one channel, which ends when this is dropped.
pub(in crate::client) struct Subscription {
    connection: Arc<Connection>,
    channel: Name,
}

impl Subscription {
    pub fn is_open(&self) -> bool {
        self.connection.state.is_open()
    }
}

impl Drop for Subscription {
    fn drop(&mut self) {
        let connection = &self.connection;
        let mut channels = connection.state.channels.lock();
        match channels.get_mut(&self.channel) {
            Some(channel) if channel.subscriptions > 1 => channel.subscriptions -= 1,
            _ => {
                channels.remove(&self.channel);
                if connection.capabilities.has_shard_channels {
                    // The `redis` crate treats the reply to `SUNSUBSCRIBE` as a push, but still waits for a
                    // reply. The `PING` supplies that reply.
                    let reply_count = 1;
                    connection.discard(connection.pipe.write_pair(
                        &[b"SUNSUBSCRIBE", &self.channel],
                        &[b"PING"],
                        reply_count,
                    ));
                } else {
                    connection.send_and_forget(&[b"UNSUBSCRIBE", &self.channel]);
                }
            }
        }
    }
}
