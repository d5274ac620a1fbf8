//! Tests of the journal, and of compaction in particular, on a disk that runs out of space.
//!
//! A `Run` is an engine with its journal, from one start until it is dropped. Its `step_compaction` returns
//! true once the compaction has ended.

use super::disk::{Disk, Fault};
use super::{Run, START_MS};
use crate::journal::format::UNFINISHED_FILE_NAME;

const KEYS: usize = 100;
/// The journal adds no padding after records this large, so the files hold only records.
const VALUE_BYTES: usize = 40_000;
const DATA_BYTES: usize = KEYS * VALUE_BYTES;
/// An allowance for the headers of the files that restarts add.
const HEADER_ALLOWANCE_BYTES: usize = 1000;
/// The most that the data may take after a compaction. The extra 1% is for key names and record headers.
const COMPACTED_BYTES: usize = DATA_BYTES + DATA_BYTES / 100;

fn overwrite(run: &mut Run, key: usize) {
    run.call(&format!("set {} {}", key % KEYS, "x".repeat(VALUE_BYTES)));
}

/// Starts a server, and writes until its files hold the data twice over. It has not compacted yet.
fn start_and_write_data_twice(disk: &Disk) -> Run {
    let mut run = Run::start(disk, START_MS);
    (0..2 * KEYS).for_each(|key| overwrite(&mut run, key));
    run
}

/// Begins a compaction, and leaves it unfinished after `steps` steps.
fn compact_partway(run: &mut Run, steps: usize) {
    (0..steps).for_each(|_| assert!(!run.step_compaction()));
    run.wait_until_persisted();
}

fn used_bytes(disk: &Disk) -> usize {
    disk.files().values().map(Vec::len).sum()
}

#[test]
fn a_compaction_that_runs_out_of_space_frees_its_file_and_the_server_continues() {
    let disk = Disk::default();
    drop(start_and_write_data_twice(&disk));
    let before = used_bytes(&disk);
    // A compaction writes a new copy of the data, and only half of that copy fits.
    disk.set_capacity(before + DATA_BYTES / 2);
    for _ in 0..3 {
        let mut run = Run::start(&disk, START_MS);
        while !run.step_compaction() {
            run.wait_until_persisted();
        }
        assert_eq!(run.call("dbsize"), format!(":{KEYS}"));
        assert!(used_bytes(&disk) < before + HEADER_ALLOWANCE_BYTES);
    }

    disk.set_capacity(before + COMPACTED_BYTES);
    let mut run = Run::start(&disk, START_MS);
    while !run.step_compaction() {}
    drop(run);
    assert!(used_bytes(&disk) < COMPACTED_BYTES);
}

#[test]
fn a_compaction_is_abandoned_when_a_client_write_needs_its_disk_space() {
    let disk = Disk::default();
    let mut run = start_and_write_data_twice(&disk);
    compact_partway(&mut run, 10);
    disk.set_capacity(used_bytes(&disk));
    overwrite(&mut run, 0);
    assert!(!disk.files().contains_key(UNFINISHED_FILE_NAME));
}

#[test]
fn crashes_during_compactions_do_not_accumulate_files() {
    let disk = Disk::default();
    drop(start_and_write_data_twice(&disk));
    let before = used_bytes(&disk);
    for _ in 0..3 {
        let mut run = Run::start(&disk, START_MS);
        assert!(used_bytes(&disk) < before + HEADER_ALLOWANCE_BYTES);
        compact_partway(&mut run, 50);
        // `Fault::Halt` simulates a killed process.
        let changes_before_fault = 0;
        disk.fail(Fault::Halt, changes_before_fault);
        drop(run);
        disk.clear_fault();
        // The crash has left the compaction's unfinished file, which the next start must remove.
        assert!(used_bytes(&disk) > before + DATA_BYTES / 3);
    }
}

#[test]
fn a_small_disk_is_compacted_early_enough_for_writes_to_go_on() {
    let disk = Disk::default();
    disk.set_capacity(DATA_BYTES * 5 / 2);
    let mut run = Run::start(&disk, START_MS);
    for key in 0..4 * KEYS {
        overwrite(&mut run, key);
        run.step_compaction();
    }
    assert_eq!(run.call("dbsize"), format!(":{KEYS}"));
}
