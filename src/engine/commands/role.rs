//! Classifies commands by what they do to a key that is used as a lock. Lock tracking, fault injection and
//! the memory limit check a command's [`Role`] instead of matching its name.

/// The part that a command can play in taking, checking or releasing a lock.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Role {
    /// Any command that fits no other variant.
    Other,
    /// Checks whether keys exist, as `EXISTS` does.
    Exists,
    /// Reads a key's TTL, as `PTTL` does.
    ReadsTtl,
    /// Reads the values of strings, as `GET` does.
    ReadsValue,
    /// Reads or changes a hash field or sorted-set member, which is the argument that follows the key.
    /// Examples are `HEXISTS` and `ZREM`.
    Field,
    /// `SET`, which may be conditional, depending on its options.
    Set,
    /// Writes a string only if the key is absent, as `SETNX` does.
    SetIfAbsent,
    /// Sets or clears a key's TTL, as `PEXPIRE` does.
    SetsTtl,
    /// Deletes keys, as `DEL` does.
    Deletes,
    /// `LOCK.ACQUIRE`
    Acquire,
    /// `LOCK.RELEASE`
    Release,
    /// `LOCK.RENEW`
    Renew,
    /// Subscribes to the channels that the request names.
    Subscribes,
    /// Publishes a message.
    Publishes,
}
