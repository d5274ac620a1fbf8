//! The engine's methods for extensions: the [hooks](super::hooks) and extra commands that other modules add.
//! The main user is the sandbox, a server for tests that can inject faults.

use super::blocking::Wait;
use super::commands::Command;
use super::pubsub::Topic;
use super::{DbKey, Engine, Mode, Session, SessionId};
use crate::clock::Now;
use crate::resp::{Args, Outcome, Reply};

const NO_ACL_CATEGORY: &str = "";

impl Engine {
    /// Adds commands, which `COMMAND` lists under the ACL category `category`.
    pub fn add_commands(&mut self, category: &'static str, commands: &'static [Command]) {
        self.commands.add(category, commands);
    }

    /// Makes `INFO` and `HELLO` report a cluster, and adds `commands`, which replace any of the same names.
    pub fn emulate_cluster(&mut self, commands: &'static [Command]) {
        if std::mem::replace(&mut self.mode, Mode::Cluster) != Mode::Cluster {
            self.commands.add(NO_ACL_CATEGORY, commands);
        }
    }

    /// Makes `INFO` and `HELLO` report a sentinel, and adds `commands`, which replace any of the same names.
    pub fn emulate_sentinel(&mut self, commands: &'static [Command]) {
        self.mode = Mode::Sentinel;
        self.commands.add(NO_ACL_CATEGORY, commands);
    }

    /// Publishes a message that comes from the server itself, and not from a client.
    pub fn publish_from_server(&mut self, channel: &str, message: &str) {
        self.publish(Topic::Channel, channel.as_bytes(), message.as_bytes());
    }

    /// The command or subcommand that a request's first arguments name.
    pub fn find_command(&self, args: Args) -> Option<&'static Command> {
        self.commands.get(args)
    }

    pub fn live_sessions(&self) -> impl Iterator<Item = &Session> {
        self.sessions.iter()
    }

    /// The session, unless it has been closed.
    pub fn live_session(&self, id: SessionId) -> Option<&Session> {
        self.sessions.get(id)
    }

    /// Whether `owner` is waiting for the lock with `LOCK.ACQUIRE`.
    pub fn is_queued(&self, lock: &DbKey, owner: &[u8]) -> bool {
        self.locks.is_queued(lock, owner)
    }

    /// The session whose command is running.
    pub fn current_session(&self) -> SessionId {
        self.current.session
    }

    /// The database that the running command has selected.
    pub fn selected_db(&self) -> usize {
        self.current.db
    }

    pub fn is_in_script(&self) -> bool {
        self.current.script.is_some()
    }

    /// Updates the engine's time after a command has changed the clock. Timers fire only at the next tick.
    pub fn set_time(&mut self, now: Now) {
        self.now = now;
    }

    /// Closes a connection and discards its unsent output.
    pub fn abort(&mut self, id: SessionId) {
        self.end_session(id);
        self.sessions[id].abort();
    }

    /// Whether the [interceptor](super::hooks::Interceptor) has delayed the session's next request.
    pub fn is_delayed(&self, id: SessionId) -> bool {
        self.sessions[id].blocked.as_ref().is_some_and(|blocked| blocked.is_delay())
    }

    /// Ends any `CLIENT PAUSE`.
    pub fn end_pause(&mut self) {
        self.pause.end(&mut self.sessions);
    }

    /// Tells every client that uses `CLIENT TRACKING` to drop its whole cache, as after a flush.
    pub fn invalidate_everything(&mut self) {
        self.tracking.invalidate_everything(&mut self.sessions);
    }

    /// Whether `EVALSHA` would find this script.
    pub fn has_script(&self, digest: &[u8]) -> bool {
        self.scripts.as_ref().is_some_and(|scripts| scripts.find(digest).is_some())
    }

    pub fn forget_scripts(&mut self) {
        self.scripts = None;
    }

    /// Changes the `run_id` in `INFO`, so that clients conclude that the server has restarted.
    pub fn change_run_id(&mut self) {
        self.run_id = super::new_run_id();
    }

    /// Blocks the running command's session until [`send_deferred`](Self::send_deferred).
    pub fn defer_reply(&mut self) -> DeferredReply {
        let deferred = DeferredReply { session: self.current.session, number: self.counters.commands };
        let no_deadline = None;
        self.block(Wait::DeferredReply(deferred.number), no_deadline);
        deferred
    }

    /// Whether the session is still waiting for this deferred reply.
    pub fn awaits_deferred(&self, DeferredReply { session, number }: DeferredReply) -> bool {
        let blocked = self.sessions.get(session).and_then(|session| session.blocked.as_ref());
        blocked
            .is_some_and(|blocked| matches!(blocked.wait, Wait::DeferredReply(awaited) if awaited == number))
    }

    /// Writes the reply and unblocks the session. Does nothing if the session no longer waits for this reply.
    pub fn send_deferred(&mut self, deferred: DeferredReply, write: impl FnOnce(&mut dyn Reply) -> Outcome) {
        if self.awaits_deferred(deferred) {
            self.answer(deferred.session, |_, reply| write(reply));
        }
    }
}

/// A handle for sending a command's reply later, from outside the command. The session is blocked until then.
#[derive(Clone, Copy, Debug)]
pub(crate) struct DeferredReply {
    session: SessionId,
    /// Distinguishes this reply from a later one of the same session.
    number: u64,
}
