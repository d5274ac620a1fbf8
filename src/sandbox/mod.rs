//! Turns a server into a *sandbox*: a server for tests, with faults on demand, simulated failovers and a
//! record of every lock.
//!
//! [`SandboxHooks`] intercepts each request before the engine runs it, and may fail, delay or drop it. A
//! [`Tracker`] observes the engine, and `report` and `timeline` present the tracker's results. Tests reach
//! the functions here through the `SANDBOX.*` commands or the methods of [`Sandbox`](crate::Sandbox). Like
//! the engine, this module never waits: work that takes time goes to the server's thread as a [`Task`].

mod cluster;
mod commands;
pub(crate) mod explorer;
mod faults;
mod fields;
mod leases;
mod outages;
pub(crate) mod report;
pub(crate) mod sentinel;
pub(crate) mod timeline;
mod tracker_commands;

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::mpsc::UnboundedSender;
use tokio::sync::{Notify, watch};

pub use self::faults::Fault;
use self::faults::Faults;
pub(crate) use self::leases::{extend_renewed_leases, wake_waiters};
pub(crate) use self::outages::{Checkpoint, Outage, OutageRequest, SavedKey, expire, simulate_restart};
use crate::clock::Clock;
use crate::engine::commands::flag;
use crate::engine::hooks::{Interceptor, Message, Observer, Request, Signal, Verdict};
use crate::engine::store::{Event, KeyChange};
use crate::engine::{DbKey, DeferredReply, Engine, SessionId};
use crate::tracker::{IgnoreRule, Tracker};

/// See [`SandboxHooks::is_clock_moved`]. A smaller change in the clock's offset from real time is ignored.
const CLOCK_TOLERANCE_US: u64 = 1000;

/// Work for the server's thread.
pub(crate) enum Task {
    /// `SANDBOX.CLOCK ADVANCE`. If `is_renewing` is true, leases that their holders normally renew do not
    /// expire as the clock advances.
    Advance { span: Duration, is_renewing: bool, reply: DeferredReply },
    /// `SANDBOX.AWAIT`, which waits until the lock has `count` waiters.
    Await { lock: DbKey, count: usize, timeout: Duration, reply: DeferredReply },
    /// Calls [`wake_waiters`] for a lock that has expired on a frozen or moved clock. The waiters' own timers
    /// run on real time, and so would not wake them at the expiry.
    WakeWaiters(DbKey),
    /// After a delay in real time, adds or removes the *obstacle* of the explorer's trial. An obstacle keeps
    /// the program under test from getting its lock. One example is a hold by the *rival*, a simulated
    /// client.
    UpdateObstacle { after: Duration },
    /// `SANDBOX.EXPLORE FINISH` and `ABORT`, which end the current run of the program under test.
    ConcludeRun { ending: explorer::Ending, reply: DeferredReply },
}

/// The state of a sandbox, which the engine holds as its interceptor.
pub(crate) struct SandboxHooks {
    clock: Clock,
    /// Whether the clock was frozen at the start. A reset returns the clock to that state.
    starts_frozen: bool,
    /// How far the clock was ahead of real time at the last reset, in microseconds.
    clock_offset_at_reset_us: i64,
    tasks: UnboundedSender<Task>,
    outages: UnboundedSender<OutageRequest>,
    pub faults: Faults,
    /// Whether a simulated outage has stopped this server, so that new connections are refused.
    pub is_down: bool,
    /// Wakes the tasks of `SANDBOX.AWAIT` after every request and timer. Each such task holds a clone of the
    /// `Arc`, so the notification is skipped while there are no clones.
    pub activity: Arc<Notify>,
    /// The saved data that a failover restores.
    checkpoint: Arc<Checkpoint>,
    /// How many failovers there have been. The sandbox's sentinels watch this, and announce each one.
    pub failovers: watch::Sender<u64>,
    /// Set if the sandbox behaves as a Redis Cluster of one node.
    cluster: Option<cluster::Node>,
    /// Which findings have been read, and the unread findings of earlier tests.
    report: report::Report,
    explorer: Option<Box<explorer::ExplorerState>>,
    /// The ignore rules that are applied again after every reset.
    always_ignored: Vec<IgnoreRule>,
}

/// Makes an engine a sandbox. The server must carry out what is sent to `tasks` and `outages`.
pub(crate) fn install(
    engine: &mut Engine,
    clock: Clock,
    tasks: UnboundedSender<Task>,
    outages: UnboundedSender<OutageRequest>,
) {
    let hooks = SandboxHooks {
        starts_frozen: engine.now().frozen,
        clock_offset_at_reset_us: clock_offset_us(engine),
        clock,
        tasks,
        outages,
        faults: Faults::default(),
        is_down: false,
        activity: Arc::default(),
        checkpoint: Arc::default(),
        failovers: watch::Sender::new(0),
        cluster: None,
        report: report::Report::default(),
        explorer: None,
        always_ignored: Vec::new(),
    };
    engine.set_interceptor(hooks);
    engine.add_observer(Tracker::new(engine.now()));
    engine.add_commands("admin", commands::COMMANDS);
    engine.add_commands("admin", outages::COMMANDS);
    engine.add_commands("admin", tracker_commands::COMMANDS);
    engine.add_commands("admin", explorer::COMMANDS);
}

/// How far the clock is ahead of real time, in microseconds.
fn clock_offset_us(engine: &Engine) -> i64 {
    engine.now().moment.0 as i64 - engine.now().real.0 as i64
}

