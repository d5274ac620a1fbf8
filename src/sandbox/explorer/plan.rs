//! Plans the trials of an exploration from the recording of the program's first run, which has no fault.
//!
//! A *trial* is a rerun of the program with one fault at one [`Step`], which is a place where the program
//! sends a request. The planner reads the recorded requests in order, and adds a trial for each [`TrialKind`]
//! that applies to each step. Keys that differ only in their ids, such as `order:1` and `order:27`, form a
//! *family*. The keys of one *group* share their trials. A group is usually one family. However, if a large
//! number of families differ in only one part of the name, that part is assumed to be an id too, and those
//! families form one group.

use std::sync::Arc;

use hashbrown::{HashMap, HashSet};

use super::baseline::Baseline;
use super::call::{Call, Operation};
use super::names::{FamilyId, KeyName};
use super::recording::{RecordedRequest, Recording};
use super::results::Trial;
use super::rival::Layout;
use super::step::{HeldLocks, KeyState, Step};
use crate::engine::commands::flag;
use crate::tracker::EventKind;

/// The fault that a trial injects. The *rival* is a simulated client that competes for the lock.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) enum TrialKind {
    /// The rival takes the lock first, and keeps it until the trial's time limit.
    Busy,
    /// The rival takes the lock first, and releases it once the program waits.
    BrieflyBusy,
    /// The program's lease expires, and the rival takes the lock.
    Overtaken,
    /// A request that the program sends while it holds a lock gets an error.
    Failing,
    /// The request runs, and its reply is lost.
    Unanswered,
}

pub(super) struct PlannedTrial {
    /// The trial's id and description, as the user sees them.
    pub trial: Trial,
    pub kind: TrialKind,
    pub step: Step,
    /// What the trial's description calls the step's request.
    pub label: String,
    /// How the program stores the trial's [`lock`](Self::lock). The rival uses the same format.
    pub layout: Arc<Layout>,
    /// How many earlier trials have the same kind and the same group of locks.
    earlier_similar_count: usize,
}

impl PlannedTrial {
    pub fn lock(&self) -> &KeyName {
        tested_lock(self.kind, &self.step)
    }
}

/// Returns the lock that a trial tests. For a `Failing` trial, that is the lock which the program holds while
/// its request fails.
fn tested_lock(kind: TrialKind, step: &Step) -> &KeyName {
    step.latest_other_held.as_ref().filter(|_| kind == TrialKind::Failing).unwrap_or(&step.key)
}

/// What a request does to one lock.
#[derive(Clone, Copy, PartialEq, Eq)]
enum LockEffect {
    Acquire,
    Reenter,
    Release,
    Renew,
    /// The request is refused, or has to wait. In the first run, that happens only if the program competes
    /// with itself for the lock.
    Refusal,
    /// The request causes no lock event, for example because it only reads the lock.
    Check,
}

impl LockEffect {
    fn of(recorded: &RecordedRequest, lock: &KeyName) -> LockEffect {
        let mut kinds = recorded.events.iter().filter(|event| event.name == *lock).map(|event| event.kind);
        let effect = kinds.find_map(|kind| match kind {
            EventKind::Acquired => Some(LockEffect::Acquire),
            EventKind::Reentered => Some(LockEffect::Reenter),
            // `Exited` undoes one re-entry, and `Removed` is a delete that is not known to be the holder's.
            EventKind::Released | EventKind::Exited | EventKind::Removed => Some(LockEffect::Release),
            // `Extended` is a change of the TTL that is not known to be the holder's.
            EventKind::Renewed | EventKind::Extended => Some(LockEffect::Renew),
            EventKind::Refused | EventKind::Waiting => Some(LockEffect::Refusal),
            _ => None,
        });
        effect.unwrap_or(LockEffect::Check)
    }

    /// Returns the *label* of a request with this effect: what a trial's description calls the request. A
    /// command is called by its name. A script or transaction is also named by its effect, as in
    /// `release script`.
    fn label(self, operation: Operation) -> String {
        let word = match self {
            _ if matches!(operation, Operation::Command(_)) => return operation.label(),
            LockEffect::Acquire | LockEffect::Refusal => "acquire",
            LockEffect::Reenter => "re-entry",
            LockEffect::Release => "release",
            LockEffect::Renew => "renewal",
            LockEffect::Check => "check",
        };
        format!("{word} {}", operation.label())
    }
}

