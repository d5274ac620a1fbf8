//! Starting the binary, and watching what it does.

use std::ffi::OsStr;
use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpStream;
use std::process::{Child, Command, ExitStatus, Stdio};
use std::sync::mpsc::{self, Receiver};
use std::time::{Duration, Instant};

use redis::Value;
use rustix::process::{Pid, Signal, kill_process};

pub const BINARY: &str = env!("CARGO_BIN_EXE_leasehold");

/// Longer than any event should take, even on a loaded machine.
pub const PATIENCE: Duration = Duration::from_secs(60);

/// A program that sees none of the developer's `LEASEHOLD_*` variables.
pub fn program(path: &str) -> Command {
    let mut command = Command::new(path);
    for (name, _) in
        std::env::vars_os().filter(|(name, _)| name.as_encoded_bytes().starts_with(b"LEASEHOLD_"))
    {
        command.env_remove(name);
    }
    command
}

pub fn leasehold(args: impl IntoIterator<Item: AsRef<OsStr>>) -> Command {
    let mut command = program(BINARY);
    command.args(args);
    command
}

/// `serve`, in memory on a free port.
pub fn serve(args: &[&str]) -> Command {
    leasehold([&["serve", "--memory", "--port", "0"], args].concat())
}

/// `run OPTIONS job -- sh -c SCRIPT`
pub fn run(url: &str, options: &[&str], script: &str) -> Command {
    leasehold([&["run", "--url", url], options, &["job", "--", "sh", "-c", script]].concat())
}

/// Polls until `has_happened`, for an event that another process does not announce.
#[track_caller]
pub fn until(what: &str, mut has_happened: impl FnMut() -> bool) {
    let start = Instant::now();
    while !has_happened() {
        assert!(start.elapsed() < PATIENCE, "gave up waiting until {what}");
        std::thread::sleep(Duration::from_millis(10));
    }
}

/// A process, killed if dropped.
pub struct Running {
    child: Child,
    lines: Receiver<String>,
    errors: tempfile::NamedTempFile,
}

#[derive(Debug)]
pub struct Finished {
    pub status: ExitStatus,
    /// The standard output that [`Running::line`] had not already returned.
    pub output: String,
    pub errors: String,
}

impl Running {
    pub fn start(command: &mut Command) -> Running {
        let errors = tempfile::NamedTempFile::new().unwrap();
        let command = command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(errors.reopen().unwrap());
        let mut child = command.spawn().unwrap();
        let (output, (sender, lines)) = (BufReader::new(child.stdout.take().unwrap()), mpsc::channel());
        std::thread::spawn(move || {
            output.lines().map_while(Result::ok).try_for_each(|line| sender.send(line))
        });
        Running { child, lines, errors }
    }

    #[track_caller]
    pub fn line(&self) -> String {
        self.lines.recv_timeout(PATIENCE).unwrap_or_else(|_| panic!("no line came: {}", self.errors()))
    }

    /// Writes a line to the process's standard input.
    pub fn say(&mut self, line: &str) {
        writeln!(self.child.stdin.as_ref().unwrap(), "{line}").unwrap();
    }

    pub fn pid(&self) -> Pid {
        Pid::from_child(&self.child)
    }

    pub fn signal(&self, signal: Signal) {
        kill_process(self.pid(), signal).unwrap();
    }

    pub fn errors(&self) -> String {
        std::fs::read_to_string(&self.errors).unwrap()
    }

    /// Waits until the process has exited, and so has every process that shares its standard output.
    #[track_caller]
    pub fn finish(mut self) -> Finished {
        until("it exits", || self.child.try_wait().unwrap().is_some());
        let mut output = String::new();
        loop {
            match self.lines.recv_timeout(PATIENCE) {
                Ok(line) => output += &(line + "\n"),
                Err(mpsc::RecvTimeoutError::Disconnected) => break,
                Err(_) => panic!("something that it started is still running"),
            }
        }
        Finished { status: self.child.wait().unwrap(), output, errors: self.errors() }
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        let _already_gone = self.child.kill().and_then(|()| self.child.wait());
    }
}

#[track_caller]
pub fn finish(command: &mut Command) -> Finished {
    Running::start(command).finish()
}

