//! One lock's holders, and how each came and went.
//!
//! The delicate part is who ended a hold. A pool takes a lock on one connection and releases it on
//! another, so another connection is no evidence of another client. See [`Lock::is_foreign`].

use std::time::Duration;

use hashlink::LinkedHashMap;

use super::log::{Log, Title, party};
use super::reading::{self, Reading, Shape};
use super::request::{Caller, Callers, Request, Touch};
use super::waiters::Waiters;
use super::{EventKind, Finding, FindingKind};
use crate::engine::store::Blob;
use crate::engine::{DbKey, Engine, SessionId};

/// How many holders whose leases ran out are remembered for each lock.
const MAX_LAPSED: usize = 64;

/// The step under review.
pub(super) struct Scene<'a> {
    pub engine: &'a Engine,
    pub callers: &'a Callers,
    /// `None` for a timer or a hand-over.
    pub request: Option<&'a Request>,
    pub id: &'a DbKey,
    pub touch: &'a Touch,
}

struct Hold {
    caller: Caller,
    count: i64,
    since_ms: u64,
    has_had_ttl: bool,
    stated_deadline_ms: Option<u64>,
}

/// A holder whose lease ran out, and who has not tried to release since.
struct Lapse {
    owner: Blob,
    at_ms: u64,
}

pub(super) struct Lock {
    title: Title,
    shape: Shape,
    holds: LinkedHashMap<Blob, Hold>,
    deadline_ms: Option<u64>,
    lapsed: LinkedHashMap<SessionId, Lapse>,
    pub waiters: Waiters,
}

impl Lock {
    pub fn new(id: &DbKey) -> Lock {
        let (title, (holds, lapsed)) = (Title::of(id), Default::default());
        Lock {
            waiters: Waiters::new(title.clone()),
            title,
            shape: Shape::String,
            holds,
            deadline_ms: None,
            lapsed,
        }
    }

    pub fn is_held(&self) -> bool {
        !self.holds.is_empty()
    }

    pub fn is_held_by(&self, owner: &[u8]) -> bool {
        self.holds.contains_key(owner)
    }

    /// Whether there is nothing to remember about it.
    pub fn is_blank(&self) -> bool {
        !self.is_held() && self.lapsed.is_empty() && self.waiters.is_empty()
    }

    pub fn review(&mut self, log: &mut Log, scene: &Scene, reading: Option<Reading>) {
        self.waiters.prune(log);
        if scene.touch.has_changed() {
            let ended = self.end_holds(log, scene, reading.as_ref());
            reading.into_iter().for_each(|reading| self.update_holds(log, scene, reading, ended));
        }
        scene.touch.dequeued.iter().for_each(|owner| self.waiters.stop(log, owner));
        if let Some(request) = scene.request {
            self.note_refusals(log, scene, request);
            let session = request.caller.session;
            if scene.touch.deleting || self.lapsed.get(&session).is_some_and(|it| request.names(&it.owner)) {
                self.lapsed.remove(&session);
            }
        }
    }

    /// Returns whether any ended.
    fn end_holds(&mut self, log: &mut Log, scene: &Scene, reading: Option<&Reading>) -> bool {
        let stays = |owner| !scene.touch.expired && reading.is_some_and(|it| it.holders.contains_key(owner));
        let gone: Vec<_> = self.holds.keys().filter(|&owner| !stays(owner)).cloned().collect();
        let by_a_holder = scene.request.is_some_and(|request| gone.iter().any(|owner| request.names(owner)));
        for owner in &gone {
            let hold = self.holds.remove(owner).expect("it was just seen");
            let kind = self.end_hold(log, scene, owner, &hold, by_a_holder);
            if !hold.has_had_ttl && !scene.touch.edited {
                log.report(self.no_ttl(log, owner, &hold));
            }
            if reading.is_none() && matches!(kind, EventKind::Released | EventKind::Removed) {
                self.waiters.note_release(log);
            }
        }
        !gone.is_empty()
    }

