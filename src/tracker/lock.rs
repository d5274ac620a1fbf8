//! The tracker's state for one lock, and the comparison that turns a change to the key into events.
//!
//! After each request, [`Lock::update`] reads the owners that are now in the key and compares them with the
//! recorded *holds* (one for each owner that has the lock). A new owner is an acquisition, a missing owner is
//! the end of a hold, a changed count is a re-entry or an *exit* (the undoing of a re-entry), and a changed
//! TTL alone is a renewal.

use hashlink::LinkedHashMap;
use smallvec::SmallVec;

use super::activity::KeyActivity;
use super::actor::Actor;
use super::event_log::{LockName, LoggedEvent, name_of};
use super::findings::Cause;
use super::former_holders::FormerHolders;
use super::holds::Hold;
use super::request::Request;
use super::text::{NameBytes, abridged};
use super::waiters::Waiters;
use super::{Severity, SharedState, find_entry};
use crate::engine::store::{Entry, Value};
use crate::engine::{DbKey, Engine};
use crate::layout;
use crate::model::{Class, LockKind};
use crate::resp::number;

pub(super) struct Lock {
    pub name: LockName,
    pub kind: LockKind,
    /// Whether the holders are the members of a sorted set. The scripts of such a lock remove expired members
    /// themselves.
    pub is_sorted_set: bool,
    /// Whether the key is known to be a lock. Otherwise it is only a candidate, such as a key that `SET NX`
    /// created.
    pub is_confirmed_lock: bool,
    /// The current holds by owner, oldest first.
    pub holds: LinkedHashMap<NameBytes, Hold>,
    pub former_holders: FormerHolders,
    pub waiters: Waiters,
    /// When a request last used the key without changing it.
    pub last_read_ms: u64,
    /// Whether the last request on the key was a plain read, such as `GET` or `EXISTS`.
    pub was_just_read: bool,
    /// The owner whose attempt to take the lock failed most recently. It is cleared when the key changes.
    pub last_refusal: Option<Actor>,
}

/// Everything needed to judge what the last request or timer did to one key.
pub(super) struct KeyContext<'a> {
    pub engine: &'a Engine,
    pub shared: &'a mut SharedState,
    /// `None` if the cause was a timer, a grant to a queued waiter, or an action of the sandbox.
    pub request: Option<&'a Request>,
    /// The commands that were called on the key, and the changes that resulted.
    pub activity: &'a KeyActivity,
    /// The key's current content. `None` if the key is absent or is classified as plain data.
    pub entry: Option<&'a Entry>,
}

impl<'a> KeyContext<'a> {
    /// Returns the request if `owner` is among its arguments, or if it ran a command on this key that states
    /// the owner, as `SET key owner NX` does.
    pub fn request_naming(&self, owner: &[u8]) -> Option<&'a Request> {
        self.request.filter(|request| self.activity.has_explicit_attempt_by(owner) || request.names(owner))
    }

    /// Whether the key exists, even as plain data.
    pub fn key_exists(&self) -> bool {
        find_entry(self.engine, self.activity.key.db, &self.activity.key.key).is_some()
    }
}

/// The owners whose holds may have changed, each with its current re-entry count. A count of 0 means that the
/// owner no longer holds the lock.
type OwnerCounts = SmallVec<[(NameBytes, i64); 2]>;

impl Lock {
    pub fn new(key: &DbKey) -> Box<Lock> {
        let name = name_of(key);
        Box::new(Lock {
            waiters: Waiters::new(name.clone()),
            name,
            kind: LockKind::Exclusive,
            is_sorted_set: false,
            is_confirmed_lock: false,
            holds: LinkedHashMap::new(),
            former_holders: FormerHolders::default(),
            last_read_ms: 0,
            was_just_read: false,
            last_refusal: None,
        })
    }

    /// Whether the lock has no holders, former holders or waiters, so that its state can be dropped.
    pub fn is_empty(&self) -> bool {
        self.holds.is_empty() && self.former_holders.is_empty() && self.waiters.is_empty()
    }

