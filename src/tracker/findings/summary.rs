//! Builds the public [`Finding`] from a [`Cause`], which is the tracker's evidence of one mistake.

use hashlink::LinkedHashSet;

use super::remedy::remedy;
use super::wording::Wording;
use super::{Cause, Finding, FindingKind, Report, Severity};
use crate::tracker::event_log::{EventLog, Sender};
use crate::tracker::text::to_text;

/// The id of the placeholder that [`dropped`] returns, which has no cause to take an id from.
const PLACEHOLDER_ID: u64 = u64::MAX;

/// Builds the finding for `report`. It is only a hint unless the reported key is now known to be a lock.
pub(super) fn finding(log: &EventLog, report: &Report, is_lock: bool) -> Finding {
    let (cause, repeats) = (&report.cause, report.repeats);
    let severity = if is_lock { report.severity } else { Severity::Hint };
    let events: Vec<_> = cause.events().into_iter().map(|event| log.to_public(event)).collect();
    let locks: LinkedHashSet<_> = events.iter().map(|event| event.key.clone()).collect();
    let mut owners: Vec<_> = events.iter().map(|event| event.owner.clone()).collect();
    for event in cause.events() {
        if let Some(Sender::Known(actor)) = &event.sender {
            owners.push(to_text(&actor.owner.name));
        }
    }
    // These two causes also involve an owner that their events may not name.
    if let Cause::JammedQueue { head: actor, .. } | Cause::DeletedTwice { other: Some(actor), .. } = cause {
        owners.push(to_text(&actor.owner.name));
    }
    let owners: LinkedHashSet<_> = owners.into_iter().filter(|owner| !owner.is_empty()).collect();
    let repeats_note = match repeats {
        0 => String::new(),
        1 => " There was 1 more like it.".into(),
        _ => format!(" There were {repeats} more like it."),
    };
    Finding {
        at: log.since_origin(time_of(cause)),
        kind: cause.kind(),
        severity,
        db: events.first().map_or(0, |event| event.db),
        key: locks.front().cloned(),
        text: Wording(log).text(report) + &repeats_note,
        remedy: remedy(cause, severity),
        locks: locks.into_iter().collect(),
        owners: owners.into_iter().collect(),
        events,
        id: cause.id(),
    }
}

/// Returns a placeholder for `count` findings or hints of one kind, dropped because there were too many.
pub(super) fn dropped(log: &EventLog, kind: FindingKind, severity: Severity, count: usize) -> Finding {
    let text = format!("{count} more {}s of this kind were dropped.", severity.name());
    let remedy = "Deal with the others first.";
    let (locks, owners, events) = Default::default();
    let (elapsed, _started_at) = log.length_and_origin();
    Finding {
        at: elapsed,
        kind,
        severity,
        db: 0,
        key: None,
        text,
        remedy,
        locks,
        owners,
        events,
        id: PLACEHOLDER_ID,
    }
}

/// The time at which the mistake happened, which may be earlier than the event that revealed it.
fn time_of(cause: &Cause) -> u64 {
    match cause {
        Cause::StillHeld { at_ms, .. }
        | Cause::Deadlock { at_ms, .. }
        | Cause::SleptPastRelease { released_ms: at_ms, .. }
        | Cause::Unsupported { at_ms, .. } => *at_ms,
        Cause::UsedAfterExpiry { expired: event, .. }
        | Cause::ForeignRelease { ended: event, .. }
        | Cause::DeletedTwice { deleted: event, .. }
        | Cause::TwoHolders { successor: event, .. } => event.at_ms,
        _ => cause.events().iter().map(|event| event.at_ms).max().unwrap_or_default(),
    }
}
