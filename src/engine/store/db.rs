//! Reading and changing one database's keys.
//!
//! A key past its deadline is removed by its timer or by the first look-up, whichever comes first, so no
//! command ever sees an expired key. Every change is *noted* as a [`KeyChange`] for watchers, waiters and
//! notifications, and *journalled* as an [`Effect`].
//!
//! A `position` is a key's index in the database's [`Table`](super::Table). It is valid until the next key is
//! removed.
//!
//! The store also tracks which keys are locks. A key's [`Class`] says whether it is a lock, a *candidate*
//! that may turn out to be a lock, or data. The methods here call into three other modules: `classify`
//! updates a key's class, `holds` records who took a lock and when, and `hold_incidents` records the holds
//! that end unusually.

use super::entries::Stored;
use super::{Database, Edit, Effect, Entry, Event, IncidentKind, KeyChange, KeyHash, Store, ValueType};
use crate::engine::timers::Timer;
use crate::model::{Class, Treatment};
use crate::resp::{Error, Outcome};

/// A handle on one database. Most methods consume it, so a command gets a new handle for each operation.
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
    /// Looks a key up for a command that only reads. The statistics count the look-up as a hit or a miss.
    #[inline]
    pub fn lookup_read(mut self, key: &[u8]) -> Option<&'a Entry> {
        let position = self.find_to_read(key)?;
        Some(self.store.databases[self.index].entries.at(position).1)
    }

    /// Looks a key up for a command that writes. The look-up counts as neither a hit nor a miss.
    #[inline]
    pub fn lookup_write(mut self, key: &[u8]) -> Option<&'a Entry> {
        let position = self.find(key)?;
        Some(self.store.databases[self.index].entries.at(position).1)
    }

    /// As [`lookup_read`](Self::lookup_read), for a command that needs one type.
    #[inline]
    pub fn lookup_read_as<T: ValueType>(mut self, key: &[u8]) -> Outcome<Option<&'a T>> {
        let position = self.find_to_read(key);
        self.value_at(key, position)
    }

    /// As [`lookup_write`](Self::lookup_write), for a command that needs one type.
    #[inline]
    pub fn lookup_write_as<T: ValueType>(mut self, key: &[u8]) -> Outcome<Option<&'a T>> {
        let position = self.find(key);
        self.value_at(key, position)
    }

    #[inline(always)]
    fn find_to_read(&mut self, key: &[u8]) -> Option<usize> {
        let found = self.search(key);
        match found {
            Ok(_) => self.store.counters.hits += 1,
            Err(hash) => {
                self.store.counters.misses += 1;
                self.store.classifier.remember_absent(hash);
                self.note_change(key, Event::KeyMiss);
            }
        }
        found.ok()
    }

    /// If the key is absent, remembers that the running request found it absent. A request that then creates
    /// the key may be taking a lock.
    pub fn remember_if_absent(mut self, key: &[u8]) {
        if let Err(hash) = self.search(key) {
            self.store.classifier.remember_absent(hash);
        }
    }

    #[inline(always)]
    fn value_at<T: ValueType>(mut self, key: &[u8], position: Option<usize>) -> Outcome<Option<&'a T>> {
        let Some(position) = position else { return Ok(None) };
        if self.entry(position).class == Class::Candidate {
            self.remember_candidate_read(key, position);
        }
        value_as(Some(self.store.databases[self.index].entries.at(position).1))
    }

    /// When the key expires, or `None` if the key is absent.
    #[inline]
    pub fn expiry(mut self, key: &[u8]) -> Option<KeyExpiry> {
        let position = self.find(key)?;
        // A script that fails to take a lock reads the TTL to tell its client how long to wait. So this read
        // is a sign of a failed attempt.
        self.store.has_read_lock_ttl |= self.entry(position).class == Class::Lock;
        Some(KeyExpiry { deadline_ms: self.store.deadline_ms(self.entry(position)) })
    }

    /// The key's deadline, or `None` if the key is absent or has no TTL.
    #[inline]
    pub fn deadline_ms(self, key: &[u8]) -> Option<u64> {
        self.expiry(key)?.deadline_ms
    }

    /// Opens the key's value for changes, which will be noted as `event`. Returns `None` if the key is
    /// absent.
    #[inline]
    pub fn edit<T: ValueType>(mut self, key: &'a [u8], event: Event) -> Outcome<Option<Edit<'a, T>>> {
        let Some(position) = self.find(key) else { return Ok(None) };
        value_as::<T>(Some(self.entry(position)))?;
        let created = false;
        Ok(Some(Edit::new(self, key, position, event, created)))
    }

    /// As [`edit`](Self::edit), but starts with an empty value if the key is absent.
    #[inline]
    pub fn edit_or_create<T: ValueType>(mut self, key: &'a [u8], event: Event) -> Outcome<Edit<'a, T>> {
        let found = self.search(key);
        value_as::<T>(found.ok().map(|position| self.entry(position)))?;
        let position = found.unwrap_or_else(|hash| self.insert_entry(key, hash, Entry::new(T::empty())));
        let created = found.is_err();
        Ok(Edit::new(self, key, position, event, created))
    }

    /// Stores `entry` under the key until `deadline_ms`, replacing any earlier value.
    #[inline]
    pub fn put(mut self, key: &[u8], entry: Entry, deadline_ms: Option<u64>, event: Event) {
        match self.store_entry(key, entry, deadline_ms) {
            Stored::Overwrote { type_changed } => self.note_overwritten(key, type_changed),
            Stored::Created => self.note_change(key, Event::New),
        }
        self.note_change(key, event);
    }

    /// As [`put`](Self::put), for `RENAME`, `MOVE` and `COPY`. For these commands, Redis sends `event` before
    /// the events about an overwritten value. The caller must first note [`Event::New`], even if the key
    /// exists.
    pub fn put_transferred(mut self, key: &[u8], entry: Entry, deadline_ms: Option<u64>, event: Event) {
        let stored = self.store_entry(key, entry, deadline_ms);
        self.note_change(key, event);
        if let Stored::Overwrote { type_changed } = stored {
            self.note_overwritten(key, type_changed);
        }
    }

    /// Removes the key, and returns its entry. If the key is a lock, nothing here checks who holds it, so the
    /// removal may be recorded as an incident.
    #[inline]
    pub fn remove(mut self, key: &[u8], event: Event) -> Option<Entry> {
        let position = self.find(key)?;
        self.record_unchecked_removal(position, IncidentKind::Removed);
        Some(self.delete_at(key, position, event))
    }

    /// Deletes the key if `should_delete` returns true for its value. Returns whether the key was deleted.
    /// If the key is a lock, its deletion counts as a release by its holder.
    #[inline]
    pub fn delete_if<T: ValueType>(
        mut self,
        key: &[u8],
        should_delete: impl FnOnce(&T) -> bool,
    ) -> Outcome<bool> {
        let Some(position) = self.find(key) else { return Ok(false) };
        let deletes = value_as(Some(self.entry(position)))?.is_some_and(should_delete);
        if deletes {
            self.record_if_long_hold(position);
            self.delete_at(key, position, Event::Del);
        }
        Ok(deletes)
    }

    #[inline]
    fn delete_at(&mut self, key: &[u8], position: usize, event: Event) -> Entry {
        if event == Event::Del {
            self.classify_by_treatment(key, position, Treatment::Released);
        }
        self.journal(key, Effect::Remove);
        self.note_change(key, event);
        self.remove_entry(position).1
    }

    /// Sets or clears the key's deadline. Returns whether the key exists.
    #[inline]
    pub fn expire_at(mut self, key: &[u8], deadline_ms: Option<u64>) -> bool {
        let Some(position) = self.find(key) else { return false };
        if self.entry(position).has_ttl() && deadline_ms.is_some() {
            self.classify_by_treatment(key, position, Treatment::Renewed);
        }
        self.journal(key, Effect::Expire { deadline_ms });
        self.set_timer(position, deadline_ms);
        let class = self.classify(key, self.entry(position), deadline_ms.is_some());
        self.reclassify(key, position, class);
        self.ensure_acquisition(key, position);
        self.note_change(key, if deadline_ms.is_some() { Event::Expire } else { Event::Persist });
        true
    }

    /// Marks the lock's holder as having a fencing token.
    pub fn mark_as_fenced(mut self, key: &[u8]) {
        if let Some(position) = self.find(key).filter(|&position| !self.entry(position).is_fenced()) {
            self.entry_mut(position).set_fenced(true);
            self.journal(key, Effect::Fence);
        }
    }

    /// Empties the database without noting a change for each key.
    pub fn flush(mut self) {
        self.record_flushed_locks();
        self.journal(b"", Effect::Flush);
        let database = std::mem::take(&mut self.store.databases[self.index]);
        for (key, entry) in database.entries.iter() {
            self.store.bytes -= entry.bytes(key);
            if let Some(id) = entry.lock_bits.acquisition() {
                self.store.acquisitions.remove_key(id, entry.class);
            }
            if let Some(timer) = entry.timer {
                self.store.timers.cancel(timer);
            }
        }
    }

    /// Exchanges this database's keys with another's, without noting a change for each key.
    pub fn swap_with(mut self, other: usize) {
        self.journal(b"", Effect::Swap { other });
        self.store.databases.swap(self.index, other);
        // A database's *origin* is the number that it had before any swap. Timers refer to a database by its
        // origin, so they need no update.
        self.store.origins.swap(self.index, other);
    }

    /// Removes the key whose timer has just fired. For `is_intended`, see
    /// [`mark_expiry_as_intended`](Self::mark_expiry_as_intended).
    pub fn timer_fired(mut self, position: usize, is_intended: bool) {
        self.entry_mut(position).timer = None;
        self.database().keys_with_ttl -= 1;
        self.remove_expired(position, is_intended);
    }

    /// Records that the lock's present lease is meant to run out, as after `LOCK.RELEASE ... AFTER`. Its
    /// expiry is then not reported as an incident. A new deadline removes the mark.
    pub fn mark_expiry_as_intended(mut self, key: &[u8]) {
        if let Some(position) = self.find(key)
            && let Some(is_intended) = self.intended_expiry_flag(position)
        {
            *is_intended = true;
        }
    }

    /// The flag that says whether the entry's expiry is intended, or `None` if the entry has no TTL.
    fn intended_expiry_flag(&mut self, position: usize) -> Option<&mut bool> {
        let timer = self.entry(position).timer?;
        match self.store.timers.payload_mut(timer) {
            Timer::Key { is_intended, .. } => Some(is_intended),
            _ => None,
        }
    }

    /// Expires the key at once, whatever its deadline. Returns whether the key existed.
    pub fn expire_now(mut self, key: &[u8]) -> bool {
        self.find(key).map(|position| self.expire(position)).is_some()
    }

    /// Notes an event on a key, for the engine to report after the command.
    #[inline]
    pub fn note_change(&mut self, key: &[u8], event: Event) {
        if !event.is_notification_only() || self.store.are_notifications_on {
            self.store.changes.push(KeyChange { db: self.index, key, event });
        }
    }

    /// Gives an effect to the journal, if the server has a journal.
    #[inline]
    pub(super) fn journal(&mut self, key: &[u8], effect: Effect) {
        if let Some(recorder) = &mut self.store.recorder {
            recorder.record(self.index, key, effect);
        }
    }

    /// The key's position, or `None` if the key is absent. A key that is past its deadline is removed here.
    #[inline]
    pub(super) fn find(&mut self, key: &[u8]) -> Option<usize> {
        self.search(key).ok()
    }

    /// As [`find`](Self::find), but returns the key's hash if the key is absent.
    #[inline(always)]
    pub(super) fn search(&mut self, key: &[u8]) -> Result<usize, KeyHash> {
        let position = self.database().entries.search(key)?;
        if self.store.is_due(self.entry(position)) {
            self.expire(position);
            return Err(self.database().entries.hash(key));
        }
        Ok(position)
    }

    #[cold]
    fn expire(&mut self, position: usize) {
        let is_intended = self.intended_expiry_flag(position).is_some_and(|is_intended| *is_intended);
        self.remove_expired(position, is_intended);
    }

    fn remove_expired(&mut self, position: usize, is_intended: bool) {
        if !is_intended {
            self.record_incidents(position, IncidentKind::Expired);
        }
        let (key, entry) = self.remove_entry(position);
        self.store.counters.locks_expired += u64::from(!is_intended && entry.is_likely_lock(&key));
        self.store.counters.expired += 1;
        self.journal(&key, Effect::Remove);
        self.note_change(&key, Event::Expired);
    }

    fn note_overwritten(&mut self, key: &[u8], type_changed: bool) {
        self.note_change(key, Event::Overwritten);
        if type_changed {
            self.note_change(key, Event::TypeChanged);
        }
    }

    #[inline]
    pub(super) fn database(&mut self) -> &mut Database {
        &mut self.store.databases[self.index]
    }

    #[inline]
    pub(super) fn entry(&self, position: usize) -> &Entry {
        self.store.databases[self.index].entries.at(position).1
    }

    #[inline]
    pub(super) fn entry_mut(&mut self, position: usize) -> &mut Entry {
        self.database().entries.value_mut(position)
    }
}

/// The entry's value as a `T`, or a `WRONGTYPE` error.
#[inline]
fn value_as<T: ValueType>(entry: Option<&Entry>) -> Outcome<Option<&T>> {
    entry.map(|entry| T::of(&entry.value).ok_or(Error::WRONG_TYPE)).transpose()
}
