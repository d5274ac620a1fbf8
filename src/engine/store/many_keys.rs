//! Reading several keys at once, as `SINTER` and `SORT` do.

use super::{Blob, Db, Entry, Event, Store, ValueType};
use crate::resp::{Error, Outcome};

/// Looks keys up without changing the store, so that all their values can be borrowed together.
pub(crate) struct ManyKeys<'a> {
    store: &'a Store,
    db: usize,
    hits: u64,
    misses: u64,
    /// The keys that were absent. They are collected only while keyspace notifications are on.
    missed_keys: Vec<Blob>,
}

impl Db<'_> {
    /// Runs `read`, and then counts its hits and misses as [`lookup_read`](Self::lookup_read) would.
    pub fn read_many<T>(mut self, read: impl FnOnce(&mut ManyKeys) -> T) -> T {
        let mut keys =
            ManyKeys { store: self.store, db: self.index, hits: 0, misses: 0, missed_keys: Vec::new() };
        let result = read(&mut keys);
        let ManyKeys { hits, misses, missed_keys, .. } = keys;
        self.store.counters.hits += hits;
        self.store.counters.misses += misses;
        missed_keys.iter().for_each(|key| self.note_change(key, Event::KeyMiss));
        result
    }
}

impl<'a> ManyKeys<'a> {
    /// Returns the key's entry. A key whose TTL has run out (`is_due`) counts as absent, but this method
    /// does not remove it.
    pub fn lookup(&mut self, key: &[u8]) -> Option<&'a Entry> {
        let entry = self.store.database(self.db).entries.get(key).filter(|entry| !self.store.is_due(entry));
        if entry.is_some() {
            self.hits += 1;
        } else {
            self.misses += 1;
            self.missed_keys.extend(self.store.are_notifications_on.then(|| key.into()));
        }
        entry
    }

    /// As [`lookup`](Self::lookup), for a command that needs one type.
    pub fn lookup_as<T: ValueType>(&mut self, key: &[u8]) -> Outcome<Option<&'a T>> {
        self.lookup(key).map(|entry| T::of(&entry.value).ok_or(Error::WRONG_TYPE)).transpose()
    }
}
