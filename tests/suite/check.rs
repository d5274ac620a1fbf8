//! `leasehold check`, against a sandbox that is made to misbehave as hosted servers and proxies have.
#![cfg(feature = "cli")]

use std::net::TcpListener;
use std::process::{Command, Output};

use leasehold::{Fault, Sandbox, Server};
use serde_json::Value;

use crate::runner::Target;

/// The exit status when the server cannot be reached.
const UNAVAILABLE: i32 = 69;

fn check(args: &[&str]) -> Output {
    let mut command = Command::new(env!("CARGO_BIN_EXE_leasehold"));
    command.env_remove("LEASEHOLD_PASSWORD").env_remove("LEASEHOLD_PASSWORD_FILE");
    command.arg("check").args(args).output().unwrap()
}

/// The JSON report, whose verdict must agree with the exit status.
fn report(server: &Server) -> Value {
    let output = check(&["--json", &server.url()]);
    let report: Value = serde_json::from_slice(&output.stdout).unwrap();
    assert_eq!(output.status.code(), Some(if report["ok"] == true { 0 } else { 1 }));
    report
}

/// The names of the entries in `report[list]` whose `field` equals `value`.
fn names<'a>(report: &'a Value, list: &str, field: &str, value: impl Into<Value>) -> Vec<&'a str> {
    let value = value.into();
    let entries = report[list].as_array().unwrap().iter().filter(|entry| entry[field] == value);
    entries.map(|entry| entry["name"].as_str().unwrap()).collect()
}

/// Checks a sandbox that has one fault. Only `probe` must fail, and `broken` must list, between spaces,
/// exactly the kinds of lock that are reported not to work.
#[track_caller]
fn assert_finds(fault: Fault, probe: &str, broken: &str) -> Value {
    let sandbox = Sandbox::start().unwrap();
    let _fault = sandbox.inject(fault);
    let report = report(&sandbox);
    assert_eq!(names(&report, "probes", "result", "failed"), [probe]);
    assert_eq!(names(&report, "locks", "works", false).join(" "), broken);
    report
}

/// Every kind of lock in the report, except the deadline lock.
const ALL_BUT_DEADLINE: &str = "set-nx signal-list server-clock spin lock read-write semaphore rate-limiter";

#[test]
fn a_sound_server_passes_although_it_gets_advice() {
    let report = report(&Server::builder().start().unwrap());
    assert_eq!(report["ok"], true);
    assert_eq!(names(&report, "probes", "result", "ok").len(), 10);
    assert_eq!(report["advice"][0]["topic"], "persistence");
}

#[test]
fn a_server_that_syncs_in_the_background_gets_advice_and_a_durable_one_gets_none() {
    let dir = tempfile::tempdir().unwrap();
    let durable = || Server::builder().dir(dir.path());
    assert_eq!(report(&durable().start().unwrap())["advice"], Value::Array(Vec::new()));
    let advice = report(&durable().background_sync().start().unwrap())["advice"].to_string();
    assert!(advice.contains("power cut") && advice.contains("--background-sync"), "{advice}");
}

#[test]
fn the_check_itself_causes_no_finding_and_no_expired_lock() {
    let sandbox = Sandbox::start().unwrap();
    report(&sandbox);
    assert_eq!(sandbox.findings(), []);
    let info = Target::connect(sandbox.addr()).call(&["INFO", "locks"]).text();
    assert!(info.contains("locks_expired_while_held:0"), "{info}");
}

#[test]
fn a_proxy_that_drops_publish_in_scripts_leaves_the_spin_lock_working() {
    assert_finds(Fault::drop_script_publish(), "publish-in-scripts", "lock read-write semaphore");
}

#[test]
fn the_text_report_says_what_breaks_and_what_to_use() {
    let sandbox = Sandbox::start().unwrap();
    let _dropped = sandbox.inject(Fault::drop_script_publish());
    let _refused = sandbox.inject(Fault::error("ERR no \x1b[2J here").command("BLPOP"));
    let text = String::from_utf8(check(&[&sandbox.url()]).stdout).unwrap();
    assert!(text.contains("Redisson waiters will sleep out the whole lease; use the spin lock"), "{text}");
    assert!(text.contains("works    Redisson spin lock"), "{text}");
    assert!(text.contains("the server answered ERR no  [2J here"), "{text}");
}

