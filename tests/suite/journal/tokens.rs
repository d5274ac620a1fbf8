//! Fencing tokens on a production server: they always rise, and their counters do not pile up.
//!
//! A token is above its lock's counter and above the server's *floor*: the highest token issued so far, which
//! each start raises to the wall clock in microseconds. The wall clock is between 2^50 and 2^52. Tokens stay
//! below 2^53, so that Lua holds them exactly.

use std::io::{BufRead, Write};
use std::path::Path;

use leasehold::{ClientOptions, Server, Wait};

use super::fixture::copy;
use super::serve::serve_from;
use crate::cli::support::{Served, Talk, serve};

/// What Redisson's fenced lock does to its counter.
const REDISSON_TOKEN: &str = "return redis.call('incr', 'redisson_lock_token:{job}')";

/// Takes a token natively and then one as Redisson does, checks that they rise from `last`, and returns the
/// second.
#[track_caller]
fn next_tokens(server: &Served, last: u64) -> u64 {
    let mut talk = server.talk();
    let native: u64 = talk.ask("LOCK.ACQUIRE job ann LEASE 60000 FENCED").parse().unwrap();
    talk.expect("LOCK.RELEASE job ann", "1").expect("DEL redisson_lock_token:{job}", "1");
    let scripted: u64 = talk.call(&["EVAL", REDISSON_TOKEN, "0"]).parse().unwrap();
    assert!(last < native && native < scripted && scripted < 1 << 53, "{last}, {native}, {scripted}");
    scripted
}

#[test]
fn tokens_rise_through_a_flush_a_restored_copy_a_lost_file_and_a_lost_directory() {
    let [dir, backup, empty] = [(); 3].map(|()| tempfile::tempdir().unwrap());
    let run = |dir: &Path, last| next_tokens(&Served::start(&mut serve_from(dir)), last);
    let mut last = run(dir.path(), 0);
    copy(dir.path(), backup.path());

    let server = Served::start(&mut serve_from(dir.path()));
    last = next_tokens(&server, last);
    server.talk().expect("FLUSHALL", "OK");
    last = next_tokens(&server, last);
    drop(server);

    std::fs::remove_file(dir.path().join("journal-00000002")).unwrap();
    for dir in [dir, backup, empty] {
        last = run(dir.path(), last);
    }
    for _ in 0..2 {
        last = next_tokens(&Served::plain(), last);
    }
}

#[test]
fn a_floor_above_the_wall_clock_survives_a_flush_a_compaction_and_a_restart() {
    let (dir, high) = (tempfile::tempdir().unwrap(), 1_u64 << 52);
    let server = Served::start(&mut serve_from(dir.path()));
    server.talk().expect(&format!("SET redisson_lock_token:{{job}} {high}"), "OK");
    let last = next_tokens(&server, high);
    // Writing 18 MB and then flushing it makes a compaction due.
    server.talk().expect("SETRANGE filler 9000000 x", "9000001").expect("COPY filler twin", "1");
    server.talk().expect("FLUSHALL", "OK");
    crate::cli::support::until("it has compacted", || !dir.path().join("journal-00000001").exists());
    drop(server);
    next_tokens(&Served::start(&mut serve_from(dir.path())), last);
}

#[test]
fn a_counter_that_is_set_too_high_fails_only_its_own_lock() {
    let server = Served::plain();
    let mut talk = server.talk();
    talk.expect(&format!("SET redisson_lock_token:{{odd}} {}", (1_u64 << 53) - 2), "OK");
    talk.expect("LOCK.ACQUIRE odd ann LEASE 60000 FENCED", &((1_u64 << 53) - 1).to_string())
        .expect("DEL odd", "1");
    assert!(talk.ask("LOCK.ACQUIRE odd bob LEASE 60000 FENCED").contains("overflow"));
    assert!(next_tokens(&server, 0) < 1 << 52);
}

