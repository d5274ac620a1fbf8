//! The `struct` library, which converts values to and from bytes as a format string describes.
//!
//! For example, `struct.pack(">Hs", 1, "a")` gives a big-endian 16-bit integer followed by a NUL-terminated
//! string.

use crate::engine::lua::helpers::{Buffer, truncate, until_nul};
use crate::engine::lua::vm::{Lua, LuaResult, NativeResult, Return, native};

const MAX_INTEGER_BYTES: usize = 32;
/// The size of an `i` or `I` field that is not followed by a number.
const DEFAULT_INTEGER_BYTES: usize = 4;
/// The alignment that `!` chooses if it is not followed by a number.
const DEFAULT_ALIGNMENT: usize = 8;

pub(super) fn install(lua: Lua) {
    lua.set_functions(&[("pack", native(pack)), ("size", native(size)), ("unpack", native(unpack))]);
}

#[derive(Clone, Copy, PartialEq)]
enum FieldType {
    Signed,
    Unsigned,
    Float,
    Padding,
    /// `cN`: a string of `N` bytes. `c0` packs a whole string. When unpacking, `c0` takes its length from the
    /// value that was unpacked just before it.
    Chars,
    /// `s`: a string that ends in a NUL.
    NulTerminated,
}

/// One field of a format string.
struct Field {
    kind: FieldType,
    size: usize,
    /// How many zero bytes come before the field, to align it.
    padding: usize,
    big_endian: bool,
}

impl Field {
    /// Converts between little-endian bytes and the field's byte order.
    fn swap_if_big_endian(&self, bytes: &mut [u8]) {
        if self.big_endian {
            bytes.reverse();
        }
    }
}

/// A parser of a format string, with the byte order and alignment that the string has chosen so far.
struct Format<'a> {
    lua: Lua<'a>,
    rest: &'a [u8],
    /// Whether unknown letters and digits are skipped, as they are by `struct.size` on Redis.
    ignores_unknown_options: bool,
    alignment: usize,
    big_endian: bool,
}

impl<'a> Format<'a> {
    fn new(lua: Lua<'a>) -> LuaResult<Self> {
        let rest = until_nul(lua.bytes_argument(1)?);
        lua.count_work(rest.len())?;
        Ok(Format {
            lua,
            rest,
            ignores_unknown_options: false,
            alignment: 1,
            big_endian: cfg!(target_endian = "big"),
        })
    }

    /// Parses the next field, which comes after `offset` bytes of data.
    fn next_field(&mut self, offset: usize) -> LuaResult<Option<Field>> {
        while let Some(&option) = self.rest.split_off_first() {
            let integer = if option.is_ascii_lowercase() { FieldType::Signed } else { FieldType::Unsigned };
            let (kind, size) = match option {
                b'b' | b'B' => (integer, 1),
                b'h' | b'H' => (integer, 2),
                b'l' | b'L' | b'T' => (integer, 8),
                b'i' | b'I' => (integer, self.integer_size()?),
                b'f' => (FieldType::Float, 4),
                b'd' => (FieldType::Float, 8),
                b'x' => (FieldType::Padding, 1),
                b'c' => (FieldType::Chars, self.number_or(1)?),
                b's' => (FieldType::NulTerminated, 0),
                _ => {
                    self.apply_setting(option)?;
                    continue;
                }
            };
            // A field is aligned to its own size or to `self.alignment`, whichever is less. Strings are not
            // aligned.
            let mask = if kind == FieldType::Chars { 0 } else { size.min(self.alignment).saturating_sub(1) };
            let padding = (mask + 1 - (offset & mask)) & mask;
            return Ok(Some(Field { kind, size, padding, big_endian: self.big_endian }));
        }
        Ok(None)
    }

    /// Handles an option that is not a field, such as a byte order or an alignment.
    fn apply_setting(&mut self, option: u8) -> LuaResult {
        match option {
            b' ' => {}
            _ if self.ignores_unknown_options && option.is_ascii_alphanumeric() => {}
            b'<' | b'>' => self.big_endian = option == b'>',
            b'!' => self.alignment = self.number_or(DEFAULT_ALIGNMENT)?,
            _ => {
                return Err(self.lua.bad_argument(1, &format!("invalid format option '{}'", option as char)));
            }
        }
        match self.alignment {
            alignment if alignment.is_power_of_two() => Ok(()),
            alignment => Err(self.lua.fail(format!("alignment {alignment} is not a power of 2"))),
        }
    }

    fn integer_size(&mut self) -> LuaResult<usize> {
        match self.number_or(DEFAULT_INTEGER_BYTES)? {
            size @ ..=MAX_INTEGER_BYTES => Ok(size),
            size => Err(self
                .lua
                .fail(format!("integral size {size} is larger than limit of {MAX_INTEGER_BYTES}"))),
        }
    }

    /// Parses the digits after an option, or returns `default` if there are none.
    fn number_or(&mut self, default: usize) -> LuaResult<usize> {
        let digits;
        (digits, self.rest) =
            self.rest.split_at(self.rest.iter().take_while(|byte| byte.is_ascii_digit()).count());
        let value = digits
            .iter()
            .try_fold(0_i32, |sum, digit| sum.checked_mul(10)?.checked_add((digit - b'0').into()));
        let value = value.ok_or_else(|| self.lua.fail("integral size overflow"))?;
        Ok(if digits.is_empty() { default } else { value as usize })
    }
}

