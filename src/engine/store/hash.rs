//! Hashes.
//!
//! A small hash is *packed*: its fields and values are stored in one byte string, in the order in which they
//! were added, each after a length byte. For example, `{a: "10"}` is `1 'a' 2 '1' '0'`. A hash becomes a
//! [`Table`] when it outgrows [`MAX_PACKED_BYTES`], or when a field or value is too long for a length byte.

use std::ops::Range;

use super::blob::SmallBytes;
use super::{Blob, Edit, Effect, Table};

const MAX_PACKED_BYTES: usize = 1024;

#[derive(Clone, Debug)]
pub(crate) enum Hash {
    /// Up to 46 bytes are stored inline. That fits a lock with one Redisson owner, so such a lock needs no
    /// allocation.
    Packed(SmallBytes<46>),
    Large(Box<Large>),
}

/// A hash that has outgrown the packed form.
#[derive(Clone, Debug, Default)]
pub(crate) struct Large {
    table: Table<Blob>,
    /// The bytes that the fields and values have allocated on the heap.
    heap_bytes: usize,
}

impl Default for Hash {
    fn default() -> Hash {
        Hash::Packed(SmallBytes::default())
    }
}

impl Hash {
    /// A hash with a single field.
    #[inline]
    pub fn of_one(field: &[u8], value: &[u8]) -> Hash {
        if let (Ok(field_len), Ok(value_len)) = (u8::try_from(field.len()), u8::try_from(value.len())) {
            return Hash::Packed(SmallBytes::concat([&[field_len], field, &[value_len], value]));
        }
        let mut hash = Hash::default();
        hash.insert(field, value);
        hash
    }

    /// Builds a hash from fields that are all different, each with an empty value.
    pub(super) fn from_distinct_fields(fields: &[&[u8]]) -> Hash {
        // Each field takes two length bytes: its own, and that of its empty value.
        let packed_bytes: usize = fields.iter().map(|field| field.len() + 2).sum();
        if packed_bytes <= MAX_PACKED_BYTES && fields.iter().all(|field| field.len() <= u8::MAX.into()) {
            let mut packed = Vec::with_capacity(packed_bytes);
            for field in fields {
                packed.push(field.len() as u8);
                packed.extend_from_slice(field);
                packed.push(0);
            }
            return Hash::Packed(packed.into());
        }
        let mut large = Large { table: Table::with_capacity(fields.len()), heap_bytes: 0 };
        fields.iter().for_each(|field| large.push(field, Blob::default()));
        Hash::Large(Box::new(large))
    }

    /// Whether the hash is packed, so that finding a field is a linear search.
    pub fn is_packed(&self) -> bool {
        matches!(self, Hash::Packed(_))
    }

    /// The hash's field, if it has just one.
    #[inline]
    pub fn only_field(&self) -> Option<&[u8]> {
        self.only_pair().map(|(field, _)| field)
    }

    /// The hash's field and its value, if it has just one field.
    #[inline(always)]
    pub fn only_pair(&self) -> Option<(&[u8], &[u8])> {
        match self {
            Hash::Packed(packed) => packed_pair(packed, 0)
                .filter(|(_, value)| value.end == packed.len())
                .map(|(field, value)| (&packed[field], &packed[value])),
            Hash::Large(large) => (large.table.len() == 1).then(|| self.nth(0)),
        }
    }

    pub fn len(&self) -> usize {
        match self {
            Hash::Packed(_) => self.iter().count(),
            Hash::Large(large) => large.table.len(),
        }
    }

    pub fn is_empty(&self) -> bool {
        match self {
            Hash::Packed(packed) => packed.is_empty(),
            Hash::Large(large) => large.table.len() == 0,
        }
    }

    #[inline]
    pub fn get(&self, field: &[u8]) -> Option<&[u8]> {
        match self {
            Hash::Packed(packed) => find_packed(packed, field).map(|value| &packed[value]),
            Hash::Large(large) => large.table.get(field).map(Blob::as_ref),
        }
    }

    #[inline]
    pub fn iter(&self) -> impl Iterator<Item = (&[u8], &[u8])> {
        self.iter_from(0)
    }

    #[inline]
    fn iter_from(&self, position: usize) -> impl Iterator<Item = (&[u8], &[u8])> {
        // In a table, `at` is a position. In a packed hash it is a byte offset, so the hash is read from its
        // start and the earlier pairs are skipped.
        let (mut at, to_skip) = if let Hash::Packed(_) = self { (0, position) } else { (position, 0) };
        std::iter::from_fn(move || match self {
            Hash::Packed(packed) => {
                let (field, value) = packed_pair(packed, at)?;
                at = value.end;
                Some((&packed[field], &packed[value]))
            }
            Hash::Large(large) => (at < large.table.len()).then(|| {
                at += 1;
                self.nth(at - 1)
            }),
        })
        .skip(to_skip)
    }

    /// The fields and values at these positions, numbered in the order of [`iter`](Self::iter).
    pub fn range(&self, positions: Range<usize>) -> impl Iterator<Item = (&[u8], &[u8])> {
        self.iter_from(positions.start).take(positions.len())
    }

    /// The field and value at `position`, which must be less than the length.
    pub fn nth(&self, position: usize) -> (&[u8], &[u8]) {
        match self {
            Hash::Packed(_) => self.iter().nth(position).expect("the position is below the length"),
            Hash::Large(large) => {
                let (field, value) = large.table.at(position);
                (field, value)
            }
        }
    }

