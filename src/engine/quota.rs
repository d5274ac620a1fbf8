//! The limit on the memory that one session's subscriptions, watched keys and waits may use.
//!
//! These are stored outside the keyspace, so the limit on data does not cover them.

use super::Session;
use crate::resp::{Error, Outcome};

const MAX_QUOTA_BYTES: usize = 256 << 20;
/// An estimate of the memory for one subscription, watched key or wait, not counting the two copies of its
/// name.
const ITEM_BYTES: usize = 192;

/// The bytes that one subscription, watched key or wait with this name counts against the quota.
#[inline]
pub(super) fn cost(name: &[u8]) -> usize {
    ITEM_BYTES + 2 * name.len()
}

impl Session {
    /// Fails unless the session's quota has room for all of `names`.
    pub(super) fn check_quota<'a>(&self, names: impl Iterator<Item = &'a [u8]>) -> Outcome {
        if self.used_quota_bytes + names.map(cost).sum::<usize>() > MAX_QUOTA_BYTES {
            return Err(Error::new(
                "ERR this connection's subscriptions, watched keys and waits are at the limit of 256 MiB",
            ));
        }
        Ok(())
    }
}
