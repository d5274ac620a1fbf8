//! The explorer, which finds lock bugs in a program that never contends for its locks.
//!
//! The program's *first run* has no faults, and its requests are recorded. The program is then run again for
//! each *trial*. A trial injects one fault at one *step*, which is a place where the program uses a lock. The
//! fault is an error, a lost reply, or a *rival*: a simulated client that takes the lock.
//!
//! | Module | Job |
//! |---|---|
//! | `call`, `names`, `step` | Recognise a request, a key and a step from one run to the next |
//! | `recording` | Records the first run's requests, with the tracker's events |
//! | `baseline`, `plan` | Derive from the recording what the program normally does, and which trials to run |
//! | `runs` | Keeps the current run and the results |
//! | `running_trial`, `rival`, `owners` | Carry out one trial |
//! | `mistakes` | Separates the program's mistakes from the findings that the fault itself causes |
//! | `results`, `commands` | The public result types, and `SANDBOX.EXPLORE` |
//!
//! The caller runs the program and resets the sandbox between runs. An [`ExplorerState`] survives those
//! resets.

mod baseline;
mod call;
mod commands;
mod mistakes;
mod names;
mod owners;
mod plan;
mod recording;
mod results;
mod rival;
mod running_trial;
mod runs;
mod step;

use std::time::Duration;

use hashbrown::HashSet;

use self::call::Call;
pub(super) use self::commands::COMMANDS;
pub(crate) use self::commands::write_result;
use self::names::KeyName;
pub use self::results::{
    Exploration, ExploreError, FindingGroup, Trial, TrialFinding, TrialOutcome, TrialResult,
};
use self::runs::Run;
pub(crate) use self::runs::{Ending, Runs};
use super::{SandboxHooks, Task};
use crate::engine::hooks::{Request, Signal, Verdict};
use crate::engine::{DbKey, Engine, SessionId};
use crate::tracker::{EventKind, Tracker};

/// The limits of an exploration.
#[derive(Clone, Debug)]
#[must_use]
pub struct ExploreOptions {
    max_trials: usize,
    wait: Duration,
    replay: Option<String>,
}

impl ExploreOptions {
    /// The default of [`max_trials`](Self::max_trials).
    pub const MAX_TRIALS: usize = 100;

    /// The default of [`wait`](Self::wait). It is longer than the ten seconds that programs commonly wait for
    /// a lock.
    pub const WAIT: Duration = Duration::from_secs(12);

    /// Runs at most this many trials. The report lists those that are left out.
    pub fn max_trials(self, max_trials: usize) -> ExploreOptions {
        ExploreOptions { max_trials, ..self }
    }

    /// Sets how long a rival keeps the lock, in real time and up to a day. A program that waits for longer
    /// gets the lock.
    pub fn wait(self, wait: Duration) -> ExploreOptions {
        ExploreOptions { wait: wait.min(Duration::from_secs(24 * 60 * 60)), ..self }
    }

    /// Runs only the trial with this id.
    pub fn replay(self, id: impl Into<String>) -> ExploreOptions {
        ExploreOptions { replay: Some(id.into()), ..self }
    }
}

impl Default for ExploreOptions {
    fn default() -> ExploreOptions {
        ExploreOptions { max_trials: Self::MAX_TRIALS, wait: Self::WAIT, replay: None }
    }
}

/// A lock event, as the explorer reads it from the tracker.
struct ObservedEvent {
    kind: EventKind,
    key: DbKey,
    /// The same key as text, and its family. The ids in a key may differ between runs, so other runs
    /// recognise the key by its family.
    name: KeyName,
    /// Whether the lock has a lease after the event.
    has_lease: bool,
}

/// The state of the exploration in progress.
pub(crate) struct ExplorerState {
    pub runs: Runs,
    /// The request that is running, and its connection.
    call: Option<(Call, SessionId)>,
    /// The serial number of the first tracker event that the explorer has not read.
    next_serial: u64,
    /// The open connections that have used a key during the exploration.
    connections: HashSet<SessionId>,
}

fn tracker(engine: &Engine) -> &Tracker {
    engine.observer()
}

/// Starts to record a first run, and ends any earlier exploration.
pub(crate) fn start(engine: &mut Engine, options: ExploreOptions) {
    end(engine);
    let (runs, next_serial) = (Runs::new(engine, options), tracker(engine).next_serial());
    let state = ExplorerState { runs, call: None, next_serial, connections: HashSet::new() };
    super::with_hooks(engine, |hooks, _| hooks.explorer = Some(Box::new(state)));
}

/// Ends the exploration, if there is one, and aborts its current run.
pub(crate) fn end(engine: &mut Engine) {
    with_state(engine, |state, engine| state.runs.conclude(engine, Ending::Aborted));
    super::with_hooks(engine, |hooks, _| hooks.explorer = None);
}

