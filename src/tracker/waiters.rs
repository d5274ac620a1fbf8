//! Works out who waits for one lock. There are three kinds of waiter:
//!
//! - A *queued* waiter has called `LOCK.ACQUIRE`, and waits in the server's own queue.
//! - A *sleeper* waits for a message on the lock's channel, as Redisson does. It is refused the lock,
//!   subscribes on another connection, is refused again and then sends nothing. A subscription does not say
//!   which owner it is for, so it is matched to the owner that was refused last. Other threads of that
//!   owner's process are assumed to share the subscription.
//! - A *poller* has been refused at least twice, and is still retrying.

use std::sync::Arc;
use std::time::Duration;

use hashbrown::HashMap;
use hashlink::{LinkedHashMap, LinkedHashSet};

use super::actor::Actor;
use super::clients::Client;
use super::event_log::{EventLog, LockName, LoggedEvent};
use super::findings::Cause;
use super::text::NameBytes;
use super::{EventKind, Severity, SharedState};
use crate::clock::{Moment, Now};
use crate::engine::SessionId;
use crate::layout;
use crate::model::without_write_suffix;

/// A poller that has not retried for this long has given up. Between tries, Redisson's spin lock pauses for
/// 128 ms at most, and redis-py for 100 ms.
const POLLER_TIMEOUT_MS: u64 = 1000;

/// Redisson tries the lock once more after it subscribes. If that try does not come within this much real
/// time, the subscriber counts as waiting anyway.
pub(crate) const RETRY_AFTER_SUBSCRIBE: Duration = Duration::from_millis(500);

/// If a sleeper is still asleep this long after a release, a missed wake-up is reported. Leasehold's own
/// client retries sooner than this even without a message.
const MAX_SLEEP_AFTER_RELEASE_MS: u64 = 1500;

/// The maximum number of entries in [`Contention::pollers`], and also in [`Contention::gave_up`]. A limit is
/// needed because no poller times out while the sandbox's clock is frozen.
const MAX_POLLERS: usize = 1024;

struct Waiter {
    /// The event that began the wait, or the `Refused` event if the owner has been refused only once.
    event: LoggedEvent,
    /// When the owner was last refused, on the sandbox's clock. Only a poller's value is ever read.
    last_try_ms: u64,
    /// The real time from which the owner counts as waiting. `None` if the owner has been refused only once
    /// and has not subscribed.
    waiting_from: Option<Moment>,
}

/// A release that left the lock free while sleepers waited, and that no message has announced.
#[derive(Clone)]
struct UnannouncedRelease {
    /// The acquisition that began the released hold.
    acquired: LoggedEvent,
    released_ms: u64,
}

/// The sleepers that one message would wake: all the threads of a process, or one thread for a fair lock.
#[derive(Default)]
struct SleeperGroup {
    /// How many subscriptions the group has. The group is removed when the last of them ends.
    subscriptions: usize,
    sleepers: LinkedHashMap<NameBytes, Waiter>,
}

pub(super) struct Waiters {
    lock: LockName,
    /// `None` until someone is refused or waits, which never happens for most locks.
    contention: Option<Box<Contention>>,
}

/// The waiters of a contended lock. Pollers and sleepers are keyed by *thread*, which is their owner without
/// any `:write` suffix. A Redisson thread adds that suffix to its name when it asks for a write lock.
#[derive(Default)]
struct Contention {
    /// The owners in the `LOCK.ACQUIRE` queue.
    queued: HashMap<NameBytes, Actor>,
    /// The refused owners that are not sleepers, ordered by the time of their last try. An owner that has
    /// been refused only once is here too, although it does not count as waiting yet.
    pollers: LinkedHashMap<NameBytes, Waiter>,
    /// The groups of sleepers, by their process's UUID or, for a fair lock, by owner.
    groups: HashMap<NameBytes, SleeperGroup>,
    /// For each connection and channel, the key in `groups` that the subscription belongs to.
    subscriptions: HashMap<(SessionId, NameBytes), NameBytes>,
    /// The owners that unsubscribed without getting the lock, and have not asked for it since.
    gave_up: LinkedHashSet<NameBytes>,
    /// Whether a message has reached the sleepers since the lock was last taken.
    woken: bool,
    unannounced_release: Option<UnannouncedRelease>,
}

/// Returns the UUID in an owner of the form `uuid:thread`, which identifies the owner's process. Any other
/// owner counts as its own process.
fn process_of(owner: &[u8]) -> &[u8] {
    layout::client_of_owner(owner).unwrap_or(owner)
}

impl Contention {
    /// The thread's own group, as for a fair lock, or else the group of its process.
    fn group_of(&mut self, thread: &[u8]) -> Option<&mut SleeperGroup> {
        let group_key = if self.groups.contains_key(thread) { thread } else { process_of(thread) };
        self.groups.get_mut(group_key)
    }

    /// Removes a thread from the pollers, the sleepers and the owners that gave up, and returns its entry if
    /// it was a poller or a sleeper.
    fn remove(&mut self, thread: &[u8]) -> Option<Waiter> {
        self.gave_up.remove(thread);
        self.pollers.remove(thread).or_else(|| self.group_of(thread)?.sleepers.remove(thread))
    }

