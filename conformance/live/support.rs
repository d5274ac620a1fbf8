//! What the tests on real deployments share.
//!
//! They run on busy machines and real clocks, so a lease is either [`LONG`], which no test outlives, or
//! [`BRISK`], which a test waits out and a starved process still renews in time.

use std::thread;
use std::time::{Duration, Instant};

use leasehold::{ClientOptions, Error, Guard, Lease, Lock, Wait};
use redis::FromRedisValue;

pub const BRISK: Duration = Duration::from_secs(6);
/// How long a test waits for something that must happen.
pub const PATIENCE: Duration = Duration::from_secs(60);
pub const LONG: Duration = Duration::from_secs(600);

/// Replicas, sentinels and Redlock nodes get a fifth of the timeout to answer, which is two seconds here.
pub fn options() -> ClientOptions {
    ClientOptions::new().timeout(Duration::from_secs(10))
}

/// Runs a command, given as words, on a connection of its own.
#[track_caller]
pub fn call<T: FromRedisValue>(url: &str, command: &str) -> T {
    let words: Vec<_> = command.split(' ').collect();
    let mut connection = redis::Client::open(url).unwrap().get_connection().unwrap();
    match redis::cmd(words[0]).arg(&words[1..]).query(&mut connection) {
        Ok(reply) => reply,
        Err(error) => panic!("`{command}` failed: {error}"),
    }
}

/// Polls until `condition` holds. `what` describes the condition if the wait fails.
#[track_caller]
pub fn eventually(what: &str, mut condition: impl FnMut() -> bool) {
    let start = Instant::now();
    while !condition() {
        assert!(start.elapsed() < PATIENCE, "gave up waiting until {what}");
        thread::sleep(Duration::from_millis(20));
    }
}

/// Takes a free lock for longer than the test lasts.
#[track_caller]
pub fn take<K>(lock: &Lock<K>) -> Guard<K> {
    lock.clone().lease(Lease::fixed(LONG)).acquire_blocking(Wait::NONE).unwrap()
}

/// Asserts that someone else keeps the lock for the whole of `wait`.
#[track_caller]
pub fn assert_busy<K>(lock: &Lock<K>, wait: Wait) {
    let outcome = lock.acquire_blocking(wait);
    assert!(matches!(outcome, Err(Error::Busy { .. })), "not busy: {outcome:?}");
}

/// Long enough that a [`BRISK`] lease must have been renewed.
pub const PAST_A_LEASE: Wait = Wait::up_to(BRISK.saturating_add(Duration::from_secs(1)));

/// How a run of the `leasehold` binary ended, and all that it printed.
pub struct Finished {
    status: Option<i32>,
    printed: String,
}

pub fn leasehold(args: &[&str]) -> Finished {
    leasehold_with(args, &[])
}

pub fn leasehold_with(args: &[&str], variables: &[(&str, &str)]) -> Finished {
    let mut command = std::process::Command::new(env!("CARGO_BIN_EXE_leasehold"));
    let output = command.args(args).envs(variables.iter().copied()).output().unwrap();
    let status = output.status.code();
    Finished { status, printed: String::from_utf8([output.stdout, output.stderr].concat()).unwrap() }
}

impl Finished {
    #[track_caller]
    pub fn expect(&self, status: i32, text: &str) {
        assert!(
            self.status == Some(status) && self.printed.contains(text),
            "status {:?}:\n{}",
            self.status,
            self.printed
        );
    }
}
