//! Encodes and replays a record's body. The body is a list of effects, and each effect is a sequence of
//! MessagePack values that starts with its code and its key.
//!
//! In a compacted file, a change to a key may come before the record that holds the key's whole value. So
//! replay skips a change that does not fit the key's current value: a later record replaces or removes the
//! key.

mod streams;

use rmp::{decode, encode};

use crate::engine::store::{
    Blob, DATABASES, Db, Edit, Effect, End, Entry, Event, Hash, Identity, List, Set, SortedSet, Store,
    Stream, Value, ValueType, short_text,
};
use crate::model::Class;
use crate::resp::MAX_BULK_BYTES;

/// An effect's code is one of these, plus `PER_DATABASE` times its database's number.
mod code {
    pub const PUT_STRING: u64 = 0;
    pub const PUT_HASH: u64 = 1;
    pub const PUT_SET: u64 = 2;
    pub const PUT_LIST: u64 = 3;
    pub const PUT_SORTED_SET: u64 = 4;
    pub const REMOVE: u64 = 5;
    pub const EXPIRE: u64 = 6;
    pub const FENCE: u64 = 7;
    pub const ASSIGN: u64 = 8;
    pub const SPLICE: u64 = 9;
    pub const HASH_SET: u64 = 10;
    pub const HASH_REMOVE: u64 = 11;
    pub const SET_ADD: u64 = 12;
    pub const SET_REMOVE: u64 = 13;
    pub const LIST_INSERT: u64 = 14;
    pub const LIST_SET: u64 = 15;
    pub const LIST_KEEP: u64 = 16;
    pub const LIST_REMOVE: u64 = 17;
    pub const SCORE: u64 = 18;
    pub const UNSCORE: u64 = 19;
    pub const FLUSH: u64 = 20;
    pub const TOKEN_FLOOR: u64 = 21;
    pub const PUT_STREAM: u64 = 22;
    pub const CHANGE_STREAM: u64 = 23;
    pub const SWAP: u64 = 24;
    pub const ACQUIRED: u64 = 26;
    pub const PER_DATABASE: u64 = 32;
}

const UNFENCED: u64 = 2;

/// The bit that stands for a class in an entry's flags. Journal format 1 wrote only the candidate's bit.
const fn class_flag(class: Class) -> u64 {
    match class {
        Class::Candidate => 1,
        Class::Lock => 4,
        Class::Data => 8,
    }
}

fn class_of(flags: u64, value: &Value) -> Class {
    let flagged =
        [Class::Candidate, Class::Lock, Class::Data].into_iter().find(|&it| flags & class_flag(it) != 0);
    flagged.unwrap_or_else(|| match value {
        // Format 1 stored a native lock with no flag.
        Value::Hash(hash) if hash.only_field().is_some() && hash.nth(0).1 == b"1" => Class::Lock,
        _ => Class::Data,
    })
}

/// Replay notifies nobody, so its changes can be noted under any event.
const REPLAYED: Event = Event::Set;

pub(super) struct Encoder {
    pub bytes: Vec<u8>,
    /// The time at which this server run began. Deadlines are written relative to it.
    pub origin_ms: u64,
}

impl Encoder {
    #[inline]
    pub fn effect(&mut self, db: usize, key: &[u8], effect: Effect) {
        let out = self.number(code_of(&effect) + db as u64 * code::PER_DATABASE).string(key);
        match effect {
            Effect::Put { entry, deadline_ms } => out.deadline(deadline_ms).entry(entry),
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
            Effect::ListRemove { item, from, most } => {
                out.string(item).number((from == End::Right).into()).count(most)
            }
            Effect::SortedSetAdd { member, score } => out.string(member).score(score),
            Effect::TokenFloor { floor } => out.number(floor as u64),
            Effect::Swap { other } => out.count(other),
            Effect::Stream(change) => out.stream_change(change),
        };
    }

    #[inline]
    fn entry(&mut self, entry: &Entry) -> &mut Self {
        let out = self.number(class_flag(entry.class()) + u64::from(entry.is_unfenced()) * UNFENCED);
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

    #[inline]
    fn deadline(&mut self, deadline_ms: Option<u64>) -> &mut Self {
        self.number(deadline_ms.map_or(0, |ms| ms.saturating_sub(self.origin_ms).saturating_add(1)))
    }

    #[inline]
    fn count(&mut self, count: usize) -> &mut Self {
        self.number(count as u64)
    }

    #[inline]
    fn number(&mut self, number: u64) -> &mut Self {
        let _cannot_fail = encode::write_uint(&mut self.bytes, number);
        self
    }

    #[inline]
    fn string(&mut self, string: &[u8]) -> &mut Self {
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
        Effect::SortedSetAdd { .. } => code::SCORE,
        Effect::SortedSetRemove { .. } => code::UNSCORE,
        Effect::Stream(_) => code::CHANGE_STREAM,
        Effect::Swap { .. } => code::SWAP,
        Effect::Flush => code::FLUSH,
        Effect::TokenFloor { .. } => code::TOKEN_FLOOR,
    }
}

/// Applies the effects in a record's body. `to_store_time` turns a deadline on disk into one on the store's clock.
/// Returns `None` if the body is malformed.
pub(super) fn replay(body: &[u8], store: &mut Store, to_store_time: impl Fn(u64) -> u64) -> Option<()> {
    store.grow_index_early();
    let mut decoder = Decoder { rest: body, to_store_time };
    while !decoder.rest.is_empty() {
        let code = decoder.number()?;
        let db = Some(code / code::PER_DATABASE).filter(|&db| db < DATABASES as u64)?;
        let key = decoder.string()?;
        match code % code::PER_DATABASE {
            code::TOKEN_FLOOR => store.raise_token_floor(decoder.number()?.try_into().ok()?),
            code => decoder.replay(code, store.db(db as usize), key)?,
        }
        store.changes.clear();
    }
    Some(())
}

struct Decoder<'a, F> {
    rest: &'a [u8],
    to_store_time: F,
}

