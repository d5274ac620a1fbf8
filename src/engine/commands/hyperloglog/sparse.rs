//! The sparse encoding of a HyperLogLog's 16,384 registers (its small counters). The encoded *body* is a
//! sequence of runs of registers that have the same value. In the table, `l` is a bit of a run's length,
//! and `v` is a bit of its value.
//!
//! | Bits | Run |
//! |---|---|
//! | `00llllll` | 1 to 64 zeros |
//! | `01llllll llllllll` | 1 to 16,384 zeros |
//! | `1vvvvvll` | 1 to 4 registers with a value from 1 to 32 |
//!
//! Lengths and values are stored minus one, so a length of 1 is stored as 0.

use std::ops::Range;

use smallvec::SmallVec;

use super::{CORRUPTED, HEADER_BYTES, Histogram, REGISTERS, Registers};
use crate::resp::Outcome;

/// One run of zeros that covers every register.
pub(super) const EMPTY: [u8; 2] = [0x7f, 0xff];

/// The longest body. Redis converts a HyperLogLog to the dense encoding when it would exceed 3,000 bytes.
const MAX_BYTES: usize = 3000 - HEADER_BYTES;
/// The highest register value that this encoding can store.
const MAX_VALUE: u8 = 32;
/// The most registers in a run whose value is not zero.
const MAX_VALUE_RUN: usize = 4;
/// The most registers in a run of zeros that is encoded in one byte.
const MAX_SHORT_ZERO_RUN: usize = 64;

#[derive(Clone, Copy)]
struct Run {
    value: u8,
    len: usize,
}

impl Run {
    /// The run that starts at `at`, and how many bytes it takes.
    #[inline]
    fn read(body: &[u8], at: usize) -> Option<(Run, usize)> {
        let byte = *body.get(at)?;
        let low_bits = usize::from(byte & 0b11_1111);
        Some(match byte >> 6 {
            0b00 => (Run { value: 0, len: low_bits + 1 }, 1),
            0b01 => (Run { value: 0, len: (low_bits << 8 | usize::from(*body.get(at + 1)?)) + 1 }, 2),
            _ => (Run { value: (byte >> 2 & 0b1_1111) + 1, len: (low_bits & 0b11) + 1 }, 1),
        })
    }

    /// Writes nothing for an empty run.
    fn write(self, out: &mut impl Extend<u8>) {
        let Some(stored_len) = self.len.checked_sub(1) else { return };
        match self.value {
            0 if self.len <= MAX_SHORT_ZERO_RUN => out.extend([stored_len as u8]),
            0 => out.extend([0b0100_0000 | (stored_len >> 8) as u8, stored_len as u8]),
            value => out.extend([0b1000_0000 | (value - 1) << 2 | stored_len as u8]),
        }
    }
}

/// Calls `visit` with the registers and the value of each run. Fails unless the runs cover every register.
fn for_each_run(body: &[u8], mut visit: impl FnMut(Range<usize>, u8)) -> Outcome {
    let (mut at, mut first_register) = (0, 0);
    while let Some((run, bytes)) =
        Run::read(body, at).filter(|(run, _)| first_register + run.len <= REGISTERS)
    {
        visit(first_register..first_register + run.len, run.value);
        (at, first_register) = (at + bytes, first_register + run.len);
    }
    if (at, first_register) == (body.len(), REGISTERS) { Ok(()) } else { Err(CORRUPTED) }
}

/// Raises each of `registers` to its value in `body`, where that is higher.
pub(super) fn merge_into(registers: &mut Registers, body: &[u8]) -> Outcome {
    for_each_run(body, |indices, value| {
        if value > 0 {
            registers[indices].iter_mut().for_each(|highest| *highest = value.max(*highest));
        }
    })
}

/// Counts how many registers have each value.
pub(super) fn histogram(body: &[u8]) -> Outcome<Histogram> {
    let mut histogram = [0; 64];
    for_each_run(body, |indices, value| histogram[usize::from(value)] += indices.len() as u32)?;
    Ok(histogram)
}

/// Encodes the registers. No register may exceed [`MAX_VALUE`], which is always true if they came from sparse
/// HyperLogLogs. Returns `None` if the body would be longer than [`MAX_BYTES`].
pub(super) fn encode(registers: &Registers) -> Option<Vec<u8>> {
    let (mut body, mut rest) = (Vec::new(), &registers[..]);
    while let Some(&value) = rest.first() {
        // Zeros are skipped 16 at a time, for speed.
        let (skipped_zeros, max_len) = match value {
            0 => (16 * rest.as_chunks().0.iter().take_while(|&&block| block == [0; 16]).count(), REGISTERS),
            _ => (0, MAX_VALUE_RUN),
        };
        let len = skipped_zeros
            + rest[skipped_zeros..].iter().take(max_len).take_while(|&&next| next == value).count();
        Run { value, len }.write(&mut body);
        rest = &rest[len..];
    }
    (body.len() <= MAX_BYTES).then_some(body)
}

/// The result of [`raise`].
pub(super) enum Raised {
    Yes,
    AlreadyAsHigh,
    /// The value is too high or the body too long for this encoding, and nothing was changed.
    NeedsDense,
}

/// Raises register `index` to `value`, by splitting the run that contains it into at most three runs.
pub(super) fn raise(body: &mut Vec<u8>, index: usize, value: u8) -> Outcome<Raised> {
    if value > MAX_VALUE {
        return Ok(Raised::NeedsDense);
    }
    let (mut previous_at, mut at, mut first_register) = (0, 0, 0);
    let (run, bytes) = loop {
        let (run, bytes) = Run::read(body, at).ok_or(CORRUPTED)?;
        if index < first_register + run.len {
            break (run, bytes);
        }
        (previous_at, at, first_register) = (at, at + bytes, first_register + run.len);
    };
    if run.value >= value {
        return Ok(Raised::AlreadyAsHigh);
    }
    let mut replacement = SmallVec::<[u8; 8]>::new();
    Run { len: index - first_register, ..run }.write(&mut replacement);
    Run { value, len: 1 }.write(&mut replacement);
    Run { len: first_register + run.len - index - 1, ..run }.write(&mut replacement);
    if replacement.len() > bytes && body.len() + replacement.len() - bytes > MAX_BYTES {
        return Ok(Raised::NeedsDense);
    }
    body.splice(at..at + bytes, replacement);
    join_equal_runs(body, previous_at);
    Ok(Raised::Yes)
}

/// Joins adjacent runs that have the same value, among the five runs from byte `at` on. Five covers the runs
/// that a split makes, at most three, and one neighbour on each side.
fn join_equal_runs(body: &mut Vec<u8>, mut at: usize) {
    for _ in 0..5 {
        let Some((run, bytes)) = Run::read(body, at) else { return };
        match Run::read(body, at + bytes) {
            Some((next, _))
                if run.value > 0 && next.value == run.value && run.len + next.len <= MAX_VALUE_RUN =>
            {
                // A run's length is in its byte's lowest bits, so this addition lengthens the first run.
                body[at] += next.len as u8;
                body.remove(at + 1);
            }
            _ => at += bytes,
        }
    }
}
