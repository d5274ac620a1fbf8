//! Commands that read, count, store or remove a range of a sorted set.
//!
//! A range is given by rank, by score or by member. Each kind is first converted to a range of *ranks*, which
//! are positions in ascending order of score, and the rest of the work is the same for all.

use std::ops::Range;

use super::flag::{DENY_OOM, FAST, READ, WRITE};
use super::sorted_sets::reply_members;
use super::{Command, Growth, Keys, destination, parse, row};
use crate::engine::Engine;
use crate::engine::store::{Event, SortedSet, Value};
use crate::resp::{Args, Error, Outcome, Reply, number};

/// Each row gives a command's name, arity, flags, key positions and handler. See [`Command`].
/// `grows` says how the command can add data, for enforcing the memory limit.
pub(super) const COMMANDS: &[Command] = &[
    row("zcount", 4, READ | FAST, Keys::ONE, |engine, args, reply| {
        count(engine, args, RangeBy::Score, reply)
    }),
    row("zlexcount", 4, READ | FAST, Keys::ONE, |engine, args, reply| {
        count(engine, args, RangeBy::Lex, reply)
    }),
    row("zrange", -4, READ, Keys::ONE, |engine, args, reply| zrange(engine, args, Variant::Range, reply)),
    row("zrangebylex", -4, READ, Keys::ONE, |engine, args, reply| {
        zrange(engine, args, Variant::Ascending(RangeBy::Lex), reply)
    }),
    row("zrangebyscore", -4, READ, Keys::ONE, |engine, args, reply| {
        zrange(engine, args, Variant::Ascending(RangeBy::Score), reply)
    }),
    row("zrangestore", -5, WRITE | DENY_OOM, Keys::TWO, zrangestore).grows(Growth::Unbounded),
    row("zremrangebylex", 4, WRITE, Keys::ONE, |engine, args, reply| {
        remove(engine, args, RangeBy::Lex, reply)
    }),
    row("zremrangebyrank", 4, WRITE, Keys::ONE, |engine, args, reply| {
        remove(engine, args, RangeBy::Rank, reply)
    }),
    row("zremrangebyscore", 4, WRITE, Keys::ONE, |engine, args, reply| {
        remove(engine, args, RangeBy::Score, reply)
    }),
    row("zrevrange", -4, READ, Keys::ONE, |engine, args, reply| {
        zrange(engine, args, Variant::Descending(RangeBy::Rank), reply)
    }),
    row("zrevrangebylex", -4, READ, Keys::ONE, |engine, args, reply| {
        zrange(engine, args, Variant::Descending(RangeBy::Lex), reply)
    }),
    row("zrevrangebyscore", -4, READ, Keys::ONE, |engine, args, reply| {
        zrange(engine, args, Variant::Descending(RangeBy::Score), reply)
    }),
];

/// What the bounds of a range are compared with.
#[derive(Clone, Copy, PartialEq, Eq)]
enum RangeBy {
    Rank,
    Score,
    /// Members, compared as bytes. This is meaningful only if all have the same score.
    Lex,
}

/// Which command asks for a range, and so which options it takes.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Variant {
    /// `ZRANGE`
    Range,
    /// `ZRANGESTORE`
    RangeStore,
    /// `ZRANGEBYSCORE` or `ZRANGEBYLEX`, whose name implies the option `BYSCORE` or `BYLEX`.
    Ascending(RangeBy),
    /// `ZREVRANGE`, `ZREVRANGEBYSCORE` or `ZREVRANGEBYLEX`, whose name also implies `REV`.
    Descending(RangeBy),
}

/// A score, written with `(` before it if it is exclusive.
#[derive(Clone, Copy)]
struct ScoreBound {
    score: f64,
    exclusive: bool,
}

impl ScoreBound {
    fn parse(text: &[u8]) -> Outcome<ScoreBound> {
        let score = number::parse_score_bound(text.strip_prefix(b"(").unwrap_or(text));
        let score = score.ok_or(Error::new("ERR min or max is not a float"))?;
        Ok(ScoreBound { score, exclusive: text.starts_with(b"(") })
    }

    /// Counts the members below the bound, and also those equal to it if `with_equal`.
    fn count_below(self, set: &SortedSet, with_equal: bool) -> usize {
        set.count_while(|score, _| score < self.score || (with_equal && score == self.score))
    }
}