/// `struct.pack(format, value...)`
fn pack(lua: Lua) -> NativeResult {
    let (mut format, mut out) = (Format::new(lua)?, Buffer::new(lua));
    // As on Redis, a nil follows the arguments. If there are too few, the error says "got nil".
    lua.push_nil();
    let mut argument_index = 1;
    while let Some(field) = format.next_field(out.bytes().len())? {
        out.repeat(&[0], field.padding)?;
        argument_index += i32::from(field.kind != FieldType::Padding);
        match field.kind {
            FieldType::Padding => out.add(&[0])?,
            FieldType::NulTerminated => {
                out.add(lua.bytes_argument(argument_index)?).and_then(|()| out.add(&[0]))?;
            }
            FieldType::Chars => {
                let text = lua.bytes_argument(argument_index)?;
                // As on Redis, this error gives the number of the next argument, and not the string's.
                lua.check_argument(text.len() >= field.size, argument_index + 1, "string too short")?;
                out.add(if field.size == 0 { text } else { &text[..field.size] })?;
            }
            kind => {
                let bits = match lua.number_argument(argument_index)? {
                    number if kind == FieldType::Float && field.size == 4 => (number as f32).to_bits().into(),
                    number if kind == FieldType::Float => number.to_bits(),
                    // Redis converts with a C cast, which on x86 gives 0 for a number this large.
                    number if number >= u64::MAX as f64 => 0,
                    number if number >= 0.0 => number as u64,
                    number => truncate(number) as u64,
                };
                let mut bytes = [0; MAX_INTEGER_BYTES];
                bytes[..8].copy_from_slice(&bits.to_le_bytes());
                field.swap_if_big_endian(&mut bytes[..field.size]);
                out.add(&bytes[..field.size])?;
            }
        }
    }
    out.finish()
}

fn read_number(field: &Field, data: &[u8]) -> f64 {
    let mut bytes = [0; MAX_INTEGER_BYTES];
    bytes[..field.size].copy_from_slice(data);
    field.swap_if_big_endian(&mut bytes[..field.size]);
    let bits = u64::from_le_bytes(std::array::from_fn(|at| bytes[at]));
    let unused_bits = 64 - 8 * field.size.clamp(1, 8);
    match field.kind {
        FieldType::Float if field.size == 4 => f32::from_bits(bits as u32).into(),
        FieldType::Float => f64::from_bits(bits),
        FieldType::Signed => ((bits << unused_bits) as i64 >> unused_bits) as f64,
        _ => bits as f64,
    }
}

/// `struct.unpack(format, data, [start])`, which returns the values and then the position of the first unread
/// byte. Positions count from 1.
fn unpack(lua: Lua) -> NativeResult {
    let (mut format, data) = (Format::new(lua)?, lua.bytes_argument(2)?);
    let start = lua.optional_argument(3, Lua::i64_argument)?.unwrap_or(1);
    lua.check_argument(start != 0, 3, "offset must be 1 or greater")?;
    let mut offset = (start as usize).wrapping_sub(1);
    let slice = |offset: usize, size: usize| {
        data.get(offset..)
            .and_then(|rest| rest.get(..size))
            .ok_or_else(|| lua.bad_argument(2, "data string too short"))
    };
    if !format.rest.is_empty() {
        // Fail if the starting offset is past the end of the data.
        slice(offset, 0)?;
    }
    // Only the format and the data stay on the stack. Everything above them is a result.
    let argument_count = 2;
    lua.set_top(argument_count);
    while let Some(field) = format.next_field(offset)? {
        offset = offset.saturating_add(field.padding);
        let mut bytes = slice(offset, field.size)?;
        // The stack needs room for this field's value and for the final position.
        if !lua.try_reserve(2) {
            return Err(lua.fail("stack overflow (too many results)"));
        }
        match field.kind {
            FieldType::Padding => {}
            FieldType::NulTerminated => {
                let text = until_nul(&data[offset..]);
                bytes = data
                    .get(offset..=offset + text.len())
                    .ok_or_else(|| lua.fail("unfinished string in data"))?;
                // `return_bytes` pushes the string, as one of this function's results.
                lua.return_bytes(text)?;
            }
            FieldType::Chars => {
                if field.size == 0 {
                    // `c0` consumes the previous result as its length.
                    let size = lua.to_number(-1).filter(|_| lua.top() > argument_count);
                    let size = size.ok_or_else(|| lua.fail("format 'c0' needs a previous size"))?;
                    lua.pop(1);
                    bytes = slice(offset, truncate(size) as usize)?;
                }
                lua.return_bytes(bytes)?;
            }
            _ => lua.push_number(read_number(&field, bytes)),
        }
        offset += bytes.len();
    }
    lua.push_number(offset as i64 as f64 + 1.0);
    Ok(Return::Values(lua.top() - argument_count))
}

/// `struct.size(format)`
fn size(lua: Lua) -> NativeResult {
    let (mut format, mut total) = (Format { ignores_unknown_options: true, ..Format::new(lua)? }, 0);
    while let Some(field) = format.next_field(total)? {
        lua.check_argument(field.kind != FieldType::NulTerminated, 1, "option 's' has no fixed size")?;
        lua.check_argument(
            field.kind != FieldType::Chars || field.size > 0,
            1,
            "option 'c0' has no fixed size",
        )?;
        total = total.saturating_add(field.padding + field.size);
    }
    lua.return_number(total as f64)
}
