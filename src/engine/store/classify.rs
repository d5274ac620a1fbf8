//! Keeping each key's [`Class`] up to date, by the rules of [`model`].
//!
//! This is always on, so it costs one byte in the entry and next to nothing for a key that is known to be
//! a lock. Only a candidate is looked at closely, and once one has turned out to be a lock, the later keys
//! of its family are locks from the start.

use std::hash::BuildHasher;

use hashbrown::HashSet;

use super::{Blob, Db, Effect, Entry, SortedSet, Store, Value};
use crate::engine::{DbKey, glob};
use crate::layout;
use crate::model::{self, Class, Families, Holders, LockKind, Treatment};

/// How many candidates of one request are compared with its arguments. A lock script reads only a few.
const MAX_READS: usize = 64;

/// What the store knows about locks beyond each key's class.
#[derive(Default)]
pub(crate) struct Classifier {
    /// Globs of the names that the user has said are locks.
    pub patterns: Vec<Blob>,
    pub families: Families,
    /// Hashes of the keys that the running request has found absent.
    absent: HashSet<u64>,
    /// The candidates whose values the running request has read.
    reads: Vec<Read>,
}

/// A candidate as it was when a request read it.
struct Read {
    key: DbKey,
    holder: Blob,
    deadline_ms: Option<u64>,
}

impl Classifier {
    #[inline]
    pub fn note_absent(&mut self, key: &[u8]) {
        self.absent.insert(self.absent.hasher().hash_one(key));
    }

    fn was_absent(&self, key: &[u8]) -> bool {
        !self.absent.is_empty() && self.absent.contains(&self.absent.hasher().hash_one(key))
    }

    /// The class of an entry that is being stored or given a TTL, which is the last step of taking any lock.
    #[inline]
    pub(super) fn classify(&self, key: &[u8], entry: &Entry, has_ttl: bool) -> Class {
        if entry.class == Class::Lock { Class::Lock } else { self.classify_unproven(key, entry, has_ttl) }
    }

    fn classify_unproven(&self, key: &[u8], entry: &Entry, has_ttl: bool) -> Class {
        let by_layout = if has_ttl { entry.class_by_layout(key) } else { Class::Data };
        let Some(holder) = entry.only_holder().filter(|_| by_layout == Class::Data) else { return by_layout };
        // Scripts also test for a counter before they create it, so the value must fit a lock too.
        let fits_lock = || match entry.value {
            Value::String(_) => has_ttl || model::looks_like_owner(holder),
            _ => has_ttl && model::resembles_lock(key, holder),
        };
        let is_candidate = match entry.class {
            Class::Data => self.was_absent(key) && fits_lock(),
            _ => model::could_be_lock(key, holder, has_ttl),
        };
        let is_named = self.patterns.iter().any(|pattern| glob::matches(pattern, key));
        if !(is_candidate || is_named) || model::is_helper_key(key) {
            Class::Data
        } else if is_named || self.families.contains(key) {
            Class::Lock
        } else {
            Class::Candidate
        }
    }
}

fn members(set: &SortedSet) -> impl Iterator<Item = &[u8]> {
    set.range(0..set.len()).map(|(member, _)| member)
}

impl Entry {
    fn class_by_layout(&self, key: &[u8]) -> Class {
        match &self.value {
            Value::Hash(hash) => model::class_of_hash(hash.get(layout::MODE_FIELD), hash.iter()),
            Value::SortedSet(set) if model::kind_of_sorted_set(key, members(set)).is_some() => Class::Lock,
            _ => Class::Data,
        }
    }

    /// Reads the entry as a lock, whatever its class, and returns the lock's kind and holders.
    pub fn holders(&self, key: &[u8]) -> Option<(LockKind, Holders<'_>)> {
        match &self.value {
            Value::String(holder) => Some((LockKind::String, vec![(holder, 1)])),
            Value::Hash(hash) => model::hash_holders(hash.iter()),
            Value::SortedSet(set) => {
                Some((model::kind_of_sorted_set(key, members(set))?, model::sorted_set_holders(members(set))))
            }
            _ => None,
        }
    }

    /// A string's value, or the field of a hash that has just one, with a count.
    fn only_holder(&self) -> Option<&[u8]> {
        match &self.value {
            Value::String(value) => Some(value),
            Value::Hash(hash) => hash.only_field().filter(|_| hash.nth(0).1.iter().all(u8::is_ascii_digit)),
            _ => None,
        }
    }

    pub(super) fn has_same_holder(&self, other: &Entry) -> bool {
        self.only_holder().is_some_and(|holder| other.only_holder() == Some(holder))
    }

    /// Whether the entry's expiry counts as a lease that ran out. The expiry of an idempotency key does not.
    pub fn is_likely_lock(&self, key: &[u8]) -> bool {
        match self.class {
            Class::Data => false,
            Class::Candidate => self.only_holder().is_none_or(|holder| model::resembles_lock(key, holder)),
            Class::Lock => true,
        }
    }

    /// The entry's class after a change in place. A string that is changed in place is data, such as a
    /// counter, since no lock does that.
    pub(super) fn class_after_edit(&self, key: &[u8]) -> Class {
        let has_one_field = matches!(&self.value, Value::Hash(hash) if hash.only_field().is_some());
        if has_one_field || self.class_by_layout(key) != Class::Data { self.class } else { Class::Data }
    }
}

