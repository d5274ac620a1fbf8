//! The `SANDBOX.EXPLORE` command, with which a test framework drives an exploration.
//!
//! The framework sends `RECORD`, runs its test, and sends `FINISH`. `TRIALS` then lists the *trials*, which
//! are reruns of the test with one fault each. For each trial, the framework sends `BEGIN id`, runs the test,
//! and sends `FINISH` (or `ABORT` if it had to kill the test).

use std::time::Duration;

use super::{Ending, ExploreError, ExploreOptions, Runs, Trial, TrialFinding, TrialResult};
use crate::engine::Engine;
use crate::engine::commands::flag::BLOCKING;
use crate::engine::commands::{Command, Keys, row};
use crate::resp::{Args, Error, Outcome, Reply};
use crate::sandbox::Task;
use crate::sandbox::commands::{SANDBOX_FLAGS, reply_after_task};
use crate::sandbox::fields::{self, Field};

pub(in crate::sandbox) const COMMANDS: &[Command] =
    &[row("sandbox.explore", -1, SANDBOX_FLAGS | BLOCKING, Keys::None, explore)];

const SYNTAX: Error = Error::new(
    "ERR syntax error; the form is SANDBOX.EXPLORE RECORD [TRIALS n] [WAIT ms] | FINISH | ABORT | TRIALS | BEGIN id | REPORT | END",
);

const NOT_EXPLORING: Error = Error::new("ERR no exploration is under way; begin with SANDBOX.EXPLORE RECORD");

fn explore(engine: &mut Engine, args: Args, reply: &mut dyn Reply) -> Outcome {
    match args.len() {
        _ if args.is(1, "record") => super::start(engine, options(args)?),
        2 if args.is(1, "finish") || args.is(1, "abort") => {
            // The empty call only checks that an exploration is in progress, before a task is started.
            with_runs(engine, |_, _| Ok(()))?;
            let ending = if args.is(1, "finish") { Ending::Finished } else { Ending::Aborted };
            return reply_after_task(engine, |deferred| Task::ConcludeRun { ending, reply: deferred });
        }
        2 if args.is(1, "trials") => {
            let trials = with_runs(engine, |runs, _| runs.trials())?;
            return Field::List(trials.iter().map(|it| Field::map(trial_fields(it))).collect()).write(reply);
        }
        3 if args.is(1, "begin") => {
            with_runs(engine, |runs, engine| runs.begin(engine, &String::from_utf8_lossy(args[2])))?;
        }
        2 if args.is(1, "report") => {
            return reply.text(&with_runs(engine, |runs, _| Ok(runs.report().to_string()))?);
        }
        2 if args.is(1, "end") => super::end(engine),
        _ => return Err(SYNTAX),
    }
    reply.ok()
}

/// Parses the options of `RECORD`. Each is a name followed by a positive number.
fn options(args: Args) -> Outcome<ExploreOptions> {
    (2..args.len()).step_by(2).try_fold(ExploreOptions::default(), |options, at| {
        let number =
            args.get(at + 1).ok_or(SYNTAX).and_then(|_| args.integer_in(at + 1, 1..=i64::MAX, SYNTAX))?;
        match () {
            () if args.is(at, "trials") => Ok(options.max_trials(number as usize)),
            () if args.is(at, "wait") => Ok(options.wait(Duration::from_millis(number as u64))),
            () => Err(SYNTAX),
        }
    })
}

/// Calls `work` with the exploration's [`Runs`], which tracks the recorded run of the test and the trials.
/// Fails if no exploration is in progress.
fn with_runs<T>(
    engine: &mut Engine,
    work: impl FnOnce(&mut Runs, &mut Engine) -> Result<T, ExploreError>,
) -> Outcome<T> {
    let result = super::with_state(engine, |state, engine| work(&mut state.runs, engine));
    result.ok_or(NOT_EXPLORING)?.map_err(|error| format!("ERR {error}").into())
}

fn trial_fields(trial: &Trial) -> [(&'static str, Option<Field>); 2] {
    [("id", Field::text(&trial.id)), ("text", Field::text(&trial.text))]
}

/// Writes the reply to `FINISH` or `ABORT`. `result` is `None` if the exploration was ended in the meantime.
pub(crate) fn write_result(result: Option<TrialResult>, reply: &mut dyn Reply) -> Outcome {
    let TrialResult { trial, outcome, findings, .. } = result.ok_or(NOT_EXPLORING)?;
    // A finding's `story` is a sentence that says which fault was injected and what the program then did.
    let with_story = |TrialFinding { story, finding }| {
        let mut map = fields::of_finding(&finding);
        if let Field::Map(fields) = &mut map {
            fields.push(("story", Field::Text(story)));
        }
        map
    };
    let findings = Some(Field::List(findings.into_iter().map(with_story).collect()));
    let rest = [("outcome", Field::text(outcome.name())), ("findings", findings)];
    Field::map(trial_fields(&trial).into_iter().chain(rest)).write(reply)
}
