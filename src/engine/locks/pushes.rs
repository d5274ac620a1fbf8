//! Sends the RESP3 pushes that a client asks for with the `NOTIFY` option. They tell the client how its wait
//! has ended, or that it has lost a lock.

use crate::engine::hooks::Message;
use crate::engine::{Engine, SessionId};
use crate::resp::Protocol;

impl Engine {
    /// From now on, pushes `lost` to `session` if `owner` loses the lock.
    pub(in crate::engine) fn register_for_loss_push(
        &mut self,
        db: usize,
        key: &[u8],
        owner: &[u8],
        session: SessionId,
    ) {
        // Once a holder is registered, each change to the key makes the engine check the lock. The changes
        // that granted the lock need no such check, so they are processed first.
        self.report_changes();
        let previous_holder =
            self.locks.by_key.get_or_default(db, key).holder_to_notify.replace((owner.into(), session));
        // If a different owner was registered, it has lost the lock and has not been told yet.
        if let Some((old_owner, old_session)) = previous_holder.filter(|(name, _)| **name != *owner) {
            self.push_lock_event(old_session, "lost", key, &old_owner, None);
        }
    }

    /// Pushes `lost` to a holder that used `NOTIFY`, if that holder no longer has the lock.
    pub(super) fn report_loss(&mut self, db: usize, key: &[u8]) {
        let lock = self.locks.by_key.get_mut(db, key);
        let Some((owner, session)) = lock.and_then(|lock| lock.holder_to_notify.take()) else { return };
        if self.holds(db, key, &owner) {
            self.locks.by_key.get_or_default(db, key).holder_to_notify = Some((owner, session));
        } else {
            self.push_lock_event(session, "lost", key, &owner, None);
        }
    }

    /// Sends the push `lock <event> <key> <owner> <fencing token or null>`.
    pub(super) fn push_lock_event(
        &mut self,
        session: SessionId,
        event: &str,
        key: &[u8],
        owner: &[u8],
        token: Option<i64>,
    ) {
        // In a sandbox, an injected fault may drop the push.
        if self.interceptor_drops(Message::Notified { key, to: session }) {
            return;
        }
        // `RESET` or `HELLO 2` may have switched the client to RESP2, where a push looks like a reply.
        let Some(session) = self.sessions.get_mut(session).filter(|it| it.out.protocol == Protocol::Resp3)
        else {
            return;
        };
        session.send(|out| {
            let element_count = 5;
            out.push(element_count)?;
            [b"lock", event.as_bytes(), key, owner].into_iter().try_for_each(|part| out.bulk(part))?;
            match token {
                Some(token) => out.integer(token),
                None => out.null(),
            }
        });
    }
}
