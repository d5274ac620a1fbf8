//! Commands on hashes.

use hashbrown::HashSet;

use super::flag::{DENY_OOM, FAST, READ, WRITE};
use super::scan::{self, Scan, Target};
use super::{Command, Growth, Keys, Role, row, sample};
use crate::engine::Engine;
use crate::engine::store::{Event, Hash};
use crate::resp::{Args, Error, LongDouble, Outcome, Reply, number};

/// Each row gives a command's name, arity, flags, key positions and handler. See [`Command`].
/// `Role::Field` tells the sandbox that the argument after the key is a field, which may be a lock's owner.
/// `grows` says how the command can add data, for enforcing the memory limit.
pub(super) const COMMANDS: &[Command] = &[
    row("hdel", -3, WRITE | FAST, Keys::ONE, hdel).with_role(Role::Field),
    row("hexists", 3, READ | FAST, Keys::ONE, |engine, args, reply| {
        reply.flag(field_value(engine, args)?.is_some())
    })
    .with_role(Role::Field),
    row("hget", 3, READ | FAST, Keys::ONE, |engine, args, reply| reply.optional(field_value(engine, args)?))
        .with_role(Role::Field),
    row("hgetall", 2, READ, Keys::ONE, hgetall),
    row("hgetdel", -5, WRITE | FAST, Keys::ONE, hgetdel),
    row("hincrby", 4, WRITE | DENY_OOM | FAST, Keys::ONE, hincrby)
        .with_role(Role::Field)
        .grows(Growth::IncrementsField),
    row("hincrbyfloat", 4, WRITE | DENY_OOM | FAST, Keys::ONE, hincrbyfloat).grows(Growth::SetsFields),
    row("hkeys", 2, READ, Keys::ONE, |engine, args, reply| {
        reply_fields_or_values(engine, args, |(field, _)| field, reply)
    }),
    row("hlen", 2, READ | FAST, Keys::ONE, hlen),
    row("hmget", -3, READ | FAST, Keys::ONE, hmget),
    row("hmset", -4, WRITE | DENY_OOM | FAST, Keys::ONE, |engine, args, reply| {
        hset(engine, args).and_then(|_| reply.ok())
    })
    .with_role(Role::Field)
    .grows(Growth::SetsFields),
    row("hrandfield", -2, READ, Keys::ONE, hrandfield),
    row("hscan", -3, READ, Keys::ONE, hscan),
    row("hset", -4, WRITE | DENY_OOM | FAST, Keys::ONE, |engine, args, reply| {
        reply.count(hset(engine, args)?)
    })
    .with_role(Role::Field)
    .grows(Growth::SetsFields),
    row("hsetnx", 4, WRITE | DENY_OOM | FAST, Keys::ONE, hsetnx)
        .with_role(Role::Field)
        .grows(Growth::SetsFields),
    row("hstrlen", 3, READ | FAST, Keys::ONE, hstrlen),
    row("hvals", 2, READ, Keys::ONE, |engine, args, reply| {
        reply_fields_or_values(engine, args, |(_, value)| value, reply)
    }),
];

/// Looks up the field of a request that begins `key field`.
#[inline]
fn field_value<'a>(engine: &'a mut Engine, args: Args) -> Outcome<Option<&'a [u8]>> {
    Ok(engine.db().lookup_read_as::<Hash>(args[1])?.and_then(|hash| hash.get(args[2])))
}

/// `HSET key field value...`. Returns how many fields are new.
fn hset(engine: &mut Engine, args: Args) -> Outcome<usize> {
    if !args.len().is_multiple_of(2) {
        return Err(Error::arity(if args.is(0, "hset") { "hset" } else { "hmset" }));
    }
    let mut hash = engine.db().edit_or_create::<Hash>(args[1], Event::HSet)?;
    Ok(args.pairs(2).filter(|(field, value)| hash.set(field, value)).count())
}

/// `HSETNX key field value`
fn hsetnx(engine: &mut Engine, args: Args, reply: &mut dyn Reply) -> Outcome {
    let mut hash = engine.db().edit_or_create::<Hash>(args[1], Event::HSet)?;
    reply.flag(hash.get(args[2]).is_none() && hash.set(args[2], args[3]))
}

/// `HDEL key field...`
fn hdel(engine: &mut Engine, args: Args, reply: &mut dyn Reply) -> Outcome {
    let hash = engine.db().edit::<Hash>(args[1], Event::HDel)?;
    reply.count(hash.map_or(0, |mut hash| args.rest(2).filter(|field| hash.remove(field)).count()))
}

/// `HGETDEL key FIELDS count field...`
fn hgetdel(engine: &mut Engine, args: Args, reply: &mut dyn Reply) -> Outcome {
    let mut hash = engine.db().edit::<Hash>(args[1], Event::HDel)?;
    if !args.is(2, "fields") {
        return Err(Error::new("ERR Mandatory argument FIELDS is missing or not at the right position"));
    }
    let count =
        args.integer_in(3, 1..=i64::MAX, Error::new("ERR Number of fields must be a positive integer"))?;
    let field_count = args.len() - 4;
    if count as usize != field_count {
        return Err(Error::new("ERR The `numfields` parameter must match the number of arguments"));
    }
    reply.array(field_count)?;
    // The reply is written first, so that no field is lost if the reply is too large. A field that is named
    // twice has a value only the first time.
    let mut named = HashSet::new();
    for field in args.rest(4) {
        reply.optional(hash.as_ref().and_then(|hash| hash.get(field)).filter(|_| named.insert(field)))?;
    }
    if let Some(hash) = &mut hash {
        for field in args.rest(4) {
            hash.remove(field);
        }
    }
    Ok(())
}