    pub(super) fn heap_bytes(&self) -> usize {
        match self {
            Hash::Packed(packed) => packed.heap_bytes(),
            Hash::Large(large) => large.heap_bytes + large.table.len() * Table::<Blob>::ENTRY_BYTES,
        }
    }

    /// Sets a field without recording the change in the journal. Returns whether the field is new.
    #[inline]
    pub fn insert(&mut self, field: &[u8], value: &[u8]) -> bool {
        let packed = match self {
            Hash::Packed(packed) => packed,
            Hash::Large(large) => return large.insert(field, value),
        };
        let found = find_packed(packed, field);
        let lengths = (u8::try_from(field.len()), u8::try_from(value.len()));
        let fits = packed.len() + field.len() + value.len() < MAX_PACKED_BYTES;
        match (found.clone(), lengths) {
            (Some(old), _) if old.len() == value.len() => packed[old].copy_from_slice(value),
            (Some(old), (_, Ok(len))) if fits => {
                let length_at = old.start - 1;
                *packed = SmallBytes::concat([&packed[..length_at], &[len], value, &packed[old.end..]]);
            }
            (None, (Ok(field_len), Ok(value_len))) if fits => {
                *packed = SmallBytes::concat([packed, &[field_len], field, &[value_len], value]);
            }
            _ => {
                let mut large = Box::<Large>::default();
                for (field, value) in self.iter().chain([(field, value)]) {
                    large.insert(field, value);
                }
                *self = Hash::Large(large);
            }
        }
        found.is_none()
    }

    /// Removes a field without recording the change in the journal. Returns `None` if the field was absent.
    pub(super) fn delete(&mut self, field: &[u8]) -> Option<()> {
        match self {
            Hash::Packed(packed) => {
                let value = find_packed(packed, field)?;
                // The value is preceded by the field and by two length bytes.
                let pair_start = value.start - field.len() - 2;
                *packed = SmallBytes::concat([&packed[..pair_start], &packed[value.end..]]);
            }
            Hash::Large(large) => {
                let (field, value) = large.table.swap_remove(large.table.find(field)?);
                large.heap_bytes -= field.heap_bytes() + value.heap_bytes();
            }
        }
        Some(())
    }
}

impl Large {
    fn insert(&mut self, field: &[u8], value: &[u8]) -> bool {
        let value = Blob::from(value);
        self.heap_bytes += value.heap_bytes();
        let found = self.table.find(field);
        if let Some(position) = found {
            self.heap_bytes -= std::mem::replace(self.table.value_mut(position), value).heap_bytes();
        } else {
            self.push(field, value);
        }
        found.is_none()
    }

    /// Adds a field that is new. The caller must add the value's memory to `heap_bytes`.
    fn push(&mut self, field: &[u8], value: Blob) {
        let position = self.table.push(field, value);
        self.heap_bytes += self.table.at(position).0.heap_bytes();
    }
}

/// The byte ranges of the field and of the value in the pair that starts at offset `at`.
#[inline]
fn packed_pair(packed: &[u8], at: usize) -> Option<(Range<usize>, Range<usize>)> {
    let field = at + 1..at + 1 + usize::from(*packed.get(at)?);
    let value = field.end + 1..field.end + 1 + usize::from(packed[field.end]);
    Some((field, value))
}

/// The byte range of the value of the field `wanted`.
#[inline]
fn find_packed(packed: &[u8], wanted: &[u8]) -> Option<Range<usize>> {
    let mut at = 0;
    loop {
        let (field, value) = packed_pair(packed, at)?;
        if packed[field] == *wanted {
            return Some(value);
        }
        at = value.end;
    }
}

impl Edit<'_, Hash> {
    /// Sets a field, and records the change in the journal. Returns whether the field is new.
    #[inline]
    pub fn set(&mut self, field: &[u8], value: &[u8]) -> bool {
        self.change(Effect::HashSet { field, value }).insert(field, value)
    }

    /// Removes a field, and records the change in the journal. Returns whether the field existed.
    pub fn remove(&mut self, field: &[u8]) -> bool {
        self.get(field).is_some() && self.change(Effect::HashRemove { field }).delete(field).is_some()
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use super::*;

    #[test]
    fn packed_and_large_hashes_behave_like_a_btree_map() {
        for seed in 0..60 {
            let mut random = fastrand::Rng::with_seed(seed);
            let (mut hash, mut oracle) = (Hash::default(), BTreeMap::new());
            // Higher seeds use longer fields and values, so that their hashes outgrow the packed form.
            for _ in 0..300 {
                let field = vec![random.u8(..3); random.usize(..=seed as usize)];
                let value = vec![random.u8(..); random.usize(..=seed as usize * 5)];
                if random.bool() {
                    assert_eq!(hash.insert(&field, &value), oracle.insert(field, value).is_none());
                } else {
                    assert_eq!(hash.delete(&field).is_some(), oracle.remove(&field).is_some());
                }
            }
            assert_eq!(hash.len(), oracle.len());
            assert_eq!(
                hash.iter().map(|(f, v)| (f.to_vec(), v.to_vec())).collect::<BTreeMap<_, _>>(),
                oracle
            );
        }
    }
}
