//! Strings and counters.

use super::expiry::TimeUnit;
use super::flag::{DENY_OOM, FAST, READ, WRITE};
use super::{Command, Keys, row};
use crate::engine::Engine;
use crate::engine::store::{Blob, Entry, Event, Kind, Value};
use crate::resp::{Args, Error, LongDouble, MAX_BULK_BYTES, Outcome, Reply, number};

const PAIRS: Keys = Keys::Range { first: 1, last: -1, step: 2 };

pub(super) const COMMANDS: &[Command] = &[
    row("append", 3, WRITE | DENY_OOM | FAST, Keys::ONE, append),
    row("decr", 2, WRITE | DENY_OOM | FAST, Keys::ONE, |engine, args, reply| add(engine, args[1], -1, reply)),
    row("decrby", 3, WRITE | DENY_OOM | FAST, Keys::ONE, decrby),
    row("delex", -2, WRITE | FAST, Keys::ONE, delex),
    row("get", 2, READ | FAST, Keys::ONE, get),
    row("getdel", 2, WRITE | FAST, Keys::ONE, getdel),
    row("getex", -2, WRITE | FAST, Keys::ONE, getex),
    row("getrange", 4, READ, Keys::ONE, getrange),
    row("getset", 3, WRITE | DENY_OOM | FAST, Keys::ONE, getset),
    row("incr", 2, WRITE | DENY_OOM | FAST, Keys::ONE, |engine, args, reply| add(engine, args[1], 1, reply)),
    row("incrby", 3, WRITE | DENY_OOM | FAST, Keys::ONE, incrby),
    row("incrbyfloat", 3, WRITE | DENY_OOM | FAST, Keys::ONE, incrbyfloat),
    row("mget", -2, READ | FAST, Keys::ALL, mget),
    row("mset", -3, WRITE | DENY_OOM, PAIRS, mset),
    row("msetnx", -3, WRITE | DENY_OOM, PAIRS, msetnx),
    row("psetex", 4, WRITE | DENY_OOM, Keys::ONE, |engine, args, reply| {
        setex(engine, args, TimeUnit::PX, reply)
    }),
    row("set", -3, WRITE | DENY_OOM, Keys::ONE, set),
    row("setex", 4, WRITE | DENY_OOM, Keys::ONE, |engine, args, reply| {
        setex(engine, args, TimeUnit::EX, reply)
    }),
    row("setnx", 3, WRITE | DENY_OOM | FAST, Keys::ONE, setnx),
    row("setrange", 4, WRITE | DENY_OOM, Keys::ONE, setrange),
    row("strlen", 2, READ | FAST, Keys::ONE, strlen),
    row("substr", 4, READ, Keys::ONE, getrange),
];

#[derive(Clone, Copy, PartialEq)]
enum Condition<'a> {
    Absent,
    Present,
    Equal(&'a [u8]),
    Different(&'a [u8]),
}

#[derive(Clone, Copy, PartialEq)]
enum Lifetime {
    /// `KEEPTTL`
    Keep,
    /// `PERSIST`
    Endless,
    /// The unit, and the index of the amount.
    Limited(TimeUnit, usize),
}

/// The options of `SET`, or those that `GETEX` shares.
#[derive(Default)]
struct Options<'a> {
    condition: Option<Condition<'a>>,
    lifetime: Option<Lifetime>,
    get: bool,
}

impl<'a> Options<'a> {
    fn parse(args: Args<'a>, is_set: bool) -> Outcome<Options<'a>> {
        let mut options = Options::default();
        let mut at = if is_set { 3 } else { 2 };
        while at < args.len() {
            match (TimeUnit::named(args[at]), args.get(at + 1)) {
                (Some(unit), Some(_)) => {
                    at += 1;
                    options.live(Lifetime::Limited(unit, at))?;
                }
                _ if !is_set && args.is(at, "persist") => options.live(Lifetime::Endless)?,
                _ if !is_set => return Err(Error::SYNTAX),
                _ if args.is(at, "nx") => options.require(Condition::Absent)?,
                _ if args.is(at, "xx") => options.require(Condition::Present)?,
                _ if args.is(at, "get") => options.get = true,
                _ if args.is(at, "keepttl") => options.live(Lifetime::Keep)?,
                _ => {
                    options.require(comparison(args, at).ok_or(Error::SYNTAX)?)?;
                    at += 1;
                }
            }
            at += 1;
        }
        Ok(options)
    }

    /// An option may be repeated, but not mixed with another of its group.
    fn require(&mut self, condition: Condition<'a>) -> Outcome {
        match self.condition.replace(condition) {
            Some(earlier) if std::mem::discriminant(&earlier) != std::mem::discriminant(&condition) => {
                Err(Error::SYNTAX)
            }
            _ => Ok(()),
        }
    }

    fn live(&mut self, lifetime: Lifetime) -> Outcome {
        match (self.lifetime.replace(lifetime), lifetime) {
            (Some(Lifetime::Limited(earlier, _)), Lifetime::Limited(unit, _)) if earlier == unit => Ok(()),
            (Some(earlier), _) if earlier != lifetime => Err(Error::SYNTAX),
            _ => Ok(()),
        }
    }

    /// The Unix time at which the key is to expire, if one was given.
    fn expiry(&self, engine: &Engine, args: Args) -> Outcome<Option<i64>> {
        match self.lifetime {
            Some(Lifetime::Limited(unit, at)) => unit.positive_unix_ms(engine, args, at).map(Some),
            _ => Ok(None),
        }
    }
}

fn comparison<'a>(args: Args<'a>, at: usize) -> Option<Condition<'a>> {
    let operand = *args.0.get(at + 1)?;
    match () {
        () if args.is(at, "ifeq") => Some(Condition::Equal(operand)),
        () if args.is(at, "ifne") => Some(Condition::Different(operand)),
        () => None,
    }
}

