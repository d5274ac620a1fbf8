//! Rebuilds the store from the journal's files when a server starts. Nothing here changes the files.
//!
//! [`scan`] checks every record, going back from the newest file until it reaches a file that does not build
//! on an earlier one. [`JournalFiles::replay`] then applies the records in order. The files may span several
//! *runs*, each of which lasts from a start of the server to its stop. At each restart between two runs,
//! replay adjusts the deadlines for the downtime just as that restart did.
//!
//! Only writes that had not been synced can be cut short or reordered by a crash. So a bad record is dropped
//! as an unfinished write, unless a later record or the next file's header shows that it had been synced. In
//! that case the file is reported as damaged.

use std::io::{self, BufReader, Read, Seek, SeekFrom};
use std::ops::Range;
use std::path::PathBuf;

use super::compaction::DiskUsage;
use super::directory::{Directory, File};
use super::format::{BadHeader, FileHeader, RecordHeader, RecordLocation, Timestamp, file_name, file_number};
use super::{JournalError, effects};
use crate::clock::Now;
use crate::engine::store::{Restart, Store};

const READ_BUFFER_BYTES: usize = 64 << 10;
/// During replay the store's clock stays at 0, and each run's times are shifted to start at this value. So no
/// key expires during replay, which matters because a later record may renew the key.
///
/// The value is 2 because a key that expired during downtime gets a deadline 1 ms before its run's start, and
/// that deadline must still be after 0.
const REPLAY_ORIGIN_MS: u64 = 2;

/// The result of [`scan`].
pub(super) struct JournalFiles {
    /// The files that are needed to rebuild the store, oldest first.
    pub files: Vec<ScannedFile>,
}

/// A file whose records have been checked.
pub(super) struct ScannedFile {
    pub header: FileHeader,
    /// The byte range of the records at the end of the file that no later record confirms as synced. The
    /// range ends where the last good record does.
    pub unconfirmed_records: Range<u64>,
    /// The time of the last good record, or of the header if there is no record.
    pub last_timestamp: Timestamp,
    /// The offset just after the record that completed a compaction, if the file has one.
    compaction_end: Option<u64>,
}

impl ScannedFile {
    /// The offset at which the last good record ends.
    pub fn end(&self) -> u64 {
        self.unconfirmed_records.end
    }

    /// Whether the file holds only changes to the data in the file before it.
    fn needs_previous_file(&self) -> bool {
        // `previous_end` is where the previous file's records end. It is 0 if there was no such file.
        self.compaction_end.is_none() && self.header.previous_end != 0
    }
}

/// Finds and checks the files that are needed to rebuild the store.
pub(super) fn scan(directory: &dyn Directory) -> Result<JournalFiles, JournalError> {
    let names = directory.list().map_err(JournalError::io("list", directory.path()))?;
    let numbers: Vec<_> = names.iter().filter_map(|name| file_number(name)).collect();
    let mut files: Vec<ScannedFile> = Vec::new();
    let mut next = numbers.iter().max().copied();
    while let Some(number) = next {
        if !numbers.contains(&number) {
            return Err(JournalError::Missing { file: directory.path().join(file_name(number)) });
        }
        let known_end = files.last().map(|later| later.header.previous_end);
        let file = Reader::open(directory, number)?.scan(known_end)?;
        next = number.checked_sub(1).filter(|_| file.needs_previous_file());
        files.push(file);
    }
    files.reverse();
    Ok(JournalFiles { files })
}

impl JournalFiles {
    pub fn usage(&self) -> DiskUsage {
        DiskUsage {
            files: self.files.len(),
            bytes: self.files.iter().map(|file| file.end()).sum(),
            compacted_bytes: self.files.first().and_then(|file| file.compaction_end).unwrap_or(0),
            ..DiskUsage::default()
        }
    }

    /// The time from the last record until `now`.
    pub fn downtime_ms(&self, now: Now) -> u64 {
        self.files.last().map_or(0, |file| file.last_timestamp.downtime_ms(now))
    }

    /// Rebuilds the store, and returns it with the time at which this run starts. `clock` is read after the
    /// records have been applied, so the time that replay takes counts as downtime.
    pub fn replay(
        &self,
        directory: &dyn Directory,
        clock: impl Fn() -> Now,
    ) -> Result<(Store, Now), JournalError> {
        let on_replay_clock = |uptime_ms: u64| uptime_ms.saturating_add(REPLAY_ORIGIN_MS);
        let mut store = Store::new(0);
        // When the run that is being replayed stopped, judging by the files replayed so far.
        let mut stopped_ms = REPLAY_ORIGIN_MS;
        for file in &self.files {
            // A file's header has a downtime if the file begins a run, and not if a compaction created it.
            if let Some(downtime_ms) = file.header.downtime_ms {
                // After downtime, a lock keeps part of its TTL as a grace period. The servers that wrote
                // format version 1 gave that grace period to every key.
                let has_grace_for_all_keys = file.header.version == 1;
                store.rebase_deadlines(Restart {
                    stopped_ms,
                    downtime_ms,
                    started_ms: REPLAY_ORIGIN_MS,
                    has_grace_for_all_keys,
                });
            }
            let mut reader = Reader::open(directory, file.header.number)?;
            while reader.location.offset < file.end() {
                let offset = reader.location.offset;
                reader.next_record()?.ok_or_else(|| reader.damaged(offset))?;
                effects::replay(&reader.body, &mut store, on_replay_clock)
                    .ok_or_else(|| reader.damaged(offset))?;
            }
            stopped_ms = on_replay_clock(file.last_timestamp.uptime_ms);
        }
        // The replayed locks were acquired in earlier runs, so this marks their connections as closed.
        store.acquisitions.end_replay();
        let now = clock();
        let downtime_ms = self.downtime_ms(now);
        store.rebase_deadlines(Restart {
            stopped_ms,
            downtime_ms,
            started_ms: now.ms(),
            has_grace_for_all_keys: false,
        });
        // This moves the store's clock from 0 to the present, so keys can expire from here on.
        store.due_ms = now.due_ms();
        // The statistics must count only what happens in this run.
        store.counters = Default::default();
        Ok((store, now))
    }
}

