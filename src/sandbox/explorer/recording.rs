//! Records the first run of the program under test, which has no fault: each request, and what it did to
//! locks. From this recording the explorer plans its *trials*, which are reruns with one fault each.
//!
//! Locks are grouped by *family*, which is a set of key names that differ only in ids.

use std::sync::Arc;

use hashbrown::{HashMap, HashSet};

use super::ObservedEvent;
use super::call::{Call, Operation};
use super::names::FamilyId;
use super::rival::{Layout, WakeUp};
use crate::engine::Engine;
use crate::engine::commands::{Command, Role};
use crate::model::Class;
use crate::resp::Args;
use crate::tracker::EventKind;

/// The limit on recorded requests. No trials are planned for later requests, and the report says so.
pub(super) const MAX_REQUESTS: usize = 200_000;

/// A request or a timer, and the lock events that it caused.
#[derive(Default)]
pub(super) struct RecordedRequest {
    /// The request's command and keys, or `None` for a timer.
    pub call: Option<Call>,
    pub events: Vec<ObservedEvent>,
    /// Whether the request tried to delete a key, directly or from a script.
    pub deletes: bool,
    /// If the request released a lock, the commands with which it woke the waiters.
    pub wake_ups: Vec<WakeUp>,
    /// For each lock that the request took, its family and how it was stored.
    pub layouts: Vec<(FamilyId, Arc<Layout>)>,
}

impl RecordedRequest {
    pub fn has_event(&self, kind: EventKind) -> bool {
        self.events.iter().any(|event| event.kind == kind)
    }
}

#[derive(Default)]
pub(super) struct Recording {
    pub requests: Vec<RecordedRequest>,
    /// The families that are known to be locks. `SET NX` alone does not show that, since caches use it too.
    pub lock_families: HashSet<FamilyId>,
    /// How locks are stored, by family and by *operation* (the command or script that took the lock). All the
    /// locks that one operation takes in one family are assumed to be stored in the same way.
    layouts: HashMap<(FamilyId, Option<Operation>), Arc<Layout>>,
    /// The request that is running.
    current: RecordedRequest,
}

impl Recording {
    pub fn is_at_size_limit(&self) -> bool {
        self.requests.len() == MAX_REQUESTS
    }

    /// Records a command that the running request calls, directly or from a script or a transaction.
    pub fn note_command(&mut self, command: &Command, args: Args) {
        self.current.deletes |= command.role == Role::Deletes;
        WakeUp::add(&mut self.current.wake_ups, command, args);
    }

    /// Completes the record of a request or a timer that has finished, and keeps it if it involved any key.
    pub fn note_finished(&mut self, engine: &Engine, call: Option<Call>, events: Vec<ObservedEvent>) {
        let mut recorded = RecordedRequest { call, events, ..std::mem::take(&mut self.current) };
        let uses_keys = recorded.call.as_ref().is_some_and(|it| !it.keys.is_empty() || it.covers_all_keys());
        if self.is_at_size_limit() || (!uses_keys && recorded.events.is_empty()) {
            return;
        }
        let (store, operation) = (engine.store(), recorded.call.as_ref().map(|call| call.operation));
        for ObservedEvent { kind, key, name, .. } in &recorded.events {
            let entry = store.database(key.db).entries.get(&key.key);
            if entry.is_some_and(|it| it.class() == Class::Lock)
                || store.classifier.families.contains(&key.key)
            {
                self.lock_families.insert(name.family);
            }
            if *kind != EventKind::Acquired {
                continue;
            }
            let known_layout = self.layouts.get(&(name.family, operation)).cloned();
            let layout = known_layout.or_else(|| Layout::of(&key.key, entry?, engine.now()).map(Arc::new));
            if let Some(layout) = layout {
                self.layouts.insert((name.family, operation), Arc::clone(&layout));
                recorded.layouts.push((name.family, layout));
            }
        }
        if !recorded.has_event(EventKind::Released) {
            recorded.wake_ups = Vec::new();
        }
        // leasehold's own client forces a release by passing the verb `force` to its script. That always
        // counts as an attempt to delete, although the script calls `DEL` only if the lock is held.
        recorded.deletes |= matches!(operation, Some(Operation::Script { verb: Some("force"), .. }));
        self.requests.push(recorded);
    }
}
