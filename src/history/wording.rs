//! Describes an incident (an unusual lock event, such as an expiry or a deadlock) in one sentence. Text from
//! clients is quoted, which keeps control characters out of logs.

use crate::engine::store::{Identity, Incident, IncidentKind, Involvement};

/// Each kind of incident, with its name in JSON.
pub(super) const KINDS: [(IncidentKind, &str); 6] = [
    (IncidentKind::Expired, "expired"),
    (IncidentKind::Removed, "removed"),
    (IncidentKind::Overwritten, "overwritten"),
    (IncidentKind::LongHold, "long-hold"),
    (IncidentKind::LongWait, "long-wait"),
    (IncidentKind::Deadlock, "deadlock"),
];

pub(super) fn name_of(kind: IncidentKind) -> &'static str {
    KINDS.iter().find(|(listed_kind, _)| *listed_kind == kind).expect("every kind has a name").1
}

/// Describes an incident. Each of its [`Involvement`]s is one hold of a lock or one wait for a lock.
pub(super) fn sentence(incident: &Incident) -> String {
    let first = &incident.involved[0];
    let (who, lock, time) =
        (owner_and_client(first), describe_lock(first), duration_text(incident.at_ms - first.since_ms));
    let sender = incident.sender.as_deref().map(client).unwrap_or_default();
    match incident.kind {
        IncidentKind::Expired => format!("The lease on {lock} ran out after {who} had held it for {time}."),
        IncidentKind::Removed => {
            format!("{lock} was removed by {sender} after {who} had held it for {time}.")
        }
        IncidentKind::Overwritten => {
            format!("{lock} was overwritten by {sender} after {who} had held it for {time}.")
        }
        IncidentKind::LongHold => format!("{lock} was held for {time} by {who}."),
        IncidentKind::LongWait => format!("{lock} was awaited for {time} by {who}."),
        IncidentKind::Deadlock => {
            // For a deadlock, `involved` has two entries for each participant: its hold and then its wait.
            let participants: Vec<_> = incident.involved.chunks_exact(2).map(describe_participant).collect();
            let opening = if is_proven(incident) { "Deadlock" } else { "Possible deadlock" };
            format!("{opening}: {}.", participants.join(", while "))
        }
    }
}

/// Whether each participant in a deadlock is known to be a single thread. For a string lock, only the
/// connection is known, and several threads may share it. Such a participant has an empty `owner`.
pub(super) fn is_proven(deadlock: &Incident) -> bool {
    deadlock.involved.iter().all(|it| !it.owner.is_empty())
}

fn describe_participant(hold_and_wait: &[Involvement]) -> String {
    let (hold, wait) = (&hold_and_wait[0], &hold_and_wait[1]);
    format!("{} holds {} and waits for {}", owner_and_client(hold), describe_lock(hold), describe_lock(wait))
}

fn describe_lock(Involvement { db, key, .. }: &Involvement) -> String {
    if *db == 0 { format!("{key:?}") } else { format!("{key:?} in database {db}") }
}

fn owner_and_client(Involvement { owner, identity, .. }: &Involvement) -> String {
    if owner.is_empty() { client(identity) } else { format!("{owner:?} ({})", client(identity)) }
}

/// Describes a client, as in `"billing" "web-1:4242:report" at 10.0.0.7:51234`.
pub(super) fn client(Identity { address, name, label, .. }: &Identity) -> String {
    let names = [name, label].into_iter().filter(|it| !it.is_empty()).map(|it| format!("{it:?} "));
    match names.collect::<String>() {
        _ if address.is_empty() => "an unknown client".into(),
        names if names.is_empty() => address.escape_debug().to_string(),
        names => format!("{names}at {}", address.escape_debug()),
    }
}

fn duration_text(ms: i64) -> String {
    match ms.max(0) / 1000 {
        ..60 => format!("{:.3}s", ms.max(0) as f64 / 1000.0),
        seconds @ ..3600 => format!("{}m {}s", seconds / 60, seconds % 60),
        seconds => format!("{}h {}m", seconds / 3600, seconds / 60 % 60),
    }
}
