//! Commands that set up, check and end a connection: `HELLO`, `AUTH`, `SELECT`, `PING`, `ECHO`, `RESET` and
//! `QUIT`.

use sha1::{Digest, Sha1};
use subtle::ConstantTimeEq;

use super::flag::{FAST, NO_AUTH, NO_SCRIPT, NOT_QUEUED, SUBSCRIBER};
use super::{Command, Keys, client, keys, row};
use crate::engine::session::ReplyMode;
use crate::engine::{Engine, REDIS_VERSION};
use crate::log_limit::warn_limited;
use crate::resp::{Args, Error, Outcome, Protocol, Reply};

/// The flags of a command that runs even before authentication, inside `MULTI` and while subscribed.
const ALLOWED_IN_ANY_STATE: u32 = NO_SCRIPT | FAST | NO_AUTH | NOT_QUEUED | SUBSCRIBER;

/// Tells `update_identity` not to change the connection's label, which is set by `CLIENT SETINFO LABEL`.
const KEEP_LABEL: Option<&[u8]> = None;

/// Each row gives a command's name, arity, flags, key positions and handler. See [`Command`]. `with_secrets`
/// says which arguments are credentials, given each argument's index.
pub(super) const COMMANDS: &[Command] = &[
    row("auth", -2, NO_SCRIPT | FAST | NO_AUTH, Keys::None, auth).with_secrets(|_, index| index > 0),
    row("echo", 2, FAST, Keys::None, |_, args, reply| reply.bulk(args[1])),
    row("hello", -1, NO_SCRIPT | FAST | NO_AUTH, Keys::None, hello).with_secrets(is_hello_credential),
    row("ping", -1, FAST | SUBSCRIBER, Keys::None, ping),
    row("quit", -1, ALLOWED_IN_ANY_STATE, Keys::None, quit),
    row("reset", 1, ALLOWED_IN_ANY_STATE, Keys::None, reset),
    row("select", 2, FAST, Keys::None, select).refused_in_cluster(|args| {
        keys::is_other_database(args, 1).then_some(Error::new("ERR SELECT is not allowed in cluster mode"))
    }),
];

/// `PING [message]`
fn ping(engine: &mut Engine, args: Args, reply: &mut dyn Reply) -> Outcome {
    // A script's `PING` gets the ordinary reply, even if the connection is subscribed.
    let is_subscribed = engine.current.script.is_none() && engine.session().is_subscribed();
    match args[1..] {
        [_, _, ..] => Err(Error::arity("ping")),
        _ if is_subscribed && reply.protocol() == Protocol::Resp2 => {
            reply.bulks([b"pong", args.get(1).copied().unwrap_or_default()].into_iter())
        }
        [message] => reply.bulk(message),
        [] => reply.status(b"PONG"),
    }
}

/// `SELECT db`
fn select(engine: &mut Engine, args: Args, reply: &mut dyn Reply) -> Outcome {
    engine.current.db = keys::database_index(args, 1)?;
    reply.ok()
}

/// `QUIT`
fn quit(engine: &mut Engine, _: Args, reply: &mut dyn Reply) -> Outcome {
    engine.end_session(engine.current.session);
    reply.ok()
}

/// `RESET`
fn reset(engine: &mut Engine, _: Args, reply: &mut dyn Reply) -> Outcome {
    // This removes the session from every queue and subscription, but keeps it open.
    engine.unregister_session(engine.current.session);
    engine.current.db = 0;
    let needs_no_password = engine.config.trusts(&engine.sessions[engine.current.session].peer);
    let session = engine.session();
    (session.name, session.authenticated) = (Default::default(), needs_no_password);
    // After `CLIENT REPLY SKIP`, the reply to this `RESET` must still be skipped.
    if session.reply_mode != ReplyMode::SkipThis {
        session.reply_mode = ReplyMode::On;
    }
    if !session.peer.is_in_process() {
        switch_protocol(engine, Protocol::Resp2, reply);
    }
    engine.update_identity(engine.current.session, KEEP_LABEL);
    reply.status(b"RESET")
}

