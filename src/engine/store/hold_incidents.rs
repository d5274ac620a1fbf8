//! Records an [`Incident`] when a client's hold of a lock ends unusually: the lease runs out, another client
//! deletes or overwrites the lock, or the hold was very long.
//!
//! [`Db`] calls these methods just before it removes or replaces a key. They record nothing unless the server
//! keeps a lock history for `LOCK.HISTORY`. A `position` is a key's index in its database's table.

use super::incidents::{MAX_INCIDENTS_OF_A_KIND, PossibleIncident};
use super::{Db, Entry, Incident, IncidentKind, Involvement, Store, Value, short_text};
use crate::layout;
use crate::model::{self, Class, LockKind};

/// The most holders of one lock, such as its readers, for which an incident is recorded.
const MAX_HOLDERS_RECORDED: usize = 8;
/// The most locks for which one flush records an incident, so that a flush does not push out most of the
/// earlier incidents.
const MAX_LOCKS_RECORDED_PER_FLUSH: usize = MAX_INCIDENTS_OF_A_KIND / 10;

impl Entry {
    /// Whether the entry is a hash in which every holder's count is 0. Redisson's release script brings the
    /// count to 0 before it deletes the key.
    fn has_only_zero_counts(&self) -> bool {
        // A read-write lock's hash also has a field for its mode, which is not a holder.
        let is_zero_or_mode = |(field, count): (&[u8], &[u8])| count == b"0" || field == layout::MODE_FIELD;
        let Value::Hash(hash) = &self.value else { return false };
        hash.only_pair().map_or_else(|| hash.iter().all(is_zero_or_mode), is_zero_or_mode)
    }
}

impl Store {
    /// Describes `owner`'s part in an incident: which lock it holds, which client it is, and since when.
    pub fn involvement(&self, db: usize, key: &[u8], entry: &Entry, owner: &[u8]) -> Involvement {
        let acquisition = self.acquisition_by(db, key, entry, owner);
        Involvement {
            db,
            key: short_text(key),
            // A string lock's owner is left out, since anyone who knows that value can release the lock.
            owner: if matches!(entry.value, Value::String(_)) { String::new() } else { short_text(owner) },
            identity: acquisition.map(|acquisition| acquisition.taker.clone()).unwrap_or_default(),
            since_ms: acquisition.map_or(self.acquisitions.now_ms, |acquisition| acquisition.since_ms),
        }
    }
}

impl Db<'_> {
    /// Called before a holder releases a key. Records an incident if the hold was long.
    #[inline]
    pub(super) fn record_if_long_hold(&mut self, position: usize) {
        let (store, entry) = (&*self.store, self.entry(position));
        if let Some(incidents) = &store.incidents
            && let Some(acquisition) = store.acquisition(entry)
            && store.acquisitions.now_ms - acquisition.since_ms >= incidents.long_hold_ms
        {
            self.record_incidents(position, IncidentKind::LongHold);
        }
    }

    /// Called before a command deletes or overwrites a key without checking who holds it. Unless the change
    /// is plainly the holder's own release, the incident is left pending until the request ends. If the
    /// holder's owner id is among the request's arguments, the holder is then taken to be the sender.
    #[inline]
    pub(super) fn record_unchecked_removal(&mut self, position: usize, kind: IncidentKind) {
        let (store, entry) = (&*self.store, self.entry(position));
        if entry.class == Class::Data || store.incidents.is_none() {
            return;
        }
        // Many libraries release a string lock with a plain `DEL`, on any connection of their pool. So any
        // request that may come from the holder's process counts as the holder's own release.
        let is_by_holders_process = || {
            let identities = store.acquisition(entry).zip(store.acquisitions.sender());
            identities.is_some_and(|(acquisition, sender)| acquisition.taker.may_share_process(sender))
        };
        if entry.has_only_zero_counts()
            || (matches!(entry.value, Value::String(_)) && is_by_holders_process())
        {
            return self.record_if_long_hold(position);
        }
        let pending = self.incidents_for_holders(position, kind);
        if let Some(incidents) = &mut self.store.incidents {
            let room = MAX_INCIDENTS_OF_A_KIND.saturating_sub(incidents.pending.len());
            incidents.pending.extend(pending.into_iter().take(room));
        }
    }

    /// Called before the database is flushed.
    pub(super) fn record_flushed_locks(&mut self) {
        let entries = &self.store.databases[self.index].entries;
        let locks = (0..entries.len()).filter(|&position| entries.at(position).1.class == Class::Lock);
        for position in locks.take(MAX_LOCKS_RECORDED_PER_FLUSH).collect::<Vec<_>>() {
            self.record_incidents(position, IncidentKind::Removed);
        }
    }

    /// Records an incident of this kind for each holder of the key.
    #[cold]
    pub(super) fn record_incidents(&mut self, position: usize, kind: IncidentKind) {
        let new_incidents = self.incidents_for_holders(position, kind);
        if let Some(incidents) = &mut self.store.incidents {
            new_incidents.into_iter().for_each(|possible| incidents.record(possible.incident));
        }
    }

    /// Builds an incident of this kind for each holder of the key. Returns none if the key is probably not a
    /// lock.
    fn incidents_for_holders(&self, position: usize, kind: IncidentKind) -> Vec<PossibleIncident> {
        let (store, (key, entry)) = (&*self.store, self.store.databases[self.index].entries.at(position));
        if store.incidents.is_none() || !entry.is_likely_lock(key) {
            return Vec::new();
        }
        let at_ms = store.acquisitions.now_ms;
        // `holders` finds nobody partway through a release, because the holder's count is 0 or its field is
        // already gone. The owner is then the hash's only field, or is left empty.
        let (lock_kind, holders) = entry.holders(key).unwrap_or_else(|| {
            let field = if let Value::Hash(hash) = &entry.value { hash.only_field() } else { None };
            let owner = field.filter(|&field| field != layout::MODE_FIELD).unwrap_or_default();
            let hold_count = 0;
            (LockKind::Exclusive, vec![(owner, hold_count)])
        });
        let incident_for = |(owner, _): (&[u8], i64)| {
            // Some locks store their deadline as their value. Overwriting such a lock after that deadline
            // counts as an expiry.
            let has_deadline_passed = lock_kind == LockKind::String
                && model::parse_timestamp_ms(owner).is_some_and(|deadline_ms| deadline_ms < at_ms);
            let is_takeover = kind == IncidentKind::Overwritten && has_deadline_passed;
            let kind = if is_takeover { IncidentKind::Expired } else { kind };
            let has_sender = matches!(kind, IncidentKind::Removed | IncidentKind::Overwritten);
            let sender = store.acquisitions.sender().filter(|_| has_sender).cloned();
            let involved = vec![store.involvement(self.index, key, entry, owner)];
            PossibleIncident { holder: owner.into(), incident: Incident { at_ms, kind, involved, sender } }
        };
        holders.into_iter().take(MAX_HOLDERS_RECORDED).map(incident_for).collect()
    }
}