/// One end of a range of members.
#[derive(Clone, Copy)]
enum LexBound<'a> {
    /// `-`
    Lowest,
    /// `+`
    Highest,
    /// `[member`
    Inclusive(&'a [u8]),
    /// `(member`
    Exclusive(&'a [u8]),
}

impl LexBound<'_> {
    fn parse(text: &[u8]) -> Outcome<LexBound<'_>> {
        match text {
            b"-" => Ok(LexBound::Lowest),
            b"+" => Ok(LexBound::Highest),
            [b'[', member @ ..] => Ok(LexBound::Inclusive(member)),
            [b'(', member @ ..] => Ok(LexBound::Exclusive(member)),
            _ => Err(Error::new("ERR min or max not valid string range item")),
        }
    }

    /// The rank of the first member of a range that has this minimum.
    fn start_rank(self, set: &SortedSet) -> usize {
        match self {
            LexBound::Lowest => 0,
            LexBound::Highest => set.len(),
            LexBound::Inclusive(bound) => set.count_while(|_, member| member < bound),
            LexBound::Exclusive(bound) => set.count_while(|_, member| member <= bound),
        }
    }

    /// The rank just after the last member of a range that has this maximum.
    fn end_rank(self, set: &SortedSet) -> usize {
        match self {
            LexBound::Lowest => 0,
            LexBound::Highest => set.len(),
            LexBound::Inclusive(bound) => set.count_while(|_, member| member <= bound),
            LexBound::Exclusive(bound) => set.count_while(|_, member| member < bound),
        }
    }
}

/// The minimum and the maximum of a range.
#[derive(Clone, Copy)]
enum Bounds<'a> {
    Ranks(i64, i64),
    Scores(ScoreBound, ScoreBound),
    Members(LexBound<'a>, LexBound<'a>),
}

impl<'a> Bounds<'a> {
    /// Parses the arguments at the indexes `min_at` and `max_at`.
    fn parse(args: Args<'a>, min_at: usize, max_at: usize, by: RangeBy) -> Outcome<Bounds<'a>> {
        let (min, max) = (args.0[min_at], args.0[max_at]);
        Ok(match by {
            RangeBy::Rank => Bounds::Ranks(args.integer(min_at)?, args.integer(max_at)?),
            RangeBy::Score => Bounds::Scores(ScoreBound::parse(min)?, ScoreBound::parse(max)?),
            RangeBy::Lex => Bounds::Members(LexBound::parse(min)?, LexBound::parse(max)?),
        })
    }

    /// The ranks of the members that lie within the bounds.
    fn ranks(self, set: &SortedSet) -> Range<usize> {
        let (start, end) = match self {
            Bounds::Ranks(start, stop) => return parse::positions(start, stop, set.len()),
            Bounds::Scores(min, max) => {
                // Members equal to an exclusive minimum lie before the range's start, and members equal to an
                // inclusive maximum lie before its end.
                (min.count_below(set, min.exclusive), max.count_below(set, !max.exclusive))
            }
            Bounds::Members(min, max) => (min.start_rank(set), max.end_rank(set)),
        };
        start..end.max(start)
    }
}

/// The value of [`Query::count`] if there is no `LIMIT` option.
const NO_LIMIT: i64 = -1;

/// What `ZRANGE` and its relatives ask for.
struct Query<'a> {
    bounds: Bounds<'a>,
    reversed: bool,
    with_scores: bool,
    /// How many members to skip, in the order of the reply. A negative offset skips them all.
    offset: i64,
    /// How many members to take after that. A negative count takes them all.
    count: i64,
}

