//! The `cjson` library.
//!
//! No JSON crate fits, because Lua's strings need not be UTF-8 and scripts rely on the exact error messages.
//! Neither encoding nor decoding recurses.
//!
//! Each instance of the library (`cjson.new` makes more) keeps its settings in a Lua table, which is the
//! upvalue of its functions. A setting lasts only until the script ends, so that one script cannot affect
//! another.

mod decode;
mod encode;

use std::ops::RangeInclusive;

use crate::engine::lua::vm::{Index, Lua, LuaResult, NativeResult, Return, Value, native};

/// A metatable with this field marks a table as an array, even when it is empty.
const ARRAY_MARK: &str = "__is_cjson_array";

/// The room on Lua's stack that encoding or decoding reserves for each nested table.
const STACK_VALUES_PER_TABLE: i32 = 6;

/// The letters that can follow a backslash, with the bytes that they stand for.
const ESCAPES: [(u8, u8); 8] = [
    (b'"', b'"'),
    (b'/', b'/'),
    (b'\\', b'\\'),
    (b'b', b'\x08'),
    (b'f', b'\x0c'),
    (b'n', b'\n'),
    (b'r', b'\r'),
    (b't', b'\t'),
];

/// A setting of the library. A variant's discriminant is its key in the settings table. A setting that is on
/// or off has the value 1 or 0.
#[derive(Clone, Copy)]
enum Setting {
    /// Whether an array that is too sparse is encoded as an object. Otherwise it is an error.
    ConvertSparse = 1,
    /// An array is too sparse if its highest index is more than this many times its number of elements.
    SparseRatio,
    /// An array whose highest index is at most this is never too sparse.
    SparseSafeLen,
    /// The deepest nesting of tables that may be encoded.
    EncodeDepth,
    /// The deepest nesting of arrays and objects that may be decoded.
    DecodeDepth,
    /// The significant digits of an encoded number.
    Precision,
    /// Has no effect here, but scripts can set and read it.
    KeepBuffer,
    /// How NaN and infinity are encoded: 0 is an error, 1 prints them as they are, and 2 prints null.
    EncodeInvalid,
    /// Whether numbers that JSON forbids, such as `nan` and `0x10`, are decoded.
    DecodeInvalid,
    /// Whether decoded arrays get a metatable with [`ARRAY_MARK`].
    MarkArrays,
}

const OFF_ON: &[&str] = &["off", "on"];

impl Setting {
    fn default(self) -> i32 {
        match self {
            Setting::ConvertSparse | Setting::EncodeInvalid | Setting::MarkArrays => 0,
            Setting::KeepBuffer | Setting::DecodeInvalid => 1,
            Setting::SparseRatio => 2,
            Setting::SparseSafeLen => 10,
            Setting::Precision => 14,
            Setting::EncodeDepth | Setting::DecodeDepth => 1000,
        }
    }

    /// The setting's value. For setting `n`, index `n` of the settings table holds the value, and index `-n`
    /// holds the number of the script run that set it. A value from an earlier run is ignored.
    fn get(self, lua: Lua) -> i32 {
        lua.push_upvalue(1);
        lua.push_element(-1, -(self as i32));
        let mut value = None;
        if lua.value(-1) == Value::Number(lua.shared.runs.get() as f64) {
            lua.push_element(-2, self as i32);
            value = lua.to_number(-1);
            lua.pop(1);
        }
        lua.pop(2);
        value.map_or(self.default(), |value| value as i32)
    }

    fn set(self, lua: Lua, value: i32) {
        lua.push_upvalue(1);
        lua.push_number(value.into());
        lua.set_element(-2, self as i32);
        lua.push_number(lua.shared.runs.get() as f64);
        lua.set_element(-2, -(self as i32));
        lua.pop(1);
    }

    /// Changes this setting if the script passed an argument at `index`, and pushes the setting's value as
    /// a result for the script.
    fn configure_integer(self, lua: Lua, index: Index, range: RangeInclusive<i32>) -> NativeResult {
        if let Some(value) = lua.optional_argument(index, Lua::i32_argument)? {
            let problem = format!("expected integer between {} and {}", range.start(), range.end());
            // As in the original cjson, the error always names the first argument, even if `index` is not 1.
            let reported_index = 1;
            lua.check_argument(range.contains(&value), reported_index, &problem)?;
            self.set(lua, value);
        }
        lua.return_number(self.get(lua).into())
    }

