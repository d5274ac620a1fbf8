//! Proof of holding a lock, and the only way to release it.

use std::fmt;
use std::marker::PhantomData;
use std::sync::Arc;
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::future::{join_all, try_join_all};
use futures_util::stream::FuturesUnordered;
use smallvec::{SmallVec, smallvec};

use super::claim::{Claim, Stake};
use super::ops::Call;
use super::spec::Spec;
use super::terms::{check_term, millis};
use super::transport::Reply;
use super::{Error, Fenced, Loss, Plain, Writer, kinds};

/// One stake, or one for each member of a multi-lock.
pub(super) type Stakes = SmallVec<[Stake; 1]>;

/// A held lock. It may move between tasks and threads.
///
/// [`release`](Guard::release) says whether the lock was held to the end. Dropping the guard releases
/// too, in the background. A renewed lease is renewed for exactly as long as the guard lives.
#[must_use = "dropping the guard releases the lock"]
pub struct Guard<K = Plain> {
    pub(super) stakes: Stakes,
    marker: PhantomData<K>,
}

impl<K> Guard<K> {
    pub(super) fn new(stakes: Stakes) -> Guard<K> {
        Guard { stakes, marker: PhantomData }
    }

    fn claims(&self) -> impl Iterator<Item = &Arc<Claim>> {
        self.stakes.iter().map(|stake| &stake.claim)
    }

    fn first(&self) -> &Claim {
        &self.stakes[0].claim
    }

    /// The lock's name; of a multi-lock, the first in order.
    pub fn name(&self) -> &str {
        &self.first().spec.name
    }

    /// What the server calls this holder. No other acquisition has the same.
    pub fn owner(&self) -> &str {
        str::from_utf8(&self.first().owner).expect("owners are ASCII")
    }

    /// Fails with [`Error::Lost`] if the lock can no longer be relied on. Asks no server.
    pub fn check(&self) -> Result<(), Error> {
        self.claims().try_for_each(|claim| claim.deadline().map(drop))
    }

    /// How long the lock can be relied on if no further renewal succeeds; zero once it is lost.
    ///
    /// This local deadline is the time at which the last confirmed request was sent, plus the lease,
    /// less 1% and 2 ms for clock drift.
    pub fn time_left(&self) -> Duration {
        let left = self.claims().map(|claim| claim.deadline().map_or(Duration::ZERO, |(_, left)| left));
        left.min().unwrap_or_default()
    }

    /// Completes with [`Error::Lost`] when the lock is lost, at the local deadline if not before,
    /// even while a renewal hangs. Cancel safe.
    pub async fn lost(&self) -> Error {
        first_loss(&self.stakes).await
    }

    /// Completes with the new [`time_left`](Guard::time_left) when the local deadline has moved since
    /// this call, or with [`Error::Lost`]. Cancel safe.
    pub fn renewed(&self) -> impl Future<Output = Result<Duration, Error>> {
        let known = |claim: &Claim| claim.deadline().map(|(deadline, _)| deadline).unwrap_or_default();
        let mut moves: FuturesUnordered<_> =
            self.claims().map(|claim| claim.moved_from(known(claim))).collect();
        async move { moves.select_next_some().await.map(|_| self.time_left()) }
    }

    /// Makes the lease last at least `term` from now. Never shortens it, nor revives a lost lock.
    pub async fn extend(&self, term: Duration) -> Result<(), Error> {
        check_term(term)?;
        try_join_all(self.claims().map(|claim| extend(claim, term))).await.map(drop)
    }

    /// Enters the lock again, without asking the server. It is released with the last of its guards.
    pub fn reenter(&self) -> Result<Guard<K>, Error> {
        self.check()?;
        Ok(Guard::new(self.stakes.iter().map(Stake::reenter).collect()))
    }

    /// How many guards share this acquisition: one, and one for each re-entry.
    pub fn hold_count(&self) -> usize {
        self.first().hold_count()
    }

