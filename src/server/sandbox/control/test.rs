//! The `TEST.*` commands, with which a test framework begins each test and learns whether its use of locks
//! was correct.
//!
//! `TEST.SAVE` saves the current data as a *set-up*. `TEST.BEGIN` resets every sandbox (or *node*) to a
//! set-up. `TEST.END` compares the findings with those that the test declared through `TEST.EXPECT`. A test
//! can also be explored: its first run is recorded, and it is then rerun for each *trial*, with one injected
//! fault.

use std::sync::Arc;
use std::time::{Duration, Instant};

use serde_json::{Value, json};

use super::Answer;
use super::expectations::{self, Expectation};
use super::set_up::SetUp;
use crate::{ExploreOptions, Explorer, Finding, FindingKind, Sandbox, Trial, TrialOutcome};

/// How long to wait after a test for a release that is still in flight. Only a test that has left a lock held
/// waits the whole time.
const RELEASE_GRACE: Duration = Duration::from_millis(500);
const RELEASE_POLL_INTERVAL: Duration = Duration::from_millis(5);

const NOT_EXPLORING: &str = "trials follow a test that began as the first-run";

pub(super) struct Tests {
    nodes: Arc<[Sandbox]>,
    /// The saved data, indexed by the set-up's id and then by node. The set-up with id 0 has no data.
    set_ups: Vec<Vec<SetUp>>,
    expectations: Vec<Expectation>,
    run_kind: RunKind,
}

/// Whether and how the explorer takes part in the current run of a test.
enum RunKind {
    /// The test runs without the explorer.
    Plain,
    /// The explorer is recording the test's first run.
    First(Explorer),
    /// The explorer is rerunning the test with one injected fault.
    Trial(Explorer),
}

impl Tests {
    pub fn new(nodes: Arc<[Sandbox]>) -> Tests {
        let empty = nodes.iter().map(|_| SetUp::default()).collect();
        Tests { nodes, set_ups: vec![empty], expectations: Vec::new(), run_kind: RunKind::Plain }
    }

    /// Executes one `TEST.*` command.
    pub fn run(&mut self, command: &[&str]) -> Answer {
        match *command {
            ["TEST.SAVE"] => Ok(self.save().into()),
            ["TEST.REBASE", set_up, old_base, new_base] => self.rebase(set_up, old_base, new_base),
            ["TEST.BEGIN", set_up] => self.begin(set_up, None).map(Value::from),
            ["TEST.BEGIN", set_up, run_id] => self.begin(set_up, Some(run_id)).map(Value::from),
            ["TEST.TRIALS"] => Ok(self.trials()?.into_iter().map(|trial| trial.id).collect()),
            ["TEST.EXPECT", kind] => self.expect(kind, None).map(Value::from),
            ["TEST.EXPECT", kind, key] => self.expect(kind, Some(key)).map(Value::from),
            ["TEST.TIMELINE"] => Ok(self.timeline().into()),
            ["TEST.END", folder, name] => Ok(self.end(folder, name)),
            _ => Err(format!("unknown command, or wrong number of arguments: {command:?}")),
        }
    }

    /// Saves every node's data as a new set-up, and returns the set-up's id.
    fn save(&mut self) -> usize {
        let data = self.nodes.iter().map(|node| node.shared.with_engine(|engine| SetUp::of(engine)));
        self.set_ups.push(data.collect());
        self.set_ups.len() - 1
    }

    /// Saves a new set-up that has the changes from `old_base` to `set_up`, applied to `new_base`. Answers
    /// with its id. pytest needs this when a fixture ends before another fixture that was set up after it.
    fn rebase(&mut self, set_up: &str, old_base: &str, new_base: &str) -> Answer {
        let (data, old, new) = (self.set_up(set_up)?, self.set_up(old_base)?, self.set_up(new_base)?);
        let rebased = (0..self.nodes.len()).map(|node| data[node].rebased(&old[node], &new[node])).collect();
        self.set_ups.push(rebased);
        Ok((self.set_ups.len() - 1).into())
    }

    /// Each node's data in the set-up with this id.
    fn set_up(&self, id: &str) -> Result<&[SetUp], String> {
        let data = id.parse().ok().and_then(|id: usize| self.set_ups.get(id));
        Ok(data.ok_or_else(|| format!("no set-up has the id {id}"))?)
    }

    /// Begins a test from the set-up with this id. If the test is explored, `run_id` is `first-run` or a
    /// trial's id.
    fn begin(&mut self, set_up_id: &str, run_id: Option<&str>) -> Result<(), String> {
        let previous = std::mem::replace(&mut self.run_kind, RunKind::Plain);
        self.reset(set_up_id)?;
        self.run_kind = match (run_id, previous) {
            (None, _) => RunKind::Plain,
            (Some(_), _) if self.nodes.len() > 1 => return Err("the explorer needs a single node".into()),
            (Some(Trial::FIRST_RUN), previous) => {
                // The old explorer must be dropped before the new one is created, because dropping any
                // explorer ends the sandbox's current exploration.
                drop(previous);
                RunKind::First(self.nodes[0].explorer(ExploreOptions::default()))
            }
            (Some(id), RunKind::First(explorer) | RunKind::Trial(explorer)) => {
                explorer.begin(id).map_err(|error| error.to_string())?;
                RunKind::Trial(explorer)
            }
            (Some(_), RunKind::Plain) => return Err(NOT_EXPLORING.into()),
        };
        Ok(())
    }