    /// Like [`Self::configure_integer`], but reads the first argument, which is a boolean or one of `names`.
    /// A name's position in `names` is the value that it gives the setting.
    fn configure_choice(self, lua: Lua, names: &[&str]) -> NativeResult {
        if let Value::Boolean(value) = lua.value(1) {
            self.set(lua, value.into());
        } else if let Some(name) = lua.optional_argument(1, Lua::bytes_argument)? {
            let position = names.iter().position(|known| known.as_bytes() == name);
            self.set(lua, position.ok_or_else(|| lua.invalid_option(1, name))? as i32);
        }
        match self.get(lua) {
            value @ (0 | 1) => lua.return_boolean(value == 1),
            value => lua.return_bytes(names[value as usize].as_bytes()),
        }
    }
}

/// Pads a function's arguments with nils to `count`, and fails if there are more. Returns `lua`, so that
/// the call can be nested in another.
fn pad_arguments(lua: Lua, count: Index) -> LuaResult<Lua> {
    lua.check_argument(lua.top() <= count, count + 1, "found too many arguments")?;
    lua.set_top(count);
    Ok(lua)
}

/// Adds the library's fields to the table on top of the stack.
pub(super) fn install(lua: Lua) {
    // This is the settings table, which becomes the one upvalue of each function.
    lua.push_table(0, 0);
    for (name, function) in [
        ("decode", native(decode::decode)),
        (
            "decode_array_with_array_mt",
            native(|lua| Setting::MarkArrays.configure_choice(pad_arguments(lua, 1)?, OFF_ON)),
        ),
        (
            "decode_invalid_numbers",
            native(|lua| Setting::DecodeInvalid.configure_choice(pad_arguments(lua, 1)?, OFF_ON)),
        ),
        (
            "decode_max_depth",
            native(|lua| Setting::DecodeDepth.configure_integer(pad_arguments(lua, 1)?, 1, 1..=i32::MAX)),
        ),
        ("encode", native(encode::encode)),
        (
            "encode_invalid_numbers",
            native(|lua| {
                Setting::EncodeInvalid.configure_choice(pad_arguments(lua, 1)?, &["off", "on", "null"])
            }),
        ),
        (
            "encode_keep_buffer",
            native(|lua| Setting::KeepBuffer.configure_choice(pad_arguments(lua, 1)?, OFF_ON)),
        ),
        (
            "encode_max_depth",
            native(|lua| Setting::EncodeDepth.configure_integer(pad_arguments(lua, 1)?, 1, 1..=i32::MAX)),
        ),
        (
            "encode_number_precision",
            native(|lua| Setting::Precision.configure_integer(pad_arguments(lua, 1)?, 1, 1..=14)),
        ),
        ("encode_sparse_array", native(encode_sparse_array)),
        ("new", native(new)),
    ] {
        lua.push_copy(-1);
        let upvalue_count = 1;
        lua.push_native(function, upvalue_count);
        lua.set_field(-3, name);
    }
    lua.pop(1);
    // `cjson.null` is the value that stands for JSON's null, since a Lua table cannot hold nil.
    lua.push_null();
    lua.set_field(-2, "null");
    lua.set_text_field("_NAME", "cjson");
    lua.set_text_field("_VERSION", "2.1.0");
}

fn new(lua: Lua) -> NativeResult {
    lua.push_table(0, 0);
    install(lua);
    Ok(Return::Values(1))
}

fn encode_sparse_array(lua: Lua) -> NativeResult {
    Setting::ConvertSparse.configure_choice(pad_arguments(lua, 3)?, OFF_ON)?;
    Setting::SparseRatio.configure_integer(lua, 2, 0..=i32::MAX)?;
    Setting::SparseSafeLen.configure_integer(lua, 3, 0..=i32::MAX)?;
    Ok(Return::Values(3))
}
