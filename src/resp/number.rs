//! Parses and prints integers and doubles exactly as Redis does. Redis's rules come from C, and differ from
//! those of Rust's `parse` and `Display`.

use rustc_apfloat::ieee::Double;
use rustc_apfloat::{Float, Round, Status, StatusAnd};
use smallvec::SmallVec;

/// The number of digits in `i64::MAX`. Any number with this many digits fits in a `u64`.
const MAX_INTEGER_DIGITS: usize = 19;

/// Redis prints a whole double up to this size as an integer, and never with an exponent.
const MAX_PRINTED_AS_INTEGER: f64 = (i64::MAX / 2) as f64;
/// A larger whole double gets an exponent if more zeros than this would follow its significant digits.
const MAX_PADDING_ZEROS: i32 = 7;
/// A double with a fraction gets an exponent if it has at least this many digits after the point, and the
/// exponent's magnitude would be at least [`MIN_EXPONENT_OF_LONG_FRACTION`].
const LONG_FRACTION_DIGITS: i32 = 7;
const MIN_EXPONENT_OF_LONG_FRACTION: i32 = 4;

/// A printed number.
pub(crate) type Digits = SmallVec<[u8; 32]>;

/// Parses an integer in canonical form only: no plus sign, spaces or leading zeros.
#[inline]
pub(crate) fn parse_integer(text: &[u8]) -> Option<i64> {
    let (negative, digits) = match text {
        b"0" => return Some(0),
        [b'-', digits @ ..] => (true, digits),
        digits => (false, digits),
    };
    if !matches!(digits, [b'1'..=b'9', ..]) || digits.len() > MAX_INTEGER_DIGITS {
        return None;
    }
    let magnitude = digits
        .iter()
        .try_fold(0u64, |sum, digit| digit.is_ascii_digit().then(|| sum * 10 + u64::from(digit - b'0')))?;
    if negative { 0i64.checked_sub_unsigned(magnitude) } else { magnitude.try_into().ok() }
}

/// Parses a double. Refuses NaN, and finite numbers that would overflow to infinity or underflow to zero.
pub(crate) fn parse_double(text: &[u8]) -> Option<f64> {
    // Rust's parser is fast, but it has no hexadecimal and does not report overflow or underflow. So its
    // result is used only for an ordinary number.
    match str::from_utf8(text).ok()?.parse::<f64>() {
        Ok(value) if value.is_normal() || text == b"0" => Some(value),
        _ => parse_in_range(text).map(to_f64),
    }
}

/// Parses one end of a sorted set's score range. Unlike [`parse_double`], it allows leading spaces, overflow,
/// and an empty string, which is 0. The text ends at its first zero byte.
pub(crate) fn parse_score_bound(text: &[u8]) -> Option<f64> {
    let text = super::until_nul(text);
    if text.is_empty() {
        return Some(0.0);
    }
    let start = text.iter().position(|byte| !matches!(byte, b' ' | b'\t'..=b'\r'))?;
    parse_double(&text[start..]).or_else(|| parse_c_float(&text[start..]).map(|parsed| to_f64(parsed.value)))
}

fn to_f64(value: Double) -> f64 {
    f64::from_bits(value.to_bits() as u64)
}

/// As [`parse_double`], for a floating-point type of any precision.
pub(super) fn parse_in_range<F: Float>(text: &[u8]) -> Option<F> {
    let StatusAnd { status, value } = parse_c_float::<F>(text)?;
    let out_of_range = status != Status::OK && (value.is_infinite() || value.is_zero());
    (!out_of_range).then_some(value)
}

/// Parses what C's `strtod` accepts, including hexadecimal, but not NaN or leading spaces.
fn parse_c_float<F: Float>(text: &[u8]) -> Option<StatusAnd<F>> {
    let mut text = str::from_utf8(text).ok()?.to_ascii_lowercase();
    let unsigned = text.strip_prefix(['+', '-']).unwrap_or(&text);
    if matches!(unsigned, "inf" | "infinity") {
        return Some(Status::OK.and(if text.starts_with('-') { -F::INFINITY } else { F::INFINITY }));
    }
    // Unlike C, rustc_apfloat requires an exponent in a hexadecimal number, so `p0` is added if there is
    // none. It also accepts a decimal number with an empty exponent, such as `1e+`, which is refused here.
    if unsigned.starts_with("0x") {
        text += if text.contains('p') { "" } else { "p0" };
    } else if text.ends_with(['e', '+', '-']) {
        return None;
    }
    F::from_str_r(&text, Round::NearestTiesToEven).ok().filter(|parsed| !parsed.value.is_nan())
}

pub(crate) fn format_integer(value: i64) -> Digits {
    Digits::from_slice(itoa::Buffer::new().format(value).as_bytes())
}

/// Prints `value` with enough digits to parse back exactly. The thresholds for using an exponent are Redis's:
/// 1e20 is printed as `1e+20` and 1e-7 as `1e-7`, but 1e-6 as `0.000001`.
pub(crate) fn format_double(value: f64) -> Digits {
    if value == 0.0 && value.is_sign_negative() {
        return Digits::from_slice(b"-0");
    } else if value.abs() <= MAX_PRINTED_AS_INTEGER && value.fract() == 0.0 {
        return format_integer(value as i64);
    } else if !value.is_finite() {
        return Digits::from_slice(value.to_string().to_lowercase().as_bytes());
    }
    // The magnitude is `digits * 10^power_of_ten`.
    let (digits, power_of_ten) = super::grisu::decimal(value.abs());
    let digits = digits.to_string();
    // `point` is how many digits come before the decimal point. It is negative if zeros come between the
    // point and the first digit, as in 0.005.
    let point = digits.len() as i32 + power_of_ten;
    // `exponent` is the number that follows the `e` in scientific notation.
    let (sign, len, exponent) = (if value < 0.0 { "-" } else { "" }, digits.len() as i32, point - 1);
    let zeros = |count: i32| "0".repeat(count as usize);
    let is_whole = point >= len;
    let is_long_fraction = len - point >= LONG_FRACTION_DIGITS;
    let text = if is_whole && point - len <= MAX_PADDING_ZEROS {
        format!("{sign}{digits}{}", zeros(point - len))
    } else if is_whole || (is_long_fraction && exponent.abs() >= MIN_EXPONENT_OF_LONG_FRACTION) {
        let (first, rest) = digits.split_at(1);
        format!("{sign}{first}{}{rest}e{exponent:+}", if rest.is_empty() { "" } else { "." })
    } else if point > 0 {
        let (whole, fraction) = digits.split_at(point as usize);
        format!("{sign}{whole}.{fraction}")
    } else {
        format!("{sign}0.{}{digits}", zeros(-point))
    };
    Digits::from_slice(text.as_bytes())
}
