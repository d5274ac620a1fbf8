//! Identifies a *step*: a place in the program under test that can be recognised again in a later run. A step
//! consists of a request's operation, its key, and the locks that the program holds at the time.
//!
//! Steps are not identified by counting requests, since polls, renewals and start-up traffic vary between
//! runs.

use hashbrown::HashMap;
use hashlink::LinkedHashSet;

use super::call::Operation;
use super::names::KeyName;
use crate::tracker::EventKind;

/// The other locks held at a step are counted only up to this number, so that a loop which takes many locks
/// produces only a few distinct steps.
const MAX_OTHER_HELD_LOCKS: usize = 2;

#[derive(Clone)]
pub(super) struct Step {
    pub operation: Operation,
    pub key: KeyName,
    pub state: KeyState,
    /// Of the other locks that the program holds and is going to release, the one that it acquired last.
    pub latest_other_held: Option<KeyName>,
    /// The number of those other locks, up to [`MAX_OTHER_HELD_LOCKS`].
    pub other_held_count: usize,
}

/// Whether the program holds a step's own key.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) enum KeyState {
    Free,
    Held,
    Reentered,
}

/// The locks that the program holds, according to the tracker's events.
#[derive(Default)]
pub(super) struct HeldLocks {
    counts: HashMap<KeyName, Counts>,
    /// The held locks that the program is expected to release at some point, instead of letting them expire.
    due_for_release: LinkedHashSet<KeyName>,
}

#[derive(Default)]
struct Counts {
    holders: usize,
    reentries: usize,
}

pub(super) fn ends_hold(kind: EventKind) -> bool {
    use EventKind::{Expired, Lost, Overwritten, Released, Removed};
    matches!(kind, Released | Removed | Overwritten | Expired | Lost)
}

impl HeldLocks {
    /// Applies one event. `will_release` returns whether the program normally releases this lock instead of
    /// letting it expire. The event `Restored` means that a failover brought a hold back, and `Exited` undoes
    /// one re-entry.
    pub fn note(&mut self, kind: EventKind, lock: &KeyName, will_release: impl FnOnce() -> bool) {
        if matches!(kind, EventKind::Acquired | EventKind::Restored) {
            self.counts.entry(lock.clone()).or_default().holders += 1;
            if will_release() {
                self.due_for_release.insert(lock.clone());
            }
        }
        let Some(counts) = self.counts.get_mut(lock) else { return };
        match kind {
            EventKind::Reentered => counts.reentries += 1,
            EventKind::Exited => counts.reentries = counts.reentries.saturating_sub(1),
            _ if ends_hold(kind) => counts.holders -= 1,
            _ => {}
        }
        if counts.holders == 0 {
            self.counts.remove(lock);
            self.due_for_release.remove(lock);
        }
    }

    /// The held locks that the program is going to release, oldest first.
    pub fn due_for_release(&self) -> &LinkedHashSet<KeyName> {
        &self.due_for_release
    }

    pub fn state(&self, key: &KeyName) -> KeyState {
        match self.counts.get(key) {
            None => KeyState::Free,
            Some(Counts { reentries: 0, .. }) => KeyState::Held,
            Some(_) => KeyState::Reentered,
        }
    }

    /// Returns the step of a request that is sent now.
    pub fn step(&self, operation: Operation, key: &KeyName) -> Step {
        let other_held = || self.due_for_release.iter().rev().filter(|&lock| lock != key);
        Step {
            operation,
            key: key.clone(),
            state: self.state(key),
            latest_other_held: other_held().next().cloned(),
            other_held_count: other_held().take(MAX_OTHER_HELD_LOCKS).count(),
        }
    }
}
