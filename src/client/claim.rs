//! One owner's claim on one lock, from before it is asked for until after it is released.
//!
//! A [`Claim`] knows how long the lock can be relied on. That local deadline is always counted from
//! the moment at which a confirmed request was *sent*, and once it has passed nothing revives it.
//! A [`Stake`] is the duty to release a claim, which its destructor carries out if nobody else did.

use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::{Mutex, MutexGuard};
use tokio::sync::Notify;

use super::env::{Env, Owner};
use super::kinds::Tenure;
use super::spec::Spec;
use super::terms::less_drift;
use super::transport::Line;
use super::{Error, Loss};
use crate::clock::Moment;

pub(super) struct Claim {
    pub spec: Arc<Spec>,
    pub number: u64,
    pub owner: Owner,
    /// Signals any change of state, and the closing of any connection.
    pub changed: Notify,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    phase: Phase,
    /// How many stakes there are, beyond the first.
    reentries: usize,
    token: u64,
    deadline: Moment,
    /// When the server was told to end the lease. Later than `deadline` by the drift, and by whatever
    /// the kind does not trust.
    end: Moment,
    renewing: bool,
    /// Its place in the watchdog's schedule.
    due: Option<Moment>,
    /// The last push while asking, and the connection that brought it.
    event: Option<(u64, Event)>,
}

#[derive(Clone, Copy, Default, PartialEq)]
enum Phase {
    #[default]
    Asking,
    Held,
    Lost(Loss),
    Released,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Event {
    Granted { token: u64 },
    Refused,
    Lost,
}

impl Claim {
    pub fn env(&self) -> &Env {
        &self.spec.core.env
    }

    pub fn token(&self) -> u64 {
        self.state.lock().token
    }

    pub fn hold_count(&self) -> usize {
        self.state.lock().reentries + 1
    }

    pub fn was_granted(&self) -> bool {
        self.state.lock().phase != Phase::Asking
    }

    /// The state, with the deadline applied. The clock is read under the lock, so that no renewal can
    /// move a deadline that someone has seen pass.
    fn current(&self) -> (MutexGuard<'_, State>, Moment) {
        let mut state = self.state.lock();
        let now = self.env().clock.now();
        if state.phase == Phase::Held && now >= state.deadline {
            self.lose(&mut state, Loss::Expired);
        }
        (state, now)
    }

    fn lose(&self, state: &mut State, cause: Loss) {
        tracing::warn!(lock = self.spec.name, %cause, "lock lost");
        state.phase = Phase::Lost(cause);
        self.changed.notify_waiters();
    }

    fn standing(&self, state: &State) -> Result<(), Error> {
        match state.phase {
            Phase::Lost(cause) => Err(self.spec.lost(cause)),
            _ => Ok(()),
        }
    }

    /// The local deadline and the time until it, unless the lock is lost.
    pub fn deadline(&self) -> Result<(Moment, Duration), Error> {
        let (state, now) = self.current();
        self.standing(&state).map(|()| (state.deadline, state.deadline - now))
    }

    /// Completes once the deadline is other than `known`, or with the loss.
    pub async fn moved_from(&self, known: Moment) -> Result<Moment, Error> {
        loop {
            let changed = self.changed.notified();
            let (deadline, _) = self.deadline()?;
            if deadline != known {
                return Ok(deadline);
            }
            self.env().before(deadline, changed).await;
        }
    }

    pub async fn lost(&self) -> Error {
        let mut known = Moment::default();
        loop {
            match self.moved_from(known).await {
                Ok(deadline) => known = deadline,
                Err(lost) => return lost,
            }
        }
    }

    /// Takes a push from a native server.
    pub fn hear(&self, line: u64, event: Event) {
        let (mut state, _) = self.current();
        match state.phase {
            Phase::Asking => {
                state.event = Some((line, event));
                drop(state);
                self.changed.notify_waiters();
            }
            Phase::Held if event == Event::Lost => self.lose(&mut state, Loss::Revoked),
            _ => {}
        }
    }

    /// Forgets pushes that are about an earlier request.
    pub fn clear_event(&self) {
        self.state.lock().event = None;
    }

    /// What became of a request that was queued on `line`. `None` if that has closed.
    pub async fn event(&self, line: &Line) -> Option<Event> {
        loop {
            let changed = pin!(self.changed.notified());
            match self.state.lock().event {
                Some((from, event)) if from == line.id => return Some(event),
                _ if !line.is_open() => return None,
                _ => {}
            }
            changed.await;
        }
    }

