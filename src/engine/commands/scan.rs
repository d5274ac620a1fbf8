//! The cursor, options and reply that `SCAN`, `HSCAN`, `SSCAN` and `ZSCAN` share.
//!
//! Keys and elements are stored at numbered positions, and a scan visits them from the last position down to
//! 0. The cursor is the number of positions still to visit: with 25 keys and `COUNT 10`, the cursors returned
//! are 15, 5 and 0. Removing an element moves the last one into its place, so elements only move down, and a
//! scan misses none that is present throughout.

use std::ops::Range;

use crate::engine::glob::Matcher;
use crate::resp::{Args, Error, Outcome, Reply};

const DEFAULT_COUNT: usize = 10;
/// A collection of up to this many elements is returned in one page, as Redis returns its small collections.
const MAX_SINGLE_PAGE_LEN: usize = 128;

/// What is being scanned, which decides the options that are allowed.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Target {
    Keys,
    Hash,
    /// A set, a sorted set, or the locks of `LOCK.LIST`. These allow only `MATCH` and `COUNT`.
    Other,
}

/// One request of a scan.
pub(super) struct Scan<'a> {
    /// The cursor that the client sent. 0 begins a scan.
    cursor: u64,
    /// `COUNT`: how many positions a page visits.
    count: usize,
    pattern: Option<Matcher<'a>>,
    /// `TYPE`, which only `SCAN` has.
    pub type_name: Option<&'a [u8]>,
    /// `NOVALUES`, which only `HSCAN` has.
    pub no_values: bool,
}

impl<'a> Scan<'a> {
    pub fn starting_at(cursor: &[u8]) -> Outcome<Scan<'a>> {
        let cursor = str::from_utf8(cursor).ok().and_then(|digits| digits.parse().ok());
        let cursor = cursor.ok_or(Error::new("ERR invalid cursor"))?;
        Ok(Scan { cursor, count: DEFAULT_COUNT, pattern: None, type_name: None, no_values: false })
    }

    /// Parses the options from argument `at` on.
    pub fn with_options(mut self, args: Args<'a>, mut at: usize, target: Target) -> Outcome<Scan<'a>> {
        while at < args.len() {
            match args.get(at + 1) {
                Some(_) if args.is(at, "count") => match args.integer(at + 1)? {
                    count @ 1.. => self.count = count as usize,
                    _ => return Err(Error::SYNTAX),
                },
                Some(pattern) if args.is(at, "match") => self.pattern = Some(Matcher::new(pattern)),
                Some(name) if args.is(at, "type") && target == Target::Keys => self.type_name = Some(name),
                _ if args.is(at, "novalues") && target == Target::Hash => {
                    self.no_values = true;
                    at += 1;
                    continue;
                }
                _ if args.is(at, "novalues") => {
                    return Err(Error::new("ERR NOVALUES option can only be used in HSCAN"));
                }
                _ => return Err(Error::SYNTAX),
            }
            at += 2;
        }
        Ok(self)
    }

    /// The positions that this page visits in a table of `len` items. The range starts at the next cursor.
    pub fn page(&self, len: usize) -> Range<usize> {
        let end = if self.cursor == 0 { len } else { self.cursor.min(len as u64) as usize };
        end.saturating_sub(self.count)..end
    }

    /// As [`page`](Self::page), for a hash, set or sorted set.
    pub fn collection_page(&self, len: usize) -> Range<usize> {
        if len <= MAX_SINGLE_PAGE_LEN { 0..len } else { self.page(len) }
    }

    pub fn matches(&self, name: &[u8]) -> bool {
        self.pattern.as_ref().is_none_or(|pattern| pattern.matches(name))
    }

    /// Replies with the next cursor and the page's items, or with an error if matching the pattern exceeded
    /// the matcher's limit on steps.
    pub fn reply(&self, reply: &mut dyn Reply, cursor: usize, items: &[impl AsRef<[u8]>]) -> Outcome {
        self.pattern.iter().try_for_each(Matcher::finish).and_then(|()| reply_page(reply, cursor, items))
    }
}

fn reply_page(reply: &mut dyn Reply, cursor: usize, items: &[impl AsRef<[u8]>]) -> Outcome {
    reply.array(2)?;
    reply.text(itoa::Buffer::new().format(cursor))?;
    reply.bulks(items.iter())
}

/// The reply for a key that does not exist.
pub(super) fn reply_empty_page(reply: &mut dyn Reply) -> Outcome {
    let no_items: &[&[u8]] = &[];
    reply_page(reply, 0, no_items)
}
