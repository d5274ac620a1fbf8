//! SIGKILL under load. `KILL_ROUNDS=200` makes a long run of it.

use std::path::Path;
use std::thread::sleep;
use std::time::{Duration, Instant};

use super::load::Workload;
use super::serve::serve_from;
use crate::cli::support::Served;

const CLIENTS: usize = 8;
/// How much extra data a client writes in each cycle of its work, so that the journal needs compacting.
const FILLER_BYTES: usize = 32 << 10;

/// The number of *ballast* locks, which are held throughout so that a compaction takes many steps.
const BALLAST: usize = 3000;
const COUNT_BALLAST: &str = "local held = 0 \
    for n = 1, ARGV[1] do held = held + redis.call('hexists', 'ballast:' .. n, ARGV[2]) end return held";

/// Once a server has started, only a compaction makes this file.
fn is_compacting(dir: &Path) -> bool {
    dir.join("journal-new").exists()
}

fn kill_again_and_again(options: &[&str]) {
    let rounds = std::env::var("KILL_ROUNDS").map_or(4, |rounds| rounds.parse().unwrap());
    let (dir, workload, mut random) =
        (tempfile::tempdir().unwrap(), Workload::default(), fastrand::Rng::with_seed(9));
    let (dir, owner, mut amid_compaction) = (dir.path(), "o".repeat(1000), 0);
    let connect = |server: &Served| redis::Client::open(&*server.url).unwrap().get_connection().unwrap();

    let (mut server, mut ballast) = (Served::start(serve_from(dir).args(options)), redis::pipe());
    for number in 1..=BALLAST {
        ballast.cmd("LOCK.ACQUIRE").arg((format!("ballast:{number}"), &owner, "LEASE", 36_000_000));
    }
    ballast.exec(&mut connect(&server)).unwrap();

    for round in 0..rounds {
        let url = server.url.clone();
        workload.run(&url, CLIENTS, FILLER_BYTES, || {
            let (began, waits_for_compaction) = (Instant::now(), round % 2 == 1);
            while waits_for_compaction && !is_compacting(dir) {
                assert!(began.elapsed() < Duration::from_secs(120), "no compaction began");
                sleep(Duration::from_millis(1));
            }
            sleep(Duration::from_millis(random.u64(..if waits_for_compaction { 20 } else { 300 })));
            // Dropping the server kills it.
            drop(server);
        });
        amid_compaction += usize::from(is_compacting(dir));

        server = Served::start(serve_from(dir).args(options));
        workload.audit(&server.url).unwrap();
        let held = redis::cmd("EVAL").arg((COUNT_BALLAST, 0, BALLAST, &owner)).query(&mut connect(&server));
        assert_eq!(held, Ok(BALLAST), "round {round}");
    }
    println!("{rounds} kills, {amid_compaction} of them during a compaction, {} tokens", workload.tokens());
}

#[test]
fn a_kill_loses_no_acknowledged_lock_and_repeats_no_token() {
    kill_again_and_again(&[]);
}

#[test]
fn with_background_syncs_a_kill_still_loses_no_lock_and_repeats_no_token() {
    kill_again_and_again(&["--background-sync"]);
}
