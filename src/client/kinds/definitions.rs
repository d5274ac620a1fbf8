//! The table of the kinds of lock. Each kind has one [`KindDefinition`], which gives its keys, its pub/sub
//! channel and its Lua script.
//!
//! Every script carries out the operations that `common.lua` lists. An *owner* is the id under which one
//! acquisition holds a lock.

use smallvec::{SmallVec, smallvec};

use crate::client::transport::Script;
use crate::layout::{self, Name};

pub(super) type Keys = SmallVec<[Name; 2]>;

/// Returns the keys that a script needs besides the lock's own key.
pub(super) type ExtraKeys = fn(name: &[u8], owner: &[u8]) -> Keys;

pub(in crate::client) struct KindDefinition {
    /// The kind's name in messages. It also identifies the kind, so it must be unique.
    pub display_name: &'static str,
    pub(super) script: &'static Script,
    /// The keys, besides the lock's own, that every operation except a renewal needs.
    pub(super) extra_keys: ExtraKeys,
    /// The extra keys of a renewal. List only keys that exist while the lock is held: a cluster that is
    /// migrating a hash slot refuses a command if the node has only some of the command's keys.
    pub(super) renewal_keys: ExtraKeys,
    /// Returns the channel on which releases are published. Waiters poll if the kind has no channel.
    pub channel: Option<fn(name: &[u8]) -> Name>,
    /// Whether waiters queue in a list on the server, and each waiter has a channel of its own.
    pub has_fair_queue: bool,
    /// Whether a leasehold server's `LOCK.*` commands can replace the script.
    pub has_native_commands: bool,
    /// Whether the lock has only one holder at a time.
    pub is_exclusive: bool,
    pub grant: Grant,
    /// The text that is appended to each owner, as Redisson appends `:write` to a writer's.
    pub owner_suffix: &'static str,
}

/// What the caller has after a successful acquire.
#[derive(Clone, Copy, PartialEq)]
pub(in crate::client) enum Grant {
    /// The caller holds the lock until its lease ends, unless it renews the lease.
    Lease,
    /// The caller holds the lock with no time limit. A plain semaphore's permits are held in this way.
    UntilReleased,
    /// The caller holds nothing, and has only finished waiting. A latch works in this way.
    NoHold,
}

/// Builds a script from `common.lua` followed by the given files. It also builds a second version of the
/// script that runs several calls at once, as `batch.lua` describes.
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

impl KindDefinition {
    const fn new(display_name: &'static str, script: &'static Script) -> KindDefinition {
        KindDefinition {
            display_name,
            script,
            extra_keys: |_, _| Keys::new(),
            renewal_keys: |_, _| Keys::new(),
            channel: None,
            has_fair_queue: false,
            has_native_commands: false,
            is_exclusive: true,
            grant: Grant::Lease,
            owner_suffix: "",
        }
    }
}

pub(in crate::client) static EXCLUSIVE: KindDefinition = KindDefinition {
    channel: Some(layout::lock_channel),
    has_native_commands: true,
    ..KindDefinition::new("lock", script!("exclusive.lua"))
};

/// Like [`EXCLUSIVE`], but waiters poll instead of subscribing to a channel.
pub(in crate::client) static SPIN: KindDefinition =
    KindDefinition::new("spin lock", script!("exclusive.lua"));

pub(in crate::client) static FAIR: KindDefinition = KindDefinition {
    extra_keys: |name, _| smallvec![layout::fair_queue(name), layout::fair_deadlines(name)],
    channel: Some(layout::lock_channel),
    has_fair_queue: true,
    ..KindDefinition::new("fair lock", script!("fair.lua", "exclusive.lua"))
};

pub(in crate::client) static WRITE: KindDefinition = KindDefinition {
    channel: Some(layout::read_write_channel),
    owner_suffix: ":write",
    ..KindDefinition::new("write lock", script!("write.lua", "exclusive.lua"))
};

/// The key whose TTL is a reader's lease. Redisson has one such key for each re-entry, numbered from 1. This
/// client re-enters without telling the server, so it needs only key number 1.
fn first_reader_lease_key(name: &[u8], reader: &[u8]) -> Keys {
    let key_number = 1;
    smallvec![layout::reader_lease_key(name, reader, key_number)]
}

pub(in crate::client) static READ: KindDefinition = KindDefinition {
    extra_keys: first_reader_lease_key,
    renewal_keys: first_reader_lease_key,
    channel: Some(layout::read_write_channel),
    is_exclusive: false,
    ..KindDefinition::new("read lock", script!("read.lua"))
};

/// The plain `SET NX PX` lock: a string whose value is its owner, a random id that other libraries
/// call a *token*. That id is unrelated to a fencing token.
pub(in crate::client) static TOKEN: KindDefinition = KindDefinition::new("token lock", script!("token.lua"));

/// A string lock whose value is the Unix time at which its lease ends. A second key stores its owner.
pub(in crate::client) static DEADLINE: KindDefinition = KindDefinition {
    extra_keys: |name, _| smallvec![layout::deadline_owner(name)],
    renewal_keys: |name, _| smallvec![layout::deadline_owner(name)],
    ..KindDefinition::new("deadline lock", script!("deadline.lua"))
};

/// A semaphore whose permits expire unless they are renewed.
///
/// Semaphores and latches store the result of each request in the key that `layout::request_record` names, so
/// that a resent copy of the request has no effect.
pub(in crate::client) static LEASED_SEMAPHORE: KindDefinition = KindDefinition {
    extra_keys: |name, owner| smallvec![layout::request_record(name, owner), layout::permit_leases(name)],
    renewal_keys: |name, _| smallvec![layout::permit_leases(name)],
    channel: Some(layout::semaphore_channel),
    is_exclusive: false,
    ..KindDefinition::new(
        "leased semaphore",
        script!("counter.lua", "leased_semaphore.lua", "permit_count.lua"),
    )
};

pub(in crate::client) static SEMAPHORE: KindDefinition = KindDefinition {
    extra_keys: |name, owner| smallvec![layout::request_record(name, owner)],
    channel: Some(layout::semaphore_channel),
    is_exclusive: false,
    grant: Grant::UntilReleased,
    ..KindDefinition::new("semaphore", script!("counter.lua", "semaphore.lua", "permit_count.lua"))
};

pub(in crate::client) static LATCH: KindDefinition = KindDefinition {
    extra_keys: |name, owner| smallvec![layout::request_record(name, owner)],
    channel: Some(layout::latch_channel),
    is_exclusive: false,
    grant: Grant::NoHold,
    ..KindDefinition::new("latch", script!("counter.lua", "latch.lua"))
};
