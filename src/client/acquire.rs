//! Waiting for a lock of any kind, and for several at once.
//!
//! A native server queues the request and pushes the outcome. Any other refuses, and the task waits in
//! a [`Seat`] before it asks again. Every step is charged to the wait, whose last request says that it
//! is the last, so that a refusal leaves nothing behind. A [`Stake`] exists before anything is sent:
//! dropping one of these futures at any point releases whatever it may have won.

use std::sync::Arc;
use std::time::Duration;

use futures_util::future::{join_all, try_join_all};

use super::claim::{Claim, Event, Stake};
use super::guard::{Stakes, extend, first_loss};
use super::kinds::Tenure;
use super::ops::Verdict;
use super::rooms::Seat;
use super::spec::Spec;
use super::terms::less_drift;
use super::transport::Line;
use super::{Error, Loss, Wait};
use crate::clock::Moment;

/// How often a queued waiter repeats its request, in case the connection has silently died.
const ASK_AGAIN: Duration = Duration::from_secs(5);

/// How long past the end of a wait the server's own refusal is awaited.
const REFUSAL_GRACE: Duration = Duration::from_millis(100);

/// How many grants may run out before they can be used until the lease is judged too short.
const STALE_GRANTS: u32 = 3;

/// Acquires one lock. Its lease is renewed for now if `renewing`, whatever its terms say.
pub(super) async fn one(spec: &Arc<Spec>, wait: Wait, renewing: bool) -> Result<Stake, Error> {
    let (core, env) = (&spec.core, &spec.core.env);
    let mut asked = env.clock.now();
    let until = asked + wait.0;
    let mut stake = Stake::new(spec);
    let mut seat = None;
    if asked < until && env.inbox.rooms.has_line_for(&stake.claim) {
        seat = Some(Box::pin(Seat::take(spec, &stake.claim, until)).await);
        asked = env.clock.now();
    }
    let (mut stale_grants, mut outage_since, mut strays) = (0, None, false);
    loop {
        let repeated = stake.owed;
        stake.owed = spec.kind.tenure != Tenure::Nothing;
        let mut since = Some(asked);
        let verdict = match core.acquire(&stake.claim, until - asked).await {
            Ok(Verdict::Queued(line)) => {
                // What is pushed may be the outcome of an earlier request, and of any age.
                since.take_if(|_| repeated);
                Box::pin(queue(&mut stake, &line, asked, until, repeated)).await?
            }
            Ok(verdict) => {
                outage_since = None;
                Some(verdict)
            }
            // A Redlock round resends nothing, so further rounds take the place of resends.
            Err(Error::Unavailable { .. })
                if core.sole().is_none()
                    && asked < until.min(*outage_since.get_or_insert(asked) + env.options.timeout) =>
            {
                Some(Verdict::Refused { free_in: None, resent: false })
            }
            Err(error) => return Err(Box::pin(abandon(stake, error)).await),
        };
        match verdict {
            Some(Verdict::Granted { token }) => {
                let is_fresh = |&since: &Moment| {
                    spec.kind.tenure != Tenure::Leased || env.clock.now() - since <= spec.trusted_term() / 3
                };
                let grant = match since.filter(is_fresh) {
                    Some(since) => Some((since, token)),
                    None => match Box::pin(confirm(&stake.claim)).await {
                        Ok(grant) => grant,
                        Err(error) => return Err(Box::pin(abandon(stake, error)).await),
                    },
                };
                if grant.is_some_and(|(since, token)| stake.claim.begin(since, token, renewing)) {
                    return Ok(stake);
                }
                stale_grants += 1;
                if stale_grants == STALE_GRANTS {
                    return Err(spec.lost(Loss::Expired));
                }
                stake = Stake::new(spec);
            }
            Some(Verdict::Refused { free_in, resent }) => {
                if core.sole().is_none() {
                    // Some nodes may have granted it, or may yet. Their answers change nothing.
                    let _ = Box::pin(std::mem::replace(&mut stake, Stake::new(spec)).release()).await;
                }
                // A copy of a request that was sent again may yet arrive, and win.
                strays |= resent && spec.kind.tenure != Tenure::Nothing;
                stake.owed = strays || (spec.kind.queued && asked < until);
                if asked >= until {
                    return Err(spec.busy());
                }
                match &mut seat {
                    Some(seat) => Box::pin(seat.pause(asked, free_in, until)).await,
                    None => seat = Some(Box::pin(Seat::take(spec, &stake.claim, until)).await),
                }
            }
            _ => stake.claim.clear_event(),
        }
        asked = env.clock.now();
    }
}

