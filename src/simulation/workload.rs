//! The tasks of a simulated process. Through the client's public API they acquire, cancel, hold, extend,
//! release and drop locks at random, and record each step in the history.
//!
//! An *attempt* is one call to acquire. The history gives each attempt a number.

use std::time::Duration;

use fastrand::Rng;

use super::history::{Attempt, AttemptEvent, History, HistoryEvent, Share};
use super::{MILLISECOND, SECOND, one_in, random_duration};
use crate::clock::{Clock, Moment};
use crate::{Client, Error, Guard, Lease, Lock, Redlock, Wait};

const ATTEMPTS_PER_TASK: usize = 5;
/// How many permits each semaphore has.
pub const PERMITS: u32 = 3;
/// The count at which the latch starts.
pub const LATCH_COUNT: usize = 6;
/// The checker treats the read-write lock as having this many units, of which a writer takes all.
const READ_WRITE_CAPACITY: u32 = 1000;

/// The leases to choose from. The longest exceeds [`MAX_TRUSTED_READ_LEASE`].
const LEASES_MS: [u64; 8] = [60, 60, 200, 200, 1000, 3000, 16_000, 36_000];
/// The client relies on a read lock's lease for at most this long, even if the server granted a longer lease.
const MAX_TRUSTED_READ_LEASE: Duration = Duration::from_secs(30);

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum LockType {
    Exclusive,
    Fair,
    /// An exclusive lock whose waiters poll for it.
    Spin,
    /// A `SET NX PX` lock. Its "token" is the owner's id, not a fencing token.
    Token,
    /// A `SETNX` and `GETSET` lock, whose value is its deadline.
    Deadline,
    ReadWrite,
    /// A semaphore whose permits have leases.
    LeasedSemaphore,
    Redlock,
    /// A semaphore whose permits never expire.
    Semaphore,
    /// A count-down latch.
    Latch,
}

pub const LOCK_TYPES: [LockType; 10] = {
    use LockType::*;
    [Exclusive, Fair, Spin, Token, Deadline, ReadWrite, LeasedSemaphore, Redlock, Semaphore, Latch]
};

impl LockType {
    /// The name of the run's only lock of this type. A name begins with `count:` if its key holds a count.
    /// The checker allows such keys to remain after the run.
    pub fn name(self) -> &'static str {
        match self {
            LockType::Exclusive => "exclusive",
            LockType::Fair => "fair",
            LockType::Spin => "spin",
            LockType::Token => "token",
            LockType::Deadline => "deadline",
            LockType::ReadWrite => "read-write",
            LockType::LeasedSemaphore => "count:leased",
            LockType::Redlock => "redlock",
            LockType::Semaphore => "count:plain",
            LockType::Latch => "count:latch",
        }
    }

    fn is_leased(self) -> bool {
        !matches!(self, LockType::Semaphore | LockType::Latch)
    }

    /// The share that takes all of the lock's units. A [`Share`] is the part of a lock's capacity that one
    /// attempt asks for, such as two of three permits.
    fn whole_share(self) -> Share {
        let capacity = match self {
            LockType::ReadWrite => READ_WRITE_CAPACITY,
            LockType::LeasedSemaphore | LockType::Semaphore => PERMITS,
            _ => 1,
        };
        Share { lock: self.name(), units: capacity, capacity }
    }

    /// A share of one unit, two units or all units, as far as the lock's capacity allows.
    fn random_share(self, random: &mut Rng) -> Share {
        let whole = self.whole_share();
        Share {
            units: if random.bool() {
                1
            } else {
                random.choice([whole.capacity.min(2), whole.capacity]).unwrap()
            },
            ..whole
        }
    }
}

/// The randomly chosen settings of one attempt.
#[derive(Clone, Copy)]
struct AttemptSettings {
    /// The longest time to wait for the lock.
    wait: Duration,
    lease: Duration,
    /// Whether the lease is renewed automatically.
    renewed: bool,
    /// How long until the task cancels the attempt by dropping its future.
    cancel_after: Duration,
}