    fn end_hold(
        &mut self,
        log: &mut Log,
        scene: &Scene,
        owner: &Blob,
        hold: &Hold,
        by_a_holder: bool,
    ) -> EventKind {
        let now_ms = log.now.ms();
        let replaced = reading::find(scene.engine, scene.id.db, &scene.id.key).is_some();
        let overdue_ms = hold.stated_deadline_ms.filter(|&deadline_ms| deadline_ms < now_ms);
        let (kind, caller) = match (scene.request, overdue_ms) {
            _ if scene.touch.expired => return self.expire(log, scene, owner, hold, now_ms),
            (None, _) => (EventKind::Lost, &hold.caller),
            _ if scene.touch.flushed => (EventKind::Lost, &hold.caller),
            (_, Some(deadline_ms)) => return self.expire(log, scene, owner, hold, deadline_ms),
            (Some(request), _) if request.names(owner) => (EventKind::Released, &request.caller),
            // A value that was already past may be when the lock was taken, so this blames nobody.
            _ if replaced && reading::is_past_time(scene.engine, owner) => (EventKind::Expired, &hold.caller),
            // The last live reader takes the hash with it, and so those whose own leases have run out.
            _ if by_a_holder => return self.expire(log, scene, owner, hold, now_ms),
            (Some(request), _) if self.is_foreign(scene, request, hold, replaced) => {
                log.report(self.foreign_release(log, owner, hold, &request.caller, replaced));
                (if replaced { EventKind::Overwritten } else { EventKind::Removed }, &request.caller)
            }
            (Some(request), _) => (EventKind::Released, &request.caller),
        };
        log.record(&self.title, kind, owner, caller);
        kind
    }

    /// Whether there is evidence that a request, which did not name the holder, came from someone else.
    fn is_foreign(&self, scene: &Scene, request: &Request, hold: &Hold, replaced: bool) -> bool {
        let Request { caller, .. } = request;
        // A key that went on to be edited, or to have more fields, was a counter all along.
        let was_no_lock = scene.touch.edited
            || (replaced && self.shape != Shape::String && !scene.touch.set && !scene.touch.deleting);
        if was_no_lock || request.watches || caller.session == hold.caller.session {
            return false;
        }
        let unlike_a_holder = match self.shape {
            // The holder is the value, and this is another.
            Shape::String => replaced && !scene.touch.rewritten,
            // These are only ever released by naming the owner, or by force from a script.
            Shape::Exclusive | Shape::ReadWrite => !request.runs_script,
        };
        self.lapsed.contains_key(&caller.session)
            || caller.is_not(&hold.caller)
            || (unlike_a_holder && !caller.is(&hold.caller))
    }

    fn expire(&mut self, log: &mut Log, scene: &Scene, owner: &Blob, hold: &Hold, at_ms: u64) -> EventKind {
        log.record_at(at_ms, &self.title, EventKind::Expired, owner, &hold.caller);
        if scene.callers.is_connected(scene.engine, &hold.caller) {
            let (at, since, holder) =
                (log.stamp(at_ms), log.stamp(hold.since_ms), party(owner, &hold.caller));
            let text = format!(
                "At {at}, the lease on {} ran out while {holder}, who had held it since {since}, was still connected.",
                self.title
            );
            log.report(log.finding(at_ms, &self.title, FindingKind::ExpiredWhileHeld, text));
            self.lapsed.insert(hold.caller.session, Lapse { owner: owner.clone(), at_ms });
            if self.lapsed.len() > MAX_LAPSED {
                self.lapsed.pop_front();
            }
        }
        EventKind::Expired
    }