impl Db<'_> {
    /// Changes a row's class, and the counts with it.
    #[inline]
    pub(super) fn set_class(&mut self, row: usize, class: Class) {
        if class == Class::Data {
            self.forget_acquisition(row);
        }
        let old = std::mem::replace(&mut self.entry_mut(row).class, class);
        if let Some(id) = self.entry(row).spare.acquisition() {
            self.store.acquisitions.reclassify(id, old, class);
        }
        self.count_class_change(old, class);
    }

    #[inline]
    pub(super) fn count_class_change(&mut self, old: Class, new: Class) {
        let database = &mut self.store.databases[self.index];
        for (count, class) in
            [(&mut database.locks, Class::Lock), (&mut database.candidates, Class::Candidate)]
        {
            *count = *count + usize::from(new == class) - usize::from(old == class);
        }
        self.store.counters.locks_taken += u64::from(old == Class::Data && new != Class::Data);
    }

    /// The class of `new`, which a plain write is about to put in the place of a row's entry.
    pub(super) fn class_of_overwrite(&mut self, key: &[u8], row: usize, new: &Entry) -> Class {
        let (old, holder) = (self.entry(row), new.only_holder());
        let is_same_holder = holder.is_some() && holder == old.only_holder();
        // `GETSET` from one deadline to another is how a deadline lock is renewed or taken over.
        let is_deadline = |holder: Option<&[u8]>| holder.and_then(model::stated_time_ms).is_some();
        let moves_deadline =
            new.class == Class::Candidate && is_deadline(holder) && is_deadline(old.only_holder());
        if (is_same_holder && old.has_ttl()) || moves_deadline {
            self.note_treatment(key, row, Treatment::Renewed);
        }
        let old = self.entry(row).class;
        // A lock stays a lock when a plain write replaces its value with another owner's token.
        let is_takeover = || old == Class::Lock && holder.is_some_and(model::looks_like_owner);
        let is_string = matches!(new.value, Value::String(_));
        if is_string && (is_same_holder || is_takeover()) { old.max(new.class) } else { new.class }
    }

    /// A request is about to delete a row, or to replace its TTL.
    #[inline]
    pub(super) fn note_treatment(&mut self, key: &[u8], row: usize, treatment: Treatment) {
        let entry = self.entry(row);
        if entry.class == Class::Candidate
            && entry.only_holder().is_some_and(|holder| model::proves_lock(key, holder, treatment, false))
        {
            self.store.classifier.families.insert(key);
            self.reclassify(key, row, Class::Lock);
        }
    }

    /// A request has read a candidate's value, perhaps to compare it with an argument.
    #[cold]
    pub(super) fn note_read(&mut self, key: &[u8], row: usize) {
        let entry = self.entry(row);
        if let Some(holder) = entry.only_holder().filter(|holder| holder.len() <= model::MAX_OWNER_BYTES)
            && self.store.classifier.reads.len() < MAX_READS
        {
            let (key, deadline_ms) = (DbKey::new(self.index, key), self.store.deadline_ms(entry));
            let read = Read { key, holder: holder.into(), deadline_ms };
            self.store.classifier.reads.push(read);
        }
    }

    /// Changes a row's class, and journals the change unless a replay would derive the same class from the
    /// value.
    #[inline]
    pub(super) fn reclassify(&mut self, key: &[u8], row: usize, class: Class) {
        if class == self.entry(row).class {
            return;
        }
        self.set_class(row, class);
        if self.store.recorder.is_none() || self.entry(row).class_by_layout(key) == class {
            return;
        }
        let entry = self.store.databases[self.index].entries.at(row).1;
        let effect = Effect::Put { entry, deadline_ms: self.store.deadline_ms(entry) };
        if let Some(recorder) = &mut self.store.recorder {
            recorder.record(self.index, key, effect);
        }
        self.record_acquisition(key, row);
    }
}

impl Store {
    /// Ends a request, whose arguments after its key or script are `values`.
    #[inline]
    pub fn end_request(&mut self, values: &[&[u8]]) {
        if !self.classifier.absent.is_empty() {
            self.classifier.absent.clear();
            self.classifier.absent.shrink_to(MAX_READS);
        }
        if let Some(incidents) = self.incidents.as_mut().filter(|it| !it.suspected.is_empty()) {
            incidents.judge_suspected(values);
        }
        while let Some(read) = self.classifier.reads.pop() {
            if values.contains(&&*read.holder) {
                self.note_comparison(read);
            }
        }
    }

    /// A request has read a candidate, and had its holder among its arguments.
    fn note_comparison(&mut self, Read { key: DbKey { db, key }, holder, deadline_ms }: Read) {
        let entries = &self.databases[db].entries;
        let row = entries.find(&key);
        let treatment = match row.map(|row| entries.at(row).1) {
            None => Treatment::Released,
            Some(entry) if entry.class != Class::Candidate || entry.only_holder() != Some(&holder) => return,
            Some(entry) if self.deadline_ms(entry) != deadline_ms => Treatment::Renewed,
            Some(_) => Treatment::Checked,
        };
        if model::proves_lock(&key, &holder, treatment, true) {
            self.classifier.families.insert(&key);
            row.into_iter().for_each(|row| self.db(db).reclassify(&key, row, Class::Lock));
        }
    }
}
