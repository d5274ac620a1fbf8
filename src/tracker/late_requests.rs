//! Judges *late requests*: releases, renewals and checks from an owner whose hold has already ended.
//!
//! A lease that runs out is not a mistake in itself, since debouncers and idempotency keys rely on expiry. It
//! becomes a mistake when the owner then acts as if it still held the lock. Most late requests *name* their
//! owner, by having it among their arguments. A string lock's owner is the key's value, which is usually a
//! random *token* (not a fencing token). A plain `DEL` is *anonymous*, and is detected only because there are
//! more deletes than holds:
//!
//! 1. A takes the lock, and its lease runs out. A is now the *unaware holder*: it has lost the lock and does
//!    not know it.
//! 2. B takes the lock.
//! 3. A `DEL` removes the key. The delete is *ambiguous*, because A or B may have sent it.
//! 4. A second `DEL` finds no key. Each owner deletes once, so A acted after its lease had run out.

use super::activity::Intent;
use super::actor::{Actor, UNKNOWN_OWNER};
use super::event_log::{LoggedEvent, Sender};
use super::findings::Cause;
use super::former_holders::{AmbiguousDelete, EndDetail, FormerHold};
use super::lock::{KeyContext, Lock};
use super::request::Request;
use super::{EventKind, Severity};
use crate::model::{self, LockKind, Treatment};

impl Lock {
    /// Records a new acquisition as the successor of the former holds. If one of those holds was lost with
    /// the server's data, its owner may still be using the lock, so this may report that the lock has two
    /// holders.
    pub(super) fn note_successor(&mut self, ctx: &mut KeyContext, acquired: &LoggedEvent) {
        let owner = &acquired.actor.owner.name;
        if self.former_holders.is_empty() {
            return;
        }
        // An owner that takes the lock again is no longer a former holder. But a value such as `1` may be
        // shared by all clients, so it does not show that this is the same owner.
        if self.kind != LockKind::String || model::looks_like_owner(owner) {
            self.former_holders.forget(owner);
        }
        if let Some(former) = self.former_holders.set_successor(acquired) {
            let late_attempt = None;
            self.report_two_holders(ctx, &former, late_attempt);
        }
    }

    /// Judges a release, a renewal or a check that names the former holder `owner`.
    pub(super) fn judge_late_request(
        &mut self,
        ctx: &mut KeyContext,
        request: &Request,
        owner: &[u8],
        intent: Intent,
    ) {
        let Some(former) = self.former_holders.get(owner).cloned() else { return };
        let attempt = self.record_failure(ctx, former.ended.actor.with_client(request.sender()), intent);
        // `SET XX` carries the token but does not compare it with the key's value.
        let compares_token = !ctx.activity.calls.set_if_present;
        // The request may prove that the key is a lock. Whatever its intent, it is judged by the rule for a
        // renewal: it compared a token that is not a plain number, or the key resembles a lock.
        if model::proves_lock(&self.name.key, owner, Treatment::Renewed, compares_token) {
            self.confirm_as_lock(ctx);
        }
        // An owner is forgotten once it has released, or has learned that the server lost its lock. A
        // Redisson owner may not have learned of the loss, because its watchdog (the thread that renews) does
        // not tell it. Such an owner is remembered, since it may send more late requests.
        if intent == Intent::Release
            || (former.ended.kind == EventKind::Lost && !model::is_redisson_owner(owner))
        {
            self.former_holders.forget(owner);
        }
        if matches!(former.end_detail, Some(EndDetail::ZeroLease)) && intent != Intent::Release {
            // The holder set a TTL of zero, perhaps as its way of releasing the lock. So a later check, or a
            // renewal that was already in flight, proves nothing.
            return;
        } else if matches!(former.ended.kind, EventKind::Expired | EventKind::Lost) {
            self.former_holders.mark_aware(owner);
            return self.report_late_request(ctx, &former, attempt);
        }
        self.judge_late_request_after_removal(ctx, former, attempt, intent);
    }

    /// Judges a late request by an owner whose lock was deleted or overwritten, perhaps by that owner itself.
    /// `attempt` is the event that was logged for the request.
    fn judge_late_request_after_removal(
        &self,
        ctx: &mut KeyContext,
        former: FormerHold,
        attempt: LoggedEvent,
        intent: Intent,
    ) {
        // An owner that still assumes that it holds the lock cannot have ended the hold itself. A check does
        // not show that assumption. Nor does a string lock's renewal, which may have been in flight when the
        // owner deleted its own lock.
        let assumes_still_held =
            intent == Intent::Release || (intent == Intent::Renew && self.kind != LockKind::String);
        // An owner that was refused just before the hold ended may have deleted the lock in order to take it.
        let follows_refusal = matches!(former.end_detail, Some(EndDetail::AfterRefusal));
        // An unaware holder may have sent the delete as its own late release.
        let has_unaware_holder = self.former_holders.unaware_holder().is_some();
        if assumes_still_held || follows_refusal || has_unaware_holder {
            let is_bulk_delete = matches!(former.end_detail, Some(EndDetail::BulkDelete));
            let ended = attribute_to_unknown_sender(ctx, former.ended);
            // A foreign release is a release by someone other than the holder.
            let cause = Cause::ForeignRelease {
                acquired: former.acquired,
                ended,
                holder_attempt: Some(attempt),
                is_bulk_delete,
            };
            self.report(ctx, cause, Severity::Finding);
        }
    }

