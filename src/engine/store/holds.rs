//! The beginning and the end of a hold: a key gets its [`Acquisition`], and an unusual end is an [`Incident`].

use super::acquisitions::{AcquisitionId, SpareBytes};
use super::incidents::MAX_INCIDENTS_OF_A_KIND;
use super::{
    Acquisition, Blob, Db, Effect, Entry, Identity, Incident, IncidentKind, Involvement, Store, Value,
    short_text,
};
use crate::layout;
use crate::model::{self, Class, LockKind};

/// How many of the readers that lose one lock together are recorded.
const MAX_HOLDERS_RECORDED: usize = 8;

impl Entry {
    /// False only for a native lock whose holder was given the last fencing token of its name.
    #[inline]
    pub fn is_unfenced(&self) -> bool {
        !self.spare.is_fenced()
    }

    #[inline]
    pub fn set_unfenced(&mut self, is_unfenced: bool) {
        self.spare = SpareBytes::new(self.spare.acquisition(), !is_unfenced);
    }

    /// Sets the entry's acquisition, and returns the previous one.
    #[inline]
    pub(super) fn set_acquisition(&mut self, id: Option<AcquisitionId>) -> Option<AcquisitionId> {
        let spare = SpareBytes::new(id, self.spare.is_fenced());
        std::mem::replace(&mut self.spare, spare).acquisition()
    }

    /// Whether every holder's count is 0. Redisson's release script does that before it deletes the key.
    fn is_vacated(&self) -> bool {
        let is_empty = |(field, count): (&[u8], &[u8])| count == b"0" || field == layout::MODE_FIELD;
        matches!(&self.value, Value::Hash(hash) if hash.iter().all(is_empty))
    }
}

impl Store {
    /// Who took the key and when, if it is a lock, a candidate or a reader's lease.
    #[inline]
    pub fn acquisition(&self, entry: &Entry) -> Option<Acquisition<'_>> {
        entry.spare.acquisition().map(|id| self.acquisitions.get(id))
    }

    /// The acquisition of one holder. A reader's is that of the key that carries its lease.
    pub fn acquisition_by(
        &self,
        db: usize,
        key: &[u8],
        entry: &Entry,
        owner: &[u8],
    ) -> Option<Acquisition<'_>> {
        let is_read_write =
            matches!(&entry.value, Value::Hash(hash) if hash.get(layout::MODE_FIELD).is_some());
        let own = is_read_write.then(|| self.database(db).entries.get(&layout::read_hold(key, owner, 1)));
        own.flatten().and_then(|own| self.acquisition(own)).or_else(|| self.acquisition(entry))
    }

    /// One holder's hold, for an incident.
    pub fn involvement(&self, db: usize, key: &[u8], entry: &Entry, owner: &[u8]) -> Involvement {
        let acquisition = self.acquisition_by(db, key, entry, owner);
        Involvement {
            db,
            key: short_text(key),
            owner: if matches!(entry.value, Value::String(_)) { String::new() } else { short_text(owner) },
            identity: acquisition.map(|it| it.taker.clone()).unwrap_or_default(),
            since_ms: acquisition.map_or(self.acquisitions.now_ms, |it| it.since_ms),
        }
    }
}

