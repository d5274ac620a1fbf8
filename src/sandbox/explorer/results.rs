//! The public types of an exploration's results.
//!
//! An exploration runs a program once with no fault, which is the *first run*, and then once for each
//! [`Trial`]. In some trials a *rival*, which is a simulated client, competes for the program's lock.

use std::fmt;

use hashlink::LinkedHashMap;

use super::baseline::mistake_id;
use crate::tracker::Finding;

/// One run of the program, with one fault injected at one request.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Trial {
    /// The trial's name, which does not change unless the program changes. For example, `overtaken-door-del`
    /// names the kind of fault (`overtaken`), the lock (`door`) and the request that gets the fault (`DEL`).
    pub id: String,
    /// A description of the trial's fault, in the past tense. Each [`TrialFinding::story`] begins with it.
    pub text: String,
}

impl Trial {
    /// The [`id`](Self::id) of the run that has no fault.
    pub const FIRST_RUN: &str = "first-run";

    pub(super) fn first_run() -> Trial {
        Trial { id: Trial::FIRST_RUN.into(), text: "the program ran with no rival and no fault".into() }
    }
}

/// The outcome of a trial. It does not depend on whether the program itself failed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum TrialOutcome {
    /// The program met the fault, and made no mistake with its locks.
    Passed,
    /// The trial has findings.
    Failed,
    /// The program never sent the request that the fault was meant for, so the trial shows nothing.
    NotReached,
    /// The program had to be stopped, and had made no mistake with its locks until then.
    TimedOut,
}

impl TrialOutcome {
    /// The outcome's name in `SANDBOX.EXPLORE`, such as `not-reached`.
    pub fn name(self) -> &'static str {
        match self {
            TrialOutcome::Passed => "passed",
            TrialOutcome::Failed => "failed",
            TrialOutcome::NotReached => "not-reached",
            TrialOutcome::TimedOut => "timed-out",
        }
    }
}

/// A finding, and how a trial led to it.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct TrialFinding {
    /// A sentence that describes the trial's fault, and then what the program did.
    pub story: String,
    /// The finding.
    pub finding: Finding,
}

/// The result of one run.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct TrialResult {
    /// The trial that was run.
    pub trial: Trial,
    /// The trial's outcome.
    pub outcome: TrialOutcome,
    /// The program's mistakes. A trial's result omits the findings that its fault made unavoidable, and those
    /// that the first run had too.
    pub findings: Vec<TrialFinding>,
    /// Whether the program waited until the rival released the lock, so that its handling of a failed
    /// acquisition was not tested.
    pub outwaited_rival: bool,
}

/// One mistake, and the trials that revealed it. It displays as a paragraph.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct FindingGroup<'a> {
    /// The finding from the first trial that revealed the mistake.
    pub first: &'a TrialFinding,
    /// The trials that revealed the mistake, in the order that they ran.
    pub trials: Vec<&'a Trial>,
}

impl fmt::Display for FindingGroup<'_> {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let TrialFinding { story, finding } = self.first;
        let on_key = finding.key.as_ref().map(|key| format!(" on {key:?}")).unwrap_or_default();
        writeln!(f, "{}{on_key}: {story}.", finding.kind.name())?;
        writeln!(f, "  Detail: {}\n  Fix:    {}", finding.text, finding.remedy)?;
        write!(f, "  Trials: {}", list_ids(self.trials.iter().copied()))
    }
}

/// An exploration's results so far, which display as a report.
#[derive(Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct Exploration {
    /// The first run's result, and then each trial's.
    pub results: Vec<TrialResult>,
    /// The trials that were not run because of the limit on their number.
    pub left_out: Vec<Trial>,
    /// If the first run was too long to record in full, the number of requests that were recorded.
    pub recorded_only: Option<usize>,
}

impl Exploration {
    /// Whether any run has a finding.
    pub fn has_findings(&self) -> bool {
        self.results.iter().any(|result| !result.findings.is_empty())
    }

