//! The digits that Redis prints for a double, by Loitsch's Grisu2.
//!
//! Rust prints the shortest digits that read back as the number. Grisu2 works in 64 bits and narrows its
//! interval to be safe, so now and then it needs more: 1e23 comes out as 9.999999999999999e22.

use std::sync::LazyLock;

use rustc_apfloat::Float;
use rustc_apfloat::ieee::X87DoubleExtended;

const FIRST_POWER: i32 = -348;
const POWER_STEP: i32 = 8;
const POWER_COUNT: i32 = 87;

/// Every eighth power of ten, as a 64-bit significand and a binary exponent.
static POWERS: LazyLock<Vec<(u64, i32)>> = LazyLock::new(|| {
    let power = |index| {
        let value: X87DoubleExtended =
            format!("1e{}", FIRST_POWER + index * POWER_STEP).parse().expect("a number");
        (value.to_bits() as u64, value.ilogb() - 63)
    };
    (0..POWER_COUNT).map(power).collect()
});

/// An integer and a power of ten whose product reads back as `value`, which is finite and positive.
pub(super) fn decimal(value: f64) -> (u64, i32) {
    let (biased, fraction) = ((value.to_bits() >> 52) as i32, value.to_bits() & ((1 << 52) - 1));
    let significand = if biased == 0 { fraction } else { fraction | 1 << 52 };
    // The number and the midpoints to its neighbours, in quarters of its last place.
    let points = [4 * significand - if fraction == 0 { 1 } else { 2 }, 4 * significand, 4 * significand + 2];
    let spare_bits = points[2].leading_zeros();
    let exponent = biased.max(1) - 1075 - 2 - spare_bits as i32;

    // Scaling leaves 32 to 60 bits after the point. Two powers may do, and this guess picks Redis's.
    let guess = (f64::from(-exponent - POWER_COUNT) * std::f64::consts::LOG10_2) as i32;
    let bits_after_point = |index: usize| -(exponent + POWERS[index].1 + 64);
    let mut index = ((guess - FIRST_POWER) / POWER_STEP) as usize;
    while !(32..=60).contains(&bits_after_point(index)) {
        index = if bits_after_point(index) > 60 { index + 1 } else { index - 1 };
    }
    let [lower, target, upper] =
        points.map(|point| (u128::from(point << spare_bits) * u128::from(POWERS[index].0) + (1 << 63)) >> 64);
    let (digits, power) = fewest_digits(lower + 1, target, upper - 1, 1 << bits_after_point(index));
    (digits, power - FIRST_POWER - index as i32 * POWER_STEP)
}

/// The multiple of the largest power of ten that lies between the bounds, nearest `target`. All three
/// are fractions over `one`.
fn fewest_digits(mut lower: u128, mut target: u128, mut upper: u128, one: u128) -> (u64, i32) {
    let (mut unit, mut power) = (one * 1_000_000_000, 9);
    while upper - upper % unit < lower + u128::from(power < 0) {
        if power > 0 {
            unit /= 10;
        } else {
            (lower, target, upper) = (lower * 10, target * 10, upper * 10);
        }
        power -= 1;
    }
    let mut best = upper - upper % unit;
    while best - unit >= lower && (best - unit).abs_diff(target) < best.abs_diff(target) {
        best -= unit;
    }
    ((best / unit) as u64, power)
}

#[cfg(test)]
mod tests {
    #[test]
    fn every_double_reads_back_from_its_digits() {
        let mut rng = fastrand::Rng::with_seed(1);
        let random = (0..20_000).map(|_| f64::from_bits(rng.u64(1..f64::INFINITY.to_bits())));
        let edges =
            (0..52).map(|bit| 1 << bit).chain((1..2047).map(|exponent| exponent << 52)).map(f64::from_bits);
        for value in random.chain(edges).chain([f64::MAX]) {
            let (digits, power) = super::decimal(value);
            assert_eq!(format!("{digits}e{power}").parse(), Ok(value));
        }
    }
}
