//! Tests that a change to a stream is journalled as that change alone, and not as the whole stream.

use super::disk::Disk;
use super::{Run, START_MS};

/// Enough for one change, but far less than the whole stream.
const MAX_CHANGE_BYTES: u64 = 200;

#[test]
fn a_change_to_a_long_stream_journals_few_bytes_and_an_empty_read_journals_nothing() {
    // A `Run` is an engine with its journal. `call` waits for the disk, and `send` does not.
    let mut run = Run::start(&Disk::default(), START_MS);
    run.send("xgroup create jobs workers 0 mkstream");
    for id in 1..2000 {
        run.send(&format!("xadd jobs {id} n {id}"));
    }
    run.send("xreadgroup group workers ann streams jobs >");
    let mut bytes_journalled_by = |command: &str| {
        let before = run.journal.queue.queued_bytes();
        run.call(command);
        run.journal.queue.queued_bytes() - before
    };
    // The group has already read every entry, so this read returns nothing.
    assert_eq!(bytes_journalled_by("xreadgroup group workers ann streams jobs >"), 0);
    for command in [
        "xadd jobs * n 1",
        "xreadgroup group workers ann streams jobs >",
        "xack jobs workers 7",
        "xclaim jobs workers bob 0 8",
        "xdel jobs 9",
        "xtrim jobs maxlen 500",
    ] {
        assert!((1..MAX_CHANGE_BYTES).contains(&bytes_journalled_by(command)), "{command}");
    }
}
