//! Commands on streams. This file has the command table and the helpers that the handlers share.
//!
//! A stream is a log of *entries*, each with an ID. A consumer *group* delivers each entry to one of its
//! *consumers*, and the entry is then *pending* until the consumer acknowledges it. Handlers change a stream
//! only by applying a `StreamChange`, which the journal records.

mod acknowledge;
mod add;
mod claim;
mod delete;
mod groups;
mod idempotency;
mod ids;
mod info;
mod lag;
mod pending;
mod read;
mod read_group;
mod trim;

pub(in crate::engine) use self::read::resume_read;
use super::flag::{BLOCKING, DENY_OOM, FAST, READ, WRITE};
use super::{Command, Growth, Keys, container, help, row};
use crate::engine::Engine;
use crate::engine::store::{Edit, End, Event, Fields, Stream, StreamId};
use crate::resp::{Args, Error, Outcome, Reply};

/// Each row gives a command's name, arity, flags, key positions and handler. See [`Command`]. `grows` says
/// how a command can add data, for the memory limit, and a `container` is a command with subcommands.
pub(super) const COMMANDS: &[Command] = &[
    row("xack", -4, WRITE | FAST, Keys::ONE, acknowledge::xack),
    row("xackdel", -6, WRITE | FAST, Keys::ONE, delete::xackdel),
    row("xadd", -5, WRITE | DENY_OOM | FAST, Keys::ONE, add::xadd),
    row("xautoclaim", -6, WRITE | FAST, Keys::ONE, claim::xautoclaim).grows(Growth::DeliversStreamEntries),
    row("xcfgset", -2, WRITE | FAST, Keys::ONE, idempotency::xcfgset),
    row("xclaim", -6, WRITE | FAST, Keys::ONE, claim::xclaim).grows(Growth::DeliversStreamEntries),
    row("xdel", -3, WRITE | FAST, Keys::ONE, delete::xdel),
    row("xdelex", -5, WRITE | FAST, Keys::ONE, delete::xdelex),
    container("xgroup", XGROUP),
    row("xidmprecord", 5, WRITE | DENY_OOM | FAST, Keys::ONE, idempotency::xidmprecord),
    container("xinfo", XINFO),
    row("xlen", 2, READ | FAST, Keys::ONE, read::xlen),
    row("xnack", -7, WRITE | FAST, Keys::ONE, acknowledge::xnack).grows(Growth::DeliversStreamEntries),
    row("xpending", -3, READ, Keys::ONE, pending::xpending),
    row("xrange", -4, READ, Keys::ONE, |engine, args, reply| read::xrange(engine, args, End::Left, reply)),
    row("xread", -4, READ | BLOCKING, Keys::Computed(read::key_positions), read::xread),
    row("xreadgroup", -7, WRITE | BLOCKING, Keys::Computed(read::key_positions), read::xread)
        .grows(Growth::DeliversStreamEntries),
    row("xrevrange", -4, READ, Keys::ONE, |engine, args, reply| {
        read::xrange(engine, args, End::Right, reply)
    }),
    row("xsetid", -3, WRITE | DENY_OOM | FAST, Keys::ONE, add::xsetid),
    row("xtrim", -4, WRITE, Keys::ONE, trim::xtrim),
];

const KEY_AFTER_SUBCOMMAND: Keys = Keys::Range { first: 2, last: 2, step: 1 };

const XGROUP: &[Command] = &[
    row("xgroup|create", -5, WRITE | DENY_OOM, KEY_AFTER_SUBCOMMAND, groups::create),
    row("xgroup|createconsumer", 5, WRITE | DENY_OOM, KEY_AFTER_SUBCOMMAND, groups::create_consumer),
    row("xgroup|delconsumer", 5, WRITE, KEY_AFTER_SUBCOMMAND, groups::delete_consumer),
    row("xgroup|destroy", 4, WRITE, KEY_AFTER_SUBCOMMAND, groups::destroy),
    row("xgroup|help", 2, 0, Keys::None, help),
    row("xgroup|setid", -5, WRITE, KEY_AFTER_SUBCOMMAND, groups::set_id),
];

const XINFO: &[Command] = &[
    row("xinfo|consumers", 4, READ, KEY_AFTER_SUBCOMMAND, info::consumers),
    row("xinfo|groups", 3, READ, KEY_AFTER_SUBCOMMAND, info::groups),
    row("xinfo|help", 2, 0, Keys::None, help),
    row("xinfo|stream", -3, READ, KEY_AFTER_SUBCOMMAND, info::stream),
];

/// Opens the stream at `key` for a change to its groups. As in Redis, such a change sends no keyspace event
/// and does not affect `WATCH`, and the look-up counts as a read in the statistics.
fn edit_groups<'a>(engine: &'a mut Engine, key: &'a [u8]) -> Outcome<Option<Edit<'a, Stream>>> {
    engine.db().lookup_read(key);
    engine.db().edit(key, Event::Unannounced)
}

/// Checks that the stream exists and has the group, for a command that begins `key group`.
fn require_group<S: std::ops::Deref<Target = Stream>>(stream: Option<S>, args: Args) -> Outcome<S> {
    stream
        .filter(|stream| stream.groups.contains_key(args[2]))
        .ok_or_else(|| no_key_or_group(args[1], args[2], ""))
}

/// The error for a missing stream or group. `suffix` is appended to the message.
fn no_key_or_group(key: &[u8], group: &[u8], suffix: &str) -> Error {
    Error::quoting("NOGROUP No such key '", key, "' or consumer group '")
        .and_quoting(group, &format!("'{suffix}"))
}

/// The error for a subcommand whose arguments begin `key group`, when the stream has no such group.
fn no_group(args: Args) -> Error {
    Error::quoting("NOGROUP No such consumer group '", args[3], "' for key name '").and_quoting(args[2], "'")
}

fn reply_id(reply: &mut dyn Reply, id: StreamId) -> Outcome {
    reply.bulk(&id.format())
}

fn reply_entry(reply: &mut dyn Reply, (id, fields): (StreamId, Fields)) -> Outcome {
    reply.array(2)?;
    reply_id(reply, id)?;
    reply.bulks(fields)
}

fn reply_entries<'a>(
    reply: &mut dyn Reply,
    mut entries: impl Iterator<Item = (StreamId, Fields<'a>)> + Clone,
) -> Outcome {
    reply.array(entries.clone().count())?;
    entries.try_for_each(|entry| reply_entry(reply, entry))
}
