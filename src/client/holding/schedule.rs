//! Records when each lock that a client holds is next due for renewal.
//!
//! The watchdog task, which renews leases, sleeps in [`Schedule::next_due`] until a time called the *alarm*,
//! which is never later than the earliest entry. A new entry moves the alarm only if the entry is due sooner,
//! and a removal never moves it, so a series of short holds does not wake the watchdog.
//!
//! When a connection closes, a *full check* makes every entry due at once, to find out which locks the server
//! still has.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::Notify;

use crate::client::base::Context;
use crate::clock::Moment;

/// The least time between two full checks, in case each check breaks the connection again.
const MIN_FULL_CHECK_INTERVAL: Duration = Duration::from_secs(1);

/// Orders the entries by the time at which they are due.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct ScheduleKey {
    pub due: Moment,
    /// Distinguishes entries that are due at the same time.
    pub id: u64,
}

/// The renewals that are to come. Each *item*, of type `T`, stands for one held lock.
pub(super) struct Schedule<T> {
    pub context: Arc<Context>,
    entries: Mutex<Entries<T>>,
    alarm_moved: Notify,
    /// How many of the client's connections for lock commands have closed so far.
    disconnections: AtomicU64,
}

struct Entries<T> {
    by_due_time: BTreeMap<ScheduleKey, Entry<T>>,
    /// When the watchdog next wakes.
    alarm: Moment,
    /// When the next full check is due, or `NEVER` if none is needed.
    next_full_check: Moment,
    /// When the last full check began.
    last_full_check: Moment,
}

struct Entry<T> {
    item: Arc<T>,
    /// How much earlier than its due time the item may be renewed, to share a request with other items.
    early_margin: Duration,
}

/// A snapshot of how many connections have closed. If two snapshots differ, a connection closed in between.
#[derive(Clone, Copy, PartialEq)]
pub(super) struct Disconnections(u64);

impl<T> Schedule<T> {
    pub fn new(context: &Arc<Context>) -> Arc<Schedule<T>> {
        let entries = Mutex::new(Entries {
            by_due_time: BTreeMap::new(),
            alarm: Moment::NEVER,
            next_full_check: Moment::NEVER,
            last_full_check: Moment::default(),
        });
        Arc::new(Schedule {
            context: context.clone(),
            entries,
            alarm_moved: Notify::new(),
            disconnections: 0.into(),
        })
    }

    /// Schedules `item` under `key`, and removes its earlier entry under `old_key`.
    pub fn insert(
        &self,
        old_key: Option<ScheduleKey>,
        key: ScheduleKey,
        item: &Arc<T>,
        early_margin: Duration,
    ) {
        let mut entries = self.entries.lock();
        if let Some(old_key) = old_key {
            entries.by_due_time.remove(&old_key);
        }
        entries.by_due_time.insert(key, Entry { item: item.clone(), early_margin });
        self.move_alarm_earlier(&mut entries, key.due);
    }

    pub fn remove(&self, key: ScheduleKey) {
        self.entries.lock().by_due_time.remove(&key);
    }

    /// Schedules a full check. A lock may have been lost while the connection was down, and a leasehold
    /// server must be asked to send its notifications of lost locks to the new connection.
    pub fn connection_closed(&self) {
        self.disconnections.fetch_add(1, SeqCst);
        self.schedule_full_check();
    }

    pub fn disconnections(&self) -> Disconnections {
        Disconnections(self.disconnections.load(SeqCst))
    }

    /// Schedules a full check if a connection has closed since [`disconnections`](Self::disconnections)
    /// returned `before`. Call this after inserting an entry: if a connection closed while that entry's
    /// request was under way, the resulting check may have run before the entry existed.
    pub fn recheck_locks_if_disconnected_since(&self, before: Disconnections) {
        if self.disconnections() != before {
            self.schedule_full_check();
        }
    }

    fn schedule_full_check(&self) {
        let mut entries = self.entries.lock();
        if !entries.by_due_time.is_empty() {
            let at = self
                .context
                .clock
                .now()
                .max(entries.last_full_check + MIN_FULL_CHECK_INTERVAL)
                .min(entries.next_full_check);
            entries.next_full_check = at;
            self.move_alarm_earlier(&mut entries, at);
        }
    }

    /// Moves the alarm to `at`, unless the alarm is already earlier.
    fn move_alarm_earlier(&self, entries: &mut Entries<T>, at: Moment) {
        if at < entries.alarm {
            entries.alarm = at;
            self.alarm_moved.notify_one();
        }
    }

    /// Sleeps until the alarm, and then removes and returns the items that are due. There may be none.
    pub async fn next_due(&self) -> Vec<Arc<T>> {
        loop {
            let alarm = self.entries.lock().alarm;
            if alarm == Moment::NEVER {
                self.alarm_moved.notified().await;
            } else if self.context.with_deadline(alarm, self.alarm_moved.notified()).await.is_none() {
                // The time of the alarm came before anything moved the alarm.
                return self.take_due(self.context.clock.now());
            }
        }
    }

    fn take_due(&self, now: Moment) -> Vec<Arc<T>> {
        let mut entries = self.entries.lock();
        let is_full_check = now >= entries.next_full_check;
        if is_full_check {
            (entries.next_full_check, entries.last_full_check) = (Moment::NEVER, now);
        }
        let mut due = Vec::new();
        let earliest_remaining = loop {
            let Some(first) = entries.by_due_time.first_entry() else { break Moment::NEVER };
            if !is_full_check && first.key().due > now + first.get().early_margin {
                break first.key().due;
            }
            due.push(first.remove().item);
        };
        entries.alarm = earliest_remaining.min(entries.next_full_check);
        due
    }
}
