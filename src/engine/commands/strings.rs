//! Commands that set, get and edit strings. The options of `SET` are parsed in `set_options`.
//!
//! Many libraries keep a lock in a string, so each write also gives the key a [`Class`]. A key that is
//! created only if it is absent, as by `SET NX`, is a `Candidate`: it may be a lock. An unconditional write
//! makes the key plain `Data`. A write that depends on the old value keeps the key's class. When `SET NX` or
//! `SETNX` finds that the key exists, `note_refused_string` records that somebody may have failed to take a
//! lock.

use super::expiry::TimeUnit;
use super::flag::{DENY_OOM, FAST, READ, WRITE};
use super::set_options::{Comparison, Existence, Options, OptionsOf, TtlOption, digest};
use super::{Command, Growth, Keys, Role, row};
use crate::engine::Engine;
use crate::engine::store::{Blob, Entry, Event, Value, ValueType};
use crate::model::Class;
use crate::resp::{Args, Error, MAX_BULK_BYTES, Outcome, Reply};

const KEY_VALUE_PAIRS: Keys = Keys::Range { first: 1, last: -1, step: 2 };

/// Each row gives a command's name, arity, flags, key positions and handler. See [`Command`].
pub(super) const COMMANDS: &[Command] = &[
    row("append", 3, WRITE | DENY_OOM | FAST, Keys::ONE, append),
    row("delex", -2, WRITE | FAST, Keys::ONE, delex).with_role(Role::Deletes),
    row("digest", 2, READ | FAST, Keys::ONE, digest_of),
    row("get", 2, READ | FAST, Keys::ONE, get).with_role(Role::ReadsValue),
    row("getdel", 2, WRITE | FAST, Keys::ONE, getdel).with_role(Role::Deletes),
    row("getex", -2, WRITE | FAST, Keys::ONE, getex).with_role(Role::SetsTtl),
    row("getrange", 4, READ, Keys::ONE, getrange).with_role(Role::ReadsValue),
    row("getset", 3, WRITE | DENY_OOM | FAST, Keys::ONE, getset)
        .grows(Growth::ReplacesString { value_index: 2 }),
    row("mget", -2, READ | FAST, Keys::ALL, mget).with_role(Role::ReadsValue),
    row("mset", -3, WRITE | DENY_OOM, KEY_VALUE_PAIRS, mset),
    row("msetex", -4, WRITE | DENY_OOM, Keys::CountedPairs(1), msetex),
    row("msetnx", -3, WRITE | DENY_OOM, KEY_VALUE_PAIRS, msetnx).with_role(Role::SetIfAbsent),
    row("psetex", 4, WRITE | DENY_OOM, Keys::ONE, |engine, args, reply| {
        setex(engine, args, TimeUnit::PX, reply)
    })
    .grows(Growth::ReplacesString { value_index: 3 }),
    row("set", -3, WRITE | DENY_OOM, Keys::ONE, set)
        .with_role(Role::Set)
        .grows(Growth::ReplacesString { value_index: 2 }),
    row("setex", 4, WRITE | DENY_OOM, Keys::ONE, |engine, args, reply| {
        setex(engine, args, TimeUnit::EX, reply)
    })
    .grows(Growth::ReplacesString { value_index: 3 }),
    row("setnx", 3, WRITE | DENY_OOM | FAST, Keys::ONE, setnx)
        .with_role(Role::SetIfAbsent)
        .grows(Growth::OnlyByCreating),
    row("setrange", 4, WRITE | DENY_OOM, Keys::ONE, setrange).grows(Growth::Unbounded),
    row("strlen", 2, READ | FAST, Keys::ONE, strlen),
    row("substr", 4, READ, Keys::ONE, getrange),
];

/// The keyspace events of a write with a TTL, in the order in which every command but `MSETEX` sends them.
const SET_THEN_EXPIRE: [Event; 2] = [Event::Set, Event::Expire];

#[inline]
fn string_entry(value: &[u8], class: Class) -> Entry {
    Entry::new(Value::String(value.into())).with_class(class)
}

/// The class that the key has now. A write that depends on the key's value keeps that class, because it may
/// be renewing a lock or taking one over.
fn current_class(engine: &mut Engine, key: &[u8]) -> Class {
    engine.db().lookup_write(key).map_or(Class::Data, Entry::class)
}

#[inline]
fn store(engine: &mut Engine, key: &[u8], value: &[u8], class: Class) {
    let no_deadline = None;
    engine.db().put(key, string_entry(value, class), no_deadline, Event::Set);
}

