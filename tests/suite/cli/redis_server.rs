//! `leasehold redis-server`, started as harnesses and people start `redis-server`.

use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;
use std::os::unix::fs::PermissionsExt;
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::process::{Command, Stdio};

use rustix::process::{Pid, Signal, kill_process};
use tempfile::{TempDir, tempdir};

use super::support::{BINARY, Running, Served, finish, leasehold, program, until};
use crate::server::subscribers::{CHANNEL, messages_for_two_releases};

/// Runs in `dir`, with the arguments split at spaces. `''` stands for an empty argument.
fn redis_server(dir: &TempDir, arguments: &str) -> Command {
    let mut command = leasehold(["redis-server"]);
    command.args(arguments.split_whitespace().map(|word| word.replace("''", ""))).current_dir(dir);
    command
}

/// Redis has no way to ask for any free port.
fn free_port() -> u16 {
    TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port()
}

fn ready(command: &mut Command) -> Running {
    let process = Running::start(command);
    while !process.line().contains("Ready to accept connections") {}
    process
}

/// Starts the server, with `--port` and a free port added after the other arguments.
fn served(dir: &TempDir, arguments: &str) -> Served {
    let port = free_port();
    let process = ready(&mut redis_server(dir, &format!("{arguments} --port {port}")));
    Served { process, url: format!("redis://127.0.0.1:{port}") }
}

fn ping(socket: &Path) -> String {
    let mut stream = UnixStream::connect(socket).unwrap();
    stream.write_all(b"PING\r\n").unwrap();
    BufReader::new(stream).lines().next().unwrap().unwrap()
}

fn names_in(dir: &TempDir) -> Vec<String> {
    let entries = std::fs::read_dir(dir).unwrap();
    let mut names: Vec<_> = entries.map(|entry| entry.unwrap().file_name().into_string().unwrap()).collect();
    names.sort();
    names
}

#[test]
fn a_link_named_redis_server_prints_the_version_that_info_gives() {
    let dir = tempdir().unwrap();
    let link = dir.path().join("redis-server");
    std::os::unix::fs::symlink(BINARY, &link).unwrap();
    let version = leasehold::Server::REDIS_VERSION;
    for flag in ["-v", "--version"] {
        let line = finish(program(link.to_str().unwrap()).arg(flag)).success();
        assert!(line.starts_with(&format!("Redis server v={version} sha=")), "{line}");
    }
    assert!(
        served(&dir, "--save ''").talk().ask("INFO server").contains(&format!("redis_version:{version}"))
    );
}

#[test]
fn settings_come_from_standard_input_and_port_zero_opens_no_port() {
    let (dir, sockets) = (tempdir().unwrap(), tempdir().unwrap());
    let socket = sockets.path().join("redis.sock");
    let mut server = redis_server(&dir, "-").stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
    writeln!(server.stdin.take().unwrap(), "port 0\nunixsocket {}\nunixsocketperm 770", socket.display())
        .unwrap();
    let mut lines = BufReader::new(server.stdout.take().unwrap()).lines().map(Result::unwrap);
    let line = lines.find(|line| line.contains("The server is now ready to accept connections"));
    let (reply, mode) = (ping(&socket), socket.metadata().unwrap().permissions().mode());
    kill_process(Pid::from_child(&server), Signal::TERM).unwrap();
    assert!(server.wait().unwrap().success());
    assert!(line.unwrap().contains("Ready to accept connections unix"));
    assert_eq!((&*reply, mode & 0o777), ("+PONG", 0o770));
    assert_eq!((names_in(&dir).len(), names_in(&sockets)), (0, vec!["redis.sock.leasehold".into()]));
}

