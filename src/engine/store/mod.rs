//! The keyspace: sixteen databases of keys and values, and the keys' expiry. Commands use it through a
//! [`Db`].
//!
//! The store also knows which keys are locks. Each key has a [`Class`]: a *lock*, a *candidate* that may turn
//! out to be a lock, or plain *data* (see [`classify`]). For locks and candidates the store keeps an
//! *acquisition*: who took the key, and when (see [`acquisitions`]). If the lock history is on, the store
//! also records *incidents*, such as a lease that ran out (see [`incidents`]).

mod acquisitions;
mod blob;
mod changes;
mod classify;
mod db;
mod edit;
mod entries;
mod hash;
mod hold_incidents;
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
pub(crate) use blob::{Blob, SmallBytes};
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
pub(crate) use table::{KeyHash, Table};
pub(crate) use value::{Value, ValueType};

use self::acquisitions::{Acquisitions, LockBits};
use super::timers::Timer;
use super::wheel::{TimerId, Wheel};
use crate::clock::Now;
use crate::model::Class;

pub(crate) const DATABASES: usize = 16;

/// A key's value and metadata.
#[derive(Debug)]
pub(crate) struct Entry {
    pub value: Value,
    /// The id of the key's acquisition, if it has one, and whether the holder has a fencing token.
    lock_bits: LockBits,
    /// Whether the key is a lock, a candidate or data. Each database counts its locks and candidates.
    class: Class,
    /// The timer that expires the key, if the key has a TTL.
    timer: Option<TimerId>,
}

// Every key has an `Entry`, so its size must not grow unnoticed.
const _: () = assert!(size_of::<Entry>() <= 56);

impl Entry {
    pub fn new(value: Value) -> Entry {
        Entry { value, lock_bits: LockBits::default(), class: Class::Data, timer: None }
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
            lock_bits: LockBits::new(None, self.lock_bits.is_fenced()),
            ..*self
        }
    }

    pub fn has_ttl(&self) -> bool {
        self.timer.is_some()
    }

    /// An estimate of the memory that the entry and its key take.
    #[inline]
    pub fn bytes(&self, key: &Blob) -> usize {
        Table::<Entry>::ENTRY_BYTES + Wheel::<Timer>::TIMER_BYTES + key.heap_bytes() + self.value.heap_bytes()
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

/// The keyspace's statistics for `INFO`.
#[derive(Default)]
pub(crate) struct Counters {
    pub hits: u64,
    pub misses: u64,
    pub expired: u64,
    /// How many keys have become a lock or a candidate.
    pub locks_taken: u64,
    /// How many of the expired keys were probably locks.
    pub locks_expired: u64,
}

pub(crate) struct Store {
    databases: [Database; DATABASES],
    /// For each database, its *origin*: the number that it had before any `SWAPDB`. Timers and the journal's
    /// compaction refer to a database by origin, so a swap need not update them.
    origins: [u8; DATABASES],
    /// An estimate of the memory that all entries take.
    bytes: usize,
    /// The timers of keys with a TTL, and those of waiting clients.
    pub timers: Wheel<Timer>,
    /// A deadline at or before this time is *due*, which means that it has passed. See [`Now::due_ms`].
    pub due_ms: u64,
    /// The changes that the engine has yet to report, such as to `WATCH` and to blocked clients.
    pub changes: KeyChanges,
    /// Whether keyspace notifications are on. If they are off, `changes` omits the events that nothing else
    /// needs. See [`Event::is_notification_only`].
    pub are_notifications_on: bool,
    /// The journal, or `None` on a server that keeps its data only in memory.
    pub recorder: Option<Box<dyn Recorder>>,
    pub counters: Counters,
    /// Every new [fencing token](super::tokens) is above this, if `Config::rising_tokens` is on.
    pub token_floor: i64,
    pub classifier: Classifier,
    pub acquisitions: Acquisitions,
    /// `None` if the lock history is off.
    pub incidents: Option<Box<Incidents>>,
    /// Whether a lock's TTL has been read since the last script began. A script that fails to take a lock
    /// reads the TTL to tell its client how long to wait, so this is a sign of a failed attempt.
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

    /// The present number of the database that had the number `origin` before any `SWAPDB`.
    pub fn db_from_origin(&self, origin: u8) -> usize {
        self.origins.iter().position(|&other| other == origin).expect("a swap keeps every origin")
    }

    /// A database's raw contents, which include keys that are past their deadline but not yet removed.
    pub fn database(&self, index: usize) -> &Database {
        &self.databases[index]
    }

    #[inline]
    pub fn deadline_ms(&self, entry: &Entry) -> Option<u64> {
        entry.timer.map(|timer| self.timers.deadline_ms(timer))
    }

    /// Whether the entry's deadline has passed.
    #[inline]
    pub fn is_due(&self, entry: &Entry) -> bool {
        // If no timer at all is due, the entry's deadline need not be looked up.
        self.timers.wake_ms() <= self.due_ms
            && self.deadline_ms(entry).is_some_and(|deadline| deadline <= self.due_ms)
    }

    /// An estimate of the memory that all keys take.
    #[inline]
    pub fn bytes(&self) -> usize {
        self.bytes + self.acquisitions.bytes()
    }

    /// Grows each database's hash index ahead of need. This speeds up loading many keys from the journal.
    pub fn grow_index_early(&mut self) {
        self.databases.iter_mut().for_each(|database| database.entries.grow_index_early());
    }

    /// Tells the journal, if there is one, that no command is half done, so the effects so far can be saved.
    #[inline]
    pub fn commit(&mut self, now: Now) {
        if let Some(recorder) = &mut self.recorder {
            recorder.commit(now);
        }
    }

    /// The size of the effects that the journal has been given since the last commit.
    #[inline]
    pub fn uncommitted_bytes(&self) -> usize {
        self.recorder.as_ref().map_or(0, |recorder| recorder.uncommitted_bytes())
    }

    #[inline]
    pub fn raise_token_floor(&mut self, floor: i64) {
        self.token_floor = self.token_floor.max(floor);
        // The floor applies to the whole server, so the effect belongs to no particular database or key.
        let (any_db, no_key) = (0, b"");
        self.db(any_db).journal(no_key, Effect::TokenFloor { floor });
    }
}
