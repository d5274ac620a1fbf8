//! Tests of a whole server, with clients, on a simulated disk that fails. [`Fault::Halt`] simulates killing
//! the process.
//!
//! A [`Workload`] runs clients that take locks, and remembers what the server has acknowledged. Its `audit`
//! checks that a restarted server still has all of that.

use std::io::{ErrorKind, Read, Write};
use std::net::TcpStream;
use std::time::Duration;

use super::disk::{Disk, Fault};
use super::load::Workload;
use crate::journal::Options;
use crate::journal::format::{FileHeader, UNFINISHED_FILE_NAME};
use crate::server::durable::{Location, Storage};
use crate::{Frame, JournalError, Server, StartError};

/// The two values of a `background_sync` argument.
const SYNC_IN_BACKGROUND: bool = true;
const SYNC_BEFORE_REPLY: bool = false;

fn start(disk: &Disk, background_sync: bool) -> Result<Server, StartError> {
    let mut builder = Server::builder();
    // `slack_bytes` is the allowance for outdated records. A small value makes compactions frequent.
    let options = Options { background_sync, slack_bytes: 8192 };
    builder.storage = Storage { location: Some(Location::Simulated(Box::new(disk.clone()))), options };
    builder.start()
}

/// Starts a server and runs the workload until the fault stops the server. The fault may happen during
/// start-up.
fn run_until_fault(
    fault: Fault,
    disk: &Disk,
    background_sync: bool,
    workload: &Workload,
    random: &mut fastrand::Rng,
) {
    // How many changes to the disk succeed before the fault. One run in four picks a small number, so that
    // the fault is likely to happen during start-up.
    let after_operations = if random.u8(..4) == 0 { random.usize(..14) } else { random.usize(..120) };
    disk.fail(fault, after_operations);
    match start(disk, background_sync) {
        Ok(server) => {
            // `audit` panics if an acknowledged change was lost, and returns an error if the server stops.
            if workload.audit(&server.url()).is_ok() {
                let (clients, filler_bytes) = (4, 600);
                let do_nothing_meanwhile = || {};
                workload.run(&server.url(), clients, filler_bytes, do_nothing_meanwhile);
            }
            assert!(matches!(server.stop(), Err(JournalError::Io { .. })));
        }
        Err(error) => assert!(matches!(error, StartError::Journal(JournalError::Io { .. })), "{error}"),
    }
    disk.clear_fault();
}

/// Stops a busy server with one of `faults`, again and again, and checks what each restart recovers. The
/// environment variable `DISK_SEEDS` sets the number of random seeds.
fn assert_nothing_is_lost(faults: &[Fault], background_sync: bool) {
    const FAULTS_PER_SEED: u64 = 20;
    let seeds = std::env::var("DISK_SEEDS").map_or(3, |seeds| seeds.parse().unwrap());
    let mut faults_during_compaction = 0;
    for seed in 0..seeds {
        println!("seed {seed}");
        let mut random = fastrand::Rng::with_seed(seed);
        let (mut disk, workload) = (Disk::default(), Workload::default());
        for _ in 0..FAULTS_PER_SEED {
            run_until_fault(*random.choice(faults).unwrap(), &disk, background_sync, &workload, &mut random);
            // An unfinished file with more than a header shows that a compaction was interrupted.
            faults_during_compaction += usize::from(
                disk.files().get(UNFINISHED_FILE_NAME).is_some_and(|file| file.len() > FileHeader::BYTES),
            );
            let after_power_cut = disk.after_power_cut(&mut random);
            if background_sync {
                // A power cut may lose acknowledged changes in this mode, so this checks only that the server
                // can start.
                start(&after_power_cut, SYNC_IN_BACKGROUND)
                    .expect("what was not synced is a torn tail, not damage");
            } else if random.bool() {
                // Half of the faults are followed by a power cut, which may lose writes that were not synced.
                disk = after_power_cut;
            }
        }
        workload.audit(&start(&disk, background_sync).unwrap().url()).unwrap();
        // The workload must have been given some fencing tokens, or the audit has proved nothing.
        assert!(workload.tokens() > 0);
    }
    println!("{} faults, {faults_during_compaction} of them during a compaction", seeds * FAULTS_PER_SEED);
    assert!(faults_during_compaction > 0 || !faults.contains(&Fault::Halt));
}

#[test]
fn kills_and_power_cuts_lose_no_acknowledged_lock_and_repeat_no_token() {
    assert_nothing_is_lost(&[Fault::Halt], SYNC_BEFORE_REPLY);
}

#[test]
fn a_full_disk_or_a_failed_sync_stops_the_server_and_loses_nothing_acknowledged() {
    assert_nothing_is_lost(&[Fault::Full, Fault::FailedSync], SYNC_BEFORE_REPLY);
}

