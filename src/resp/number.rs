//! Numbers as Redis reads and prints them.

use smallvec::SmallVec;

/// A printed number.
pub(crate) type Digits = SmallVec<[u8; 32]>;

/// Reads only the canonical form: no plus sign, spaces or leading zeros.
#[inline]
pub(crate) fn parse_integer(text: &[u8]) -> Option<i64> {
    let (negative, digits) = match text {
        b"0" => return Some(0),
        [b'-', digits @ ..] => (true, digits),
        digits => (false, digits),
    };
    if !matches!(digits, [b'1'..=b'9', ..]) || digits.len() > 19 {
        return None;
    }
    let magnitude = digits
        .iter()
        .try_fold(0u64, |sum, digit| digit.is_ascii_digit().then(|| sum * 10 + u64::from(digit - b'0')))?;
    if negative { 0i64.checked_sub_unsigned(magnitude) } else { magnitude.try_into().ok() }
}

/// Refuses NaN, and finite numbers that would overflow to infinity or underflow to zero.
pub(crate) fn parse_double(text: &[u8]) -> Option<f64> {
    let value: f64 = str::from_utf8(text).ok()?.parse().ok()?;
    let mut mantissa = text.iter().take_while(|byte| !matches!(byte, b'e' | b'E'));
    let out_of_range =
        (value.is_infinite() || value == 0.0) && mantissa.any(|byte| matches!(byte, b'1'..=b'9'));
    (!value.is_nan() && !out_of_range).then_some(value)
}

pub(crate) fn format_integer(value: i64) -> Digits {
    Digits::from_slice(itoa::Buffer::new().format(value).as_bytes())
}

/// The shortest digits that read back as `value`, with an exponent only far from 1.
pub(crate) fn format_double(value: f64) -> Digits {
    if value == 0.0 && value.is_sign_negative() {
        return Digits::from_slice(b"-0");
    } else if value.abs() <= (i64::MAX / 2) as f64 && value.fract() == 0.0 {
        return format_integer(value as i64);
    } else if !value.is_finite() {
        return Digits::from_slice(value.to_string().to_lowercase().as_bytes());
    }
    let scientific = format!("{value:e}");
    let (mantissa, exponent) = scientific.split_once('e').expect("{:e} prints an exponent");
    let exponent: i32 = exponent.parse().expect("an exponent is an integer");
    let digits = mantissa.bytes().filter(u8::is_ascii_digit).count() as i32;
    let trailing_zeros = exponent + 1 - digits;
    let plain =
        if trailing_zeros >= 0 { exponent < digits + 7 } else { trailing_zeros > -7 || exponent.abs() < 4 };
    let text = if plain { value.to_string() } else { format!("{mantissa}e{exponent:+}") };
    Digits::from_slice(text.as_bytes())
}
