//! The memory that connections hold between them: input that cannot run yet, output that is not being
//! read, and what their sessions keep.
//!
//! Each connection has an allowance, which is all that locking needs and is never counted. What it
//! holds beyond that comes from a pool, and one that grows while the pool is empty is closed. Those that
//! have not given the password have a pool of their own, so they can take nothing from the others.

use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

struct Terms {
    allowance_bytes: usize,
    pool_bytes: usize,
}

/// Before the password, and after it.
const TERMS: [Terms; 2] = [
    Terms { allowance_bytes: 4 << 10, pool_bytes: 16 << 20 },
    Terms { allowance_bytes: 128 << 10, pool_bytes: 2 << 30 },
];

/// Above the largest request that Redis reads before the password.
const MAX_UNAUTHENTICATED_BYTES: usize = 256 << 10;

#[derive(Default)]
pub(super) struct Budget([AtomicUsize; 2]);

/// What one connection has drawn.
#[derive(Default)]
pub(super) struct Share {
    pool: usize,
    bytes: usize,
}

impl Budget {
    /// Notes what a connection holds now. Returns false if it may not.
    #[inline]
    pub fn update(&self, share: &mut Share, authenticated: bool, held_bytes: usize) -> bool {
        let pool = usize::from(authenticated);
        let bytes = held_bytes.saturating_sub(TERMS[pool].allowance_bytes);
        if bytes == 0 && share.bytes == 0 {
            return true;
        }
        let before = std::mem::replace(share, Share { pool, bytes });
        self.0[before.pool].fetch_sub(before.bytes, Relaxed);
        let total = self.0[pool].fetch_add(bytes, Relaxed) + bytes;
        (total <= TERMS[pool].pool_bytes || bytes <= before.bytes)
            && (authenticated || held_bytes <= MAX_UNAUTHENTICATED_BYTES)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_empty_pool_stops_only_those_that_grow_past_their_allowance() {
        let budget = Budget::default();
        let [mut first, mut second, mut third, mut stranger] = Default::default();
        assert!(budget.update(&mut first, true, 1 << 30) && budget.update(&mut second, true, 1 << 30));
        assert!(budget.update(&mut third, true, 100 << 10));
        assert!(budget.update(&mut stranger, false, 100 << 10));
        assert!(!budget.update(&mut third, true, 1 << 20));
        assert!(budget.update(&mut first, true, 1 << 30));
        assert!(budget.update(&mut first, true, 0) && budget.update(&mut third, true, 1 << 29));
    }

    #[test]
    fn strangers_share_a_small_pool_that_members_do_not_need() {
        let budget = Budget::default();
        let admitted = (0..1000).take_while(|_| budget.update(&mut Share::default(), false, 132 << 10));
        assert_eq!(admitted.count(), 128);
        assert!(budget.update(&mut Share::default(), false, 200));
        assert!(budget.update(&mut Share::default(), true, 1 << 30));
    }
}
