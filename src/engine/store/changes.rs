//! The two descriptions of every change to a key.
//!
//! A [`KeyChange`] names the key and the event, for `WATCH`, blocked clients and notifications. An [`Effect`]
//! says exactly what changed, so that the journal can replay the change.

use std::ops::Range;

use super::{Acquisition, End, Entry, StreamChange};
use crate::clock::Now;

/// Defines [`Event`] from groups of the form `letter: Variant "name", ...;`. The letter is the group's
/// [`Event::class`], and each name is an [`Event::name`].
macro_rules! events {
    ($($class:literal: $($event:ident $name:literal),+;)+) => {
        /// What happened to a key, as keyspace notifications name it.
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub(crate) enum Event { $($($event),+),+ }

        impl Event {
            pub fn name(self) -> &'static str {
                match self { $($(Event::$event => $name),+),+ }
            }

            /// The letter that selects the event in `notify-keyspace-events`.
            pub fn class(self) -> u8 {
                match self { $($(Event::$event)|+ => $class),+ }
            }
        }
    };
}

events! {
    b'g': Del "del", Expire "expire", Persist "persist", RenameFrom "rename_from", RenameTo "rename_to",
        CopyTo "copy_to", MoveFrom "move_from", MoveTo "move_to";
    b'$': Set "set", SetRange "setrange", Append "append", IncrBy "incrby", IncrByFloat "incrbyfloat",
        SetBit "setbit", PfAdd "pfadd";
    b'h': HSet "hset", HDel "hdel", HIncrBy "hincrby", HIncrByFloat "hincrbyfloat";
    b'l': LPush "lpush", RPush "rpush", LPop "lpop", RPop "rpop", LInsert "linsert", LSet "lset", LRem "lrem",
        LTrim "ltrim", SortStore "sortstore";
    b's': SAdd "sadd", SRem "srem", SPop "spop", SDiffStore "sdiffstore", SInterStore "sinterstore",
        SUnionStore "sunionstore";
    b'z': ZAdd "zadd", ZIncr "zincr", ZRem "zrem", ZPopMin "zpopmin", ZPopMax "zpopmax",
        ZRemRangeByScore "zremrangebyscore", ZRemRangeByRank "zremrangebyrank", ZRangeStore "zrangestore",
        ZRemRangeByLex "zremrangebylex", ZDiffStore "zdiffstore", ZInterStore "zinterstore",
        ZUnionStore "zunionstore";
    b't': XAdd "xadd", XDel "xdel", XTrim "xtrim", XSetId "xsetid", XGroupCreate "xgroup-create",
        XGroupSetId "xgroup-setid", XGroupDestroy "xgroup-destroy",
        XGroupCreateConsumer "xgroup-createconsumer", XGroupDelConsumer "xgroup-delconsumer";
    b'x': Expired "expired";
    b'e': Evicted "evicted";
    b'm': KeyMiss "keymiss";
    b'n': New "new";
    b'o': Overwritten "overwritten";
    b'c': TypeChanged "type_changed";
    // No keyspace notification is sent for these two events. `Modified` still counts as a change for `WATCH`
    // and wakes waiters. `Unannounced` is reported to nobody.
    b'-': Modified "modified", Unannounced "unannounced";
}

impl Event {
    /// Whether only keyspace notifications receive the event, and not `WATCH`, waiters or client-side
    /// caching. These events report a read, accompany another event, or concern a stream's bookkeeping, which
    /// Redis does not count as a change to the key. The method also returns true for `Unannounced`, although
    /// keyspace notifications ignore that event too.
    #[inline]
    pub fn is_notification_only(self) -> bool {
        matches!(
            self,
            Event::KeyMiss
                | Event::New
                | Event::Overwritten
                | Event::TypeChanged
                | Event::XSetId
                | Event::XGroupCreate
                | Event::XGroupSetId
                | Event::XGroupDestroy
                | Event::XGroupCreateConsumer
                | Event::XGroupDelConsumer
                | Event::Unannounced
        )
    }
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct KeyChange<'a> {
    pub db: usize,
    pub key: &'a [u8],
    pub event: Event,
}

