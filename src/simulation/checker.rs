//! Reads the history of a simulated run, and reports each guarantee that it violates.
//!
//! The checker shares no code with the client or the server. A lock has a number of *units*, such as a
//! semaphore's permits. The units that a holder takes are its *share*. An *attempt* is one call to acquire,
//! and a guard is *valid* until the deadline that it last reported. A *node* is a simulated server.
//!
//! A holder checks its guard when its work is `Done`, and then the lock is `Released`. Besides its locks, a
//! run has one countdown *latch*, which opens when its count reaches zero.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use super::history::{Attempt, AttemptEvent, HistoryEvent, QueueReply};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Violation {
    /// The valid guards together hold more than the lock allows (one holder, or a semaphore's permits), or
    /// another writer got in during a downgrade.
    TwoHolders,
    /// A fencing token was not higher than the one before it.
    TokenDidNotRise,
    /// A guard was lost before the deadline that it had reported, or it reported a deadline that was too
    /// early for its lease.
    EndedEarly,
    /// A guard passed its deadline, or its lock was deleted, and it did not report the loss.
    SilentLoss,
    /// A native lock was granted out of order.
    QueueJumped,
    /// A wait gave up before its timeout, or the result of a wait for the latch contradicts the latch's
    /// count.
    WrongWait,
    /// There was an error, a loss or a late answer, and no fault was severe enough to explain it.
    NeedlessFailure,
    /// A lock, key, task or connection was still there at the end.
    LeftBehind,
}

/// The facts about a run that its history does not show.
#[derive(Clone, Copy)]
pub struct Rules {
    /// Whether the run was free of faults.
    pub fault_free: bool,
    /// A renewed lease at least this long must survive the faults of the run.
    pub safe_lease: Duration,
    /// The latch's initial count.
    pub latch_count: usize,
    /// The prefixes of the keys that are meant to remain at the end.
    pub permanent_key_prefixes: &'static [&'static str],
}

/// In a run without faults, a refusal must come within this long after the end of its wait.
const MAX_REFUSAL_DELAY: Duration = Duration::from_millis(200);

/// What the checker knows about one attempt so far.
struct AttemptState {
    attempt: Attempt,
    requested_at: Duration,
    /// The deadline that the guard last reported.
    valid_until: Duration,
    /// An operator has deleted the lock since the attempt began, so any outcome is allowed except an
    /// unreported loss.
    was_force_released: bool,
    /// The lock is known to be lost, so its release must not report that it was held to the end.
    release_must_fail: bool,
}

#[derive(Default)]
struct Checker<'a> {
    now: Duration,
    /// Every attempt so far, by its number.
    attempts: BTreeMap<usize, AttemptState>,
    /// The numbers of the attempts that have a guard, valid or not.
    attempts_with_guard: BTreeSet<usize>,
    /// The last fencing token of each lock.
    tokens: BTreeMap<&'a str, u64>,
    /// For each lock, the last attempt that held all of its units.
    last_sole_holder: BTreeMap<&'a str, usize>,
    /// For each process, when its latest pause ends.
    paused_until: BTreeMap<usize, Duration>,
    /// The servers' queues as their replies reveal them, by node and lock.
    queues: BTreeMap<(usize, &'a str), Queue<'a>>,
    /// How many count-downs of the latch have been requested, whether or not they were confirmed.
    count_downs_begun: usize,
    /// The time at which each count-down of the latch was confirmed.
    count_downs_confirmed_at: Vec<Duration>,
    /// Whether the run has reached its last phase, in which every lock must be free.
    is_final_check: bool,
    /// The violations that the current event has revealed.
    new_violations: Vec<Violation>,
}

#[derive(Default)]
struct Queue<'a> {
    /// The waiters in order of arrival.
    waiters: Vec<Waiter<'a>>,
    /// The owner that was granted the lock last. It may repeat its request without waiting behind the others.
    last_granted: &'a str,
}

#[derive(Clone, Copy, PartialEq)]
struct Waiter<'a> {
    owner: &'a str,
    /// The connection on which the owner last sent its request.
    connection: usize,
}

