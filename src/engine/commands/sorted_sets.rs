//! Commands that add, remove and look up individual members of a sorted set. Ranges, pops and set operations
//! have modules of their own.

use super::flag::{DENY_OOM, FAST, READ, WRITE};
use super::scan::{self, Scan, Target};
use super::{Command, Growth, Keys, Role, parse, row, sample};
use crate::engine::Engine;
use crate::engine::store::{End, Event, SortedSet};
use crate::resp::{Args, Error, Outcome, Reply, number};

/// Each row gives a command's name, arity, flags, key positions and handler. See [`Command`]. `grows` says
/// how a command can add data, for the memory limit. `Role::Field` marks a command that may check or release
/// a lock whose owner is the member after the key.
pub(super) const COMMANDS: &[Command] = &[
    row("zadd", -4, WRITE | DENY_OOM | FAST, Keys::ONE, |engine, args, reply| {
        zadd(engine, args, AddOptions::default(), reply)
    })
    .grows(Growth::ScoresMembers),
    row("zcard", 2, READ | FAST, Keys::ONE, zcard),
    row("zincrby", 4, WRITE | DENY_OOM | FAST, Keys::ONE, |engine, args, reply| {
        zadd(engine, args, AddOptions { increment: true, ..AddOptions::default() }, reply)
    })
    .grows(Growth::ScoresMembers),
    row("zmscore", -3, READ | FAST, Keys::ONE, zmscore),
    row("zrandmember", -2, READ, Keys::ONE, zrandmember),
    row("zrank", -3, READ | FAST, Keys::ONE, |engine, args, reply| zrank(engine, args, End::Left, reply)),
    row("zrem", -3, WRITE | FAST, Keys::ONE, zrem).with_role(Role::Field),
    row("zrevrank", -3, READ | FAST, Keys::ONE, |engine, args, reply| zrank(engine, args, End::Right, reply)),
    row("zscan", -3, READ, Keys::ONE, zscan),
    row("zscore", 3, READ | FAST, Keys::ONE, zscore).with_role(Role::Field),
];

/// Replies with `len` members, each paired with its score if `with_scores`.
pub(super) fn reply_members<'a>(
    reply: &mut dyn Reply,
    len: usize,
    mut members: impl Iterator<Item = (&'a [u8], f64)>,
    with_scores: bool,
) -> Outcome {
    if !with_scores {
        reply.array(len)?;
        return members.try_for_each(|(member, _)| reply.bulk(member));
    }
    reply.pairs(len)?;
    members.try_for_each(|(member, score)| {
        reply.pair()?;
        reply.bulk(member)?;
        reply.double(score)
    })
}

fn reply_score(reply: &mut dyn Reply, score: Option<f64>) -> Outcome {
    match score {
        Some(score) => reply.double(score),
        None => reply.null(),
    }
}

#[derive(Clone, Copy, Default)]
struct AddOptions {
    /// `NX`: only add new members.
    only_new: bool,
    /// `XX`: only update existing members.
    only_existing: bool,
    /// `GT`: update a member only to a greater score.
    only_greater: bool,
    /// `LT`: update a member only to a lesser score.
    only_less: bool,
    /// `CH`: the reply counts updated members as well as added ones.
    count_changed: bool,
    /// `INCR`: add to the member's score, and reply with the result.
    increment: bool,
}

impl AddOptions {
    /// Adds the request's options to `self`, checks them, and returns the position of the first score.
    fn parse(&mut self, args: Args) -> Outcome<usize> {
        let mut flags = [
            ("nx", &mut self.only_new),
            ("xx", &mut self.only_existing),
            ("gt", &mut self.only_greater),
            ("lt", &mut self.only_less),
            ("ch", &mut self.count_changed),
            ("incr", &mut self.increment),
        ];
        let mut at = 2;
        while parse::set_flag(args, at, &mut flags) {
            at += 1;
        }
        let pairs = args.pairs(at).len();
        if pairs == 0 || !(args.len() - at).is_multiple_of(2) {
            Err(Error::SYNTAX)
        } else if self.only_new && self.only_existing {
            Err(Error::new("ERR XX and NX options at the same time are not compatible"))
        } else if u8::from(self.only_new) + u8::from(self.only_greater) + u8::from(self.only_less) > 1 {
            Err(Error::new("ERR GT, LT, and/or NX options at the same time are not compatible"))
        } else if self.increment && pairs > 1 {
            Err(Error::new("ERR INCR option supports a single increment-element pair"))
        } else {
            Ok(at)
        }
    }
}

