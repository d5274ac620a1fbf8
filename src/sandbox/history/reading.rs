//! Reading a key as a lock.
//!
//! Counters and caches can look just like locks, so a key must also have begun as a lock does: as a
//! string set with `NX`, or as a hash of one owner with a count of 1. From then on it may lose its TTL.

use hashlink::LinkedHashMap;

use super::lock::Lock;
use super::request::Touch;
use crate::engine::commands::locks::hash_lock;
use crate::engine::store::{Blob, Entry, Hash, Value};
use crate::engine::{DbKey, Engine};
use crate::layout;
use crate::resp::number;

/// Redisson's and our client's own bookkeeping, some of which is set with `NX`.
const HELPER_PREFIXES: [&[u8]; 2] = [b"redisson_", b"leasehold_"];

/// A number further ahead than this is no deadline.
const YEAR_MS: i64 = 366 * 24 * 60 * 60 * 1000;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Shape {
    String,
    Exclusive,
    ReadWrite,
}

pub(super) struct Reading {
    pub shape: Shape,
    /// Each with its count of entries.
    pub holders: LinkedHashMap<Blob, i64>,
    pub deadline_ms: Option<u64>,
    /// The deadline that a string states as its value, on the engine's clock.
    pub stated_deadline_ms: Option<u64>,
}

impl Reading {
    /// `None` if the key is absent, or is no lock.
    pub fn of(engine: &Engine, id: &DbKey, touch: &Touch, known: Option<&Lock>) -> Option<Reading> {
        let entry = find(engine, id.db, &id.key)?;
        let held = known.filter(|lock| lock.is_held() && !touch.expired);
        let deadline_ms = engine.store().deadline_ms(entry);
        let reading = match &entry.value {
            Value::String(value) => {
                let (owner, stated_deadline_ms) =
                    (holder_of(engine, id, value), stated_deadline_ms(engine, value));
                // Without a TTL, an encoded object is far likelier to be data that was put if absent.
                let begins = (touch.set || touch.restored) && (entry.has_ttl() || is_text(value));
                let is_lock = held.is_some_and(|lock| lock.is_held_by(&owner)) || (entry.claimed && begins);
                let holders = [(owner, 1)].into_iter().collect();
                (is_lock && !touch.edited).then_some(Reading {
                    shape: Shape::String,
                    holders,
                    deadline_ms,
                    stated_deadline_ms,
                })
            }
            Value::Hash(hash) => Reading::of_hash(hash, deadline_ms).filter(|reading| {
                let has_lease = |owner| deadline_ms.is_some() || layout::client_of_owner(owner).is_some();
                let begins =
                    |(owner, &count)| has_lease(Blob::as_ref(owner)) && (count == 1 || touch.restored);
                held.is_some() || reading.holders.iter().all(begins)
            }),
            _ => None,
        };
        reading.filter(|_| !HELPER_PREFIXES.iter().any(|prefix| id.key.starts_with(prefix)))
    }

    fn of_hash(hash: &Hash, deadline_ms: Option<u64>) -> Option<Reading> {
        let shape = if hash.get(layout::MODE_FIELD).is_some() { Shape::ReadWrite } else { Shape::Exclusive };
        // Looking no further keeps the cost of a write to a large hash flat.
        if shape == Shape::Exclusive && hash.iter().nth(1).is_some() {
            return None;
        }
        let count = |owner| Some((Blob::from(owner), number::parse_integer(hash.get(owner)?)?));
        let holders = hash_lock(hash)?.1.into_iter().filter_map(count).collect();
        Some(Reading { shape, holders, deadline_ms, stated_deadline_ms: None })
    }
}

pub(super) fn find<'a>(engine: &'a Engine, db: usize, key: &[u8]) -> Option<&'a Entry> {
    engine.store().database(db).entries.get(key)
}

/// A string's holder is its value, unless our client has noted which of its owners wrote that.
fn holder_of(engine: &Engine, id: &DbKey, value: &Blob) -> Blob {
    match find(engine, id.db, &layout::deadline_owner(&id.key)).map(|entry| &entry.value) {
        Some(Value::String(note)) => match note.strip_prefix(&**value) {
            Some([b' ', owner @ ..]) => owner.into(),
            _ => value.clone(),
        },
        _ => value.clone(),
    }
}

fn stated_deadline_ms(engine: &Engine, value: &[u8]) -> Option<u64> {
    let ahead_ms = number::parse_integer(value)?.checked_sub(engine.now().unix_ms())?;
    (1..YEAR_MS).contains(&ahead_ms).then(|| engine.now().ms() + ahead_ms as u64)
}

/// Whether it reads as epoch milliseconds, from 2001 until now.
pub(super) fn is_past_time(engine: &Engine, value: &[u8]) -> bool {
    number::parse_integer(value).is_some_and(|ms| (1_000_000_000_000..=engine.now().unix_ms()).contains(&ms))
}

fn is_text(value: &[u8]) -> bool {
    str::from_utf8(value).is_ok_and(|text| !text.contains(char::is_control))
}
