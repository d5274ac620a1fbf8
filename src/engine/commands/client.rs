//! `CLIENT`, apart from tracking.

use super::flag::{ADMIN, NO_SCRIPT};
use super::{Command, Keys, client_tracking, container, help, row};
use crate::engine::session::ReplyMode;
use crate::engine::store::Blob;
use crate::engine::timers::RealTimer;
use crate::engine::{Engine, Session, SessionId};
use crate::resp::{Args, Error, Outcome, Reply};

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
        describe(engine, &[engine.current.session], reply)
    }),
    row("client|kill", -3, ADMIN | NO_SCRIPT, Keys::None, kill),
    row("client|list", -2, ADMIN | NO_SCRIPT, Keys::None, list),
    row("client|pause", -3, ADMIN | NO_SCRIPT, Keys::None, pause),
    row("client|reply", 3, NO_SCRIPT, Keys::None, set_replies),
    row("client|setinfo", 4, NO_SCRIPT, Keys::None, setinfo),
    row("client|setname", 3, NO_SCRIPT, Keys::None, setname),
    row("client|tracking", -3, NO_SCRIPT, Keys::None, client_tracking::tracking),
    row("client|trackinginfo", 2, NO_SCRIPT, Keys::None, client_tracking::trackinginfo),
    row("client|unblock", -3, ADMIN | NO_SCRIPT, Keys::None, unblock),
    row("client|unpause", 2, ADMIN | NO_SCRIPT, Keys::None, unpause),
];

const ILLEGAL_CHARACTERS: &str = " cannot contain spaces, newlines or special characters.";

pub(super) fn valid_name(name: &[u8]) -> Outcome<Blob> {
    printable(name).ok_or_else(|| format!("ERR Client names{ILLEGAL_CHARACTERS}").into())
}

fn printable(text: &[u8]) -> Option<Blob> {
    text.iter().all(u8::is_ascii_graphic).then(|| text.into())
}

/// `CLIENT SETNAME name`
fn setname(engine: &mut Engine, args: Args, reply: &mut dyn Reply) -> Outcome {
    engine.session().name = valid_name(args[2])?;
    engine.update_identity(engine.current.session, None);
    reply.ok()
}

/// `CLIENT GETNAME`
fn getname(engine: &mut Engine, _: Args, reply: &mut dyn Reply) -> Outcome {
    reply.optional(Some(&*engine.session().name).filter(|name| !name.is_empty()))
}

