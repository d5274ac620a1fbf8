//! The log of lock events, which keeps the latest [`MAX_EVENTS`].
//!
//! Events are stored in a compact form that shares names and owners. They are converted to the public
//! [`LockEvent`] only when someone reads the history.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use super::actor::Actor;
use super::clients::Client;
use super::text::{abridged, to_text};
use super::{EventKind, History, LockEvent};
use crate::clock::{Moment, Now};
use crate::engine::DbKey;

const MAX_EVENTS: usize = 100_000;

/// A lock's database and key. A very long key is shortened by [`abridged`].
pub(super) type LockName = Arc<DbKey>;

pub(super) fn name_of(key: &DbKey) -> LockName {
    Arc::new(DbKey::new(key.db, &abridged(&key.key)))
}

/// One thing that happened to a lock.
#[derive(Clone)]
pub(super) struct LoggedEvent {
    /// The event's position in the log, counted from 0.
    pub serial: u64,
    pub at_ms: u64,
    pub kind: EventKind,
    pub lock: LockName,
    /// The owner that holds the lock or asked for it, and that owner's connection.
    pub actor: Actor,
    /// Who sent the request, if the sender was not the holder or may not have been.
    pub sender: Option<Sender>,
    /// The lock's TTL, if the event leaves the lock held.
    pub lease_ms: Option<u64>,
    /// The holder's re-entry count, or the count of a semaphore or a latch.
    pub count: Option<i64>,
}

#[derive(Clone)]
pub(super) enum Sender {
    /// The owner that sent the request is known.
    Known(Actor),
    /// Only the connection is known, and several owners may share it.
    Unknown(Arc<Client>),
}

impl Sender {
    pub fn client(&self) -> &Arc<Client> {
        match self {
            Sender::Known(actor) => &actor.client,
            Sender::Unknown(client) => client,
        }
    }
}

pub(super) struct EventLog {
    /// The time that new events get. The tracker updates it before it records or lists anything.
    pub now: Now,
    /// The time at which the log began. Times are shown relative to it.
    origin: Now,
    /// An entry is `None` if its event has been erased.
    events: VecDeque<Option<LoggedEvent>>,
    /// How many old events have been dropped, which is also the serial number of the oldest event kept.
    dropped: u64,
}

impl EventLog {
    pub fn new(now: Now) -> EventLog {
        EventLog { now, origin: now, events: VecDeque::new(), dropped: 0 }
    }

    pub fn since_origin(&self, ms: u64) -> Duration {
        Duration::from_millis(ms.saturating_sub(self.origin.ms()))
    }

    /// Returns how long the log has been running, and the time at which it began. That time ignores any
    /// freezing or moving of the clock by a test.
    pub fn length_and_origin(&self) -> (Duration, Moment) {
        (self.since_origin(self.now.ms()), self.origin.real)
    }

    pub fn next_serial(&self) -> u64 {
        self.dropped + self.events.len() as u64
    }

    pub fn events_from(&self, serial: u64) -> impl Iterator<Item = &LoggedEvent> {
        let first = serial.saturating_sub(self.dropped) as usize;
        self.events.range(first.min(self.events.len())..).flatten()
    }

    /// Adds an event at the current time, and returns it so that the caller can set its optional fields.
    pub fn record(&mut self, lock: &LockName, kind: EventKind, actor: Actor) -> &mut LoggedEvent {
        if self.events.len() == MAX_EVENTS {
            self.events.pop_front();
            self.dropped += 1;
        }
        let (serial, at_ms) = (self.next_serial(), self.now.ms());
        self.events.push_back(None);
        let event = LoggedEvent {
            serial,
            at_ms,
            kind,
            lock: lock.clone(),
            actor,
            sender: None,
            lease_ms: None,
            count: None,
        };
        self.events.back_mut().expect("one was just pushed").insert(event)
    }

    /// Replaces an event that later requests have shown to be wrong. `None` erases the event.
    pub fn amend(&mut self, serial: u64, event: Option<LoggedEvent>) {
        if let Some(kept) = serial.checked_sub(self.dropped).and_then(|at| self.events.get_mut(at as usize)) {
            *kept = event;
        }
    }

    pub fn history(&self, is_wanted: impl Fn(&DbKey) -> bool) -> History {
        let wanted = self.events.iter().flatten().filter(|event| is_wanted(&event.lock));
        let mut events: Vec<_> = wanted.map(|event| self.to_public(event)).collect();
        // Some events are recorded later than they happened, such as a waiter giving up or a deadline
        // passing.
        events.sort_by_key(|event| event.at);
        History { events, dropped: self.dropped }
    }

    pub fn to_public(&self, event: &LoggedEvent) -> LockEvent {
        let LoggedEvent { actor, sender, .. } = event;
        LockEvent {
            serial: event.serial,
            at: self.since_origin(event.at_ms),
            kind: event.kind,
            db: event.lock.db,
            key: to_text(&event.lock.key),
            owner: to_text(&actor.owner.name),
            client: sender.as_ref().map_or(&actor.client, Sender::client).to_string(),
            process: actor.process(),
            thread: actor.thread_name(),
            location: actor.location(),
            sender: sender.as_ref().map(|sender| match sender {
                Sender::Known(actor) => actor.to_string(),
                Sender::Unknown(_) => LockEvent::UNKNOWN_SENDER.into(),
            }),
            lease: event.lease_ms.map(Duration::from_millis),
            count: event.count,
        }
    }
}