    fn sleepers(&self) -> impl Iterator<Item = &Waiter> {
        self.groups.values().flat_map(|group| group.sleepers.values())
    }

    fn missed_wakeup(&self, now: Now) -> Option<Cause> {
        let UnannouncedRelease { acquired, released_ms } = self.unannounced_release.clone()?;
        let slept_ms = now.ms().saturating_sub(released_ms);
        if slept_ms <= MAX_SLEEP_AFTER_RELEASE_MS {
            return None;
        }
        // The finding names the sleeper that began to wait first.
        let waiter = self.sleepers().map(|waiter| &waiter.event).min_by_key(|event| event.serial)?.clone();
        Some(Cause::SleptPastRelease { acquired, waiter, released_ms, slept_ms })
    }

    fn report_missed_wakeup(&mut self, shared: &mut SharedState) {
        if let Some(cause) = self.missed_wakeup(shared.log.now) {
            shared.findings.report(cause, Severity::Finding);
            self.unannounced_release = None;
        }
    }
}

impl Waiters {
    pub fn new(lock: LockName) -> Waiters {
        Waiters { lock, contention: None }
    }

    pub fn is_empty(&self) -> bool {
        !self.has_queued_or_subscribed()
            && self
                .contention
                .as_ref()
                .is_none_or(|state| state.pollers.is_empty() && state.gave_up.is_empty())
    }

    /// Whether anyone is queued or subscribed.
    pub fn has_queued_or_subscribed(&self) -> bool {
        self.contention.as_ref().is_some_and(|state| !state.queued.is_empty() || !state.groups.is_empty())
    }

    /// Whether the owner is queued or subscribed, and so waits without sending anything.
    pub fn is_queued_or_subscribed(&self, owner: &[u8]) -> bool {
        let (Some(state), thread) = (&self.contention, without_write_suffix(owner)) else { return false };
        let sleeps_in =
            |group: &[u8]| state.groups.get(group).is_some_and(|group| group.sleepers.contains_key(thread));
        state.queued.contains_key(owner) || sleeps_in(thread) || sleeps_in(process_of(thread))
    }

    /// Whether the owner unsubscribed without getting the lock, and has not asked for it since.
    pub fn has_given_up(&self, owner: &[u8]) -> bool {
        self.contention.as_ref().is_some_and(|state| state.gave_up.contains(owner))
    }

    /// How many owners wait for the lock now.
    pub fn count(&self, now: Now) -> usize {
        let Some(state) = &self.contention else { return 0 };
        let pollers =
            state.pollers.values().filter(|poller| poller.last_try_ms + POLLER_TIMEOUT_MS >= now.ms());
        let is_waiting = |waiter: &&Waiter| waiter.waiting_from.is_some_and(|from| from <= now.real);
        state.queued.len() + pollers.chain(state.sleepers()).filter(is_waiting).count()
    }

    /// Forgets the pollers that have stopped retrying, and logs the end of their waits.
    pub fn forget_idle_pollers(&mut self, log: &mut EventLog) {
        let Some(Contention { pollers, .. }) = self.contention.as_deref_mut() else { return };
        while let Some((_, first)) = pollers.front()
            && (first.last_try_ms + POLLER_TIMEOUT_MS < log.now.ms() || pollers.len() > MAX_POLLERS)
        {
            if first.waiting_from.is_some() {
                // The event is backdated to the poller's last try.
                log.record(&self.lock, EventKind::StoppedWaiting, first.event.actor.clone()).at_ms =
                    first.last_try_ms;
            }
            pollers.pop_front();
        }
    }

    /// Records that an owner is in the `LOCK.ACQUIRE` queue. Returns the event, unless the owner was already
    /// queued.
    pub fn enqueue(&mut self, log: &mut EventLog, actor: Actor) -> Option<LoggedEvent> {
        let queued = &mut self.contention.get_or_insert_default().queued;
        let is_new = queued.insert(actor.owner.name.clone(), actor.clone()).is_none();
        is_new.then(|| log.record(&self.lock, EventKind::Waiting, actor).clone())
    }

    /// Records that an owner has left the `LOCK.ACQUIRE` queue without the lock.
    pub fn dequeue(&mut self, log: &mut EventLog, owner: &[u8]) {
        if let Some(actor) = self.contention.as_mut().and_then(|state| state.queued.remove(owner)) {
            log.record(&self.lock, EventKind::StoppedWaiting, actor);
        }
    }