    /// Called when someone other than the holder has changed the lock. If the request names a former holder,
    /// or comes from the unaware holder's process, it is judged as a late request.
    pub(super) fn judge_if_from_former_holder(
        &mut self,
        ctx: &mut KeyContext,
        request: &Request,
        intent: Intent,
    ) {
        let named = request.values().find(|value| self.former_holders.get(value).is_some());
        let from_same_process = self
            .former_holders
            .unaware_holder()
            .filter(|former| former.ended.actor.client.is_same_process(request.sender()));
        if let Some(owner) = named {
            self.judge_late_request(ctx, request, owner, intent);
        } else if let Some(former) = from_same_process.cloned() {
            self.report_anonymous_late_request(ctx, request, former, intent);
        }
    }

    /// Judges an anonymous delete or renewal that found no key.
    pub(super) fn judge_request_on_missing_key(
        &mut self,
        ctx: &mut KeyContext,
        request: &Request,
        intent: Intent,
    ) {
        if intent == Intent::Release && self.is_clean_up(ctx, request) {
            return;
        }
        // An actor may be the sender unless it is known to be in another process.
        let may_be_sender = |actor: &Actor| !request.sender().is_other_process(&actor.client);
        let ambiguous_delete = self
            .former_holders
            .ambiguous_delete
            .take_if(|delete| intent == Intent::Release && may_be_sender(&delete.acquired.actor));
        let unaware_holder =
            self.former_holders.unaware_holder().filter(|former| may_be_sender(&former.ended.actor)).cloned();
        let owner = unaware_holder.as_ref().map_or(UNKNOWN_OWNER, |former| &former.ended.actor.owner.name);
        // Code that uses the key as a cache may also delete it after it has expired. So the unaware holder is
        // blamed only if the value was a token, another owner took the lock, or the key is a known lock.
        let is_token = model::looks_like_owner(owner) && model::parse_timestamp_ms(owner).is_none();
        if is_token {
            self.confirm_as_lock(ctx);
        }
        let unaware_holder = unaware_holder.filter(|former| {
            is_token || former.successor.is_some() || self.is_lock_without_timestamp(former)
        });
        match (ambiguous_delete, unaware_holder) {
            (Some(first), unaware_holder) => self.report_second_delete(ctx, request, *first, unaware_holder),
            (None, Some(former)) => self.report_anonymous_late_request(ctx, request, former, intent),
            (None, None) => {}
        }
    }

    /// Reports that `request` is a second delete for the hold that the ambiguous delete `first` ended.
    fn report_second_delete(
        &mut self,
        ctx: &mut KeyContext,
        request: &Request,
        first: AmbiguousDelete,
        unaware_holder: Option<FormerHold>,
    ) {
        // Some locks store a deadline as their value, and any client that wants the lock deletes the key once
        // that deadline has passed. Two such clients would explain the extra delete, so the unaware holder is
        // not blamed.
        let unaware_holder =
            unaware_holder.filter(|former| !matches!(former.end_detail, Some(EndDetail::StaleDelete)));
        let AmbiguousDelete { acquired, deleted, refused: refused_owner } = first;
        // Apart from the holder, the first delete may have come from an owner that had just been refused the
        // lock, or else from the unaware holder.
        let other_possible_sender =
            refused_owner.or_else(|| Some(unaware_holder.as_ref()?.ended.actor.clone()));
        let unknown_actor = self.actor(ctx, UNKNOWN_OWNER, request);
        let deleted = attribute_to_unknown_sender(ctx, deleted);
        let second = self.record_failure(ctx, unknown_actor, Intent::Release);
        let cause =
            Cause::DeletedTwice { acquired, deleted, second: second.clone(), other: other_possible_sender };
        self.report(ctx, cause, Severity::Finding);
        if let Some(former) = unaware_holder {
            self.former_holders.forget(&former.ended.actor.owner.name);
            self.report_late_request(ctx, &former, second);
        }
    }

