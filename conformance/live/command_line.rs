//! `leasehold locks` and `leasehold run` on real Redis.

use std::process::Command;

use serde_json::{Value, json};

use crate::cluster;
use crate::real::RealServer;
use crate::redisson::Redisson;
use crate::support::{call, eventually, options, take};

const BINARY: &str = env!("CARGO_BIN_EXE_leasehold");

fn output(url: &str, args: &[&str]) -> String {
    let output = Command::new(BINARY).args(args).env("LEASEHOLD_URL", url).output().unwrap();
    assert!(output.status.success(), "{output:?}");
    String::from_utf8(output.stdout).unwrap()
}

/// Reduces the output of `locks --json` to one `[name, kind, holders, waiters]` for each lock. The last two
/// are counts.
fn summary(json: &str) -> Value {
    let locks: Vec<Value> = serde_json::from_str(json).unwrap();
    assert!(locks.iter().all(|lock| lock["time_left_ms"].as_u64() > Some(0)));
    let holders = |lock: &Value| lock["holders"].as_array().unwrap().len();
    locks.iter().map(|lock| json!([lock["name"], lock["kind"], holders(lock), lock["waiters"]])).collect()
}

#[test]
fn locks_finds_redissons_locks_and_waiters_among_other_data() {
    let server = RealServer::redis();
    let (url, java) = (server.url(), Redisson::connect(&server.url()));
    // A Java thread's commands are `KIND NAME acquire WAIT_MS [LEASE_MS]` and `KIND NAME release`.
    let [first, second, third] = [(); 3].map(|()| java.thread());
    for lock in ["lock a", "fair b", "read c", "write d", "lock gone"] {
        first.expect(&format!("{lock} acquire 0 600000"), "true");
    }
    first.expect("lock gone release", "ok");
    second.expect("read c acquire 0 600000", "true");
    second.begin_waiting("lock a acquire 600000");
    third.begin_waiting("fair b acquire 600000");
    for command in [
        "SET e 9f86d081884c7d659a2feaa0c55ad015 NX PX 600000",
        "SET counter 1",
        "HSET session user ann",
        "EXPIRE session 600",
    ] {
        call::<()>(&url, command);
    }
    call::<()>(&url, &format!("SET page {} PX 600000", "x".repeat(1000)));
    let expected = json!([
        ["a", "exclusive", 1, 1],
        ["b", "exclusive", 1, 1],
        ["c", "read", 2, 0],
        ["d", "write", 1, 0],
        ["e", "string", 1, 0]
    ]);
    let listed = || summary(&output(&url, &["locks", "--json"]));
    let has_waiter = |lock: usize| listed()[lock][3] == 1;
    eventually("both wait", || has_waiter(0) && has_waiter(1));
    assert_eq!(listed(), expected);
    first.expect("lock a release", "ok");
    first.expect("fair b release", "ok");
    assert_eq!([second.finish(), third.finish()], ["true", "true"]);
}

#[test]
fn locks_asks_every_primary_of_a_cluster() {
    let nodes = cluster::start();
    let client = options().connect_blocking(nodes[0].url()).unwrap();
    let names: Vec<_> = (10..40).map(|number| format!("job:{number}")).collect();
    let _guards: Vec<_> = names.iter().map(|name| take(&client.lock(name))).collect();
    let expected: Value = names.iter().map(|name| json!([name, "exclusive", 1, 0])).collect();
    assert_eq!(summary(&output(&nodes[1].url(), &["locks", "--json"])), expected);
}

#[test]
fn run_holds_a_lock_on_redis_and_on_a_majority() {
    let servers = [RealServer::redis(), RealServer::valkey(), RealServer::redis()];
    let urls = servers.each_ref().map(RealServer::url);
    assert_eq!(output(&urls[0], &["run", "--fenced", "job", "--", "printenv", "LEASEHOLD_TOKEN"]), "1\n");
    servers[2].pause();
    let inside = output(&urls.join(" "), &["run", "job", "--", BINARY, "locks", "--json", "--url", &urls[1]]);
    assert_eq!(summary(&inside), json!([["job", "exclusive", 1, 0]]));
    assert_eq!(output(&urls[1], &["locks", "--json"]), "[]\n");
}
