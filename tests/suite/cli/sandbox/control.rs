//! `leasehold sandbox --control`, as the packages for pytest, JUnit and Node use it, and the commands that
//! stop and restart a sandbox.
//!
//! `TEST.BEGIN` takes the id of a set-up, which is the saved data that the test starts from. The id 0 has no
//! data. A second argument names one of the explorer's trials.

use std::io::{BufRead, BufReader};
use std::net::TcpStream;
use std::process::Stdio;

use serde_json::{Value, json};

use crate::cli::support::{Running, Served, Talk, leasehold, until};

const REDISSON_OWNER: &str = "0a6c515e-1111-4222-8333-444455556666:42";

/// Stands in for a test framework's package, which controls the sandbox through its standard streams.
struct Framework {
    process: Running,
    /// The first line that the sandbox prints, which says how to connect.
    ready: Value,
    timelines: tempfile::TempDir,
}

impl Framework {
    fn start(options: &[&str]) -> Framework {
        let process = Running::start(leasehold(["sandbox", "--control"]).args(options));
        let ready = serde_json::from_str(&process.line()).unwrap();
        Framework { process, ready, timelines: tempfile::tempdir().unwrap() }
    }

    fn address(&self, node: usize) -> String {
        format!("127.0.0.1:{}", self.ready["nodes"][node - 1]["port"])
    }

    fn talk(&self) -> Talk {
        Talk::to(&self.address(1))
    }

    fn hear(&self) -> Value {
        serde_json::from_str(&self.process.line()).unwrap()
    }

    fn ask(&mut self, request: Value) -> Value {
        self.process.say(&request.to_string());
        self.hear()
    }

    #[track_caller]
    fn call(&mut self, command: &str) -> Value {
        let reply = self.ask(json!({ "id": 1, "command": command.split(' ').collect::<Vec<_>>() }));
        reply.get("result").unwrap_or_else(|| panic!("{command}: {reply}")).clone()
    }

    /// Ends a test, and returns the message with which it fails.
    fn end(&mut self, name: &str) -> Option<String> {
        let reply = self.ask(json!({ "command": ["TEST.END", self.timelines.path().to_str(), name] }));
        reply["result"]["failure"].as_str().map(String::from)
    }

    fn outlive_a_lease(&mut self, lock: &str) {
        let mut client = self.talk();
        client.ask(&format!("LOCK.ACQUIRE {lock} ann LEASE 60000"));
        self.call("SANDBOX.CLOCK ADVANCE 61000");
        client.ask(&format!("LOCK.RELEASE {lock} ann"));
    }
}

#[test]
fn the_ready_line_says_how_to_connect() {
    let framework = Framework::start(&["--sentinel", "--password", "p w"]);
    let url = format!("redis://:p%20w@{}", framework.address(1));
    assert_eq!(
        (&framework.ready["nodes"][0]["url"], &framework.ready["password"]),
        (&json!(url), &json!("p w"))
    );
    assert_eq!(framework.ready["sentinel"]["master"], "mymaster");
    Talk::to(&format!("127.0.0.1:{}", framework.ready["sentinel"]["port"])).expect("PING", "PONG");
}

#[test]
fn it_ends_when_its_input_closes_even_during_a_wait() {
    let mut command = leasehold(["sandbox", "--control"]);
    let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
    BufReader::new(child.stdout.as_mut().unwrap()).read_line(&mut String::new()).unwrap();
    let wait = json!({ "command": ["SANDBOX.AWAIT", "door", "WAITERS", 1, "TIMEOUT", 3_600_000] });
    serde_json::to_writer(child.stdin.take().unwrap(), &wait).unwrap();
    until("it ends", || child.try_wait().unwrap().is_some());
    assert!(child.wait().unwrap().success());
}

#[test]
fn a_finding_fails_its_own_test_and_writes_that_tests_timeline() {
    let mut framework = Framework::start(&[]);
    framework.outlive_a_lease("before-any-test");
    framework.call("TEST.BEGIN 0");
    framework.outlive_a_lease("door");
    let failure = framework.end("../suite/test[a b]").unwrap();
    assert!(failure.starts_with("expired-while-held: ") && failure.contains("\nFix: "), "{failure}");
    let path = std::path::Path::new(failure.split_once("Timeline: ").unwrap().1);
    assert_eq!(path.parent(), Some(framework.timelines.path()));
    let page = std::fs::read_to_string(path).unwrap();
    assert!(page.contains("\"door\"") && !page.contains("before-any-test"));

    framework.call("TEST.BEGIN 0");
    assert_eq!(framework.end("next"), None);
}

#[test]
fn an_expected_finding_must_come_and_excuses_no_other() {
    let mut framework = Framework::start(&[]);
    framework.call("TEST.EXPECT expired-while-held door");
    assert!(
        framework
            .end("test")
            .unwrap()
            .starts_with("The test expects the finding expired-while-held on \"door\"")
    );
    framework.outlive_a_lease("door");
    assert_eq!(framework.end("test"), None);
    framework.outlive_a_lease("gate");
    assert!(framework.end("test").unwrap().contains("\"gate\""));
}