#[test]
fn without_scripts_only_the_deadline_lock_works() {
    let report = assert_finds(Fault::error("NOPERM no scripts").command("EVAL"), "scripts", ALL_BUT_DEADLINE);
    assert_eq!(names(&report, "probes", "result", "skipped").len(), 5);
}

#[test]
fn a_cache_that_forgets_scripts_is_found() {
    assert_finds(Fault::error("NOSCRIPT never").command("EVALSHA"), "script-cache", ALL_BUT_DEADLINE);
}

#[test]
fn a_proxy_that_hangs_up_on_a_command_spoils_no_other_probe() {
    assert_finds(Fault::disconnect().command("BLPOP"), "blocking-pop", "signal-list");
}

#[test]
fn each_limit_on_scripts_breaks_only_the_locks_that_meet_it() {
    for (probe, broken) in [
        ("undeclared-keys", "read-write"),
        ("time-in-scripts", "server-clock"),
        ("struct-in-scripts", "rate-limiter"),
    ] {
        assert_finds(Fault::error("ERR refused").command("EVAL").key(format!("*:{probe}")), probe, broken);
    }
}

#[test]
fn a_replica_supports_no_lock() {
    let fault = Fault::error("READONLY You can't write against a read only replica.").command("SET");
    assert_finds(fault, "exclusion", &format!("deadline {ALL_BUT_DEADLINE}"));
}

#[test]
fn keys_that_outlive_their_ttl_are_found() {
    let frozen = Server::builder().manual_clock().start().unwrap();
    assert_eq!(names(&report(&frozen), "probes", "result", "failed"), ["expiry"]);
}

#[test]
fn a_hidden_configuration_is_advice_and_no_failure() {
    let sandbox = Sandbox::start().unwrap();
    let _fault = sandbox.inject(Fault::error("ERR unknown command").command("INFO"));
    let report = report(&sandbox);
    assert_eq!((&report["ok"], report["advice"].as_array().unwrap().len()), (&true.into(), 3));
}

#[test]
fn the_check_leaves_the_data_as_it_found_it() {
    let server = Server::builder().start().unwrap();
    let mut target = Target::connect(server.addr());
    target.call(&["SET", "precious", "1"]);
    assert_eq!(report(&server)["ok"], true);
    assert_eq!(target.call(&["KEYS", "*"]).to_string(), r#"["precious"]"#);
}

#[test]
fn keys_that_the_check_cannot_remove_are_prefixed_and_expire() {
    let sandbox = Sandbox::start().unwrap();
    let _fault = sandbox.inject(Fault::disconnect().command("DEL"));
    report(&sandbox);
    let mut target = Target::connect(sandbox.addr());
    let keys = target.call(&["KEYS", "*"]);
    assert!(!keys.items().is_empty());
    for key in keys.items().iter().map(|key| key.text()) {
        assert!(key.starts_with("leasehold-check:"), "{key}");
        assert_ne!(target.call(&["TTL", &key]).text(), "-1", "{key}");
    }
}

#[test]
fn a_server_that_never_answers_is_unavailable_and_the_password_stays_secret() {
    let silent = TcpListener::bind("127.0.0.1:0").unwrap();
    let output = check(&[&format!("redis://:hunter2@{}", silent.local_addr().unwrap())]);
    let complaint = String::from_utf8(output.stderr).unwrap();
    assert_eq!(output.status.code(), Some(UNAVAILABLE), "{complaint}");
    assert!(complaint.contains("127.0.0.1") && !complaint.contains("hunter2"), "{complaint}");
}

#[test]
fn a_mistyped_url_is_explained() {
    let output = check(&["127.0.0.1"]);
    assert_eq!(output.status.code(), Some(2));
    assert!(String::from_utf8(output.stderr).unwrap().contains("it needs redis://"));
}
