//! Counting locks as they come and go, so that `INFO` need not look at any key.
//!
//! A key is judged when it is stored or given a TTL, which is the last step of taking any lock.

use super::{Entry, Value};
use crate::layout;
use crate::resp::number;

/// Enough to tell owners and their counts from other data.
const FIELDS_JUDGED: usize = 4;

impl Entry {
    /// What `LOCK.LIST` asks, in O(1).
    #[inline]
    pub(super) fn looks_like_lock(&self) -> bool {
        match &self.value {
            Value::String(_) => self.claimed,
            Value::Hash(hash) if self.has_ttl() => {
                self.counted || hash.iter().take(FIELDS_JUDGED).all(is_part_of_lock)
            }
            _ => false,
        }
    }
}

#[inline]
fn is_part_of_lock((field, value): (&[u8], &[u8])) -> bool {
    match value {
        b"read" | b"write" => field == layout::MODE_FIELD,
        count => count == b"1" || number::parse_integer(count) > Some(0),
    }
}
