//! The `SANDBOX.*` commands that control the clock, faults, expiry, failovers and resets. Commands with
//! options check their own arguments, so that an error can show the correct syntax.

use std::time::Duration;

use super::faults::invalid_fault;
use super::fields::Field;
use super::{Fault, Task, change_clock, with_hooks};
use crate::clock::Clock;
use crate::engine::commands::flag::{ADMIN, BLOCKING, CONTROL, NO_MULTI, NO_SCRIPT};
use crate::engine::commands::{Command, Keys, row};
use crate::engine::{DbKey, DeferredReply, Engine};
use crate::resp::{Args, Error, Outcome, Reply, number};

/// The flags of every `SANDBOX.*` command. `CONTROL` exempts a command from faults.
pub(super) const SANDBOX_FLAGS: u32 = ADMIN | CONTROL | NO_SCRIPT | NO_MULTI;

/// Each row gives a command's name, arity, flags, key positions and handler. See [`Command`].
pub(super) const COMMANDS: &[Command] = &[
    row("sandbox.await", -1, SANDBOX_FLAGS | BLOCKING, Keys::ONE, await_waiters),
    // A checkpoint is a copy of the current data, which the next failover restores.
    row("sandbox.checkpoint", 1, SANDBOX_FLAGS, Keys::None, |engine, _, reply| {
        super::checkpoint(engine);
        reply.ok()
    }),
    row("sandbox.clock", -1, SANDBOX_FLAGS | BLOCKING, Keys::None, clock),
    row("sandbox.expire", 2, SANDBOX_FLAGS, Keys::ONE, expire),
    row("sandbox.failover", 1, SANDBOX_FLAGS, Keys::None, |engine, _, reply| {
        let caller = engine.current_session();
        super::fail_over(engine, Some(caller));
        reply.ok()
    }),
    row("sandbox.fault", -1, SANDBOX_FLAGS, Keys::None, fault),
    row("sandbox.reset", 1, SANDBOX_FLAGS, Keys::None, |engine, _, reply| {
        super::reset(engine);
        reply.ok()
    }),
];

/// The error for a request with wrong arguments. It names the problem, and shows the command's correct form.
pub(super) fn usage_error(problem: &str, form: &str) -> Error {
    format!("ERR {problem}; the form is {form}").into()
}

/// The last millisecond of the year 9999.
const MAX_UNIX_TIME_MS: i64 = 253_402_300_799_999;

/// `SANDBOX.CLOCK FREEZE | RESUME | ADVANCE ms [RENEWING]`. With `RENEWING`, leases that their holders
/// normally renew do not expire as the clock advances.
fn clock(engine: &mut Engine, args: Args, reply: &mut dyn Reply) -> Outcome {
    const USAGE: &str = "SANDBOX.CLOCK FREEZE | RESUME | ADVANCE ms [RENEWING]";
    match args.len() {
        2 if args.is(1, "freeze") => change_clock(engine, Clock::freeze),
        2 if args.is(1, "resume") => change_clock(engine, Clock::resume),
        3 | 4 if args.is(1, "advance") && (args.len() == 3 || args.is(3, "renewing")) => {
            let problem = "the clock moves forward by whole milliseconds, as far as the year 9999";
            let max_advance_ms = MAX_UNIX_TIME_MS - engine.now().ms() as i64;
            let ms = args.integer_in(2, 0..=max_advance_ms, usage_error(problem, USAGE))?;
            let (span, is_renewing) = (Duration::from_millis(ms as u64), args.len() == 4);
            return reply_after_task(engine, |reply| Task::Advance { span, is_renewing, reply });
        }
        _ => return Err(usage_error("syntax error", USAGE)),
    }
    reply.ok()
}

/// Hands a task to the server's thread, which sends the reply when the task is done.
pub(super) fn reply_after_task(engine: &mut Engine, task: impl FnOnce(DeferredReply) -> Task) -> Outcome {
    let task = task(engine.defer_reply());
    with_hooks(engine, |hooks, _| hooks.start_task(task));
    Ok(())
}

/// `SANDBOX.FAULT ADD action [option ...] | LIST | CLEAR`
fn fault(engine: &mut Engine, args: Args, reply: &mut dyn Reply) -> Outcome {
    with_hooks(engine, |hooks, engine| match args.len() {
        _ if args.is(1, "add") => {
            hooks.faults.add(engine, Fault::parse(Args(&args[2..]))?).map_err(invalid_fault)?;
            reply.ok()
        }
        2 if args.is(1, "list") => {
            let faults = hooks.faults.list();
            reply.array(faults.len())?;
            faults.iter().try_for_each(|(fault, hits)| {
                Field::map([("fault", Field::text(fault)), ("hits", Field::number(*hits))]).write(reply)
            })
        }
        2 if args.is(1, "clear") => {
            hooks.faults.clear();
            reply.ok()
        }
        _ => Err(invalid_fault("SANDBOX.FAULT takes ADD, LIST or CLEAR".into())),
    })
}

/// `SANDBOX.EXPIRE key`
fn expire(engine: &mut Engine, args: Args, reply: &mut dyn Reply) -> Outcome {
    let db = engine.selected_db();
    if super::expire(engine, db, args[1]) { reply.ok() } else { Err(Error::NO_SUCH_KEY) }
}

/// `SANDBOX.AWAIT key WAITERS n TIMEOUT ms`, which blocks until the lock has at least `n` waiters.
fn await_waiters(engine: &mut Engine, args: Args, _: &mut dyn Reply) -> Outcome {
    // The two options may come in either order, so each name is argument 2 or 4.
    let option = |name| {
        let at = [2, 4].into_iter().find(|&at| args.len() == 6 && args.is(at, name))?;
        u64::try_from(number::parse_integer(args[at + 1])?).ok()
    };
    const USAGE: &str = "SANDBOX.AWAIT key WAITERS n TIMEOUT ms, with whole numbers, 0 or more";
    let (count, timeout_ms) =
        option("waiters").zip(option("timeout")).ok_or_else(|| usage_error("syntax error", USAGE))?;
    let db = engine.selected_db();
    let lock = DbKey::new(db, args[1]);
    let (count, timeout) = (count as usize, Duration::from_millis(timeout_ms));
    reply_after_task(engine, |reply| Task::Await { lock, count, timeout, reply })
}
