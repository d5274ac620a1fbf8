//! Taking, renewing and releasing a native lock.

use super::AcquireOptions;
use crate::engine::Engine;
use crate::engine::store::{Entry, Event, Hash, Value};
use crate::engine::tokens::Tokens;
use crate::model::Class;
use crate::resp::{Outcome, Reply};

/// Whether `owner` is the only field of `hash`. This is never so for a read-write lock, whose hash also has a
/// `mode` field.
#[inline]
fn is_held_by(hash: &Hash, owner: &[u8]) -> bool {
    hash.only_field() == Some(owner)
}

impl Engine {
    /// `LOCK.ACQUIRE`
    #[inline]
    pub(in crate::engine) fn acquire(
        &mut self,
        key: &[u8],
        owner: &[u8],
        options: AcquireOptions,
        reply: &mut dyn Reply,
    ) -> Outcome {
        let db = self.current.db;
        // `None` means that the lock is free, and `Some(false)` that another owner holds it.
        let held_by_owner = self.db().lookup_write_as::<Hash>(key)?.map(|hash| is_held_by(hash, owner));
        let can_wait = !self.current.in_exec_or_script;
        let token = match held_by_owner {
            Some(true) => self.grant_again(key, owner, options)?,
            // A free lock is *reserved* if other waiters are ahead of this request.
            None if !self.locks.is_reserved(db, key, can_wait) => self.grant(db, key, owner, options)?,
            _ => {
                let is_free = held_by_owner.is_none();
                return self.queue_or_refuse(key, owner, options, is_free, reply);
            }
        };
        if options.notify {
            // The client will be sent a RESP3 push message if it loses the lock.
            self.register_for_loss_push(db, key, owner, self.current.session);
        }
        reply_granted(token, reply)
    }

    /// `LOCK.RELEASE`. Returns whether `owner` held the lock.
    #[inline]
    pub(in crate::engine) fn release(&mut self, key: &[u8], owner: &[u8]) -> Outcome<bool> {
        let db = self.current.db;
        self.cancel_wait(key, owner);
        if !self.db().delete_if(key, |hash| is_held_by(hash, owner))? {
            return Ok(false);
        }
        self.locks.note_release(db, key, owner);
        self.publish_release(key);
        Ok(true)
    }

    /// `LOCK.RELEASE ... AFTER`: the holder has finished, and the lock stays taken for `delay_ms` more.
    /// Returns whether `owner` held the lock.
    pub(in crate::engine) fn release_after(
        &mut self,
        key: &[u8],
        owner: &[u8],
        delay_ms: u64,
    ) -> Outcome<bool> {
        self.cancel_wait(key, owner);
        let held = self.db().lookup_write_as::<Hash>(key)?.is_some_and(|hash| is_held_by(hash, owner));
        if held {
            let deadline_ms = self.now.ms() + delay_ms;
            self.db().expire_at(key, Some(deadline_ms));
            // This expiry is expected, so it is not an incident.
            self.db().mark_expiry_as_intended(key);
        }
        Ok(held)
    }

    /// `LOCK.RENEW`, for one lock. It never shortens the lease. Returns whether `owner` holds the lock: a key
    /// of another type counts as a lost lock, not as an error.
    pub(in crate::engine) fn renew(&mut self, key: &[u8], owner: &[u8], lease_ms: u64) -> bool {
        let held = self.holds(self.current.db, key, owner);
        let deadline_ms = self.now.ms() + lease_ms;
        if held && self.db().deadline_ms(key).is_some_and(|old_ms| old_ms < deadline_ms) {
            self.db().expire_at(key, Some(deadline_ms));
        }
        held
    }

    /// The last fencing token issued for a lock.
    pub(in crate::engine) fn last_token(&mut self, db: usize, key: &[u8]) -> Outcome<Option<i64>> {
        Tokens::last(&mut self.store, db, key)
    }

    pub(super) fn holds(&mut self, db: usize, key: &[u8], owner: &[u8]) -> bool {
        matches!(self.store.db(db).lookup_write_as::<Hash>(key), Ok(Some(hash)) if is_held_by(hash, owner))
    }

    /// Gives a free lock to `owner`, and returns its fencing token if `options` asks for one. The token is
    /// issued first, so that a failure changes nothing.
    #[inline]
    pub(super) fn grant(
        &mut self,
        db: usize,
        key: &[u8],
        owner: &[u8],
        options: AcquireOptions,
    ) -> Outcome<Option<i64>> {
        let token = options.fenced.then(|| self.tokens.issue(&mut self.store, db, key)).transpose()?;
        let reentry_count = b"1";
        let mut entry = Entry::new(Value::Hash(Hash::of_one(owner, reentry_count))).with_class(Class::Lock);
        entry.set_fenced(options.fenced);
        self.store.db(db).put(key, entry, Some(self.now.ms() + options.lease_ms), Event::HSet);
        self.store.db(db).note_change(key, Event::Expire);
        Ok(token)
    }

    /// Renews the lease of a holder that acquires again, and returns its token. If the holder already has a
    /// token, that is still the lock's last token, since nobody else is issued one while the lock is held.
    fn grant_again(&mut self, key: &[u8], owner: &[u8], options: AcquireOptions) -> Outcome<Option<i64>> {
        let db = self.current.db;
        let token = if options.fenced {
            // If this holder has no token, the last token belongs to an earlier holder, so a new one is
            // issued.
            let has_token = self.db().lookup_write(key).is_some_and(Entry::is_fenced);
            let token = match self.last_token(db, key)? {
                Some(own_token) if has_token => own_token,
                _ => self.tokens.issue(&mut self.store, db, key)?,
            };
            // This comes last, so that a holder whose token could not be issued still has none.
            self.db().mark_as_fenced(key);
            Some(token)
        } else {
            None
        };
        self.renew(key, owner, options.lease_ms);
        Ok(token)
    }
}

pub(super) fn reply_granted(token: Option<i64>, reply: &mut dyn Reply) -> Outcome {
    match token {
        Some(token) => reply.integer(token),
        None => reply.ok(),
    }
}
