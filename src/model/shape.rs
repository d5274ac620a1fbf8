//! Recognises the layouts in which libraries store a lock in a hash or a sorted set, and reads the holders
//! from them.
//!
//! Redisson's lock is a hash from each owner to its re-entry count, with a `mode` field if it is a read-write
//! lock. Symfony's lock and the semaphore of the redis-semaphore library are sorted sets whose members are
//! the owners.

use super::{Class, LockKind};
use crate::layout;

/// The member that Symfony's lock adds to its sorted set when the holder is a writer.
pub(crate) const WRITE_MEMBER: &[u8] = b"__write__";

/// Only this many fields are examined, so that a large hash costs no more to classify than a small one.
const MAX_FIELDS_EXAMINED: usize = 4;

/// A hash's field and its value.
type Field<'a> = (&'a [u8], &'a [u8]);

/// Each holder of a lock, with its re-entry count.
pub(crate) type Holders<'a> = Vec<(&'a [u8], i64)>;

/// Classifies a hash by its layout alone. `mode` is the value of its [`layout::MODE_FIELD`].
///
/// A count of 0 is accepted, since a release script decrements the count before it deletes the key.
pub(crate) fn class_of_hash<'a>(mode: Option<&[u8]>, fields: impl Iterator<Item = Field<'a>>) -> Class {
    let (mut owner_count, mut all_values_are_counts, mut all_fields_are_redisson_owners) = (0, true, true);
    for (field, value) in fields.take(MAX_FIELDS_EXAMINED).filter(|(field, _)| *field != layout::MODE_FIELD) {
        // Only Redisson's `FasterMultiLock` has fields with these suffixes.
        if [&b":lock_count"[..], b":expire_time"]
            .iter()
            .any(|suffix| multi_lock_owner(field, suffix).is_some())
        {
            return Class::Lock;
        }
        owner_count += 1;
        all_values_are_counts &= parse_count(value).is_some();
        all_fields_are_redisson_owners &= layout::client_of_owner(field).is_some();
    }
    match mode {
        _ if !all_values_are_counts || owner_count == 0 => Class::Data,
        None if owner_count == 1 && all_fields_are_redisson_owners => Class::Lock,
        Some(b"read" | b"write") if all_fields_are_redisson_owners => Class::Lock,
        Some(b"read" | b"write") => Class::Candidate,
        _ => Class::Data,
    }
}

/// Reads a hash as a lock, and returns its kind and its holders. Returns `None` if the hash cannot be a lock.
pub(crate) fn hash_holders<'a>(fields: impl Iterator<Item = Field<'a>>) -> Option<(LockKind, Holders<'a>)> {
    let (mut kind, mut holders, mut multi_lock_holders, mut has_other_fields) =
        (LockKind::Exclusive, vec![], vec![], false);
    for (field, value) in fields {
        match (value, parse_count(value), multi_lock_owner(field, b":lock_count")) {
            (b"read" | b"write", ..) if field == layout::MODE_FIELD => kind = LockKind::named(value)?,
            (_, Some(count @ 1..), Some(owner)) => multi_lock_holders.push((owner, count)),
            (_, Some(count @ 1..), None) => holders.push((field, count)),
            _ => has_other_fields = true,
        }
    }
    if multi_lock_holders.is_empty() {
        return (!has_other_fields && !holders.is_empty()).then_some((kind, holders));
    }
    // Redisson's `FasterMultiLock` locks several items, such as ids, and records them all in one hash. An
    // owner has a separate count for each item that it has locked, so it may appear more than once.
    Some((LockKind::Group, deduplicate(multi_lock_holders)))
}

/// Removes duplicate owners, and keeps each owner's highest count.
fn deduplicate(mut holders: Holders) -> Holders {
    holders.sort_by_key(|&(owner, count)| (owner, -count));
    holders.dedup_by_key(|&mut (owner, _)| owner);
    holders
}

/// The kind of lock that a sorted set is, if its first two members match a library's layout.
///
/// Only exact layouts count, because a rate limiter's sorted set looks much like a lock's: both have random
/// members whose scores are times.
pub(crate) fn kind_of_sorted_set<'a>(
    key: &[u8],
    members: impl Iterator<Item = &'a [u8]>,
) -> Option<LockKind> {
    let mut members = members.take(2).peekable();
    let first = *members.peek()?;
    // Symfony's owners are 32 random bytes in Base64, which makes 44 characters with the padding. Without
    // `WRITE_MEMBER`, such owners are readers.
    let is_symfony_owner = first.len() == 44 && first.ends_with(b"=") && super::looks_like_owner(first);
    match () {
        () if members.any(|member| member == WRITE_MEMBER) => Some(LockKind::Exclusive),
        () if is_symfony_owner => Some(LockKind::Read),
        () => {
            (key.starts_with(b"semaphore:") && super::looks_like_owner(first)).then_some(LockKind::Semaphore)
        }
    }
}

/// The holders among the members of a sorted set that is a lock.
pub(crate) fn sorted_set_holders<'a>(members: impl Iterator<Item = &'a [u8]>) -> Holders<'a> {
    // An owner with several of a semaphore's permits has one member for each: `owner_0`, `owner_1` and so on.
    let owner = |member: &'a [u8]| match member.iter().rposition(|byte| !byte.is_ascii_digit()) {
        Some(at) if member[at] == b'_' && at + 1 < member.len() => &member[..at],
        _ => member,
    };
    deduplicate(members.filter(|&member| member != WRITE_MEMBER).map(|member| (owner(member), 1)).collect())
}

/// Classifies a hash that a client has found with `SCAN`. Returns its kind, holders and class, or `None` if
/// it is plain data.
pub(crate) fn classify_scanned_hash<'a>(
    key: &[u8],
    fields: impl Iterator<Item = Field<'a>> + Clone,
) -> Option<(LockKind, Holders<'a>, Class)> {
    let (kind, holders) = hash_holders(fields.clone())?;
    let mode = matches!(kind, LockKind::Read | LockKind::Write).then(|| kind.as_str().as_bytes());
    let class = match (class_of_hash(mode, fields), &holders[..]) {
        (Class::Data, [(holder, _)]) if super::resembles_lock(key, holder) => Class::Candidate,
        (Class::Data, _) => return None,
        (class, _) => class,
    };
    Some((kind, holders, class))
}

/// Parses a hash field's value as a re-entry count.
fn parse_count(value: &[u8]) -> Option<i64> {
    match value {
        [digit @ b'0'..=b'9'] => Some(i64::from(digit - b'0')),
        _ => str::from_utf8(value).ok()?.parse().ok().filter(|&count| count >= 0),
    }
}

/// Returns the owner in a field of Redisson's `FasterMultiLock`. Such a field is `digest:owner` followed by
/// `suffix`, where `digest` identifies the locked item.
fn multi_lock_owner<'a>(field: &'a [u8], suffix: &[u8]) -> Option<&'a [u8]> {
    let owner = field.strip_suffix(suffix)?.splitn(2, |&byte| byte == b':').nth(1)?;
    layout::client_of_owner(owner).map(|_| owner)
}