impl<'a, F: Fn(u64) -> u64> Decoder<'a, F> {
    #[inline]
    fn replay(&mut self, code: u64, db: Db, key: &[u8]) -> Option<()> {
        match code {
            code::PUT_STRING..=code::PUT_SORTED_SET | code::PUT_STREAM => {
                let (deadline_ms, flags) = (self.deadline()?, self.number()?);
                let value = self.value(code)?;
                let class = class_of(flags, &value);
                let mut entry = Entry::new(value).with_class(class);
                entry.set_unfenced(flags & UNFENCED != 0);
                db.put(key, entry, deadline_ms, REPLAYED);
            }
            code::REMOVE => drop(db.remove(key, REPLAYED)),
            code::EXPIRE => drop(db.expire_at(key, self.deadline()?)),
            code::ACQUIRED => {
                let since_ms = self.number()?.try_into().ok()?;
                let [address, name, label] = [self.string()?, self.string()?, self.string()?].map(short_text);
                db.replay_acquisition(
                    key,
                    Identity { address, name, label, ..Identity::default() },
                    since_ms,
                );
            }
            code::FENCE => drop(db.fence(key)),
            code::ASSIGN => open::<Blob>(db, key)?.assign(self.string()?),
            code::SPLICE => {
                let offset = self.count().filter(|&offset| offset <= MAX_BULK_BYTES)?;
                open::<Blob>(db, key)?.splice(offset, self.string()?);
            }
            code::HASH_SET => drop(open::<Hash>(db, key)?.set(self.string()?, self.string()?)),
            code::HASH_REMOVE => drop(open::<Hash>(db, key)?.remove(self.string()?)),
            code::SET_ADD => drop(open::<Set>(db, key)?.add(self.string()?)),
            code::SET_REMOVE => drop(open::<Set>(db, key)?.remove(self.string()?)),
            code::LIST_INSERT..=code::LIST_REMOVE => self.change_list(code, open(db, key)?)?,
            code::SCORE => open::<SortedSet>(db, key)?.set(self.string()?, self.score()?),
            code::UNSCORE => drop(open::<SortedSet>(db, key)?.remove(self.string()?)),
            code::CHANGE_STREAM => {
                let (change_code, mut stream) = (self.number()?, open::<Stream>(db, key)?);
                self.stream_change(change_code, |change| stream.apply(change))?;
            }
            code::SWAP => db.swap_with(self.count().filter(|&other| other < DATABASES)?),
            code::FLUSH => db.flush(),
            _ => return None,
        }
        Some(())
    }

    fn change_list(&mut self, code: u64, mut list: Edit<List>) -> Option<()> {
        if code == code::LIST_REMOVE {
            let (item, from) = (self.string()?, if self.number()? == 0 { End::Left } else { End::Right });
            list.remove(item, from, self.count()?);
        } else if code == code::LIST_KEEP {
            let range = self.count()?..self.count()?;
            if range.start <= range.end && range.end <= list.len() {
                list.keep(range);
            }
        } else {
            match (self.count()?, self.string()?) {
                (index, item) if code == code::LIST_INSERT && index <= list.len() => list.insert(index, item),
                (index, item) if index < list.len() => list.set(index, item),
                _ => {}
            }
        }
        Some(())
    }

    #[inline]
    fn value(&mut self, code: u64) -> Option<Value> {
        if code == code::PUT_STRING {
            return Some(Value::String(self.string()?.into()));
        } else if code == code::PUT_STREAM {
            return Some(Value::Stream(Box::new(self.stream()?)));
        }
        let elements = 0..self.count().filter(|&count| count > 0)?;
        Some(match code {
            code::PUT_LIST => Value::List(Box::new(elements.map(|_| self.string()).collect::<Option<_>>()?)),
            code::PUT_SORTED_SET => {
                let mut set = Box::<SortedSet>::default();
                for _ in elements {
                    set.insert(self.string()?, self.score()?);
                }
                Value::SortedSet(set)
            }
            _ => {
                let (mut hash, has_values) = (Hash::default(), code == code::PUT_HASH);
                for _ in elements {
                    hash.insert(self.string()?, if has_values { self.string()? } else { b"" });
                }
                if has_values { Value::Hash(hash) } else { Value::Set(Set(Box::new(hash))) }
            }
        })
    }

    #[inline]
    fn deadline(&mut self) -> Option<Option<u64>> {
        Some(self.number()?.checked_sub(1).map(&self.to_store_time))
    }

    #[inline]
    fn count(&mut self) -> Option<usize> {
        self.number()?.try_into().ok()
    }

    #[inline]
    fn number(&mut self) -> Option<u64> {
        decode::read_int(&mut self.rest).ok()
    }

    #[inline]
    fn string(&mut self) -> Option<&'a [u8]> {
        let len = decode::read_bin_len(&mut self.rest).ok()?;
        self.rest.split_off(..len as usize)
    }

    fn score(&mut self) -> Option<f64> {
        decode::read_f64(&mut self.rest).ok().filter(|score| !score.is_nan())
    }
}

/// Opens a key for editing. A key changes type only by being replaced or removed, so a key of the wrong type
/// means that the record is malformed.
#[inline]
fn open<'a, T: ValueType>(db: Db<'a>, key: &'a [u8]) -> Option<Edit<'a, T>> {
    db.edit_or_create(key, REPLAYED).ok()
}
