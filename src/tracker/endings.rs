//! Works out how a *hold* (one owner's possession of a lock) ended: by release, expiry, removal or overwrite.
//!
//! A request *names* the holder if the hold's owner is among its arguments. Such a request is attributed to
//! the holder. An *anonymous* request, such as a plain `DEL`, names nobody, so `attribution` works out who
//! sent it.
//!
//! Unless a hold is released by a request that names the holder, its owner is remembered as a *former
//! holder*. A former holder may be *unaware*: it may believe that it still holds the lock, and so try to
//! release or renew it later.
//!
//! Some locks have no TTL, and store their deadline as their value. Such a hold counts as expired when the
//! key is deleted or replaced after that deadline.

use super::activity::Intent;
use super::attribution::Attribution;
use super::event_log::{LoggedEvent, Sender};
use super::findings::Cause;
use super::former_holders::EndDetail;
use super::holds::{Hold, Lease, LeaseMode, time_in_value_ms};
use super::lock::{KeyContext, Lock};
use super::request::Request;
use super::{EventKind, Severity};
use crate::model::LockKind;

/// A delete counts as the holder's late release only if the time in the lock's value was at least this far
/// ahead when the lock was taken. A nearer time may be the time of acquisition, from a clock that runs fast.
const MIN_TIME_TO_DEADLINE_MS: u64 = 1000;

impl Lock {
    /// Records the end of a hold whose owner is no longer in the key. `is_sent_by_another_holder` is true if
    /// the request ended several holds and named one of their owners.
    pub(super) fn end_hold(&mut self, ctx: &mut KeyContext, hold: Hold, is_sent_by_another_holder: bool) {
        let (changes, now_ms) = (&ctx.activity.changes, ctx.shared.log.now.ms());
        // `FLUSHDB` or `FLUSHALL` ends the hold by deleting the server's data. If no request is running, the
        // cause is a simulated failover or restart instead, and the owner may then be unaware of the loss.
        let Some(request) = ctx.request.filter(|_| !changes.flushed) else {
            let lost = self.log_end(ctx, &hold, EventKind::Lost, None);
            let flush = ctx.request.map(|request| EndDetail::Flush(request.sender().clone()));
            let may_be_unaware = ctx.request.is_none();
            return self.former_holders.remember(hold, lost, flush, may_be_unaware);
        };
        let owner = &hold.actor.owner.name;
        let passed_deadline_ms =
            self.deadline_in_value_ms(ctx, &hold).filter(|&deadline_ms| deadline_ms < now_ms);
        // A time that had already passed when the lock was taken may be just a timestamp. It counts as a
        // deadline only if the value has been replaced, in which case the key still exists.
        let is_real_deadline = |&deadline_ms: &u64| deadline_ms > hold.acquired.at_ms || ctx.key_exists();
        let passed_deadline_ms = passed_deadline_ms.filter(is_real_deadline);
        // `ctx.entry` is `None` if the key is absent or is classified as plain data.
        let is_plain_data = ctx.entry.is_none() && ctx.key_exists();
        if is_plain_data && !changes.set && !changes.deleted {
            // The string was changed in place, as by `INCR`, and is now classified as data. So the key is a
            // counter and not a lock, and its acquisition is erased from the log.
            ctx.shared.log.amend(hold.acquired.serial, None);
            // `order` records the order in which locks are acquired, to find possible deadlocks.
            ctx.shared.order.forget(&hold);
        } else if ctx.request_naming(owner).is_some() {
            ctx.shared.scripts.learn(request, Intent::Release, owner);
            if self.kind == LockKind::String {
                // A string lock's *token* is its value, which is its owner.
                ctx.shared.scripts.released_with_token.insert(&self.name.key);
            }
            self.release(ctx, request, &hold);
            // This lock's clients name their owner when they release it, so from now on anonymous requests
            // are not attributed to a former holder.
            self.former_holders.forget_unaware_holder();
        } else if let Some(deadline_ms) = passed_deadline_ms {
            self.end_after_deadline_in_value(ctx, request, hold, deadline_ms);
        } else if is_sent_by_another_holder
            || (self.is_sorted_set && ctx.activity.calls.first_in_script.is_some())
        {
            // Another holder's request removed the hold, or a script removed it from a sorted set. That is
            // how a lock with several holders drops the holders whose leases have run out, so this removal
            // counts as an expiry.
            let end_detail = None;
            self.expire(ctx, hold, now_ms, end_detail);
        } else {
            self.end_by_anonymous_request(ctx, request, hold);
        }
    }

