//! `SUNION`, `SINTER` and `SDIFF`, and their forms that store or count the result. A missing key counts as an
//! empty set.

use hashbrown::HashSet;

use super::flag::{DENY_OOM, READ, WRITE};
use super::set_difference::{self, ExcludedSet};
use super::{Command, Growth, Keys, destination, parse, row};
use crate::engine::Engine;
use crate::engine::store::{Event, ManyKeys, Set, Value};
use crate::resp::{Args, Error, Outcome, Reply};

/// Each row gives a command's name, arity, flags, key positions and handler. See [`Command`].
/// `Growth::Unbounded` tells the memory limit that a short request can add any amount of data.
pub(super) const COMMANDS: &[Command] = &[
    row("sdiff", -2, READ, Keys::ALL, |engine, args, reply| combine(engine, args, difference, reply)),
    row("sdiffstore", -3, WRITE | DENY_OOM, Keys::ALL, |engine, args, reply| {
        combine_and_store(engine, args, difference, Event::SDiffStore, reply)
    })
    .grows(Growth::Unbounded),
    row("sinter", -2, READ, Keys::ALL, |engine, args, reply| combine(engine, args, intersection, reply)),
    row("sintercard", -3, READ, Keys::Counted(1), sintercard),
    row("sinterstore", -3, WRITE | DENY_OOM, Keys::ALL, |engine, args, reply| {
        combine_and_store(engine, args, intersection, Event::SInterStore, reply)
    })
    .grows(Growth::Unbounded),
    row("sunion", -2, READ, Keys::ALL, |engine, args, reply| combine(engine, args, union, reply)),
    row("sunionstore", -3, WRITE | DENY_OOM, Keys::ALL, |engine, args, reply| {
        combine_and_store(engine, args, union, Event::SUnionStore, reply)
    })
    .grows(Growth::Unbounded),
];

/// Combines sets into a list of distinct members. A missing key is `None`.
type Operation = for<'a> fn(&[Option<&'a Set>]) -> Vec<&'a [u8]>;

/// A set that is about to be searched many times.
pub(super) enum Searchable<'a> {
    /// The set itself, which is searched directly.
    AsStored(&'a Set),
    /// A temporary index of a *packed* set: a small one that is stored as a flat list, where each search is
    /// linear.
    Indexed(HashSet<&'a [u8]>),
}

impl<'a> Searchable<'a> {
    /// With more searches than this, building an index is quicker than searching a packed set linearly.
    const MAX_UNINDEXED_SEARCHES: usize = 12;

    pub fn new(set: &'a Set, searches: usize) -> Searchable<'a> {
        if !set.is_packed() || searches <= Self::MAX_UNINDEXED_SEARCHES {
            return Searchable::AsStored(set);
        }
        let mut index = HashSet::with_capacity(set.len());
        index.extend(set.members());
        Searchable::Indexed(index)
    }

    pub fn contains(&self, member: &[u8]) -> bool {
        match self {
            Searchable::AsStored(set) => set.contains(member),
            Searchable::Indexed(index) => index.contains(member),
        }
    }
}

fn union<'a>(sets: &[Option<&'a Set>]) -> Vec<&'a [u8]> {
    let sets = sets.iter().flatten();
    let mut seen = HashSet::with_capacity(sets.clone().map(|set| set.len()).max().unwrap_or(0));
    sets.flat_map(|set| set.members()).filter(|&member| seen.insert(member)).collect()
}

fn intersection<'a>(sets: &[Option<&'a Set>]) -> Vec<&'a [u8]> {
    common_members(sets).collect()
}

/// Walks the smallest set and searches the others, so that the work depends on the smallest set's size.
fn common_members<'a>(sets: &[Option<&'a Set>]) -> impl Iterator<Item = &'a [u8]> + use<'a> {
    // A missing key makes the intersection empty, so in that case no set is kept.
    let mut sets = sets.iter().copied().collect::<Option<Vec<_>>>().unwrap_or_default();
    sets.sort_by_cached_key(|set| set.len());
    let smallest = sets.first().copied();
    let searches = smallest.map_or(0, |set| set.len());
    let others: Vec<_> = sets.into_iter().skip(1).map(|set| Searchable::new(set, searches)).collect();
    let candidates = smallest.into_iter().flat_map(|set| set.members());
    candidates.filter(move |member| others.iter().all(|other| other.contains(member)))
}

fn difference<'a>(sets: &[Option<&'a Set>]) -> Vec<&'a [u8]> {
    let Some(first) = sets[0] else { return Vec::new() };
    let others = sets[1..].iter().flatten().copied();
    set_difference::subtract(first.members().collect(), |member| member, others)
}

impl<'a> ExcludedSet<'a> for &'a Set {
    fn member_count(self) -> usize {
        self.len()
    }

    fn member_names(self) -> impl Iterator<Item = &'a [u8]> {
        self.members()
    }

    fn membership_test(self, searches: usize) -> impl Fn(&[u8]) -> bool {
        let set = Searchable::new(self, searches);
        move |member| set.contains(member)
    }
}

/// Returns the set at each key. `db` is a view of the database that can lend several values at once.
fn look_up<'a>(db: &mut ManyKeys<'a>, keys: &[&[u8]]) -> Outcome<Vec<Option<&'a Set>>> {
    keys.iter().map(|key| db.lookup_as(key)).collect()
}

/// `SUNION key...`, `SINTER key...`, `SDIFF key...`
fn combine(engine: &mut Engine, args: Args, operation: Operation, reply: &mut dyn Reply) -> Outcome {
    engine.db().read_many(|db| {
        let members = operation(&look_up(db, &args[1..])?);
        reply.set(members.len())?;
        members.into_iter().try_for_each(|member| reply.bulk(member))
    })
}

/// `SUNIONSTORE destination key...`, `SINTERSTORE destination key...`, `SDIFFSTORE destination key...`
fn combine_and_store(
    engine: &mut Engine,
    args: Args,
    operation: Operation,
    event: Event,
    reply: &mut dyn Reply,
) -> Outcome {
    let result = engine.db().read_many(|db| {
        let members = operation(&look_up(db, &args[2..])?);
        Outcome::Ok((Value::Set(Set::from_distinct(&members)), members.len()))
    })?;
    destination::store(engine, args[1], result, event, reply)
}

/// `SINTERCARD numkeys key... [LIMIT limit]`
fn sintercard(engine: &mut Engine, args: Args, reply: &mut dyn Reply) -> Outcome {
    let (numkeys_at, keys_start) = (1, 2);
    let keys_end = keys_start + parse::key_count(args, numkeys_at)?;
    if keys_end > args.len() {
        return Err(Error::new("ERR Number of keys can't be greater than number of args"));
    }
    let limit = intersection_limit(args, keys_end)?;
    let keys = &args[keys_start..keys_end];
    engine.db().read_many(|db| reply.count(common_members(&look_up(db, keys)?).take(limit).count()))
}

/// Parses the `LIMIT limit` options from `at` on. If there are several, the last one applies. `LIMIT 0` means
/// no limit, and so does the result `usize::MAX`.
pub(super) fn intersection_limit(args: Args, at: usize) -> Outcome<usize> {
    (at..args.len()).step_by(2).try_fold(usize::MAX, |_, at| {
        if !args.is(at, "limit") || at + 1 == args.len() {
            return Err(Error::SYNTAX);
        }
        parse::limit(args, at + 1, "ERR LIMIT can't be negative")
    })
}
