//! One *trial* in progress: a rerun of the program under test with one fault.
//!
//! The trial watches the program's requests until its planned *step* (a place in the program) is reached, and
//! then injects the fault. Some faults leave an [`Obstacle`] that keeps the program from getting the lock,
//! such as the *rival*, a simulated client that holds it. The obstacle is removed when the program waits for
//! the lock or at a time limit, so that the program can finish.
//!
//! The [`Baseline`] is what the explorer learned from the program's first run, which had no fault. *Real*
//! time is the time that actually passes, whatever a test does to the sandbox's clock.

use std::sync::Arc;
use std::time::Duration;

use hashbrown::HashMap;

use super::ObservedEvent;
use super::baseline::Baseline;
use super::call::{Call, Operation};
use super::names::KeyName;
use super::plan::{PlannedTrial, TrialKind};
use super::rival::{self, Rival, WakeUp};
use super::step::{HeldLocks, KeyState, ends_hold};
use crate::clock::Moment;
use crate::engine::commands::Role;
use crate::engine::hooks::Verdict;
use crate::engine::{DbKey, Engine};
use crate::resp::Error;
use crate::sandbox;
use crate::tracker::EventKind;

/// The error with which a `Failing` trial answers a request. No client library retries after this error, so
/// the program has to deal with it.
const FAILURE: Error = Error::new("ERR leasehold's explorer has made this request fail");

/// The rival's lease is this much longer than the time for which it keeps the lock, so that the rival
/// releases the lock before it expires.
const LEASE_MARGIN: Duration = Duration::from_secs(1);

pub(super) struct RunningTrial {
    pub planned: Arc<PlannedTrial>,
    pub baseline: Arc<Baseline>,
    /// The locks that the program holds now.
    holds: HeldLocks,
    /// How often the program has acquired or re-entered the step's lock, or a lock that differs from it only
    /// in ids.
    pub acquisition_count: usize,
    /// `None` until the program reaches the step.
    pub fault: Option<TrialFault>,
    /// The real time of the program's last activity. Activity is a request that uses a key, subscribes or
    /// unsubscribes, and also the removal of an obstacle that the program has met. A renewal does not count.
    last_active_at: Moment,
    /// The serial number of the first event that the tracker logs after the last request that counted as
    /// activity.
    pub first_serial_after_activity: u64,
}

/// A fault that has been injected: the request that it hit, and what the program has done since.
pub(super) struct TrialFault {
    /// The key that the fault is aimed at.
    key: DbKey,
    /// The same key, under the name by which the explorer recognises it in different runs of the program.
    pub lock: KeyName,
    /// All the keys of the step's request.
    pub keys: Vec<KeyName>,
    /// The locks that the program held at the fault, oldest first. Locks that it normally leaves to expire
    /// are not included.
    pub held: Vec<KeyName>,
    /// Whether the request was `EVAL`, as opposed to `EVALSHA` or a plain command.
    pub was_sent_with_eval: bool,
    /// Whether the program has undone a re-entry of the lock since the fault.
    pub has_undone_reentry: bool,
    /// The name of the first request that deleted, overwrote or renewed the rival's lock, in the form that
    /// a trial's description uses.
    pub offending_request: Option<String>,
    obstacle: Obstacle,
    /// How often the program has sent each command, script or transaction that uses the lock while the
    /// obstacle was there.
    operation_counts: HashMap<Operation, usize>,
    /// Whether the program has waited for the lock since it met the obstacle, by polling, subscribing or
    /// blocking.
    has_waited: bool,
    /// The real time at which the obstacle is removed at the latest.
    pub ends_at: Moment,
}

/// What keeps the program from getting the lock.
enum Obstacle {
    None,
    /// The rival is about to take the lock.
    RivalPending,
    Rival(Rival),
    /// The program's own hold, which it may not know of, since the reply to its acquire was lost.
    UnconfirmedHold,
}

impl RunningTrial {
    pub fn new(engine: &Engine, planned: Arc<PlannedTrial>, baseline: Arc<Baseline>) -> RunningTrial {
        let (holds, last_active_at) = (HeldLocks::default(), engine.now().real);
        RunningTrial {
            planned,
            baseline,
            holds,
            acquisition_count: 0,
            fault: None,
            last_active_at,
            first_serial_after_activity: 0,
        }
    }

