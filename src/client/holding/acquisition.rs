//! The state of one acquisition of one lock, from before the first request until after the release.
//!
//! An [`Acquisition`] keeps a *local deadline*: the time until which the holder can rely on the lock. A
//! lease's length is its *term*. The deadline is the time at which the last successful acquire or renewal was
//! *sent*, plus the term, minus an allowance for clock drift. The server starts counting later, when the
//! request arrives, so the deadline always comes before the lease ends on the server. Once the deadline has
//! passed the lock is lost, even if a renewal then succeeds.
//!
//! Two settings bound a hold: the lock stays taken for `hold_at_least` even if it is released sooner, and its
//! lease is never renewed beyond `hold_at_most`.

use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::{Mutex, MutexGuard};
use smallvec::SmallVec;
use tokio::sync::Notify;

use super::schedule::{Schedule, ScheduleKey};
use crate::client::base::{Error, Loss, minus_clock_drift};
use crate::client::kinds::{Grant, LockSettings};
use crate::client::transport::ConnectionState;
use crate::clock::Moment;

/// The longest pause before a failed renewal is tried again.
const MAX_RENEWAL_RETRY_PAUSE: Duration = Duration::from_secs(1);

/// The id under which an acquisition holds its lock. It is `uuid:number`, as in Redisson, but the number
/// identifies an acquisition instead of a thread.
pub(super) type Owner = SmallVec<[u8; 64]>;

pub(in crate::client) struct Acquisition {
    pub lock: Arc<LockSettings>,
    pub owner: Owner,
    /// The number in `owner`.
    pub(super) number: u64,
    /// Notified when the state changes, and when any of the client's connections closes.
    pub(super) changed: Notify,
    /// The client's schedule of renewals, from which the watchdog task takes the leases that are due.
    schedule: Arc<Schedule<Acquisition>>,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    phase: Phase,
    /// How many guards share this acquisition, beyond the first.
    reentries: usize,
    /// The fencing token, or 0 if the lock has none.
    token: u64,
    /// The local deadline, until which the lock can be relied on.
    deadline: Moment,
    /// The end of the lease that the client asked the server for. `deadline` is earlier, because it allows
    /// for clock drift. For a read lock, whose lease another client can shorten, `deadline` also counts no
    /// more of the term than [`LockSettings::max_trusted_term`].
    lease_end: Moment,
    /// When the caller got the lock. It is `None` while a multi-lock waits for its other locks.
    held_since: Option<Moment>,
    /// Whether a release frees the lock at once, even if `hold_at_least` has not passed.
    ignores_hold_at_least: bool,
    /// Identifies this acquisition's latest entry in the schedule. The watchdog may have removed that entry
    /// already.
    schedule_key: Option<ScheduleKey>,
    /// The last event that a server pushed while the lock was being requested.
    pushed: Option<PushedEvent>,
}

#[derive(Clone, Copy)]
struct PushedEvent {
    connection_id: u64,
    event: OwnerEvent,
}

#[derive(Clone, Copy, Default, PartialEq)]
enum Phase {
    #[default]
    Requesting,
    Held,
    Lost(Loss),
    Released,
}

/// What a leasehold server can push to the client about one owner.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum OwnerEvent {
    /// The owner's queued request has been granted.
    Granted { token: u64 },
    /// The request has been granted, but the server takes the lock back after a few seconds unless the owner
    /// renews it to show that it is alive.
    Offered,
    /// The wait has ended without the lock.
    Refused,
    /// The owner held the lock, and no longer does.
    Lost,
}

/// When the caller's hold starts. `hold_at_least`, `hold_at_most` and a *fixed* lease (a lease that is not
/// renewed) all count from then.
#[derive(Clone, Copy)]
pub(in crate::client) enum HoldStart {
    AtGrant,
    /// The hold starts at [`Acquisition::start_hold`], once a multi-lock has all its locks. Until then the
    /// lease is renewed, even if it is a fixed lease.
    Deferred,
}

/// The arguments of the release request that is sent once the last guard of an acquisition has gone.
#[derive(Clone, Copy)]
pub(super) struct PendingRelease {
    /// Whether the client saw a grant. If not, the release only withdraws the request.
    pub was_granted: bool,
    /// How much longer the lock must stay taken, because of [`LockSettings::hold_at_least`].
    pub keep_for: Duration,
}

impl Acquisition {
    pub(super) fn new(
        lock: &Arc<LockSettings>,
        number: u64,
        owner: Owner,
        schedule: &Arc<Schedule<Self>>,
    ) -> Arc<Self> {
        let (changed, state) = Default::default();
        Arc::new(Acquisition {
            lock: lock.clone(),
            owner,
            number,
            changed,
            schedule: schedule.clone(),
            state,
        })
    }

    pub fn token(&self) -> u64 {
        self.state.lock().token
    }

