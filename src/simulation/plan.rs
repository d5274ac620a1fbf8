//! The plan of one simulated run, derived from its seed: the locks, the client processes and the faults.
//!
//! Each run uses only a few kinds of lock, so that the tasks in its client processes contend for them.

use std::time::Duration;

use fastrand::Rng;

use super::workload::{LOCK_TYPES, LockType};
use super::{MILLISECOND, SECOND, one_in, random_duration};

/// The number of servers in a run that uses a Redlock. Every other kind of lock uses only the first server.
pub const NODES: usize = 3;

/// How much goes wrong in a run.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum FaultLevel {
    /// There are no faults, so no operation may fail. An operator may still delete a lock or flush the script
    /// cache.
    None,
    /// There are network faults, far enough apart for every request to get through in the end.
    Network,
    /// There are network faults at any time, and also pauses, partitions, crashes and restarts.
    All,
}

/// Where a restarted server gets its data from. Only `Journal` is safe. The other two variants let tests show
/// that the checker detects lost locks.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Recovery {
    /// The server replays its journal.
    Journal,
    /// The server starts empty.
    Nothing,
    /// The server has the data that it had at the last [`PlannedEvent::Replicate`].
    Replica,
}

/// Selects one of the running processes: the number is taken modulo how many are running at the time.
pub type ProcessPick = usize;

/// The index of a server, which the simulation calls a *node*.
pub type NodeNumber = usize;

/// Something that happens at a planned time.
#[derive(Clone, Copy, Debug)]
pub enum PlannedEvent {
    /// An operator deletes the exclusive lock.
    ForceRelease,
    /// A process does not run for this long.
    Pause(ProcessPick, Duration),
    /// A process can reach no node for this long.
    Partition(ProcessPick, Duration),
    /// A process dies without releasing its locks, and a new one starts.
    Kill(ProcessPick),
    /// A node's script cache is flushed.
    ForgetScripts(NodeNumber),
    /// A node reads no request for this long, as if it were running a long script.
    Stall(NodeNumber, Duration),
    /// A node's replica catches up with it.
    Replicate(NodeNumber),
    /// A node goes down.
    Stop(NodeNumber),
    /// A node that was stopped starts again.
    Start(NodeNumber),
}

#[derive(Debug)]
pub struct Plan {
    pub fault_level: FaultLevel,
    /// The kinds of lock that the tasks use.
    pub kinds: Vec<LockType>,
    /// How many client processes run at once.
    pub processes: usize,
    /// The longest time that a packet takes to arrive when there is no fault.
    pub latency: Duration,
    /// On average, one packet in this many gets a fault.
    pub packets_per_fault: u32,
    /// Whether half of all the servers' push messages are lost, in addition to the other faults.
    pub loses_pushes: bool,
    /// How many microseconds pass on each node's clock in each simulated millisecond.
    pub clock_rates: [u64; NODES],
    pub recovery: Recovery,
    /// The planned events and their times, latest first so that the next can be popped.
    pub events: Vec<(Duration, PlannedEvent)>,
    /// The source of the run's remaining random choices.
    pub random: Rng,
}

impl Plan {
    pub fn new(seed: u64) -> Plan {
        let mut random = Rng::with_seed(seed);
        let fault_level =
            [FaultLevel::None, FaultLevel::Network, FaultLevel::All, FaultLevel::All][random.usize(..4)];
        // The exclusive lock has the most states, because the server queues its waiters, so at least half of
        // the runs use it.
        let first =
            if random.bool() { LockType::Exclusive } else { LOCK_TYPES[random.usize(..LOCK_TYPES.len())] };
        let mut kinds = vec![first];
        kinds.extend((0..random.usize(..3)).map(|_| LOCK_TYPES[random.usize(..LOCK_TYPES.len())]));
        let mut plan = Plan {
            fault_level,
            kinds,
            processes: random.usize(2..=4),
            latency: random_duration(&mut random, MILLISECOND / 10, 2 * MILLISECOND),
            packets_per_fault: [8, 25, 100][random.usize(..3)],
            loses_pushes: fault_level == FaultLevel::All && one_in(&mut random, 3),
            // The rates stay within the 1% of clock drift that clients allow for.
            clock_rates: [(); NODES].map(|()| [991, 1000, 1009][random.usize(..3)]),
            recovery: Recovery::Journal,
            events: Vec::new(),
            random,
        };
        (0..plan.random.usize(..8)).for_each(|_| plan.add_event());
        plan.events.sort_by_key(|(at, _)| *at);
        plan.events.reverse();
        plan
    }

    /// Adds one random event. A `Stop` comes with a `Replicate` before it and a `Start` after it.
    fn add_event(&mut self) {
        let random = &mut self.random;
        let (at, duration) = (
            random_duration(random, SECOND / 4, 16 * SECOND),
            random_duration(random, 10 * MILLISECOND, 8 * SECOND),
        );
        let process = usize::from(random.u8(..));
        let node = if self.kinds.contains(&LockType::Redlock) { random.usize(..NODES) } else { 0 };
        // With `FaultLevel::All`, a random number from 0 to 8 chooses the kind of event.
        let planned = match (self.fault_level, random.u8(..9)) {
            (FaultLevel::None, _) if one_in(random, 3) => PlannedEvent::ForceRelease,
            (FaultLevel::None | FaultLevel::Network, _) | (_, 0) => PlannedEvent::ForgetScripts(node),
            (_, 1 | 2) => PlannedEvent::Pause(process, duration),
            // This pause is longer than the interval between a queued waiter's heartbeats. When the waiter
            // resumes, it has unread pushes and an overdue heartbeat, or the server has skipped its turn.
            (_, 3) => PlannedEvent::Pause(process, random.u32(3..=9) * SECOND + duration),
            (_, 4) => PlannedEvent::Partition(process, duration),
            (_, 5) => PlannedEvent::Kill(process),
            (_, 6) => PlannedEvent::Stall(node, duration),
            _ => {
                self.events.push((at - SECOND / 4, PlannedEvent::Replicate(node)));
                self.events.push((at + duration, PlannedEvent::Start(node)));
                PlannedEvent::Stop(node)
            }
        };
        self.events.push((at, planned));
    }

    /// Whether the plan ever stops this node.
    pub fn stops(&self, node: usize) -> bool {
        self.events.iter().any(|(_, planned)| matches!(planned, PlannedEvent::Stop(which) if *which == node))
    }
}