    /// Whether a delete that found no key may be a test's clean-up rather than a release. That is so if the
    /// key had just been read, if this lock's releases normally name their owner, or if the sender is not
    /// known to be in the same process as any owner that might still release the lock.
    fn is_clean_up(&self, ctx: &KeyContext, request: &Request) -> bool {
        let mut possible_senders =
            Vec::from_iter(self.former_holders.unaware_holder().map(|former| &former.ended.actor.client));
        if let Some(AmbiguousDelete { acquired, deleted, refused: refused_owner }) =
            self.former_holders.ambiguous_delete.as_deref()
        {
            possible_senders.extend([
                &acquired.actor.client,
                deleted.sender.as_ref().map_or(&deleted.actor.client, Sender::client),
            ]);
            possible_senders.extend(refused_owner.iter().map(|actor| &actor.client));
            // The first delete may have freed the lock too early, so that each later delete ended the next
            // owner's hold. The delete that finds no key then comes from the latest holder.
            possible_senders.extend(self.former_holders.latest().map(|last| &last.acquired.actor.client));
        }
        self.was_just_read
            || ctx.shared.scripts.released_with_token.contains(&self.name.key)
            || !possible_senders.iter().any(|client| client.is_same_process(request.sender()))
    }

    /// Whether the key is known to be a lock and its former value is not a timestamp. Keys that enforce a
    /// pause between actions often hold a timestamp, and are meant to expire.
    fn is_lock_without_timestamp(&self, former: &FormerHold) -> bool {
        self.is_confirmed_lock && model::parse_timestamp_ms(&former.ended.actor.owner.name).is_none()
    }

    /// Reports an anonymous request that is attributed to the owner of `former`.
    fn report_anonymous_late_request(
        &mut self,
        ctx: &mut KeyContext,
        request: &Request,
        former: FormerHold,
        intent: Intent,
    ) {
        let attempt = self.record_failure(ctx, former.ended.actor.with_client(request.sender()), intent);
        if intent == Intent::Release {
            self.former_holders.forget(&former.ended.actor.owner.name);
        }
        self.report_late_request(ctx, &former, attempt);
    }

    /// Reports that an owner acted as the holder after its hold had expired or been lost with the server's
    /// data.
    fn report_late_request(&mut self, ctx: &mut KeyContext, former: &FormerHold, attempt: LoggedEvent) {
        if former.ended.kind == EventKind::Lost {
            return self.report_two_holders(ctx, former, Some(attempt));
        }
        let FormerHold { acquired, last_renewal, ended: expired, successor, was_renewing, .. } =
            former.clone();
        self.report(
            ctx,
            Cause::UsedAfterExpiry { acquired, last_renewal, expired, successor, attempt, was_renewing },
            Severity::Finding,
        );
        // An earlier anonymous renewal was only a hint. It becomes a finding, now that a former holder is
        // known to be still using the lock.
        if let Some(renewal) = self.former_holders.ambiguous_renewal.take() {
            self.report(ctx, *renewal, Severity::Finding);
        }
    }

    /// Reports that the lock had two holders, if another owner took it while the owner of `former` still
    /// believed that it held the lock. `former` is a hold that was lost with the server's data, and `attempt`
    /// is its owner's late request, if there has been one.
    fn report_two_holders(&self, ctx: &mut KeyContext, former: &FormerHold, attempt: Option<LoggedEvent>) {
        let FormerHold { acquired, ended: lost, successor: Some(successor), .. } = former.clone() else {
            return;
        };
        let (first_owner, second_owner) = (&acquired.actor.owner.name, &successor.actor.owner.name);
        let can_share = self.is_shared_by(first_owner) && self.is_shared_by(second_owner);
        if successor.kind == EventKind::Acquired
            && successor.at_ms < former.believed_held_until_ms
            && !can_share
        {
            // A grant from one node of a Redlock proves nothing, since the other nodes may have refused the
            // second owner.
            let has_acquired =
                ctx.shared.quorum.as_ref().is_none_or(|quorum| quorum.has_acquired(&self.name, second_owner));
            let severity = Severity::finding_if(attempt.is_some() && has_acquired);
            let flushed_by = match &former.end_detail {
                Some(EndDetail::Flush(client)) => Some(client.clone()),
                _ => None,
            };
            self.report(ctx, Cause::TwoHolders { acquired, lost, flushed_by, successor, attempt }, severity);
        }
    }

    /// Marks the key and its family as locks, because a late request has proved that the key was a lock. The
    /// store, which normally decides what is a lock, cannot draw that conclusion, because the key was already
    /// gone.
    fn confirm_as_lock(&mut self, ctx: &mut KeyContext) {
        self.is_confirmed_lock = true;
        ctx.shared.findings.families.insert(&self.name.key);
    }
}

/// Rewrites an event that was logged as the holder's own release, so that it shows a removal by an unknown
/// sender.
fn attribute_to_unknown_sender(ctx: &mut KeyContext, mut ended: LoggedEvent) -> LoggedEvent {
    // An event has no `sender` if it was attributed to the holder.
    if ended.sender.is_none() {
        (ended.kind, ended.sender) = (EventKind::Removed, Some(Sender::Unknown(ended.actor.client.clone())));
        ctx.shared.log.amend(ended.serial, Some(ended.clone()));
    }
    ended
}