#[test]
fn a_file_works_as_people_write_it_and_options_override_it() {
    let dir = tempdir().unwrap();
    std::fs::write(dir.path().join("limits.conf"), "maxclients 77\rMaxMemory 2GB").unwrap();
    // The file has a byte-order mark, Latin-1 text, CRLF line ends, mixed case and an escape in quotes.
    let text: &[u8] = b"\xef\xbb\xbf# Caf\xe9's server\r\n\r\n  PORT 1\r\nBind 127.0.0.1 -::1\r\n\
        requirepass \"open \\x73esame#1\"\r\n\tinclude 'limits.conf'\r\nsave 900 1\r\nsave \"\"\r\nAppendOnly No\r\n\
        notify-keyspace-events Ex\r\nclient-output-buffer-limit pubsub 32mb 8mb 60\r\nreplicaof NO ONE\r\nhz 10";
    std::fs::write(dir.path().join("redis.conf"), text).unwrap();
    let server = served(&dir, "redis.conf --maxclients 55");
    let mut talk = server.talk();
    talk.expect("PING", "NOAUTH Authentication required.");
    assert_eq!(talk.call(&["AUTH", "open sesame#1"]), "OK");
    talk.expect("CONFIG GET maxmemory", "[maxmemory 2147483648]")
        .expect("CONFIG GET maxclients", "[maxclients 55]")
        .expect("CONFIG GET notify-keyspace-events", "[notify-keyspace-events xE]");
    assert_eq!(names_in(&dir), ["limits.conf", "redis.conf"]);
}

#[test]
fn it_is_durable_unless_both_kinds_of_persistence_are_off() {
    for (settings, kept) in [
        ("", "ann"),
        ("--appendonly no", "ann"),
        ("--save '' --appendonly yes", "ann"),
        ("--save '' --save 60 1", "ann"),
        ("--save ''", "null"),
        ("--save", "null"),
    ] {
        let (dir, arguments) = (tempdir().unwrap(), format!("--dir . {settings}"));
        served(&dir, &arguments).talk().expect("SET door ann", "OK");
        assert_eq!(served(&dir, &arguments).talk().ask("GET door"), kept, "{settings}");
    }
}

#[test]
fn servers_share_a_working_directory_but_not_their_data() {
    let dir = tempdir().unwrap();
    let (first, second) = (served(&dir, ""), served(&dir, ""));
    first.talk().expect("SET door ann", "OK");
    second.talk().expect("GET door", "null");
    let _third = served(&dir, "--dir .");
    let _fourth = served(&dir, "--dir . --dbfilename other.rdb");
    let mut fifth = redis_server(&dir, &format!("--dir . --port {}", free_port()));
    assert!(finish(&mut fifth).errors.contains("its own dir or dbfilename"));
}

#[test]
fn what_it_cannot_honour_is_refused_by_name() {
    let dir = tempdir().unwrap();
    std::fs::write(dir.path().join("old.rdb"), "REDIS0011").unwrap();
    std::fs::write(dir.path().join("loop.conf"), "include loop.conf").unwrap();
    std::fs::write(dir.path().join("wide.conf"), b"\xff\xfep\0o\0r\0t\0").unwrap();
    std::fs::write(dir.path().join("note.conf"), "\r\nport 7000 # ours\r\n").unwrap();
    std::fs::write(dir.path().join("open.conf"), "requirepass \"sesame").unwrap();
    for (arguments, cause) in [
        ("--replicaof 127.0.0.1 1", "--replicaof: leasehold has no replication"),
        ("--cluster-enabled yes", "--cluster-enabled: "),
        ("--sentinel", "--sentinel: "),
        ("--loadmodule json.so", "--loadmodule: "),
        ("--rename-command FLUSHALL ''", "--rename-command: "),
        ("--databases 64", "--databases: expected a number from 1 to 16"),
        ("--maxmemory 1mb --maxmemory-policy allkeys-lru", "maxmemory-policy: leasehold never evicts"),
        ("--maxmemory 1.5gb", "--maxmemory: expected a whole size"),
        ("--requirepas sesame", "--requirepas: there is no such setting"),
        ("--requirepass open sesame", "--requirepass: it takes one value"),
        ("--appendonly true", "--appendonly: expected one of yes, no"),
        ("--save 60", "--save: expected pairs"),
        ("--dir absent", "--dir: cannot use \"absent\""),
        ("--dbfilename old.rdb", "\"old.rdb\" is Redis's data"),
        ("--tls-port 1", "tls-port: "),
        ("--port 0", "listen nowhere"),
        ("absent.conf", "cannot read \"absent.conf\""),
        ("loop.conf", "does it include itself?"),
        ("wide.conf", "wide.conf is UTF-16"),
        ("note.conf", "note.conf, line 2: port: a comment needs a line of its own"),
        ("open.conf", "open.conf, line 1: its quotes are unbalanced"),
    ] {
        let (file, options) = arguments.split_at(arguments.find("--").unwrap_or(arguments.len()));
        let mut command = redis_server(&dir, &format!("{file} --port {} {options}", free_port()));
        let message = finish(&mut command).failure(2, cause);
        assert!(!message.contains("sesame"), "{message}");
    }
}

