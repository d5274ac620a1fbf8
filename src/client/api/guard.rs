//! [`Guard`], which represents a held lock. It reports the loss of the lock, extends its lease and releases
//! it.

use std::fmt;
use std::marker::PhantomData;
use std::sync::Arc;
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::future::{join_all, try_join_all};
use futures_util::stream::FuturesUnordered;
use smallvec::smallvec;

use super::markers::{Fenced, Plain, Writer};
use crate::client::base::{Error, Loss, check_lease_length, millis_rounded_up};
use crate::client::holding::{Acquisition, ClientLock, HoldStart, Holds, ReleaseOnDrop, first_loss};
use crate::client::kinds::{self, LockSettings, ScriptCall};
use crate::client::transport::Reply;

/// A held lock. It may move between tasks and threads.
///
/// [`release`](Guard::release) reports whether the lock was held to the end. Dropping the guard also releases
/// the lock, in the background. Unless the lease is fixed, the client renews the lease for exactly as long as
/// the guard lives.
///
/// `K` is a marker type. A fenced lock's guard also has a token, and a write lock's guard can be downgraded.
#[must_use = "dropping the guard releases the lock"]
pub struct Guard<K = Plain> {
    /// The one lock that is held, or each member of a multi-lock.
    pub(super) holds: Holds,
    marker: PhantomData<K>,
}

impl<K> Guard<K> {
    pub(super) fn new(holds: Holds) -> Guard<K> {
        Guard { holds, marker: PhantomData }
    }

    fn acquisitions(&self) -> impl Iterator<Item = &Arc<Acquisition>> {
        self.holds.iter().map(|hold| &hold.acquisition)
    }

    fn first(&self) -> &Acquisition {
        &self.holds[0].acquisition
    }

    /// The lock's name. For a multi-lock, this is the name that sorts first.
    pub fn name(&self) -> &str {
        &self.first().lock.name
    }

    /// The id under which the server knows this holder. Every acquisition has a different id.
    pub fn owner(&self) -> &str {
        str::from_utf8(&self.first().owner).expect("owners are ASCII")
    }

    /// Fails with [`Error::Lost`] if the lock can no longer be relied on. This sends no request.
    pub fn check(&self) -> Result<(), Error> {
        // `deadline` returns an error once the lock is lost.
        self.acquisitions().try_for_each(|it| it.deadline().map(drop))
    }

    /// How long the lock can be relied on if no further renewal succeeds; zero once it is lost.
    ///
    /// The end of that time is called the *local deadline*. It is the time at which the last successful
    /// acquire or renewal was sent, plus the lease, minus an allowance for clock drift of 1% of the lease and
    /// 2 ms.
    pub fn time_left(&self) -> Duration {
        let left = self.acquisitions().map(|it| it.deadline().map_or(Duration::ZERO, |(_, left)| left));
        left.min().unwrap_or_default()
    }

    /// Completes with [`Error::Lost`] when the lock is lost. If no renewal succeeds, it completes by the
    /// [local deadline](Guard::time_left), even if a renewal hangs. Cancel safe.
    pub async fn lost(&self) -> Error {
        first_loss(&self.holds).await
    }

    /// Completes with the new [`time_left`](Guard::time_left) when the local deadline has moved since
    /// this call, or with [`Error::Lost`]. Cancel safe.
    pub fn renewed(&self) -> impl Future<Output = Result<Duration, Error>> {
        let current_deadline =
            |it: &Acquisition| it.deadline().map(|(deadline, _)| deadline).unwrap_or_default();
        let mut new_deadlines: FuturesUnordered<_> =
            self.acquisitions().map(|it| it.deadline_moved(current_deadline(it))).collect();
        async move { new_deadlines.select_next_some().await.map(|_| self.time_left()) }
    }

    /// Makes the lease last at least `term` from now. This never shortens the lease, revives a lost lock or
    /// goes beyond [`hold_at_most`](crate::Lock::hold_at_most).
    pub async fn extend(&self, term: Duration) -> Result<(), Error> {
        // A *term* is the length of a lease. This refuses a term that is too short or too long.
        check_lease_length(term)?;
        try_join_all(self.holds.iter().map(|hold| hold.extend(term))).await.map(drop)
    }

    /// Enters the lock again, without a request to the server. The lock stays held until all its guards have
    /// been released.
    pub fn reenter(&self) -> Result<Guard<K>, Error> {
        self.check()?;
        Ok(Guard::new(self.holds.iter().map(ReleaseOnDrop::reenter).collect()))
    }

    /// How many guards share this acquisition: the original guard, plus one for each re-entry.
    pub fn hold_count(&self) -> usize {
        self.first().hold_count()
    }

    /// Lets a release free the lock at once, even if [`hold_at_least`](crate::Lock::hold_at_least) has not
    /// passed. Call this if the work never began, so that another process can do it.
    pub fn cancel_hold_at_least(&self) {
        self.acquisitions().for_each(|it| it.cancel_hold_at_least());
    }