fn switch_protocol(engine: &mut Engine, protocol: Protocol, reply: &mut dyn Reply) {
    if protocol == Protocol::Resp2 {
        // `LOCK.ACQUIRE ... NOTIFY` reports a grant with a push, which a RESP2 connection cannot receive. So
        // the connection stops waiting for any locks.
        engine.leave_lock_queues(engine.current.session);
    }
    engine.session().out.protocol = protocol;
    reply.switch_protocol(protocol);
}

/// `AUTH [user] password`
fn auth(engine: &mut Engine, args: Args, reply: &mut dyn Reply) -> Outcome {
    match args[1..] {
        [_] if engine.config.passwords.is_empty() => Err(Error::new(
            "ERR AUTH <password> called without any password configured for the default user. \
             Are you sure your configuration is correct?",
        )),
        [password] => authenticate(engine, b"default", password),
        [user, password] => authenticate(engine, user, password),
        _ => Err(Error::SYNTAX),
    }?;
    reply.ok()
}

fn authenticate(engine: &mut Engine, user: &[u8], password: &[u8]) -> Outcome {
    // Comparing digests in constant time reveals nothing about the password, not even its length.
    let matches = |expected: &Vec<u8>| bool::from(Sha1::digest(expected).ct_eq(&Sha1::digest(password)));
    let passwords = &engine.config.passwords;
    // If no password is configured, any password is right. `|` does not stop at the first match, so the time
    // taken does not reveal which password matched.
    let is_right = passwords.iter().fold(passwords.is_empty(), |found, expected| found | matches(expected));
    if user != b"default" || !is_right {
        warn_limited!(per_minute: 5, client = engine.session().peer.remote, "refused a wrong password");
        return Err(Error::new("WRONGPASS invalid username-password pair or user is disabled."));
    }
    let session = engine.session();
    (session.authenticated, session.has_given_password) = (true, true);
    Ok(())
}

/// Whether the argument at `index` is the user or the password, which come one and two places after `AUTH`.
fn is_hello_credential(args: Args, index: usize) -> bool {
    (1..=2).any(|distance| index > distance && args.is(index - distance, "auth"))
}

/// `HELLO [protocol [AUTH user password] [SETNAME name]]`
fn hello(engine: &mut Engine, args: Args, reply: &mut dyn Reply) -> Outcome {
    let not_integer = Error::new("ERR Protocol version is not an integer or out of range");
    let protocol = match args.get(1).map(|_| args.integer(1).map_err(|_| not_integer)).transpose()? {
        None => reply.protocol(),
        // A client in the server's own process cannot use RESP2, because it always decodes its replies as
        // RESP3.
        Some(2) if !engine.session().peer.is_in_process() => Protocol::Resp2,
        Some(3) => Protocol::Resp3,
        Some(_) => return Err(Error::new("NOPROTO unsupported protocol version")),
    };
    let (mut credentials, mut name, mut at) = (None, None, 2);
    while at < args.len() {
        match args[at + 1..] {
            [user, password, ..] if args.is(at, "auth") => {
                (credentials, at) = (Some((user, password)), at + 3)
            }
            [new_name, ..] if args.is(at, "setname") => {
                (name, at) = (Some(client::valid_name(new_name)?), at + 2)
            }
            _ => return Err(Error::quoting("ERR Syntax error in HELLO option '", args[at], "'")),
        }
    }
    if let Some((user, password)) = credentials {
        authenticate(engine, user, password)?;
    }
    if !engine.session().authenticated {
        return Err(Error::new(
            "NOAUTH HELLO must be called with the client already authenticated, otherwise the HELLO <proto> AUTH \
             <user> <pass> option can be used to authenticate the client and select the RESP protocol version at \
             the same time",
        ));
    }
    if let Some(name) = name {
        engine.session().name = name;
        engine.update_identity(engine.current.session, KEEP_LABEL);
    }
    switch_protocol(engine, protocol, reply);
    // The map's seven fields are `server`, `version`, `proto`, `id`, `mode`, `role` and `modules`. The lists
    // below alternate between names and values.
    reply.map(7)?;
    ["server", "redis", "version", REDIS_VERSION, "proto"]
        .into_iter()
        .try_for_each(|word| reply.text(word))?;
    reply.integer(protocol.version())?;
    reply.text("id")?;
    reply.integer(engine.current.session.serial)?;
    ["mode", engine.mode.name(), "role", "master", "modules"]
        .into_iter()
        .try_for_each(|word| reply.text(word))?;
    reply.array(0)
}
