//! Commands that pop items off lists or move them between lists, and their blocking forms.
//!
//! A blocking command that finds no list calls `block_to_pop`, which makes the connection wait and runs the
//! request again once one of its keys holds a list.

use super::flag::{BLOCKING, DENY_OOM, FAST, WRITE};
use super::lists::push_event;
use super::parse::{self, MultiPop};
use super::{Command, Keys, row};
use crate::engine::Engine;
use crate::engine::blocking::Collection;
use crate::engine::store::{Edit, End, Event, List};
use crate::resp::{Args, Error, Outcome, Reply};

/// The words with which a request names the two ends of a list.
const END_NAMES: [&str; 2] = ["left", "right"];

/// Each row gives a command's name, arity, flags, key positions and handler. See [`Command`].
pub(super) const COMMANDS: &[Command] = &[
    row("blmove", 6, WRITE | DENY_OOM | BLOCKING, Keys::TWO, |engine, args, reply| {
        blmove(engine, args, parse_ends(args)?, reply)
    }),
    row("blmpop", -5, WRITE | BLOCKING, Keys::Counted(2), blmpop),
    row("blpop", -3, WRITE | BLOCKING, Keys::ALL_BUT_LAST, |engine, args, reply| {
        bpop(engine, args, End::Left, reply)
    }),
    row("brpop", -3, WRITE | BLOCKING, Keys::ALL_BUT_LAST, |engine, args, reply| {
        bpop(engine, args, End::Right, reply)
    }),
    row("brpoplpush", 4, WRITE | DENY_OOM | BLOCKING, Keys::TWO, |engine, args, reply| {
        blmove(engine, args, RIGHT_TO_LEFT, reply)
    }),
    row("lmove", 5, WRITE | DENY_OOM, Keys::TWO, |engine, args, reply| {
        lmove(engine, args, parse_ends(args)?, reply)
    }),
    row("lmpop", -4, WRITE, Keys::Counted(1), lmpop),
    row("lpop", -2, WRITE | FAST, Keys::ONE, |engine, args, reply| pop(engine, args, End::Left, reply)),
    row("rpop", -2, WRITE | FAST, Keys::ONE, |engine, args, reply| pop(engine, args, End::Right, reply)),
    row("rpoplpush", 3, WRITE | DENY_OOM, Keys::TWO, |engine, args, reply| {
        lmove(engine, args, RIGHT_TO_LEFT, reply)
    }),
];

/// The end of the source that a move takes from, and the end of the destination that it adds to.
#[derive(Clone, Copy)]
struct MoveEnds {
    from: End,
    to: End,
}

const RIGHT_TO_LEFT: MoveEnds = MoveEnds { from: End::Right, to: End::Left };

/// Parses `from` and `to` in `LMOVE source destination from to`, or in `BLMOVE`.
fn parse_ends(args: Args) -> Outcome<MoveEnds> {
    Ok(MoveEnds { from: parse::end(args, 3, END_NAMES)?, to: parse::end(args, 4, END_NAMES)? })
}

/// Opens the list at `key`, if there is one, so that a change to it raises the keyspace event `lpop` or
/// `rpop`.
fn edit_for_pop<'a>(engine: &'a mut Engine, key: &'a [u8], end: End) -> Outcome<Option<Edit<'a, List>>> {
    engine.db().edit(key, if end == End::Left { Event::LPop } else { Event::RPop })
}

/// Pops and replies with one item or, given a count, an array of items. The reply is written first, so that
/// no item is lost if the reply is too large.
fn pop_and_reply(mut list: Edit<List>, end: End, count: Option<usize>, reply: &mut dyn Reply) -> Outcome {
    let taken = count.unwrap_or(1).min(list.len());
    match (count, end) {
        (None, _) => reply.optional(list.end(end).map(|item| &**item))?,
        (Some(_), End::Left) => reply.bulks(list.iter().take(taken))?,
        (Some(_), End::Right) => reply.bulks(list.iter().rev().take(taken))?,
    }
    if taken > 0 {
        list.pop(end, taken);
    }
    Ok(())
}

