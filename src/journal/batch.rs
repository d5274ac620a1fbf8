//! A batch is the group of commits that the writer thread takes from the queue at one time, and writes as one
//! record with one sync (group commit). A commit holds the *effects*, or encoded changes, of whole commands.
//!
//! After a batch, the writer *lingers*: it waits briefly for the same clients' next commands, so that they
//! share a sync again.

use std::time::Duration;

use super::Position;
use super::format::{RecordHeader, Timestamp};
use super::queue::LARGE_RECORD_BYTES;

/// Roughly the time needed to answer one client and read its next request.
const LINGER_PER_COMMIT: Duration = Duration::from_micros(10);
/// The longest that the writer waits for more commits. A client that is going to send another request at once
/// will have sent it by then.
const MAX_LINGER: Duration = Duration::from_millis(2);

#[derive(Default)]
pub(super) struct Batch {
    /// The record for the current file: space for a header, followed by the effects.
    pub record: Vec<u8>,
    /// Whether `record` must be written. A record with no effects may still be wanted, because its timestamp
    /// shows that the server was running.
    pub has_record: bool,
    /// During a compaction, the record for the new, compacted file. It holds the same effects as `record`,
    /// interleaved with the keys that the compaction has copied.
    pub compacted_record: Vec<u8>,
    /// The writer must create the compacted file before it writes `compacted_record`.
    pub starts_compaction: bool,
    /// `compacted_record` holds the last keys that the compaction had to copy.
    pub completes_compaction: bool,
    /// The batch must be synced before its clients are answered, even on a server that syncs in the
    /// background.
    pub needs_sync: bool,
    /// The time of the last commit.
    pub timestamp: Timestamp,
    /// How many commits the batch contains. This is roughly the number of clients that wait for the batch.
    pub commits: usize,
    /// The number of commits since the server started, up to and including this batch's.
    pub position: Position,
}

impl Batch {
    pub fn new() -> Batch {
        let mut batch = Batch::default();
        batch.reset();
        batch
    }

    /// Empties the batch, and leaves room for the records' headers.
    pub fn reset(&mut self) {
        let [record, compacted_record] = [&mut self.record, &mut self.compacted_record].map(|buffer| {
            buffer.resize(RecordHeader::BYTES, 0);
            buffer.shrink_to(LARGE_RECORD_BYTES);
            std::mem::take(buffer)
        });
        *self = Batch { record, compacted_record, ..Batch::default() };
    }

    /// The size of the larger of its records.
    #[inline]
    pub fn bytes(&self) -> usize {
        self.record.len().max(self.compacted_record.len())
    }

    /// How long the writer should wait, after writing this batch, for its clients to send their next
    /// commands. `write_time` is how long the batch took to write and sync.
    pub fn linger_time(&self, write_time: Duration) -> Duration {
        (write_time + LINGER_PER_COMMIT.saturating_mul(self.commits as u32)).min(MAX_LINGER)
    }
}
