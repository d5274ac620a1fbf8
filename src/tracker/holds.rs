//! Tracks a *hold*, which is one owner's possession of a lock, through its acquisition and its re-entries.
//! `renewals` and `endings` handle the rest of its life.
//!
//! A *watchdog* is the background task with which Redisson, and leasehold's own client, renew a lease for as
//! long as the process lives. A request *names* an owner if that owner is among its arguments.
//!
//! An *exit* is a release that undoes a re-entry, and leaves the lock held.

use std::time::Duration;

use super::activity::Intent;
use super::actor::{Actor, Thread};
use super::event_log::LoggedEvent;
use super::findings::HeldReason;
use super::lock::{KeyContext, Lock};
use super::text::NameBytes;
use super::{EventKind, SharedState, find_entry};
use crate::clock::{Moment, Now};
use crate::engine::Engine;
use crate::engine::store::Value;
use crate::layout;
use crate::model::{self, LockKind};

/// The default length of a lease that a watchdog renews.
const WATCHDOG_LEASE_MS: u64 = 30_000;

/// A watchdog renews every 10 s, so a lease that is not renewed for this long has no watchdog.
const WATCHDOG_TIMEOUT: Duration = Duration::from_secs(25);

pub(super) struct Hold {
    /// The event that began the hold.
    pub acquired: LoggedEvent,
    /// The holder, with the connection that it used last.
    pub actor: Actor,
    pub thread: Thread,
    /// The re-entry count: how many times the holder has acquired the lock, less how many times it has
    /// released it.
    pub count: i64,
    /// How many exits there have been.
    exits: i64,
    /// `None` while the lock has no TTL.
    pub lease: Option<Lease>,
    pub lease_mode: LeaseMode,
    /// Some string locks have no TTL, and store their deadline as their value. This is that deadline, on the
    /// engine's clock.
    pub stored_deadline_ms: Option<u64>,
    /// The first event that left the hold with neither a TTL nor a deadline in its value.
    pub first_without_lease: Option<Box<LoggedEvent>>,
    /// The holder's release or renewal that got an error, unless a later request has succeeded.
    pub failure: Option<Box<LoggedEvent>>,
    /// The holder's last renewal, re-entry or exit, each of which may set the lease again.
    pub last_renewal: Option<Box<LoggedEvent>>,
    /// Whether an acquire has been refused although it named the holder, which happens when a client resends
    /// its acquire. *Token* here means the owner, and not a fencing token.
    pub was_own_token_refused: bool,
}

#[derive(Clone, Copy)]
pub(super) struct Lease {
    pub length_ms: u64,
    /// When the lease began, on the engine's clock, which tests can move.
    pub since_ms: u64,
    /// When the lease began in real time. A watchdog renews in real time, even if a test moves the clock.
    since_real: Moment,
}

impl Lease {
    pub fn starting(now: Now, length_ms: u64) -> Lease {
        Lease { length_ms, since_ms: now.ms(), since_real: now.real }
    }
}

/// How the holder treats its lease.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum LeaseMode {
    /// The holder has not renewed the lease.
    Fixed,
    /// The holder has set a new TTL and means to let it expire. ShedLock releases a lock this way.
    LeftToExpire,
    /// The lease has the length that a watchdog uses, and has not been renewed yet.
    Watchdog,
    /// The holder has renewed the lease, with a request that named the holder.
    Renewed,
}

impl Hold {
    pub fn is_renewing(&self) -> bool {
        matches!(self.lease_mode, LeaseMode::Watchdog | LeaseMode::Renewed)
    }

    /// Returns why the lock is still held, for the report that is made if the test ends now.
    pub fn held_reason(&self, engine: &Engine, shared: &SharedState) -> HeldReason {
        let is_renewal_overdue =
            self.lease.is_some_and(|lease| engine.now().real - lease.since_real > WATCHDOG_TIMEOUT);
        match (self.failure.as_deref(), self.lease_mode) {
            (Some(failure), _) if failure.kind == EventKind::ReleaseFailed => {
                HeldReason::ReleaseFailed(failure.clone())
            }
            _ if self.exits > 0 => {
                HeldReason::Unbalanced { entries: self.count + self.exits, exits: self.exits }
            }
            // A watchdog would have renewed the lease by now, so the lease merely has a watchdog's length.
            (_, LeaseMode::Watchdog)
                if is_renewal_overdue && shared.clients.is_connected(engine, &self.actor.client) =>
            {
                HeldReason::FixedLease
            }
            (_, LeaseMode::Watchdog) => HeldReason::Watchdog,
            (_, LeaseMode::Renewed) => HeldReason::Renewed,
            _ if self.lease.is_none() && self.stored_deadline_ms.is_none() => HeldReason::NoLease,
            _ if self.was_own_token_refused => HeldReason::OwnTokenRefused,
            _ => HeldReason::FixedLease,
        }
    }

    /// Logs a re-entry, an exit or a renewal by the holder, after which the hold has `lease`.
    pub fn record(&mut self, ctx: &mut KeyContext, kind: EventKind, lease: Option<Lease>) {
        if let Some(request) = ctx.request_naming(&self.actor.owner.name) {
            self.actor.client = request.sender().clone();
        }
        let event = ctx.shared.log.record(&self.acquired.lock, kind, self.actor.clone());
        event.lease_ms = lease.map(|lease| lease.length_ms);
        event.count = (kind != EventKind::Renewed).then_some(self.count);
        if lease.is_none() && self.stored_deadline_ms.is_none() && self.first_without_lease.is_none() {
            self.first_without_lease = Some(Box::new(event.clone()));
        }
        self.last_renewal = Some(Box::new(event.clone()));
        (self.lease, self.failure, self.was_own_token_refused) = (lease, None, false);
    }
}

