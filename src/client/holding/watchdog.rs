//! The background task that renews a client's leases, many in each request. After a connection has closed, it
//! also checks that the server still has every lock.
//!
//! The watchdog does not decide that a lease has run out. Each acquisition has its own deadline for that, so
//! a renewal that hangs cannot delay the report of a loss.

use std::collections::BTreeMap;
use std::sync::{Arc, Weak};
use std::time::Duration;

use super::acquisition::Acquisition;
use super::schedule::Schedule;
use crate::client::backend::Backend;
use crate::client::kinds::Renew;
use crate::clock::Moment;

/// The most leases in one request. The limit keeps a renewal script from stalling the server.
const MAX_LEASES_PER_REQUEST: usize = 200;

/// Runs until it is aborted. Its reference to the back end is weak, so that it does not keep the connections
/// open.
pub(super) async fn run(schedule: Arc<Schedule<Acquisition>>, backend: Weak<Backend>) {
    loop {
        let due = schedule.next_due().await;
        let Some(backend) = backend.upgrade() else { return };
        for batch in batches(due, &backend) {
            // Each request gets its own task, so that a request that hangs does not delay the others.
            schedule.context.runtime.spawn(renew(batch, schedule.clone(), backend.clone()));
        }
    }
}

/// Acquisitions that one request can renew.
struct Batch {
    acquisitions: Vec<Arc<Acquisition>>,
    /// The length of the new lease. If it is zero, the request only checks that the locks are still held.
    term: Duration,
    /// The time by which all of these locks will be lost, unless they are renewed.
    until: Moment,
}

/// Groups the acquisitions by the length of their lease and their kind of lock.
fn batches(due: Vec<Arc<Acquisition>>, backend: &Backend) -> Vec<Batch> {
    let is_sharded = backend.deployments().iter().any(|deployment| deployment.is_sharded());
    let mut groups = BTreeMap::<_, Vec<_>>::new();
    for acquisition in &due {
        let Some((term, deadline)) = acquisition.next_renewal() else { continue };
        // On a cluster each lock name gets its own request, because even locks that share a hash slot may be
        // on different nodes while that slot migrates.
        let name = is_sharded.then_some(&acquisition.lock.name);
        groups
            .entry((term, acquisition.lock.kind.display_name, name))
            .or_default()
            .push((acquisition, deadline));
    }
    let mut batches = Vec::new();
    for ((term, ..), group) in groups {
        batches.extend(group.chunks(MAX_LEASES_PER_REQUEST).map(|chunk| Batch {
            acquisitions: chunk.iter().map(|&(acquisition, _)| acquisition.clone()).collect(),
            term,
            until: chunk.iter().map(|&(_, deadline)| deadline).max().unwrap_or_default(),
        }));
    }
    batches
}

async fn renew(
    Batch { acquisitions, term, until }: Batch,
    schedule: Arc<Schedule<Acquisition>>,
    backend: Arc<Backend>,
) {
    let holds: Vec<_> = acquisitions.iter().map(|it| (&*it.lock, &it.owner[..])).collect();
    let (sent_at, disconnections_before) = (schedule.context.clock.now(), schedule.disconnections());
    // `notify` asks a leasehold server to send a push if one of these locks is lost later.
    let outcomes = backend.renew(Renew { holds: &holds, term, until, notify: true }).await;
    // On a Redlock, some of a batch's renewals can fail while the others succeed.
    let failure = acquisitions.iter().zip(&outcomes).find(|(_, outcome)| outcome.is_err());
    if let Some((acquisition, Err(error))) = failure {
        tracing::warn!(lock = acquisition.lock.name, locks = holds.len(), %error, "renewal failed");
    }
    for (acquisition, outcome) in acquisitions.iter().zip(&outcomes) {
        match outcome {
            // `record_renewal` fails if the lock has been lost. That error is ignored here, because the
            // holder learns of the loss from its guard.
            Ok(is_still_held) => drop(acquisition.record_renewal(sent_at, term, *is_still_held)),
            Err(_) => acquisition.retry_renewal(),
        }
    }
    // If a connection closed during this request, every held lock must be checked again. A renewal that
    // failed is about to be retried anyway.
    if outcomes.iter().any(Result::is_ok) {
        schedule.recheck_locks_if_disconnected_since(disconnections_before);
    }
}
