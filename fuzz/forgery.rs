//! Builds journal files with valid checksums from a fuzzer's input, so that the fuzzer reaches the code
//! behind the checksums. It is compiled as a module of the journal, because it needs the journal's private
//! format.

use std::collections::BTreeMap;

use bytes::Buf;

use super::format::{FileHeader, RecordHeader, RecordLocation, Timestamp, file_name};
use super::recovery;
use crate::clock::Now;
use crate::engine::store::Store;

#[allow(dead_code, clippy::duplicate_mod, reason = "the journal's tests use the rest")]
#[path = "../src/journal/tests/disk.rs"]
mod disk;

/// Builds the files that `input` describes, and recovers a store from them. Each step of `input` is a letter,
/// a length, and that many bytes. The letters are:
///
/// - `r`, `c`: append the bytes as a record; with `c`, as one that completes a compaction.
/// - `j`: append the bytes as junk.
/// - `t`: cut that many bytes off the file.
/// - `x`: XOR the end of the file with the bytes.
/// - `s`: set the timestamp of later headers.
/// - Any other: begin a new file.
pub(crate) fn recover(mut input: &[u8], now: Now) -> Option<Store> {
    let (mut files, mut timestamp) = (Vec::<Vec<u8>>::new(), Timestamp::default());
    while let [letter, len, rest @ ..] = input {
        let mut bytes;
        (bytes, input) = rest.split_at(rest.len().min(usize::from(*len)));
        let (number, end) = (files.len() as u64, files.last().map_or(0, Vec::len));
        match (letter, files.last_mut()) {
            (b'r' | b'c', Some(file)) => {
                let mut record = [&[0; RecordHeader::BYTES], bytes].concat();
                let location = RecordLocation { salt: 0, offset: end as u64 };
                let (synced_bytes, completes_compaction) = (end as u64, *letter == b'c');
                RecordHeader::write(&mut record, location, synced_bytes, timestamp, completes_compaction);
                file.extend(record);
            }
            (b'j', Some(file)) => file.extend(bytes),
            (b't', Some(file)) => file.truncate(end.saturating_sub(bytes.len())),
            (b'x', Some(file)) => file.iter_mut().rev().zip(bytes).for_each(|(byte, mask)| *byte ^= mask),
            (b's', _) => {
                timestamp.uptime_ms = bytes.try_get_u64().unwrap_or_default();
                timestamp.unix_ms = bytes.try_get_i64().unwrap_or_default();
            }
            _ => {
                let downtime_ms = bytes.try_get_u64().ok();
                files.push(
                    FileHeader { salt: 0, ..FileHeader::new(number + 1, end as u64, downtime_ms, timestamp) }
                        .encode(),
                );
            }
        }
    }
    let disk = disk::Disk::with_files((1..).map(file_name).zip(files).collect::<BTreeMap<_, _>>());
    recovery::scan(&disk).and_then(|found| found.replay(&disk, || now)).ok().map(|(store, _)| store)
}
