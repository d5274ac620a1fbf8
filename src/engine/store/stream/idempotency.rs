//! Remembers the messages that producers have recently added, so that `XADD IDMP` can detect a duplicate.
//!
//! A producer gives each message a name (Redis's idempotent ID). A message is remembered with the ID of the
//! stream entry that was added for it, and its age is counted from the timestamp in that ID.

use std::collections::{BTreeMap, HashMap};

use hashlink::LinkedHashMap;

use super::StreamId;
use crate::engine::store::Blob;

/// An estimate of the memory that a remembered message takes, besides its name and its producer's name.
const MESSAGE_BYTES: usize = 200;

/// How long a message is remembered, and how many messages are remembered for each producer.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct IdempotencyLimits {
    pub seconds: u64,
    pub messages: usize,
}

impl Default for IdempotencyLimits {
    fn default() -> IdempotencyLimits {
        IdempotencyLimits { seconds: 100, messages: 100 }
    }
}

/// Identifies a message by its producer and the name that the producer gave it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Message<'a> {
    pub producer: &'a [u8],
    pub name: &'a [u8],
}

/// Orders messages by age: the ID of the message's entry, and then a serial number, since `XIDMPRECORD` can
/// give one entry several messages.
type AgeKey = (StreamId, u64);

#[derive(Clone, Debug, Default)]
pub(crate) struct Idempotency {
    pub limits: IdempotencyLimits,
    /// Each producer's messages by name, in the order in which they were added.
    producers: HashMap<Blob, LinkedHashMap<Blob, AgeKey>>,
    /// The producer and name of every message, in the order in which they expire.
    oldest_first: BTreeMap<AgeKey, (Blob, Blob)>,
    next_serial: u64,
    heap_bytes: usize,
}

impl Idempotency {
    /// The ID of the entry that was added for a message, if the message is remembered.
    pub fn find(&self, message: Message) -> Option<StreamId> {
        let &(id, _serial) = self.producers.get(message.producer)?.get(message.name)?;
        Some(id)
    }

    /// Every message and its entry's ID, in the order in which they were added.
    pub fn messages(&self) -> impl Iterator<Item = (Message<'_>, StreamId)> {
        let mut all: Vec<_> = self.oldest_first.iter().collect();
        all.sort_unstable_by_key(|((_, serial), _)| serial);
        all.into_iter().map(|((id, _), (producer, name))| (Message { producer, name }, *id))
    }

    /// The cut-off for expiry: messages from the returned Unix time or earlier have expired.
    pub fn expired_through_ms(&self, now_unix_ms: i64) -> u64 {
        now_unix_ms.cast_unsigned().saturating_sub(self.limits.seconds.saturating_mul(1000))
    }

    /// Whether a message from the Unix time `ms` or earlier is still remembered.
    pub fn has_any_through(&self, ms: u64) -> bool {
        self.oldest_first.first_key_value().is_some_and(|((id, _), _)| id.ms <= ms)
    }

    /// Counts the messages that are newer than the Unix time `ms`, and the producers of those messages.
    /// Returns `(producers, messages)`.
    pub fn count_after(&self, ms: u64) -> (usize, usize) {
        let expired = self.oldest_first.keys().take_while(|(id, _)| id.ms <= ms).count();
        let producers =
            self.producers.values().filter(|names| names.values().rev().any(|(id, _)| id.ms > ms));
        (producers.count(), self.oldest_first.len() - expired)
    }

    pub(super) fn heap_bytes(&self) -> usize {
        self.heap_bytes
    }

    /// Remembers a message, and forgets the producer's oldest message if the producer then has too many.
    pub(super) fn remember(&mut self, message: Message, id: StreamId) {
        let names = self.producers.entry(message.producer.into()).or_default();
        if names.contains_key(message.name) {
            return;
        }
        let age_key = (id, self.next_serial);
        self.next_serial += 1;
        names.insert(message.name.into(), age_key);
        let has_too_many = names.len() > self.limits.messages;
        let to_forget = names.front().filter(|_| has_too_many).map(|(_, &oldest)| oldest);
        self.oldest_first.insert(age_key, (message.producer.into(), message.name.into()));
        self.heap_bytes += message_bytes(message);
        if let Some(oldest) = to_forget {
            self.forget(oldest);
        }
    }

    /// Forgets the messages from the Unix time `ms` or earlier.
    pub(super) fn forget_through(&mut self, ms: u64) {
        while let Some((&oldest, _)) = self.oldest_first.first_key_value().filter(|((id, _), _)| id.ms <= ms)
        {
            self.forget(oldest);
        }
    }

    fn forget(&mut self, age_key: AgeKey) {
        let Some((producer, name)) = self.oldest_first.remove(&age_key) else { return };
        self.heap_bytes -= message_bytes(Message { producer: &producer, name: &name });
        if self
            .producers
            .get_mut(&producer)
            .is_some_and(|names| names.remove(&name).is_some() && names.is_empty())
        {
            self.producers.remove(&producer);
        }
    }
}

/// The memory that a remembered message takes. Its name is stored in both `producers` and `oldest_first`.
fn message_bytes(message: Message) -> usize {
    MESSAGE_BYTES + message.producer.len() + 2 * message.name.len()
}
