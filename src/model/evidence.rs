//! The rules by which a *candidate*, which is a key that may be a lock (such as one created by `SET NX`), is
//! confirmed as a lock.
//!
//! A candidate is confirmed when a request treats it as a lock, for example by checking that its value is
//! the expected owner and then deleting it. The other candidates in its *family*, whose names differ from its
//! name only in ids, then count as locks too.

use std::hash::{BuildHasher, Hasher};

use foldhash::fast::FixedState;
use hashbrown::HashSet;

use super::{looks_like_owner, resembles_lock};

/// The maximum number of families that are remembered. If the ids in key names are not recognised as ids,
/// each name is a new family, so without a limit they would fill the memory.
const MAX_FAMILIES: usize = 10_000;

/// Shorter runs of hexadecimal letters, such as `db` and `add`, are taken to be words and not ids.
const MIN_HEX_ID_CHARS: usize = 4;

/// What a request did with a candidate.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Treatment {
    /// The request deleted the key.
    Released,
    /// The request replaced the key's TTL.
    Renewed,
    /// The request changed nothing.
    Checked,
}

/// Whether what a request did with a candidate shows that the candidate is a lock. `holder` is the key's
/// value, and `value_was_compared` is true if the request read the key and had that value among its
/// arguments.
///
/// [`looks_like_owner`] judges by the value alone, while [`resembles_lock`] also accepts a key whose name
/// suggests a lock.
pub(crate) fn proves_lock(key: &[u8], holder: &[u8], treatment: Treatment, value_was_compared: bool) -> bool {
    // For a renewal, a match with a plain number is not enough, because a counter's value is often equal to
    // an argument by chance.
    let is_number = || holder.iter().all(u8::is_ascii_digit);
    match treatment {
        Treatment::Released => value_was_compared || resembles_lock(key, holder),
        Treatment::Renewed => (value_was_compared && !is_number()) || resembles_lock(key, holder),
        Treatment::Checked => value_was_compared && looks_like_owner(holder),
    }
}

/// The families of names in which a candidate has turned out to be a lock. Two names are in the same
/// family if they differ only in ids, as `order:1` and `order:27` do. Each family is stored as the hash
/// that [`family`] returns.
#[derive(Clone, Default)]
pub(crate) struct Families(HashSet<u64>);

impl Families {
    pub fn insert(&mut self, key: &[u8]) {
        if self.0.len() == MAX_FAMILIES {
            // A family that is still in use is added again when one of its locks is next released.
            self.0.clear();
        }
        self.0.insert(family(key));
    }

    #[inline]
    pub fn contains(&self, key: &[u8]) -> bool {
        !self.0.is_empty() && self.0.contains(&family(key))
    }
}

/// Returns a hash that identifies a name's family. Only the name's words are hashed, and not its ids, which
/// are numbers and random strings. A name that consists only of ids is a family of its own.
pub(crate) fn family(key: &[u8]) -> u64 {
    let (mut hasher, mut has_words) = (FixedState::default().build_hasher(), false);
    let mut follows_id = false;
    for part in key.split(|byte| byte.is_ascii() && !byte.is_ascii_alphanumeric()) {
        // A part such as `job7` is a word and a number. The whole part counts as an id if it is empty,
        // starts with a digit, is hexadecimal, or has letters after its digits.
        let (word, number) = part.split_at(part.iter().position(u8::is_ascii_digit).unwrap_or(part.len()));
        let is_hex = || part.len() >= MIN_HEX_ID_CHARS && part.iter().all(u8::is_ascii_hexdigit);
        let is_id = word.is_empty() || is_hex() || !number.iter().all(u8::is_ascii_digit);
        if !is_id {
            hasher.write(word);
            has_words = true;
        }
        // One byte after each part records whether the part has an id, so that `job7` differs from `job`.
        // Adjacent ids, such as the parts of a UUID, count as one.
        if !(is_id && follows_id) {
            hasher.write_u8(u8::from(is_id || !number.is_empty()));
        }
        follows_id = is_id;
    }
    if !has_words {
        hasher.write(key);
    }
    hasher.finish()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_that_differ_only_in_ids_are_one_family() {
        for (one, other, is_same_family) in [
            ("order:1", "order:27", true),
            ("job7:lock", "job12:lock", true),
            ("order:63c8af9e-abcd-4c07-9d1e-7f3a20b6c4d8", "order:5", true),
            ("order:1", "seen:1", false),
            ("order:1", "order:1:lock", false),
            ("order:1", "order", false),
            ("app:job1", "app:cache1", false),
            ("1", "2", false),
        ] {
            let hashes_match = family(one.as_bytes()) == family(other.as_bytes());
            assert_eq!(hashes_match, is_same_family, "{one} and {other}");
        }
    }
}
