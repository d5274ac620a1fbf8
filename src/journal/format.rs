//! The binary layout of a journal file: a file header, followed by records. Each record is a record header
//! and a body of encoded changes. Numbers are little-endian. docs/journal.md has a table of the fields.
//!
//! A record's checksums also cover its file's random salt and its own offset. So neither a stale disk block
//! nor a value that a client stored can be mistaken for a record.
//!
//! A *run* is the life of one server, from its start to its stop. Each run begins a new file, and so does
//! each compaction.

use bytes::{Buf, BufMut};

use crate::clock::Now;

const MAGIC: &[u8; 8] = b"LEASEHLD";
/// The format version that this program writes. It also reads every earlier version.
pub(super) const VERSION: u32 = 2;
const CHECKSUM_BYTES: usize = 4;
/// Stands for `None` in a file header's downtime field.
const NO_DOWNTIME: u64 = u64::MAX;
const FILE_NAME_PREFIX: &str = "journal-";
/// A new file has this name, which recovery ignores, until its header is on disk or, for a compaction's file,
/// until the compaction is complete.
pub(super) const UNFINISHED_FILE_NAME: &str = "journal-new";

pub(super) fn file_name(number: u64) -> String {
    format!("{FILE_NAME_PREFIX}{number:08}")
}

/// The inverse of [`file_name`]. Returns `None` for any other name.
pub(super) fn file_number(name: &str) -> Option<u64> {
    name.strip_prefix(FILE_NAME_PREFIX)?.parse().ok().filter(|&number| file_name(number) == name)
}

/// The time at which a header was written, on two clocks.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) struct Timestamp {
    /// Monotonic time since the start of the run. Deadlines on disk use the same clock.
    pub uptime_ms: u64,
    /// Wall-clock time, which is used only to work out how long the server was down.
    pub unix_ms: i64,
}

impl Timestamp {
    /// Converts `now`, given the monotonic time at which the run started.
    pub fn at(now: Now, origin_ms: u64) -> Timestamp {
        Timestamp { uptime_ms: now.ms().saturating_sub(origin_ms), unix_ms: now.unix_ms() }
    }

    /// The time from this timestamp until `now`. It is 0 if the wall clock has gone back, or if the server's
    /// clock is frozen at `now`.
    pub fn downtime_ms(self, now: Now) -> u64 {
        if now.frozen { 0 } else { now.unix_ms().saturating_sub(self.unix_ms).max(0) as u64 }
    }
}

#[derive(Clone, Copy, Debug)]
pub(super) struct FileHeader {
    pub version: u32,
    /// A random number that is mixed into the checksums of this file's records.
    pub salt: u32,
    /// The number in the file's name.
    pub number: u64,
    /// The offset at which the previous file's records ended when this file was created, or 0 if this is the
    /// directory's first file.
    pub previous_end: u64,
    /// How long the server had been down before the run that created this file. It is `None` in a file that a
    /// compaction created.
    pub downtime_ms: Option<u64>,
    pub timestamp: Timestamp,
}

/// Why a file header could not be decoded.
pub(super) enum BadHeader {
    Damaged,
    /// The file has this format version, which is newer than [`VERSION`].
    Newer(u32),
}

impl FileHeader {
    pub const BYTES: usize = 60;

    /// The header of a new file, in the current format version.
    pub fn new(number: u64, previous_end: u64, downtime_ms: Option<u64>, timestamp: Timestamp) -> FileHeader {
        FileHeader { version: VERSION, salt: fastrand::u32(..), number, previous_end, downtime_ms, timestamp }
    }

    pub fn encode(&self) -> Vec<u8> {
        let mut bytes = MAGIC.to_vec();
        bytes.put_u32_le(self.version);
        bytes.put_u32_le(self.salt);
        bytes.put_u64_le(self.number);
        bytes.put_u64_le(self.previous_end);
        bytes.put_u64_le(self.downtime_ms.unwrap_or(NO_DOWNTIME));
        put_timestamp(&mut bytes, self.timestamp);
        bytes.put_u32_le(crc32fast::hash(&bytes));
        bytes
    }