/// Pops from the first of `keys` that exists, and replies with that key and what was popped. Returns false,
/// without replying, if none exists.
fn pop_from_first_key(
    engine: &mut Engine,
    keys: &[&[u8]],
    end: End,
    count: Option<usize>,
    reply: &mut dyn Reply,
) -> Outcome<bool> {
    for key in keys {
        if let Some(list) = edit_for_pop(engine, key, end)? {
            reply.array(2)?;
            reply.bulk(key)?;
            return pop_and_reply(list, end, count, reply).map(|()| true);
        }
    }
    Ok(false)
}

/// `LPOP key [count]`, `RPOP key [count]`
fn pop(engine: &mut Engine, args: Args, end: End, reply: &mut dyn Reply) -> Outcome {
    if args.len() > 3 {
        return Err(Error::arity(if end == End::Left { "lpop" } else { "rpop" }));
    }
    let count = parse::optional_count(args, parse::count)?;
    match edit_for_pop(engine, args[1], end)? {
        Some(list) => pop_and_reply(list, end, count, reply),
        None if count.is_some() => reply.null_array(),
        None => reply.null(),
    }
}

/// `BLPOP key... timeout`, `BRPOP key... timeout`
fn bpop(engine: &mut Engine, args: Args, end: End, reply: &mut dyn Reply) -> Outcome {
    let (keys, deadline_ms) = (&args[1..args.len() - 1], engine.deadline_from_seconds(args, args.len() - 1)?);
    if pop_from_first_key(engine, keys, end, None, reply)? {
        return Ok(());
    }
    engine.block_to_pop(args, keys, Collection::List, deadline_ms, reply)
}

/// `LMPOP numkeys key... LEFT | RIGHT [COUNT count]`
fn lmpop(engine: &mut Engine, args: Args, reply: &mut dyn Reply) -> Outcome {
    let numkeys_at = 1;
    let MultiPop { keys, end, count } = parse::multi_pop(args, numkeys_at, END_NAMES)?;
    if pop_from_first_key(engine, keys, end, Some(count), reply)? { Ok(()) } else { reply.null_array() }
}

/// `BLMPOP timeout numkeys key... LEFT | RIGHT [COUNT count]`
fn blmpop(engine: &mut Engine, args: Args, reply: &mut dyn Reply) -> Outcome {
    let (timeout_at, numkeys_at) = (1, 2);
    let MultiPop { keys, end, count } = parse::multi_pop(args, numkeys_at, END_NAMES)?;
    let deadline_ms = engine.deadline_from_seconds(args, timeout_at)?;
    if pop_from_first_key(engine, keys, end, Some(count), reply)? {
        return Ok(());
    }
    engine.block_to_pop(args, keys, Collection::List, deadline_ms, reply)
}

/// `LMOVE source destination from to`, `RPOPLPUSH source destination`
fn lmove(engine: &mut Engine, args: Args, MoveEnds { from, to }: MoveEnds, reply: &mut dyn Reply) -> Outcome {
    // `lookup_write_as` only reads the key. Like Redis's `lookupKeyWrite`, it counts as neither a hit nor a
    // miss in the statistics.
    let Some(item) = engine.db().lookup_write_as::<List>(args[1])?.and_then(|list| list.end(from)).cloned()
    else {
        return reply.null();
    };
    // Pushing first keeps the key, and its TTL, when a list of one item is rotated.
    engine.db().edit_or_create::<List>(args[2], push_event(to))?.push(to, &item);
    if let Some(mut source) = edit_for_pop(engine, args[1], from)? {
        source.pop(from, 1);
    }
    reply.bulk(&item)
}

/// `BLMOVE source destination from to timeout`, `BRPOPLPUSH source destination timeout`
fn blmove(engine: &mut Engine, args: Args, ends: MoveEnds, reply: &mut dyn Reply) -> Outcome {
    let deadline_ms = engine.deadline_from_seconds(args, args.len() - 1)?;
    // A command inside a transaction or script never blocks.
    if engine.current.in_exec_or_script || engine.db().lookup_write(args[1]).is_some() {
        return lmove(engine, args, ends, reply);
    }
    engine.block_to_pop(args, &args[1..2], Collection::List, deadline_ms, reply)
}
