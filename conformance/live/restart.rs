//! Real Redisson and the Rust client, holding their locks while leasehold is killed and started again.

use std::io::{BufRead, BufReader};
use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::thread;
use std::time::Duration;

use leasehold::{Lease, Wait};

use crate::redisson::Redisson;
use crate::support::{assert_busy, options};

/// Long enough for Redisson to reconnect, which it tries at growing intervals.
const LEASE: Duration = Duration::from_secs(15);
/// Long enough that a renewal falls due while the server is down.
const DOWNTIME: Duration = Duration::from_secs(6);

struct KillOnDrop(Child);

impl Drop for KillOnDrop {
    fn drop(&mut self) {
        self.0.kill().and_then(|()| self.0.wait()).unwrap();
    }
}

/// Starts `leasehold serve`, and returns the process and its URL.
fn serve(dir: &Path, port: &str) -> (KillOnDrop, String) {
    let mut command = Command::new(env!("CARGO_BIN_EXE_leasehold"));
    command.args(["serve", "--port", port, "--dir"]).arg(dir).stdout(Stdio::piped());
    let (mut server, mut url) = (KillOnDrop(command.spawn().unwrap()), String::new());
    BufReader::new(server.0.stdout.take().unwrap()).read_line(&mut url).unwrap();
    (server, url.trim().into())
}

#[test]
fn holders_keep_their_locks_across_a_restart_while_rivals_are_refused() {
    let dir = tempfile::tempdir().unwrap();
    let (server, url) = serve(dir.path(), "0");
    let java = Redisson::with_watchdog(&[&url], LEASE);
    let java_holder = java.thread();
    // A Java command is `KIND NAME ACTION [WAIT_MS]`. The locks are named "java" and "rust", after their
    // holders. The action `token` acquires a lock and replies with its fencing token.
    let java_token: u64 = java_holder.call("fenced java token 0").parse().unwrap();
    let lock = options().connect_blocking(&url).unwrap().lock("rust").fenced();
    let guard = lock.lease(Lease::renewed(LEASE)).acquire_blocking(Wait::NONE).unwrap();

    drop(server);
    thread::sleep(DOWNTIME);
    let _server = serve(dir.path(), url.rsplit(':').next().unwrap());

    // Both rivals wait for longer than the restored leases last, so only renewals can keep them out.
    let (java_rival, rust_rival) = (Redisson::connect(&url), options().connect_blocking(&url).unwrap());
    let (java_rival, wait) = (java_rival.thread(), LEASE + Duration::from_secs(2));
    java_rival.begin(&format!("lock rust acquire {}", wait.as_millis()));
    assert_busy(&rust_rival.lock("java"), Wait::up_to(wait));
    assert_eq!(java_rival.finish(), "false");

    java_holder.expect("fenced java release", "ok");
    let rust_token = guard.token();
    guard.release_blocking().unwrap();
    assert!(java_rival.call("fenced rust token 0").parse::<u64>().unwrap() > rust_token);
    assert!(rust_rival.lock("java").fenced().acquire_blocking(Wait::NONE).unwrap().token() > java_token);
}
