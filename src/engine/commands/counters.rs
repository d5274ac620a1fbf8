//! Commands that treat a string as a number and add to it: `INCR` and its relatives.

use super::flag::{DENY_OOM, FAST, WRITE};
use super::{Command, Growth, Keys, bounded_counter, row};
use crate::engine::Engine;
use crate::engine::store::{Blob, Event};
use crate::resp::{Args, Error, LongDouble, Outcome, Reply, number};

const COUNTER_FLAGS: u32 = WRITE | DENY_OOM | FAST;

/// Each row gives a command's name, arity, flags, key positions and handler. See [`Command`].
/// `grows` says how the command can add data, for enforcing the memory limit.
pub(super) const COMMANDS: &[Command] = &[
    row("decr", 2, COUNTER_FLAGS, Keys::ONE, |engine, args, reply| add(engine, args[1], -1, reply))
        .grows(Growth::OnlyByCreating),
    row("decrby", 3, COUNTER_FLAGS, Keys::ONE, decrby).grows(Growth::OnlyByCreating),
    row("incr", 2, COUNTER_FLAGS, Keys::ONE, |engine, args, reply| add(engine, args[1], 1, reply))
        .grows(Growth::OnlyByCreating),
    row("incrby", 3, COUNTER_FLAGS, Keys::ONE, incrby).grows(Growth::OnlyByCreating),
    row("incrbyfloat", 3, COUNTER_FLAGS, Keys::ONE, incrbyfloat).grows(Growth::OnlyByCreating),
    row("increx", -2, COUNTER_FLAGS, Keys::ONE, bounded_counter::increx).grows(Growth::OnlyByCreating),
];

/// `INCRBY key increment`
fn incrby(engine: &mut Engine, args: Args, reply: &mut dyn Reply) -> Outcome {
    add(engine, args[1], args.integer(2)?, reply)
}

/// `DECRBY key decrement`
fn decrby(engine: &mut Engine, args: Args, reply: &mut dyn Reply) -> Outcome {
    add(
        engine,
        args[1],
        args.integer(2)?.checked_neg().ok_or(Error::new("ERR decrement would overflow"))?,
        reply,
    )
}

fn add(engine: &mut Engine, key: &[u8], increment: i64, reply: &mut dyn Reply) -> Outcome {
    // Redisson issues a fencing token by incrementing a counter key. For such a key the server may add more
    // than `increment`, so that tokens keep increasing even after the key has been lost.
    if increment > 0 && engine.tokens.is_counter(key) {
        let last = engine.db().lookup_write_as::<Blob>(key)?;
        let last = last.map(|digits| number::parse_integer(digits).ok_or(Error::NOT_INTEGER)).transpose()?;
        return reply.integer(engine.tokens.advance(
            &mut engine.store,
            engine.current.db,
            key,
            last,
            increment,
        )?);
    }
    let mut counter = engine.db().edit_or_create::<Blob>(key, Event::IncrBy)?;
    let old = if counter.is_new() { 0 } else { number::parse_integer(&counter).ok_or(Error::NOT_INTEGER)? };
    let total = old.checked_add(increment).ok_or(Error::OVERFLOW)?;
    counter.assign(&number::format_integer(total));
    reply.integer(total)
}

/// `INCRBYFLOAT key increment`
fn incrbyfloat(engine: &mut Engine, args: Args, reply: &mut dyn Reply) -> Outcome {
    let mut counter = engine.db().edit_or_create::<Blob>(args[1], Event::IncrByFloat)?;
    let old = if counter.is_new() {
        LongDouble::ZERO
    } else {
        LongDouble::parse(&counter).ok_or(Error::NOT_FLOAT)?
    };
    let total = old
        .checked_add(LongDouble::parse(args[2]).ok_or(Error::NOT_FLOAT)?)
        .ok_or(Error::NOT_FINITE)?
        .format();
    counter.assign(&total);
    reply.bulk(&total)
}