/// `ZADD key [NX | XX] [GT | LT] [CH] [INCR] score member...`, `ZINCRBY key increment member`. `options`
/// starts with the options that the command's name implies: `INCR` for `ZINCRBY`.
fn zadd(engine: &mut Engine, args: Args, mut options: AddOptions, reply: &mut dyn Reply) -> Outcome {
    let at = options.parse(args)?;
    let AddOptions { only_new, only_existing, only_greater, only_less, count_changed, increment } = options;
    let scores: smallvec::SmallVec<[f64; 4]> =
        (at..args.len()).step_by(2).map(|at| args.double(at)).collect::<Outcome<_>>()?;
    let mut set = engine
        .db()
        .edit_or_create::<SortedSet>(args[1], if increment { Event::ZIncr } else { Event::ZAdd })?;
    let (mut reply_count, mut last_score) = (0, None);
    for ((_, member), mut score) in args.pairs(at).zip(scores) {
        let old = set.score(member);
        if (only_new && old.is_some()) || (only_existing && old.is_none()) {
            continue;
        }
        if increment && let Some(old) = old {
            score += old;
            if score.is_nan() {
                return Err(Error::new("ERR resulting score is not a number (NaN)"));
            }
        }
        if old.is_some_and(|old| (only_greater && score <= old) || (only_less && score >= old)) {
            continue;
        }
        last_score = Some(score);
        if old != Some(score) {
            // Adding zero drops the sign of -0, as Redis's compact encoding does.
            set.set(member, score + 0.0);
            reply_count += usize::from(old.is_none() || count_changed);
        }
    }
    if increment { reply_score(reply, last_score) } else { reply.count(reply_count) }
}

/// `ZREM key member...`
fn zrem(engine: &mut Engine, args: Args, reply: &mut dyn Reply) -> Outcome {
    let set = engine.db().edit::<SortedSet>(args[1], Event::ZRem)?;
    reply.count(set.map_or(0, |mut set| args.rest(2).filter(|member| set.remove(member)).count()))
}

/// `ZCARD key`
fn zcard(engine: &mut Engine, args: Args, reply: &mut dyn Reply) -> Outcome {
    reply.count(engine.db().lookup_read_as::<SortedSet>(args[1])?.map_or(0, SortedSet::len))
}

/// `ZSCORE key member`
fn zscore(engine: &mut Engine, args: Args, reply: &mut dyn Reply) -> Outcome {
    reply_score(reply, engine.db().lookup_read_as::<SortedSet>(args[1])?.and_then(|set| set.score(args[2])))
}

/// `ZMSCORE key member...`
fn zmscore(engine: &mut Engine, args: Args, reply: &mut dyn Reply) -> Outcome {
    let set = engine.db().lookup_read_as::<SortedSet>(args[1])?;
    reply.array(args.len() - 2)?;
    args.rest(2).try_for_each(|member| reply_score(reply, set.and_then(|set| set.score(member))))
}

/// `ZRANK key member [WITHSCORE]`, `ZREVRANK key member [WITHSCORE]`
fn zrank(engine: &mut Engine, args: Args, from: End, reply: &mut dyn Reply) -> Outcome {
    let with_score = match args.len() {
        3 => false,
        4 if args.is(3, "withscore") => true,
        4 => return Err(Error::SYNTAX),
        _ => return Err(Error::arity(if from == End::Left { "zrank" } else { "zrevrank" })),
    };
    let set = engine.db().lookup_read_as::<SortedSet>(args[1])?;
    let Some((set, rank)) = set.and_then(|set| Some((set, set.rank(args[2])?))) else {
        return if with_score { reply.null_array() } else { reply.null() };
    };
    let rank = if from == End::Left { rank } else { set.len() - 1 - rank };
    if !with_score {
        return reply.count(rank);
    }
    reply.array(2)?;
    reply.count(rank)?;
    reply_score(reply, set.score(args[2]))
}

/// `ZRANDMEMBER key [count [WITHSCORES]]`
fn zrandmember(engine: &mut Engine, args: Args, reply: &mut dyn Reply) -> Outcome {
    if args.len() == 2 {
        return reply.optional(
            engine
                .db()
                .lookup_read_as::<SortedSet>(args[1])?
                .map(|set| set.nth(fastrand::usize(..set.len())).0),
        );
    }
    let (count, with_scores) = sample::count_and_option(args, "withscores")?;
    let Some(set) = engine.db().lookup_read_as::<SortedSet>(args[1])? else { return reply.array(0) };
    let picks = sample::positions(set.len(), count).map(|position| set.nth(position));
    reply_members(reply, picks.len(), picks, with_scores)
}

/// `ZSCAN key cursor [MATCH pattern] [COUNT count]`
fn zscan(engine: &mut Engine, args: Args, reply: &mut dyn Reply) -> Outcome {
    let scan = Scan::starting_at(args[2])?;
    let Some(set) = engine.db().lookup_read_as::<SortedSet>(args[1])? else {
        return scan::reply_empty_page(reply);
    };
    let first_option = 3;
    // `Target::Other` allows only `MATCH` and `COUNT`.
    let scan = scan.with_options(args, first_option, Target::Other)?;
    let page = scan.collection_page(set.len());
    // A set that fits in one page is returned in order of score, as Redis returns its small sets.
    // `range` goes by rank, whereas `nth` goes by position in the set's hash table.
    let members: Vec<_> = if page.len() == set.len() {
        set.range(page.clone()).collect()
    } else {
        page.clone().map(|position| set.nth(position)).collect()
    };
    let found = members.into_iter().filter(|(member, _)| scan.matches(member));
    let items: Vec<_> =
        found.flat_map(|(member, score)| [member.into(), number::format_double(score)]).collect();
    // A scan goes from the last position to the first.
    let next_cursor = page.start;
    scan.reply(reply, next_cursor, &items)
}
