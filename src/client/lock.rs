//! A lock is a name and terms. It holds nothing itself: acquiring it gives a [`Guard`].

use std::fmt;
use std::marker::PhantomData;
use std::sync::Arc;
use std::time::Duration;

use smallvec::{SmallVec, smallvec};

use super::ops::span;
use super::spec::Spec;
use super::transport::Reply;
use super::{Error, Guard, Lease, Wait, acquire};

/// A named lock of any kind, made by a [`Client`](super::Client) or a [`Redlock`](super::Redlock).
///
/// It is cheap to make and to clone, and any number of tasks may use one at once. Every acquisition is
/// a new owner, so two tasks exclude each other even on one thread. `K` says what more its guards can do.
#[must_use = "a lock does nothing until it is acquired"]
pub struct Lock<K = Plain> {
    specs: SmallVec<[Arc<Spec>; 1]>,
    marker: PhantomData<K>,
}

/// Marks a [`Lock`] or [`Guard`] with nothing more to offer. The others convert to it with `into`.
#[derive(Debug)]
pub enum Plain {}

/// Marks a [`Lock`] whose [`Guard`] has a fencing [`token`](Guard::token).
#[derive(Debug)]
pub enum Fenced {}

/// Marks a [`Lock`] whose [`Guard`] can [`downgrade`](Guard::downgrade) to a read lock.
#[derive(Debug)]
pub enum Writer {}

/// Who holds a lock, as the server saw it a moment ago.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct LockInfo {
    /// The owners, as in [`Guard::owner`]. A foreign holder of a deadline lock has none.
    pub holders: Vec<String>,
    /// How long until the last lease ends. `None` if someone took the lock without one.
    pub time_left: Option<Duration>,
}

impl<K> Lock<K> {
    pub(super) fn new(spec: Spec) -> Lock<K> {
        Lock { specs: smallvec![Arc::new(spec)], marker: PhantomData }
    }

    fn change<L>(mut self, change: impl Fn(&mut Spec)) -> Lock<L> {
        self.specs.iter_mut().for_each(|spec| change(Arc::make_mut(spec)));
        Lock { specs: self.specs, marker: PhantomData }
    }

    /// Replaces the default lease, which is 30 seconds and renewed.
    pub fn lease(self, lease: Lease) -> Lock<K> {
        self.change(|spec| spec.lease = lease)
    }

    /// Takes the lock, or fails with [`Error::Busy`] once `wait` has run out.
    ///
    /// Cancel safe: dropping the future withdraws the request and releases anything that it won.
    pub async fn acquire(&self, wait: Wait) -> Result<Guard<K>, Error> {
        self.specs.iter().try_for_each(|spec| spec.check())?;
        Ok(Guard::new(match &self.specs[..] {
            [spec] => smallvec![acquire::one(spec, wait, spec.lease.renewed).await?],
            specs => Box::pin(acquire::all(specs, wait)).await?,
        }))
    }

    /// Does `work` under the lock and releases it.
    ///
    /// If the lock is lost, the work is dropped at its next `await` and the result is [`Error::Lost`].
    /// Work that finished under the lock has its result returned even if the server then cannot be
    /// reached, in which case the lease runs out by itself.
    pub async fn run<T>(&self, wait: Wait, work: impl AsyncFnOnce(&Guard<K>) -> T) -> Result<T, Error> {
        let guard = self.acquire(wait).await?;
        let outcome = tokio::select! {
            biased;
            lost = guard.lost() => Err(lost),
            output = work(&guard) => Ok(output),
        };
        guard.conclude().await.and(outcome)
    }

    /// Who holds the lock and for how long, or `None` if it is free. For a multi-lock, the holders of
    /// all its members.
    pub async fn info(&self) -> Result<Option<LockInfo>, Error> {
        let mut all: Option<LockInfo> = None;
        for spec in &self.specs {
            let reply = spec.call("inspect", b"", &[]).await?;
            let [Reply::Integer(ms), holders] = reply.items() else { continue };
            let all = all.get_or_insert(LockInfo { holders: Vec::new(), time_left: Some(Duration::ZERO) });
            all.holders.extend(holders.items().iter().map(Reply::text));
            all.time_left = all.time_left.zip(span(*ms)).map(|(one, other)| one.max(other));
        }
        Ok(all)
    }

    /// Whether anyone holds the lock. That may change before the answer arrives.
    pub async fn is_locked(&self) -> Result<bool, Error> {
        Ok(self.info().await?.is_some())
    }

    /// Frees the lock whoever holds it, and returns whether anyone did.
    ///
    /// For operators: the holder carries on until it notices, which may be at its next renewal.
    pub async fn force_release(&self) -> Result<bool, Error> {
        let mut freed = false;
        for spec in &self.specs {
            freed |= spec.call("force", b"", &[]).await? == Reply::Integer(1);
        }
        Ok(freed)
    }
}

impl Lock {
    /// A multi-lock: all of `locks` or none, from any clients and of any kinds.
    ///
    /// They are taken in order of name, which cannot deadlock, and each is renewed while the rest are
    /// awaited. The guard is lost if any member is.
    pub fn all(locks: impl IntoIterator<Item = Lock>) -> Lock {
        Lock { specs: locks.into_iter().flat_map(|lock| lock.specs).collect(), marker: PhantomData }
    }

    /// Gives each guard a [`token`](Guard::token) higher than all before it. The counter is a key that
    /// stays on the server.
    ///
    /// Only a lock with one holder and one counter can be fenced. Acquiring a fenced read lock, leased
    /// permit, multi-lock or Redlock fails with [`Error::Misuse`].
    pub fn fenced(self) -> Lock<Fenced> {
        let alone = self.specs.len() == 1;
        self.change(|spec| {
            spec.fenced = true;
            spec.fenceable &= alone;
        })
    }
}

impl From<Lock<Fenced>> for Lock {
    fn from(lock: Lock<Fenced>) -> Lock {
        Lock { specs: lock.specs, marker: PhantomData }
    }
}

impl From<Lock<Writer>> for Lock {
    fn from(lock: Lock<Writer>) -> Lock {
        Lock { specs: lock.specs, marker: PhantomData }
    }
}

impl<K> Clone for Lock<K> {
    fn clone(&self) -> Lock<K> {
        Lock { specs: self.specs.clone(), marker: PhantomData }
    }
}

impl<K> fmt::Debug for Lock<K> {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        self.specs.iter().fold(&mut f.debug_tuple("Lock"), |tuple, spec| tuple.field(spec)).finish()
    }
}
