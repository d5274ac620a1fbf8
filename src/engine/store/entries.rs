//! Inserts, replaces and removes the entries of a database's table.
//!
//! Each operation also updates what depends on the entry: its expiry timer, the memory estimate, the counts
//! of locks, and the entry's *acquisition*, which records who took the lock and when. Callers record the
//! keyspace events. A `position` is a key's index in the [`Table`](super::Table).

use super::{Blob, Db, Effect, Entry, IncidentKind, KeyHash, Store};
use crate::engine::timers::Timer;
use crate::model::Class;

/// What storing an entry did to its key.
pub(super) enum Stored {
    Created,
    Overwrote { type_changed: bool },
}

impl Db<'_> {
    /// Adds a key that is not in the table, with no TTL, and returns its position.
    #[inline]
    pub(super) fn insert_entry(&mut self, key: &[u8], hash: KeyHash, entry: Entry) -> usize {
        // Keys of `Class::Data` are not counted as locks, so that class also stands for an absent key.
        self.count_class_change(Class::Data, entry.class);
        let database = &mut self.store.databases[self.index];
        let position = database.entries.push_hashed(key, hash, entry);
        let (key, entry) = database.entries.at(position);
        self.store.bytes += entry.bytes(key);
        position
    }

    /// Makes the key hold `entry` until `deadline_ms`, decides whether the key is a lock, and journals the
    /// change.
    #[inline]
    pub(super) fn store_entry(&mut self, key: &[u8], mut entry: Entry, deadline_ms: Option<u64>) -> Stored {
        let position_or_hash = self.search(key);
        if let Some(position) =
            position_or_hash.ok().filter(|&position| self.entry(position).class != Class::Data)
        {
            entry.class = self.class_after_overwrite(key, position, &entry);
        }
        entry.class = self.classify(key, &entry, deadline_ms.is_some());
        self.journal(key, Effect::Put { entry: &entry, deadline_ms });
        let (position, stored) = match position_or_hash {
            Ok(position) => (position, self.replace_entry(key, position, entry)),
            Err(hash) => (self.insert_entry(key, hash, entry), Stored::Created),
        };
        self.set_timer(position, deadline_ms);
        // If the key may be a lock and has no acquisition yet, the current session is recorded as taking it.
        self.ensure_acquisition(key, position);
        stored
    }

    /// Replaces an existing key's entry, and keeps its timer.
    fn replace_entry(&mut self, key: &[u8], position: usize, mut entry: Entry) -> Stored {
        let old = self.entry(position);
        // Some libraries renew a lock by writing the same holder again, which does not count as a new
        // acquisition.
        if old.lock_bits.acquisition().is_some() && entry.class == old.class && entry.has_same_holder(old) {
            entry.set_acquisition(old.lock_bits.acquisition());
            self.journal_acquisition(key, position);
        } else {
            // Overwriting another client's lock is an incident.
            self.record_unchecked_removal(position, IncidentKind::Overwritten);
            self.forget_acquisition(position);
        }
        let (bytes, type_name) = (entry.value.heap_bytes(), entry.value.type_name());
        let old = std::mem::replace(self.entry_mut(position), entry);
        self.entry_mut(position).timer = old.timer;
        self.count_class_change(old.class, self.entry(position).class);
        self.update_bytes(old.value.heap_bytes(), bytes);
        Stored::Overwrote { type_changed: old.value.type_name() != type_name }
    }

    #[inline]
    pub(super) fn remove_entry(&mut self, position: usize) -> (Blob, Entry) {
        self.set_timer(position, None);
        self.forget_acquisition(position);
        self.count_class_change(self.entry(position).class, Class::Data);
        let database = &mut self.store.databases[self.index];
        let (key, entry) = database.entries.at(position);
        self.store.bytes -= entry.bytes(key);
        // The table's last entry is about to move to this position, so its timer must get the new position.
        if let Some(last_timer) = database.entries.at(database.entries.len() - 1).1.timer
            && let Timer::Key { position: timer_position, .. } = self.store.timers.payload_mut(last_timer)
        {
            *timer_position = position as u32;
        }
        database.entries.swap_remove(position)
    }

    /// Sets or clears the timer that expires the entry.
    #[inline]
    pub(super) fn set_timer(&mut self, position: usize, deadline_ms: Option<u64>) {
        let Store { databases, origins, timers, .. } = &mut *self.store;
        let database = &mut databases[self.index];
        let entry = database.entries.value_mut(position);
        if let Some(old) = entry.timer.take() {
            timers.cancel(old);
            database.keys_with_ttl -= 1;
        }
        if let Some(deadline_ms) = deadline_ms {
            // `origins` gives the database's number before any `SWAPDB`, so a swap need not update timers.
            // `is_intended` is set later if the holder deliberately leaves its lock to expire.
            entry.timer = Some(timers.insert(
                deadline_ms,
                Timer::Key { db: origins[self.index], position: position as u32, is_intended: false },
            ));
            database.keys_with_ttl += 1;
        }
    }

    /// Updates the memory estimate for a value whose size has changed.
    #[inline]
    pub(super) fn update_bytes(&mut self, bytes_before: usize, bytes_now: usize) {
        self.store.bytes = self.store.bytes + bytes_now - bytes_before;
    }
}