    /// Whether this owner's hold lets others hold the lock too. The writer of a read-write lock, whose owner
    /// ends with `:write`, does not.
    pub fn is_shared_by(&self, owner: &[u8]) -> bool {
        self.kind != LockKind::Exclusive && self.kind != LockKind::String && !owner.ends_with(b":write")
    }

    /// Returns the [`Actor`] that pairs `owner` with the connection that sent `request`.
    pub fn actor(&self, ctx: &KeyContext, owner: &[u8], request: &Request) -> Actor {
        ctx.shared.clients.actor(&self.name.key, owner, request.sender().clone())
    }

    /// Reports a mistake on this lock. Until the key is known to be a lock, the report is listed only as a
    /// hint (a suspected mistake), whatever its `severity`.
    pub fn report(&self, ctx: &mut KeyContext, cause: Cause, severity: Severity) {
        // `classifier.families` lists the families in which some key has turned out to be a lock.
        let is_lock =
            self.is_confirmed_lock || ctx.engine.store().classifier.families.contains(&self.name.key);
        ctx.shared.findings.report_about_key(cause, severity, is_lock);
    }

    /// Brings the state up to date with the key, logs the events that this implies, and reports any mistakes.
    pub fn update(&mut self, ctx: &mut KeyContext) {
        let activity = ctx.activity;
        self.waiters.forget_idle_pollers(&mut ctx.shared.log);
        if activity.changes.expired {
            self.was_just_read = false;
            while let Some((_, hold)) = self.holds.pop_front() {
                let (at_ms, end_detail) = (ctx.shared.log.now.ms(), None);
                self.expire(ctx, hold, at_ms, end_detail);
            }
        }
        // The second condition picks up a lock that was taken before the tracker started, such as one
        // restored from the journal.
        if activity.changes.written || (self.holds.is_empty() && ctx.entry.is_some()) {
            self.update_holds(ctx);
        }
        activity.dequeued.iter().for_each(|owner| self.waiters.dequeue(&mut ctx.shared.log, owner));
        if let Some(request) = ctx.request {
            self.note_attempts(ctx, request);
            if !activity.changes.written {
                self.last_read_ms = ctx.shared.log.now.ms();
            }
        }
        let has_tried_to_write =
            activity.calls.delete || activity.calls.set_ttl || !activity.explicit_attempts.is_empty();
        self.was_just_read = !activity.changes.written
            && !has_tried_to_write
            && ctx.request.is_some_and(|it| it.script.is_none());
    }

    /// Ends, begins and updates holds so that they match the owners in the key.
    fn update_holds(&mut self, ctx: &mut KeyContext) {
        let (kind, counts) = self.read_holders(ctx);
        let has_ended = |(owner, count): &&(NameBytes, i64)| *count == 0 && self.holds.contains_key(owner);
        let ended: SmallVec<[&NameBytes; 1]> =
            counts.iter().filter(has_ended).map(|(owner, _)| owner).collect();
        // If the request ended several holds and has one of their owners among its arguments, that owner is
        // taken to be the sender. The sender released its own hold and removed the others.
        let is_sent_by_another_holder =
            ended.len() > 1 && ended.iter().any(|owner| ctx.request_naming(owner).is_some());
        for &owner in &ended {
            let hold = self.holds.remove(owner).expect("`ended` lists only current holders");
            self.end_hold(ctx, hold, is_sent_by_another_holder);
        }
        self.kind = kind;
        self.is_sorted_set =
            ctx.entry.map_or(self.is_sorted_set, |it| matches!(it.value, Value::SortedSet(_)));
        self.is_confirmed_lock |= ctx.entry.is_some_and(|entry| entry.class() == Class::Lock);
        let is_unchanged =
            |(owner, count): &(NameBytes, i64)| self.holds.get(owner).map_or(0, |it| it.count) == *count;
        // A write counts as a renewal only if it changed no holder. When one reader comes or goes, the hash's
        // TTL changes too, although no other reader has renewed.
        let only_lease_changed = ended.is_empty() && counts.iter().all(is_unchanged);
        let replaces_hold = !ended.is_empty();
        for (owner, count) in counts.iter().filter(|(_, count)| *count > 0) {
            match self.holds.get(owner).map(|hold| hold.count) {
                None => self.begin_hold(ctx, owner, *count, replaces_hold),
                // A simulated failover rewrote the key from a checkpoint. That is not a re-entry or a
                // renewal.
                Some(_) if ctx.activity.changes.restored => {}
                Some(old) if old != *count => self.update_count(ctx, owner, *count),
                Some(_) if only_lease_changed => self.renew(ctx, owner),
                Some(_) => {}
            }
        }
        self.last_refusal = None;
    }

