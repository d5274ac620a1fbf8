//! Reading the files at a start. Nothing here changes them.
//!
//! A first pass goes from the newest file back to one that needs no other, checking every record. A
//! second pass replays them, and does to the deadlines what each restart in between did.
//!
//! A crash can tear or reorder only what had not been synced. So a bad record is a torn tail, unless a
//! later record, or the next file's header, says that it had been synced. Then it is damage.

use std::io::{self, BufReader, Read, Seek, SeekFrom};
use std::ops::Range;
use std::path::PathBuf;

use super::compaction::DiskUsage;
use super::directory::{Directory, File};
use super::format::{BadHeader, FileHeader, Place, RecordHeader, Stamp, file_name, file_number};
use super::{JournalError, effects};
use crate::clock::Now;
use crate::engine::store::{Restart, Store};

const READ_BYTES: usize = 64 << 10;
/// Each earlier run is replayed on a clock that starts here, while the store takes the time to be 0. So
/// no key expires partway, even one whose deadline falls before the run: a later record may renew it.
const REPLAY_ORIGIN_MS: u64 = 2;

/// What the first pass found.
pub(super) struct JournalFiles {
    /// The files that a start needs, oldest first.
    pub files: Vec<ScannedFile>,
}

pub(super) struct ScannedFile {
    pub header: FileHeader,
    /// The offsets of the last records, which no later record confirms as synced. The range ends where the
    /// last good record does.
    pub unconfirmed: Range<u64>,
    pub last_stamp: Stamp,
    /// The offset at which a compaction had restated every key, if one completed in this file.
    complete_at: Option<u64>,
}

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
        next = number.checked_sub(1).filter(|_| file.complete_at.is_none() && file.header.previous_end != 0);
        files.push(file);
    }
    files.reverse();
    Ok(JournalFiles { files })
}

impl JournalFiles {
    pub fn usage(&self) -> DiskUsage {
        DiskUsage {
            files: self.files.len(),
            bytes: self.files.iter().map(|file| file.unconfirmed.end).sum(),
            compacted_bytes: self.files.first().and_then(|file| file.complete_at).unwrap_or(0),
            ..DiskUsage::default()
        }
    }

    pub fn downtime_ms(&self, now: Now) -> u64 {
        self.files.last().map_or(0, |file| file.last_stamp.downtime_ms(now))
    }

    /// Rebuilds the data. The clock is read only then, so the time that replay takes counts as downtime,
    /// and that reading is returned as the start of this run.
    pub fn replay(
        &self,
        directory: &dyn Directory,
        clock: impl Fn() -> Now,
    ) -> Result<(Store, Now), JournalError> {
        let on_replay_clock = |uptime_ms: u64| uptime_ms.saturating_add(REPLAY_ORIGIN_MS);
        let (mut store, mut stopped_ms) = (Store::new(0), REPLAY_ORIGIN_MS);
        for file in &self.files {
            if let Some(downtime_ms) = file.header.downtime_ms {
                let has_grace_for_all_keys = file.header.version == 1;
                store.rebase_deadlines(Restart {
                    stopped_ms,
                    downtime_ms,
                    started_ms: REPLAY_ORIGIN_MS,
                    has_grace_for_all_keys,
                });
            }
            let mut reader = Reader::open(directory, file.header.number)?;
            while reader.place.offset < file.unconfirmed.end {
                let offset = reader.place.offset;
                (reader
                    .next_record()?
                    .and_then(|_| effects::replay(&reader.body, &mut store, on_replay_clock)))
                .ok_or_else(|| reader.damaged(offset))?;
            }
            stopped_ms = on_replay_clock(file.last_stamp.uptime_ms);
        }
        store.acquisitions.end_replay();
        let now = clock();
        let downtime_ms = self.downtime_ms(now);
        store.rebase_deadlines(Restart {
            stopped_ms,
            downtime_ms,
            started_ms: now.ms(),
            has_grace_for_all_keys: false,
        });
        store.due_ms = now.due_ms();
        // What was replayed did not happen in this run.
        store.counters = Default::default();
        Ok((store, now))
    }
}

