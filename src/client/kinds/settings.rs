//! The settings of one lock: its kind, name, lease and limits. A lease's *term* is its length.

use std::fmt;
use std::time::Duration;

use super::definitions::{Grant, KindDefinition};
use crate::client::base::{Error, Lease, Loss, check_lease_length};
use crate::layout::Name;

/// The most permits that one acquisition may take from a semaphore whose permits have leases. Each such
/// permit is a sorted-set member on the server.
const MAX_PERMITS: u32 = 10_000;

#[derive(Clone)]
pub(in crate::client) struct LockSettings {
    pub kind: &'static KindDefinition,
    pub name: String,
    pub lease: Lease,
    /// The longest lease that the client relies on, even if the server granted a longer one. It is
    /// `Duration::MAX` except for a read lock, whose lease a Redisson reader's renewal can shorten.
    pub max_trusted_term: Duration,
    /// The lock stays taken for this long after the grant, even if it is released sooner.
    pub hold_at_least: Duration,
    /// The lease is never renewed beyond this long after the grant.
    pub hold_at_most: Duration,
    /// Whether each grant gets a fencing token.
    pub fenced: bool,
    /// Whether `fenced` may be set. Fencing tokens need a lock that has one holder at a time, and a single
    /// counter to draw the tokens from, which a Redlock does not have.
    pub fenceable: bool,
    /// How many permits to take, if this is a semaphore.
    pub permits: Option<u32>,
}

impl LockSettings {
    pub fn new(kind: &'static KindDefinition, name: String) -> LockSettings {
        LockSettings {
            kind,
            name,
            lease: Lease::default(),
            max_trusted_term: Duration::MAX,
            hold_at_least: Duration::ZERO,
            hold_at_most: Duration::MAX,
            fenced: false,
            // The write lock is exclusive but has no fencing tokens. The suffix test rules it out, because
            // it is the only kind that appends a suffix (`:write`) to its owners.
            fenceable: kind.is_exclusive && kind.owner_suffix.is_empty(),
            permits: None,
        }
    }

    pub fn key(&self) -> &[u8] {
        self.name.as_bytes()
    }

    /// The channel on which the lock's releases are published, if its kind has one.
    pub fn channel(&self) -> Option<Name> {
        self.kind.channel.map(|channel| channel(self.key()))
    }

    /// The term that an acquire asks for. It is at least `hold_at_least`, so that the lock stays taken for
    /// that long even if its holder crashes.
    pub fn initial_term(&self) -> Duration {
        self.lease.term.max(self.hold_at_least).min(self.hold_at_most)
    }

    /// The time between renewals: a third of the part of the lease that can be relied on.
    pub fn renewal_period(&self) -> Duration {
        self.lease.term.min(self.hold_at_most).min(self.max_trusted_term) / 3
    }

    /// Rejects settings that are out of range or contradict each other.
    pub fn check(&self) -> Result<(), Error> {
        match self.permits {
            _ if self.name.is_empty() => Err(Error::EmptyName),
            _ if self.fenced && !self.fenceable => Err(Error::Misuse(
                "a read-write lock, leased permit or Redlock has no fencing token; \
                 fence an exclusive lock on one server",
            )),
            _ if self.hold_at_least > self.hold_at_most => {
                Err(Error::Misuse("a lock cannot be held at least for longer than it is held at most"))
            }
            Some(0) => Err(Error::Misuse("take at least one permit")),
            Some(count) if count > MAX_PERMITS && self.kind.grant == Grant::Lease => {
                Err(Error::Misuse("take at most 10,000 leased permits at once"))
            }
            _ => check_lease_length(self.lease.term)
                .and(check_lease_length(self.initial_term().min(self.max_trusted_term))),
        }
    }

    pub fn busy_error(&self) -> Error {
        Error::Busy { name: self.name.clone(), holders: Vec::new() }
    }

    pub fn lost_error(&self, cause: Loss) -> Error {
        Error::Lost { name: self.name.clone(), cause }
    }
}

impl fmt::Debug for LockSettings {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{} {:?}", self.kind.display_name, self.name)
    }
}
