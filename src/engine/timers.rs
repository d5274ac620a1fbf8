//! Time in the engine: setting it, firing the timers that are due, and converting it.
//!
//! The engine reads no clock. Its caller passes the time to [`Engine::tick`], and asks [`Engine::alarm`] when
//! to tick next. Most deadlines are on the *server's clock*, which is monotonic and which a test can freeze
//! or move. A few are in *real time*, which always passes.

use super::driver::Phase;
use super::store::Restart;
use super::{Engine, SessionId};
use crate::clock::Now;

/// The most timers that one tick fires, so that a million keys expiring together do not stall the clients.
const MAX_TIMERS_PER_TICK: usize = 500;

/// What a timer on the server's clock is for.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Timer {
    /// A key expires. `db` is the number that the key's database had before any `SWAPDB`, and `position` is
    /// the key's position in that database's table. `is_intended` is true for a lock whose lease is meant to
    /// run out, as after `LOCK.RELEASE ... AFTER`.
    Key { db: u8, position: u32, is_intended: bool },
    /// A blocked command, such as `BLPOP`, times out.
    Blocked { session_slot: u32 },
    /// The deadline of a waiting `LOCK.ACQUIRE` has come. `waiter` is the id of that request's waiter.
    LockWait { waiter: u32 },
}

/// What a timer in real time is for.
#[derive(Clone, Copy, Debug)]
pub(super) enum RealTimer {
    /// The end of a `CLIENT PAUSE`.
    Pause,
    /// A waiting client has run out of time to take a lock that was left free for it. The period for which
    /// the lock is left free is a *vacancy*, and the number is that vacancy's id. See `locks::vacancy`.
    Vacancy(usize),
    /// It is time to send a release message to each subscriber of a lock's channel that has not yet been told
    /// of a release. See `locks::channels`.
    CatchUp,
    /// It is time to advance the clock that measures how long each lock waiter has gone without repeating its
    /// request. See `locks::heartbeat`.
    Heartbeat,
    /// The time by which this session must have given the password.
    Authentication(SessionId),
}

/// When the engine next needs a tick, on the server's clock and in real time.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Alarm {
    pub clock_ms: u64,
    pub real_ms: u64,
}

impl Alarm {
    pub const NEVER: Alarm = Alarm { clock_ms: u64::MAX, real_ms: u64::MAX };
}

impl Engine {
    /// Sets the time for the commands that follow, and fires timers that are due.
    #[inline]
    pub fn tick(&mut self, now: Now) {
        // The engine's time must not go back. `now` can be slightly earlier than the last reading if another
        // thread has just frozen the clock.
        self.now = Now { moment: now.moment.max(self.now.moment), ..now };
        self.store.acquisitions.now_ms = self.now.unix_ms();
        if self.phase != Phase::Running {
            return;
        }
        // Deadlines at or before `due_ms` have passed.
        self.store.due_ms = self.store.due_ms.max(now.due_ms());
        let mut timers_left = MAX_TIMERS_PER_TICK;
        while let Some(timer) = self.store.timers.pop_due(self.store.due_ms) {
            self.fire(timer);
            timers_left -= 1;
            if timers_left == 0 {
                // The other due timers wait for the next tick. But locks that have waiters must expire now,
                // or a new request could take such a lock ahead of its waiters.
                self.expire_awaited_locks();
                break;
            }
        }
        while let Some(timer) = self.real_timers.pop_due(now.real_ms()) {
            match timer {
                RealTimer::Pause => self.pause.end_if_over(&mut self.sessions, now.real_ms()),
                RealTimer::Vacancy(id) => self.vacancy_timer_fired(id),
                RealTimer::CatchUp => self.catch_up_subscribers(),
                RealTimer::Heartbeat => self.tick_heartbeat_clock(),
                RealTimer::Authentication(id) => self.close_unless_authenticated(id),
            }
            self.propagate_changes();
        }
    }

    #[inline]
    pub fn now(&self) -> Now {
        self.now
    }

    /// When to tick next. That time may already have passed, if the last tick left timers unfired.
    #[inline]
    pub fn alarm(&self) -> Alarm {
        match self.phase {
            Phase::Running => {
                Alarm { clock_ms: self.store.timers.wake_ms(), real_ms: self.real_timers.wake_ms() }
            }
            Phase::Suspended { .. } | Phase::Halted => Alarm::NEVER,
        }
    }

    /// Begins the simulated downtime of a test server's restart. All sessions must be closed first. Nothing
    /// expires until [`resume`](Self::resume).
    pub fn suspend(&mut self) {
        if self.phase == Phase::Running {
            self.phase = Phase::Suspended { since_ms: self.now.ms() };
        }
    }

    /// Ends the simulated downtime, and adjusts every deadline as a real restart would.
    pub fn resume(&mut self) {
        if let Phase::Suspended { since_ms } = self.phase {
            let (started_ms, downtime_ms) = (self.now.ms(), self.now.ms() - since_ms);
            // Only locks get a grace period after a restart.
            self.store.rebase_deadlines(Restart {
                stopped_ms: since_ms,
                downtime_ms,
                started_ms,
                has_grace_for_all_keys: false,
            });
            self.phase = Phase::Running;
        }
    }

    fn fire(&mut self, timer: Timer) {
        match timer {
            Timer::Key { db: db_before_swaps, position, is_intended } => {
                let db = self.store.db_from_origin(db_before_swaps);
                self.store.db(db).timer_fired(position as usize, is_intended);
            }
            Timer::Blocked { session_slot } => self.block_timer_fired(self.sessions.in_slot(session_slot)),
            Timer::LockWait { waiter } => self.lock_wait_timer_fired(waiter as usize),
        }
        self.propagate_changes();
    }

    /// Converts a Unix time to a deadline on the server's clock. Returns `None` if that time has passed.
    #[inline]
    pub(super) fn deadline_at(&self, unix_ms: i64) -> Option<u64> {
        (unix_ms > self.now.unix_ms()).then(|| self.now.ms() + unix_ms.abs_diff(self.now.unix_ms()))
    }

    /// Converts a deadline on the server's clock to a Unix time.
    pub(super) fn unix_ms_of(&self, deadline_ms: u64) -> i64 {
        deadline_ms.saturating_add_signed(self.now.wall_offset_ms).try_into().unwrap_or(i64::MAX)
    }

    /// The Unix time, as seconds and microseconds.
    pub(super) fn unix_time(&self) -> (i64, i64) {
        let unix_us = self.now.unix_us();
        (unix_us / 1_000_000, unix_us % 1_000_000)
    }

    #[inline]
    pub(super) fn ms_until(&self, deadline_ms: u64) -> i64 {
        deadline_ms.saturating_sub(self.now.ms()).try_into().unwrap_or(i64::MAX)
    }
}
