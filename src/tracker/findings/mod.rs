//! A bounded collection of the findings (proven mistakes) and hints (suspected ones) reported so far.
//!
//! The rest of the tracker reports a [`Cause`], which holds the events that show a mistake. The cause is
//! turned into a [`Finding`], with text and a remedy, only when findings are listed.
//!
//! Hints are merged by *family*: key names that differ only in ids, such as `order:1` and `order:27`.

mod cause;
mod finding;
mod remedy;
mod summary;
mod wording;

use std::collections::BTreeMap;

use hashlink::LinkedHashMap;

pub(super) use self::cause::{Cause, HeldReason};
pub use self::finding::{Finding, FindingKind, Severity};
pub(crate) use self::remedy::RELEASE_ON_EVERY_PATH;
use super::event_log::EventLog;
use super::text::hash_of;
use crate::engine::glob;
use crate::model::{self, Families};

/// How many findings of one kind are kept. Hints have a separate limit of the same size.
const MAX_REPORTS_PER_KIND: usize = 1000;

/// A rule that suppresses reports of one `kind` about the keys that match `glob`. If `kind` is `None`, it
/// suppresses reports of every kind.
#[derive(Clone, PartialEq)]
pub(crate) struct IgnoreRule {
    glob: Vec<u8>,
    kind: Option<FindingKind>,
}

impl IgnoreRule {
    pub fn new(glob: &[u8], kind: Option<FindingKind>) -> Result<IgnoreRule, String> {
        glob::check_complete(glob).map(|()| IgnoreRule { glob: glob.into(), kind })
    }
}

/// A finding or hint as it is stored, before it is turned into text.
#[derive(Clone)]
struct Report {
    cause: Cause,
    /// The severity that applies if the reported key is a lock. Until that key is known to be a lock, the
    /// report is listed as a hint.
    severity: Severity,
    /// Whether the key was known to be a lock when the report was made.
    is_lock: bool,
    /// How many further reports about the same family were merged into this one.
    repeats: u64,
}

/// The identity of a report. Of several reports with the same identity, only the first is kept.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct ReportId {
    kind: FindingKind,
    severity: Severity,
    is_family: bool,
    /// A hash of the family's name if `is_family`, and otherwise the [`Cause::id`].
    number: u64,
}

#[derive(Clone, Default)]
pub(super) struct Findings {
    reports: LinkedHashMap<ReportId, Report>,
    /// How many reports of each kind and severity there have been, including those dropped for exceeding
    /// [`MAX_REPORTS_PER_KIND`].
    counts: BTreeMap<(FindingKind, Severity), usize>,
    ignored: Vec<IgnoreRule>,
    /// The families that only the tracker knows to be locks. The store does not know, because the request
    /// that showed the key to be a lock, such as a late release, came after the key was gone.
    pub families: Families,
}

impl Findings {
    pub fn ignore(&mut self, rule: IgnoreRule) {
        if !self.ignored.contains(&rule) {
            self.ignored.push(rule);
        }
    }

    /// Returns an empty collection with the same ignore rules.
    pub fn with_same_rules(&self) -> Findings {
        Findings { ignored: self.ignored.clone(), ..Findings::default() }
    }

    /// Whether a rule suppresses every kind of report about this key.
    pub fn ignores_all_findings_about(&self, key: &[u8]) -> bool {
        self.ignored.iter().any(|rule| rule.kind.is_none() && glob::matches(&rule.glob, key))
    }

    fn is_ignored(&self, cause: &Cause) -> bool {
        let mut rules = self.ignored.iter().filter(|rule| rule.kind.is_none_or(|kind| kind == cause.kind()));
        // A cause's subjects are the names of its locks, or the name of an unsupported command.
        rules.any(|rule| cause.subjects().iter().any(|name| glob::matches(&rule.glob, name)))
    }

    /// Adds a report that does not depend on whether its key turns out to be a lock.
    pub fn report(&mut self, cause: Cause, severity: Severity) {
        let is_lock = true;
        self.report_about_key(cause, severity, is_lock);
    }

    /// Adds a report. `is_lock` says whether the key is known to be a lock. Hints are common in correct
    /// programs, so only one hint of each kind is kept for a family.
    pub fn report_about_key(&mut self, cause: Cause, severity: Severity, is_lock: bool) {
        if self.is_ignored(&cause) {
            return;
        }
        let (kind, is_finding) = (cause.kind(), severity == Severity::Finding && is_lock);
        let id =
            if is_finding { ReportId::of_finding(&cause) } else { ReportId::of_family(&cause, severity) };
        if is_finding {
            // The finding replaces any hint about the same mistake. Such a hint is stored with
            // `Severity::Finding` if it was a hint only because its key was not known to be a lock.
            self.remove(ReportId::of_family(&cause, Severity::Hint), &cause);
            self.remove(ReportId::of_family(&cause, Severity::Finding), &cause);
        }
        if let Some(report) = self.reports.get_mut(&id) {
            report.repeats += u64::from(id.is_family && report.cause.id() != cause.id());
            return;
        }
        let count = self.counts.entry((kind, Severity::finding_if(is_finding))).or_default();
        *count += 1;
        if *count <= MAX_REPORTS_PER_KIND {
            self.reports.insert(id, Report { cause, severity, is_lock, repeats: 0 });
        }
    }

    /// Takes back a report that has turned out to be wrong.
    pub fn withdraw(&mut self, cause: &Cause) {
        self.remove(ReportId::of_finding(cause), cause);
        self.remove(ReportId::of_family(cause, Severity::Hint), cause);
    }

    /// Removes the report under `id` if that report is about `cause`, and not about another lock of the
    /// family.
    fn remove(&mut self, id: ReportId, cause: &Cause) {
        if self.reports.get(&id).is_some_and(|report| report.cause.id() == cause.id()) {
            self.reports.remove(&id);
            // Only hints are stored by family.
            let counted_severity = Severity::finding_if(!id.is_family);
            self.counts.entry((id.kind, counted_severity)).and_modify(|count| *count -= 1);
        }
    }

    /// Lists the reports, oldest first. `families` are the families that the store now knows to be locks.
    pub fn list(&self, log: &EventLog, families: &Families) -> Vec<Finding> {
        let kept = self.reports.values().filter(|report| !self.is_ignored(&report.cause));
        let findings = kept.map(|report| {
            let is_named_like_known_lock =
                |name: &&[u8]| families.contains(name) || self.families.contains(name);
            let is_lock = report.is_lock || report.cause.subjects().iter().any(is_named_like_known_lock);
            summary::finding(log, report, is_lock)
        });
        let overflowing = self.counts.iter().filter(|&(_, &count)| count > MAX_REPORTS_PER_KIND);
        let dropped = overflowing.map(|(&(kind, severity), count)| {
            summary::dropped(log, kind, severity, count - MAX_REPORTS_PER_KIND)
        });
        findings.chain(dropped).collect()
    }
}

impl ReportId {
    fn of_finding(cause: &Cause) -> ReportId {
        ReportId { kind: cause.kind(), severity: Severity::Finding, is_family: false, number: cause.id() }
    }

    fn of_family(cause: &Cause, severity: Severity) -> ReportId {
        let number = hash_of(cause.subjects().first().map(|name| model::family(name)));
        ReportId { kind: cause.kind(), severity, is_family: true, number }
    }
}
