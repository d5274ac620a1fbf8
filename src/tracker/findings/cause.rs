//! The evidence for each mistake that the tracker can report. A [`Cause`] holds the events that show the
//! mistake, and is turned into text only when findings are listed.

use std::sync::Arc;

use smallvec::{SmallVec, smallvec};

use super::FindingKind;
use crate::tracker::actor::Actor;
use crate::tracker::clients::Client;
use crate::tracker::event_log::LoggedEvent;
use crate::tracker::text::hash_of;

/// The evidence for one report. In each variant, `acquired` is the event that began the hold.
#[derive(Clone)]
pub(in crate::tracker) enum Cause {
    /// A lease ran out. `failure` is the holder's earlier renewal that got an error, if there was one.
    LeaseExpired { acquired: LoggedEvent, failure: Option<LoggedEvent>, expired: LoggedEvent },
    /// A lease ran out, and its owner then made an `attempt` to release, renew or check the lock.
    UsedAfterExpiry {
        acquired: LoggedEvent,
        last_renewal: Option<Box<LoggedEvent>>,
        expired: LoggedEvent,
        /// The next acquisition by another owner.
        successor: Option<LoggedEvent>,
        attempt: LoggedEvent,
        /// Whether the lease was being renewed, by a watchdog or by the holder.
        was_renewing: bool,
    },
    /// A lock is still held at `at_ms`, when the findings are listed.
    StillHeld { acquired: LoggedEvent, why: HeldReason, at_ms: u64 },
    /// A hold had no lease. `since` is the event that left it without a lease.
    NoLease { acquired: LoggedEvent, since: LoggedEvent },
    /// Someone other than the holder ended a hold.
    ForeignRelease {
        acquired: LoggedEvent,
        ended: LoggedEvent,
        /// The holder's later attempt to use the lock. It shows that the holder believed that it still held
        /// the lock, and so cannot have sent the request that ended the hold.
        holder_attempt: Option<LoggedEvent>,
        /// Whether the request deleted many keys at once.
        is_bulk_delete: bool,
    },
    /// Two deletes with no check of the owner were sent for one hold, so one of them was not the holder's.
    /// The deletes are `deleted` and then `second`. `other` is the client, besides the holder, that may have
    /// sent one of them.
    DeletedTwice { acquired: LoggedEvent, deleted: LoggedEvent, second: LoggedEvent, other: Option<Actor> },
    /// A request ended a hold without checking who the owner was. The sender was probably the holder.
    UncheckedRelease { acquired: LoggedEvent, ended: LoggedEvent },
    /// Someone other than the holder set the lock's TTL.
    ForeignRenewal {
        acquired: LoggedEvent,
        renewal: LoggedEvent,
        /// Whether the TTL was set by an attempt to acquire the lock, although that attempt was refused.
        was_refused: bool,
    },
    /// An owner tried to release a lock that it did not hold. `holder` is the actual holder's acquisition.
    ReleaseWithoutHold { holder: Option<LoggedEvent>, attempt: LoggedEvent },
    /// Threads wait for each other in a cycle. There is a pair of events for each thread: its acquisition of
    /// the lock that it holds, and its wait for the next lock.
    Deadlock { event_pairs: Vec<[LoggedEvent; 2]>, at_ms: u64 },
    /// Locks were nested in conflicting orders. There is a pair of events for each thread: its acquisition of
    /// the outer lock, and its acquisition of the inner lock.
    LockOrder { event_pairs: Vec<[LoggedEvent; 2]> },
    /// A hold was `lost` because the server lost its data, and a `successor` took the lock while the first
    /// owner still relied on it.
    TwoHolders {
        acquired: LoggedEvent,
        lost: LoggedEvent,
        /// The client whose `FLUSHDB` or `FLUSHALL` removed the lock.
        flushed_by: Option<Arc<Client>>,
        successor: LoggedEvent,
        /// The first owner's later attempt to release, renew or check the lock.
        attempt: Option<LoggedEvent>,
    },
    /// An acquire of a fair lock was `refused` although the lock was free, because the `head` of the lock's
    /// queue is a waiter that has gone away.
    JammedQueue { head: Actor, refused: LoggedEvent },
    /// A semaphore has `left` of its `initial` permits. `taken` is the last event that took permits.
    LeakedPermits { taken: LoggedEvent, initial: i64, left: i64 },
    /// A hold was released after most of its fixed lease had passed: `used_ms` of `lease_ms`.
    NearExpiry { acquired: LoggedEvent, released: LoggedEvent, used_ms: u64, lease_ms: u64 },
    /// A lock was released at `released_ms` and no message was published, so a subscribed waiter kept
    /// sleeping for another `slept_ms`.
    SleptPastRelease { acquired: LoggedEvent, waiter: LoggedEvent, released_ms: u64, slept_ms: u64 },
    /// A client sent a command that leasehold does not serve.
    Unsupported { name: String, client: Arc<Client>, at_ms: u64 },
}

/// What keeps a lock held at the end of a test.
#[derive(Clone)]
pub(in crate::tracker) enum HeldReason {
    /// The holder's release got an error.
    ReleaseFailed(LoggedEvent),
    /// The holder acquired the lock (`entries`) more often than it released it (`exits`).
    Unbalanced { entries: i64, exits: i64 },
    /// The lease has the length that Redisson's watchdog uses, so it will be renewed for as long as the
    /// holder's process lives.
    Watchdog,
    /// The holder has been renewing the lease.
    Renewed,
    /// The lock has no TTL.
    NoLease,
    /// Nothing renews the lease, so it will run out.
    FixedLease,
    /// The lease is fixed, and a second acquire with the holder's own owner id (its token) was refused. That
    /// happens if a client resends an acquire whose reply was lost, so it may not know that it has the lock.
    OwnTokenRefused,
}