    fn trials(&self) -> Result<Vec<Trial>, String> {
        match &self.run_kind {
            RunKind::Plain => Err(NOT_EXPLORING.into()),
            RunKind::First(explorer) | RunKind::Trial(explorer) => {
                explorer.trials().map_err(|error| error.to_string())
            }
        }
    }

    fn reset(&mut self, set_up_id: &str) -> Result<(), String> {
        self.expectations.clear();
        for (node, data) in self.nodes.iter().zip(self.set_up(set_up_id)?) {
            if node.with_hooks(|hooks, _| hooks.is_down) {
                node.restart().map_err(|error| error.to_string())?;
            }
            // Reading the findings marks them as read. Unread findings would survive the reset, and show in
            // this test's timeline.
            node.findings();
            node.reset();
            node.shared.with_engine(|engine| data.write_to(engine));
        }
        Ok(())
    }

    fn expect(&mut self, kind: &str, key: Option<&str>) -> Result<(), String> {
        let kind = FindingKind::named(kind.as_bytes())?;
        self.expectations.push(Expectation { kind, key: key.map(String::from) });
        Ok(())
    }

    fn timeline(&self) -> String {
        Sandbox::timeline_of(self.nodes.iter())
    }

    /// Ends the test called `name`. If the test fails, its timeline (an HTML page of its lock events) is
    /// written to `folder`. In the reply, `failure` is the test's error message, and `notice` is information
    /// that does not fail the test.
    fn end(&self, folder: &str, name: &str) -> Value {
        if let RunKind::Trial(explorer) = &self.run_kind {
            return self.end_trial(explorer, folder, name);
        }
        let (mut problems, mut trials_over_budget) = (self.problems(), 0);
        if let RunKind::First(explorer) = &self.run_kind {
            explorer.finish_blocking();
            problems.extend(self.trials().err());
            // The explorer's *budget* is its limit on the number of trials.
            trials_over_budget = explorer.report().left_out.len();
        }
        let failure = (!problems.is_empty())
            .then(|| expectations::report_failure(problems, &self.timeline(), folder, name));
        let notice = (trials_over_budget > 0)
            .then(|| format!("the explorer's budget leaves out {trials_over_budget} trials of {name}"));
        json!({ "failure": failure, "notice": notice })
    }

    /// Ends a trial. The findings come from the explorer, which leaves out those that the injected fault
    /// made unavoidable. Each finding's `story` is a sentence about the fault and what the program then did.
    fn end_trial(&self, explorer: &Explorer, folder: &str, name: &str) -> Value {
        let result = explorer.finish_blocking();
        let Trial { id, .. } = &result.trial;
        let unexpected = result.findings.iter().filter(|it| !self.is_expected(&it.finding));
        let described = unexpected
            .map(|it| format!("In the trial {id}, {}.\n{}", it.story, expectations::describe(&it.finding)));
        let problems: Vec<_> = described.collect();
        let failure = (!problems.is_empty()).then(|| {
            expectations::report_failure(problems, &explorer.timeline(), folder, &format!("{name} {id}"))
        });
        let skipped = (result.outcome == TrialOutcome::NotReached)
            .then(|| format!("the trial {id} was not reached, since the test went another way"));
        json!({ "failure": failure, "skipped": skipped })
    }

    fn is_expected(&self, finding: &Finding) -> bool {
        self.expectations.iter().any(|expectation| expectation.is_met_by(finding))
    }

    /// The findings that were not expected, and the expectations that were not met.
    fn problems(&self) -> Vec<String> {
        let findings = self.findings_after_grace();
        let unexpected = findings.iter().filter(|(_, finding)| !self.is_expected(finding));
        let described = unexpected.map(|(number, finding)| match self.nodes.len() {
            1 => expectations::describe(finding),
            _ => format!("node {number}: {}", expectations::describe(finding)),
        });
        let is_unmet = |expectation: &&Expectation| !findings.iter().any(|(_, it)| expectation.is_met_by(it));
        described.chain(self.expectations.iter().filter(is_unmet).map(Expectation::unmet)).collect()
    }

    /// Returns the findings, each with its node's number. If a lock is still held, this first waits briefly
    /// for its release.
    fn findings_after_grace(&self) -> Vec<(usize, Finding)> {
        let deadline = Instant::now() + RELEASE_GRACE;
        loop {
            let numbered_findings =
                |(number, node): (usize, &Sandbox)| node.findings().into_iter().map(move |it| (number, it));
            let findings: Vec<_> = (1..).zip(self.nodes.iter()).flat_map(numbered_findings).collect();
            let awaits_release =
                |finding: &Finding| finding.kind == FindingKind::StillHeld && !self.is_expected(finding);
            if Instant::now() >= deadline || !findings.iter().any(|(_, finding)| awaits_release(finding)) {
                return findings;
            }
            std::thread::sleep(RELEASE_POLL_INTERVAL);
        }
    }
}
