//! The thread that takes batches of changes from the queue, appends them to the current file and syncs it.
//!
//! During a compaction the writer has two files. The *current* file receives every record as usual. The
//! *compacted* file receives the same changes and a copy of every key, and keeps a temporary name until it is
//! complete. So a compaction that runs out of space, or is cut short by a crash, can simply be discarded.

use std::sync::Arc;
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use super::appender::{self, FileAppender};
use super::background::BackgroundJobs;
use super::batch::Batch;
use super::compaction::DiskUsage;
use super::directory::Directory;
use super::format::{FileHeader, Timestamp, UNFINISHED_FILE_NAME, file_name, file_number};
use super::queue::{LARGE_RECORD_BYTES, Next, Queue};
use super::recovery::JournalFiles;
use super::{JournalError, Options};
use crate::clock::Now;
use crate::log_limit::warn_limited;

/// How often the writer starts a background sync, checks that its files still exist, and *seals* the current
/// file: appends an empty record which confirms that the earlier records were synced.
const MAINTENANCE_PERIOD: Duration = Duration::from_secs(1);
/// The free space is measured again once this much has been written.
const BYTES_BETWEEN_SPACE_CHECKS: u64 = 256 << 10;
/// After a compaction runs out of space, the next compaction is delayed by this multiple of the failed one's
/// running time, so that failing attempts take little of the disk's time.
const RETRY_PAUSE_FACTOR: u32 = 10;

pub(super) struct Writer {
    directory: Arc<dyn Directory>,
    queue: Arc<Queue>,
    background: BackgroundJobs,
    /// See [`Options::background_sync`].
    background_sync: bool,
    /// The file that records are appended to.
    current: FileAppender,
    /// The file that a compaction is filling, and when that compaction began.
    compacted: Option<(FileAppender, Instant)>,
    /// The number of the oldest file that a restart would read.
    first_needed_file: u64,
    /// The disk usage, with `files` and `bytes` counting only the files before the current one.
    earlier_usage: DiskUsage,
    /// Where the current file ended when the free space was last measured.
    end_at_last_space_check: u64,
}

impl Writer {
    /// Creates the file that follows the `recovered` ones, and starts the writer and background threads.
    pub fn start(
        directory: Box<dyn Directory>,
        queue: Arc<Queue>,
        options: Options,
        recovered: &JournalFiles,
        now: Now,
    ) -> Result<JoinHandle<()>, JournalError> {
        let last = recovered.files.last();
        if let Some(last) = last {
            // Clients are about to see the recovered changes, so the last records must really be on disk.
            appender::resync_tail(&*directory, last)?;
        }
        let number = last.map_or(1, |last| last.header.number + 1);
        let previous_end = last.map_or(0, |last| last.end());
        let (downtime_ms, started_ms) = (Some(recovered.downtime_ms(now)), now.ms());
        let header = FileHeader::new(number, previous_end, downtime_ms, Timestamp::at(now, started_ms));
        // `create` uses the same temporary name as a compaction does, so it empties any compacted file that a
        // crash left unfinished. `publish` then renames the file to its numbered name.
        let mut current = FileAppender::create(&*directory, header)?;
        current.publish(&*directory)?;

        let path = directory.path().to_owned();
        let spawn_error = || JournalError::io("start a thread to write", &path);
        let writer = Writer {
            directory: directory.into(),
            background: BackgroundJobs::start(Arc::clone(&queue)).map_err(spawn_error())?,
            queue,
            background_sync: options.background_sync,
            current,
            compacted: None,
            first_needed_file: recovered.files.first().map_or(header.number, |first| first.header.number),
            earlier_usage: recovered.usage(),
            end_at_last_space_check: 0,
        };
        thread::Builder::new().name("leasehold-sync".into()).spawn(|| writer.run()).map_err(spawn_error())
    }

