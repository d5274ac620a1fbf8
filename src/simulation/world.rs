//! Runs a plan. Simulated time jumps from one event to the next until all the tasks have finished. Then a
//! last client checks that every lock is free, and any task, connection or key that remains is recorded.

use std::collections::BTreeMap;
use std::time::Duration;

use super::history::{History, HistoryEvent};
use super::network::{Network, SharedNetwork};
use super::node::{Node, text};
use super::plan::{FaultLevel, NODES, Plan, PlannedEvent};
use super::process::Process;
use super::workload::{LATCH_COUNT, LockType, PERMITS, Worker};
use super::{SECOND, one_in};
use crate::{ClientOptions, Frame};

/// Every abandoned lease has expired after this long, even if a restart has extended it.
const MAX_ABANDONED_LEASE: Duration = Duration::from_secs(70);

/// A run that has not finished by this time is stuck.
const TIME_LIMIT: Duration = Duration::from_secs(3600);

/// The node that stores every lock. A Redlock also uses the other nodes.
const FIRST_NODE: usize = 0;

/// The number of tasks in the occasional busy process. A client batches its calls only when many tasks call
/// at once, so busy processes are needed to test batching.
const TASKS_IN_BUSY_PROCESS: usize = 14;

struct World {
    plan: Plan,
    now: Duration,
    network: SharedNetwork,
    nodes: Vec<Node>,
    /// The running processes, by their numbers.
    processes: BTreeMap<usize, Process>,
    /// How many processes have been started, which is also the number that the next process gets.
    processes_started: usize,
    history: History,
}

/// Runs the plan, and returns everything that happened, each event with its simulated time.
pub fn run(mut plan: Plan) -> Vec<(Duration, HistoryEvent)> {
    let (history, network) = (History::default(), Network::new(&mut plan));
    let node_count = if plan.kinds.contains(&LockType::Redlock) { NODES } else { 1 };
    let nodes = (0..node_count).map(|number| Node::new(number, &plan, &history)).collect();
    let processes = BTreeMap::new();
    let mut world =
        World { plan, now: Duration::ZERO, network, nodes, processes, processes_started: 0, history };
    let (leased_semaphore, semaphore, latch) =
        (LockType::LeasedSemaphore.name(), LockType::Semaphore.name(), LockType::Latch.name());
    // Each semaphore and the latch is a key that stores a count.
    let set_counts = format!("MSET {leased_semaphore} {PERMITS} {semaphore} {PERMITS} {latch} {LATCH_COUNT}");
    world.call(FIRST_NODE, &set_counts);
    (0..world.plan.processes).for_each(|_| world.start_worker_process());
    world.run_until(TIME_LIMIT, World::is_finished);
    if world.is_finished() {
        world.final_check();
    }
    world.record_leftovers();
    world.history.take()
}

impl World {
    /// Starts a client process, and calls `spawn_tasks` to give it work.
    fn start_process(&mut self, spawn_tasks: impl FnOnce(&mut Process, Worker, &mut Plan)) {
        let options = ClientOptions::new().timeout(SECOND);
        // Some clients use Lua scripts, as they would on Redis, instead of the server's native locks.
        let options = if one_in(&mut self.plan.random, 3) { options.scripts_only() } else { options };
        let (mut process, worker) = Process::new(
            self.processes_started,
            &self.network,
            &self.history,
            options,
            self.plan.random.fork(),
        );
        spawn_tasks(&mut process, worker, &mut self.plan);
        self.processes.insert(self.processes_started, process);
        self.processes_started += 1;
    }

    /// Starts a client process whose tasks use the plan's locks.
    fn start_worker_process(&mut self) {
        self.start_process(|process, worker, plan| {
            let is_busy = one_in(&mut plan.random, 16);
            let tasks = if is_busy { TASKS_IN_BUSY_PROCESS } else { plan.random.usize(1..=3) };
            for _ in 0..tasks {
                process.spawn(worker.clone().work(plan.kinds.clone(), plan.random.fork()));
            }
        });
    }

    /// Whether every task has ended, and every client has closed its connections.
    fn is_finished(&self) -> bool {
        let network = self.network.lock();
        let open_connections = network.connections_in_use;
        open_connections == 0
            && network.next_arrival().is_none()
            && self.plan.events.is_empty()
            && !self.processes.values().any(Process::is_working)
    }

    /// Starts one more client, which takes every lock. If the run had faults, this first waits for abandoned
    /// leases to expire.
    fn final_check(&mut self) {
        if self.plan.fault_level != FaultLevel::None {
            self.run_for(MAX_ABANDONED_LEASE);
        }
        if self.plan.fault_level == FaultLevel::All {
            // A plain semaphore's permits have no lease, so a killed process's permits are never returned.
            // The check leaves that semaphore out.
            self.plan.kinds.retain(|&kind| kind != LockType::Semaphore);
        }
        self.network.lock().fault_level = FaultLevel::None;
        self.history.record(self.now, HistoryEvent::FinalCheck);
        self.start_process(|process, worker, plan| {
            process.spawn(worker.final_check(plan.kinds.clone(), plan.random.fork()));
        });
        self.run_for(TIME_LIMIT);
    }

