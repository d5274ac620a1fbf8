//! Parses stream IDs, and ranges and lists of them. An ID is written `ms-sequence`: a Unix time in
//! milliseconds, and a number that orders the entries within that millisecond.

use std::ops::{Range, RangeInclusive};

use smallvec::SmallVec;

use crate::engine::store::StreamId;
use crate::resp::{Args, Error, Outcome};

const INVALID_ID: Error = Error::new("ERR Invalid stream ID specified as stream command argument");
/// Redis refuses a longer ID, even if the excess is leading zeros.
const MAX_ID_BYTES: usize = 127;

/// Parses `ms-sequence`, or a bare `ms`, which gets `default_sequence`.
fn parse_with_default(text: &[u8], default_sequence: u64) -> Outcome<StreamId> {
    let id = || match text.iter().position(|&byte| byte == b'-') {
        Some(dash) => {
            Some(StreamId { ms: parse_part(&text[..dash])?, sequence: parse_part(&text[dash + 1..])? })
        }
        None => Some(StreamId { ms: parse_part(text)?, sequence: default_sequence }),
    };
    id().filter(|_| text.len() <= MAX_ID_BYTES).ok_or(INVALID_ID)
}

/// Parses one of an ID's two numbers. As in Redis, it may have leading spaces, a plus sign and leading zeros.
fn parse_part(text: &[u8]) -> Option<u64> {
    str::from_utf8(text.trim_ascii_start()).ok()?.parse().ok()
}

/// Parses `ms-sequence`, or a bare `ms`, which means `ms-0`.
pub(super) fn parse(text: &[u8]) -> Outcome<StreamId> {
    parse_with_default(text, 0)
}

/// As [`parse_with_default`], but also accepts `-` and `+` for the least and the greatest ID.
pub(super) fn parse_or_extreme(text: &[u8], default_sequence: u64) -> Outcome<StreamId> {
    match text {
        b"-" => Ok(StreamId::ZERO),
        b"+" => Ok(StreamId::MAX),
        _ => parse_with_default(text, default_sequence),
    }
}

/// Parses the start of a range, and returns the first ID in the range. A `(` before the ID excludes it.
pub(super) fn parse_start(text: &[u8]) -> Outcome<StreamId> {
    match text.strip_prefix(b"(") {
        Some(excluded) => parse(excluded)?.next().ok_or(Error::new("ERR invalid start ID for the interval")),
        None => parse_or_extreme(text, 0),
    }
}

/// Parses both ends of a range. If `end` has no sequence number, it gets the greatest possible number.
pub(super) fn parse_range(start: &[u8], end: &[u8]) -> Outcome<RangeInclusive<StreamId>> {
    let start = parse_start(start)?;
    let end = match end.strip_prefix(b"(") {
        Some(excluded) => {
            let end = parse_with_default(excluded, u64::MAX)?.previous();
            end.ok_or(Error::new("ERR invalid end ID for the interval"))?
        }
        None => parse_or_extreme(end, u64::MAX)?,
    };
    Ok(start..=end)
}

/// Parses all the IDs at `positions`, so that a command can refuse an invalid one before changing anything.
pub(super) fn parse_list(args: Args, positions: Range<usize>) -> Outcome<SmallVec<[StreamId; 8]>> {
    args[positions].iter().map(|text| parse(text)).collect()
}

/// The ID argument of `XADD`.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum NewId {
    /// `*`: the server chooses the whole ID.
    Automatic,
    /// `ms-*`: the server chooses the sequence number.
    AutomaticSequence {
        ms: u64,
    },
    Exactly(StreamId),
}

impl NewId {
    pub fn parse(text: &[u8]) -> Outcome<NewId> {
        match text.strip_suffix(b"-*") {
            _ if text.len() > MAX_ID_BYTES => Err(INVALID_ID),
            Some(ms) => Ok(NewId::AutomaticSequence { ms: parse_part(ms).ok_or(INVALID_ID)? }),
            None if text == b"*" => Ok(NewId::Automatic),
            None => parse(text).map(NewId::Exactly),
        }
    }

    /// The ID for an entry that follows `last_id`.
    pub fn resolve(self, last_id: StreamId, now_unix_ms: i64) -> Outcome<StreamId> {
        let exhausted =
            Error::new("ERR The stream has exhausted the last possible ID, unable to add more items");
        let next = last_id.next().ok_or(exhausted)?;
        let id = match self {
            NewId::Automatic => next.max(StreamId { ms: now_unix_ms.cast_unsigned(), sequence: 0 }),
            NewId::AutomaticSequence { ms } if ms == next.ms => next,
            NewId::AutomaticSequence { ms } => StreamId { ms, sequence: 0 },
            NewId::Exactly(id) => id,
        };
        if id < next {
            return Err(Error::new(
                "ERR The ID specified in XADD is equal or smaller than the target stream top item",
            ));
        }
        Ok(id)
    }
}