#[test]
fn each_test_starts_from_the_set_up_without_its_locks() {
    let mut framework = Framework::start(&[]);
    let mut client = framework.talk();
    client.expect("SET price 3 EX 600", "OK").expect("SETNX permits 5", "1");
    client.expect("SET job 1 NX EX 600", "OK").ask("LOCK.ACQUIRE leader ann LEASE 600000");
    let set_up = framework.call("TEST.SAVE");
    for _ in 0..2 {
        framework.call(&format!("TEST.BEGIN {set_up}"));
        client.expect("INCR price", "4").expect("GET permits", "5").expect("EXISTS job leader", "0");
        framework.call("SANDBOX.CLOCK ADVANCE 601000");
        client.expect("EXISTS price", "0");
        assert_eq!(framework.end("test"), None);
    }
}

#[test]
fn a_rebased_set_up_has_only_the_changes_since_its_old_base() {
    let mut framework = Framework::start(&[]);
    let mut client = framework.talk();
    client.expect("MSET kept 1 overwritten 1 restored 1 deleted 1", "OK").expect("EXPIRE kept 600", "1");
    let first = framework.call("TEST.SAVE");
    client.expect("SET overwritten 2", "OK").expect("DEL restored", "1").expect("SADD dropped a b", "2");
    let second = framework.call("TEST.SAVE");
    client.expect("SET added 3", "OK").expect("DEL deleted", "1");
    let third = framework.call("TEST.SAVE");

    let without_second = framework.call(&format!("TEST.REBASE {third} {second} {first}"));
    framework.call(&format!("TEST.BEGIN {without_second}"));
    client.expect("MGET kept overwritten restored added", "[1 1 1 3]").expect("DBSIZE", "4");
    framework.call("SANDBOX.CLOCK ADVANCE 601000");
    client.expect("EXISTS kept", "0");
}

#[test]
fn a_node_that_is_down_still_answers_and_is_up_for_the_next_test() {
    let mut framework = Framework::start(&["--nodes", "2"]);
    Talk::to(&framework.address(2)).ask("LOCK.ACQUIRE door ann LEASE 60000");
    assert_eq!(framework.ask(json!({ "node": 2, "command": ["SANDBOX.STOP"] }))["result"], "OK");
    assert!(TcpStream::connect(framework.address(2)).is_err());
    framework.talk().expect("PING", "PONG");
    framework.call("SANDBOX.CLOCK ADVANCE 120000");
    assert_eq!(framework.call("SANDBOX.HISTORY")[0]["node"], 2);
    framework.call("TEST.BEGIN 0");
    Talk::to(&framework.address(2)).expect("DBSIZE", "0");
}

#[test]
fn a_lock_is_granted_once_the_framework_has_said_who_asked() {
    let mut framework = Framework::start(&[]);
    framework.call("TEST.LOCATE");
    let mut client = framework.talk();
    client.send(&["LOCK.ACQUIRE", "door", REDISSON_OWNER, "LEASE", "60000"]);
    let question = framework.hear();
    assert_eq!(question["thread_id"], 42);
    let answer = json!({ "located": question["locate"], "thread": "main", "location": "Billing.java:17" });
    framework.process.say(&answer.to_string());
    client.hear();
    assert_eq!(framework.call("SANDBOX.HISTORY door")[0]["location"], "Billing.java:17");
}

#[test]
fn a_bad_request_gets_an_error_and_ends_nothing() {
    let mut framework = Framework::start(&[]);
    for (request, cause) in [
        (json!("text"), "a request is an object"),
        (json!({ "command": ["TEST.BEGIN", 7] }), "no set-up has the id 7"),
        (json!({ "command": ["TEST.EXPECT", "expired"] }), "the kinds are expired-while-held"),
        (json!({ "command": ["SANDBOX.RESET"], "node": 2 }), "the nodes are 1 to 1"),
        (json!({ "command": ["SANDBOX.RESTART", "SOON"] }), "the form is SANDBOX.RESTART [EMPTY]"),
    ] {
        let reply = framework.ask(request);
        assert!(reply["error"].as_str().is_some_and(|error| error.contains(cause)), "{reply}");
    }
}

#[test]
fn the_connection_that_stops_a_sandbox_stays_open_to_restart_it() {
    let sandbox = Served::start(&mut leasehold(["sandbox"]));
    let mut test = sandbox.talk();
    test.expect("SET price 3", "OK").expect("SANDBOX.STOP", "OK");
    assert!(TcpStream::connect(sandbox.url.trim_start_matches("redis://")).is_err());
    test.expect("SANDBOX.RESTART", "OK");
    sandbox.talk().expect("GET price", "3");
    test.expect("SANDBOX.RESTART EMPTY", "OK");
    sandbox.talk().expect("DBSIZE", "0");
    assert!(test.ask("SANDBOX.TIMELINE").contains("<html"));
}

#[test]
fn only_the_trials_that_bring_out_a_bug_fail() {
    let mut framework = Framework::start(&[]);
    let run = |framework: &mut Framework, id: &str| {
        framework.call(&format!("TEST.BEGIN 0 {id}"));
        let mut client = framework.talk();
        if client.ask("SET door 3f2b8c1e-9d4a-4c6b-8e7f-0a1b2c3d4e5f NX PX 60000") == "OK" {
            client.ask("DEL door");
        }
        framework.end("test")
    };
    assert_eq!(run(&mut framework, "first-run"), None);
    assert!(framework.call("TEST.TRIALS").as_array().unwrap().contains(&json!("overtaken-door-del")));
    assert!(run(&mut framework, "overtaken-door-del").unwrap().contains("foreign-release: "));

    framework.call("TEST.BEGIN 0 first-run");
    assert!(framework.end("test").unwrap().contains("took no lock"));
}
