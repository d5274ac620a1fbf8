//! `CLIENT PAUSE`, which postpones requests for a time.
//!
//! A pause is measured in real time. On a clock that a test has frozen, a pause would never end, because the
//! command that moves the clock would be postponed too.

use super::commands::{Command, flag};
use super::session::Sessions;
use super::{Session, SessionId};

#[derive(Default)]
pub(super) struct Pause {
    /// When the pause ends, if there is one.
    until_real_ms: Option<u64>,
    /// Whether every command is postponed (`ALL`), and not only those that may write (`WRITE`).
    includes_reads: bool,
    /// The sessions to wake when the pause ends.
    postponed: Vec<SessionId>,
}

impl Pause {
    /// Begins a pause, or combines a new pause with the present one by keeping the later end and the stricter
    /// mode. Returns whether the end has moved.
    pub fn extend(&mut self, until_real_ms: u64, includes_reads: bool) -> bool {
        self.includes_reads |= includes_reads;
        let is_longer = self.until_real_ms < Some(until_real_ms);
        self.until_real_ms = self.until_real_ms.max(Some(until_real_ms));
        is_longer
    }

    /// Whether the session must wait before it runs `command`.
    #[inline]
    pub fn applies_to(&self, session: &Session, command: &Command) -> bool {
        let writes = |command: &Command| command.has(flag::WRITE | flag::MAY_WRITE);
        // `EXEC` counts as a write if its transaction contains a write.
        let runs_queued_write =
            || command.has(flag::RUNS_QUEUED) && session.queued().iter().any(|(queued, _)| writes(queued));
        self.until_real_ms.is_some() && (self.includes_reads || writes(command) || runs_queued_write())
    }

    /// Notes that the session's request is postponed, so that the session is woken when the pause ends.
    pub fn postpone(&mut self, session: &mut Session) {
        if !std::mem::replace(&mut session.paused, true) {
            self.postponed.push(session.id);
        }
    }

    pub fn end_if_over(&mut self, sessions: &mut Sessions, now_real_ms: u64) {
        if self.until_real_ms <= Some(now_real_ms) {
            self.end(sessions);
        }
    }

    pub fn end(&mut self, sessions: &mut Sessions) {
        for id in std::mem::take(self).postponed {
            if let Some(session) = sessions.get_mut(id) {
                session.paused = false;
                session.wake();
            }
        }
    }
}