/// The changes made since they were last reported, in order.
#[derive(Debug, Default)]
pub(crate) struct KeyChanges {
    /// The names of the changed keys, concatenated, so that a change needs no allocation of its own.
    keys: Vec<u8>,
    changes: Vec<LoggedChange>,
}

#[derive(Debug)]
struct LoggedChange {
    db: u8,
    event: Event,
    /// Where the key ends in [`KeyChanges::keys`].
    key_end: usize,
}

impl KeyChanges {
    #[inline]
    pub(super) fn push(&mut self, KeyChange { db, key, event }: KeyChange) {
        self.keys.extend_from_slice(key);
        self.changes.push(LoggedChange { db: db as u8, event, key_end: self.keys.len() });
    }

    pub fn is_empty(&self) -> bool {
        self.changes.is_empty()
    }

    pub fn iter(&self) -> impl Iterator<Item = KeyChange<'_>> {
        let mut start = 0;
        self.changes.iter().map(move |&LoggedChange { db, event, key_end }| KeyChange {
            db: db.into(),
            key: &self.keys[std::mem::replace(&mut start, key_end)..key_end],
            event,
        })
    }

    pub fn clear(&mut self) {
        self.keys.clear();
        self.changes.clear();
    }
}

/// One change to a key, as the journal records it. Adding an element to an absent key creates the collection.
#[derive(Clone, Debug)]
pub(crate) enum Effect<'a> {
    /// Replaces the key's value and deadline, or creates the key.
    Put {
        entry: &'a Entry,
        deadline_ms: Option<u64>,
    },
    Remove,
    /// Sets or clears the key's deadline.
    Expire {
        deadline_ms: Option<u64>,
    },
    /// Sets who took the lock, and when.
    Acquired(Acquisition<'a>),
    /// Marks the lock's holder as having a fencing token.
    Fence,
    /// Replaces a string's contents, and keeps its deadline.
    Assign {
        string: &'a [u8],
    },
    /// Overwrites a string from `offset` on, as `SETRANGE` does.
    Splice {
        offset: usize,
        patch: &'a [u8],
    },
    HashSet {
        field: &'a [u8],
        value: &'a [u8],
    },
    HashRemove {
        field: &'a [u8],
    },
    SetAdd {
        member: &'a [u8],
    },
    SetRemove {
        member: &'a [u8],
    },
    ListInsert {
        index: usize,
        item: &'a [u8],
    },
    ListSet {
        index: usize,
        item: &'a [u8],
    },
    /// Removes the items outside `range`.
    ListKeep {
        range: Range<usize>,
    },
    /// Removes up to `max_count` copies of `item`. `from` is the end of the list at which the search starts.
    ListRemove {
        item: &'a [u8],
        from: End,
        max_count: usize,
    },
    /// Adds the member, or changes its score.
    SortedSetAdd {
        member: &'a [u8],
        score: f64,
    },
    SortedSetRemove {
        member: &'a [u8],
    },
    /// Changes a stream, and first creates it if the key is absent.
    Stream(StreamChange<'a>),
    /// Swaps this database with the database `other`, as `SWAPDB` does. It is recorded with an empty key.
    Swap {
        other: usize,
    },
    /// Empties the database. It is recorded with an empty key.
    Flush,
    /// Raises the number that all new fencing tokens must exceed. It is recorded with an empty key.
    TokenFloor {
        floor: i64,
    },
}

/// The store's interface to the journal.
pub(crate) trait Recorder: Send {
    fn record(&mut self, db: usize, key: &[u8], effect: Effect);

    /// The size of the effects that were recorded since the last commit.
    fn uncommitted_bytes(&self) -> usize;

    /// Makes later replies wait until the effects recorded so far have been synced to the disk, rather than
    /// only written to the file.
    fn require_sync(&mut self);

    /// Ends a group of effects. Call this only between commands. Recovery replays all of a group or none of
    /// it.
    fn commit(&mut self, now: Now);
}
