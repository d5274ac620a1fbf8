//! The names of the keys, fields and channels that belong to each kind of lock, as Redisson spells them.
//!
//! Most are derived from the lock's name with a hash tag, so that they share the lock's cluster slot. For
//! example, the lock `job` has the channel `redisson_lock__channel:{job}`. An *owner* is the id under which a
//! client holds a lock.

#![cfg_attr(
    not(all(feature = "client", feature = "server")),
    allow(dead_code, reason = "the client and the server each use only some of these names")
)]

use std::time::Duration;

use smallvec::SmallVec;

/// The longest lease that the server grants and the client asks for: a leap year.
pub(crate) const MAX_LEASE: Duration = Duration::from_secs(366 * 24 * 60 * 60);

/// A derived name, which needs no allocation unless it is unusually long.
pub(crate) type Name = SmallVec<[u8; 96]>;

/// The message that a release publishes to wake one waiter in each subscribed client.
pub(crate) const WAKE_ONE: &[u8] = b"0";

/// The message that a writer's release publishes to wake every waiter.
pub(crate) const WAKE_ALL: &[u8] = b"1";

/// The field of a read-write lock's hash that says `read` or `write`.
pub(crate) const MODE_FIELD: &[u8] = b"mode";

/// The text between the reader's id and the number in a [`reader_lease_key`].
pub(crate) const READER_LEASE_INFIX: &[u8] = b":rwlock_timeout:";

const LOCK_CHANNEL: &str = "redisson_lock__channel:";
const TOKEN_KEY: &str = "redisson_lock_token:";
const FAIR_QUEUE: &str = "redisson_lock_queue:";
const SEMAPHORE_CHANNEL: &str = "redisson_sc:";
const LATCH_CHANNEL: &str = "redisson_countdownlatch__channel__";
const READ_WRITE_CHANNEL: &str = "redisson_rwlock:";

/// The channel on which an exclusive lock's release is published.
pub(crate) fn lock_channel(name: &[u8]) -> Name {
    with_hash_tag(LOCK_CHANNEL, name, "")
}

/// What can be read from the name of a lock's channel.
#[cfg(feature = "server")]
pub(crate) struct LockChannel<'a> {
    /// The two names that the lock may have, since both `job` and `{job}` give the hash tag `{job}`.
    pub locks: [&'a [u8]; 2],
    /// The waiter that the channel belongs to. Only a fair lock has a channel for each waiter.
    pub owner: Option<&'a [u8]>,
}

/// Parses the channel of an exclusive, fair or read-write lock. Returns `None` for any other channel.
#[cfg(feature = "server")]
pub(crate) fn parse_channel(channel: &[u8]) -> Option<LockChannel<'_>> {
    let rest = [LOCK_CHANNEL, READ_WRITE_CHANNEL]
        .iter()
        .find_map(|prefix| channel.strip_prefix(prefix.as_bytes()))?;
    // For a fair lock, `rest` is `tag:owner`, and the owner is `uuid:number`. So the tag is the text before
    // the last two colons. For any other lock, all of `rest` is the tag.
    let before_last_two_colons = rest.rsplitn(3, |&byte| byte == b':').nth(2);
    let tag_and_owner = before_last_two_colons.map(|tag| (tag, &rest[tag.len() + 1..]));
    let (tag, owner) = tag_and_owner.filter(|(_, owner)| client_of_owner(owner).is_some()).unzip();
    Some(LockChannel { locks: names_of_tag(tag.unwrap_or(rest)), owner })
}

/// Returns the client's UUID if the owner has the form `uuid:number` or `uuid:number:write`, which both
/// Redisson and leasehold's client use.
pub(crate) fn client_of_owner(owner: &[u8]) -> Option<&[u8]> {
    const UUID_LENGTH: usize = 36;
    let (uuid, [b':', number @ ..]) = owner.split_at_checked(UUID_LENGTH)? else { return None };
    let number = number.strip_suffix(b":write").unwrap_or(number);
    // This function runs for every lock's owner, so it must be fast. Unlike `all`, `fold` never stops early,
    // which lets the compiler vectorise the loop.
    let is_uuid =
        uuid.iter().fold(true, |so_far, byte| so_far & (byte.is_ascii_hexdigit() | (*byte == b'-')));
    (is_uuid && number.iter().all(|byte| byte.is_ascii_digit() || *byte == b'-')).then_some(uuid)
}

/// The counter that issues a lock's fencing tokens.
pub(crate) fn token_key(name: &[u8]) -> Name {
    with_hash_tag(TOKEN_KEY, name, "")
}

/// If `key` is a counter of fencing tokens, returns the two names that its lock may have.
#[cfg(feature = "server")]
#[inline]
pub(crate) fn locks_of_token_key(key: &[u8]) -> Option<[&[u8]; 2]> {
    key.strip_prefix(TOKEN_KEY.as_bytes()).filter(|tag| tag.contains(&b'{')).map(names_of_tag)
}

