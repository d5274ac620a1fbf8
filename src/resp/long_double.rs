//! The 80-bit floating-point arithmetic of `INCRBYFLOAT` and `HINCRBYFLOAT`.
//!
//! Redis adds in C's `long double` and prints 17 decimal places, which is why 0.1 plus 0.2 comes to 0.3
//! there. This module computes in software what Redis computes on x86-64, so the digits are the same on every
//! machine.

use std::ops::RangeInclusive;

use rustc_apfloat::Float;
use rustc_apfloat::ieee::X87DoubleExtended;

use super::number;

/// Redis refuses a number that does not fit, with a terminating zero byte, in a buffer of this size.
const BUFFER_BYTES: usize = 5 * 1024;
const DECIMAL_PLACES: usize = 17;

/// A number that may be infinite but is never NaN.
#[derive(Clone, Copy, Debug, PartialEq, PartialOrd)]
pub(crate) struct LongDouble(X87DoubleExtended);

impl LongDouble {
    pub const ZERO: LongDouble = LongDouble(X87DoubleExtended::ZERO);

    /// Refuses NaN, and finite numbers that would overflow to infinity or underflow to zero.
    pub fn parse(text: &[u8]) -> Option<LongDouble> {
        if text.len() >= BUFFER_BYTES {
            return None;
        }
        number::parse_in_range(text).map(LongDouble)
    }

    /// The sum, unless it is NaN or infinite.
    pub fn checked_add(self, other: LongDouble) -> Option<LongDouble> {
        Some(LongDouble((self.0 + other.0).value)).filter(|sum| sum.is_finite())
    }

    pub fn checked_sub(self, other: LongDouble) -> Option<LongDouble> {
        self.checked_add(LongDouble(-other.0))
    }

    pub fn finite_range() -> RangeInclusive<LongDouble> {
        LongDouble(-X87DoubleExtended::largest())..=LongDouble(X87DoubleExtended::largest())
    }

    pub fn is_finite(self) -> bool {
        self.0.is_finite()
    }

    /// Prints a finite number, rounded to 17 decimal places, with no exponent and no trailing zeros.
    pub fn format(self) -> Vec<u8> {
        // The low 64 bits are the significand, with 63 bits after its point, and the next 15 are the exponent
        // plus a bias of `MAX_EXP`. Once the bias and the 63 are subtracted from the exponent, the magnitude
        // is exactly `significand * 2^exponent`.
        let bits = self.0.to_bits();
        let significand = bits as u64;
        let exponent = i32::from((bits >> 64) as u16 & 0x7fff) - X87DoubleExtended::MAX_EXP - 63;
        let digits = if exponent >= 0 {
            whole_digits(significand, exponent.unsigned_abs())
        } else {
            fractional_digits(significand, exponent.unsigned_abs())
        };
        let sign = if self.0.is_negative() && digits != "0" { "-" } else { "" };
        format!("{sign}{digits}").into_bytes()
    }
}

/// Prints `significand << shift`, which may have up to 4,933 digits. The number is held in *limbs* of 18
/// decimal digits each, least significant first.
fn whole_digits(significand: u64, mut shift: u32) -> String {
    const LIMB_BASE: u128 = 10u128.pow(18);
    let mut limbs = vec![u128::from(significand) % LIMB_BASE, u128::from(significand) / LIMB_BASE];
    while shift > 0 {
        // 2^59 is less than `LIMB_BASE`, so the carry out of the top limb fits in one new limb.
        let step = shift.min(59);
        let mut carry = 0;
        for limb in &mut limbs {
            let product = (*limb << step) + carry;
            (*limb, carry) = (product % LIMB_BASE, product / LIMB_BASE);
        }
        limbs.push(carry);
        shift -= step;
    }
    let padded: String = limbs.iter().rev().map(|limb| format!("{limb:018}")).collect();
    padded.trim_start_matches('0').to_owned()
}

/// Prints `significand / 2^shift`, rounding a tie to even as `printf` does.
fn fractional_digits(significand: u64, shift: u32) -> String {
    const SCALE: u128 = 10u128.pow(DECIMAL_PLACES as u32);
    // The scaled value is below 2^121, so every shift of 127 or more rounds it to zero.
    let (scaled, shift) = (u128::from(significand) * SCALE, shift.min(127));
    let (floor, remainder, half) = (scaled >> shift, scaled & ((1 << shift) - 1), 1 << (shift - 1));
    let rounded = floor + u128::from(remainder > half || remainder == half && floor % 2 == 1);
    let text = format!("{}.{:0DECIMAL_PLACES$}", rounded / SCALE, rounded % SCALE);
    text.trim_end_matches('0').trim_end_matches('.').to_owned()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn sum(left: &str, right: &str) -> Option<String> {
        let sum = LongDouble::parse(left.as_bytes())?.checked_add(LongDouble::parse(right.as_bytes())?)?;
        String::from_utf8(sum.format()).ok()
    }

    #[test]
    fn sums_have_the_digits_that_redis_prints() {
        for (left, right, expected) in [
            ("0.1", "0.2", "0.3"),
            ("1000", "0.1", "1000.09999999999999998"),
            ("9223372036854775807", "1", "9223372036854775808"),
            ("1e30", "0", "1000000000000000000024696061952"),
            ("0x10", "-.5", "15.5"),
            ("-1e-18", "0", "0"),
            ("1e-4940", "0", "0"),
            ("0x1p-18", "0", "0.00000381469726562"),
        ] {
            assert_eq!(sum(left, right).as_deref(), Some(expected), "{left} + {right}");
        }
        assert_eq!(sum("1e4932", "0").map(|digits| digits.len()), Some(4933));
    }

    #[test]
    fn malformed_and_out_of_range_numbers_are_refused() {
        for text in ["", " 1", "1 ", "1e", "1e+", "0x", "nan", "snan", "--1", "1e5000", "1e-5000", "1\0"] {
            assert_eq!(LongDouble::parse(text.as_bytes()), None, "{text:?}");
        }
        assert_eq!(LongDouble::parse(&[b'0'; BUFFER_BYTES]), None);
        assert_eq!(LongDouble::parse(b"-Infinity").map(LongDouble::is_finite), Some(false));
        assert_eq!(sum("1e4932", "1e4932"), None);
        assert_eq!(sum("inf", "-inf"), None);
    }
}
