//! Saves the data that an application or a fixture writes once, so that it can be restored before each test.

use crate::engine::store::{DATABASES, Entry, Event};
use crate::engine::{DbKey, Engine};
use crate::model::Class;

/// The saved data. The default has no keys.
#[derive(Default)]
pub(super) struct SetUp(Vec<SetUpKey>);

struct SetUpKey {
    key: DbKey,
    entry: Entry,
    /// The remaining TTL. An absolute deadline would go stale, since tests move the clock.
    ttl_ms: Option<u64>,
}

impl SetUp {
    /// Copies the engine's data, except keys that may be locks. A copied lock would never be released, so it
    /// would block every later test.
    pub fn of(engine: &Engine) -> SetUp {
        let (store, mut keys) = (engine.store(), Vec::new());
        for db in 0..DATABASES {
            for (key, entry) in store.database(db).entries.iter() {
                let ttl_ms = store.deadline_ms(entry).map(|at_ms| at_ms.saturating_sub(engine.now().ms()));
                if entry.class() == Class::Data || (entry.class() == Class::Candidate && ttl_ms.is_none()) {
                    keys.push(SetUpKey { key: DbKey::new(db, key), entry: entry.duplicate(), ttl_ms });
                }
            }
        }
        SetUp(keys)
    }

    pub fn write_to(&self, engine: &mut Engine) {
        let now_ms = engine.now().ms();
        for SetUpKey { key: DbKey { db, key }, entry, ttl_ms } in &self.0 {
            let deadline_ms = ttl_ms.map(|ttl_ms| now_ms + ttl_ms);
            engine.store_mut().db(*db).put(key, entry.duplicate(), deadline_ms, Event::CopyTo);
        }
        engine.propagate_changes();
    }
}
