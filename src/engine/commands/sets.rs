//! Commands on a single set, and `SMOVE`. Unions, intersections and differences are in `set_algebra`.
//!
//! A set is stored as a hash whose values are empty. So `nth` and `range` give pairs, in which the first
//! element is the member.

use super::flag::{DENY_OOM, FAST, READ, WRITE};
use super::scan::{self, Scan, Target};
use super::{Command, Keys, parse, row, sample};
use crate::engine::Engine;
use crate::engine::store::{Blob, Event, Set};
use crate::resp::{Args, Outcome, Reply};

/// Each row gives a command's name, arity, flags, key positions and handler. See [`Command`].
pub(super) const COMMANDS: &[Command] = &[
    row("sadd", -3, WRITE | DENY_OOM | FAST, Keys::ONE, sadd),
    row("scard", 2, READ | FAST, Keys::ONE, scard),
    row("sismember", 3, READ | FAST, Keys::ONE, sismember),
    row("smembers", 2, READ, Keys::ONE, smembers),
    row("smismember", -3, READ | FAST, Keys::ONE, smismember),
    row("smove", 4, WRITE | FAST, Keys::TWO, smove),
    row("spop", -2, WRITE | FAST, Keys::ONE, spop),
    row("srandmember", -2, READ, Keys::ONE, srandmember),
    row("srem", -3, WRITE | FAST, Keys::ONE, srem),
    row("sscan", -3, READ, Keys::ONE, sscan),
];

/// `SADD key member...`
fn sadd(engine: &mut Engine, args: Args, reply: &mut dyn Reply) -> Outcome {
    let mut set = engine.db().edit_or_create::<Set>(args[1], Event::SAdd)?;
    reply.count(args.rest(2).filter(|member| set.add(member)).count())
}

/// `SREM key member...`
fn srem(engine: &mut Engine, args: Args, reply: &mut dyn Reply) -> Outcome {
    let set = engine.db().edit::<Set>(args[1], Event::SRem)?;
    reply.count(set.map_or(0, |mut set| args.rest(2).filter(|member| set.remove(member)).count()))
}

/// `SCARD key`
fn scard(engine: &mut Engine, args: Args, reply: &mut dyn Reply) -> Outcome {
    reply.count(engine.db().lookup_read_as::<Set>(args[1])?.map_or(0, |set| set.len()))
}

/// `SISMEMBER key member`
fn sismember(engine: &mut Engine, args: Args, reply: &mut dyn Reply) -> Outcome {
    reply.flag(engine.db().lookup_read_as::<Set>(args[1])?.is_some_and(|set| set.contains(args[2])))
}

/// `SMISMEMBER key member...`
fn smismember(engine: &mut Engine, args: Args, reply: &mut dyn Reply) -> Outcome {
    let set = engine.db().lookup_read_as::<Set>(args[1])?;
    reply.array(args.len() - 2)?;
    args.rest(2).try_for_each(|member| reply.flag(set.is_some_and(|set| set.contains(member))))
}

/// `SMEMBERS key`
fn smembers(engine: &mut Engine, args: Args, reply: &mut dyn Reply) -> Outcome {
    let Some(set) = engine.db().lookup_read_as::<Set>(args[1])? else { return reply.set(0) };
    reply.set(set.len())?;
    set.members().try_for_each(|member| reply.bulk(member))
}

/// `SMOVE source destination member`
fn smove(engine: &mut Engine, args: Args, reply: &mut dyn Reply) -> Outcome {
    let (from, to, member) = (args[1], args[2], args[3]);
    let Some(present) = engine.db().lookup_write_as::<Set>(from)?.map(|set| set.contains(member)) else {
        return reply.flag(false);
    };
    // Fail before changing anything if the destination has the wrong type.
    engine.db().lookup_write_as::<Set>(to)?;
    if present && from != to {
        engine.db().edit_or_create::<Set>(from, Event::SRem)?.remove(member);
        engine.db().edit_or_create::<Set>(to, Event::SAdd)?.add(member);
    }
    reply.flag(present)
}

/// `SPOP key [count]`
fn spop(engine: &mut Engine, args: Args, reply: &mut dyn Reply) -> Outcome {
    let count = parse::optional_count(args, parse::count)?;
    let Some(mut set) = engine.db().edit::<Set>(args[1], Event::SPop)? else {
        return if count.is_some() { reply.set(0) } else { reply.null() };
    };
    let picks: Vec<Blob> = sample::positions(set.len(), count.unwrap_or(1) as i64)
        .map(|position| set.nth(position).0.into())
        .collect();
    if count.is_some() {
        reply.set(picks.len())?;
    }
    picks.iter().try_for_each(|member| reply.bulk(member))?;
    for member in picks {
        set.remove(&member);
    }
    Ok(())
}

/// `SRANDMEMBER key [count]`
fn srandmember(engine: &mut Engine, args: Args, reply: &mut dyn Reply) -> Outcome {
    match (
        parse::optional_count(args, parse::negatable_integer)?,
        engine.db().lookup_read_as::<Set>(args[1])?,
    ) {
        (None, set) => reply.optional(set.map(|set| set.nth(fastrand::usize(..set.len())).0)),
        (Some(count), Some(set)) => {
            reply.bulks(sample::positions(set.len(), count).map(|position| set.nth(position).0))
        }
        (Some(_), None) => reply.array(0),
    }
}

/// `SSCAN key cursor [MATCH pattern] [COUNT count]`
fn sscan(engine: &mut Engine, args: Args, reply: &mut dyn Reply) -> Outcome {
    let scan = Scan::starting_at(args[2])?;
    let Some(set) = engine.db().lookup_read_as::<Set>(args[1])? else { return scan::reply_empty_page(reply) };
    let first_option_index = 3;
    // `Target::Other` allows only the options `MATCH` and `COUNT`.
    let scan = scan.with_options(args, first_option_index, Target::Other)?;
    let page = scan.collection_page(set.len());
    let members = set.range(page.clone()).map(|(member, _)| member);
    // A scan moves from the last position to the first.
    let next_cursor = page.start;
    scan.reply(reply, next_cursor, &members.filter(|member| scan.matches(member)).collect::<Vec<_>>())
}