impl Condition<'_> {
    fn holds(self, engine: &mut Engine, key: &[u8]) -> Outcome<bool> {
        Ok(match self {
            Condition::Absent => engine.db().peek(key).is_none(),
            Condition::Present => engine.db().peek(key).is_some(),
            Condition::Equal(operand) => {
                engine.db().inspect::<Blob>(key)?.is_some_and(|value| **value == *operand)
            }
            Condition::Different(operand) => {
                engine.db().inspect::<Blob>(key)?.is_none_or(|value| **value != *operand)
            }
        })
    }
}

#[inline]
fn store(engine: &mut Engine, key: &[u8], value: &[u8], claimed: bool, deadline_ms: Option<u64>) {
    let mut entry = Entry::new(Value::String(value.into()));
    entry.claimed = claimed;
    engine.db().put(key, entry, deadline_ms, Event::Set);
}

fn store_until(engine: &mut Engine, key: &[u8], value: &[u8], claimed: bool, unix_ms: i64) {
    match engine.deadline_at(unix_ms) {
        Some(deadline_ms) => {
            store(engine, key, value, claimed, Some(deadline_ms));
            engine.db().mark(key, Event::Expire);
        }
        None => drop(engine.db().remove(key, Event::Del)),
    }
}

/// `SET key value [NX | XX | IFEQ old | IFNE old] [GET] [EX s | PX ms | EXAT s | PXAT ms | KEEPTTL]`
fn set(engine: &mut Engine, args: Args, reply: &mut dyn Reply) -> Outcome {
    let (key, value, options) = (args[1], args[2], Options::parse(args, true)?);
    let expiry = options.expiry(engine, args)?;
    if options.get {
        get(engine, args, reply)?;
    }
    let claimed = match options.condition {
        Some(condition) if !condition.holds(engine, key)? => {
            return if options.get { Ok(()) } else { reply.null() };
        }
        Some(Condition::Absent) => true,
        // A conditional overwrite is how a string lock is renewed.
        Some(_) => engine.db().peek(key).is_some_and(|entry| entry.claimed),
        None => false,
    };
    if let Some(unix_ms) = expiry {
        store_until(engine, key, value, claimed, unix_ms);
    } else {
        let kept = options.lifetime.and_then(|_| engine.db().deadline_ms(key).flatten());
        store(engine, key, value, claimed, kept);
    }
    if options.get { Ok(()) } else { reply.ok() }
}

/// `SETNX key value`
fn setnx(engine: &mut Engine, args: Args, reply: &mut dyn Reply) -> Outcome {
    let absent = engine.db().peek(args[1]).is_none();
    if absent {
        store(engine, args[1], args[2], true, None);
    }
    reply.flag(absent)
}

/// `SETEX key seconds value`, `PSETEX key ms value`
fn setex(engine: &mut Engine, args: Args, unit: TimeUnit, reply: &mut dyn Reply) -> Outcome {
    let unix_ms = unit.positive_unix_ms(engine, args, 2)?;
    store_until(engine, args[1], args[3], false, unix_ms);
    reply.ok()
}

/// `GET key`
fn get(engine: &mut Engine, args: Args, reply: &mut dyn Reply) -> Outcome {
    reply.optional(engine.db().read::<Blob>(args[1])?.map(Blob::as_ref))
}

/// `GETSET key value`, which is how a deadline lock is taken over.
fn getset(engine: &mut Engine, args: Args, reply: &mut dyn Reply) -> Outcome {
    get(engine, args, reply)?;
    let claimed = engine.db().peek(args[1]).is_some_and(|entry| entry.claimed);
    store(engine, args[1], args[2], claimed, None);
    Ok(())
}

