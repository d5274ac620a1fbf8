//! Passwords, TLS and Unix sockets.

use std::io::Write;
use std::path::Path;
use std::process::Command;

use rcgen::{BasicConstraints, IsCa};
use rustix::process::Signal;
use tempfile::TempDir;

use super::support::{Running, Served, finish, leasehold, read_until_closed, run, serve, until};

pub fn file(dir: &TempDir, name: &str, contents: impl AsRef<[u8]>) -> String {
    let path = dir.path().join(name);
    std::fs::write(&path, contents).unwrap();
    path.to_str().unwrap().into()
}

/// A certificate for the loopback address, and its key.
pub fn identity() -> (String, String) {
    let made = rcgen::generate_simple_self_signed(["127.0.0.1".into()]).unwrap();
    (made.cert.pem(), made.signing_key.serialize_pem())
}

#[test]
fn an_address_that_others_can_reach_is_refused_without_a_password() {
    for address in ["0.0.0.0", "::", "[::]"] {
        finish(&mut serve(&["--bind", address])).failure(1, "--password-file");
    }
}

#[test]
fn a_password_file_may_be_saved_by_any_editor() {
    let dir = TempDir::new().unwrap();
    for text in ["open sésame", "open sésame\n", "open sésame\r\n", "\u{feff}open sésame\r\n\r\n"] {
        let path = file(&dir, "password", text);
        let server = Served::start(&mut serve(&["--password-file", &path]));
        let mut talk = server.talk();
        talk.expect("PING", "NOAUTH Authentication required.");
        assert_eq!(talk.call(&["AUTH", "open sésame"]), "OK");
        finish(&mut run(&server.url, &["--password-file", &path], "true")).success();
    }
}

#[test]
fn a_malformed_password_prevents_the_start_and_is_not_shown() {
    let dir = TempDir::new().unwrap();
    let start = || serve(&[]);
    for (bytes, cause) in [
        (&b"\n"[..], "empty"),
        (b"sesame \n", "ends with a space"),
        (b"\xff\xfes\0e\0", "UTF-8"),
        (b"s\0e\0", "UTF-8"),
    ] {
        let path = file(&dir, "password", bytes);
        assert!(!finish(start().env("LEASEHOLD_PASSWORD_FILE", path)).failure(2, cause).contains("sesame"));
    }
    finish(start().env("LEASEHOLD_PASSWORD", "")).failure(2, "LEASEHOLD_PASSWORD: it is empty");
    finish(start().arg("--password-file").arg(dir.path().join("absent"))).failure(2, "No such file");
    finish(&mut run("nowhere", &["--password-file", "absent"], "true")).failure(2, "No such file");
}

/// `run`, `locks` and `check`, each aimed at `url`.
fn clients(url: &str) -> [Command; 3] {
    [run(url, &[], "true"), leasehold(["locks", "--url", url]), leasehold(["check", url])]
}

#[test]
fn a_urls_own_password_comes_before_the_variable() {
    let server = Served::start(serve(&[]).env("LEASEHOLD_PASSWORD", "sesame"));
    for mut client in clients(&server.url.replace("://", "://:sesame@")) {
        finish(client.env("LEASEHOLD_PASSWORD", "another server's")).success();
    }
}

