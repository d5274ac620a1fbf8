//! Keeps the sequence of runs in an exploration, and their results.
//!
//! The first run of the program has no fault, and is recorded. When it ends, the *trials* are planned:
//! reruns of the program with one fault each. The caller then begins and concludes the trials one at a time.

use std::sync::Arc;
use std::time::Duration;

use super::baseline::Baseline;
use super::plan::{self, PlannedTrial};
use super::recording::{MAX_REQUESTS, Recording};
use super::results::{Exploration, ExploreError, Trial, TrialFinding, TrialOutcome, TrialResult};
use super::running_trial::RunningTrial;
use super::{ExploreOptions, mistakes};
use crate::clock::Moment;
use crate::engine::Engine;
use crate::sandbox::report::{self, FindingStatus};
use crate::sandbox::timeline::{self, Record};
use crate::tracker::{FindingKind, Tracker};

/// A program has stalled once it has done nothing for this long plus twice the length of its first run.
const MIN_STALL_TIME: Duration = Duration::from_secs(10);

/// How a run ended.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Ending {
    /// The program ended by itself, whether it failed or not.
    Finished,
    /// The caller stopped the program.
    Aborted,
}

pub(super) enum Run {
    First(Box<Recording>),
    Trial(Box<RunningTrial>),
    /// No run is in progress, so no requests are recorded and no fault is injected.
    Over,
}

pub(crate) struct Runs {
    pub(super) options: ExploreOptions,
    pub(super) current: Run,
    /// The real time at which the first run began.
    started_at: Moment,
    /// The first run's findings so far. If the program has itself read a finding, as with `SANDBOX.FINDINGS`,
    /// that finding counts as expected.
    first_findings: Vec<FindingStatus>,
    /// A summary of the first run, with which the trials are compared.
    baseline: Arc<Baseline>,
    plan: Vec<Arc<PlannedTrial>>,
    /// Whether the first run sent more requests than could be recorded.
    is_recording_truncated: bool,
    results: Vec<TrialResult>,
    /// The history of the last run, for the timeline page. It leaves out the findings that the injected fault
    /// made unavoidable.
    last_timeline: Option<Record>,
}

impl Runs {
    pub(super) fn new(engine: &Engine, options: ExploreOptions) -> Runs {
        Runs {
            options,
            current: Run::First(Box::default()),
            started_at: engine.now().real,
            first_findings: Vec::new(),
            baseline: Arc::default(),
            plan: Vec::new(),
            is_recording_truncated: false,
            results: Vec::new(),
            last_timeline: None,
        }
    }

    /// Ends the current run, if one is in progress, and returns the latest result.
    pub fn conclude(&mut self, engine: &mut Engine, ending: Ending) -> TrialResult {
        match std::mem::replace(&mut self.current, Run::Over) {
            Run::First(recording) => self.conclude_first(engine, &recording),
            Run::Trial(mut trial) => {
                self.conclude_trial(engine, &trial, ending);
                trial.remove_obstacle(engine);
            }
            Run::Over => {}
        }
        // The findings are marked as read, so that the findings caused by a trial's fault do not fail the
        // test suite that is running this exploration.
        let with_hints = false;
        report::read_findings(engine, with_hints);
        self.results.last().expect("the first run has a result by now").clone()
    }

    fn conclude_first(&mut self, engine: &mut Engine, recording: &Recording) {
        self.first_findings.extend(report::finding_statuses(engine));
        let all_findings: Vec<_> = self.first_findings.iter().map(|status| status.finding.clone()).collect();
        self.baseline = Arc::new(Baseline::of(recording, engine.now().real - self.started_at, &all_findings));
        self.plan = plan::plan(recording, &self.baseline);
        self.plan.retain(|planned| {
            !super::tracker(engine).ignores_all_findings_about(planned.lock().text.as_bytes())
        });
        self.is_recording_truncated = recording.is_at_size_limit();
        let trial = Trial::first_run();
        let unread = self.first_findings.drain(..).filter(|status| !status.is_read);
        // A finding's `story` is a sentence that says what happened in the run.
        let findings = unread
            .map(|FindingStatus { finding, .. }| TrialFinding { story: trial.text.clone(), finding })
            .collect();
        self.add_result(
            engine,
            TrialResult { trial, outcome: TrialOutcome::Passed, findings, outwaited_rival: false },
        );
    }

    fn conclude_trial(&mut self, engine: &mut Engine, trial: &RunningTrial, ending: Ending) {
        // A program that is stopped while it works, or while it waits for a lock, has had no chance to
        // release its locks. A program that had stalled without waiting did have that chance.
        let is_waiting = trial.has_waited()
            && engine.live_sessions().any(|session| session.is_blocked() || session.is_subscribed());
        let had_chance_to_release = ending == Ending::Finished || (has_stalled(engine, trial) && !is_waiting);
        let outcome = match ending {
            // The program never sent the request at which the fault was to be injected.
            _ if trial.fault.is_none() => TrialOutcome::NotReached,
            Ending::Aborted => TrialOutcome::TimedOut,
            Ending::Finished => TrialOutcome::Passed,
        };
        // `outwaited_rival` is true if the program kept waiting until the rival released the lock.
        let (findings, outwaited_rival) =
            (mistakes::findings(engine, trial, had_chance_to_release), trial.has_outwaited_rival());
        self.add_result(
            engine,
            TrialResult { trial: trial.planned.trial.clone(), outcome, findings, outwaited_rival },
        );
    }

