//! HyperLogLog, which estimates how many distinct elements have been added, in at most 12 KiB.
//!
//! Each element is hashed to one of 16,384 small counters, called *registers*. A register keeps the longest
//! run of zero bits seen in its elements' hashes, and the [`estimate`](mod@estimate) is computed from all the
//! registers.
//!
//! The value is a string in Redis's own layout, so `GET` and `SET` can copy it between Redis and
//! leasehold. It has a header and a *body*. The body holds the registers, in the [`sparse`] encoding while
//! most are zero and in the [`dense`] encoding later.

mod dense;
mod estimate;
mod sparse;

use self::estimate::{estimate, register_for};
use super::flag::{DENY_OOM, FAST, MAY_WRITE, READ, WRITE};
use super::{Command, Growth, Keys, row};
use crate::engine::Engine;
use crate::engine::store::{Blob, Edit, Event};
use crate::resp::{Args, Error, Outcome, Reply};

/// Each row gives a command's name, arity, flags, key positions and handler. See [`Command`].
pub(super) const COMMANDS: &[Command] = &[
    row("pfadd", -2, WRITE | DENY_OOM | FAST, Keys::ONE, pfadd),
    row("pfcount", -2, READ | MAY_WRITE, Keys::ALL, pfcount),
    row("pfmerge", -2, WRITE | DENY_OOM, Keys::ALL, pfmerge).grows(Growth::Unbounded),
];

const REGISTERS: usize = 1 << 14;

/// The value of each register, in order.
type Registers = [u8; REGISTERS];

/// How many registers have each value. A register has 6 bits, so there are 64 values.
type Histogram = [u32; 64];

/// The header holds `MAGIC`, the encoding, three unused bytes, and the cached estimate in little-endian
/// order.
const HEADER_BYTES: usize = 16;
const MAGIC: &[u8] = b"HYLL";
const ENCODING_OFFSET: usize = 4;
const ESTIMATE_OFFSET: usize = 8;
/// This bit is set in the header's last byte when the cached estimate is out of date.
const STALE_FLAG: u8 = 0x80;

const CORRUPTED: Error = Error::new("INVALIDOBJ Corrupted HLL object detected");

/// Each variant's value is the byte that stands for it in the header.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Encoding {
    Dense = 0,
    Sparse = 1,
}

/// Checks that a string is a HyperLogLog, and returns its encoding and body.
fn parse_string(string: &[u8]) -> Outcome<(Encoding, &[u8])> {
    match string.split_at_checked(HEADER_BYTES).filter(|(header, _)| header.starts_with(MAGIC)) {
        Some((header, body)) if header[ENCODING_OFFSET] == Encoding::Sparse as u8 => {
            Ok((Encoding::Sparse, body))
        }
        Some((header, body))
            if header[ENCODING_OFFSET] == Encoding::Dense as u8 && body.len() == dense::BYTES =>
        {
            Ok((Encoding::Dense, body))
        }
        _ => Err(Error::new("WRONGTYPE Key is not a valid HyperLogLog string value.")),
    }
}

/// Replaces the registers, and marks the estimate as stale. A new string is given its header.
fn replace_body(string: &mut Edit<Blob>, encoding: Encoding, body: &[u8]) {
    let mut header = string.first_chunk().copied().unwrap_or([0; HEADER_BYTES]);
    header[..MAGIC.len()].copy_from_slice(MAGIC);
    header[ENCODING_OFFSET] = encoding as u8;
    header[HEADER_BYTES - 1] |= STALE_FLAG;
    string.assign(&[&header, body].concat());
}

/// `PFADD key [element...]`
fn pfadd(engine: &mut Engine, args: Args, reply: &mut dyn Reply) -> Outcome {
    let mut string = engine.db().edit_or_create::<Blob>(args[1], Event::PfAdd)?;
    // Each update is a register's index, and the value to raise that register to.
    let mut updates = args.rest(2).map(register_for).peekable();
    let mut changed = string.is_new();
    if string.is_new() {
        replace_body(&mut string, Encoding::Sparse, &sparse::EMPTY);
    }
    // Apply updates in the sparse encoding until one does not fit. The string is then converted, and the loop
    // below applies the rest in the dense encoding.
    if let (Encoding::Sparse, body) = parse_string(&string)? {
        let (mut body, mut any_register_raised) = (body.to_vec(), false);
        while let Some(&(index, value)) = updates.peek() {
            match sparse::raise(&mut body, index, value)? {
                sparse::Raised::Yes => any_register_raised = true,
                sparse::Raised::AlreadyAsHigh => {}
                sparse::Raised::NeedsDense => break,
            }
            updates.next();
        }
        if updates.peek().is_some() {
            let mut registers = [0; REGISTERS];
            sparse::merge_into(&mut registers, &body)?;
            replace_body(&mut string, Encoding::Dense, &dense::Unpacked::from(&registers).encode());
        } else if any_register_raised {
            replace_body(&mut string, Encoding::Sparse, &body);
        }
        changed |= any_register_raised;
    }
    for (index, value) in updates {
        if let Some((offset, patch)) = dense::patch_to_raise(&string[HEADER_BYTES..], index, value) {
            string.splice(HEADER_BYTES + offset, &patch);
            changed = true;
        }
    }
    let last_header_byte = string[HEADER_BYTES - 1];
    if changed && last_header_byte & STALE_FLAG == 0 {
        string.splice(HEADER_BYTES - 1, &[last_header_byte | STALE_FLAG]);
    }
    reply.flag(changed)
}