/// The two lock names that give this hash tag. For `{job}` they are `job`, to which braces were added, and
/// `{job}` itself.
#[cfg(feature = "server")]
#[inline]
pub(crate) fn names_of_tag(tag: &[u8]) -> [&[u8]; 2] {
    let bare =
        tag.strip_prefix(b"{").and_then(|rest| rest.strip_suffix(b"}")).filter(|name| !name.contains(&b'{'));
    [bare.unwrap_or(tag), tag]
}

/// The list of a fair lock's waiters.
pub(crate) fn fair_queue(name: &[u8]) -> Name {
    with_hash_tag(FAIR_QUEUE, name, "")
}

/// The sorted set of the times at which a fair lock's waiters time out.
pub(crate) fn fair_deadlines(name: &[u8]) -> Name {
    with_hash_tag("redisson_lock_timeout:", name, "")
}

pub(crate) fn read_write_channel(name: &[u8]) -> Name {
    with_hash_tag(READ_WRITE_CHANNEL, name, "")
}

/// The key whose TTL is a reader's lease on a read lock. A reader has one such key for each time that it has
/// entered the lock, and those keys are numbered from 1.
pub(crate) fn reader_lease_key(name: &[u8], reader: &[u8], number: i64) -> Name {
    let mut key = with_hash_tag("", name, ":");
    for part in [reader, READER_LEASE_INFIX, itoa::Buffer::new().format(number).as_bytes()] {
        key.extend_from_slice(part);
    }
    key
}

pub(crate) fn semaphore_channel(name: &[u8]) -> Name {
    with_hash_tag(SEMAPHORE_CHANNEL, name, "")
}

/// The sorted set of a leased semaphore's held permits, scored by the end of their lease.
pub(crate) fn permit_leases(name: &[u8]) -> Name {
    with_hash_tag("", name, ":timeout")
}

/// The channel of a latch. Unlike the other derived names, it adds braces even if the latch's name already
/// contains braces.
pub(crate) fn latch_channel(name: &[u8]) -> Name {
    [LATCH_CHANNEL.as_bytes(), b"{", name, b"}"].concat().into()
}

/// The key that records which leasehold owner holds a *deadline lock*, which is a string whose value is its
/// expiry time. Redisson has no such key.
pub(crate) fn deadline_owner(name: &[u8]) -> Name {
    with_hash_tag("leasehold_owner:", name, "")
}

/// The key that records the result of one request to a semaphore or latch, so that a resent copy has no
/// effect. Redisson has no such key.
pub(crate) fn request_record(name: &[u8], request: &[u8]) -> Name {
    let mut key = with_hash_tag("leasehold_request:", name, ":");
    key.extend_from_slice(request);
    key
}

/// A type of Redisson key or channel whose presence among a script's keys and arguments reveals what the
/// script does.
#[cfg(feature = "server")]
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum HelperKind {
    /// A lock's channel, which Redisson passes only to scripts that release the lock.
    LockChannel,
    /// The key in which Redisson records the result of an unlock, in case the unlock is sent again. Despite
    /// Redisson's name for it, it has nothing to do with countdown latches.
    UnlockLatch,
    FairQueue,
    SemaphoreChannel,
    LatchChannel,
}

/// Classifies one of a script's keys or arguments by its prefix.
#[cfg(feature = "server")]
pub(crate) fn helper_kind(word: &[u8]) -> Option<HelperKind> {
    let prefixes = [
        (LOCK_CHANNEL, HelperKind::LockChannel),
        (READ_WRITE_CHANNEL, HelperKind::LockChannel),
        ("redisson_unlock_latch:", HelperKind::UnlockLatch),
        (FAIR_QUEUE, HelperKind::FairQueue),
        (SEMAPHORE_CHANNEL, HelperKind::SemaphoreChannel),
        (LATCH_CHANNEL, HelperKind::LatchChannel),
    ];
    prefixes.into_iter().find(|(prefix, _)| word.starts_with(prefix.as_bytes())).map(|(_, kind)| kind)
}

/// Joins `prefix`, `name` and `suffix`. `name` is wrapped in braces unless it already contains a `{`, so that
/// the result is in the same cluster slot as `name`.
fn with_hash_tag(prefix: &str, name: &[u8], suffix: &str) -> Name {
    let (open, close): (&[u8], &[u8]) = if name.contains(&b'{') { (b"", b"") } else { (b"{", b"}") };
    let mut derived = Name::new();
    for part in [prefix.as_bytes(), open, name, close, suffix.as_bytes()] {
        derived.extend_from_slice(part);
    }
    derived
}
