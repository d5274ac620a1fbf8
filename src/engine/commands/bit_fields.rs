//! `BITFIELD`, which reads and writes integers of 1 to 64 bits, called *fields*, at any bit offset of a
//! string.
//!
//! A field overlaps at most nine bytes. Those bytes are loaded into the top of a `u128`, called the field's
//! *window*, where shifts can extract or replace the field.

use std::ops::Range;

use super::bitmaps::bit_offset;
use super::flag::{DENY_OOM, FAST, READ, WRITE};
use super::{Command, Growth, Keys, parse, row};
use crate::engine::Engine;
use crate::engine::store::{Blob, Event};
use crate::resp::{Args, Error, Outcome, Reply, number};

/// Each row gives a command's name, arity, flags, key positions and handler. See [`Command`].
pub(super) const COMMANDS: &[Command] = &[
    row("bitfield", -2, WRITE | DENY_OOM, Keys::ONE, |engine, args, reply| {
        let may_write = true;
        bitfield(engine, args, may_write, reply)
    })
    .grows(Growth::Unbounded),
    row("bitfield_ro", -2, READ | FAST, Keys::ONE, |engine, args, reply| {
        let may_write = false;
        bitfield(engine, args, may_write, reply)
    }),
];

/// What a write does with a value that does not fit its field.
#[derive(Clone, Copy)]
enum Overflow {
    Wrap,
    Saturate,
    /// The field stays as it is, and the reply is null.
    Fail,
}

#[derive(Clone, Copy)]
enum Action {
    Get,
    Set(i64, Overflow),
    Increment(i64, Overflow),
}

/// Where an integer is in a string, and its type.
#[derive(Clone, Copy)]
struct Field {
    /// The position of the field's first bit, in bits from the start of the string.
    offset: usize,
    /// The field's width.
    bits: usize,
    signed: bool,
}

impl Field {
    /// Parses a type such as `i16`, and an offset. The offset is in bits, or in fields of that type if it
    /// begins with `#`.
    fn parse(type_name: &[u8], offset: &[u8]) -> Outcome<Field> {
        let width = type_name.get(1..).and_then(number::parse_integer);
        let (signed, bits) = match (type_name.first(), width) {
            (Some(b'i'), Some(bits @ 1..=64)) => (true, bits as usize),
            (Some(b'u'), Some(bits @ 1..=63)) => (false, bits as usize),
            _ => {
                return Err(Error::new(
                    "ERR Invalid bitfield type. Use something like i16 u8. Note that u64 is not supported \
                     but i64 is.",
                ));
            }
        };
        let (digits, bits_per_unit) = match offset.strip_prefix(b"#") {
            Some(index) => (index, bits),
            None => (offset, 1),
        };
        Ok(Field { offset: bit_offset(digits, bits_per_unit)?, bits, signed })
    }

    /// The positions of the bytes that the field overlaps, which are at most nine.
    fn byte_range(self) -> Range<usize> {
        self.offset / 8..(self.offset + self.bits).div_ceil(8)
    }

    /// Returns a number whose highest bytes are the bytes of `string` in [`Self::byte_range`]. Bytes past the
    /// end of the string are zero.
    fn window(self, string: &[u8]) -> u128 {
        let (range, mut window) = (self.byte_range(), [0; 16]);
        let present = &string[range.start.min(string.len())..range.end.min(string.len())];
        window[..present.len()].copy_from_slice(present);
        u128::from_be_bytes(window)
    }

    /// Interprets the highest bits of `aligned` as a value of this field's type.
    fn value_at_top(self, aligned: u128) -> i64 {
        let shift = 128 - self.bits;
        if self.signed { (aligned.cast_signed() >> shift) as i64 } else { (aligned >> shift) as i64 }
    }

    fn read(self, string: &[u8]) -> i64 {
        self.value_at_top(self.window(string) << (self.offset % 8))
    }

    /// The [`window`](Self::window) with `value` in the field.
    fn window_with(self, string: &[u8], value: i64) -> [u8; 16] {
        let shift_to_field = |number: u128| number << (128 - self.bits) >> (self.offset % 8);
        (self.window(string) & !shift_to_field(u128::MAX) | shift_to_field(value as u128)).to_be_bytes()
    }