impl HeldReason {
    /// Whether this reason proves a mistake. The other reasons also occur in correct programs.
    pub fn is_proven(&self) -> bool {
        !matches!(self, HeldReason::FixedLease | HeldReason::NoLease | HeldReason::OwnTokenRefused)
    }
}

impl Cause {
    pub fn kind(&self) -> FindingKind {
        match self {
            Cause::LeaseExpired { .. } | Cause::UsedAfterExpiry { .. } => FindingKind::ExpiredWhileHeld,
            Cause::StillHeld { .. } => FindingKind::StillHeld,
            Cause::NoLease { .. } => FindingKind::NoTtl,
            Cause::ForeignRelease { .. } | Cause::DeletedTwice { .. } | Cause::UncheckedRelease { .. } => {
                FindingKind::ForeignRelease
            }
            Cause::ForeignRenewal { .. } => FindingKind::ForeignRenewal,
            Cause::ReleaseWithoutHold { .. } => FindingKind::ReleaseWithoutHold,
            Cause::Deadlock { .. } => FindingKind::Deadlock,
            Cause::LockOrder { .. } => FindingKind::LockOrder,
            Cause::TwoHolders { .. } => FindingKind::TwoHolders,
            Cause::JammedQueue { .. } => FindingKind::JammedQueue,
            Cause::LeakedPermits { .. } => FindingKind::LeakedPermit,
            Cause::NearExpiry { .. } => FindingKind::NearExpiry,
            Cause::SleptPastRelease { .. } => FindingKind::SleptPastRelease,
            Cause::Unsupported { .. } => FindingKind::UnsupportedCommand,
        }
    }

    /// The events behind this cause, in the order in which its text mentions them.
    pub fn events(&self) -> SmallVec<[&LoggedEvent; 4]> {
        let events = match self {
            Cause::Deadlock { event_pairs, .. } | Cause::LockOrder { event_pairs } => {
                return event_pairs.iter().flatten().collect();
            }
            Cause::LeaseExpired { acquired, failure, expired } => {
                [Some(acquired), failure.as_ref(), Some(expired), None]
            }
            Cause::UsedAfterExpiry { acquired, last_renewal, expired, successor, attempt, .. } => {
                let events = [
                    Some(acquired),
                    last_renewal.as_deref(),
                    Some(expired),
                    successor.as_ref(),
                    Some(attempt),
                ];
                return events.into_iter().flatten().collect();
            }
            Cause::TwoHolders { acquired, lost, successor, attempt, .. } => {
                [Some(acquired), Some(lost), Some(successor), attempt.as_ref()]
            }
            Cause::ForeignRelease { acquired, ended, holder_attempt, .. } => {
                [Some(acquired), Some(ended), holder_attempt.as_ref(), None]
            }
            Cause::DeletedTwice { acquired, deleted, second, .. } => {
                return smallvec![acquired, deleted, second];
            }
            Cause::NoLease { acquired, since } if since.serial == acquired.serial => {
                return smallvec![acquired];
            }
            Cause::StillHeld { acquired, why: HeldReason::ReleaseFailed(later), .. }
            | Cause::NoLease { acquired, since: later }
            | Cause::UncheckedRelease { acquired, ended: later }
            | Cause::ForeignRenewal { acquired, renewal: later, .. }
            | Cause::NearExpiry { acquired, released: later, .. }
            | Cause::SleptPastRelease { acquired, waiter: later, .. } => return smallvec![acquired, later],
            Cause::ReleaseWithoutHold { holder, attempt } => [holder.as_ref(), Some(attempt), None, None],
            Cause::StillHeld { acquired: event, .. }
            | Cause::JammedQueue { refused: event, .. }
            | Cause::LeakedPermits { taken: event, .. } => return smallvec![event],
            Cause::Unsupported { .. } => [None; 4],
        };
        events.into_iter().flatten().collect()
    }

    /// The names of the locks involved, or the name of the unsupported command.
    pub fn subjects(&self) -> SmallVec<[&[u8]; 4]> {
        match self {
            Cause::Unsupported { name, .. } => smallvec![name.as_bytes()],
            _ => self.events().into_iter().map(|event| &*event.lock.key).collect(),
        }
    }

    /// Identifies the mistake. All reports of one mistake have the same id, which does not change between
    /// listings of the findings.
    pub fn id(&self) -> u64 {
        let events = self.events();
        match self {
            Cause::Unsupported { name, .. } => hash_of(name),
            // The same faulty code runs at each use of the lock, so one report for each lock is enough.
            Cause::NoLease { acquired, .. } => hash_of(&acquired.lock),
            Cause::Deadlock { event_pairs, .. } | Cause::LockOrder { event_pairs } => {
                // A sum gives the same id whichever thread the cycle starts from.
                event_pairs.iter().map(|[held, _]| hash_of(&held.lock)).fold(0, u64::wrapping_add)
            }
            Cause::ReleaseWithoutHold { attempt, .. } => attempt.serial,
            _ => events[0].serial,
        }
    }
}
