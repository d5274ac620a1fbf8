//! Commands that read, set, count and search the bits of a string. Bit 0 is the highest bit of the first
//! byte.

use std::ops::Range;

use super::flag::{DENY_OOM, FAST, READ, WRITE};
use super::{Command, Growth, Keys, parse, row};
use crate::engine::Engine;
use crate::engine::simd::vectorised;
use crate::engine::store::{Blob, Event};
use crate::resp::{Args, Error, MAX_BULK_BYTES, Outcome, Reply, number};

/// Each row gives a command's name, arity, flags, key positions and handler. See [`Command`].
pub(super) const COMMANDS: &[Command] = &[
    row("bitcount", -2, READ, Keys::ONE, bitcount),
    row("bitpos", -3, READ, Keys::ONE, bitpos),
    row("getbit", 3, READ | FAST, Keys::ONE, getbit),
    row("setbit", 4, WRITE | DENY_OOM, Keys::ONE, setbit).grows(Growth::Unbounded),
];

/// The unit of the offsets in `GETBIT` and `SETBIT`.
const ONE_BIT: usize = 1;

/// Parses an offset that counts in units of `unit_bits`, and returns it in bits. It must be within the
/// largest possible string.
pub(super) fn bit_offset(text: &[u8], unit_bits: usize) -> Outcome<usize> {
    let offset =
        number::parse_integer(text).and_then(|count| usize::try_from(count).ok()?.checked_mul(unit_bits));
    let offset = offset.filter(|offset| offset / 8 < MAX_BULK_BYTES);
    offset.ok_or(Error::new("ERR bit offset is not an integer or out of range"))
}

/// The bit at `offset`. Bits past the end of the string are 0.
fn bit(bytes: &[u8], offset: usize) -> bool {
    bytes.get(offset / 8).is_some_and(|byte| byte & (0x80 >> (offset % 8)) != 0)
}

/// `GETBIT key offset`
fn getbit(engine: &mut Engine, args: Args, reply: &mut dyn Reply) -> Outcome {
    let offset = bit_offset(args[2], ONE_BIT)?;
    reply.flag(engine.db().lookup_read_as::<Blob>(args[1])?.is_some_and(|bytes| bit(bytes, offset)))
}

/// `SETBIT key offset value`
fn setbit(engine: &mut Engine, args: Args, reply: &mut dyn Reply) -> Outcome {
    let offset = bit_offset(args[2], ONE_BIT)?;
    let value = args.integer_in(3, 0..=1, Error::new("ERR bit is not an integer or out of range"))?;
    let mut bytes = engine.db().edit_or_create::<Blob>(args[1], Event::SetBit)?;
    let (old_byte, was_set, mask) =
        (bytes.get(offset / 8).copied(), bit(&bytes, offset), 0x80 >> (offset % 8));
    let new_byte = old_byte.unwrap_or(0) & !mask | if value == 1 { mask } else { 0 };
    if old_byte != Some(new_byte) {
        bytes.splice(offset / 8, &[new_byte]);
    }
    reply.flag(was_set)
}

/// `start end [BYTE | BIT]`: an inclusive range. A negative index counts from the end of the string.
struct BitRange {
    start: i64,
    end: i64,
    /// 8 if `start` and `end` count bytes, and 1 if they count bits.
    unit_bits: usize,
}

impl BitRange {
    const WHOLE: BitRange = BitRange { start: 0, end: -1, unit_bits: 8 };

    /// Parses the optional `BYTE | BIT` at argument index `at`, and returns the unit's size in bits.
    fn parse_unit(args: Args, at: usize) -> Outcome<usize> {
        if at >= args.len() {
            return Ok(8);
        }
        parse::choice(args, at, &[("byte", 8), ("bit", 1)]).ok_or(Error::SYNTAX)
    }

    /// The offsets of the bits that the range covers in `bytes`.
    fn bits(&self, bytes: &[u8]) -> Range<usize> {
        let positions = parse::string_positions(self.start, self.end, bytes.len() * 8 / self.unit_bits);
        positions.start * self.unit_bits..positions.end * self.unit_bits
    }
}

/// Splits a range of bits into the bits before the first whole byte, the whole bytes, and the bits after.
fn split_at_bytes(bits: Range<usize>) -> (Range<usize>, Range<usize>, Range<usize>) {
    let head_end = bits.start.next_multiple_of(8).min(bits.end);
    let tail_start = (bits.end / 8 * 8).max(head_end);
    (bits.start..head_end, head_end / 8..tail_start / 8, tail_start..bits.end)
}

/// `BITCOUNT key [start end [BYTE | BIT]]`
fn bitcount(engine: &mut Engine, args: Args, reply: &mut dyn Reply) -> Outcome {
    let range = match args.len() {
        2 => BitRange::WHOLE,
        4 | 5 => BitRange {
            start: args.integer(2)?,
            end: args.integer(3)?,
            unit_bits: BitRange::parse_unit(args, 4)?,
        },
        _ => return Err(Error::SYNTAX),
    };
    let bytes = engine.db().lookup_read_as::<Blob>(args[1])?.map_or(&[][..], Blob::as_ref);
    // A range whose ends are both negative and in the wrong order is empty. This is checked first, because
    // clamping could move both ends to 0, and the range would then cover the start of the string.
    if range.start < 0 && range.start > range.end {
        return reply.count(0);
    }
    let (head, whole_bytes, tail) = split_at_bytes(range.bits(bytes));
    reply.count(
        head.chain(tail).filter(|&offset| bit(bytes, offset)).count() + count_ones(&bytes[whole_bytes]),
    )
}

