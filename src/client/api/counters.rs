//! Semaphores and latches. Each is a number in a Redis string, under the key that Redisson uses, so both
//! libraries can share it.

use smallvec::smallvec;

use super::guard::Guard;
use super::lock::Lock;
use crate::client::base::{Error, Wait, millis_rounded_up};
use crate::client::holding::{ClientLock, HoldStart, acquire_one};
use crate::client::kinds::LockSettings;

/// The placeholder amount for a script operation that does not use an amount.
const NO_AMOUNT: i64 = 0;

/// The number behind a semaphore or a latch: how many permits are free, or how many count-downs remain.
/// It wraps a [`ClientLock`] because the client treats semaphores and latches as kinds of lock.
#[derive(Clone)]
pub(super) struct Counter(pub ClientLock);

impl Counter {
    /// Sets the number unless the key exists. Returns whether the number was set.
    async fn create(&self, value: u32) -> Result<bool, Error> {
        Ok(self.run_script("init", value.into()).await? == 1)
    }

    /// Adds to a semaphore's number, and returns the result.
    async fn add(&self, amount: i32) -> Result<i64, Error> {
        self.run_script("add", amount.into()).await
    }

    async fn get(&self) -> Result<i64, Error> {
        self.run_script("count", NO_AMOUNT).await
    }

    /// Runs one operation of the counter's Lua script. Each request gets a new id, under which the server
    /// remembers the result for a while, so that a resent request does not change the number twice.
    async fn run_script(&self, op: &'static str, amount: i64) -> Result<i64, Error> {
        let client = &self.0.client;
        // Owner ids are unique, so a new owner id can serve as the request's id.
        let no_suffix = "";
        let (_, request_id) = client.new_owner(no_suffix);
        let remember_ms = millis_rounded_up(client.context.options.resend_window()).to_string();
        let reply =
            self.0.call(op, &request_id, &[remember_ms.as_bytes(), amount.to_string().as_bytes()]).await?;
        reply.integer().ok_or_else(|| Error::unexpected(&client.backend.deployments()[0].address(), &reply))
    }

    /// The settings for acquiring this many of a semaphore's permits as one lock.
    fn settings_for(&self, permits: u32) -> LockSettings {
        LockSettings { permits: Some(permits), ..LockSettings::clone(&self.0.settings) }
    }
}

impl std::fmt::Debug for Counter {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        self.0.fmt(f)
    }
}

/// Defines `init`, `add` and `available`, which are the same for both types of semaphore.
macro_rules! common_semaphore_methods {
    () => {
        /// Creates the semaphore with this many permits, unless it exists. Returns whether it was created.
        /// A semaphore that has not been created has no permits.
        pub async fn init(&self, permits: u32) -> Result<bool, Error> {
            self.0.create(permits).await
        }

        /// Adds permits, or removes some if the number is negative. Returns how many permits are now free.
        pub async fn add(&self, permits: i32) -> Result<i64, Error> {
            self.0.add(permits).await
        }

        /// How many permits are free. The number is negative if permits were removed while they were held.
        pub async fn available(&self) -> Result<i64, Error> {
            self.0.get().await
        }
    };
}

/// A semaphore whose permits are leased, so that the permits of a crashed holder become free again.
/// It corresponds to Redisson's `RPermitExpirableSemaphore`.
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
pub struct LeasedSemaphore(pub(super) Counter);

impl LeasedSemaphore {
    common_semaphore_methods!();

    /// Returns a lock that takes and releases `count` permits together. `count` must be from 1 to 10,000.
    pub fn permits(&self, count: u32) -> Lock {
        let Counter(semaphore) = &self.0;
        Lock::new(&semaphore.client, self.0.settings_for(count))
    }
}

/// A semaphore that only counts its free permits, and does not record who holds permits. It corresponds to
/// Redisson's `RSemaphore`.
///
/// The permits of a crashed holder are never returned, so prefer [`LeasedSemaphore`] to limit concurrency.
#[derive(Clone, Debug)]
pub struct Semaphore(pub(super) Counter);

impl Semaphore {
    common_semaphore_methods!();

    /// Takes `count` permits together, or fails with [`Error::Busy`] once `wait` has run out.
    ///
    /// Cancel safe: dropping the future returns any permits that it took.
    pub fn acquire(&self, count: u32, wait: Wait) -> impl Future<Output = Result<Permits, Error>> + use<> {
        let Counter(semaphore) = &self.0;
        let lock = ClientLock::new(&semaphore.client, self.0.settings_for(count));
        async move {
            lock.settings.check()?;
            Ok(Permits(Guard::new(smallvec![acquire_one(&lock, wait, HoldStart::AtGrant).await?])))
        }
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

    /// Consumes the permits without ever giving them back. This is useful when each permit stands for an item
    /// that is used up.
    pub fn forget(mut self) {
        // This stops the guard from sending a release when it is dropped.
        self.0.holds[0].mark_nothing_on_server();
    }
}

/// A countdown latch: tasks wait until its count has been counted down to zero. It corresponds to Redisson's
/// `RCountDownLatch`.
#[derive(Clone, Debug)]
pub struct Latch(pub(super) Counter);

impl Latch {
    /// Sets the count, unless an earlier count has yet to reach zero. Returns whether the count was set.
    pub async fn init(&self, count: u32) -> Result<bool, Error> {
        if count == 0 {
            return Err(Error::Misuse("a latch's count must be at least one"));
        }
        self.0.create(count).await
    }

    /// Subtracts one from the count, and returns the new count. A count of zero stays at zero.
    pub async fn count_down(&self) -> Result<u64, Error> {
        Ok(self.0.run_script("count down", NO_AMOUNT).await?.max(0) as u64)
    }

    /// The current count.
    pub async fn count(&self) -> Result<u64, Error> {
        Ok(self.0.get().await?.max(0) as u64)
    }

    /// Completes once the count is zero, or fails with [`Error::Busy`] once `wait` has run out. A latch that
    /// has not been given a count with [`init`](Latch::init) is at zero. Cancel safe.
    pub fn wait(&self, wait: Wait) -> impl Future<Output = Result<(), Error>> + use<> {
        let Counter(latch) = self.0.clone();
        async move {
            latch.settings.check()?;
            // Waiting reuses the code for locks: a latch is "acquired" once its count is zero.
            acquire_one(&latch, wait, HoldStart::AtGrant).await.map(drop)
        }
    }
}
