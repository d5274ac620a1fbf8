//! The `cmsgpack` library: MessagePack without its binary and extension types, as on Redis.

use rmp::Marker;
use rmp::encode::{self, ByteBuf};

use crate::engine::lua::helpers::Buffer;
use crate::engine::lua::vm::{Lua, LuaResult, NativeResult, Return, Value, native};

/// Tables nested deeper than this are packed as nil, so a table that contains itself can still be packed.
const MAX_PACKED_DEPTH: usize = 16;
/// The most values that packing one table keeps on Lua's stack.
const STACK_VALUES_PER_TABLE: i32 = 4;

pub(super) fn install(lua: Lua) {
    lua.set_functions(&[
        ("pack", native(pack)),
        (
            "unpack",
            native(|lua| {
                // With both at 0, `unpack` returns every value.
                let (limit, offset) = (0, 0);
                unpack(lua, limit, offset)
            }),
        ),
        (
            "unpack_one",
            native(|lua| {
                let (limit, offset) = (1, lua.optional_argument(2, Lua::i32_argument)?.unwrap_or(0));
                unpack(lua, limit, offset)
            }),
        ),
        (
            "unpack_limit",
            native(|lua| {
                unpack(lua, lua.i32_argument(2)?, lua.optional_argument(3, Lua::i32_argument)?.unwrap_or(0))
            }),
        ),
    ]);
    lua.set_text_field("_NAME", "cmsgpack");
    lua.set_text_field("_VERSION", "lua-cmsgpack 0.4.0");
    lua.set_text_field("_DESCRIPTION", "MessagePack for Lua");
}

fn pack(lua: Lua) -> NativeResult {
    // These errors are about no argument in particular, so they report index 0.
    let argument_index = 0;
    lua.check_argument(lua.top() > 0, argument_index, "MessagePack pack needs input.")?;
    lua.check_argument(
        lua.try_reserve(STACK_VALUES_PER_TABLE * MAX_PACKED_DEPTH as i32),
        argument_index,
        "Too many arguments for MessagePack pack.",
    )?;
    let mut packer = Packer { lua, out: Buffer::new(lua), scratch: ByteBuf::new() };
    for index in 1..=lua.top() {
        lua.push_copy(index);
        let depth = 0;
        packer.value(depth)?;
    }
    packer.out.finish()
}

struct Packer<'a> {
    lua: Lua<'a>,
    out: Buffer<'a>,
    /// Room to encode one number, or the header of a string or table.
    scratch: ByteBuf,
}

impl Packer<'_> {
    /// Appends the bytes that `write` encodes to the output. The result of `write` is ignored, since writing
    /// to memory cannot fail.
    fn add<T>(&mut self, write: impl FnOnce(&mut ByteBuf) -> T) -> LuaResult {
        self.scratch.as_mut_vec().clear();
        write(&mut self.scratch);
        self.out.add(self.scratch.as_slice())
    }

    /// Packs the top value and pops it.
    fn value(&mut self, depth: usize) -> LuaResult {
        match self.lua.value(-1) {
            Value::Boolean(value) => self.add(|out| encode::write_bool(out, value)),
            // A number is packed as the first of `i64`, `f32` and `f64` that holds it exactly.
            Value::Number(number) if number < i64::MAX as f64 && number as i64 as f64 == number => {
                self.add(|out| encode::write_sint(out, number as i64))
            }
            Value::Number(number) if f64::from(number as f32) == number => {
                self.add(|out| encode::write_f32(out, number as f32))
            }
            Value::Number(number) => self.add(|out| encode::write_f64(out, number)),
            Value::String => self.lua.with_string(-1, |text| {
                self.add(|out| encode::write_str_len(out, text.len() as u32))?;
                self.out.add(text)
            }),
            Value::Table if depth < MAX_PACKED_DEPTH => self.table(depth + 1),
            _ => self.add(encode::write_nil),
        }?;
        self.lua.pop(1);
        Ok(())
    }

    fn table(&mut self, depth: usize) -> LuaResult {
        let lua = self.lua;
        // "Metered" means that the work counts towards the script's limits.
        let keys = lua.summarize_keys_metered(-1)?;
        // A table whose keys are exactly 1 to n is packed as an array.
        if keys.max_array_index == Some(keys.count) {
            self.add(|out| encode::write_array_len(out, keys.count as u32))?;
            return (1..=keys.count as i32).try_for_each(|position| {
                lua.push_element(-1, position);
                self.value(depth)
            });
        }
        self.add(|out| encode::write_map_len(out, keys.count as u32))?;
        lua.push_nil();
        while lua.next(-2) {
            // A copy of the key is packed and then the value. `next` needs the key itself to continue.
            lua.push_copy(-2);
            self.value(depth)?;
            self.value(depth)?;
        }
        Ok(())
    }
}

/// Unpacks up to `limit` values, starting at byte `offset`. The first result is the offset of the remaining
/// data, or -1 if none remains, and the values follow. If `limit` and `offset` are both 0, the results are
/// all the values, with no offset.
fn unpack(lua: Lua, limit: i32, offset: i32) -> NativeResult {
    let data = lua.bytes_argument(1)?;
    if limit < 0 || offset < 0 {
        // Redis's message reports the data's length as the limit.
        let len = data.len();
        return Err(
            lua.fail(format!("Invalid request to unpack with offset of {offset} and limit of {len}."))
        );
    }
    let Some(rest) = data.get(offset as usize..) else {
        return Err(lua.fail(format!("Start offset {offset} greater than input length {}.", data.len())));
    };
    let unpacks_all = limit == 0 && offset == 0;
    let mut unpacker = Unpacker { lua, rest };
    // Only the data stays on the stack, at index 1. Everything above it will be a result.
    lua.set_top(1);
    let unpacked_count = || lua.top() - 1;
    while !unpacker.rest.is_empty() && (unpacks_all || unpacked_count() < limit) {
        unpacker.value()?;
    }
    if !unpacks_all {
        lua.push_number(if unpacker.rest.is_empty() {
            -1.0
        } else {
            (data.len() - unpacker.rest.len()) as f64
        });
        lua.insert(2);
    }
    Ok(Return::Values(lua.top() - 1))
}