    /// If `call` is the planned step, injects the fault and returns what to do with the request. The
    /// obstacle stays for at most `time_limit`.
    pub fn inject_if_at_step(
        &mut self,
        engine: &Engine,
        call: &Call,
        time_limit: Duration,
    ) -> Option<Verdict> {
        let PlannedTrial { step, kind, .. } = &*self.planned;
        let is_step = |name| self.baseline.matches(step, &self.holds.step(call.operation, name));
        let (key, lock) = call.keys.iter().find(|(_, name)| self.fault.is_none() && is_step(name))?.clone();
        let stored = engine.store().database(key.db).entries.get(&key.key);
        let (obstacle, verdict) = match kind {
            // In these two kinds of trial the rival takes the lock first, which it cannot do if the key
            // exists.
            TrialKind::Busy | TrialKind::BrieflyBusy if stored.is_some() => return None,
            // `Failing` answers the request with an error. `Unanswered` runs it but withholds its reply.
            TrialKind::Failing => (Obstacle::None, Verdict::Fail(FAILURE)),
            // An unanswered request for a free lock may acquire the lock without the program knowing.
            TrialKind::Unanswered if step.state == KeyState::Free => {
                (Obstacle::UnconfirmedHold, Verdict::RunUnanswered)
            }
            TrialKind::Unanswered => (Obstacle::None, Verdict::RunUnanswered),
            _ => (Obstacle::RivalPending, Verdict::Run),
        };
        self.fault = Some(TrialFault {
            held: self.holds.due_for_release().iter().cloned().collect(),
            key,
            lock,
            keys: call.key_names().cloned().collect(),
            was_sent_with_eval: call.command.name == "eval",
            has_undone_reentry: false,
            offending_request: None,
            obstacle,
            operation_counts: HashMap::new(),
            has_waited: false,
            ends_at: engine.now().real + time_limit,
        });
        Some(verdict)
    }

    /// Updates the trial after a request (`call`) or a timer (no `call`) has run. `is_blocked` is true if the
    /// request still waits for its reply.
    pub fn note_finished(
        &mut self,
        engine: &Engine,
        call: Option<&Call>,
        is_blocked: bool,
        events: &[ObservedEvent],
    ) {
        let (baseline, planned) = (&self.baseline, &self.planned);
        for ObservedEvent { kind, name, .. } in events {
            self.holds.note(*kind, name, || baseline.always_releases_similar(name));
            let is_acquisition = matches!(kind, EventKind::Acquired | EventKind::Reentered);
            self.acquisition_count +=
                usize::from(is_acquisition && baseline.names.matches(&planned.step.key, name));
        }
        let is_renewal = !events.is_empty() && events.iter().all(|event| event.kind == EventKind::Renewed);
        // The commands that reply with pushes are those that subscribe or unsubscribe.
        if call.is_some_and(|it| !it.keys.is_empty() || it.command.replies_with_pushes()) && !is_renewal {
            (self.last_active_at, self.first_serial_after_activity) =
                (engine.now().real, super::tracker(engine).next_serial());
        }
        let Some(fault) = &mut self.fault else { return };
        if let Some(call) = call {
            fault.note_obstructed_request(call, is_blocked, events);
        }
        for event in events.iter().filter(|event| event.name == fault.lock) {
            // `Exited` is a release that only undoes a re-entry, so the lock is still held.
            fault.has_undone_reentry |= event.kind == EventKind::Exited;
            // `Extended` is a change of the TTL by someone other than the holder, unlike `Renewed`.
            if matches!(event.kind, EventKind::Removed | EventKind::Overwritten | EventKind::Extended) {
                let is_step = |call: &Call| call.operation == planned.step.operation;
                let label =
                    call.map(|it| if is_step(it) { planned.label.clone() } else { it.operation.label() });
                fault.offending_request = fault.offending_request.take().or(label);
            }
            // A re-entry or a renewal shows that the program knows that it holds the lock.
            let is_known_hold = matches!(event.kind, EventKind::Reentered | EventKind::Renewed);
            if ends_hold(event.kind) || (is_known_hold && matches!(fault.obstacle, Obstacle::UnconfirmedHold))
            {
                fault.obstacle = Obstacle::None;
            }
        }
    }

    /// Whether it is time to add or remove the obstacle.
    pub fn is_obstacle_update_due(&self, now: Moment) -> bool {
        let Some(fault) = &self.fault else { return false };
        let is_past_limit = now >= fault.ends_at;
        match fault.obstacle {
            Obstacle::None => false,
            Obstacle::RivalPending => true,
            // In a `Busy` trial the rival stays until the time limit, even if the program waits.
            Obstacle::Rival(_) => is_past_limit || (fault.has_waited && self.planned.kind != TrialKind::Busy),
            // Even past the time limit, an unconfirmed hold stays until the program asks for the lock.
            Obstacle::UnconfirmedHold => fault.has_waited || (is_past_limit && fault.has_met_obstacle()),
        }
    }

