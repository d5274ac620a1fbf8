//! `leasehold run` beside a server that restarts or stalls, and beside waiters that have been stopped.

use std::io::BufRead;

use rustix::process::Signal;

use super::access::{file, identity};
use super::support::{Running, Served, leasehold, run, until};

/// Stops a server, and returns the command that starts another on its port.
fn stop(server: Served) -> std::process::Command {
    leasehold(["serve", "--memory", "--port", server.url.rsplit(':').next().unwrap()])
}

#[test]
fn a_waiting_run_and_a_new_one_both_outlast_a_restart() {
    let server = Served::plain();
    let (url, mut talk) = (server.url.clone(), server.talk());
    talk.expect("LOCK.ACQUIRE job ann LEASE 600000", "OK");
    let waiting = Running::start(&mut run(&url, &["--timeout", "1s"], "echo ran"));
    until("it queues", || talk.info("locks_waiting") == 1);
    let mut start_again = stop(server);

    let long_timeout = Running::start(&mut run(&url, &["--timeout", "1m"], "echo ran"));
    let long_wait = Running::start(&mut run(&url, &["--timeout", "1s", "--wait", "5m"], "echo ran"));
    until("they say why they wait", || {
        [&waiting, &long_wait].iter().all(|it| it.errors().contains("an outage"))
    });
    let _server = Served::start(&mut start_again);
    for job in [waiting, long_timeout, long_wait] {
        assert_eq!(job.finish().success(), "ran\n");
    }
}

#[test]
fn a_stopped_waiter_does_not_block_the_queue_for_its_lease() {
    let server = Served::plain();
    let mut talk = server.talk();
    talk.expect("LOCK.ACQUIRE job ann LEASE 600000", "OK");
    let [stopped, next] = [1, 2].map(|place| {
        let waiter = Running::start(&mut run(&server.url, &["--lease", "1h"], "echo ran"));
        until("it queues", || talk.info("locks_waiting") == place);
        waiter
    });
    stopped.signal(Signal::STOP);
    // A waiter that queued under 100 ms ago would be granted its whole lease, so BLPOP lets 200 ms pass.
    // After that, a waiter keeps the lock only if it renews, which a stopped one cannot do.
    talk.expect("BLPOP nothing 0.2", "null").expect("LOCK.RELEASE job ann", "1");
    assert_eq!(next.finish().success(), "ran\n");
    stopped.signal(Signal::CONT);
    assert_eq!(stopped.finish().success(), "ran\n");
}

/// Writes a new certificate and key for the server, and makes that certificate the only trusted root.
fn rotate_certificate(dir: &tempfile::TempDir) -> (String, String) {
    let (certificate, key) = identity();
    (file(dir, "server.pem", certificate.clone() + &key), file(dir, "roots.pem", certificate))
}

#[test]
fn a_waiting_run_reads_its_trusted_roots_again() {
    run_outlasts_a_tls_restart(|dir| drop(rotate_certificate(dir)));
}

#[test]
fn a_waiting_run_keeps_its_trusted_roots_while_their_file_is_empty() {
    run_outlasts_a_tls_restart(|dir| drop(file(dir, "roots.pem", "")));
}

/// Restarts a TLS server while a `run` waits, and calls `change_files` while the server is down.
fn run_outlasts_a_tls_restart(change_files: impl FnOnce(&tempfile::TempDir)) {
    let dir = tempfile::tempdir().unwrap();
    let (pem, roots) = rotate_certificate(&dir);
    let tls = ["--tls-cert", &pem, "--tls-key", &pem];
    let server = Served::start(super::support::serve(&[]).args(tls));
    let start = |args: &[&str]| {
        Running::start(leasehold(args).env("SSL_CERT_FILE", &roots).env_remove("SSL_CERT_DIR"))
    };
    let url = server.url.clone();
    start(&["run", "--url", &url, "--hold-at-least", "1h", "job", "--", "true"]).finish().success();
    let waiter = start(&["run", "--url", &url, "job", "--", "echo", "ran"]);
    until("it queues", || {
        start(&["locks", "--url", &url, "--json"]).finish().success().contains("\"waiters\":1")
    });

    let mut start_again = stop(server);
    change_files(&dir);
    let _server = Served::start(start_again.args(tls));
    assert_eq!(waiter.finish().success(), "ran\n");
}

#[test]
fn a_script_that_runs_to_its_time_limit_costs_no_waiting_run_its_place() {
    let (server, dir) = (Served::plain(), tempfile::tempdir().unwrap());
    let mut talk = server.talk();
    talk.expect("LOCK.ACQUIRE job ann LEASE 600000", "OK");
    let waiters = [1, 2, 3, 4, 5, 6].map(|place| {
        let waiter =
            Running::start(run(&server.url, &[], &format!("echo {place} >> order")).current_dir(&dir));
        until("it queues", || talk.info("locks_waiting") == place);
        waiter
    });
    let mut stalled = server.talk();
    stalled.send(&["EVAL", "while true do end", "0"]);
    stalled.0.read_line(&mut String::new()).unwrap();
    talk.expect("LOCK.RELEASE job ann", "1");
    for waiter in waiters {
        waiter.finish().success();
    }
    assert_eq!(std::fs::read_to_string(dir.path().join("order")).unwrap(), "1\n2\n3\n4\n5\n6\n");
}

#[test]
fn run_locks_and_check_take_the_same_connection_options() {
    let server = Served::plain();
    for (command, rest) in [("run", &["job", "--", "true"][..]), ("locks", &[]), ("check", &[])] {
        let options = [command, "--url", &server.url, "--timeout", "1m", "--replicas", "0"];
        Running::start(leasehold(options).args(rest)).finish().success();
    }
}
