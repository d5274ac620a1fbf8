//! [`Lock`], which is only a lock's name and settings. Acquiring it gives a [`Guard`], which represents the
//! held lock.

use std::fmt;
use std::marker::PhantomData;
use std::sync::Arc;
use std::time::Duration;

use smallvec::{SmallVec, smallvec};

use super::guard::Guard;
use super::lock_info::with_holders;
use super::markers::{Fenced, Plain, Writer};
use crate::client::base::{Error, Lease, Wait, time_to_live};
use crate::client::holding::{ClientLock, ClientState, HoldStart, acquire_all, acquire_one};
use crate::client::kinds::LockSettings;
use crate::client::transport::Reply;

/// The owner argument of the script operations that act on a lock regardless of who holds it.
const NO_OWNER: &[u8] = b"";

/// A named lock of any kind, made by a [`Client`](crate::Client) or a [`Redlock`](crate::Redlock).
///
/// It is cheap to make and to clone, and any number of tasks may use it at once. Every acquisition counts as
/// a different holder, so two tasks exclude each other even on one thread. The marker type `K` says which
/// extra methods the lock's guards have.
#[must_use = "a lock does nothing until it is acquired"]
pub struct Lock<K = Plain> {
    /// The locks that make up a multi-lock (see [`Lock::all`]). Any other `Lock` has exactly one member.
    members: SmallVec<[ClientLock; 1]>,
    marker: PhantomData<K>,
}

/// Who holds a lock, as the server saw it a moment ago.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct LockInfo {
    /// The id of each holder, as in [`Guard::owner`]. The list is empty for a
    /// [deadline lock](crate::Client::deadline_lock) that another library holds.
    pub holders: Vec<String>,
    /// How long until the last lease ends, or `None` if someone took the lock without a lease.
    pub time_left: Option<Duration>,
}

impl<K> Lock<K> {
    pub(super) fn new(client: &Arc<ClientState>, settings: LockSettings) -> Lock<K> {
        Lock { members: smallvec![ClientLock::new(client, settings)], marker: PhantomData }
    }

    /// Applies `change` to the settings of every member. The result may have another marker type.
    fn with_settings<L>(mut self, change: impl Fn(&mut LockSettings)) -> Lock<L> {
        self.members.iter_mut().for_each(|member| change(Arc::make_mut(&mut member.settings)));
        Lock { members: self.members, marker: PhantomData }
    }

    /// Replaces the default lease, which lasts 30 seconds and is renewed automatically.
    pub fn lease(self, lease: Lease) -> Lock<K> {
        self.with_settings(|settings| settings.lease = lease)
    }

    /// Keeps the lock taken for this long after each grant, even if it is released sooner or its holder
    /// crashes. An early release returns at once, and leaves the server to free the lock.
    ///
    /// Use this with [`Wait::NONE`] if several machines start the same short job at about the same time, and
    /// only one of them should run it.
    pub fn hold_at_least(self, span: Duration) -> Lock<K> {
        self.with_settings(|settings| settings.hold_at_least = span)
    }

    /// Ends the lease no later than this long after each grant, so that hung work cannot keep the lock for
    /// ever. The guard then reports [`Loss::HeldTooLong`](crate::Loss::HeldTooLong).
    pub fn hold_at_most(self, span: Duration) -> Lock<K> {
        self.with_settings(|settings| settings.hold_at_most = span)
    }

    /// Takes the lock, or fails with [`Error::Busy`] once `wait` has run out. An outage of the server does
    /// not end the wait. The error is [`Error::Unavailable`] only if the server is still unreachable when
    /// `wait` runs out.
    ///
    /// Cancel safe: dropping the future withdraws the request, and releases the lock if it was granted. The
    /// future does not borrow the lock, so it can be spawned.
    pub fn acquire(&self, wait: Wait) -> impl Future<Output = Result<Guard<K>, Error>> + use<K> {
        let members = self.members.clone();
        async move {
            members.iter().try_for_each(|member| member.settings.check())?;
            let acquired = match &members[..] {
                [member] => acquire_one(member, wait, HoldStart::AtGrant).await.map(|held| smallvec![held]),
                members => Box::pin(acquire_all(members, wait)).await,
            };
            match acquired {
                Ok(held) => Ok(Guard::new(held)),
                // `with_holders` adds the lock's current holders to an `Error::Busy`, where possible.
                Err(error) => Err(Box::pin(with_holders(error, &members)).await),
            }
        }
    }

