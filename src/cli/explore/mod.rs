//! `leasehold explore` runs a test once undisturbed, which is the *first run*, and then once for each
//! *trial*. A trial injects one fault, or a rival client that competes for a lock. A *replay* runs only one
//! chosen trial after the first run.

mod process;

use std::collections::HashMap;
use std::ffi::OsString;
use std::io::{self, Write};
use std::num::NonZeroUsize;
use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Duration;

use leasehold::{Exploration, ExploreOptions, Explorer, Sandbox, Server, Trial, TrialOutcome};

use self::process::{RunOutcome, Runner};
use super::output_file::OutputFile;
use super::status::UsageError;
use super::{Exit, options, printable, system, tell_user};

/// How many of the last lines of the command's output the report shows. A replay shows the whole output.
const SHOWN_LINES: usize = 15;

/// Find lock bugs by rerunning a test with a rival client or a fault at each lock operation
#[derive(clap::Args)]
#[command(after_help = "Examples:\n  \
    leasehold explore -- pytest tests/test_billing.py\n  \
    leasehold explore --replay overtaken-invoice-del --timeline locks.html -- pytest tests/test_billing.py")]
pub struct Explore {
    /// Run only the trial with this id, and show all of its output
    #[arg(long, value_name = "ID")]
    replay: Option<String>,
    /// Write an HTML timeline of the earliest run that has a finding, or else of the last run, to this file
    #[arg(long, value_name = "FILE", value_parser = options::path())]
    timeline: Option<PathBuf>,
    /// Run at most this many trials. A trial is one rerun with a rival or a fault [default: 100]
    #[arg(long, value_name = "N")]
    trials: Option<NonZeroUsize>,
    /// How long a rival keeps the lock. A program that waits for longer gets the lock [default: 12s]
    #[arg(long, value_name = "DURATION", value_parser = options::duration)]
    wait: Option<Duration>,
    /// End each run after this long [default: end a trial that stalls or takes far longer than the first run]
    #[arg(long, value_name = "DURATION", value_parser = options::duration)]
    timeout: Option<Duration>,
    /// The sandbox's port, or 0 for a free one
    #[arg(long, value_name = "N", default_value_t = 0)]
    port: u16,
    /// Run no trials on the locks that match this glob, and report nothing about them. May be repeated
    #[arg(long, value_name = "GLOB")]
    ignore: Vec<String>,
    /// Treat the keys that match this glob as locks, whichever commands write them. May be repeated
    #[arg(long, value_name = "GLOB")]
    lock: Vec<String>,
    /// The test, which must connect to REDIS_URL
    #[arg(last = true, required = true, value_name = "COMMAND")]
    command: Vec<OsString>,
}

impl Explore {
    pub async fn run(self) -> Exit {
        if [self.wait, self.timeout].contains(&Some(Duration::ZERO)) {
            return Err(UsageError("--wait and --timeout must be longer than 0".into()).into());
        }
        let builder =
            self.lock.iter().fold(Server::builder().port(self.port), |it, glob| it.lock_pattern(glob));
        let sandbox = builder.start_sandbox()?;
        self.ignore.iter().try_for_each(|glob| sandbox.always_ignore(glob, None)).map_err(UsageError)?;
        let timeline =
            self.timeline.as_deref().map(|path| OutputFile::create("timeline", path)).transpose()?;
        let (explorer, mut saved) = (sandbox.explorer(self.options()), SavedRuns::default());
        let exit = self.explore(&sandbox, &explorer, &mut saved).await;
        // The timeline is written however the exploration ended, since it may show why a run failed.
        if let Some(timeline) = timeline {
            // A replay always shows the latest run, which is the replayed trial.
            let timeline_with_finding = saved.timeline.filter(|_| self.replay.is_none());
            timeline.write(&timeline_with_finding.unwrap_or_else(|| explorer.timeline()))?;
        }
        exit
    }

    /// Runs the command undisturbed and then once for each trial, and prints the results.
    async fn explore(&self, sandbox: &Sandbox, explorer: &Explorer, saved: &mut SavedRuns) -> Exit {
        let mut runner = Runner::new(&self.command, sandbox.url())?;
        tell_user("running the command as it is");
        let output = match runner.run(self.time_limit(None)).await? {
            RunOutcome::Ended { ended: status, output } if status.success() => output,
            RunOutcome::Ended { ended: status, output } => {
                explorer.abort().await;
                print_all_lines(&output)?;
                tell_user("the command fails with no rival and no fault, so fix that first");
                return Ok(status.exit());
            }
            RunOutcome::TimedOut { output } => {
                explorer.abort().await;
                print_all_lines(&output)?;
                return Err(
                    UsageError("the command outlasts --timeout with no rival and no fault".into()).into()
                );
            }
            // The command could not start, or a signal has interrupted this process.
            RunOutcome::Abandoned(exit) => return Ok(exit),
        };
        let has_findings = !explorer.finish().await.findings.is_empty();
        let trials = match explorer.trials() {
            // The undisturbed run used no lock, so there are no trials, but its findings are still reported.
            Err(_) if has_findings && self.replay.is_none() => Vec::new(),
            trials => trials.map_err(|error| UsageError(error.to_string()))?,
        };
        saved.add(explorer, Trial::FIRST_RUN, output, has_findings);
        if let Some(exit) = self.run_trials(sandbox, explorer, &mut runner, &trials, saved).await? {
            return Ok(exit);
        }
        let exploration = explorer.report();
        self.print(&exploration, saved)?;
        Ok(if exploration.has_findings() { ExitCode::FAILURE } else { ExitCode::SUCCESS })
    }

