//! Stores a command's result in a destination key, as `SUNIONSTORE`, `SORT ... STORE` and `BITOP` do.

use crate::engine::Engine;
use crate::engine::store::{Entry, Event, Value};
use crate::resp::{Outcome, Reply};

/// Sets `key` to `value`, and replies with `len`, the value's length. An empty value deletes the key instead.
pub(super) fn store(
    engine: &mut Engine,
    key: &[u8],
    (value, len): (Value, usize),
    event: Event,
    reply: &mut dyn Reply,
) -> Outcome {
    if len == 0 {
        engine.db().remove(key, Event::Del);
    } else {
        let no_deadline = None;
        engine.db().put(key, Entry::new(value), no_deadline, event);
    }
    reply.count(len)
}
