//! A map from a database and key to a value, for state outside the keyspace, such as who watches or waits for
//! each key.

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

/// A borrowed [`DbKey`], so that a look-up need not copy the key.
struct DbKeyRef<'a> {
    db: usize,
    key: &'a [u8],
}

impl Hash for DbKeyRef<'_> {
    #[inline]
    fn hash<H: Hasher>(&self, state: &mut H) {
        state.write_usize(self.db);
        state.write(self.key);
    }
}

impl Hash for DbKey {
    fn hash<H: Hasher>(&self, state: &mut H) {
        DbKeyRef { db: self.db, key: &self.key }.hash(state);
    }
}

impl Equivalent<DbKey> for DbKeyRef<'_> {
    fn equivalent(&self, owned: &DbKey) -> bool {
        self.db == owned.db && *self.key == *owned.key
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

    /// Does not hash the key if the map is empty, as it usually is.
    #[inline]
    pub fn get_mut(&mut self, db: usize, key: &[u8]) -> Option<&mut V> {
        if self.0.is_empty() { None } else { self.0.get_mut(&DbKeyRef { db, key }) }
    }

    pub fn get_or_default(&mut self, db: usize, key: &[u8]) -> &mut V {
        self.0.entry(DbKey::new(db, key)).or_default()
    }

    pub fn remove(&mut self, db: usize, key: &[u8]) -> Option<V> {
        self.0.remove(&DbKeyRef { db, key })
    }

    /// Removes the key if `should_remove` returns true for its value. The closure may also modify the value.
    #[inline]
    pub fn remove_if(&mut self, db: usize, key: &[u8], should_remove: impl FnOnce(&mut V) -> bool) {
        if !self.0.is_empty()
            && let RawEntryMut::Occupied(mut entry) = self.0.raw_entry_mut().from_key(&DbKeyRef { db, key })
            && should_remove(entry.get_mut())
        {
            entry.remove();
        }
    }

    pub fn iter(&self) -> impl Iterator<Item = (&DbKey, &V)> {
        self.0.iter()
    }
}