#[test]
fn syncing_in_the_background_survives_a_kill_and_still_starts_after_a_power_cut() {
    assert_nothing_is_lost(&[Fault::Halt, Fault::Full, Fault::FailedSync], SYNC_IN_BACKGROUND);
}

/// Connects, sends inline commands, and returns the socket once they have all run.
fn connect_and_run(server: &Server, commands: &str) -> TcpStream {
    let mut socket = TcpStream::connect(server.addr()).unwrap();
    write!(socket, "HELLO 3\r\n{commands}ECHO ready\r\n").unwrap();
    let mut received = Vec::new();
    while !received.ends_with(b"ready\r\n") {
        received.push(0);
        socket.read_exact(received.last_chunk_mut::<1>().unwrap()).unwrap();
    }
    socket
}

#[test]
fn no_reply_or_push_reveals_a_change_before_it_is_on_disk() {
    let (disk, quiet_period) = (Disk::default(), Duration::from_millis(50));
    let server = start(&disk, SYNC_BEFORE_REPLY).unwrap();
    let wait_request = |key| ["LOCK.ACQUIRE", key, "bob", "LEASE", "60000", "WAIT", "FOREVER", "NOTIFY"];
    for key in ["a", "b", "c"] {
        server.call(["LOCK.ACQUIRE", key, "ann", "LEASE", "60000"]);
    }
    // The four sockets are a writer, a reader, a subscriber, and a waiter that is notified of its grant.
    let setups = ["", "", "SUBSCRIBE news\r\n", &(wait_request("a").join(" ") + "\r\n")];
    let mut sockets = setups.map(|commands| connect_and_run(&server, commands));
    let [writer, reader, subscriber, notified, blocked] = [(); 5].map(|()| server.connection());
    subscriber.call(["SUBSCRIBE", "news"]);
    subscriber.next_push(Duration::MAX).unwrap();
    notified.call(wait_request("b"));
    // Without its last word, `NOTIFY`, the request blocks.
    let grant = blocked.send(&wait_request("c")[..7]);

    // Every sync blocks while `sync_gate` is locked.
    let sync_blocker = disk.sync_gate.lock();
    let script = "redis.call('del', 'a', 'b', 'c') return redis.call('publish', 'news', 'free')";
    let replies = [writer.send(["EVAL", script, "0"]), reader.send(["HGETALL", "a"]), grant];
    let mut replies = replies.map(|reply| Box::pin(reply.received()));
    sockets[0].write_all(b"INCR count\r\n").unwrap();
    sockets[1].write_all(b"HGETALL a\r\n").unwrap();
    for socket in &mut sockets {
        socket.set_read_timeout(Some(quiet_period)).unwrap();
        assert!(matches!(
            socket.read(&mut [0]).unwrap_err().kind(),
            ErrorKind::WouldBlock | ErrorKind::TimedOut
        ));
    }
    assert_eq!([subscriber.next_push(quiet_period), notified.next_push(quiet_period)], [None, None]);
    assert!(replies.iter_mut().all(|reply| futures_util::FutureExt::now_or_never(reply).is_none()));

    drop(sync_blocker);
    for socket in &mut sockets {
        socket.set_read_timeout(None).unwrap();
        socket.read_exact(&mut [0]).unwrap();
    }
    assert!([subscriber, notified].iter().all(|connection| connection.next_push(Duration::MAX).is_some()));
    assert!(replies.map(pollster::block_on).iter().all(|reply| !matches!(reply, Frame::SimpleError { .. })));
}

#[test]
fn commands_that_wait_together_share_a_sync() {
    let disk = Disk::default();
    let server = start(&disk, SYNC_BEFORE_REPLY).unwrap();
    let (connection, sync_blocker) = (server.connection(), disk.sync_gate.lock());
    let replies: Vec<_> = (0..100).map(|_| connection.send(["INCR", "count"])).collect();
    // The disk fails after two writes and two syncs, which must be enough. The first write and its sync may
    // have begun already, and the second write and sync must cover all the remaining commands.
    let after_operations = 4;
    disk.fail(Fault::Halt, after_operations);
    drop(sync_blocker);
    assert!(replies.into_iter().all(|reply| matches!(reply.wait(), Frame::Number { .. })));
}

#[test]
fn waitaof_waits_for_a_sync_that_would_be_in_the_background() {
    let disk = Disk::default();
    let server = start(&disk, SYNC_IN_BACKGROUND).unwrap();
    server.call(["SET", "door", "ann"]);
    let (local_syncs, replicas, no_timeout) = ("1", "0", "0");
    server.call(["WAITAOF", local_syncs, replicas, no_timeout]);
    for seed in 0..10 {
        let restarted =
            start(&disk.after_power_cut(&mut fastrand::Rng::with_seed(seed)), SYNC_IN_BACKGROUND).unwrap();
        assert_ne!(restarted.call(["GET", "door"]), Frame::Null);
    }
}
