//! Commands that work on keys of any type, or on whole databases: `DEL`, `RENAME`, `SCAN`, `FLUSHDB` and the
//! like.

use super::flag::{DENY_OOM, FAST, READ, WRITE};
use super::scan::{Scan, Target};
use super::{Command, Growth, Keys, Role, row};
use crate::engine::store::{Blob, DATABASES, Entry, Event, KeyExpiry};
use crate::engine::{Engine, glob};
use crate::resp::{Args, Error, Outcome, Reply};

/// Each row gives a command's name, arity, flags, key positions and handler. See [`Command`].
/// `grows` says how the command can add data, for enforcing the memory limit.
pub(super) const COMMANDS: &[Command] = &[
    row("copy", -3, WRITE | DENY_OOM, Keys::TWO, copy).grows(Growth::Unbounded).refused_in_cluster(|args| {
        let is_to_other_database =
            (3..args.len()).any(|at| args.is(at, "db") && is_other_database(args, at + 1));
        is_to_other_database.then_some(Error::new("ERR DB index is out of range"))
    }),
    row("dbsize", 1, READ | FAST, Keys::None, dbsize),
    row("del", -2, WRITE, Keys::ALL, del).with_role(Role::Deletes),
    row("exists", -2, READ | FAST, Keys::ALL, exists).with_role(Role::Exists),
    row("flushall", -1, WRITE, Keys::None, |engine, args, reply| flush(engine, args, 0..DATABASES, reply)),
    row("flushdb", -1, WRITE, Keys::None, |engine, args, reply| {
        flush(engine, args, [engine.current.db], reply)
    }),
    row("keys", 2, READ, Keys::None, keys),
    row("move", 3, WRITE | FAST, Keys::ONE, move_key)
        .refused_in_cluster(|_| Some(Error::new("ERR MOVE is not allowed in cluster mode"))),
    row("randomkey", 1, READ, Keys::None, randomkey),
    row("rename", 3, WRITE, Keys::TWO, |engine, args, reply| {
        let replace = true;
        rename(engine, args, replace).and_then(|_| reply.ok())
    })
    .grows(Growth::Renames),
    row("renamenx", 3, WRITE | FAST, Keys::TWO, |engine, args, reply| {
        let replace = false;
        reply.flag(rename(engine, args, replace)?)
    })
    .grows(Growth::Renames),
    row("scan", -2, READ, Keys::None, scan),
    row("swapdb", 3, WRITE | FAST, Keys::None, swapdb)
        .refused_in_cluster(|_| Some(Error::new("ERR SWAPDB is not allowed in cluster mode"))),
    row("touch", -2, READ | FAST, Keys::ALL, exists),
    row("type", 2, READ | FAST, Keys::ONE, type_of),
    row("unlink", -2, WRITE | FAST, Keys::ALL, del).with_role(Role::Deletes),
];

/// Whether the argument at `at` is present and is a database number other than 0. A cluster has only
/// database 0.
pub(super) fn is_other_database(args: Args, at: usize) -> bool {
    at < args.len() && args.integer(at).is_ok_and(|db| db != 0)
}

const SAME_KEY: Error = Error::new("ERR source and destination objects are the same");

/// Parses a database number.
pub(super) fn database_index(args: Args, index: usize) -> Outcome<usize> {
    let out_of_range =
        || format!("ERR value is out of range, value must between {} and {}", i32::MIN, i32::MAX);
    let db = i32::try_from(args.integer(index)?).map_err(|_| out_of_range())?;
    usize::try_from(db).ok().filter(|&db| db < DATABASES).ok_or(Error::new("ERR DB index is out of range"))
}

/// `DEL key...`
fn del(engine: &mut Engine, args: Args, reply: &mut dyn Reply) -> Outcome {
    reply.count(args.rest(1).filter(|key| engine.db().remove(key, Event::Del).is_some()).count())
}

/// `EXISTS key...`
fn exists(engine: &mut Engine, args: Args, reply: &mut dyn Reply) -> Outcome {
    reply.count(args.rest(1).filter(|key| engine.db().lookup_read(key).is_some()).count())
}

/// `TYPE key`
fn type_of(engine: &mut Engine, args: Args, reply: &mut dyn Reply) -> Outcome {
    reply.status(engine.db().lookup_read(args[1]).map_or("none", |entry| entry.value.type_name()).as_bytes())
}

/// `DBSIZE`
fn dbsize(engine: &mut Engine, _: Args, reply: &mut dyn Reply) -> Outcome {
    reply.count(engine.key_count())
}

/// `FLUSHDB [ASYNC | SYNC]`, `FLUSHALL [ASYNC | SYNC]`
fn flush(
    engine: &mut Engine,
    args: Args,
    dbs: impl IntoIterator<Item = usize>,
    reply: &mut dyn Reply,
) -> Outcome {
    if args.len() > 2 || (args.len() == 2 && !args.is(1, "async") && !args.is(1, "sync")) {
        return Err(Error::SYNTAX);
    }
    dbs.into_iter().for_each(|db| engine.flush(db));
    // Tell the clients that use client-side caching to drop their whole caches.
    engine.invalidate_everything();
    reply.ok()
}

/// `SWAPDB index1 index2`
fn swapdb(engine: &mut Engine, args: Args, reply: &mut dyn Reply) -> Outcome {
    for (at, error) in [(1, "ERR invalid first DB index"), (2, "ERR invalid second DB index")] {
        args.integer_in(at, i32::MIN.into()..=i32::MAX.into(), Error::new(error))?;
    }
    let (first, second) = (database_index(args, 1)?, database_index(args, 2)?);
    if first != second {
        engine.swap_databases(first, second);
    }
    reply.ok()
}