    pub fn hold_count(&self) -> usize {
        self.state.lock().reentries + 1
    }

    pub fn cancel_hold_at_least(&self) {
        self.state.lock().ignores_hold_at_least = true;
    }

    /// Locks the state, marks the lock as lost if its deadline has passed, and returns the state and the
    /// time. The clock is read under the mutex, so that no renewal can move a deadline that another thread
    /// has seen pass.
    fn refreshed_state(&self) -> (MutexGuard<'_, State>, Moment) {
        let mut state = self.state.lock();
        let now = self.schedule.context.clock.now();
        if state.phase == Phase::Held && now >= state.deadline {
            let cause = if self.has_reached_hold_limit(&state) { Loss::HeldTooLong } else { Loss::Expired };
            self.mark_lost(&mut state, cause);
        }
        (state, now)
    }

    /// The time at which the hold will have lasted for `hold_at_most`.
    fn hold_limit(&self, state: &State) -> Moment {
        state.held_since.map_or(Moment::NEVER, |since| since + self.lock.hold_at_most)
    }

    /// Whether the lease already reaches as far as `hold_at_most` allows.
    fn has_reached_hold_limit(&self, state: &State) -> bool {
        state.lease_end >= self.hold_limit(state)
    }

    /// Whether the watchdog should renew the lease.
    fn needs_renewal(&self, state: &State) -> bool {
        (self.lock.lease.renewed || state.held_since.is_none()) && !self.has_reached_hold_limit(state)
    }

    fn mark_lost(&self, state: &mut State, cause: Loss) {
        tracing::warn!(lock = self.lock.name, %cause, "lock lost");
        state.phase = Phase::Lost(cause);
        self.changed.notify_waiters();
    }

    fn fail_if_lost(&self, state: &State) -> Result<(), Error> {
        match state.phase {
            Phase::Lost(cause) => Err(self.lock.lost_error(cause)),
            _ => Ok(()),
        }
    }

    /// The local deadline and the time until it, unless the lock is lost.
    pub fn deadline(&self) -> Result<(Moment, Duration), Error> {
        let (state, now) = self.refreshed_state();
        self.fail_if_lost(&state).map(|()| (state.deadline, state.deadline - now))
    }

    /// Completes with the new deadline once it differs from `known`, or with an error once the lock is lost.
    pub async fn deadline_moved(&self, known: Moment) -> Result<Moment, Error> {
        loop {
            let changed = self.changed.notified();
            let (deadline, _) = self.deadline()?;
            if deadline != known {
                return Ok(deadline);
            }
            self.schedule.context.with_deadline(deadline, changed).await;
        }
    }

    /// Completes once the lock is lost.
    pub async fn lost(&self) -> Error {
        let mut known = Moment::default();
        loop {
            match self.deadline_moved(known).await {
                Ok(deadline) => known = deadline,
                Err(lost) => return lost,
            }
        }
    }

    /// Records an event that a server has pushed.
    pub(super) fn record_event(&self, connection_id: u64, event: OwnerEvent) {
        let (mut state, _) = self.refreshed_state();
        match state.phase {
            Phase::Requesting => {
                state.pushed = Some(PushedEvent { connection_id, event });
                drop(state);
                self.changed.notify_waiters();
            }
            Phase::Held if event == OwnerEvent::Lost => self.mark_lost(&mut state, Loss::Revoked),
            _ => {}
        }
    }

    /// Forgets the last pushed event, which concerns an earlier request.
    pub(super) fn clear_event(&self) {
        self.state.lock().pushed = None;
    }

    /// Waits for the outcome of a request that was queued on `connection`. Returns `None` if the connection
    /// closes.
    pub(super) async fn next_event(&self, connection: &ConnectionState) -> Option<OwnerEvent> {
        loop {
            let changed = pin!(self.changed.notified());
            match self.state.lock().pushed {
                Some(pushed) if pushed.connection_id == connection.id => return Some(pushed.event),
                _ if !connection.is_open() => return None,
                _ => {}
            }
            changed.await;
        }
    }

    /// Records a grant whose lease began no earlier than `sent`. Returns false if the server has since pushed
    /// that the lock is lost.
    pub fn record_grant(self: &Arc<Self>, sent: Moment, token: u64, start: HoldStart) -> bool {
        let mut state = self.state.lock();
        if state.pushed.is_some_and(|pushed| pushed.event == OwnerEvent::Lost) {
            return false;
        }
        (state.phase, state.token) = (Phase::Held, token);
        state.held_since = matches!(start, HoldStart::AtGrant).then_some(sent);
        match self.lock.kind.grant {
            Grant::Lease => self.count_lease_from(&mut state, sent, self.lock.initial_term()),
            // Other grants, such as a plain semaphore's permits, never expire.
            _ => state.deadline = Moment::NEVER,
        }
        true
    }