    /// The value to store when `wanted` is written to this field, or `None` if the write fails.
    fn fit(self, wanted: i128, overflow: Overflow) -> Option<i64> {
        let max = (1 << (self.bits - usize::from(self.signed))) - 1;
        let nearest = wanted.clamp(if self.signed { -max - 1 } else { 0 }, max);
        match overflow {
            Overflow::Wrap => Some(self.value_at_top(wanted.cast_unsigned() << (128 - self.bits))),
            Overflow::Saturate => Some(nearest as i64),
            Overflow::Fail => (nearest == wanted).then_some(nearest as i64),
        }
    }
}

fn parse_operations(args: Args) -> Outcome<Vec<(Field, Action)>> {
    let (mut operations, mut overflow, mut at) = (Vec::new(), Overflow::Wrap, 2);
    while at < args.len() {
        let operand_counts = [("get", 2), ("set", 3), ("incrby", 3), ("overflow", 1)];
        let operand_count = parse::choice(args, at, &operand_counts).filter(|count| at + count < args.len());
        let operand_count = operand_count.ok_or(Error::SYNTAX)?;
        if args.is(at, "overflow") {
            let names = [("wrap", Overflow::Wrap), ("sat", Overflow::Saturate), ("fail", Overflow::Fail)];
            overflow = parse::choice(args, at + 1, &names)
                .ok_or(Error::new("ERR Invalid OVERFLOW type specified"))?;
        } else {
            let field = Field::parse(args[at + 1], args[at + 2])?;
            let action = if args.is(at, "get") {
                Action::Get
            } else if args.is(at, "set") {
                Action::Set(args.integer(at + 3)?, overflow)
            } else {
                Action::Increment(args.integer(at + 3)?, overflow)
            };
            operations.push((field, action));
        }
        at += 1 + operand_count;
    }
    Ok(operations)
}

/// `BITFIELD key [GET type offset | SET type offset value | INCRBY type offset increment |
/// OVERFLOW WRAP | SAT | FAIL]...`, and `BITFIELD_RO`, which may not write.
fn bitfield(engine: &mut Engine, args: Args, may_write: bool, reply: &mut dyn Reply) -> Outcome {
    let operations = parse_operations(args)?;
    let writes = operations.iter().filter(|(_, action)| !matches!(action, Action::Get));
    let Some(needed_len) = writes.map(|(field, _)| field.byte_range().end).max() else {
        let string = engine.db().lookup_read_as::<Blob>(args[1])?.map_or(&[][..], Blob::as_ref);
        reply.array(operations.len())?;
        return operations.iter().try_for_each(|(field, _)| reply.integer(field.read(string)));
    };
    if !may_write {
        return Err(Error::new("ERR BITFIELD_RO only supports the GET subcommand"));
    }
    // `Unannounced` means that the edit sends no keyspace event, unless `set_event` is called below.
    let mut string = engine.db().edit_or_create::<Blob>(args[1], Event::Unannounced)?;
    // As in Redis, the string grows even if every write then fails, but growth alone sends no keyspace event.
    let grows = string.len() < needed_len;
    if grows {
        // Writing nothing at this offset pads the string with zeros up to it.
        string.splice(needed_len, b"");
    }
    reply.array(operations.len())?;
    for (field, action) in operations {
        let old = field.read(&string);
        let new = match action {
            Action::Get => Some(old),
            Action::Set(value, overflow) if field.signed => field.fit(value.into(), overflow),
            // For an unsigned field, Redis reinterprets a negative value as a very large one.
            Action::Set(value, overflow) => field.fit(value.cast_unsigned().into(), overflow),
            Action::Increment(increment, overflow) => {
                field.fit(i128::from(old) + i128::from(increment), overflow)
            }
        };
        let Some(new) = new else {
            reply.null()?;
            continue;
        };
        if new != old || (grows && !matches!(action, Action::Get)) {
            string.set_event(Event::SetBit);
            let (range, window) = (field.byte_range(), field.window_with(&string, new));
            string.splice(range.start, &window[..range.len()]);
        }
        reply.integer(if let Action::Set(..) = action { old } else { new })?;
    }
    Ok(())
}
