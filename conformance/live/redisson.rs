//! Real Redisson, commanded from Rust.
//!
//! Each tested version of Redisson has one JVM, which starts on first use and exits with the test binary. A
//! [`Redisson`] is a client in such a JVM and stands for one Java process; a [`JavaThread`] is one of its
//! threads, and so one owner.
//! Every call blocks. Times are milliseconds, and a missing `LEASE` means that the watchdog renews.
//!
//! | Command | Reply |
//! |---|---|
//! | `KIND NAME acquire WAIT [LEASE]` | `true` or `false` |
//! | `fenced NAME token WAIT [LEASE]` | the token, or `null` |
//! | `KIND NAME release` | `ok` |
//! | `KIND NAME force`, `locked`, `held`, `ttl` | as `forceUnlock`, `isLocked`, `isHeldByCurrentThread`, `remainTimeToLive` |
//! | `semaphore NAME set N`, `acquire WAIT`, `release`, `available` | as `RSemaphore` |
//! | `permits NAME set N`, `acquire WAIT [LEASE]`, `release ID`, `available` | as `RPermitExpirableSemaphore` |
//! | `latch NAME set N`, `await WAIT`, `count-down`, `count` | as `RCountDownLatch` |
//!
//! `KIND` is `lock`, `spin`, `fair`, `fenced`, `read`, `write`, `multi` (with names joined by commas) or
//! `redlock` (over all the client's URLs). An exception replies `error ExceptionName: message`.

use std::collections::HashMap;
use std::env;
use std::io::{BufRead, BufReader, Write};
use std::process::{Child, Command, Stdio};
use std::sync::LazyLock;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::mpsc::{self, Receiver, Sender};
use std::thread;
use std::time::Duration;

use parking_lot::Mutex;

/// Longer than any wait that a test expects to end.
const REPLY_LIMIT: Duration = Duration::from_secs(90);

/// Redisson's default for the lease that its watchdog renews.
const WATCHDOG: Duration = Duration::from_secs(30);

type Jvm = Mutex<Child>;

static NEWEST: LazyLock<Jvm> = LazyLock::new(|| start_jvm("REDISSON_PEER_CLASSPATH"));
static OLDEST: LazyLock<Jvm> = LazyLock::new(|| start_jvm("OLDEST_REDISSON_PEER_CLASSPATH"));
/// Where to send the replies of each [`JavaThread`], by its id.
static REPLY_SENDERS: LazyLock<Mutex<HashMap<u64, Sender<String>>>> = LazyLock::new(Mutex::default);
static NEXT_ID: AtomicU64 = AtomicU64::new(0);

fn start_jvm(classpath_variable: &str) -> Jvm {
    let setting = |name| env::var(name).unwrap_or_else(|_| panic!("{name} is not set: use conformance/run"));
    let mut jvm = Command::new("java")
        .args(setting("JAVA_FLAGS").split(' '))
        .args(["-cp", &setting(classpath_variable), "Peer"])
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .spawn()
        .expect("cannot run java");
    let replies = BufReader::new(jvm.stdout.take().unwrap());
    thread::spawn(|| {
        for line in replies.lines().map(Result::unwrap) {
            let (thread, reply) = line.split_once(' ').unwrap();
            // A test may end without waiting for its last reply.
            let _ = REPLY_SENDERS.lock()[&thread.parse().unwrap()].send(reply.into());
        }
        REPLY_SENDERS.lock().clear();
    });
    Mutex::new(jvm)
}

/// A Redisson client. Dropping it is a crash: renewal stops, and nothing is unlocked.
pub struct Redisson {
    jvm: &'static Jvm,
    id: u64,
}

impl Redisson {
    /// A client of one server, with the default watchdog.
    pub fn connect(url: &str) -> Self {
        Self::with_watchdog(&[url], WATCHDOG)
    }