/// What the planner remembers about one lock while it goes through the recording.
#[derive(Default)]
struct LockState {
    /// How the program stored the lock when it last acquired it.
    layout: Option<Arc<Layout>>,
    has_lease: bool,
    /// The [label](LockEffect::label) of the last request on the lock.
    last_label: String,
    /// The step and label of the first request that read the lock while it was free. This is cleared when
    /// the lock is acquired or cleaned up. A program that checks a lock before taking it gets a `Busy` trial
    /// at that check.
    first_read: Option<(Step, String)>,
}

/// A [`Step`] with each key replaced by its group of similar names. Steps of one class share their trials.
#[derive(PartialEq, Eq, Hash)]
struct StepClass {
    operation: Operation,
    /// Whether the program holds the step's own key.
    state: KeyState,
    /// How many other locks the program holds.
    other_held_count: usize,
    key_group: FamilyId,
    /// The group of the lock that the program acquired most recently, among the other locks that it holds.
    latest_other_held_group: Option<FamilyId>,
}

struct Planner<'a> {
    /// A summary of what the program did in its first run.
    baseline: &'a Baseline,
    /// The locks that the program holds at the current point in the recording.
    holds: HeldLocks,
    locks: HashMap<KeyName, LockState>,
    trials: Vec<PlannedTrial>,
    /// The combinations that already have a trial.
    planned: HashSet<(TrialKind, StepClass)>,
    /// How many trials of each kind each group of locks has.
    trial_counts: HashMap<(TrialKind, FamilyId), usize>,
    /// How often each trial id has been used, so that the second use can get the suffix `-2`, and so on.
    id_counts: HashMap<String, usize>,
}

/// Returns every trial, in the order to run them: each group of locks gets one trial of each kind before any
/// group gets a second trial of any kind.
pub(super) fn plan(recording: &Recording, baseline: &Baseline) -> Vec<Arc<PlannedTrial>> {
    let (holds, locks, trials, planned, trial_counts, id_counts) = Default::default();
    let mut planner = Planner { baseline, holds, locks, trials, planned, trial_counts, id_counts };
    recording.requests.iter().for_each(|recorded| planner.plan_request(recorded));
    planner.trials.sort_by_key(|trial| trial.earlier_similar_count);
    planner.trials.into_iter().map(Arc::new).collect()
}

