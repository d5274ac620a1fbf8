//! `leasehold serve` and its directory. Dropping a process kills it with SIGKILL.

use std::fs;
use std::net::TcpListener;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::process::Command;

use crate::cli::support::{BINARY, Served, finish, leasehold, program};

/// `--max-clients` is low so that the server never warns about the machine's limit on open files.
pub fn serve_from(dir: &Path) -> Command {
    let mut command = leasehold(["serve", "--port", "0", "--max-clients", "100", "--dir"]);
    command.arg(dir);
    command
}

/// The total size of a directory's files. A file that a compaction removes meanwhile is skipped.
pub fn size_kib(dir: &Path) -> u64 {
    dir.read_dir().unwrap().filter_map(|file| file.ok()?.metadata().ok()).map(|file| file.len()).sum::<u64>()
        / 1024
}

#[test]
fn with_no_options_it_keeps_locks_and_tokens_in_a_private_directory_for_its_port() {
    let home = tempfile::tempdir().unwrap();
    let port = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port().to_string();
    let serve = || Served::start(leasehold(["serve", "--port", &port]).env_clear().env("HOME", home.path()));
    let token = serve().talk().ask("LOCK.ACQUIRE job ann LEASE 600000 FENCED");
    let server = serve();
    let mut talk = server.talk();
    talk.expect("LOCK.ACQUIRE job bob LEASE 600000 FENCED", "null");
    talk.expect("LOCK.ACQUIRE job ann LEASE 600000 FENCED", &token).expect("SHUTDOWN", "closed");

    let state = if cfg!(target_os = "macos") { "Library/Application Support" } else { ".local/state" };
    let (dir, end) = (home.path().join(state).join("leasehold").join(&port), server.process.finish());
    assert!(end.status.success() && end.errors.contains(dir.to_str().unwrap()), "{end:?}");
    for path in dir.read_dir().unwrap().map(|entry| entry.unwrap().path()).chain([dir]) {
        assert_eq!(path.metadata().unwrap().permissions().mode() & 0o077, 0, "{path:?}");
    }
}

#[test]
fn port_0_needs_the_option_dir_or_memory() {
    finish(&mut leasehold(["serve", "--port", "0", "--max-clients", "100"]))
        .failure(2, "--dir DIR, or --memory");
}

#[test]
fn a_directory_that_cannot_be_used_is_refused_in_one_line() {
    let dir = tempfile::tempdir().unwrap();
    let first = Served::start(&mut serve_from(dir.path()));
    finish(&mut serve_from(dir.path())).failure(1, "in use by another server");
    finish(&mut serve_from(&dir.path().join("lock/below"))).failure(1, "cannot create");

    first.talk().expect("INCR count", "1").expect("INCR count", "2");
    drop(first);
    let file = dir.path().join("journal-00000001");
    let mut bytes = fs::read(&file).unwrap();
    // The first record starts at offset 60, after the file's header. This byte is in that record's body.
    bytes[105] ^= 1;
    fs::write(&file, &bytes).unwrap();
    finish(&mut serve_from(dir.path())).failure(1, "journal-00000001 is damaged at offset 60");
    assert!(fs::read(&file).unwrap() == bytes && dir.path().read_dir().unwrap().count() == 2);
}

#[test]
fn a_write_that_fails_is_not_acknowledged_and_ends_the_server_with_its_cause() {
    let dir = tempfile::tempdir().unwrap();
    let script = r#"ulimit -f 2048; exec "$0" serve --port 0 --dir "$1""#;
    let server = Served::start(program("sh").args(["-c", script, BINARY]).arg(dir.path()));
    server.talk().expect("SET small value", "OK");
    assert_eq!(server.talk().call(&["SET", "large", &"x".repeat(3 << 20)]), "closed");
    let end = server.process.finish();
    assert!(end.status.code() == Some(1) && end.errors.contains("cannot write"), "{end:?}");

    Served::start(&mut serve_from(dir.path())).talk().expect("MGET small large", "[value null]");
}

#[test]
fn removing_the_lock_file_does_not_let_a_second_server_in() {
    let dir = tempfile::tempdir().unwrap();
    let _first = Served::start(&mut serve_from(dir.path()));
    fs::remove_file(dir.path().join("lock")).unwrap();
    finish(&mut serve_from(dir.path())).failure(1, "in use by another server");
}

#[test]
fn a_server_whose_files_are_removed_or_replaced_exits_with_the_cause() {
    let removals: [fn(&Path); 3] = [
        |dir| fs::remove_dir_all(dir).unwrap(),
        |dir| fs::remove_file(dir.join("journal-00000001")).unwrap(),
        |dir| fs::rename(dir.join("journal-00000001"), dir.join("journal-00000002")).unwrap(),
    ];
    for remove in removals {
        let dir = tempfile::tempdir().unwrap();
        drop(Served::start(&mut serve_from(dir.path())));
        let server = Served::start(&mut serve_from(dir.path()));
        remove(dir.path());
        let end = server.process.finish();
        assert!(end.status.code() == Some(1) && end.errors.contains("was removed or replaced"), "{end:?}");
    }
}

#[test]
fn a_key_that_matched_a_lock_pattern_is_still_a_lock_after_a_restart_without_the_pattern() {
    let dir = tempfile::tempdir().unwrap();
    let server = Served::start(serve_from(dir.path()).args(["--lock", "job:*", "--lock", "task:*"]));
    server.talk().expect("MSET job:1 a task:1 b other c", "OK");
    drop(server);
    assert_eq!(Served::start(&mut serve_from(dir.path())).talk().info("locks_held"), 2);
}

#[test]
fn a_kill_and_a_restart_do_not_move_an_ordinary_keys_deadline() {
    let dir = tempfile::tempdir().unwrap();
    let server = Served::start(&mut serve_from(dir.path()));
    let deadline = server.talk().expect("SET session x EX 29", "OK").ask("PEXPIRETIME session");
    drop(server);
    Served::start(&mut serve_from(dir.path())).talk().expect("PEXPIRETIME session", &deadline);
}
