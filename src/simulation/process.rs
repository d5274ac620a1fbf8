//! A simulated program that uses locks: its tasks, its clients' background tasks, and a manual clock.
//!
//! A process makes progress only during [`Process::run`], so pausing it stops its renewals too. Whenever
//! several things could happen next, the seeded random number generator picks one.

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::task::{Context, Wake, Waker};
use std::time::Duration;

use fastrand::Rng;
use futures_util::future::LocalBoxFuture;
use tokio::runtime::Runtime;
use tokio::sync::Notify;

use super::history::History;
use super::network::{self, NodeEndpoint, Packet, SharedNetwork};
use super::plan::NODES;
use super::workload::Worker;
use crate::clock::{Clock, Moment};
use crate::local::LocalServer;
use crate::{Client, ClientOptions};

pub struct Process {
    /// The workload's tasks. They are polled by hand, so that the seed decides their order.
    tasks: Vec<Task>,
    /// Runs the clients' background tasks.
    runtime: Runtime,
    /// Notified when the runtime has nothing left to do.
    idle: Arc<Notify>,
    clock: Clock,
    /// The time on `clock` at the start of the simulation.
    origin: Moment,
    random: Rng,
    /// The packets that have arrived and are still unread, each with the number of its connection.
    pub inbox: VecDeque<(usize, Packet)>,
    pub paused_until: Duration,
    /// The earliest time at which a sleeping task of this process wakes.
    next_timer: Option<Duration>,
}

struct Task {
    future: LocalBoxFuture<'static, ()>,
    woken: Arc<WokenFlag>,
}

/// A waker that only sets a flag.
struct WokenFlag(AtomicBool);

impl Wake for WokenFlag {
    fn wake(self: Arc<Self>) {
        self.0.store(true, Relaxed);
    }
}

impl Process {
    /// Starts a process with no tasks. The returned worker holds the clients that its tasks will use.
    pub fn new(
        number: usize,
        network: &SharedNetwork,
        history: &History,
        options: ClientOptions,
        mut random: Rng,
    ) -> (Process, Worker) {
        let idle = Arc::new(Notify::new());
        let on_park = Arc::clone(&idle);
        let mut builder = tokio::runtime::Builder::new_current_thread();
        let runtime = builder.on_thread_park(move || on_park.notify_waiters()).build().unwrap();
        let clock = Clock::new();
        clock.freeze();
        let origin = clock.now();

        let endpoints = Vec::from_iter((0..NODES).map(|node| -> Arc<dyn LocalServer> {
            let (network, clock, runtime) = (Arc::clone(network), clock.clone(), runtime.handle().clone());
            Arc::new(NodeEndpoint { network, process: number, node, clock, runtime })
        }));
        // The ordinary client uses only node 0, and the Redlock uses every node.
        let worker = Worker {
            process: number,
            client: Client::simulated(&endpoints[..1], options.clone(), random.u64(..)),
            redlock: Client::simulated(&endpoints, options, random.u64(..)).into_redlock(),
            clock: clock.clone(),
            origin,
            history: history.clone(),
        };
        let (tasks, inbox, paused_until) = Default::default();
        // The new process is due to run at once.
        let next_timer = Some(network.lock().now);
        (Process { tasks, runtime, idle, clock, origin, random, inbox, paused_until, next_timer }, worker)
    }

    pub fn spawn(&mut self, task: impl Future<Output = ()> + 'static) {
        // A new task starts as woken, so that it gets its first poll.
        let woken = Arc::new(WokenFlag(true.into()));
        self.tasks.push(Task { future: Box::pin(task), woken });
    }

    /// Whether any of the workload's tasks is unfinished.
    pub fn is_working(&self) -> bool {
        !self.tasks.is_empty()
    }

    /// The time at which the process next has something to do.
    pub fn next_run_time(&self) -> Option<Duration> {
        let due = if self.inbox.is_empty() { self.next_timer? } else { Duration::ZERO };
        Some(due.max(self.paused_until))
    }

    /// Moves the process's clock to `now`, and runs the process until it has nothing left to do.
    pub fn run(&mut self, now: Duration, network: &SharedNetwork) {
        if self.clock.now() < self.origin + now {
            self.clock.jump_to(self.origin + now);
        }
        let mut background_may_have_work = true;
        loop {
            let woken = (0..self.tasks.len()).filter(|&index| self.tasks[index].woken.0.load(Relaxed));
            let mut choices = Vec::from_iter(woken.map(Choice::Task));
            choices.extend((!self.inbox.is_empty()).then_some(Choice::Packet));
            choices.extend(background_may_have_work.then_some(Choice::Background));
            let Some(choice) = self.random.choice(choices) else { break };
            // The background tasks run until they are idle, so they have no more work until something else
            // has run.
            background_may_have_work = choice != Choice::Background;
            match choice {
                Choice::Task(index) => self.poll(index),
                Choice::Packet => {
                    let (connection, packet) = self.inbox.pop_front().unwrap();
                    network::deliver(network, connection, packet);
                }
                Choice::Background => self.runtime.block_on(self.idle.notified()),
            }
        }
        self.next_timer =
            self.clock.next_sleeper_deadline().filter(|&at| at != Moment::NEVER).map(|at| at - self.origin);
    }

    fn poll(&mut self, index: usize) {
        let Task { future, woken } = &mut self.tasks[index];
        woken.0.store(false, Relaxed);
        if future.as_mut().poll(&mut Context::from_waker(&Waker::from(Arc::clone(woken)))).is_ready() {
            drop(self.tasks.remove(index));
        }
    }
}

/// Something that a process can do next.
#[derive(Clone, Copy, PartialEq)]
enum Choice {
    /// Poll the task with this index.
    Task(usize),
    /// Deliver the oldest packet in the inbox.
    Packet,
    /// Run the clients' background tasks until they are all idle.
    Background,
}
