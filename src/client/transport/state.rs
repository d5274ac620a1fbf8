//! Tracks whether a connection is still open, and passes the messages that its server pushes to a
//! [`ConnectionObserver`].

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicU64};

use parking_lot::Mutex;
use redis::{PushInfo, PushKind};
use tokio::sync::Notify;

use super::reply::Reply;
use crate::Frame;
use crate::layout::Name;
use crate::local::PushHandler;

/// Receives the messages that servers push to a client, and the news that a connection has closed.
///
/// A server in this process calls these methods while it holds the engine's mutex, so they must neither block
/// nor send a command.
pub(in crate::client) trait ConnectionObserver: Send + Sync {
    /// Something was published on a channel to which the client subscribes.
    fn published(&self, channel: &[u8]);

    /// A leasehold server has pushed an event about a lock, on the connection with this id. `message` is the
    /// push without its first word, `lock`.
    fn lock_event(&self, connection: u64, message: &[Reply]);

    /// A connection has closed. `was_for_commands` is false for a connection that carried only
    /// subscriptions, and for a connection to a sentinel.
    fn closed(&self, was_for_commands: bool);
}

/// The observer of connections that expect no pushes.
pub(super) struct NoObserver;

impl ConnectionObserver for NoObserver {
    fn published(&self, _: &[u8]) {}

    fn lock_event(&self, _: u64, _: &[Reply]) {}

    fn closed(&self, _: bool) {}
}

/// The part of a connection that a waiter can keep without keeping the socket open.
pub(in crate::client) struct ConnectionState {
    /// A number that no other connection in this process has.
    pub id: u64,
    /// The address to name in errors.
    pub server: String,
    /// Whether the connection carries lock commands. This is false for a connection that carries only
    /// subscriptions, and for a connection to a sentinel.
    pub(super) is_for_commands: AtomicBool,
    /// The channels to which the connection subscribes.
    pub(super) channels: Mutex<HashMap<Name, Channel>>,
    observer: Arc<dyn ConnectionObserver>,
    /// Cleared once the connection is out of use.
    open: AtomicBool,
    /// Notified when `open` is cleared.
    closing: Notify,
}

/// A channel to which a connection subscribes.
#[derive(Default)]
pub(super) struct Channel {
    /// How many [`Subscription`](super::Subscription)s to the channel exist. Dropping the last one
    /// unsubscribes.
    pub subscriptions: usize,
    /// Whether the server has confirmed the subscription. Until then, a push of `sunsubscribe` is ignored,
    /// because it could be the reply to an earlier `SUNSUBSCRIBE`.
    pub acknowledged: bool,
}

impl ConnectionState {
    pub(super) fn new(server: String, observer: Arc<dyn ConnectionObserver>) -> Arc<ConnectionState> {
        static NEXT_ID: AtomicU64 = AtomicU64::new(0);
        let (id, open) = (NEXT_ID.fetch_add(1, Relaxed), AtomicBool::new(true));
        let (is_for_commands, channels, closing) = Default::default();
        Arc::new(ConnectionState { id, server, is_for_commands, channels, observer, open, closing })
    }

    pub fn is_open(&self) -> bool {
        self.open.load(SeqCst)
    }

    /// Takes the connection out of use. Its socket closes once the requests on it have ended.
    pub(super) fn close(&self) {
        if self.open.swap(false, SeqCst) {
            tracing::debug!(server = self.server, "connection closed");
            self.closing.notify_waiters();
            self.observer.closed(self.is_for_commands.load(SeqCst));
        }
    }

    /// Completes once the connection is out of use. Cancel safe.
    pub(super) async fn closed(&self) {
        let closing = self.closing.notified();
        if self.is_open() {
            closing.await;
        }
    }

    /// Handles a push that came over a socket.
    pub(super) fn receive_push(&self, push: PushInfo) {
        let message = Reply::list(push.data);
        match push.kind {
            PushKind::Disconnection => self.close(),
            PushKind::Message | PushKind::SMessage => self.deliver(b"message", message.items()),
            PushKind::SUnsubscribe => self.unsubscribed(message.items().first().map_or(&[], Reply::bytes)),
            PushKind::Other(kind) => self.deliver(kind.as_bytes(), message.items()),
            _ => {}
        }
    }

    /// Passes a push on to the observer, unless the connection is out of use.
    fn deliver(&self, kind: &[u8], message: &[Reply]) {
        match (kind, message) {
            _ if !self.is_open() => {}
            (b"message" | b"smessage", [channel, ..]) => self.observer.published(channel.bytes()),
            (b"lock", _) => self.observer.lock_event(self.id, message),
            _ => {}
        }
    }

    /// Handles the end of a subscription. A cluster node drops a channel's subscribers when the channel's
    /// hash slot moves. Closing the connection then makes every waiter subscribe again.
    fn unsubscribed(&self, channel: &[u8]) {
        let was_dropped_by_server =
            self.channels.lock().get(channel).is_some_and(|channel| channel.acknowledged);
        if was_dropped_by_server {
            self.close();
        }
    }
}

impl PushHandler for ConnectionState {
    fn push(&self, message: Vec<Frame>) {
        if let [kind, message @ ..] = Reply::list(message).items() {
            self.deliver(kind.bytes(), message);
        }
    }

    fn closed(&self) {
        self.close();
    }
}