impl<'a> Query<'a> {
    /// Parses the arguments `start stop`, which begin at index `at`, and then the options.
    fn parse(args: Args<'a>, at: usize, variant: Variant) -> Outcome<Query<'a>> {
        let (mut by, mut reversed, name_implies_options) = match variant {
            Variant::Range | Variant::RangeStore => (RangeBy::Rank, false, false),
            Variant::Ascending(by) => (by, false, true),
            Variant::Descending(by) => (by, true, true),
        };
        let (mut with_scores, mut offset, mut count, mut option_at) = (false, 0, NO_LIMIT, at + 2);
        while option_at < args.len() {
            if variant != Variant::RangeStore && args.is(option_at, "withscores") {
                with_scores = true;
            } else if args.is(option_at, "limit") && option_at + 2 < args.len() {
                (offset, count) = (args.integer(option_at + 1)?, args.integer(option_at + 2)?);
                option_at += 2;
            } else if name_implies_options {
                return Err(Error::SYNTAX);
            } else if !reversed && args.is(option_at, "rev") {
                reversed = true;
            } else if by == RangeBy::Rank && args.is(option_at, "byscore") {
                by = RangeBy::Score;
            } else if by == RangeBy::Rank && args.is(option_at, "bylex") {
                by = RangeBy::Lex;
            } else {
                return Err(Error::SYNTAX);
            }
            option_at += 1;
        }
        if by == RangeBy::Rank && count != NO_LIMIT {
            return Err(Error::new(
                "ERR syntax error, LIMIT is only supported in combination with either BYSCORE or BYLEX",
            ));
        } else if by == RangeBy::Lex && with_scores {
            return Err(Error::new("ERR syntax error, WITHSCORES not supported in combination with BYLEX"));
        }
        // A reversed range of scores or members gives its maximum first.
        let (min_at, max_at) = if reversed && by != RangeBy::Rank { (at + 1, at) } else { (at, at + 1) };
        Ok(Query { bounds: Bounds::parse(args, min_at, max_at, by)?, reversed, with_scores, offset, count })
    }

    /// The ascending ranks of the members to return, after `REV` and `LIMIT` are applied.
    fn ranks(&self, set: &SortedSet) -> Range<usize> {
        let ranks = self.bounds.ranks(set);
        if let Bounds::Ranks(..) = self.bounds {
            // With `REV`, the bounds count from the highest score, so they are mirrored.
            return if self.reversed { set.len() - ranks.end..set.len() - ranks.start } else { ranks };
        }
        let clamped = |amount: i64, max: usize| usize::try_from(amount).map_or(max, |amount| amount.min(max));
        let skipped = clamped(self.offset, ranks.len());
        let taken = clamped(self.count, ranks.len() - skipped);
        let start = if self.reversed { ranks.end - skipped - taken } else { ranks.start + skipped };
        start..start + taken
    }
}

/// `ZRANGE key start stop [BYSCORE | BYLEX] [REV] [LIMIT offset count] [WITHSCORES]`, and its older forms.
fn zrange(engine: &mut Engine, args: Args, variant: Variant, reply: &mut dyn Reply) -> Outcome {
    let query = Query::parse(args, 2, variant)?;
    let Some(set) = engine.db().lookup_read_as::<SortedSet>(args[1])? else { return reply.array(0) };
    let ranks = query.ranks(set);
    let (len, members) = (ranks.len(), set.range(ranks));
    if query.reversed {
        reply_members(reply, len, members.rev(), query.with_scores)
    } else {
        reply_members(reply, len, members, query.with_scores)
    }
}

/// `ZRANGESTORE destination source start stop [BYSCORE | BYLEX] [REV] [LIMIT offset count]`
fn zrangestore(engine: &mut Engine, args: Args, reply: &mut dyn Reply) -> Outcome {
    let query = Query::parse(args, 3, Variant::RangeStore)?;
    let source = engine.db().lookup_read_as::<SortedSet>(args[2])?;
    let members: Vec<_> = source.map_or(Vec::new(), |set| set.range(query.ranks(set)).collect());
    let result = (Value::SortedSet(Box::new(SortedSet::from_sorted(&members))), members.len());
    destination::store(engine, args[1], result, Event::ZRangeStore, reply)
}

/// `ZCOUNT key min max`, `ZLEXCOUNT key min max`
fn count(engine: &mut Engine, args: Args, by: RangeBy, reply: &mut dyn Reply) -> Outcome {
    let bounds = Bounds::parse(args, 2, 3, by)?;
    reply.count(engine.db().lookup_read_as::<SortedSet>(args[1])?.map_or(0, |set| bounds.ranks(set).len()))
}

/// `ZREMRANGEBYRANK key start stop`, `ZREMRANGEBYSCORE key min max`, `ZREMRANGEBYLEX key min max`
fn remove(engine: &mut Engine, args: Args, by: RangeBy, reply: &mut dyn Reply) -> Outcome {
    let bounds = Bounds::parse(args, 2, 3, by)?;
    let event = match by {
        RangeBy::Rank => Event::ZRemRangeByRank,
        RangeBy::Score => Event::ZRemRangeByScore,
        RangeBy::Lex => Event::ZRemRangeByLex,
    };
    let Some(mut set) = engine.db().edit::<SortedSet>(args[1], event)? else { return reply.count(0) };
    let ranks = bounds.ranks(&set);
    set.remove_ranks(ranks.clone());
    reply.count(ranks.len())
}