    /// Runs `work` under the lock and releases it.
    ///
    /// If the lock is lost, the work is dropped at its next `await` and the result is [`Error::Lost`].
    /// If the work finishes while the lock is held, its result is returned even if the release cannot reach
    /// the server. The lease then runs out by itself.
    pub fn run<T, W>(&self, wait: Wait, work: W) -> impl Future<Output = Result<T, Error>> + use<K, T, W>
    where
        W: AsyncFnOnce(&Guard<K>) -> T,
    {
        let acquiring = self.acquire(wait);
        async move {
            let guard = acquiring.await?;
            let outcome = tokio::select! {
                biased;
                lost = guard.lost() => Err(lost),
                output = work(&guard) => Ok(output),
            };
            guard.release_after_work().await.and(outcome)
        }
    }

    /// Who holds the lock and for how long, or `None` if it is free. For a multi-lock, the holders of
    /// all its members.
    pub async fn info(&self) -> Result<Option<LockInfo>, Error> {
        let mut combined: Option<LockInfo> = None;
        for member in &self.members {
            let reply = member.call("inspect", NO_OWNER, &[]).await?;
            // Any other reply means that this member is free.
            let [Reply::Integer(ttl_ms), holders] = reply.items() else { continue };
            let info =
                combined.get_or_insert(LockInfo { holders: Vec::new(), time_left: Some(Duration::ZERO) });
            info.holders.extend(holders.items().iter().map(Reply::text));
            info.time_left = info.time_left.zip(time_to_live(*ttl_ms)).map(|(one, other)| one.max(other));
        }
        Ok(combined)
    }

    /// Whether anyone holds the lock. That may change before the answer arrives.
    pub async fn is_locked(&self) -> Result<bool, Error> {
        Ok(self.info().await?.is_some())
    }

    /// Frees the lock regardless of who holds it, and returns whether it was held.
    ///
    /// This is meant for operators. The holder carries on until it detects the loss, which may not be until
    /// its next renewal.
    pub async fn force_release(&self) -> Result<bool, Error> {
        let mut freed = false;
        for member in &self.members {
            freed |= member.call("force", NO_OWNER, &[]).await? == Reply::Integer(1);
        }
        Ok(freed)
    }
}

impl Lock {
    /// Makes a multi-lock, which takes either all of `locks` or none of them. The locks may come from
    /// different clients and be of different kinds.
    ///
    /// The locks are taken in order of name, so two multi-locks cannot deadlock each other. Each lock that
    /// has been taken is renewed during the wait for the rest. If any of them is lost, the guard reports a
    /// loss.
    pub fn all(locks: impl IntoIterator<Item = Lock>) -> Lock {
        Lock { members: locks.into_iter().flat_map(|lock| lock.members).collect(), marker: PhantomData }
    }

    /// Gives each guard a fencing [`token`](Guard::token) that is higher than every earlier token. The tokens
    /// come from a counter, whose key stays on the server after the release.
    ///
    /// Each member of a multi-lock gets its own token: see [`Guard::token_of`].
    ///
    /// Either side of a read-write lock, a leased semaphore permit and a Redlock cannot be fenced, and
    /// acquiring them so fails with [`Error::Misuse`]. The compiler cannot catch this mistake, because all
    /// kinds of lock share one type, which lets [`Lock::all`] take any mix of them.
    pub fn fenced(self) -> Lock<Fenced> {
        self.with_settings(|settings| settings.fenced = true)
    }
}

impl From<Lock<Fenced>> for Lock {
    fn from(lock: Lock<Fenced>) -> Lock {
        Lock { members: lock.members, marker: PhantomData }
    }
}

impl From<Lock<Writer>> for Lock {
    fn from(lock: Lock<Writer>) -> Lock {
        Lock { members: lock.members, marker: PhantomData }
    }
}

impl<K> Clone for Lock<K> {
    fn clone(&self) -> Lock<K> {
        Lock { members: self.members.clone(), marker: PhantomData }
    }
}

impl<K> fmt::Debug for Lock<K> {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        self.members.iter().fold(&mut f.debug_tuple("Lock"), |tuple, member| tuple.field(member)).finish()
    }
}
