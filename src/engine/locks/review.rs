//! What follows when a lock's key changes: a holder that has lost it is told, and a free lock is handed on.

use super::turns::{TURN_MS, Vacancy};
use crate::engine::Engine;
use crate::engine::per_key::DbKey;
use crate::engine::store::DATABASES;
use crate::engine::timers::RealTimer;
use crate::layout;
use crate::resp::Error;

impl Engine {
    /// Reviews one lock whose key has changed. Returns false if there was none.
    #[inline]
    pub(in crate::engine) fn review_next_lock(&mut self) -> bool {
        let Some(DbKey { db, key }) = self.locks.to_review.pop_front() else { return false };
        self.report_loss(db, &key);
        if self.store.db(db).lookup_write(&key).is_none() {
            self.review_vacant(db, &key);
        } else if let Some(waiter) = self.locks.end_turn_of_taken_lock(db, &key) {
            self.refuse_waiter(waiter, None);
        }
        // A hand-over's own changes need no review, so they are reported before this review ends.
        self.report_changes();
        self.locks.end_review(&self.store, db, &key);
        true
    }

    fn review_vacant(&mut self, db: usize, key: &[u8]) {
        match self.locks.assign_vacancy(db, key, self.subscribers(key) > 0) {
            Vacancy::InTurn => {}
            Vacancy::ForQueue => self.fill_vacancy(db, key),
            Vacancy::NewTurn { is_published } => {
                self.real_timers.insert(self.now.real_ms() + TURN_MS, RealTimer::Turn);
                if !is_published {
                    self.announce_vacancy(key);
                }
            }
        }
    }

    fn fill_vacancy(&mut self, db: usize, key: &[u8]) {
        while self.locks.first_waiter(db, key).is_some_and(|first| !self.hand_over(first)) {}
    }

    pub(in crate::engine) fn end_oldest_turn(&mut self) {
        if let Some(DbKey { db, key }) = self.locks.end_oldest_turn() {
            self.fill_vacancy(db, &key);
            if self.subscribers(&key) == 0 {
                self.locks.forget_turns(db, &key);
            }
        }
    }

    /// The last subscriber has left `channel`.
    pub(in crate::engine) fn last_subscriber_left(&mut self, channel: &[u8]) {
        if self.locks.follows_keys() {
            for key in layout::parse_channel(channel).into_iter().flat_map(|channel| channel.locks) {
                if self.subscribers(key) == 0 {
                    (0..DATABASES).for_each(|db| self.locks.forget_turns(db, key));
                }
            }
        }
    }

    /// Expires awaited locks ahead of a backlog of timers, so that nobody can jump their queues.
    #[cold]
    pub(in crate::engine) fn expire_awaited_locks(&mut self) {
        for DbKey { db, key } in self.locks.overdue(self.store.due_ms) {
            self.store.db(*db).lookup_write(key);
        }
        self.propagate_changes();
    }

    /// After a flush, fails the database's waiters and tells its holders.
    pub(in crate::engine) fn abandon_locks(&mut self, db: usize) {
        for DbKey { key, .. } in self.locks.in_database(db) {
            self.report_loss(db, &key);
            while let Some(first) = self.locks.first_waiter(db, &key) {
                self.refuse_waiter(
                    first,
                    Some(Error::new("ERR the wait for the lock ended because of a flush")),
                );
            }
            self.locks.by_key.remove(db, &key);
        }
    }
}

#[cfg(test)]
mod tests {
    use crate::clock::{Moment, Now};
    use crate::engine::{Config, Engine, Peer};
    use crate::resp::Args;

    #[test]
    fn one_tick_hands_over_an_expired_lock_whatever_the_backlog_and_however_its_lease_was_set() {
        let at = |ms: u64| Now { moment: Moment(ms * 1000), frozen: true, ..Now::default() };
        let bob = "LOCK.ACQUIRE door bob LEASE 9000 WAIT FOREVER NOTIFY";
        let cat = "LOCK.ACQUIRE door cat LEASE 500 WAIT FOREVER NOTIFY";
        for (commands, holder) in [
            (&["LOCK.ACQUIRE door ann LEASE 500", bob][..], "bob"),
            (&["LOCK.ACQUIRE door ann LEASE 9000", bob, "PEXPIRE door 500"], "bob"),
            (&["LOCK.ACQUIRE door ann LEASE 500", bob, "LOCK.RENEW 9000 door ann"], "ann"),
            (&["LOCK.ACQUIRE door ann LEASE 500", cat, bob, "LOCK.RELEASE door cat"], "bob"),
            (&["LOCK.ACQUIRE door ann LEASE 9000", cat, bob, "LOCK.RELEASE door ann"], "bob"),
        ] {
            let mut engine = Engine::new(Config::default(), at(1));
            let id = engine.open(Peer::in_process()).unwrap();
            let backlog: Vec<_> = (0..2000).map(|key| format!("SET {key} x PX 100")).collect();
            for command in backlog.iter().map(String::as_str).chain(["HELLO 3"]).chain(commands.to_vec()) {
                engine.execute(id, Args(&command.split(' ').map(str::as_bytes).collect::<Vec<_>>()));
            }
            engine.tick(at(501));
            assert!(engine.store.database(0).entries.len() > 1000, "there was no backlog");
            assert!(engine.holds(0, b"door", holder.as_bytes()), "{commands:?}");
            assert_eq!(engine.locks.expiries.len(), engine.locks.waiting());
        }
    }
}
