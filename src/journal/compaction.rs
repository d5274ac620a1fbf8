//! Compaction keeps the journal's size in proportion to the live data.
//!
//! A compaction copies the current value of every key to a new file, a few keys in each step. The changes
//! that clients make meanwhile are written to both the current file and the new file, so no snapshot and no
//! second copy in memory is needed. Once the last key is on disk, the new file replaces all the others. Until
//! then the old files hold everything, so a crash loses nothing.
//!
//! The keys of a database are stored at numbered positions, and removing a key moves the last key into its
//! place. Copying from the last position to the first therefore misses no key that existed all along. A key
//! that is created or removed meanwhile reaches the new file as one of the clients' changes.

use std::time::Instant;

use super::Journal;
use super::effects::Encoder;
use crate::clock::Now;
use crate::engine::store::{DATABASES, Effect, Store};
use crate::log_limit::warn_limited;

/// Each start of the server adds a file. More files than this trigger a compaction, even if they are small.
const MAX_FILES: usize = 8;
/// A step copies at least `Options::slack_bytes` divided by this: 128 KiB by default. `slack_bytes` is how
/// many bytes of outdated records the files may hold without a compaction.
const MIN_STEP_DIVISOR: u64 = 64;
/// Unless space is low, a step copies at most `Options::slack_bytes` divided by this: 1 MiB by default.
const MAX_STEP_DIVISOR: u64 = 8;
/// Clients' writes are stored twice during a compaction. So when space is low, the compaction hurries: it
/// copies this many bytes for each byte that clients write, even if that delays them.
const LOW_SPACE_COPY_RATIO: u64 = 16;
/// When space is low, the growth that the files are allowed between compactions is divided by this.
const LOW_SPACE_GROWTH_DIVISOR: u64 = 8;

/// The number and size of the files that a restart would have to read, and the state of their disk.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct DiskUsage {
    pub files: usize,
    pub bytes: u64,
    /// What `bytes` was at the end of the last compaction.
    pub compacted_bytes: u64,
    /// The free space on the disk, if it is known.
    pub free_bytes: Option<u64>,
    /// After a compaction has run out of space, the earliest time at which to try another.
    pub no_compaction_before: Option<Instant>,
}

/// When a compaction should take its next step.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum NextStep {
    /// After the keys that this step copied have been written and synced to disk.
    AfterSync,
    /// As soon as the pending requests have been served, because the compaction has fallen behind the
    /// clients' writes or space is low.
    AtOnce,
    /// There is no next step: every key has been copied, or the disk has run out of space.
    Done,
}

/// The progress of a compaction that is under way.
pub(crate) struct Compaction {
    encoder: Encoder,
    /// The database that is being copied, identified by the number that it had before any `SWAPDB`, so that
    /// a swap cannot make the compaction skip a database. [`Store::db_from_origin`] gives its current number.
    original_db: usize,
    /// The keys of that database at positions below this are still to be copied. It is `usize::MAX` before
    /// the copying of that database begins.
    keys_left: usize,
    /// The compaction aims to copy one byte for each byte that clients write. The journal's `queued_bytes()`
    /// is the running total of those writes. This field is how much of the total has been matched by copying.
    caught_up_to_bytes: u64,
    /// The disk was nearly full when the compaction began, so it runs at [`LOW_SPACE_COPY_RATIO`].
    is_space_low: bool,
}

