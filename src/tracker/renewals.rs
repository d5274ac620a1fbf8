//! Records changes to a held lock's TTL. The holder may renew or shorten its lease. A TTL that anyone else
//! sets is reported as a mistake.
//!
//! A request *names* an owner if that owner is among its arguments.

use super::activity::Intent;
use super::attribution::Attribution;
use super::event_log::Sender;
use super::findings::Cause;
use super::holds::{Lease, LeaseMode};
use super::lock::{KeyContext, Lock};
use super::request::Request;
use super::text::NameBytes;
use super::{EventKind, Severity};
use crate::model::{self, LockKind};

impl Lock {
    /// Records a write that left the lock's holders as they were. A write that set the TTL is a renewal, by
    /// the holder or by someone else. `owner` identifies a current holder.
    pub(super) fn renew(&mut self, ctx: &mut KeyContext, owner: &NameBytes) {
        let (activity, hold) = (ctx.activity, &self.holds[owner]);
        // `changes.set` means that the key was given a new string value.
        let may_have_set_ttl = activity.changes.ttl_changed || activity.changes.set;
        let Some(request) = ctx.request.filter(|_| may_have_set_ttl) else {
            return;
        };
        let lease = self.lease_of(ctx, owner, hold.count);
        // A script that runs `EXPIRE` after a failed `SETNX` renews someone else's lock. `explicit_attempts`
        // has the intent and the owner of each command that states both, as `SETNX` does. The holders have
        // not changed, so any attempt to acquire by another owner must have failed.
        let failed_acquire_by_other = activity
            .explicit_attempts
            .iter()
            .find(|(intent, named_owner)| *intent == Intent::Acquire && named_owner != owner);
        let request_names_holder = ctx.request_naming(owner).is_some();
        // Decide who sent the request: the holder, someone else, or possibly either.
        let attribution = match failed_acquire_by_other {
            _ if request_names_holder => Attribution::Holder,
            // The holders of a shared lock all set its TTL, so the request may be any holder's.
            _ if self.holds.len() > 1 => return,
            Some((_, other_owner)) => Attribution::Other(self.actor(ctx, other_owner, request)),
            // Setting the first TTL is part of the acquisition, as in `SETNX` followed by `EXPIRE`.
            None if hold.lease.is_none() => Attribution::Holder,
            None => self.attribute(ctx, request, hold),
        };
        let sender = match attribution {
            Attribution::Holder => return self.renew_as_holder(ctx, owner, lease, request_names_holder),
            Attribution::Other(actor) => Sender::Known(actor),
            Attribution::Ambiguous => Sender::Unknown(request.sender().clone()),
        };
        let severity = Severity::finding_if(matches!(sender, Sender::Known(_)));
        // The event is `Extended` whenever anyone but the holder sets the TTL, even to a shorter length.
        let event = ctx.shared.log.record(&self.name, EventKind::Extended, hold.actor.clone());
        (event.sender, event.lease_ms) = (Some(sender), lease.map(|lease| lease.length_ms));
        // Whether the sender set the TTL as part of a failed attempt to acquire the lock.
        let was_refused = failed_acquire_by_other.is_some()
            || self.last_refusal.as_ref().is_some_and(|it| it.client.is_same_process(request.sender()));
        let cause =
            Cause::ForeignRenewal { acquired: hold.acquired.clone(), renewal: event.clone(), was_refused };
        self.holds[owner].lease = lease;
        match severity {
            // The sender may be a former holder that is still using the lock.
            Severity::Finding => self.judge_if_from_former_holder(ctx, request, Intent::Renew),
            // The hint becomes a finding if a former holder later proves to be still using the lock.
            Severity::Hint => self.former_holders.note_ambiguous_renewal(cause.clone()),
        }
        self.report(ctx, cause, severity);
    }

    /// Records that the holder has set its own lease.
    fn renew_as_holder(
        &mut self,
        ctx: &mut KeyContext,
        owner: &NameBytes,
        lease: Option<Lease>,
        request_names_holder: bool,
    ) {
        // The scripts of leasehold's own client state their intent in their arguments.
        let stated_intent = |request: &Request| {
            request
                .operations_on(&self.name.key)
                .find(|(_, named_owner)| **named_owner == **owner)
                .map(|(intent, _)| intent)
        };
        let stated_intent = ctx.request.and_then(stated_intent);
        if stated_intent == Some(Intent::Check) {
            // The holder only asked whether it still holds the lock, which is not a renewal.
            return;
        }
        let is_release = stated_intent == Some(Intent::Release)
            || ctx
                .activity
                .explicit_attempts
                .iter()
                .any(|(intent, named_owner)| *intent == Intent::Release && named_owner == owner);
        // Symfony, a PHP framework, stores its locks as sorted sets.
        let is_symfony_lock = self.is_sorted_set && self.kind != LockKind::Semaphore;
        let hold = self.holds.get_mut(owner).expect("the caller found this owner among the holds");
        if let Some((old, new)) = hold.lease.zip(lease) {
            let is_shorter = new.length_ms < old.length_ms && Some(new.length_ms) < hold.acquired.lease_ms;
            let is_first_renewal = hold.lease_mode == LeaseMode::Fixed;
            // Setting the lease does not always show that the holder is keeping it alive. Java's ShedLock
            // sets the lease as part of each release. Symfony sets the lease twice in each acquisition, so
            // what looks like its first renewal is still part of the acquisition.
            if is_shorter
                || is_release
                || model::is_shedlock_owner(owner)
                || (is_symfony_lock && is_first_renewal)
            {
                hold.lease_mode = LeaseMode::LeftToExpire;
            } else if request_names_holder {
                hold.lease_mode = LeaseMode::Renewed;
            }
        }
        // If the request ran a script, remember that this script renews locks.
        ctx.request.into_iter().for_each(|request| ctx.shared.scripts.learn(request, Intent::Renew, owner));
        hold.record(ctx, EventKind::Renewed, lease);
    }
}
