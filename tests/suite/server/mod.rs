//! Tests of the server that cannot be made by comparing its replies with those recorded from Redis.

mod clock;
mod data;
mod embedding;
mod locks;
mod sockets;
pub mod subscribers;

use std::time::Duration;

use leasehold::{Connection, Frame, PendingReply, Server};

/// Longer than any event should take, even on a loaded machine.
const PATIENCE: Duration = Duration::from_secs(30);

fn frozen() -> Server {
    Server::builder().manual_clock().start().unwrap()
}

fn ms(count: u64) -> Duration {
    Duration::from_millis(count)
}

/// A reply on one line: `OK`, `7`, `null`, `[a b]`, `{key value}` or an error's text.
fn show(frame: &Frame) -> String {
    let join = |frames: Vec<&Frame>| frames.into_iter().map(show).collect::<Vec<_>>().join(" ");
    match frame {
        Frame::Null => "null".into(),
        Frame::Number { data, .. } => data.to_string(),
        Frame::SimpleError { data, .. } => data.to_string(),
        Frame::SimpleString { data, .. }
        | Frame::BlobString { data, .. }
        | Frame::VerbatimString { data, .. } => String::from_utf8_lossy(data).into(),
        Frame::Array { data, .. } => format!("[{}]", join(data.iter().collect())),
        Frame::Map { data, .. } => format!("{{{}}}", join(data.iter().flat_map(<[_; 2]>::from).collect())),
        other => format!("{other:?}"),
    }
}

/// An in-process connection that takes commands as words.
pub struct Talk(Connection);

impl Talk {
    pub fn to(server: &Server) -> Talk {
        Talk(server.connection())
    }

    pub fn begin(&self, command: &str) -> PendingReply {
        self.0.send(command.split(' '))
    }

    pub fn ask(&self, command: &str) -> String {
        answer(self.begin(command))
    }

    #[track_caller]
    pub fn expect(&self, command: &str, reply: &str) -> &Talk {
        assert_eq!(self.ask(command), reply, "{command}");
        self
    }

    /// Every push so far. The `PING` ensures that they have arrived, because its reply comes after them.
    fn pushes(&self) -> Vec<String> {
        self.expect("PING", "PONG");
        let pushes = std::iter::from_fn(|| self.0.next_push(Duration::ZERO));
        pushes.map(|parts| parts.iter().map(show).collect::<Vec<_>>().join(" ")).collect()
    }
}

pub fn answer(pending: PendingReply) -> String {
    show(&pending.wait())
}
