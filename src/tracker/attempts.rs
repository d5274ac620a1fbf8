//! Recognises failed attempts: requests that tried to acquire, release, renew or check a lock and did not
//! succeed.
//!
//! A failed attempt leaves the key unchanged, so its owner and its [`Intent`] must be read from the request.
//! Commands such as `SET NX` and `LOCK.RELEASE` state both, and are called *explicit attempts*. The scripts
//! of leasehold's own client state both too. For any other script, both are inferred from its arguments and
//! its earlier calls. A request *names* an owner if that owner is among its arguments.

use hashlink::LinkedHashSet;

use super::activity::{Intent, KeyActivity};
use super::actor::Actor;
use super::event_log::LoggedEvent;
use super::findings::Cause;
use super::lock::{KeyContext, Lock};
use super::request::Request;
use super::scripts::Scripts;
use super::text::{NameBytes, hash_of};
use super::{EventKind, Severity};
use crate::engine::DbKey;
use crate::engine::commands::Role;
use crate::layout::HelperKind;
use crate::model::{self, LockKind};

/// The most entries in [`ExcusedOwners`]. The oldest entry is dropped first.
const MAX_EXCUSED: usize = 10_000;

/// Owners whose release of a lock that they do not hold is not a mistake. Either a reset of the sandbox
/// removed their lock, or an injected fault hid the result of their last request. Each entry is a hash of the
/// lock and the owner.
#[derive(Default)]
pub(super) struct ExcusedOwners(LinkedHashSet<u64>);

impl ExcusedOwners {
    pub fn insert(&mut self, lock: &DbKey, owner: &[u8]) {
        self.0.insert(hash_of((lock, owner)));
        if self.0.len() > MAX_EXCUSED {
            self.0.pop_front();
        }
    }

    /// Returns whether the owner was excused. An excuse covers one release only.
    fn take(&mut self, lock: &DbKey, owner: &[u8]) -> bool {
        self.0.remove(&hash_of((lock, owner)))
    }
}

/// Whether a request looks like a failed attempt on a lock. This is called for keys that the tracker would
/// otherwise skip, because they are absent or hold plain data.
pub(super) fn may_be_failed_attempt(request: Option<&Request>, activity: &KeyActivity) -> bool {
    let is_redisson_script =
        |request: &Request| activity.calls.first_in_script.is_some() && request.redisson_owner().is_some();
    !activity.changes.written
        && (!activity.explicit_attempts.is_empty() || request.is_some_and(is_redisson_script))
}

/// Returns what a script is for, if its arguments or its earlier calls show that.
pub(super) fn known_intent(request: &Request, key: &[u8], scripts: &Scripts) -> Option<Intent> {
    // Only Redisson's release scripts are given the lock's channel or its *unlock latch*, which is the key
    // that records the result of an unlock.
    let is_release = request.has_helper_argument(HelperKind::LockChannel)
        || request.has_helper_argument(HelperKind::UnlockLatch);
    let from_earlier_calls = || scripts.purpose(request).map(|purpose| purpose.intent);
    let stated_by_own_client = request.operations_on(key).next().map(|(intent, _)| intent);
    stated_by_own_client.or(is_release.then_some(Intent::Release)).or_else(from_earlier_calls)
}

/// Guesses what a script is for: a renewal if an argument equals the holder's lease in milliseconds or
/// seconds, and otherwise a release.
pub(super) fn guessed_intent(request: &Request, lease_ms: Option<u64>) -> Intent {
    let is_among_arguments = |lease: u64| request.names(itoa::Buffer::new().format(lease).as_bytes());
    if lease_ms.is_some_and(|ms| is_among_arguments(ms) || is_among_arguments(ms / 1000)) {
        Intent::Renew
    } else {
        Intent::Release
    }
}

