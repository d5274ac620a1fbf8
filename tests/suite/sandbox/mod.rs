//! The sandbox, through its `SANDBOX.*` commands and through the methods of [`Sandbox`].

mod clock;
mod cluster;
mod explorer;
mod faults;
mod findings;
mod guide;
mod history;
mod outages;
mod sentinels;
mod stories;
mod waiters;

use std::io::{BufRead, BufReader, Write};
use std::net::TcpStream;
use std::time::Duration;

use leasehold::{Connection, Frame, PendingReply, Sandbox, Server};

const MILLISECOND: Duration = Duration::from_millis(1);
const SECOND: Duration = Duration::from_secs(1);
/// Longer than anything that a test expects to happen.
const LONG: Duration = Duration::from_secs(60);

/// What a [`Peer`] reads once its connection has been closed.
const CLOSED: &str = "-ERR the connection is closed";

fn frozen() -> Sandbox {
    Server::builder().manual_clock().start_sandbox().unwrap()
}

/// A connection that takes commands as `redis-cli` does, and flattens replies into words.
enum Peer {
    Socket(BufReader<TcpStream>),
    InProcess(Connection, Vec<PendingReply>),
}

/// The two ways to connect, for tests that must pass with both.
const ROUTES: [fn(&Server) -> Peer; 2] = [Peer::socket, Peer::in_process];

impl Peer {
    fn socket(server: &Server) -> Peer {
        let stream = TcpStream::connect(server.addr()).unwrap();
        stream.set_read_timeout(Some(LONG)).unwrap();
        let mut peer = Peer::Socket(BufReader::new(stream));
        peer.call("PING");
        peer
    }

    fn in_process(server: &Server) -> Peer {
        Peer::InProcess(server.connection(), Vec::new())
    }

    fn named(server: &Server, name: &str) -> Peer {
        let mut peer = Peer::in_process(server);
        peer.expect(&format!("CLIENT SETNAME {name}"), "OK");
        peer
    }

    /// Sends a command without waiting for its reply. Text in single quotes is one argument.
    fn send(&mut self, command: &str) {
        match self {
            // A failure shows in the reply.
            Peer::Socket(stream) => drop(stream.get_mut().write_all(format!("{command}\r\n").as_bytes())),
            Peer::InProcess(connection, pending) => {
                let parts = command.split('\'').enumerate();
                let words = parts.flat_map(|(at, part)| match at % 2 {
                    0 => part.split_whitespace().collect(),
                    _ => vec![part],
                });
                pending.push(connection.send(words));
            }
        }
    }

    fn read(&mut self) -> String {
        match self {
            Peer::Socket(stream) => read_resp2(stream),
            Peer::InProcess(_, pending) => flatten(&pending.remove(0).wait()),
        }
    }

    fn call(&mut self, command: &str) -> String {
        self.send(command);
        self.read()
    }

    #[track_caller]
    fn expect(&mut self, command: &str, reply: &str) {
        assert_eq!(self.call(command), reply, "the reply to `{command}`");
    }
}

fn read_resp2(stream: &mut BufReader<TcpStream>) -> String {
    let mut line = String::new();
    match stream.read_line(&mut line) {
        Ok(1..) => {}
        Err(error) if error.kind() == std::io::ErrorKind::WouldBlock => panic!("no reply came"),
        _ => return CLOSED.into(),
    }
    match line.trim_end().split_at(1) {
        ("$" | "*", "-1") => "nil".into(),
        ("$", len) => {
            let mut bulk = vec![0; len.parse::<usize>().unwrap() + 2];
            std::io::Read::read_exact(stream, &mut bulk).unwrap();
            String::from_utf8_lossy(&bulk[..bulk.len() - 2]).into()
        }
        ("*", len) => list((0..len.parse().unwrap()).map(|_| read_resp2(stream))),
        ("-", text) => format!("-{text}"),
        (_, text) => text.into(),
    }
}

fn flatten(frame: &Frame) -> String {
    match frame {
        Frame::Null => "nil".into(),
        Frame::SimpleError { data, .. } => format!("-{}", &**data),
        Frame::Number { data, .. } => data.to_string(),
        Frame::SimpleString { data, .. }
        | Frame::BlobString { data, .. }
        | Frame::VerbatimString { data, .. } => String::from_utf8_lossy(data).into(),
        Frame::Array { data, .. } => list(data.iter().map(flatten)),
        Frame::Map { data, .. } => list(data.iter().flat_map(|(name, value)| [name, value]).map(flatten)),
        other => panic!("no test expects {other:?}"),
    }
}

fn list(items: impl Iterator<Item = String>) -> String {
    format!("[{}]", items.collect::<Vec<_>>().join(" "))
}

/// An owner as Redisson spells it: one of its threads in one of several processes.
fn redisson(process: u8, thread: u8) -> String {
    format!("0000000{process}-aaaa-4bbb-8ccc-dddddddddddd:{thread}")
}

/// The commands of a client whose locks are laid out as Redisson's. The scripts are not Redisson's.
mod java {
    pub const SUBSCRIBE: &str = "SUBSCRIBE redisson_lock__channel:{job}";
    pub const UNSUBSCRIBE: &str = "UNSUBSCRIBE redisson_lock__channel:{job}";

    /// The command replies nil if it takes the lock, and otherwise the lock's TTL.
    pub fn lock(owner: &str) -> String {
        let script = r#"local key, owner = KEYS[1], ARGV[1]
            if redis.call("exists", key) > redis.call("hexists", key, owner) then return redis.call("pttl", key) end
            redis.call("hincrby", key, owner, 1)
            redis.call("pexpire", key, 30000)"#;
        format!("EVAL '{}' 1 job {owner}", script.replace('\n', " "))
    }

    /// The command replies how many more times the owner must unlock, or nil if it does not hold the lock.
    pub fn unlock(owner: &str) -> String {
        let script = r#"if not redis.call("hget", KEYS[1], ARGV[1]) then return end
            local left = redis.call("hincrby", KEYS[1], ARGV[1], -1)
            if left == 0 then redis.call("del", KEYS[1]) redis.call("publish", ARGV[2], 0) end
            return left"#;
        format!("EVAL '{}' 1 job {owner} redisson_lock__channel:{{job}}", script.replace('\n', " "))
    }
}

/// The kinds of the sandbox's findings.
fn found(sandbox: &Sandbox) -> Vec<&'static str> {
    sandbox.findings().iter().map(|finding| finding.kind.name()).collect()
}

#[test]
fn a_plain_server_has_no_sandbox_commands() {
    let server = Server::builder().start().unwrap();
    assert!(Peer::socket(&server).call("SANDBOX.RESET").starts_with("-ERR unknown command"));
}

#[test]
fn sandbox_commands_run_neither_in_scripts_nor_in_transactions() {
    let sandbox = frozen();
    let mut peer = Peer::socket(&sandbox);
    assert!(peer.call("EVAL 'return redis.call(\"SANDBOX.RESET\")' 0").contains("not allowed from script"));
    peer.expect("MULTI", "OK");
    peer.expect("SANDBOX.CLOCK ADVANCE 5", "-ERR Command not allowed inside a transaction");
}