impl AttemptSettings {
    fn new(random: &mut Rng) -> AttemptSettings {
        AttemptSettings {
            wait: match random.u8(..4) {
                0 => Duration::ZERO,
                1 => Duration::MAX,
                _ => random_duration(random, 4 * MILLISECOND, 16 * SECOND),
            },
            lease: Duration::from_millis(LEASES_MS[random.usize(..LEASES_MS.len())]),
            renewed: !one_in(random, 3),
            cancel_after: if one_in(random, 5) {
                random_duration(random, MILLISECOND / 20, SECOND)
            } else {
                Duration::MAX
            },
        }
    }

    fn lease(self) -> Lease {
        if self.renewed { Lease::renewed(self.lease) } else { Lease::fixed(self.lease) }
    }
}

/// The clients, the clock and the history that the tasks of one process share.
#[derive(Clone)]
pub struct Worker {
    pub process: usize,
    pub client: Client,
    pub redlock: Redlock,
    pub clock: Clock,
    /// The time on `clock` at the start of the run.
    pub origin: Moment,
    pub history: History,
}

impl Worker {
    /// The body of a task, which makes [`ATTEMPTS_PER_TASK`] attempts on locks of the given types.
    pub async fn work(self, lock_types: Vec<LockType>, mut random: Rng) {
        let random = &mut random;
        for _ in 0..ATTEMPTS_PER_TASK {
            self.sleep(random_duration(random, MILLISECOND, 2 * SECOND)).await;
            let [lock_type, second_type] = [(); 2].map(|()| lock_types[random.usize(..lock_types.len())]);
            let mut settings = AttemptSettings::new(random);
            if !lock_type.is_leased() {
                // A latch may never open and permits may never come back, so these waits must end.
                settings.wait = settings.wait.min(3 * SECOND);
            }
            match lock_type {
                LockType::Latch => self.use_latch(settings, random).await,
                LockType::Semaphore => {
                    self.use_semaphore(lock_type.random_share(random), settings, random).await
                }
                _ => {
                    // With a second member, the attempt is on a multi-lock, which needs both locks.
                    let mut members = vec![(lock_type, lock_type.random_share(random))];
                    if second_type != lock_type && second_type.is_leased() && random.bool() {
                        members.push((second_type, second_type.random_share(random)));
                    }
                    self.use_lock(&members, settings, random).await;
                }
            }
        }
    }

    /// Acquires all the units of each lock without waiting, which must succeed at the end of a run.
    pub async fn final_check(self, lock_types: Vec<LockType>, mut random: Rng) {
        let settings = AttemptSettings {
            wait: Duration::ZERO,
            lease: SECOND,
            renewed: true,
            cancel_after: Duration::MAX,
        };
        for lock_type in lock_types {
            match lock_type {
                LockType::Latch => {}
                LockType::Semaphore => {
                    self.use_semaphore(lock_type.whole_share(), settings, &mut random).await
                }
                _ => self.use_lock(&[(lock_type, lock_type.whole_share())], settings, &mut random).await,
            }
        }
    }

    /// Makes the client's lock that asks for this share.
    fn lock_for(&self, lock_type: LockType, Share { lock: name, units, .. }: Share) -> Lock {
        match lock_type {
            LockType::Exclusive => self.client.lock(name),
            LockType::Fair => self.client.fair_lock(name),
            LockType::Spin => self.client.spin_lock(name),
            LockType::Token => self.client.token_lock(name),
            LockType::Deadline => self.client.deadline_lock(name),
            LockType::ReadWrite if units == READ_WRITE_CAPACITY => self.client.write_lock(name).into(),
            LockType::ReadWrite => self.client.read_lock(name),
            LockType::LeasedSemaphore => self.client.leased_semaphore(name).permits(units),
            LockType::Redlock => self.redlock.lock(name),
            LockType::Semaphore | LockType::Latch => unreachable!("these have no guards"),
        }
    }

