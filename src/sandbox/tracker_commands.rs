//! The `SANDBOX.*` commands that read the lock history and the findings, and those that give the tracker
//! ignore rules and annotations.

use super::commands::{SANDBOX_FLAGS, usage_error};
use super::fields::{self, Field};
use super::{report, timeline};
use crate::engine::commands::{Command, Keys, row};
use crate::engine::{DbKey, Engine};
use crate::resp::{Args, Outcome, Reply};
use crate::tracker::{Annotation, AnnotationTarget, FindingKind, IgnoreRule, Tracker};

pub(super) const COMMANDS: &[Command] = &[
    row("sandbox.annotate", -1, SANDBOX_FLAGS, Keys::None, annotate),
    row("sandbox.findings", -1, SANDBOX_FLAGS, Keys::None, findings),
    row("sandbox.history", -1, SANDBOX_FLAGS, Keys::None, history),
    row("sandbox.ignore", -1, SANDBOX_FLAGS, Keys::None, ignore),
    row("sandbox.timeline", 1, SANDBOX_FLAGS, Keys::None, |engine, _, reply| {
        let node_number = 1;
        reply.text(&timeline::page(&report::records(engine, node_number)))
    }),
];

/// `SANDBOX.HISTORY [key]`
fn history(engine: &mut Engine, args: Args, reply: &mut dyn Reply) -> Outcome {
    if args.len() > 2 {
        return Err(usage_error("syntax error", "SANDBOX.HISTORY [key]"));
    }
    let key = args.get(1).copied();
    let history = engine.with_observer(|tracker: &mut Tracker, engine| tracker.history(engine.now(), key));
    let dropped_events_warning = history.dropped_warning().map(|text| {
        Field::map([
            ("event", Field::text("dropped")),
            ("text", Field::text(text)),
            ("count", Field::number(history.dropped)),
        ])
    });
    reply.array(history.events.len() + usize::from(dropped_events_warning.is_some()))?;
    dropped_events_warning
        .into_iter()
        .chain(history.events.iter().map(fields::of_event))
        .try_for_each(|entry| entry.write(reply))
}

/// `SANDBOX.FINDINGS [ALL]`
fn findings(engine: &mut Engine, args: Args, reply: &mut dyn Reply) -> Outcome {
    let with_hints = args.is(1, "all");
    if args.len() > 1 + usize::from(with_hints) {
        return Err(usage_error("syntax error", "SANDBOX.FINDINGS [ALL]"));
    }
    Field::List(report::read_findings(engine, with_hints).iter().map(fields::of_finding).collect())
        .write(reply)
}

/// `SANDBOX.IGNORE glob [KIND kind]`
fn ignore(engine: &mut Engine, args: Args, reply: &mut dyn Reply) -> Outcome {
    const USAGE: &str = "SANDBOX.IGNORE glob [KIND kind]";
    let kind = match args.len() {
        2 => None,
        4 if args.is(2, "kind") => {
            Some(FindingKind::named(args[3]).map_err(|problem| usage_error(&problem, USAGE))?)
        }
        _ => return Err(usage_error("syntax error", USAGE)),
    };
    let ignore = IgnoreRule::new(args[1], kind).map_err(|problem| usage_error(&problem, USAGE))?;
    engine.with_observer(|tracker: &mut Tracker, _| tracker.ignore(ignore));
    reply.ok()
}

/// `SANDBOX.ANNOTATE key (OWNER owner | THREAD-ID id) [THREAD name] [AT location]`
fn annotate(engine: &mut Engine, args: Args, reply: &mut dyn Reply) -> Outcome {
    let invalid = || {
        usage_error(
            "syntax error",
            "SANDBOX.ANNOTATE key (OWNER owner | THREAD-ID id) [THREAD name] [AT location]",
        )
    };
    let option = |name| {
        (4..args.len()).step_by(2).find(|&at| args.is(at, name)).and_then(|at| args.get(at + 1).copied())
    };
    let (thread, location) = (option("thread"), option("at"));
    let target = match thread.iter().chain(&location).count() {
        option_count if option_count == 0 || args.len() != 4 + 2 * option_count => return Err(invalid()),
        _ if args.is(2, "owner") => AnnotationTarget::Owner(args[3]),
        _ if args.is(2, "thread-id") => AnnotationTarget::ThreadId(args[3]),
        _ => return Err(invalid()),
    };
    let db = engine.selected_db();
    let lock = DbKey::new(db, args[1]);
    engine.with_observer(|tracker: &mut Tracker, _| {
        tracker.annotate(&lock, target, Annotation::new(thread, location))
    });
    reply.ok()
}
