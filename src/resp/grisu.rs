//! Chooses the decimal digits of a double with Florian Loitsch's Grisu2 algorithm, as Redis does.
//!
//! A double has two *midpoints*, halfway to the next double below and above it. Any decimal between them
//! parses back as that double. Grisu2 scales the double and both midpoints by a power of ten, and takes the
//! shortest decimal between the scaled midpoints. It works in 64 bits and narrows the interval to allow for
//! rounding, so it sometimes gives more digits than Rust's own printing: 1e23 comes out as
//! 9.999999999999999e22.

use std::sync::LazyLock;

use rustc_apfloat::Float;
use rustc_apfloat::ieee::X87DoubleExtended;

/// The stored bits of a double's significand.
const FRACTION_BITS: u32 = 52;
/// A double's value is `significand * 2^(biased_exponent - EXPONENT_BIAS)`, with an integer significand.
const EXPONENT_BIAS: i32 = 1075;

/// The decimal exponent of the first entry in [`POWERS`].
const FIRST_POWER: i32 = -348;
const POWER_STEP: i32 = 8;
const POWER_COUNT: i32 = 87;

/// A power of ten, approximated as `significand * 2^exponent`.
struct Power {
    significand: u64,
    exponent: i32,
}

/// The powers of ten to scale by: every eighth one from [`FIRST_POWER`] on.
static POWERS: LazyLock<Vec<Power>> = LazyLock::new(|| {
    let power = |index| {
        // This 80-bit float has a 64-bit significand in its low bits, of which 63 follow the binary point.
        let value: X87DoubleExtended =
            format!("1e{}", FIRST_POWER + index * POWER_STEP).parse().expect("a number");
        Power { significand: value.to_bits() as u64, exponent: value.ilogb() - 63 }
    };
    (0..POWER_COUNT).map(power).collect()
});

/// Returns `(digits, decimal_exponent)` such that `digits * 10^decimal_exponent` parses back as `value`,
/// which must be finite and positive.
pub(super) fn decimal(value: f64) -> (u64, i32) {
    let (biased_exponent, fraction) =
        ((value.to_bits() >> FRACTION_BITS) as i32, value.to_bits() & ((1 << FRACTION_BITS) - 1));
    // A normal double has an implicit leading 1. A subnormal double, whose biased exponent is 0, has none.
    let significand = if biased_exponent == 0 { fraction } else { fraction | 1 << FRACTION_BITS };
    // The lower midpoint, the value and the upper midpoint, times 4 so that all are integers. Just below a
    // power of two the doubles are twice as dense, so the lower midpoint is nearer there.
    let points = [4 * significand - if fraction == 0 { 1 } else { 2 }, 4 * significand, 4 * significand + 2];
    // The points will be shifted left to fill 64 bits. `exponent` undoes that shift, and its `- 2` undoes the
    // factor of 4.
    let spare_bits = points[2].leading_zeros();
    let exponent = biased_exponent.max(1) - EXPONENT_BIAS - 2 - spare_bits as i32;

    // Find a power of ten that leaves the scaled points with 32 to 60 bits after the binary point. Two powers
    // may qualify. To select the same power as Redis, the search starts from Redis's guess at the decimal
    // exponent, which is the only reason that `POWER_COUNT` is in the formula.
    let guess = (f64::from(-exponent - POWER_COUNT) * std::f64::consts::LOG10_2) as i32;
    let bits_after_point = |index: usize| -(exponent + POWERS[index].exponent + 64);
    let mut index = ((guess - FIRST_POWER) / POWER_STEP) as usize;
    while !(32..=60).contains(&bits_after_point(index)) {
        index = if bits_after_point(index) > 60 { index + 1 } else { index - 1 };
    }
    // Scale each point, and round the 128-bit product to its high 64 bits.
    let [lower, target, upper] = points.map(|point| {
        (u128::from(point << spare_bits) * u128::from(POWERS[index].significand) + (1 << 63)) >> 64
    });
    // Each bound moves inwards by 1, to allow for that rounding.
    let (digits, decimal_exponent) =
        fewest_digits(lower + 1, target, upper - 1, 1 << bits_after_point(index));
    (digits, decimal_exponent - FIRST_POWER - index as i32 * POWER_STEP)
}

/// Finds the decimal with the fewest digits between `lower` and `upper`, choosing the nearest to `target` if
/// there are several. All three are fixed-point numbers in which `one` stands for 1. Returns the digits and
/// their decimal exponent.
fn fewest_digits(mut lower: u128, mut target: u128, mut upper: u128, one: u128) -> (u64, i32) {
    // `unit` is the fixed-point value of a 1 in the last digit. It starts at 10^9, since the integer part has
    // at most ten digits, and is divided by ten until some multiple of it is within the bounds. Once `unit`
    // equals `one`, the bounds are multiplied by ten instead, which loses no precision.
    let (mut unit, mut decimal_exponent) = (one * 1_000_000_000, 9);
    // `upper - upper % unit` is the highest multiple that is not above `upper`. As in Redis, it must be
    // strictly above `lower` if it has digits after the decimal point (`decimal_exponent < 0`).
    while upper - upper % unit < lower + u128::from(decimal_exponent < 0) {
        if decimal_exponent > 0 {
            unit /= 10;
        } else {
            (lower, target, upper) = (lower * 10, target * 10, upper * 10);
        }
        decimal_exponent -= 1;
    }
    let mut best = upper - upper % unit;
    while best - unit >= lower && (best - unit).abs_diff(target) < best.abs_diff(target) {
        best -= unit;
    }
    ((best / unit) as u64, decimal_exponent)
}

#[cfg(test)]
mod tests {
    #[test]
    fn every_double_reads_back_from_its_digits() {
        let mut rng = fastrand::Rng::with_seed(1);
        let random = (0..20_000).map(|_| f64::from_bits(rng.u64(1..f64::INFINITY.to_bits())));
        // Every power of two: first the subnormal ones, and then the normal ones.
        let powers_of_two =
            (0..52).map(|bit| 1 << bit).chain((1..2047).map(|exponent| exponent << 52)).map(f64::from_bits);
        for value in random.chain(powers_of_two).chain([f64::MAX]) {
            let (digits, decimal_exponent) = super::decimal(value);
            assert_eq!(format!("{digits}e{decimal_exponent}").parse(), Ok(value));
        }
    }
}