impl Lock {
    /// Records each failed attempt that the request made on this lock.
    pub(super) fn note_attempts(&mut self, ctx: &mut KeyContext, request: &Request) {
        let activity = ctx.activity;
        if request.is_own_client_script() {
            let operations = request.operations_on(&activity.key.key);
            return operations.for_each(|(intent, owner)| self.note_attempt(ctx, request, intent, owner));
        }
        for (intent, owner) in &activity.explicit_attempts {
            self.note_attempt(ctx, request, *intent, owner);
        }
        if activity.changes.written || !activity.explicit_attempts.is_empty() {
            return;
        }
        if let Some((intent, owner)) = self.implied_attempt(ctx, request) {
            self.note_attempt(ctx, request, intent, &owner);
        } else if self.kind == LockKind::String
            && !ctx.key_exists()
            && (activity.calls.delete || activity.calls.set_ttl)
        {
            let intent = if activity.calls.delete { Intent::Release } else { Intent::Renew };
            self.judge_request_on_missing_key(ctx, request, intent);
        }
    }

    /// Infers the intent and the owner of a request whose commands do not state them, such as a script that
    /// read the lock and returned.
    fn implied_attempt(&self, ctx: &KeyContext, request: &Request) -> Option<(Intent, NameBytes)> {
        let (activity, scripts) = (ctx.activity, &ctx.shared.scripts);
        // `activity.fields` are the hash fields that the request read or wrote.
        let named_field = activity.fields.iter().map(|field| &**field).find(|field| request.names(field));
        let former_owner = || request.values().find(|value| self.former_holders.get(value).is_some());
        let Some(first_call) = activity.calls.first_in_script else {
            // Outside a script, `SET XX` with a former holder's owner id is a renewal, and reading a field is
            // a check.
            return match former_owner().filter(|_| activity.calls.set_if_present) {
                Some(owner) => Some((Intent::Renew, owner.into())),
                None => Some((Intent::Check, named_field?.into())),
            };
        };
        let purpose = scripts.purpose(request);
        // Earlier calls of the same script have shown which argument is the owner.
        let owner_by_position = || request.values().nth(purpose?.owner_index);
        // A script that acquires a hash lock uses a field. It also either starts with `EXISTS`, or reads the
        // TTL to tell its caller how long to wait.
        let looks_like_acquire =
            !activity.fields.is_empty() && (first_call == Role::Exists || activity.calls.read_ttl);
        let intent = known_intent(request, &activity.key.key, scripts)
            .or(looks_like_acquire.then_some(Intent::Acquire));
        let owner = match intent {
            Some(Intent::Acquire) => request.redisson_owner().or(named_field).or_else(owner_by_position)?,
            _ => {
                let last_refused_owner = self
                    .last_refusal
                    .as_ref()
                    .map(|actor| &*actor.owner.name)
                    .filter(|name| request.names(name));
                named_field
                    .or_else(former_owner)
                    .or_else(|| request.redisson_owner())
                    .or(last_refused_owner)
                    .or_else(owner_by_position)?
            }
        };
        let intent = intent.or_else(|| match self.former_holders.get(owner) {
            Some(former) => Some(guessed_intent(request, former.lease_ms)),
            None if self.kind == LockKind::String => Some(Intent::Release),
            // In old versions of Redisson, a spin lock's release and a background renewal take the same two
            // arguments. This owner is not a former holder, so it would be renewing someone else's lock only
            // if the renewal had been in flight when the owner released. So if the tracker has seen no
            // release at all, this script must be a release.
            None => (request.values().count() == 2 && !self.holds.is_empty() && !scripts.has_seen_release())
                .then_some(Intent::Release),
        });
        Some((intent?, owner.into()))
    }

    /// Records the attempt of `owner`, unless the attempt succeeded.
    fn note_attempt(&mut self, ctx: &mut KeyContext, request: &Request, intent: Intent, owner: &[u8]) {
        let activity = ctx.activity;
        let is_holder = self.holds.contains_key(owner);
        match intent {
            // In these two arms the request made `owner` the holder or re-entered the lock, so nothing
            // failed. `changes.set` means that the key was given a new string value.
            Intent::Acquire if is_holder && (activity.changes.set || self.kind != LockKind::String) => {}
            Intent::Acquire if is_holder && request.script.is_some() => {}
            Intent::Acquire if is_holder && model::looks_like_owner(owner) => {
                // The holder sent its own token (its owner id) again and was refused. If the value is a
                // deadline, though, the sender may be another client that computed the same deadline.
                self.holds[owner].was_own_token_refused = model::parse_timestamp_ms(owner).is_none();
            }
            // A request with the holder's value also comes here, if that value does not look like an owner
            // id. All clients may be using one value, such as `1`, so the sender may not be the holder.
            Intent::Acquire => self.note_refusal(ctx, request, owner),
            _ if is_holder || activity.changes.written => {}
            _ if self.former_holders.get(owner).is_some() => {
                self.judge_late_request(ctx, request, owner, intent)
            }
            // A waiter leaves the lock's queue by sending a release, which is not a failed attempt.
            Intent::Release if !activity.dequeued.iter().any(|dequeued| **dequeued == *owner) => {
                self.note_release_without_hold(ctx, request, owner);
            }
            _ => {}
        }
    }

