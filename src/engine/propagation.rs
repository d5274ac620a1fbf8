//! Reports each change of a key to everything that depends on that key.
//!
//! There are two steps. After every command, even inside a transaction or script,
//! [`report_changes`](Engine::report_changes) tells `WATCH`, keyspace notifications, client-side caching
//! (`tracking`) and observers (`hooks`). After a whole request or a timer,
//! [`propagate_changes`](Engine::propagate_changes) also serves the clients that wait for the changed keys.

use super::Engine;
use super::hooks::Signal;

impl Engine {
    /// Reports the changes that the store has logged, and clears the log. Keys that have waiters are only
    /// marked to be served later, because a waiter must not run in the middle of a transaction or script.
    #[inline]
    pub(super) fn report_changes(&mut self) {
        if self.store.changes.is_empty() {
            return;
        }
        let is_anyone_listening = self.locks.needs_key_changes()
            | !self.watchers.is_empty()
            | (self.blocking.awaited_key_count() > 0)
            | self.tracking.is_in_use()
            | self.notifications.is_on()
            | self.hooks.are_installed();
        if is_anyone_listening { self.report_each_change() } else { self.store.changes.clear() }
    }

    #[inline(never)]
    fn report_each_change(&mut self) {
        let mut changes = std::mem::take(&mut self.store.changes);
        for change in changes.iter() {
            if !change.event.is_notification_only() {
                self.watchers.break_watches_on_change(change, &mut self.sessions);
                self.blocking.note_change(change);
                self.locks.note_change(change);
                self.signal(Signal::Changed(change));
                if self.tracking.is_in_use() {
                    self.tracking.invalidate(&mut self.sessions, change, self.current.session);
                }
            }
            if self.notifications.is_on() {
                self.notify(change);
            }
        }
        changes.clear();
        self.store.changes = changes;
    }

    /// Reports changes and serves the waiters on the changed keys, before any other request can run. Serving
    /// a waiter may change more keys, so this repeats until no waiter is ready. A changed lock is *reviewed*:
    /// a holder that has lost it is notified, and a free lock is handed to its next waiter.
    #[inline]
    pub fn propagate_changes(&mut self) {
        loop {
            self.report_changes();
            self.signal(Signal::OperationEnded);
            if !self.review_next_lock() && !self.serve_next_ready_key() {
                break;
            }
        }
        self.signal(Signal::WaitersServed);
        if self.tracking.is_in_use() {
            // These are the invalidations for clients that use `CLIENT TRACKING ... BCAST`.
            self.tracking.send_broadcasts(&mut self.sessions);
        }
    }
}
