//! Sessions: what the engine knows about each connection.
//!
//! The engine does no I/O. It writes replies and pushes into the session's buffer and wakes the *driver*, the
//! code that owns the connection and sends the output (see [`driver`](super::driver)).

use std::ops::{Index, IndexMut};
use std::task::Waker;

use hashbrown::HashMap;
use hashlink::LinkedHashSet;
use slab::Slab;

use super::blocking::Blocked;
use super::budget::{Budget, Share, buffer_bytes};
use super::commands::{Command, NumberedCommand};
use super::per_key::DbKey;
use super::store::Blob;
use super::tracking::TrackingOptions;
use super::transaction::Transaction;
use crate::log_limit::warn_limited;
use crate::resp::{Outcome, OwnedArgs, Protocol, Reply, Writer};

/// A session with more unread output than this is closed when it is next sent a push.
const MAX_UNREAD_PUSH_BYTES: usize = 32 << 20;

/// Identifies a session. An id is never used twice.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct SessionId {
    /// A number that rises with each new session. `CLIENT ID` answers with it.
    pub serial: i64,
    /// The session's position in [`Sessions`]. A later session may have the same slot.
    pub slot: u32,
}

/// The two ends of a connection, as `CLIENT LIST` shows them.
#[derive(Clone, Debug)]
pub(crate) struct Peer {
    pub remote: String,
    pub local: String,
}

impl Peer {
    const IN_PROCESS: &str = "in-process:0";

    pub fn in_process() -> Peer {
        Peer { remote: Peer::IN_PROCESS.into(), local: Peer::IN_PROCESS.into() }
    }

    pub fn is_in_process(&self) -> bool {
        self.remote == Peer::IN_PROCESS
    }
}

/// Whether requests are answered, as set by `CLIENT REPLY`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) enum ReplyMode {
    #[default]
    On,
    Off,
    /// `CLIENT REPLY SKIP` is running, and the next request gets no reply.
    SkipNext,
    /// The request that follows `CLIENT REPLY SKIP` is running.
    SkipThis,
}

/// Whether a session can run its next request.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum SessionState {
    Ready,
    /// The session runs nothing more until its blocked command is answered.
    Blocked,
    /// The session has ended, and its connection is to be closed once its output is sent.
    Closing,
    /// The session has ended, and its connection is to be closed at once.
    Aborted,
}

/// The client library, from `CLIENT SETINFO`.
#[derive(Default)]
pub(super) struct Library {
    pub name: Blob,
    pub version: Blob,
}

pub(crate) struct Session {
    pub id: SessionId,
    pub peer: Peer,
    /// The name from `CLIENT SETNAME`.
    pub name: Blob,
    pub authenticated: bool,
    /// Whether the client has ever given the password. Unlike `authenticated`, this outlasts `RESET`.
    pub has_given_password: bool,
    /// Replies and pushes that the driver has yet to take.
    pub(super) out: Writer,
    /// Wakes the driver when there is output or the session's state changes.
    pub(super) waker: Option<Waker>,
    /// `Closing` or `Aborted`, once the session has ended.
    ended: Option<SessionState>,
    pub(super) db: usize,
    pub(super) library: Library,
    pub(super) opened_ms: u64,
    /// When the client last sent a request.
    pub(super) active_ms: u64,
    pub(super) last_command: Option<&'static Command>,
    pub(super) reply_mode: ReplyMode,
    /// Whether the client has sent `MONITOR`.
    pub(super) monitor: bool,
    /// Whether `CLIENT PAUSE` has postponed the session's next request.
    pub(super) paused: bool,
    pub(super) blocked: Option<Blocked>,
    /// The waiter ids of the session's `LOCK.ACQUIRE` requests that are still waiting in a lock's queue.
    pub(super) lock_waits: LinkedHashSet<usize>,
    pub(super) transaction: Option<Transaction>,
    pub(super) watched: Vec<DbKey>,
    /// Whether a watched key has changed, so that the next `EXEC` runs nothing.
    pub(super) watch_broken: bool,
    /// The subscribed channels, patterns and shard channels, indexed by [`Topic`](super::pubsub::Topic).
    pub(super) subscriptions: [LinkedHashSet<Blob>; 3],
    /// Set while `CLIENT TRACKING` is on, for client-side caching.
    pub(super) tracking: Option<TrackingOptions>,
    /// The memory used by the session's subscriptions, watched keys and waits. The session's
    /// [quota](super::quota) limits this amount.
    pub(super) used_quota_bytes: usize,
    /// The size of the driver's own buffers for this connection.
    pub(super) buffered_bytes: usize,
    /// The session's part of the [memory budget](super::budget) that all connections share.
    budget_share: Share,
}

impl Session {
    #[inline]
    pub fn state(&self) -> SessionState {
        self.ended.unwrap_or(if self.is_blocked() { SessionState::Blocked } else { SessionState::Ready })
    }

    /// Whether the session has ended, either as `Closing` or as `Aborted`.
    pub fn has_ended(&self) -> bool {
        self.ended.is_some()
    }

    pub fn is_blocked(&self) -> bool {
        self.blocked.is_some()
    }

    /// The selected database.
    pub fn db(&self) -> usize {
        self.db
    }

    pub fn is_watching(&self) -> bool {
        !self.watched.is_empty()
    }

    pub fn is_in_transaction(&self) -> bool {
        self.transaction.is_some()
    }

    /// The commands that are queued in the open transaction.
    pub fn queued(&self) -> &[(NumberedCommand, OwnedArgs)] {
        self.transaction.as_ref().map_or(&[], |transaction| &transaction.queued)
    }

