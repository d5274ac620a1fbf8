//! `leasehold check` on real deployments.

use crate::cluster;
use crate::real::{Flavor, RealServer};
use crate::support::{call, leasehold, leasehold_with};

/// The exit status when the server cannot be reached, or refuses the password.
const EXIT_UNAVAILABLE: i32 = 69;

#[test]
fn redis_valkey_and_each_node_of_a_cluster_pass_and_are_left_empty() {
    for server in [RealServer::redis(), RealServer::valkey()].into_iter().chain(cluster::start()) {
        leasehold(&["check", &server.url()]).expect(0, "works");
        assert_eq!(call::<usize>(&server.url(), "DBSIZE"), 0);
    }
}

#[test]
fn a_policy_that_evicts_gets_advice_and_still_passes() {
    let server = RealServer::start(Flavor::Redis, "maxmemory 100mb\nmaxmemory-policy volatile-lru");
    leasehold(&["check", &server.url()]).expect(0, "the eviction policy is volatile-lru");
}

#[test]
fn a_user_who_may_not_publish_is_advised_to_use_the_spin_lock() {
    let server = RealServer::start(Flavor::Redis, "user default on >secret ~* &* +@all -publish");
    leasehold_with(&["check", &server.url()], &[("LEASEHOLD_PASSWORD", "secret")])
        .expect(1, "use the spin lock");
    leasehold(&["check", &server.url()]).expect(EXIT_UNAVAILABLE, "NOAUTH");
}
