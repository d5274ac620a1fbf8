//! What the engine knows about each connection.

use std::ops::{Index, IndexMut};
use std::task::Waker;

use hashbrown::HashMap;
use hashlink::LinkedHashSet;
use slab::Slab;

use super::blocking::Blocked;
use super::commands::Command;
use super::per_key::DbKey;
use super::store::Blob;
use super::tracking::TrackingOptions;
use super::transaction::Transaction;
use crate::resp::{Outcome, OwnedArgs, Reply, Writer};

/// A session that lets this much pile up while it is sent messages is closed.
const MAX_UNREAD_PUSH_BYTES: usize = 32 << 20;

/// Names one session for ever: a later one in the same slot has another serial number.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct SessionId {
    /// What `CLIENT ID` answers.
    pub serial: i64,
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

/// `CLIENT REPLY`
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) enum Replies {
    #[default]
    On,
    Off,
    SkipNext,
    SkipThis,
}

pub(crate) struct Session {
    pub id: SessionId,
    pub peer: Peer,
    pub name: Blob,
    pub authenticated: bool,
    /// Replies and pushes that the driver has yet to take.
    pub out: Writer,
    pub(super) waker: Option<Waker>,
    closing: bool,
    /// Closing without waiting for its output to be sent.
    aborted: bool,
    pub(super) db: usize,
    pub(super) library: [Blob; 2],
    pub(super) opened_ms: u64,
    pub(super) active_ms: u64,
    pub(super) last_command: Option<&'static Command>,
    pub(super) replies: Replies,
    pub(super) monitor: bool,
    /// Its next request is held back by `CLIENT PAUSE`.
    pub(super) paused: bool,
    pub(super) blocked: Option<Blocked>,
    pub(super) lock_waits: LinkedHashSet<usize>,
    pub(super) transaction: Option<Transaction>,
    pub(super) watched: Vec<DbKey>,
    pub(super) watch_broken: bool,
    /// By [`Topic`](super::pubsub::Topic).
    pub(super) subscriptions: [LinkedHashSet<Blob>; 3],
    pub(super) tracking: Option<TrackingOptions>,
    /// What its subscriptions, watched keys and waits count against its [quota](super::quota).
    pub(super) kept_bytes: usize,
}

impl Session {
    pub fn is_closing(&self) -> bool {
        self.closing
    }

    pub fn is_aborted(&self) -> bool {
        self.aborted
    }

    pub fn is_blocked(&self) -> bool {
        self.blocked.is_some()
    }

    pub fn is_watching(&self) -> bool {
        !self.watched.is_empty()
    }

    /// The commands of its open transaction.
    pub fn queued(&self) -> &[(&'static Command, OwnedArgs)] {
        self.transaction.as_ref().map_or(&[], |transaction| &transaction.queued)
    }

    /// Whether it may run its next request.
    #[inline]
    pub fn is_ready(&self) -> bool {
        !self.closing && self.blocked.is_none()
    }

    #[inline]
    pub(super) fn is_subscribed(&self) -> bool {
        self.subscriptions.iter().any(|names| !names.is_empty())
    }

    pub(super) fn close(&mut self) {
        self.closing = true;
        self.wake();
    }

    pub(super) fn abort(&mut self) {
        self.aborted = true;
        self.close();
    }

    pub(super) fn wake(&mut self) {
        if let Some(waker) = self.waker.take() {
            waker.wake();
        }
    }

    /// Sends something that is not the reply to a running command.
    pub(super) fn send(&mut self, write: impl FnOnce(&mut dyn Reply) -> Outcome) {
        if self.closing {
            return;
        }
        if self.out.bytes.len() > MAX_UNREAD_PUSH_BYTES || write(&mut self.out).is_err() {
            tracing::warn!(client = self.peer.remote, "closing a client that is not reading its messages");
            self.abort();
        }
        self.wake();
    }
}

#[derive(Default)]
pub(super) struct Sessions {
    slots: Slab<Session>,
    by_serial: HashMap<i64, u32>,
    last_serial: i64,
}

impl Sessions {
    pub fn len(&self) -> usize {
        self.slots.len()
    }

    pub fn open(&mut self, peer: Peer, authenticated: bool, now_ms: u64) -> SessionId {
        self.last_serial += 1;
        let id = SessionId { serial: self.last_serial, slot: self.slots.vacant_key() as u32 };
        self.by_serial.insert(id.serial, id.slot);
        self.slots.insert(Session {
            id,
            peer,
            name: Blob::default(),
            authenticated,
            out: Writer::default(),
            waker: None,
            closing: false,
            aborted: false,
            db: 0,
            library: Default::default(),
            opened_ms: now_ms,
            active_ms: now_ms,
            last_command: None,
            replies: Replies::On,
            monitor: false,
            paused: false,
            blocked: None,
            lock_waits: LinkedHashSet::new(),
            transaction: None,
            watched: Vec::new(),
            watch_broken: false,
            subscriptions: Default::default(),
            tracking: None,
            kept_bytes: 0,
        });
        id
    }

    pub fn remove(&mut self, id: SessionId) {
        self.by_serial.remove(&id.serial);
        self.slots.remove(id.slot as usize);
    }

    /// The session, unless it has been closed since.
    pub fn get(&self, id: SessionId) -> Option<&Session> {
        self.slots.get(id.slot as usize).filter(|session| session.id == id && !session.closing)
    }

    pub fn get_mut(&mut self, id: SessionId) -> Option<&mut Session> {
        self.slots.get_mut(id.slot as usize).filter(|session| session.id == id && !session.closing)
    }

    pub fn in_slot(&self, slot: u32) -> SessionId {
        self.slots[slot as usize].id
    }

    pub fn with_serial(&mut self, serial: i64) -> Option<&mut Session> {
        self.get_mut(SessionId { serial, slot: *self.by_serial.get(&serial)? })
    }

    pub fn wake_all(&mut self) {
        self.slots.iter_mut().for_each(|(_, session)| session.wake());
    }

    pub fn iter(&self) -> impl Iterator<Item = &Session> {
        self.slots.iter().map(|(_, session)| session).filter(|session| !session.closing)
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
