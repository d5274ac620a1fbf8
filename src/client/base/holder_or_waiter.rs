//! Describes a client that holds a lock or waits for it, for listings and error messages.

use std::fmt;
use std::time::Duration;

/// One holder of a lock, or one waiter. Only a leasehold server reports more than `owner` and `count`.
///
/// `Display` shows the client's name, address and age. It omits `owner`, because anyone who knows the owner
/// can release some kinds of lock.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct HolderOrWaiter {
    /// The id under which the client holds or wants the lock: a hash's field or a string's value. It is empty
    /// for a client that waits for a string lock.
    pub owner: String,
    /// How many times the holder has entered the reentrant lock, or 0 for a waiter.
    pub count: u64,
    /// How long the client has held the lock, or waited for it.
    pub age: Option<Duration>,
    /// The address of the client's connection.
    pub address: Option<String>,
    /// That connection's `CLIENT SETNAME`.
    pub client_name: Option<String>,
    /// That connection's [label](crate::ClientOptions::label).
    pub label: Option<String>,
    /// The exact bytes of `owner`, which need not be UTF-8.
    pub(in crate::client) raw_owner: Vec<u8>,
}

impl HolderOrWaiter {
    pub(in crate::client) fn new(owner: &[u8], count: u64) -> HolderOrWaiter {
        let (owner, raw_owner) = (String::from_utf8_lossy(owner).into(), owner.into());
        HolderOrWaiter { owner, count, raw_owner, ..HolderOrWaiter::default() }
    }
}

impl fmt::Display for HolderOrWaiter {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        self.client_name.iter().chain(&self.label).try_for_each(|name| write!(f, "{name:?} "))?;
        let at = if self.client_name.is_some() || self.label.is_some() { "at " } else { "" };
        match &self.address {
            Some(address) => write!(f, "{at}{}", address.escape_debug())?,
            None => f.write_str("an unknown client")?,
        }
        self.age.iter().try_for_each(|age| write!(f, " for {:.1}s", age.as_secs_f64()))
    }
}

/// The end of the message of [`Error::Busy`](super::Error::Busy), which names the first holder.
pub(super) fn held_by(holders: &[HolderOrWaiter]) -> String {
    match holders {
        [] => String::new(),
        [holder] => format!("; it is held by {holder}"),
        [holder, others @ ..] => format!("; it is held by {holder}, and {} more", others.len()),
    }
}
