//! The explorer, on programs that send their commands by hand. conformance/run has the real libraries.

mod client;
mod commands;
mod plans;
mod verdicts;

use std::time::Duration;

use leasehold::{Exploration, ExploreOptions, Sandbox, TrialOutcome};

use super::{LONG, Peer, frozen};

/// An application with one connection, whose helpers fail as a client library would.
struct App(Peer);

type Outcome<T = ()> = Result<T, String>;

impl App {
    fn call(&mut self, command: &str) -> Outcome<String> {
        let reply = self.0.call(command);
        if reply.starts_with('-') { Err(reply) } else { Ok(reply) }
    }

    /// Takes the lock, and returns the random value that identifies its owner.
    fn take(&mut self, lock: &str) -> Outcome<String> {
        let token = format!("a1b2c3{:016x}", fastrand::u64(..));
        match &*self.call(&format!("SET {lock} {token} NX PX 60000"))? {
            "OK" => Ok(token),
            _ => Err(format!("{lock} is busy")),
        }
    }

    fn release(&mut self, lock: &str, token: &str) -> Outcome {
        self.call(&format!("DELEX {lock} IFEQ {token}")).map(drop)
    }

    fn holding(&mut self, lock: &str, work: impl FnOnce(&mut App) -> Outcome) -> Outcome {
        let token = self.take(lock)?;
        let outcome = work(self);
        self.release(lock, &token).and(outcome)
    }

    fn work(&mut self) -> Outcome {
        self.call("INCR visits").map(drop)
    }
}

/// Options under which the rival keeps the lock for the whole trial, however slow the machine is.
fn lasting_rival() -> ExploreOptions {
    ExploreOptions::default().wait(LONG)
}

/// Options under which the rival soon releases the lock, for a program that would wait for it for ever.
fn short_lived_rival() -> ExploreOptions {
    ExploreOptions::default().wait(Duration::from_millis(200))
}

fn explore_on(
    sandbox: &Sandbox,
    options: ExploreOptions,
    mut program: impl FnMut(&mut App) -> Outcome,
) -> Exploration {
    sandbox.explore_blocking(options, || program(&mut App(Peer::in_process(sandbox)))).unwrap()
}

fn explore(program: impl FnMut(&mut App) -> Outcome) -> Exploration {
    explore_on(&frozen(), lasting_rival(), program)
}

/// The trials' ids. The first result is skipped, because it is the run without a fault.
fn ids(exploration: &Exploration) -> Vec<&str> {
    exploration.results[1..].iter().map(|result| &*result.trial.id).collect()
}

/// For each distinct finding, the sentence that describes the fault and what the program then did.
fn stories(exploration: &Exploration) -> Vec<&str> {
    exploration.findings().iter().map(|group| &*group.first.story).collect()
}

#[track_caller]
fn assert_all_passed(exploration: &Exploration) {
    assert!(exploration.results.len() > 1, "{exploration}");
    assert!(exploration.results.iter().all(|result| result.outcome == TrialOutcome::Passed), "{exploration}");
}