    /// Records that an owner was refused. Returns the refusal, or the event that began the wait if the owner
    /// was refused before.
    pub fn note_refusal(&mut self, log: &mut EventLog, actor: Actor) -> LoggedEvent {
        let (state, thread) = (
            self.contention.get_or_insert_default(),
            NameBytes::from(without_write_suffix(&actor.owner.name)),
        );
        let (event, waiting_from) = match state.remove(&thread) {
            // The first refusal does not begin a wait, but the second does.
            None => (log.record(&self.lock, EventKind::Refused, actor).clone(), None),
            Some(Waiter { waiting_from: None, .. }) => {
                (log.record(&self.lock, EventKind::Waiting, actor).clone(), Some(log.now.real))
            }
            Some(waiter) => (LoggedEvent { actor, ..waiter.event }, Some(log.now.real)),
        };
        let waiter = Waiter { event: event.clone(), last_try_ms: log.now.ms(), waiting_from };
        // A waiting thread is a sleeper if it or its process has subscribed.
        match state.group_of(&thread).filter(|_| waiting_from.is_some()) {
            Some(group) => group.sleepers.insert(thread, waiter),
            None => state.pollers.insert(thread, waiter),
        };
        event
    }

    /// Ends the wait of an owner that has taken the lock. If the owner was queued, returns its connection.
    pub fn note_acquired(&mut self, shared: &mut SharedState, owner: &[u8]) -> Option<Arc<Client>> {
        // The lock is no longer free, so an unannounced release is settled as if a message had arrived: it is
        // reported if the sleepers have already slept too long, and is then forgotten.
        self.wake(shared);
        let state = self.contention.as_mut()?;
        state.woken = false;
        state.remove(without_write_suffix(owner));
        state.queued.remove(owner).map(|actor| actor.client)
    }

    /// Records a subscription to the lock's channel. `owner` is given if the channel is for one waiter alone,
    /// as a fair lock's is.
    pub fn subscribe(
        &mut self,
        shared: &mut SharedState,
        channel: &[u8],
        owner: Option<&[u8]>,
        client: &Arc<Client>,
    ) {
        let (state, log) = (self.contention.get_or_insert_default(), &mut shared.log);
        // The owner that was refused last, ignoring owners that are known to be in another process.
        let latest_refused = || {
            state
                .pollers
                .iter()
                .rfind(|(_, poller)| !poller.event.actor.client.is_other_process(client))
                .map(|(owner, _)| owner.clone())
        };
        // If there is no refusal to match, the subscriber is tracked under a placeholder name.
        let placeholder = || format!("subscriber {}", client.session.serial).as_bytes().into();
        let thread = owner.map(NameBytes::from).or_else(latest_refused).unwrap_or_else(placeholder);
        let waiter = match state.remove(&thread) {
            Some(waiter) if waiter.waiting_from.is_some() => waiter,
            refused_once => {
                // A refused owner is expected to try once more after it subscribes, so it is not waiting yet.
                let waiting_from = Some(if refused_once.is_some() {
                    log.now.real + RETRY_AFTER_SUBSCRIBE
                } else {
                    log.now.real
                });
                let new_actor =
                    || shared.clients.actor(&self.lock.key, owner.unwrap_or_default(), client.clone());
                let actor = refused_once.map_or_else(new_actor, |waiter| waiter.event.actor);
                Waiter {
                    event: log.record(&self.lock, EventKind::Waiting, actor).clone(),
                    last_try_ms: 0,
                    waiting_from,
                }
            }
        };
        let group_key = NameBytes::from(owner.unwrap_or(process_of(&thread)));
        state.subscriptions.insert((client.session, channel.into()), group_key.clone());
        let group = state.groups.entry(group_key).or_default();
        group.subscriptions += 1;
        group.sleepers.insert(thread, waiter);
    }

    pub fn unsubscribe(&mut self, shared: &mut SharedState, channel: &[u8], session: SessionId) {
        let Some(state) = &mut self.contention else { return };
        let Some(group_key) = state.subscriptions.remove(&(session, channel.into())) else { return };
        let Some(group) = state.groups.get_mut(&group_key) else { return };
        group.subscriptions -= 1;
        if group.subscriptions > 0 {
            return;
        } else if !group.sleepers.is_empty() {
            state.report_missed_wakeup(shared);
        }
        for (thread, waiter) in state.groups.remove(&group_key).unwrap_or_default().sleepers {
            shared.log.record(&self.lock, EventKind::StoppedWaiting, waiter.event.actor);
            state.gave_up.insert(thread);
            if state.gave_up.len() > MAX_POLLERS {
                state.gave_up.pop_front();
            }
        }
    }

    /// Records that the hold which began with `acquired` has ended and left the lock free.
    pub fn note_release(&mut self, log: &EventLog, acquired: &LoggedEvent) {
        if let Some(state) = &mut self.contention {
            let is_unannounced = !state.woken && state.sleepers().next().is_some();
            state.unannounced_release = is_unannounced
                .then(|| UnannouncedRelease { acquired: acquired.clone(), released_ms: log.now.ms() });
        }
    }

    /// Records that a message on the lock's channel has woken the sleepers.
    pub fn wake(&mut self, shared: &mut SharedState) {
        if let Some(state) = &mut self.contention {
            state.report_missed_wakeup(shared);
            (state.woken, state.unannounced_release) = (true, None);
        }
    }

    /// Returns the evidence for a finding if the lock was released more than [`MAX_SLEEP_AFTER_RELEASE_MS`]
    /// ago, and no message has woken its sleepers.
    pub fn missed_wakeup(&self, now: Now) -> Option<Cause> {
        self.contention.as_ref()?.missed_wakeup(now)
    }
}