struct Reader {
    path: PathBuf,
    file: BufReader<Box<dyn File>>,
    header: FileHeader,
    /// Where the next record lies.
    place: Place,
    /// The body of the record just read.
    body: Vec<u8>,
}

impl Reader {
    fn open(directory: &dyn Directory, number: u64) -> Result<Reader, JournalError> {
        let name = file_name(number);
        let path = directory.path().join(&name);
        let file = directory.open(&name).map_err(JournalError::io("open", &path))?;
        let (mut file, mut body) = (BufReader::with_capacity(READ_BYTES, file), Vec::new());
        read_up_to(&mut file, FileHeader::BYTES as u64, &mut body)
            .map_err(JournalError::io("read", &path))?;
        match FileHeader::decode(&body) {
            Ok(header) if header.number == number => {
                let place = Place { salt: header.salt, offset: FileHeader::BYTES as u64 };
                Ok(Reader { path, file, header, place, body })
            }
            Err(BadHeader::Newer(version)) => Err(JournalError::NewerFormat { file: path, version }),
            _ => Err(JournalError::Damaged { file: path, offset: 0 }),
        }
    }

    /// Checks every record, up to `known_end` if a later file says where they end.
    fn scan(mut self, known_end: Option<u64>) -> Result<ScannedFile, JournalError> {
        let (mut synced, mut last_stamp, mut complete_at) = (self.place.offset, self.header.stamp, None);
        while known_end != Some(self.place.offset)
            && let Some(record) = self.next_record()?
        {
            (synced, last_stamp) = (record.synced, record.stamp);
            complete_at = complete_at.or(record.completes.then_some(self.place.offset));
        }
        let end = self.place.offset;
        match known_end {
            Some(known_end) if known_end != end => return Err(self.damaged(end)),
            Some(_) => {}
            None => self.check_tail()?,
        }
        Ok(ScannedFile { header: self.header, unconfirmed: synced..end, last_stamp, complete_at })
    }

    /// Reads the next record into `body`, or stays where it is if there is no whole one.
    fn next_record(&mut self) -> Result<Option<RecordHeader>, JournalError> {
        self.read(RecordHeader::BYTES as u64)?;
        let header = self.body.get(..RecordHeader::BYTES);
        let Some(header) = header.and_then(|bytes| RecordHeader::decode(bytes, self.place)) else {
            return Ok(None);
        };
        self.read(header.body_bytes)?;
        if !header.covers(&self.body, self.place) {
            return Ok(None);
        }
        self.place.offset += RecordHeader::BYTES as u64 + header.body_bytes;
        Ok(Some(header))
    }

    /// Looks at every offset past the last good record, since the lengths there cannot be trusted.
    fn check_tail(&mut self) -> Result<(), JournalError> {
        let Place { salt, offset: end } = self.place;
        self.file.seek(SeekFrom::Start(end)).map_err(JournalError::io("read", &self.path))?;
        self.read(u64::MAX)?;
        if self.body.iter().all(|&byte| byte == 0) {
            return Ok(());
        }
        let mut later = (self.body.windows(RecordHeader::BYTES).zip(end..))
            .filter_map(|(bytes, offset)| RecordHeader::decode(bytes, Place { salt, offset }));
        if later.any(|record| record.synced > end) {
            return Err(self.damaged(end));
        }
        tracing::warn!("dropping an unfinished write at offset {end} of {}", self.path.display());
        Ok(())
    }

    fn read(&mut self, most_bytes: u64) -> Result<(), JournalError> {
        read_up_to(&mut self.file, most_bytes, &mut self.body).map_err(JournalError::io("read", &self.path))
    }

    fn damaged(&self, offset: u64) -> JournalError {
        JournalError::Damaged { file: self.path.clone(), offset }
    }
}

fn read_up_to(file: &mut impl Read, most_bytes: u64, buffer: &mut Vec<u8>) -> io::Result<()> {
    buffer.clear();
    file.take(most_bytes).read_to_end(buffer).map(drop)
}
