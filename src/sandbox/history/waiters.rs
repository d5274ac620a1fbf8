//! Who waits for one lock.
//!
//! Only a native waiter says so. Redisson's is refused, subscribes on another connection, is refused
//! again and sleeps; its subscription is matched to the latest refusal, and then stands for every thread
//! of that process. A poller is an owner that has been refused twice, until it falls silent.

use std::time::Duration;

use hashbrown::HashMap;
use hashlink::LinkedHashMap;

use super::log::{Log, Title, party};
use super::request::Caller;
use super::{EventKind, Finding, FindingKind};
use crate::clock::{Moment, Now};
use crate::engine::SessionId;
use crate::engine::store::Blob;
use crate::layout;

/// How long a poller may be silent. Redisson's spin lock pauses for 128 ms at most, and redis-py for 100.
const POLLER_PATIENCE_MS: u64 = 1000;

/// How long, in real time, a new subscriber is given to try once more before it counts as asleep.
pub(crate) const SECOND_TRY: Duration = Duration::from_millis(500);

/// Longer than our own client sleeps before it looks again.
const OVERSLEPT_MS: u64 = 1500;

/// How many refused owners are remembered under a frozen clock, where none falls silent.
const MAX_POLLERS: usize = 1024;

struct Waiter {
    owner: Blob,
    caller: Caller,
    last_try_ms: u64,
    /// The real time from which it counts as waiting. `None` after a single refusal.
    counts_from: Option<Moment>,
}

pub(super) struct Waiters {
    title: Title,
    queued: HashMap<Blob, Caller>,
    /// Refused owners that have no subscription, by the time of their last try.
    pollers: LinkedHashMap<Blob, Waiter>,
    sleepers: LinkedHashMap<Blob, Waiter>,
    /// The process that each subscription stands for.
    subscriptions: HashMap<(SessionId, Blob), Blob>,
    /// Whether a message has reached them since the lock was last taken.
    woken: bool,
    /// When the lock was released, if it has been free since and the sleepers have not been told.
    unheard_release_ms: Option<u64>,
}

fn process_of(owner: &[u8]) -> &[u8] {
    layout::client_of_owner(owner).unwrap_or(owner)
}

/// Redisson asks for a read lock under its name as a writer too, so the two are one waiter.
fn thread_of(owner: &[u8]) -> &[u8] {
    owner.strip_suffix(b":write").unwrap_or(owner)
}

impl Waiters {
    pub fn new(title: Title) -> Waiters {
        let (queued, pollers, sleepers, subscriptions) = Default::default();
        Waiters { title, queued, pollers, sleepers, subscriptions, woken: false, unheard_release_ms: None }
    }

    pub fn is_empty(&self) -> bool {
        self.pollers.is_empty() && !self.has_sleepers()
    }

    pub fn has_sleepers(&self) -> bool {
        !self.queued.is_empty() || !self.subscriptions.is_empty()
    }

    pub fn count(&self, now: Now) -> usize {
        let pollers =
            self.pollers.values().filter(|poller| poller.last_try_ms + POLLER_PATIENCE_MS >= now.ms());
        let counts = |waiter: &&Waiter| waiter.counts_from.is_some_and(|from| from <= now.real);
        self.queued.len() + pollers.chain(self.sleepers.values()).filter(counts).count()
    }

    /// Forgets the pollers that have fallen silent.
    pub fn prune(&mut self, log: &mut Log) {
        while let Some((_, first)) = self.pollers.front()
            && (first.last_try_ms + POLLER_PATIENCE_MS < log.now.ms() || self.pollers.len() > MAX_POLLERS)
        {
            if first.counts_from.is_some() {
                log.record_at(
                    first.last_try_ms,
                    &self.title,
                    EventKind::StoppedWaiting,
                    &first.owner,
                    &first.caller,
                );
            }
            self.pollers.pop_front();
        }
    }

    /// An owner is in the native queue.
    pub fn queue(&mut self, log: &mut Log, owner: &[u8], caller: &Caller) {
        if self.queued.insert(owner.into(), caller.clone()).is_none() {
            log.record(&self.title, EventKind::Waiting, owner, caller);
        }
    }

    /// An owner has left the native queue.
    pub fn stop(&mut self, log: &mut Log, owner: &[u8]) {
        if let Some(caller) = self.queued.remove(owner) {
            log.record(&self.title, EventKind::StoppedWaiting, owner, &caller);
        }
    }

