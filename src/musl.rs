//! Replaces musl's `memcmp` and `bcmp` in the static binary.
//!
//! musl compares a byte at a time, and every lookup of a key, an owner or a script ends in a comparison.
//! The replacements compare eight bytes at a time. Nothing here may use `==` or `cmp` on a slice or an array,
//! since those call `memcmp`.

use std::cmp::Ordering;

#[cfg(target_env = "musl")]
#[allow(unsafe_code)]
mod exports {
    use std::ffi::{c_int, c_void};
    use std::slice;

    /// # Safety
    /// Each pointer is to `len` readable bytes.
    #[unsafe(no_mangle)]
    unsafe extern "C" fn memcmp(left: *const c_void, right: *const c_void, len: usize) -> c_int {
        if len == 0 {
            return 0;
        }
        // SAFETY: the caller guarantees `len` readable bytes. Since `len` is not 0, neither pointer is null.
        let [left, right] = [left, right].map(|start| unsafe { slice::from_raw_parts(start.cast(), len) });
        super::compare(left, right) as c_int
    }

    /// # Safety
    /// As for [`memcmp`].
    #[unsafe(no_mangle)]
    unsafe extern "C" fn bcmp(left: *const c_void, right: *const c_void, len: usize) -> c_int {
        // SAFETY: the caller meets the same conditions as for `memcmp`.
        unsafe { memcmp(left, right, len) }
    }
}

/// Orders two slices of the same length by their first difference.
#[inline]
fn compare(left: &[u8], right: &[u8]) -> Ordering {
    let (Some(left_end), Some(right_end)) = (left.last_chunk(), right.last_chunk()) else {
        return pack_short_slice(left).cmp(&pack_short_slice(right));
    };
    let mut words = left.as_chunks().0.iter().zip(right.as_chunks().0);
    let differing = words.find(|&(left, right)| u64::from_ne_bytes(*left) != u64::from_ne_bytes(*right));
    // If all the whole eight-byte words are equal, any difference is in the remainder, which the last eight
    // bytes include. Read as big-endian numbers, two words sort as their bytes do.
    let (left, right) = differing.unwrap_or((left_end, right_end));
    u64::from_be_bytes(*left).cmp(&u64::from_be_bytes(*right))
}

/// Packs fewer than eight bytes into a number. For slices of equal length, the numbers sort as the slices do.
#[inline]
fn pack_short_slice(bytes: &[u8]) -> u64 {
    match (bytes.first_chunk(), bytes.last_chunk()) {
        // The first four bytes and the last four overlap, and together they cover the slice.
        (Some(&first), Some(&last)) => {
            u64::from(u32::from_be_bytes(first)) << 32 | u64::from(u32::from_be_bytes(last))
        }
        _ => bytes.iter().fold(0, |number, &byte| number << 8 | u64::from(byte)),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_first_difference_decides_the_order() {
        // The lengths cover slices shorter than a word, and several words with every size of remainder.
        for len in 0..=33 {
            let same = vec![0x7f; len];
            assert_eq!(compare(&same, &same), Ordering::Equal);
            for position in 0..len {
                let mut greater = same.clone();
                greater[position] = 0x80;
                // The bytes after the difference must not matter, even if they are smaller.
                for later_byte in [0x7f, 0] {
                    greater[position + 1..].fill(later_byte);
                    assert_eq!(compare(&same, &greater), Ordering::Less, "at {position} of {len}");
                    assert_eq!(compare(&greater, &same), Ordering::Greater, "at {position} of {len}");
                }
            }
        }
    }
}