    /// Stores a run's result, which replaces any earlier result of the same trial.
    fn add_result(&mut self, engine: &mut Engine, mut result: TrialResult) {
        if !result.findings.is_empty() {
            result.outcome = TrialOutcome::Failed;
        }
        let findings = result.findings.iter().map(|it| it.finding.clone()).collect();
        self.last_timeline = Some(report::current_record(engine, findings));
        self.results.retain(|earlier| earlier.trial != result.trial);
        self.results.push(result);
    }

    /// Collects the findings before a test's clean-up removes the evidence. If a trial has already injected
    /// its fault, the trial ends here.
    pub(super) fn end_test(&mut self, engine: &mut Engine) {
        match &self.current {
            Run::First(recording) if !recording.requests.is_empty() => {
                self.first_findings.extend(report::finding_statuses(engine));
            }
            Run::Trial(trial) if trial.fault.is_some() => drop(self.conclude(engine, Ending::Finished)),
            _ => {}
        }
    }

    /// Returns the trials to run. There are none until the first run is over.
    pub fn trials(&self) -> Result<Vec<Trial>, ExploreError> {
        // `replay` is the id of the only trial to run, if the caller has chosen a trial.
        match &self.options.replay {
            Some(id) if id == Trial::FIRST_RUN => Ok(Vec::new()),
            _ if self.baseline.locks.is_empty() => Err(ExploreError::NoLock {
                candidate: self.baseline.candidate.as_ref().map(|name| name.text.to_string()),
            }),
            Some(id) => Ok(vec![self.find(id)?.trial.clone()]),
            None => Ok(self.planned().take(self.options.max_trials).collect()),
        }
    }

    fn planned(&self) -> impl Iterator<Item = Trial> {
        self.plan.iter().map(|planned| planned.trial.clone())
    }

    fn find(&self, id: &str) -> Result<&Arc<PlannedTrial>, ExploreError> {
        let found = self.plan.iter().find(|planned| planned.trial.id.eq_ignore_ascii_case(id.trim()));
        found.ok_or_else(|| ExploreError::UnknownTrial { id: id.into(), known: self.planned().collect() })
    }

    /// Begins the trial with this id. A run that is still in progress counts as aborted.
    pub fn begin(&mut self, engine: &mut Engine, id: &str) -> Result<Trial, ExploreError> {
        if !matches!(self.current, Run::Over) {
            self.conclude(engine, Ending::Aborted);
        }
        let planned = Arc::clone(self.find(id)?);
        let trial = planned.trial.clone();
        self.current = Run::Trial(Box::new(RunningTrial::new(engine, planned, Arc::clone(&self.baseline))));
        Ok(trial)
    }

    /// Whether the program has been inactive for a long time since the trial's fault.
    pub fn has_stalled(&self, engine: &Engine) -> bool {
        matches!(&self.current, Run::Trial(trial) if has_stalled(engine, trial))
    }

    /// How long a trial may take, even if the program stays active. The limit is generous: several times the
    /// first run's duration, plus the time for which a rival keeps the lock, plus room to detect a stall.
    pub fn time_limit(&self) -> Duration {
        5 * self.baseline.duration + self.options.wait + 3 * MIN_STALL_TIME
    }

    /// Whether the program in the current run still holds a lock that it is expected to release.
    pub(super) fn has_left_lock_held(&self, engine: &mut Engine) -> bool {
        let findings = match &self.current {
            Run::First(_) => {
                return !engine
                    .with_observer(|it: &mut Tracker, engine| it.still_held_findings(engine))
                    .is_empty();
            }
            Run::Trial(trial) => {
                let had_chance_to_release = true;
                mistakes::findings(engine, trial, had_chance_to_release)
            }
            Run::Over => Vec::new(),
        };
        findings.iter().any(|it| it.finding.kind == FindingKind::StillHeld)
    }

    pub fn report(&self) -> Exploration {
        let trial_limit = if self.options.replay.is_some() { usize::MAX } else { self.options.max_trials };
        let has_run = |trial: &Trial| self.results.iter().any(|result| result.trial == *trial);
        Exploration {
            results: self.results.clone(),
            left_out: self.planned().skip(trial_limit).filter(|trial| !has_run(trial)).collect(),
            // If the recording was cut short, `recorded_only` is the number of requests that it contains.
            recorded_only: self.is_recording_truncated.then_some(MAX_REQUESTS),
        }
    }

    /// Returns the timeline page of the last run that has ended.
    pub fn timeline(&self) -> String {
        timeline::page(self.last_timeline.as_slice())
    }
}

fn has_stalled(engine: &Engine, trial: &RunningTrial) -> bool {
    trial.idle_time(engine.now().real) > MIN_STALL_TIME + 2 * trial.baseline.duration
}
