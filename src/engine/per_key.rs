//! Side tables about keys, such as who watches or waits for them.

use std::hash::{Hash, Hasher};

use hashbrown::hash_map::RawEntryMut;
use hashbrown::{Equivalent, HashMap};

use super::store::Blob;

/// A key, and the database that it is in.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct DbKey {
    pub db: usize,
    pub key: Blob,
}

impl DbKey {
    pub fn new(db: usize, key: &[u8]) -> DbKey {
        DbKey { db, key: key.into() }
    }
}

struct Borrowed<'a>(usize, &'a [u8]);

/// The database is left out: few keys are in more than one.
impl Hash for Borrowed<'_> {
    #[inline]
    fn hash<H: Hasher>(&self, state: &mut H) {
        state.write(self.1);
    }
}

impl Hash for DbKey {
    fn hash<H: Hasher>(&self, state: &mut H) {
        Borrowed(self.db, &self.key).hash(state);
    }
}

impl Equivalent<DbKey> for Borrowed<'_> {
    fn equivalent(&self, owned: &DbKey) -> bool {
        self.0 == owned.db && *self.1 == *owned.key
    }
}

#[derive(Debug, Default)]
pub(crate) struct PerKey<V>(HashMap<DbKey, V>);

impl<V: Default> PerKey<V> {
    pub fn len(&self) -> usize {
        self.0.len()
    }

    pub fn get(&self, key: &DbKey) -> Option<&V> {
        self.0.get(key)
    }

    /// Costs nothing while the table is empty.
    #[inline]
    pub fn get_mut(&mut self, db: usize, key: &[u8]) -> Option<&mut V> {
        if self.0.is_empty() { None } else { self.0.get_mut(&Borrowed(db, key)) }
    }

    pub fn get_or_default(&mut self, db: usize, key: &[u8]) -> &mut V {
        self.0.entry(DbKey::new(db, key)).or_default()
    }

    pub fn remove(&mut self, db: usize, key: &[u8]) -> Option<V> {
        self.0.remove(&Borrowed(db, key))
    }

    /// Changes the key's value, if it has one, and removes it if `change` returns true.
    #[inline]
    pub fn remove_if(&mut self, db: usize, key: &[u8], change: impl FnOnce(&mut V) -> bool) {
        if !self.0.is_empty()
            && let RawEntryMut::Occupied(mut entry) = self.0.raw_entry_mut().from_key(&Borrowed(db, key))
            && change(entry.get_mut())
        {
            entry.remove();
        }
    }

    pub fn iter(&self) -> impl Iterator<Item = (&DbKey, &V)> {
        self.0.iter()
    }
}
