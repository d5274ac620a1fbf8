//! Commands that pop the lowest or highest members off sorted sets, and their blocking forms. `End::Left` is
//! the end with the lowest scores.
//!
//! A blocking command that finds no sorted set calls `block_to_pop`, which makes the connection wait and runs
//! the request again once one of its keys holds a sorted set.

use super::flag::{BLOCKING, FAST, WRITE};
use super::parse::{self, MultiPop};
use super::{Command, Keys, row};
use crate::engine::Engine;
use crate::engine::blocking::Collection;
use crate::engine::store::{End, Event, SortedSet};
use crate::resp::{Args, Outcome, Protocol, Reply};

/// The words with which a request selects `End::Left` and `End::Right`.
const END_NAMES: [&str; 2] = ["min", "max"];

/// Each row gives a command's name, arity, flags, key positions and handler. See [`Command`].
pub(super) const COMMANDS: &[Command] = &[
    row("bzmpop", -5, WRITE | BLOCKING, Keys::Counted(2), bzmpop),
    row("bzpopmax", -3, WRITE | BLOCKING | FAST, Keys::ALL_BUT_LAST, |engine, args, reply| {
        bzpop(engine, args, End::Right, reply)
    }),
    row("bzpopmin", -3, WRITE | BLOCKING | FAST, Keys::ALL_BUT_LAST, |engine, args, reply| {
        bzpop(engine, args, End::Left, reply)
    }),
    row("zmpop", -4, WRITE, Keys::Counted(1), zmpop),
    row("zpopmax", -2, WRITE | FAST, Keys::ONE, |engine, args, reply| zpop(engine, args, End::Right, reply)),
    row("zpopmin", -2, WRITE | FAST, Keys::ONE, |engine, args, reply| zpop(engine, args, End::Left, reply)),
];

/// The shape of a reply.
#[derive(Clone, Copy)]
enum Shape {
    /// `[member, score, ...]`
    Flat,
    /// `[[member, score], ...]`
    Pairs,
    /// `[key, member, score]`
    KeyAndMember,
    /// `[key, [[member, score], ...]]`
    KeyAndPairs,
}

impl Shape {
    /// Writes the part of the reply that comes before the first of `count` members.
    fn begin(self, key: &[u8], count: usize, reply: &mut dyn Reply) -> Outcome {
        match self {
            Shape::Flat => reply.array(count * 2),
            Shape::Pairs => reply.array(count),
            Shape::KeyAndMember => {
                reply.array(3)?;
                reply.bulk(key)
            }
            Shape::KeyAndPairs => {
                reply.array(2)?;
                reply.bulk(key)?;
                reply.array(count)
            }
        }
    }
}

/// Pops from the first of `keys` that exists, and replies. Returns false, without replying, if none exists.
fn pop_from_first_key(
    engine: &mut Engine,
    keys: &[&[u8]],
    end: End,
    count: usize,
    shape: Shape,
    reply: &mut dyn Reply,
) -> Outcome<bool> {
    let event = if end == End::Left { Event::ZPopMin } else { Event::ZPopMax };
    for key in keys {
        let Some(mut set) = engine.db().edit::<SortedSet>(key, event)? else { continue };
        let taken = count.min(set.len());
        let ranks = if end == End::Left { 0..taken } else { set.len() - taken..set.len() };
        shape.begin(key, taken, reply)?;
        let write = |(member, score)| {
            if matches!(shape, Shape::Pairs | Shape::KeyAndPairs) {
                reply.array(2)?;
            }
            reply.bulk(member)?;
            reply.double(score)
        };
        match end {
            End::Left => set.range(ranks.clone()).try_for_each(write)?,
            End::Right => set.range(ranks.clone()).rev().try_for_each(write)?,
        }
        set.remove_ranks(ranks);
        return Ok(true);
    }
    Ok(false)
}

/// `ZPOPMIN key [count]`, `ZPOPMAX key [count]`
fn zpop(engine: &mut Engine, args: Args, end: End, reply: &mut dyn Reply) -> Outcome {
    let count = parse::optional_count(args, parse::count)?;
    let shape =
        if count.is_some() && reply.protocol() == Protocol::Resp3 { Shape::Pairs } else { Shape::Flat };
    if pop_from_first_key(engine, &args[1..2], end, count.unwrap_or(1), shape, reply)? {
        Ok(())
    } else {
        reply.array(0)
    }
}

/// `BZPOPMIN key... timeout`, `BZPOPMAX key... timeout`
fn bzpop(engine: &mut Engine, args: Args, end: End, reply: &mut dyn Reply) -> Outcome {
    let (timeout_index, count) = (args.len() - 1, 1);
    let (keys, deadline_ms) = (&args[1..timeout_index], engine.deadline_from_seconds(args, timeout_index)?);
    if pop_from_first_key(engine, keys, end, count, Shape::KeyAndMember, reply)? {
        return Ok(());
    }
    engine.block_to_pop(args, keys, Collection::SortedSet, deadline_ms, reply)
}

/// `ZMPOP numkeys key... MIN | MAX [COUNT count]`
fn zmpop(engine: &mut Engine, args: Args, reply: &mut dyn Reply) -> Outcome {
    let numkeys_index = 1;
    let MultiPop { keys, end, count } = parse::multi_pop(args, numkeys_index, END_NAMES)?;
    if pop_from_first_key(engine, keys, end, count, Shape::KeyAndPairs, reply)? {
        Ok(())
    } else {
        reply.null_array()
    }
}

/// `BZMPOP timeout numkeys key... MIN | MAX [COUNT count]`
fn bzmpop(engine: &mut Engine, args: Args, reply: &mut dyn Reply) -> Outcome {
    let (timeout_index, numkeys_index) = (1, 2);
    let MultiPop { keys, end, count } = parse::multi_pop(args, numkeys_index, END_NAMES)?;
    let deadline_ms = engine.deadline_from_seconds(args, timeout_index)?;
    if pop_from_first_key(engine, keys, end, count, Shape::KeyAndPairs, reply)? {
        return Ok(());
    }
    engine.block_to_pop(args, keys, Collection::SortedSet, deadline_ms, reply)
}
