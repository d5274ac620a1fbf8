//! Reading and changing one database's keys.
//!
//! A key past its deadline is removed by its timer or by the first look at it, whichever comes first, so
//! nobody ever sees one. Every change is noted as a [`KeyChange`] and recorded as an [`Effect`].

use super::{Blob, Database, Edit, Effect, Entry, Event, IncidentKind, KeyChange, Store, ValueType};
use crate::engine::timers::Timer;
use crate::model::{Class, Treatment};
use crate::resp::{Error, Outcome};

/// One database, for one operation.
pub(crate) struct Db<'a> {
    pub(super) store: &'a mut Store,
    pub(super) index: usize,
}

/// When an existing key expires.
pub(crate) struct KeyExpiry {
    /// `None` if the key has no TTL.
    pub deadline_ms: Option<u64>,
}

impl<'a> Db<'a> {
    /// Looks a key up for a command that only reads, which counts as a hit or a miss.
    #[inline]
    pub fn lookup_read(mut self, key: &[u8]) -> Option<&'a Entry> {
        let row = self.find_to_read(key)?;
        Some(self.store.databases[self.index].entries.at(row).1)
    }

    /// Looks a key up on the way to a write, which counts as neither a hit nor a miss.
    #[inline]
    pub fn lookup_write(mut self, key: &[u8]) -> Option<&'a Entry> {
        let row = self.find(key)?;
        Some(self.store.databases[self.index].entries.at(row).1)
    }

    /// As [`lookup_read`](Self::lookup_read), for a command that needs one type.
    #[inline]
    pub fn lookup_read_as<T: ValueType>(mut self, key: &[u8]) -> Outcome<Option<&'a T>> {
        let row = self.find_to_read(key);
        self.value_at(key, row)
    }

    /// As [`lookup_write`](Self::lookup_write), for a command that needs one type.
    #[inline]
    pub fn lookup_write_as<T: ValueType>(mut self, key: &[u8]) -> Outcome<Option<&'a T>> {
        let row = self.find(key);
        self.value_at(key, row)
    }

    #[inline]
    fn find_to_read(&mut self, key: &[u8]) -> Option<usize> {
        let row = self.find(key);
        if row.is_some() {
            self.store.counters.hits += 1;
        } else {
            self.store.counters.misses += 1;
            self.store.classifier.note_absent(key);
            self.note_change(key, Event::KeyMiss);
        }
        row
    }

    #[inline]
    fn value_at<T: ValueType>(mut self, key: &[u8], row: Option<usize>) -> Outcome<Option<&'a T>> {
        let Some(row) = row else { return Ok(None) };
        if self.entry(row).class == Class::Candidate {
            self.note_read(key, row);
        }
        typed(Some(self.store.databases[self.index].entries.at(row).1))
    }

    /// When the key expires, or `None` if the key is absent.
    #[inline]
    pub fn expiry(mut self, key: &[u8]) -> Option<KeyExpiry> {
        let row = self.find(key)?;
        self.store.has_read_lock_ttl |= self.entry(row).class == Class::Lock;
        Some(KeyExpiry { deadline_ms: self.store.deadline_ms(self.entry(row)) })
    }

    /// The key's deadline, or `None` if the key is absent or has no TTL.
    #[inline]
    pub fn deadline_ms(self, key: &[u8]) -> Option<u64> {
        self.expiry(key)?.deadline_ms
    }

    #[inline]
    pub fn edit<T: ValueType>(mut self, key: &'a [u8], event: Event) -> Outcome<Option<Edit<'a, T>>> {
        let Some(row) = self.find(key) else { return Ok(None) };
        typed::<T>(Some(self.entry(row)))?;
        Ok(Some(Edit::new(self, key, row, event, false)))
    }

    #[inline]
    pub fn edit_or_create<T: ValueType>(mut self, key: &'a [u8], event: Event) -> Outcome<Edit<'a, T>> {
        let found = self.find(key);
        typed::<T>(found.map(|row| self.entry(row)))?;
        let row = found.unwrap_or_else(|| self.attach(key, Entry::new(T::empty())));
        Ok(Edit::new(self, key, row, event, found.is_none()))
    }

    /// Makes the key hold `entry` until `deadline_ms`, whatever it held before.
    #[inline]
    pub fn put(mut self, key: &[u8], entry: Entry, deadline_ms: Option<u64>, event: Event) {
        match self.install(key, entry, deadline_ms) {
            Some(type_changed) => self.note_overwritten(key, type_changed),
            None => self.note_change(key, Event::New),
        }
        self.note_change(key, event);
    }

    /// As [`put`](Self::put), with the events in the order of `RENAME` and `COPY`. Those count the key as
    /// new either way, and the caller notes that first.
    pub fn put_transferred(mut self, key: &[u8], entry: Entry, deadline_ms: Option<u64>, event: Event) {
        let overwritten = self.install(key, entry, deadline_ms);
        self.note_change(key, event);
        if let Some(type_changed) = overwritten {
            self.note_overwritten(key, type_changed);
        }
    }

    /// Removes the key, and returns what it held.
    #[inline]
    pub fn remove(mut self, key: &[u8], event: Event) -> Option<Entry> {
        let row = self.find(key)?;
        self.note_removal(row, IncidentKind::Removed);
        Some(self.remove_row(key, row, event))
    }

    /// Deletes the key if `should_delete` returns true for its value. Returns whether the key was deleted.
    #[inline]
    pub fn delete_if<T: ValueType>(
        mut self,
        key: &[u8],
        should_delete: impl FnOnce(&T) -> bool,
    ) -> Outcome<bool> {
        let Some(row) = self.find(key) else { return Ok(false) };
        let deletes = typed(Some(self.entry(row)))?.is_some_and(should_delete);
        if deletes {
            self.note_release(row);
            self.remove_row(key, row, Event::Del);
        }
        Ok(deletes)
    }

    #[inline]
    fn remove_row(&mut self, key: &[u8], row: usize, event: Event) -> Entry {
        if event == Event::Del {
            self.note_treatment(key, row, Treatment::Released);
        }
        self.record(key, Effect::Remove);
        self.note_change(key, event);
        self.detach(row).1
    }

    /// Sets or clears the key's deadline. Returns whether the key exists.
    #[inline]
    pub fn expire_at(mut self, key: &[u8], deadline_ms: Option<u64>) -> bool {
        let Some(row) = self.find(key) else { return false };
        if self.entry(row).has_ttl() && deadline_ms.is_some() {
            self.note_treatment(key, row, Treatment::Renewed);
        }
        self.record(key, Effect::Expire { deadline_ms });
        self.schedule(row, deadline_ms);
        let class = self.store.classifier.classify(key, self.entry(row), deadline_ms.is_some());
        self.reclassify(key, row, class);
        self.note_taken(key, row);
        self.note_change(key, if deadline_ms.is_some() { Event::Expire } else { Event::Persist });
        true
    }

    /// Clears [`Entry::is_unfenced`], and returns what it was.
    pub fn fence(mut self, key: &[u8]) -> bool {
        let Some(row) = self.find(key).filter(|&row| self.entry(row).is_unfenced()) else { return false };
        self.entry_mut(row).set_unfenced(false);
        self.record(key, Effect::Fence);
        true
    }

    /// Empties the database without noting a change for each key.
    pub fn flush(mut self) {
        self.note_flush();
        self.record(b"", Effect::Flush);
        let database = std::mem::take(&mut self.store.databases[self.index]);
        for (key, entry) in database.entries.iter() {
            self.store.bytes -= entry.bytes(key);
            if let Some(id) = entry.spare.acquisition() {
                self.store.acquisitions.release(id, entry.class);
            }
            if let Some(timer) = entry.timer {
                self.store.timers.cancel(timer);
            }
        }
    }

    /// Exchanges this database's keys with another's, without noting a change for each key.
    pub fn swap_with(mut self, other: usize) {
        self.record(b"", Effect::Swap { other });
        self.store.databases.swap(self.index, other);
        self.store.origins.swap(self.index, other);
    }

    /// Removes the key whose timer has just fired.
    pub fn timer_fired(mut self, row: usize) {
        self.entry_mut(row).timer = None;
        self.database().keys_with_ttl -= 1;
        self.expire(row);
    }

    /// Removes the key as if its time had come. Returns whether it existed.
    pub fn expire_now(mut self, key: &[u8]) -> bool {
        self.find(key).map(|row| self.expire(row)).is_some()
    }

    /// Notes an event that goes with a change already made.
    #[inline]
    pub fn note_change(&mut self, key: &[u8], event: Event) {
        if !event.is_notification_only() || self.store.are_notifications_on {
            self.store.changes.push(KeyChange { db: self.index, key, event });
        }
    }

    #[inline]
    pub(super) fn record(&mut self, key: &[u8], effect: Effect) {
        if let Some(recorder) = &mut self.store.recorder {
            recorder.record(self.index, key, effect);
        }
    }

    #[inline]
    fn find(&mut self, key: &[u8]) -> Option<usize> {
        let row = self.database().entries.find(key)?;
        if self.store.is_due(self.entry(row)) {
            self.expire(row);
            return None;
        }
        Some(row)
    }

    #[cold]
    fn expire(&mut self, row: usize) {
        self.record_ending(row, IncidentKind::Expired);
        let (key, entry) = self.detach(row);
        self.store.counters.locks_expired += u64::from(entry.is_likely_lock(&key));
        self.store.counters.expired += 1;
        self.record(&key, Effect::Remove);
        self.note_change(&key, Event::Expired);
    }

    #[inline]
    fn attach(&mut self, key: &[u8], entry: Entry) -> usize {
        self.count_class_change(Class::Data, entry.class);
        let database = &mut self.store.databases[self.index];
        let row = database.entries.push(key, entry);
        let (key, entry) = database.entries.at(row);
        self.store.bytes += entry.bytes(key);
        row
    }

    /// If the key existed, returns whether its type has changed.
    #[inline]
    fn install(&mut self, key: &[u8], mut entry: Entry, deadline_ms: Option<u64>) -> Option<bool> {
        let found = self.find(key);
        if let Some(row) = found.filter(|&row| self.entry(row).class != Class::Data) {
            entry.class = self.class_of_overwrite(key, row, &entry);
        }
        entry.class = self.store.classifier.classify(key, &entry, deadline_ms.is_some());
        self.record(key, Effect::Put { entry: &entry, deadline_ms });
        let (row, overwritten) = match found {
            Some(row) => (row, Some(self.replace(key, row, entry))),
            None => (self.attach(key, entry), None),
        };
        self.schedule(row, deadline_ms);
        self.note_taken(key, row);
        overwritten
    }

    fn replace(&mut self, key: &[u8], row: usize, mut entry: Entry) -> bool {
        let old = self.entry(row);
        // Writing the same holder again, as some renewals do, continues its hold.
        if old.spare.acquisition().is_some() && entry.class == old.class && entry.has_same_holder(old) {
            entry.set_acquisition(old.spare.acquisition());
            self.record_acquisition(key, row);
        } else {
            self.note_removal(row, IncidentKind::Overwritten);
            self.forget_acquisition(row);
        }
        let (bytes, type_name) = (entry.value.heap_bytes(), entry.value.type_name());
        let old = std::mem::replace(self.entry_mut(row), entry);
        self.entry_mut(row).timer = old.timer;
        self.count_class_change(old.class, self.entry(row).class);
        self.account(old.value.heap_bytes(), bytes);
        old.value.type_name() != type_name
    }

    fn note_overwritten(&mut self, key: &[u8], type_changed: bool) {
        self.note_change(key, Event::Overwritten);
        if type_changed {
            self.note_change(key, Event::TypeChanged);
        }
    }

    #[inline]
    pub(super) fn detach(&mut self, row: usize) -> (Blob, Entry) {
        self.schedule(row, None);
        self.forget_acquisition(row);
        self.count_class_change(self.entry(row).class, Class::Data);
        let database = &mut self.store.databases[self.index];
        let (key, entry) = database.entries.at(row);
        self.store.bytes -= entry.bytes(key);
        // The last row is about to take this one's number.
        if let Some(moving) = database.entries.at(database.entries.len() - 1).1.timer {
            self.store
                .timers
                .set_payload(moving, Timer::Key { db: self.store.origins[self.index], position: row as u32 });
        }
        database.entries.swap_remove(row)
    }

    #[inline]
    fn schedule(&mut self, row: usize, deadline_ms: Option<u64>) {
        let Store { databases, origins, timers, .. } = &mut *self.store;
        let database = &mut databases[self.index];
        let entry = database.entries.value_mut(row);
        if let Some(old) = entry.timer.take() {
            timers.cancel(old);
            database.keys_with_ttl -= 1;
        }
        if let Some(deadline_ms) = deadline_ms {
            entry.timer = Some(
                timers.insert(deadline_ms, Timer::Key { db: origins[self.index], position: row as u32 }),
            );
            database.keys_with_ttl += 1;
        }
    }

    #[inline]
    pub(super) fn account(&mut self, bytes_before: usize, bytes_now: usize) {
        self.store.bytes = self.store.bytes + bytes_now - bytes_before;
    }

    #[inline]
    fn database(&mut self) -> &mut Database {
        &mut self.store.databases[self.index]
    }

    #[inline]
    pub(super) fn entry(&self, row: usize) -> &Entry {
        self.store.databases[self.index].entries.at(row).1
    }

    #[inline]
    pub(super) fn entry_mut(&mut self, row: usize) -> &mut Entry {
        self.database().entries.value_mut(row)
    }
}

#[inline]
fn typed<T: ValueType>(entry: Option<&Entry>) -> Outcome<Option<&T>> {
    entry.map(|entry| T::of(&entry.value).ok_or(Error::WRONG_TYPE)).transpose()
}
