//! The one step between a change to a key and everything that follows from it.

use super::Engine;
use super::supervisor::Signal;

impl Engine {
    /// Tells everyone who follows keys what has just changed. Waiters are only noted, since they must
    /// not run in the middle of a transaction or script.
    #[inline]
    pub(super) fn hand_over_marks(&mut self) {
        if self.store.marks.is_empty() {
            return;
        }
        let followed = self.locks.follows_keys()
            | self.watchers.follows_keys()
            | (self.blocking.awaited_keys() > 0)
            | self.tracking.is_in_use()
            | self.notifications.is_on()
            | self.supervisor.is_some();
        if followed { self.tell_followers() } else { self.store.marks.clear() }
    }

    fn tell_followers(&mut self) {
        let mut marks = std::mem::take(&mut self.store.marks);
        for mark in marks.iter() {
            if !mark.event.is_remark() {
                self.watchers.touch(mark, &mut self.sessions);
                self.blocking.note(mark);
                self.locks.note(mark);
                self.signal(Signal::Changed(mark));
                if self.tracking.is_in_use() {
                    self.invalidate(mark);
                }
            }
            if self.notifications.is_on() {
                self.notify(mark);
            }
        }
        marks.clear();
        self.store.marks = marks;
    }

    /// Serves whoever was waiting for the keys that changed, before anything else can run.
    #[inline]
    pub(super) fn settle(&mut self) {
        loop {
            self.hand_over_marks();
            self.signal(Signal::Settling);
            if !self.review_next_lock() && !self.serve_next_ready_key() {
                break;
            }
        }
        self.signal(Signal::Settled);
        if self.tracking.is_in_use() {
            self.broadcast_invalidations();
        }
    }
}