/// Reads the records of one file in order.
struct Reader {
    path: PathBuf,
    file: BufReader<Box<dyn File>>,
    header: FileHeader,
    /// The location of the next record.
    location: RecordLocation,
    /// The bytes last read. After [`Self::next_record`] finds a record, this is the record's body.
    body: Vec<u8>,
}

impl Reader {
    fn open(directory: &dyn Directory, number: u64) -> Result<Reader, JournalError> {
        let name = file_name(number);
        let path = directory.path().join(&name);
        let file = directory.open(&name).map_err(JournalError::io("open", &path))?;
        let (mut file, mut body) = (BufReader::with_capacity(READ_BUFFER_BYTES, file), Vec::new());
        read_up_to(&mut file, FileHeader::BYTES as u64, &mut body)
            .map_err(JournalError::io("read", &path))?;
        match FileHeader::decode(&body) {
            Ok(header) if header.number == number => {
                let location = RecordLocation { salt: header.salt, offset: FileHeader::BYTES as u64 };
                Ok(Reader { path, file, header, location, body })
            }
            Err(BadHeader::Newer(version)) => Err(JournalError::NewerFormat { file: path, version }),
            _ => Err(JournalError::Damaged { file: path, offset: 0 }),
        }
    }

    /// Checks every record. `known_end` is the offset at which the next file's header says that these records
    /// end, or `None` for the newest file.
    fn scan(mut self, known_end: Option<u64>) -> Result<ScannedFile, JournalError> {
        let (mut synced_end, mut last_timestamp, mut compaction_end) =
            (self.location.offset, self.header.timestamp, None);
        while known_end != Some(self.location.offset)
            && let Some(record) = self.next_record()?
        {
            (synced_end, last_timestamp) = (record.synced_bytes, record.timestamp);
            compaction_end = compaction_end.or(record.completes_compaction.then_some(self.location.offset));
        }
        let end = self.location.offset;
        match known_end {
            Some(known_end) if known_end != end => return Err(self.damaged(end)),
            Some(_) => {}
            None => self.check_tail()?,
        }
        Ok(ScannedFile {
            header: self.header,
            unconfirmed_records: synced_end..end,
            last_timestamp,
            compaction_end,
        })
    }

    /// Reads the next record's body into `body`, and returns its header. If no intact record follows, returns
    /// `None` and leaves `location` unchanged.
    fn next_record(&mut self) -> Result<Option<RecordHeader>, JournalError> {
        self.read(RecordHeader::BYTES as u64)?;
        let header = self.body.get(..RecordHeader::BYTES);
        let Some(header) = header.and_then(|bytes| RecordHeader::decode(bytes, self.location)) else {
            return Ok(None);
        };
        self.read(header.body_bytes)?;
        if !header.matches_body(&self.body, self.location) {
            return Ok(None);
        }
        self.location.offset += RecordHeader::BYTES as u64 + header.body_bytes;
        Ok(Some(header))
    }

    /// Decides whether the bytes after the last good record are padding (zeros), an unfinished write or
    /// damage. They are damage if a later record's header shows that the bad record had been synced. Every
    /// offset is tried as a header, because the lengths in a bad record cannot be trusted.
    fn check_tail(&mut self) -> Result<(), JournalError> {
        let RecordLocation { salt, offset: end } = self.location;
        self.file.seek(SeekFrom::Start(end)).map_err(JournalError::io("read", &self.path))?;
        self.read(u64::MAX)?;
        if self.body.iter().all(|&byte| byte == 0) {
            return Ok(());
        }
        let mut later = (self.body.windows(RecordHeader::BYTES).zip(end..))
            .filter_map(|(bytes, offset)| RecordHeader::decode(bytes, RecordLocation { salt, offset }));
        if later.any(|record| record.synced_bytes > end) {
            return Err(self.damaged(end));
        }
        tracing::warn!("dropping an unfinished write at offset {end} of {}", self.path.display());
        Ok(())
    }

    /// Replaces `body` with the next `max_bytes` bytes, or fewer at the end of the file.
    fn read(&mut self, max_bytes: u64) -> Result<(), JournalError> {
        read_up_to(&mut self.file, max_bytes, &mut self.body).map_err(JournalError::io("read", &self.path))
    }

    fn damaged(&self, offset: u64) -> JournalError {
        JournalError::Damaged { file: self.path.clone(), offset }
    }
}

fn read_up_to(file: &mut impl Read, max_bytes: u64, buffer: &mut Vec<u8>) -> io::Result<()> {
    buffer.clear();
    file.take(max_bytes).read_to_end(buffer).map(drop)
}
