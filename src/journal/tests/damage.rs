//! Tests that recovery drops a write that a crash left unfinished (a *torn tail*), but refuses to start if
//! synced data is damaged. A *seal* is the empty record that confirms that a file's last real record was
//! synced.

use std::collections::BTreeMap;
use std::ops::Range;
use std::path::Path;

use super::disk::Disk;
use super::{Run, START_MS, clock_at};
use crate::JournalError;
use crate::journal::format::{FileHeader, RecordHeader, file_name};

/// The contents of each file, by name.
type Files = BTreeMap<String, Vec<u8>>;

/// Where a file's header has the format's version, which is little-endian.
const VERSION_BYTES: Range<usize> = 8..12;

/// The files of two server runs that stopped cleanly, each after three `INCR count` commands. They are
/// numbered 1 and 2, and each command has its own record.
fn two_files() -> Files {
    let disk = Disk::default();
    for _ in 0..2 {
        let mut run = Run::start(&disk, START_MS);
        (0..3).for_each(|_| drop(run.call("incr count")));
    }
    disk.files()
}

/// A copy of `files` in which `change` has been applied to the file with this number.
fn changed(files: &Files, number: u64, change: impl FnOnce(&mut Vec<u8>)) -> Files {
    let mut files = files.clone();
    change(files.get_mut(&file_name(number)).unwrap());
    files
}

/// Starts a server on `files`, and returns the value of `count` as a RESP integer, such as `:3`.
fn count_in(files: Files) -> String {
    Run::start(&Disk::with_files(files), START_MS).call("incrby count 0")
}

/// The error with which a server refuses to start on `files`.
#[track_caller]
fn refusal(files: Files) -> JournalError {
    let disk = Disk::with_files(files.clone());
    let error = Run::try_start(&disk, clock_at(START_MS)).err().expect("it started");
    assert!(disk.files() == files, "a refused start changed the files");
    error
}

#[test]
fn any_changed_byte_before_the_seal_prevents_startup_and_its_offset_is_reported() {
    let files = two_files();
    // The reported offset is the start of the damaged file header or record. Neither is longer than this.
    let max_bytes = 60;
    // The last file's seal is skipped, because damage to it looks like a torn tail.
    for (number, skipped_bytes) in [(1, 0), (2, RecordHeader::BYTES)] {
        for at in 0..files[&file_name(number)].len() - skipped_bytes {
            match refusal(changed(&files, number, |bytes| bytes[at] ^= 0x10)) {
                JournalError::Damaged { file, offset } => {
                    assert_eq!(file, Path::new("disk").join(file_name(number)));
                    assert!(
                        (offset..offset + max_bytes).contains(&(at as u64)),
                        "{at} is reported at {offset}"
                    );
                }
                JournalError::NewerFormat { .. } => assert!(VERSION_BYTES.contains(&at)),
                other => panic!("{other}"),
            }
        }
    }
}

#[test]
fn a_last_file_truncated_at_any_offset_keeps_its_complete_records() {
    let files = two_files();
    let mut counts: Vec<_> = (FileHeader::BYTES..files[&file_name(2)].len())
        .map(|len| count_in(changed(&files, 2, |bytes| bytes.truncate(len))))
        .collect();
    counts.dedup();
    assert_eq!(counts, [":3", ":4", ":5", ":6"]);
}

#[test]
fn an_earlier_file_that_is_cut_short_or_missing_prevents_startup() {
    let mut files = two_files();
    let without_seal = changed(&files, 1, |bytes| bytes.truncate(bytes.len() - RecordHeader::BYTES));
    assert!(matches!(refusal(without_seal), JournalError::Damaged { .. }));
    files.remove(&file_name(1));
    assert!(matches!(refusal(files), JournalError::Missing { file } if file.ends_with(file_name(1))));
}

#[test]
fn the_error_for_a_newer_format_gives_its_version() {
    let error = refusal(changed(&two_files(), 2, |bytes| bytes[VERSION_BYTES.start] = 99));
    assert!(error.to_string().contains("journal-00000002 has format 99"), "{error}");
}

#[test]
fn cutting_the_file_at_the_reported_offset_keeps_what_came_before() {
    let in_second_record = FileHeader::BYTES + 70;
    let damaged = changed(&two_files(), 2, |bytes| bytes[in_second_record] ^= 1);
    let JournalError::Damaged { offset, .. } = refusal(damaged.clone()) else { panic!("not damage") };
    assert_eq!(count_in(changed(&damaged, 2, |bytes| bytes.truncate(offset as usize))), ":4");
}

#[test]
fn stale_records_in_a_torn_tail_are_neither_replayed_nor_reported_as_damage() {
    let files = two_files();
    // These are valid records in the wrong file or at the wrong offset, as a reused disk block may contain.
    let stale = [&files[&file_name(1)][FileHeader::BYTES..], &files[&file_name(2)]].concat();
    let torn = changed(&files, 2, |bytes| {
        bytes.truncate(FileHeader::BYTES);
        bytes.extend(stale);
    });
    assert_eq!(count_in(torn), ":3");
}

#[test]
fn an_idle_server_seals_its_last_record() {
    let disk = Disk::default();
    let mut run = Run::start(&disk, START_MS);
    run.call("incr count");
    let unsealed = disk.files();
    while disk.files() == unsealed {
        std::thread::sleep(std::time::Duration::from_millis(50));
    }
    let damaged = changed(&disk.files(), 1, |bytes| bytes[FileHeader::BYTES + RecordHeader::BYTES] ^= 1);
    assert!(
        matches!(refusal(damaged), JournalError::Damaged { offset, .. } if offset == FileHeader::BYTES as u64)
    );
}