#[test]
fn each_mistake_about_tls_gets_its_remedy() {
    let dir = TempDir::new().unwrap();
    let start = |name, is_ca| {
        let mut params = rcgen::CertificateParams::new(["127.0.0.1".into()]).unwrap();
        params.is_ca = is_ca;
        let key = rcgen::KeyPair::generate().unwrap();
        let pem = file(&dir, name, params.self_signed(&key).unwrap().pem() + &key.serialize_pem());
        (Served::start(&mut serve(&["--tls-cert", &pem, "--tls-key", &pem])), pem)
    };
    let (valid, valid_pem) = start("valid.pem", IsCa::NoCa);
    let (authority, authority_pem) = start("authority.pem", IsCa::Ca(BasicConstraints::Unconstrained));
    // A fake server without TLS. It answers a handshake at once, while a real one may wait for a line's end.
    let plain = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let plain_url = format!("rediss://{}", plain.local_addr().unwrap());
    let refuser = std::thread::spawn(move || {
        for mut socket in plain.incoming().take(3).flatten() {
            socket.write_all(b"-ERR unknown command\r\n").unwrap();
            read_until_closed(socket);
        }
    });
    for (url, roots, remedy) in [
        (&valid.url.replace("rediss:", "redis:"), &valid_pem, "use rediss://"),
        (&plain_url, &valid_pem, "use redis://"),
        (&valid.url, &authority_pem, "SSL_CERT_FILE"),
        (&authority.url, &authority_pem, "CA:FALSE"),
    ] {
        for mut client in clients(url) {
            finish(client.env("SSL_CERT_FILE", roots)).failure(69, remedy);
        }
    }
    refuser.join().unwrap();
    for mut client in clients(&valid.url) {
        finish(client.env("SSL_CERT_FILE", &valid_pem)).success();
    }
}

#[test]
fn nothing_shows_the_password() {
    let server = Served::start(serve(&[]).env("LEASEHOLD_PASSWORD", "sesame"));
    let (mut monitor, mut talk) = (server.talk(), server.talk());
    monitor.expect("AUTH sesame", "OK").expect("MONITOR", "OK");
    assert!(talk.ask("AUTH sesame-ish").starts_with("WRONGPASS"));
    let commands = ["HELLO 2 AUTH default sesame", "AUTH sesame", "CONFIG GET *", "INFO all", "CLIENT LIST"];
    let mut shown = commands.map(|command| talk.ask(command)).concat();
    talk.expect("ECHO last", "last");
    while !shown.ends_with("\"last\"") {
        shown += &monitor.hear();
    }
    assert!(shown.contains("(redacted)"));
    assert!(!(shown + &server.url + &server.process.errors()).contains("sesame"));
}

#[test]
fn before_the_password_only_small_requests_are_read() {
    let server = Served::start(serve(&[]).env("LEASEHOLD_PASSWORD", "sesame"));
    for (request, error) in [("*11\r\n", "multibulk length"), ("*1\r\n$16385\r\n", "bulk length")] {
        let mut socket = server.socket();
        socket.write_all(request.as_bytes()).unwrap();
        assert_eq!(read_until_closed(socket), format!("-ERR Protocol error: unauthenticated {error}\r\n"));
    }
    // A pipeline that starts with the password may be of any length.
    let mut talk = server.talk();
    talk.0
        .get_mut()
        .write_all(format!("AUTH sesame\r\n{}QUIT\r\n", "PING\r\n".repeat(100_000)).as_bytes())
        .unwrap();
    assert_eq!(read_until_closed(talk.0).matches("+PONG").count(), 100_000);
}

#[test]
fn an_unauthenticated_client_that_sends_without_reading_is_closed_early() {
    let server = Served::start(serve(&[]).env("LEASEHOLD_PASSWORD", "sesame"));
    let (mut socket, megabyte) = (server.socket(), "PING\r\n".repeat(175_000));
    // The kernel's buffers take the first few megabytes.
    assert!((0..40).any(|_| socket.write_all(megabyte.as_bytes()).is_err()));
    server.talk().expect("AUTH sesame", "OK");
}

#[test]
fn an_http_request_runs_nothing() {
    let server = Served::plain();
    for start in ["POST / HTTP/1.1", "PUT / HTTP/1.1\r\nHost: localhost"] {
        let mut socket = server.socket();
        socket.write_all(format!("{start}\r\n\r\nSET door open\r\n").as_bytes()).unwrap();
        read_until_closed(socket);
    }
    server.talk().expect("DBSIZE", "0");
}