    /// Starts a hold that was granted with [`HoldStart::Deferred`].
    pub(super) fn start_hold(&self) {
        let (mut state, now) = self.refreshed_state();
        state.held_since = Some(now);
    }

    /// The longest term that `hold_at_most` still allows, or an error if the lock is lost.
    pub(super) fn longest_term(&self) -> Result<Duration, Error> {
        let (state, now) = self.refreshed_state();
        self.fail_if_lost(&state).map(|()| self.hold_limit(&state) - now)
    }

    /// Returns the term that the watchdog should ask for now, and the local deadline, or `None` if the lock
    /// is not held. A term of zero only checks that the owner still holds the lock.
    pub(super) fn next_renewal(&self) -> Option<(Duration, Moment)> {
        let (state, now) = self.refreshed_state();
        let renewal_term =
            self.needs_renewal(&state).then(|| self.lock.lease.term.min(self.lock.hold_at_most));
        // Only a read lock has a finite `max_trusted_term`. A renewal by a Redisson reader may have shortened
        // that lock's lease, so even a fixed lease is requested again, up to its original end.
        let rest_of_lease = (self.lock.max_trusted_term != Duration::MAX).then(|| state.lease_end - now);
        let wanted_term = renewal_term.max(rest_of_lease).unwrap_or_default();
        let term = wanted_term.min(self.hold_limit(&state) - now);
        (state.phase == Phase::Held).then_some((term, state.deadline))
    }

    /// Records the reply to a renewal for `term` that was sent at `sent`. `is_still_held` says whether the
    /// owner still held the lock on the server.
    pub(super) fn record_renewal(
        self: &Arc<Self>,
        sent: Moment,
        term: Duration,
        is_still_held: bool,
    ) -> Result<(), Error> {
        let (mut state, _) = self.refreshed_state();
        match state.phase {
            Phase::Held if is_still_held => {
                self.count_lease_from(&mut state, sent, term);
                self.changed.notify_waiters();
            }
            Phase::Held => self.mark_lost(&mut state, Loss::Revoked),
            _ => {}
        }
        self.fail_if_lost(&state)
    }

    /// Schedules a failed renewal to be tried again after a short pause.
    pub(super) fn retry_renewal(self: &Arc<Self>) {
        let (mut state, now) = self.refreshed_state();
        if state.phase == Phase::Held {
            let pause = (self.lock.renewal_period() * 3 / 10).min(MAX_RENEWAL_RETRY_PAUSE);
            self.reschedule(&mut state, now + pause);
        }
    }

    /// Moves the deadline for a lease of `term` that was requested at `sent`, and schedules the next renewal.
    fn count_lease_from(self: &Arc<Self>, state: &mut State, sent: Moment, term: Duration) {
        let max_trusted_term = self.lock.max_trusted_term;
        state.lease_end = state.lease_end.max(sent + term);
        state.deadline = state.deadline.max(sent + minus_clock_drift(term.min(max_trusted_term)));
        // A lease is renewed after a third of its term, which leaves time to try again if the renewal fails.
        let due = if self.needs_renewal(state) {
            sent + self.lock.renewal_period().min(term / 3)
        } else if state.lease_end - sent > max_trusted_term {
            // The lease is not being extended, but another client could shorten it to `max_trusted_term`. So
            // the rest of the lease must be asked for again.
            sent + max_trusted_term.min(term) / 3
        } else {
            // The hold needs no renewal. It stays in the schedule because the watchdog checks every scheduled
            // hold after a connection closes.
            Moment::NEVER
        };
        self.reschedule(state, due);
    }

    fn reschedule(self: &Arc<Self>, state: &mut State, due: Moment) {
        let key = ScheduleKey { due, id: self.number };
        // The renewal may be sent this much before `due`, to share a request with other renewals.
        let early_margin = self.lock.renewal_period() / 10;
        self.schedule.insert(state.schedule_key.replace(key), key, self, early_margin);
    }

    /// Counts one more guard.
    pub(super) fn add_guard(&self) {
        self.state.lock().reentries += 1;
    }

    /// Counts one guard fewer. The first result is an error if the lock was lost. The second is the release
    /// to send, if that guard was the last.
    pub(super) fn remove_guard(&self) -> (Result<(), Error>, Option<PendingRelease>) {
        let (mut state, now) = self.refreshed_state();
        let outcome = self.fail_if_lost(&state);
        if state.reentries > 0 {
            state.reentries -= 1;
            return (outcome, None);
        }
        let held_since =
            state.held_since.filter(|_| state.phase == Phase::Held && !state.ignores_hold_at_least);
        let release = PendingRelease {
            was_granted: state.phase != Phase::Requesting,
            keep_for: held_since.map_or(Duration::ZERO, |since| since + self.lock.hold_at_least - now),
        };
        state.phase = Phase::Released;
        if let Some(key) = state.schedule_key.take() {
            self.schedule.remove(key);
        }
        (outcome, Some(release))
    }
}