    /// Decodes the start of a file.
    pub fn decode(bytes: &[u8]) -> Result<FileHeader, BadHeader> {
        let mut fields = bytes.strip_prefix(MAGIC).ok_or(BadHeader::Damaged)?;
        let version = match fields.try_get_u32_le() {
            Ok(version) if version > VERSION => return Err(BadHeader::Newer(version)),
            Ok(version @ 1..) if bytes.len() >= Self::BYTES => version,
            _ => return Err(BadHeader::Damaged),
        };
        let header = FileHeader {
            version,
            salt: fields.get_u32_le(),
            number: fields.get_u64_le(),
            previous_end: fields.get_u64_le(),
            downtime_ms: Some(fields.get_u64_le()).filter(|&downtime_ms| downtime_ms != NO_DOWNTIME),
            timestamp: get_timestamp(&mut fields),
        };
        let intact = fields.get_u32_le() == crc32fast::hash(&bytes[..Self::BYTES - CHECKSUM_BYTES]);
        if intact { Ok(header) } else { Err(BadHeader::Damaged) }
    }
}

/// Identifies where a record is: in which file, by that file's salt, and at which offset.
#[derive(Clone, Copy, Debug)]
pub(super) struct RecordLocation {
    pub salt: u32,
    pub offset: u64,
}

impl RecordLocation {
    fn checksum(self, bytes: &[u8]) -> u32 {
        let mut hasher = crc32fast::Hasher::new();
        hasher.update(&self.salt.to_le_bytes());
        hasher.update(&self.offset.to_le_bytes());
        hasher.update(bytes);
        hasher.finalize()
    }
}

#[derive(Clone, Copy, Debug)]
pub(super) struct RecordHeader {
    /// How many bytes of the file had been synced when this record was written. A crash cannot have left
    /// those bytes half written.
    pub synced_bytes: u64,
    pub body_bytes: u64,
    pub timestamp: Timestamp,
    /// Whether this record ends a compaction. If so, the file holds every key, and the earlier files are no
    /// longer needed.
    pub completes_compaction: bool,
    body_checksum: u32,
}

impl RecordHeader {
    pub const BYTES: usize = 41;

    /// Writes a header into the first [`Self::BYTES`] bytes of `record`. The rest of `record` is the body.
    pub fn write(
        record: &mut [u8],
        location: RecordLocation,
        synced_bytes: u64,
        timestamp: Timestamp,
        completes_compaction: bool,
    ) {
        let (header, body) = record.split_at_mut(Self::BYTES);
        let (covered, mut checksum) = header.split_at_mut(Self::BYTES - CHECKSUM_BYTES);
        let mut fields = &mut *covered;
        fields.put_u64_le(synced_bytes);
        fields.put_u64_le(body.len() as u64);
        put_timestamp(&mut fields, timestamp);
        fields.put_u8(completes_compaction.into());
        fields.put_u32_le(location.checksum(body));
        checksum.put_u32_le(location.checksum(covered));
    }

    /// Decodes [`Self::BYTES`] bytes. Returns `None` unless they are a header that was written at `location`.
    #[inline]
    pub fn decode(bytes: &[u8], location: RecordLocation) -> Option<RecordHeader> {
        let mut fields = bytes;
        // After a crash, recovery tries to decode a header at every offset past the last good record. This
        // range check rejects nearly all of those offsets without computing a checksum.
        let plausible = FileHeader::BYTES as u64..=location.offset;
        let header = RecordHeader {
            synced_bytes: Some(fields.get_u64_le()).filter(|synced| plausible.contains(synced))?,
            body_bytes: fields.get_u64_le(),
            timestamp: get_timestamp(&mut fields),
            completes_compaction: fields.get_u8() == 1,
            body_checksum: fields.get_u32_le(),
        };
        (fields.get_u32_le() == location.checksum(&bytes[..Self::BYTES - CHECKSUM_BYTES])).then_some(header)
    }

    /// Whether `body` has the length and checksum that this header gives.
    pub fn matches_body(&self, body: &[u8], location: RecordLocation) -> bool {
        body.len() as u64 == self.body_bytes && location.checksum(body) == self.body_checksum
    }
}

fn put_timestamp(out: &mut impl BufMut, timestamp: Timestamp) {
    out.put_u64_le(timestamp.uptime_ms);
    out.put_i64_le(timestamp.unix_ms);
}

fn get_timestamp(fields: &mut &[u8]) -> Timestamp {
    Timestamp { uptime_ms: fields.get_u64_le(), unix_ms: fields.get_i64_le() }
}