/// `CLIENT SETINFO LIB-NAME | LIB-VER | LABEL value`
fn setinfo(engine: &mut Engine, args: Args, reply: &mut dyn Reply) -> Outcome {
    if args.is(2, "label") {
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
    engine.update_identity(engine.current.session, None);
    reply.ok()
}

/// `CLIENT REPLY ON | OFF | SKIP`
fn set_replies(engine: &mut Engine, args: Args, reply: &mut dyn Reply) -> Outcome {
    let replies = &mut engine.session().reply_mode;
    match () {
        () if args.is(2, "on") => {
            *replies = ReplyMode::On;
            return reply.ok();
        }
        () if args.is(2, "off") => *replies = ReplyMode::Off,
        () if !args.is(2, "skip") => return Err(Error::SYNTAX),
        () if *replies != ReplyMode::Off => *replies = ReplyMode::SkipNext,
        () => {}
    }
    Ok(())
}

/// Reads a client type: true for `pubsub`, false for `normal`, and `None` for the types of replication, which
/// no session has.
fn client_type(args: Args, index: usize) -> Outcome<Option<bool>> {
    match () {
        () if args.is(index, "normal") => Ok(Some(false)),
        () if args.is(index, "pubsub") => Ok(Some(true)),
        () if ["master", "replica", "slave"].iter().any(|name| args.is(index, name)) => Ok(None),
        () => Err(Error::quoting("ERR Unknown client type '", args[index], "'")),
    }
}

fn sessions_where(engine: &Engine, wanted: impl Fn(&Session) -> bool) -> Vec<SessionId> {
    let mut ids: Vec<_> =
        engine.sessions.iter().filter(|session| wanted(session)).map(|session| session.id).collect();
    ids.sort_unstable();
    ids
}

/// `CLIENT LIST [TYPE type | ID id...]`
fn list(engine: &mut Engine, args: Args, reply: &mut dyn Reply) -> Outcome {
    let ids = match args.len() {
        2 => sessions_where(engine, |_| true),
        4 if args.is(2, "type") => {
            let subscribed = client_type(args, 3)?;
            sessions_where(engine, |session| subscribed == Some(session.is_subscribed()))
        }
        4.. if args.is(2, "id") => {
            let serials =
                (3..args.len()).map(|at| args.integer(at).map_err(|_| Error::new("ERR Invalid client ID")));
            let serials = serials.collect::<Outcome<Vec<_>>>()?;
            serials.into_iter().filter_map(|serial| Some(engine.sessions.with_serial(serial)?.id)).collect()
        }
        _ => return Err(Error::SYNTAX),
    };
    describe(engine, &ids, reply)
}

fn describe(engine: &Engine, ids: &[SessionId], reply: &mut dyn Reply) -> Outcome {
    let lines: String = ids.iter().map(|&id| description(&engine.sessions[id], engine.now.ms())).collect();
    reply.verbatim(*b"txt", lines.as_bytes())
}

/// Every field that clients parse is present. Those about Redis's own buffers are 0.
fn description(session: &Session, now_ms: u64) -> String {
    let tracking = session.tracking.as_ref();
    let flags = [
        ('O', session.monitor),
        ('P', session.is_subscribed()),
        ('x', session.transaction.is_some()),
        ('b', session.is_blocked() || session.paused),
        ('t', tracking.is_some()),
        ('R', tracking.is_some_and(|options| options.redirect_broken)),
        ('B', tracking.is_some_and(|options| options.broadcast)),
        ('d', session.watch_broken),
    ];
    let flags: String = flags.into_iter().filter_map(|(letter, set)| set.then_some(letter)).collect();
    let [channels, patterns, shard_channels] = session.subscriptions.each_ref().map(|names| names.len());
    let [library, version] =
        [&session.library.name, &session.library.version].map(|text| String::from_utf8_lossy(text));
    format!(
        "id={id} addr={remote} laddr={local} fd={slot} name={name} age={age} idle={idle} flags={flags} db={db} \
         sub={channels} psub={patterns} ssub={shard_channels} multi={queued} watch={watched} qbuf=0 qbuf-free=0 \
         argv-mem=0 multi-mem=0 rbs=0 rbp=0 obl=0 oll=0 omem={unsent} tot-mem={unsent} events=r cmd={command} \
         user=default redir={redirect} resp={protocol} lib-name={library} lib-ver={version}\n",
        id = session.id.serial,
        remote = session.peer.remote,
        local = session.peer.local,
        slot = session.id.slot,
        name = String::from_utf8_lossy(&session.name),
        age = now_ms.saturating_sub(session.opened_ms) / 1000,
        idle = now_ms.saturating_sub(session.active_ms) / 1000,
        flags = if flags.is_empty() { "N" } else { &flags },
        db = session.db,
        queued = session.transaction.as_ref().map_or(-1, |transaction| transaction.queued.len() as i64),
        watched = session.watched.len(),
        unsent = session.out.bytes.len(),
        command = session.last_command.map_or("NULL", |command| command.name),
        redirect = client_tracking::redirect_of(session),
        protocol = session.out.protocol.version(),
    )
}

/// `CLIENT KILL address`, `CLIENT KILL filter value...`
fn kill(engine: &mut Engine, args: Args, reply: &mut dyn Reply) -> Outcome {
    let me = engine.current.session;
    let doomed = match args.len() {
        3 => sessions_where(engine, |session| session.peer.remote.as_bytes() == args[2]),
        _ => sessions_matching_filters(engine, args)?,
    };
    for &id in &doomed {
        engine.end_session(id);
        if id != me {
            engine.sessions[id].abort();
        }
    }
    match (args.len(), doomed.len()) {
        (3, 0) => Err(Error::new("ERR No such client")),
        (3, _) => reply.ok(),
        (_, killed) => reply.count(killed),
    }
}

fn sessions_matching_filters(engine: &Engine, args: Args) -> Outcome<Vec<SessionId>> {
    let (mut serial, mut subscribed, mut remote, mut local, mut opened_by_ms) =
        (None, None, None, None, u64::MAX);
    let mut skip_me = true;
    for at in (2..args.len()).step_by(2) {
        let value = *args.get(at + 1).ok_or(Error::SYNTAX)?;
        match () {
            () if args.is(at, "id") => {
                serial = Some(args.integer_in(
                    at + 1,
                    1..=i64::MAX,
                    Error::new("ERR client-id should be greater than 0"),
                )?);
            }
            () if args.is(at, "maxage") => {
                let seconds = args
                    .integer(at + 1)
                    .map_err(|_| Error::new("ERR maxage is not an integer or out of range"))?;
                let seconds = u64::try_from(seconds).ok().filter(|&seconds| seconds > 0);
                let seconds = seconds.ok_or(Error::new("ERR maxage should be greater than 0"))?;
                opened_by_ms = engine.now.ms().saturating_sub(seconds.saturating_mul(1000));
            }
            () if args.is(at, "type") => subscribed = Some(client_type(args, at + 1)?),
            () if args.is(at, "addr") => remote = Some(value),
            () if args.is(at, "laddr") => local = Some(value),
            () if args.is(at, "user") && value == b"default" => {}
            () if args.is(at, "user") => return Err(Error::quoting("ERR No such user '", value, "'")),
            () if args.is(at, "skipme") && (args.is(at + 1, "yes") || args.is(at + 1, "no")) => {
                skip_me = args.is(at + 1, "yes")
            }
            () => return Err(Error::SYNTAX),
        }
    }
    Ok(sessions_where(engine, |session| {
        serial.is_none_or(|serial| serial == session.id.serial)
            && subscribed.is_none_or(|subscribed| subscribed == Some(session.is_subscribed()))
            && remote.is_none_or(|remote| remote == session.peer.remote.as_bytes())
            && local.is_none_or(|local| local == session.peer.local.as_bytes())
            && session.opened_ms <= opened_by_ms
            && !(skip_me && session.id == engine.current.session)
    }))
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
    let id = engine.sessions.with_serial(args.integer(2)?).map(|session| session.id);
    reply.flag(id.is_some_and(|id| engine.interrupt(id, error)))
}

/// `CLIENT PAUSE ms [WRITE | ALL]`
fn pause(engine: &mut Engine, args: Args, reply: &mut dyn Reply) -> Outcome {
    let reads_too = match args.len() {
        3 => true,
        4 if args.is(3, "all") || args.is(3, "write") => args.is(3, "all"),
        4 => return Err(Error::new("ERR CLIENT PAUSE mode must be WRITE or ALL")),
        _ => return Err(super::misused_subcommand(args)),
    };
    if let Some(deadline_ms) = engine.timeout_in_ms(args, 2)? {
        // The present millisecond has partly passed, so the pause gets one more.
        let until_real_ms = engine.now.real_ms() + (deadline_ms - engine.now.ms()) + 1;
        if engine.pause.extend(until_real_ms, reads_too) {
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
