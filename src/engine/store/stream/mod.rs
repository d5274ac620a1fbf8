//! Streams: entries in order of their IDs, and the consumer groups that read them.
//!
//! A stream changes only through a [`StreamChange`]. Commands apply these changes and the journal records
//! them, so a replay runs the same code.
//!
//! With `XADD IDMP`, a producer gives a name to the entry that it adds. The producer and that name together
//! are called a *message* here. The stream remembers recent messages, so that it can skip a duplicate.

mod entries;
mod group;
mod id;
mod idempotency;

use std::collections::BTreeMap;
use std::ops::RangeInclusive;

use self::entries::Entries;
pub(crate) use self::entries::{Fields, Threshold};
use self::group::Name;
pub(crate) use self::group::{Consumer, Delivery, Group, Progress};
pub(crate) use self::id::StreamId;
use self::idempotency::Idempotency;
pub(crate) use self::idempotency::{IdempotencyLimits, Message};
use super::{Edit, Effect};

/// A stream's totals and highest IDs, which also cover entries that have been removed.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct StreamCounters {
    /// A new entry's ID must be greater than this.
    pub last_id: StreamId,
    /// The greatest ID that was deleted explicitly, as by `XDEL`, and not by trimming.
    pub max_deleted_id: StreamId,
    pub entries_added: u64,
    /// How many messages have been remembered for `XADD IDMP`.
    pub messages_added: u64,
    /// How many messages `XADD IDMP` has skipped as duplicates.
    pub duplicate_messages: u64,
}

/// One change to a stream. Except for `SetGroup`, a change has no effect if its group does not exist.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum StreamChange<'a> {
    /// Adds an entry, and increments `entries_added`. `fields` alternates between names and values.
    Add {
        id: StreamId,
        fields: &'a [&'a [u8]],
    },
    Remove {
        ids: RangeInclusive<StreamId>,
    },
    SetCounters(StreamCounters),
    /// Sets how far the group has read, and creates the group if it is new.
    SetGroup {
        group: &'a [u8],
        progress: Progress,
    },
    RemoveGroup {
        group: &'a [u8],
    },
    /// Sets when the consumer was last given an entry, and creates the consumer if it is new.
    SetConsumer {
        group: &'a [u8],
        consumer: &'a [u8],
        active_unix_ms: Option<i64>,
    },
    /// Removes the consumer, and removes its entries from the group's pending entries.
    RemoveConsumer {
        group: &'a [u8],
        consumer: &'a [u8],
    },
    /// Marks an entry as *pending* in the group (delivered but not acknowledged), or updates its delivery.
    SetPending {
        group: &'a [u8],
        id: StreamId,
        delivery: Delivery<'a>,
    },
    RemovePending {
        group: &'a [u8],
        id: StreamId,
    },
    /// Sets the limits on remembered messages, and forgets every message.
    SetIdempotencyLimits(IdempotencyLimits),
    /// Remembers the ID of the entry that was added for a message, and increments `messages_added`.
    RememberMessage {
        message: Message<'a>,
        id: StreamId,
    },
    /// Forgets each message whose entry's ID has a time at or before this Unix time in milliseconds.
    ForgetMessages {
        through_ms: u64,
    },
}

#[derive(Clone, Debug, Default)]
pub(crate) struct Stream {
    pub entries: Entries,
    pub counters: StreamCounters,
    pub groups: BTreeMap<Name, Group>,
    /// The messages that the stream remembers.
    pub idempotency: Idempotency,
    /// An estimate of the memory that `groups` takes.
    group_bytes: usize,
}

impl Stream {
    pub(super) fn heap_bytes(&self) -> usize {
        self.entries.heap_bytes() + self.group_bytes + self.idempotency.heap_bytes()
    }