#[test]
fn sandboxes_and_embedded_servers_in_memory_count_from_one() {
    let dir = tempfile::tempdir().unwrap();
    let sandbox = Server::builder().dir(dir.path()).start_sandbox().unwrap();
    for server in [&Server::builder().start().unwrap(), &sandbox] {
        assert_eq!(server.client().lock("job").fenced().acquire_blocking(Wait::NONE).unwrap().token(), 1);
    }
}

#[tokio::test]
async fn the_clients_scripts_keep_large_tokens_exact() {
    let server = Served::plain();
    let client = ClientOptions::new().scripts_only().connect(&server.url).await.unwrap();
    let guard = client.lock("job").fenced().acquire(Wait::NONE).await.unwrap();
    server.talk().expect("GET redisson_lock_token:{job}", &guard.token().to_string());
    assert!(guard.token() > 1 << 50);
}

/// Takes and releases the fenced lock `invoice:N` for each number `N` in `names`, in a pipeline.
fn lock_and_release_each(talk: &mut Talk, names: std::ops::Range<usize>) {
    let cycle = |n| format!("LOCK.ACQUIRE invoice:{n} a LEASE 60000 FENCED\nLOCK.RELEASE invoice:{n} a\n");
    let (count, requests) = (names.len(), names.map(cycle).collect::<String>());
    talk.0.get_mut().write_all(requests.as_bytes()).unwrap();
    for reply in (&mut talk.0).lines().take(2 * count).map(Result::unwrap) {
        assert!(reply.starts_with(':'), "{reply}");
    }
}

#[test]
fn the_counters_of_free_locks_are_forgotten_oldest_first_and_the_counter_of_a_held_lock_stays() {
    let server = Served::plain();
    let mut talk = server.talk();
    let held = talk.ask("LOCK.ACQUIRE held ann LEASE 600000 FENCED");
    let first = next_tokens(&server, 0);
    lock_and_release_each(&mut talk, 0..30_000);
    // A free lock's counter is forgotten once 10,000 later tokens have been issued.
    assert!((10_000..13_000).contains(&talk.ask("DBSIZE").parse().unwrap()));
    talk.expect("EXISTS redisson_lock_token:{job} redisson_lock_token:{invoice:0}", "0");
    talk.expect("EXISTS redisson_lock_token:{invoice:21000}", "1");
    talk.expect("LOCK.ACQUIRE held ann LEASE 600000 FENCED", &held);
    next_tokens(&server, first + 30_000);
}

#[test]
fn counters_never_fill_a_small_server() {
    let server = Served::start(&mut serve(&["--max-memory", "256KiB"]));
    lock_and_release_each(&mut server.talk(), 0..10_000);
}

/// `cargo test --profile quick --test suite ten_million -- --ignored --nocapture`
#[cfg(target_os = "linux")]
#[test]
#[ignore = "takes a minute on an optimised build"]
fn ten_million_names_leave_memory_and_the_journal_flat() {
    let dir = tempfile::tempdir().unwrap();
    let server = Served::start(&mut serve_from(dir.path()));
    let mut talk = server.talk();
    let [_, middle, last] = [0..1_000_000, 1_000_000..5_000_000, 5_000_000..10_000_000].map(|names| {
        let mut peaks = [0; 2];
        for first in names.clone().step_by(10_000) {
            lock_and_release_each(&mut talk, first..first + 10_000);
            peaks = [peaks[0].max(server.resident_kib()), peaks[1].max(super::serve::size_kib(dir.path()))];
        }
        println!("{names:?}: peaks of {} KiB resident and {} KiB on disk", peaks[0], peaks[1]);
        peaks
    });
    let ([middle_memory_kib, middle_disk_kib], [last_memory_kib, last_disk_kib]) = (middle, last);
    assert!(last_memory_kib < middle_memory_kib + 8192 && last_disk_kib < middle_disk_kib + 4096);
}