    /// Ends a hold whose key was deleted or replaced after the deadline in its value had passed.
    fn end_after_deadline_in_value(
        &mut self,
        ctx: &mut KeyContext,
        request: &Request,
        hold: Hold,
        deadline_ms: u64,
    ) {
        // A competitor reads the deadline before it deletes the key. If nobody has read the key since the
        // deadline passed, the delete is the holder's own late release.
        let is_own_delete = !ctx.key_exists()
            && self.last_read_ms <= deadline_ms
            && request.sender().is_same_process(&hold.actor.client)
            && hold.acquired.lease_ms >= Some(MIN_TIME_TO_DEADLINE_MS);
        // `StaleDelete` means that a competitor deleted the expired lock.
        let stale_delete = (!ctx.key_exists() && !is_own_delete).then_some(EndDetail::StaleDelete);
        self.expire(ctx, hold, deadline_ms, stale_delete);
        if is_own_delete {
            // The owner is now a former holder, so its delete is judged as a release after expiry.
            self.judge_if_from_former_holder(ctx, request, Intent::Release);
        }
    }

    /// Returns the deadline that the holder stored as the lock's value, on the engine's clock. If the key
    /// also had a TTL, returns `None` unless another owner has replaced the value.
    fn deadline_in_value_ms(&self, ctx: &KeyContext, hold: &Hold) -> Option<u64> {
        let in_value = || time_in_value_ms(&hold.actor.owner.name, ctx.engine.now());
        hold.stored_deadline_ms.or_else(|| in_value().filter(|_| ctx.entry.is_some()))
    }

    /// Records a release by the holder. Reports a hint if the work used more than four fifths of a *fixed*
    /// lease, which is a lease that was never renewed.
    fn release(&mut self, ctx: &mut KeyContext, request: &Request, hold: &Hold) -> LoggedEvent {
        // The order in which locks are nested is tracked, to find possible deadlocks. The release shows that
        // this hold guarded a critical section, so the locks taken during the hold now count as nested in it.
        self.commit_lock_order(ctx, hold);
        let released = self.log_end(ctx, hold, EventKind::Released, Some(request));
        // A thread that releases a lock cannot also be waiting for a lock.
        ctx.shared.waits.end(&hold.thread);
        if let Some(lease) = hold.lease.filter(|_| hold.lease_mode == LeaseMode::Fixed)
            && released.at_ms.saturating_sub(lease.since_ms) > lease.length_ms / 5 * 4
        {
            let (acquired, used_ms) = (hold.acquired.clone(), released.at_ms - lease.since_ms);
            let cause = Cause::NearExpiry {
                acquired,
                released: released.clone(),
                used_ms,
                lease_ms: lease.length_ms,
            };
            self.report(ctx, cause, Severity::Hint);
        }
        released
    }

    /// Ends a hold whose key was deleted or overwritten by a request that did not name the holder.
    fn end_by_anonymous_request(&mut self, ctx: &mut KeyContext, request: &Request, hold: Hold) {
        let (sender, is_replaced) = (request.sender(), ctx.key_exists());
        // The owner whose acquire was most recently refused is a possible sender of the request. It is ruled
        // out if the request came from the holder's process and that owner is in another process.
        let refused_owner = self
            .last_refusal
            .take()
            .filter(|it| it.client.is_same_process(sender) || !hold.actor.client.is_same_process(sender));
        // `is_watching` means that the sender has used `WATCH`, and so may have checked the owner first.
        let attribution = match self.attribute(ctx, request, &hold) {
            Attribution::Holder if !request.is_watching => self.attribute_by_command(ctx, request, &hold),
            attribution => attribution,
        };
        let calls = &ctx.activity.calls;
        let is_bulk_delete = !is_replaced && (calls.delete_among_others || request.is_keyless_script);
        // The key is gone although nothing deleted it, so the request set a TTL that expired at once.
        let is_zero_lease = !is_replaced && calls.set_ttl && !calls.delete && !calls.delete_among_others;
        // This is `None` if the holder itself sent the request.
        let other_sender = match attribution {
            Attribution::Holder if is_zero_lease => return self.end_by_zero_lease(ctx, hold),
            Attribution::Holder => None,
            Attribution::Other(actor) => Some(Sender::Known(actor)),
            Attribution::Ambiguous => Some(Sender::Unknown(sender.clone())),
        };
        let is_by_non_holder = matches!(other_sender, Some(Sender::Known(_)));
        let ended = if other_sender.is_none() {
            self.release(ctx, request, &hold)
        } else {
            let kind = if is_replaced { EventKind::Overwritten } else { EventKind::Removed };
            let ended = LoggedEvent { sender: other_sender, ..self.log_end(ctx, &hold, kind, None) };
            ctx.shared.log.amend(ended.serial, Some(ended.clone()));
            ended
        };
        let acquired = hold.acquired.clone();
        if is_by_non_holder {
            self.judge_if_from_former_holder(ctx, request, Intent::Release);
            self.report(
                ctx,
                Cause::ForeignRelease {
                    acquired,
                    ended: ended.clone(),
                    holder_attempt: None,
                    is_bulk_delete,
                },
                Severity::Finding,
            );
        } else if !request.is_watching && (!is_replaced || self.is_confirmed_lock) {
            // An overwritten candidate gets no hint, because the key may be ordinary data.
            self.report(ctx, Cause::UncheckedRelease { acquired, ended: ended.clone() }, Severity::Hint);
        }
        if !is_by_non_holder && !is_replaced && !request.is_watching {
            // If the key was read just before the delete, the sender is assumed to have checked who held the
            // lock, and so not to be the refused owner.
            self.former_holders.note_ambiguous_delete(
                &hold,
                &ended,
                refused_owner.clone().filter(|_| !self.was_just_read),
            );
        }
        let end_detail = match refused_owner {
            Some(_) => Some(EndDetail::AfterRefusal),
            None => is_bulk_delete.then_some(EndDetail::BulkDelete),
        };
        // Either the holder may have sent this request itself, or the removal has been reported above.
        let may_be_unaware = false;
        self.former_holders.remember(hold, ended, end_detail, may_be_unaware);
    }

