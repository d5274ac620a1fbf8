//! A map from byte strings whose rows are numbered.
//!
//! Rows are dense, and a removal moves the last one into the gap. That gives a random row in O(1) and
//! a stateless scan: walking from the last row to the first misses nothing that stayed, because rows
//! only ever move down. A large table's index is split, so that growing rehashes one small part at a time.

use std::hash::BuildHasher;

use foldhash::fast::RandomState;
use hashbrown::HashTable;

use super::Blob;
use crate::engine::pages::Pages;

const SPLIT_AT_ROWS: usize = 7000;
const SPLIT_PARTS: usize = 256;

#[derive(Clone, Debug)]
pub(crate) struct Table<V> {
    rows: Pages<(Blob, V)>,
    /// Row numbers by the hash of their key, in one part or in `SPLIT_PARTS` parts.
    index: Vec<HashTable<u32>>,
    hasher: RandomState,
}

impl<V> Default for Table<V> {
    fn default() -> Self {
        Table { rows: Pages::default(), index: vec![HashTable::new()], hasher: RandomState::default() }
    }
}

impl<V> Table<V> {
    /// What a row costs besides its heap allocations, with its share of a half-full index.
    pub const ROW_BYTES: usize = size_of::<(Blob, V)>() + 10;

    /// An empty table whose index has room for `rows`.
    pub fn with_capacity(rows: usize) -> Self {
        let parts = if rows > SPLIT_AT_ROWS { SPLIT_PARTS } else { 1 };
        // Keys do not spread quite evenly, so each part of a split index gets a quarter more.
        let per_part = if parts == 1 { rows } else { rows / parts * 5 / 4 };
        let index = (0..parts).map(|_| HashTable::with_capacity(per_part)).collect();
        Table { rows: Pages::default(), index, hasher: RandomState::default() }
    }

    pub fn len(&self) -> usize {
        self.rows.len()
    }

    #[inline]
    pub fn find(&self, key: &[u8]) -> Option<usize> {
        let (hash, part) = self.locate(key);
        self.index[part].find(hash, |&row| *self.rows[row as usize].0 == *key).map(|&row| row as usize)
    }

    #[inline]
    pub fn get(&self, key: &[u8]) -> Option<&V> {
        self.find(key).map(|row| self.at(row).1)
    }

    #[inline]
    pub fn at(&self, row: usize) -> (&Blob, &V) {
        let (key, value) = &self.rows[row];
        (key, value)
    }

    #[inline]
    pub fn value_mut(&mut self, row: usize) -> &mut V {
        &mut self.rows[row].1
    }

    pub fn iter(&self) -> impl ExactSizeIterator<Item = (&Blob, &V)> {
        (0..self.len()).map(|row| self.at(row))
    }

    /// Adds a key that is not in the table, and returns its row.
    #[inline]
    pub fn push(&mut self, key: &[u8], value: V) -> usize {
        if self.len() == SPLIT_AT_ROWS && self.index.len() == 1 {
            self.rebuild_index(0);
        }
        let row = self.rows.push((key.into(), value));
        self.add_to_index(self.locate(key), row);
        row
    }

    /// Doubles a large index that is nearly full, in one go. Reading the rows in order is several times
    /// quicker than letting each part grow, but pauses for longer, so only recovery does it.
    pub fn grow_index_early(&mut self) {
        if self.index.len() > 1 && self.len() / SPLIT_PARTS > self.index[0].capacity() * 3 / 4 {
            self.rebuild_index(2 * self.len());
        }
    }

    fn rebuild_index(&mut self, rows: usize) {
        self.index = (0..SPLIT_PARTS).map(|_| HashTable::with_capacity(rows / SPLIT_PARTS)).collect();
        (0..self.len()).for_each(|row| self.add_to_index(self.locate(&self.rows[row].0), row));
    }

    /// Removes a row. The last row, if it is another, takes its number.
    #[inline]
    pub fn swap_remove(&mut self, row: usize) -> (Blob, V) {
        let (hash, part) = self.locate(&self.rows[row].0);
        let index = &mut self.index[part];
        index.find_entry(hash, |&found| found as usize == row).expect("every row is indexed").remove();
        if index.capacity() > 1000 && index.len() < index.capacity() / 16 {
            index.shrink_to(index.len() * 2, |&row| self.hasher.hash_one(&self.rows[row as usize].0));
        }
        let last = self.len() - 1;
        if row != last {
            let (hash, part) = self.locate(&self.rows[last].0);
            *self.index[part]
                .find_mut(hash, |&found| found as usize == last)
                .expect("every row is indexed") = row as u32;
        }
        self.rows.swap_remove(row)
    }

    #[inline]
    fn add_to_index(&mut self, (hash, part): (u64, usize), row: usize) {
        self.index[part]
            .insert_unique(hash, row as u32, |&row| self.hasher.hash_one(&self.rows[row as usize].0));
    }

    /// The key's hash, and the part of the index that it belongs to.
    #[inline]
    fn locate(&self, key: &[u8]) -> (u64, usize) {
        let hash = self.hasher.hash_one(key);
        // hashbrown uses the lowest and highest bits, so the part comes from the middle.
        (hash, (hash >> 40) as usize & (self.index.len() - 1))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn keys_stay_findable_through_splitting_and_shrinking() {
        let (mut table, mut random) = (Table::default(), fastrand::Rng::with_seed(1));
        for number in 0..2 * SPLIT_AT_ROWS {
            table.push(number.to_string().as_bytes(), number);
            table.grow_index_early();
        }
        while table.len() > 0 {
            let row = random.usize(..table.len());
            assert_eq!(table.find(table.at(row).1.to_string().as_bytes()), Some(row));
            let (key, _) = table.swap_remove(row);
            assert_eq!(table.find(&key), None);
        }
    }
}