#[test]
fn over_tls_a_client_that_trusts_the_certificate_waits_for_a_lock_and_gets_it() {
    let (dir, (certificate, key)) = (TempDir::new().unwrap(), identity());
    let trusted = file(&dir, "trusted.pem", &certificate);
    // One file for the certificate and the key, as Windows would save it after a copy from YAML: with a byte
    // order mark, CRLF and indentation.
    let both = file(&dir, "both.pem", format!("\u{feff}{certificate}{key}").replace('\n', "\r\n  "));
    let server =
        Served::start(serve(&["--tls-cert", &both, "--tls-key", &both]).env("LEASEHOLD_PASSWORD", "sesame"));
    assert!(server.url.starts_with("rediss://127.0.0.1:"));
    let trusting =
        |roots: &str| [("SSL_CERT_FILE", roots.to_owned()), ("LEASEHOLD_PASSWORD", "sesame".into())];

    // A handshake that never ends holds up nobody, and the server closes its connection in the end.
    let silent = server.socket();
    let mut holder = Running::start(run(&server.url, &[], "echo in; read x").envs(trusting(&trusted)));
    assert_eq!(holder.line(), "in");
    let waiter = Running::start(run(&server.url, &[], "echo next").envs(trusting(&trusted)));
    let list =
        || finish(leasehold(["locks", "--json", "--url", &server.url]).envs(trusting(&trusted))).success();
    until("it queues", || list().contains("\"waiters\":1"));
    holder.say("");
    assert_eq!(waiter.finish().success(), "next\n");

    assert_eq!(server.talk().ask("PING"), "closed");
    until("the log gives the cause", || server.process.errors().contains("rediss://"));
    read_until_closed(silent);
    server.process.signal(Signal::TERM);
    let end = server.process.finish();
    assert!(end.status.success() && !end.errors.contains("had not read"), "{end:?}");
}

#[test]
fn a_bad_certificate_or_key_gets_a_one_line_cause() {
    let (dir, (certificate, key)) = (TempDir::new().unwrap(), identity());
    for (certificate, key, cause) in [
        (&key, &certificate, "TLS certificate: there is none"),
        (&certificate, &certificate, "TLS key: there is none"),
        (&certificate, &key.replace("PRIVATE", "ENCRYPTED PRIVATE"), "unencrypted"),
        (&certificate, &key[..100].into(), "TLS key: it is damaged"),
        (&certificate, &identity().1, "not the first certificate's"),
    ] {
        let (certificate, key) = (file(&dir, "cert.pem", certificate), file(&dir, "key.pem", key));
        finish(&mut serve(&["--tls-cert", &certificate, "--tls-key", &key])).failure(1, cause);
    }
}

#[test]
fn a_unix_socket_needs_the_password_is_reused_after_a_crash_and_is_removed_by_a_stop() {
    let dir = TempDir::new().unwrap();
    let path = dir.path().join("my locks.sock").to_str().unwrap().to_owned();
    let command = || serve(&["--unix-socket", &path]);
    drop(Served::start(&mut command()));
    assert!(Path::new(&path).exists());

    let server = Served::start(command().env("LEASEHOLD_PASSWORD", "sesame"));
    let url = server.process.line();
    finish(&mut command()).failure(1, "in use");
    finish(&mut run(&url, &[], "echo ran")).failure(77, "denied");
    let mut job = run(&format!("{url}?db=2&pass=sesame"), &["--fenced"], "echo $LEASEHOLD_TOKEN");
    assert!(finish(&mut job).success().trim().parse::<u64>().unwrap() > 0);
    // The one key is the lock's counter of fencing tokens.
    server.talk().expect("AUTH sesame", "OK").expect("SELECT 2", "OK").expect("DBSIZE", "1");
    server.process.signal(Signal::TERM);
    server.process.finish().success();
    assert!(!Path::new(&path).exists());
}

#[test]
fn a_file_in_the_sockets_place_is_left_alone() {
    let dir = TempDir::new().unwrap();
    let path = file(&dir, "notes", "precious");
    finish(&mut serve(&["--unix-socket", &path])).failure(1, "not a socket");
    assert_eq!(std::fs::read_to_string(path).unwrap(), "precious");
}
