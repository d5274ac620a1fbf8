//! Renews a client's leases, many to a request.
//!
//! One task sleeps until an alarm, which is never later than the first renewal due. A new claim moves
//! the alarm only if it is due sooner and a release leaves it alone, so a run of short holds wakes
//! nothing. The watchdog does not decide that a lock is lost: each claim's deadline does.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use redis_protocol::redis_keyslot;
use tokio::sync::Notify;

use super::claim::Claim;
use super::env::Env;
use super::transport::Backend;
use crate::clock::Moment;

/// The most leases in one request, which keeps a script from stalling the server.
const BATCH: usize = 200;

/// A lease is renewed up to this fraction of its term early, to share a request with others.
const EARLY: u32 = 30;

pub(super) struct Watchdog {
    schedule: Mutex<Schedule>,
    alarm_moved: Notify,
}

struct Schedule {
    claims: BTreeMap<(Moment, u64), Arc<Claim>>,
    alarm: Moment,
}

impl Watchdog {
    pub fn new() -> Watchdog {
        let schedule = Mutex::new(Schedule { claims: BTreeMap::new(), alarm: Moment::NEVER });
        Watchdog { schedule, alarm_moved: Notify::new() }
    }

    pub fn reschedule(&self, claim: &Arc<Claim>, from: Option<Moment>, to: Option<Moment>) {
        let mut schedule = self.schedule.lock();
        if let Some(due) = from {
            schedule.claims.remove(&(due, claim.number));
        }
        if let Some(due) = to {
            schedule.claims.insert((due, claim.number), claim.clone());
            if due < schedule.alarm {
                schedule.alarm = due;
                self.alarm_moved.notify_one();
            }
        }
    }

    pub async fn run(self: Arc<Self>, env: Arc<Env>) {
        loop {
            let alarm = self.schedule.lock().alarm;
            if alarm == Moment::NEVER {
                self.alarm_moved.notified().await;
            } else if env.before(alarm, self.alarm_moved.notified()).await.is_none() {
                // A task for each request, so that one that hangs holds up no other.
                for (term, claims) in batches(self.take_due(env.clock.now())) {
                    env.runtime.spawn(renew(claims, term));
                }
            }
        }
    }

    fn take_due(&self, now: Moment) -> Vec<Arc<Claim>> {
        let mut schedule = self.schedule.lock();
        let mut due = Vec::new();
        schedule.alarm = loop {
            let Some(first) = schedule.claims.first_entry() else { break Moment::NEVER };
            let spec = &first.get().spec;
            if first.key().0 > now + spec.lease.term.min(spec.kind.trust) / EARLY {
                break first.key().0;
            }
            due.push(first.remove());
        };
        due
    }
}

/// Groups the claims that one request can renew.
fn batches(claims: Vec<Arc<Claim>>) -> Vec<(Duration, Vec<Arc<Claim>>)> {
    let mut groups = BTreeMap::<_, Vec<_>>::new();
    for claim in claims {
        let Some(term) = claim.next_term() else { continue };
        let spec = &claim.spec;
        let slot = spec.core.backends.iter().any(Backend::is_slotted).then(|| redis_keyslot(spec.key()));
        groups.entry((term, spec.kind.noun, slot)).or_default().push(claim);
    }
    let split =
        groups.iter().flat_map(|(key, claims)| claims.chunks(BATCH).map(|batch| (key.0, batch.to_vec())));
    split.collect()
}

async fn renew(claims: Vec<Arc<Claim>>, term: Duration) {
    let core = &claims[0].spec.core;
    let sent = core.env.clock.now();
    let outcomes = core.renew(&claims, term).await;
    if let Some(error) = outcomes.iter().find_map(|outcome| outcome.as_ref().err()) {
        tracing::warn!(lock = claims[0].spec.name, locks = claims.len(), %error, "renewal failed");
    }
    for (claim, outcome) in claims.iter().zip(outcomes) {
        match outcome {
            // The holder learns of a loss from its guard.
            Ok(held) => drop(claim.renewed(sent, term, held)),
            Err(_) => claim.retry_renewal(),
        }
    }
}
