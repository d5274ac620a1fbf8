//! The methods through which the sandbox reads a [`Tracker`]'s history and findings, configures it and resets
//! it.

use std::time::Duration;

use super::annotation::CallerLookup;
use super::findings::{Cause, Findings};
use super::text::{abridged, to_text};
use super::{Annotation, AnnotationTarget, Finding, History, IgnoreRule, Quorum, Severity, Tracker};
use crate::clock::{Moment, Now};
use crate::engine::{DbKey, Engine};
use crate::layout;

/// A problem that exists now, but that a later request could still resolve.
struct OpenProblem {
    cause: Cause,
    severity: Severity,
    /// Whether to treat the key as a lock, as opposed to a candidate.
    is_lock: bool,
}

/// The most lease keys that [`Tracker::renewed_leases`] lists for one reader of a read-write lock. A reader
/// has a key with its own TTL for each time that it has entered the lock, which may be any number of times.
const MAX_LEASE_KEYS_PER_READER: i64 = 1000;

impl Tracker {
    /// Returns the events of the lock named `key` in any database, or of all locks.
    pub fn history(&mut self, now: Now, key: Option<&[u8]>) -> History {
        let key = key.map(abridged);
        self.history_where(now, |lock| key.as_ref().is_none_or(|key| **key == *lock.key))
    }

    /// The events of the locks that these findings are about.
    pub fn history_for_findings(&mut self, now: Now, findings: &[Finding]) -> History {
        let locks: hashbrown::HashSet<_> = findings.iter().flat_map(|finding| &finding.locks).collect();
        self.history_where(now, |lock| locks.contains(&to_text(&lock.key)))
    }

    fn history_where(&mut self, now: Now, is_wanted: impl Fn(&DbKey) -> bool) -> History {
        let log = &mut self.shared.log;
        log.now = now;
        self.locks.values_mut().for_each(|lock| lock.waiters.forget_idle_pollers(log));
        log.history(is_wanted)
    }

    /// Returns the history's length (how much time it covers) and its origin (the real time at which it
    /// began).
    pub fn length_and_origin(&self) -> (Duration, Moment) {
        self.shared.log.length_and_origin()
    }

    /// Returns how many clients wait for a lock.
    pub fn waiter_count(&self, now: Now, lock: &DbKey) -> usize {
        self.locks.get(lock).map_or(0, |lock| lock.waiters.count(now))
    }

    /// Returns the findings and the hints: what has gone wrong so far, and what would be wrong if the test
    /// ended now.
    pub fn findings(&mut self, engine: &Engine) -> Vec<Finding> {
        self.shared.log.now = engine.now();
        let mut findings: Findings = self.shared.findings.clone();
        let mut problems = self.open_problems(engine);
        // The problems are reported in the order of their first events.
        problems.sort_by_key(|problem| problem.cause.events().first().map(|event| event.serial));
        for OpenProblem { cause, severity, is_lock } in problems {
            let is_named_like_known_lock = |key: &[u8]| engine.store().classifier.families.contains(key);
            let is_lock =
                is_lock || cause.events().iter().any(|event| is_named_like_known_lock(&event.lock.key));
            findings.report_about_key(cause, severity, is_lock);
        }
        findings.list(&self.shared.log, &engine.store().classifier.families)
    }

    fn open_problems(&self, engine: &Engine) -> Vec<OpenProblem> {
        let mut problems = Vec::new();
        let mut add = |cause, severity, is_lock| problems.push(OpenProblem { cause, severity, is_lock });
        // A semaphore's leaked permits and a waiter's missed wake-up are reported whether or not the key is a
        // confirmed lock.
        let is_lock = true;
        self.counters.leaks().for_each(|cause| add(cause, Severity::Hint, is_lock));
        for lock in self.locks.values() {
            if let Some(cause) = lock.waiters.missed_wakeup(engine.now()) {
                add(cause, Severity::Finding, is_lock);
            }
            for hold in lock.holds.values() {
                let (acquired, at_ms) = (hold.acquired.clone(), engine.now().ms());
                if let Some(since) = hold.first_without_lease.as_deref().cloned() {
                    add(
                        Cause::NoLease { acquired: acquired.clone(), since },
                        Severity::Finding,
                        lock.is_confirmed_lock,
                    );
                }
                // A correct program may still hold a lock when its test ends. So an unfinished hold is only a
                // hint, unless the reason why the lock is still held proves a mistake.
                let why = hold.held_reason(engine, &self.shared);
                let severity = Severity::finding_if(why.is_proven());
                add(Cause::StillHeld { acquired, why, at_ms }, severity, lock.is_confirmed_lock);
            }
        }
        problems
    }

    pub fn ignore(&mut self, rule: IgnoreRule) {
        self.shared.findings.ignore(rule);
    }

    /// Adds an annotation, which gives an owner's thread and source line. It applies to later events and to
    /// any current hold that has no annotation yet.
    pub fn annotate(&mut self, lock: &DbKey, target: AnnotationTarget, annotation: Annotation) {
        let clients = &mut self.shared.clients;
        clients.annotate(&lock.key, target, annotation);
        let Some(lock) = self.locks.get(lock) else { return };
        for owner in
            lock.holds.values().map(|hold| &hold.actor.owner).filter(|it| it.annotation.get().is_none())
        {
            if let Some(annotation) = clients.annotation(&lock.name.key, &owner.name) {
                owner.annotation.get_or_init(|| annotation);
            }
        }
    }

    /// Sets the callback that finds the thread and source line of an owner with no annotation. It is called
    /// while that owner's request runs.
    pub fn set_caller_lookup(&mut self, lookup: CallerLookup) {
        self.shared.clients.locate = Some(lookup);
    }

    /// Tells this tracker that its server is one node of a Redlock.
    pub fn join_quorum(&mut self, quorum: Quorum) {
        self.shared.quorum = Some(quorum);
    }

    /// Returns the keys whose TTLs a connected holder is renewing, each with the length of its lease in
    /// milliseconds.
    pub fn renewed_leases(&self, engine: &Engine) -> Vec<(DbKey, u64)> {
        let mut leases = Vec::new();
        for (key, lock) in &self.locks {
            for (owner, hold) in &lock.holds {
                let is_renewing = hold.is_renewing() && hold.failure.is_none();
                let Some(lease) = hold.lease.filter(|_| is_renewing) else { continue };
                if self.shared.clients.is_connected(engine, &hold.actor.client) {
                    let is_reader = lock.is_shared_by(owner);
                    let lease_key_count =
                        if is_reader { hold.count.min(MAX_LEASE_KEYS_PER_READER) } else { 0 };
                    let reader_keys = (1..=lease_key_count)
                        .map(|number| DbKey::new(key.db, &layout::reader_lease_key(&key.key, owner, number)));
                    leases.extend(reader_keys.chain([key.clone()]).map(|key| (key, lease.length_ms)));
                }
            }
        }
        leases
    }

    /// Clears the history and the findings, but keeps the open connections. The caller must have just emptied
    /// the databases. The owners that thereby lost their locks are *excused*: they may still release those
    /// locks without a finding.
    pub fn reset(&mut self, now: Now) {
        let Tracker { shared: old, locks, .. } = std::mem::replace(self, Tracker::new(now));
        let shared = &mut self.shared;
        (shared.clients, shared.excused, shared.quorum) = (old.clients, old.excused, old.quorum);
        shared.clients.forget_annotations();
        // Emptying the databases has turned every holder into a former holder.
        for lock in locks.values() {
            lock.former_holders.owners().for_each(|owner| shared.excused.insert(&lock.name, owner));
        }
    }
}
