//! The clock that a server shares with the clients in its process. It follows real time, or a test moves it.
//!
//! A clock is monotonic, and starts at the Unix time of its creation. *Wall time*, the Unix time that
//! commands see, is the clock's time plus an offset, which is normally zero. When the system clock is set,
//! only the offset changes, so no deadline moves.
//!
//! A test can freeze the clock and move it forward. A task that sleeps on the clock, a *sleeper*, then wakes
//! when the clock is moved past its deadline.

use std::collections::BTreeMap;
use std::future::poll_fn;
use std::ops::{Add, Sub};
use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicI64, AtomicU64};
use std::task::Poll;
use std::time::{Duration, SystemTime};

use parking_lot::Mutex;
use tokio::sync::Notify;

use crate::uptime::uptime_us;

/// How often the system clock is read.
const WALL_CHECK_INTERVAL_US: u64 = 20_000;

/// If the system clock differs from wall time by more than this, someone is assumed to have set it.
const WALL_TOLERANCE_MS: u64 = 20;

/// The longest that reading the system clock may take, for the reading to be trusted.
const MAX_WALL_READ_US: u64 = 1000;

/// Tokio's timers stand still while the machine is suspended, so sleepers read the clock at least this
/// often.
const MAX_READ_INTERVAL: Duration = Duration::from_millis(500);

/// The value of `frozen_at_us` while the clock runs.
const RUNNING: u64 = 0;

/// A point on a [`Clock`], in microseconds. Arithmetic saturates.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct Moment(pub u64);

impl Moment {
    pub const NEVER: Moment = Moment(u64::MAX);
}

impl Add<Duration> for Moment {
    type Output = Moment;

    fn add(self, span: Duration) -> Moment {
        Moment(self.0.saturating_add(span.as_micros().try_into().unwrap_or(u64::MAX)))
    }
}

impl Sub for Moment {
    type Output = Duration;

    fn sub(self, earlier: Moment) -> Duration {
        Duration::from_micros(self.0.saturating_sub(earlier.0))
    }
}

/// One reading of a clock.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Now {
    pub moment: Moment,
    /// What the clock would show had it never been frozen or moved.
    pub real: Moment,
    /// Wall time minus `moment`.
    pub wall_offset_ms: i64,
    /// Whether the clock stands still, and moves only when a test moves it.
    pub frozen: bool,
}

impl Now {
    pub fn ms(self) -> u64 {
        self.moment.0 / 1000
    }

    pub fn real_ms(self) -> u64 {
        self.real.0 / 1000
    }

    pub fn unix_ms(self) -> i64 {
        self.ms() as i64 + self.wall_offset_ms
    }

    pub fn unix_us(self) -> i64 {
        self.moment.0 as i64 + self.wall_offset_ms * 1000
    }

    /// The time up to which deadlines count as passed. Deadlines are rounded down to whole milliseconds, so
    /// on a running clock a deadline passes only when its millisecond is over.
    pub fn due_ms(self) -> u64 {
        self.ms() - u64::from(!self.frozen)
    }
}

/// A cheap handle to one source of time.
#[derive(Clone, Debug)]
pub(crate) struct Clock(Arc<Inner>);

#[derive(Debug)]
struct Inner {
    /// The machine's uptime, and the Unix time, when the clock was created.
    origin_uptime_us: u64,
    origin_unix_us: u64,
    /// How far the clock is ahead of real time while it runs.
    skew_us: AtomicI64,
    /// The time that the clock shows while it is frozen, or [`RUNNING`].
    frozen_at_us: AtomicU64,
    /// See [`Now::wall_offset_ms`].
    wall_offset_ms: AtomicI64,
    /// When the system clock was last read, in real time.
    wall_checked_us: AtomicU64,
    /// The part of `wall_offset_ms` that `resync_wall_time` added to cancel out freezes and jumps.
    resync_offset_ms: AtomicI64,
    /// How many sleepers have each deadline. The mutex also serialises changes to the clock.
    sleepers: Mutex<BTreeMap<Moment, usize>>,
    /// Notified when the clock is frozen, resumed or moved.
    changed: Notify,
}

fn unix_us() -> u64 {
    SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_micros() as u64
}

