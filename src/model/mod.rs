//! The rules for what counts as a lock, shared by all code that counts, lists, stores or tracks locks.
//!
//! Redis stores a lock as just another key, so each key is put in a [`Class`]: by its layout (`shape`), by
//! its name (`name`), by its value (`owner`) and by how requests treat it (`evidence`). These rules are pure
//! functions of bytes. The store applies them as keys change. When the client scans a server that does not
//! classify keys, it applies only the rules about layouts, names and values, since it cannot see requests.

#![cfg_attr(
    not(all(feature = "client", feature = "server")),
    allow(dead_code, unused_imports, reason = "the client and the server each use only some of the rules")
)]

#[cfg(feature = "server")]
mod cycles;
#[cfg(feature = "server")]
mod evidence;
mod name;
mod owner;
mod shape;

#[cfg(feature = "server")]
pub(crate) use self::cycles::find_cycles;
#[cfg(feature = "server")]
pub(crate) use self::evidence::{Families, Treatment, family, proves_lock};
pub(crate) use self::name::{has_lock_word, is_helper_key, is_lease_helper_key};
pub(crate) use self::owner::{
    MAX_OWNER_BYTES, is_redisson_owner, is_shedlock_owner, looks_like_owner, parse_timestamp_ms, thread_id,
    without_write_suffix,
};
pub(crate) use self::shape::{
    Holders, WRITE_MEMBER, class_of_hash, classify_scanned_hash, hash_holders, kind_of_sorted_set,
    sorted_set_holders,
};

/// How certain it is that a key is a lock.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Class {
    /// Nothing suggests a lock.
    #[default]
    Data,
    /// The key was created by a set-if-absent, such as `SET NX`. Locks are created that way, but so are cache
    /// entries and idempotency keys.
    Candidate,
    /// The key is a lock: `LOCK.ACQUIRE` created it, it has a known library's layout, the user has declared
    /// it a lock, or it was a candidate that a request then treated as a lock.
    Lock,
}

/// How a held lock is laid out.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum LockKind {
    /// One holder in a hash or a sorted set: the lock of `LOCK.ACQUIRE`, Redisson's plain, fair, fenced or
    /// spin lock, or Symfony's lock.
    Exclusive,
    /// A read-write lock that readers hold, Redisson's or Symfony's.
    Read,
    /// A read-write lock that a writer holds.
    Write,
    /// A string whose value is its holder.
    String,
    /// Redisson's `FasterMultiLock`, which locks several values (such as ids) at once. One hash records the
    /// holder of each locked value in a named group.
    Group,
    /// A sorted set whose members hold permits, as the redis-semaphore library stores it.
    Semaphore,
}

impl LockKind {
    /// The kind's name in `LOCK.INFO`.
    pub fn as_str(self) -> &'static str {
        match self {
            LockKind::Exclusive => "exclusive",
            LockKind::Read => "read",
            LockKind::Write => "write",
            LockKind::String => "string",
            LockKind::Group => "group",
            LockKind::Semaphore => "semaphore",
        }
    }

    /// The inverse of [`as_str`](Self::as_str).
    pub(crate) fn named(name: &[u8]) -> Option<LockKind> {
        let all = [
            LockKind::Exclusive,
            LockKind::Read,
            LockKind::Write,
            LockKind::String,
            LockKind::Group,
            LockKind::Semaphore,
        ];
        all.into_iter().find(|kind| kind.as_str().as_bytes() == name)
    }
}

/// Whether a string that was created by a set-if-absent could be a lock. A binary or JSON value with no TTL
/// is far more likely to be data.
pub(crate) fn could_be_lock(key: &[u8], value: &[u8], has_ttl: bool) -> bool {
    has_ttl || owner::as_text(value).is_some() || name::has_lock_word(key)
}

/// Whether a key's name or its holder suggests a lock. This is the only evidence when requests cannot be
/// seen, as in a scan of Redis.
pub(crate) fn resembles_lock(key: &[u8], holder: &[u8]) -> bool {
    looks_like_owner(holder) || ((1..=MAX_OWNER_BYTES).contains(&holder.len()) && name::has_lock_word(key))
}
