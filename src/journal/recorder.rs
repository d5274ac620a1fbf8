//! Connects the store to the journal. The store reports each change, or *effect*, while the engine's mutex is
//! held. The recorder encodes the effects into a buffer. A *commit* moves the buffer's contents to the queue
//! of the journal's writer. Commits happen only between commands, so that a crash never leaves half of a
//! command on disk.

use std::sync::Arc;

use super::effects::Encoder;
use super::queue::{LARGE_RECORD_BYTES, Queue};
use crate::clock::Now;
use crate::engine::store::{Effect, Recorder};

pub(super) struct JournalRecorder {
    encoder: Encoder,
    /// Whether `WAITAOF` has asked for a sync to disk since the last commit.
    needs_sync: bool,
    queue: Arc<Queue>,
}

impl JournalRecorder {
    pub fn new(queue: Arc<Queue>) -> JournalRecorder {
        JournalRecorder { encoder: queue.encoder(), needs_sync: false, queue }
    }
}

impl Recorder for JournalRecorder {
    fn record(&mut self, db: usize, key: &[u8], effect: Effect) {
        self.encoder.effect(db, key, effect);
    }

    fn uncommitted_bytes(&self) -> usize {
        self.encoder.bytes.len()
    }

    fn require_sync(&mut self) {
        self.needs_sync = true;
    }

    fn commit(&mut self, now: Now) {
        let (effects, needs_sync) = (&mut self.encoder.bytes, std::mem::take(&mut self.needs_sync));
        if !effects.is_empty() || needs_sync {
            self.queue.push(effects, now, needs_sync);
            effects.clear();
            // One huge command must not leave the buffer huge for ever.
            effects.shrink_to(LARGE_RECORD_BYTES);
        }
    }
}
