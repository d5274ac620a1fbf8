//! Detects a jammed fair lock: one that is free but refuses everyone, because the first waiter in its queue
//! has gone.
//!
//! Redisson's fair lock keeps its waiters in a list and grants the lock only to the first. A waiter that
//! disappears without leaving the list can block the others for minutes.

use hashlink::LinkedHashMap;

use super::event_log::LoggedEvent;
use super::findings::{Cause, Findings};
use super::lock::{KeyContext, Lock};
use super::request::Request;
use super::text::{NameBytes, abridged};
use super::{Severity, find_entry};
use crate::engine::store::Value;
use crate::layout::{self, HelperKind};
use crate::model;

/// The most jams that are remembered. Beyond this, the oldest is forgotten.
const MAX_JAMS: usize = 1000;

/// The reported jams, by the owner at the head of the queue. Each [`Cause`] identifies a report, and is kept
/// so that the report can be withdrawn.
#[derive(Default)]
pub(super) struct Jams(LinkedHashMap<NameBytes, Cause>);

impl Jams {
    /// Withdraws the report about a waiter if this request has both that waiter's owner and a fair lock's
    /// queue among its arguments. Such a request shows that the waiter was only reconnecting, or was about to
    /// leave the queue properly.
    pub fn note_request(&mut self, findings: &mut Findings, request: &Request) {
        if !self.0.is_empty() && request.has_helper_argument(HelperKind::FairQueue) {
            request
                .values()
                .filter_map(|owner| self.0.remove(owner))
                .for_each(|cause| findings.withdraw(&cause));
        }
    }
}

impl Lock {
    /// Called when an attempt to acquire this lock was refused although the lock is free. Reports a jam if
    /// the first waiter in the lock's queue has gone.
    pub(super) fn look_for_jammed_queue(&mut self, ctx: &mut KeyContext, refusal: &LoggedEvent) {
        let key = &ctx.activity.key;
        let queue = find_entry(ctx.engine, key.db, &layout::fair_queue(&key.key)).map(|entry| &entry.value);
        let Some(Value::List(queue)) = queue else { return };
        // `abridged` shortens a very long owner, as the tracker does with every name that it keeps.
        let Some(head) = queue.iter().next().map(|head| NameBytes::from(&*abridged(head))) else { return };
        let has_gone =
            self.waiters.has_given_up(&head) || !ctx.shared.clients.is_redisson_instance_connected(&head);
        let is_already_reported = || ctx.shared.jams.0.contains_key(&head);
        if !has_gone || self.waiters.is_queued_or_subscribed(&head) || is_already_reported() {
            return;
        }
        let unknown_client = Default::default();
        let cause = Cause::JammedQueue {
            head: ctx.shared.clients.actor(&self.name.key, &head, unknown_client),
            refused: refusal.clone(),
        };
        // A jam is a finding only if the departed waiter used Redisson. A waiter that used leasehold's own
        // client is dropped from the queue within seconds, so a jam that it causes is only a hint.
        let severity = Severity::finding_if(model::is_redisson_owner(&head));
        ctx.shared.findings.report(cause.clone(), severity);
        let jams = &mut ctx.shared.jams.0;
        jams.insert(head, cause);
        if jams.len() > MAX_JAMS {
            jams.pop_front();
        }
    }
}
