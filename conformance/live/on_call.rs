//! Real Redisson, redis-py and `leasehold run` cause incidents, and an operator diagnoses and ends them with
//! the `leasehold` command alone.
//!
//! redis-py is sent `acquire WAIT_MS LEASE_MS`, and Redisson `KIND NAME acquire WAIT_MS [LEASE_MS]`.

use std::io::{BufRead, BufReader, Write};
use std::process::{Child, Command, Stdio};

use serde_json::Value;

use crate::real::RealServer;
use crate::redisson::Redisson;
use crate::support::{call, eventually, leasehold};

const BINARY: &str = env!("CARGO_BIN_EXE_leasehold");

/// A Redisson owner is its client's UUID, followed by the thread's id.
const UUID_LEN: usize = 36;

/// The exit status for a key that holds something other than a lock.
const WRONG_TYPE_STATUS: i32 = 65;

/// A process that is killed when this is dropped.
struct Process(Child);

impl Process {
    fn start(program: &str, args: &[&str]) -> Process {
        Process(
            Command::new(program).args(args).stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap(),
        )
    }

    fn redis_py(url: &str, lock: &str) -> Process {
        let python = std::env::var("PYTHON").expect("PYTHON is not set: use conformance/run");
        Process::start(
            &python,
            &[concat!(env!("CARGO_MANIFEST_DIR"), "/conformance/python/peer.py"), url, lock],
        )
    }

    fn say(&mut self, line: &str) -> &mut Process {
        writeln!(self.0.stdin.as_ref().unwrap(), "{line}").unwrap();
        self
    }

    fn line(&mut self) -> String {
        BufReader::new(self.0.stdout.as_mut().unwrap()).lines().next().unwrap().unwrap()
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        let _already_gone = self.0.kill().and_then(|()| self.0.wait());
    }
}

fn listed(url: &str, subcommand: &str, pattern: &str) -> Value {
    let output = Command::new(BINARY).args([subcommand, "--json", "--url", url, pattern]).output().unwrap();
    serde_json::from_slice(&output.stdout).unwrap()
}

#[test]
fn our_commands_name_each_culprit_and_free_the_lock() {
    let mut server = Process::start(BINARY, &["serve", "--memory", "--port", "0"]);
    let url = &server.line();
    let unlock = |name| leasehold(&["unlock", "--yes", "--url", url, name]).expect(0, "Freed");

    // A redis-py client's lease runs out. It then takes the lock again, while a second client polls for it.
    let mut mailer = Process::redis_py(&format!("{url}?client_name=mailer"), "mail");
    assert_eq!(mailer.say("acquire 0 50").line(), "true");
    eventually("the lease ends", || listed(url, "history", "mail")[0]["event"] == "expired");
    assert_eq!(listed(url, "history", "mail")[0]["involved"][0]["client_name"], "mailer");
    assert_eq!(mailer.say("acquire 0 600000").line(), "true");
    let mut spare = Process::redis_py(&format!("{url}?client_name=spare"), "mail");
    spare.say("acquire 60000 600000");
    eventually("it polls", || listed(url, "locks", "mail")[0]["queue"][0]["client_name"] == "spare");
    unlock("mail");
    assert_eq!(spare.line(), "true");

    // A job hangs under `run`, and Redisson waits for it.
    let mut job = Process::start(BINARY, &["run", "--url", url, "report", "--", "sh", "-c", "echo; read x"]);
    job.line();
    let (first, second) = (Redisson::connect(url), Redisson::connect(url));
    let (ann, bob) = (first.thread(), second.thread());
    ann.begin_waiting("lock report acquire 600000");
    let report = &listed(url, "locks", "report")[0];
    assert!(report["holds"][0]["label"].as_str().unwrap().ends_with(&format!(":{}:sh", job.0.id())));
    assert!(report["queue"][0]["address"].is_string(), "{report}");
    unlock("report");
    assert_eq!(ann.finish(), "true");
    ann.expect("lock report release", "ok");

    // Two Redisson threads take two locks in opposite orders.
    for kind in ["lock", "fair", "write"] {
        let [a, b] = ["a", "b"].map(|name| format!("{kind}:{name}"));
        ann.expect(&format!("{kind} {a} acquire 0 600000"), "true");
        bob.expect(&format!("{kind} {b} acquire 0 600000"), "true");
        ann.begin_waiting(&format!("{kind} {b} acquire 600000"));
        bob.begin_waiting(&format!("{kind} {a} acquire 600000"));
        let is_deadlock = |event: &Value| event["event"] == "deadlock";
        eventually("it is found", || listed(url, "history", &a).as_array().unwrap().iter().any(is_deadlock));
        let locks = listed(url, "locks", &format!("{kind}:*"));
        assert_eq!(
            locks[0]["queue"][0]["owner"].as_str().unwrap()[..UUID_LEN],
            locks[1]["holders"][0].as_str().unwrap()[..UUID_LEN]
        );
        leasehold(&["locks", "--url", url]).expect(0, &format!("holds {a:?} and waits for {b:?}"));
        leasehold(&["unlock", "--yes", "--url", url, &a]).expect(0, "Freed");
        assert_eq!(bob.finish(), "true");
        [&a, &b].iter().for_each(|name| bob.expect(&format!("{kind} {name} release"), "ok"));
        assert_eq!(ann.finish(), "true");
        ann.expect(&format!("{kind} {b} release"), "ok");
    }

    // Redisson's own releases are no incidents, but a forced one is.
    for kind in ["read", "spin", "fenced"] {
        ann.expect(&format!("{kind} {kind} acquire 0"), "true");
        ann.expect(&format!("{kind} {kind} release"), "ok");
    }
    ann.expect("lock forced acquire 0", "true");
    bob.expect("lock forced force", "true");
    let history = listed(url, "history", "*");
    let removals = history.as_array().unwrap().iter().filter(|event| event["event"] == "removed");
    let removed: Vec<_> = removals.map(|event| event["involved"][0]["name"].as_str().unwrap()).collect();
    assert_eq!(removed, ["mail", "report", "lock:a", "fair:a", "write:a", "forced"]);
}

#[test]
fn unlock_works_on_redis() {
    let server = RealServer::redis();
    let (url, java) = (&server.url(), Redisson::connect(&server.url()));
    let unlock = |name| leasehold(&["unlock", "--yes", "--url", url, name]);
    let (ann, bob) = (java.thread(), java.thread());
    for kind in ["lock", "fair", "write"] {
        ann.expect(&format!("{kind} {kind} acquire 0 600000"), "true");
        bob.begin_waiting(&format!("{kind} {kind} acquire 600000"));
        unlock(kind).expect(0, "Freed");
        assert_eq!(bob.finish(), "true");
    }
    let mut mailer = Process::redis_py(&format!("{url}/2"), "mail-lock");
    assert_eq!(mailer.say("acquire 0 600000").line(), "true");
    unlock("mail-lock").expect(0, "mail-lock (db 2)");
    assert_eq!(mailer.say("release").line(), "false");
    call::<()>(url, "SET api-key 9f3b1c7e5a2d4f6081b3c5d7e9f0a1b2");
    unlock("api-key").expect(WRONG_TYPE_STATUS, "does not look like a lock");
}
