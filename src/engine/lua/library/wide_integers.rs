//! 64-bit integers in `string.format` and `tonumber`, on systems where C's `long` has only 32 bits.
//!
//! Lua's own functions pass integers through a `long`. Without this module, `string.format('%d', now_ms)`
//! would give a different number on Windows than on Redis. That matters because lock scripts format their
//! deadlines with such a call.

use std::ffi::c_long;

use crate::engine::lua::helpers::{Buffer, truncate, until_nul};
use crate::engine::lua::vm::{Index, Lua, LuaResult, NativeResult, Return, c_numbers};

/// Whether this system needs the functions here.
pub(super) const ARE_NEEDED: bool = size_of::<c_long>() < size_of::<i64>();

/// Implements `string.format`. The integers are formatted here. Everything else, including every error, is
/// left to Lua's own function.
pub(super) fn format(lua: Lua) -> NativeResult {
    // The template is the first argument, at index 1 of Lua's stack.
    if let Some(template) =
        lua.with_bytes(1, |template| format_integer_arguments(lua, template)).transpose()?
    {
        lua.push_bytes(template.bytes());
        lua.replace(1);
    }
    Ok(Return::CallOriginal)
}

/// Replaces each argument of an integer conversion, such as `%d`, with its formatted text. Returns the
/// template with `%s` in place of those conversions.
fn format_integer_arguments<'a>(lua: Lua<'a>, mut template: &[u8]) -> LuaResult<Buffer<'a>> {
    let mut rewritten = Buffer::new(lua);
    // This is the stack index of the last argument used so far. The template itself is at index 1.
    let mut argument: Index = 1;
    while let Some(percent) = memchr::memchr(b'%', template) {
        let (text, rest) = template.split_at(percent + 1);
        let (options, after) = rest.split_at(options_len(rest));
        let Some((&conversion, after)) = after.split_first() else { break };
        rewritten.add(text)?;
        // `%%` is a literal percent sign, and uses no argument.
        argument += Index::from(conversion != b'%');
        match b"diouxX".contains(&conversion).then(|| lua.to_number(argument)).flatten() {
            Some(number) => {
                // `%d` and `%i` are signed. The other conversions accept numbers up to `u64::MAX`.
                let is_large_unsigned = !b"di".contains(&conversion) && number >= i64::MAX as f64;
                let bits = if is_large_unsigned { (number as u64).cast_signed() } else { truncate(number) };
                lua.push_bytes(&c_numbers::print_integer(bits, options, conversion));
                lua.replace(argument);
                rewritten.add(b"s")?;
            }
            // The conversion is kept as it is, for Lua's own function to handle.
            None => rewritten.add(&rest[..=options.len()])?,
        }
        template = after;
    }
    rewritten.add(template)?;
    Ok(rewritten)
}

/// Returns the length of the conversion options (flags, width and precision) at the start of `text`.
fn options_len(text: &[u8]) -> usize {
    // `skip` returns the offset after up to `max_len` of the given `bytes`, counting from `start`. Lua
    // accepts up to five flags, and two digits each for the width and the precision.
    let skip = |start: usize, bytes: &[u8], max_len| {
        start + text[start..].iter().take(max_len).take_while(|byte| bytes.contains(byte)).count()
    };
    let width_end = skip(skip(0, b"-+ #0", 5), b"0123456789", 2);
    if text.get(width_end) == Some(&b'.') { skip(width_end + 1, b"0123456789", 2) } else { width_end }
}

/// Implements `tonumber(text, base)`, with the arguments on Lua's stack. Returns `None` if the base is 10 or
/// invalid, or if the text is not a number.
pub(super) fn number_in_base(lua: Lua) -> Option<f64> {
    let base = lua.to_number(2).map(truncate).filter(|&base| base != 10 && (2..=36).contains(&base))?;
    lua.with_bytes(1, |text| c_numbers::read_unsigned(until_nul(text), base as i32))?
        .map(|number| number as f64)
}
