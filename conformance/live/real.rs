//! Real Redis and Valkey processes, for tests and benchmarks.
//!
//! Each runs on a free loopback port, in a directory of its own, with persistence off, and is killed when
//! its handle is dropped. `REDIS_SERVER` and `VALKEY_SERVER` name the programs; `conformance/run` installs
//! them and sets both. Without them the programs are looked for on `PATH`, and a missing one panics.

use std::io::{self, BufRead, BufReader};
use std::net::{Ipv4Addr, SocketAddr, TcpListener};
use std::process::{Child, Command, Stdio};
use std::{env, fs, thread};

use tempfile::TempDir;

/// Another process can take a free port before the server binds it.
const PORT_ATTEMPTS: usize = 5;

/// What a server logs once it listens, and what a sentinel logs.
const READY: [&str; 2] = ["Ready to accept connections", "Sentinel ID is"];

/// Which program to run.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Flavor {
    Redis,
    Valkey,
}

/// A running server.
pub struct RealServer {
    process: Child,
    addr: SocketAddr,
    _dir: TempDir,
}

impl RealServer {
    /// Redis with its default settings.
    pub fn redis() -> Self {
        Self::start(Flavor::Redis, "")
    }

    /// Valkey with its default settings.
    pub fn valkey() -> Self {
        Self::start(Flavor::Valkey, "")
    }

    /// Starts a server with further lines of `redis.conf`, and returns once it accepts connections.
    /// A configuration that begins with `sentinel` starts a sentinel.
    pub fn start(flavor: Flavor, config: &str) -> Self {
        let mut log = String::new();
        (0..PORT_ATTEMPTS)
            .find_map(|_| Self::try_start(flavor, config, &mut log))
            .unwrap_or_else(|| panic!("{flavor:?} did not start:\n{log}"))
    }

    fn try_start(flavor: Flavor, config: &str, log: &mut String) -> Option<Self> {
        let (variable, name) = match flavor {
            Flavor::Redis => ("REDIS_SERVER", "redis-server"),
            Flavor::Valkey => ("VALKEY_SERVER", "valkey-server"),
        };
        let program = env::var_os(variable).unwrap_or_else(|| name.into());
        let dir = TempDir::new().unwrap();
        let [addr, bus] = free_addrs();
        let file = dir.path().join("server.conf");
        let (port, bus) = (addr.port(), bus.port());
        fs::write(&file, format!("bind 127.0.0.1\nport {port}\ncluster-port {bus}\nsave \"\"\n{config}\n"))
            .unwrap();

        let mut process = Command::new(&program)
            .arg(&file)
            .args(config.starts_with("sentinel").then_some("--sentinel"))
            .current_dir(dir.path())
            .stdin(Stdio::null())
            .stdout(Stdio::piped())
            .spawn()
            .unwrap_or_else(|error| {
                panic!("cannot run {program:?} ({error}): set {variable}, or use conformance/run")
            });
        let mut output = BufReader::new(process.stdout.take().unwrap());
        let server = Self { process, addr, _dir: dir };

        log.clear();
        while !READY.iter().any(|sign| log.contains(sign)) {
            if output.read_line(log).unwrap() == 0 {
                return None;
            }
        }
        // A server whose log nobody reads would stall on a full pipe.
        thread::spawn(move || io::copy(&mut output, &mut io::sink()));
        Some(server)
    }

    pub fn addr(&self) -> SocketAddr {
        self.addr
    }

    pub fn url(&self) -> String {
        format!("redis://{}", self.addr)
    }

    pub fn pid(&self) -> u32 {
        self.process.id()
    }

    /// Ends the process as a crash would.
    pub fn kill(&mut self) {
        // Both fail only for a process that has already gone.
        let _ = self.process.kill();
        let _ = self.process.wait();
    }

    /// Hangs the process: its sockets stay open, and nothing answers.
    pub fn pause(&self) {
        self.signal("STOP");
    }

    /// Undoes [`Self::pause`].
    pub fn resume(&self) {
        self.signal("CONT");
    }

    fn signal(&self, name: &str) {
        let script = format!("kill -{name} {}", self.pid());
        assert!(Command::new("sh").args(["-c", &script]).status().unwrap().success(), "{script} failed");
    }
}

impl Drop for RealServer {
    fn drop(&mut self) {
        self.kill();
    }
}

/// Distinct loopback addresses that were free a moment ago.
pub fn free_addrs<const N: usize>() -> [SocketAddr; N] {
    let listeners = [(); N].map(|()| TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).unwrap());
    listeners.each_ref().map(|listener| listener.local_addr().unwrap())
}