    fn run(mut self) {
        if let Err(failure) = JournalError::catching_panics(|| self.write_until_closed()) {
            self.queue.fail(failure);
        }
        // Remove the file of an unfinished compaction, unless the current file has gone: then the directory
        // may have been replaced, and belong to another server. A failure to remove the file is harmless,
        // because the next start empties it.
        if self.compacted.take().is_some() && self.current.check_exists(&*self.directory).is_ok() {
            let _ = self.directory.remove(UNFINISHED_FILE_NAME);
        }
        self.background.finish();
        if !self.queue.has_failed() {
            self.current.close().unwrap_or_else(|failure| self.queue.fail(failure));
        }
    }

    fn write_until_closed(&mut self) -> Result<(), JournalError> {
        self.remove_older_files();
        self.measure_free_space();
        // Until `linger_until`, the writer waits for a batch to fill up instead of writing it at once.
        let (mut batch, mut linger_until) = (Batch::new(), Instant::now());
        let mut next_maintenance = linger_until + MAINTENANCE_PERIOD;
        loop {
            match self.queue.take(&mut batch, linger_until, next_maintenance) {
                Next::Write => {
                    let began = Instant::now();
                    self.write(&mut batch)?;
                    let ended = Instant::now();
                    // Wait briefly for this batch's clients to send more commands, so that those commands
                    // can share the next sync.
                    linger_until = ended + batch.linger_time(ended - began);
                    if ended < next_maintenance {
                        continue;
                    }
                }
                Next::Idle => {}
                Next::Close => return self.check_files_exist(),
            }
            self.check_files_exist()?;
            self.sync_in_background();
            self.current.seal()?;
            self.measure_free_space();
            next_maintenance = Instant::now() + MAINTENANCE_PERIOD;
        }
    }

    /// Writes a batch to the current file and to any compacted file, and then lets its clients be answered.
    fn write(&mut self, batch: &mut Batch) -> Result<(), JournalError> {
        let previous_end = self.current.end();
        if batch.has_record {
            self.append(batch)?;
        }
        match self.write_compacted(batch, previous_end) {
            Err(failure) if failure.is_out_of_space() => self.cancel_compaction(&failure)?,
            outcome => outcome?,
        }
        if let Some((compacted, _)) = self.compacted.take_if(|_| batch.completes_compaction) {
            self.switch_to(compacted)?;
        }
        self.queue.release_replies(batch, self.usage());
        if self.current.end().abs_diff(self.end_at_last_space_check) > BYTES_BETWEEN_SPACE_CHECKS {
            self.measure_free_space();
        }
        Ok(())
    }

    /// Appends the batch's record to the current file, and syncs it unless that is left to the background.
    fn append(&mut self, batch: &mut Batch) -> Result<(), JournalError> {
        // Only a record of the compacted file can complete a compaction.
        let completes_compaction = false;
        match self.current.append(&mut batch.record, batch.timestamp, completes_compaction) {
            // The compaction may have taken the last of the space, and clients' writes have priority over it.
            Err(failure) if failure.is_out_of_space() && self.compacted.is_some() => {
                self.cancel_compaction(&failure)?;
                self.current.append(&mut batch.record, batch.timestamp, completes_compaction)?;
            }
            outcome => outcome?,
        }
        if !self.background_sync || batch.needs_sync { self.current.sync() } else { Ok(()) }
    }

    /// Writes the batch's part of a compaction, if one is under way. `previous_end` is where the current file
    /// ended before this batch.
    fn write_compacted(&mut self, batch: &mut Batch, previous_end: u64) -> Result<(), JournalError> {
        if batch.starts_compaction {
            self.check_files_exist()?;
            let downtime_ms = None;
            let header =
                FileHeader::new(self.current.number() + 1, previous_end, downtime_ms, batch.timestamp);
            self.compacted = Some((FileAppender::create(&*self.directory, header)?, Instant::now()));
        }
        let Some((compacted, _)) = &mut self.compacted else { return Ok(()) };
        compacted.append(&mut batch.compacted_record, batch.timestamp, batch.completes_compaction)?;
        // Clients wait for the compacted file's final sync. Syncing the file as it grows keeps that sync
        // short.
        if batch.completes_compaction || compacted.unsynced_bytes() >= LARGE_RECORD_BYTES as u64 {
            compacted.sync()?;
        }
        Ok(())
    }

