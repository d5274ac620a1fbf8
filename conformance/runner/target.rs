//! Runs steps on one server, over as many connections as they name.
//!
//! Nothing here depends on timing. Where a step must wait for the server to block a client or to notice
//! that one has left, a connection of the runner's own polls `CLIENT LIST` until that shows the change.

use std::collections::HashMap;
use std::io::{BufReader, ErrorKind, Write};
use std::net::{SocketAddr, TcpStream};
use std::time::{Duration, Instant};
use std::{mem, thread};

use super::relax::Relaxation;
use super::{Action, Reply, Step};

/// How long to wait for a reply before recording that there was none.
const TIMEOUT: Duration = Duration::from_secs(20);
const POLL_INTERVAL: Duration = Duration::from_micros(200);

/// Sent with `PING` to find the end of what a connection has been sent.
const MARKER: &str = "end of messages";

/// Where a command's entry in the reply to `COMMAND` has its subcommands.
const SUBCOMMANDS_INDEX: usize = 9;

/// What each connection speaks until a step sends `HELLO`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Protocol {
    Resp2,
    Resp3,
}

/// A server under test.
pub struct Target {
    addr: SocketAddr,
    /// The runner's own connection, which no step names.
    control: Connection,
    /// The steps' connections, by name.
    connections: HashMap<String, Connection>,
}

impl Target {
    pub fn connect(addr: SocketAddr) -> Target {
        Target { addr, control: Connection::open(addr, Protocol::Resp2), connections: HashMap::new() }
    }

    /// Sends one command outside any case.
    pub fn call(&mut self, args: &[&str]) -> Reply {
        self.control.call(args)
    }

    /// What each step received, if it reads anything. After a step that timed out, the rest are not sent.
    pub fn run<'a>(
        &mut self,
        steps: impl IntoIterator<Item = &'a Step>,
        protocol: Protocol,
    ) -> Vec<Option<Reply>> {
        self.connections.clear();
        let mut replies = Vec::new();
        for step in steps {
            let timed_out = replies.last() == Some(&Some(Reply::SILENT));
            replies.push(if timed_out { Some(Reply::SILENT) } else { self.step(step, protocol) });
        }
        replies
    }

    /// The name and `COMMAND INFO` entry of each command and subcommand that has a counterpart in Redis.
    pub fn commands(&mut self) -> Vec<(String, Reply)> {
        let table = self.call(&["COMMAND"]);
        let entries = table
            .items()
            .iter()
            .flat_map(|entry| [entry].into_iter().chain(entry.items()[SUBCOMMANDS_INDEX].items()));
        let named = entries.map(|entry| (entry.items()[0].text(), entry.clone()));
        named.filter(|(name, _)| !name.starts_with("lock.") && !name.starts_with("sandbox.")).collect()
    }

    fn step(&mut self, step: &Step, protocol: Protocol) -> Option<Reply> {
        let args: Vec<_> = step.args.iter().map(|arg| self.substitute(arg)).collect();
        let connection = self
            .connections
            .entry(step.connection.clone())
            .or_insert_with(|| Connection::open(self.addr, protocol));
        let reply = match step.action {
            Action::Call => connection.call(&args),
            Action::Read => connection.read(),
            Action::Send => {
                connection.send(&args);
                return None;
            }
            Action::Raw => {
                connection.write(&args.concat());
                return None;
            }
            Action::Block => {
                connection.send(&args);
                let blocked = |flags: String| flags.contains('b');
                wait_until(|| {
                    connection.has_input() || self.control.flags_of(&connection.id).is_some_and(blocked)
                });
                if connection.has_input() { connection.read() } else { Reply::BLOCKED }
            }
            Action::Drain => {
                self.control.call(&["CLIENT", "UNBLOCK", &connection.id]);
                connection.drain()
            }
            Action::Close => {
                let id = self.connections.remove(&step.connection)?.id;
                wait_until(|| self.control.flags_of(&id).is_none());
                return None;
            }
        };
        Some(connection.relax(step, reply))
    }

    /// `$b.id` and `$b.addr` stand for what the server calls connection `b`.
    fn substitute(&self, arg: &[u8]) -> Vec<u8> {
        let variable = str::from_utf8(arg).ok().and_then(|arg| arg.strip_prefix('$')?.split_once('.'));
        match variable {
            Some((name, "id")) => self.connections[name].id.clone().into(),
            Some((name, "addr")) => self.connections[name].stream().local_addr().unwrap().to_string().into(),
            _ => arg.to_vec(),
        }
    }
}

