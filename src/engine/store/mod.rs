//! The keyspace: sixteen databases of values, and their expiry. Commands reach it through a [`Db`].

mod acquisitions;
mod blob;
mod changes;
mod classify;
mod db;
mod edit;
mod hash;
mod holds;
mod incidents;
mod list;
mod many_keys;
mod restart;
mod set;
mod sorted_set;
mod stream;
mod table;
mod value;

pub(crate) use acquisitions::{Acquisition, Identity, short_text};
pub(crate) use blob::Blob;
pub(crate) use changes::{Effect, Event, KeyChange, KeyChanges, Recorder};
pub(crate) use classify::Classifier;
pub(crate) use db::{Db, KeyExpiry};
pub(crate) use edit::Edit;
pub(crate) use hash::Hash;
pub(crate) use incidents::{Incident, IncidentKind, Incidents, Involvement};
pub(crate) use list::{End, List};
pub(crate) use many_keys::ManyKeys;
pub(crate) use restart::Restart;
pub(crate) use set::Set;
pub(crate) use sorted_set::SortedSet;
pub(crate) use stream::{
    Consumer, Delivery, Fields, Group, IdempotencyLimits, Message, Progress, Stream, StreamChange,
    StreamCounters, StreamId, Threshold,
};
pub(crate) use table::Table;
pub(crate) use value::{Value, ValueType};

use self::acquisitions::{Acquisitions, SpareBytes};
use super::timers::Timer;
use super::wheel::{TimerId, Wheel};
use crate::clock::Now;
use crate::model::Class;

pub(crate) const DATABASES: usize = 16;

#[derive(Debug)]
pub(crate) struct Entry {
    pub value: Value,
    /// Its acquisition, and whether it is fenced.
    spare: SpareBytes,
    /// Whether the key is a lock, a candidate or data. Each database counts its locks and candidates.
    class: Class,
    timer: Option<TimerId>,
}

// Each byte here is one more for every key.
const _: () = assert!(size_of::<Entry>() <= 56);

impl Entry {
    pub fn new(value: Value) -> Entry {
        Entry { value, spare: SpareBytes::default(), class: Class::Data, timer: None }
    }

    /// Sets the class that the creating command expects. The store may still classify the entry differently.
    pub fn with_class(self, class: Class) -> Entry {
        Entry { class, ..self }
    }

    #[inline]
    pub fn class(&self) -> Class {
        self.class
    }

    /// A copy that is in no database, and so has no TTL and no acquisition.
    pub fn duplicate(&self) -> Entry {
        Entry {
            value: self.value.clone(),
            timer: None,
            spare: SpareBytes::new(None, self.spare.is_fenced()),
            ..*self
        }
    }

    pub fn has_ttl(&self) -> bool {
        self.timer.is_some()
    }

    /// An estimate of the memory that it takes under `key`.
    #[inline]
    pub fn bytes(&self, key: &Blob) -> usize {
        Table::<Entry>::ROW_BYTES + Wheel::<Timer>::TIMER_BYTES + key.heap_bytes() + self.value.heap_bytes()
    }
}

#[derive(Default)]
pub(crate) struct Database {
    pub entries: Table<Entry>,
    pub keys_with_ttl: usize,
    /// How many keys are of [`Class::Lock`].
    pub locks: usize,
    /// How many keys are of [`Class::Candidate`].
    pub candidates: usize,
}

#[derive(Default)]
pub(crate) struct Counters {
    pub hits: u64,
    pub misses: u64,
    pub expired: u64,
    pub locks_taken: u64,
    pub locks_expired: u64,
}

pub(crate) struct Store {
    databases: [Database; DATABASES],
    /// For each database, the number that its keys had before any `SWAPDB`. Timers and compactions go by
    /// that number, so a swap need not update them.
    origins: [u8; DATABASES],
    bytes: usize,
    /// Key expiry, and the engine's wait deadlines.
    pub timers: Wheel<Timer>,
    /// The latest deadline that has passed.
    pub due_ms: u64,
    pub changes: KeyChanges,
    /// Whether `changes` includes [notices](Event::is_notification_only).
    pub are_notifications_on: bool,
    pub recorder: Option<Box<dyn Recorder>>,
    pub counters: Counters,
    /// On a server with rising [tokens](super::tokens), every new token is above this.
    pub token_floor: i64,
    pub classifier: Classifier,
    pub acquisitions: Acquisitions,
    /// `None` on a server that keeps no history.
    pub incidents: Option<Box<Incidents>>,
    /// Whether a lock's TTL has been read since the last script began.
    pub has_read_lock_ttl: bool,
}

impl Store {
    pub fn new(due_ms: u64) -> Store {
        Store {
            databases: Default::default(),
            origins: std::array::from_fn(|db| db as u8),
            bytes: 0,
            timers: Wheel::new(due_ms),
            due_ms,
            changes: KeyChanges::default(),
            are_notifications_on: false,
            recorder: None,
            counters: Counters::default(),
            token_floor: 0,
            classifier: Classifier::default(),
            acquisitions: Acquisitions::default(),
            incidents: None,
            has_read_lock_ttl: false,
        }
    }

    #[inline]
    pub fn db(&mut self, index: usize) -> Db<'_> {
        Db { store: self, index }
    }

    /// The database that now has the keys that were first in database `origin`.
    pub fn db_from_origin(&self, origin: u8) -> usize {
        self.origins.iter().position(|&other| other == origin).expect("a swap keeps every origin")
    }

    /// Everything in a database, keys that are due to expire included.
    pub fn database(&self, index: usize) -> &Database {
        &self.databases[index]
    }

    #[inline]
    pub fn deadline_ms(&self, entry: &Entry) -> Option<u64> {
        entry.timer.map(|timer| self.timers.deadline_ms(timer))
    }

    #[inline]
    pub fn is_due(&self, entry: &Entry) -> bool {
        self.timers.wake_ms() <= self.due_ms
            && self.deadline_ms(entry).is_some_and(|deadline| deadline <= self.due_ms)
    }

    /// An estimate of the memory that all keys take.
    #[inline]
    pub fn bytes(&self) -> usize {
        self.bytes + self.acquisitions.bytes()
    }

    /// Makes room for more keys, for a caller that is loading many.
    pub fn grow_index_early(&mut self) {
        self.databases.iter_mut().for_each(|database| database.entries.grow_index_early());
    }

    /// Tells the recorder, if there is one, that the effects so far are those of complete commands.
    #[inline]
    pub fn commit(&mut self, now: Now) {
        if let Some(recorder) = &mut self.recorder {
            recorder.commit(now);
        }
    }

    /// The size of the effects that the recorder has been given since the last commit.
    #[inline]
    pub fn uncommitted_bytes(&self) -> usize {
        self.recorder.as_ref().map_or(0, |recorder| recorder.uncommitted_bytes())
    }

    #[inline]
    pub fn raise_token_floor(&mut self, floor: i64) {
        self.token_floor = self.token_floor.max(floor);
        self.db(0).record(b"", Effect::TokenFloor { floor });
    }
}
