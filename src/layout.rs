//! The key, field and channel names of each lock kind, as Redisson spells them.

use smallvec::SmallVec;

/// A derived name. Ordinary ones need no allocation.
pub(crate) type Name = SmallVec<[u8; 96]>;

/// What a release publishes to wake one waiter in each subscribed client.
pub(crate) const WAKE_ONE: &[u8] = b"0";

/// The channel on which an exclusive lock's release is published.
pub(crate) fn lock_channel(name: &[u8]) -> Name {
    tagged("redisson_lock__channel:", name, "")
}

/// The counter that issues a lock's fencing tokens.
pub(crate) fn token_key(name: &[u8]) -> Name {
    tagged("redisson_lock_token:", name, "")
}

/// Wraps `name` in a hash tag, unless it has one, so that derived keys share its cluster slot.
fn tagged(prefix: &str, name: &[u8], suffix: &str) -> Name {
    let (open, close): (&[u8], &[u8]) = if name.contains(&b'{') { (b"", b"") } else { (b"{", b"}") };
    let mut derived = Name::new();
    for part in [prefix.as_bytes(), open, name, close, suffix.as_bytes()] {
        derived.extend_from_slice(part);
    }
    derived
}
