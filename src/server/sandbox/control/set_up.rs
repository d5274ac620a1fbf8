//! Saves the data that an application or a fixture writes once, so that it can be restored before each test.

use std::collections::HashMap;

use crate::engine::Engine;
use crate::journal;
use crate::model::Class;
use crate::sandbox::{Checkpoint, SavedKey};

/// The data that a test's set-up code wrote. The default has no keys.
///
/// Each key's deadline is stored as the TTL that the key had when it was saved.
#[derive(Default)]
pub(super) struct SetUp(Checkpoint);

impl SetUp {
    /// Copies the engine's data, except keys that may be locks. A copied lock would never be released, so it
    /// would block every later test.
    pub fn of(engine: &Engine) -> SetUp {
        let mut checkpoint = Checkpoint::of_matching_keys(engine, |entry, deadline_ms| match entry.class() {
            Class::Data => true,
            // A candidate is a key that may be a lock, such as a key created by `SET NX`. It is assumed to be
            // data if it has no TTL.
            Class::Candidate => deadline_ms.is_none(),
            Class::Lock => false,
        });
        for deadline_ms in checkpoint.keys.iter_mut().filter_map(|saved| saved.deadline_ms.as_mut()) {
            *deadline_ms = deadline_ms.saturating_sub(engine.now().ms());
        }
        SetUp(checkpoint)
    }

    /// Writes the keys with the TTLs that they had when they were saved, even if the clock has since
    /// advanced.
    pub fn write_to(&self, engine: &mut Engine) {
        self.0.write_keys(engine, engine.now().ms());
    }

    /// Takes this set-up to have been built on `old_base`, and returns what it would be had it been built on
    /// `new_base`. A key that was written or deleted since `old_base` stays as it is here. Every other key
    /// becomes as it is in `new_base`.
    pub fn rebased(&self, old_base: &SetUp, new_base: &SetUp) -> SetUp {
        let (before, after) = (old_base.encoded_values(), self.encoded_values());
        let has_changed = |saved: &&SavedKey| before.get(&name_of(saved)) != after.get(&name_of(saved));
        let changed = self.0.keys.iter().filter(has_changed);
        let unchanged = new_base.0.keys.iter().filter(|saved| !has_changed(saved));
        SetUp(Checkpoint { keys: changed.chain(unchanged).map(SavedKey::duplicate).collect() })
    }

    /// Each key's value as bytes, so that values of any type can be compared.
    fn encoded_values(&self) -> HashMap<(usize, &[u8]), Vec<u8>> {
        self.0.keys.iter().map(|saved| (name_of(saved), journal::encode_entry(&saved.entry))).collect()
    }
}

/// The key's database and name.
fn name_of(saved: &SavedKey) -> (usize, &[u8]) {
    (saved.key.db, &saved.key.key)
}