    fn cancel_compaction(&mut self, cause: &JournalError) -> Result<(), JournalError> {
        warn_limited!("gave up a compaction, which needs room for one more copy of the data: {cause}");
        self.queue.cancel_compaction();
        let ran_for = self.compacted.take().map_or(Duration::ZERO, |(_, began)| began.elapsed());
        self.earlier_usage.no_compaction_before =
            Some(Instant::now() + MAINTENANCE_PERIOD.max(ran_for * RETRY_PAUSE_FACTOR));
        match self.directory.remove(UNFINISHED_FILE_NAME) {
            Err(cause) if cause.kind() != std::io::ErrorKind::NotFound => {
                Err(JournalError::io("remove", self.directory.path().join(UNFINISHED_FILE_NAME))(cause))
            }
            _ => Ok(()),
        }
    }

    /// Makes a complete compacted file the current file, and removes all earlier files.
    fn switch_to(&mut self, mut compacted: FileAppender) -> Result<(), JournalError> {
        self.check_files_exist()?;
        compacted.publish(&*self.directory)?;
        // The free space stays unknown until the older files have gone and it is measured again.
        self.earlier_usage = DiskUsage { compacted_bytes: compacted.end(), ..DiskUsage::default() };
        (self.first_needed_file, self.end_at_last_space_check) = (compacted.number(), compacted.end());
        self.current = compacted;
        self.remove_older_files();
        Ok(())
    }

    fn usage(&self) -> DiskUsage {
        DiskUsage {
            files: self.earlier_usage.files + 1,
            bytes: self.earlier_usage.bytes + self.current.end(),
            ..self.earlier_usage
        }
    }

    /// Measures the disk's free space, counting an unfinished compacted file as free. A failure is ignored,
    /// because the measurement is used only to compact sooner when space is low.
    fn measure_free_space(&mut self) {
        let compacted_bytes = self.compacted.as_ref().map_or(0, |(compacted, _)| compacted.end());
        self.earlier_usage.free_bytes = self.directory.free_bytes().ok().map(|free| free + compacted_bytes);
        self.end_at_last_space_check = self.current.end();
        self.queue.set_usage(self.usage());
    }

    /// Fails if a file that a restart needs has been removed. Writes to a removed file still succeed, so the
    /// loss would otherwise go unnoticed.
    fn check_files_exist(&self) -> Result<(), JournalError> {
        self.current.check_exists(&*self.directory)?;
        // Listing can fail from a temporary shortage of descriptors, which says nothing about the files.
        let Ok(names) = self.directory.list() else { return Ok(()) };
        match (self.first_needed_file..self.current.number())
            .map(file_name)
            .find(|name| !names.contains(name))
        {
            Some(name) => Err(JournalError::Removed { file: self.directory.path().join(name) }),
            None => Ok(()),
        }
    }

    fn sync_in_background(&self) {
        if !self.current.is_synced() {
            self.background.submit(self.current.deferred_sync(Arc::clone(&self.directory)));
        }
    }

    /// Removes, in the background, the files that a compaction has replaced. The directory is not synced
    /// afterwards: if a power cut brings a file back, the next start ignores it and removes it again.
    fn remove_older_files(&self) {
        let (directory, first_needed_file) = (Arc::clone(&self.directory), self.first_needed_file);
        self.background.submit(move || {
            let names = directory.list().map_err(JournalError::io("list", directory.path()))?;
            names
                .iter()
                .filter(|name| file_number(name).is_some_and(|number| number < first_needed_file))
                .try_for_each(|name| {
                    directory.remove(name).map_err(JournalError::io("remove", directory.path().join(name)))
                })
        });
    }
}
