//! The file that is being appended to.

use std::io::{self, Read, Seek, SeekFrom, Write};
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::SeqCst;

use super::JournalError;
use super::directory::{Directory, File};
use super::downtime::Stamp;
use super::format::{FileHeader, Place, RecordHeader, UNFINISHED, file_name};
use super::recovery::Surveyed;

/// Zeros are written this far ahead, so that most syncs change no size and allocate no block.
const PADDING_BYTES: usize = 256 << 10;
/// Ahead of larger records, writing everything twice would cost more than it saves.
const MAX_PADDED_RECORD_BYTES: usize = PADDING_BYTES / 8;

pub(super) struct Segment {
    pub number: u64,
    path: PathBuf,
    file: Box<dyn File>,
    /// Of the next record.
    place: Place,
    padded_to: u64,
    synced: Arc<AtomicU64>,
    /// Where the last record ends that no later one says is synced. A seal does not count.
    unconfirmed_end: Option<u64>,
    stamp: Stamp,
}

impl Segment {
    /// Makes a file that is on disk with its whole header, or not at all.
    pub fn create(directory: &dyn Directory, header: FileHeader) -> Result<Segment, JournalError> {
        let name = file_name(header.number);
        let path = directory.path().join(&name);
        let create = || {
            let mut file = directory.create(UNFINISHED)?;
            file.write_all(&header.encode())?;
            file.sync()?;
            directory.rename(UNFINISHED, &name)?;
            directory.sync().map(|()| file)
        };
        let (file, offset) = (create().map_err(JournalError::io("create", &path))?, FileHeader::BYTES as u64);
        Ok(Segment {
            number: header.number,
            path,
            file,
            place: Place { salt: header.salt, offset },
            padded_to: offset,
            synced: Arc::new(AtomicU64::new(offset)),
            unconfirmed_end: None,
            stamp: header.stamp,
        })
    }

    pub fn end(&self) -> u64 {
        self.place.offset
    }

    /// Writes a record, which has room for its header.
    pub fn append(
        &mut self,
        record: &mut Vec<u8>,
        stamp: Stamp,
        completes: bool,
    ) -> Result<(), JournalError> {
        RecordHeader::write(record, self.place, self.synced.load(SeqCst), stamp, completes);
        let end = self.end() + record.len() as u64;
        if end > self.padded_to && record.len() <= MAX_PADDED_RECORD_BYTES {
            record.resize(PADDING_BYTES, 0);
            self.padded_to = self.end() + PADDING_BYTES as u64;
        }
        write_at(&mut *self.file, self.place.offset, record)
            .map_err(JournalError::io("write", &self.path))?;
        (self.place.offset, self.unconfirmed_end, self.stamp) = (end, Some(end), stamp);
        Ok(())
    }

    pub fn sync(&mut self) -> Result<(), JournalError> {
        if self.synced.load(SeqCst) < self.end() {
            self.file.sync().map_err(JournalError::io("sync", &self.path))?;
            self.synced.fetch_max(self.end(), SeqCst);
        }
        Ok(())
    }

    /// A sync of what is written so far, for another thread to carry out.
    pub fn deferred_sync(
        &self,
        directory: Arc<dyn Directory>,
    ) -> impl FnOnce() -> Result<(), JournalError> + use<> {
        let (name, synced, end) = (file_name(self.number), Arc::clone(&self.synced), self.end());
        move || {
            let outcome = directory.open(&name).and_then(|mut file| file.sync());
            outcome.map_err(JournalError::io("sync", directory.path().join(name)))?;
            synced.fetch_max(end, SeqCst);
            Ok(())
        }
    }

    pub fn is_sealed(&self) -> bool {
        self.unconfirmed_end.is_none()
    }

    /// Whether every record but a seal is synced.
    pub fn is_synced(&self) -> bool {
        self.unconfirmed_end <= Some(self.synced.load(SeqCst))
    }

    /// Follows the last record with an empty one, so that damage to it cannot pass for a torn tail.
    pub fn seal(&mut self) -> Result<(), JournalError> {
        if !self.is_sealed() && self.is_synced() {
            self.append(&mut vec![0; RecordHeader::BYTES], self.stamp, false)?;
            self.unconfirmed_end = None;
        }
        Ok(())
    }

    /// Leaves the file synced, sealed and without its padding.
    pub fn close(&mut self) -> Result<(), JournalError> {
        if !self.is_synced() {
            self.sync()?;
        }
        self.padded_to = u64::MAX;
        self.seal()?;
        self.file.truncate(self.place.offset).map_err(JournalError::io("truncate", &self.path))?;
        self.sync()
    }
}

/// Makes sure that the last run's file is on disk as far as it was replayed, since clients are about to
/// see that. Its last records are written again, because after a failed sync the system may show data
/// that it has given up writing.
pub(super) fn adopt(directory: &dyn Directory, last: &Surveyed) -> Result<(), JournalError> {
    let (name, records) = (file_name(last.header.number), &last.unconfirmed);
    let adopt = || {
        let (mut file, mut bytes) = (directory.open(&name)?, vec![0; (records.end - records.start) as usize]);
        file.seek(SeekFrom::Start(records.start))?;
        file.read_exact(&mut bytes)?;
        write_at(&mut *file, records.start, &bytes)?;
        file.truncate(records.end)?;
        file.sync()?;
        directory.sync()
    };
    adopt().map_err(JournalError::io("sync", directory.path().join(&name)))
}

fn write_at(file: &mut dyn File, offset: u64, bytes: &[u8]) -> io::Result<()> {
    file.seek(SeekFrom::Start(offset))?;
    file.write_all(bytes)
}
