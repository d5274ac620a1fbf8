//! Detects locks that are nested in conflicting orders, which deadlocks if the two code paths ever overlap.
//!
//! When a thread takes a lock while it holds another, the graph gets an edge from the outer lock to the inner
//! lock. A cycle of edges, such as A → B and B → A, is reported unless it cannot block: either two adjacent
//! edges both take their common lock as readers, or a third lock keeps two of the edges from happening at
//! once.
//!
//! A hold's thread is *known* if its owner, such as Redisson's `uuid:thread`, or an annotation identifies the
//! application's thread. A hold is *shared* if the lock was taken as a reader.

use hashbrown::HashMap;
use smallvec::SmallVec;

use super::Severity;
use super::actor::Thread;
use super::event_log::{LockName, LoggedEvent};
use super::findings::Cause;
use super::holds::Hold;
use super::lock::{KeyContext, Lock};
use crate::model::{self, LockKind};

/// If a thread holds more locks than this, only its earliest and its latest holds are tracked.
const MAX_HOLDS_PER_THREAD: usize = 16;
const MAX_EDGES: usize = 50_000;
/// The limit on [pending edges](ThreadHold::pending) for a hold whose thread is unknown. Many such holds are
/// never released, so their edges would pile up.
const MAX_PENDING_OF_UNKNOWN_THREAD: usize = 64;
/// How many edges are kept between two locks. Such edges differ in which of the two holds were shared, or in
/// which other locks were held.
const MAX_PARALLEL_EDGES: usize = 4;
const MAX_CYCLE_LENGTH: usize = 5;
/// The most edges that one search for a cycle examines.
const MAX_EDGES_PER_SEARCH: usize = 512;

/// A lock that a thread held while it took another.
#[derive(Clone, PartialEq)]
struct OtherLock {
    name: LockName,
    is_shared: bool,
}

struct Acquisition {
    event: LoggedEvent,
    is_shared: bool,
}

/// A thread took the `inner` lock while it held the `outer` lock.
struct Edge {
    outer: Acquisition,
    inner: Acquisition,
    /// The locks that the thread held besides these two.
    other_locks: Vec<OtherLock>,
}

impl Edge {
    /// Whether both edges' threads held the same third lock, which keeps the edges from happening at once.
    fn excludes(&self, other: &Edge) -> bool {
        self.other_locks.iter().any(|mine| {
            other
                .other_locks
                .iter()
                .any(|theirs| theirs.name == mine.name && !(theirs.is_shared && mine.is_shared))
        })
    }

    /// Whether this edge's inner acquisition would have to wait for the next edge's outer hold.
    fn waits_for(&self, next: &Edge) -> bool {
        !(self.inner.is_shared && next.outer.is_shared)
    }

    /// Whether two edges between the same locks took each lock in the same mode, while the same other locks
    /// were held.
    fn is_equivalent(&self, other: &Edge) -> bool {
        self.outer.is_shared == other.outer.is_shared
            && self.inner.is_shared == other.inner.is_shared
            && self.other_locks == other.other_locks
    }
}

/// One of a thread's current holds.
struct ThreadHold {
    acquired: LoggedEvent,
    is_shared: bool,
    /// The edges from this hold that are not in the graph yet. They are added only if the hold is released. A
    /// lock that is left to expire, such as a debouncer's, guards no critical section, so the locks that the
    /// thread takes next are not nested in it.
    pending: Vec<Edge>,
    /// Whether the lease was known to be renewed, as a watchdog's is, when the lock was taken. Such a lock is
    /// not left to expire, so its edges enter the graph at once.
    is_renewing: bool,
}

#[derive(Default)]
pub(super) struct LockOrder {
    /// The graph of the holds whose thread is known. Its cycles are proven mistakes.
    by_thread: Graph,
    /// The graph of the holds whose thread is unknown. Each connection is treated as one thread, so the
    /// cycles are only hints.
    by_connection: Graph,
}

impl LockOrder {
    fn graph_of(&mut self, hold: &Hold) -> &mut Graph {
        if has_known_thread(hold) { &mut self.by_thread } else { &mut self.by_connection }
    }

    /// Removes a hold that has ended, and discards its pending edges.
    pub fn forget(&mut self, hold: &Hold) {
        self.graph_of(hold).remove(hold);
    }
}

fn has_known_thread(hold: &Hold) -> bool {
    matches!(hold.thread, Thread::Known(_))
}

#[derive(Default)]
struct Graph {
    /// Each thread's current holds, oldest first.
    held: HashMap<Thread, SmallVec<[ThreadHold; 1]>>,
    /// The edges, by outer lock and then by inner lock.
    edges: HashMap<LockName, HashMap<LockName, Vec<Edge>>>,
    /// How many edges there are, counting those in `edges` and those still pending in `held`.
    edge_count: usize,
}

impl Graph {
    /// Removes a hold that has ended, and returns its pending edges.
    fn remove(&mut self, hold: &Hold) -> Vec<Edge> {
        let Some(held) = self.held.get_mut(&hold.thread) else { return Vec::new() };
        let at = held.iter().position(|it| it.acquired.serial == hold.acquired.serial);
        let pending = at.map(|at| held.remove(at).pending).unwrap_or_default();
        if held.is_empty() {
            self.held.remove(&hold.thread);
        }
        self.edge_count -= pending.len();
        pending
    }

