//! The limit on the memory that all connections together use: input that cannot run yet, output that the
//! client has not read, and session state such as subscriptions.
//!
//! Each connection has a small *allowance* that is never counted, and that is enough for taking locks. Memory
//! beyond the allowance comes from a shared *pool*. A connection that grows while the pool is used up is
//! closed. Connections that have not given the password have a separate pool, so they cannot take memory from
//! the others.

use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

const ALLOWANCE_BYTES: usize = 128 << 10;
const UNAUTHENTICATED_ALLOWANCE_BYTES: usize = 4 << 10;
const UNAUTHENTICATED_POOL_BYTES: usize = 16 << 20;
/// The most memory that one connection may use before it authenticates. Redis accepts no request this large
/// from an unauthenticated client.
const MAX_UNAUTHENTICATED_BYTES: usize = 256 << 10;

/// The most unused capacity of one buffer that is counted. A buffer doubles as it grows, but its unused part
/// has never been written, and so takes no physical memory. If all of that part were counted, one reply of
/// the largest size would fill the pool.
const MAX_COUNTED_SPARE_BYTES: usize = 32 << 20;

/// How many bytes a buffer counts against the budget: its length, plus its unused capacity up to that length
/// or [`MAX_COUNTED_SPARE_BYTES`], whichever is less.
#[inline]
pub(crate) fn buffer_bytes(buffer: &Vec<u8>) -> usize {
    buffer.capacity().min(buffer.len() + buffer.len().min(MAX_COUNTED_SPARE_BYTES))
}

struct Pool {
    used_bytes: AtomicUsize,
    max_bytes: usize,
}

/// The pool for connections that have not given the password, and the pool for those that have.
#[derive(Clone)]
pub(super) struct Budget(Arc<[Pool; 2]>);

impl Budget {
    pub fn new(max_bytes: usize) -> Budget {
        let pool = |max_bytes| Pool { used_bytes: AtomicUsize::new(0), max_bytes };
        Budget(Arc::new([pool(UNAUTHENTICATED_POOL_BYTES), pool(max_bytes)]))
    }

    /// The most memory that one connection could use, if it had the whole pool.
    pub fn max_held_bytes(&self) -> usize {
        let is_authenticated = true;
        self.pool(is_authenticated).max_bytes.saturating_add(ALLOWANCE_BYTES)
    }

    /// An empty share, for a new connection.
    pub fn share(&self) -> Share {
        Share { budget: self.clone(), is_authenticated: false, bytes: 0 }
    }

    fn pool(&self, is_authenticated: bool) -> &Pool {
        &self.0[usize::from(is_authenticated)]
    }
}

/// The bytes that one connection has taken from a pool. Dropping the share returns them.
pub(super) struct Share {
    budget: Budget,
    /// Which of the two pools `bytes` were taken from.
    is_authenticated: bool,
    bytes: usize,
}

impl Share {
    /// Sets how much memory the connection uses now. Returns false if the connection must be closed for using
    /// that much.
    #[inline]
    pub fn update(&mut self, is_authenticated: bool, held_bytes: usize) -> bool {
        let allowance = if is_authenticated { ALLOWANCE_BYTES } else { UNAUTHENTICATED_ALLOWANCE_BYTES };
        let bytes = held_bytes.saturating_sub(allowance);
        if bytes == 0 && self.bytes == 0 {
            return true;
        }
        let has_grown = bytes > self.bytes;
        self.budget.pool(self.is_authenticated).used_bytes.fetch_sub(self.bytes, Relaxed);
        (self.is_authenticated, self.bytes) = (is_authenticated, bytes);
        let pool = self.budget.pool(is_authenticated);
        let used_bytes = pool.used_bytes.fetch_add(bytes, Relaxed) + bytes;
        let overfills_pool = has_grown && used_bytes > pool.max_bytes;
        !overfills_pool && (is_authenticated || held_bytes <= MAX_UNAUTHENTICATED_BYTES)
    }

    /// Returns all of the connection's bytes to their pool.
    pub fn release(&mut self) {
        self.update(self.is_authenticated, 0);
    }
}

impl Drop for Share {
    fn drop(&mut self) {
        self.release();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const AUTHENTICATED: bool = true;
    const UNAUTHENTICATED: bool = false;

    #[test]
    fn a_used_up_pool_stops_only_connections_that_grow_past_their_allowance() {
        let budget = Budget::new(2 << 30);
        let [mut first, mut second, mut third, mut unauthenticated] = [(); 4].map(|()| budget.share());
        // The first two connections all but fill the pool. 100 KiB is within the third one's allowance, and
        // 1 MiB is not.
        assert!(first.update(AUTHENTICATED, 1 << 30) && second.update(AUTHENTICATED, 1 << 30));
        assert!(third.update(AUTHENTICATED, 100 << 10));
        assert!(unauthenticated.update(UNAUTHENTICATED, 100 << 10));
        assert!(!third.update(AUTHENTICATED, 1 << 20));
        assert!(first.update(AUTHENTICATED, 1 << 30));
        drop(first);
        assert!(third.update(AUTHENTICATED, 1 << 29));
    }

    #[test]
    fn connections_without_the_password_share_a_small_pool_that_others_do_not_need() {
        let budget = Budget::new(2 << 30);
        let mut shares: Vec<_> = (0..1000).map(|_| budget.share()).collect();
        // Each connection takes 1/128 of the pool, so the first 128 fit.
        let held_bytes = UNAUTHENTICATED_ALLOWANCE_BYTES + UNAUTHENTICATED_POOL_BYTES / 128;
        let first_refused = shares.iter_mut().position(|share| !share.update(UNAUTHENTICATED, held_bytes));
        assert_eq!(first_refused, Some(128));
        assert!(budget.share().update(UNAUTHENTICATED, 200));
        assert!(budget.share().update(AUTHENTICATED, 1 << 30));
    }
}
