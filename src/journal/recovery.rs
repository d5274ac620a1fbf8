//! Reading the files at a start. Nothing here changes them.
//!
//! A first pass goes from the newest file back to one that needs no other, checking every record. It
//! learns when each run stopped, so that the second pass can give each key its final deadline at once.
//!
//! A crash can tear or reorder only what had not been synced. So a bad record is a torn tail, unless a
//! later record, or the next file's header, says that it had been synced. Then it is damage.

use std::io::{self, BufReader, Read, Seek, SeekFrom};
use std::ops::Range;
use std::path::PathBuf;

use super::compaction::Usage;
use super::directory::{Directory, File};
use super::downtime::{Restart, Stamp};
use super::format::{BadHeader, FileHeader, Place, RecordHeader, file_name, file_number};
use super::{JournalError, effects};
use crate::clock::Now;
use crate::engine::store::Store;

const READ_BYTES: usize = 64 << 10;

/// What the first pass found.
pub(super) struct History {
    /// The files that count, oldest first.
    pub files: Vec<Surveyed>,
}

pub(super) struct Surveyed {
    pub header: FileHeader,
    /// The records that no record says were synced. The last good record ends where they do.
    pub unconfirmed: Range<u64>,
    pub last_stamp: Stamp,
    /// Where it had restated every key, if it came that far.
    complete_at: Option<u64>,
}

pub(super) fn survey(directory: &dyn Directory) -> Result<History, JournalError> {
    let names = directory.list().map_err(JournalError::io("list", directory.path()))?;
    let numbers: Vec<_> = names.iter().filter_map(|name| file_number(name)).collect();
    let mut files: Vec<Surveyed> = Vec::new();
    let mut next = numbers.iter().max().copied();
    while let Some(number) = next {
        if !numbers.contains(&number) {
            return Err(JournalError::Missing { file: directory.path().join(file_name(number)) });
        }
        let known_end = files.last().map(|later| later.header.previous_end);
        let file = Reader::open(directory, number)?.survey(known_end)?;
        next = number.checked_sub(1).filter(|_| file.complete_at.is_none() && file.header.previous_end != 0);
        files.push(file);
    }
    files.reverse();
    Ok(History { files })
}

impl History {
    pub fn usage(&self) -> Usage {
        Usage {
            files: self.files.len(),
            bytes: self.files.iter().map(|file| file.unconfirmed.end).sum(),
            compacted_bytes: self.files.first().and_then(|file| file.complete_at).unwrap_or(0),
        }
    }

    pub fn downtime_ms(&self, now: Now) -> u64 {
        self.files.last().map_or(0, |file| file.last_stamp.downtime_ms(now))
    }

    pub fn replay(&self, directory: &dyn Directory, now: Now) -> Result<Store, JournalError> {
        let downtimes = self.files.iter().skip(1).map(|file| file.header.downtime_ms);
        // What came after each file: a restart, or only the next file.
        let gaps: Vec<_> = (self.files.iter().zip(downtimes.chain([Some(self.downtime_ms(now))])))
            .map(|(file, downtime_ms)| {
                Some(Restart { stop_ms: file.last_stamp.uptime_ms, downtime_ms: downtime_ms? })
            })
            .collect();

        let mut store = Store::new(now.due_ms());
        // Nothing may expire partway, for a later record may renew it.
        store.due_ms = 0;
        for (index, file) in self.files.iter().enumerate() {
            let restarts: Vec<_> = gaps[index..].iter().flatten().collect();
            let carry = |deadline_ms| match restarts.iter().fold(deadline_ms, |ms, restart| restart.carry(ms))
            {
                0 => now.due_ms(),
                left_ms => now.ms().saturating_add(left_ms),
            };
            let mut reader = Reader::open(directory, file.header.number)?;
            while reader.place.offset < file.unconfirmed.end {
                let offset = reader.place.offset;
                (reader.next_record()?.and_then(|_| effects::replay(&reader.body, &mut store, carry)))
                    .ok_or_else(|| reader.damaged(offset))?;
            }
        }
        store.due_ms = now.due_ms();
        Ok(store)
    }
}

struct Reader {
    path: PathBuf,
    file: BufReader<Box<dyn File>>,
    header: FileHeader,
    /// Of the next record.
    place: Place,
    /// Of the record just read.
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
    fn survey(mut self, known_end: Option<u64>) -> Result<Surveyed, JournalError> {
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
        Ok(Surveyed { header: self.header, unconfirmed: synced..end, last_stamp, complete_at })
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
