//! Decides which keys are locks, by applying the rules of [`model`] as keys change.
//!
//! Each key has a [`Class`]. A key with the layout of a known lock library is a *lock* as soon as it has a
//! TTL. A key that was created because it was absent, as by `SET NX`, is a *candidate*: it may be a lock or a
//! cache entry. Any other key is *data*.
//!
//! A candidate becomes a lock when a request treats it as one, for example by comparing its value with an
//! argument and then deleting it. From then on, new candidates of the same *family* are locks from the start.
//! A family is the names that differ only in ids, such as `order:1` and `order:27`.
//!
//! Classification is always on, so it must be cheap. It takes one byte per key, and only candidates are
//! examined closely. A `position` below is a key's index in its database's table.

use hashbrown::HashTable;

use super::{Blob, Db, Effect, Entry, KeyHash, SortedSet, Store, Value};
use crate::engine::{DbKey, glob};
use crate::layout;
use crate::model::{self, Class, Families, Holders, LockKind, Treatment};

/// How many of the candidates that one request reads are compared with its arguments. A lock script reads
/// only a few.
const MAX_CANDIDATE_READS: usize = 64;

/// When a request ends, the memory of [`Classifier::absent`] is freed if its capacity is above this.
const MAX_KEPT_CAPACITY: usize = 64;

/// What the store knows about locks beyond each key's class.
#[derive(Default)]
pub(crate) struct Classifier {
    /// Globs of the names that the user has said are locks.
    pub patterns: Vec<Blob>,
    /// The families in which a candidate has turned out to be a lock.
    pub families: Families,
    /// Hashes of the keys that the running request has looked up and found absent.
    absent: HashTable<u64>,
    /// The candidates whose values the running request has read.
    reads: Vec<CandidateRead>,
}

/// A candidate as it was when a request read it.
struct CandidateRead {
    key: DbKey,
    holder: Blob,
    deadline_ms: Option<u64>,
}

impl Classifier {
    /// Notes that the running request found the key absent. If the request then creates the key, that is a
    /// set-if-absent.
    #[inline]
    pub(super) fn remember_absent(&mut self, KeyHash(hash): KeyHash) {
        self.absent.entry(hash, |&other| other == hash, |&other| other).or_insert(hash);
    }
}

