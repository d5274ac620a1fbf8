//! What one session may have the server remember for it, outside the keyspace.

use super::{Engine, Session, SessionId};
use crate::resp::{Error, Outcome};

/// The limit on one session's subscriptions, watched keys and waits together.
const MAX_KEPT_BYTES: usize = 256 << 20;
/// About what the tables spend on each subscription, watched key or wait, besides two copies of its name.
const ITEM_BYTES: usize = 192;

/// How long a connection may stay without giving the password.
pub(super) const AUTHENTICATION_MS: u64 = 30_000;

/// How many bytes remembering `name` counts against the quota.
#[inline]
pub(super) fn cost(name: &[u8]) -> usize {
    ITEM_BYTES + 2 * name.len()
}

impl Session {
    /// Fails unless the session's quota has room for all of `names`.
    pub(super) fn check_quota<'a>(&self, names: impl Iterator<Item = &'a [u8]>) -> Outcome {
        if self.quota_bytes + names.map(cost).sum::<usize>() > MAX_KEPT_BYTES {
            return Err(Error::new(
                "ERR this connection's subscriptions, watched keys and waits are at the limit of 256 MiB",
            ));
        }
        Ok(())
    }
}

impl Engine {
    /// Clients that lack the password must not be able to use up all the connections.
    pub(super) fn close_unless_authenticated(&mut self, id: SessionId) {
        if let Some(session) = self.sessions.get_mut(id).filter(|session| !session.authenticated) {
            session.abort();
        }
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::super::{Config, Engine, Peer, SessionState};
    use crate::clock::Clock;
    use crate::resp::Args;

    #[test]
    fn a_connection_has_thirty_seconds_to_give_the_password() {
        let mut now = Clock::new().read();
        let mut engine = Engine::new(Config { passwords: vec!["sesame".into()], ..Config::default() }, now);
        let peer = Peer { remote: "127.0.0.1:1".into(), local: "127.0.0.1:2".into() };
        let [silent, authenticated] = [(); 2].map(|()| engine.open(peer.clone()).unwrap());
        engine.execute(authenticated, Args(&[b"AUTH", b"sesame"]));
        for (seconds, is_closed) in [(29, false), (2, true)] {
            now.real = now.real + Duration::from_secs(seconds);
            engine.tick(now);
            assert_eq!(engine.status(silent).state == SessionState::Aborted, is_closed);
            assert_eq!(engine.status(authenticated).state, SessionState::Ready);
        }
    }
}
