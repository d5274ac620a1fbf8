//! One connection, in this process or over a socket, shared by all of a client's tasks.
//!
//! Sending is synchronous: a command has its place on the wire by the time `send` returns, and only
//! the reply is awaited. That is what lets a destructor put a release behind its acquire.

use std::collections::HashMap;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicU32, AtomicU64};
use std::sync::{Arc, OnceLock, Weak};

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use parking_lot::Mutex;
use redis::aio::MultiplexedConnection;
use sha1::{Digest, Sha1};
use smallvec::SmallVec;

use super::replicas::Replicas;
use super::{Env, Reply};
use crate::Frame;
use crate::client::Error;
use crate::layout::Name;
use crate::link::{Call, Link, Listener};

pub(in crate::client) struct Connection {
    pipe: Pipe,
    pub line: Arc<Line>,
    pub profile: Profile,
    pub(super) replicas: Replicas,
    /// One bit for each script whose body has been sent.
    loaded: AtomicU64,
    channels: Mutex<HashMap<Name, Channel>>,
}

#[derive(Default)]
struct Channel {
    subscriptions: usize,
    /// From then on, word that the channel was left cannot be the answer to an earlier request.
    acknowledged: bool,
}

pub(super) enum Pipe {
    Local(Arc<dyn Link>),
    Remote(MultiplexedConnection),
}

/// What the server at the other end turned out to be.
#[derive(Default)]
pub(in crate::client) struct Profile {
    pub native: bool,
    pub pushes: bool,
    pub cluster: bool,
    pub sharded: bool,
    /// Tells one server under two addresses from two servers.
    pub identity: String,
}

/// A reply, or why none will come.
pub(super) type Received = Result<Reply, String>;

pub(in crate::client) enum Sent {
    Ready(Received),
    Pending(BoxFuture<'static, Received>),
}

impl Connection {
    pub(super) fn new(pipe: Pipe, line: Arc<Line>, profile: Profile) -> Connection {
        let replicas = Replicas::fixed(0);
        Connection { pipe, line, profile, replicas, loaded: AtomicU64::new(0), channels: Mutex::default() }
    }

    pub(super) fn share(self) -> Arc<Connection> {
        let connection = Arc::new(self);
        connection.line.connection.get_or_init(|| Arc::downgrade(&connection));
        connection
    }

    pub fn send(&self, args: &[&[u8]]) -> Sent {
        match &self.pipe {
            Pipe::Local(link) => match link.call(args) {
                Call::Ready(frame) => Sent::Ready(Ok(frame.into())),
                Call::Pending(reply) => Sent::Pending(
                    reply
                        .map(|frame| frame.map(Reply::from).map_err(|_| "the connection closed".into()))
                        .boxed(),
                ),
            },
            Pipe::Remote(socket) => {
                let (mut socket, command) = (socket.clone(), command(args));
                enqueue(async move { socket.send_packed_command(&command).await })
            }
        }
    }

    /// Sends two commands with nothing between them. Of `replies` expected, yields the last.
    fn send_both(&self, first: &[&[u8]], second: &[&[u8]], replies: usize) -> Sent {
        let Pipe::Remote(socket) = &self.pipe else { unreachable!("only a cluster needs this") };
        let (mut socket, mut both) = (socket.clone(), redis::pipe());
        both.add_command(command(first)).add_command(command(second));
        enqueue(async move {
            Ok(socket.send_packed_commands(&both, replies - 1, 1).await?.pop().unwrap_or_default())
        })
    }

    /// Awaits a reply. A connection that fails or stays silent is given up.
    pub(super) async fn receive(&self, sent: Sent) -> Result<Reply, Error> {
        let env = &self.line.env;
        let received = match sent {
            Sent::Ready(received) => received,
            Sent::Pending(reply) => {
                let limit = env.options.reply_timeout();
                let reply = match self.pipe {
                    Pipe::Local(_) => Box::pin(env.within(limit, reply)).await,
                    // Nobody moves a remote client's clock, and a plain timer is cheaper.
                    Pipe::Remote(_) => tokio::time::timeout(limit, reply).await.ok(),
                };
                reply.unwrap_or_else(|| Err(format!("no reply within {limit:?}")))
            }
        };
        received.map_err(|cause| {
            self.line.close();
            Error::unavailable(&self.line.server, cause)
        })
    }

