//! `SORT`, which orders the elements of a list, set or sorted set.
//!
//! The options `BY` and `GET` take a *pattern* that names another key for each element. For the element `7`,
//! the pattern `user:*->age` gives the field `age` of the hash `user:7`. The value that `BY` finds is the
//! element's *weight*, by which it is sorted. The *page* is the part of the result that `LIMIT` selects.

use std::cmp::Ordering;
use std::ops::Range;

use super::flag::{DENY_OOM, READ, WRITE};
use super::{Command, Growth, Keys, destination, row};
use crate::engine::Engine;
use crate::engine::store::{Event, ManyKeys, Value};
use crate::resp::{Args, Error, MAX_BUFFERED_BYTES, Outcome, Reply, number};

/// Each row gives a command's name, arity, flags, key positions and handler. See [`Command`].
pub(super) const COMMANDS: &[Command] = &[
    row("sort", -2, WRITE | DENY_OOM, Keys::OneAndComputed(store_key_position), |engine, args, reply| {
        let allows_store = true;
        sort(engine, args, &Options::parse(args, allows_store)?, reply)
    })
    .grows(Growth::Unbounded),
    row("sort_ro", -2, READ, Keys::OneAndComputed(no_store_key), |engine, args, reply| {
        let allows_store = false;
        sort(engine, args, &Options::parse(args, allows_store)?, reply)
    }),
];

/// A pattern of `BY` or `GET`.
#[derive(Clone, Copy)]
enum Pattern<'a> {
    /// `#`, which gives the element itself.
    Element,
    /// `prefix*suffix` names a string, and `prefix*suffix->field` a field of a hash. The element takes the
    /// place of the `*`.
    Key { prefix: &'a [u8], suffix: &'a [u8], field: Option<&'a [u8]> },
    /// A pattern without a `*` finds nothing.
    Nothing,
}

impl<'a> Pattern<'a> {
    fn parse(text: &'a [u8]) -> Pattern<'a> {
        let Some(star) = memchr::memchr(b'*', text) else {
            return if text == b"#" { Pattern::Element } else { Pattern::Nothing };
        };
        let (prefix, rest) = (&text[..star], &text[star + 1..]);
        match rest.windows(2).position(|pair| pair == b"->").filter(|arrow| arrow + 2 < rest.len()) {
            Some(arrow) => Pattern::Key { prefix, suffix: &rest[..arrow], field: Some(&rest[arrow + 2..]) },
            None => Pattern::Key { prefix, suffix: rest, field: None },
        }
    }

    fn look_up<'v>(self, keys: &mut ManyKeys<'v>, element: &'v [u8]) -> Option<&'v [u8]> {
        match self {
            Pattern::Element => Some(element),
            Pattern::Nothing => None,
            Pattern::Key { prefix, suffix, field } => {
                match (&keys.lookup(&[prefix, element, suffix].concat())?.value, field) {
                    (Value::String(string), None) => Some(string),
                    (Value::Hash(hash), Some(field)) => hash.get(field),
                    _ => None,
                }
            }
        }
    }
}

struct Options<'a> {
    /// What to sort by. This is `None` after a `BY` without a `*`, which asks to keep the stored order.
    by: Option<Pattern<'a>>,
    /// What to return for each element.
    gets: Vec<Pattern<'a>>,
    descending: bool,
    /// Whether to compare bytes, and not numbers.
    alpha: bool,
    /// `LIMIT`: how many elements to skip.
    offset: usize,
    /// `LIMIT`: how many elements to return.
    count: usize,
    /// The index of `STORE`'s key among the arguments.
    store_at: Option<usize>,
}