/// Calls `work` with the exploration, if there is one. During the call, the exploration and all faults are
/// suspended, so that they do not affect the rival's requests.
pub(crate) fn with_state<T>(
    engine: &mut Engine,
    work: impl FnOnce(&mut ExplorerState, &mut Engine) -> T,
) -> Option<T> {
    let (mut state, faults) = super::with_hooks(engine, |hooks, _| {
        Some((hooks.explorer.take()?, std::mem::take(&mut hooks.faults)))
    })?;
    let result = work(&mut state, engine);
    // The events that `work` has caused are skipped, because they are not the program's.
    state.next_serial = tracker(engine).next_serial();
    super::with_hooks(engine, |hooks, _| (hooks.explorer, hooks.faults) = (Some(state), faults));
    Some(result)
}

/// Adds or removes the current trial's *obstacle*, if that change is due. An obstacle keeps the program from
/// getting its lock. Adding it makes the rival take the lock, and removing it frees the lock for the program.
pub(crate) fn update_obstacle(engine: &mut Engine) {
    with_state(engine, |state, engine| {
        if let Run::Trial(trial) = &mut state.runs.current
            && trial.is_obstacle_update_due(engine.now().real)
        {
            trial.update_obstacle(engine);
        }
    });
}

/// Called when the program has finished a test and is about to clean up after it.
pub(super) fn end_test(engine: &mut Engine) {
    with_state(engine, |state, engine| state.runs.end_test(engine));
}

impl ExplorerState {
    /// Whether the program has left a lock held, but still has a connection on which a release could arrive.
    pub fn awaits_release(&mut self, engine: &mut Engine) -> bool {
        !self.connections.is_empty() && self.runs.has_left_lock_held(engine)
    }
}

impl SandboxHooks {
    /// Decides what the exploration does with a request. `None` leaves the decision to the sandbox's ordinary
    /// faults, such as those added with `SANDBOX.FAULT`.
    pub(super) fn intercept_for_exploration(&mut self, engine: &Engine, request: Request) -> Option<Verdict> {
        let state = self.explorer.as_mut()?;
        state.next_serial = tracker(engine).next_serial();
        let call = Call::of(engine, request)?;
        let (mut verdict, rival_hold_time) = (None, state.runs.options.wait);
        if let Run::Trial(trial) = &mut state.runs.current {
            // Once the fault has been injected, a clean-up request such as `FLUSHDB` marks the end of the
            // test. `CallFirst` calls the given function before the request is handled.
            if trial.fault.is_some() && trial.baseline.is_cleanup(&call) {
                return Some(Verdict::CallFirst(end_test));
            }
            verdict = trial.inject_if_at_step(engine, &call, rival_hold_time);
            if verdict.is_some() {
                // Sending fails only if the server is stopping.
                let _ = self.tasks.send(Task::UpdateObstacle { after: rival_hold_time });
            }
            if trial.is_obstacle_update_due(engine.now().real) {
                return Some(Verdict::CallFirst(update_obstacle));
            }
        }
        if !call.keys.is_empty() {
            state.connections.insert(request.session.id);
        }
        state.call = Some((call, request.session.id));
        verdict
    }

    /// Reports the engine's activity to the current run.
    pub(super) fn observe_for_exploration(&mut self, engine: &Engine, signal: Signal) {
        let Some(state) = &mut self.explorer else { return };
        match (signal, &mut state.runs.current) {
            (Signal::Calling(command, args), Run::First(recording)) => recording.note_command(command, args),
            (Signal::Closed(connection), _) => drop(state.connections.remove(&connection)),
            // Serving the waiters is the last thing that a request or a timer does, so it has now finished.
            (Signal::WaitersServed, run) => {
                let (call, connection) = state.call.take().unzip();
                let events = read_events(engine, &mut state.next_serial);
                match run {
                    Run::First(recording) => recording.note_finished(engine, call, events),
                    Run::Trial(trial) => {
                        let connection = connection.and_then(|id| engine.live_session(id));
                        let is_blocked = connection.is_some_and(|session| session.is_blocked());
                        trial.note_finished(engine, call.as_ref(), is_blocked, &events);
                        if trial.is_obstacle_update_due(engine.now().real) {
                            self.start_task(Task::UpdateObstacle { after: Duration::ZERO });
                        }
                    }
                    Run::Over => {}
                }
            }
            _ => {}
        }
    }
}

/// Returns the tracker's events from `next_serial` on, and advances `next_serial` past them.
fn read_events(engine: &Engine, next_serial: &mut u64) -> Vec<ObservedEvent> {
    let events = tracker(engine).events_from(std::mem::replace(next_serial, tracker(engine).next_serial()));
    events
        .map(|(kind, key, has_lease)| ObservedEvent {
            kind,
            key: key.clone(),
            name: KeyName::of(key),
            has_lease,
        })
        .collect()
}