    /// Gives the lock up. Fails with [`Error::Lost`] if the lock was lost meanwhile, in which case the work
    /// under it may have overlapped with another holder's.
    ///
    /// Cancel safe: the release carries on in the background.
    ///
    /// This method consumes the guard, so nothing can be released twice or without having been acquired:
    ///
    /// ```compile_fail,E0382
    /// # async fn example(guard: leasehold::Guard) {
    /// guard.release().await;
    /// guard.release().await;
    /// # }
    /// ```
    pub async fn release(mut self) -> Result<(), Error> {
        if self.holds.len() == 1 {
            return self.holds.remove(0).release().await;
        }
        let outcomes = Box::pin(join_all(self.holds.into_iter().map(ReleaseOnDrop::release))).await;
        // A lost lock matters more to the caller than any other error, so it is reported first.
        let errors = outcomes.into_iter().filter_map(Result::err);
        errors.min_by_key(|error| !matches!(error, Error::Lost { .. })).map_or(Ok(()), Err)
    }

    /// Releases the lock after the work that it protects is finished, and fails only with [`Error::Lost`].
    /// Any other error, such as an outage, is only logged: the work was still protected, and the lease runs
    /// out by itself.
    pub async fn release_after_work(self) -> Result<(), Error> {
        match self.release().await {
            Err(lost @ Error::Lost { .. }) => return Err(lost),
            Err(error) => tracing::warn!(%error, "release failed; the lease will run out"),
            Ok(()) => {}
        }
        Ok(())
    }
}

impl Guard<Fenced> {
    /// The fencing token: a number higher than the token of every earlier fenced holder of this lock.
    ///
    /// A lease cannot protect against a process that pauses, loses the lock and then resumes its work. To be
    /// safe from that, the protected resource must refuse any token lower than the highest that it has seen.
    ///
    /// Each member of a multi-lock has its own sequence of tokens. This method returns the token of the
    /// member whose name sorts first, and [`token_of`](Guard::token_of) returns any member's.
    pub fn token(&self) -> u64 {
        self.first().token()
    }

    /// The token of the multi-lock's member with this name, if there is one.
    pub fn token_of(&self, name: &str) -> Option<u64> {
        self.tokens().find_map(|(member, token)| (member == name).then_some(token))
    }

    /// Each member's name and token, in order of name.
    pub fn tokens(&self) -> impl Iterator<Item = (&str, u64)> {
        self.acquisitions().map(|it| (&*it.lock.name, it.token()))
    }
}

impl Guard<Writer> {
    /// Turns the write lock into a read lock, with no moment at which another writer could get in.
    ///
    /// On failure or cancellation this guard is released. The lock must have no other guards: see
    /// [`hold_count`](Guard::hold_count).
    pub async fn downgrade(mut self) -> Result<Guard, Error> {
        self.check()?;
        if self.hold_count() > 1 {
            return Err(Error::Misuse("release the write lock's other guards before downgrading it"));
        }
        let ReleaseOnDrop { acquisition: writer, client, .. } = &self.holds[0];
        // When a Redisson reader renews, it sets the whole lock's TTL to its watchdog timeout, even if the
        // TTL was longer. So this client trusts a read lock's lease for no longer than that timeout.
        let max_trusted_term = client.context.options.redisson_watchdog;
        let lock = ClientLock::new(
            client,
            LockSettings { kind: &kinds::READ, max_trusted_term, ..LockSettings::clone(&writer.lock) },
        );
        let mut reader = ReleaseOnDrop::new(&lock);
        // From here on the server may have granted the read lock, so dropping `reader` must release it.
        reader.mark_maybe_on_server();
        let (term, owner) =
            (millis_rounded_up(lock.settings.initial_term()).to_string(), &reader.acquisition.owner);
        let args = &[term.as_bytes(), &writer.owner];
        let call =
            ScriptCall { lock: &lock.settings, op: "downgrade", owner, args, must_be_replicated: true };
        let sent_at = client.context.clock.now();
        if client.backend.call(call).await? == Reply::Nil {
            return Err(lock.settings.lost_error(Loss::Revoked));
        }
        // The script has released the write lock, so dropping `self` must not send a release.
        self.holds[0].mark_nothing_on_server();
        let no_token = 0;
        // `HoldStart` is the moment from which `hold_at_least`, `hold_at_most` and a fixed lease count.
        reader.acquisition.record_grant(sent_at, no_token, HoldStart::AtGrant);
        let guard = Guard::new(smallvec![reader]);
        guard.check().map(|()| guard)
    }
}

impl From<Guard<Fenced>> for Guard {
    fn from(guard: Guard<Fenced>) -> Guard {
        Guard::new(guard.holds)
    }
}

impl From<Guard<Writer>> for Guard {
    fn from(guard: Guard<Writer>) -> Guard {
        Guard::new(guard.holds)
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