/// Returns each violation, with the index of the event in `history` that reveals it.
pub fn check(history: &[(Duration, HistoryEvent)], rules: Rules) -> Vec<(Violation, usize)> {
    let (mut checker, mut violations) = (Checker::default(), Vec::new());
    for (index, (at, event)) in history.iter().enumerate() {
        checker.now = *at;
        checker.check_event(event, rules);
        violations.extend(checker.new_violations.drain(..).map(|violation| (violation, index)));
    }
    violations
}

impl<'a> Checker<'a> {
    fn require(&mut self, condition: bool, otherwise: Violation) {
        self.new_violations.extend((!condition).then_some(otherwise));
    }

    fn check_event(&mut self, event: &'a HistoryEvent, rules: Rules) {
        match event {
            HistoryEvent::Attempt(number, AttemptEvent::Requested(attempt)) => {
                let state = AttemptState {
                    attempt: attempt.clone(),
                    requested_at: self.now,
                    valid_until: self.now,
                    was_force_released: false,
                    release_must_fail: false,
                };
                self.attempts.insert(*number, state);
            }
            HistoryEvent::Attempt(number, attempt_event) => {
                let mut state = self.attempts.remove(number).expect("an attempt begins with its request");
                self.check_attempt_event(*number, &mut state, attempt_event, rules);
                self.attempts.insert(*number, state);
            }
            HistoryEvent::Answered { answer, node, connection, lock, owner } => {
                self.check_queue_order(*answer, *node, lock, Waiter { owner, connection: *connection })
            }
            HistoryEvent::Closed { connection } => {
                self.queues
                    .values_mut()
                    .for_each(|queue| queue.waiters.retain(|waiter| waiter.connection != *connection));
            }
            HistoryEvent::CountingDown => self.count_downs_begun += 1,
            HistoryEvent::CountedDown => self.count_downs_confirmed_at.push(self.now),
            HistoryEvent::Latch { open: true, .. } => {
                self.require(self.count_downs_begun >= rules.latch_count, Violation::WrongWait);
            }
            HistoryEvent::Latch { requested_at, open: false } => {
                let confirmed_before_wait =
                    self.count_downs_confirmed_at.iter().filter(|&at| at < requested_at).count();
                self.require(confirmed_before_wait < rules.latch_count, Violation::WrongWait);
            }
            HistoryEvent::ForceReleased(lock) => {
                for (number, state) in &mut self.attempts {
                    if state.attempt.shares.iter().any(|share| share.lock == *lock) {
                        state.was_force_released = true;
                        state.release_must_fail |= self.attempts_with_guard.contains(number);
                    }
                }
            }
            HistoryEvent::Paused { process, until } => drop(self.paused_until.insert(*process, *until)),
            HistoryEvent::Killed { process } => {
                self.attempts_with_guard.retain(|number| self.attempts[number].attempt.process != *process);
            }
            HistoryEvent::Note(..) => {}
            HistoryEvent::FinalCheck => self.is_final_check = true,
            HistoryEvent::Leftover(name) => {
                self.require(
                    rules.permanent_key_prefixes.iter().any(|prefix| name.starts_with(prefix)),
                    Violation::LeftBehind,
                );
            }
        }
    }