impl Clock {
    /// A clock that follows real time until told otherwise.
    pub fn new() -> Clock {
        Clock(Arc::new(Inner {
            origin_uptime_us: uptime_us(),
            // The clock never shows less than 1 ms, so a reading is never `RUNNING` and `due_ms` cannot
            // underflow.
            origin_unix_us: unix_us().max(1000),
            skew_us: AtomicI64::new(0),
            frozen_at_us: AtomicU64::new(RUNNING),
            wall_offset_ms: AtomicI64::new(0),
            wall_checked_us: AtomicU64::new(0),
            resync_offset_ms: AtomicI64::new(0),
            sleepers: Mutex::default(),
            changed: Notify::new(),
        }))
    }

    #[inline]
    pub fn now(&self) -> Moment {
        self.read().moment
    }

    #[inline]
    pub fn read(&self) -> Now {
        let real = self.real_us();
        let frozen_at = self.0.frozen_at_us.load(SeqCst);
        let frozen = frozen_at != RUNNING;
        let moment = if frozen { frozen_at } else { real.saturating_add_signed(self.0.skew_us.load(SeqCst)) };
        Now { moment: Moment(moment), real: Moment(real), wall_offset_ms: self.wall_offset_ms(real), frozen }
    }

    #[inline]
    fn real_us(&self) -> u64 {
        self.0.origin_unix_us + (uptime_us() - self.0.origin_uptime_us)
    }

    #[inline]
    fn wall_offset_ms(&self, real_us: u64) -> i64 {
        if real_us > self.0.wall_checked_us.load(SeqCst) + WALL_CHECK_INTERVAL_US {
            self.follow_system_clock(real_us);
        }
        self.0.wall_offset_ms.load(SeqCst)
    }

    /// Updates the offset of wall time if the system clock has been set.
    #[cold]
    fn follow_system_clock(&self, real_us: u64) {
        let offset_ms = (unix_us() as i64 - real_us as i64) / 1000 + self.0.resync_offset_ms.load(SeqCst);
        let real_after_reading_us = self.real_us();
        // If the thread was descheduled between reading real time and reading the system clock, `offset_ms`
        // includes that delay, so it is ignored.
        if real_after_reading_us - real_us < MAX_WALL_READ_US {
            self.0.wall_checked_us.store(real_us, SeqCst);
            if offset_ms.abs_diff(self.0.wall_offset_ms.load(SeqCst)) > WALL_TOLERANCE_MS {
                self.0.wall_offset_ms.store(offset_ms, SeqCst);
            }
        }
    }

    /// Completes once the clock has reached `deadline`, even if the machine was suspended meanwhile.
    /// Cancel safe.
    pub async fn sleep_until(&self, deadline: Moment) {
        let _sleeper = Sleeper::register(self, deadline);
        let mut timer = pin!(self.wait_until(|_| deadline, MAX_READ_INTERVAL));
        // After the machine was suspended, the deadline may have passed although the timer has not fired. So
        // every poll reads the clock, and a task that wakes for another reason learns at once that its
        // deadline has passed.
        poll_fn(
            |context| if self.now() >= deadline { Poll::Ready(()) } else { timer.as_mut().poll(context) },
        )
        .await;
    }

    /// Completes once the clock has reached `deadline`, which is computed afresh from each reading of the
    /// clock. Two readings are at most `max_read_interval` apart.
    async fn wait_until(&self, deadline: impl Fn(Now) -> Moment, max_read_interval: Duration) {
        loop {
            let mut changed = pin!(self.0.changed.notified());
            changed.as_mut().enable();
            let now = self.read();
            let deadline = deadline(now);
            if now.moment >= deadline {
                return;
            } else if now.frozen || deadline == Moment::NEVER {
                changed.await;
            } else {
                let _elapsed =
                    tokio::time::timeout(max_read_interval.min(deadline - now.moment), changed).await;
            }
        }
    }
}

#[cfg(feature = "server")]
impl Clock {
    /// Completes once [`Now::due_ms`] has reached `deadline_ms`. Cancel safe.
    pub async fn due(&self, deadline_ms: u64) {
        let due_at = |now: Now| {
            // `due_ms` is 1 ms behind a running clock, and equal to a frozen clock.
            let lag_ms = now.ms() - now.due_ms();
            Moment(deadline_ms.saturating_add(lag_ms).saturating_mul(1000))
        };
        self.wait_until(due_at, Duration::MAX).await;
    }

