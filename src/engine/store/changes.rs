//! The two records of every change to a key.
//!
//! A [`KeyChange`] says which key changed and by what event, for whoever watches keys.
//! An [`Effect`] says exactly what changed, so that a journal can do it again.

use std::ops::Range;

use super::{Acquisition, End, Entry, StreamChange};
use crate::clock::Now;

macro_rules! events {
    ($($class:literal: $($event:ident $name:literal),+;)+) => {
        /// What happened to a key, as keyspace notifications name it.
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub(crate) enum Event { $($($event),+),+ }

        impl Event {
            pub fn name(self) -> &'static str {
                match self { $($(Event::$event => $name),+),+ }
            }

            /// The letter that selects it in `notify-keyspace-events`.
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
    // No notification has this class. `Modified` still breaks watches, and nobody hears of `Unannounced`.
    b'-': Modified "modified", Unannounced "unannounced";
}

impl Event {
    /// Whether the event is a *notice*, which only keyspace notifications receive. A notice reports a read,
    /// adds to another event, or is about a stream's bookkeeping, which Redis does not count as a change to
    /// the key.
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
    keys: Vec<u8>,
    /// Database, event, and where the key ends in `keys`.
    changes: Vec<(u8, Event, usize)>,
}

impl KeyChanges {
    #[inline]
    pub(super) fn push(&mut self, KeyChange { db, key, event }: KeyChange) {
        self.keys.extend_from_slice(key);
        self.changes.push((db as u8, event, self.keys.len()));
    }

    pub fn is_empty(&self) -> bool {
        self.changes.is_empty()
    }

    pub fn iter(&self) -> impl Iterator<Item = KeyChange<'_>> {
        let mut start = 0;
        self.changes.iter().map(move |&(db, event, end)| KeyChange {
            db: db.into(),
            key: &self.keys[std::mem::replace(&mut start, end)..end],
            event,
        })
    }

    pub fn clear(&mut self) {
        self.keys.clear();
        self.changes.clear();
    }
}

/// One change to a key. A collection comes into being with its first element.
#[derive(Clone, Debug)]
pub(crate) enum Effect<'a> {
    /// The key now holds this, whatever it held before.
    Put {
        entry: &'a Entry,
        deadline_ms: Option<u64>,
    },
    Remove,
    Expire {
        deadline_ms: Option<u64>,
    },
    /// Says who took the key, and when.
    Acquired(Acquisition<'a>),
    /// Clears [`Entry::is_unfenced`].
    Fence,
    Assign {
        string: &'a [u8],
    },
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
    ListKeep {
        range: Range<usize>,
    },
    ListRemove {
        item: &'a [u8],
        from: End,
        most: usize,
    },
    SortedSetAdd {
        member: &'a [u8],
        score: f64,
    },
    SortedSetRemove {
        member: &'a [u8],
    },
    /// Creates the stream if the key is absent.
    Stream(StreamChange<'a>),
    /// Exchanges the keys of two databases. The key is blank.
    Swap {
        other: usize,
    },
    /// Empties the database. The key is blank.
    Flush,
    /// Raises the floor of fencing tokens. The key is blank.
    TokenFloor {
        floor: i64,
    },
}

pub(crate) trait Recorder: Send {
    fn record(&mut self, db: usize, key: &[u8], effect: Effect);

    fn uncommitted_bytes(&self) -> usize;

    /// Holds back all output from now on until what has been recorded is synced, not only written.
    fn require_sync(&mut self);

    /// The effects since the last commit are those of whole commands, and recovery must replay all of them or
    /// none.
    fn commit(&mut self, now: Now);
}