impl Compaction {
    /// Begins a compaction if the files have doubled in size since the last one, or the live data has shrunk
    /// to less than half of the files' size. When disk space is low, a compaction begins sooner, while a copy
    /// still fits. The previous compaction must be finished and on disk.
    pub fn begin_if_due(journal: &Journal, now: Now, store: &mut Store) -> Option<Compaction> {
        let (usage, slack_bytes) = (journal.queue.usage(), journal.options.slack_bytes);
        // `copy_bytes` estimates the size of the file that a compaction would write now. `live_bytes`
        // estimates how much of the previous compaction's output is still live. Both err on the high side,
        // because data takes more room in memory than on disk.
        let copy_bytes = usage.bytes.min(store.bytes() as u64);
        let live_bytes = usage.compacted_bytes.min(copy_bytes);

        // Space is *low* if the disk lacks room for the slack and one and a half copies of the data.
        let wanted_free_bytes = slack_bytes + copy_bytes * 3 / 2;
        let low_free_bytes = usage.free_bytes.filter(|&free_bytes| free_bytes < wanted_free_bytes);
        if let Some(free_bytes) = low_free_bytes {
            let [free, wanted] = [free_bytes >> 20, wanted_free_bytes.div_ceil(1 << 20)];
            warn_limited!(
                "disk space is low: {free} MiB is free, and the journal should have {wanted} MiB. \
                 The server stops if the disk fills"
            );
        }
        // `max_bytes` is the size that the files may reach before a compaction is due.
        let max_bytes = match low_free_bytes {
            Some(_) => live_bytes + (slack_bytes + live_bytes) / LOW_SPACE_GROWTH_DIVISOR,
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
            original_db: 0,
            keys_left: usize::MAX,
            caught_up_to_bytes: journal.queue.queued_bytes(),
            is_space_low: low_free_bytes.is_some(),
        })
    }

    /// Copies some keys, in proportion to what clients have written since the last step.
    pub fn step(&mut self, journal: &Journal, now: Now, store: &mut Store) -> NextStep {
        // `commit` queues the pending changes, and must come first. If a change were written after a copy of
        // its key that already includes the change, replay would apply the change twice.
        store.commit(now);
        let (queued_bytes, slack_bytes) = (journal.queue.queued_bytes(), journal.options.slack_bytes);
        let behind_bytes = queued_bytes - self.caught_up_to_bytes;
        let step_bytes = match self.is_space_low {
            true => behind_bytes * LOW_SPACE_COPY_RATIO,
            false => behind_bytes.min(slack_bytes / MAX_STEP_DIVISOR),
        };
        let step_bytes = step_bytes.max(slack_bytes / MIN_STEP_DIVISOR);
        self.copy_keys(store, step_bytes as usize);

        let is_last = self.original_db == DATABASES;
        let is_accepted = journal.queue.push_copied_keys(&self.encoder.bytes, now, is_last);
        self.encoder.bytes.clear();
        self.caught_up_to_bytes = queued_bytes.min(self.caught_up_to_bytes + step_bytes);
        if is_last || !is_accepted {
            NextStep::Done
        } else if self.is_space_low || self.caught_up_to_bytes < queued_bytes {
            NextStep::AtOnce
        } else {
            NextStep::AfterSync
        }
    }

    /// Encodes keys until the encoder holds `bytes` bytes or no key is left. After the last key it encodes
    /// the token floor: the number that every later fencing token must exceed.
    fn copy_keys(&mut self, store: &Store, bytes: usize) {
        while self.original_db < DATABASES && self.encoder.bytes.len() < bytes {
            let db = store.db_from_origin(self.original_db as u8);
            let entries = &store.database(db).entries;
            self.keys_left = self.keys_left.min(entries.len());
            if self.keys_left == 0 {
                (self.original_db, self.keys_left) = (self.original_db + 1, usize::MAX);
                continue;
            }
            self.keys_left -= 1;
            let (key, entry) = entries.at(self.keys_left);
            self.encoder.effect(db, key, Effect::Put { entry, deadline_ms: store.deadline_ms(entry) });
            if let Some(acquisition) = store.acquisition(entry) {
                self.encoder.effect(db, key, Effect::Acquired(acquisition));
            }
        }
        if self.original_db == DATABASES {
            let (any_db, no_key) = (0, b"");
            self.encoder.effect(any_db, no_key, Effect::TokenFloor { floor: store.token_floor });
        }
    }
}
