//! The queue between the engine and the writer thread. It collects the next [`Batch`], and decides when that
//! batch is written.
//!
//! The engine adds *commits*: the effects, or encoded changes, of whole commands. The writer takes the batch,
//! writes it as one *record*, and marks it *persisted*, which lets the replies to those commands be sent.
//! Commits are numbered in order, and a commit's number is its *position*. A *compaction* copies the current
//! keys to a new file, which then replaces the current file.
//!
//! Clients that wait for each reply send their next requests at about the same time. If the writer began at
//! the first commit, the clients would split into two groups, each waiting for the other's sync. So after a
//! sync the writer *lingers*: it waits briefly, until most of the clients that it has just answered have
//! committed again. A lone client is never kept waiting.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Acquire, Release};
use std::time::Instant;

use parking_lot::{Condvar, Mutex};
use tokio::sync::Notify;

use super::batch::Batch;
use super::compaction::DiskUsage;
use super::effects::Encoder;
use super::format::{RecordHeader, Timestamp};
use super::{JournalError, Position};
use crate::clock::Now;

/// A record of this size is written without waiting for more commits.
pub(super) const LARGE_RECORD_BYTES: usize = 1 << 20;
/// When the batch is larger than this, the engine blocks until the writer takes it.
const MAX_QUEUED_BYTES: usize = 32 << 20;

/// What the writer is to do next.
pub(super) enum Next {
    /// Write the batch that [`Queue::take`] has just handed over.
    Write,
    /// Do the periodic work, which became due before anything was committed.
    Idle,
    /// Stop, because the journal has been closed or has failed.
    Close,
}

pub(super) struct Queue {
    state: Mutex<State>,
    /// The number of commits so far. It changes only under the `state` mutex, but is read without it.
    position: AtomicU64,
    /// The monotonic time at which this server started. Times on disk count from it.
    origin_ms: u64,
    wake_writer: Condvar,
    /// Wakes the engine when it is blocked on [`MAX_QUEUED_BYTES`].
    wake_engine: Condvar,
    /// Wakes the task in [`Journal::coordinate`](super::Journal::coordinate), which waits in
    /// [`next_event`](Self::next_event).
    wake_coordinator: Notify,
}

struct State {
    batch: Batch,
    /// The number of commits that makes the batch ready to write. It is `usize::MAX` while the writer is busy
    /// with the previous batch.
    expected_commits: usize,
    /// The position of the last persisted commit.
    persisted: Position,
    /// The total size of the effects that commands have queued since the server started.
    queued_bytes: u64,
    /// The disk usage that the writer last measured. It determines when a compaction starts.
    usage: DiskUsage,
    /// Whether a compaction is under way, so that effects must also be written to its new file.
    is_compacting: bool,
    /// Whether new commits are discarded, because the journal has been closed or has failed.
    is_closed: bool,
    failure: Option<JournalError>,
}

impl State {
    /// Whether the writer should stop waiting for more commits.
    fn is_ready(&self) -> bool {
        self.is_closed
            || self.batch.commits >= self.expected_commits
            || self.batch.bytes() >= LARGE_RECORD_BYTES
    }
}

/// The methods for the engine's side of the queue.
impl Queue {
    pub fn new(now: Now, usage: DiskUsage) -> Queue {
        Queue {
            state: Mutex::new(State {
                batch: Batch::new(),
                expected_commits: 1,
                persisted: 0,
                queued_bytes: 0,
                usage,
                is_compacting: false,
                is_closed: false,
                failure: None,
            }),
            position: AtomicU64::new(0),
            origin_ms: now.ms(),
            wake_writer: Condvar::new(),
            wake_engine: Condvar::new(),
            wake_coordinator: Notify::new(),
        }
    }

    /// Returns an empty encoder that writes deadlines relative to this server's start.
    pub fn encoder(&self) -> Encoder {
        Encoder { bytes: Vec::new(), origin_ms: self.origin_ms }
    }

    #[inline]
    pub fn position(&self) -> Position {
        self.position.load(Acquire)
    }

    pub fn queued_bytes(&self) -> u64 {
        self.state.lock().queued_bytes
    }

    pub fn usage(&self) -> DiskUsage {
        self.state.lock().usage
    }

    /// Adds the effects of whole commands to the next batch. With `needs_sync`, the batch is synced before
    /// its clients are answered, even on a server that syncs in the background.
    #[inline]
    pub fn push(&self, effects: &[u8], now: Now, needs_sync: bool) {
        self.commit(now, |state| {
            state.queued_bytes += effects.len() as u64;
            state.batch.record.extend_from_slice(effects);
            state.batch.has_record = true;
            state.batch.needs_sync |= needs_sync;
            if state.is_compacting {
                state.batch.compacted_record.extend_from_slice(effects);
            }
        });
    }