    pub async fn call(&self, args: &[&[u8]]) -> Result<Reply, Error> {
        self.receive(self.send(args)).await
    }

    /// Completes once the server has acknowledged the subscription.
    pub(super) async fn subscribe(self: Arc<Self>, channel: &[u8]) -> Result<Subscription, Error> {
        let verb: &[u8] = if self.profile.sharded { b"SSUBSCRIBE" } else { b"SUBSCRIBE" };
        let sent = {
            let mut channels = self.channels.lock();
            channels.entry(channel.into()).or_default().subscriptions += 1;
            self.send(&[verb, channel])
        };
        let subscription = Subscription { connection: self.clone(), channel: channel.into() };
        if let Reply::Error(message) = self.receive(sent).await? {
            return Err(Error::refused(&self.line.server, channel, message));
        }
        self.channels.lock().entry(channel.into()).or_default().acknowledged = true;
        Ok(subscription)
    }
}

fn command(args: &[&[u8]]) -> redis::Cmd {
    let mut command = redis::Cmd::with_capacity(args.len(), args.iter().map(|arg| arg.len()).sum());
    for arg in args {
        command.arg(arg);
    }
    command
}

/// The first poll of a request hands it to the connection's writer, whose queue has room for all.
fn enqueue(request: impl Future<Output = redis::RedisResult<redis::Value>> + Send + 'static) -> Sent {
    let mut reply = request.map(|reply| reply.map(Reply::from).map_err(|error| error.to_string())).boxed();
    match tokio::task::unconstrained(&mut reply).now_or_never() {
        Some(received) => Sent::Ready(received),
        None => Sent::Pending(reply),
    }
}

/// Unsubscribes when dropped.
pub(in crate::client) struct Subscription {
    connection: Arc<Connection>,
    channel: Name,
}

impl Subscription {
    pub fn is_open(&self) -> bool {
        self.connection.line.is_open()
    }
}

impl Drop for Subscription {
    fn drop(&mut self) {
        let connection = &self.connection;
        let mut channels = connection.channels.lock();
        match channels.get_mut(&self.channel) {
            Some(channel) if channel.subscriptions > 1 => channel.subscriptions -= 1,
            _ => {
                channels.remove(&self.channel);
                connection.line.ignore(if connection.profile.sharded {
                    // The `redis` crate takes this command's reply for an unprompted push.
                    connection.send_both(&[b"SUNSUBSCRIBE", &self.channel], &[b"PING"], 1)
                } else {
                    connection.send(&[b"UNSUBSCRIBE", &self.channel])
                });
            }
        }
    }
}

/// The receiving side of a connection: whether it is still good, and where its pushes go.
pub(in crate::client) struct Line {
    pub id: u64,
    /// The address to name in errors.
    pub server: String,
    pub(super) env: Arc<Env>,
    open: AtomicBool,
    connection: OnceLock<Weak<Connection>>,
}

impl Line {
    pub(super) fn new(env: &Arc<Env>, server: String) -> Arc<Line> {
        static LINES: AtomicU64 = AtomicU64::new(0);
        let (id, open) = (LINES.fetch_add(1, Relaxed), AtomicBool::new(true));
        Arc::new(Line { id, server, env: env.clone(), open, connection: OnceLock::new() })
    }

    pub fn is_open(&self) -> bool {
        self.open.load(SeqCst)
    }

    /// Takes the connection out of use. Its socket closes once the requests on it have ended.
    pub(super) fn close(&self) {
        if self.open.swap(false, SeqCst) {
            tracing::debug!(server = self.server, "connection closed");
            self.env.inbox.wake_all();
        }
    }

