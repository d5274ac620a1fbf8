//! Draws a production server's incidents (unusual lock events) on the sandbox's timeline page, by converting
//! them to the events and findings that the page expects.

use std::sync::Arc;
use std::time::Duration;

use hashbrown::HashMap;

use super::wording;
use crate::clock::Moment;
use crate::engine::store::{Incident, IncidentKind, Involvement};
use crate::sandbox::timeline::{self, Record};
use crate::tracker::{EventKind, Finding, FindingKind, History, LockEvent, Severity};

/// Returns the page's HTML. Times on the page count from the earliest hold or wait.
pub(super) fn page(incidents: &[Arc<Incident>], now_ms: i64) -> String {
    // An involvement is one of the holds or waits that an incident is about.
    let involvements = incidents.iter().flat_map(|incident| &incident.involved);
    let origin_ms = involvements.map(|involvement| involvement.since_ms).min().unwrap_or(now_ms);
    let mut events = Events { origin_ms, all: HashMap::new() };
    let findings = incidents.iter().filter_map(|incident| events.add_incident(incident)).collect();
    let duration = events.since_origin(now_ms);
    let mut events: Vec<_> = events.all.into_values().collect();
    events.sort_by_key(|event| (event.at, event.serial));
    let history = History { events, dropped: 0 };
    // The page shows one `Record` for each sandbox and each reset of it. A production server is drawn as
    // sandbox number 1, which has never been reset.
    timeline::page(&[Record { node: 1, reset: 0, history, findings, length: duration, origin: Moment(0) }])
}

/// Two events are duplicates if all these fields are equal.
#[derive(PartialEq, Eq, Hash)]
struct EventId {
    kind: &'static str,
    at_ms: i64,
    db: usize,
    key: String,
    owner: String,
    client: String,
}

/// The page's events, as they are collected from the incidents.
struct Events {
    /// The Unix time that the page shows as 0.
    origin_ms: i64,
    /// The events without duplicates. One hold or wait may be part of several incidents.
    all: HashMap<EventId, LockEvent>,
}

impl Events {
    fn since_origin(&self, ms: i64) -> Duration {
        Duration::from_millis((ms - self.origin_ms).max(0) as u64)
    }

    /// Returns the event of this kind for one hold or wait. The event is added unless it is there already.
    /// `sender` describes the client that removed or overwrote the lock, if the event is such a change.
    fn add(
        &mut self,
        kind: EventKind,
        at_ms: i64,
        involvement: &Involvement,
        sender: Option<String>,
    ) -> LockEvent {
        let event = LockEvent {
            serial: self.all.len() as u64,
            at: self.since_origin(at_ms),
            kind,
            db: involvement.db,
            key: involvement.key.clone(),
            owner: involvement.owner.clone(),
            client: wording::client(&involvement.identity),
            process: wording::client(&involvement.identity),
            thread: None,
            location: None,
            sender,
            lease: None,
            count: None,
        };
        let LockEvent { db, key, owner, client, .. } = event.clone();
        let id = EventId { kind: kind.name(), at_ms, db, key, owner, client };
        self.all.entry(id).or_insert(event).clone()
    }

    /// Adds the incident's events. Returns the finding or hint that the page lists for the incident, or
    /// `None` if the incident is only a long hold or wait.
    fn add_incident(&mut self, incident: &Incident) -> Option<Finding> {
        // The first involvement is the hold or wait that ended, unless the incident is a deadlock.
        let (first, mut events) = (&incident.involved[0], Vec::new());
        for (index, involvement) in incident.involved.iter().enumerate() {
            let kind = if incident.is_wait(index) { EventKind::Waiting } else { EventKind::Acquired };
            events.push(self.add(kind, involvement.since_ms, involvement, None));
        }
        let foreign_release =
            Some((FindingKind::ForeignRelease, "Unless this was on purpose, release only as the owner."));
        let (ending_event, kind_and_remedy) = match incident.kind {
            IncidentKind::Expired => {
                let remedy = "Unless the holder had crashed, renew the lease or make it longer.";
                (Some(EventKind::Expired), Some((FindingKind::ExpiredWhileHeld, remedy)))
            }
            IncidentKind::Removed => (Some(EventKind::Removed), foreign_release),
            IncidentKind::Overwritten => (Some(EventKind::Overwritten), foreign_release),
            IncidentKind::LongHold => (Some(EventKind::Released), None),
            IncidentKind::LongWait => (Some(EventKind::StoppedWaiting), None),
            IncidentKind::Deadlock => {
                (None, Some((FindingKind::Deadlock, "Take these locks in one fixed order everywhere.")))
            }
        };
        let sender = incident.sender.as_deref().map(wording::client);
        events.extend(ending_event.map(|kind| self.add(kind, incident.at_ms, first, sender)));
        let (kind, remedy) = kind_and_remedy?;
        let is_proven = kind == FindingKind::Deadlock && wording::is_proven(incident);
        Some(Finding {
            at: self.since_origin(incident.at_ms),
            kind,
            severity: if is_proven { Severity::Finding } else { Severity::Hint },
            db: first.db,
            key: Some(first.key.clone()),
            text: wording::sentence(incident),
            remedy,
            locks: incident.involved.iter().map(|involvement| involvement.key.clone()).collect(),
            owners: incident.involved.iter().map(|involvement| involvement.owner.clone()).collect(),
            id: events[0].serial,
            events,
        })
    }
}