/// Counts the 1 bits by the Harley-Seal method, which needs one population count for every eight words.
///
/// Each bit position of a word has a three-bit counter, whose bits are in `ones`, `twos` and `fours`. Words
/// are added to the counters with bitwise operations, and only the carry out of `fours` is counted in the
/// loop.
fn count_ones(bytes: &[u8]) -> usize {
    /// The number of independent sets of counters, which the compiler updates together with vector
    /// instructions.
    const LANES: usize = 8;
    const WORD_BYTES: usize = 8;
    /// How many words of each block are added to one lane's counters.
    const WORDS_PER_LANE: usize = 8;
    let (words, last_bytes) = bytes.as_chunks::<WORD_BYTES>();
    let (blocks, _) = words.as_chunks::<LANES>().0.as_chunks::<WORDS_PER_LANE>();
    let last_words = &words[blocks.len() * WORDS_PER_LANE * LANES..];
    vectorised(
        #[inline(always)]
        || {
            let ([mut ones, mut twos, mut fours], mut eights) = ([[0; LANES]; 3], 0);
            for block in blocks {
                for lane in 0..LANES {
                    let word = |index: usize| u64::from_ne_bytes(block[index][lane]);
                    let mut add_pair =
                        |index: usize| add_with_carry(&mut ones[lane], word(index), word(index + 1));
                    let carries = [add_pair(0), add_pair(2), add_pair(4), add_pair(6)];
                    let carry_a = add_with_carry(&mut twos[lane], carries[0], carries[1]);
                    let carry_b = add_with_carry(&mut twos[lane], carries[2], carries[3]);
                    eights += u64::from(add_with_carry(&mut fours[lane], carry_a, carry_b).count_ones());
                }
            }
            let count = |counters: [u64; LANES]| counters.into_iter().map(u64::count_ones).sum::<u32>();
            let remainder = 4 * count(fours)
                + 2 * count(twos)
                + count(ones)
                + last_words.iter().map(|&word| u64::from_ne_bytes(word).count_ones()).sum::<u32>()
                + last_bytes.iter().map(|byte| byte.count_ones()).sum::<u32>();
            8 * eights as usize + remainder as usize
        },
    )
}

/// At each bit position, adds the bits of `a` and `b` to the bit of `sum`. Returns the carries.
#[inline(always)]
fn add_with_carry(sum: &mut u64, a: u64, b: u64) -> u64 {
    let carries = a & b | (a ^ b) & *sum;
    *sum ^= a ^ b;
    carries
}

/// `BITPOS key bit [start [end [BYTE | BIT]]]`
fn bitpos(engine: &mut Engine, args: Args, reply: &mut dyn Reply) -> Outcome {
    let wanted = match args.integer(2)? {
        bit @ (0 | 1) => bit == 1,
        _ => return Err(Error::new("ERR The bit argument must be 1 or 0.")),
    };
    let range = match args.len() {
        3 => BitRange::WHOLE,
        4 => BitRange { start: args.integer(3)?, ..BitRange::WHOLE },
        5 | 6 => BitRange {
            start: args.integer(3)?,
            unit_bits: BitRange::parse_unit(args, 5)?,
            end: args.integer(4)?,
        },
        _ => return Err(Error::SYNTAX),
    };
    let Some(bytes) = engine.db().lookup_read_as::<Blob>(args[1])? else {
        // A missing key counts as all zeros: it has no 1 bit, and its first 0 bit is at offset 0.
        return reply.integer(if wanted { -1 } else { 0 });
    };
    let bits = range.bits(bytes);
    // If the request gives no `end`, the string is treated as if 0 bits followed it.
    let past_the_end = (!wanted && args.len() < 5 && !bits.is_empty()).then_some(bits.end);
    reply.integer(find_bit(bytes, bits, wanted).or(past_the_end).map_or(-1, |offset| offset as i64))
}

fn find_bit(bytes: &[u8], bits: Range<usize>, wanted: bool) -> Option<usize> {
    let (head, whole_bytes, _) = split_at_bytes(bits.clone());
    let is_wanted = |&offset: &usize| bit(bytes, offset) == wanted;
    head.clone().find(is_wanted).or_else(|| {
        let skipped = count_leading(&bytes[whole_bytes], if wanted { 0 } else { u8::MAX });
        (head.end + skipped * 8..bits.end).find(is_wanted)
    })
}

/// How many bytes at the start of `bytes` are `filler`.
fn count_leading(bytes: &[u8], filler: u8) -> usize {
    const BLOCK_BYTES: usize = 256;
    let blocks = bytes.as_chunks::<BLOCK_BYTES>().0.iter();
    let skipped = BLOCK_BYTES * blocks.take_while(|&block| *block == [filler; BLOCK_BYTES]).count();
    skipped + bytes[skipped..].iter().take_while(|&&byte| byte == filler).count()
}

#[cfg(test)]
mod tests {
    #[test]
    fn count_ones_agrees_with_counting_each_byte_at_any_length() {
        let mut random = fastrand::Rng::with_seed(1);
        // This is more than two of the 512-byte blocks that `count_ones` works on.
        let max_len = 1100;
        for bytes in [(0..max_len).map(|_| random.u8(..)).collect(), vec![u8::MAX; max_len]] {
            let mut expected = 0;
            for (index, byte) in bytes.iter().enumerate() {
                expected += byte.count_ones() as usize;
                assert_eq!(super::count_ones(&bytes[..=index]), expected);
            }
        }
    }
}
