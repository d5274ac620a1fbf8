//! `BITOP`, which combines strings bit by bit and stores the result.

use super::flag::{DENY_OOM, WRITE};
use super::{Command, Growth, Keys, destination, parse, row};
use crate::engine::Engine;
use crate::engine::simd::vectorised;
use crate::engine::store::{Blob, Event, Value};
use crate::resp::{Args, Error, Outcome, Reply};

/// Each row gives a command's name, arity, flags, key positions and handler. See [`Command`].
pub(super) const COMMANDS: &[Command] =
    &[row("bitop", -4, WRITE | DENY_OOM, Keys::Range { first: 2, last: -1, step: 1 }, bitop)
        .grows(Growth::Unbounded)];

/// An operation of `BITOP`.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Operation {
    And,
    Or,
    Xor,
    Not,
    /// Keeps the bits that are set in the first source and in no other.
    Diff,
    /// Keeps the bits that are set in some other source but not in the first.
    Diff1,
    /// Keeps the bits that are set in the first source and in some other.
    AndOr,
    /// Keeps the bits that are set in exactly one source.
    One,
}

/// `BITOP operation destination key...`
fn bitop(engine: &mut Engine, args: Args, reply: &mut dyn Reply) -> Outcome {
    use Operation::{And, AndOr, Diff, Diff1, Not, One, Or, Xor};
    let names = [
        ("and", And),
        ("or", Or),
        ("xor", Xor),
        ("not", Not),
        ("diff", Diff),
        ("diff1", Diff1),
        ("andor", AndOr),
        ("one", One),
    ];
    let operation = parse::choice(args, 1, &names).ok_or(Error::SYNTAX)?;
    let source_count = args.len() - 3;
    if operation == Not && source_count != 1 {
        return Err(Error::new("ERR BITOP NOT must be called with a single source key."));
    } else if matches!(operation, Diff | Diff1 | AndOr) && source_count == 1 {
        let name = args[1].to_ascii_uppercase();
        return Err(Error::quoting("ERR BITOP ", &name, " must be called with at least two source keys."));
    }
    let bytes = engine.db().read_many(|keys| {
        let sources = args.rest(3).map(|key| Ok(keys.lookup_as::<Blob>(key)?.map_or(&[][..], Blob::as_ref)));
        sources.collect::<Outcome<Vec<_>>>().map(|sources| combine(operation, &sources))
    })?;
    let len = bytes.len();
    destination::store(engine, args[2], (Value::String(bytes.into()), len), Event::Set, reply)
}

/// Applies `operation` to `sources`, of which the shorter ones count as padded with zeros.
///
/// The result is built one *block* at a time, so that the block stays in the processor's fastest cache while
/// the matching *part* of each source is merged into it.
fn combine(operation: Operation, sources: &[&[u8]]) -> Vec<u8> {
    const BLOCK_BYTES: usize = 4096;
    let len = sources.iter().map(|source| source.len()).max().unwrap_or(0);
    let mut result = Vec::with_capacity(len);
    // For `ONE`: the bits of the block that more than one source has.
    let mut repeated = Vec::new();
    for start in (0..len).step_by(BLOCK_BYTES) {
        let end = len.min(start + BLOCK_BYTES);
        let mut parts = sources.iter().map(|source| &source[start.min(source.len())..end.min(source.len())]);
        let first = parts.next().unwrap_or_default();
        // `DIFF1` and `ANDOR` take the union of the other sources before they use the first.
        if !matches!(operation, Operation::Diff1 | Operation::AndOr) {
            result.extend_from_slice(first);
        }
        result.resize(end, 0);
        let block = &mut result[start..];
        match operation {
            // In the closures, `a` is a byte of the result so far, and `b` is a byte of the source.
            Operation::And => parts.for_each(|part| intersect(block, part)),
            Operation::Or => parts.for_each(|part| merge(block, part, |a, b| a | b)),
            Operation::Xor => parts.for_each(|part| merge(block, part, |a, b| a ^ b)),
            Operation::Not => merge(block, first, |_, b| !b),
            Operation::Diff => parts.for_each(|part| merge(block, part, |a, b| a & !b)),
            Operation::Diff1 => {
                parts.for_each(|part| merge(block, part, |a, b| a | b));
                merge(block, first, |a, b| a & !b);
            }
            Operation::AndOr => {
                parts.for_each(|part| merge(block, part, |a, b| a | b));
                intersect(block, first);
            }
            Operation::One => {
                repeated.clear();
                repeated.resize(block.len(), 0);
                parts.for_each(|part| keep_unrepeated(block, &mut repeated, part));
            }
        }
    }
    result
}

/// ANDs `part`, padded with zeros, into `block`.
fn intersect(block: &mut [u8], part: &[u8]) {
    merge(block, part, |a, b| a & b);
    block[part.len()..].fill(0);
}

/// Merges one more source for `ONE`. `once` has the bits that are set in exactly one source so far, and
/// `repeated` those that are set in several.
fn keep_unrepeated(once: &mut [u8], repeated: &mut [u8], part: &[u8]) {
    vectorised(
        #[inline(always)]
        || {
            for ((once, repeated), new) in once.iter_mut().zip(repeated).zip(part) {
                *repeated |= *once & new;
                *once = (*once | new) & !*repeated;
            }
        },
    );
}

/// Replaces each byte of `block` with `operator(that byte, the byte of part)`. Bytes past the end of `part`
/// do not change.
fn merge(block: &mut [u8], part: &[u8], operator: impl Fn(u8, u8) -> u8) {
    vectorised(
        #[inline(always)]
        || block.iter_mut().zip(part).for_each(|(byte, &other)| *byte = operator(*byte, other)),
    );
}
