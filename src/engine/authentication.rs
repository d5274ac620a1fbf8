//! Closes connections that do not give the password in time, so that they cannot fill the limit on clients.

use super::timers::RealTimer;
use super::{Engine, SessionId};

const AUTHENTICATION_TIMEOUT_MS: u64 = 30_000;

impl Engine {
    /// The timer runs in real time, so a test that freezes or moves the clock does not affect it.
    pub(super) fn start_authentication_timer(&mut self, id: SessionId) {
        self.real_timers
            .insert(self.now.real_ms() + AUTHENTICATION_TIMEOUT_MS, RealTimer::Authentication(id));
    }

    pub(super) fn close_unless_authenticated(&mut self, id: SessionId) {
        if let Some(session) = self.sessions.get_mut(id).filter(|session| !session.has_given_password) {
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
        let [silent, authenticated, reset] = [(); 3].map(|()| engine.open(peer.clone()).unwrap());
        engine.execute(authenticated, Args(&[b"AUTH", b"sesame"]));
        // `RESET` ends the authentication, but this client has shown that it knows the password.
        engine.execute(reset, Args(&[b"AUTH", b"sesame"]));
        engine.execute(reset, Args(&[b"RESET"]));
        let opened_at = now.real;
        for (seconds_since_opened, is_closed) in [(29, false), (31, true)] {
            now.real = opened_at + Duration::from_secs(seconds_since_opened);
            engine.tick(now);
            assert_eq!(engine.status(silent).state == SessionState::Aborted, is_closed);
            assert_eq!(engine.status(authenticated).state, SessionState::Ready);
            assert_eq!(engine.status(reset).state, SessionState::Ready);
        }
    }
}
