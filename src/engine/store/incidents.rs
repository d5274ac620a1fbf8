//! Incidents: unusual events on locks, such as a lease that ran out or a deadlock.
//!
//! If the lock history is on, the server keeps the latest incidents of each kind, for `LOCK.HISTORY`.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;

use super::{Blob, Identity};

/// Each kind has its own limit, so that a flood of expiries cannot push out a deadlock.
pub(crate) const MAX_INCIDENTS_OF_A_KIND: usize = 1000;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum IncidentKind {
    /// A lease ran out.
    Expired,
    /// Someone other than its holder deleted a lock, or flushed its database.
    Removed,
    /// Someone other than its holder wrote over a lock.
    Overwritten,
    /// A lock was released after a long hold.
    LongHold,
    /// A long wait ended, whether or not the waiter got the lock.
    LongWait,
    Deadlock,
}

/// One owner's part in an incident: its hold of a lock, or its wait for a lock.
#[derive(Clone, Debug)]
pub(crate) struct Involvement {
    pub db: usize,
    pub key: String,
    /// Empty for a string lock, because such a lock's owner is a secret value. Anyone who saw that value in
    /// the history could release the lock.
    pub owner: String,
    /// The address and names of the owner's connection.
    pub identity: Arc<Identity>,
    /// The Unix time at which the hold or wait began.
    pub since_ms: i64,
}

#[derive(Clone, Debug)]
pub(crate) struct Incident {
    /// The Unix time of the incident.
    pub at_ms: i64,
    pub kind: IncidentKind,
    /// One hold or one wait. For a deadlock, holds and waits alternate: each owner's hold, and then that
    /// owner's wait.
    pub involved: Vec<Involvement>,
    /// Who removed or overwrote the lock.
    pub sender: Option<Arc<Identity>>,
}

impl Incident {
    /// Whether `involved[index]` is a wait, and not a hold.
    pub fn is_wait(&self, index: usize) -> bool {
        self.kind == IncidentKind::LongWait || index % 2 == 1
    }
}

/// The removal of a lock, which is an incident unless it turns out to be the holder's own release.
pub(super) struct PossibleIncident {
    /// The owner that held the lock.
    pub holder: Blob,
    pub incident: Incident,
}

/// The latest incidents of each kind.
pub(crate) struct Incidents {
    /// A hold that lasts at least this long is an incident.
    pub long_hold_ms: i64,
    /// A wait that lasts at least this long is an incident.
    pub long_wait_ms: i64,
    /// The incidents of each kind with their serial numbers, oldest first.
    kept: BTreeMap<IncidentKind, VecDeque<(u64, Arc<Incident>)>>,
    /// How many incidents have ever been recorded, which is also the next serial number.
    count: u64,
    /// The locks that the running request has deleted or overwritten. See
    /// [`resolve_pending`](Self::resolve_pending).
    pub(super) pending: Vec<PossibleIncident>,
}

impl Incidents {
    pub fn new(long_hold_ms: i64, long_wait_ms: i64) -> Incidents {
        Incidents { long_hold_ms, long_wait_ms, kept: BTreeMap::new(), count: 0, pending: Vec::new() }
    }

    pub fn record(&mut self, incident: Incident) {
        let kept = self.kept.entry(incident.kind).or_default();
        if kept.len() == MAX_INCIDENTS_OF_A_KIND {
            kept.pop_front();
        }
        kept.push_back((self.count, Arc::new(incident)));
        self.count += 1;
    }

    pub fn count(&self) -> u64 {
        self.count
    }

    /// The stored incidents, oldest first, that were recorded after [`Self::count`] returned `count`.
    pub fn after(&self, count: u64) -> Vec<Arc<Incident>> {
        let newer =
            self.kept.values().flat_map(|kept| kept.iter().rev().take_while(|(serial, _)| *serial >= count));
        let mut newer: Vec<_> = newer.collect();
        newer.sort_by_key(|(serial, incident)| (incident.at_ms, *serial));
        newer.into_iter().map(|(_, incident)| incident.clone()).collect()
    }

    /// Decides which pending removals are incidents, at the end of a request whose arguments are `args`. A
    /// release names the owner that it releases. So if a lock's holder is among the arguments, the removal
    /// was a release, and is recorded only if the hold was long.
    #[cold]
    pub(super) fn resolve_pending(&mut self, args: &[&[u8]]) {
        for PossibleIncident { holder, incident } in std::mem::take(&mut self.pending) {
            if !args.contains(&&*holder) {
                self.record(incident);
            } else if incident.at_ms - incident.involved[0].since_ms >= self.long_hold_ms {
                self.record(Incident { kind: IncidentKind::LongHold, sender: None, ..incident });
            }
        }
    }
}
