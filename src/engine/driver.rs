//! The engine's interface for a *driver*: the code that connects it to clients. There are drivers for
//! sockets, in-process connections and the simulation, and all use only this interface.
//!
//! A driver [opens](Engine::open) a session for each connection, and then repeats these steps:
//!
//! 1. Give the engine the time with [`tick`](Engine::tick).
//! 2. [Execute](Engine::execute) the requests that have arrived.
//! 3. [Take the output](Engine::take_output).
//! 4. [Commit](Engine::commit) the changes to the journal.
//! 5. Send the output, but only after the journal has stored the changes.
//!
//! When the connection ends, the driver [closes](Engine::close) the session.
//!
//! *Hooks* let other modules, such as the sandbox, observe the engine and inject faults. A [`Signal`] tells
//! the hooks what has happened.

use std::task::Waker;

use super::hooks::Signal;

use super::{Engine, Peer, SessionId, SessionState};
use crate::log_limit::warn_limited;
use crate::resp::{Args, Error, Outcome, Reply};

/// Once this many bytes of changes wait for the journal, they are committed before the next request, without
/// waiting for the driver.
const MAX_UNCOMMITTED_BYTES: usize = 1 << 20;

/// Whether a request has run, and whether it may have taken long.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Execution {
    /// The request ran so quickly that the driver need not read the clock again.
    Fast,
    /// The request ran and may have been slow, so the driver should read the clock again.
    Slow,
    /// The request has not run. The driver must submit it again when the session is woken.
    Postponed,
}

/// What a driver needs to know of a session.
#[derive(Clone, Copy, Debug)]
pub(crate) struct SessionStatus {
    pub state: SessionState,
    pub is_authenticated: bool,
    /// How much output the driver has yet to take.
    pub output_bytes: usize,
}

/// Whether the engine is running, or why it is not.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Phase {
    Running,
    /// A test server is simulating the downtime of a restart, which began at `since_ms`. No timer fires.
    Suspended {
        since_ms: u64,
    },
    /// The engine has panicked, so its state cannot be trusted. Nothing runs any more.
    Halted,
}

impl Engine {
    /// Opens a session for a new connection. Fails if the server has stopped or has too many clients.
    pub fn open(&mut self, peer: Peer) -> Outcome<SessionId> {
        if self.phase == Phase::Halted || !self.hooks.accepts_connections() {
            return Err(Error::new("ERR the server has stopped"));
        } else if self.sessions.len() >= self.config.max_clients {
            return Err(self.reject_connection());
        }
        self.counters.connections += 1;
        let authenticated = self.config.trusts(&peer);
        let id = self.sessions.open(peer, authenticated, self.now.ms());
        // The identity (address, name and label) is shown beside the locks that the session takes.
        let new_label = None;
        self.update_identity(id, new_label);
        if !authenticated {
            self.start_authentication_timer(id);
        }
        Ok(id)
    }

    /// Counts a connection that is refused because of the limit on clients, and returns the error reply.
    pub fn reject_connection(&mut self) -> Error {
        warn_limited!("refusing connections: {} clients are the most that it takes", self.sessions.len());
        self.counters.rejected_connections += 1;
        Error::new("ERR max number of clients reached")
    }

    /// Runs one request, if the session is ready for it. `args` must not be empty.
    #[inline]
    pub fn execute(&mut self, id: SessionId, args: Args) -> Execution {
        if self.sessions[id].state() != SessionState::Ready {
            return Execution::Postponed;
        } else if self.store.uncommitted_bytes() > MAX_UNCOMMITTED_BYTES {
            self.commit();
        }
        if self.hooks.are_installed() { self.execute_with_hooks(id, args) } else { self.dispatch(id, args) }
    }

    /// Answers malformed input with an error, and ends the session.
    pub fn reject_input(&mut self, id: SessionId, error: &Error) {
        let _ignored_if_buffer_is_full = self.sessions[id].out.error(error.text());
        self.end_session(id);
    }

    #[inline]
    pub fn status(&self, id: SessionId) -> SessionStatus {
        let session = &self.sessions[id];
        SessionStatus {
            state: session.state(),
            is_authenticated: session.authenticated,
            output_bytes: session.out.bytes.len(),
        }
    }

    /// Swaps the session's output with `buffer`, so that the session reuses the buffer's allocation. Takes
    /// nothing if `buffer` is not empty or the session was aborted.
    #[inline]
    pub fn take_output(&mut self, id: SessionId, buffer: &mut Vec<u8>) {
        let session = &mut self.sessions[id];
        if buffer.is_empty() && session.state() != SessionState::Aborted {
            std::mem::swap(buffer, &mut session.out.bytes);
        }
        session.check_budget();
    }

    /// Sets the size of the driver's own buffers for the session, which counts against the clients' memory
    /// budget.
    pub fn set_buffered_bytes(&mut self, id: SessionId, bytes: usize) {
        self.sessions[id].buffered_bytes = bytes;
        self.sessions[id].check_budget();
    }

    /// Registers `waker`, to be woken when the session next has output, is unblocked or must be closed.
    #[inline]
    pub fn wake_on_change(&mut self, id: SessionId, waker: &Waker) {
        self.sessions[id].waker.get_or_insert_with(|| waker.clone());
    }

    /// Hands the changes so far to the journal, if there is one. Call this only between commands.
    #[inline]
    pub fn commit(&mut self) {
        self.store.commit(self.now);
    }

    /// Ends a session. The session runs and receives nothing more, and the driver closes the connection once
    /// the output is sent.
    pub fn end_session(&mut self, id: SessionId) {
        if self.phase != Phase::Halted {
            self.unregister_session(id);
            self.sessions[id].close();
            self.signal(Signal::Closed(id));
        }
    }

    /// Removes a session whose connection has gone. Unlike [`end_session`](Self::end_session), this also
    /// discards its unsent output and makes `id` invalid.
    pub fn close(&mut self, id: SessionId) {
        if self.phase != Phase::Halted {
            self.end_session(id);
            self.sessions.remove(id);
            // A later session may reuse the slot, so the slot's identity is cleared. Locks that this session
            // still holds keep the old identity.
            self.store.acquisitions.set_identity(id.slot, None);
            // Ending the session may have let waiting clients proceed, so serve them now.
            self.propagate_changes();
        }
    }

    /// Begins a graceful shutdown, and wakes every driver so that it checks
    /// [`is_draining`](Self::is_draining).
    pub fn drain(&mut self) {
        self.is_draining = true;
        self.end_pause();
        self.sessions.iter_all().for_each(|session| session.wake());
    }

    /// Whether sessions are to end once they have run the requests that have arrived.
    pub fn is_draining(&self) -> bool {
        self.is_draining
    }

    /// Whether a client has sent `SHUTDOWN`.
    #[inline]
    pub fn is_shutdown_requested(&self) -> bool {
        self.is_shutdown_requested
    }

    /// After a panic, aborts every session without relying on any other part of the engine's state.
    pub fn halt(&mut self) {
        self.phase = Phase::Halted;
        self.sessions.iter_all().for_each(|session| session.abort());
    }

    /// Replaces the passwords. Sessions that have already authenticated stay authenticated.
    pub fn set_passwords(&mut self, passwords: Vec<Vec<u8>>) {
        self.config.passwords = passwords;
    }
}
