//! Threads that wait for each other in a cycle.
//!
//! A thread waits for a lock once it is in the native queue, or has been refused twice with no acquisition
//! or release in between. One refusal is not enough, since a thread that then backs off is correct. Only a
//! new wait can close a cycle, so that is when one is looked for.

use hashbrown::{HashMap, HashSet};

use super::actor::Thread;
use super::event_log::LoggedEvent;
use super::findings::Cause;
use super::holds::Hold;
use super::lock::Lock;
use super::{Severity, SharedState};
use crate::engine::DbKey;
use crate::model::LockKind;

/// Past this many waits, all are forgotten, because a thread that gives up sends nothing to say so.
const MAX_WAITS: usize = 20_000;

/// How many holders one search looks at.
const MAX_VISITS: usize = 256;

struct Wait {
    lock: DbKey,
    event: LoggedEvent,
    /// The numbers of its first and its latest try, among the tries of all threads.
    tries: (u64, u64),
    is_queued: bool,
    is_reported: bool,
}

/// The lock that each thread was last refused.
#[derive(Default)]
pub(super) struct Waits {
    by_thread: HashMap<Thread, Wait>,
    tries: u64,
    /// The thread whose wait has yet to be looked at.
    latest: Option<Thread>,
}

impl Waits {
    pub fn note_try(&mut self, thread: Thread, lock: &DbKey, event: LoggedEvent, is_queued: bool) {
        self.tries += 1;
        if self.by_thread.len() > MAX_WAITS {
            self.by_thread.clear();
        }
        match self.by_thread.get_mut(&thread).filter(|wait| wait.lock == *lock && !is_queued) {
            Some(wait) => (wait.event, wait.tries.1) = (event, self.tries),
            None => {
                let wait = Wait {
                    lock: lock.clone(),
                    event,
                    tries: (self.tries, self.tries),
                    is_queued,
                    is_reported: false,
                };
                self.by_thread.insert(thread.clone(), wait);
            }
        }
        self.latest = Some(thread);
    }

    /// Forgets a thread's wait, because the thread has since acquired or released a lock.
    pub fn end(&mut self, thread: &Thread) {
        if !self.by_thread.is_empty() {
            self.by_thread.remove(thread);
        }
    }
}

/// A thread's hold, and its wait for the next lock of the cycle.
type WaitEdge<'a> = (&'a Hold, &'a Wait);

struct Search<'a> {
    waits: &'a HashMap<Thread, Wait>,
    locks: &'a HashMap<DbKey, Box<Lock>>,
    start: &'a Thread,
    visited: HashSet<&'a Thread>,
    visits: usize,
}

impl<'a> Search<'a> {
    fn wait_of(&self, thread: &Thread) -> Option<&'a Wait> {
        self.waits.get(thread).filter(|wait| {
            if wait.is_queued { self.is_queued_or_subscribed(wait) } else { wait.tries.0 < wait.tries.1 }
        })
    }

    fn is_queued_or_subscribed(&self, wait: &Wait) -> bool {
        self.locks
            .get(&wait.lock)
            .is_some_and(|lock| lock.waiters.is_queued_or_subscribed(&wait.event.actor.owner.name))
    }

    /// The links that lead from this wait back to the thread that the search began with, last first.
    fn path_back(&mut self, wait: &'a Wait) -> Option<Vec<WaitEdge<'a>>> {
        // A group or a semaphore is skipped, since a wait for it does not depend on any one holder.
        let lock = self
            .locks
            .get(&wait.lock)
            .filter(|lock| !matches!(lock.kind, LockKind::Group | LockKind::Semaphore))?;
        let as_reader = if let Thread::Known(owner) = self.start { lock.holds.get(owner) } else { None };
        for hold in as_reader.into_iter().chain(lock.holds.values()) {
            self.visits += 1;
            if self.visits > MAX_VISITS {
                return None;
            }
            let Some(next) = self.wait_of(&hold.thread) else { continue };
            let path = match () {
                () if hold.thread == *self.start => Some(Vec::new()),
                () if self.visited.insert(&hold.thread) => self.path_back(next),
                () => None,
            };
            if let Some(mut path) = path {
                path.push((hold, next));
                return Some(path);
            }
        }
        None
    }
}

pub(super) fn report_cycle(shared: &mut SharedState, locks: &HashMap<DbKey, Box<Lock>>) {
    let Some(start) = shared.waits.latest.take() else { return };
    let mut search =
        Search { waits: &shared.waits.by_thread, locks, start: &start, visited: HashSet::new(), visits: 0 };
    let wait = search.wait_of(&start).filter(|wait| !wait.is_reported);
    let Some(mut cycle) = wait.and_then(|wait| search.path_back(wait)) else { return };
    // A poller may have given up silently, so it counts only if it has retried since the newest wait began.
    let last_began = cycle.iter().map(|(_, wait)| wait.tries.0).max();
    let all_wait = cycle
        .iter()
        .all(|(_, wait)| Some(wait.tries.1) >= last_began || search.is_queued_or_subscribed(wait));
    let is_proven = cycle.iter().all(|(hold, _)| matches!(hold.thread, Thread::Known(_)));
    if !all_wait || (cycle.len() == 1 && !is_proven) {
        return;
    }
    cycle.reverse();
    let sides = cycle.iter().map(|(hold, wait)| [hold.acquired.clone(), wait.event.clone()]).collect();
    let threads: Vec<_> = cycle.iter().map(|(hold, _)| hold.thread.clone()).collect();
    shared.findings.report(Cause::Deadlock { sides, at_ms: shared.log.now.ms() }, Severity::of(is_proven));
    drop(search);
    for thread in threads {
        shared.waits.by_thread.entry(thread).and_modify(|wait| wait.is_reported = true);
    }
}