    fn options(&self) -> ExploreOptions {
        let options = ExploreOptions::default()
            .max_trials(self.trials.map_or(ExploreOptions::MAX_TRIALS, NonZeroUsize::get))
            .wait(self.wait.unwrap_or(ExploreOptions::WAIT));
        self.replay.iter().fold(options, ExploreOptions::replay)
    }

    /// Completes when a run reaches its time limit. `trial_explorer` is `None` for the first, undisturbed
    /// run, which has a limit only if `--timeout` is given.
    async fn time_limit(&self, trial_explorer: Option<&Explorer>) {
        match (self.timeout, trial_explorer) {
            (Some(timeout), _) => tokio::time::sleep(timeout).await,
            (None, Some(explorer)) => explorer.timed_out().await,
            (None, None) => std::future::pending().await,
        }
    }

    /// Runs each trial. Returns an exit status only if the trials were cut short, because of a signal or
    /// because the command could not start.
    async fn run_trials(
        &self,
        sandbox: &Sandbox,
        explorer: &Explorer,
        runner: &mut Runner<'_>,
        trials: &[Trial],
        saved: &mut SavedRuns,
    ) -> Result<Option<ExitCode>, Box<dyn std::error::Error>> {
        for (number, Trial { id, .. }) in (1..).zip(trials) {
            sandbox.reset();
            explorer.begin(id)?;
            // The outcome is added to this line later, so that a slow trial's name shows while it runs.
            let _stderr_may_be_closed =
                write!(io::stderr(), "leasehold: trial {number} of {}, {id}: ", trials.len());
            let (result, output) = match runner.run(self.time_limit(Some(explorer))).await? {
                RunOutcome::Ended { output, .. } => (explorer.finish().await, output),
                RunOutcome::TimedOut { output } => (explorer.abort().await, output),
                RunOutcome::Abandoned(exit) => return Ok(Some(exit)),
            };
            let _stderr_may_be_closed = writeln!(io::stderr(), "{}", result.outcome.name().replace('-', " "));
            if matches!(result.outcome, TrialOutcome::Failed | TrialOutcome::TimedOut)
                || self.replay.is_some()
            {
                saved.add(explorer, id, output, !result.findings.is_empty());
            }
        }
        Ok(None)
    }

    fn print(&self, exploration: &Exploration, saved: &SavedRuns) -> io::Result<()> {
        let mut out = io::stdout();
        let print_output_tail = |id: &str| match saved.outputs.get(id).filter(|it| !it.trim().is_empty()) {
            Some(output) if self.replay.is_none() => {
                writeln!(io::stdout(), "  Output of {id}:")?;
                print_last_lines(output, SHOWN_LINES, "    | ")
            }
            _ => Ok(()),
        };
        if let (Some(_), Some(replayed)) = (&self.replay, exploration.results.last()) {
            print_all_lines(&saved.outputs[&replayed.trial.id])?;
        }
        for group in exploration.findings() {
            writeln!(out)?;
            print_all_lines(&group.to_string())?;
            // Several trials may have had the same finding. The first of them serves as the example.
            let example_id = &group.trials[0].id;
            writeln!(out, "  Replay: {}", printable(self.replay_command(example_id)))?;
            print_output_tail(example_id)?;
        }
        if let Some(hung) = exploration.results.iter().find(|result| result.outcome == TrialOutcome::TimedOut)
        {
            writeln!(out, "\nThe command was ended after {}.", printable(&hung.trial.text))?;
            print_output_tail(&hung.trial.id)?;
        }
        writeln!(out, "\n{}", exploration.summary())
    }

    /// The command line that reruns one trial, under the same options.
    fn replay_command(&self, id: &str) -> String {
        let mut words: Vec<String> = ["leasehold", "explore", "--replay", id].map(String::from).into();
        let formatted = |span| humantime::format_duration(span).to_string();
        let options = [
            ("--wait", Vec::from_iter(self.wait.map(formatted))),
            ("--timeout", Vec::from_iter(self.timeout.map(formatted))),
            ("--port", Vec::from_iter((self.port != 0).then(|| self.port.to_string()))),
            ("--ignore", self.ignore.clone()),
            ("--lock", self.lock.clone()),
        ];
        for (name, values) in options {
            words.extend(values.into_iter().flat_map(|value| [name.into(), value]));
        }
        words.push("--".into());
        words.extend(self.command.iter().map(|word| word.to_string_lossy().into_owned()));
        system::command_line(&words)
    }
}

/// The output and the timeline that are kept for the report.
#[derive(Default)]
struct SavedRuns {
    /// What the command printed, by the trial's id.
    outputs: HashMap<String, String>,
    /// The HTML timeline of the earliest run that had a finding.
    timeline: Option<String>,
}

impl SavedRuns {
    fn add(&mut self, explorer: &Explorer, id: &str, output: String, has_findings: bool) {
        self.outputs.insert(id.into(), output);
        if has_findings && self.timeline.is_none() {
            self.timeline = Some(explorer.timeline());
        }
    }
}

fn print_all_lines(text: &str) -> io::Result<()> {
    print_last_lines(text, usize::MAX, "")
}

/// Prints the last `count` lines of a text, each after `margin` and with no control characters.
fn print_last_lines(text: &str, count: usize, margin: &str) -> io::Result<()> {
    let mut lines = text.lines().skip(text.lines().count().saturating_sub(count));
    lines.try_for_each(|line| writeln!(io::stdout(), "{margin}{}", printable(line)))
}
