//! `leasehold serve` and its directory.

use std::fs;
use std::io::{BufRead, BufReader, Read};
use std::net::TcpListener;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::process::{Child, Command, Stdio};

use redis::RedisResult;

const LEASEHOLD: &str = env!("CARGO_BIN_EXE_leasehold");

/// A server process, which dropping kills with SIGKILL.
pub struct Served {
    process: Child,
    /// Empty if it did not start.
    pub url: String,
}

impl Served {
    fn spawn(command: &mut Command) -> Served {
        let mut process = command.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
        let mut url = String::new();
        BufReader::new(process.stdout.take().unwrap()).read_line(&mut url).unwrap();
        Served { process, url: url.trim().into() }
    }

    pub fn from(dir: &Path, options: &[&str]) -> Served {
        Served::spawn(Command::new(LEASEHOLD).args(["serve", "--port", "0", "--dir"]).arg(dir).args(options))
    }

    fn call(&self, command: &str) -> RedisResult<Option<String>> {
        let words: Vec<_> = command.split(' ').collect();
        redis::cmd(words[0]).arg(&words[1..]).query(&mut redis::Client::open(&*self.url)?.get_connection()?)
    }

    /// Waits for it to end, and returns its status and its log.
    fn end(mut self) -> (Option<i32>, String) {
        let mut log = String::new();
        self.process.stderr.take().unwrap().read_to_string(&mut log).unwrap();
        (self.process.wait().unwrap().code(), log)
    }

    #[track_caller]
    fn assert_fails_with(self, words: &str) {
        let (status, log) = self.end();
        assert!(status == Some(1) && log.lines().last().unwrap().contains(words), "{status:?}: {log}");
    }
}

impl Drop for Served {
    fn drop(&mut self) {
        self.process.kill().and_then(|()| self.process.wait()).unwrap();
    }
}

#[test]
fn with_no_options_it_keeps_locks_and_tokens_in_a_private_directory_for_its_port() {
    let home = tempfile::tempdir().unwrap();
    let port = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port().to_string();
    let serve = || {
        let mut command = Command::new(LEASEHOLD);
        Served::spawn(command.args(["serve", "--port", &port]).env_clear().env("HOME", home.path()))
    };
    assert_eq!(serve().call("LOCK.ACQUIRE job ann LEASE 600000 FENCED").unwrap().unwrap(), "1");
    let server = serve();
    assert_eq!(server.call("LOCK.ACQUIRE job bob LEASE 600000 FENCED").unwrap(), None);
    server.call("LOCK.RELEASE job ann").unwrap();
    assert_eq!(server.call("LOCK.ACQUIRE job bob LEASE 600000 FENCED").unwrap().unwrap(), "2");

    server.call("SHUTDOWN").unwrap_err();
    let state = if cfg!(target_os = "macos") { "Library/Application Support" } else { ".local/state" };
    let (dir, (status, log)) = (home.path().join(state).join("leasehold").join(&port), server.end());
    assert!(status == Some(0) && log.contains(dir.to_str().unwrap()), "{status:?}: {log}");
    for path in dir.read_dir().unwrap().map(|entry| entry.unwrap().path()).chain([dir]) {
        assert_eq!(path.metadata().unwrap().permissions().mode() & 0o077, 0, "{path:?}");
    }
}

#[test]
fn a_free_port_needs_a_directory_or_memory() {
    Served::spawn(Command::new(LEASEHOLD).args(["serve", "--port", "0"]))
        .assert_fails_with("--dir DIR, or --memory");
}

#[test]
fn a_directory_that_cannot_be_used_is_refused_in_one_line() {
    let dir = tempfile::tempdir().unwrap();
    let first = Served::from(dir.path(), &[]);
    Served::from(dir.path(), &[]).assert_fails_with("in use by another server");
    Served::from(&dir.path().join("lock/below"), &[]).assert_fails_with("cannot create");

    first.call("INCR count").unwrap();
    first.call("INCR count").unwrap();
    drop(first);
    let file = dir.path().join("journal-00000001");
    let mut bytes = fs::read(&file).unwrap();
    bytes[105] ^= 1;
    fs::write(&file, &bytes).unwrap();
    Served::from(dir.path(), &[]).assert_fails_with("journal-00000001 is damaged at offset 60");
    assert!(fs::read(&file).unwrap() == bytes && dir.path().read_dir().unwrap().count() == 2);
}

#[test]
fn a_write_that_fails_is_not_acknowledged_and_ends_the_server_with_its_cause() {
    let dir = tempfile::tempdir().unwrap();
    let script = r#"trap "" XFSZ; ulimit -f 2048; exec "$0" serve --port 0 --dir "$1""#;
    let server = Served::spawn(Command::new("sh").args(["-c", script, LEASEHOLD]).arg(dir.path()));
    server.call("SET small value").unwrap();
    assert!(server.call(&format!("SET large {}", "x".repeat(3 << 20))).unwrap_err().is_io_error());
    server.assert_fails_with("cannot write");

    let server = Served::from(dir.path(), &[]);
    assert_eq!(["GET small", "GET large"].map(|get| server.call(get).unwrap()), [Some("value".into()), None]);
}
