//! `leasehold run`: the command never outlives the lock.
//!
//! The *wrapper* is the `leasehold run` process, which holds the lock. The *keeper* is its child, which
//! starts the command and supervises it.

use std::os::unix::process::CommandExt;

use rustix::process::{Pid, Signal, kill_process, kill_process_group};

use super::support::{Running, Served, run, until};

/// The exit status of `run` when it has lost the lock.
const LOCK_LOST: i32 = 70;

/// The exit status by which a shell reports signal 9.
const ENDED_BY_SIGKILL: i32 = 128 + 9;

/// A script that prints four process ids: the keeper's, its own, a child's, and that of a daemon (an orphan
/// in a session of its own). The last three ignore SIGTERM. The script ends when it reads a line, and the
/// child and the daemon would end by themselves in two minutes.
const PROCESS_TREE: &str = "trap '' TERM
    echo $PPID; echo $$
    sleep 120 & echo $!
    (setsid sh -c 'echo $$; exec sleep 120' &)
    read x";

struct ProcessTree {
    wrapper: Running,
    keeper: Pid,
    /// The script, its child and the daemon.
    members: [Pid; 3],
}

impl ProcessTree {
    fn start(server: &Served, options: &[&str]) -> ProcessTree {
        let wrapper = Running::start(run(&server.url, options, PROCESS_TREE).process_group(0));
        let pid = |()| Pid::from_raw(wrapper.line().parse().unwrap()).unwrap();
        let [keeper, members @ ..] = [(); 4].map(pid);
        until("the keeper has its own group", || rustix::process::getpgid(Some(keeper)) == Ok(keeper));
        ProcessTree { wrapper, keeper, members }
    }

    fn all(&self, wanted: impl Fn(Option<char>) -> bool) -> bool {
        self.members.iter().all(|&pid| wanted(state(pid)))
    }
}

/// The letter that `ps` shows, such as `S` for sleeping or `T` for stopped, or `None` if the process has
/// ended.
pub fn state(pid: Pid) -> Option<char> {
    let stat = std::fs::read_to_string(format!("/proc/{}/stat", pid.as_raw_pid())).ok()?;
    stat.rsplit_once(") ")?.1.chars().next().filter(|state| !"ZX".contains(*state))
}

#[test]
fn killing_the_wrapper_or_its_whole_group_kills_every_descendant() {
    for kill in [kill_process, kill_process_group] {
        let server = Served::plain();
        let tree = ProcessTree::start(&server, &["--lease", "10m"]);
        kill(tree.wrapper.pid(), Signal::KILL).unwrap();
        until("all are gone", || tree.all(|state| state.is_none()) && state(tree.keeper).is_none());
    }
}

#[test]
fn killing_the_keeper_kills_every_descendant_before_the_release() {
    let server = Served::plain();
    let tree = ProcessTree::start(&server, &["--lease", "10m"]);
    kill_process(tree.keeper, Signal::KILL).unwrap();
    server.talk().expect("LOCK.ACQUIRE job rival LEASE 1000 WAIT 50000", "OK");
    assert!(tree.all(|state| state.is_none()));
    tree.wrapper.finish().failure(ENDED_BY_SIGKILL, "was killed");
}

#[test]
fn stopping_the_wrapper_stops_every_descendant_until_it_continues() {
    let server = Served::plain();
    let tree = ProcessTree::start(&server, &["--lease", "10m"]);
    for _ in 0..2 {
        tree.wrapper.signal(Signal::STOP);
        until("all have stopped", || tree.all(|state| state == Some('T')));
        tree.wrapper.signal(Signal::CONT);
        until("all go on", || tree.all(|state| state == Some('S')));
    }
}

#[test]
fn a_wrapper_that_stays_stopped_has_no_descendant_left_when_a_rival_gets_the_lock() {
    let server = Served::plain();
    let tree = ProcessTree::start(&server, &["--lease", "8s"]);
    tree.wrapper.signal(Signal::STOP);
    server.talk().expect("LOCK.ACQUIRE job rival LEASE 600000 WAIT 50000", "OK");
    assert!(tree.all(|state| state.is_none()));
    tree.wrapper.signal(Signal::CONT);
    let end = tree.wrapper.finish();
    assert!(end.status.code() == Some(LOCK_LOST) && end.errors.contains("not renewed in time"), "{end:?}");
    server.talk().expect("HKEYS job", "[rival]");
}

#[test]
fn when_renewals_fail_sigterm_comes_first_and_sigkill_before_the_lease_ends() {
    let server = Served::plain();
    let script = "trap 'echo warned' TERM; echo $$; for i in $(seq 1200); do sleep 0.1; done";
    let job = Running::start(&mut run(&server.url, &["--lease", "8s"], script));
    let command = Pid::from_raw(job.line().parse().unwrap()).unwrap();
    // Writes hang, while the lease runs on and can be read.
    let mut talk = server.talk();
    talk.expect("CLIENT PAUSE 100000 WRITE", "OK");
    assert_eq!(job.line(), "warned");
    until("the lease ends", || talk.ask("EXISTS job") == "0");
    assert_eq!(state(command), None);
    talk.expect("CLIENT UNPAUSE", "OK");
    let end = job.finish();
    assert!(end.status.code() == Some(LOCK_LOST) && end.errors.contains("not renewed in time"), "{end:?}");
}

#[test]
fn a_lock_that_is_taken_away_kills_every_descendant_at_once() {
    let server = Served::plain();
    let tree = ProcessTree::start(&server, &["--lease", "10m"]);
    server.talk().expect("DEL job", "1");
    until("all are gone", || tree.all(|state| state.is_none()));
    let end = tree.wrapper.finish();
    assert!(end.status.code() == Some(LOCK_LOST) && end.errors.contains("no longer has it"), "{end:?}");
}

#[test]
fn what_the_command_leaves_running_is_ended_before_the_release() {
    let server = Served::plain();
    let mut tree = ProcessTree::start(&server, &[]);
    tree.wrapper.say("");
    server.talk().expect("LOCK.ACQUIRE job rival LEASE 1000 WAIT 50000", "OK");
    assert!(tree.all(|state| state.is_none()));
    tree.wrapper.finish().failure(0, "ending what the command left running");
}
