//! Tracks Redisson's semaphores and count-down latches, which are strings that hold a count and have no
//! owners.
//!
//! Such a key looks like any other counter. It is recognised when a script that writes it also has a
//! semaphore's or a latch's channel among its arguments, and it is tracked from then on.

use hashbrown::HashMap;

use super::activity::KeyActivity;
use super::actor::UNKNOWN_OWNER;
use super::event_log::{LockName, LoggedEvent, name_of};
use super::findings::Cause;
use super::request::Request;
use super::{EventKind, SharedState};
use crate::engine::DbKey;
use crate::engine::store::{Entry, Value};
use crate::layout::HelperKind;
use crate::resp::number;

const MAX_COUNTERS: usize = 10_000;

struct Counter {
    name: LockName,
    is_latch: bool,
    /// The count when the key was first seen.
    initial: i64,
    count: i64,
    /// The latest event in which permits were taken.
    last_taken: Option<LoggedEvent>,
}

#[derive(Default)]
pub(super) struct Counters(HashMap<DbKey, Counter>);

impl Counters {
    /// Logs the change to a key if the key is a semaphore or a latch. `entry` is the key's new content, or
    /// `None` if the key is gone. `request` is the request that made the change, if there was one.
    pub fn update(
        &mut self,
        shared: &mut SharedState,
        request: Option<&Request>,
        activity: &KeyActivity,
        entry: Option<&Entry>,
    ) {
        // A helper is a key or channel that a library uses alongside the main key.
        let has_helper_argument = |kind| request.is_some_and(|request| request.has_helper_argument(kind));
        let is_latch = has_helper_argument(HelperKind::LatchChannel);
        let has_channel = is_latch || has_helper_argument(HelperKind::SemaphoreChannel);
        if (self.0.is_empty() && !has_channel) || !(activity.changes.written || activity.changes.expired) {
            return;
        }
        let count = entry.and_then(|entry| match &entry.value {
            Value::String(digits) => number::parse_integer(digits),
            _ => None,
        });
        let has_room = self.0.len() < MAX_COUNTERS;
        let (counter, kind) = match (self.0.get_mut(&activity.key), count) {
            // The last count-down deletes the latch's key, so `count` may be `None`.
            (Some(counter), _) if counter.is_latch && is_latch => (counter, EventKind::CountedDown),
            (Some(counter), Some(count)) if count < counter.count => (counter, EventKind::PermitsTaken),
            (Some(counter), Some(count)) if count > counter.count => (counter, EventKind::PermitsReturned),
            (Some(_), Some(_)) => return,
            (None, Some(count)) if has_channel && has_room => {
                let counter = Counter {
                    name: name_of(&activity.key),
                    is_latch,
                    initial: count,
                    count,
                    last_taken: None,
                };
                let kind = if is_latch { EventKind::LatchSet } else { EventKind::PermitsSet };
                (self.0.entry(activity.key.clone()).or_insert(counter), kind)
            }
            // Either the key is not tracked, or it no longer holds a count.
            _ => return drop(self.0.remove(&activity.key)),
        };
        let client = request.map(|request| request.sender().clone()).unwrap_or_default();
        let event = shared.log.record(
            &counter.name,
            kind,
            shared.clients.actor(&counter.name.key, UNKNOWN_OWNER, client),
        );
        counter.count = count.unwrap_or(0);
        event.count = Some(counter.count);
        if kind == EventKind::PermitsTaken {
            counter.last_taken = Some(event.clone());
        } else if count.is_none() {
            self.0.remove(&activity.key);
        }
    }

    pub fn note_flush(&mut self, db: usize) {
        self.0.retain(|key, _| key.db != db);
    }

    /// Returns the evidence of a leak for each semaphore that has fewer permits than it began with.
    pub fn leaks(&self) -> impl Iterator<Item = Cause> {
        let depleted = self.0.values().filter(|counter| !counter.is_latch && counter.count < counter.initial);
        depleted.filter_map(|it| {
            Some(Cause::LeakedPermits { taken: it.last_taken.clone()?, initial: it.initial, left: it.count })
        })
    }
}
