//! Semaphores and latches: counts that Redisson shares on the same keys.

use std::sync::Arc;

use smallvec::smallvec;

use super::spec::Spec;
use super::terms::millis;
use super::{Error, Guard, Lock, Wait, acquire};

impl Spec {
    /// Runs an operation on a count, under a name by which the server can tell a resend.
    async fn count(&self, op: &'static str, amount: i64) -> Result<i64, Error> {
        let env = &self.core.env;
        let (memory, amount) = (millis(env.options.memory()).to_string(), amount.to_string());
        let reply = self.call(op, &env.new_owner("").1, &[memory.as_bytes(), amount.as_bytes()]).await?;
        reply.integer().ok_or_else(|| Error::unexpected(&self.core.backends[0].address(), &reply))
    }

    fn taking(&self, permits: u32) -> Spec {
        Spec { permits: Some(permits), ..self.clone() }
    }
}

/// The methods that both semaphores have.
macro_rules! supply_methods {
    () => {
        /// Creates the semaphore with this many permits, unless it exists. Returns whether it did.
        /// Until then it has none.
        pub async fn init(&self, permits: u32) -> Result<bool, Error> {
            Ok(self.0.count("init", permits.into()).await? == 1)
        }

        /// Adds permits, or with a negative number takes some out of use. Returns how many are now free.
        pub async fn add(&self, permits: i32) -> Result<i64, Error> {
            self.0.count("add", permits.into()).await
        }

        /// How many permits are free. Negative while more are held than exist.
        pub async fn available(&self) -> Result<i64, Error> {
            self.0.count("count", 0).await
        }
    };
}

/// A semaphore whose permits are leased, so that a crashed holder's come back. Redisson's
/// `RPermitExpirableSemaphore`.
///
/// ```no_run
/// # use leasehold::{Client, Wait};
/// # async fn example(client: Client) -> Result<(), leasehold::Error> {
/// let exports = client.leased_semaphore("exports");
/// exports.init(4).await?;
/// exports.permits(1).run(Wait::FOREVER, async |_| println!("one of at most four")).await
/// # }
/// ```
#[derive(Clone, Debug)]
pub struct LeasedSemaphore(pub(super) Spec);

impl LeasedSemaphore {
    supply_methods!();

    /// From 1 to 10,000 permits as a lock, to be taken and released together.
    pub fn permits(&self, count: u32) -> Lock {
        Lock::new(self.0.taking(count))
    }
}

/// A count of permits with no owners and no leases. Redisson's `RSemaphore`.
///
/// A crashed holder's permits are gone for good, so prefer [`LeasedSemaphore`] to limit concurrency.
#[derive(Clone, Debug)]
pub struct Semaphore(pub(super) Spec);

impl Semaphore {
    supply_methods!();

    /// Takes `count` permits together, or fails with [`Error::Busy`] once `wait` has run out.
    ///
    /// Cancel safe: dropping the future gives back anything that it won.
    pub async fn acquire(&self, count: u32, wait: Wait) -> Result<Permits, Error> {
        let spec = Arc::new(self.0.taking(count));
        spec.check()?;
        Ok(Permits(Guard::new(smallvec![acquire::one(&spec, wait, false).await?])))
    }
}

/// Permits taken from a [`Semaphore`]. Dropping them gives them back, in the background.
#[derive(Debug)]
#[must_use = "dropping the permits gives them back"]
pub struct Permits(Guard);

impl Permits {
    /// Gives the permits back. Cancel safe.
    pub async fn release(self) -> Result<(), Error> {
        self.0.release().await
    }

    /// Uses the permits up, as the consumer of a signal does.
    pub fn forget(mut self) {
        self.0.stakes[0].owed = false;
    }
}

/// A count that tasks wait to see reach zero. Redisson's `RCountDownLatch`.
#[derive(Clone, Debug)]
pub struct Latch(pub(super) Arc<Spec>);

impl Latch {
    /// Closes the latch with this count, unless it is closed already. Returns whether it did.
    pub async fn init(&self, count: u32) -> Result<bool, Error> {
        if count == 0 {
            return Err(Error::Misuse("a latch's count must be at least one"));
        }
        Ok(self.0.count("init", count.into()).await? == 1)
    }

    /// Takes one off the count, and returns what is left. An open latch stays at zero.
    pub async fn count_down(&self) -> Result<u64, Error> {
        Ok(self.0.count("count down", 0).await?.max(0) as u64)
    }

    /// What is left of the count.
    pub async fn count(&self) -> Result<u64, Error> {
        Ok(self.0.count("count", 0).await?.max(0) as u64)
    }

    /// Completes once the count is zero, as it is before [`init`](Latch::init), or fails with
    /// [`Error::Busy`] once `wait` has run out. Cancel safe.
    pub async fn wait(&self, wait: Wait) -> Result<(), Error> {
        self.0.check()?;
        acquire::one(&self.0, wait, false).await.map(drop)
    }
}
