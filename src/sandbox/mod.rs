//! What makes a server a sandbox: faults on demand, a failover, and a record of every lock.
//!
//! The [`Overseer`] is the engine's supervisor. It asks `faults` about each request and message.
//! `commands` and the typed [`Sandbox`](crate::Sandbox) are two ways to call the functions here. Like
//! the engine, this module never waits: what takes time goes to the server's thread as a [`Chore`].

mod commands;
mod faults;

use std::sync::Arc;
use std::time::Duration;

use tokio::sync::mpsc::UnboundedSender;

pub use self::faults::Fault;
use self::faults::Faults;
use crate::clock::Clock;
use crate::engine::commands::Command;
use crate::engine::supervisor::{Checkpoint, Errand, Message, Ruling, Signal, Supervisor};
use crate::engine::{Engine, Session, SessionId};
use crate::resp::Args;

/// What a command has the server's thread do before it is answered.
pub(crate) enum Chore {
    Advance(Duration),
}

pub(crate) struct Overseer {
    clock: Clock,
    starts_frozen: bool,
    chores: UnboundedSender<(Errand, Chore)>,
    pub faults: Faults,
    checkpoint: Arc<Checkpoint>,
}

pub(crate) fn install(engine: &mut Engine, clock: Clock, chores: UnboundedSender<(Errand, Chore)>) {
    let overseer = Overseer {
        starts_frozen: engine.now().frozen,
        clock,
        chores,
        faults: Faults::default(),
        checkpoint: Arc::default(),
    };
    engine.supervise(Box::new(overseer), &[commands::COMMANDS]);
}

/// Lends out the overseer of a sandbox's engine.
pub(crate) fn with<T>(engine: &mut Engine, work: impl FnOnce(&mut Overseer, &Engine) -> T) -> T {
    engine.supervisor(work)
}

pub(crate) fn checkpoint(engine: &mut Engine) {
    with(engine, |overseer, engine| overseer.checkpoint = Arc::new(engine.checkpoint()));
}

pub(crate) fn fail_over(engine: &mut Engine, spared: Option<SessionId>) {
    engine.reincarnate(spared);
    let checkpoint = with(engine, |overseer, _| Arc::clone(&overseer.checkpoint));
    engine.roll_back(&checkpoint);
}

/// Leaves nothing of earlier tests but their connections.
pub(crate) fn reset(engine: &mut Engine) {
    with(engine, |overseer, _| {
        overseer.faults.clear();
        overseer.checkpoint = Arc::default();
    });
    engine.roll_back(&Checkpoint::default());
    let starts_frozen = with(engine, |overseer, _| overseer.starts_frozen);
    change_clock(engine, |clock| {
        if starts_frozen {
            clock.freeze()
        } else {
            clock.resume()
        }
        clock.rejoin_wall_time();
    });
}

/// Has the engine read the clock again, so that the rest of a pipeline sees the change.
fn change_clock(engine: &mut Engine, change: impl FnOnce(&Clock)) {
    let now = with(engine, |overseer, _| {
        change(&overseer.clock);
        overseer.clock.read()
    });
    engine.set_time(now);
}

impl Supervisor for Overseer {
    fn rule(&mut self, _: &Engine, session: &Session, command: Option<&Command>, args: Args) -> Ruling {
        // A test can always undo what it has done.
        if command.is_some_and(|command| command.name.starts_with("sandbox.")) {
            return Ruling::Run;
        }
        self.faults.rule(session, command, args)
    }

    fn passes(&mut self, engine: &Engine, message: Message) -> bool {
        !self.faults.drops(engine, message)
    }

    fn observe(&mut self, _: &Engine, signal: Signal) {
        self.faults.observe(signal);
    }
}