impl Planner<'_> {
    /// Plans the trials for one recorded request, and then updates the locks' state from its events.
    fn plan_request(&mut self, recorded: &RecordedRequest) {
        let baseline = self.baseline;
        for event in recorded.events.iter().filter(|event| event.kind == EventKind::Acquired) {
            let layout = recorded.layouts.iter().find(|(family, _)| *family == event.name.family);
            self.locks.entry(event.name.clone()).or_default().layout =
                layout.map(|(_, layout)| Arc::clone(layout));
        }
        if let Some(call) = &recorded.call {
            let mut locks = call.key_names().filter(|&name| baseline.locks.contains(name)).peekable();
            // A test's clean-up, such as `FLUSHALL` or deleting a lock that is free, gets no trial. Nor does
            // library traffic, which is a client library's own bookkeeping and connection probes.
            if baseline.looks_like_cleanup(&self.holds, recorded, call) {
                locks.for_each(|name| self.locks.entry(name.clone()).or_default().first_read = None);
            } else if locks.peek().is_some() {
                locks.for_each(|name| self.plan_lock_request(recorded, call, name));
            } else if let Some(name) = call.key_names().next().filter(|_| !call.is_library_traffic()) {
                self.add_failing(self.holds.step(call.operation, name), &call.operation.label());
            }
        }
        for event in &recorded.events {
            self.holds.note(event.kind, &event.name, || baseline.always_releases(&event.name));
            if matches!(event.kind, EventKind::Acquired | EventKind::Renewed) {
                self.locks.entry(event.name.clone()).or_default().has_lease = event.has_lease;
            }
        }
    }

    fn plan_lock_request(&mut self, recorded: &RecordedRequest, call: &Call, name: &KeyName) {
        let (step, effect) = (self.holds.step(call.operation, name), LockEffect::of(recorded, name));
        let (label, key) = (effect.label(call.operation), &name.text);
        let lock = self.locks.entry(name.clone()).or_default();
        let previous_label = std::mem::replace(&mut lock.last_label, label.clone());
        match (step.state, effect) {
            (KeyState::Free, LockEffect::Check) if !call.command.has(flag::WRITE) => {
                lock.first_read.get_or_insert((step, label));
                return;
            }
            (KeyState::Free, LockEffect::Acquire) => {
                if let Some((first_read, label)) = lock.first_read.take() {
                    self.add(
                        TrialKind::Busy,
                        &first_read,
                        &label,
                        format!("a rival held {key:?} at your {label}"),
                    );
                }
                let held = format!("a rival held {key:?}");
                let no_label = "";
                self.add(TrialKind::Busy, &step, no_label, format!("{held} when you asked for it"));
                self.add(TrialKind::BrieflyBusy, &step, no_label, format!("{held} until you waited for it"));
                self.add_failing(step.clone(), &label);
            }
            (KeyState::Free, _) | (_, LockEffect::Refusal) => return,
            // A lock gets no `Overtaken` trial if it has no lease, and so cannot expire. Nor does a lock of
            // the Java library ShedLock, whose users must choose a lease that outlasts the work.
            _ if !lock.has_lease || lock.layout.as_ref().is_some_and(|it| it.is_shedlock_lock()) => {}
            _ => {
                let text = format!("the lease on {key:?} ended after your {previous_label}; a rival took it");
                self.add(TrialKind::Overtaken, &step, &label, text);
            }
        }
        if effect != LockEffect::Check {
            let text = format!("your {label} on {key:?} ran, and its reply was lost");
            self.add(TrialKind::Unanswered, &step, &label, text);
        }
    }

    /// Adds a `Failing` trial if, at this step, the program holds a lock other than the step's own key.
    fn add_failing(&mut self, step: Step, label: &str) {
        if let Some(held) = &step.latest_other_held {
            let text = format!("your {label} on {:?} failed while you held {:?}", step.key.text, held.text);
            self.add(TrialKind::Failing, &step, label, text);
        }
    }

    /// Adds a trial, unless an equivalent one is planned already. `text` is its description. `label` names
    /// the request, and is empty for a `Busy` or `BrieflyBusy` trial at the acquire itself.
    fn add(&mut self, kind: TrialKind, step: &Step, label: &str, text: String) {
        let names = &self.baseline.names;
        let lock = tested_lock(kind, step);
        let Some(layout) = self.locks.get(lock).and_then(|lock| lock.layout.clone()) else { return };
        let class = StepClass {
            operation: step.operation,
            state: step.state,
            other_held_count: step.other_held_count,
            key_group: names.group(&step.key),
            latest_other_held_group: step.latest_other_held.as_ref().map(|held| names.group(held)),
        };
        if !self.planned.insert((kind, class)) {
            return;
        }
        let count = self.trial_counts.entry((kind, names.group(lock))).or_default();
        let earlier_similar_count = std::mem::replace(count, *count + 1);
        let trial = Trial { id: self.new_id(kind, lock, label), text };
        let label = if label.is_empty() { step.operation.label() } else { label.into() };
        self.trials.push(PlannedTrial {
            trial,
            kind,
            step: step.clone(),
            label,
            layout,
            earlier_similar_count,
        });
    }

    /// Returns an id of the form `kind-lock-request`, such as `overtaken-invoice-del` for a `DEL` of
    /// `invoice:7`. Another exploration of the same program gives the same ids.
    fn new_id(&mut self, kind: TrialKind, lock: &KeyName, label: &str) -> String {
        let kind = match kind {
            TrialKind::Busy => "busy",
            TrialKind::BrieflyBusy => "briefly-busy",
            TrialKind::Overtaken => "overtaken",
            TrialKind::Failing => "failing",
            TrialKind::Unanswered => "unanswered",
        };
        let request = label.split(' ').next().unwrap_or_default().trim_start_matches("LOCK.").to_lowercase();
        let id = format!("{kind}-{}-{request}", lock.word_for_trial_id()).trim_end_matches('-').to_owned();
        let count = self.id_counts.entry(id.clone()).or_default();
        *count += 1;
        if *count == 1 { id } else { format!("{id}-{count}") }
    }
}
