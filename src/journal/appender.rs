//! Appends records to one journal file, and tracks how much of the file has been synced.
//!
//! Each record's header says how much of the file had been synced when the record was written. Recovery uses
//! those figures to judge a bad record. If a later record says that the bad one had been synced, the file is
//! corrupt. Otherwise a crash interrupted the write, and the bad record is dropped. The last record has no
//! later record to confirm that it was synced, so an idle or stopping server appends an empty record for that
//! purpose, called a *seal*.

use std::io::{self, ErrorKind, Read, Seek, SeekFrom, Write};
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::SeqCst;

use super::directory::{Directory, File};
use super::format::{FileHeader, RecordHeader, RecordLocation, Timestamp, UNFINISHED_FILE_NAME, file_name};
use super::recovery::ScannedFile;
use super::{JournalError, platform};

/// The *padding* is this many zeros written after the last record, so that most syncs need not change the
/// file's size or allocate blocks.
const PADDING_BYTES: usize = 256 << 10;
/// A record larger than this gets no padding. Each padded block is written twice, as zeros and then as
/// records, and with large records that would cost more than it saves.
const MAX_PADDED_RECORD_BYTES: usize = PADDING_BYTES / 8;

pub(super) struct FileAppender {
    header: FileHeader,
    path: PathBuf,
    file: Box<dyn File>,
    /// Where the next record goes.
    location: RecordLocation,
    /// The offset at which the padding ends, or `None` while the file is not to be padded.
    padded_to: Option<u64>,
    /// How much of the file has been synced, by [`Self::sync`] or by a [`Self::deferred_sync`] job.
    synced_bytes: Arc<AtomicU64>,
    /// The offset at which the last record ends, or `None` if there is no record or the last one is a seal.
    unsealed_end: Option<u64>,
    /// The time of the last record.
    timestamp: Timestamp,
}

impl FileAppender {
    /// Creates a file under a temporary name. Recovery ignores the file until it is
    /// [published](Self::publish).
    pub fn create(directory: &dyn Directory, header: FileHeader) -> Result<FileAppender, JournalError> {
        let path = directory.path().join(UNFINISHED_FILE_NAME);
        let create = || {
            let mut file = directory.create(UNFINISHED_FILE_NAME)?;
            file.write_all(&header.encode())?;
            file.sync().map(|()| file)
        };
        let (file, offset) = (create().map_err(JournalError::io("create", &path))?, FileHeader::BYTES as u64);
        Ok(FileAppender {
            header,
            path,
            file,
            location: RecordLocation { salt: header.salt, offset },
            padded_to: None,
            synced_bytes: Arc::new(AtomicU64::new(offset)),
            unsealed_end: None,
            timestamp: header.timestamp,
        })
    }

    /// Renames the file to its numbered name. The file must already be synced.
    pub fn publish(&mut self, directory: &dyn Directory) -> Result<(), JournalError> {
        let name = file_name(self.number());
        (self.path, self.padded_to) = (directory.path().join(&name), Some(self.end()));
        let renamed = directory.rename(UNFINISHED_FILE_NAME, &name).and_then(|()| directory.sync());
        renamed.map_err(JournalError::io("create", &self.path))
    }

    /// Fails unless the file's name still refers to this file, which is recognised by the random salt in its
    /// header.
    pub fn check_exists(&self, directory: &dyn Directory) -> Result<(), JournalError> {
        let mut header = vec![0; FileHeader::BYTES];
        match directory.open(&file_name(self.number())).and_then(|mut file| file.read_exact(&mut header)) {
            Ok(()) if header == self.header.encode() => Ok(()),
            // Another error, such as a shortage of file descriptors, says nothing about the file.
            Err(error) if !platform::means_removed(&error) && error.kind() != ErrorKind::UnexpectedEof => {
                Ok(())
            }
            _ => Err(JournalError::Removed { file: self.path.clone() }),
        }
    }

    pub fn number(&self) -> u64 {
        self.header.number
    }

    /// The offset at which the records end.
    pub fn end(&self) -> u64 {
        self.location.offset
    }

    pub fn unsynced_bytes(&self) -> u64 {
        self.end() - self.synced_bytes.load(SeqCst)
    }

