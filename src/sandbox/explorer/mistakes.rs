//! Decides which findings of a *trial*, a rerun of a program with one injected fault, are the program's own
//! mistakes.
//!
//! The tracker does not know about trials, so it also reports what the fault makes unavoidable: the lease
//! that ran out, the unlock that then failed, the lock that a lost reply left behind. Only what a correct
//! program would have avoided is kept.
//!
//! The *baseline* is a run of the program with no fault. A trial's *step* is the request that its fault
//! targets. The *rival* is the simulated client that competes for the lock in some trials.

use super::baseline::lock_of;
use super::names::KeyName;
use super::plan::TrialKind;
use super::results::TrialFinding;
use super::rival;
use super::running_trial::{RunningTrial, TrialFault};
use crate::engine::Engine;
use crate::tracker::{EventKind, Finding, FindingKind, RELEASE_ON_EVERY_PATH, Severity, Tracker};

/// Returns the trial's findings. Locks that are still held are reported only if `had_chance_to_release` is
/// true.
pub(super) fn findings(
    engine: &mut Engine,
    trial: &RunningTrial,
    had_chance_to_release: bool,
) -> Vec<TrialFinding> {
    let Some(fault) = &trial.fault else { return Vec::new() };
    let (mut all, still_held) = engine.with_observer(|tracker: &mut Tracker, engine| {
        (tracker.findings(engine), tracker.still_held_findings(engine))
    });
    all.retain(|finding| finding.kind != FindingKind::StillHeld);
    all.extend(still_held);
    let filter = FindingFilter { trial, fault };
    let kept = all.into_iter().map(|finding| filter.expiry_as_still_held(finding)).filter(|finding| {
        finding.severity == Severity::Finding
            && !trial.baseline.has_finding(finding)
            && (had_chance_to_release || finding.kind != FindingKind::StillHeld)
    });
    // A finding's `story` is a sentence that describes the fault and then the program's mistake.
    let with_story = |finding: Finding| {
        let story = format!("{}; {}", trial.planned.trial.text, filter.describe_mistake(&finding)?);
        Some(TrialFinding { story, finding })
    };
    kept.filter_map(with_story).collect()
}

struct FindingFilter<'a> {
    trial: &'a RunningTrial,
    /// The injected fault. `fault.lock` is the targeted lock, and `fault.keys` are all the keys of the
    /// targeted request. `fault.held` lists the locks that the program held at the time and was going to
    /// release, oldest first.
    fault: &'a TrialFault,
}

