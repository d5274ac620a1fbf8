//! The public types of a finding.

use std::fmt;
use std::time::Duration;

use crate::tracker::LockEvent;

/// Declares [`FindingKind`] from a list of variants, each with its name in replies.
macro_rules! kinds {
    ($($(#[$doc:meta])+ $kind:ident $name:literal,)+) => {
        /// The kinds of [`Finding`].
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
        #[non_exhaustive]
        pub enum FindingKind { $($(#[$doc])+ $kind,)+ }

        impl FindingKind {
            pub(crate) const ALL: &[FindingKind] = &[$(FindingKind::$kind),+];

            /// The kind's name in `SANDBOX.FINDINGS`, such as `no-ttl`.
            pub fn name(self) -> &'static str {
                match self { $(FindingKind::$kind => $name,)+ }
            }
        }
    };
}

impl FindingKind {
    /// Parses a kind's name, in any letter case. The error lists the valid names.
    pub(crate) fn named(name: &[u8]) -> Result<FindingKind, String> {
        let kinds = || FindingKind::ALL.iter().copied();
        let kind = kinds().find(|kind| name.eq_ignore_ascii_case(kind.name().as_bytes()));
        kind.ok_or_else(|| {
            format!("the kinds are {}", kinds().map(FindingKind::name).collect::<Vec<_>>().join(", "))
        })
    }
}

kinds! {
    /// A lease ran out while its owner still relied on the lock.
    ExpiredWhileHeld "expired-while-held",
    /// A lock was deleted or overwritten by someone who did not hold it.
    ForeignRelease "foreign-release",
    /// A lock was held without a TTL, even if only briefly.
    NoTtl "no-ttl",
    /// A lock has not been released. This is a mistake only once the test is over.
    StillHeld "still-held",
    /// A subscribed waiter was not notified of a release, and kept sleeping for more than 1.5 seconds.
    SleptPastRelease "slept-past-release",
    /// A client or a script sent a command that leasehold does not serve.
    UnsupportedCommand "unsupported-command",
    /// A lock was renewed by someone who did not hold it.
    ForeignRenewal "foreign-renewal",
    /// An owner tried to release a lock that it did not hold.
    ReleaseWithoutHold "release-without-hold",
    /// Owners waited for each other in a cycle.
    Deadlock "deadlock",
    /// The same locks were taken in opposite orders.
    LockOrder "lock-order",
    /// The server lost its data, and a second owner got the lock while the first owner still relied on it.
    TwoHolders "two-holders",
    /// A request for a free fair lock was refused, because the first waiter in the lock's queue has gone.
    JammedQueue "jammed-queue",
    /// A semaphore has fewer permits than it began with. This is only ever a hint.
    LeakedPermit "leaked-permit",
    /// A hold lasted for more than 80% of a lease that is not renewed. This is only ever a hint.
    NearExpiry "near-expiry",
}

/// How sure a [`Finding`] is.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Severity {
    /// The traffic proves the mistake, so it should fail a build.
    Finding,
    /// The traffic only suggests a mistake. Correct programs get some hints.
    Hint,
}

impl Severity {
    /// The severity's name in `SANDBOX.FINDINGS`: `finding` or `hint`.
    pub fn name(self) -> &'static str {
        match self {
            Severity::Finding => "finding",
            Severity::Hint => "hint",
        }
    }

    /// Returns `Finding` if the mistake is proven, and otherwise `Hint`.
    pub(in crate::tracker) fn finding_if(is_proven: bool) -> Severity {
        if is_proven { Severity::Finding } else { Severity::Hint }
    }
}

/// A mistake in the use of locks, or a hint of one. It displays as its kind, its text and its remedy.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
#[non_exhaustive]
pub struct Finding {
    /// When the mistake happened, on the same clock as [`LockEvent::at`].
    pub at: Duration,
    /// What is wrong.
    pub kind: FindingKind,
    /// Whether the mistake is proven.
    pub severity: Severity,
    /// The database of the first lock involved.
    pub db: usize,
    /// The name of the first lock involved, if the finding is about a lock.
    pub key: Option<String>,
    /// A description of what happened, who was involved, and when.
    pub text: String,
    /// One sentence on how to fix the mistake.
    pub remedy: &'static str,
    /// The names of all the locks involved.
    pub locks: Vec<String>,
    /// The owners involved.
    pub owners: Vec<String>,
    /// The events that show the mistake. A `Deadlock` or `LockOrder` finding has two events for each thread:
    /// its acquisition of one lock, and then its wait for the next lock or its acquisition of that lock.
    pub events: Vec<LockEvent>,
    /// An id that distinguishes this finding from others of its kind, and is the same each time that findings
    /// are listed.
    pub(crate) id: u64,
}

impl fmt::Display for Finding {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let suffix = if self.severity == Severity::Hint { " (hint)" } else { "" };
        write!(f, "{}{suffix}: {} {}", self.kind.name(), self.text, self.remedy)
    }
}

/// Prints the same text as `Display`, so that a failed `assert_eq!(sandbox.findings(), [])` is readable.
impl fmt::Debug for Finding {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}
