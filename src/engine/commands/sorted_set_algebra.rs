//! `ZUNION`, `ZINTER` and `ZDIFF`, and their forms that store or count the result. An input may also be a
//! plain set, whose members all have the score 1. A missing key counts as an empty set.

use hashbrown::HashMap;

use super::flag::{DENY_OOM, READ, WRITE};
use super::set_algebra::{Searchable, intersection_limit};
use super::set_difference::{self, ExcludedSet};
use super::sorted_sets::reply_members;
use super::{Command, Growth, Keys, destination, parse, row};
use crate::engine::Engine;
use crate::engine::store::{Event, ManyKeys, Set, SortedSet, Value};
use crate::resp::{Args, Error, Outcome, Reply, number};

/// Each row gives a command's name, arity, flags, key positions and handler. See [`Command`].
/// `Keys::Counted(1)` means that argument 1 is `numkeys` and the keys follow it. `grows` says how the command
/// can add data, for enforcing the memory limit.
pub(super) const COMMANDS: &[Command] = &[
    row("zdiff", -3, READ, Keys::Counted(1), |engine, args, reply| {
        combine(engine, args, Operation::Difference, reply)
    }),
    row("zdiffstore", -4, WRITE | DENY_OOM, Keys::DESTINATION_AND_COUNTED, |engine, args, reply| {
        combine_and_store(engine, args, Operation::Difference, Event::ZDiffStore, reply)
    })
    .grows(Growth::Unbounded),
    row("zinter", -3, READ, Keys::Counted(1), |engine, args, reply| {
        combine(engine, args, Operation::Intersection, reply)
    }),
    row("zintercard", -3, READ, Keys::Counted(1), zintercard),
    row("zinterstore", -4, WRITE | DENY_OOM, Keys::DESTINATION_AND_COUNTED, |engine, args, reply| {
        combine_and_store(engine, args, Operation::Intersection, Event::ZInterStore, reply)
    })
    .grows(Growth::Unbounded),
    row("zunion", -3, READ, Keys::Counted(1), |engine, args, reply| {
        combine(engine, args, Operation::Union, reply)
    }),
    row("zunionstore", -4, WRITE | DENY_OOM, Keys::DESTINATION_AND_COUNTED, |engine, args, reply| {
        combine_and_store(engine, args, Operation::Union, Event::ZUnionStore, reply)
    })
    .grows(Growth::Unbounded),
];

#[derive(Clone, Copy, PartialEq, Eq)]
enum Operation {
    Union,
    Intersection,
    Difference,
}

/// How a member's weighted scores from several sets are combined into one score.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Aggregate {
    Sum,
    Min,
    Max,
    /// The sum of the weights of the sets that have the member. The scores are ignored.
    Count,
}

impl Aggregate {
    fn weigh(self, score: f64, weight: f64) -> f64 {
        if self == Aggregate::Count { weight } else { score * weight }
    }

    fn add(self, total: f64, score: f64) -> f64 {
        match self {
            Aggregate::Sum | Aggregate::Count => zero_if_nan(total + score),
            Aggregate::Min if score < total => score,
            Aggregate::Max if score > total => score,
            Aggregate::Min | Aggregate::Max => total,
        }
    }
}

/// Infinity times zero, and the sum of opposite infinities, count as 0.
fn zero_if_nan(score: f64) -> f64 {
    if score.is_nan() { 0.0 } else { score }
}

/// A member and its score.
type ScoredMember<'a> = (&'a [u8], f64);

/// One of the keys to combine. At most one of `set` and `sorted_set` is present. For a missing key, both are
/// `None`.
#[derive(Clone, Copy)]
struct Source<'a> {
    set: Option<&'a Set>,
    sorted_set: Option<&'a SortedSet>,
    len: usize,
    /// The factor that `WEIGHTS` gives this key's scores.
    weight: f64,
}

