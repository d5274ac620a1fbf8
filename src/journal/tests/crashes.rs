//! Tests that crash a compaction or a start-up after each of its disk operations in turn, and check that no
//! data is lost. `Fault::Halt` simulates a killed process.
//!
//! A `Run` is an engine with its journal. `Run::send` runs a command, and `Run::call` also waits until the
//! command's changes are on disk. `Run::step_compaction` returns true once the compaction has ended.
//! `Run::dump` describes every key, so that two engines' data can be compared.

use super::disk::{Disk, Fault};
use super::{Run, START_MS, clock_at};

/// Starts an engine, and gives its journal so many outdated records that a compaction is due.
fn start_with_compaction_due(disk: &Disk) -> Run {
    let mut run = Run::start(disk, START_MS);
    (0..200).for_each(|round| {
        drop(run.send(&format!("lock.acquire job:{} ann lease {}", round % 8, 1000 + round)))
    });
    // Deleting a large value adds to the outdated bytes.
    run.call(&format!("set filler {}", "x".repeat(2000)));
    run.call("del filler");
    run
}

#[track_caller]
fn assert_survives_power_cuts(disk: &Disk, expected: &[String], when: &str) {
    for seed in 0..8 {
        let surviving_disk = disk.after_power_cut(&mut fastrand::Rng::with_seed(seed));
        assert_eq!(Run::start(&surviving_disk, START_MS).dump(), expected, "{when}, seed {seed}");
    }
}

#[test]
fn a_crash_at_any_step_of_a_compaction_loses_nothing() {
    for operations_before_crash in 0.. {
        let disk = Disk::default();
        let mut run = start_with_compaction_due(&disk);
        let expected = run.dump();
        disk.fail(Fault::Halt, operations_before_crash);
        while !run.step_compaction() && run.try_wait_until_persisted() {}
        let finished = run.journal.close().is_ok();
        assert_survives_power_cuts(&disk, &expected, &format!("after {operations_before_crash} changes"));
        if finished {
            // The compaction's new file has replaced the first journal file.
            assert_eq!(disk.files().into_keys().collect::<Vec<_>>(), ["journal-00000002"]);
            return;
        }
    }
}

#[test]
fn two_starts_in_a_row_that_each_crash_at_any_step_lose_nothing() {
    const DISK_OPERATIONS_IN_A_START: usize = 9;
    let disk = Disk::default();
    let expected = start_with_compaction_due(&disk).dump();
    let steps = || 0..=DISK_OPERATIONS_IN_A_START;
    for crash_points in steps().flat_map(|first| steps().map(move |second| [first, second])) {
        let disk = Disk::with_files(disk.files());
        for operations_before_crash in crash_points {
            disk.fail(Fault::Halt, operations_before_crash);
            // A start that is allowed all of its operations must succeed. This shows that the crash points
            // cover the whole start.
            assert!(
                Run::try_start(&disk, clock_at(START_MS)).is_ok()
                    || operations_before_crash < DISK_OPERATIONS_IN_A_START
            );
        }
        assert_survives_power_cuts(&disk, &expected, &format!("after {crash_points:?} changes"));
    }
}

#[test]
fn a_list_that_is_emptied_before_a_compaction_reaches_it_stays_gone() {
    let disk = Disk::default();
    let mut run = start_with_compaction_due(&disk);
    run.call("lpush queue older");
    // The first step only begins the compaction, and copies no key.
    run.step_compaction();
    run.call("lpush queue newer");
    run.call("lpop queue 2");
    while !run.step_compaction() {}
    assert_survives_power_cuts(&disk, &run.dump(), "after the compaction");
}
