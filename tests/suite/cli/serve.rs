//! `leasehold serve`: starting, stopping and reporting.

use std::io::{BufRead, Write};

use rustix::process::Signal;

use super::support::{Served, finish, leasehold, read_until_closed, serve, until};

#[test]
fn options_come_from_variables_unless_they_are_given() {
    let variables =
        [("LEASEHOLD_PORT", "0"), ("LEASEHOLD_MAX_MEMORY", "64mib"), ("LEASEHOLD_MAX_CLIENTS", "7")];
    let mut command = leasehold(["serve", "--memory", "--max-clients", "9"]);
    let server = Served::start(command.envs(variables).env("LEASEHOLD_BIND", "Localhost"));
    assert!(server.url.starts_with("redis://127.0.0.1:") && !server.url.ends_with(":6379"));
    let mut talk = server.talk();
    assert_eq!([talk.info("maxmemory"), talk.info("maxclients")], [64 << 20, 9]);
}

#[test]
fn a_stop_keeps_the_locks_and_the_restart_counts_them() {
    let dir = tempfile::tempdir().unwrap();
    let start = || {
        let mut command = leasehold(["serve", "--port", "0"]);
        Served::start(command.env("LEASEHOLD_DIR", dir.path()).env("LEASEHOLD_MEMORY", "No"))
    };
    let server = start();
    server.talk().expect("LOCK.ACQUIRE job ann LEASE 600000", "OK").expect("SET string bob NX", "OK");
    server.process.signal(Signal::TERM);
    server.process.finish().success();
    let server = start();
    assert_eq!(["locks_held", "locks_granted"].map(|field| server.talk().info(field)), [2, 0]);
    finish(serve(&[]).env("LEASEHOLD_DIR", dir.path())).failure(2, "LEASEHOLD_* variables");
}

#[test]
fn an_empty_variable_is_an_error_unless_an_option_overrides_it() {
    for (command, name) in [
        ("serve --port 0", "LEASEHOLD_DIR"),
        ("serve --port 0", "LEASEHOLD_MEMORY"),
        ("run job -- true", "LEASEHOLD_URL"),
        ("check", "LEASEHOLD_PASSWORD_FILE"),
    ] {
        let mut command = leasehold(command.split(' '));
        command.env("LEASEHOLD_URL", "nowhere").env(name, "");
        finish(&mut command).failure(2, &format!("{name} is set but empty"));
    }
    Served::start(serve(&[]).env("LEASEHOLD_PORT", "").env("LEASEHOLD_URL", ""))
        .talk()
        .expect("PING", "PONG");
}

#[test]
fn a_tilde_that_no_shell_has_expanded_means_home() {
    let (home, elsewhere) = (tempfile::tempdir().unwrap(), tempfile::tempdir().unwrap());
    let mut command = leasehold(["serve", "--port", "0", "--dir=~/locks"]);
    let _server = Served::start(command.env("HOME", home.path()).current_dir(&elsewhere));
    assert!(home.path().join("locks/lock").exists());
}

#[test]
fn a_size_needs_its_unit() {
    let end = finish(&mut serve(&["--max-memory", "512"]));
    assert!(end.status.code() == Some(2) && end.errors.contains("such as 512MiB"), "{end:?}");
}

#[test]
fn a_port_in_use_gets_a_one_line_cause() {
    let first = Served::plain();
    let port = first.url.rsplit_once(':').unwrap().1;
    let mut second = leasehold(["serve", "--memory", "--port", port]);
    assert!(finish(&mut second).failure(1, "in use").contains("another --port"));
}

#[test]
fn sigterm_answers_what_has_arrived_sends_waiters_away_and_exits_0() {
    let server = Served::plain();
    let (mut talk, mut waiter, _idle) = (server.talk(), server.talk(), server.socket());
    talk.expect("LOCK.ACQUIRE job ann LEASE 600000", "OK").expect("SETRANGE big 999999 x", "1000000");
    waiter.send(&["LOCK.ACQUIRE", "job", "bob", "LEASE", "1000", "WAIT", "FOREVER"]);
    until("it queues", || talk.info("locks_waiting") == 1);
    // These replies far exceed the limit on a connection's unsent output, so most of the commands have not
    // run when the signal comes.
    talk.0.get_mut().write_all(("GET big\r\nINCR n\r\n".repeat(60)).as_bytes()).unwrap();
    talk.0.fill_buf().unwrap();
    server.process.signal(Signal::TERM);
    assert_eq!(waiter.hear(), "closed");
    let replies = read_until_closed(talk.0);
    assert!(replies.len() > 60_000_000 && replies.ends_with("x\r\n:60\r\n"));
    let end = server.process.finish();
    assert!(end.status.success() && !end.errors.contains("had not read"), "{end:?}");
}

#[test]
fn a_client_that_never_reads_cannot_hold_up_a_stop() {
    let server = Served::plain();
    let mut talk = server.talk();
    talk.expect("SETRANGE big 49999999 x", "50000000").send(&["GET", "big"]);
    talk.0.fill_buf().unwrap();
    server.process.signal(Signal::INT);
    let end = server.process.finish();
    assert!(end.status.success() && end.errors.contains("had not read"), "{end:?}");
}

#[test]
fn info_counts_locks_of_every_kind() {
    let server = Served::plain();
    let (mut talk, mut waiter) = (server.talk(), server.talk());
    let counts = |talk: &mut super::support::Talk| {
        ["held", "waiting", "granted", "expired_while_held"].map(|name| talk.info(&format!("locks_{name}")))
    };
    talk.expect("LOCK.ACQUIRE native ann LEASE 600000", "OK").expect("LOCK.RENEW 700000 native ann", "[1]");
    talk.expect("SET string token NX PX 600000", "OK").expect("SET string token XX PX 700000", "OK");
    talk.expect("HSET shared mode read ann 1 bob 2", "3").expect("PEXPIRE shared 600000", "1");
    talk.expect("SET cached page PX 600000", "OK");
    talk.expect("HSET session user ann", "1").expect("PEXPIRE session 600000", "1");
    waiter.send(&["LOCK.ACQUIRE", "native", "bob", "LEASE", "600000", "WAIT", "FOREVER"]);
    until("it queues", || talk.info("locks_waiting") == 1);
    assert_eq!(counts(&mut talk), [3, 1, 3, 0]);

    talk.expect("PEXPIRE cached 1", "1").expect("PEXPIRE native 20", "1");
    assert_eq!(waiter.hear(), "OK");
    assert_eq!(counts(&mut talk), [3, 0, 4, 1]);
    assert_eq!(talk.info("locks_granted_after_wait"), 1);
    assert!(talk.info("locks_wait_longest_ms") >= 20 && talk.info("locks_wait_total_ms") >= 20);

    talk.expect("SET string plain", "OK").expect("HDEL shared mode ann bob", "3");
    assert_eq!(counts(&mut talk), [1, 0, 4, 1]);
    talk.expect("FLUSHALL", "OK");
    assert_eq!((counts(&mut talk), talk.info("used_memory")), ([0, 0, 4, 1], 0));
}