impl<'a> Source<'a> {
    fn look_up(db: &mut ManyKeys<'a>, name: &[u8]) -> Outcome<Source<'a>> {
        let (set, sorted_set, len) = match db.lookup(name).map(|entry| &entry.value) {
            None => (None, None, 0),
            Some(Value::Set(set)) => (Some(set), None, set.len()),
            Some(Value::SortedSet(set)) => (None, Some(&**set), set.len()),
            Some(_) => return Err(Error::WRONG_TYPE),
        };
        Ok(Source { set, sorted_set, len, weight: 1.0 })
    }

    fn members(self) -> impl Iterator<Item = ScoredMember<'a>> {
        let plain = self.set.into_iter().flat_map(Set::members).map(|member| (member, 1.0));
        plain.chain(self.sorted_set.into_iter().flat_map(SortedSet::iter))
    }

    /// Returns a function that finds a member's score. `searches` is how often the function will be called,
    /// which decides whether it is worth building an index of a plain set.
    fn score_finder(self, searches: usize) -> impl Fn(&[u8]) -> Option<f64> {
        let set = self.set.map(|set| Searchable::new(set, searches));
        move |member| match &set {
            Some(set) => set.contains(member).then_some(1.0),
            None => self.sorted_set?.score(member),
        }
    }
}

/// Parses `numkeys key...` and looks up each key. `db` is a view of the database that can lend several values
/// at once.
fn look_up_sources<'a>(db: &mut ManyKeys<'a>, args: Args, numkeys_at: usize) -> Outcome<Vec<Source<'a>>> {
    let numkeys = args.integer(numkeys_at)?;
    let count = usize::try_from(numkeys).ok().filter(|&count| count > 0).ok_or_else(|| {
        Error::quoting("ERR at least 1 input key is needed for '", &args[0].to_ascii_lowercase(), "' command")
    })?;
    let names = args[numkeys_at + 1..].get(..count).ok_or(Error::SYNTAX)?;
    names.iter().map(|name| Source::look_up(db, name)).collect()
}

/// Parses and evaluates a request. Returns the resulting members in order of score, and whether `WITHSCORES`
/// was given. That option is an error unless `allows_with_scores`.
fn evaluate<'a>(
    db: &mut ManyKeys<'a>,
    args: Args,
    numkeys_at: usize,
    operation: Operation,
    allows_with_scores: bool,
) -> Outcome<(Vec<ScoredMember<'a>>, bool)> {
    let mut sources = look_up_sources(db, args, numkeys_at)?;
    let (mut aggregate, mut with_scores, mut at) = (Aggregate::Sum, false, numkeys_at + 1 + sources.len());
    let is_weighted = operation != Operation::Difference;
    while at < args.len() {
        if is_weighted && args.is(at, "weights") && at + sources.len() < args.len() {
            for source in &mut sources {
                at += 1;
                source.weight =
                    number::parse_double(args[at]).ok_or(Error::new("ERR weight value is not a float"))?;
            }
        } else if is_weighted && args.is(at, "aggregate") {
            at += 1;
            let names = [
                ("sum", Aggregate::Sum),
                ("min", Aggregate::Min),
                ("max", Aggregate::Max),
                ("count", Aggregate::Count),
            ];
            aggregate = parse::choice(args, at, &names).ok_or(Error::SYNTAX)?;
        } else if allows_with_scores && args.is(at, "withscores") {
            with_scores = true;
        } else {
            return Err(Error::SYNTAX);
        }
        at += 1;
    }
    let mut members = match operation {
        Operation::Union => union(sources, aggregate),
        Operation::Intersection => intersection(sources, aggregate).collect(),
        Operation::Difference => difference(&sources),
    };
    // The order is by score and then by name. Adding zero turns -0 into 0, since `total_cmp` would put -0
    // first. The stable sort is used because it is quick on input that is partly in order.
    members.sort_by(|a, b| (a.1 + 0.0).total_cmp(&(b.1 + 0.0)).then_with(|| a.0.cmp(b.0)));
    Ok((members, with_scores))
}

