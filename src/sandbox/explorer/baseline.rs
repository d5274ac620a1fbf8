//! Summarises what the program under test does when nothing goes wrong.
//!
//! The explorer records a first run with no fault, and then reruns the program once for each *trial*, with
//! one fault. Each trial is compared with the [`Baseline`], which is derived from the first run. Locks are
//! compared by *family* (names that differ only in ids), since ids change from run to run. A *clean-up* is a
//! request that deletes leftovers between tests, and must not be mistaken for a release.

use std::time::Duration;

use hashbrown::{HashMap, HashSet};

use super::call::{Call, Operation};
use super::names::{FamilyId, KeyName, RecordedNames};
use super::recording::{RecordedRequest, Recording};
use super::rival::WakeUp;
use super::step::{HeldLocks, KeyState, Step, ends_hold};
use crate::engine::DbKey;
use crate::engine::commands::Role;
use crate::tracker::{EventKind, Finding, FindingKind};

#[derive(Default)]
pub(super) struct Baseline {
    /// The name of every key that the first run used.
    pub names: RecordedNames,
    /// How long the first run took.
    pub duration: Duration,
    /// Every key that was held as a lock.
    pub locks: HashSet<KeyName>,
    /// A key that was created by a command such as `SET NX`, but is not known to be a lock. If the program
    /// took no lock, the user is told that this key may be one.
    pub candidate: Option<KeyName>,
    /// For each family, how often its locks were acquired or re-entered.
    pub acquisition_counts: HashMap<FamilyId, usize>,
    /// For each family, the first release of one of its locks.
    pub releases: HashMap<FamilyId, RecordedRelease>,
    /// The mistakes that the sandbox found in the first run.
    findings: HashSet<MistakeId>,
    /// The families in which the program released every hold, each with one of its locks as an example. The
    /// explorer assumes that the program lets the locks of other families expire on purpose.
    always_released: HashMap<FamilyId, KeyName>,
    /// Every operation that the first run sent.
    operations: HashSet<Operation>,
    /// The clean-up requests, by their operation and the family of the lock that they delete. Each maps to
    /// one example lock of that family. The family and the lock are `None` for a request such as `FLUSHDB`.
    cleanups: HashMap<(Operation, Option<FamilyId>), Option<KeyName>>,
}

pub(super) struct RecordedRelease {
    pub key: DbKey,
    /// The commands with which the release woke the waiters.
    pub wake_ups: Vec<WakeUp>,
}

impl Baseline {
    pub fn of(recording: &Recording, duration: Duration, findings: &[Finding]) -> Baseline {
        let mut baseline = Baseline { duration, ..Baseline::default() };
        baseline.findings = findings.iter().map(mistake_id).collect();
        for recorded in &recording.requests {
            baseline.note_request(recording, recorded);
        }
        baseline.find_always_released(recording);
        baseline.find_cleanups(recording);
        baseline
    }

    /// Collects the names, the operation and the lock events of one recorded request.
    fn note_request(&mut self, recording: &Recording, recorded: &RecordedRequest) {
        if let Some(call) = &recorded.call {
            self.operations.insert(call.operation);
            call.key_names().for_each(|name| self.names.insert(name));
        }
        for event in &recorded.events {
            let family = event.name.family;
            self.names.insert(&event.name);
            match event.kind {
                EventKind::Acquired if !recording.lock_families.contains(&family) => {
                    self.candidate.get_or_insert_with(|| event.name.clone());
                }
                EventKind::Acquired | EventKind::Reentered => {
                    self.locks.insert(event.name.clone());
                    *self.acquisition_counts.entry(family).or_default() += 1;
                }
                EventKind::Released => {
                    self.releases.entry(family).or_insert_with(|| RecordedRelease {
                        key: event.key.clone(),
                        wake_ups: recorded.wake_ups.clone(),
                    });
                }
                _ => {}
            }
        }
    }

    /// Finds the families whose locks the program always releases.
    fn find_always_released(&mut self, recording: &Recording) {
        // `abandoned` collects the families in which some hold was not released by the program's normal work.
        let (mut holds, mut abandoned) = (HeldLocks::default(), HashSet::new());
        // This pass is what discovers which locks the program releases, so it expects no lock to be released.
        let will_release = || false;
        for recorded in &recording.requests {
            let is_normal_work =
                recorded.call.as_ref().is_some_and(|call| !self.looks_like_cleanup(&holds, recorded, call));
            for event in recorded.events.iter().filter(|event| self.locks.contains(&event.name)) {
                holds.note(event.kind, &event.name, will_release);
                if is_normal_work && matches!(event.kind, EventKind::Released | EventKind::Removed) {
                    self.always_released.entry(event.name.family).or_insert_with(|| event.name.clone());
                } else if ends_hold(event.kind) {
                    abandoned.insert(event.name.family);
                }
            }
        }
        // A recording that reached its size limit may lack the releases of the locks that are still held.
        let still_held = self.locks.iter().filter(|lock| holds.state(lock) != KeyState::Free);
        abandoned.extend(still_held.filter(|_| !recording.is_at_size_limit()).map(|lock| lock.family));
        self.always_released.retain(|family, _| !abandoned.contains(family));
    }

