//! The commands that run and manage Lua scripts: `EVAL`, `EVALSHA` and `SCRIPT`. The interpreter and the
//! script cache are in `engine::lua`.

use super::flag::{MAY_WRITE, NO_SCRIPT, READ, SCRIPT};
use super::{Command, Keys, container, help, row};
use crate::engine::Engine;
use crate::engine::lua::{Host, Script, Scripts};
use crate::resp::{Args, Error, Outcome, Reply};

const EVAL_FLAGS: u32 = NO_SCRIPT | SCRIPT;

/// Each row gives a command's name, arity, flags, key positions and handler. See [`Command`].
/// `Keys::Counted(2)` means that argument 2 is the number of keys, and that the keys follow it.
#[rustfmt::skip]
pub(super) const COMMANDS: &[Command] = &[
    row("eval",       -3, EVAL_FLAGS | MAY_WRITE, Keys::Counted(2), |engine, args, reply| eval(engine, args, reply, Access::ReadWrite)),
    row("eval_ro",    -3, EVAL_FLAGS | READ,      Keys::Counted(2), |engine, args, reply| eval(engine, args, reply, Access::ReadOnly)),
    row("evalsha",    -3, EVAL_FLAGS | MAY_WRITE, Keys::Counted(2), |engine, args, reply| evalsha(engine, args, reply, Access::ReadWrite)),
    row("evalsha_ro", -3, EVAL_FLAGS | READ,      Keys::Counted(2), |engine, args, reply| evalsha(engine, args, reply, Access::ReadOnly)),
    container("script", &[
        row("script|exists", -3, NO_SCRIPT, Keys::None, exists),
        row("script|flush",  -2, NO_SCRIPT, Keys::None, flush),
        row("script|help",    2, 0,         Keys::None, help),
        row("script|kill",    2, NO_SCRIPT, Keys::None, kill),
        row("script|load",    3, NO_SCRIPT, Keys::None, load),
    ]),
];

const SHA1_HEX_DIGITS: usize = 40;
const NOT_CACHED: Error = Error::new("NOSCRIPT No matching script. Please use EVAL.");

/// Whether the command lets its script write. The `_RO` commands do not.
#[derive(Clone, Copy, PartialEq)]
enum Access {
    ReadWrite,
    ReadOnly,
}

/// Lets a script run commands, through `redis.call`.
impl Host for Engine {
    #[inline]
    fn call(&mut self, args: Args, reply: &mut dyn Reply) -> Outcome {
        self.call_from_script(args, reply)
    }

    fn has_command(&self, args: Args) -> bool {
        self.commands.get(args).is_some()
    }
}

/// `EVAL script numkeys [key ...] [arg ...]`
fn eval(engine: &mut Engine, args: Args, reply: &mut dyn Reply, access: Access) -> Outcome {
    run(engine, args, reply, access, |scripts| scripts.find_or_compile(args[1]))
}

/// `EVALSHA sha1 numkeys [key ...] [arg ...]`
fn evalsha(engine: &mut Engine, args: Args, reply: &mut dyn Reply, access: Access) -> Outcome {
    if args[1].len() != SHA1_HEX_DIGITS {
        return Err(NOT_CACHED);
    }
    run(engine, args, reply, access, |scripts| scripts.find(args[1]).ok_or(NOT_CACHED))
}

/// Runs the script that `find` returns, with the request's keys and arguments.
#[inline]
fn run(
    engine: &mut Engine,
    args: Args,
    reply: &mut dyn Reply,
    access: Access,
    find: impl FnOnce(&mut Scripts) -> Outcome<Script>,
) -> Outcome {
    let read_only = access == Access::ReadOnly;
    let key_count =
        usize::try_from(args.integer(2)?).map_err(|_| Error::new("ERR Number of keys can't be negative"))?;
    let keys_and_arguments = args[3..]
        .split_at_checked(key_count)
        .ok_or(Error::new("ERR Number of keys can't be greater than number of args"))?;
    let script = find(engine.scripts.get_or_insert_default())?;
    // A script has flags only if it begins with `#!lua`. An `_RO` command refuses such a script unless it
    // declares `no-writes`.
    if read_only && script.flags.is_some_and(|flags| !flags.no_writes) {
        return Err(Error::new("ERR Can not execute a script with write flag using *_ro command."));
    }
    let flags = script.flags.unwrap_or_default();
    // The script cache is moved out of the engine while the script runs, because the script's commands borrow
    // the whole engine. Those commands never need the cache, since a script may not call `EVAL` or `SCRIPT`.
    let mut scripts = engine.scripts.take().unwrap_or_default();
    let outcome = engine.run_script(read_only || flags.no_writes, flags.allow_oom, |engine| {
        scripts.run(script, keys_and_arguments, engine, reply)
    });
    engine.scripts = Some(scripts);
    outcome
}

/// `SCRIPT EXISTS sha1 [sha1 ...]`
fn exists(engine: &mut Engine, args: Args, reply: &mut dyn Reply) -> Outcome {
    reply.array(args.len() - 2)?;
    args.rest(2).try_for_each(|digest| reply.flag(engine.has_script(digest)))
}

/// `SCRIPT FLUSH [ASYNC | SYNC]`
fn flush(engine: &mut Engine, args: Args, reply: &mut dyn Reply) -> Outcome {
    if args.len() > 3 || (args.len() == 3 && !args.is(2, "async") && !args.is(2, "sync")) {
        return Err(Error::new("ERR SCRIPT FLUSH only support SYNC|ASYNC option"));
    }
    engine.forget_scripts();
    reply.ok()
}

/// `SCRIPT KILL`. There is never a script to kill, since no other command runs during one. A script ends by
/// itself at its time limit.
fn kill(_: &mut Engine, _: Args, _: &mut dyn Reply) -> Outcome {
    Err(Error::new("NOTBUSY No scripts in execution right now."))
}

/// `SCRIPT LOAD script`
fn load(engine: &mut Engine, args: Args, reply: &mut dyn Reply) -> Outcome {
    reply.bulk(&engine.scripts.get_or_insert_default().load(args[2])?)
}