    #[inline]
    pub fn is_subscribed(&self) -> bool {
        self.subscriptions.iter().any(|names| !names.is_empty())
    }

    /// Ends the session. The driver still sends the output that is left.
    pub(super) fn close(&mut self) {
        self.ended.get_or_insert(SessionState::Closing);
        self.wake();
    }

    /// Ends the session and frees its unsent output at once, without waiting for the driver to run.
    pub(super) fn abort(&mut self) {
        (self.ended, self.out.bytes) = (Some(SessionState::Aborted), Vec::new());
        self.budget_share.release();
        self.wake();
    }

    pub(super) fn wake(&mut self) {
        if let Some(waker) = self.waker.take() {
            waker.wake();
        }
    }

    /// Sends a push, such as a published message. Aborts the session if its client has left too much output
    /// unread.
    pub(super) fn send(&mut self, write: impl FnOnce(&mut dyn Reply) -> Outcome) {
        if self.has_ended() {
            return;
        }
        if self.out.bytes.len() > MAX_UNREAD_PUSH_BYTES || write(&mut self.out).is_err() {
            warn_limited!(per_minute: 5, client = self.peer.remote, "closing a client that is not reading its messages");
            self.abort();
        }
        self.check_budget();
        self.wake();
    }

    /// Counts the session's memory against the budget, and aborts the session if it holds too much.
    #[inline]
    pub(super) fn check_budget(&mut self) {
        let name_bytes =
            self.name.heap_bytes() + self.library.name.heap_bytes() + self.library.version.heap_bytes();
        let queued_bytes = self.transaction.as_ref().map_or(0, |transaction| transaction.bytes);
        let held_bytes = buffer_bytes(&self.out.bytes)
            + self.buffered_bytes
            + self.used_quota_bytes
            + queued_bytes
            + name_bytes;
        if !self.budget_share.update(self.authenticated, held_bytes) {
            if self.authenticated {
                warn_limited!(
                    per_minute: 5,
                    client = self.peer.remote,
                    "closing a client that needs more memory while clients hold all that they may"
                );
            }
            self.abort();
        }
    }
}

/// All sessions. A session that has ended stays here until its driver removes it.
pub(super) struct Sessions {
    slots: Slab<Session>,
    /// The slot of each session, by its serial number.
    by_serial: HashMap<i64, u32>,
    last_serial: i64,
    budget: Budget,
}

impl Sessions {
    pub fn new(budget: Budget) -> Sessions {
        Sessions { slots: Slab::new(), by_serial: HashMap::new(), last_serial: 0, budget }
    }

    pub fn len(&self) -> usize {
        self.slots.len()
    }

    pub fn open(&mut self, peer: Peer, authenticated: bool, now_ms: u64) -> SessionId {
        self.last_serial += 1;
        let id = SessionId { serial: self.last_serial, slot: self.slots.vacant_key() as u32 };
        self.by_serial.insert(id.serial, id.slot);
        // A client in the server's own process always decodes its replies as RESP3.
        let protocol = if peer.is_in_process() { Protocol::Resp3 } else { Protocol::Resp2 };
        self.slots.insert(Session {
            id,
            peer,
            name: Blob::default(),
            authenticated,
            has_given_password: false,
            out: Writer::new(protocol, self.budget.max_held_bytes()),
            waker: None,
            ended: None,
            db: 0,
            library: Library::default(),
            opened_ms: now_ms,
            active_ms: now_ms,
            last_command: None,
            reply_mode: ReplyMode::On,
            monitor: false,
            paused: false,
            blocked: None,
            lock_waits: LinkedHashSet::new(),
            transaction: None,
            watched: Vec::new(),
            watch_broken: false,
            subscriptions: Default::default(),
            tracking: None,
            used_quota_bytes: 0,
            buffered_bytes: 0,
            budget_share: self.budget.share(),
        });
        id
    }

    pub fn remove(&mut self, id: SessionId) {
        self.by_serial.remove(&id.serial);
        self.slots.remove(id.slot as usize);
    }

    /// The session, unless it has ended.
    pub fn get(&self, id: SessionId) -> Option<&Session> {
        self.slots.get(id.slot as usize).filter(|session| session.id == id && !session.has_ended())
    }

    pub fn get_mut(&mut self, id: SessionId) -> Option<&mut Session> {
        self.slots.get_mut(id.slot as usize).filter(|session| session.id == id && !session.has_ended())
    }

    /// The id of the session that is in the slot now.
    pub fn in_slot(&self, slot: u32) -> SessionId {
        self.slots[slot as usize].id
    }

    /// The session with this `CLIENT ID`, unless it has ended.
    pub fn find_by_serial(&mut self, serial: i64) -> Option<&mut Session> {
        self.get_mut(SessionId { serial, slot: *self.by_serial.get(&serial)? })
    }

    /// Every session, including those that have ended.
    pub fn iter_all(&mut self) -> impl Iterator<Item = &mut Session> {
        self.slots.iter_mut().map(|(_, session)| session)
    }

    /// The sessions that have not ended.
    pub fn iter(&self) -> impl Iterator<Item = &Session> {
        self.slots.iter().map(|(_, session)| session).filter(|session| !session.has_ended())
    }
}

impl Index<SessionId> for Sessions {
    type Output = Session;

    #[inline]
    fn index(&self, id: SessionId) -> &Session {
        &self.slots[id.slot as usize]
    }
}

impl IndexMut<SessionId> for Sessions {
    #[inline]
    fn index_mut(&mut self, id: SessionId) -> &mut Session {
        &mut self.slots[id.slot as usize]
    }
}