    /// The findings, grouped by their kind and their lock. Lock names that differ only in ids count as one
    /// lock.
    pub fn findings(&self) -> Vec<FindingGroup<'_>> {
        let mut groups = LinkedHashMap::<_, FindingGroup>::new();
        for TrialResult { trial, findings, .. } in &self.results {
            for found in findings {
                match groups.get_mut(&mistake_id(&found.finding)) {
                    // A trial is listed only once, even if it has several findings of the same mistake.
                    Some(group) if group.trials.last() == Some(&trial) => {}
                    Some(group) => group.trials.push(trial),
                    None => drop(groups.insert(
                        mistake_id(&found.finding),
                        FindingGroup { first: found, trials: vec![trial] },
                    )),
                }
            }
        }
        groups.into_iter().map(|(_, group)| group).collect()
    }

    /// The last lines of the report: the trials that were inconclusive or not run, and the totals.
    pub fn summary(&self) -> String {
        let trials = || self.results.iter().filter(|result| result.trial.id != Trial::FIRST_RUN);
        let with_outcome = |outcome| trials().filter(move |it| it.outcome == outcome).map(|it| &it.trial);
        let lists = [
            (
                "Not reached, since the program went another way",
                list_ids(with_outcome(TrialOutcome::NotReached)),
            ),
            ("Timed out, with no finding until then", list_ids(with_outcome(TrialOutcome::TimedOut))),
            (
                "Never turned away, since the program waited for longer than the rival stays",
                list_ids(trials().filter(|it| it.outwaited_rival).map(|it| &it.trial)),
            ),
            ("Left out, since the budget of trials was spent", list_ids(self.left_out.iter())),
        ];
        let lists = lists.iter().filter(|(_, ids)| !ids.is_empty());
        let mut lines: Vec<_> = lists.map(|(heading, ids)| format!("{heading}: {ids}")).collect();
        lines.extend(
            self.recorded_only.map(|count| format!("Only the first {count} requests were explored.")),
        );
        lines.push(format!(
            "{} in {}.",
            count_with_noun(self.findings().len(), "finding"),
            count_with_noun(trials().count(), "trial")
        ));
        lines.join("\n")
    }
}

impl fmt::Display for Exploration {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        self.findings().iter().try_for_each(|group| write!(f, "{group}\n\n"))?;
        f.write_str(&self.summary())
    }
}

/// Prints the same report as `Display`, so that a failed assertion is readable.
impl fmt::Debug for Exploration {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

fn count_with_noun(count: usize, noun: &str) -> String {
    match count {
        1 => format!("1 {noun}"),
        _ => format!("{count} {noun}s"),
    }
}

/// Lists the trials' ids for a message, and shortens a long list.
pub(super) fn list_ids<'a>(mut trials: impl Iterator<Item = &'a Trial>) -> String {
    const MAX_LISTED: usize = 12;
    let listed = trials.by_ref().take(MAX_LISTED).map(|trial| &*trial.id).collect::<Vec<_>>().join(", ");
    match trials.count() {
        0 => listed,
        more => format!("{listed} and {more} more"),
    }
}

/// Why an exploration cannot go on.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum ExploreError {
    /// The first run returned a failure.
    #[error("the test fails with no rival and no fault, so fix that first")]
    FirstRunFailed,
    /// The first run took no lock.
    #[error("the program took no lock on the sandbox, so there is nothing to explore; {}", no_lock_advice(.candidate))]
    NoLock {
        /// A key that the program created with a command such as `SET NX`, but did not treat as a lock.
        candidate: Option<String>,
    },
    /// No trial has this id.
    #[error("no trial is named {id:?}; the trials are {}", list_ids(.known.iter()))]
    UnknownTrial {
        /// The id that was asked for.
        id: String,
        /// The trials that exist.
        known: Vec<Trial>,
    },
}

fn no_lock_advice(candidate: &Option<String>) -> String {
    match candidate {
        Some(key) => format!("if {key:?} is a lock, name it with --lock GLOB"),
        None => "check that it connects to the sandbox's URL (REDIS_URL)".into(),
    }
}