/// Combines the sets in order of size, smallest first. Redis uses that order, and the order affects how sums
/// are rounded.
fn union(mut sources: Vec<Source<'_>>, aggregate: Aggregate) -> Vec<ScoredMember<'_>> {
    sources.sort_by_key(|source| source.len);
    let largest = sources.last().map_or(0, |source| source.len);
    let (mut members, mut positions) =
        (Vec::<ScoredMember>::with_capacity(largest), HashMap::with_capacity(largest));
    for source in sources {
        source.members().for_each(|(member, score)| {
            let score = zero_if_nan(aggregate.weigh(score, source.weight));
            let position = *positions.entry(member).or_insert(members.len());
            match members.get_mut(position) {
                Some((_, total)) => *total = aggregate.add(*total, score),
                None => members.push((member, score)),
            }
        });
    }
    members
}

/// Walks the smallest set and searches the others. There is at least one source.
fn intersection(
    mut sources: Vec<Source<'_>>,
    aggregate: Aggregate,
) -> impl Iterator<Item = ScoredMember<'_>> {
    sources.sort_by_key(|source| source.len);
    let smallest = sources[0];
    let others: Vec<_> =
        sources[1..].iter().map(|other| (other.score_finder(smallest.len), other.weight)).collect();
    smallest.members().filter_map(move |(member, score)| {
        let first = zero_if_nan(aggregate.weigh(score, smallest.weight));
        let total = others.iter().try_fold(first, |total, (score_of, weight)| {
            Some(aggregate.add(total, aggregate.weigh(score_of(member)?, *weight)))
        })?;
        Some((member, total))
    })
}

fn difference<'a>(sources: &[Source<'a>]) -> Vec<ScoredMember<'a>> {
    set_difference::subtract(
        sources[0].members().collect(),
        |(member, _)| member,
        sources[1..].iter().copied(),
    )
}

impl<'a> ExcludedSet<'a> for Source<'a> {
    fn member_count(self) -> usize {
        self.len
    }

    fn member_names(self) -> impl Iterator<Item = &'a [u8]> {
        self.members().map(|(member, _)| member)
    }

    fn membership_test(self, searches: usize) -> impl Fn(&[u8]) -> bool {
        let score_of = self.score_finder(searches);
        move |member| score_of(member).is_some()
    }
}

/// `ZUNION numkeys key... [WEIGHTS weight...] [AGGREGATE SUM | MIN | MAX | COUNT] [WITHSCORES]`, `ZINTER`
/// with the same options, and `ZDIFF numkeys key... [WITHSCORES]`
fn combine(engine: &mut Engine, args: Args, operation: Operation, reply: &mut dyn Reply) -> Outcome {
    engine.db().read_many(|db| {
        let (numkeys_at, allows_with_scores) = (1, true);
        let (members, with_scores) = evaluate(db, args, numkeys_at, operation, allows_with_scores)?;
        reply_members(reply, members.len(), members.into_iter(), with_scores)
    })
}

/// `ZUNIONSTORE`, `ZINTERSTORE` and `ZDIFFSTORE`, which take a destination first and no `WITHSCORES`.
fn combine_and_store(
    engine: &mut Engine,
    args: Args,
    operation: Operation,
    event: Event,
    reply: &mut dyn Reply,
) -> Outcome {
    let result = engine.db().read_many(|db| {
        let (numkeys_at, allows_with_scores) = (2, false);
        let (members, _) = evaluate(db, args, numkeys_at, operation, allows_with_scores)?;
        Outcome::Ok((Value::SortedSet(Box::new(SortedSet::from_sorted(&members))), members.len()))
    })?;
    destination::store(engine, args[1], result, event, reply)
}

/// `ZINTERCARD numkeys key... [LIMIT limit]`
fn zintercard(engine: &mut Engine, args: Args, reply: &mut dyn Reply) -> Outcome {
    engine.db().read_many(|db| {
        let numkeys_at = 1;
        let sources = look_up_sources(db, args, numkeys_at)?;
        let limit = intersection_limit(args, numkeys_at + 1 + sources.len())?;
        reply.count(intersection(sources, Aggregate::Sum).take(limit).count())
    })
}
