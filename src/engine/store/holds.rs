//! Attaches to each lock its [`Acquisition`]: the record of who took the lock, and when.
//!
//! Three kinds of key have an acquisition: locks, *candidates* (keys that may turn out to be locks), and
//! helper keys whose TTL is part of a lock's lease, such as the key that Redisson sets for each reader of
//! a read-write lock. A `position` is a key's index in its database's table.

use super::acquisitions::{AcquisitionId, LockBits};
use super::{Acquisition, Db, Effect, Entry, Identity, Store, Value};
use crate::layout;
use crate::model::{self, Class};

impl Entry {
    /// Whether `LOCK.ACQUIRE` gave the key's holder the lock's latest fencing token.
    #[inline]
    pub fn is_fenced(&self) -> bool {
        self.lock_bits.is_fenced()
    }

    #[inline]
    pub fn set_fenced(&mut self, is_fenced: bool) {
        self.lock_bits = LockBits::new(self.lock_bits.acquisition(), is_fenced);
    }

    /// Sets the entry's acquisition, and returns the previous one.
    #[inline]
    pub(super) fn set_acquisition(&mut self, id: Option<AcquisitionId>) -> Option<AcquisitionId> {
        let lock_bits = LockBits::new(id, self.lock_bits.is_fenced());
        std::mem::replace(&mut self.lock_bits, lock_bits).acquisition()
    }
}

impl Store {
    /// Who took the key and when, if the key has an acquisition.
    #[inline]
    pub fn acquisition(&self, entry: &Entry) -> Option<Acquisition<'_>> {
        entry.lock_bits.acquisition().map(|id| self.acquisitions.get(id))
    }

    /// The acquisition of one holder of a lock. Each reader of a read-write lock has its own, on the separate
    /// key whose TTL is that reader's lease.
    pub fn acquisition_by(
        &self,
        db: usize,
        key: &[u8],
        entry: &Entry,
        owner: &[u8],
    ) -> Option<Acquisition<'_>> {
        let is_read_write =
            matches!(&entry.value, Value::Hash(hash) if hash.get(layout::MODE_FIELD).is_some());
        // A reader has a lease key for each time that it has entered the lock, numbered from 1.
        let find_first_lease = || self.database(db).entries.get(&layout::reader_lease_key(key, owner, 1));
        let lease_entry = if is_read_write { find_first_lease() } else { None };
        lease_entry.and_then(|lease_entry| self.acquisition(lease_entry)).or_else(|| self.acquisition(entry))
    }
}

impl Db<'_> {
    /// Records that the current session has taken the key now, if the key should have an acquisition and has
    /// none.
    #[inline]
    pub(super) fn ensure_acquisition(&mut self, key: &[u8], position: usize) {
        let entry = self.entry(position);
        let class = entry.class;
        if (class != Class::Data || (entry.has_ttl() && model::is_lease_helper_key(key)))
            && entry.lock_bits.acquisition().is_none()
        {
            let id = self.store.acquisitions.record_acquisition(class);
            self.entry_mut(position).set_acquisition(id);
            self.journal_acquisition(key, position);
        }
    }

    /// Journals the key's acquisition, if it has one. This must follow each [`Effect::Put`], which
    /// journals a key's value but not its acquisition.
    #[inline(always)]
    pub(super) fn journal_acquisition(&mut self, key: &[u8], position: usize) {
        if let Some(id) = self.entry(position).lock_bits.acquisition()
            && let Some(recorder) = &mut self.store.recorder
        {
            recorder.record(self.index, key, Effect::Acquired(self.store.acquisitions.get(id)));
        }
    }

    /// Gives a key the acquisition that the journal recorded.
    pub fn replay_acquisition(mut self, key: &[u8], taker: Identity, since_ms: i64) {
        if let Some(position) = self.store.databases[self.index].entries.find(key) {
            self.forget_acquisition(position);
            let class = self.entry(position).class;
            let id = self.store.acquisitions.replay(taker, since_ms, class);
            self.entry_mut(position).set_acquisition(id);
        }
    }

    #[inline]
    pub(super) fn forget_acquisition(&mut self, position: usize) {
        let entry = self.entry_mut(position);
        if let Some(id) = entry.set_acquisition(None) {
            let class = entry.class;
            self.store.acquisitions.remove_key(id, class);
        }
    }
}
