//! The `bit` library: bitwise operations on numbers, which are first converted to 32-bit integers.

use crate::engine::lua::vm::{Index, Lua, LuaResult, NativeResult, native};

/// 2⁵² + 2⁵¹. At this magnitude an `f64` has no fraction, so adding this rounds a number and leaves its
/// value, modulo 2³², in the low bits of the sum's representation.
const BIAS: f64 = (3_u64 << 51) as f64;

/// The number of hexadecimal digits in 32 bits.
const HEX_DIGITS: usize = 8;

pub(super) fn install(lua: Lua) {
    lua.set_functions(&[
        ("arshift", native(|lua| shift(lua, |bits, by| (bits as i32 >> by) as u32))),
        ("band", native(|lua| fold(lua, |left, right| left & right))),
        ("bnot", native(|lua| return_bits(lua, !bits_argument(lua, 1)?))),
        ("bor", native(|lua| fold(lua, |left, right| left | right))),
        ("bswap", native(|lua| return_bits(lua, bits_argument(lua, 1)?.swap_bytes()))),
        ("bxor", native(|lua| fold(lua, |left, right| left ^ right))),
        ("lshift", native(|lua| shift(lua, |bits, by| bits << by))),
        ("rol", native(|lua| shift(lua, u32::rotate_left))),
        ("ror", native(|lua| shift(lua, u32::rotate_right))),
        ("rshift", native(|lua| shift(lua, |bits, by| bits >> by))),
        ("tobit", native(|lua| return_bits(lua, bits_argument(lua, 1)?))),
        ("tohex", native(tohex)),
    ]);
}

fn bits_argument(lua: Lua, index: Index) -> LuaResult<u32> {
    Ok((lua.number_argument(index)? + BIAS).to_bits() as u32)
}

fn return_bits(lua: Lua, bits: u32) -> NativeResult {
    lua.return_number((bits as i32).into())
}

fn shift(lua: Lua, operation: fn(u32, u32) -> u32) -> NativeResult {
    return_bits(lua, operation(bits_argument(lua, 1)?, bits_argument(lua, 2)? % 32))
}

/// Combines all the arguments with `operation`.
fn fold(lua: Lua, operation: fn(u32, u32) -> u32) -> NativeResult {
    // As in Redis, the other arguments are read from last to first. The order decides which invalid argument
    // an error names.
    let mut others = (2..=lua.top()).rev();
    return_bits(
        lua,
        others.try_fold(bits_argument(lua, 1)?, |combined, index| {
            bits_argument(lua, index).map(|other| operation(combined, other))
        })?,
    )
}

/// `bit.tohex(value, digits)`. A negative number of digits asks for upper case.
fn tohex(lua: Lua) -> NativeResult {
    let value = bits_argument(lua, 1)?;
    let digits = if lua.top() < 2 { HEX_DIGITS as i32 } else { bits_argument(lua, 2)? as i32 };
    let text = if digits < 0 { format!("{value:08X}") } else { format!("{value:08x}") };
    let length = (digits.unsigned_abs() as usize).min(HEX_DIGITS);
    lua.return_bytes(&text.as_bytes()[HEX_DIGITS - length..])
}