fn wait_until(mut happened: impl FnMut() -> bool) {
    let start = Instant::now();
    while !happened() {
        assert!(
            start.elapsed() < TIMEOUT,
            "the server neither answered nor showed the change in CLIENT LIST"
        );
        thread::sleep(POLL_INTERVAL);
    }
}

struct Connection {
    input: BufReader<TcpStream>,
    /// The connection's `CLIENT ID`.
    id: String,
    /// The relaxation of each command in the open transaction, for its part of `EXEC`'s reply.
    queued: Vec<Option<Relaxation>>,
}

impl Connection {
    fn open(addr: SocketAddr, protocol: Protocol) -> Connection {
        let stream = TcpStream::connect(addr).unwrap();
        stream.set_nodelay(true).unwrap();
        stream.set_read_timeout(Some(TIMEOUT)).unwrap();
        let mut connection =
            Connection { input: BufReader::new(stream), id: String::new(), queued: Vec::new() };
        if protocol == Protocol::Resp3 {
            connection.call(&["HELLO", "3"]);
        }
        connection.id = connection.call(&["CLIENT", "ID"]).text();
        connection
    }

    fn stream(&self) -> &TcpStream {
        self.input.get_ref()
    }

    fn write(&mut self, bytes: &[u8]) {
        // If the server has closed the connection, the next read says so.
        let _ = self.stream().write_all(bytes);
    }

    fn send(&mut self, args: &[impl AsRef<[u8]>]) {
        let mut request = format!("*{}\r\n", args.len()).into_bytes();
        for arg in args.iter().map(AsRef::as_ref) {
            request.extend([format!("${}\r\n", arg.len()).as_bytes(), arg, b"\r\n"].concat());
        }
        self.write(&request);
    }

    fn read(&mut self) -> Reply {
        Reply::read(&mut self.input).unwrap_or_else(|error| match error.kind() {
            ErrorKind::UnexpectedEof | ErrorKind::ConnectionReset => Reply::CLOSED,
            ErrorKind::WouldBlock | ErrorKind::TimedOut => Reply::SILENT,
            _ => panic!("the server sent something that is not RESP: {error}"),
        })
    }

    fn call(&mut self, args: &[impl AsRef<[u8]>]) -> Reply {
        self.send(args);
        self.read()
    }

    fn has_input(&self) -> bool {
        self.stream().set_nonblocking(true).unwrap();
        let arrived = self.stream().peek(&mut [0]).is_ok();
        self.stream().set_nonblocking(false).unwrap();
        arrived || !self.input.buffer().is_empty()
    }

    /// Reads everything that the server has sent so far, as one array.
    fn drain(&mut self) -> Reply {
        self.send(&["PING", MARKER]);
        let mut messages = Vec::new();
        loop {
            match self.read() {
                event @ Reply::Event(_) => return event,
                pong if pong.items().last().unwrap_or(&pong).text() == MARKER => break,
                message => messages.push(message),
            }
        }
        Reply::Aggregate(b'*', messages)
    }

    /// The `CLIENT LIST` flags of another connection, unless it has gone.
    fn flags_of(&mut self, id: &str) -> Option<String> {
        let line = self.call(&["CLIENT", "LIST", "ID", id]).text();
        line.split(' ').find_map(|field| field.strip_prefix("flags=")).map(str::to_owned)
    }

    /// Applies the step's relaxation, which erases what may differ between servers, to its reply. The reply
    /// of `EXEC` gets the relaxations of the queued steps.
    fn relax(&mut self, step: &Step, reply: Reply) -> Reply {
        let relaxed = |relaxation: &Option<Relaxation>, reply| match relaxation {
            Some(relaxation) => relaxation.apply(reply),
            None => reply,
        };
        let is =
            |name: &str| step.args.first().is_some_and(|first| first.eq_ignore_ascii_case(name.as_bytes()));
        match reply {
            Reply::Line(b'+', ref text) if text == b"QUEUED" => self.queued.push(step.relaxation.clone()),
            Reply::Line(b'+', _) if is("MULTI") => self.queued.clear(),
            Reply::Aggregate(kind, items) if is("EXEC") => {
                let mut queued = mem::take(&mut self.queued).into_iter();
                let items = items.into_iter().map(|item| relaxed(&queued.next().flatten(), item));
                return Reply::Aggregate(kind, items.collect());
            }
            _ => {}
        }
        relaxed(&step.relaxation, reply)
    }
}