    pub fn refuse(&mut self, log: &mut Log, owner: &[u8], caller: &Caller) {
        let thread = thread_of(owner);
        let earlier = self.pollers.remove(thread).or_else(|| self.sleepers.remove(thread));
        match earlier.as_ref().map(|waiter| waiter.counts_from) {
            None => drop(log.record(&self.title, EventKind::Refused, owner, caller)),
            Some(None) => drop(log.record(&self.title, EventKind::Waiting, owner, caller)),
            Some(Some(_)) => {}
        }
        let counts_from = earlier.map(|_| log.now.real);
        let waiter =
            Waiter { owner: owner.into(), caller: caller.clone(), last_try_ms: log.now.ms(), counts_from };
        let sleeps = counts_from.is_some() && self.is_subscribed(process_of(owner));
        if sleeps { &mut self.sleepers } else { &mut self.pollers }.insert(thread.into(), waiter);
    }

    /// An owner has taken the lock. Returns the connection on which it was queued.
    pub fn admit(&mut self, log: &mut Log, owner: &[u8]) -> Option<Caller> {
        self.wake(log);
        self.woken = false;
        self.pollers.remove(thread_of(owner));
        self.sleepers.remove(thread_of(owner));
        self.queued.remove(owner)
    }

    /// `owner` is given if the channel is for one waiter alone.
    pub fn subscribe(&mut self, log: &mut Log, channel: &[u8], owner: Option<&[u8]>, caller: &Caller) {
        let is_likely =
            |waiter: &Waiter| owner.map_or(!waiter.caller.is_not(caller), |owner| *waiter.owner == *owner);
        let thread =
            self.pollers.iter().rfind(|(_, waiter)| is_likely(waiter)).map(|(thread, _)| thread.clone());
        let refused = thread.and_then(|thread| self.pollers.remove_entry(&thread));
        let counts_from = Some(if refused.is_some() { log.now.real + SECOND_TRY } else { log.now.real });
        let (thread, mut waiter) = refused.unwrap_or_else(|| {
            let stand_in = format!("subscriber {}", caller.session.serial);
            let waiter = Waiter {
                owner: owner.unwrap_or_default().into(),
                caller: caller.clone(),
                last_try_ms: 0,
                counts_from: None,
            };
            (owner.unwrap_or(stand_in.as_bytes()).into(), waiter)
        });
        if waiter.counts_from.is_none() {
            log.record(&self.title, EventKind::Waiting, &waiter.owner, &waiter.caller);
            waiter.counts_from = counts_from;
        }
        let process = if owner.is_some() { &thread } else { process_of(&thread) };
        self.subscriptions.insert((caller.session, channel.into()), process.into());
        self.sleepers.insert(thread, waiter);
    }

    pub fn unsubscribe(&mut self, log: &mut Log, channel: &[u8], session: SessionId) {
        let Some(process) = self.subscriptions.remove(&(session, channel.into())) else { return };
        let leaves = |thread: &Blob| *thread == process || *process_of(thread) == *process;
        if self.is_subscribed(&process) || !self.sleepers.keys().any(leaves) {
            return;
        }
        self.report_oversleeping(log);
        self.sleepers.retain(|thread, waiter| {
            if leaves(thread) {
                log.record(&self.title, EventKind::StoppedWaiting, &waiter.owner, &waiter.caller);
            }
            !leaves(thread)
        });
    }

    fn is_subscribed(&self, process: &[u8]) -> bool {
        self.subscriptions
            .values()
            .any(|subscribed| **subscribed == *process || process_of(subscribed) == process)
    }

    pub fn note_release(&mut self, log: &Log) {
        self.unheard_release_ms = (!self.woken && !self.sleepers.is_empty()).then(|| log.now.ms());
    }

    pub fn wake(&mut self, log: &mut Log) {
        self.report_oversleeping(log);
        (self.woken, self.unheard_release_ms) = (true, None);
    }

    fn report_oversleeping(&mut self, log: &mut Log) {
        if let Some(finding) = self.oversleeping(log) {
            log.report(finding);
            self.unheard_release_ms = None;
        }
    }

    pub fn oversleeping(&self, log: &Log) -> Option<Finding> {
        let (released_ms, (_, first)) = self.unheard_release_ms.zip(self.sleepers.front())?;
        let slept_ms = Some(log.now.ms() - released_ms).filter(|&slept_ms| slept_ms > OVERSLEPT_MS)?;
        let (at, waiter, slept) =
            (log.stamp(released_ms), party(&first.owner, &first.caller), Duration::from_millis(slept_ms));
        let text = format!(
            "At {at}, {} was released, but no message reached {waiter}, who slept on for {slept:?}.",
            self.title
        );
        Some(log.finding(released_ms, &self.title, FindingKind::SleptPastRelease, text))
    }
}