    /// Reads the lock's kind, and the owners whose holds may have changed, from the key.
    fn read_holders(&self, ctx: &KeyContext) -> (LockKind, OwnerCounts) {
        if let Some(holders) = self.read_holders_from_accessed_fields(ctx) {
            return holders;
        }
        let (kind, holders) = ctx
            .entry
            .and_then(|entry| entry.holders(&ctx.activity.key.key))
            .unwrap_or((self.kind, Vec::new()));
        let owner = |holder| match kind {
            LockKind::String => string_owner(ctx, holder),
            _ => (*abridged(holder)).into(),
        };
        let mut counts: OwnerCounts =
            holders.into_iter().map(|(holder, count)| (owner(holder), count)).collect();
        if counts.len() > 1 {
            counts.sort_by(|one, other| one.0.cmp(&other.0));
        }
        let is_gone = |owner: &&NameBytes| counts.binary_search_by(|(holder, _)| holder.cmp(owner)).is_err();
        let gone: OwnerCounts = self.holds.keys().filter(is_gone).map(|owner| (owner.clone(), 0)).collect();
        counts.extend(gone);
        (kind, counts)
    }

    /// For a read-write lock, reads only the hash fields that the request accessed, so that the cost of
    /// adding a reader does not grow with the number of readers. Returns `None` if the hash's new size shows
    /// that other fields have changed too.
    fn read_holders_from_accessed_fields(&self, ctx: &KeyContext) -> Option<(LockKind, OwnerCounts)> {
        let (Value::Hash(hash), activity) = (&ctx.entry?.value, ctx.activity) else { return None };
        let kind = LockKind::named(hash.get(layout::MODE_FIELD)?)?;
        let count = |owner: &NameBytes| hash.get(owner).and_then(number::parse_integer).unwrap_or(0).max(0);
        let owners = activity.fields.iter().filter(|&field| **field != *layout::MODE_FIELD);
        let counts: OwnerCounts = owners.map(|owner| (owner.clone(), count(owner))).collect();
        let held_before = counts.iter().filter(|(owner, _)| self.holds.contains_key(owner)).count();
        let held_now = counts.iter().filter(|(_, count)| *count > 0).count();
        // The hash has one field for each holder, and one for its mode.
        let has_expected_size = self.holds.len() + held_now - held_before + 1 == hash.len();
        (has_expected_size && !counts.is_empty() && !activity.changes.deleted && !activity.changes.flushed)
            .then_some((kind, counts))
    }

    /// The acquisition of the hold that has lasted longest.
    pub fn oldest_acquisition(&self) -> Option<&LoggedEvent> {
        self.holds.front().map(|(_, hold)| &hold.acquired)
    }
}

/// Returns the owner of a string lock, which is normally its value. When the value is a deadline, leasehold's
/// own client stores the real owner in a helper key, whose value is the deadline, a space and the owner.
fn string_owner(ctx: &KeyContext, value: &[u8]) -> NameBytes {
    let DbKey { db, key } = &ctx.activity.key;
    let is_deadline = value.iter().all(u8::is_ascii_digit);
    let helper = is_deadline.then(|| find_entry(ctx.engine, *db, &layout::deadline_owner(key))).flatten();
    let real_owner = helper.and_then(|helper| match &helper.value {
        Value::String(helper) => helper.strip_prefix(value)?.strip_prefix(b" "),
        _ => None,
    });
    (*abridged(real_owner.unwrap_or(value))).into()
}
