//! Decodes the changes, called *effects*, in the body of a journal record, and applies them to the store.
//!
//! In a file that a compaction wrote, a change to a key may come before the record that holds the key's whole
//! value. So replay skips a change that cannot be applied yet, such as a change at a list index that is out
//! of range. That is safe because a later record replaces or removes the key.

use rmp::decode;

use super::{UNFENCED_FLAG, class_of, code};
use crate::engine::store::{
    Blob, DATABASES, Db, Edit, End, Entry, Event, Hash, Identity, List, Set, SortedSet, Store, Stream, Value,
    ValueType, short_text,
};
use crate::resp::MAX_BULK_BYTES;

/// The store's methods take the keyspace event to notify for each change. Replay sends no notifications, so
/// any event will do.
const REPLAY_EVENT: Event = Event::Set;

/// Applies the effects in a record's body. `to_store_time` converts a deadline on disk to the store's clock.
/// Returns `None` if the body is malformed.
pub(in crate::journal) fn replay(
    body: &[u8],
    store: &mut Store,
    to_store_time: impl Fn(u64) -> u64,
) -> Option<()> {
    // Growing the hash tables in advance makes loading many keys faster.
    store.grow_index_early();
    let mut decoder = Decoder { rest: body, to_store_time };
    while !decoder.rest.is_empty() {
        // An effect begins with one number that holds both its database and its *code*, which says what kind
        // of effect it is.
        let db_and_code = decoder.number()?;
        let db = Some(db_and_code / code::PER_DATABASE).filter(|&db| db < DATABASES as u64)?;
        let key = decoder.string()?;
        match db_and_code % code::PER_DATABASE {
            // The token floor is the number that every later fencing token must exceed.
            code::TOKEN_FLOOR => store.raise_token_floor(decoder.number()?.try_into().ok()?),
            code => decoder.replay(code, store.db(db as usize), key)?,
        }
        store.changes.clear();
    }
    Some(())
}

/// The result of a read, which is `None` if the record is malformed. Every method of [`Decoder`] reports a
/// malformed record in that way. This alias is used where the value that is read is itself an `Option`.
pub(super) type Decoded<T> = Option<T>;

pub(super) struct Decoder<'a, F> {
    /// The part of the record's body that has not been read yet.
    pub rest: &'a [u8],
    /// Converts a deadline on disk to the store's clock.
    to_store_time: F,
}

impl<'a, F: Fn(u64) -> u64> Decoder<'a, F> {
    /// Reads the values of the effect with this code, and applies the effect to `key`.
    #[inline]
    fn replay(&mut self, code: u64, db: Db, key: &[u8]) -> Option<()> {
        match code {
            code::PUT_STRING..=code::PUT_SORTED_SET | code::PUT_STREAM => {
                let (deadline_ms, flags) = (self.deadline()?, self.number()?);
                let value = self.value(code)?;
                let class = class_of(flags, &value);
                let mut entry = Entry::new(value).with_class(class);
                // A key is *fenced* if it is a lock whose holder has the latest fencing token.
                entry.set_fenced(flags & UNFENCED_FLAG == 0);
                db.put(key, entry, deadline_ms, REPLAY_EVENT);
            }
            code::REMOVE => drop(db.remove(key, REPLAY_EVENT)),
            code::EXPIRE => drop(db.expire_at(key, self.deadline()?)),
            code::ACQUIRED => {
                // This effect records when a lock was taken, and by which client.
                let since_unix_ms = self.number()?.try_into().ok()?;
                let [address, name, label] = [self.string()?, self.string()?, self.string()?].map(short_text);
                db.replay_acquisition(
                    key,
                    Identity { address, name, label, ..Identity::default() },
                    since_unix_ms,
                );
            }
            code::FENCE => db.mark_as_fenced(key),
            // `ASSIGN` replaces a string's contents, and `SPLICE` overwrites part of them.
            code::ASSIGN => edit::<Blob>(db, key)?.assign(self.string()?),
            code::SPLICE => {
                let offset = self.count().filter(|&offset| offset <= MAX_BULK_BYTES)?;
                edit::<Blob>(db, key)?.splice(offset, self.string()?);
            }
            code::HASH_SET => drop(edit::<Hash>(db, key)?.set(self.string()?, self.string()?)),
            code::HASH_REMOVE => drop(edit::<Hash>(db, key)?.remove(self.string()?)),
            code::SET_ADD => drop(edit::<Set>(db, key)?.add(self.string()?)),
            code::SET_REMOVE => drop(edit::<Set>(db, key)?.remove(self.string()?)),
            code::LIST_INSERT..=code::LIST_REMOVE => self.change_list(code, edit(db, key)?)?,
            code::SORTED_SET_ADD => edit::<SortedSet>(db, key)?.set(self.string()?, self.score()?),
            code::SORTED_SET_REMOVE => drop(edit::<SortedSet>(db, key)?.remove(self.string()?)),
            code::CHANGE_STREAM => {
                let (change_code, mut stream) = (self.number()?, edit::<Stream>(db, key)?);
                self.stream_change(change_code, |change| stream.apply(change))?;
            }
            code::SWAP => db.swap_with(self.count().filter(|&other| other < DATABASES)?),
            code::FLUSH => db.flush(),
            _ => return None,
        }
        Some(())
    }

    /// Reads and applies a change to a list. A change whose index is out of range is skipped.
    fn change_list(&mut self, code: u64, mut list: Edit<List>) -> Option<()> {
        if code == code::LIST_REMOVE {
            let (item, from) = (self.string()?, if self.number()? == 0 { End::Left } else { End::Right });
            list.remove(item, from, self.count()?);
        } else if code == code::LIST_KEEP {
            // The list is trimmed to this range, as by `LTRIM`.
            let range = self.count()?..self.count()?;
            if range.start <= range.end && range.end <= list.len() {
                list.keep(range);
            }
        } else {
            // The change either inserts an item or replaces one.
            match (self.count()?, self.string()?) {
                (index, item) if code == code::LIST_INSERT && index <= list.len() => list.insert(index, item),
                (index, item) if index < list.len() => list.set(index, item),
                _ => {}
            }
        }
        Some(())
    }

    /// Reads the whole value of one of the `PUT_` effects.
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
            // This is a hash or a set. A set is stored as a hash whose values are empty.
            _ => {
                let (mut hash, has_values) = (Hash::default(), code == code::PUT_HASH);
                for _ in elements {
                    hash.insert(self.string()?, if has_values { self.string()? } else { b"" });
                }
                if has_values { Value::Hash(hash) } else { Value::Set(Set(Box::new(hash))) }
            }
        })
    }

    /// Reads a deadline, which is stored as 0 if there is none, and otherwise as its time plus 1.
    #[inline]
    fn deadline(&mut self) -> Decoded<Option<u64>> {
        Some(self.number()?.checked_sub(1).map(&self.to_store_time))
    }

    /// Reads a length, an index or another number that must fit in a `usize`.
    #[inline]
    pub(super) fn count(&mut self) -> Option<usize> {
        self.number()?.try_into().ok()
    }

    #[inline]
    pub(super) fn number(&mut self) -> Option<u64> {
        decode::read_int(&mut self.rest).ok()
    }

    #[inline]
    pub(super) fn string(&mut self) -> Option<&'a [u8]> {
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
fn edit<'a, T: ValueType>(db: Db<'a>, key: &'a [u8]) -> Option<Edit<'a, T>> {
    db.edit_or_create(key, REPLAY_EVENT).ok()
}