    fn check_attempt_event(
        &mut self,
        number: usize,
        state: &mut AttemptState,
        event: &AttemptEvent,
        rules: Rules,
    ) {
        let (is_before_deadline, was_force_released) =
            (self.now < state.valid_until, state.was_force_released);
        match *event {
            AttemptEvent::Granted { until, token } => {
                state.valid_until = until;
                self.check_grant(number, state, token);
            }
            AttemptEvent::Downgraded { from: write_attempt } => {
                // No other writer may have held the lock between the write lock and the read lock.
                let last_writer = self.last_sole_holder.get(state.attempt.shares[0].lock);
                self.require(last_writer == Some(&write_attempt), Violation::TwoHolders);
            }
            AttemptEvent::Renewed { until } => {
                self.require(is_before_deadline, Violation::SilentLoss);
                self.require(until >= state.valid_until || was_force_released, Violation::EndedEarly);
                state.valid_until = until;
            }
            AttemptEvent::Lost | AttemptEvent::Done { valid: false } => {
                let resumed_at = self.paused_until.get(&state.attempt.process).copied().unwrap_or_default();
                self.require(!is_before_deadline || was_force_released, Violation::EndedEarly);
                // A loss must be reported by the guard's deadline, or as soon as its paused process resumes.
                // This is not checked if an operator deleted the lock, or the loss was reported earlier.
                self.require(
                    state.release_must_fail || self.now <= state.valid_until.max(resumed_at),
                    Violation::SilentLoss,
                );
                let should_survive = state.attempt.renewed && state.attempt.lease >= rules.safe_lease;
                self.require(!should_survive || was_force_released, Violation::NeedlessFailure);
                state.release_must_fail = true;
                self.attempts_with_guard.remove(&number);
            }
            AttemptEvent::Done { valid: true } => {
                self.require(is_before_deadline, Violation::SilentLoss);
                self.attempts_with_guard.remove(&number);
            }
            AttemptEvent::Released { held: true } => {
                self.require(!state.release_must_fail, Violation::SilentLoss)
            }
            AttemptEvent::Released { held: false } => {
                self.require(!is_before_deadline || was_force_released, Violation::EndedEarly)
            }
            AttemptEvent::Busy => {
                let (waited, wait) = (self.now - state.requested_at, state.attempt.wait);
                self.require(waited >= wait, Violation::WrongWait);
                self.require(
                    !rules.fault_free || waited.saturating_sub(wait) < MAX_REFUSAL_DELAY,
                    Violation::NeedlessFailure,
                );
                self.require(!self.is_final_check, Violation::LeftBehind);
            }
            AttemptEvent::Unavailable => {
                self.require(self.now - state.requested_at >= state.attempt.wait, Violation::WrongWait);
                self.require(!(rules.fault_free || self.is_final_check), Violation::NeedlessFailure);
            }
            AttemptEvent::Failed(_) => self.require(
                !(rules.fault_free || self.is_final_check) || was_force_released,
                Violation::NeedlessFailure,
            ),
            AttemptEvent::Requested(_) | AttemptEvent::Cancelled => {}
        }
    }

    fn check_grant(&mut self, number: usize, state: &AttemptState, token: Option<u64>) {
        let lease = state.attempt.lease;
        // A guard may subtract 1% and 2 ms from its lease for clock drift.
        let earliest_deadline =
            (state.requested_at + lease - lease / 100).saturating_sub(Duration::from_millis(2));
        self.require(
            state.valid_until >= earliest_deadline && state.valid_until > self.now,
            Violation::EndedEarly,
        );
        self.attempts_with_guard.insert(number);
        if state.was_force_released {
            return;
        }
        for share in &state.attempt.shares {
            // This attempt is left out, because `check_event` has taken it out of `attempts` for now.
            let others = self.attempts_with_guard.iter().filter_map(|other| self.attempts.get(other));
            let valid = others.filter(|other| other.valid_until > self.now && !other.was_force_released);
            let held_shares =
                valid.flat_map(|other| &other.attempt.shares).filter(|other| other.lock == share.lock);
            let units_taken: u32 = held_shares.map(|other| other.units).sum();
            self.require(units_taken + share.units <= share.capacity, Violation::TwoHolders);
            if share.units == share.capacity {
                self.last_sole_holder.insert(share.lock, number);
            }
            if let Some(token) = token {
                let previous_token = self.tokens.insert(share.lock, token);
                self.require(previous_token < Some(token), Violation::TokenDidNotRise);
            }
        }
    }

    /// Updates the checker's copy of a lock's queue with a server's answer to `waiter`, and checks that a
    /// grant did not overtake an earlier waiter.
    fn check_queue_order(&mut self, answer: QueueReply, node: usize, lock: &'a str, waiter: Waiter<'a>) {
        let (queue, owner) = (self.queues.entry((node, lock)).or_default(), waiter.owner);
        let position = queue.waiters.iter().position(|queued| queued.owner == owner);
        let in_turn = match answer {
            QueueReply::Queued => {
                match position {
                    Some(position) => queue.waiters[position] = waiter,
                    None => queue.waiters.push(waiter),
                }
                return;
            }
            // If the owner has repeated its request on another connection, only the old request is refused.
            QueueReply::Refused => return queue.waiters.retain(|&queued| queued != waiter),
            QueueReply::GrantedAtOnce => queue.waiters.is_empty() || queue.last_granted == owner,
            QueueReply::GrantedAfterWaiting => position == Some(0),
        };
        queue.waiters.retain(|queued| queued.owner != owner);
        queue.last_granted = owner;
        self.require(in_turn, Violation::QueueJumped);
    }
}
