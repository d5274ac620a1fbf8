//! Fencing tokens.
//!
//! A lock's last token is in a counter beside it, where Redisson keeps it. On a server with *rising
//! tokens*, the next is also above a floor for the whole server. The floor is the highest token that has
//! been issued, and at the start it is raised to the wall clock in microseconds. So tokens rise even if
//! the counter or the whole directory is lost, and the counters of free locks can be forgotten.
//!
//! Each token raises the floor, so a counter's distance below the floor says how long ago it was used.
//! Forgetting the least recently used counters therefore needs no list: a cursor sweeps the keyspace, a
//! few keys for each new counter.

use super::store::{Blob, DATABASES, Event, Store, Value};
use crate::clock::Now;
use crate::layout;
use crate::resp::{Error, Outcome, number};

/// Lua and JavaScript keep integers exact up to here.
const MAX_TOKEN: i64 = (1 << 53) - 1;
/// A counter that somebody has set above this neither raises the floor nor is forgotten, so that it
/// cannot use up the tokens of every other lock.
const MAX_FLOOR: i64 = MAX_TOKEN - (1 << 48);

/// A counter whose token is among this many most recent ones is kept, unless the server is full.
const KEPT_COUNTERS: i64 = 10_000;
/// A server with less data than this has nothing to gain by forgetting.
const MIN_SWEPT_BYTES: usize = 1 << 20;
const KEYS_PER_NEW_COUNTER: usize = 16;
const KEYS_PER_REFUSAL: usize = 256;

const NOT_A_COUNTER: Error = Error::new("ERR the lock's token key holds something other than a counter");
const EXHAUSTED: Error = Error::new("ERR the lock's fencing token would overflow");

pub(super) struct Tokens {
    /// Whether tokens are above the server's floor. If not, each lock counts from 1 and its counter is kept
    /// for ever, as on Redis.
    are_rising: bool,
    /// The sweep has yet to see the rows of `db` below `row`.
    db: usize,
    row: usize,
}

impl Tokens {
    pub fn new(are_rising: bool, store: &mut Store, now: Now) -> Tokens {
        if are_rising {
            store.token_floor = store.token_floor.max(now.unix_us().min(MAX_FLOOR));
        }
        Tokens { are_rising, db: 0, row: 0 }
    }

    /// The last token that a lock was given, if its counter is still there.
    pub fn last(store: &mut Store, db: usize, lock: &[u8]) -> Outcome<Option<i64>> {
        let counter =
            store.db(db).lookup_write_as::<Blob>(&layout::token_key(lock)).map_err(|_| NOT_A_COUNTER)?;
        counter.map(|digits| number::parse_integer(digits).ok_or(NOT_A_COUNTER)).transpose()
    }

    /// Issues a native lock's next token.
    pub fn issue(&mut self, store: &mut Store, db: usize, lock: &[u8]) -> Outcome<i64> {
        let last = Tokens::last(store, db, lock)?;
        self.advance(store, db, &layout::token_key(lock), last, 1)
    }

    /// Whether adding to this key issues a token, as Redisson's `INCR` of a lock's counter does.
    #[inline]
    pub fn is_counter(&self, key: &[u8]) -> bool {
        self.are_rising && layout::locks_of_token_key(key).is_some()
    }

    /// Moves a counter on from `last` or from the floor, whichever is higher, and returns the new token.
    pub fn advance(
        &mut self,
        store: &mut Store,
        db: usize,
        counter: &[u8],
        last: Option<i64>,
        step: i64,
    ) -> Outcome<i64> {
        let (floor, most) =
            if self.are_rising { (store.token_floor, MAX_TOKEN) } else { (i64::MIN, i64::MAX) };
        let token = last.unwrap_or(0).max(floor).checked_add(step).filter(|&token| token <= most);
        let token = token.ok_or(EXHAUSTED)?;
        store.db(db).edit_or_create::<Blob>(counter, Event::IncrBy)?.assign(&number::format_integer(token));
        if self.are_rising {
            if token <= MAX_FLOOR || token == floor + 1 {
                store.raise_token_floor(token);
            }
            if last.is_none() && store.bytes() > MIN_SWEPT_BYTES {
                self.sweep(store, KEYS_PER_NEW_COUNTER, KEPT_COUNTERS);
            }
        }
        Ok(token)
    }

    /// Forgets some counters of free locks, however recently used, before a full server refuses a write.
    pub fn make_room(&mut self, store: &mut Store) {
        if self.are_rising {
            self.sweep(store, KEYS_PER_REFUSAL, 0);
        }
    }

    /// Looks at the next `keys` keys, and forgets the free locks' counters that are not among the last `kept`.
    fn sweep(&mut self, store: &mut Store, keys: usize, kept: i64) {
        for _ in 0..keys {
            let Some((db, row)) = self.next_row(store) else { return };
            let entries = &store.database(db).entries;
            let (key, entry) = entries.at(row);
            let (Some(locks), Value::String(digits)) = (layout::locks_of_token_key(key), &entry.value) else {
                continue;
            };
            // A counter above the floor was set by hand, and is kept until the floor has passed it.
            let is_old = number::parse_integer(digits).is_some_and(|last| last <= store.token_floor - kept);
            if is_old && locks.iter().all(|lock| entries.find(lock).is_none()) {
                let key = key.clone();
                store.db(db).remove(&key, Event::Evicted);
            }
        }
    }

    /// Walks each table from its last row to its first, which removals do not disturb.
    fn next_row(&mut self, store: &Store) -> Option<(usize, usize)> {
        for _ in 0..=DATABASES {
            if let Some(row) = self.row.min(store.database(self.db).entries.len()).checked_sub(1) {
                self.row = row;
                return Some((self.db, row));
            }
            (self.db, self.row) = ((self.db + 1) % DATABASES, usize::MAX);
        }
        None
    }
}
