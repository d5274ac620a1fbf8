//! The dense encoding of a HyperLogLog's 16,384 registers (its small counters). Each register takes six bits,
//! lowest bits first, so a *group* of four registers takes three bytes.

use super::{REGISTERS, Registers};
use crate::engine::simd::vectorised;

const GROUPS: usize = REGISTERS / 4;
/// The size of the encoded registers.
pub(super) const BYTES: usize = GROUPS * 3;

#[inline(always)]
fn unpack(bytes: &[u8; 3]) -> [u8; 4] {
    [
        bytes[0] & 0x3f,
        (bytes[0] >> 6 | bytes[1] << 2) & 0x3f,
        (bytes[1] >> 4 | bytes[2] << 4) & 0x3f,
        bytes[2] >> 2,
    ]
}

#[inline(always)]
fn pack(values: [u8; 4], bytes: &mut [u8; 3]) {
    bytes[0] = values[0] | values[1] << 6;
    bytes[1] = values[1] >> 2 | values[2] << 4;
    bytes[2] = values[2] >> 4 | values[3] << 2;
}

/// Works out how to raise register `index` to `value` in `body`, the encoded registers. Returns an offset in
/// `body` and the bytes to write there. Returns `None` if the register is already that high.
pub(super) fn patch_to_raise(body: &[u8], index: usize, value: u8) -> Option<(usize, [u8; 3])> {
    let mut bytes = body.as_chunks().0[index / 4];
    let mut values = unpack(&bytes);
    let old = std::mem::replace(&mut values[index % 4], value);
    pack(values, &mut bytes);
    (old < value).then_some((index / 4 * 3, bytes))
}

/// Registers with one byte each, for merging. Register `i` is at `[i % 4][i / 4]`, so the first registers of
/// all the groups come first, then all the second ones, and so on. Vector instructions merge into this layout
/// about three times as fast as into registers that are in order.
pub(super) struct Unpacked(Box<[[u8; GROUPS]; 4]>);

impl Unpacked {
    /// Registers that are all zero.
    pub fn new() -> Unpacked {
        Unpacked(Box::new([[0; GROUPS]; 4]))
    }

    /// The value of every register, not in order.
    pub fn values(&self) -> &[u8] {
        self.0.as_flattened()
    }

    /// Raises each register to its value in the encoded `body`, where that is higher.
    pub fn merge_body(&mut self, body: &[u8]) {
        let groups: &[[u8; 3]; GROUPS] = body.as_chunks().0.try_into().expect("the length was checked");
        self.merge(
            #[inline(always)]
            |group| unpack(&groups[group]),
        );
    }

    /// Raises each register to its value in `registers`, where that is higher.
    pub fn merge_registers(&mut self, registers: &Registers) {
        self.merge(
            #[inline(always)]
            |group| registers.as_chunks().0[group],
        );
    }

    fn merge(&mut self, values_of_group: impl Fn(usize) -> [u8; 4]) {
        let unpacked = &mut *self.0;
        vectorised(
            #[inline(always)]
            || {
                for group in 0..GROUPS {
                    for (registers, value) in unpacked.iter_mut().zip(values_of_group(group)) {
                        registers[group] = registers[group].max(value);
                    }
                }
            },
        );
    }

    pub fn encode(&self) -> [u8; BYTES] {
        let ([first, second, third, fourth], mut body) = (&*self.0, [0; BYTES]);
        vectorised(
            #[inline(always)]
            || {
                for (group, bytes) in body.as_chunks_mut().0.iter_mut().enumerate() {
                    pack([first[group], second[group], third[group], fourth[group]], bytes);
                }
            },
        );
        body
    }
}

impl From<&Registers> for Unpacked {
    fn from(registers: &Registers) -> Unpacked {
        let mut unpacked = Unpacked::new();
        unpacked.merge_registers(registers);
        unpacked
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn merging_gives_the_same_body_as_raising_each_register() {
        let mut random = fastrand::Rng::with_seed(1);
        let [first, second]: [Registers; 2] = [(); 2].map(|()| std::array::from_fn(|_| random.u8(..64)));
        let mut expected = [0; BYTES];
        for (index, &value) in first.iter().enumerate().chain(second.iter().enumerate()) {
            if let Some((offset, patch)) = patch_to_raise(&expected, index, value) {
                expected[offset..offset + patch.len()].copy_from_slice(&patch);
            }
        }
        let mut union = Unpacked::from(&first);
        union.merge_body(&Unpacked::from(&second).encode());
        assert_eq!(union.encode(), expected);
    }
}