/// `GETDEL key`
fn getdel(engine: &mut Engine, args: Args, reply: &mut dyn Reply) -> Outcome {
    get(engine, args, reply)?;
    engine.db().remove(args[1], Event::Del);
    Ok(())
}

/// `GETEX key [EX s | PX ms | EXAT s | PXAT ms | PERSIST]`
fn getex(engine: &mut Engine, args: Args, reply: &mut dyn Reply) -> Outcome {
    let (key, options) = (args[1], Options::parse(args, false)?);
    let Some(value) = engine.db().read::<Blob>(key)? else { return reply.null() };
    reply.bulk(value)?;
    if let Some(unix_ms) = options.expiry(engine, args)? {
        engine.expire_at_unix_ms(key, unix_ms);
    } else if options.lifetime == Some(Lifetime::Endless) {
        engine.persist(key);
    }
    Ok(())
}

/// `DELEX key [IFEQ value | IFNE value]`
fn delex(engine: &mut Engine, args: Args, reply: &mut dyn Reply) -> Outcome {
    let key = args[1];
    if args.len() != 2 {
        if args.len() != 4 {
            return Err(Error::arity("delex"));
        }
        let not_string = Error::new("ERR Key should be of string type if conditions are specified");
        if engine.db().inspect::<Blob>(key).map_err(|_| not_string)?.is_none() {
            return reply.flag(false);
        }
        let invalid = Error::new("ERR Invalid condition. Use IFEQ, IFNE, IFDEQ, or IFDNE");
        if !comparison(args, 2).ok_or(invalid)?.holds(engine, key)? {
            return reply.flag(false);
        }
    }
    reply.flag(engine.db().remove(key, Event::Del).is_some())
}

/// `MGET key...`
fn mget(engine: &mut Engine, args: Args, reply: &mut dyn Reply) -> Outcome {
    reply.array(args.len() - 1)?;
    args.rest(1).try_for_each(|key| {
        reply.optional(engine.db().get(key).and_then(|entry| Blob::of(&entry.value)).map(Blob::as_ref))
    })
}

/// `MSET key value...`
fn mset(engine: &mut Engine, args: Args, reply: &mut dyn Reply) -> Outcome {
    if args.len().is_multiple_of(2) {
        return Err(Error::arity("mset"));
    }
    args.pairs(1).for_each(|(key, value)| store(engine, key, value, false, None));
    reply.ok()
}

/// `MSETNX key value...`
fn msetnx(engine: &mut Engine, args: Args, reply: &mut dyn Reply) -> Outcome {
    if args.len().is_multiple_of(2) {
        return Err(Error::arity("msetnx"));
    }
    let all_absent = args.pairs(1).all(|(key, _)| engine.db().peek(key).is_none());
    if all_absent {
        args.pairs(1).for_each(|(key, value)| store(engine, key, value, true, None));
    }
    reply.flag(all_absent)
}

/// `STRLEN key`
fn strlen(engine: &mut Engine, args: Args, reply: &mut dyn Reply) -> Outcome {
    reply.count(engine.db().read::<Blob>(args[1])?.map_or(0, |value| value.len()))
}

/// `GETRANGE key start end`
fn getrange(engine: &mut Engine, args: Args, reply: &mut dyn Reply) -> Outcome {
    let (start, end) = (args.integer(2)?, args.integer(3)?);
    let value = engine.db().read::<Blob>(args[1])?.map_or(&[][..], Blob::as_ref);
    if start < 0 && start > end {
        return reply.bulk(b"");
    }
    // Unlike a list's, an end before the beginning is moved up to it.
    let end = if end < 0 { end.max(-(value.len() as i64)) } else { end };
    reply.bulk(&value[super::parse::positions(start, end, value.len())])
}

/// `APPEND key value`
fn append(engine: &mut Engine, args: Args, reply: &mut dyn Reply) -> Outcome {
    let mut string = engine.db().edit_or_create::<Blob>(args[1], Event::Append)?;
    let len = string.len();
    check_length(len, args[2])?;
    string.splice(len, args[2]);
    reply.count(string.len())
}

/// `SETRANGE key offset value`
fn setrange(engine: &mut Engine, args: Args, reply: &mut dyn Reply) -> Outcome {
    let offset = usize::try_from(args.integer(2)?).map_err(|_| Error::new("ERR offset is out of range"))?;
    let mut string = engine.db().edit_or_create::<Blob>(args[1], Event::SetRange)?;
    if !args[3].is_empty() {
        check_length(offset, args[3])?;
        string.splice(offset, args[3]);
    }
    reply.count(string.len())
}

fn check_length(offset: usize, patch: &[u8]) -> Outcome {
    if offset + patch.len() > MAX_BULK_BYTES {
        return Err(Error::new("ERR string exceeds maximum allowed size (proto-max-bulk-len)"));
    }
    Ok(())
}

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
