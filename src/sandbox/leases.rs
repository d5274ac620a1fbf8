//! Renews leases and wakes waiters on behalf of the clients when a test moves the sandbox's clock.
//!
//! Clients renew leases and wake from waits on their own real-time timers, which the sandbox's clock does not
//! affect. After a jump of the clock, the sandbox must therefore renew the leases and wake the waiters.

use crate::engine::store::Value;
use crate::engine::{DbKey, Engine};
use crate::layout;
use crate::tracker::Tracker;

/// Extends each lease that its holder is renewing, as the holder would have done between now and `until_ms`.
pub(crate) fn extend_renewed_leases(engine: &mut Engine, until_ms: u64) {
    let leases = engine.with_observer(|tracker: &mut Tracker, engine| tracker.renewed_leases(engine));
    for (DbKey { db, key }, lease_ms) in leases {
        let (store, deadline_ms) = (engine.store_mut(), until_ms.saturating_add(lease_ms));
        if store.db(db).deadline_ms(&key).is_some_and(|old_ms| old_ms < deadline_ms) {
            store.db(db).expire_at(&key, Some(deadline_ms));
        }
    }
    engine.propagate_changes();
}

/// Wakes the Redisson waiters of a lock whose lease the sandbox has ended early. Those waiters have set
/// timers for the original end of the lease, and would otherwise sleep until then.
pub(crate) fn wake_waiters(engine: &mut Engine, DbKey { db, key }: &DbKey) {
    let entries = &engine.store().database(*db).entries;
    let is_held = entries.get(key).is_some();
    if is_held {
        return;
    }
    // A fair lock wakes only the first waiter in its queue, on that waiter's own channel.
    let first_waiter_channel = entries.get(&layout::fair_queue(key)).and_then(|queue| match &queue.value {
        Value::List(queue) => Some([&layout::lock_channel(key)[..], b":", queue.iter().next()?].concat()),
        _ => None,
    });
    if let Some(channel) = first_waiter_channel {
        engine.deliver(&channel, layout::WAKE_ONE);
    }
    // The key is gone, so its kind of lock is unknown. The channels of the other kinds get a message too.
    engine.deliver(&layout::lock_channel(key), layout::WAKE_ONE);
    engine.deliver(&layout::read_write_channel(key), layout::WAKE_ALL);
}
