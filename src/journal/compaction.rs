//! Making the files follow the live data.
//!
//! A compaction begins a new file and restates every key in it, a few at a time, among the ordinary
//! records. There is no snapshot and no second copy of the data. Once the last key is on disk the older
//! files are removed. Until then they are replayed first, so a crash at any step loses nothing.
//!
//! It walks each table from the last row to the first, which misses no key that was there all along.
//! Any other key has its whole life, or its removal, in the new file already.

use std::ops::RangeInclusive;

use super::Journal;
use crate::clock::Now;
use crate::engine::store::{DATABASES, Store};

/// Every start adds a file.
const MAX_FILES: usize = 8;
/// How much one step restates, as a share of the slack: 128 KiB to 1 MiB by default.
const STEPS_PER_SLACK: RangeInclusive<u64> = 8..=64;

/// What a restart would have to read.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Usage {
    pub files: usize,
    pub bytes: u64,
    /// What `bytes` was at the end of the last compaction.
    pub compacted_bytes: u64,
}

/// When to take the next step.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Pace {
    /// Once this one is secured.
    Easy,
    /// As soon as others have had their turn: they write faster than this restates.
    Behind,
    Done,
}

pub(crate) struct Compaction {
    db: usize,
    /// The rows below this have yet to be restated.
    row: usize,
    /// The journal's queued bytes, up to which restating has matched what others wrote.
    matched_bytes: u64,
}

impl Compaction {
    /// Begins one if the files have doubled since the last, or the live data has shrunk to less than half.
    /// The one before must be done and secured.
    pub fn begin_if_due(journal: &Journal, now: Now, store: &Store) -> Option<Compaction> {
        let Usage { files, bytes, compacted_bytes } = journal.queue.usage();
        let live_bytes = compacted_bytes.min(store.bytes() as u64);
        if files <= MAX_FILES && bytes <= journal.options.slack_bytes + 2 * live_bytes {
            return None;
        }
        journal.queue.push(&[], now, |batch| batch.starts_file = true);
        Some(Compaction { db: 0, row: usize::MAX, matched_bytes: journal.queue.queued_bytes() })
    }

    /// Restates about as much as others have written since the last step.
    pub fn step(&mut self, journal: &Journal, now: Now, store: &mut Store) -> Pace {
        let owed_bytes = journal.queue.queued_bytes() - self.matched_bytes;
        let slack_bytes = journal.options.slack_bytes;
        let budget =
            owed_bytes.clamp(slack_bytes / STEPS_PER_SLACK.end(), slack_bytes / STEPS_PER_SLACK.start());
        while self.db < DATABASES {
            self.row = self.row.min(store.database(self.db).entries.len());
            if self.row == 0 {
                (self.db, self.row) = (self.db + 1, usize::MAX);
                continue;
            }
            self.row -= 1;
            if store.restate(self.db, self.row) as u64 >= budget {
                break;
            }
        }
        store.commit(now);
        if self.db == DATABASES {
            journal.queue.push(&[], now, |batch| batch.completes = true);
            return Pace::Done;
        }
        let still_owed_bytes = owed_bytes.saturating_sub(budget);
        self.matched_bytes = journal.queue.queued_bytes() - still_owed_bytes;
        if still_owed_bytes == 0 { Pace::Easy } else { Pace::Behind }
    }
}