    /// Records that `owner` asked for the lock and did not get it.
    fn note_refusal(&mut self, ctx: &mut KeyContext, request: &Request, owner: &[u8]) {
        let is_queued = ctx.engine.is_queued(&ctx.activity.key, owner);
        let is_fair = request.has_helper_argument(HelperKind::FairQueue);
        // A lock that nobody holds can refuse an owner only by making that owner wait in a queue.
        if !is_queued && !is_fair && self.holds.is_empty() {
            return;
        } else if self.kind != LockKind::String {
            // An owner that asks for the lock again knows that it has lost its earlier hold.
            self.former_holders.forget(owner);
        }
        let actor = self.actor(ctx, owner, request);
        let is_granted = false;
        // `quorum` exists if this server is one node of a Redlock, and records each node's answer.
        ctx.shared.quorum.iter().for_each(|quorum| quorum.note_answer(&self.name, owner, is_granted));
        let log = &mut ctx.shared.log;
        let event = match () {
            () if is_queued => self.waiters.enqueue(log, actor.clone()),
            () if request.script.is_none() && self.kind != LockKind::String => {
                // `LOCK.ACQUIRE` waits only by queueing, so an owner that was refused without being queued is
                // not waiting.
                log.record(&self.name, EventKind::Refused, actor.clone());
                None
            }
            () => Some(self.waiters.note_refusal(log, actor.clone())),
        };
        if let Some(event) = event {
            if is_fair && self.holds.is_empty() {
                // The fair lock refused this owner although nobody holds it, so the first waiter in its queue
                // may have gone away.
                self.look_for_jammed_queue(ctx, &event);
            }
            ctx.shared.waits.note_try(actor.thread(self.kind), &ctx.activity.key, event, is_queued);
        }
        self.last_refusal = Some(actor);
    }

    /// Reports a release by an owner that is not known to have held the lock. The report is a finding for
    /// Redisson, whose `unlock` throws an exception in this case. For other clients it is only a hint.
    fn note_release_without_hold(&mut self, ctx: &mut KeyContext, request: &Request, owner: &[u8]) {
        let shared = &mut *ctx.shared;
        let is_redisson_unlock =
            model::is_redisson_owner(owner) && request.script.is_some() && self.kind != LockKind::String;
        // `is_empty` means that the lock has no holders, former holders or waiters.
        if !is_redisson_unlock && self.is_empty() {
            return;
        }
        // Redisson's RedLock releases on every node, whether or not that node had granted the lock.
        let is_redlock =
            shared.quorum.as_ref().is_some_and(|quorum| quorum.has_asked_others(&self.name, owner));
        let is_misuse = is_redisson_unlock && !is_redlock && !shared.excused.take(&self.name, owner);
        let actor = shared.clients.actor(&self.name.key, owner, request.sender().clone());
        let (holder, attempt) =
            (self.oldest_acquisition().cloned(), self.record_failure(ctx, actor, Intent::Release));
        self.is_confirmed_lock |= is_redisson_unlock;
        self.report(ctx, Cause::ReleaseWithoutHold { holder, attempt }, Severity::finding_if(is_misuse));
    }

    /// Logs that an attempt failed, and returns the event.
    pub(super) fn record_failure(&self, ctx: &mut KeyContext, actor: Actor, intent: Intent) -> LoggedEvent {
        ctx.shared.log.record(&self.name, failure_kind(intent), actor).clone()
    }
}

pub(super) fn failure_kind(intent: Intent) -> EventKind {
    match intent {
        Intent::Acquire => EventKind::Refused,
        Intent::Release => EventKind::ReleaseFailed,
        Intent::Renew => EventKind::RenewalFailed,
        Intent::Check => EventKind::CheckFailed,
    }
}