    fn update_holds(&mut self, log: &mut Log, scene: &Scene, reading: Reading, any_ended: bool) {
        let Reading { shape, holders, deadline_ms, stated_deadline_ms } = reading;
        let (now_ms, touch) = (log.now.ms(), scene.touch);
        let lease =
            deadline_ms.or(stated_deadline_ms).map(|it| Duration::from_millis(it.saturating_sub(now_ms)));
        let is_count =
            |(owner, count): (&Blob, &i64)| self.holds.get(owner).is_some_and(|it| it.count == *count);
        // When one reader comes or goes, the hash's TTL moves without anyone having renewed.
        let renewed = touch.leased && !any_ended && holders.iter().all(is_count);
        let alone = holders.len() == 1;
        (self.shape, self.deadline_ms) = (shape, deadline_ms);
        for (owner, count) in holders {
            let named = scene.request.filter(|request| request.names(&owner)).map(|request| &request.caller);
            let kind = match self.holds.get(&owner) {
                None if touch.restored => Some(EventKind::Restored),
                None => Some(EventKind::Acquired),
                Some(_) if touch.restored => None,
                Some(hold) if count > hold.count => Some(EventKind::Reentered),
                Some(hold) if count < hold.count => Some(EventKind::Exited),
                Some(_) => (renewed && (alone || named.is_some())).then_some(EventKind::Renewed),
            };
            let hold = self.holds.entry(owner.clone()).or_insert_with(|| {
                let sender = scene.request.filter(|_| !touch.restored).map(|request| request.caller.clone());
                let waiter = self.waiters.admit(log, &owner);
                let caller = sender.or(waiter).unwrap_or_default();
                self.lapsed.remove(&caller.session);
                Hold { caller, count, since_ms: now_ms, has_had_ttl: false, stated_deadline_ms }
            });
            hold.count = count;
            hold.has_had_ttl |= deadline_ms.is_some();
            if touch.set || touch.restored {
                hold.stated_deadline_ms = stated_deadline_ms;
            }
            if let Some(kind) = kind {
                // A holder that has reconnected is known by its new connection from here on.
                hold.caller = named.unwrap_or(&hold.caller).clone();
                log.record(&self.title, kind, &owner, &hold.caller).lease = lease;
            }
        }
    }

    fn note_refusals(&mut self, log: &mut Log, scene: &Scene, request: &Request) {
        let (touch, caller) = (scene.touch, &request.caller);
        for owner in touch.queuers.iter().filter(|&owner| !self.holds.contains_key(owner)) {
            if scene.engine.is_queued(scene.id, owner) {
                self.waiters.queue(log, owner, caller);
            } else if !self.holds.is_empty() && !touch.has_changed() {
                log.record(&self.title, EventKind::Refused, owner, caller);
            }
        }
        if touch.has_changed() || !self.is_held() {
            return;
        }
        // A deadline lock's time left is in its value, so our client's script for it asks for no TTL.
        let said_no = touch.looked_at_holder && (touch.looked_at_ttl || request.names(b"acquire"));
        let asker =
            touch.sought.as_deref().filter(|sought| request.names(sought)).or(request.redisson_owner());
        let scripted = asker.filter(|&owner| said_no && !self.is_held_by(owner));
        for owner in touch.claimants.iter().map(|claimant| &**claimant).chain(scripted) {
            self.waiters.refuse(log, owner, caller);
        }
    }

    /// What would be wrong if this were the end.
    pub fn open_findings(&self, log: &Log) -> Vec<Finding> {
        let mut findings: Vec<_> = self.waiters.oversleeping(log).into_iter().collect();
        for (owner, hold) in &self.holds {
            let (now, since, holder) =
                (log.stamp(log.now.ms()), log.stamp(hold.since_ms), party(owner, &hold.caller));
            let text = format!("At {now}, {} is still held by {holder}, who took it at {since}.", self.title);
            findings.push(log.finding(log.now.ms(), &self.title, FindingKind::StillHeld, text));
        }
        let endless = self.holds.front().filter(|_| self.deadline_ms.is_none());
        findings.extend(endless.map(|(owner, hold)| self.no_ttl(log, owner, hold)));
        findings
    }

    fn no_ttl(&self, log: &Log, owner: &[u8], hold: &Hold) -> Finding {
        let (title, since, holder) = (&self.title, log.stamp(hold.since_ms), party(owner, &hold.caller));
        let text = format!(
            "From {since}, {holder} held {title} with no TTL, so a crash would leave the key behind for ever."
        );
        log.finding(hold.since_ms, title, FindingKind::NoTtl, text)
    }

    fn foreign_release(
        &self,
        log: &Log,
        owner: &[u8],
        hold: &Hold,
        culprit: &Caller,
        replaced: bool,
    ) -> Finding {
        let (now, since, holder) =
            (log.stamp(log.now.ms()), log.stamp(hold.since_ms), party(owner, &hold.caller));
        let lapse = self.lapsed.get(&culprit.session).map(|lapse| log.stamp(lapse.at_ms));
        let lapse = lapse.map(|at| format!(", whose own lease had run out at {at},")).unwrap_or_default();
        let (title, verb) = (&self.title, if replaced { "overwrote" } else { "deleted" });
        let text =
            format!("At {now}, {culprit}{lapse} {verb} {title}, which {holder} had held since {since}.");
        log.finding(log.now.ms(), title, FindingKind::ForeignRelease, text)
    }
}
