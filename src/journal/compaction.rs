//! Keeping the files in proportion to the live data.
//!
//! A compaction *restates* every key, which means writing its whole present value to a new file. It does so a
//! few keys at a time, among copies of the ordinary records. It takes no snapshot and no second copy of the
//! data in memory. Once the last key is on disk the new file replaces all the others. Until then they hold
//! everything, so a crash loses nothing.
//!
//! The compaction walks each table from the last row to the first, which misses no key that was there all
//! along. A key that is created or removed meanwhile reaches the new file through the copied records.

use std::ops::RangeInclusive;
use std::time::Instant;

use super::Journal;
use super::effects::Encoder;
use crate::clock::Now;
use crate::engine::store::{DATABASES, Effect, Store};
use crate::log_limit::warn_limited;

/// More files than this cause a compaction whatever their size, because every start adds one.
const MAX_FILES: usize = 8;
/// One step restates the journal's `slack_bytes` divided by a number in this range: 128 KiB to 1 MiB by
/// default.
const STEPS_PER_SLACK: RangeInclusive<u64> = 8..=64;
/// What clients write during a compaction is stored twice. When space is low, the compaction restates
/// this many bytes for each of theirs, even if that holds them up.
const LOW_SPACE_SPEED: u64 = 16;

/// The files that a restart would have to read, and the disk that they are on.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct DiskUsage {
    pub files: usize,
    pub bytes: u64,
    /// What `bytes` was at the end of the last compaction.
    pub compacted_bytes: u64,
    /// The room on the disk, if it is known.
    pub free_bytes: Option<u64>,
    /// Set once a compaction has run out of space.
    pub no_compaction_before: Option<Instant>,
}

/// When to take the next step.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum NextStep {
    /// Once this step is secured.
    AfterSync,
    /// As soon as the clients that are ready have run, because they write faster than this restates.
    AtOnce,
    /// Never: every key has been restated, or the disk has run out of space.
    Done,
}

pub(crate) struct Compaction {
    encoder: Encoder,
    /// The database that is being restated, by its [origin](Store::db_from_origin), which `SWAPDB` keeps.
    db: usize,
    /// The rows below this have yet to be restated.
    row: usize,
    /// The journal's queued bytes, up to which restating has kept pace with what clients wrote.
    matched_bytes: u64,
    /// The disk was nearly full when the compaction began, so it runs at [`LOW_SPACE_SPEED`].
    is_space_low: bool,
}

impl Compaction {
    /// Begins a compaction if the files have doubled since the last, or the live data has shrunk to less than
    /// half. When space is low it begins sooner, while a copy still fits. The previous compaction must be
    /// done and secured.
    pub fn begin_if_due(journal: &Journal, now: Now, store: &mut Store) -> Option<Compaction> {
        let (usage, slack_bytes) = (journal.queue.usage(), journal.options.slack_bytes);
        // The data takes more room in memory than on disk, so each of these errs on the high side.
        let copy_bytes = usage.bytes.min(store.bytes() as u64);
        let live_bytes = usage.compacted_bytes.min(copy_bytes);

        let wanted_bytes = slack_bytes + copy_bytes * 3 / 2;
        let low_space = usage.free_bytes.filter(|&free_bytes| free_bytes < wanted_bytes);
        if let Some(free_bytes) = low_space {
            let [free, wanted] = [free_bytes >> 20, wanted_bytes.div_ceil(1 << 20)];
            warn_limited!(
                "disk space is low: {free} MiB is free, and the journal should have {wanted} MiB. \
                 The server stops if the disk fills"
            );
        }
        let max_bytes = match low_space {
            Some(_) => live_bytes + (slack_bytes + live_bytes) / 8,
            None => 2 * live_bytes + slack_bytes,
        };
        let is_paused = usage.no_compaction_before.is_some_and(|moment| Instant::now() < moment);
        if is_paused || (usage.files <= MAX_FILES && usage.bytes <= max_bytes) {
            return None;
        }
        store.commit(now);
        journal.queue.start_compaction(now);
        Some(Compaction {
            encoder: journal.queue.encoder(),
            db: 0,
            row: usize::MAX,
            matched_bytes: journal.queue.queued_bytes(),
            is_space_low: low_space.is_some(),
        })
    }

    /// Restates some keys, in proportion to what clients have written since the last step.
    pub fn step(&mut self, journal: &Journal, now: Now, store: &mut Store) -> NextStep {
        // A change that a restated key already shows must come before it in the file.
        store.commit(now);
        let (queued_bytes, slack_bytes) = (journal.queue.queued_bytes(), journal.options.slack_bytes);
        let behind_bytes = queued_bytes - self.matched_bytes;
        let step_bytes = match self.is_space_low {
            true => behind_bytes * LOW_SPACE_SPEED,
            false => behind_bytes.min(slack_bytes / STEPS_PER_SLACK.start()),
        };
        let step_bytes = step_bytes.max(slack_bytes / STEPS_PER_SLACK.end());
        self.restate(store, step_bytes as usize);

        let is_last = self.db == DATABASES;
        let is_wanted = journal.queue.push_restated(&self.encoder.bytes, now, is_last);
        self.encoder.bytes.clear();
        self.matched_bytes = queued_bytes.min(self.matched_bytes + step_bytes);
        if is_last || !is_wanted {
            NextStep::Done
        } else if self.is_space_low || self.matched_bytes < queued_bytes {
            NextStep::AtOnce
        } else {
            NextStep::AfterSync
        }
    }

    /// Encodes keys until it has `bytes` of them, or none is left.
    fn restate(&mut self, store: &Store, bytes: usize) {
        while self.db < DATABASES && self.encoder.bytes.len() < bytes {
            let db = store.db_from_origin(self.db as u8);
            let entries = &store.database(db).entries;
            self.row = self.row.min(entries.len());
            if self.row == 0 {
                (self.db, self.row) = (self.db + 1, usize::MAX);
                continue;
            }
            self.row -= 1;
            let (key, entry) = entries.at(self.row);
            self.encoder.effect(db, key, Effect::Put { entry, deadline_ms: store.deadline_ms(entry) });
            if let Some(acquisition) = store.acquisition(entry) {
                self.encoder.effect(db, key, Effect::Acquired(acquisition));
            }
        }
        if self.db == DATABASES {
            self.encoder.effect(0, b"", Effect::TokenFloor { floor: store.token_floor });
        }
    }
}
