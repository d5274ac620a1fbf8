//! Reports a deadlock: threads of the application that wait for each other in a cycle. A [`Thread`] is
//! `Known` if its owner's name or a client's annotation identifies it, and is otherwise guessed from its
//! connection.
//!
//! A thread waits for a lock once `LOCK.ACQUIRE` has queued it, or once it has been refused twice with no
//! acquisition or release in between. One refusal is not enough, since the thread may then give up, which
//! breaks the cycle. Only a new wait can close a cycle, so the search runs after each new wait.

use std::cell::Cell;

use hashbrown::HashMap;

use super::actor::Thread;
use super::event_log::LoggedEvent;
use super::findings::Cause;
use super::holds::Hold;
use super::lock::Lock;
use super::{Severity, SharedState};
use crate::engine::DbKey;
use crate::model;

/// When more waits than this are recorded, all of them are forgotten. Stale waits pile up, because a thread
/// that gives up sends nothing to say so.
const MAX_WAITS: usize = 20_000;

/// The most holders that one search for a cycle visits.
const MAX_VISITS: usize = 256;

/// One thread's tries for one lock. A *try* is an acquire that was refused or queued. The tries of all
/// threads are numbered in one sequence.
struct Wait {
    lock: DbKey,
    /// The event of the latest try.
    event: LoggedEvent,
    /// The sequence number of the first try.
    first_try: u64,
    /// The sequence number of the latest try.
    latest_try: u64,
    /// Whether `LOCK.ACQUIRE` queued the thread, instead of refusing it.
    is_queued: bool,
    /// Whether the wait is part of a deadlock that has been reported.
    is_reported: bool,
}

/// Each thread's latest wait, which is for a lock that it was refused or is queued for.
#[derive(Default)]
pub(super) struct Waits {
    by_thread: HashMap<Thread, Wait>,
    /// How many tries there have been.
    tries: u64,
    /// The thread of the latest try. [`report_cycle`] clears this when it searches from that thread.
    latest: Option<Thread>,
}

impl Waits {
    pub fn note_try(&mut self, thread: Thread, lock: &DbKey, event: LoggedEvent, is_queued: bool) {
        self.tries += 1;
        if self.by_thread.len() > MAX_WAITS {
            self.by_thread.clear();
        }
        match self.by_thread.get_mut(&thread).filter(|wait| wait.lock == *lock && !is_queued) {
            Some(wait) => (wait.event, wait.latest_try) = (event, self.tries),
            None => {
                let wait = Wait {
                    lock: lock.clone(),
                    event,
                    first_try: self.tries,
                    latest_try: self.tries,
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

/// A thread's hold of one lock, and its wait for the next lock in the cycle.
type Edge<'a> = (&'a Hold, &'a Wait);

/// Who holds and who waits now.
#[derive(Clone, Copy)]
struct Graph<'a> {
    waits: &'a HashMap<Thread, Wait>,
    locks: &'a HashMap<DbKey, Box<Lock>>,
}

impl<'a> Graph<'a> {
    /// The thread's wait, if the thread is still queued or has been refused at least twice.
    fn wait_of(self, thread: &Thread) -> Option<&'a Wait> {
        self.waits.get(thread).filter(|wait| {
            if wait.is_queued { self.is_queued_or_subscribed(wait) } else { wait.first_try < wait.latest_try }
        })
    }

    /// Whether the thread is in the lock's queue or subscribed to the lock's channel, and so waits without
    /// sending anything.
    fn is_queued_or_subscribed(self, wait: &Wait) -> bool {
        self.locks
            .get(&wait.lock)
            .is_some_and(|lock| lock.waiters.is_queued_or_subscribed(&wait.event.actor.owner.name))
    }

    /// A cycle that leads from the wait of `start` back to a lock that `start` holds.
    fn cycle_through(self, start: &'a Thread) -> Option<Vec<Edge<'a>>> {
        let visits = &Cell::new(0);
        // The holders of the lock that `thread` waits for, if those holders are waiting too.
        let waiting_holders = |thread: &'a Thread| {
            let awaited = self.wait_of(thread).and_then(|wait| self.locks.get(&wait.lock));
            let holds = awaited.filter(|lock| lock.kind.can_deadlock()).into_iter().flat_map(move |lock| {
                // The starting thread's own hold, which closes the cycle, is visited first. Otherwise the
                // search could miss it on a lock with more than `MAX_VISITS` readers.
                let own_hold = if let Thread::Known(owner) = start { lock.holds.get(owner) } else { None };
                own_hold.into_iter().chain(lock.holds.values())
            });
            holds
                .take_while(move |_| visits.replace(visits.get() + 1) < MAX_VISITS)
                .filter_map(move |hold| Some(((hold, self.wait_of(&hold.thread)?), &hold.thread)))
        };
        model::find_cycles([start], waiting_holders, |thread| thread == start).pop()
    }
}

/// Reports a deadlock if the latest try has closed a cycle.
pub(super) fn report_cycle(shared: &mut SharedState, locks: &HashMap<DbKey, Box<Lock>>) {
    let Some(start) = shared.waits.latest.take() else { return };
    let graph = Graph { waits: &shared.waits.by_thread, locks };
    let wait = graph.wait_of(&start).filter(|wait| !wait.is_reported);
    let Some(cycle) = wait.and_then(|_| graph.cycle_through(&start)) else { return };
    // A thread that polls may have given up silently, so it counts as waiting only if it has tried since the
    // cycle's newest wait began.
    let newest_wait_began = cycle.iter().map(|(_, wait)| wait.first_try).max();
    let are_all_waiting = cycle
        .iter()
        .all(|(_, wait)| Some(wait.latest_try) >= newest_wait_began || graph.is_queued_or_subscribed(wait));
    // A guessed thread may really be several threads that share a connection. So a cycle with such a thread
    // is only a hint. If that thread is the whole cycle, it may be ordinary contention, and is not reported.
    let is_proven = cycle.iter().all(|(hold, _)| matches!(hold.thread, Thread::Known(_)));
    if !are_all_waiting || (cycle.len() == 1 && !is_proven) {
        return;
    }
    // A thread's side of the deadlock is two events: taking the lock that it holds, and asking for the next.
    let event_pairs = cycle.iter().map(|(hold, wait)| [hold.acquired.clone(), wait.event.clone()]).collect();
    let threads: Vec<_> = cycle.iter().map(|(hold, _)| hold.thread.clone()).collect();
    shared
        .findings
        .report(Cause::Deadlock { event_pairs, at_ms: shared.log.now.ms() }, Severity::finding_if(is_proven));
    for thread in threads {
        shared.waits.by_thread.entry(thread).and_modify(|wait| wait.is_reported = true);
    }
}