/// A table on the stack whose elements are still being unpacked.
struct OpenTable {
    is_map: bool,
    /// How many elements the table will have. In a map, each key and each value counts as an element.
    len: u64,
    /// How many of those elements have been unpacked.
    filled: u64,
}

struct Unpacker<'a> {
    lua: Lua<'a>,
    rest: &'a [u8],
}

impl<'a> Unpacker<'a> {
    fn take(&mut self, len: u64) -> LuaResult<&'a [u8]> {
        self.rest.split_off(..len as usize).ok_or_else(|| self.lua.fail("Missing bytes in input."))
    }

    /// Reads a big-endian unsigned integer of this many bytes.
    fn unsigned(&mut self, bytes: u64) -> LuaResult<u64> {
        Ok(self.take(bytes)?.iter().fold(0, |sum, &byte| sum << 8 | u64::from(byte)))
    }

    /// Unpacks one value, with all that is nested in it, and pushes it.
    fn value(&mut self) -> LuaResult {
        let (lua, mut open_tables) = (self.lua, Vec::new());
        loop {
            lua.count_work(1)?;
            let room_for_key_and_value = 2;
            if !lua.try_reserve(room_for_key_and_value) {
                let problem = "too many return values at once; use unpack_one or unpack_limit instead.";
                return Err(lua.fail(format!("stack overflow ({problem})")));
            }
            if let Some(table) = self.item()?.filter(|table| table.len > 0) {
                open_tables.push(table);
                continue;
            }
            // The finished value goes into its table, which may finish that table in turn.
            loop {
                let Some(table) = open_tables.last_mut() else { return Ok(()) };
                table.filled += 1;
                if !table.is_map {
                    lua.set_element(-2, table.filled as i32);
                } else if table.filled % 2 == 0 {
                    // A key and its value are now above the table on the stack.
                    lua.try_raw_set(-3).map_err(|problem| lua.fail_without_location(problem.as_bytes()))?;
                }
                if table.filled < table.len {
                    break;
                }
                open_tables.pop();
            }
        }
    }

    /// Reads one item and pushes it. For an array or a map, this pushes an empty table and returns what is
    /// needed to fill it.
    fn item(&mut self) -> LuaResult<Option<OpenTable>> {
        let lua = self.lua;
        let (reserved_elements, reserved_fields) = (0, 0);
        let marker = Marker::from_u8(self.unsigned(1)? as u8);
        // The operand is the item's numeric value, or the length of a string, array or map.
        let operand = match marker {
            Marker::FixPos(value)
            | Marker::FixStr(value)
            | Marker::FixArray(value)
            | Marker::FixMap(value) => value.into(),
            Marker::U8 | Marker::I8 | Marker::Str8 => self.unsigned(1)?,
            Marker::U16 | Marker::I16 | Marker::Str16 | Marker::Array16 | Marker::Map16 => {
                self.unsigned(2)?
            }
            Marker::U32 | Marker::I32 | Marker::F32 | Marker::Str32 | Marker::Array32 | Marker::Map32 => {
                self.unsigned(4)?
            }
            Marker::U64 | Marker::I64 | Marker::F64 => self.unsigned(8)?,
            _ => 0,
        };
        match marker {
            Marker::Null => lua.push_nil(),
            Marker::True | Marker::False => lua.push_boolean(marker == Marker::True),
            Marker::FixPos(_) | Marker::U8 | Marker::U16 | Marker::U32 => lua.push_number(operand as f64),
            Marker::FixNeg(value) => lua.push_number(value.into()),
            Marker::I8 => lua.push_number((operand as i8).into()),
            Marker::I16 => lua.push_number((operand as i16).into()),
            Marker::I32 => lua.push_number((operand as i32).into()),
            // As on Redis, a `U64` is read as signed, so its highest value unpacks as -1.
            Marker::I64 | Marker::U64 => lua.push_number(operand as i64 as f64),
            Marker::F32 => lua.push_number(f32::from_bits(operand as u32).into()),
            Marker::F64 => lua.push_number(f64::from_bits(operand)),
            Marker::FixStr(_) | Marker::Str8 | Marker::Str16 | Marker::Str32 => {
                // Despite its name, this only pushes the string and counts it towards the script's limits.
                lua.return_bytes(self.take(operand)?)?;
            }
            Marker::FixArray(_) | Marker::Array16 | Marker::Array32 => {
                lua.push_table(reserved_elements, reserved_fields);
                return Ok(Some(OpenTable { is_map: false, len: operand, filled: 0 }));
            }
            Marker::FixMap(_) | Marker::Map16 | Marker::Map32 => {
                lua.push_table(reserved_elements, reserved_fields);
                return Ok(Some(OpenTable { is_map: true, len: 2 * operand, filled: 0 }));
            }
            _ => return Err(lua.fail("Bad data format in input.")),
        }
        Ok(None)
    }
}