    /// A client of independent servers. Only `redlock` uses more than the first.
    pub fn with_watchdog(urls: &[impl AsRef<str>], watchdog: Duration) -> Self {
        let urls: Vec<_> = urls.iter().map(AsRef::as_ref).collect();
        Self::start(&NEWEST, "single", &urls.join(" "), watchdog)
    }

    /// A client of the cluster that has this node.
    pub fn cluster(url: &str, watchdog: Duration) -> Self {
        Self::start(&NEWEST, "cluster", url, watchdog)
    }

    /// As [`Self::cluster`], with the oldest tested version of Redisson and the default watchdog.
    pub fn oldest_on_cluster(url: &str) -> Self {
        Self::start(&OLDEST, "cluster", url, WATCHDOG)
    }

    fn start(jvm: &'static Jvm, topology: &str, urls: &str, watchdog: Duration) -> Self {
        let client = Self { jvm, id: NEXT_ID.fetch_add(1, Ordering::Relaxed) };
        client.thread().expect(&format!("connect {topology} {} {urls}", watchdog.as_millis()), "ok");
        client
    }

    /// A new thread of this client.
    pub fn thread(&self) -> JavaThread<'_> {
        let id = NEXT_ID.fetch_add(1, Ordering::Relaxed);
        let (sender, replies) = mpsc::channel();
        REPLY_SENDERS.lock().insert(id, sender);
        JavaThread { client: self, id, replies }
    }
}

impl Drop for Redisson {
    fn drop(&mut self) {
        // If the test failed because the JVM did, this would panic again and abort every test.
        if !thread::panicking() {
            self.thread().expect("shutdown", "ok");
        }
    }
}

/// A Java thread, which runs its commands one after another.
pub struct JavaThread<'a> {
    client: &'a Redisson,
    id: u64,
    replies: Receiver<String>,
}

impl JavaThread<'_> {
    /// Runs a command and returns its reply.
    #[track_caller]
    pub fn call(&self, command: &str) -> String {
        self.begin(command);
        self.finish()
    }

    /// Runs a command and asserts its reply.
    #[track_caller]
    pub fn expect(&self, command: &str, reply: &str) {
        assert_eq!(self.call(command), reply, "Redisson's reply to `{command}`");
    }

    /// Starts a command that may wait. [`Self::finish`] gives its reply.
    pub fn begin(&self, command: &str) {
        let line = format!("{} {} {command}\n", self.id, self.client.id);
        self.client
            .jvm
            .lock()
            .stdin
            .as_ref()
            .unwrap()
            .write_all(line.as_bytes())
            .expect("the JVM has exited");
    }

    /// As [`Self::begin`], and returns once the Java thread is asleep in its wait. Do not use it for the
    /// `token` command, whose wait cannot be detected in that way.
    #[track_caller]
    pub fn begin_waiting(&self, command: &str) {
        self.begin(command);
        let observer = self.client.thread();
        while observer.call(&format!("asleep {}", self.id)) != "true" {
            assert_eq!(self.poll(), None, "`{command}` did not wait");
            thread::sleep(Duration::from_millis(20));
        }
    }

    /// Waits for the reply to the oldest unanswered command.
    #[track_caller]
    pub fn finish(&self) -> String {
        self.replies.recv_timeout(REPLY_LIMIT).expect("Redisson did not answer")
    }

    /// The reply to the oldest unanswered command, if it has come.
    pub fn poll(&self) -> Option<String> {
        self.replies.try_recv().ok()
    }
}

#[test]
fn two_java_threads_are_two_owners() {
    let server = crate::real::RealServer::redis();
    let java = Redisson::connect(&server.url());
    let (holder, waiter) = (java.thread(), java.thread());
    holder.expect("fenced job token 0", "1");
    waiter.expect("lock job acquire 0", "false");
    assert!(waiter.call("lock job release").starts_with("error IllegalMonitorStateException"));

    waiter.begin_waiting("fenced job acquire 60000");
    holder.expect("fenced job release", "ok");
    assert_eq!(waiter.finish(), "true");
}
