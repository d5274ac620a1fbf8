//! `leasehold explore`, on shell scripts that speak to the sandbox through bash's `/dev/tcp`.
//!
//! A trial's id names its fault and its lock. In `busy-door` a rival already holds `door:lock`, and in
//! `overtaken-door-del` the lease ends and a rival takes the lock just before the script's `DEL`.

use std::process::Command;

use rustix::process::{Pid, Signal, test_kill_process};

use super::support::{Finished, Running, leasehold, until};

/// Defines `send`, which leaves the first line of the reply in `$reply`.
const PRELUDE: &str = r#"exec 3<>/dev/tcp/127.0.0.1/${REDIS_URL##*:}
    send() { echo "$*" >&3; read -r reply <&3; }
    take() { send SET door:lock ann NX PX 60000; [[ $reply == +OK* ]]; }
"#;

const BLIND_DEL: &str = "take || exit 1; send DEL door:lock; echo deleted $reply";
const CORRECT: &str = "echo chatter; take && send DELEX door:lock IFEQ ann";

/// The exit status by which a shell reports signal 15.
const ENDED_BY_SIGTERM: i32 = 128 + 15;

fn command(options: &[&str], script: &str) -> Command {
    leasehold([&["explore"], options, &["--", "bash", "-c", &format!("{PRELUDE}{script}")]].concat())
}

fn explore(options: &[&str], script: &str) -> Finished {
    Running::start(&mut command(options, script)).finish()
}

#[test]
fn a_correct_program_passes_and_its_output_is_not_shown() {
    let Finished { status, output, errors } = explore(&[], CORRECT);
    assert_eq!((status.code(), &*output), (Some(0), "\n0 findings in 5 trials.\n"), "{errors}");
    assert!(errors.contains("trial 1 of 5, busy-door: passed\n"), "{errors}");
}

#[test]
fn a_finding_comes_with_a_replay_command_that_shows_it_again() {
    let found = explore(&["--wait", "30s"], BLIND_DEL);
    assert_eq!(found.status.code(), Some(1), "{found:?}");
    assert!(found.output.contains("your DEL removed the rival's lock.\n"), "{found:?}");
    assert!(found.output.contains("  Output of overtaken-door-del:\n    | deleted :1"), "{found:?}");
    let replay = "  Replay: leasehold explore --replay overtaken-door-del --wait 30s -- bash -c ";
    assert!(found.output.contains(replay), "{found:?}");

    let directory = tempfile::tempdir().unwrap();
    let page = directory.path().join("locks.html");
    let replayed =
        explore(&["--replay", "overtaken-door-del", "--timeline", page.to_str().unwrap()], BLIND_DEL);
    assert_eq!(replayed.status.code(), Some(1), "{replayed:?}");
    assert!(
        replayed.output.starts_with("deleted :1") && replayed.output.ends_with("1 finding in 1 trial.\n")
    );
    let page = std::fs::read_to_string(page).unwrap();
    assert!(page.contains(r#""kind":"foreign-release""#) && !page.contains(r#""kind":"expired-while-held""#));
}

#[test]
fn a_command_that_fails_by_itself_still_gets_its_timeline() {
    let directory = tempfile::tempdir().unwrap();
    let page = directory.path().join("locks.html");
    let failed =
        explore(&["--timeline", page.to_str().unwrap()], "send SET cellar:lock ann NX PX 60000; exit 7");
    assert_eq!(failed.status.code(), Some(7), "{failed:?}");
    assert!(std::fs::read_to_string(page).unwrap().contains("cellar:lock"));
}

#[test]
fn bad_input_gets_a_message_and_a_status() {
    let missing = Running::start(&mut leasehold(["explore", "--", "no-such-program"])).finish();
    for (finished, status, message) in [
        (missing, 127, "cannot run \"no-such-program\""),
        (explore(&[], "exit 7"), 7, "fails with no rival and no fault"),
        (explore(&[], "send INCR visits"), 2, "took no lock"),
        (explore(&["--replay", "busy-gate"], CORRECT), 2, "the trials are busy-door, "),
        (explore(&["--timeline", "/no/such/page"], CORRECT), 1, "cannot write the timeline"),
        (explore(&["--timeout", "50ms"], "sleep 600"), 2, "outlasts --timeout"),
    ] {
        assert_eq!(finished.status.code(), Some(status), "{finished:?}");
        assert!(finished.errors.contains(message), "{finished:?}");
    }
}

/// A script that hangs if it is refused the lock. It then has one child in its own process group and one in
/// another group, and has written their process ids to `pids`.
fn hanging(pids: &std::path::Path) -> String {
    format!("{CORRECT} && exit; sleep 600 & echo $! >>{pids:?}; set -m; sleep 600 & echo $! >>{pids:?}; wait")
}

fn processes(pids: &std::path::Path) -> Vec<Pid> {
    let text = std::fs::read_to_string(pids).unwrap();
    text.lines().map(|line| Pid::from_raw(line.parse().unwrap()).unwrap()).collect()
}

#[test]
fn a_command_that_hangs_is_ended_with_all_that_it_started() {
    let pids = tempfile::NamedTempFile::new().unwrap();
    let finished = explore(&["--replay", "busy-door", "--timeout", "3s"], &hanging(pids.path()));
    assert_eq!(finished.status.code(), Some(0), "{finished:?}");
    assert!(finished.output.contains("Timed out, with no finding until then: busy-door"), "{finished:?}");
    assert_eq!(processes(pids.path()).iter().filter(|&&pid| test_kill_process(pid).is_err()).count(), 2);
}

#[test]
fn a_signal_ends_the_exploration_and_the_command() {
    let pids = tempfile::NamedTempFile::new().unwrap();
    let running = Running::start(&mut command(&[], &hanging(pids.path())));
    until("the command hangs", || processes(pids.path()).len() == 2);
    running.signal(Signal::TERM);
    assert_eq!(running.finish().status.code(), Some(ENDED_BY_SIGTERM));
    assert!(processes(pids.path()).iter().all(|&pid| test_kill_process(pid).is_err()));
}
