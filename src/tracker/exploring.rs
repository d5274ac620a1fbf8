//! The queries that the explorer makes of a [`Tracker`]. The explorer (`sandbox::explorer`) reruns a test
//! with one injected fault at a time, and compares the runs.

use super::findings::{Cause, Findings};
use super::holds::LeaseMode;
use super::{EventKind, Finding, Severity, Tracker};
use crate::engine::{DbKey, Engine};

impl Tracker {
    /// The serial number that the next event will have.
    pub fn next_serial(&self) -> u64 {
        self.shared.log.next_serial()
    }

    /// Returns the events from this serial number on, each as its kind, its lock, and whether the lock has a
    /// lease afterwards.
    pub fn events_from(&self, serial: u64) -> impl Iterator<Item = (EventKind, &DbKey, bool)> {
        self.shared.log.events_from(serial).map(|event| (event.kind, &*event.lock, event.lease_ms.is_some()))
    }

    /// Whether an ignore rule suppresses every kind of finding about this key.
    pub fn ignores_all_findings_about(&self, key: &[u8]) -> bool {
        self.shared.findings.ignores_all_findings_about(key)
    }

    /// Returns a `still-held` finding for every current hold, even one whose fixed lease will run out. Such a
    /// hold is normally only a hint, but the explorer knows from another run which holds should have ended. A
    /// hold is left out if its holder shortened the lease, which is how some libraries release a lock.
    pub fn still_held_findings(&mut self, engine: &Engine) -> Vec<Finding> {
        self.shared.log.now = engine.now();
        let mut holds: Vec<_> = self.locks.values().flat_map(|lock| lock.holds.values()).collect();
        holds.retain(|hold| hold.lease_mode != LeaseMode::LeftToExpire);
        // `Findings` keeps a limited number of reports. With this order, it keeps those of the newest holds.
        holds.sort_by_key(|hold| std::cmp::Reverse(hold.acquired.serial));
        let mut findings: Findings = self.shared.findings.with_same_rules();
        for hold in holds {
            let (acquired, why) = (hold.acquired.clone(), hold.held_reason(engine, &self.shared));
            findings.report(Cause::StillHeld { acquired, why, at_ms: engine.now().ms() }, Severity::Finding);
        }
        findings.list(&self.shared.log, &engine.store().classifier.families)
    }
}