    /// Ends a hold whose holder set a TTL that expired at once. That may be a release, or a faulty renewal.
    fn end_by_zero_lease(&mut self, ctx: &mut KeyContext, mut hold: Hold) {
        let (now, lease) = (ctx.engine.now(), hold.lease);
        hold.record(ctx, EventKind::Renewed, Some(Lease::starting(now, 0)));
        // The old lease is restored, because a later script is recognised as a renewal if the length of that
        // lease is among the script's arguments.
        (hold.lease, hold.lease_mode) = (lease, LeaseMode::LeftToExpire);
        self.expire(ctx, hold, now.ms(), Some(EndDetail::ZeroLease));
    }

    /// Records that the lease of `hold` ran out at `at_ms`, and remembers the owner as a former holder.
    pub(super) fn expire(
        &mut self,
        ctx: &mut KeyContext,
        hold: Hold,
        at_ms: u64,
        end_detail: Option<EndDetail>,
    ) {
        let at_ms = at_ms.max(hold.acquired.at_ms);
        let expired = LoggedEvent { at_ms, ..self.log_end(ctx, &hold, EventKind::Expired, None) };
        // `log_end` logged the current time, so the event is replaced by one with the time of expiry.
        ctx.shared.log.amend(expired.serial, Some(expired.clone()));
        // `hold.failure` is the holder's release or renewal that got an error. `LeftToExpire` means that the
        // holder meant the lease to run out.
        let failure =
            hold.failure.as_deref().cloned().filter(|failure| failure.kind == EventKind::RenewalFailed);
        if failure.is_some() || hold.lease_mode != LeaseMode::LeftToExpire {
            let severity = Severity::finding_if(failure.is_some());
            self.report(
                ctx,
                Cause::LeaseExpired { acquired: hold.acquired.clone(), failure, expired: expired.clone() },
                severity,
            );
        }
        // If the time in the lock's value had already passed when it was written, no owner relied on the
        // hold. Either that time is the time of acquisition, or a test deliberately wrote an expired lock.
        let was_expired_from_start = at_ms == hold.acquired.at_ms && !ctx.activity.changes.expired;
        let may_be_unaware = hold.lease_mode != LeaseMode::LeftToExpire && !was_expired_from_start;
        self.former_holders.remember(hold, expired, end_detail, may_be_unaware);
    }

    /// Logs the last event of a hold. `request` is given if the holder itself ended the hold, so that the
    /// event shows that request's connection.
    fn log_end(
        &mut self,
        ctx: &mut KeyContext,
        hold: &Hold,
        kind: EventKind,
        request: Option<&Request>,
    ) -> LoggedEvent {
        ctx.shared.order.forget(hold);
        if let Some(since) = hold.first_without_lease.as_deref().cloned() {
            self.report(ctx, Cause::NoLease { acquired: hold.acquired.clone(), since }, Severity::Finding);
        }
        if ctx.entry.is_none() && matches!(kind, EventKind::Released | EventKind::Removed) {
            self.waiters.note_release(&ctx.shared.log, &hold.acquired);
        }
        let actor =
            request.map_or_else(|| hold.actor.clone(), |request| hold.actor.with_client(request.sender()));
        ctx.shared.log.record(&self.name, kind, actor).clone()
    }
}