impl FindingFilter<'_> {
    /// Describes the program's mistake, or returns `None` if the fault may have made the finding unavoidable.
    fn describe_mistake(&self, finding: &Finding) -> Option<String> {
        let lock = lock_of(finding)?;
        let is_rivals_hold = finding.events.first().is_some_and(|event| event.client == rival::CLIENT_NAME);
        // The offending request is the first request that deleted, overwrote or renewed the rival's lock.
        let offending_request = self.fault.offending_request.as_deref().unwrap_or("request");
        let key = &lock.text;
        match finding.kind {
            // A *foreign* release or renewal is sent by someone other than the holder.
            FindingKind::ForeignRelease if is_rivals_hold => {
                let is_overwritten = finding.events.iter().any(|event| event.kind == EventKind::Overwritten);
                let verb = if is_overwritten { "overwrote" } else { "removed" };
                Some(format!("your {offending_request} {verb} the rival's lock"))
            }
            FindingKind::ForeignRenewal if is_rivals_hold && !self.is_multi_lock_renewal() => {
                Some(format!("your {offending_request} changed the rival's lease"))
            }
            FindingKind::ReleaseWithoutHold if !self.is_ownership_unknown(&lock) => {
                Some(format!("you unlocked {key:?} without holding it"))
            }
            FindingKind::NoTtl => Some(format!("you held {key:?} with no lease")),
            FindingKind::StillHeld if is_rivals_hold || !self.is_usually_released(&lock) => None,
            // A lost reply closes the connection, so the program may have no way to release its locks. The
            // only mistake that can be proven is a resent acquire that counted twice.
            FindingKind::StillHeld if self.trial.planned.kind == TrialKind::Unanswered => self
                .is_counted_twice(&lock)
                .then(|| format!("you sent it again, it counted twice, and {key:?} stayed held")),
            FindingKind::StillHeld
                if !self.is_ownership_unknown(&lock) && !self.may_be_multi_lock_member(&lock) =>
            {
                Some(format!("you never released {key:?}"))
            }
            _ => None,
        }
    }

    /// Whether the program releases this lock, instead of letting it expire, when there is no fault.
    fn is_usually_released(&self, lock: &KeyName) -> bool {
        let (baseline, fault) = (&self.trial.baseline, self.fault);
        baseline.always_releases(lock)
            || fault.held.contains(lock)
            || (*lock == fault.lock && baseline.always_releases(&self.trial.planned.step.key))
    }

    /// Whether the fault has left the program unable to know if it holds this lock: its lease expired and the
    /// rival took the lock (`Overtaken`), or a reply was lost (`Unanswered`).
    fn is_ownership_unknown(&self, lock: &KeyName) -> bool {
        matches!(self.trial.planned.kind, TrialKind::Overtaken | TrialKind::Unanswered)
            && self.fault.keys.contains(lock)
    }

    /// Whether Redisson's `MultiLock` may be what left `lock` held. A `MultiLock` releases its members in the
    /// order that it took them, and stops at the first member that it has lost. In an `Overtaken` trial the
    /// targeted lock is lost, so only the locks acquired before the targeted lock are sure to be released.
    fn may_be_multi_lock_member(&self, lock: &KeyName) -> bool {
        let mut acquired_earlier = self.fault.held.iter().take_while(|&held| *held != self.fault.lock);
        self.trial.planned.kind == TrialKind::Overtaken && !acquired_earlier.any(|held| held == lock)
    }

    /// Whether the targeted request comes from Redisson's `MultiLock` setting the leases of its members.
    /// `MultiLock` sets each lease while it holds other locks, with a script that does not check the owner.
    fn is_multi_lock_renewal(&self) -> bool {
        let planned = &self.trial.planned;
        planned.layout.is_redisson_lock()
            && planned.step.latest_other_held.is_some()
            && planned.label == "renewal script"
    }

    /// Whether a resent acquire was counted as a re-entry: the program acquired the lock more often than in
    /// the fault-free baseline run, and its release only lowered the re-entry count. Old versions of
    /// Redisson, recognised by their use of `EVAL`, are excluded because they resend an acquire by themselves
    /// and their users cannot prevent it.
    fn is_counted_twice(&self, lock: &KeyName) -> bool {
        let RunningTrial { planned, baseline, acquisition_count, .. } = self.trial;
        let is_old_redisson = planned.layout.is_redisson_lock() && self.fault.was_sent_with_eval;
        let has_extra_acquisition = baseline
            .acquisition_counts
            .get(&planned.step.key.family)
            .is_some_and(|baseline_count| acquisition_count > baseline_count);
        *lock == self.fault.lock && self.fault.has_undone_reentry && has_extra_acquisition && !is_old_redisson
    }

    /// Turns a hint about a lease that ran out after the program's last request into a `still-held` finding.
    /// The program left that lock held, and the run merely lasted longer than the lease.
    fn expiry_as_still_held(&self, finding: Finding) -> Finding {
        let expired_after_last_request = finding.events.last().is_some_and(|event| {
            event.kind == EventKind::Expired && event.serial >= self.trial.first_serial_after_activity
        });
        match finding.kind {
            FindingKind::ExpiredWhileHeld
                if expired_after_last_request && finding.severity == Severity::Hint =>
            {
                Finding {
                    kind: FindingKind::StillHeld,
                    severity: Severity::Finding,
                    remedy: RELEASE_ON_EVERY_PATH,
                    ..finding
                }
            }
            _ => finding,
        }
    }
}
