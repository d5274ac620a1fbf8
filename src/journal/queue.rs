//! Between the engine and the writer: the next record as it grows, and when it is time to write it.
//!
//! Clients that wait for each reply come back together. Left alone they would split into two groups, each
//! waiting out the other's sync. So after a sync the writer lingers until nearly as many have come as it
//! has just released, though for no longer than they should need. A lone client is never kept waiting.

use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Acquire, Release};
use std::time::{Duration, Instant};

use parking_lot::{Condvar, Mutex};
use tokio::sync::Notify;

use super::compaction::Usage;
use super::downtime::Stamp;
use super::effects::Encoder;
use super::format::RecordHeader;
use super::{JournalError, Position};
use crate::clock::Now;
use crate::engine::store::{Effect, Recorder};

/// A record this large gains nothing from waiting for more.
const AMPLE_BYTES: usize = 1 << 20;
/// Past this, the engine waits for the disk.
const MAX_QUEUED_BYTES: usize = 32 << 20;

/// About what it takes to answer a client and read its next request.
const LINGER_PER_ARRIVAL: Duration = Duration::from_micros(10);
/// However slow the disk, clients that are coming back have done so by now.
const MAX_LINGER: Duration = Duration::from_millis(2);

/// What is to be written as one record.
#[derive(Default)]
pub(super) struct Batch {
    /// Room for the header, then the effects.
    pub record: Vec<u8>,
    pub stamp: Stamp,
    /// A compaction begins, and this goes in a new file.
    pub starts_file: bool,
    /// The compaction is complete with this.
    pub completes: bool,
    /// It is secured only by a sync, even where others are by a write.
    pub needs_sync: bool,
    /// How many pushes made it, which is about how many clients wait for it.
    arrivals: usize,
    position: Position,
}

impl Batch {
    /// How long those that it releases are worth waiting for, given how long it took to secure.
    pub fn linger(&self, took: Duration) -> Duration {
        (took + LINGER_PER_ARRIVAL.saturating_mul(self.arrivals as u32)).min(MAX_LINGER)
    }

    /// Empties it, and leaves room for a header.
    fn reset(&mut self) {
        *self = Batch { record: std::mem::take(&mut self.record), ..Batch::default() };
        self.record.resize(RecordHeader::BYTES, 0);
        self.record.shrink_to(AMPLE_BYTES);
    }
}

/// What the writer is to do next.
pub(super) enum Next {
    Write,
    /// Nothing came in time.
    Rest,
    Close,
}

pub(super) struct Queue {
    state: Mutex<State>,
    position: AtomicU64,
    origin_ms: u64,
    /// For the writer.
    work: Condvar,
    /// For an engine that is too far ahead.
    room: Condvar,
    /// For the relay.
    news: Notify,
}

struct State {
    batch: Batch,
    /// How many arrivals the writer waits for. `usize::MAX` while it is busy.
    expected: usize,
    secured: Position,
    /// The size of all the effects ever queued.
    queued_bytes: u64,
    usage: Usage,
    closed: bool,
    failure: Option<JournalError>,
}

impl State {
    fn is_due(&self) -> bool {
        self.closed || self.batch.arrivals >= self.expected || self.batch.record.len() >= AMPLE_BYTES
    }
}

impl Queue {
    pub fn new(now: Now, usage: Usage) -> Queue {
        let mut batch = Batch::default();
        batch.reset();
        let state =
            State { batch, expected: 1, secured: 0, queued_bytes: 0, usage, closed: false, failure: None };
        Queue {
            state: Mutex::new(state),
            position: AtomicU64::new(0),
            origin_ms: now.ms(),
            work: Condvar::new(),
            room: Condvar::new(),
            news: Notify::new(),
        }
    }

    #[inline]
    pub fn position(&self) -> Position {
        self.position.load(Acquire)
    }

    pub fn queued_bytes(&self) -> u64 {
        self.state.lock().queued_bytes
    }

    pub fn usage(&self) -> Usage {
        self.state.lock().usage
    }