impl Db<'_> {
    /// Notes who has taken a row, unless that is known already or the row is data.
    #[inline]
    pub(super) fn note_taken(&mut self, key: &[u8], row: usize) {
        let entry = self.entry(row);
        let class = entry.class;
        if (class != Class::Data || (entry.has_ttl() && model::carries_lease(key)))
            && entry.spare.acquisition().is_none()
        {
            let id = self.store.acquisitions.take(class);
            self.entry_mut(row).set_acquisition(id);
            self.record_acquisition(key, row);
        }
    }

    /// Gives the journal a row's acquisition, if it has one. This follows each [`Effect::Put`].
    #[inline]
    pub(super) fn record_acquisition(&mut self, key: &[u8], row: usize) {
        if let Some(id) = self.entry(row).spare.acquisition()
            && let Some(recorder) = &mut self.store.recorder
        {
            recorder.record(self.index, key, Effect::Acquired(self.store.acquisitions.get(id)));
        }
    }

    /// Gives a key the acquisition that the journal recorded.
    pub fn replay_acquisition(mut self, key: &[u8], taker: Identity, since_ms: i64) {
        if let Some(row) = self.store.databases[self.index].entries.find(key) {
            self.forget_acquisition(row);
            let class = self.entry(row).class;
            let id = self.store.acquisitions.replay(taker, since_ms, class);
            self.entry_mut(row).set_acquisition(id);
        }
    }

    #[inline]
    pub(super) fn forget_acquisition(&mut self, row: usize) {
        let entry = self.entry_mut(row);
        if let Some(id) = entry.set_acquisition(None) {
            let class = entry.class;
            self.store.acquisitions.release(id, class);
        }
    }

    /// A row is about to be released by its holder.
    #[inline]
    pub(super) fn note_release(&mut self, row: usize) {
        let (store, entry) = (&*self.store, self.entry(row));
        if let Some(incidents) = &store.incidents
            && let Some(acquisition) = store.acquisition(entry)
            && store.acquisitions.now_ms - acquisition.since_ms >= incidents.long_hold_ms
        {
            self.record_ending(row, IncidentKind::LongHold);
        }
    }

    /// A row is about to be deleted or written over, by a command that has not checked who holds it.
    #[inline]
    pub(super) fn note_removal(&mut self, row: usize, kind: IncidentKind) {
        let (store, entry) = (&*self.store, self.entry(row));
        if entry.class == Class::Data || store.incidents.is_none() {
            return;
        }
        // Many libraries release a string with a bare `DEL`, on any connection of their pool.
        let is_by_taker = || {
            let both = store.acquisition(entry).zip(store.acquisitions.sender());
            both.is_some_and(|(acquisition, sender)| acquisition.taker.may_share_process(sender))
        };
        if entry.is_vacated() || (matches!(entry.value, Value::String(_)) && is_by_taker()) {
            return self.note_release(row);
        }
        let suspected = self.endings(row, kind);
        if let Some(incidents) = &mut self.store.incidents {
            let room = MAX_INCIDENTS_OF_A_KIND.saturating_sub(incidents.suspected.len());
            incidents.suspected.extend(suspected.into_iter().take(room));
        }
    }

    /// The database is about to be flushed.
    pub(super) fn note_flush(&mut self) {
        let entries = &self.store.databases[self.index].entries;
        let locks = (0..entries.len()).filter(|&row| entries.at(row).1.class == Class::Lock);
        for row in locks.take(MAX_INCIDENTS_OF_A_KIND / 10).collect::<Vec<_>>() {
            self.record_ending(row, IncidentKind::Removed);
        }
    }

    #[cold]
    pub(super) fn record_ending(&mut self, row: usize, kind: IncidentKind) {
        let endings = self.endings(row, kind);
        if let Some(incidents) = &mut self.store.incidents {
            endings.into_iter().for_each(|(_, incident)| incidents.record(incident));
        }
    }

    /// Each holder of a row, with the incident that the end of its hold would be.
    fn endings(&self, row: usize, kind: IncidentKind) -> Vec<(Blob, Incident)> {
        let (store, (key, entry)) = (&*self.store, self.store.databases[self.index].entries.at(row));
        if store.incidents.is_none() || !entry.is_likely_lock(key) {
            return Vec::new();
        }
        let at_ms = store.acquisitions.now_ms;
        // During a release, the holder's count is 0 or its field is already gone.
        let (lock_kind, holders) = entry.holders(key).unwrap_or_else(|| {
            let field = if let Value::Hash(hash) = &entry.value { hash.only_field() } else { None };
            let owner = field.filter(|&field| field != layout::MODE_FIELD).unwrap_or_default();
            (LockKind::Exclusive, vec![(owner, 0)])
        });
        let ending = |(owner, _): (&[u8], i64)| {
            let has_deadline_passed = lock_kind == LockKind::String
                && model::stated_time_ms(owner).is_some_and(|deadline_ms| deadline_ms < at_ms);
            let is_takeover = kind == IncidentKind::Overwritten && has_deadline_passed;
            let kind = if is_takeover { IncidentKind::Expired } else { kind };
            let has_sender = matches!(kind, IncidentKind::Removed | IncidentKind::Overwritten);
            let sender = store.acquisitions.sender().filter(|_| has_sender).cloned();
            let involved = vec![store.involvement(self.index, key, entry, owner)];
            (owner.into(), Incident { at_ms, kind, involved, sender })
        };
        holders.into_iter().take(MAX_HOLDERS_RECORDED).map(ending).collect()
    }
}
