//! The engine that the fuzz targets send commands to.

use crate::clock::{Moment, Now};
use crate::engine::store::Incidents;
use crate::engine::{Config, Engine, Execution, Peer, SessionId};
use crate::history;
use crate::resp::{Args, number};

pub const CONNECTIONS: usize = 3;
/// A hold or a wait goes into the history after this long, which one step of the clock can reach.
const LONG_MS: i64 = 100;

/// The peer of a connection over a socket, which can speak either protocol. An in-process one speaks only RESP3.
fn socket() -> Peer {
    Peer { remote: "127.0.0.1:1".into(), local: "127.0.0.1:2".into() }
}

/// An engine with a few connections and a history, on a clock that moves only when told.
pub struct Harness {
    pub engine: Engine,
    pub now: Now,
    sessions: [SessionId; CONNECTIONS],
    /// Whether `CLIENT REPLY` has been sent. Inside a transaction it cuts the reply short, as on Redis.
    may_cut_replies: bool,
}

impl Harness {
    pub fn new() -> Harness {
        let now = Now { moment: Moment(0), real: Moment(0), wall_offset_ms: 1_800_000_000_000, frozen: true };
        let mut engine = Engine::new(Config::default(), now);
        engine.store_mut().incidents = Some(Box::new(Incidents::new(LONG_MS, LONG_MS)));
        engine.add_commands("lock", history::COMMANDS);
        let sessions = [(); CONNECTIONS].map(|()| engine.open(socket()).unwrap());
        Harness { engine, now, sessions, may_cut_replies: false }
    }

    pub fn advance(&mut self, ms: u64) {
        self.now.moment.0 += ms * 1000;
        self.now.real = self.now.moment;
        self.engine.tick(self.now);
    }

    /// Replaces a connection with a new one, unless the server refuses further connections.
    pub fn reconnect(&mut self, connection: usize) {
        if let Ok(session) = self.engine.open(socket()) {
            self.engine.close(std::mem::replace(&mut self.sessions[connection], session));
        }
    }

    /// Runs a command, and returns the connection's output, which must be whole replies. Returns nothing if
    /// the engine postpones the command.
    pub fn call(&mut self, connection: usize, args: &[&[u8]]) -> Vec<u8> {
        let id = self.sessions[connection];
        self.may_cut_replies |= Args(args).is(0, "client") && Args(args).is(1, "reply");
        if self.engine.execute(id, Args(args)) == Execution::Postponed {
            return Vec::new();
        }
        let mut output = Vec::new();
        self.engine.take_output(id, &mut output);
        assert!(self.may_cut_replies || is_whole(&output), "{}", output.escape_ascii());
        output
    }
}

/// Whether `output` is complete RESP: each string and aggregate is as long as its header says, and no line
/// holds a stray CR or LF.
fn is_whole(mut output: &[u8]) -> bool {
    let mut missing_items = 0_usize;
    while let Some(end) = output.iter().position(|byte| b"\r\n".contains(byte)) {
        let Some((&kind, text)) = output[..end].split_first() else { return false };
        let len = number::parse_integer(text).and_then(|len| usize::try_from(len).ok());
        missing_items = missing_items.saturating_sub(1);
        let mut rest = &output[end..];
        match (kind, len) {
            (b'$' | b'=', Some(len)) => rest = rest.get(2 + len..).unwrap_or_default(),
            (b'*' | b'~' | b'>', Some(len)) => missing_items += len,
            (b'%', Some(len)) => missing_items += 2 * len,
            _ if b"+-:,(#_$*".contains(&kind) => {}
            _ => return false,
        }
        let Some(rest) = rest.strip_prefix(b"\r\n") else { return false };
        output = rest;
    }
    output.is_empty() && missing_items == 0
}

#[test]
fn a_broken_reply_is_not_taken_for_whole() {
    assert!(is_whole(b"%1\r\n$2\r\n\r\n\r\n*-1\r\n+OK\r\n"));
    for broken in ["*2\r\n:1\r\n", "$2\r\na\r\n", "-a\nb\r\n", "+OK", "?\r\n"] {
        assert!(!is_whole(broken.as_bytes()), "{broken:?}");
    }
}
