//! An embedded server with a directory.

use std::path::Path;
use std::time::Duration;

use leasehold::{Client, Error, JournalError, Lease, Server, ServerBuilder, StartError, Wait};

use crate::cli::support::until;
use crate::server::{Talk, answer};

fn frozen(dir: &Path) -> ServerBuilder {
    Server::builder().dir(dir).manual_clock()
}

#[test]
fn locks_tokens_and_the_time_left_survive_a_restart_on_the_same_port() {
    let dir = tempfile::tempdir().unwrap();
    let server = frozen(dir.path()).start().unwrap();
    let (port, open_during_restart) = (server.addr().port(), Talk::to(&server));
    let token: u64 = open_during_restart.ask("LOCK.ACQUIRE job ann LEASE 60000 FENCED").parse().unwrap();
    server.advance(Duration::from_secs(45));
    drop(server);

    let server = frozen(dir.path()).port(port).start().unwrap();
    let talk = Talk::to(&server);
    talk.expect("PTTL job", "15000").expect("LOCK.ACQUIRE job ann LEASE 1 FENCED", &token.to_string());
    let rival = talk.begin("LOCK.ACQUIRE job bob LEASE 60000 FENCED WAIT 15001");
    server.advance(Duration::from_secs(15));
    assert!(answer(rival).parse::<u64>().unwrap() > token);
}

#[test]
fn a_manual_clock_waits_for_the_renewals_that_it_sets_off_to_reach_the_disk() {
    let dir = tempfile::tempdir().unwrap();
    let server = frozen(dir.path()).start().unwrap();
    let guard = server.client().lock("job").acquire_blocking(Wait::NONE).unwrap();
    server.advance(Duration::from_secs(600));
    guard.release_blocking().unwrap();
}

#[test]
fn a_second_server_is_kept_out_until_the_first_has_stopped() {
    let dir = tempfile::tempdir().unwrap();
    let first = frozen(dir.path()).start().unwrap();
    let refusal = frozen(dir.path()).start().unwrap_err();
    assert!(matches!(refusal, StartError::Journal(JournalError::InUse { .. })), "{refusal}");
    first.stop().unwrap();
    frozen(dir.path()).start().unwrap();
}

#[test]
fn many_restarts_leave_few_files() {
    let dir = tempfile::tempdir().unwrap();
    for run in 1..=30 {
        let server = frozen(dir.path()).background_sync().start().unwrap();
        Talk::to(&server).expect("INCR runs", &run.to_string());
        // Advancing the clock, even by nothing, waits for the journal's pending writes.
        server.advance(Duration::ZERO);
    }
    assert!(dir.path().read_dir().unwrap().count() <= 10);
}

/// Downtime does not shorten a lease of 30 seconds or less. So a server must record that it is running even
/// when it has no changes to write, or each restart would give the lock its whole lease again.
#[test]
fn the_time_that_an_idle_server_ran_before_a_crash_counts_against_a_lease() {
    let dir = tempfile::tempdir().unwrap();
    let server = frozen(dir.path()).start().unwrap();
    Talk::to(&server).expect("LOCK.ACQUIRE job ann LEASE 30000", "OK");
    drop(server);

    let _idle = Server::builder().dir(dir.path()).start().unwrap();
    let left_after_a_crash = || {
        let copy = tempfile::tempdir().unwrap();
        super::fixture::copy(dir.path(), copy.path());
        Talk::to(&frozen(copy.path()).start().unwrap()).ask("PTTL job")
    };
    until("the idle time counts", || left_after_a_crash() != "30000");
}

#[test]
fn our_client_keeps_its_lock_across_a_restart_while_a_rival_is_refused() {
    const LEASE: Duration = Duration::from_secs(6);
    let dir = tempfile::tempdir().unwrap();
    let server = Server::builder().dir(dir.path()).start().unwrap();
    let connect = |server: &Server| Client::connect_blocking(server.url()).unwrap().lock("job").fenced();
    let guard = connect(&server).lease(Lease::renewed(LEASE)).acquire_blocking(Wait::NONE).unwrap();

    let port = server.addr().port();
    drop(server);
    let server = Server::builder().dir(dir.path()).port(port).start().unwrap();
    let rival = connect(&server);
    let refusal = rival.acquire_blocking(Wait::up_to(LEASE + Duration::from_secs(1)));
    assert!(matches!(refusal, Err(Error::Busy { .. })), "{refusal:?}");

    let token = guard.token();
    guard.release_blocking().unwrap();
    assert!(rival.acquire_blocking(Wait::NONE).unwrap().token() > token);
}