/// Adds a rule for ignoring findings that stays in force after a reset.
pub(crate) fn always_ignore(engine: &mut Engine, ignore: IgnoreRule) {
    with_hooks(engine, |hooks, _| hooks.always_ignored.push(ignore.clone()));
    engine.with_observer(|tracker: &mut Tracker, _| tracker.ignore(ignore));
}

pub(crate) fn emulate_cluster(engine: &mut Engine, addr: SocketAddr) {
    with_hooks(engine, |hooks, _| hooks.cluster = Some(cluster::Node::new(addr)));
    engine.emulate_cluster(cluster::COMMANDS);
}

/// Calls `work` with the sandbox state of this engine.
pub(crate) fn with_hooks<T>(engine: &mut Engine, work: impl FnOnce(&mut SandboxHooks, &Engine) -> T) -> T {
    engine.with_interceptor(work)
}

/// Saves the current data, which the next failover restores.
pub(crate) fn checkpoint(engine: &mut Engine) {
    with_hooks(engine, |hooks, engine| hooks.checkpoint = Arc::new(Checkpoint::of(engine)));
}

/// Simulates the promotion of a replica that has only the checkpoint's data. Every connection but `kept_open`
/// is closed.
pub(crate) fn fail_over(engine: &mut Engine, kept_open: Option<SessionId>) {
    simulate_restart(engine, kept_open);
    let checkpoint = with_hooks(engine, |hooks, _| Arc::clone(&hooks.checkpoint));
    checkpoint.restore(engine);
    with_hooks(engine, |hooks, _| hooks.failovers.send_modify(|count| *count += 1));
}

/// Clears everything that earlier tests left, except their connections and their unread findings.
pub(crate) fn reset(engine: &mut Engine) {
    explorer::end_test(engine);
    report::end_test(engine);
    with_hooks(engine, |hooks, _| {
        hooks.faults.clear();
        hooks.checkpoint = Arc::default();
    });
    outages::end_waits(engine);
    // Restoring an empty checkpoint removes all keys and scripts.
    Checkpoint::default().restore(engine);
    // Forget what has been learned about which families of key names are locks.
    engine.store_mut().classifier.families = Default::default();
    let starts_frozen = with_hooks(engine, |hooks, _| hooks.starts_frozen);
    change_clock(engine, |clock| {
        if starts_frozen {
            clock.freeze()
        } else {
            clock.resume()
        }
        clock.resync_wall_time();
    });
    let ignored = with_hooks(engine, |hooks, engine| {
        hooks.clock_offset_at_reset_us = clock_offset_us(engine);
        hooks.always_ignored.clone()
    });
    engine.with_observer(|tracker: &mut Tracker, engine| {
        tracker.reset(engine.now());
        ignored.into_iter().for_each(|ignore| tracker.ignore(ignore));
    });
}

/// Changes the clock, and makes the engine read it again so that the rest of a pipeline sees the change.
fn change_clock(engine: &mut Engine, change: impl FnOnce(&Clock)) {
    let now = with_hooks(engine, |hooks, _| {
        change(&hooks.clock);
        hooks.clock.read()
    });
    engine.set_time(now);
}

impl Interceptor for SandboxHooks {
    fn intercept(&mut self, engine: &Engine, request: Request) -> Verdict {
        let Request { session, command, args } = request;
        // Commands that control the sandbox are exempt, so that a test can always remove its faults.
        if command.is_some_and(|command| command.has(flag::CONTROL)) {
            return Verdict::Run;
        }
        // A cluster refuses some requests. That check is skipped if the engine will itself refuse the
        // request, for lack of authentication or for its number of arguments.
        let command_to_check =
            command.filter(|it| self.cluster.is_some() && session.authenticated && it.accepts(args.len()));
        match command_to_check.and_then(|command| cluster::refusal(session, command, args)) {
            Some(error) => Verdict::Fail(error),
            None => match self.intercept_for_exploration(engine, request) {
                None | Some(Verdict::Run) => self.faults.intercept(request),
                Some(verdict) => verdict,
            },
        }
    }

    fn delivers(&mut self, engine: &Engine, message: Message) -> bool {
        !self.faults.drops(engine, message)
    }

    fn accepts_connections(&self) -> bool {
        !self.is_down
    }
}

impl Observer for SandboxHooks {
    fn observe(&mut self, engine: &Engine, signal: Signal) {
        self.faults.observe(signal);
        self.observe_for_exploration(engine, signal);
        match signal {
            Signal::WaitersServed if Arc::strong_count(&self.activity) > 1 => self.activity.notify_waiters(),
            Signal::Changed(KeyChange { db, key, event: Event::Expired })
                if engine.has_subscribers() && self.is_clock_moved(engine) =>
            {
                self.start_task(Task::WakeWaiters(DbKey::new(db, key)));
            }
            _ => {}
        }
    }
}

impl SandboxHooks {
    fn start_task(&self, task: Task) {
        let _ignored_if_server_is_stopping = self.tasks.send(task);
    }

    /// Whether the clock is frozen or has been moved, so that leases no longer end when the clients' own
    /// timers expect.
    fn is_clock_moved(&self, engine: &Engine) -> bool {
        engine.now().frozen
            || clock_offset_us(engine).abs_diff(self.clock_offset_at_reset_us) > CLOCK_TOLERANCE_US
    }
}
