//! The kinds of lock. Each is one row here and one Lua script, which runs on any server.
//!
//! A row names the kind's keys and channel and says how it is held. The script carries out the
//! operations listed in `common.lua`. Nothing here waits, retries or keeps time.

use std::time::Duration;

use smallvec::{SmallVec, smallvec};

use super::transport::Script;
use crate::layout::{self, Name};

pub(super) type Keys = SmallVec<[Name; 2]>;

pub(super) struct Kind {
    pub noun: &'static str,
    pub script: &'static Script,
    /// The keys beside the lock's own, from its name and an owner.
    pub more_keys: fn(&[u8], &[u8]) -> Keys,
    /// Where releases are announced. Without a channel, waiters poll.
    pub channel: Option<fn(&[u8]) -> Name>,
    /// Whether waiters have a place in a queue in the keyspace, and a channel each.
    pub queued: bool,
    /// Whether `LOCK.*` commands can stand in for the script.
    pub native: bool,
    /// Whether one owner holds it at a time, without which a fencing token means nothing.
    pub exclusive: bool,
    pub tenure: Tenure,
    /// How much of a lease to rely on, however long the server says it is.
    pub trust: Duration,
    pub owner_suffix: &'static str,
}

/// What a grant gives.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Tenure {
    Leased,
    UntilReleased,
    /// Only the news that the wait is over.
    Nothing,
}

macro_rules! script {
    ($($file:literal),+) => {{
        static SCRIPT: Script = Script::new(
            concat!(include_str!("common.lua"), $(include_str!($file)),+),
            concat!(
                include_str!("common.lua"),
                "local function run()\n",
                $(include_str!($file),)+
                "end\n",
                include_str!("batch.lua"),
            ),
        );
        &SCRIPT
    }};
}

impl Kind {
    const fn new(noun: &'static str, script: &'static Script) -> Kind {
        Kind {
            noun,
            script,
            more_keys: |_, _| Keys::new(),
            channel: None,
            queued: false,
            native: false,
            exclusive: true,
            tenure: Tenure::Leased,
            trust: Duration::MAX,
            owner_suffix: "",
        }
    }
}

pub(super) static EXCLUSIVE: Kind =
    Kind { channel: Some(layout::lock_channel), native: true, ..Kind::new("lock", script!("exclusive.lua")) };

pub(super) static SPIN: Kind = Kind::new("spin lock", script!("exclusive.lua"));

pub(super) static FAIR: Kind = Kind {
    more_keys: |name, _| smallvec![layout::fair_queue(name), layout::fair_deadlines(name)],
    channel: Some(layout::lock_channel),
    queued: true,
    ..Kind::new("fair lock", script!("fair.lua", "exclusive.lua"))
};

pub(super) static WRITE: Kind = Kind {
    channel: Some(layout::read_write_channel),
    owner_suffix: ":write",
    ..Kind::new("write lock", script!("write.lua", "exclusive.lua"))
};

pub(super) static READ: Kind = Kind {
    more_keys: |name, _| smallvec![layout::read_hold_prefix(name)],
    channel: Some(layout::read_write_channel),
    exclusive: false,
    // A Redisson reader's renewal sets the shared TTL to this, even if it was longer.
    trust: Duration::from_secs(30),
    ..Kind::new("read lock", script!("read.lua"))
};

pub(super) static TOKEN: Kind = Kind::new("token lock", script!("token.lua"));

pub(super) static DEADLINE: Kind = Kind {
    more_keys: |name, _| smallvec![layout::deadline_owner(name)],
    ..Kind::new("deadline lock", script!("deadline.lua"))
};

pub(super) static PERMITS: Kind = Kind {
    more_keys: |name, owner| smallvec![layout::request_record(name, owner), layout::permit_leases(name)],
    channel: Some(layout::semaphore_channel),
    exclusive: false,
    ..Kind::new("leased semaphore", script!("counter.lua", "permits.lua", "supply.lua"))
};

pub(super) static SEMAPHORE: Kind = Kind {
    more_keys: |name, owner| smallvec![layout::request_record(name, owner)],
    channel: Some(layout::semaphore_channel),
    exclusive: false,
    tenure: Tenure::UntilReleased,
    ..Kind::new("semaphore", script!("counter.lua", "semaphore.lua", "supply.lua"))
};

pub(super) static LATCH: Kind = Kind {
    more_keys: |name, owner| smallvec![layout::request_record(name, owner)],
    channel: Some(layout::latch_channel),
    exclusive: false,
    tenure: Tenure::Nothing,
    ..Kind::new("latch", script!("counter.lua", "latch.lua"))
};