    /// Acquires one lock or a multi-lock, holds it for a while and releases it.
    async fn use_lock(&self, members: &[(LockType, Share)], settings: AttemptSettings, random: &mut Rng) {
        let lock = Lock::all(members.iter().map(|&(lock_type, share)| self.lock_for(lock_type, share)))
            .lease(settings.lease());
        let attempt = self.begin_attempt(members.iter().map(|member| member.1).collect(), settings);
        let wait = Wait::up_to(settings.wait);
        match *members {
            // Half of the attempts on the write lock alone downgrade it later.
            [(LockType::ReadWrite, share)] if share.units == READ_WRITE_CAPACITY && random.bool() => {
                self.write_then_read(attempt, share, settings, random).await;
            }
            // Most attempts on a single exclusive lock ask for a fencing token. A Redlock cannot give one.
            [(lock_type, Share { capacity: 1, .. })]
                if lock_type != LockType::Redlock && !one_in(random, 4) =>
            {
                let Some(guard) = self.await_grant(attempt, settings, lock.fenced().acquire(wait)).await
                else {
                    return;
                };
                self.hold(attempt, &guard, Some(guard.token()), settings, random).await;
                self.release_or_drop(attempt, guard, Guard::release, random).await;
            }
            _ => {
                let Some(guard) = self.await_grant(attempt, settings, lock.acquire(wait)).await else {
                    return;
                };
                let no_token = None;
                self.hold(attempt, &guard, no_token, settings, random).await;
                self.release_or_drop(attempt, guard, Guard::release, random).await;
            }
        }
    }

    /// Takes the write lock and downgrades it to a read lock, which counts as a second attempt. `writer` is
    /// the number of the first attempt.
    async fn write_then_read(
        &self,
        writer: usize,
        share: Share,
        settings: AttemptSettings,
        random: &mut Rng,
    ) {
        let lock = self.client.write_lock(share.lock).lease(settings.lease());
        let Some(guard) = self.await_grant(writer, settings, lock.acquire(Wait::up_to(settings.wait))).await
        else {
            return;
        };
        let no_token = None;
        self.hold(writer, &guard, no_token, settings, random).await;
        // With less time left, the lease could expire during the downgrade even though nothing is wrong.
        if guard.time_left() < 10 * MILLISECOND {
            return;
        }
        let reader = self.begin_attempt(
            vec![Share { units: 1, ..share }],
            AttemptSettings { wait: Duration::ZERO, ..settings },
        );
        let Some(guard) = self.await_grant(reader, settings, guard.downgrade()).await else { return };
        self.record_event(reader, AttemptEvent::Downgraded { from: writer });
        self.hold(reader, &guard, no_token, settings, random).await;
        self.release_or_drop(reader, guard, Guard::release, random).await;
    }

    async fn use_semaphore(&self, share: Share, settings: AttemptSettings, random: &mut Rng) {
        let (semaphore, attempt) =
            (self.client.semaphore(share.lock), self.begin_attempt(vec![share], settings));
        let acquiring = semaphore.acquire(share.units, Wait::up_to(settings.wait));
        let Some(permits) = self.await_grant(attempt, settings, acquiring).await else { return };
        self.record_event(attempt, AttemptEvent::Granted { until: Duration::MAX, token: None });
        self.sleep(random_duration(random, MILLISECOND, 2 * SECOND)).await;
        self.record_event(attempt, AttemptEvent::Done { valid: true });
        self.release_or_drop(attempt, permits, crate::Permits::release, random).await;
    }

    /// Either counts the latch down, or waits for it to open.
    async fn use_latch(&self, settings: AttemptSettings, random: &mut Rng) {
        let (latch, requested_at) = (self.client.latch(LockType::Latch.name()), self.now());
        if one_in(random, 3) {
            self.history.record(requested_at, HistoryEvent::CountingDown);
            if let Some(Ok(_)) = self.with_timeout(settings.cancel_after, latch.count_down()).await {
                self.history.record(self.now(), HistoryEvent::CountedDown);
            }
        } else if let Some(outcome @ (Ok(()) | Err(Error::Busy { .. }))) =
            self.with_timeout(settings.cancel_after, latch.wait(Wait::up_to(settings.wait))).await
        {
            self.history.record(self.now(), HistoryEvent::Latch { requested_at, open: outcome.is_ok() });
        }
    }

    /// Records the start of an attempt, and returns the attempt's number.
    fn begin_attempt(
        &self,
        shares: Vec<Share>,
        AttemptSettings { wait, lease, renewed, .. }: AttemptSettings,
    ) -> usize {
        let is_reader = shares
            .iter()
            .any(|share| share.capacity == READ_WRITE_CAPACITY && share.units < READ_WRITE_CAPACITY);
        let lease = if is_reader { lease.min(MAX_TRUSTED_READ_LEASE) } else { lease };
        self.history.begin(self.now(), Attempt { process: self.process, shares, wait, lease, renewed })
    }