    /// Adds or removes the obstacle. Call this when [`is_obstacle_update_due`](Self::is_obstacle_update_due)
    /// returns true.
    pub fn update_obstacle(&mut self, engine: &mut Engine) {
        match self.fault.as_ref().map(|fault| &fault.obstacle) {
            Some(Obstacle::RivalPending) => self.add_rival(engine),
            Some(_) => self.free_lock(engine),
            None => {}
        }
    }

    /// Frees the lock for the program, whether the rival or the program's own unconfirmed hold has it.
    fn free_lock(&mut self, engine: &mut Engine) {
        let Some(fault) = &mut self.fault else { return };
        if fault.has_met_obstacle() {
            self.last_active_at = engine.now().real;
        }
        if matches!(fault.obstacle, Obstacle::UnconfirmedHold) {
            let key = &fault.key;
            sandbox::expire(engine, key.db, &key.key);
            rival::wake(engine, key, &wake_ups(&self.baseline, &self.planned, key));
        }
        self.remove_obstacle(engine);
    }

    fn add_rival(&mut self, engine: &mut Engine) {
        let Some(fault) = &mut self.fault else { return };
        let (key, now) = (&fault.key, engine.now().real);
        // The baseline showed that this key is a lock. The store is told so now, because this trial may fail
        // before the store has seen enough requests to recognise the lock itself.
        engine.store_mut().classifier.families.insert(&key.key);
        // In an `Overtaken` trial, the program's lease expires and the rival then takes the lock.
        if self.planned.kind == TrialKind::Overtaken {
            sandbox::expire(engine, key.db, &key.key);
        }
        let rival = Rival::take(engine, key, &self.planned.layout, fault.ends_at - now + LEASE_MARGIN);
        // One of the program's own waiters may have taken the lock first.
        fault.obstacle = rival.map_or(Obstacle::None, Obstacle::Rival);
    }

    /// Clears the obstacle. If the obstacle is the rival, the rival releases the lock.
    pub fn remove_obstacle(&mut self, engine: &mut Engine) {
        let Some(fault) = &mut self.fault else { return };
        if let Obstacle::Rival(rival) = std::mem::replace(&mut fault.obstacle, Obstacle::None) {
            rival.release(engine, &wake_ups(&self.baseline, &self.planned, &fault.key));
        }
    }

    pub fn has_waited(&self) -> bool {
        self.fault.as_ref().is_some_and(|fault| fault.has_waited)
    }

    /// Whether the program was still waiting when the rival reached its time limit. This applies only to a
    /// `Busy` trial, in which the rival keeps the lock until then.
    pub fn has_outwaited_rival(&self) -> bool {
        let waited_past_limit = |fault: &TrialFault| fault.has_waited && self.last_active_at > fault.ends_at;
        self.planned.kind == TrialKind::Busy && self.fault.as_ref().is_some_and(waited_past_limit)
    }

    /// How long the program has been inactive since the fault. Time spent waiting for the obstacle to be
    /// removed does not count.
    pub fn idle_time(&self, now: Moment) -> Duration {
        let is_unobstructed =
            |it: &TrialFault| matches!(it.obstacle, Obstacle::None) || !it.has_met_obstacle();
        if self.fault.as_ref().is_some_and(is_unobstructed) {
            now - self.last_active_at
        } else {
            Duration::ZERO
        }
    }
}

impl TrialFault {
    /// Whether the program has sent a request for the lock while the obstacle was there.
    fn has_met_obstacle(&self) -> bool {
        !self.operation_counts.is_empty()
    }

    /// Records a request that the program sent while the obstacle was there, and works out whether the
    /// program is waiting.
    fn note_obstructed_request(&mut self, call: &Call, is_blocked: bool, events: &[ObservedEvent]) {
        let is_acquisition = events.iter().any(|it| it.kind == EventKind::Acquired && it.name == self.lock);
        if matches!(self.obstacle, Obstacle::None) || is_acquisition {
            return;
        }
        if call.key_names().any(|name| *name == self.lock) {
            let count = self.operation_counts.entry(call.operation).or_default();
            *count += 1;
            // A repeated operation means that the program is polling.
            self.has_waited |= *count > 1;
        }
        self.has_waited |= self.has_met_obstacle() && (is_blocked || call.command.role == Role::Subscribes);
    }
}

/// Returns the commands that the program sends after a release, to wake the waiters of this lock.
fn wake_ups(baseline: &Baseline, planned: &PlannedTrial, key: &DbKey) -> Vec<WakeUp> {
    let Some(release) = baseline.releases.get(&planned.step.key.family) else {
        return Vec::new();
    };
    release.wake_ups.iter().map(|wake_up| wake_up.for_lock(&release.key.key, &key.key)).collect()
}
