//! How a wait for a native lock begins and ends. A waiter's `id` is its index in the engine's table of
//! waiters.

use super::AcquireOptions;
use super::acquire::reply_granted;
use super::heartbeat::HandOver;
use super::native_queue::Waiter;
use crate::engine::blocking::Wait;
use crate::engine::hooks::Signal;
use crate::engine::per_key::DbKey;
use crate::engine::{Engine, SessionId};
use crate::resp::{Error, Outcome, Reply};

/// What a waiter is told when its wait ends.
enum Answer {
    /// The waiter holds the lock. `token` is the fencing token, if the waiter asked for one.
    Granted {
        token: Option<i64>,
    },
    /// The waiter holds the lock, but with a shortened lease that it must renew before its next heartbeat is
    /// due. A heartbeat is a repeat of the request, by which a waiter shows that it is still running.
    Offered {
        token: Option<i64>,
    },
    Refused,
    Failed(Error),
}

impl Engine {
    /// Queues an acquire that cannot be granted now, or refuses it. `is_free` is true if nobody holds the
    /// lock, but it is reserved for a client that is ahead of this request.
    pub(super) fn queue_or_refuse(
        &mut self,
        key: &[u8],
        owner: &[u8],
        options: AcquireOptions,
        is_free: bool,
        reply: &mut dyn Reply,
    ) -> Outcome {
        let (db, session) = (self.current.db, self.current.session);
        // The two sides are equal if this owner is first in the queue, or if the queue is empty.
        let mut no_native_waiter_is_ahead =
            || self.locks.first_waiter(db, key) == self.locks.find_waiter(db, key, owner);
        // A free lock may be reserved for a client that waits by pub/sub, as Redisson does, and has just been
        // woken. That client may never take the lock, and a refusal would then have been wrong. So even an
        // acquire that asked not to wait is queued until the reservation ends.
        let waits = options.wait_ms > 0 || (is_free && no_native_waiter_is_ahead());
        if !waits || self.current.in_exec_or_script {
            self.cancel_wait(key, owner);
            self.locks.counters.refused += 1;
            return reply.null();
        }
        // A request that is repeated on its connection replaces its own waiter, so it needs no more of the
        // session's memory quota.
        if self.locks.find_waiter(db, key, owner).is_none_or(|id| self.locks.waiters[id].session != session) {
            self.session().check_quota([key, owner].into_iter())?;
        }
        let waiter = Waiter {
            lock: DbKey::new(db, key),
            owner: owner.into(),
            session,
            options,
            arrival: self.locks.arrivals.next(),
            since_ms: self.now.ms(),
            heartbeat_due_ms: self.next_heartbeat_due_ms(options),
            timer: None,
        };
        let (id, replaced) = self.locks.enqueue(&mut self.sessions, &mut self.store, waiter)?;
        // The owner was already waiting on another connection. That older request is refused, because the new
        // request has taken its place in the queue.
        if let Some(replaced) = replaced.filter(|replaced| replaced.session != session) {
            self.answer_waiter(&replaced, Answer::Refused);
        }
        // With the option `NOTIFY`, the connection does not block. It gets a push when the wait ends.
        if options.notify {
            return reply.status(b"QUEUED");
        }
        // The waiter has its own timer, so the blocked session needs no deadline.
        let deadline_ms = None;
        self.block(Wait::Lock(id), deadline_ms);
        Ok(())
    }

    /// Grants a free lock to the first native waiter that can take it. Returns false if no waiter can.
    pub(super) fn grant_to_first_waiter(&mut self, db: usize, key: &[u8]) -> bool {
        while let Some(first) = self.locks.first_waiter(db, key) {
            if self.hand_over(first) {
                return true;
            }
        }
        false
    }

