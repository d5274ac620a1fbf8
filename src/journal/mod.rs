//! The journal keeps the keyspace on disk. docs/journal.md gives the format of its files.
//!
//! The store hands each change, called an *effect*, to the [`recorder`], which [encodes](effects) it.
//! Whenever the engine's mutex is released, the effects of the commands that have finished are added to a
//! [`queue`]. That is a *commit*. The [`writer`] thread takes all the queued commits as one *batch*, appends
//! them to a file as one checksummed [record](format), and syncs the file.
//!
//! A commit is *persisted* once it has been synced or, with [`Options::background_sync`], once it has been
//! written. Only then may clients learn of it, so each connection's output waits at a [`Barrier`] until all
//! earlier commits are persisted.
//!
//! [`compaction`] copies the live keys to a new file, which then replaces the older files. [`recovery`]
//! replays the files when a server starts. A *run* is the life of one server, from its start to its stop.

mod appender;
mod background;
mod barrier;
mod batch;
mod compaction;
mod directory;
mod effects;
mod error;
// Builds journal files with valid checksums from a fuzzer's input.
#[cfg(any(test, fuzzing))]
#[path = "../../fuzz/forgery.rs"]
pub(crate) mod forgery;
mod format;
mod platform;
mod queue;
mod recorder;
mod recovery;

#[cfg(test)]
pub(crate) mod tests;
mod writer;

use std::io;
use std::sync::Arc;
use std::thread::JoinHandle;

use parking_lot::Mutex;
use tokio::sync::watch;

pub(crate) use barrier::Barrier;
pub(crate) use compaction::{Compaction, NextStep};
pub(crate) use directory::{Directory, SystemDirectory};
pub(crate) use effects::encode_entry;
pub use error::JournalError;

use self::queue::Queue;
use self::recorder::JournalRecorder;
use self::writer::Writer;
use crate::clock::Now;
use crate::engine::store::Store;

#[derive(Clone, Copy, Debug)]
pub(crate) struct Options {
    /// Whether clients are answered as soon as a change is written. The sync then follows a little later.
    pub background_sync: bool,
    /// How many bytes of outdated records the files may hold without causing a compaction.
    pub slack_bytes: u64,
}

impl Default for Options {
    fn default() -> Options {
        Options { background_sync: false, slack_bytes: 8 << 20 }
    }
}

/// The number of commits so far in this run. Output that was produced at some position may be sent once that
/// position is persisted.
pub(crate) type Position = u64;

/// The handle to an open data directory and its writer thread.
pub(crate) struct Journal {
    queue: Arc<Queue>,
    options: Options,
    /// Publishes the latest persisted position to async tasks. It holds `None` once the journal has failed or
    /// closed.
    persisted: watch::Sender<Option<Position>>,
    /// The writer thread, until the journal is closed. The thread owns the directory's file lock, and
    /// releases it on ending.
    writer: Mutex<Option<JoinHandle<()>>>,
}

impl Journal {
    /// Recovers the store that the directory holds. The store then records its changes in the journal.
    pub fn open(
        directory: Box<dyn Directory>,
        options: Options,
        clock: impl Fn() -> Now,
    ) -> Result<(Journal, Store), JournalError> {
        let files = recovery::scan(&*directory)?;
        let (mut store, now) = files.replay(&*directory, clock)?;
        let queue = Arc::new(Queue::new(now, files.usage()));
        let writer = Writer::start(directory, Arc::clone(&queue), options, &files, now)?;
        store.recorder = Some(Box::new(JournalRecorder::new(Arc::clone(&queue))));
        let first_position: Position = 0;
        let (persisted, writer) = (watch::Sender::new(Some(first_position)), Mutex::new(Some(writer)));
        Ok((Journal { queue, options, persisted, writer }, store))
    }

    /// The position of the latest commit, which includes every change that a client can have seen.
    #[inline]
    pub fn position(&self) -> Position {
        self.queue.position()
    }

    /// Completes once `position` is persisted, or fails if it never will be. Cancel safe.
    pub fn wait_until_persisted(&self, position: Position) -> impl Future<Output = io::Result<()>> + use<> {
        let mut receiver = self.persisted.subscribe();
        async move {
            match receiver.wait_for(|latest| latest.is_none_or(|persisted| persisted >= position)).await {
                Ok(latest) if latest.is_some() => Ok(()),
                _ => Err(io::Error::other("the journal has stopped")),
            }
        }
    }

    /// Wakes the writer when a batch is ready to write, and wakes the waiting tasks when a batch is
    /// persisted. Nothing is persisted unless this future is being polled. The future completes only if the
    /// journal fails.
    ///
    /// The future runs as a task on the connections' thread, so it gets its turn only after every ready
    /// connection has added its commits to the batch. Also, the writer needs to wake only this one task
    /// across threads, and this task then wakes all the connections.
    pub async fn coordinate(&self) {
        loop {
            let persisted = self.queue.next_event().await;
            self.persisted.send_if_modified(|known| std::mem::replace(known, persisted) != persisted);
            if persisted.is_none() {
                return;
            }
        }
    }

    /// Completes when the persisted position next advances. Cancel safe.
    pub async fn wait_for_progress(&self) {
        // This cannot fail, because `self` owns the sender.
        let _ = self.persisted.subscribe().changed().await;
    }

    /// Queues an empty record, which tells the next run that this server was still running at `now`. The next
    /// run measures its downtime from the last record.
    pub fn record_heartbeat(&self, now: Now) {
        let needs_sync = false;
        self.queue.push(&[], now, needs_sync);
    }

    /// Stops the journal as a failed write does: nothing more is written or persisted.
    pub fn fail(&self, failure: JournalError) {
        self.queue.fail(failure);
    }

    /// Syncs what is queued and unlocks the directory. If the journal has failed, the first call returns the
    /// error.
    pub fn close(&self) -> Result<(), JournalError> {
        let Some(writer) = self.writer.lock().take() else { return Ok(()) };
        self.queue.close();
        // The writer catches its own panics and stores them in the queue as failures.
        let _ = writer.join();
        self.persisted.send_replace(None);
        self.queue.take_failure().map_or(Ok(()), Err)
    }
}

impl Drop for Journal {
    fn drop(&mut self) {
        // A caller that wants the error calls `close` before dropping the journal.
        let _ = self.close();
    }
}
