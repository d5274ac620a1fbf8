//! A hash map with byte strings as keys, whose entries can also be reached by *position*, as in a vector.
//!
//! Positions run from 0 to the length, and a removal moves the last entry into the gap. So picking a random
//! entry is O(1), and `SCAN` needs only a position as its cursor: a walk from the last position to the first
//! misses no entry that stays in the table, because entries only ever move to lower positions.
//!
//! The *index* maps a key's hash to its position. A large table's index is split into *shards* that grow
//! separately, so that growth never rehashes the whole table at once.

use std::hash::BuildHasher;

use foldhash::fast::RandomState;
use hashbrown::HashTable;

use super::Blob;
use crate::engine::pages::Pages;

/// A table that grows beyond this many entries splits its index into [`SHARDS`] shards.
const MAX_UNSHARDED_LEN: usize = 7000;
const SHARDS: usize = 256;
/// A shard with no more capacity than this is never shrunk.
const MAX_UNSHRUNK_CAPACITY: usize = 1000;
/// An entry's share of a half-full index: two buckets, each a `u32` and one of hashbrown's control bytes.
const INDEX_BYTES_PER_ENTRY: usize = 10;

/// A key's hash, which is valid for one table only. A caller can pass the hash from one operation to the
/// next, so that the key is not hashed twice.
#[derive(Clone, Copy, Debug)]
pub(crate) struct KeyHash(pub u64);

#[derive(Clone, Debug)]
pub(crate) struct Table<V> {
    entries: Pages<(Blob, V)>,
    /// Positions by the hash of their key, in one shard or in [`SHARDS`] shards.
    index: Vec<HashTable<u32>>,
    hasher: RandomState,
}

impl<V> Default for Table<V> {
    fn default() -> Self {
        Table { entries: Pages::default(), index: vec![HashTable::new()], hasher: RandomState::default() }
    }
}

impl<V> Table<V> {
    /// The memory that an entry takes, without what its key and value allocate.
    pub const ENTRY_BYTES: usize = size_of::<(Blob, V)>() + INDEX_BYTES_PER_ENTRY;

    /// An empty table whose index has room for `capacity` entries.
    pub fn with_capacity(capacity: usize) -> Self {
        let shards = if capacity > MAX_UNSHARDED_LEN { SHARDS } else { 1 };
        // Keys do not spread quite evenly, so each shard gets a quarter more room.
        let per_shard = if shards == 1 { capacity } else { capacity / shards * 5 / 4 };
        let index = (0..shards).map(|_| HashTable::with_capacity(per_shard)).collect();
        Table { entries: Pages::default(), index, hasher: RandomState::default() }
    }

    pub fn len(&self) -> usize {
        self.entries.len()
    }

    /// The key's position.
    #[inline]
    pub fn find(&self, key: &[u8]) -> Option<usize> {
        self.search(key).ok()
    }

    /// The key's position, or its hash if the key is absent.
    #[inline]
    pub fn search(&self, key: &[u8]) -> Result<usize, KeyHash> {
        let hash = self.hash(key);
        self.index[self.shard(hash)]
            .find(hash.0, |&position| *self.entries[position as usize].0 == *key)
            .map(|&position| position as usize)
            .ok_or(hash)
    }

    #[inline]
    pub fn get(&self, key: &[u8]) -> Option<&V> {
        self.find(key).map(|position| self.at(position).1)
    }

    /// The key and value at a position, which must be less than the length.
    #[inline]
    pub fn at(&self, position: usize) -> (&Blob, &V) {
        let (key, value) = &self.entries[position];
        (key, value)
    }

    #[inline]
    pub fn value_mut(&mut self, position: usize) -> &mut V {
        &mut self.entries[position].1
    }

    pub fn iter(&self) -> impl ExactSizeIterator<Item = (&Blob, &V)> {
        (0..self.len()).map(|position| self.at(position))
    }

    /// Adds a key that is not in the table, and returns its position.
    #[inline]
    pub fn push(&mut self, key: &[u8], value: V) -> usize {
        self.push_hashed(key, self.hash(key), value)
    }