    /// Tells the writer to create a compaction's new file, and to write all later effects to that file too.
    pub fn start_compaction(&self, now: Now) {
        self.commit(now, |state| (state.is_compacting, state.batch.starts_compaction) = (true, true));
    }

    /// Adds keys that a compaction has copied, for its new file only. Returns false if the writer has
    /// cancelled the compaction.
    pub fn push_copied_keys(&self, effects: &[u8], now: Now, is_last: bool) -> bool {
        let mut is_accepted = false;
        self.commit(now, |state| {
            is_accepted = state.is_compacting;
            if is_accepted {
                state.batch.compacted_record.extend_from_slice(effects);
                state.batch.completes_compaction = is_last;
            }
        });
        is_accepted
    }

    /// Advances the position, and applies `change` unless the queue is closed. If it is closed, the new
    /// position is never persisted, so no later output is sent to clients.
    #[inline]
    fn commit(&self, now: Now, change: impl FnOnce(&mut State)) {
        let mut state = self.state.lock();
        while state.batch.bytes() > MAX_QUEUED_BYTES && !state.is_closed {
            self.wake_writer.notify_one();
            self.wake_engine.wait(&mut state);
        }
        let position = self.position() + 1;
        self.position.store(position, Release);
        if state.is_closed {
            return;
        }
        let was_ready = state.is_ready();
        change(&mut state);
        let batch = &mut state.batch;
        (batch.timestamp, batch.position) = (Timestamp::at(now, self.origin_ms), position);
        batch.commits += 1;
        if !was_ready && state.is_ready() {
            self.wake_coordinator.notify_one();
        }
    }

    /// Waits until a batch is ready to write or has been persisted, and wakes the writer in the first case.
    /// Returns the persisted position, or `None` if the journal has failed. Cancel safe.
    pub async fn next_event(&self) -> Option<Position> {
        self.wake_coordinator.notified().await;
        let state = self.state.lock();
        let (is_ready, persisted) = (state.is_ready(), state.failure.is_none().then_some(state.persisted));
        drop(state);
        if is_ready {
            self.wake_writer.notify_one();
        }
        persisted
    }

    pub fn close(&self) {
        self.state.lock().is_closed = true;
        self.wake_writer.notify_one();
        self.wake_engine.notify_all();
    }

    pub fn take_failure(&self) -> Option<JournalError> {
        self.state.lock().failure.take()
    }
}

/// The methods for the writer's side of the queue.
impl Queue {
    /// Swaps the writer's finished `batch` for the queued one. Until `linger_until`, this waits for the
    /// expected number of commits. After that one commit is enough. If there is none by `idle_at`, the result
    /// is [`Next::Idle`].
    pub fn take(&self, batch: &mut Batch, linger_until: Instant, idle_at: Instant) -> Next {
        batch.reset();
        let mut state = self.state.lock();
        self.wake_writer.wait_while_until(&mut state, |state| !state.is_ready(), linger_until);
        state.expected_commits = 1;
        self.wake_writer.wait_while_until(&mut state, |state| !state.is_ready(), idle_at);
        if state.failure.is_some() || state.batch.commits == 0 {
            return if state.is_closed { Next::Close } else { Next::Idle };
        }
        state.expected_commits = usize::MAX;
        std::mem::swap(batch, &mut state.batch);
        // Once a compaction completes, its file becomes the current file, so later effects no longer need to
        // be written to two files.
        state.is_compacting &= !batch.completes_compaction;
        self.wake_engine.notify_all();
        Next::Write
    }

    /// Marks `batch` as persisted, which releases the output that waits for it.
    pub fn release_replies(&self, batch: &Batch, usage: DiskUsage) {
        let mut state = self.state.lock();
        (state.persisted, state.usage) = (batch.position, usage);
        // Each commit stands for one client, which has just been answered or is already in the next batch.
        let clients = batch.commits + state.batch.commits;
        // The writer waits for seven eighths of the clients to commit rather than all of them, so that the
        // engine can run the remaining clients' requests during the next sync.
        state.expected_commits = (clients * 7).div_ceil(8);
        drop(state);
        self.wake_coordinator.notify_one();
    }

    pub fn set_usage(&self, usage: DiskUsage) {
        self.state.lock().usage = usage;
    }

    /// Stops writing effects to the compaction's file, and drops those that are queued for it.
    pub fn cancel_compaction(&self) {
        let mut state = self.state.lock();
        (state.is_compacting, state.batch.completes_compaction) = (false, false);
        state.batch.compacted_record.truncate(RecordHeader::BYTES);
    }

    /// Stops the journal permanently. A failed sync is not retried, because a retry can succeed though the
    /// data was lost.
    pub fn fail(&self, failure: JournalError) {
        self.state.lock().failure.get_or_insert(failure);
        self.close();
        self.wake_coordinator.notify_one();
    }

    pub fn has_failed(&self) -> bool {
        self.state.lock().failure.is_some()
    }
}
