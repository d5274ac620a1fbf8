//! The *review* of a lock, which follows each request or timer that changes its key: a holder that has lost
//! the lock is notified, and a free lock is handed to its next waiter.
//!
//! A *native waiter* is a client that waits in `LOCK.ACQUIRE`.

use crate::engine::Engine;
use crate::engine::per_key::DbKey;
use crate::resp::Error;

impl Engine {
    /// Reviews the next lock whose key has changed. Returns false if no lock needs a review.
    #[inline]
    pub(in crate::engine) fn review_next_lock(&mut self) -> bool {
        let Some(lock) = self.locks.to_review.pop_front() else { return false };
        self.review_lock(lock);
        true
    }

    #[inline(never)]
    fn review_lock(&mut self, DbKey { db, key }: DbKey) {
        self.report_loss(db, &key);
        match self.store.db(db).lookup_write(&key) {
            None => self.review_free_lock(db, &key),
            Some(_) => self.review_taken_lock(db, &key),
        }
        // Granting the lock changes its key, and reporting a change schedules a review unless `awaits_review`
        // is set. So the change is reported now, before that flag is cleared, to avoid a second review.
        self.report_changes();
        // Redisson announces releases of the lock on a pub/sub channel. Record in that channel's state
        // whether the lock is held now. `was_broadcast` says that the current request published a release to
        // all subscribers, so it must not carry over to the next request.
        if let Some(channel) = self.locks.channels.of_lock(&key) {
            channel.update_held(&self.store, db, &key);
            channel.was_broadcast = false;
        }
        self.locks.update(&self.store, db, &key, |lock| lock.awaits_review = false);
    }

    /// Expires the overdue locks that have native waiters. This is called when more timers are due than one
    /// tick can fire. If such a lock were left until its timer fired, a request could find it expired in the
    /// meantime, and take it before its waiters.
    #[cold]
    pub(in crate::engine) fn expire_awaited_locks(&mut self) {
        for DbKey { db, key } in self.locks.with_expired_leases(self.store.due_ms) {
            // Looking up an overdue key deletes it.
            self.store.db(*db).lookup_write(key);
        }
        self.propagate_changes();
    }

    /// After a flush or `SWAPDB`, sends an error to the database's native waiters, and tells its holders that
    /// they have lost their locks.
    pub(in crate::engine) fn abandon_locks(&mut self, db: usize) {
        for DbKey { key, .. } in self.locks.in_database(db) {
            self.report_loss(db, &key);
            while let Some(first) = self.locks.first_waiter(db, &key) {
                self.refuse_waiter(
                    first,
                    Some(Error::new("ERR the wait for the lock ended because of a flush")),
                );
            }
            // A *vacancy* is a short time for which a lock is left free for a waiting client to take.
            self.end_vacancy(db, &key);
            self.locks.by_key.remove(db, &key);
        }
        self.locks.channels.update_database(&self.store, db);
    }
}

#[cfg(test)]
mod tests {
    use crate::clock::{Moment, Now};
    use crate::engine::{Config, Engine, Peer};
    use crate::resp::Args;

    #[test]
    fn one_tick_hands_over_an_expired_lock_despite_a_backlog_of_timers() {
        let at = |ms: u64| Now { moment: Moment(ms * 1000), frozen: true, ..Now::default() };
        let bob_waits = "LOCK.ACQUIRE door bob LEASE 9000 WAIT FOREVER NOTIFY";
        let cat_waits = "LOCK.ACQUIRE door cat LEASE 500 WAIT FOREVER NOTIFY";
        // Each case has its commands, and the owner who must hold the lock 500 ms later.
        for (commands, holder) in [
            (&["LOCK.ACQUIRE door ann LEASE 500", bob_waits][..], "bob"),
            (&["LOCK.ACQUIRE door ann LEASE 9000", bob_waits, "PEXPIRE door 500"], "bob"),
            (&["LOCK.ACQUIRE door ann LEASE 500", bob_waits, "LOCK.RENEW 9000 door ann"], "ann"),
            (&["LOCK.ACQUIRE door ann LEASE 500", cat_waits, bob_waits, "LOCK.RELEASE door cat"], "bob"),
            (&["LOCK.ACQUIRE door ann LEASE 9000", cat_waits, bob_waits, "LOCK.RELEASE door ann"], "bob"),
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
            // `expiries` lists each lock that has native waiters, and at most one waiter is left.
            assert_eq!(engine.locks.expiries.len(), engine.locks.waiter_count());
        }
    }
}
