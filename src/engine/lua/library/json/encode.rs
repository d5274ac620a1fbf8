//! `cjson.encode`.
//!
//! The encoder does not recurse. Each table that is being written stays on Lua's stack, and for a JSON
//! object the key that was written last stays just above the table.

use super::{ARRAY_MARK, STACK_VALUES_PER_TABLE, Setting};
use crate::engine::lua::helpers::Buffer;
use crate::engine::lua::vm::{Lua, LuaResult, NativeResult, Raised, Value, c_numbers};

// Values of `Setting::EncodeInvalid`, which says how to encode an *invalid* number: NaN or an infinity. With
// the setting's only other value, such a number is printed as it is.
const INVALID_NUMBER_IS_ERROR: i32 = 0;
const INVALID_NUMBER_IS_NULL: i32 = 2;

/// An unfinished table on the stack.
struct OpenTable {
    /// The length of an array, or `None` for an object.
    array_len: Option<usize>,
    /// How many elements have been written, including the element that is being written now.
    elements_started: usize,
}

struct Encoder<'a> {
    lua: Lua<'a>,
    out: Buffer<'a>,
    /// The tables that are being written, outermost first.
    open: Vec<OpenTable>,
    max_depth: usize,
    /// How many significant digits a number is written with.
    precision: i32,
}

pub(super) fn encode(lua: Lua) -> NativeResult {
    lua.check_argument(lua.top() == 1, 1, "expected 1 argument")?;
    let (max_depth, precision) = (Setting::EncodeDepth.get(lua) as usize, Setting::Precision.get(lua));
    let mut encoder = Encoder { lua, out: Buffer::new(lua), open: Vec::new(), max_depth, precision };
    encoder.write_value()?;
    while encoder.advance()? {
        encoder.write_value()?;
    }
    encoder.out.finish()
}

impl Encoder<'_> {
    fn cannot_serialise(&self, value: Value, reason: &str) -> Raised {
        self.lua.fail(format!("Cannot serialise {}: {reason}", value.type_name()))
    }

    /// Writes the top value and pops it. For a table, this writes only the opening bracket and leaves the
    /// table on the stack.
    fn write_value(&mut self) -> LuaResult {
        match self.lua.value(-1) {
            Value::Table => return self.open_table(),
            Value::String => self.lua.with_string(-1, |text| self.write_string(text)),
            Value::Number(number) => self.write_number(number),
            Value::Boolean(value) => self.out.add(if value { b"true" } else { b"false" }),
            // `Value::Null` is `cjson.null`.
            Value::Nil | Value::Null => self.out.add(b"null"),
            value => Err(self.cannot_serialise(value, "type not supported")),
        }?;
        self.lua.pop(1);
        Ok(())
    }

    fn open_table(&mut self) -> LuaResult {
        let depth = self.open.len() + 1;
        if depth > self.max_depth || !self.lua.try_reserve(STACK_VALUES_PER_TABLE) {
            return Err(self.lua.fail(format!("Cannot serialise, excessive nesting ({depth})")));
        }
        let array_len = self.array_len()?;
        self.open.push(OpenTable { array_len, elements_started: 0 });
        if array_len.is_none() {
            // `Lua::next` takes nil as the key before the first.
            self.lua.push_nil();
        }
        self.out.add(if array_len.is_some() { b"[" } else { b"{" })
    }

    /// The length of the table on top if it is to be written as an array, or `None` if it is to be an object.
    fn array_len(&self) -> LuaResult<Option<usize>> {
        let lua = self.lua;
        // A table is always an array if the field `ARRAY_MARK` is set in its metatable.
        if lua.push_metatable(-1) {
            lua.push_field(-1, ARRAY_MARK);
            let is_marked = lua.is_true(-1);
            lua.pop(2);
            if is_marked {
                return Ok(Some(lua.length(-1) as usize));
            }
        }
        // "Metered" means that the work counts towards the script's limits.
        let keys = lua.summarize_keys_metered(-1)?;
        // An empty table is an object, and so is a table with a key that is not a positive integer.
        let Some(len @ 1..) = keys.max_array_index else { return Ok(None) };
        // An array is too sparse if its highest index exceeds both `safe_len` and `ratio` times its number of
        // elements. A ratio of 0 turns this check off.
        let (ratio, safe_len) =
            (Setting::SparseRatio.get(lua) as usize, Setting::SparseSafeLen.get(lua) as usize);
        if ratio == 0 || len <= keys.count.saturating_mul(ratio) || len <= safe_len {
            Ok(Some(len))
        } else if Setting::ConvertSparse.get(lua) == 1 {
            // The setting is on, so an array that is too sparse is written as an object.
            Ok(None)
        } else {
            Err(self.cannot_serialise(Value::Table, "excessively sparse array"))
        }
    }

    /// Closes the tables that are finished, and pushes the next value. Returns false if no value is left.
    fn advance(&mut self) -> LuaResult<bool> {
        let lua = self.lua;
        while let Some(table) = self.open.last_mut() {
            let is_array = table.array_len.is_some();
            // For an object, `next` replaces the last key with the next key and its value, if there is one.
            if table.array_len.map_or_else(|| lua.next(-2), |len| table.elements_started < len) {
                table.elements_started += 1;
                let position = table.elements_started;
                self.out.add(if position > 1 { b"," } else { b"" })?;
                if is_array {
                    lua.push_element(-1, position as i32)
                } else {
                    self.write_key()?
                }
                return Ok(true);
            }
            self.open.pop();
            lua.pop(1);
            self.out.add(if is_array { b"]" } else { b"}" })?;
        }
        Ok(false)
    }

    /// Writes the object key that is below the top value, and the colon.
    fn write_key(&mut self) -> LuaResult {
        match self.lua.value(-2) {
            Value::String => self.lua.with_string(-2, |text| self.write_string(text))?,
            Value::Number(number) => {
                self.out.add(b"\"")?;
                self.write_number(number)?;
                self.out.add(b"\"")?;
            }
            key => return Err(self.cannot_serialise(key, "table key must be a number or string")),
        }
        self.out.add(b":")
    }

    fn write_number(&mut self, number: f64) -> LuaResult {
        if number.is_finite() {
            return self.out.add(&c_numbers::print_double(number, self.precision));
        }
        match Setting::EncodeInvalid.get(self.lua) {
            INVALID_NUMBER_IS_ERROR => {
                Err(self.cannot_serialise(Value::Number(number), "must not be NaN or Inf"))
            }
            INVALID_NUMBER_IS_NULL => self.out.add(b"null"),
            _ if number.is_nan() => self.out.add(b"nan"),
            _ => self.out.add(&c_numbers::print_double(number, self.precision)),
        }
    }

    fn write_string(&mut self, mut text: &[u8]) -> LuaResult {
        self.out.add(b"\"")?;
        while let Some(at) = text.iter().position(|byte| matches!(byte, ..b' ' | b'"' | b'/' | b'\\' | 0x7f))
        {
            self.out.add(&text[..at])?;
            match super::ESCAPES.iter().find(|(_, byte)| *byte == text[at]) {
                Some(&(letter, _)) => self.out.add(&[b'\\', letter])?,
                None => self.out.add(format!("\\u{:04x}", text[at]).as_bytes())?,
            }
            text = &text[at + 1..];
        }
        self.out.add(text)?;
        self.out.add(b"\"")
    }
}