#[test]
fn a_public_address_needs_a_password_even_with_protected_mode_off() {
    let dir = tempdir().unwrap();
    for addresses in ["0.0.0.0", "*", "127.0.0.1 ::*"] {
        let arguments = format!("--protected-mode no --bind {addresses} --port {}", free_port());
        finish(&mut redis_server(&dir, &arguments)).failure(1, "set requirepass");
    }
}

/// Only Linux has all of 127.0.0.0/8 as loopback.
#[cfg(target_os = "linux")]
#[test]
fn it_listens_on_each_address_that_is_bound_and_by_default_on_no_other() {
    let dir = tempdir().unwrap();
    let at_second_address = |server: &Served| server.url.replace("redis://127.0.0.1", "127.0.0.2");
    let mut server = served(&dir, "--save '' --bind 127.0.0.1 127.0.0.2");
    server.talk().expect("SET door ann", "OK");
    server.url = format!("redis://{}", at_second_address(&server));
    server.talk().expect("GET door", "ann");
    let server = served(&dir, "--save '' --protected-mode no");
    assert!(std::net::TcpStream::connect(at_second_address(&server)).is_err());
}

#[test]
fn a_daemon_is_ready_when_its_starter_exits_and_keeps_its_files_in_dir() {
    let dir = tempdir().unwrap();
    let data = dir.path().join("data");
    std::fs::create_dir(&data).unwrap();
    let arguments = "--daemonize yes --dir data --port 0 --unixsocket sock --pidfile pid --logfile log";
    finish(&mut redis_server(&dir, arguments)).success();
    let pid = std::fs::read_to_string(data.join("pid")).unwrap().trim().parse().unwrap();
    let (reply, second) = (ping(&data.join("sock")), finish(&mut redis_server(&dir, arguments)));
    kill_process(Pid::from_raw(pid).unwrap(), Signal::TERM).unwrap();
    until("the pid file is removed", || !data.join("pid").exists());
    assert_eq!(reply, "+PONG");
    second.failure(1, "cannot listen on \"sock\"");
    let log = std::fs::read_to_string(data.join("log")).unwrap();
    assert!(log.contains("Ready to accept connections") && log.contains("stopping"), "{log}");
}

#[test]
fn it_broadcasts_each_release_of_a_lock_whereas_serve_merges_them() {
    let dir = tempdir().unwrap();
    for (server, messages) in [(served(&dir, "--save ''"), 2), (Served::plain(), 1)] {
        let (mut talk, mut subscriber) = (server.talk(), server.talk());
        subscriber.ask(&format!("SUBSCRIBE {CHANNEL}"));
        // The payload is the last word of `[message CHANNEL PAYLOAD]`.
        let next_message = || subscriber.hear().rsplit([' ', ']']).nth(1).unwrap().into();
        assert_eq!(messages_for_two_releases(|command| drop(talk.ask(command)), next_message), messages);
    }
}