    /// Whether a request looks like a clean-up: it empties a whole database or lists its keys (as a test does
    /// in order to delete them), deletes a lock that is free, or deletes a lock together with data.
    pub fn looks_like_cleanup(&self, holds: &HeldLocks, recorded: &RecordedRequest, call: &Call) -> bool {
        if call.covers_all_keys() {
            return true;
        }
        let is_held = |name: &KeyName| holds.state(name) != KeyState::Free;
        let mut locks = call.key_names().filter(|&name| self.locks.contains(name)).peekable();
        if !recorded.deletes || locks.peek().is_none() || recorded.has_event(EventKind::Acquired) {
            return false;
        }
        match call.command.role {
            // A command such as `DEL` deletes every key that it names, so it is a clean-up if any of those
            // keys is not a held lock.
            Role::Deletes => !call.key_names().all(is_held),
            // A script may name keys that it does not delete, so it is a clean-up only if none of the locks
            // that it names is held.
            _ => !locks.any(is_held),
        }
    }

    /// Finds the clean-up requests. A request does not count if it is sent while the program holds a lock
    /// that it is going to release, or if the program also sends the same request during normal work.
    fn find_cleanups(&mut self, recording: &Recording) {
        let (mut holds, mut used_in_normal_work) = (HeldLocks::default(), HashSet::new());
        for recorded in &recording.requests {
            if let Some(call) = &recorded.call {
                let is_cleanup =
                    holds.due_for_release().is_empty() && self.looks_like_cleanup(&holds, recorded, call);
                let locks = call.key_names().filter(|&name| self.locks.contains(name)).map(Some);
                // `None` stands for the whole database.
                for lock in locks.chain(call.covers_all_keys().then_some(None)) {
                    let id = (call.operation, lock.map(|lock| lock.family));
                    if is_cleanup {
                        self.cleanups.entry(id).or_insert_with(|| lock.cloned());
                    } else {
                        used_in_normal_work.insert(id);
                    }
                }
            }
            for event in &recorded.events {
                holds.note(event.kind, &event.name, || self.always_releases(&event.name));
            }
        }
        self.cleanups.retain(|id, _| !used_in_normal_work.contains(id));
    }

    /// Whether a request in a trial matches one of the first run's clean-ups.
    pub fn is_cleanup(&self, call: &Call) -> bool {
        let is_key_of_call = |lock: &KeyName| call.key_names().any(|name| self.names.matches(lock, name));
        let mut same_operation =
            self.cleanups.iter().filter(|((operation, _), _)| *operation == call.operation);
        same_operation.any(|(_, lock)| lock.as_ref().is_none_or(is_key_of_call))
    }

    /// Whether the program released every lock in the family of `lock`.
    pub fn always_releases(&self, lock: &KeyName) -> bool {
        self.always_released.contains_key(&lock.family)
    }

    /// Like [`always_releases`](Self::always_releases), but also returns true for a name that the first run
    /// never used, if only one part of it differs from the name of a lock that is always released. That guess
    /// is safe only before a trial's fault, since the code that handles the fault may use new keys.
    pub fn always_releases_similar(&self, lock: &KeyName) -> bool {
        self.always_releases(lock)
            || (!self.names.is_known(lock)
                && self.always_released.values().any(|released| self.names.matches(released, lock)))
    }

    /// Whether the first run had a finding about the same mistake.
    pub fn has_finding(&self, finding: &Finding) -> bool {
        self.findings.contains(&mistake_id(finding))
    }

    /// Whether the `live` step of a trial is the same place in the program as the `recorded` step of the
    /// first run. A *step* consists of a request's operation, its key, whether that key is held, and the
    /// other locks that the program holds at the time.
    pub fn matches(&self, recorded: &Step, live: &Step) -> bool {
        // Some programs put a random token in a script's text. So a script that the first run never sent is
        // assumed to be the recorded script with a new token.
        let is_same_operation = match (recorded.operation, live.operation) {
            (Operation::Script { .. }, new @ Operation::Script { .. }) if !self.operations.contains(&new) => {
                true
            }
            (recorded, live) => recorded == live,
        };
        is_same_operation
            && (recorded.state, recorded.other_held_count) == (live.state, live.other_held_count)
            && self.names.matches(&recorded.key, &live.key)
            && recorded
                .latest_other_held
                .iter()
                .zip(&live.latest_other_held)
                .all(|(recorded_lock, live_lock)| self.names.matches(recorded_lock, live_lock))
    }
}

/// An id that is equal for two findings about the same mistake.
#[derive(PartialEq, Eq, Hash)]
pub(super) struct MistakeId {
    kind: FindingKind,
    family: Option<FamilyId>,
}

pub(super) fn mistake_id(finding: &Finding) -> MistakeId {
    MistakeId { kind: finding.kind, family: lock_of(finding).map(|lock| lock.family) }
}

/// Returns the first lock that a finding is about, if any.
pub(super) fn lock_of(finding: &Finding) -> Option<KeyName> {
    Some(KeyName::new(finding.db, finding.key.as_ref()?))
}