impl Lock {
    /// Records a new hold. `replaces_hold` is true if the same request ended another hold.
    pub(super) fn begin_hold(
        &mut self,
        ctx: &mut KeyContext,
        owner: &NameBytes,
        count: i64,
        replaces_hold: bool,
    ) {
        let (activity, lease) = (ctx.activity, self.lease_of(ctx, owner, count));
        // The current request took the lock only if it wrote the key. A `restored` key was instead brought
        // back by a simulated failover.
        let request = ctx.request.filter(|_| activity.changes.written && !activity.changes.restored);
        let queued_client = self.waiters.note_acquired(ctx.shared, owner);
        let client = request.map(|request| request.sender().clone()).or(queued_client).unwrap_or_default();
        let actor = ctx.shared.clients.actor(&self.name.key, owner, client);
        let stored_deadline_ms = match ctx.entry.map(|entry| &entry.value) {
            Some(Value::String(value)) if lease.is_none() => time_in_value_ms(value, ctx.engine.now()),
            _ => None,
        };
        let kind = if activity.changes.restored { EventKind::Restored } else { EventKind::Acquired };
        let event = ctx.shared.log.record(&self.name, kind, actor.clone());
        // The client computed its deadline from the real time, which a frozen clock falls behind. So the
        // lease is measured from the later of the two times.
        let ms_until_stored_deadline = stored_deadline_ms
            .and_then(|deadline_ms| deadline_ms.checked_sub(event.at_ms.max(ctx.engine.now().real_ms())));
        event.lease_ms = lease.map(|lease| lease.length_ms).or(ms_until_stored_deadline);
        let acquired = event.clone();
        let lease_mode = match () {
            // ShedLock shortens its lease by writing a new value with `SET XX`.
            () if replaces_hold && activity.calls.set_if_present => LeaseMode::LeftToExpire,
            () if !activity.changes.restored && self.has_watchdog(owner, lease) => LeaseMode::Watchdog,
            () => LeaseMode::Fixed,
        };
        let first_without_lease =
            (lease.is_none() && stored_deadline_ms.is_none()).then(|| Box::new(acquired.clone()));
        let thread = actor.thread(self.kind);
        let hold = Hold {
            acquired,
            actor,
            thread,
            count,
            exits: 0,
            lease,
            lease_mode,
            stored_deadline_ms,
            first_without_lease,
            failure: None,
            last_renewal: None,
            was_own_token_refused: false,
        };
        if kind == EventKind::Acquired {
            request.into_iter().for_each(|request| ctx.shared.scripts.learn(request, Intent::Acquire, owner));
            // `quorum` records each node's answer, if this server is one node of a Redlock.
            let is_granted = true;
            ctx.shared.quorum.iter().for_each(|quorum| quorum.note_answer(&self.name, owner, is_granted));
            ctx.shared.waits.end(&hold.thread);
            self.note_lock_order(ctx, &hold);
        }
        // If an earlier hold was lost with the server's data, its owner may still be using the lock. This
        // call then reports that the lock has two holders.
        self.note_successor(ctx, &hold.acquired);
        self.holds.insert(owner.clone(), hold);
    }

    /// Records that the holder has re-entered the lock, or has undone one re-entry and still holds it.
    pub(super) fn update_count(&mut self, ctx: &mut KeyContext, owner: &NameBytes, count: i64) {
        let lease = self.lease_of(ctx, owner, count);
        let has_watchdog = self.has_watchdog(owner, lease);
        let hold = self.holds.get_mut(owner).expect("the caller found this owner among the holds");
        let has_entered = count > std::mem::replace(&mut hold.count, count);
        hold.exits += i64::from(!has_entered);
        if has_entered && has_watchdog && !hold.is_renewing() {
            hold.lease_mode = LeaseMode::Watchdog;
        }
        hold.record(ctx, if has_entered { EventKind::Reentered } else { EventKind::Exited }, lease);
    }

    /// Whether a watchdog probably renews this lease: the owner has the form `uuid:thread`, and the lease has
    /// a watchdog's default length.
    fn has_watchdog(&self, owner: &[u8], lease: Option<Lease>) -> bool {
        lease.is_some_and(|lease| lease.length_ms == WATCHDOG_LEASE_MS)
            && layout::client_of_owner(owner).is_some()
    }

    /// Returns an owner's current lease. Each reader of a read-write lock has a separate key whose TTL is its
    /// lease.
    pub(super) fn lease_of(&self, ctx: &KeyContext, owner: &[u8], count: i64) -> Option<Lease> {
        let (engine, key, now) = (ctx.engine, &ctx.activity.key, ctx.engine.now());
        let is_reader = matches!(self.kind, LockKind::Read | LockKind::Write) && self.is_shared_by(owner);
        let reader_entry = is_reader
            .then(|| find_entry(engine, key.db, &layout::reader_lease_key(&key.key, owner, count)))
            .flatten();
        let deadline_ms = engine.store().deadline_ms(reader_entry.or(ctx.entry)?)?;
        Some(Lease::starting(now, deadline_ms.saturating_sub(now.ms())))
    }
}

/// Reads a lock's value as a Unix time, and converts that time to the engine's clock. The time may be in the
/// past, since the client has its own clock.
pub(super) fn time_in_value_ms(value: &[u8], now: Now) -> Option<u64> {
    Some(now.ms().saturating_add_signed(model::parse_timestamp_ms(value)? - now.unix_ms()))
}