    pub(super) fn deliver(&self, kind: &[u8], message: &[Reply]) {
        match (kind, message) {
            _ if !self.is_open() => {}
            (b"message" | b"smessage", [channel, ..]) => self.env.inbox.rooms.ring(channel.bytes()),
            (b"lock", [event, key, owner, token]) => {
                let wanted = self.env.inbox.deliver(self.id, event.bytes(), owner.bytes(), token.integer());
                if !wanted && event.bytes() == b"granted" {
                    self.give_back(key.clone(), owner.clone());
                }
            }
            _ => {}
        }
    }

    /// A cluster node drops a channel's subscribers when its slot moves. They all start afresh.
    pub(super) fn left(&self, channel: &[u8]) {
        let Some(connection) = self.connection.get().and_then(Weak::upgrade) else { return };
        let unasked = connection.channels.lock().get(channel).is_some_and(|channel| channel.acknowledged);
        if unasked {
            self.close();
        }
    }

    /// Releases a grant that nobody waits for, from a task because a listener may not use its link.
    fn give_back(&self, key: Reply, owner: Reply) {
        let connection = self.connection.get().cloned().unwrap_or_default();
        self.env.runtime.spawn(async move {
            if let Some(connection) = connection.upgrade() {
                let _ = connection.call(&[b"LOCK.RELEASE", key.bytes(), owner.bytes()]).await;
            }
        });
    }

    /// A command whose reply is dropped too early is never written.
    pub(super) fn ignore(&self, sent: Sent) {
        if let Sent::Pending(reply) = sent {
            self.env.runtime.spawn(reply);
        }
    }
}

impl Listener for Line {
    fn push(&self, message: Vec<Frame>) {
        if let [kind, message @ ..] = Reply::list(message).items() {
            self.deliver(kind.bytes(), message);
        }
    }

    fn closed(&self) {
        self.close();
    }
}

pub(in crate::client) struct Script {
    body: &'static str,
    /// Its SHA-1 in hex, and its bit in [`Connection::loaded`].
    identity: OnceLock<(String, u64)>,
}

impl Script {
    pub const fn new(body: &'static str) -> Script {
        Script { body, identity: OnceLock::new() }
    }

    fn identity(&self) -> &(String, u64) {
        static SCRIPTS: AtomicU32 = AtomicU32::new(0);
        self.identity
            .get_or_init(|| (format!("{:x}", Sha1::digest(self.body)), 1 << SCRIPTS.fetch_add(1, Relaxed)))
    }
}

/// A connection as one attempt at a request sees it.
#[derive(Clone, Copy)]
pub(in crate::client) struct Wire<'a> {
    pub connection: &'a Connection,
    /// The key's slot is moving to this node.
    pub(super) asking: bool,
    /// The server has forgotten its scripts.
    pub(super) reload: bool,
}

impl Wire<'_> {
    pub fn send(self, args: &[&[u8]]) -> Sent {
        if self.asking {
            self.connection.send_both(&[b"ASKING"], args, 2)
        } else {
            self.connection.send(args)
        }
    }

    /// A script's first use on a connection carries its body, which saves a round trip and keeps
    /// later commands from overtaking it.
    pub fn eval(self, script: &Script, keys: &[Name], args: &[&[u8]]) -> Sent {
        let (digest, bit) = script.identity();
        let loaded = !self.reload && self.connection.loaded.load(SeqCst) & bit != 0;
        let (verb, code) = if loaded { ("EVALSHA", digest.as_str()) } else { ("EVAL", script.body) };
        let mut count = itoa::Buffer::new();
        let mut command = SmallVec::<[&[u8]; 16]>::new();
        command.extend([verb, code, count.format(keys.len())].map(str::as_bytes));
        command.extend(keys.iter().map(|key| &key[..]));
        command.extend_from_slice(args);
        let sent = self.send(&command);
        if !loaded {
            self.connection.loaded.fetch_or(*bit, SeqCst);
        }
        sent
    }

    pub fn publish_verb(self) -> &'static [u8] {
        if self.connection.profile.sharded { b"spublish" } else { b"publish" }
    }
}