    /// Adds whole commands' effects to the next record. Once closed, it only moves the position on.
    #[inline]
    pub fn push(&self, effects: &[u8], now: Now, flag: impl FnOnce(&mut Batch)) {
        let mut state = self.state.lock();
        while state.batch.record.len() > MAX_QUEUED_BYTES && !state.closed {
            self.work.notify_one();
            self.room.wait(&mut state);
        }
        let position = self.position() + 1;
        self.position.store(position, Release);
        if state.closed {
            return;
        }
        let was_due = state.is_due();
        state.queued_bytes += effects.len() as u64;
        let batch = &mut state.batch;
        batch.record.extend_from_slice(effects);
        (batch.stamp, batch.position) = (Stamp::at(now, self.origin_ms), position);
        batch.arrivals += 1;
        flag(batch);
        if !was_due && state.is_due() {
            self.news.notify_one();
        }
    }

    /// Waits for news from either side, starts the writer if it is time, and returns the secured
    /// position, unless the journal has failed. Cancel safe.
    pub async fn exchange_news(&self) -> Option<Position> {
        self.news.notified().await;
        let state = self.state.lock();
        let (is_due, secured) = (state.is_due(), state.failure.is_none().then_some(state.secured));
        drop(state);
        if is_due {
            self.work.notify_one();
        }
        secured
    }

    /// Swaps the writer's `batch` for the next. It waits for those expected until `linger_until`, and
    /// after that for anyone.
    pub fn take(&self, batch: &mut Batch, linger_until: Instant, rest_at: Option<Instant>) -> Next {
        batch.reset();
        let mut state = self.state.lock();
        self.work.wait_while_until(&mut state, |state| !state.is_due(), linger_until);
        state.expected = 1;
        match rest_at {
            Some(rest_at) => drop(self.work.wait_while_until(&mut state, |state| !state.is_due(), rest_at)),
            None => self.work.wait_while(&mut state, |state| !state.is_due()),
        }
        if state.failure.is_some() || state.batch.arrivals == 0 {
            return if state.closed { Next::Close } else { Next::Rest };
        }
        state.expected = usize::MAX;
        std::mem::swap(batch, &mut state.batch);
        self.room.notify_all();
        Next::Write
    }

    /// Releases those who wait for `batch`.
    pub fn secure(&self, batch: &Batch, usage: Usage) {
        let mut state = self.state.lock();
        (state.secured, state.usage) = (batch.position, usage);
        // The last few are served while the next sync is under way.
        state.expected = ((batch.arrivals + state.batch.arrivals) * 7).div_ceil(8);
        drop(state);
        self.news.notify_one();
    }

    pub fn close(&self) {
        self.state.lock().closed = true;
        self.work.notify_one();
        self.room.notify_all();
    }

    /// After this nothing is secured, for a sync that is tried again may succeed without the data.
    pub fn fail(&self, failure: JournalError) {
        self.state.lock().failure.get_or_insert(failure);
        self.close();
        self.news.notify_one();
    }

    pub fn has_failed(&self) -> bool {
        self.state.lock().failure.is_some()
    }

    pub fn take_failure(&self) -> Option<JournalError> {
        self.state.lock().failure.take()
    }
}

/// Collects effects under the engine's lock, until the commands that made them are done.
pub(super) struct Scribe {
    encoder: Encoder,
    needs_sync: bool,
    queue: Arc<Queue>,
}

impl Scribe {
    pub fn new(queue: Arc<Queue>) -> Scribe {
        Scribe {
            encoder: Encoder { bytes: Vec::new(), origin_ms: queue.origin_ms },
            needs_sync: false,
            queue,
        }
    }
}

impl Recorder for Scribe {
    fn record(&mut self, db: usize, key: &[u8], effect: Effect) {
        self.encoder.effect(db, key, effect);
    }

    fn uncommitted_bytes(&self) -> usize {
        self.encoder.bytes.len()
    }

    fn require_sync(&mut self) {
        self.needs_sync = true;
    }

    fn commit(&mut self, now: Now) {
        let (effects, needs_sync) = (&mut self.encoder.bytes, std::mem::take(&mut self.needs_sync));
        if !effects.is_empty() || needs_sync {
            self.queue.push(effects, now, |batch| batch.needs_sync |= needs_sync);
            effects.clear();
            effects.shrink_to(AMPLE_BYTES);
        }
    }
}