/// Stores `entry` to expire at `unix_ms`, and sends `events`. If that time has passed, deletes the key
/// instead.
fn put_with_expiry(engine: &mut Engine, key: &[u8], entry: Entry, unix_ms: i64, events: [Event; 2]) {
    match engine.deadline_at(unix_ms) {
        Some(deadline_ms) => {
            engine.db().put(key, entry, Some(deadline_ms), events[0]);
            engine.db().note_change(key, events[1]);
        }
        None => drop(engine.db().remove(key, Event::Del)),
    }
}

/// Stores a string with the TTL that `options` ask for. `expiry_unix_ms` is the result of
/// [`Options::expiry_unix_ms`].
fn store_with_options(
    engine: &mut Engine,
    key: &[u8],
    value: &[u8],
    options: &Options,
    expiry_unix_ms: Option<i64>,
    events: [Event; 2],
) {
    let class = match options.existence {
        Some(Existence::MustBeAbsent) => Class::Candidate,
        None if options.comparison.is_none() => Class::Data,
        _ => current_class(engine, key),
    };
    if let Some(unix_ms) = expiry_unix_ms {
        put_with_expiry(engine, key, string_entry(value, class), unix_ms, events);
    } else {
        // There is no expiry time, so a TTL option here can only be `KEEPTTL`.
        let kept_deadline_ms = options.ttl.and_then(|_| engine.db().deadline_ms(key));
        engine.db().put(key, string_entry(value, class), kept_deadline_ms, Event::Set);
    }
}

/// `SET key value [NX | XX | comparison] [GET] [EX s | PX ms | EXAT s | PXAT ms | KEEPTTL]`
///
/// A comparison, such as `IFEQ expected`, makes the write depend on the key's current value.
fn set(engine: &mut Engine, args: Args, reply: &mut dyn Reply) -> Outcome {
    let (key, value, options) = (args[1], args[2], Options::parse(args, 3, OptionsOf::Set)?);
    let expiry_unix_ms = options.expiry_unix_ms(engine, args)?;
    if options.get {
        get(engine, args, reply)?;
    }
    let allowed = options.conditions_hold(engine, key)?;
    if allowed {
        store_with_options(engine, key, value, &options, expiry_unix_ms, SET_THEN_EXPIRE);
    } else if options.existence == Some(Existence::MustBeAbsent) {
        engine.note_refused_string(key);
    }
    match (options.get, allowed) {
        // `get` has already written the reply.
        (true, _) => Ok(()),
        (false, true) => reply.ok(),
        (false, false) => reply.null(),
    }
}

/// `SETNX key value`
fn setnx(engine: &mut Engine, args: Args, reply: &mut dyn Reply) -> Outcome {
    let absent = engine.db().lookup_write(args[1]).is_none();
    if absent {
        store(engine, args[1], args[2], Class::Candidate);
    } else {
        engine.note_refused_string(args[1]);
    }
    reply.flag(absent)
}

/// `SETEX key seconds value`, `PSETEX key ms value`
fn setex(engine: &mut Engine, args: Args, unit: TimeUnit, reply: &mut dyn Reply) -> Outcome {
    let unix_ms = unit.positive_unix_ms(engine, args, 2)?;
    put_with_expiry(engine, args[1], string_entry(args[3], Class::Data), unix_ms, SET_THEN_EXPIRE);
    reply.ok()
}

/// `GET key`
fn get(engine: &mut Engine, args: Args, reply: &mut dyn Reply) -> Outcome {
    reply.optional(engine.db().lookup_read_as::<Blob>(args[1])?.map(Blob::as_ref))
}

/// `GETSET key value`. Some locks store their expiry time as their value, and a client takes over an expired
/// lock with this command. The key therefore keeps its class.
fn getset(engine: &mut Engine, args: Args, reply: &mut dyn Reply) -> Outcome {
    get(engine, args, reply)?;
    let class = current_class(engine, args[1]);
    store(engine, args[1], args[2], class);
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
    let (key, options) = (args[1], Options::parse(args, 2, OptionsOf::GetEx)?);
    let Some(value) = engine.db().lookup_read_as::<Blob>(key)? else { return reply.null() };
    reply.bulk(value)?;
    if let Some(unix_ms) = options.expiry_unix_ms(engine, args)? {
        engine.expire_at_unix_ms(key, unix_ms);
    } else if options.ttl == Some(TtlOption::Persist) {
        engine.persist(key);
    }
    Ok(())
}

