//! The mathematics of HyperLogLog: which of the 16,384 registers (small counters) an element updates, and
//! what count the registers imply. Both must match Redis exactly, so that the two servers give the same
//! counts.

use super::{Histogram, REGISTERS};

/// How many low bits of an element's hash select its register.
const INDEX_BITS: u32 = REGISTERS.ilog2();
/// How many bits of the hash remain. These *value bits* give the register's value.
const VALUE_BITS: usize = 64 - INDEX_BITS as usize;

/// Returns the index of the element's register, and the value to raise that register to. The value is 1 plus
/// the number of trailing zeros in the hash's value bits.
pub(super) fn register_for(element: &[u8]) -> (usize, u8) {
    let hash = murmur_hash_64a(element);
    // The extra bit ends the count of zeros if all the value bits are zero.
    let value_bits = hash >> INDEX_BITS | 1 << VALUE_BITS;
    (hash as usize % REGISTERS, value_bits.trailing_zeros() as u8 + 1)
}

/// Austin Appleby's MurmurHash64A, with Redis's seed.
fn murmur_hash_64a(bytes: &[u8]) -> u64 {
    const SEED: u64 = 0xadc8_3b19;
    let multiply = |value: u64| value.wrapping_mul(0xc6a4_a793_5bd1_e995);
    let fold_high_bits = |value: u64| value ^ value >> 47;
    let (words, rest) = bytes.as_chunks();
    let mut hash = words.iter().fold(SEED ^ multiply(bytes.len() as u64), |hash, &word| {
        multiply(hash ^ multiply(fold_high_bits(multiply(u64::from_le_bytes(word)))))
    });
    if !rest.is_empty() {
        hash = multiply(hash ^ rest.iter().rev().fold(0, |word, &byte| word << 8 | u64::from(byte)));
    }
    fold_high_bits(multiply(fold_high_bits(hash)))
}

/// Estimates the number of distinct elements with Otmar Ertl's improved estimator. Its functions [`sigma`]
/// and [`tau`] correct for registers that have the lowest and the highest possible value. `histogram[n]` is
/// the number of registers whose value is `n`.
pub(super) fn estimate(histogram: &Histogram) -> i64 {
    /// The estimator's correction for bias, which Ertl calls α∞.
    const ALPHA: f64 = 0.5 / std::f64::consts::LN_2;
    let registers = REGISTERS as f64;
    let highest_value_term = registers * tau((registers - f64::from(histogram[VALUE_BITS + 1])) / registers);
    // Repeated halving gives each register whose value is `n` a weight of 2^-n.
    let sum = histogram[1..=VALUE_BITS]
        .iter()
        .rev()
        .fold(highest_value_term, |sum, &count| (sum + f64::from(count)) * 0.5);
    let sum = sum + registers * sigma(f64::from(histogram[0]) / registers);
    (ALPHA * registers * registers / sum).round() as i64
}

/// Ertl's σ(x) = x + Σ x^(2^k) · 2^(k-1) for k ≥ 1, summed until the terms no longer change the result.
fn sigma(mut x: f64) -> f64 {
    if x == 1.0 {
        return f64::INFINITY;
    }
    let (mut sum, mut weight) = (x, 1.0);
    loop {
        x *= x;
        let next = sum + x * weight;
        if next == sum {
            return sum;
        }
        (sum, weight) = (next, weight * 2.0);
    }
}

/// Ertl's τ(x) = (1 - x - Σ (1 - x^(2^-k))² · 2^-k) / 3 for k ≥ 1, summed until the terms no longer change
/// the result.
fn tau(mut x: f64) -> f64 {
    if x == 0.0 || x == 1.0 {
        return 0.0;
    }
    let (mut sum, mut weight) = (1.0 - x, 0.5);
    loop {
        x = x.sqrt();
        let next = sum - (1.0 - x) * (1.0 - x) * weight;
        if next == sum {
            return sum / 3.0;
        }
        (sum, weight) = (next, weight * 0.5);
    }
}