impl Db<'_> {
    /// Whether the running request has looked the key up and found it absent.
    fn was_absent(&self, key: &[u8]) -> bool {
        let absent = &self.store.classifier.absent;
        let contains = |KeyHash(hash)| absent.find(hash, |&other| other == hash).is_some();
        !absent.is_empty() && contains(self.store.databases[self.index].entries.hash(key))
    }

    /// Decides the class of an entry that is being stored or given a TTL. Every way of taking a lock ends
    /// with one of those two steps.
    #[inline]
    pub(super) fn classify(&self, key: &[u8], entry: &Entry, has_ttl: bool) -> Class {
        if entry.class == Class::Lock { Class::Lock } else { self.classify_by_rules(key, entry, has_ttl) }
    }

    fn classify_by_rules(&self, key: &[u8], entry: &Entry, has_ttl: bool) -> Class {
        let by_layout = if has_ttl { entry.class_by_layout(key) } else { Class::Data };
        // The remaining rules apply only to a key that has one holder, and that is data judging by layout.
        let Some(holder) = entry.only_holder().filter(|_| by_layout == Class::Data) else { return by_layout };
        // Scripts also create counters after finding them absent. So a key that was absent becomes a
        // candidate only if its value looks like a lock's too.
        let value_fits_lock = || match entry.value {
            Value::String(_) => has_ttl || model::looks_like_owner(holder),
            _ => has_ttl && model::resembles_lock(key, holder),
        };
        let is_candidate = match entry.class {
            Class::Data => self.was_absent(key) && value_fits_lock(),
            _ => model::could_be_lock(key, holder, has_ttl),
        };
        let Classifier { patterns, families, .. } = &self.store.classifier;
        let matches_user_pattern = patterns.iter().any(|pattern| glob::matches(pattern, key));
        // A helper key holds a lock library's bookkeeping, such as the queue of a fair lock.
        if !(is_candidate || matches_user_pattern) || model::is_helper_key(key) {
            Class::Data
        } else if matches_user_pattern || families.contains(key) {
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
    /// The class that the value's layout alone implies.
    fn class_by_layout(&self, key: &[u8]) -> Class {
        match &self.value {
            Value::Hash(hash) => match hash.only_pair() {
                // Most locks have one field. The search for the `mode` field is skipped for them, since only
                // a read-write lock has that field, in addition to its holders' fields.
                Some(pair) => model::class_of_hash(None, std::iter::once(pair)),
                None => model::class_of_hash(hash.get(layout::MODE_FIELD), hash.iter()),
            },
            Value::SortedSet(set) if model::kind_of_sorted_set(key, members(set)).is_some() => Class::Lock,
            _ => Class::Data,
        }
    }

    /// Reads the entry as a lock, whatever its class, and returns the lock's kind and its holders. Each
    /// holder comes with the number of times that it holds the lock.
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

    /// Who would hold the key if it were a simple lock: a string's value, or the only field of a hash if that
    /// field's value is a number.
    fn only_holder(&self) -> Option<&[u8]> {
        match &self.value {
            Value::String(value) => Some(value),
            Value::Hash(hash) => {
                let (field, value) = hash.only_pair()?;
                value.iter().all(u8::is_ascii_digit).then_some(field)
            }
            _ => None,
        }
    }

    pub(super) fn has_same_holder(&self, other: &Entry) -> bool {
        self.only_holder().is_some_and(|holder| other.only_holder() == Some(holder))
    }

    /// Whether the key is a lock, or a candidate whose name or value suggests a lock. Statistics and
    /// incidents use this to leave out other candidates, such as idempotency keys.
    pub fn is_likely_lock(&self, key: &[u8]) -> bool {
        match self.class {
            Class::Data => false,
            Class::Candidate => self.only_holder().is_none_or(|holder| model::resembles_lock(key, holder)),
            Class::Lock => true,
        }
    }

    /// The entry's class after a change in place. The entry keeps its class only if it is a hash with one
    /// field or still has a lock's layout. So a string becomes data: counters are changed in place, but
    /// string locks never are.
    pub(super) fn class_after_edit(&self, key: &[u8]) -> Class {
        let has_one_field = matches!(&self.value, Value::Hash(hash) if hash.only_field().is_some());
        if has_one_field || self.class_by_layout(key) != Class::Data { self.class } else { Class::Data }
    }
}

impl Db<'_> {
    /// Changes a key's class, and updates the counts of locks and candidates.
    #[inline]
    pub(super) fn set_class(&mut self, position: usize, class: Class) {
        // An *acquisition* is the store's record of who took a lock and when.
        if class == Class::Data {
            self.forget_acquisition(position);
        }
        let old = std::mem::replace(&mut self.entry_mut(position).class, class);
        if let Some(id) = self.entry(position).lock_bits.acquisition() {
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

    /// The class for the entry `new`, which a write such as `SET` is about to store over the entry at
    /// `position`.
    pub(super) fn class_after_overwrite(&mut self, key: &[u8], position: usize, new: &Entry) -> Class {
        let (old, holder) = (self.entry(position), new.only_holder());
        let is_same_holder = holder.is_some() && holder == old.only_holder();
        // Some locks store their deadline as their value. They are renewed or taken over by a `GETSET` of a
        // new deadline.
        let is_deadline = |holder: Option<&[u8]>| holder.and_then(model::parse_timestamp_ms).is_some();
        let moves_deadline =
            new.class == Class::Candidate && is_deadline(holder) && is_deadline(old.only_holder());
        if (is_same_holder && old.has_ttl()) || moves_deadline {
            self.classify_by_treatment(key, position, Treatment::Renewed);
        }
        let old_class = self.entry(position).class;
        // A lock stays a lock when a plain write replaces its value with what looks like another owner.
        let is_takeover = || old_class == Class::Lock && holder.is_some_and(model::looks_like_owner);
        let is_string = matches!(new.value, Value::String(_));
        // Classes are ordered `Data < Candidate < Lock`.
        if is_string && (is_same_holder || is_takeover()) { old_class.max(new.class) } else { new.class }
    }

    /// Called before a request deletes a key or renews it. `treatment` says which. If the key is a candidate
    /// and that action shows it to be a lock, the key and its family become locks.
    #[inline(always)]
    pub(super) fn classify_by_treatment(&mut self, key: &[u8], position: usize, treatment: Treatment) {
        let (entry, was_compared) = (self.entry(position), false);
        if entry.class == Class::Candidate
            && entry
                .only_holder()
                .is_some_and(|holder| model::proves_lock(key, holder, treatment, was_compared))
        {
            self.store.classifier.families.insert(key);
            self.reclassify(key, position, Class::Lock);
        }
    }

    /// Remembers that the running request has read a candidate's value, so that [`Store::end_request`] can
    /// tell whether the request compared the value with an argument.
    #[cold]
    pub(super) fn remember_candidate_read(&mut self, key: &[u8], position: usize) {
        let entry = self.entry(position);
        if let Some(holder) = entry.only_holder().filter(|holder| holder.len() <= model::MAX_OWNER_BYTES)
            && self.store.classifier.reads.len() < MAX_CANDIDATE_READS
        {
            let (key, deadline_ms) = (DbKey::new(self.index, key), self.store.deadline_ms(entry));
            let read = CandidateRead { key, holder: holder.into(), deadline_ms };
            self.store.classifier.reads.push(read);
        }
    }

    /// Changes a key's class, and journals the change unless a replay would derive the same class from the
    /// value.
    #[inline(always)]
    pub(super) fn reclassify(&mut self, key: &[u8], position: usize, class: Class) {
        if class == self.entry(position).class {
            return;
        }
        self.set_class(position, class);
        if self.store.recorder.is_none() || self.entry(position).class_by_layout(key) == class {
            return;
        }
        let entry = self.store.databases[self.index].entries.at(position).1;
        let effect = Effect::Put { entry, deadline_ms: self.store.deadline_ms(entry) };
        if let Some(recorder) = &mut self.store.recorder {
            recorder.record(self.index, key, effect);
        }
        self.journal_acquisition(key, position);
    }
}

impl Store {
    /// Called after each request. Decides whether the candidates that the request read are locks, and whether
    /// its removals of locks were incidents. `values` are the request's arguments after the key or script. A
    /// request that has a lock's holder among its `values` is assumed to come from that holder.
    #[inline]
    pub fn end_request(&mut self, values: &[&[u8]]) {
        if !self.classifier.absent.is_empty() {
            self.classifier.absent.clear();
            if self.classifier.absent.capacity() > MAX_KEPT_CAPACITY {
                self.classifier.absent = HashTable::new();
            }
        }
        if let Some(incidents) = self.incidents.as_mut().filter(|incidents| !incidents.pending.is_empty()) {
            incidents.resolve_pending(values);
        }
        while let Some(read) = self.classifier.reads.pop() {
            if values.contains(&&*read.holder) {
                self.note_comparison(read);
            }
        }
    }

    /// Called when a request has read a candidate's holder and also had that holder as an argument, so it has
    /// probably compared the two. What the request then did to the key decides whether the key is a lock.
    fn note_comparison(
        &mut self,
        CandidateRead { key: DbKey { db, key }, holder, deadline_ms }: CandidateRead,
    ) {
        let entries = &self.databases[db].entries;
        let position = entries.find(&key);
        let treatment = match position.map(|position| entries.at(position).1) {
            None => Treatment::Released,
            Some(entry) if entry.class != Class::Candidate || entry.only_holder() != Some(&holder) => return,
            Some(entry) if self.deadline_ms(entry) != deadline_ms => Treatment::Renewed,
            Some(_) => Treatment::Checked,
        };
        let was_compared = true;
        if model::proves_lock(&key, &holder, treatment, was_compared) {
            self.classifier.families.insert(&key);
            position.into_iter().for_each(|position| self.db(db).reclassify(&key, position, Class::Lock));
        }
    }
}
