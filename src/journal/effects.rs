//! The format of a journal record's body, which is a list of *effects*: single changes to the data, such as
//! setting a hash's field. Each effect is a sequence of MessagePack values that starts with its code and its
//! key.
//!
//! This file has the codes and flags that the [`encoder`] and the [`decoder`] share. docs/journal.md lists
//! the values of each effect.

mod decoder;
mod encoder;
mod streams;

pub(super) use self::decoder::replay;
pub(super) use self::encoder::Encoder;
pub(crate) use self::encoder::encode_entry;
use crate::engine::store::Value;
use crate::model::Class;

/// The code of each kind of effect. The number on disk is `code + PER_DATABASE * db`, where `db` is the
/// number of the key's database. These numbers are part of the file format.
///
/// A `PUT_` effect stores a key's whole value, and replaces any value that the key had.
mod code {
    pub const PUT_STRING: u64 = 0;
    pub const PUT_HASH: u64 = 1;
    pub const PUT_SET: u64 = 2;
    pub const PUT_LIST: u64 = 3;
    pub const PUT_SORTED_SET: u64 = 4;
    pub const REMOVE: u64 = 5;
    /// Sets or removes a key's TTL.
    pub const EXPIRE: u64 = 6;
    /// Clears [`UNFENCED_FLAG`](super::UNFENCED_FLAG), because a lock's holder has been given a fencing
    /// token.
    pub const FENCE: u64 = 7;
    /// Replaces a string's contents, and keeps its TTL.
    pub const ASSIGN: u64 = 8;
    /// Overwrites part of a string.
    pub const SPLICE: u64 = 9;
    pub const HASH_SET: u64 = 10;
    pub const HASH_REMOVE: u64 = 11;
    pub const SET_ADD: u64 = 12;
    pub const SET_REMOVE: u64 = 13;
    pub const LIST_INSERT: u64 = 14;
    pub const LIST_SET: u64 = 15;
    /// Trims a list to a range.
    pub const LIST_KEEP: u64 = 16;
    pub const LIST_REMOVE: u64 = 17;
    pub const SORTED_SET_ADD: u64 = 18;
    pub const SORTED_SET_REMOVE: u64 = 19;
    /// Empties a database.
    pub const FLUSH: u64 = 20;
    /// Raises the number that every later fencing token must exceed.
    pub const TOKEN_FLOOR: u64 = 21;
    pub const PUT_STREAM: u64 = 22;
    pub const CHANGE_STREAM: u64 = 23;
    /// Swaps two databases.
    pub const SWAP: u64 = 24;
    /// Records who took a lock, and when.
    pub const ACQUIRED: u64 = 26;
    /// This is not a code. It is the multiplier of the database's number, and every code is less than it.
    pub const PER_DATABASE: u64 = 32;
}

/// The bit in a stored key's flags that means "no fencing token". It is set for every key except a lock taken
/// with `LOCK.ACQUIRE` whose holder has the latest fencing token.
const UNFENCED_FLAG: u64 = 2;

/// The bit in a stored key's flags that gives its class: a lock, a candidate that may be a lock, or data.
/// Version 1 of the file format had only the candidate's bit.
const fn class_flag(class: Class) -> u64 {
    match class {
        Class::Candidate => 1,
        Class::Lock => 4,
        Class::Data => 8,
    }
}

/// The class that `flags` gives, or the class that `value` implies if no class bit is set.
fn class_of(flags: u64, value: &Value) -> Class {
    let flagged = [Class::Candidate, Class::Lock, Class::Data]
        .into_iter()
        .find(|&class| flags & class_flag(class) != 0);
    flagged.unwrap_or_else(|| match value {
        // Version 1 of the file format had no flag for a lock taken with `LOCK.ACQUIRE`. Such a lock is a
        // hash with one field, whose value is 1.
        Value::Hash(hash) if hash.only_field().is_some() && hash.nth(0).1 == b"1" => Class::Lock,
        _ => Class::Data,
    })
}
