//! Churns a durable server at a light, steady pace, and fails unless what it uses stays flat.
//!
//! `SOAK_FOR=10m cargo test --test suite soak -- --ignored --nocapture`
//!
//! Each round has new names and new connections, so whatever the server failed to forget would add up.
//! The first third of the time is warm-up. The peaks of the last third are compared with the second's.

use std::fs;
use std::path::Path;
use std::time::{Duration, Instant};

use leasehold::{ClientOptions, Lock, Wait};
use tokio::time::MissedTickBehavior;

use super::support::{Served, leasehold};
use crate::journal::serve::size_kib;

const ROUND: Duration = Duration::from_millis(100);
/// The server keeps a free lock's token counter until 10,000 later tokens have been issued. This many names
/// reach that limit during the warm-up.
const NAMES_PER_ROUND: usize = 25;
/// The size of a value that each round writes: enough to have the journal compacted every half minute.
const BALLAST_BYTES: usize = 24 << 10;

/// What is measured, and by how much its peak may rise.
const GAUGES: [(&str, u64); 3] = [("resident KiB", 512), ("descriptors", 4), ("journal KiB", 512)];

fn measure(server: &Served, data: &Path) -> [u64; 3] {
    let process = Path::new("/proc").join(server.process.pid().as_raw_nonzero().to_string());
    [server.resident_kib(), fs::read_dir(process.join("fd")).unwrap().count() as u64, size_kib(data)]
}

/// Opens two connections, and closes them amid holds, waits, subscriptions and a transaction.
fn abandon(server: &Served, round: usize) {
    let (mut busy, mut blocked) = (server.talk(), server.talk());
    let script =
        format!("return redis.call('set', KEYS[1], string.rep('{}', ARGV[1]), 'px', 500)", round % 10);
    let (script, key) = (format!("{script} -- {round}"), format!("ballast:{round}"));
    assert_eq!(busy.call(&["EVAL", &script, "1", &key, &BALLAST_BYTES.to_string()]), "OK");
    assert!(busy.call(&["EVAL", &format!("error('round {round}')"), "0"]).starts_with("ERR"));

    let mut commands = vec!["HELLO 3".into(), "CLIENT TRACKING ON".into(), format!("PSUBSCRIBE {round}:*")];
    for name in (0..NAMES_PER_ROUND).map(|number| format!("{round}:{number}")) {
        commands.extend([
            format!("LOCK.ACQUIRE {name} ann LEASE 300 FENCED NOTIFY"),
            format!("LOCK.ACQUIRE {name} bob LEASE 300 WAIT FOREVER NOTIFY"),
            format!("LOCK.ACQUIRE {name} cat LEASE 300 WAIT 3600000 NOTIFY"),
            format!("SUBSCRIBE redisson_lock__channel:{{{name}}}"),
            format!("HGETALL {name}"),
            format!("WATCH {name}"),
        ]);
    }
    commands.extend([format!("LOCK.RELEASE {round}:0 ann"), "MULTI".into(), "PING".into(), "QUIT".into()]);
    std::io::Write::write_all(busy.0.get_mut(), (commands.join("\r\n") + "\r\n").as_bytes()).unwrap();
    let replies = super::support::read_until_closed(busy.0);
    assert!(!replies.contains("\n-") && replies.contains("+QUEUED"), "{replies}");

    blocked.expect("PING", "PONG");
    let waits =
        [format!("BLPOP list:{round} 0"), format!("LOCK.ACQUIRE {round}:1 dan LEASE 300 WAIT FOREVER")];
    blocked.send(&Vec::from_iter(waits[round % 2].split(' ')));
}

/// A new client, whose holder hands a lock to its waiter.
async fn hand_over(server: &Served, round: usize) {
    let options =
        if round.is_multiple_of(2) { ClientOptions::new() } else { ClientOptions::new().scripts_only() };
    let client = options.timeout(super::support::PATIENCE).connect(&server.url).await.unwrap();
    let name = format!("lock:{round}");
    let [first, second]: [Lock; 2] = match round / 2 % 6 {
        0 => [(); 2].map(|()| client.lock(&name)),
        1 => [(); 2].map(|()| client.lock(&name).fenced().into()),
        2 => [(); 2].map(|()| client.fair_lock(&name)),
        3 => [client.read_lock(&name), client.write_lock(&name).into()],
        4 => [(); 2].map(|()| client.token_lock(&name)),
        _ => [(); 2].map(|()| client.deadline_lock(&name)),
    };
    let holder = first.acquire(Wait::NONE).await.unwrap();
    let (waiter, released) = tokio::join!(biased; second.acquire(Wait::FOREVER), holder.release());
    assert_eq!((released, waiter.unwrap().release().await), (Ok(()), Ok(())));
}

#[tokio::test]
#[ignore = "takes SOAK_FOR, by default ten minutes"]
async fn memory_descriptors_and_journal_stay_flat() {
    let length = std::env::var("SOAK_FOR").unwrap_or("10m".into());
    let length = humantime::parse_duration(length.trim()).expect("SOAK_FOR is a duration such as 10m");
    assert!(length >= Duration::from_secs(180), "SOAK_FOR must be 3m or more, to span some compactions");
    let data = tempfile::tempdir().unwrap();
    let server = Served::start(leasehold(["serve", "--port", "0", "--dir"]).arg(data.path()));

    let mut pace = tokio::time::interval(ROUND);
    pace.set_missed_tick_behavior(MissedTickBehavior::Delay);
    let (start, mut round) = (Instant::now(), 0);
    let mut peaks = [[0; 3]; 3];
    for (third, peak) in (1..).zip(&mut peaks) {
        while start.elapsed() < length * third / 3 {
            pace.tick().await;
            let now = measure(&server, data.path());
            *peak = std::array::from_fn(|gauge| peak[gauge].max(now[gauge]));
            abandon(&server, round);
            hand_over(&server, round).await;
            round += 1;
        }
        println!(
            "third {third}, to round {round}: {:?}",
            Vec::from_iter(GAUGES.map(|it| it.0).iter().zip(peak))
        );
    }
    let mut talk = server.talk();
    for field in ["total_connections_received", "total_commands_processed", "locks_granted"] {
        println!("{field}: {}", talk.info(field));
    }
    for (gauge, (name, slack)) in GAUGES.into_iter().enumerate() {
        let [_, before, after] = peaks.map(|peak| peak[gauge]);
        assert!(after <= before + slack, "the peak of {name} rose from {before} to {after}");
    }
}
