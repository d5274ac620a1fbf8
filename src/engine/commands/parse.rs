//! Parsers for kinds of argument that several commands share: counts, index ranges, list ends and timeouts.

use std::ops::Range;

use crate::engine::Engine;
use crate::engine::store::End;
use crate::resp::{Args, Error, Outcome, number};

/// Parses a count of elements, which cannot be negative. As in Redis, the error says "positive" although 0
/// is allowed.
pub(super) fn count(args: Args, index: usize) -> Outcome<usize> {
    Ok(args.integer_in(index, 0..=i64::MAX, Error::NOT_POSITIVE)? as usize)
}

/// Parses a limit on a number of elements. 0 means no limit, and gives `usize::MAX`. Fails with the message
/// `error` if the argument is negative or not an integer.
pub(super) fn limit(args: Args, index: usize, error: &'static str) -> Outcome<usize> {
    Ok(match args.integer_in(index, 0..=i64::MAX, Error::new(error))? {
        0 => usize::MAX,
        limit => limit as usize,
    })
}

/// Parses a `numkeys` argument, which must be positive.
pub(super) fn key_count(args: Args, index: usize) -> Outcome<usize> {
    Ok(args.integer_in(index, 1..=i64::MAX, Error::new("ERR numkeys should be greater than 0"))? as usize)
}

/// Looks up the argument at `index` in `choices`, ignoring letter case, and returns the value paired with it.
pub(super) fn choice<T: Copy>(args: Args, index: usize, choices: &[(&str, T)]) -> Option<T> {
    choices.iter().find(|(word, _)| args.is(index, word)).map(|&(_, value)| value)
}

/// If the argument at `index` is the name of one of `flags`, in any letter case, sets that flag and returns
/// true.
#[inline]
pub(super) fn set_flag(args: Args, index: usize, flags: &mut [(&str, &mut bool)]) -> bool {
    let Some((_, flag)) = flags.iter_mut().find(|(name, _)| args.is(index, name)) else { return false };
    **flag = true;
    true
}

/// For a request such as `LPOP key [count]`, parses the count with `parse`, if there is one.
pub(super) fn optional_count<T>(args: Args, parse: fn(Args, usize) -> Outcome<T>) -> Outcome<Option<T>> {
    match args.len() {
        2 => Ok(None),
        3 => parse(args, 2).map(Some),
        _ => Err(Error::SYNTAX),
    }
}

/// Parses any integer except `i64::MIN`, which cannot be negated.
pub(super) fn negatable_integer(args: Args, index: usize) -> Outcome<i64> {
    match args.integer(index)? {
        // "must between" is Redis's own wording.
        i64::MIN => {
            Err(format!("ERR value is out of range, value must between {} and {}", -i64::MAX, i64::MAX)
                .into())
        }
        value => Ok(value),
    }
}

/// Converts the inclusive indices `start` and `stop` to a range within `len` elements. A negative index
/// counts from the end.
pub(super) fn positions(start: i64, stop: i64, len: usize) -> Range<usize> {
    let absolute = |position: i64| if position < 0 { position + len as i64 } else { position };
    let (start, stop) = (absolute(start).max(0), absolute(stop).min(len as i64 - 1));
    if start > stop { 0..0 } else { start as usize..stop as usize + 1 }
}

/// As [`positions`], for a string. A negative `stop` that points before the string's first byte counts as
/// index 0, whereas in a list it makes the range empty.
pub(super) fn string_positions(start: i64, stop: i64, len: usize) -> Range<usize> {
    positions(start, stop.max(-(len as i64)), len)
}

/// Parses an argument that names an end of a collection. `left` and `right` are the command's words for the
/// two ends, such as `MIN` and `MAX`.
pub(super) fn end(args: Args, index: usize, [left, right]: [&str; 2]) -> Outcome<End> {
    choice(args, index, &[(left, End::Left), (right, End::Right)]).ok_or(Error::SYNTAX)
}

/// The arguments of `LMPOP`, `ZMPOP` and their blocking forms.
pub(super) struct MultiPop<'a> {
    pub keys: &'a [&'a [u8]],
    pub end: End,
    pub count: usize,
}

/// Parses `numkeys key... end [COUNT count]`, where `at` is the index of `numkeys`. `ends` holds the
/// command's words for the two ends, as in [`end`].
pub(super) fn multi_pop<'a>(args: Args<'a>, at: usize, ends: [&str; 2]) -> Outcome<MultiPop<'a>> {
    let end_at = at + 1 + key_count(args, at)?;
    let end = end(args, end_at, ends)?;
    let mut count = 1;
    if args.is(end_at + 1, "count") && args.len() > end_at + 2 {
        count = args.integer_in(end_at + 2, 1..=i64::MAX, Error::new("ERR count should be greater than 0"))?
            as usize;
        if args.len() > end_at + 3 {
            return Err(Error::SYNTAX);
        }
    } else if args.len() > end_at + 1 {
        return Err(Error::SYNTAX);
    }
    Ok(MultiPop { keys: &args.0[at + 1..end_at], end, count })
}

impl Engine {
    /// Parses a blocking command's timeout in seconds, and returns its deadline. A timeout of 0 means no
    /// deadline.
    pub(super) fn deadline_from_seconds(&self, args: Args, index: usize) -> Outcome<Option<u64>> {
        let seconds = number::parse_double(args[index])
            .ok_or(Error::new("ERR timeout is not a float or out of range"))?;
        if seconds * 1000.0 > i64::MAX as f64 {
            return Err(Error::new("ERR timeout is out of range"));
        }
        self.deadline_after((seconds * 1000.0).ceil() as i64)
    }

    /// As [`Self::deadline_from_seconds`], for a timeout in milliseconds.
    pub(super) fn deadline_from_ms(&self, args: Args, index: usize) -> Outcome<Option<u64>> {
        let not_integer = Error::new("ERR timeout is not an integer or out of range");
        self.deadline_after(args.integer_in(index, i64::MIN..=i64::MAX, not_integer)?)
    }

    /// Returns the deadline that is `timeout_ms` from now, or `None` if `timeout_ms` is 0.
    fn deadline_after(&self, timeout_ms: i64) -> Outcome<Option<u64>> {
        if timeout_ms < 0 {
            return Err(Error::new("ERR timeout is negative"));
        }
        // `deadline_at` returns `None` for a time that is not in the future, which covers a timeout of 0.
        Ok(self.deadline_at(
            self.now.unix_ms().checked_add(timeout_ms).ok_or(Error::new("ERR timeout is out of range"))?,
        ))
    }
}