/// `PFCOUNT key...`. The estimate of a single key is cached in its header, so this command may write.
fn pfcount(engine: &mut Engine, args: Args, reply: &mut dyn Reply) -> Outcome {
    let has_several_keys = args.len() > 2;
    if has_several_keys {
        let mut sparse_union = [0; REGISTERS];
        let dense_union = merge_keys(engine, args, &mut sparse_union)?;
        let values = dense_union.as_ref().map_or(&sparse_union[..], dense::Unpacked::values);
        return reply.integer(estimate(&histogram(values)));
    }
    let Some(string) = engine.db().lookup_read_as::<Blob>(args[1])? else { return reply.integer(0) };
    let count = match parse_string(string)? {
        _ if string[HEADER_BYTES - 1] & STALE_FLAG == 0 => {
            let cached = string[ESTIMATE_OFFSET..].first_chunk().expect("the header was checked");
            return reply.integer(i64::from_le_bytes(*cached));
        }
        (Encoding::Sparse, body) => estimate(&sparse::histogram(body)?),
        (Encoding::Dense, body) => {
            let mut dense = dense::Unpacked::new();
            dense.merge_body(body);
            estimate(&histogram(dense.values()))
        }
    };
    engine
        .db()
        .edit_or_create::<Blob>(args[1], Event::Modified)?
        .splice(ESTIMATE_OFFSET, &count.to_le_bytes());
    reply.integer(count)
}

/// `PFMERGE destination [source...]`. The destination's existing value is included in the union.
fn pfmerge(engine: &mut Engine, args: Args, reply: &mut dyn Reply) -> Outcome {
    let mut sparse_union = [0; REGISTERS];
    let dense_union = merge_keys(engine, args, &mut sparse_union)?;
    let mut string = engine.db().edit_or_create::<Blob>(args[1], Event::PfAdd)?;
    if dense_union.is_none()
        && let Some(body) = sparse::encode(&sparse_union)
    {
        replace_body(&mut string, Encoding::Sparse, &body);
    } else {
        let dense = dense_union.unwrap_or_else(|| dense::Unpacked::from(&sparse_union));
        replace_body(&mut string, Encoding::Dense, &dense.encode());
    }
    reply.ok()
}

/// Computes the union of the request's keys, in which each register has its highest value among them. If any
/// key is dense, the union is returned. Otherwise the result is `None`, and the union is left in
/// `sparse_union`, which must start as zeros.
fn merge_keys(
    engine: &mut Engine,
    args: Args,
    sparse_union: &mut Registers,
) -> Outcome<Option<dense::Unpacked>> {
    let (mut dense_union, mut any_is_sparse) = (None, false);
    for key in args.rest(1) {
        let Some(string) = engine.db().lookup_read_as::<Blob>(key)? else { continue };
        match parse_string(string)? {
            (Encoding::Dense, body) => dense_union.get_or_insert_with(dense::Unpacked::new).merge_body(body),
            (Encoding::Sparse, body) => {
                sparse::merge_into(sparse_union, body)?;
                any_is_sparse = true;
            }
        }
    }
    if any_is_sparse && let Some(dense_union) = &mut dense_union {
        dense_union.merge_registers(sparse_union);
    }
    Ok(dense_union)
}

/// Counts the registers that have each value. The registers may be in any order. Few distinct values occur,
/// so a vectorised count of each value in turn is quicker than one pass that tallies them all.
fn histogram(registers: &[u8]) -> Histogram {
    let mut uncounted = REGISTERS;
    std::array::from_fn(|value| {
        let count = if uncounted == 0 { 0 } else { memchr::memchr_iter(value as u8, registers).count() };
        uncounted -= count;
        count as u32
    })
}