    /// As [`Self::push`], for a key whose hash is known.
    #[inline]
    pub fn push_hashed(&mut self, key: &[u8], hash: KeyHash, value: V) -> usize {
        if self.len() == MAX_UNSHARDED_LEN && self.index.len() == 1 {
            // The index is split into shards, with no room reserved in advance.
            let reserved_capacity = 0;
            self.rebuild_index(reserved_capacity);
        }
        let position = self.entries.push((key.into(), value));
        self.add_to_index(hash, position);
        position
    }

    /// Doubles all shards at once if they are nearly full. This is several times quicker than letting each
    /// shard grow. But it causes one long pause, so it is done only while the journal is loaded.
    pub fn grow_index_early(&mut self) {
        if self.index.len() > 1 && self.len() / SHARDS > self.index[0].capacity() * 3 / 4 {
            self.rebuild_index(2 * self.len());
        }
    }

    /// Replaces the index with one of [`SHARDS`] shards, which have room for `capacity` entries in total.
    fn rebuild_index(&mut self, capacity: usize) {
        self.index = (0..SHARDS).map(|_| HashTable::with_capacity(capacity / SHARDS)).collect();
        (0..self.len())
            .for_each(|position| self.add_to_index(self.hash(&self.entries[position].0), position));
    }

    /// Removes an entry, and moves the last entry into its position.
    #[inline]
    pub fn swap_remove(&mut self, position: usize) -> (Blob, V) {
        let hash = self.hash(&self.entries[position].0);
        let shard = self.shard(hash);
        let index = &mut self.index[shard];
        index
            .find_entry(hash.0, |&found| found as usize == position)
            .expect("every entry is indexed")
            .remove();
        if index.capacity() > MAX_UNSHRUNK_CAPACITY && index.len() < index.capacity() / 16 {
            index.shrink_to(index.len() * 2, |&position| {
                self.hasher.hash_one(&self.entries[position as usize].0)
            });
        }
        let last = self.len() - 1;
        if position != last {
            let hash = self.hash(&self.entries[last].0);
            let shard = self.shard(hash);
            *self.index[shard]
                .find_mut(hash.0, |&found| found as usize == last)
                .expect("every entry is indexed") = position as u32;
        }
        self.entries.swap_remove(position)
    }

    #[inline]
    fn add_to_index(&mut self, hash: KeyHash, position: usize) {
        let shard = self.shard(hash);
        self.index[shard].insert_unique(hash.0, position as u32, |&position| {
            self.hasher.hash_one(&self.entries[position as usize].0)
        });
    }

    #[inline]
    pub fn hash(&self, key: &[u8]) -> KeyHash {
        KeyHash(self.hasher.hash_one(key))
    }

    #[inline]
    fn shard(&self, hash: KeyHash) -> usize {
        // hashbrown uses the hash's lowest and highest bits, so the shard comes from the middle bits. The
        // number of shards is a power of two.
        (hash.0 >> 40) as usize & (self.index.len() - 1)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn keys_stay_findable_through_splitting_and_shrinking() {
        // The smaller table keeps one shard, which is large enough to shrink. The larger table is split.
        [MAX_UNSHARDED_LEN, 2 * MAX_UNSHARDED_LEN].into_iter().for_each(fill_and_empty);
    }

    fn fill_and_empty(len: usize) {
        let (mut table, mut random) = (Table::default(), fastrand::Rng::with_seed(1));
        for number in 0..len {
            table.push(number.to_string().as_bytes(), number);
            table.grow_index_early();
        }
        while table.len() > 0 {
            let position = random.usize(..table.len());
            assert_eq!(table.find(table.at(position).1.to_string().as_bytes()), Some(position));
            let (key, _) = table.swap_remove(position);
            assert_eq!(table.find(&key), None);
        }
        assert!(table.index.iter().all(|shard| shard.capacity() <= MAX_UNSHRUNK_CAPACITY));
    }
}
