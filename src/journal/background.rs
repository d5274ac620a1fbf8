//! A thread for the disk work that no client should wait for: background syncs, and removing files.

use std::io;
use std::sync::{Arc, mpsc};
use std::thread::{self, JoinHandle};

use super::JournalError;
use super::queue::Queue;

type Job = Box<dyn FnOnce() -> Result<(), JournalError> + Send>;

/// Runs jobs in order on its own thread. The first job that fails stops the journal, and the remaining jobs
/// are dropped.
pub(super) struct BackgroundJobs {
    jobs: mpsc::Sender<Job>,
    thread: JoinHandle<()>,
}

impl BackgroundJobs {
    /// Starts the thread, which reports a failed job to `journal_queue`.
    pub fn start(journal_queue: Arc<Queue>) -> io::Result<BackgroundJobs> {
        let (jobs, receiver) = mpsc::channel::<Job>();
        let thread = thread::Builder::new().name("leasehold-disk".into()).spawn(move || {
            if let Err(failure) = JournalError::catching_panics(|| receiver.iter().try_for_each(|job| job()))
            {
                journal_queue.fail(failure);
            }
        })?;
        Ok(BackgroundJobs { jobs, thread })
    }

    pub fn submit(&self, job: impl FnOnce() -> Result<(), JournalError> + Send + 'static) {
        // Sending fails only if an earlier job has failed, and that failure has been reported.
        let _ = self.jobs.send(Box::new(job));
    }

    /// Waits until the submitted jobs have run, and ends the thread.
    pub fn finish(self) {
        drop(self.jobs);
        // The thread catches its own panics and reports them to the journal's queue.
        let _ = self.thread.join();
    }
}