    /// Awaits an acquire, and cancels it after `settings.cancel_after`. Returns the guard, or else records
    /// why the attempt failed and returns `None`.
    async fn await_grant<T>(
        &self,
        attempt: usize,
        settings: AttemptSettings,
        acquiring: impl Future<Output = Result<T, Error>>,
    ) -> Option<T> {
        let event = match self.with_timeout(settings.cancel_after, acquiring).await {
            Some(Ok(guard)) => return Some(guard),
            Some(Err(Error::Busy { .. })) => AttemptEvent::Busy,
            Some(Err(Error::Unavailable { .. })) => AttemptEvent::Unavailable,
            Some(Err(error)) => failure_event(error),
            None => AttemptEvent::Cancelled,
        };
        self.record_event(attempt, event);
        None
    }

    /// Holds a guard for a random time, perhaps past its lease, and records each renewal and any loss that
    /// the guard reports. Sometimes it also extends the lease or re-enters the lock.
    async fn hold<K>(
        &self,
        attempt: usize,
        guard: &Guard<K>,
        token: Option<u64>,
        settings: AttemptSettings,
        random: &mut Rng,
    ) {
        self.record_event(attempt, AttemptEvent::Granted { until: self.now() + guard.time_left(), token });
        let watching_lease = async {
            while let Ok(left) = guard.renewed().await {
                if left.is_zero() {
                    break;
                }
                self.record_event(attempt, AttemptEvent::Renewed { until: self.now() + left });
            }
            guard.lost().await;
            self.record_event(attempt, AttemptEvent::Lost);
        };
        let working = async {
            let longest_work = (3 * settings.lease).min(12 * SECOND);
            self.sleep(random_duration(random, longest_work / 128, longest_work)).await;
            match random.u8(..8) {
                0 => drop(guard.extend(random_duration(random, 30 * MILLISECOND, 4 * SECOND)).await),
                1 => drop(guard.reenter()),
                _ => return,
            }
            self.sleep(random_duration(random, longest_work / 8, longest_work)).await;
        };
        tokio::select! {
            biased;
            () = watching_lease => {}
            () = working => {}
        }
        self.record_event(attempt, AttemptEvent::Done { valid: guard.check().is_ok() });
    }

    /// Chooses at random whether to drop the guard, to cancel its release part way, or to release it in full.
    async fn release_or_drop<T>(
        &self,
        attempt: usize,
        guard: T,
        release: impl AsyncFnOnce(T) -> Result<(), Error>,
        random: &mut Rng,
    ) {
        let cancel_after = match random.u8(..6) {
            // Returning drops the guard.
            0 => return,
            1 => random_duration(random, MILLISECOND / 20, 4 * MILLISECOND),
            _ => Duration::MAX,
        };
        let event = match self.with_timeout(cancel_after, release(guard)).await {
            Some(Ok(())) => AttemptEvent::Released { held: true },
            Some(Err(Error::Lost { .. })) => AttemptEvent::Released { held: false },
            Some(Err(error)) => failure_event(error),
            None => AttemptEvent::Cancelled,
        };
        self.record_event(attempt, event);
    }

    fn record_event(&self, attempt: usize, event: AttemptEvent) {
        self.history.record(self.now(), HistoryEvent::Attempt(attempt, event));
    }

    /// The time since the start of the run.
    fn now(&self) -> Duration {
        self.clock.now() - self.origin
    }

    async fn sleep(&self, span: Duration) {
        self.clock.sleep_until(self.clock.now() + span).await;
    }

    async fn with_timeout<T>(&self, limit: Duration, work: impl Future<Output = T>) -> Option<T> {
        tokio::select! {
            biased;
            () = self.sleep(limit) => None,
            outcome = work => Some(outcome),
        }
    }
}

/// Converts an error to an event. Panics unless it is `Unavailable` or `Lost`, the only errors that the
/// simulated faults can cause.
fn failure_event(error: Error) -> AttemptEvent {
    assert!(matches!(error, Error::Unavailable { .. } | Error::Lost { .. }), "{error}");
    AttemptEvent::Failed(error.to_string())
}
