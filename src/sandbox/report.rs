//! Collects the findings of a whole test suite, across the resets between its tests.
//!
//! A finding that a test has read before the next reset is assumed to be handled by that test. An unread
//! finding is kept, with the history of its locks, so that a suite which resets before each test cannot pass
//! by accident.
//!
//! The [`Report`] is part of the sandbox's state, which [`with_hooks`] passes to a closure as `hooks`.

use hashbrown::HashSet;
use serde_json::{Value, json};

use super::timeline::Record;
use super::{fields, with_hooks};
use crate::engine::Engine;
use crate::tracker::{Finding, FindingKind, History, Severity, Tracker};

/// Unread findings past this limit are dropped. That hides no failure, since one finding fails the suite.
const MAX_UNREAD_FINDINGS: usize = 10_000;
/// Once this many events are stored with unread findings, further findings are kept without their history.
const MAX_UNREAD_EVENTS: usize = 100_000;
/// The `key` argument for which [`Tracker::history`] returns the events of every lock.
const ALL_LOCKS: Option<&[u8]> = None;

#[derive(Default)]
pub(super) struct Report {
    /// How many resets there have been.
    resets: u64,
    /// The kind and the id of each finding that has been read since the last reset.
    read: HashSet<(FindingKind, u64)>,
    /// The earlier tests that left findings unread. Each record has one test's findings and lock history.
    unread: Vec<Record>,
}

/// Returns the findings since the last reset, and marks them as read. Hints are included if `with_hints` is
/// true.
pub(crate) fn read_findings(engine: &mut Engine, with_hints: bool) -> Vec<Finding> {
    let mut findings = engine.with_observer(Tracker::findings);
    let proven = findings.iter().filter(|finding| finding.severity == Severity::Finding);
    with_hooks(engine, |hooks, _| hooks.report.read.extend(proven.map(|finding| (finding.kind, finding.id))));
    findings.retain(|finding| with_hints || finding.severity == Severity::Finding);
    findings
}

pub(super) struct FindingStatus {
    pub finding: Finding,
    /// Whether a test has read the finding.
    pub is_read: bool,
}

/// Returns the findings since the last reset, without hints, and does not mark them as read.
pub(super) fn finding_statuses(engine: &mut Engine) -> Vec<FindingStatus> {
    let findings = engine.with_observer(Tracker::findings).into_iter();
    with_hooks(engine, |hooks, _| {
        let is_read = |finding: &Finding| hooks.report.read.contains(&(finding.kind, finding.id));
        findings
            .filter(|it| it.severity == Severity::Finding)
            .map(|finding| FindingStatus { is_read: is_read(&finding), finding })
            .collect()
    })
}

/// Returns a record with these findings and the history since the last reset. The record is for a timeline
/// page that shows no earlier tests, so its `reset` field is 0.
pub(super) fn current_record(engine: &mut Engine, findings: Vec<Finding>) -> Record {
    let history =
        engine.with_observer(|tracker: &mut Tracker, engine| tracker.history(engine.now(), ALL_LOCKS));
    let earlier_resets = 0;
    new_record(engine, earlier_resets, history, findings)
}

/// Called just before a reset, to save the current test's unread findings.
pub(super) fn end_test(engine: &mut Engine) {
    let mut findings = engine.with_observer(Tracker::findings);
    let (earlier_resets, has_room_for_events) = with_hooks(engine, |hooks, _| {
        let Report { resets, read, unread } = &mut hooks.report;
        let read = std::mem::take(read);
        findings.retain(|it| it.severity == Severity::Finding && !read.contains(&(it.kind, it.id)));
        let stored_findings: usize = unread.iter().map(|record| record.findings.len()).sum();
        findings.truncate(MAX_UNREAD_FINDINGS - stored_findings);
        *resets += 1;
        let stored_events: usize = unread.iter().map(|record| record.history.events.len()).sum();
        (*resets - 1, stored_events < MAX_UNREAD_EVENTS)
    });
    if !findings.is_empty() {
        let findings_with_history = if has_room_for_events { &findings[..] } else { &[] };
        let history = engine.with_observer(|tracker: &mut Tracker, engine| {
            tracker.history_for_findings(engine.now(), findings_with_history)
        });
        let record = new_record(engine, earlier_resets, history, findings);
        with_hooks(engine, |hooks, _| hooks.report.unread.push(record));
    }
}

fn new_record(engine: &mut Engine, earlier_resets: u64, history: History, findings: Vec<Finding>) -> Record {
    // `length` is how much time the history covers, and `origin` is the real time at which it began.
    let (length, origin) = engine.with_observer(|tracker: &mut Tracker, _| tracker.length_and_origin());
    // `node` is the sandbox's number. If there are several sandboxes, `records()` corrects it afterwards.
    Record { node: 1, reset: earlier_resets, history, findings, length, origin }
}

/// Returns the records of the earlier tests that left findings unread, followed by the current test's record,
/// which includes hints. `node` is this sandbox's number, counted from 1.
pub(crate) fn records(engine: &mut Engine, node: usize) -> Vec<Record> {
    let (mut records, earlier_resets) =
        with_hooks(engine, |hooks, _| (hooks.report.unread.clone(), hooks.report.resets));
    let (history, findings) = engine.with_observer(|tracker: &mut Tracker, engine| {
        (tracker.history(engine.now(), ALL_LOCKS), tracker.findings(engine))
    });
    records.push(new_record(engine, earlier_resets, history, findings));
    records.into_iter().map(|record| Record { node, ..record }).collect()
}

/// Lists the findings and the hints, each with its sandbox's number (`node`) and the number of resets that
/// came before it (`reset`).
pub(crate) fn to_json(records: &[Record]) -> String {
    let list = |severity| -> Value {
        let all =
            records.iter().flat_map(|record| record.findings.iter().map(move |finding| (record, finding)));
        let entries = all.filter(|(_, finding)| finding.severity == severity).map(|(record, finding)| {
            let mut entry = fields::of_finding(finding).into_json();
            (entry["node"], entry["reset"]) = (record.node.into(), record.reset.into());
            entry
        });
        entries.collect()
    };
    format!("{:#}\n", json!({ "findings": list(Severity::Finding), "hints": list(Severity::Hint) }))
}
