//! Lua's string patterns, with a matcher that does not recurse and that counts its work towards the script's
//! time limit.
//!
//! A Lua pattern has no alternatives, so it parses to a flat list of [`Item`]s. The matcher tries the items
//! in order. Each repetition, such as `a*`, records a [`BacktrackPoint`], and after a mismatch the
//! matcher returns to the latest such point and tries a different number of repeats.
//!
//! A malformed part of a pattern also becomes an item, because Lua reports the error only if a match gets
//! that far.

use std::ops::Range;

use smallvec::SmallVec;

use crate::engine::lua::helpers::until_nul;
use crate::engine::lua::limits;
use crate::engine::lua::vm::{Lua, LuaResult};

const MAX_CAPTURES: usize = 32;

/// The bytes that one position of a pattern can match.
#[derive(Clone, Copy)]
enum ByteSet<'a> {
    Any,
    Byte(u8),
    /// A class such as `%d`, or an escaped byte such as `%.`. This holds the byte after the `%`.
    Class(u8),
    /// A set such as `[a-z_]`. This holds the text between the brackets.
    Listed(&'a [u8]),
}

#[derive(Clone, Copy)]
enum Item<'a> {
    /// As many bytes of the set as possible, from `min` to `max`. This covers `?`, `*`, `+` and a single
    /// byte.
    Greedy { set: ByteSet<'a>, min: usize, max: usize },
    /// `-`: as few bytes of the set as possible.
    Lazy(ByteSet<'a>),
    /// The start of the capture with this index in [`Pattern::captures`].
    Open(usize),
    /// The end of the capture with this index.
    Close(usize),
    /// `%1` to `%9`: the text of the earlier capture with this index, which counts from 0.
    BackReference(usize),
    /// `%b`, with its opening and closing bytes.
    Balanced(u8, u8),
    /// `%f`: a place where the previous byte is not in the set and the next byte is.
    Frontier(ByteSet<'a>),
    /// `$`
    End,
    /// A syntax error, with its message.
    Malformed(&'static str),
}

/// What a pair of parentheses has captured, as offsets in the subject string.
#[derive(Clone)]
pub(super) enum Capture {
    /// A capture whose `(` has no `)` in the pattern. This holds the offset at which it starts.
    Unfinished(usize),
    /// `()`, which captures its own position.
    Position(usize),
    Text(Range<usize>),
}

/// A repetition that has matched, and that could also match a different number of bytes.
struct BacktrackPoint {
    /// The repetition's index among the pattern's items.
    item_index: usize,
    /// The earliest offset in the subject at which the repetition may end.
    shortest_end: usize,
    /// The offset at which the repetition ends in the present attempt.
    end: usize,
}

pub(super) struct Pattern<'a> {
    lua: Lua<'a>,
    items: SmallVec<[Item<'a>; 8]>,
    /// The captures of the last match.
    pub captures: SmallVec<[Capture; 4]>,
    backtrack_points: SmallVec<[BacktrackPoint; 4]>,
}

/// Whether `byte` is in the class whose letter is `class`. An upper-case letter negates the class.
#[inline]
fn in_class(class: u8, byte: u8) -> bool {
    let member = match class.to_ascii_lowercase() {
        b'a' => byte.is_ascii_alphabetic(),
        b'c' => byte.is_ascii_control(),
        b'd' => byte.is_ascii_digit(),
        b'l' => byte.is_ascii_lowercase(),
        b'p' => byte.is_ascii_punctuation(),
        b's' => matches!(byte, b' ' | b'\t'..=b'\r'),
        b'u' => byte.is_ascii_uppercase(),
        b'w' => byte.is_ascii_alphanumeric(),
        b'x' => byte.is_ascii_hexdigit(),
        b'z' => byte == 0,
        _ => return class == byte,
    };
    member == class.is_ascii_lowercase()
}

/// Whether `byte` is in a set such as `[a-z_]`. `list` is the text between the brackets, without any `^`.
fn in_list(mut list: &[u8], byte: u8) -> bool {
    loop {
        let member;
        (member, list) = match list {
            [] => return false,
            [b'%', class, rest @ ..] => (in_class(*class, byte), rest),
            // A `%` is left at the end only after a range that ends in `%`, as in `[a-%%]`. Lua then reads it
            // as escaping the closing bracket.
            [b'%'] => return byte == b']',
            [low, b'-', high, rest @ ..] => ((*low..=*high).contains(&byte), rest),
            [only, rest @ ..] => (*only == byte, rest),
        };
        if member {
            return true;
        }
    }
}

impl<'a> ByteSet<'a> {
    /// Parses the set at the start of `pattern`, and also returns the rest of the pattern.
    fn parse(pattern: &'a [u8]) -> Result<(Self, &'a [u8]), &'static str> {
        match pattern {
            [] | [b'%'] => Err("malformed pattern (ends with '%')"),
            [b'%', class, rest @ ..] => Ok((ByteSet::Class(*class), rest)),
            [b'.', rest @ ..] => Ok((ByteSet::Any, rest)),
            [b'[', rest @ ..] => {
                // The search for the closing `]` skips escaped bytes and the set's first member, which may
                // itself be a `]`.
                let mut end = usize::from(rest.starts_with(b"^"));
                loop {
                    end += if rest.get(end) == Some(&b'%') { 2 } else { 1 };
                    if *rest.get(end).ok_or("malformed pattern (missing ']')")? == b']' {
                        return Ok((ByteSet::Listed(&rest[..end]), &rest[end + 1..]));
                    }
                }
            }
            [byte, rest @ ..] => Ok((ByteSet::Byte(*byte), rest)),
        }
    }

    #[inline(always)]
    fn contains(self, lua: Lua, byte: u8) -> LuaResult<bool> {
        lua.count_work(if let ByteSet::Listed(list) = self { list.len() } else { 1 })?;
        Ok(match self {
            ByteSet::Any => true,
            ByteSet::Byte(only) => byte == only,
            ByteSet::Class(class) => in_class(class, byte),
            ByteSet::Listed([b'^', list @ ..]) => !in_list(list, byte),
            ByteSet::Listed(list) => in_list(list, byte),
        })
    }
}

impl<'a> Pattern<'a> {
    /// Parses a pattern, from which the caller has removed any leading `^`. The result is boxed because calls
    /// of `gsub` can nest 200 deep on a small stack.
    pub fn new(lua: Lua<'a>, text: &'a [u8]) -> LuaResult<Box<Self>> {
        let mut text = until_nul(text);
        if text.len() > limits::MAX_PATTERN_BYTES {
            return Err(lua.fail(format!(
                "pattern is longer than the limit of {} KiB",
                limits::MAX_PATTERN_BYTES >> 10
            )));
        }
        lua.count_work(text.len() + 1)?;
        let mut pattern = Box::new(Pattern {
            lua,
            items: SmallVec::new(),
            captures: SmallVec::new(),
            backtrack_points: SmallVec::new(),
        });
        while !text.is_empty() {
            let (item, rest) = pattern.parse(text).unwrap_or_else(|problem| (Item::Malformed(problem), &[]));
            pattern.items.push(item);
            text = rest;
        }
        Ok(pattern)
    }

    /// Parses the first item of `text`, and also returns the rest. Captures are added with offsets of 0,
    /// which a match later fills in.
    fn parse(&mut self, text: &'a [u8]) -> Result<(Item<'a>, &'a [u8]), &'static str> {
        let is_open = |capture: &Capture| matches!(capture, Capture::Unfinished(_));
        Ok(match text {
            [b'(', ..] if self.captures.len() == MAX_CAPTURES => return Err("too many captures"),
            [b'(', rest @ ..] => {
                let after_empty_parens = rest.strip_prefix(b")");
                self.captures
                    .push(after_empty_parens.map_or(Capture::Unfinished(0), |_| Capture::Position(0)));
                (Item::Open(self.captures.len() - 1), after_empty_parens.unwrap_or(rest))
            }
            [b')', rest @ ..] => {
                let index = self.captures.iter().rposition(is_open).ok_or("invalid pattern capture")?;
                self.captures[index] = Capture::Text(0..0);
                (Item::Close(index), rest)
            }
            [b'$'] => (Item::End, &[]),
            [b'%', b'b', open, close, rest @ ..] => (Item::Balanced(*open, *close), rest),
            [b'%', b'b', ..] => return Err("unbalanced pattern"),
            [b'%', b'f', b'[', ..] => {
                ByteSet::parse(&text[2..]).map(|(set, rest)| (Item::Frontier(set), rest))?
            }
            [b'%', b'f', ..] => return Err("missing '[' after '%f' in pattern"),
            [b'%', digit @ b'0'..=b'9', rest @ ..] => {
                let index = usize::from(digit.wrapping_sub(b'1'));
                self.captures
                    .get(index)
                    .filter(|capture| !is_open(capture))
                    .ok_or("invalid capture index")?;
                (Item::BackReference(index), rest)
            }
            _ => match ByteSet::parse(text)? {
                (set, [b'?', rest @ ..]) => (Item::Greedy { set, min: 0, max: 1 }, rest),
                (set, [b'*', rest @ ..]) => (Item::Greedy { set, min: 0, max: usize::MAX }, rest),
                (set, [b'+', rest @ ..]) => (Item::Greedy { set, min: 1, max: usize::MAX }, rest),
                (set, [b'-', rest @ ..]) => (Item::Lazy(set), rest),
                (set, rest) => (Item::Greedy { set, min: 1, max: 1 }, rest),
            },
        })
    }

    /// The first match that starts at `from` or, unless `anchored`, after it.
    pub fn find(&mut self, subject: &[u8], from: usize, anchored: bool) -> LuaResult<Option<Range<usize>>> {
        for start in (from..=subject.len()).take(if anchored { 1 } else { usize::MAX }) {
            if let Some(end) = self.match_at(subject, start)? {
                return Ok(Some(start..end));
            }
        }
        Ok(None)
    }

    /// Where a match that starts at offset `at` ends, if there is one.
    fn match_at(&mut self, subject: &[u8], mut at: usize) -> LuaResult<Option<usize>> {
        self.backtrack_points.clear();
        let mut item_index = 0;
        while item_index < self.items.len() {
            self.lua.count_work(1)?;
            (item_index, at) = match self.advance(item_index, subject, at)? {
                Some(end) => (item_index + 1, end),
                None => match self.backtrack(subject)? {
                    Some(resumed) => resumed,
                    None => return Ok(None),
                },
            };
        }
        Ok(Some(at))
    }

    /// Matches one item at offset `at`, and returns where the match ends. A greedy repetition first tries its
    /// longest length, and a lazy one its shortest.
    fn advance(&mut self, item_index: usize, subject: &[u8], at: usize) -> LuaResult<Option<usize>> {
        let (lua, rest) = (self.lua, &subject[at..]);
        let len = match self.items[item_index] {
            Item::Greedy { set, min, max } => {
                let mut len = 0;
                while len < max.min(rest.len()) && set.contains(lua, rest[len])? {
                    len += 1;
                }
                if len > min {
                    self.backtrack_points.push(BacktrackPoint {
                        item_index,
                        shortest_end: at + min,
                        end: at + len,
                    });
                }
                (len >= min).then_some(len)
            }
            Item::Lazy(_) => {
                self.backtrack_points.push(BacktrackPoint { item_index, shortest_end: at, end: at });
                Some(0)
            }
            Item::Open(index) => {
                match &mut self.captures[index] {
                    Capture::Unfinished(start)
                    | Capture::Position(start)
                    | Capture::Text(Range { start, .. }) => {
                        *start = at;
                    }
                }
                Some(0)
            }
            Item::Close(index) => {
                if let Capture::Text(range) = &mut self.captures[index] {
                    range.end = at;
                }
                Some(0)
            }
            Item::BackReference(index) => match self.captures[index].clone() {
                Capture::Text(range) => {
                    lua.count_work(range.len() / limits::BYTES_PER_WORK_UNIT)?;
                    rest.starts_with(&subject[range.clone()]).then_some(range.len())
                }
                _ => None,
            },
            Item::Balanced(open, close) if rest.first() == Some(&open) => {
                let mut depth = 1_usize;
                let end = rest[1..].iter().position(|&byte| {
                    depth = if byte == close { depth - 1 } else { depth + usize::from(byte == open) };
                    depth == 0
                });
                lua.count_work(end.unwrap_or(rest.len()))?;
                // The length includes the opening byte and the closing byte.
                end.map(|end| end + 2)
            }
            Item::Balanced(..) => None,
            Item::Frontier(set) => {
                // Lua treats the subject as having a zero byte beyond each of its ends.
                let (before, after) = (subject[..at].last().unwrap_or(&0), rest.first().unwrap_or(&0));
                (!set.contains(lua, *before)? && set.contains(lua, *after)?).then_some(0)
            }
            Item::End => rest.is_empty().then_some(0),
            Item::Malformed(problem) => return Err(lua.fail(problem)),
        };
        Ok(len.map(|len| at + len))
    }

    /// Finds the latest repetition that could match another length, and makes it match that length. Returns
    /// the index of the next item and the offset in the subject from which to continue, or `None` if nothing
    /// is left to try.
    fn backtrack(&mut self, subject: &[u8]) -> LuaResult<Option<(usize, usize)>> {
        while let Some(point) = self.backtrack_points.last_mut() {
            let next = match (self.items[point.item_index], subject.get(point.end)) {
                (Item::Lazy(set), Some(&byte)) => set.contains(self.lua, byte)?.then_some(point.end + 1),
                (Item::Lazy(_), None) => None,
                _ => (point.end > point.shortest_end).then(|| point.end - 1),
            };
            if let Some(at) = next {
                point.end = at;
                return Ok(Some((point.item_index + 1, at)));
            }
            self.backtrack_points.pop();
        }
        Ok(None)
    }
}