    /// Gives the free lock to a waiter. Returns false if the waiter could not take the lock. The waiter
    /// leaves the queue either way.
    fn hand_over(&mut self, id: usize) -> bool {
        let waiter = self.dequeue(id);
        if self.sessions[waiter.session].has_ended() {
            return false;
        }
        let answer = self.grant_to_waiter(&waiter);
        let has_lock = matches!(answer, Answer::Granted { .. } | Answer::Offered { .. });
        if has_lock {
            self.locks.counters.note_wait(self.now.ms() - waiter.since_ms);
            if waiter.options.notify {
                self.register_for_loss_push(waiter.lock.db, &waiter.lock.key, &waiter.owner, waiter.session);
            }
        }
        self.answer_waiter(&waiter, answer);
        has_lock
    }

    fn grant_to_waiter(&mut self, waiter: &Waiter) -> Answer {
        let decision = self.locks.heartbeat_clock.hand_over_for(waiter, self.now);
        // The store must record the waiter's session as the one that took the lock, not the session whose
        // command is running.
        let running_session_slot = self.store.acquisitions.current_slot.replace(waiter.session.slot);
        let mut grant = |options| self.grant(waiter.lock.db, &waiter.lock.key, &waiter.owner, options);
        let outcome = match decision {
            HandOver::Grant => grant(waiter.options).map(|token| Answer::Granted { token }),
            HandOver::Offer { lease_ms } => {
                grant(AcquireOptions { lease_ms, ..waiter.options }).map(|token| Answer::Offered { token })
            }
            HandOver::Refuse => Ok(Answer::Refused),
        };
        self.store.acquisitions.current_slot = running_session_slot;
        if let Ok(Answer::Offered { .. }) = outcome {
            // A waiter that lets an offer run out has never used the lock, so that expiry is not an incident.
            self.store.db(waiter.lock.db).mark_expiry_as_intended(&waiter.lock.key);
        }
        outcome.unwrap_or_else(Answer::Failed)
    }

    /// Ends a wait without granting the lock. The waiter is sent `error` if there is one, or else a refusal.
    pub(in crate::engine) fn refuse_waiter(&mut self, id: usize, error: Option<Error>) {
        let waiter = self.dequeue(id);
        self.locks.counters.refused += 1;
        self.answer_waiter(&waiter, error.map_or(Answer::Refused, Answer::Failed));
    }

    /// Ends the owner's wait for a lock, if it has one.
    #[inline]
    pub(super) fn cancel_wait(&mut self, key: &[u8], owner: &[u8]) {
        if let Some(id) = self.locks.find_waiter(self.current.db, key, owner) {
            self.refuse_waiter(id, None);
        }
    }

    pub(in crate::engine) fn lock_wait_timer_fired(&mut self, id: usize) {
        self.locks.waiters[id].timer = None;
        self.refuse_waiter(id, None);
    }

    /// Ends all of a session's waits, without sending the session any reply or push.
    pub(in crate::engine) fn leave_lock_queues(&mut self, session: SessionId) {
        for id in std::mem::take(&mut self.sessions[session].lock_waits) {
            self.dequeue(id);
        }
    }

    fn dequeue(&mut self, id: usize) -> Waiter {
        let waiter = self.locks.dequeue(&mut self.sessions, &mut self.store, id);
        self.signal(Signal::Dequeued { lock: &waiter.lock, owner: &waiter.owner });
        if self.is_long_wait(self.now.ms().saturating_sub(waiter.since_ms) as i64) {
            self.record_long_wait(&self.summary_of_waiter(&waiter), self.now.unix_ms());
        }
        waiter
    }

    fn answer_waiter(&mut self, waiter: &Waiter, answer: Answer) {
        if waiter.options.notify {
            let (event, token) = match answer {
                Answer::Granted { token } => ("granted", token),
                Answer::Offered { token } => ("offered", token),
                Answer::Refused | Answer::Failed(_) => ("refused", None),
            };
            self.push_lock_event(waiter.session, event, &waiter.lock.key, &waiter.owner, token);
        } else {
            self.answer(waiter.session, |_, reply| match answer {
                Answer::Granted { token } | Answer::Offered { token } => reply_granted(token, reply),
                Answer::Refused => reply.null(),
                Answer::Failed(error) => Err(error),
            });
        }
    }
}