    /// Gives the lock up. Fails with [`Error::Lost`] if it was lost meanwhile, so that what was done
    /// under it may have overlapped with another holder.
    ///
    /// Cancel safe: the release carries on in the background.
    ///
    /// It consumes the guard, so nothing can be released twice or without having been acquired:
    ///
    /// ```compile_fail,E0382
    /// # async fn example(guard: leasehold::Guard) {
    /// guard.release().await;
    /// guard.release().await;
    /// # }
    /// ```
    pub async fn release(mut self) -> Result<(), Error> {
        if self.stakes.len() == 1 {
            return self.stakes.remove(0).release().await;
        }
        let outcomes = Box::pin(join_all(self.stakes.into_iter().map(Stake::release))).await;
        let errors = outcomes.into_iter().filter_map(Result::err);
        errors.min_by_key(|error| !matches!(error, Error::Lost { .. })).map_or(Ok(()), Err)
    }

    /// Releases after work that is done, which only a loss can spoil.
    pub(super) async fn conclude(self) -> Result<(), Error> {
        match self.release().await {
            Err(lost @ Error::Lost { .. }) => return Err(lost),
            Err(error) => tracing::warn!(%error, "release failed; the lease will run out"),
            Ok(()) => {}
        }
        Ok(())
    }
}

impl Guard<Fenced> {
    /// A number higher than that of every earlier fenced holder of this lock.
    ///
    /// No lease protects against a process that pauses and then carries on. A resource that refuses
    /// tokens lower than the highest it has seen does.
    pub fn token(&self) -> u64 {
        self.first().token()
    }
}

impl Guard<Writer> {
    /// Turns the write lock into a read lock, with no moment at which another writer could get in.
    ///
    /// On failure or cancellation this guard is released. It must be the only one: see
    /// [`hold_count`](Guard::hold_count).
    pub async fn downgrade(mut self) -> Result<Guard, Error> {
        self.check()?;
        if self.hold_count() > 1 {
            return Err(Error::Misuse("release the write lock's other guards before downgrading it"));
        }
        let writer = self.first();
        let spec = Arc::new(Spec { kind: &kinds::READ, ..Spec::clone(&writer.spec) });
        let mut reader = Stake::new(&spec);
        reader.owed = true;
        let term = millis(spec.lease.term).to_string();
        let args = &[term.as_bytes(), &writer.owner];
        let call = Call { spec: &spec, op: "downgrade", owner: &reader.claim.owner, args, promise: true };
        let sent = spec.core.env.clock.now();
        if spec.core.backends[0].request(&call).await?.reply == Reply::Nil {
            return Err(spec.lost(Loss::Revoked));
        }
        self.stakes[0].owed = false;
        reader.claim.begin(sent, 0, spec.lease.renewed);
        let guard = Guard::new(smallvec![reader]);
        guard.check().map(|()| guard)
    }
}

impl From<Guard<Fenced>> for Guard {
    fn from(guard: Guard<Fenced>) -> Guard {
        Guard::new(guard.stakes)
    }
}

impl From<Guard<Writer>> for Guard {
    fn from(guard: Guard<Writer>) -> Guard {
        Guard::new(guard.stakes)
    }
}

impl<K> fmt::Debug for Guard<K> {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.debug_struct("Guard")
            .field("name", &self.name())
            .field("owner", &self.owner())
            .field("time_left", &self.time_left())
            .finish()
    }
}

/// Never completes if there are no stakes.
pub(super) async fn first_loss(stakes: &[Stake]) -> Error {
    if let [stake] = stakes {
        return stake.claim.lost().await;
    }
    let mut losses: FuturesUnordered<_> = stakes.iter().map(|stake| stake.claim.lost()).collect();
    match losses.next().await {
        Some(lost) => lost,
        None => std::future::pending().await,
    }
}

pub(super) async fn extend(claim: &Arc<Claim>, term: Duration) -> Result<(), Error> {
    claim.deadline()?;
    let sent = claim.env().clock.now();
    let held = claim.spec.core.renew_one(claim, term).await?;
    claim.renewed(sent, term, held)
}
