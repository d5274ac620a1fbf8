//! The text of a finding: sentences that say what happened, for each [`Cause`].

use std::time::Duration;

use super::{Cause, HeldReason, Report, Severity};
use crate::tracker::EventKind;
use crate::tracker::event_log::{EventLog, LoggedEvent, Sender};
use crate::tracker::text::{Seconds, to_text};

/// Writes a finding's sentences. Their times are relative to the start of the log that this wraps.
pub(super) struct Wording<'a>(pub &'a EventLog);

impl Wording<'_> {
    /// Converts a time on the server's clock to seconds since the start of the log.
    fn time(&self, ms: u64) -> Seconds {
        Seconds(self.0.since_origin(ms))
    }

    fn time_of(&self, event: &LoggedEvent) -> Seconds {
        self.time(event.at_ms)
    }

    /// Describes a hold, as in `"door", which "ann" (web) had held since 1.000s`.
    fn describe_hold(&self, acquired: &LoggedEvent) -> String {
        format!(
            "{}, which {} had held since {}",
            quoted_key(acquired),
            acquired.actor,
            self.time_of(acquired)
        )
    }

    pub fn text(&self, Report { cause, severity, .. }: &Report) -> String {
        // These two causes are reported as hints only if the tracker had to assume that each connection is
        // one thread.
        let is_guess =
            *severity == Severity::Hint && matches!(cause, Cause::Deadlock { .. } | Cause::LockOrder { .. });
        let caveat =
            if is_guess { " The threads are unknown, so each connection was taken for one." } else { "" };
        self.describe_cause(cause) + caveat
    }

    fn describe_cause(&self, cause: &Cause) -> String {
        match cause {
            Cause::LeaseExpired { acquired, failure, expired } => {
                let explanation = match failure {
                    Some(failure) => format!("Its renewal at {} had failed.", self.time_of(failure)),
                    None => "Nobody came back for it.".into(),
                };
                format!(
                    "At {}, the lease ran out on {}. {explanation}",
                    self.time_of(expired),
                    self.describe_hold(acquired)
                )
            }
            Cause::UsedAfterExpiry { acquired, last_renewal, expired, successor, attempt, .. } => {
                let lease_clause = acquired
                    .lease_ms
                    .map(|ms| format!(" with a lease of {:?}", duration(ms)))
                    .unwrap_or_default();
                let (holder, name, taken_at) =
                    (&acquired.actor, quoted_key(acquired), self.time_of(acquired));
                let takeover = successor
                    .as_ref()
                    .map(|it| format!(" {} took the lock at {}.", it.actor, self.time_of(it)));
                let (expired_at, takeover, attempt_text) =
                    (self.time_of(expired), takeover.unwrap_or_default(), self.describe_attempt(attempt));
                let renewal = last_renewal.as_ref().and_then(|it| Some((self.time_of(it), it.lease_ms?)));
                let renewal_clause = match renewal {
                    Some((at, 0)) => format!(". At {at}, its lease was set to 0ms, and"),
                    Some((at, ms)) => format!(". At {at}, its lease was set to {:?}, and", duration(ms)),
                    None => ", and the lease".into(),
                };
                format!(
                    "{holder} took {name} at {taken_at}{lease_clause}{renewal_clause} ran out at \
                     {expired_at}.{takeover} {attempt_text}"
                )
            }
            Cause::StillHeld { acquired, why, at_ms } => {
                let (now, name, holder, since) =
                    (self.time(*at_ms), quoted_key(acquired), &acquired.actor, self.time_of(acquired));
                format!(
                    "At {now}, {name} is still held by {holder}, who took it at {since}. {}",
                    self.why_held(why)
                )
            }
            Cause::NoLease { since: event, .. } => {
                let (from, holder, name) = (self.time_of(event), &event.actor, quoted_key(event));
                format!(
                    "From {from}, {holder} held {name} with no TTL, so a crash would leave the key behind for ever."
                )
            }
            Cause::ForeignRelease { acquired, ended, holder_attempt, .. } => {
                let holder_attempt = holder_attempt
                    .as_ref()
                    .map(|it| format!(" {}", self.describe_attempt(it)))
                    .unwrap_or_default();
                format!(
                    "At {}, {} {} {}.{holder_attempt}",
                    self.time_of(ended),
                    describe_sender(ended),
                    past_tense_verb(ended),
                    self.describe_hold(acquired)
                )
            }
            Cause::DeletedTwice { acquired, deleted, second, other } => {
                let suspect_clause = other.as_ref().map(|it| format!(", such as {it}")).unwrap_or_default();
                let (first_at, second_at, hold) =
                    (self.time_of(deleted), self.time_of(second), self.describe_hold(acquired));
                format!(
                    "At {first_at} and again at {second_at}, a delete with no check of the owner was sent for \
                     {hold}. One of the two came from someone who did not hold it{suspect_clause}."
                )
            }
            Cause::UncheckedRelease { acquired, ended } => {
                let (at, hold) = (self.time_of(ended), self.describe_hold(acquired));
                format!("At {at}, a request with no check of the owner {} {hold}.", past_tense_verb(ended))
            }
            Cause::ForeignRenewal { acquired, renewal, was_refused } => {
                let refusal = if *was_refused { " was refused, and still" } else { "" };
                format!(
                    "At {}, {}{refusal} set the TTL of {}.",
                    self.time_of(renewal),
                    describe_sender(renewal),
                    self.describe_hold(acquired)
                )
            }
            Cause::ReleaseWithoutHold { holder, attempt } => {
                let target = holder.as_ref().map_or_else(
                    || format!("{}, which nobody held", quoted_key(attempt)),
                    |it| self.describe_hold(it),
                );
                format!("At {}, {} tried to release {target}.", self.time_of(attempt), attempt.actor)
            }
            // `event_pairs` has a pair of events for each thread, here and in `LockOrder`.
            Cause::Deadlock { event_pairs, at_ms } => {
                let describe_thread = |[held, wanted]: &[LoggedEvent; 2]| match held.lock == wanted.lock {
                    true => format!("{} held {} and waited for it too", held.actor, quoted_key(held)),
                    false => format!(
                        "{} held {} and waited for {}",
                        held.actor,
                        quoted_key(held),
                        quoted_key(wanted)
                    ),
                };
                format!(
                    "At {}, {}.",
                    self.time(*at_ms),
                    event_pairs.iter().map(describe_thread).collect::<Vec<_>>().join(", while ")
                )
            }
            Cause::LockOrder { event_pairs } => {
                let mut event_pairs: Vec<_> = event_pairs.iter().collect();
                event_pairs.sort_by_key(|[_, taken]| taken.serial);
                let describe_thread = |[held, taken]: &[LoggedEvent; 2]| {
                    format!(
                        "At {}, {} took {} while it held {}.",
                        self.time_of(taken),
                        taken.actor,
                        quoted_key(taken),
                        quoted_key(held)
                    )
                };
                event_pairs.into_iter().map(describe_thread).collect::<Vec<_>>().join(" ")
                    + " If these overlap, they deadlock."
            }
            Cause::TwoHolders { acquired, lost, flushed_by, successor, attempt } => {
                let loss = flushed_by
                    .as_ref()
                    .map_or("the server lost".into(), |it| format!("a flush from {it} removed"));
                let attempt_text =
                    attempt.as_ref().map(|it| format!(" {}", self.describe_attempt(it))).unwrap_or_default();
                let (at, hold, new_holder, taken_at) = (
                    self.time_of(lost),
                    self.describe_hold(acquired),
                    &successor.actor,
                    self.time_of(successor),
                );
                format!("At {at}, {loss} {hold}. {new_holder} took it at {taken_at}.{attempt_text}")
            }
            Cause::JammedQueue { head, refused } => {
                let (at, requester, name) = (self.time_of(refused), &refused.actor, quoted_key(refused));
                format!(
                    "At {at}, {requester} was refused {name} though it was free, since {head} heads its queue and has gone."
                )
            }
            Cause::LeakedPermits { taken, initial, left } => {
                let (name, taker, at) = (quoted_key(taken), &taken.actor, self.time_of(taken));
                format!(
                    "{name} has {left} of its {initial} permits left. The last were taken by {taker} at {at}."
                )
            }
            Cause::NearExpiry { released, used_ms, lease_ms, .. } => {
                let (at, holder, name) = (self.time_of(released), &released.actor, quoted_key(released));
                format!(
                    "At {at}, {holder} released {name} after {:?} of a lease of {:?}.",
                    duration(*used_ms),
                    duration(*lease_ms)
                )
            }
            Cause::SleptPastRelease { waiter, released_ms, slept_ms, .. } => {
                let (at, name, waiter, slept) =
                    (self.time(*released_ms), quoted_key(waiter), &waiter.actor, duration(*slept_ms));
                format!(
                    "At {at}, {name} was released, but no message reached {waiter}, who slept on for {slept:?}."
                )
            }
            Cause::Unsupported { name, client, at_ms } => {
                format!(
                    "At {}, {client} sent {name:?}, a command that leasehold does not serve.",
                    self.time(*at_ms)
                )
            }
        }
    }

    /// Describes a former holder's attempt to use the lock that it had lost.
    fn describe_attempt(&self, attempt: &LoggedEvent) -> String {
        let action = match attempt.kind {
            EventKind::ReleaseFailed => "release",
            EventKind::RenewalFailed => "renew",
            _ => "check",
        };
        format!("At {}, the owner that had lost it came back to {action} it.", self.time_of(attempt))
    }

    fn why_held(&self, why: &HeldReason) -> String {
        match why {
            HeldReason::ReleaseFailed(failure) => format!("Its release at {} failed.", self.time_of(failure)),
            HeldReason::Unbalanced { entries, exits } => {
                format!("It entered {}, left {}.", times(*entries), times(*exits))
            }
            HeldReason::Watchdog => {
                "Its lease of 30s is a watchdog's, which renews it while the process lives.".into()
            }
            HeldReason::Renewed => "Its lease is being renewed.".into(),
            HeldReason::NoLease => "It has no lease.".into(),
            HeldReason::FixedLease => "Its lease is fixed, and will run out.".into(),
            HeldReason::OwnTokenRefused => {
                "A second acquire with the same value was refused, so it may not know that it holds the lock."
                    .into()
            }
        }
    }
}

fn quoted_key(event: &LoggedEvent) -> String {
    format!("{:?}", to_text(&event.lock.key))
}

fn duration(ms: u64) -> Duration {
    Duration::from_millis(ms)
}

/// Says how often something happened, as in "once" or "3 times".
fn times(count: i64) -> String {
    match count {
        1 => "once".into(),
        2 => "twice".into(),
        _ => format!("{count} times"),
    }
}

fn describe_sender(event: &LoggedEvent) -> String {
    match &event.sender {
        Some(Sender::Known(actor)) => actor.to_string(),
        Some(Sender::Unknown(client)) => format!("an unknown sender on {client}"),
        None => event.actor.to_string(),
    }
}

/// The verb that says how this event ended a hold.
fn past_tense_verb(ended: &LoggedEvent) -> &'static str {
    if ended.kind == EventKind::Overwritten { "overwrote" } else { "deleted" }
}
