//! Encodes the store's changes, called *effects*, for the body of a journal record. Each effect is written as
//! MessagePack values: its code, its key, and then the values that are particular to it.

use rmp::encode;

use super::{UNFENCED_FLAG, class_flag, code};
use crate::engine::store::{Effect, End, Entry, Identity, Value};

pub(in crate::journal) struct Encoder {
    /// The effects encoded so far.
    pub bytes: Vec<u8>,
    /// The monotonic time at which this server started. Deadlines are written relative to it.
    pub origin_ms: u64,
}

/// Encodes an entry's type and value, without its key or deadline.
pub(crate) fn encode_entry(entry: &Entry) -> Vec<u8> {
    let mut encoder = Encoder { bytes: Vec::new(), origin_ms: 0 };
    encoder.effect(0, b"", Effect::Put { entry, deadline_ms: None });
    encoder.bytes
}

impl Encoder {
    /// Appends one effect on `key` in database `db`.
    #[inline]
    pub fn effect(&mut self, db: usize, key: &[u8], effect: Effect) {
        // One number holds both the effect's code and the database's number. Every code is less than
        // `PER_DATABASE`, so a division separates the two again.
        let out = self.number(code_of(&effect) + db as u64 * code::PER_DATABASE).string(key);
        match effect {
            Effect::Put { entry, deadline_ms } => out.deadline(deadline_ms).entry(entry),
            // `Fence` marks the lock's holder as having a fencing token.
            Effect::Remove | Effect::Fence | Effect::Flush => out,
            Effect::Expire { deadline_ms } => out.deadline(deadline_ms),
            Effect::Acquired(acquisition) => {
                let Identity { address, name, label, .. } = &**acquisition.taker;
                let out = out.number(acquisition.since_ms.max(0) as u64);
                out.string(address.as_bytes()).string(name.as_bytes()).string(label.as_bytes())
            }
            Effect::Assign { string }
            | Effect::HashRemove { field: string }
            | Effect::SetAdd { member: string }
            | Effect::SetRemove { member: string }
            | Effect::SortedSetRemove { member: string } => out.string(string),
            Effect::Splice { offset: index, patch: item }
            | Effect::ListInsert { index, item }
            | Effect::ListSet { index, item } => out.count(index).string(item),
            Effect::HashSet { field, value } => out.string(field).string(value),
            Effect::ListKeep { range } => out.count(range.start).count(range.end),
            Effect::ListRemove { item, from, max_count } => {
                let is_from_right = from == End::Right;
                out.string(item).number(is_from_right.into()).count(max_count)
            }
            Effect::SortedSetAdd { member, score } => out.string(member).score(score),
            // `floor` is the number that all new fencing tokens must exceed.
            Effect::TokenFloor { floor } => out.number(floor as u64),
            Effect::Swap { other } => out.count(other),
            Effect::Stream(change) => out.stream_change(change),
        };
    }

    /// Writes a key's flags and its whole value.
    #[inline]
    fn entry(&mut self, entry: &Entry) -> &mut Self {
        let out = self.number(class_flag(entry.class()) + u64::from(!entry.is_fenced()) * UNFENCED_FLAG);
        match &entry.value {
            Value::String(string) => out.string(string),
            Value::Hash(hash) => {
                hash.iter().fold(out.count(hash.len()), |out, (field, value)| out.string(field).string(value))
            }
            Value::Set(set) => set.iter().fold(out.count(set.len()), |out, (member, _)| out.string(member)),
            Value::List(list) => list.iter().fold(out.count(list.len()), |out, item| out.string(item)),
            Value::SortedSet(set) => set
                .range(0..set.len())
                .fold(out.count(set.len()), |out, (member, score)| out.string(member).score(score)),
            Value::Stream(stream) => out.stream(stream),
        }
    }

    /// Writes 0 for no deadline, and otherwise 1 more than the milliseconds from the server's start to the
    /// deadline.
    #[inline]
    fn deadline(&mut self, deadline_ms: Option<u64>) -> &mut Self {
        self.number(deadline_ms.map_or(0, |ms| ms.saturating_sub(self.origin_ms).saturating_add(1)))
    }

    /// Writes a `usize`, such as a length, an index or a database's number.
    #[inline]
    pub(super) fn count(&mut self, count: usize) -> &mut Self {
        self.number(count as u64)
    }

    #[inline]
    pub(super) fn number(&mut self, number: u64) -> &mut Self {
        let _cannot_fail = encode::write_uint(&mut self.bytes, number);
        self
    }

    #[inline]
    pub(super) fn string(&mut self, string: &[u8]) -> &mut Self {
        let _cannot_fail = encode::write_bin(&mut self.bytes, string);
        self
    }

    fn score(&mut self, score: f64) -> &mut Self {
        let _cannot_fail = encode::write_f64(&mut self.bytes, score);
        self
    }
}

#[inline]
fn code_of(effect: &Effect) -> u64 {
    match effect {
        Effect::Put { entry, .. } => match entry.value {
            Value::String(_) => code::PUT_STRING,
            Value::Hash(_) => code::PUT_HASH,
            Value::Set(_) => code::PUT_SET,
            Value::List(_) => code::PUT_LIST,
            Value::SortedSet(_) => code::PUT_SORTED_SET,
            Value::Stream(_) => code::PUT_STREAM,
        },
        Effect::Remove => code::REMOVE,
        Effect::Expire { .. } => code::EXPIRE,
        Effect::Acquired(_) => code::ACQUIRED,
        Effect::Fence => code::FENCE,
        Effect::Assign { .. } => code::ASSIGN,
        Effect::Splice { .. } => code::SPLICE,
        Effect::HashSet { .. } => code::HASH_SET,
        Effect::HashRemove { .. } => code::HASH_REMOVE,
        Effect::SetAdd { .. } => code::SET_ADD,
        Effect::SetRemove { .. } => code::SET_REMOVE,
        Effect::ListInsert { .. } => code::LIST_INSERT,
        Effect::ListSet { .. } => code::LIST_SET,
        Effect::ListKeep { .. } => code::LIST_KEEP,
        Effect::ListRemove { .. } => code::LIST_REMOVE,
        Effect::SortedSetAdd { .. } => code::SORTED_SET_ADD,
        Effect::SortedSetRemove { .. } => code::SORTED_SET_REMOVE,
        Effect::Stream(_) => code::CHANGE_STREAM,
        Effect::Swap { .. } => code::SWAP,
        Effect::Flush => code::FLUSH,
        Effect::TokenFloor { .. } => code::TOKEN_FLOOR,
    }
}