/// `DELEX key [IFEQ value | IFNE value | IFDEQ digest | IFDNE digest]`
fn delex(engine: &mut Engine, args: Args, reply: &mut dyn Reply) -> Outcome {
    let key = args[1];
    if args.len() != 2 {
        if args.len() != 4 {
            return Err(Error::arity("delex"));
        }
        let not_string = Error::new("ERR Key should be of string type if conditions are specified");
        if engine.db().lookup_read_as::<Blob>(key).map_err(|_| not_string)?.is_none() {
            return reply.flag(false);
        }
        let invalid = Error::new("ERR Invalid condition. Use IFEQ, IFNE, IFDEQ, or IFDNE");
        if !Comparison::parse(args, 2).ok_or(invalid)?.holds(engine, key)? {
            return reply.flag(false);
        }
    }
    reply.flag(engine.db().remove(key, Event::Del).is_some())
}

/// `DIGEST key`
fn digest_of(engine: &mut Engine, args: Args, reply: &mut dyn Reply) -> Outcome {
    let digest = engine.db().lookup_read_as::<Blob>(args[1])?.map(|value| digest(value));
    reply.optional(digest.as_ref().map(String::as_bytes))
}

/// `MGET key...`
fn mget(engine: &mut Engine, args: Args, reply: &mut dyn Reply) -> Outcome {
    reply.array(args.len() - 1)?;
    args.rest(1).try_for_each(|key| {
        reply
            .optional(engine.db().lookup_read(key).and_then(|entry| Blob::of(&entry.value)).map(Blob::as_ref))
    })
}

/// `MSET key value...`
fn mset(engine: &mut Engine, args: Args, reply: &mut dyn Reply) -> Outcome {
    if args.len().is_multiple_of(2) {
        return Err(Error::arity("mset"));
    }
    args.pairs(1).for_each(|(key, value)| store(engine, key, value, Class::Data));
    reply.ok()
}

/// `MSETNX key value...`
fn msetnx(engine: &mut Engine, args: Args, reply: &mut dyn Reply) -> Outcome {
    if args.len().is_multiple_of(2) {
        return Err(Error::arity("msetnx"));
    }
    let all_absent = args.pairs(1).all(|(key, _)| engine.db().lookup_write(key).is_none());
    if all_absent {
        args.pairs(1).for_each(|(key, value)| store(engine, key, value, Class::Candidate));
    }
    reply.flag(all_absent)
}

/// `MSETEX numkeys key value... [NX | XX] [EX s | PX ms | EXAT s | PXAT ms | KEEPTTL]`
fn msetex(engine: &mut Engine, args: Args, reply: &mut dyn Reply) -> Outcome {
    let count = args.integer_in(1, 1..=i32::MAX.into(), Error::new("ERR invalid numkeys value"))? as usize;
    if count > args.pairs(2).len() {
        return Err(Error::new("ERR wrong number of key-value pairs"));
    }
    let (pairs, options) =
        (args.pairs(2).take(count), Options::parse(args, 2 + 2 * count, OptionsOf::MSetEx)?);
    let expiry_unix_ms = options.expiry_unix_ms(engine, args)?;
    for (key, _) in pairs.clone() {
        if !options.conditions_hold(engine, key)? {
            return reply.flag(false);
        }
    }
    pairs.for_each(|(key, value)| {
        store_with_options(engine, key, value, &options, expiry_unix_ms, [Event::Expire, Event::Set])
    });
    reply.flag(true)
}

/// `STRLEN key`
fn strlen(engine: &mut Engine, args: Args, reply: &mut dyn Reply) -> Outcome {
    reply.count(engine.db().lookup_read_as::<Blob>(args[1])?.map_or(0, |value| value.len()))
}

/// `GETRANGE key start end`
fn getrange(engine: &mut Engine, args: Args, reply: &mut dyn Reply) -> Outcome {
    let (start, end) = (args.integer(2)?, args.integer(3)?);
    let value = engine.db().lookup_read_as::<Blob>(args[1])?.map_or(&[][..], Blob::as_ref);
    // If both ends are negative and in the wrong order, the range is empty. This is checked first, because
    // clamping the ends to the string could make them equal, which would select one byte.
    if start < 0 && start > end {
        return reply.bulk(b"");
    }
    reply.bulk(&value[super::parse::string_positions(start, end, value.len())])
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

/// Fails if writing `patch` at `offset` would make a string too long.
fn check_length(offset: usize, patch: &[u8]) -> Outcome {
    if offset + patch.len() > MAX_BULK_BYTES {
        return Err(Error::new("ERR string exceeds maximum allowed size (proto-max-bulk-len)"));
    }
    Ok(())
}
