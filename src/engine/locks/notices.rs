//! What clients are told about a lock unasked: pushes for `NOTIFY`, and messages on Redisson's channel.

use crate::engine::hooks::Message;
use crate::engine::pubsub::Topic;
use crate::engine::{Engine, SessionId};
use crate::layout;
use crate::resp::Protocol;

impl Engine {
    /// From now on, pushes `lost` to `session` if `owner` loses the lock.
    pub(in crate::engine) fn listen_for_loss(
        &mut self,
        db: usize,
        key: &[u8],
        owner: &[u8],
        session: SessionId,
    ) {
        // The grant's own changes are reported before the listener is set, so that they do not cause a
        // review.
        self.report_changes();
        let earlier = self.locks.set_listener(db, key, owner.into(), session);
        if let Some((earlier, session)) = earlier.filter(|(earlier, _)| **earlier != *owner) {
            self.push_lock_event(session, "lost", key, &earlier, None);
        }
    }

    /// Pushes `lost` to the holder that asked for it, if it no longer holds the lock.
    pub(super) fn report_loss(&mut self, db: usize, key: &[u8]) {
        let Some((owner, session)) = self.locks.take_listener(db, key) else { return };
        if self.holds(db, key, &owner) {
            self.locks.set_listener(db, key, owner, session);
        } else {
            self.push_lock_event(session, "lost", key, &owner, None);
        }
    }

    pub(super) fn push_lock_event(
        &mut self,
        session: SessionId,
        event: &str,
        key: &[u8],
        owner: &[u8],
        token: Option<i64>,
    ) {
        if self.interceptor_drops(Message::Notified { key, to: session }) {
            return;
        }
        // After `RESET` or `HELLO 2`, a push would be taken for a reply.
        let Some(session) = self.sessions.get_mut(session).filter(|it| it.out.protocol == Protocol::Resp3)
        else {
            return;
        };
        session.send(|out| {
            out.push(5)?;
            [b"lock", event.as_bytes(), key, owner].into_iter().try_for_each(|part| out.bulk(part))?;
            match token {
                Some(token) => out.integer(token),
                None => out.null(),
            }
        });
    }

    /// How many clients listen on the lock's channel, as Redisson's waiters do.
    #[inline]
    pub(in crate::engine) fn subscribers(&self, key: &[u8]) -> usize {
        if self.pubsub.is_idle() {
            return 0;
        }
        let channel = layout::lock_channel(key);
        self.pubsub.count(Topic::Channel, &channel) + self.pubsub.count(Topic::Shard, &channel)
    }

    /// Wakes the clients that subscribe to the lock's channel. Redisson subscribes to the shard channel where
    /// it believes that it is on a cluster.
    #[inline]
    pub(super) fn announce_vacancy(&mut self, key: &[u8]) {
        if !self.pubsub.is_idle() {
            let channel = layout::lock_channel(key);
            self.publish(Topic::Channel, &channel, layout::WAKE_ONE);
            self.publish(Topic::Shard, &channel, layout::WAKE_ONE);
        }
    }
}