    pub fn apply(&mut self, change: StreamChange) {
        match change {
            // Only a damaged journal could add an entry out of order.
            StreamChange::Add { id, .. } if self.entries.last_id() >= Some(id) => {}
            StreamChange::Add { id, fields } => {
                self.entries.push(id, fields);
                self.counters.last_id = id;
                self.counters.entries_added = self.counters.entries_added.wrapping_add(1);
            }
            StreamChange::Remove { ids } => self.entries.remove(ids),
            StreamChange::SetCounters(counters) => self.counters = counters,
            StreamChange::SetGroup { group, progress } => {
                if !self.groups.contains_key(group) {
                    self.groups.insert(group.into(), Group::default());
                    self.group_bytes += empty_group_bytes(group);
                }
                self.change_group(group, |group| group.progress = progress);
            }
            StreamChange::RemoveGroup { group } => {
                if let Some(removed) = self.groups.remove(group) {
                    self.group_bytes -= empty_group_bytes(group) + removed.heap_bytes();
                }
            }
            StreamChange::SetConsumer { group, consumer, active_unix_ms } => {
                self.change_group(group, |group| group.set_consumer(consumer, active_unix_ms));
            }
            StreamChange::RemoveConsumer { group, consumer } => {
                self.change_group(group, |group| group.remove_consumer(consumer));
            }
            StreamChange::SetPending { group, id, delivery } => {
                self.change_group(group, |group| group.set_pending(id, delivery));
            }
            StreamChange::RemovePending { group, id } => {
                self.change_group(group, |group| group.remove_pending(id))
            }
            StreamChange::SetIdempotencyLimits(limits) => {
                self.idempotency = Idempotency::default();
                self.idempotency.limits = limits;
            }
            StreamChange::RememberMessage { message, id } => {
                self.idempotency.remember(message, id);
                self.counters.messages_added = self.counters.messages_added.wrapping_add(1);
            }
            StreamChange::ForgetMessages { through_ms } => self.idempotency.forget_through(through_ms),
        }
    }

    fn change_group(&mut self, name: &[u8], change: impl FnOnce(&mut Group)) {
        if let Some(group) = self.groups.get_mut(name) {
            self.group_bytes -= group.heap_bytes();
            change(group);
            self.group_bytes += group.heap_bytes();
        }
    }

    /// Calls `visit` with changes that turn an empty stream into this one.
    pub fn for_each_change(&self, mut visit: impl FnMut(StreamChange)) {
        let mut field_buffer = Vec::new();
        for (id, fields) in self.entries.iter() {
            field_buffer.clear();
            field_buffer.extend(fields);
            visit(StreamChange::Add { id, fields: &field_buffer });
        }
        for (group, state) in &self.groups {
            visit(StreamChange::SetGroup { group, progress: state.progress });
            for (consumer, &Consumer { active_unix_ms, .. }) in state.consumers() {
                visit(StreamChange::SetConsumer { group, consumer, active_unix_ms });
            }
            state
                .oldest_first()
                .for_each(|(id, delivery)| visit(StreamChange::SetPending { group, id, delivery }));
        }
        visit(StreamChange::SetIdempotencyLimits(self.idempotency.limits));
        self.idempotency
            .messages()
            .for_each(|(message, id)| visit(StreamChange::RememberMessage { message, id }));
        // The counters come last, because `Add` and `RememberMessage` change them.
        visit(StreamChange::SetCounters(self.counters));
    }
}

/// An estimate of the memory that a new group takes. Its entry in the map counts twice, since the nodes of a
/// B-tree may be half empty.
fn empty_group_bytes(name: &[u8]) -> usize {
    2 * size_of::<(Name, Group)>() + name.len()
}

impl Edit<'_, Stream> {
    /// Records the change in the journal and applies it.
    pub fn apply(&mut self, change: StreamChange) {
        self.change(Effect::Stream(change.clone())).apply(change);
    }

    /// Sets [`Consumer::seen_unix_ms`], which is not journalled.
    pub fn mark_seen(&mut self, group: &[u8], consumer: &[u8], now_unix_ms: i64) {
        let group = self.change_without_journal().groups.get_mut(group);
        if let Some(consumer) = group.and_then(|group| group.consumer_mut(consumer)) {
            consumer.seen_unix_ms = Some(now_unix_ms);
        }
    }
}
