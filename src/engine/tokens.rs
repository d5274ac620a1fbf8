//! Fencing tokens: increasing numbers that let a resource reject a client that has lost its lock.
//!
//! Each lock's last token is stored in a *counter*: a separate key, also called the lock's *token key*, with
//! the name that Redisson uses. The next token is at least the counter plus one.
//!
//! With the option *rising tokens*, the next token is also above the *floor*, which is the highest token that
//! the server has issued for any lock. At start-up the floor is raised to the Unix time in microseconds.
//! Tokens therefore rise even if a counter or the whole data directory is lost, and the counters of free
//! locks can be deleted to save memory.
//!
//! Each token raises the floor, so a counter far below the floor has not been used for a long time. A *sweep*
//! finds and deletes such counters. It advances a cursor through the keyspace by a few keys each time a
//! counter is created.

use super::store::{Blob, DATABASES, Event, Store, Value};
use crate::clock::Now;
use crate::layout;
use crate::resp::{Error, Outcome, number};

/// The largest integer that Lua and JavaScript represent exactly.
const MAX_TOKEN: i64 = (1 << 53) - 1;
/// A counter that a client has set above this does not raise the floor and is not deleted. Otherwise one such
/// counter could use up the tokens of every other lock. The margin leaves 2^48 tokens to be issued.
const MAX_FLOOR: i64 = MAX_TOKEN - (1 << 48);

/// A sweep keeps a counter whose token is less than this far below the floor, unless memory is full.
const RECENT_TOKENS_KEPT: i64 = 10_000;
/// Creating a counter does not advance the sweep while the data is smaller than this.
const MIN_BYTES_TO_SWEEP: usize = 1 << 20;
const KEYS_SWEPT_PER_NEW_COUNTER: usize = 16;
const KEYS_SWEPT_WHEN_FULL: usize = 256;

const NOT_A_COUNTER: Error = Error::new("ERR the lock's token key holds something other than a counter");
const EXHAUSTED: Error = Error::new("ERR the lock's fencing token would overflow");

pub(super) struct Tokens {
    /// Whether the option *rising tokens* is on. If not, there is no floor: each lock counts from 1 and its
    /// counter is never deleted, as on Redis.
    are_rising: bool,
    /// The database that the sweep is in.
    sweep_db: usize,
    /// The sweep has yet to visit the keys below this position in the database's table.
    sweep_position: usize,
}

impl Tokens {
    pub fn new(are_rising: bool, store: &mut Store, now: Now) -> Tokens {
        if are_rising {
            store.token_floor = store.token_floor.max(now.unix_us().min(MAX_FLOOR));
        }
        Tokens { are_rising, sweep_db: 0, sweep_position: 0 }
    }

    /// Returns the last token that was issued for a lock, or `None` if the lock has no counter.
    pub fn last(store: &mut Store, db: usize, lock: &[u8]) -> Outcome<Option<i64>> {
        let counter =
            store.db(db).lookup_write_as::<Blob>(&layout::token_key(lock)).map_err(|_| NOT_A_COUNTER)?;
        counter.map(|digits| number::parse_integer(digits).ok_or(NOT_A_COUNTER)).transpose()
    }

    /// Issues the lock's next token, for `LOCK.ACQUIRE`.
    pub fn issue(&mut self, store: &mut Store, db: usize, lock: &[u8]) -> Outcome<i64> {
        let last = Tokens::last(store, db, lock)?;
        let increment = 1;
        self.advance(store, db, &layout::token_key(lock), last, increment)
    }

    /// Whether incrementing this key must go through [`advance`](Self::advance). Redisson gets a token by an
    /// `INCR` of the lock's counter, and that token must be above the floor too.
    #[inline]
    pub fn is_counter(&self, key: &[u8]) -> bool {
        self.are_rising && layout::locks_of_token_key(key).is_some()
    }

    /// Sets a counter to `increment` above the higher of `last` and the floor, and returns that new token.
    pub fn advance(
        &mut self,
        store: &mut Store,
        db: usize,
        counter: &[u8],
        last: Option<i64>,
        increment: i64,
    ) -> Outcome<i64> {
        let (floor, max_token) =
            if self.are_rising { (store.token_floor, MAX_TOKEN) } else { (i64::MIN, i64::MAX) };
        let token = last.unwrap_or(0).max(floor).checked_add(increment).filter(|&token| token <= max_token);
        let token = token.ok_or(EXHAUSTED)?;
        store.db(db).edit_or_create::<Blob>(counter, Event::IncrBy)?.assign(&number::format_integer(token));
        if self.are_rising {
            // Ordinary use may take the floor past `MAX_FLOOR`, one token at a time. Any other token above
            // `MAX_FLOOR` comes from a value that a client chose, and must not raise the floor.
            if token <= MAX_FLOOR || token == floor + 1 {
                store.raise_token_floor(token);
            }
            if last.is_none() && store.bytes() > MIN_BYTES_TO_SWEEP {
                self.sweep(store, KEYS_SWEPT_PER_NEW_COUNTER, RECENT_TOKENS_KEPT);
            }
        }
        Ok(token)
    }

    /// Deletes some counters of free locks, even counters that were used recently. A server whose memory is
    /// full calls this before it refuses a write.
    pub fn make_room(&mut self, store: &mut Store) {
        if self.are_rising {
            let recent_tokens_kept = 0;
            self.sweep(store, KEYS_SWEPT_WHEN_FULL, recent_tokens_kept);
        }
    }

    /// Visits the next `key_count` keys, and deletes each counter whose lock is free and whose token is not
    /// among the latest `recent_tokens_kept`.
    fn sweep(&mut self, store: &mut Store, key_count: usize, recent_tokens_kept: i64) {
        for _ in 0..key_count {
            let Some((db, position)) = self.advance_cursor(store) else { return };
            let entries = &store.database(db).entries;
            let (key, entry) = entries.at(position);
            let (Some(locks), Value::String(digits)) = (layout::locks_of_token_key(key), &entry.value) else {
                continue;
            };
            // A counter above the floor was set by a client, and is kept until the floor has passed it.
            let is_old = number::parse_integer(digits)
                .is_some_and(|last| last <= store.token_floor - recent_tokens_kept);
            // The locks `name` and `{name}` share a counter, so both must be free.
            if is_old && locks.iter().all(|lock| entries.find(lock).is_none()) {
                let key = key.clone();
                store.db(db).remove(&key, Event::Evicted);
            }
        }
    }

    /// Returns the database and position of the next key to sweep. Each table is walked from its end to its
    /// start. A removal moves the table's last key into the gap, so in this direction no key is missed.
    fn advance_cursor(&mut self, store: &Store) -> Option<(usize, usize)> {
        // The search may have to wrap round to the database in which it began, so that one is tried twice.
        for _ in 0..=DATABASES {
            if let Some(position) =
                self.sweep_position.min(store.database(self.sweep_db).entries.len()).checked_sub(1)
            {
                self.sweep_position = position;
                return Some((self.sweep_db, position));
            }
            (self.sweep_db, self.sweep_position) = ((self.sweep_db + 1) % DATABASES, usize::MAX);
        }
        None
    }
}
