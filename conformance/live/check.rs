//! `leasehold check` on real deployments.

use std::process::Command;

use crate::cluster;
use crate::real::{Flavor, RealServer};
use crate::support::call;

/// The exit status, and all that was printed.
fn check(url: &str, password: Option<&str>) -> (i32, String) {
    let mut command = Command::new(env!("CARGO_BIN_EXE_leasehold"));
    let output =
        command.args(["check", url]).envs(password.map(|it| ("LEASEHOLD_PASSWORD", it))).output().unwrap();
    (output.status.code().unwrap(), String::from_utf8([output.stdout, output.stderr].concat()).unwrap())
}

#[test]
fn redis_valkey_and_each_node_of_a_cluster_pass_and_are_left_empty() {
    for server in [RealServer::redis(), RealServer::valkey()].into_iter().chain(cluster::start()) {
        let (status, report) = check(&server.url(), None);
        assert_eq!(status, 0, "{report}");
        assert_eq!(call::<usize>(&server.url(), "DBSIZE"), 0);
    }
}

#[test]
fn a_policy_that_evicts_gets_advice_and_still_passes() {
    let server = RealServer::start(Flavor::Redis, "maxmemory 100mb\nmaxmemory-policy volatile-lru");
    let (status, report) = check(&server.url(), None);
    assert!(status == 0 && report.contains("the eviction policy is volatile-lru"), "{report}");
}

#[test]
fn a_user_who_may_not_publish_is_sent_to_the_spin_lock() {
    let server = RealServer::start(Flavor::Redis, "user default on >secret ~* &* +@all -publish");
    let (status, report) = check(&server.url(), Some("secret"));
    assert!(status == 1 && report.contains("use the spin lock"), "{report}");
    let (status, report) = check(&server.url(), None);
    assert!(status == 69 && report.contains("NOAUTH"), "{report}");
}
