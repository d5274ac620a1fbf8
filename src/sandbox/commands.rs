//! The `SANDBOX.*` commands. Each checks its own arguments, so that a mistake is shown the right form.

use std::time::Duration;

use super::faults::misuse;
use super::{Chore, Fault, change_clock, with};
use crate::clock::Clock;
use crate::engine::Engine;
use crate::engine::commands::flag::{ADMIN, BLOCKING, NO_MULTI, NO_SCRIPT};
use crate::engine::commands::{Command, Keys, row};
use crate::resp::{Args, Error, Outcome, Reply};

const ALONE: u32 = ADMIN | NO_SCRIPT | NO_MULTI;

pub(super) const COMMANDS: &[Command] = &[
    row("sandbox.checkpoint", 1, ALONE, Keys::None, |engine, _, reply| {
        super::checkpoint(engine);
        reply.ok()
    }),
    row("sandbox.clock", -1, ALONE | BLOCKING, Keys::None, clock),
    row("sandbox.expire", 2, ALONE, Keys::ONE, expire),
    row("sandbox.failover", 1, ALONE, Keys::None, |engine, _, reply| {
        super::fail_over(engine, Some(engine.caller().0));
        reply.ok()
    }),
    row("sandbox.fault", -1, ALONE, Keys::None, fault),
    row("sandbox.reset", 1, ALONE, Keys::None, |engine, _, reply| {
        super::reset(engine);
        reply.ok()
    }),
];

/// The last millisecond of the year 9999.
const END_OF_TIME_MS: i64 = 253_402_300_799_999;

/// `SANDBOX.CLOCK FREEZE | RESUME | ADVANCE ms`
fn clock(engine: &mut Engine, args: Args, reply: &mut dyn Reply) -> Outcome {
    const FORM: &str = "the form is SANDBOX.CLOCK FREEZE | RESUME | ADVANCE ms";
    match args.len() {
        2 if args.is(1, "freeze") => change_clock(engine, Clock::freeze),
        2 if args.is(1, "resume") => change_clock(engine, Clock::resume),
        3 if args.is(1, "advance") => {
            let problem = "the clock moves forward by whole milliseconds, as far as the year 9999";
            let room_ms = END_OF_TIME_MS - engine.now().ms() as i64;
            let ms = args.integer_in(2, 0..=room_ms, format!("ERR {problem}; {FORM}").into())?;
            return delegate(engine, Chore::Advance(Duration::from_millis(ms as u64)));
        }
        _ => return Err(format!("ERR syntax error; {FORM}").into()),
    }
    reply.ok()
}

/// Leaves the work, and the reply, to the server's thread.
fn delegate(engine: &mut Engine, chore: Chore) -> Outcome {
    let errand = engine.begin_errand();
    let _server_stopping = with(engine, |overseer, _| overseer.chores.send((errand, chore)));
    Ok(())
}

/// `SANDBOX.FAULT ADD action [option ...] | LIST | CLEAR`
fn fault(engine: &mut Engine, args: Args, reply: &mut dyn Reply) -> Outcome {
    with(engine, |overseer, engine| match args.len() {
        _ if args.is(1, "add") => {
            overseer.faults.add(engine, Fault::parse(Args(&args[2..]))?).map_err(misuse)?;
            reply.ok()
        }
        2 if args.is(1, "list") => {
            let faults = overseer.faults.list();
            reply.array(faults.len())?;
            faults.iter().try_for_each(|(fault, hits)| {
                reply.map(2)?;
                ["fault", &fault.to_string(), "hits"].into_iter().try_for_each(|text| reply.text(text))?;
                reply.integer(*hits as i64)
            })
        }
        2 if args.is(1, "clear") => {
            overseer.faults.clear();
            reply.ok()
        }
        _ => Err(misuse("SANDBOX.FAULT takes ADD, LIST or CLEAR".into())),
    })
}

/// `SANDBOX.EXPIRE key`
fn expire(engine: &mut Engine, args: Args, reply: &mut dyn Reply) -> Outcome {
    if engine.expire_now(engine.caller().1, args[1]) { reply.ok() } else { Err(Error::NO_SUCH_KEY) }
}
