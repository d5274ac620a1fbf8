//! Commands that add to, read and edit lists. The commands that pop or move items are in `list_pops`.

use super::flag::{DENY_OOM, FAST, READ, WRITE};
use super::{Command, Keys, parse, row};
use crate::engine::Engine;
use crate::engine::store::{End, Event, List};
use crate::resp::{Args, Error, Outcome, Reply};

const PUSH_FLAGS: u32 = WRITE | DENY_OOM | FAST;

/// Each row gives a command's name, arity, flags, key positions and handler. See [`Command`].
pub(super) const COMMANDS: &[Command] = &[
    row("lindex", 3, READ, Keys::ONE, lindex),
    row("linsert", 5, WRITE | DENY_OOM, Keys::ONE, linsert),
    row("llen", 2, READ | FAST, Keys::ONE, llen),
    row("lpos", -3, READ, Keys::ONE, lpos),
    row("lpush", -3, PUSH_FLAGS, Keys::ONE, |engine, args, reply| {
        push(engine, args, End::Left, IfMissing::Create, reply)
    }),
    row("lpushx", -3, PUSH_FLAGS, Keys::ONE, |engine, args, reply| {
        push(engine, args, End::Left, IfMissing::Skip, reply)
    }),
    row("lrange", 4, READ, Keys::ONE, lrange),
    row("lrem", 4, WRITE, Keys::ONE, lrem),
    row("lset", 4, WRITE | DENY_OOM, Keys::ONE, lset),
    row("ltrim", 4, WRITE, Keys::ONE, ltrim),
    row("rpush", -3, PUSH_FLAGS, Keys::ONE, |engine, args, reply| {
        push(engine, args, End::Right, IfMissing::Create, reply)
    }),
    row("rpushx", -3, PUSH_FLAGS, Keys::ONE, |engine, args, reply| {
        push(engine, args, End::Right, IfMissing::Skip, reply)
    }),
];

/// What a push does if the list does not exist.
#[derive(Clone, Copy, PartialEq, Eq)]
enum IfMissing {
    Create,
    Skip,
}

/// The keyspace event of a push to this end.
pub(super) fn push_event(end: End) -> Event {
    if end == End::Left { Event::LPush } else { Event::RPush }
}

/// `LPUSH key item...` and `RPUSH`, and `LPUSHX` and `RPUSHX`, which push only to an existing list.
fn push(engine: &mut Engine, args: Args, end: End, if_missing: IfMissing, reply: &mut dyn Reply) -> Outcome {
    let mut list = engine.db().edit_or_create::<List>(args[1], push_event(end))?;
    if if_missing == IfMissing::Create || !list.is_new() {
        args.rest(2).for_each(|item| list.push(end, item));
    }
    reply.count(list.len())
}

/// `LLEN key`
fn llen(engine: &mut Engine, args: Args, reply: &mut dyn Reply) -> Outcome {
    reply.count(engine.db().lookup_read_as::<List>(args[1])?.map_or(0, |list| list.len()))
}

/// The position of an item, where a negative `index` counts from the end.
fn position(index: i64, list: &List) -> Option<usize> {
    usize::try_from(if index < 0 { index + list.len() as i64 } else { index })
        .ok()
        .filter(|&index| index < list.len())
}

/// `LINDEX key index`
fn lindex(engine: &mut Engine, args: Args, reply: &mut dyn Reply) -> Outcome {
    let Some(list) = engine.db().lookup_read_as::<List>(args[1])? else { return reply.null() };
    reply.optional(position(args.integer(2)?, list).map(|index| &*list[index]))
}

/// `LSET key index item`
fn lset(engine: &mut Engine, args: Args, reply: &mut dyn Reply) -> Outcome {
    let mut list = engine.db().edit::<List>(args[1], Event::LSet)?.ok_or(Error::NO_SUCH_KEY)?;
    list.set(position(args.integer(2)?, &list).ok_or(Error::new("ERR index out of range"))?, args[3]);
    reply.ok()
}

