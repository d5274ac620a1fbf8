//! Finds deadlocks, which are cycles among the current holds and waits.
//!
//! The search runs over a graph whose nodes are locks: there is an edge from lock A to lock B if a holder of
//! A waits for B. So a lock's holders are read once, however many threads wait for that lock. A *thread* here
//! is a thread of a client application.

use hashbrown::HashMap;

use super::wait_summary::{Thread, WaitSummary};
use crate::engine::Engine;
use crate::engine::per_key::DbKey;
use crate::engine::store::{Incident, IncidentKind, Involvement};
use crate::model::{self, LockKind};

/// A cycle is reported only after all its waits have lasted this long, since a newer cycle may still end when
/// a thread gives up.
const MIN_WAIT_MS: u64 = 1000;

/// The most waits that one search examines.
const MAX_WAITS: usize = 20_000;

/// How many threads of one deadlock are described.
const MAX_THREADS_DESCRIBED: usize = 16;

/// A thread's hold of one lock, and its wait for the next. An [`Involvement`] is the description of a hold or
/// a wait in an incident.
type Edge<'a> = (Involvement, &'a WaitSummary);

impl Engine {
    /// The deadlocks that exist now. No lock is in more than one of them.
    pub fn deadlocks(&self) -> Vec<Incident> {
        let waits: Vec<_> = self.waits_of_at_least(MIN_WAIT_MS).take(MAX_WAITS).collect();
        let by_thread: HashMap<_, _> = waits.iter().map(|wait| (&wait.thread, wait)).collect();
        let edges_from = |lock| self.waiting_holders(lock, &by_thread).into_iter();
        let awaited_locks = waits.iter().map(|wait| &wait.lock);
        // `find_cycles` can leave out cycles by the lock at which they start, but here every cycle counts.
        let may_start_cycle = |_lock| true;
        let cycles = model::find_cycles(awaited_locks, edges_from, may_start_cycle);
        cycles.into_iter().map(|cycle| self.describe_deadlock(cycle)).collect()
    }

    /// Returns an edge for each holder of `lock` that is itself waiting, paired with the awaited lock.
    fn waiting_holders<'a>(
        &self,
        lock: &DbKey,
        waits: &HashMap<&Thread, &'a WaitSummary>,
    ) -> Vec<(Edge<'a>, &'a DbKey)> {
        let Some(entry) = self.store.database(lock.db).entries.get(&lock.key) else { return Vec::new() };
        let Some((kind, holders)) = entry.holders(&lock.key).filter(|(kind, _)| kind.can_deadlock()) else {
            return Vec::new();
        };
        let edge = |(owner, _reentry_count): (&[u8], i64)| {
            let thread = match kind {
                // A string lock's thread is identified by its `taker`, the connection that acquired it.
                LockKind::String => Thread::of_connection(self.store.acquisition(entry)?.taker),
                _ => Thread::of_owner(owner),
            };
            let wait = *waits.get(&thread)?;
            // Two threads that share a connection may contend for one string lock, which is not a deadlock.
            let waits_for_same_string_lock = kind == LockKind::String && wait.lock == *lock;
            let hold = || self.store.involvement(lock.db, &lock.key, entry, owner);
            (!waits_for_same_string_lock).then(|| ((hold(), wait), &wait.lock))
        };
        holders.into_iter().filter_map(edge).collect()
    }

    /// Describes a cycle as an incident. The description starts at the longest wait, so that one cycle always
    /// gives the same text.
    fn describe_deadlock(&self, mut cycle: Vec<Edge>) -> Incident {
        let first = (0..cycle.len()).min_by_key(|&at| {
            let (hold, wait) = &cycle[at];
            (wait.since_ms, &hold.key)
        });
        cycle.rotate_left(first.unwrap_or(0));
        let described = cycle.into_iter().take(MAX_THREADS_DESCRIBED);
        let involved = described.flat_map(|(hold, wait)| [hold, wait.involvement()]).collect();
        Incident { at_ms: self.now.unix_ms(), kind: IncidentKind::Deadlock, involved, sender: None }
    }
}
