//! `CLIENT`, which inspects and controls connections. This file has the table of its subcommands and the
//! simpler handlers. `CLIENT LIST` and `CLIENT KILL` are in `client_list`, and the subcommands for
//! client-side caching are in `client_tracking`.

use super::flag::{ADMIN, NO_SCRIPT};
use super::{Command, Keys, client_list, client_tracking, container, help, row};
use crate::engine::Engine;
use crate::engine::session::ReplyMode;
use crate::engine::store::Blob;
use crate::engine::timers::RealTimer;
use crate::resp::{Args, Error, Outcome, Reply};

/// Each row gives a command's name, arity, flags, key positions and handler. See [`Command`].
pub(super) const COMMANDS: &[Command] = &[container("client", SUBCOMMANDS)];

const SUBCOMMANDS: &[Command] = &[
    row("client|caching", 3, NO_SCRIPT, Keys::None, client_tracking::caching),
    row("client|getname", 2, NO_SCRIPT, Keys::None, getname),
    row("client|getredir", 2, NO_SCRIPT, Keys::None, client_tracking::getredir),
    row("client|help", 2, 0, Keys::None, help),
    row("client|id", 2, NO_SCRIPT, Keys::None, |engine, _, reply| {
        reply.integer(engine.current.session.serial)
    }),
    row("client|info", 2, NO_SCRIPT, Keys::None, |engine, _, reply| {
        client_list::describe(engine, &[engine.current.session], reply)
    }),
    row("client|kill", -3, ADMIN | NO_SCRIPT, Keys::None, client_list::kill),
    row("client|list", -2, ADMIN | NO_SCRIPT, Keys::None, client_list::list),
    row("client|pause", -3, ADMIN | NO_SCRIPT, Keys::None, pause),
    row("client|reply", 3, NO_SCRIPT, Keys::None, set_reply_mode),
    row("client|setinfo", 4, NO_SCRIPT, Keys::None, setinfo),
    row("client|setname", 3, NO_SCRIPT, Keys::None, setname),
    row("client|tracking", -3, NO_SCRIPT, Keys::None, client_tracking::tracking),
    row("client|trackinginfo", 2, NO_SCRIPT, Keys::None, client_tracking::trackinginfo),
    row("client|unblock", -3, ADMIN | NO_SCRIPT, Keys::None, unblock),
    row("client|unpause", 2, ADMIN | NO_SCRIPT, Keys::None, unpause),
];

/// The end of the error message for a name or attribute that [`printable`] rejects.
const ILLEGAL_CHARACTERS: &str = " cannot contain spaces, newlines or special characters.";

/// Tells `update_identity` to leave the connection's label, from `CLIENT SETINFO LABEL`, as it is.
const KEEP_LABEL: Option<&[u8]> = None;

pub(super) fn valid_name(name: &[u8]) -> Outcome<Blob> {
    printable(name).ok_or_else(|| format!("ERR Client names{ILLEGAL_CHARACTERS}").into())
}

/// Returns a copy of `text` if it has only printable ASCII characters and no spaces.
fn printable(text: &[u8]) -> Option<Blob> {
    text.iter().all(u8::is_ascii_graphic).then(|| text.into())
}

/// `CLIENT SETNAME name`
fn setname(engine: &mut Engine, args: Args, reply: &mut dyn Reply) -> Outcome {
    engine.session().name = valid_name(args[2])?;
    engine.update_identity(engine.current.session, KEEP_LABEL);
    reply.ok()
}

/// `CLIENT GETNAME`
fn getname(engine: &mut Engine, _: Args, reply: &mut dyn Reply) -> Outcome {
    reply.optional(Some(&*engine.session().name).filter(|name| !name.is_empty()))
}

/// `CLIENT SETINFO LIB-NAME | LIB-VER | LABEL value`
fn setinfo(engine: &mut Engine, args: Args, reply: &mut dyn Reply) -> Outcome {
    if args.is(2, "label") {
        // `LABEL` is not in Redis. It is free text that is recorded with each lock that the connection takes.
        engine.update_identity(engine.current.session, Some(args[3]));
        return reply.ok();
    }
    let library = &mut engine.session().library;
    let attribute = if args.is(2, "lib-name") {
        &mut library.name
    } else if args.is(2, "lib-ver") {
        &mut library.version
    } else {
        return Err(Error::quoting("ERR Unrecognized option '", args[2], "'"));
    };
    *attribute = printable(args[3]).ok_or_else(|| Error::quoting("ERR ", args[2], ILLEGAL_CHARACTERS))?;
    engine.update_identity(engine.current.session, KEEP_LABEL);
    reply.ok()
}

/// `CLIENT REPLY ON | OFF | SKIP`
fn set_reply_mode(engine: &mut Engine, args: Args, reply: &mut dyn Reply) -> Outcome {
    let mode = &mut engine.session().reply_mode;
    if args.is(2, "on") {
        *mode = ReplyMode::On;
        return reply.ok();
    } else if args.is(2, "off") {
        *mode = ReplyMode::Off;
    } else if !args.is(2, "skip") {
        return Err(Error::SYNTAX);
    } else if *mode != ReplyMode::Off {
        *mode = ReplyMode::SkipNext;
    }
    Ok(())
}

/// `CLIENT UNBLOCK id [TIMEOUT | ERROR]`
fn unblock(engine: &mut Engine, args: Args, reply: &mut dyn Reply) -> Outcome {
    let error = match args.len() {
        3 => None,
        4 if args.is(3, "timeout") => None,
        4 if args.is(3, "error") => Some(Error::new("UNBLOCKED client unblocked via CLIENT UNBLOCK")),
        4 => return Err(Error::new("ERR CLIENT UNBLOCK reason should be TIMEOUT or ERROR")),
        _ => return Err(super::misused_subcommand(args)),
    };
    // A session's `serial` is its `CLIENT ID`.
    let id = engine.sessions.find_by_serial(args.integer(2)?).map(|session| session.id);
    reply.flag(id.is_some_and(|id| engine.interrupt(id, error)))
}

/// `CLIENT PAUSE ms [WRITE | ALL]`
fn pause(engine: &mut Engine, args: Args, reply: &mut dyn Reply) -> Outcome {
    let pauses_reads = match args.len() {
        3 => true,
        4 if args.is(3, "all") || args.is(3, "write") => args.is(3, "all"),
        4 => return Err(Error::new("ERR CLIENT PAUSE mode must be WRITE or ALL")),
        _ => return Err(super::misused_subcommand(args)),
    };
    // A duration of 0 gives no deadline, and pauses nothing.
    if let Some(deadline_ms) = engine.deadline_from_ms(args, 2)? {
        // The current millisecond has partly passed, so 1 ms is added to make the pause last at least as long
        // as was asked. A pause runs on real time, even when a test controls the server's clock.
        let until_real_ms = engine.now.real_ms() + (deadline_ms - engine.now.ms()) + 1;
        let has_extended_pause = engine.pause.extend(until_real_ms, pauses_reads);
        if has_extended_pause {
            engine.real_timers.insert(until_real_ms, RealTimer::Pause);
        }
    }
    reply.ok()
}

/// `CLIENT UNPAUSE`
fn unpause(engine: &mut Engine, _: Args, reply: &mut dyn Reply) -> Outcome {
    engine.end_pause();
    reply.ok()
}