/// `LINSERT key BEFORE | AFTER pivot item`
fn linsert(engine: &mut Engine, args: Args, reply: &mut dyn Reply) -> Outcome {
    // `BEFORE` is parsed as `End::Left`, and `AFTER` as `End::Right`.
    let side = parse::end(args, 2, ["before", "after"])?;
    let Some(mut list) = engine.db().edit::<List>(args[1], Event::LInsert)? else { return reply.integer(0) };
    let Some(pivot) = list.iter().position(|item| **item == *args[3]) else { return reply.integer(-1) };
    list.insert(pivot + usize::from(side == End::Right), args[4]);
    reply.count(list.len())
}

/// `LRANGE key start stop`
fn lrange(engine: &mut Engine, args: Args, reply: &mut dyn Reply) -> Outcome {
    let (start, stop) = (args.integer(2)?, args.integer(3)?);
    let Some(list) = engine.db().lookup_read_as::<List>(args[1])? else { return reply.array(0) };
    reply.bulks(list.range(parse::positions(start, stop, list.len())))
}

/// `LTRIM key start stop`
fn ltrim(engine: &mut Engine, args: Args, reply: &mut dyn Reply) -> Outcome {
    let (start, stop) = (args.integer(2)?, args.integer(3)?);
    if let Some(mut list) = engine.db().edit::<List>(args[1], Event::LTrim)? {
        list.keep(parse::positions(start, stop, list.len()));
    }
    reply.ok()
}

/// `LREM key count item`
fn lrem(engine: &mut Engine, args: Args, reply: &mut dyn Reply) -> Outcome {
    let count = parse::negatable_integer(args, 2)?;
    let from = if count < 0 { End::Right } else { End::Left };
    let max_removed = if count == 0 { usize::MAX } else { count.unsigned_abs() as usize };
    reply.count(
        engine
            .db()
            .edit::<List>(args[1], Event::LRem)?
            .map_or(0, |mut list| list.remove(args[3], from, max_removed)),
    )
}

/// `LPOS key item [RANK rank] [COUNT count] [MAXLEN len]`
fn lpos(engine: &mut Engine, args: Args, reply: &mut dyn Reply) -> Outcome {
    // `parse::limit` turns a `COUNT` or `MAXLEN` of 0 into `usize::MAX`, since 0 means no limit.
    let (mut rank, mut count, mut max_compared) = (1, None, usize::MAX);
    for at in (3..args.len()).step_by(2) {
        if at + 1 == args.len() {
            return Err(Error::SYNTAX);
        } else if args.is(at, "rank") {
            rank = parse::negatable_integer(args, at + 1)?;
        } else if args.is(at, "count") {
            count = Some(parse::limit(args, at + 1, "ERR COUNT can't be negative")?);
        } else if args.is(at, "maxlen") {
            max_compared = parse::limit(args, at + 1, "ERR MAXLEN can't be negative")?;
        } else {
            return Err(Error::SYNTAX);
        }
        if rank == 0 {
            return Err(Error::new(
                "ERR RANK can't be zero: use 1 to start from the first match, 2 from the second ... \
                 or use negative to start from the end of the list",
            ));
        }
    }
    let found: Vec<_> = engine.db().lookup_read_as::<List>(args[1])?.map_or(Vec::new(), |list| {
        let indices =
            (0..list.len().min(max_compared)).map(|step| if rank < 0 { list.len() - 1 - step } else { step });
        let matching = indices.filter(|&index| *list[index] == *args[2]);
        matching.skip(rank.unsigned_abs() as usize - 1).take(count.unwrap_or(1)).collect()
    });
    match count {
        Some(_) => reply.array(found.len())?,
        None if found.is_empty() => reply.null()?,
        None => {}
    }
    found.into_iter().try_for_each(|index| reply.count(index))
}
