//! Opens tests/fixtures/format-1, a data directory that every later version must be able to read. Never
//! regenerate that directory: add another beside it.
//!
//! Its first file was written by a compaction, and has a whole value of each type. Its second was written by
//! a later run of the server, and has every kind of effect.

use std::fs;
use std::path::Path;

use leasehold::Server;
use tempfile::TempDir;

use crate::server::Talk;

pub fn copy(from: &Path, to: &Path) {
    for entry in from.read_dir().unwrap().map(Result::unwrap) {
        fs::copy(entry.path(), to.join(entry.file_name())).unwrap();
    }
}

/// Copies a directory of tests/fixtures, and starts a server on the copy with a manual clock. The copy is
/// removed when the `TempDir` is dropped.
pub fn open_fixture(name: &str) -> (TempDir, Server) {
    let dir = tempfile::tempdir().unwrap();
    copy(&Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/fixtures").join(name), dir.path());
    let server = Server::builder().dir(dir.path()).manual_clock().start().unwrap();
    (dir, server)
}

#[test]
fn a_directory_in_format_1_opens() {
    let (_dir, server) = open_fixture("format-1");
    let talk = Talk::to(&server);
    // On a manual clock no downtime is counted, so each TTL is what was left when the fixture was written.
    for (command, reply) in [
        ("DBSIZE", "12"),
        ("HGETALL fenced", "{ann 1}"),
        ("PTTL fenced", "3597451"),
        ("LOCK.ACQUIRE fenced ann LEASE 1 FENCED", "3"),
        ("LOCK.ACQUIRE fenced-later bob LEASE 1 FENCED", "1"),
        ("GET redisson_lock_token:{plain}", "1"),
        ("LOCK.LIST 0 MATCH claim* COUNT 99", "[0 [claimed]]"),
        ("PTTL claimed", "22533"),
        ("GET string", "hello world"),
        ("PTTL string", "-1"),
        ("HGETALL hash", "{b 2 c 3}"),
        ("SMISMEMBER set a b c", "[0 1 1]"),
        ("LRANGE list 0 -1", "[x c y]"),
        ("ZRANGE sorted 0 -1", "[c b]"),
        ("ZCOUNT sorted 2.5 2.5", "1"),
    ] {
        talk.expect(command, reply);
    }
    // cy took this lock without a fencing token. The counter's 1 is not cy's, so cy must get a new token.
    assert!(talk.ask("LOCK.ACQUIRE plain cy LEASE 1 FENCED").parse::<u64>().unwrap() > 1);
    talk.expect("SELECT 15", "OK").expect("KEYS *", "[kept]");
}