/// Waits in a native server's queue. `None` if it is time to ask again.
async fn queue(
    stake: &mut Stake,
    line: &Line,
    asked: Moment,
    until: Moment,
    repeated: bool,
) -> Result<Option<Verdict>, Error> {
    let env = stake.claim.env();
    let ask_again = (asked + ASK_AGAIN).min(until.max(asked) + REFUSAL_GRACE);
    match env.before(ask_again, stake.claim.event(line)).await.flatten() {
        Some(Event::Granted { token }) => Ok(Some(Verdict::Granted { token })),
        Some(Event::Refused) if env.clock.now() >= until => {
            // The refusal of an earlier request may have crossed this one, which would still be queued.
            stake.owed = repeated;
            Err(stake.claim.spec.busy())
        }
        _ => Ok(None),
    }
}

/// Renews a grant that was long in coming, since nobody knows when its lease began.
/// Returns the moment to count from and the token, unless the lease is already over.
async fn confirm(claim: &Arc<Claim>) -> Result<Option<(Moment, u64)>, Error> {
    let (spec, clock) = (&claim.spec, &claim.env().clock);
    let sent = clock.now();
    let token = if spec.fenced {
        // The owner may have won a second time, with a newer token. Asking again renews, and tells which.
        match spec.core.acquire(claim, Duration::ZERO).await? {
            Verdict::Granted { token } => Some(token),
            _ => None,
        }
    } else {
        spec.core.renew_one(claim, spec.lease.term).await?.then_some(0)
    };
    Ok(token.filter(|_| clock.now() - sent < less_drift(spec.trusted_term())).map(|token| (sent, token)))
}

/// Cleans up after a failed request, and passes the error on.
async fn abandon(mut stake: Stake, error: Error) -> Error {
    match error {
        Error::Unconfirmed { .. } => drop(stake.release().await),
        Error::WrongType { .. } if stake.claim.spec.core.sole().is_some() => stake.owed = false,
        _ => {}
    }
    error
}

/// Acquires all of `specs`, or none.
pub(super) async fn all(specs: &[Arc<Spec>], wait: Wait) -> Result<Stakes, Error> {
    let specs = in_order(specs)?;
    let clock = &specs[0].core.env.clock;
    let until = clock.now() + wait.0;
    loop {
        let mut stakes = Stakes::new();
        let round = async {
            for spec in &specs {
                let stake = tokio::select! {
                    biased;
                    lost = first_loss(&stakes) => return Err(lost),
                    stake = one(spec, Wait(until - clock.now()), true) => stake?,
                };
                stakes.push(stake);
            }
            // Fixed leases start now that there is something to use them for.
            let fixed = stakes.iter().map(|stake| &stake.claim).filter(|claim| !claim.spec.lease.renewed);
            try_join_all(fixed.map(|claim| {
                claim.stop_renewing();
                extend(claim, claim.spec.lease.term)
            }))
            .await?;
            stakes.iter().try_for_each(|stake| stake.claim.deadline().map(drop))
        };
        let Err(error) = round.await else { return Ok(stakes) };
        let member_lost = stakes.iter().any(|stake| stake.claim.deadline().is_err());
        join_all(stakes.into_iter().map(Stake::release)).await;
        if !member_lost || clock.now() >= until {
            return Err(error);
        }
    }
}

/// Sorts locks as every other process does, so that no two can each hold what the other waits for.
fn in_order(specs: &[Arc<Spec>]) -> Result<Vec<&Arc<Spec>>, Error> {
    let place = |spec: &Spec| spec.core.backends.iter().map(|it| it.keyspace_of(spec.key())).min();
    let mut sorted: Vec<_> = specs.iter().map(|spec| ((&spec.name, place(spec)), spec)).collect();
    sorted.sort_by(|a, b| a.0.cmp(&b.0));
    sorted.dedup_by(|a, b| a.0 == b.0 && a.1.kind.noun == b.1.kind.noun && a.1.permits.is_none());
    if sorted.windows(2).any(|pair| pair[0].0 == pair[1].0) {
        return Err(Error::Misuse(
            "a multi-lock has two different claims on one name, and would wait for itself",
        ));
    }
    if sorted.is_empty() {
        return Err(Error::Misuse("a multi-lock needs at least one lock"));
    }
    Ok(sorted.into_iter().map(|(_, spec)| spec).collect())
}