    /// Adds an edge. If the edge closes a cycle, returns a description of the mistake to report.
    fn add(&mut self, edge: Edge) -> Option<Cause> {
        let (outer, inner) = (edge.outer.event.lock.clone(), edge.inner.event.lock.clone());
        let parallel =
            self.edges.get(&outer).and_then(|edges| edges.get(&inner)).map_or(&[][..], Vec::as_slice);
        if parallel.len() == MAX_PARALLEL_EDGES || parallel.iter().any(|other| other.is_equivalent(&edge)) {
            return None;
        }
        let mut edges_examined = 0;
        let cycle = (2..=MAX_CYCLE_LENGTH)
            .find_map(|length| self.complete_cycle(vec![&edge], length, &mut edges_examined));
        let event_pair = |edge: &Edge| [edge.outer.event.clone(), edge.inner.event.clone()];
        let cause =
            cycle.map(|cycle| Cause::LockOrder { event_pairs: cycle.into_iter().map(event_pair).collect() });
        if self.edge_count < MAX_EDGES {
            self.edge_count += 1;
            self.edges.entry(outer).or_default().entry(inner).or_default().push(edge);
        }
        cause
    }

    /// Extends `path` to a cycle of exactly `length` edges that can deadlock, if there is one.
    fn complete_cycle<'a>(
        &'a self,
        path: Vec<&'a Edge>,
        length: usize,
        edges_examined: &mut usize,
    ) -> Option<Vec<&'a Edge>> {
        let (first, last) = (path[0], path[path.len() - 1]);
        let outgoing = self.edges.get(&last.inner.event.lock)?;
        let can_follow =
            |edge: &&Edge| last.waits_for(edge) && !path.iter().any(|earlier| earlier.excludes(edge));
        let extended = |edge| [&path[..], &[edge]].concat();
        if path.len() + 1 == length {
            return outgoing
                .get(&first.outer.event.lock)?
                .iter()
                .filter(can_follow)
                .find(|it| it.waits_for(first))
                .map(extended);
        }
        for edge in outgoing.values().flatten() {
            *edges_examined += 1;
            if *edges_examined > MAX_EDGES_PER_SEARCH {
                break;
            }
            let reaches_new_lock =
                path.iter().all(|earlier| earlier.outer.event.lock != edge.inner.event.lock);
            if reaches_new_lock
                && can_follow(&edge)
                && let Some(cycle) = self.complete_cycle(extended(edge), length, edges_examined)
            {
                return Some(cycle);
            }
        }
        None
    }
}

impl Lock {
    /// Records a new hold of this lock, and creates an edge to this lock from each lock that the same thread
    /// already holds.
    pub(super) fn note_lock_order(&self, ctx: &mut KeyContext, hold: &Hold) {
        let is_thread_known = has_known_thread(hold);
        let may_be_lock =
            is_thread_known || self.is_confirmed_lock || model::looks_like_owner(&hold.actor.owner.name);
        // A `Group` (Redisson's `FasterMultiLock`) and a semaphore are left out, because a hold on such a key
        // does not always block another owner.
        if !may_be_lock || matches!(self.kind, LockKind::Group | LockKind::Semaphore) {
            return;
        }
        let (graph, is_shared) = (ctx.shared.order.graph_of(hold), self.is_shared_by(&hold.actor.owner.name));
        let (held, mut edges_to_add) = (graph.held.entry(hold.thread.clone()).or_default(), Vec::new());
        // Two kinds of acquisition cannot block, and so get no edges: `LOCK.ACQUIRE` with no wait, and a
        // writer that takes the read side of its own lock.
        if !ctx.activity.calls.try_acquire && held.iter().all(|outer| outer.acquired.lock != self.name) {
            let all_held: Vec<_> = held
                .iter()
                .map(|it| OtherLock { name: it.acquired.lock.clone(), is_shared: it.is_shared })
                .collect();
            for outer in held.iter_mut() {
                let other_locks =
                    all_held.iter().filter(|lock| lock.name != outer.acquired.lock).cloned().collect();
                let edge = Edge {
                    outer: Acquisition { event: outer.acquired.clone(), is_shared: outer.is_shared },
                    inner: Acquisition { event: hold.acquired.clone(), is_shared },
                    other_locks,
                };
                if outer.is_renewing {
                    edges_to_add.push(edge);
                } else if graph.edge_count < MAX_EDGES
                    && (is_thread_known || outer.pending.len() < MAX_PENDING_OF_UNKNOWN_THREAD)
                {
                    graph.edge_count += 1;
                    outer.pending.push(edge);
                }
            }
        }
        if held.len() == MAX_HOLDS_PER_THREAD {
            // Dropping the middle hold keeps the earliest and the latest holds.
            graph.edge_count -= held.remove(MAX_HOLDS_PER_THREAD / 2).pending.len();
        }
        held.push(ThreadHold {
            acquired: hold.acquired.clone(),
            is_shared,
            pending: Vec::new(),
            is_renewing: hold.is_renewing(),
        });
        self.add_edges(ctx, hold, edges_to_add);
    }

    /// Adds the pending edges of a hold that its owner has released.
    pub(super) fn commit_lock_order(&self, ctx: &mut KeyContext, hold: &Hold) {
        let pending = ctx.shared.order.graph_of(hold).remove(hold);
        self.add_edges(ctx, hold, pending);
    }

    fn add_edges(&self, ctx: &mut KeyContext, hold: &Hold, edges: Vec<Edge>) {
        for edge in edges {
            if let Some(cause) = ctx.shared.order.graph_of(hold).add(edge) {
                self.report(ctx, cause, Severity::finding_if(has_known_thread(hold)));
            }
        }
    }
}
