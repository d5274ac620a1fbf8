//! `MONITOR`: sends a line about each command to the sessions that have asked for it.

use super::commands::{Command, flag};
use super::session::Sessions;
use super::{Session, SessionId};
use crate::resp::Args;

/// The sessions that have sent `MONITOR`.
#[derive(Default)]
pub(super) struct Monitors(Vec<SessionId>);

impl Monitors {
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Makes the session a monitor. Returns false if it already was a monitor.
    pub fn add(&mut self, session: &mut Session) -> bool {
        let is_new = !std::mem::replace(&mut session.monitor, true);
        self.0.extend(is_new.then_some(session.id));
        is_new
    }

    pub fn remove(&mut self, session: &mut Session) {
        if std::mem::take(&mut session.monitor) {
            self.0.retain(|&monitor| monitor != session.id);
        }
    }

    /// Sends each monitor a line: `heading`, which gives the time, database and client, and then the
    /// command's arguments. Administrative commands are not shown.
    pub fn show(&self, sessions: &mut Sessions, heading: String, command: &Command, args: Args) {
        if command.has(flag::ADMIN) {
            return;
        }
        let mut line = heading;
        for (index, argument) in args.iter().enumerate() {
            line.push_str(" \"");
            escape(if (command.is_secret)(args, index) { b"(redacted)" } else { argument }, &mut line);
            line.push('"');
        }
        for &monitor in &self.0 {
            sessions[monitor].send(|out| out.status(line.as_bytes()));
        }
    }
}

/// Appends `bytes` to `line`, escaped as Redis escapes them.
fn escape(bytes: &[u8], line: &mut String) {
    for &byte in bytes {
        match byte {
            b'\x07' => line.push_str("\\a"),
            b'\x08' => line.push_str("\\b"),
            // `escape_ascii` would put a backslash before a single quote.
            b'\'' => line.push('\''),
            _ => line.extend(byte.escape_ascii().map(char::from)),
        }
    }
}