/// `HINCRBY key field increment`
fn hincrby(engine: &mut Engine, args: Args, reply: &mut dyn Reply) -> Outcome {
    let (key, field, increment) = (args[1], args[2], args.integer(3)?);
    let mut hash = engine.db().edit_or_create::<Hash>(key, Event::HIncrBy)?;
    let old = hash
        .get(field)
        .map_or(Some(0), number::parse_integer)
        .ok_or(Error::new("ERR hash value is not an integer"))?;
    let total = old.checked_add(increment).ok_or(Error::OVERFLOW)?;
    hash.set(field, itoa::Buffer::new().format(total).as_bytes());
    reply.integer(total)
}

/// `HINCRBYFLOAT key field increment`
fn hincrbyfloat(engine: &mut Engine, args: Args, reply: &mut dyn Reply) -> Outcome {
    let (key, field, increment) = (args[1], args[2], LongDouble::parse(args[3]).ok_or(Error::NOT_FLOAT)?);
    if !increment.is_finite() {
        return Err(Error::new("ERR value is NaN or Infinity"));
    }
    let mut hash = engine.db().edit_or_create::<Hash>(key, Event::HIncrByFloat)?;
    let old = hash.get(field).map_or(Some(LongDouble::ZERO), LongDouble::parse);
    let total = old
        .ok_or(Error::new("ERR hash value is not a float"))?
        .checked_add(increment)
        .ok_or(Error::NOT_FINITE)?;
    let total = total.format();
    hash.set(field, &total);
    reply.bulk(&total)
}

/// `HLEN key`
fn hlen(engine: &mut Engine, args: Args, reply: &mut dyn Reply) -> Outcome {
    reply.count(engine.db().lookup_read_as::<Hash>(args[1])?.map_or(0, Hash::len))
}

/// `HSTRLEN key field`
fn hstrlen(engine: &mut Engine, args: Args, reply: &mut dyn Reply) -> Outcome {
    reply.count(field_value(engine, args)?.map_or(0, <[u8]>::len))
}

/// `HMGET key field...`
fn hmget(engine: &mut Engine, args: Args, reply: &mut dyn Reply) -> Outcome {
    let hash = engine.db().lookup_read_as::<Hash>(args[1])?;
    reply.array(args.len() - 2)?;
    args.rest(2).try_for_each(|field| reply.optional(hash.and_then(|hash| hash.get(field))))
}

/// `HGETALL key`
fn hgetall(engine: &mut Engine, args: Args, reply: &mut dyn Reply) -> Outcome {
    let Some(hash) = engine.db().lookup_read_as::<Hash>(args[1])? else { return reply.map(0) };
    reply.map(hash.len())?;
    hash.iter().try_for_each(|(field, value)| reply.bulk(field).and_then(|()| reply.bulk(value)))
}

/// `HKEYS key`, `HVALS key`
fn reply_fields_or_values(
    engine: &mut Engine,
    args: Args,
    select: impl for<'a> Fn((&'a [u8], &'a [u8])) -> &'a [u8],
    reply: &mut dyn Reply,
) -> Outcome {
    let Some(hash) = engine.db().lookup_read_as::<Hash>(args[1])? else { return reply.array(0) };
    reply.array(hash.len())?;
    hash.iter().try_for_each(|pair| reply.bulk(select(pair)))
}

/// `HRANDFIELD key [count [WITHVALUES]]`
fn hrandfield(engine: &mut Engine, args: Args, reply: &mut dyn Reply) -> Outcome {
    if args.len() == 2 {
        let hash = engine.db().lookup_read_as::<Hash>(args[1])?;
        let pick = hash.map(|hash| hash.nth(fastrand::usize(..hash.len())));
        return reply.optional(pick.map(|(field, _)| field));
    }
    let (count, with_values) = sample::count_and_option(args, "withvalues")?;
    let Some(hash) = engine.db().lookup_read_as::<Hash>(args[1])? else { return reply.array(0) };
    let mut picks = sample::positions(hash.len(), count).map(|position| hash.nth(position));
    if !with_values {
        return reply.bulks(picks.map(|(field, _)| field));
    }
    reply.pairs(picks.len())?;
    picks.try_for_each(|(field, value)| {
        reply.pair()?;
        reply.bulk(field)?;
        reply.bulk(value)
    })
}

/// `HSCAN key cursor [MATCH pattern] [COUNT count] [NOVALUES]`
fn hscan(engine: &mut Engine, args: Args, reply: &mut dyn Reply) -> Outcome {
    let scan = Scan::starting_at(args[2])?;
    let Some(hash) = engine.db().lookup_read_as::<Hash>(args[1])? else {
        return scan::reply_empty_page(reply);
    };
    let first_option = 3;
    let scan = scan.with_options(args, first_option, Target::Hash)?;
    let page = scan.collection_page(hash.len());
    let found = hash.range(page.clone()).filter(|(field, _)| scan.matches(field));
    let items_per_field = if scan.no_values { 1 } else { 2 };
    let items: Vec<_> =
        found.flat_map(|(field, value)| [field, value].into_iter().take(items_per_field)).collect();
    // `page` is a range of positions in the hash. A scan runs from the last position to the first, so the
    // next page ends where this page starts.
    let next_cursor = page.start;
    scan.reply(reply, next_cursor, &items)
}