    /// Records in the history every task, connection and key that still exists.
    fn record_leftovers(&mut self) {
        let mut leftovers = Vec::new();
        leftovers.extend(self.processes.values().any(Process::is_working).then(|| "a task".into()));
        leftovers.extend((self.network.lock().connections_in_use > 0).then(|| "a connection".into()));
        for node in 0..self.nodes.len() {
            let Some(Frame::Array { data, .. }) = self.call(node, "KEYS *") else {
                panic!("node {node} is down")
            };
            leftovers.extend(data.iter().map(text));
        }
        leftovers.sort();
        leftovers.into_iter().for_each(|name| self.history.record(self.now, HistoryEvent::Leftover(name)));
    }

    fn run_for(&mut self, duration: Duration) {
        let never_done_early = |_: &World| false;
        self.run_until(self.now + duration, never_done_early);
    }

    fn run_until(&mut self, end: Duration, is_done: fn(&World) -> bool) {
        while self.now < end && !is_done(self) {
            let timers = self.nodes.iter().map(Node::next_timer);
            // The planned events are sorted latest first, so the last one is due next.
            let other_times =
                [self.network.lock().next_arrival(), self.plan.events.last().map(|(at, _)| *at)];
            let times = timers.chain(self.processes.values().map(Process::next_run_time)).chain(other_times);
            self.now = times.flatten().min().unwrap_or(end).clamp(self.now, end);
            self.network.lock().now = self.now;
            self.step();
        }
    }

    /// Runs everything that is due at the current time.
    fn step(&mut self) {
        let now = self.now;
        while let Some((_, planned)) = self.plan.events.pop_if(|(at, _)| *at <= now) {
            self.apply(planned);
        }
        let mut network = self.network.lock();
        for node in self.nodes.iter_mut().filter(|node| node.next_timer().is_some_and(|due| due <= now)) {
            node.tick(&mut network);
        }
        while let Some((connection, packet)) = network.take_arrived() {
            if packet.is_for_server() {
                self.nodes[network.connections[connection].node].receive(&mut network, connection, packet);
            } else if let Some(process) = self.processes.get_mut(&network.connections[connection].process) {
                process.inbox.push_back((connection, packet));
            }
        }
        drop(network);
        for process in
            self.processes.values_mut().filter(|it| it.next_run_time().is_some_and(|due| due <= now))
        {
            process.run(now, &self.network);
        }
        for (fault, connection) in self.network.lock().faults.drain(..) {
            self.history.record(now, HistoryEvent::Note(fault, connection));
        }
    }

    fn apply(&mut self, planned: PlannedEvent) {
        let now = self.now;
        // The plan cannot know which processes will be running, so it selects a process by a random number.
        let pick = |selector: usize| *self.processes.keys().nth(selector % self.processes.len()).unwrap();
        let event = match planned {
            PlannedEvent::ForceRelease => {
                self.call(FIRST_NODE, &format!("DEL {}", LockType::Exclusive.name()));
                HistoryEvent::ForceReleased(LockType::Exclusive.name())
            }
            PlannedEvent::Pause(selector, duration) => {
                let process = pick(selector);
                let until = &mut self.processes.get_mut(&process).unwrap().paused_until;
                *until = (now + duration).max(*until);
                HistoryEvent::Paused { process, until: *until }
            }
            PlannedEvent::Partition(selector, duration) => {
                self.network.lock().partitions.insert(pick(selector), now + duration);
                HistoryEvent::Note("partition", pick(selector))
            }
            PlannedEvent::Kill(selector) => {
                let process = pick(selector);
                // The process's destructors do run, but the partition keeps their releases from reaching a
                // server.
                self.network.lock().partitions.insert(process, Duration::MAX);
                self.processes.remove(&process);
                self.start_worker_process();
                HistoryEvent::Killed { process }
            }
            PlannedEvent::ForgetScripts(node) => {
                self.call(node, "SCRIPT FLUSH");
                HistoryEvent::Note("scripts forgotten", node)
            }
            PlannedEvent::Stall(node, duration) => {
                self.network.lock().stalled_until[node] = now + duration;
                HistoryEvent::Note("slow server", node)
            }
            PlannedEvent::Replicate(node) => return self.nodes[node].replicate(),
            PlannedEvent::Stop(node) => {
                self.network.lock().take_down(node);
                self.nodes[node].stop(now);
                HistoryEvent::Note("stop", node)
            }
            PlannedEvent::Start(node) => {
                self.network.lock().is_up[node] = true;
                self.nodes[node].start(now);
                HistoryEvent::Note("start", node)
            }
        };
        self.history.record(now, event);
    }

    /// Runs a command directly on a node. Returns `None` if the node is down.
    fn call(&mut self, node: usize, command: &str) -> Option<Frame> {
        self.nodes[node].call(&mut self.network.lock(), command)
    }
}