    /// Appends `record`, which must begin with space for its header. A failed append can be retried.
    ///
    /// `completes_compaction` marks the record that ends a compaction. From that record on, this file holds
    /// every key, so the earlier files are no longer needed.
    pub fn append(
        &mut self,
        record: &mut [u8],
        timestamp: Timestamp,
        completes_compaction: bool,
    ) -> Result<(), JournalError> {
        RecordHeader::write(
            record,
            self.location,
            self.synced_bytes.load(SeqCst),
            timestamp,
            completes_compaction,
        );
        write_at(&mut *self.file, self.location.offset, record)
            .map_err(JournalError::io("write", &self.path))?;
        let end = self.end() + record.len() as u64;
        (self.location.offset, self.unsealed_end, self.timestamp) = (end, Some(end), timestamp);
        if self.padded_to.is_some_and(|padded_to| end > padded_to) && record.len() <= MAX_PADDED_RECORD_BYTES
        {
            self.padded_to = Some(end + PADDING_BYTES as u64);
            // Padding only saves time, so a failure to write it, as on a nearly full disk, is ignored.
            let _ = self.file.write_all(&vec![0; PADDING_BYTES]);
        }
        Ok(())
    }

    pub fn sync(&mut self) -> Result<(), JournalError> {
        if self.synced_bytes.load(SeqCst) < self.end() {
            self.file.sync().map_err(JournalError::io("sync", &self.path))?;
            self.synced_bytes.fetch_max(self.end(), SeqCst);
        }
        Ok(())
    }

    /// Returns a job, for another thread, that syncs everything written so far.
    pub fn deferred_sync(
        &self,
        directory: Arc<dyn Directory>,
    ) -> impl FnOnce() -> Result<(), JournalError> + use<> {
        let (name, synced, end) = (file_name(self.number()), Arc::clone(&self.synced_bytes), self.end());
        move || {
            let outcome = directory.open(&name).and_then(|mut file| file.sync());
            outcome.map_err(JournalError::io("sync", directory.path().join(name)))?;
            synced.fetch_max(end, SeqCst);
            Ok(())
        }
    }

    /// Whether every record is synced, not counting a final seal.
    pub fn is_synced(&self) -> bool {
        self.unsealed_end.is_none_or(|end| end <= self.synced_bytes.load(SeqCst))
    }

    /// Appends a seal, if the last record is synced and has none yet.
    pub fn seal(&mut self) -> Result<(), JournalError> {
        if self.unsealed_end.is_some() && self.is_synced() {
            let completes_compaction = false;
            self.append(&mut [0; RecordHeader::BYTES], self.timestamp, completes_compaction)?;
            self.unsealed_end = None;
        }
        Ok(())
    }

    /// Leaves the file synced, sealed and without its padding.
    pub fn close(&mut self) -> Result<(), JournalError> {
        if !self.is_synced() {
            self.sync()?;
        }
        self.padded_to = None;
        self.seal()?;
        self.file.truncate(self.location.offset).map_err(JournalError::io("truncate", &self.path))?;
        self.sync()
    }
}

/// Syncs the newest file, `last`, after recovery has replayed it, because clients are about to see the
/// changes that it records. The records that are not known to have been synced are rewritten
/// first: after a failed sync, the operating system may still return cached data that it will never write.
pub(super) fn resync_tail(directory: &dyn Directory, last: &ScannedFile) -> Result<(), JournalError> {
    let (name, records) = (file_name(last.header.number), &last.unconfirmed_records);
    let resync = || {
        let (mut file, mut bytes) = (directory.open(&name)?, vec![0; (records.end - records.start) as usize]);
        file.seek(SeekFrom::Start(records.start))?;
        file.read_exact(&mut bytes)?;
        write_at(&mut *file, records.start, &bytes)?;
        file.truncate(records.end)?;
        file.sync()?;
        directory.sync()
    };
    resync().map_err(JournalError::io("sync", directory.path().join(&name)))
}

fn write_at(file: &mut dyn File, offset: u64, bytes: &[u8]) -> io::Result<()> {
    file.seek(SeekFrom::Start(offset))?;
    file.write_all(bytes)
}