    /// Starts the hold that a request sent at `sent` won. False if the server has since taken it back.
    pub fn begin(self: &Arc<Self>, sent: Moment, token: u64, renewing: bool) -> bool {
        let mut state = self.state.lock();
        if matches!(state.event, Some((_, Event::Lost))) {
            return false;
        }
        (state.phase, state.token, state.renewing) = (Phase::Held, token, renewing);
        match self.spec.kind.tenure {
            Tenure::Leased => self.count_from(&mut state, sent, self.spec.lease.term),
            _ => state.deadline = Moment::NEVER,
        }
        true
    }

    /// Takes the server's answer to a renewal for `term` that was sent at `sent`.
    pub fn renewed(self: &Arc<Self>, sent: Moment, term: Duration, held: bool) -> Result<(), Error> {
        let (mut state, _) = self.current();
        match state.phase {
            Phase::Held if held => {
                self.count_from(&mut state, sent, term);
                self.changed.notify_waiters();
            }
            Phase::Held => self.lose(&mut state, Loss::Revoked),
            _ => {}
        }
        self.standing(&state)
    }

    fn count_from(self: &Arc<Self>, state: &mut State, sent: Moment, term: Duration) {
        let trust = self.spec.kind.trust;
        state.end = state.end.max(sent + term);
        state.deadline = state.deadline.max(sent + less_drift(term.min(trust)));
        let period = if state.renewing {
            Some(self.spec.lease.term.min(term).min(trust) / 3)
        } else {
            (state.end - sent > trust).then(|| trust.min(term) / 3)
        };
        self.schedule(state, period.map(|period| sent + period));
    }

    /// The term that the watchdog should ask for now, if any.
    pub fn next_term(&self) -> Option<Duration> {
        let (state, now) = self.current();
        let renewal = state.renewing.then_some(self.spec.lease.term);
        let reassertion = (self.spec.kind.trust != Duration::MAX).then(|| state.end - now);
        renewal.max(reassertion).filter(|_| state.phase == Phase::Held)
    }

    /// Has the watchdog try again soon after a renewal that got no answer.
    pub fn retry_renewal(self: &Arc<Self>) {
        let (mut state, now) = self.current();
        if state.phase == Phase::Held {
            self.schedule(&mut state, Some(now + (self.spec.lease.term / 10).min(Duration::from_secs(1))));
        }
    }

    pub fn stop_renewing(&self) {
        self.state.lock().renewing = false;
    }

    fn schedule(self: &Arc<Self>, state: &mut State, due: Option<Moment>) {
        // Even if the time is the same: the watchdog may have taken the claim off its schedule since.
        if state.due.or(due).is_some() {
            self.spec.core.watchdog.reschedule(self, state.due, due);
            state.due = due;
        }
    }

    /// Gives up one stake. Returns how the lock stood, and whether that was the last.
    fn leave(self: &Arc<Self>) -> (Result<(), Error>, bool) {
        let (mut state, _) = self.current();
        let standing = self.standing(&state);
        if state.reentries > 0 {
            state.reentries -= 1;
            return (standing, false);
        }
        if state.phase != Phase::Asking {
            state.phase = Phase::Released;
        }
        self.schedule(&mut state, None);
        (standing, true)
    }

    /// Stops listening for pushes about this owner.
    pub fn unregister(&self) {
        if self.spec.kind.native {
            self.env().inbox.claims.remove(&self.number);
        }
    }
}

pub(super) struct Stake {
    pub claim: Arc<Claim>,
    /// Whether the server may have anything under this owner's name.
    pub owed: bool,
    /// Set once the stake is given up: whether it was the last.
    was_last: Option<bool>,
}

impl Stake {
    pub fn new(spec: &Arc<Spec>) -> Stake {
        let env = &spec.core.env;
        let (number, owner) = env.new_owner(spec.kind.owner_suffix);
        let (changed, state) = Default::default();
        let claim = Arc::new(Claim { spec: spec.clone(), number, owner, changed, state });
        if spec.kind.native {
            env.inbox.claims.insert(number, claim.clone());
        }
        Stake { claim, owed: false, was_last: None }
    }

    pub fn reenter(&self) -> Stake {
        self.claim.state.lock().reentries += 1;
        Stake { claim: self.claim.clone(), owed: true, was_last: None }
    }

    /// Releases on the server if this is the last stake, even if the lock seems lost.
    pub async fn release(mut self) -> Result<(), Error> {
        let (standing, last) = self.claim.leave();
        self.was_last = Some(last);
        if !last || !self.owed {
            return standing;
        }
        let spec = &self.claim.spec;
        let held = spec.core.release(&self.claim).await;
        self.owed = false;
        standing?;
        if held? { Ok(()) } else { Err(spec.lost(Loss::Revoked)) }
    }
}

impl Drop for Stake {
    fn drop(&mut self) {
        match self.was_last.unwrap_or_else(|| self.claim.leave().1) {
            true if self.owed => self.claim.spec.core.release_in_background(&self.claim),
            true => self.claim.unregister(),
            false => {}
        }
    }
}
