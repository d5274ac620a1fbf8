//! Parses and formats numbers with the C library, as Lua and `cjson` do.

use std::ffi::c_int;
use std::ptr;

use smallvec::SmallVec;

use crate::resp::number::{Digits, format_integer};

/// Parses the number at the start of `text` with `strtod`. Also returns the number's length, which is 0 if
/// there is no number.
pub(in crate::engine::lua) fn read_double(text: &[u8]) -> (f64, usize) {
    // `strtod` needs a NUL-terminated copy. Only the leading bytes that could be part of a number are copied.
    let word = text.iter().copied().take_while(|byte| byte.is_ascii_alphanumeric() || b"+-.".contains(byte));
    let word: SmallVec<[u8; 32]> = word.chain([0]).collect();
    let mut end = ptr::null_mut();
    // SAFETY: `word` ends in a NUL byte.
    let value = unsafe { libc::strtod(word.as_ptr().cast(), &raw mut end) };
    (value, end.addr() - word.as_ptr().addr())
}

/// Formats a number as `printf("%.*g", precision, value)` does.
pub(in crate::engine::lua) fn print_double(value: f64, precision: c_int) -> Digits {
    // Most numbers are small integers, and `format_integer` gives the same text for them faster. The integer
    // must have at most `precision` digits, or `%g` would use an exponent. Zero has no logarithm, so it is
    // left to `snprintf`, which keeps the sign of -0.
    let integer = value as i64;
    if integer as f64 == value
        && integer.unsigned_abs().checked_ilog10().is_some_and(|log| (log as c_int) < precision)
        && precision <= f64::DIGITS as c_int
    {
        return format_integer(integer);
    }
    let mut text = [0_u8; 32];
    // SAFETY: the arguments match the format, and the size is that of `text`.
    let len =
        unsafe { libc::snprintf(text.as_mut_ptr().cast(), text.len(), c"%.*g".as_ptr(), precision, value) };
    text[..(len as usize).min(text.len() - 1)].into()
}

/// Parses `text` in this base with `strtoull`. Returns `None` unless the text is a number followed only by
/// white space.
pub(in crate::engine::lua) fn read_unsigned(text: &[u8], base: c_int) -> Option<u64> {
    let (terminated, mut end) = ([text, b"\0"].concat(), ptr::null_mut());
    // SAFETY: `terminated` ends in a NUL byte.
    let value = unsafe { libc::strtoull(terminated.as_ptr().cast(), &raw mut end, base) };
    let len = end.addr() - terminated.as_ptr().addr();
    (len > 0 && text[len..].iter().all(|byte| b" \t\n\x0b\x0c\r".contains(byte))).then_some(value)
}

/// Formats an integer as `printf` formats a `long long`. `conversion` is a letter such as `d` or `x`, and
/// `options` has the flags, width and precision.
pub(in crate::engine::lua) fn print_integer(value: i64, options: &[u8], conversion: u8) -> Vec<u8> {
    assert!(b"diouxX".contains(&conversion) && options.iter().all(|byte| b"-+ #.0123456789".contains(byte)));
    let format = [b"%", options, b"ll", &[conversion, 0]].concat();
    // Lua allows a width or a precision of up to 99.
    let mut text = [0_u8; 128];
    // SAFETY: the format has been checked to take one `long long`, and the size is that of `text`.
    let len = unsafe { libc::snprintf(text.as_mut_ptr().cast(), text.len(), format.as_ptr().cast(), value) };
    text[..(len as usize).min(text.len() - 1)].into()
}