impl Engine {
    /// The unexpired keys at these positions of the selected database's table.
    pub(super) fn live_keys(
        &self,
        positions: std::ops::Range<usize>,
    ) -> impl Iterator<Item = (&Blob, &Entry)> {
        let entries = &self.store.database(self.current.db).entries;
        positions.map(|position| entries.at(position)).filter(|(_, entry)| !self.store.is_due(entry))
    }

    /// The number of keys in the selected database, including expired ones that have not been removed yet.
    pub(super) fn key_count(&self) -> usize {
        self.store.database(self.current.db).entries.len()
    }
}

/// `KEYS pattern`
fn keys(engine: &mut Engine, args: Args, reply: &mut dyn Reply) -> Outcome {
    let keys = engine.live_keys(0..engine.key_count()).map(|(key, _)| key);
    let matcher = glob::Matcher::new(args[1]);
    let found: Vec<_> = keys.filter(|key| matcher.matches(key)).collect();
    // `finish` fails if the pattern was too costly to match.
    matcher.finish().and_then(|()| reply.bulks(found.into_iter()))
}

/// `SCAN cursor [MATCH pattern] [COUNT count] [TYPE type]`
fn scan(engine: &mut Engine, args: Args, reply: &mut dyn Reply) -> Outcome {
    let first_option = 2;
    let scan = Scan::starting_at(args[1])?.with_options(args, first_option, Target::Keys)?;
    let has_type = |entry: &Entry| {
        scan.type_name.is_none_or(|name| name.eq_ignore_ascii_case(entry.value.type_name().as_bytes()))
    };
    let page = scan.page(engine.key_count());
    let found = engine.live_keys(page.clone()).filter(|(key, entry)| has_type(entry) && scan.matches(key));
    // A scan runs from the last position to the first, so the next page ends where this one starts.
    let next_cursor = page.start;
    scan.reply(reply, next_cursor, &found.map(|(key, _)| key).collect::<Vec<_>>())
}

/// `RANDOMKEY`
fn randomkey(engine: &mut Engine, _: Args, reply: &mut dyn Reply) -> Outcome {
    let len = engine.key_count();
    // The search for an unexpired key starts at a random position, and wraps around.
    let first = fastrand::usize(..len.max(1));
    reply.optional(
        engine.live_keys(first..len).chain(engine.live_keys(0..first)).next().map(|(key, _)| &**key),
    )
}

/// `RENAME key new`, and `RENAMENX key new`. `replace` is true for `RENAME`, which overwrites an existing
/// key. Returns whether the key was renamed.
fn rename(engine: &mut Engine, args: Args, replace: bool) -> Outcome<bool> {
    let (from, to) = (args[1], args[2]);
    let KeyExpiry { deadline_ms } = engine.db().expiry(from).ok_or(Error::NO_SUCH_KEY)?;
    if from == to || (!replace && engine.db().lookup_write(to).is_some()) {
        return Ok(false);
    }
    // Redis sends the keyspace event `new` first, even if the destination already exists.
    engine.db().note_change(to, Event::New);
    let mut entry = engine.db().remove(from, Event::RenameFrom).ok_or(Error::NO_SUCH_KEY)?;
    // Fencing tokens are counted for each lock name, so a renamed lock no longer has a token.
    entry.set_fenced(false);
    engine.db().put_transferred(to, entry, deadline_ms, Event::RenameTo);
    Ok(true)
}

/// `MOVE key db`
fn move_key(engine: &mut Engine, args: Args, reply: &mut dyn Reply) -> Outcome {
    let (key, db) = (args[1], database_index(args, 2)?);
    if db == engine.current.db {
        return Err(SAME_KEY);
    }
    let Some(KeyExpiry { deadline_ms }) = engine.db().expiry(key) else { return reply.flag(false) };
    if engine.store.db(db).lookup_write(key).is_some() {
        return reply.flag(false);
    }
    engine.store.db(db).note_change(key, Event::New);
    let mut entry = engine.db().remove(key, Event::MoveFrom).ok_or(Error::NO_SUCH_KEY)?;
    // A lock's fencing tokens are counted in the database that issued them, so the moved lock has none.
    entry.set_fenced(false);
    engine.store.db(db).put_transferred(key, entry, deadline_ms, Event::MoveTo);
    reply.flag(true)
}

/// `COPY source destination [DB db] [REPLACE]`
fn copy(engine: &mut Engine, args: Args, reply: &mut dyn Reply) -> Outcome {
    let (from, to) = (args[1], args[2]);
    let (mut db, mut replace, mut at) = (engine.current.db, false, 3);
    while at < args.len() {
        if args.is(at, "replace") {
            replace = true;
        } else if args.is(at, "db") && at + 1 < args.len() {
            at += 1;
            db = database_index(args, at)?;
        } else {
            return Err(Error::SYNTAX);
        }
        at += 1;
    }
    if db == engine.current.db && from == to {
        return Err(SAME_KEY);
    }
    let copied = |entry: &Entry| Entry::new(entry.value.clone()).with_class(entry.class());
    let Some(entry) = engine.db().lookup_read(from).map(copied) else {
        return reply.flag(false);
    };
    if !replace && engine.store.db(db).lookup_write(to).is_some() {
        return reply.flag(false);
    }
    let deadline_ms = engine.db().deadline_ms(from);
    engine.store.db(db).note_change(to, Event::New);
    engine.store.db(db).put_transferred(to, entry, deadline_ms, Event::CopyTo);
    reply.flag(true)
}
