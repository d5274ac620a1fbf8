//! Saves the data that an application or a fixture writes once, so that it can be restored before each test.

use crate::engine::Engine;
use crate::model::Class;
use crate::sandbox::Checkpoint;

/// The data that a test's set-up code wrote. The default has no keys.
#[derive(Default)]
pub(super) struct SetUp {
    keys: Checkpoint,
    /// When the keys were copied, on the engine's clock.
    saved_at_ms: u64,
}

impl SetUp {
    /// Copies the engine's data, except keys that may be locks. A copied lock would never be released, so it
    /// would block every later test.
    pub fn of(engine: &Engine) -> SetUp {
        let keys = Checkpoint::of_matching_keys(engine, |entry, deadline_ms| match entry.class() {
            Class::Data => true,
            // A candidate is a key that may be a lock, such as a key created by `SET NX`. It is assumed to be
            // data if it has no TTL.
            Class::Candidate => deadline_ms.is_none(),
            Class::Lock => false,
        });
        SetUp { keys, saved_at_ms: engine.now().ms() }
    }

    /// Writes the keys with the TTLs that they had when they were saved, even if the clock has since
    /// advanced.
    pub fn write_to(&self, engine: &mut Engine) {
        let elapsed_ms = engine.now().ms() - self.saved_at_ms;
        self.keys.write_keys(engine, elapsed_ms);
    }
}
