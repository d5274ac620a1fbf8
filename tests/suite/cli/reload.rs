//! SIGHUP, and the log.

use rustix::process::Signal;
use tempfile::TempDir;

use super::access::{file, identity};
use super::support::{Served, finish, leasehold, serve, until};

const WRONGPASS: &str = "WRONGPASS invalid username-password pair or user is disabled.";

/// Sends SIGHUP, and waits until the server logs `logged` once more.
fn reload(server: &Served, logged: &str) {
    let count = || server.process.errors().matches(logged).count();
    let before = count();
    server.process.signal(Signal::HUP);
    until("it has logged the reload", || count() > before);
}

#[test]
fn a_hangup_with_nothing_to_reload_is_survived() {
    let server = Served::plain();
    reload(&server, "nothing to reload");
    server.talk().expect("PING", "PONG");
}

#[test]
fn a_password_is_rotated_with_no_restart_and_a_bad_file_changes_nothing() {
    let dir = TempDir::new().unwrap();
    let server = Served::start(&mut serve(&["--password-file", &file(&dir, "password", "old-secret\n")]));
    let mut holder = server.talk();
    holder.expect("AUTH old-secret", "OK").expect("LOCK.ACQUIRE job ann LEASE 600000", "OK");
    for (text, logged, replies) in [
        ("new-secret\r\nold-secret\r\n", "reloaded 2 passwords", ["OK", "OK"]),
        ("\n", "old settings stay: cannot use the password file", ["OK", "OK"]),
        ("new-secret\n", "reloaded 1 password", [WRONGPASS, "OK"]),
    ] {
        file(&dir, "password", text);
        reload(&server, logged);
        server.talk().expect("AUTH old-secret", replies[0]).expect("AUTH new-secret", replies[1]);
    }
    holder.expect("LOCK.RELEASE job ann", "1");
    assert!(!server.process.errors().contains("-secret"));
}

#[test]
fn a_certificate_is_rotated_only_together_with_its_key() {
    let dir = TempDir::new().unwrap();
    let ((old_cert, old_key), (new_cert, new_key)) = (identity(), identity());
    let paths = [("cert", &*old_cert), ("key", &old_key), ("password", "old")]
        .map(|(name, contents)| file(&dir, name, contents));
    let options = ["--tls-cert", &paths[0], "--tls-key", &paths[1], "--password-file", &paths[2]];
    let server = Served::start(&mut serve(&options));
    let connect = |roots: &str, password| {
        let variables = [("SSL_CERT_FILE", &*file(&dir, "roots", roots)), ("LEASEHOLD_PASSWORD", password)];
        finish(leasehold(["locks", "--url", &server.url]).envs(variables)).success();
    };
    file(&dir, "cert", &new_cert);
    file(&dir, "password", "new");
    reload(&server, "old settings stay: the TLS key is not the first certificate's");
    connect(&old_cert, "old");

    file(&dir, "key", &new_key);
    reload(&server, "reloaded the TLS certificate and 1 password");
    connect(&new_cert, "new");
}

#[test]
fn failed_logins_and_a_full_server_are_logged_but_cannot_flood_the_log() {
    // In a minute, the log takes five lines about wrong passwords and one about refused writes.
    for (level, expected) in [("warn", [5, 1]), ("ERROR", [0, 0])] {
        let options = ["--max-memory", "1KiB", "--log-level", level];
        let server = Served::start(serve(&options).env("LEASEHOLD_PASSWORD", "sesame"));
        let mut talk = server.talk();
        talk.expect("AUTH sesame", "OK").expect("SETRANGE filler 2000 x", "2001");
        for _ in 0..100 {
            assert!(talk.expect("AUTH guess", WRONGPASS).ask("SET new x").starts_with("OOM"));
        }
        let log = server.process.errors();
        let lines = ["wrong password client=\"127.0.0.1:", "refusing writes"];
        assert_eq!(lines.map(|line| log.matches(line).count()), expected, "{log}");
        assert!(!log.contains("guess"));
    }
}