    /// Stops the clock, on a whole millisecond so that deadlines fall due exactly.
    pub fn freeze(&self) {
        self.change(|now| self.0.frozen_at_us.store(now.moment.0.next_multiple_of(1000), SeqCst));
    }

    /// Lets a frozen clock run again, from the time that it shows.
    pub fn resume(&self) {
        self.change(|now| {
            self.0.skew_us.store(now.moment.0 as i64 - now.real.0 as i64, SeqCst);
            self.0.frozen_at_us.store(RUNNING, SeqCst);
        });
    }

    /// Moves the clock to `moment`, unless it is already past that.
    pub fn jump_to(&self, moment: Moment) {
        self.change(|now| {
            if now.frozen {
                self.0.frozen_at_us.fetch_max(moment.0, SeqCst);
            } else {
                self.0.skew_us.fetch_max(moment.0 as i64 - now.real.0 as i64, SeqCst);
            }
        });
    }

    /// Makes wall time match the system clock again, after freezes and jumps. This moves no deadline.
    pub fn resync_wall_time(&self) {
        self.change(|now| {
            let behind_ms = now.real_ms() as i64 - now.ms() as i64;
            self.0
                .wall_offset_ms
                .fetch_add(behind_ms - self.0.resync_offset_ms.swap(behind_ms, SeqCst), SeqCst);
        });
    }

    /// The earliest future moment at which a sleeping task is due to wake.
    pub fn next_sleeper_deadline(&self) -> Option<Moment> {
        let just_after_now = Moment(self.now().0 + 1);
        self.0.sleepers.lock().range(just_after_now..).next().map(|(&moment, _)| moment)
    }

    /// Applies a change to the clock, and wakes the sleepers so that they read it again.
    fn change(&self, change: impl FnOnce(Now)) {
        let one_change_at_a_time = self.0.sleepers.lock();
        change(self.read());
        drop(one_change_at_a_time);
        self.0.changed.notify_waiters();
    }
}

/// Keeps a deadline in the clock's table of sleepers for as long as a task sleeps until it.
struct Sleeper<'a> {
    clock: &'a Clock,
    deadline: Moment,
}

impl<'a> Sleeper<'a> {
    fn register(clock: &'a Clock, deadline: Moment) -> Self {
        *clock.0.sleepers.lock().entry(deadline).or_default() += 1;
        Sleeper { clock, deadline }
    }
}

impl Drop for Sleeper<'_> {
    fn drop(&mut self) {
        let mut sleepers = self.clock.0.sleepers.lock();
        match sleepers.get_mut(&self.deadline) {
            Some(count) if *count > 1 => *count -= 1,
            _ => drop(sleepers.remove(&self.deadline)),
        }
    }
}

#[cfg(test)]
mod tests {
    use std::task::{Context, Waker};

    use super::*;

    const HOUR: Duration = Duration::from_secs(3600);

    /// As in a real suspend, the clock jumps forward, no sleeper is woken, and Tokio's timers do not advance.
    fn suspend_for_an_hour(clock: &Clock) {
        clock.0.skew_us.fetch_add(HOUR.as_micros() as i64, SeqCst);
    }

    #[tokio::test]
    async fn a_sleeper_that_is_polled_after_a_suspend_is_ready() {
        let clock = Clock::new();
        let mut sleeper = pin!(clock.sleep_until(clock.now() + HOUR));
        let mut poll = || sleeper.as_mut().poll(&mut Context::from_waker(Waker::noop()));
        assert!(poll().is_pending());
        suspend_for_an_hour(&clock);
        assert!(poll().is_ready());
    }

    #[tokio::test]
    async fn a_sleeper_wakes_by_itself_after_a_suspend() {
        let clock = Clock::new();
        let (shared, deadline) = (clock.clone(), clock.now() + HOUR);
        let sleeper = tokio::spawn(async move { shared.sleep_until(deadline).await });
        tokio::task::yield_now().await;
        suspend_for_an_hour(&clock);
        tokio::time::timeout(HOUR / 60, sleeper).await.unwrap().unwrap();
    }
}
