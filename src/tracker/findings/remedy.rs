//! The advice that a finding gives: one sentence for each [`Cause`] on how to fix the mistake.

use super::{Cause, HeldReason, Severity};
use crate::model;
use crate::tracker::EventKind;
use crate::tracker::event_log::LoggedEvent;

pub(crate) const RELEASE_ON_EVERY_PATH: &str = "Release the lock on every path, as in a finally block.";

/// If a renewal asks for a lease this many times shorter than the lease that the lock was acquired with, it
/// probably uses the wrong unit, such as seconds instead of milliseconds.
const WRONG_UNIT_RATIO: u64 = 100;

pub(super) fn remedy(cause: &Cause, severity: Severity) -> &'static str {
    match cause {
        // A renewal failed, and then the lease ran out.
        Cause::LeaseExpired { failure: Some(_), .. } => {
            "Stop the work when a renewal fails, or fence its writes with a token."
        }
        Cause::UsedAfterExpiry { acquired, last_renewal: Some(renewal), .. }
            if is_in_wrong_unit(renewal, acquired) =>
        {
            "Give the renewal its lease in the unit that the command expects, and round it up."
        }
        // The lease ran out even though a watchdog or the holder had been renewing it.
        Cause::UsedAfterExpiry { was_renewing: true, .. } => {
            "Fence the work's writes with a token, or if the test means slow work and not a paused process, advance the clock with RENEWING."
        }
        Cause::LeaseExpired { acquired, .. }
        | Cause::UsedAfterExpiry { acquired, .. }
        | Cause::NearExpiry { acquired, .. } => match has_redisson_owner(acquired) {
            true => "Take the lock without a lease time, so that the watchdog renews it.",
            false => "Renew the lease while the work runs, or make it longer than the work can take.",
        },
        // The holder locked a reentrant lock more often than it unlocked it.
        Cause::StillHeld { why: HeldReason::Unbalanced { .. }, .. } => {
            "Unlock once for each time that the thread locks."
        }
        Cause::StillHeld { why: HeldReason::ReleaseFailed(_), .. } => "Try a failed release again.",
        // The holder sent its acquire a second time and was refused, so it may not know that it has the lock.
        Cause::StillHeld { why: HeldReason::OwnTokenRefused, .. } => {
            "After a refusal, check whether the value is your own token, since a client resends an acquire whose reply is lost."
        }
        Cause::StillHeld { .. } => RELEASE_ON_EVERY_PATH,
        Cause::NoLease { .. } => {
            "Set the TTL in the command that takes the lock, as SET with NX and PX does."
        }
        // A release or a renewal is "foreign" if it comes from someone other than the holder.
        Cause::ForeignRelease { acquired, .. } | Cause::UncheckedRelease { acquired, .. }
            if has_redisson_owner(acquired) =>
        {
            "Call unlock() from the thread that holds the lock, and never forceUnlock() or a delete."
        }
        Cause::ForeignRelease { ended, .. } if ended.kind == EventKind::Overwritten => {
            "Write the lock only if it is absent, or in a script that first compares its value with your token."
        }
        Cause::ForeignRelease { is_bulk_delete: true, .. } => {
            "Do not delete locks in bulk while anyone may hold one, but let the leases of abandoned locks run out."
        }
        Cause::ForeignRelease { acquired, .. } | Cause::DeletedTwice { acquired, .. }
            if has_deadline_as_value(acquired) =>
        {
            "Take over a stale lock in one step and never by a delete, and release in a script that first compares the value with your own."
        }
        Cause::ForeignRelease { .. } | Cause::DeletedTwice { .. } | Cause::UncheckedRelease { .. } => {
            "Release only after a successful acquire, in a script that first compares the value with your own random token."
        }
        // The TTL was changed as part of an attempt to acquire the lock, and that attempt was refused.
        Cause::ForeignRenewal { was_refused: true, .. } => {
            "Take the lock with one SET with NX and PX, which leaves the TTL alone when it is refused."
        }
        Cause::ForeignRenewal { .. } => {
            "Renew in a script that first compares the value with your own random token."
        }
        Cause::ReleaseWithoutHold { .. } if severity == Severity::Hint => {
            "The release checked its owner and did no harm, so only make sure that the work did not run without the lock."
        }
        Cause::ReleaseWithoutHold { .. } => {
            "Unlock only after the acquire has succeeded, once, and on the same thread."
        }
        // `event_pairs` has one item for each thread in the cycle, so this thread waits for itself.
        Cause::Deadlock { event_pairs, .. } if event_pairs.len() == 1 => {
            "Release the lock before asking for it again or in another mode."
        }
        Cause::Deadlock { .. } | Cause::LockOrder { .. } => "Take these locks in one fixed order everywhere.",
        Cause::TwoHolders { flushed_by: Some(_), .. } => {
            "Keep locks in a database that nothing flushes, apart from any cache."
        }
        Cause::TwoHolders { .. } => {
            "Fence the work's writes with a token, or keep the lock on a durable server or a Redlock."
        }
        Cause::JammedQueue { .. } => {
            "Wait for a fair lock with a short timeout, or lower fairLockWaitTimeout."
        }
        Cause::LeakedPermits { .. } => "Return permits in a finally block, or use permits with leases.",
        Cause::SleptPastRelease { .. } => "Let scripts publish, or use a lock whose waiters also poll.",
        Cause::Unsupported { .. } => "Run this part of the test against Redis.",
    }
}

fn has_redisson_owner(event: &LoggedEvent) -> bool {
    model::is_redisson_owner(&event.actor.owner.name)
}

/// Whether the lock's value is the Unix time at which it expires, as in a `SETNX` and `GETSET` lock.
fn has_deadline_as_value(event: &LoggedEvent) -> bool {
    model::parse_timestamp_ms(&event.actor.owner.name).is_some()
}

fn is_in_wrong_unit(renewal: &LoggedEvent, acquired: &LoggedEvent) -> bool {
    renewal.lease_ms.zip(acquired.lease_ms).is_some_and(|(new, first)| new <= first / WRONG_UNIT_RATIO)
}
