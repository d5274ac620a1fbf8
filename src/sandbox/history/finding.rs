//! What the sandbox finds suspicious.

use std::fmt;
use std::time::Duration;

/// The kinds of [`Finding`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[non_exhaustive]
pub enum FindingKind {
    /// A lease ran out while its holder was still connected.
    ExpiredWhileHeld,
    /// A lock was deleted or overwritten by someone who did not hold it.
    ForeignRelease,
    /// A lock has no TTL, or was held from start to end without one.
    NoTtl,
    /// A lock is held now, which matters once the test is over.
    StillHeld,
    /// A subscribed waiter got no message of a release, and slept on for more than 1.5 seconds.
    SleptPastRelease,
    /// A client or a script sent a command that leasehold does not serve.
    UnsupportedCommand,
}

impl FindingKind {
    /// Its name in `SANDBOX.FINDINGS`, such as `no-ttl`.
    pub fn name(self) -> &'static str {
        match self {
            FindingKind::ExpiredWhileHeld => "expired-while-held",
            FindingKind::ForeignRelease => "foreign-release",
            FindingKind::NoTtl => "no-ttl",
            FindingKind::StillHeld => "still-held",
            FindingKind::SleptPastRelease => "slept-past-release",
            FindingKind::UnsupportedCommand => "unsupported-command",
        }
    }
}

/// Something in the history that is probably a mistake. It displays as its kind and a sentence.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
#[non_exhaustive]
pub struct Finding {
    /// When, as in [`LockEvent::at`](super::LockEvent::at).
    pub at: Duration,
    /// What is wrong.
    pub kind: FindingKind,
    /// The lock's database.
    pub db: usize,
    /// The lock's name, if it is about a lock.
    pub key: Option<String>,
    /// A sentence with the key, the clients and the times.
    pub text: String,
}

impl fmt::Display for Finding {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{}: {}", self.kind.name(), self.text)
    }
}

/// The sentence, so that a failed `assert_eq!(sandbox.findings(), [])` explains itself.
impl fmt::Debug for Finding {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}
