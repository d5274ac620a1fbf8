//! A stream's consumer group: how far it has read, and its *pending* entries, which were delivered to a
//! consumer but not yet acknowledged.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use super::StreamId;

/// An estimate of the memory that a pending entry takes in `Group::pending`, `Group::oldest_first` and
/// `Consumer::pending` together.
const PENDING_BYTES: usize = 180;

/// The name of a group or a consumer. It is reference-counted because each pending entry names its consumer.
pub(crate) type Name = Arc<[u8]>;

/// How far a group has read.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Progress {
    pub last_delivered: StreamId,
    /// How many entries were ever added to the stream up to and including `last_delivered`, if that is known.
    pub entries_read: Option<i64>,
}

/// The state of an entry that has been delivered but not acknowledged.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Delivery<'a> {
    /// `None` once `XNACK` has given the entry back.
    pub consumer: Option<&'a [u8]>,
    /// When the entry was last delivered, in Unix milliseconds, or 0 if it has no consumer.
    pub unix_ms: i64,
    /// How often the entry has been delivered.
    pub count: i64,
}

/// The stored form of a [`Delivery`].
#[derive(Clone, Debug)]
struct Pending {
    consumer: Option<Name>,
    age_key: AgeKey,
    /// How often the entry has been delivered.
    count: i64,
}

/// Orders pending entries from the oldest delivery to the newest.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
struct AgeKey {
    /// `None` for an entry with no consumer, which therefore sorts first.
    delivered_unix_ms: Option<i64>,
    /// Breaks ties between entries that were delivered at the same time.
    serial: u64,
}

#[derive(Clone, Debug, Default)]
pub(crate) struct Consumer {
    /// When the consumer last asked for entries, or `None` after a restart. This is not journalled, because
    /// every idle poll would then write to the disk.
    pub seen_unix_ms: Option<i64>,
    /// When the consumer was last given an entry, or `None` if it has never been given one.
    pub active_unix_ms: Option<i64>,
    pub pending: BTreeSet<StreamId>,
}

#[derive(Clone, Debug, Default)]
pub(crate) struct Group {
    pub progress: Progress,
    consumers: BTreeMap<Name, Consumer>,
    pending: BTreeMap<StreamId, Pending>,
    /// The pending entries in the order in which `XREADGROUP CLAIM` takes them.
    oldest_first: BTreeMap<AgeKey, StreamId>,
    /// The `serial` of the next [`AgeKey`].
    next_serial: u64,
    /// An estimate of the memory that `consumers` takes, not counting their pending entries.
    consumer_bytes: usize,
}

impl Pending {
    fn delivery(&self) -> Delivery<'_> {
        Delivery {
            consumer: self.consumer.as_deref(),
            unix_ms: self.age_key.delivered_unix_ms.unwrap_or(0),
            count: self.count,
        }
    }
}

impl Group {
    pub fn consumers(&self) -> &BTreeMap<Name, Consumer> {
        &self.consumers
    }

    pub fn pending_len(&self) -> usize {
        self.pending.len()
    }

    pub fn delivery(&self, id: StreamId) -> Option<Delivery<'_>> {
        self.pending.get(&id).map(Pending::delivery)
    }

    /// The pending entries from `start` on, in order of ID.
    pub fn pending_from(&self, start: StreamId) -> impl DoubleEndedIterator<Item = (StreamId, Delivery<'_>)> {
        self.pending.range(start..).map(|(&id, pending)| (id, pending.delivery()))
    }

    /// The pending entries of one consumer from `start` on, in order of ID.
    pub fn pending_of<'a>(
        &'a self,
        consumer: &'a Consumer,
        start: StreamId,
    ) -> impl Iterator<Item = (StreamId, Delivery<'a>)> {
        consumer.pending.range(start..).map(|id| (*id, self.pending[id].delivery()))
    }

    /// The pending entries: first those without a consumer, and then the others by time of delivery.
    pub fn oldest_first(&self) -> impl Iterator<Item = (StreamId, Delivery<'_>)> {
        self.oldest_first.values().map(|id| (*id, self.pending[id].delivery()))
    }

    pub(super) fn heap_bytes(&self) -> usize {
        self.consumer_bytes + self.pending.len() * PENDING_BYTES
    }

    pub(super) fn consumer_mut(&mut self, name: &[u8]) -> Option<&mut Consumer> {
        self.consumers.get_mut(name)
    }

    /// Sets when the consumer was last given an entry, and creates the consumer if it is new.
    pub(super) fn set_consumer(&mut self, name: &[u8], active_unix_ms: Option<i64>) {
        match self.consumers.get_mut(name) {
            Some(consumer) => consumer.active_unix_ms = active_unix_ms,
            None => {
                self.consumers.insert(name.into(), Consumer { active_unix_ms, ..Consumer::default() });
                self.consumer_bytes += consumer_bytes(name);
            }
        }
    }

    /// Removes the consumer together with its pending entries.
    pub(super) fn remove_consumer(&mut self, name: &[u8]) {
        if let Some(consumer) = self.consumers.remove(name) {
            self.consumer_bytes -= consumer_bytes(name);
            consumer.pending.into_iter().for_each(|id| self.remove_pending(id));
        }
    }

    /// Adds or updates a pending entry. Does nothing if the delivery names a consumer that the group does not
    /// have.
    pub(super) fn set_pending(&mut self, id: StreamId, delivery: Delivery) {
        let consumer = delivery.consumer.and_then(|name| Some(self.consumers.get_key_value(name)?.0.clone()));
        if consumer.is_some() != delivery.consumer.is_some() {
            return;
        }
        let age_key = AgeKey {
            delivered_unix_ms: delivery.consumer.map(|_| delivery.unix_ms),
            serial: self.next_serial,
        };
        self.next_serial += 1;
        if let Some(old) = self.pending.insert(id, Pending { consumer, age_key, count: delivery.count }) {
            self.remove_from_indexes(id, old);
        }
        self.oldest_first.insert(age_key, id);
        if let Some(consumer) = delivery.consumer.and_then(|name| self.consumers.get_mut(name)) {
            consumer.pending.insert(id);
        }
    }

    pub(super) fn remove_pending(&mut self, id: StreamId) {
        if let Some(old) = self.pending.remove(&id) {
            self.remove_from_indexes(id, old);
        }
    }

    fn remove_from_indexes(&mut self, id: StreamId, old: Pending) {
        self.oldest_first.remove(&old.age_key);
        if let Some(consumer) = old.consumer.and_then(|name| self.consumers.get_mut(&name)) {
            consumer.pending.remove(&id);
        }
    }
}

/// An estimate of the memory that one consumer takes. Its slot counts twice, because a B-tree's nodes may be
/// half empty.
fn consumer_bytes(name: &[u8]) -> usize {
    2 * size_of::<(Name, Consumer)>() + name.len()
}
