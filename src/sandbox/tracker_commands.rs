//! The `SANDBOX.*` commands that read the lock history and the findings, and those that give the tracker
//! ignore rules and annotations. An *annotation* gives an owner's thread name or source location, for use in
//! reports.

use super::commands::{SANDBOX_FLAGS, usage_error};
use super::fields::{self, Field};
use super::{report, timeline};
use crate::engine::commands::{Command, Keys, row};
use crate::engine::{DbKey, Engine};
use crate::resp::{Args, Outcome, Reply};
use crate::tracker::{Annotation, AnnotationTarget, FindingKind, IgnoreRule, Tracker};

/// Each row gives a command's name, arity, flags, key positions and handler. See [`Command`].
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

/// `SANDBOX.FINDINGS [ALL]`. `ALL` includes the hints.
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
    let rule = IgnoreRule::new(args[1], kind).map_err(|problem| usage_error(&problem, USAGE))?;
    engine.with_observer(|tracker: &mut Tracker, _| tracker.ignore(rule));
    reply.ok()
}

/// `SANDBOX.ANNOTATE key (OWNER owner | THREAD-ID id) [THREAD name] [AT location]`
fn annotate(engine: &mut Engine, args: Args, reply: &mut dyn Reply) -> Outcome {
    /// The index of the first argument after the owner or thread id.
    const FIRST_OPTION: usize = 4;
    let invalid = || {
        usage_error(
            "syntax error",
            "SANDBOX.ANNOTATE key (OWNER owner | THREAD-ID id) [THREAD name] [AT location]",
        )
    };
    let option = |name| {
        (FIRST_OPTION..args.len())
            .step_by(2)
            .find(|&at| args.is(at, name))
            .and_then(|at| args.get(at + 1).copied())
    };
    let (thread, location) = (option("thread"), option("at"));
    let option_count = thread.iter().chain(&location).count();
    if option_count == 0 || args.len() != FIRST_OPTION + 2 * option_count {
        return Err(invalid());
    }
    let target = if args.is(2, "owner") {
        AnnotationTarget::Owner(args[3])
    } else if args.is(2, "thread-id") {
        AnnotationTarget::ThreadId(args[3])
    } else {
        return Err(invalid());
    };
    let db = engine.selected_db();
    let lock = DbKey::new(db, args[1]);
    engine.with_observer(|tracker: &mut Tracker, _| {
        tracker.annotate(&lock, target, Annotation::new(thread, location))
    });
    reply.ok()
}