impl<'a> Options<'a> {
    fn parse(args: Args<'a>, allows_store: bool) -> Outcome<Options<'a>> {
        let mut options = Options {
            by: Some(Pattern::Element),
            gets: Vec::new(),
            descending: false,
            alpha: false,
            offset: 0,
            count: usize::MAX,
            store_at: None,
        };
        let mut at = 2;
        while at < args.len() {
            if args.is(at, "asc") || args.is(at, "desc") {
                options.descending = args.is(at, "desc");
            } else if args.is(at, "alpha") {
                options.alpha = true;
            } else if args.is(at, "limit") && at + 2 < args.len() {
                // A negative offset counts as 0, and a negative count means no limit.
                options.offset = args.integer(at + 1)?.try_into().unwrap_or(0);
                options.count = args.integer(at + 2)?.try_into().unwrap_or(usize::MAX);
                at += 2;
            } else {
                let operand = *args.0.get(at + 1).ok_or(Error::SYNTAX)?;
                if allows_store && args.is(at, "store") {
                    options.store_at = Some(at + 1);
                } else if args.is(at, "get") {
                    options.gets.push(Pattern::parse(operand));
                } else if args.is(at, "by") {
                    // A `BY` without a `*` turns sorting off, and no later `BY` turns it on again.
                    let sorts = operand.contains(&b'*');
                    options.by = options.by.and(sorts.then(|| Pattern::parse(operand)));
                } else {
                    return Err(Error::SYNTAX);
                }
                at += 1;
            }
            at += 1;
        }
        if options.gets.is_empty() {
            options.gets.push(Pattern::Element);
        }
        Ok(options)
    }

    /// The positions that `LIMIT` selects among `len` elements.
    fn page(&self, len: usize) -> Range<usize> {
        self.offset.min(len)..self.offset.saturating_add(self.count).min(len)
    }

    /// Returns the page of `items` in order, without sorting the items that come after it.
    fn sorted_page<T>(&self, mut items: Vec<T>, compare: impl Fn(&T, &T) -> Ordering) -> Vec<T> {
        let page = self.page(items.len());
        let compare = |a: &T, b: &T| if self.descending { compare(b, a) } else { compare(a, b) };
        if page.end < items.len() {
            items.select_nth_unstable_by(page.end, compare);
            items.truncate(page.end);
        }
        items.sort_unstable_by(compare);
        items.drain(..page.start);
        items
    }
}

/// The position of `STORE`'s key among the arguments, or an empty range if there is none.
fn store_key_position(args: Args) -> Range<usize> {
    let allows_store = true;
    Options::parse(args, allows_store).ok().and_then(|options| options.store_at).map_or(0..0, |at| at..at + 1)
}

/// `SORT_RO` has no `STORE`, so the range of its further keys is empty.
fn no_store_key(_: Args) -> Range<usize> {
    0..0
}

/// `SORT key [BY pattern] [LIMIT offset count] [GET pattern]... [ASC | DESC] [ALPHA] [STORE destination]`,
/// and `SORT_RO`, which has no `STORE`.
fn sort(engine: &mut Engine, args: Args, options: &Options, reply: &mut dyn Reply) -> Outcome {
    let must_be_repeatable = engine.current.script.is_some() || options.store_at.is_some();
    let Some(store_at) = options.store_at else {
        return engine.db().read_many(|keys| {
            let elements = ordered_elements(keys, args[1], options, must_be_repeatable)?;
            reply.array(elements.len().saturating_mul(options.gets.len()))?;
            fetch(keys, &elements, options).try_for_each(|value| reply.optional(value))
        });
    };
    let result = engine.db().read_many(|keys| {
        let elements = ordered_elements(keys, args[1], options, must_be_repeatable)?;
        // Each `GET` multiplies the result, so a short request could otherwise exhaust the memory.
        let (mut items, mut bytes) = (Vec::new(), 0);
        for item in fetch(keys, &elements, options).map(Option::unwrap_or_default) {
            bytes += size_of::<&[u8]>() + item.len();
            if bytes > MAX_BUFFERED_BYTES {
                return Err(Error::new("ERR result of SORT is larger than the limit of 1 GiB"));
            }
            items.push(item);
        }
        Ok((Value::List(Box::new(items.iter().copied().collect())), items.len()))
    })?;
    destination::store(engine, args[store_at], result, Event::SortStore, reply)
}

/// The value that each `GET` pattern finds for each element.
fn fetch<'a>(
    keys: &mut ManyKeys<'a>,
    elements: &[&'a [u8]],
    options: &Options,
) -> impl Iterator<Item = Option<&'a [u8]>> {
    let pairs = elements.iter().flat_map(|&element| options.gets.iter().map(move |&get| (get, element)));
    pairs.map(|(get, element)| get.look_up(keys, element))
}

/// The page of `key`'s elements, in order. A set's stored order is arbitrary. So if `must_be_repeatable`, as
/// in a script or with `STORE`, a set is sorted even when `BY` asks for no sorting. Redis does the same.
fn ordered_elements<'a>(
    keys: &mut ManyKeys<'a>,
    key: &[u8],
    options: &Options,
    must_be_repeatable: bool,
) -> Outcome<Vec<&'a [u8]>> {
    let Some(entry) = keys.lookup(key) else { return Ok(Vec::new()) };
    // The positions to read. Without sorting, only the page is needed, and `DESC` counts it from the end.
    let positions = |len: usize| match (options.by, options.page(len)) {
        (Some(_), _) => 0..len,
        (None, page) if options.descending => len - page.end..len - page.start,
        (None, page) => page,
    };
    let mut elements: Vec<&[u8]> = match &entry.value {
        Value::List(list) => list.range(positions(list.len())).map(|item| &**item).collect(),
        Value::SortedSet(set) => set.range(positions(set.len())).map(|(member, _)| member).collect(),
        Value::Set(set) if options.by.is_some() => set.members().collect(),
        Value::Set(set) if must_be_repeatable => {
            return Ok(options.sorted_page(set.members().collect(), Ord::cmp));
        }
        Value::Set(set) => return Ok(set.range(options.page(set.len())).map(|(member, _)| member).collect()),
        _ => return Err(Error::WRONG_TYPE),
    };
    let Some(by) = options.by else {
        if options.descending {
            elements.reverse();
        }
        return Ok(elements);
    };
    // Equal weights are ordered by their elements.
    let weighted = elements.into_iter().map(|element| (by.look_up(keys, element), element));
    if options.alpha {
        let page = options.sorted_page(weighted.collect(), Ord::cmp);
        return Ok(page.into_iter().map(|(_, element)| element).collect());
    }
    // Every weight is looked up before an invalid one is refused, so that `keyspace_misses` counts as in
    // Redis.
    let mut all_numbers = true;
    let scored = weighted.map(|(weight, element)| {
        let score = weight.map_or(Some(0.0), parse_weight);
        all_numbers &= score.is_some();
        (score.unwrap_or_default(), element)
    });
    let scored: Vec<_> = scored.collect();
    if !all_numbers {
        return Err(Error::new("ERR One or more scores can't be converted into double"));
    }
    let page = options.sorted_page(scored, |a, b| a.0.total_cmp(&b.0).then_with(|| a.1.cmp(b.1)));
    Ok(page.into_iter().map(|(_, element)| element).collect())
}

/// Parses a weight as a number. Most weights are integers, so the quicker integer parser is tried first.
/// Adding zero makes -0 sort as 0.
fn parse_weight(text: &[u8]) -> Option<f64> {
    let score = number::parse_integer(text).map(|integer| integer as f64);
    score.or_else(|| number::parse_double(text)).map(|score| score + 0.0)
}