impl Finished {
    #[track_caller]
    pub fn success(self) -> String {
        assert!(self.status.success(), "{self:?}");
        self.output
    }

    /// Checks the exit code, and that the process printed nothing but one line of error that has `cause`.
    #[track_caller]
    pub fn failure(self, code: i32, cause: &str) -> String {
        assert_eq!((self.status.code(), &*self.output), (Some(code), ""), "{self:?}");
        assert!(self.errors.lines().count() == 1 && self.errors.contains(cause), "{self:?}");
        self.errors
    }
}

/// A server that has printed its URL.
pub struct Served {
    pub process: Running,
    pub url: String,
}

impl Served {
    pub fn start(command: &mut Command) -> Served {
        let process = Running::start(command);
        Served { url: process.line(), process }
    }

    pub fn plain() -> Served {
        Served::start(&mut serve(&[]))
    }

    pub fn socket(&self) -> TcpStream {
        connect(self.url.split_once("://").unwrap().1)
    }

    /// Only on Linux.
    pub fn resident_kib(&self) -> u64 {
        let status = std::fs::read_to_string(format!("/proc/{}/status", self.process.pid().as_raw_nonzero()));
        let field = |line: &str| line.strip_prefix("VmRSS:")?.strip_suffix("kB")?.trim().parse().ok();
        status.unwrap().lines().find_map(field).unwrap()
    }

    pub fn talk(&self) -> Talk {
        Talk::to(self.url.split_once("://").unwrap().1)
    }
}

fn connect(address: &str) -> TcpStream {
    let socket = TcpStream::connect(address).unwrap();
    socket.set_read_timeout(Some(PATIENCE)).unwrap();
    socket.set_write_timeout(Some(PATIENCE)).unwrap();
    socket
}

/// A RESP2 connection that sends only what the test tells it to, with no handshake.
pub struct Talk(pub BufReader<TcpStream>, redis::Parser);

impl Talk {
    pub fn to(address: &str) -> Talk {
        Talk(BufReader::new(connect(address)), redis::Parser::new())
    }

    pub fn send(&mut self, words: &[impl AsRef<[u8]>]) {
        let mut command = redis::Cmd::new();
        words.iter().for_each(|word| _ = command.arg(word.as_ref()));
        self.0.get_mut().write_all(&command.get_packed_command()).unwrap();
    }

    /// Reads the next reply as text, or returns `closed` if the connection has closed.
    pub fn hear(&mut self) -> String {
        match self.1.parse_value(&mut self.0) {
            Ok(value) => show(&value),
            Err(error) if error.is_timeout() => panic!("no reply came"),
            Err(_) => "closed".into(),
        }
    }

    pub fn call(&mut self, words: &[impl AsRef<[u8]>]) -> String {
        self.send(words);
        self.hear()
    }

    pub fn ask(&mut self, command: &str) -> String {
        self.call(&command.split(' ').collect::<Vec<_>>())
    }

    #[track_caller]
    pub fn expect(&mut self, command: &str, reply: &str) -> &mut Talk {
        assert_eq!(self.ask(command), reply, "{command}");
        self
    }

    pub fn info(&mut self, field: &str) -> u64 {
        let report = self.ask("INFO");
        report.lines().find_map(|line| line.strip_prefix(field)?.strip_prefix(':')).unwrap().parse().unwrap()
    }
}

fn show(value: &Value) -> String {
    match value {
        Value::Nil => "null".into(),
        Value::Okay => "OK".into(),
        Value::Int(number) => number.to_string(),
        Value::SimpleString(text) => text.clone(),
        Value::BulkString(bytes) => String::from_utf8_lossy(bytes).into(),
        Value::Array(items) => format!("[{}]", items.iter().map(show).collect::<Vec<_>>().join(" ")),
        Value::ServerError(error) => format!("{} {}", error.code(), error.details().unwrap_or_default()),
        other => format!("{other:?}"),
    }
}

/// All that arrives until the server closes or resets the connection.
pub fn read_until_closed(mut socket: impl Read) -> String {
    let mut bytes = Vec::new();
    if let Err(error) = socket.read_to_end(&mut bytes) {
        assert_eq!(error.kind(), std::io::ErrorKind::ConnectionReset);
    }
    String::from_utf8_lossy(&bytes).into()
}
