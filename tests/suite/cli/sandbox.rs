//! `leasehold sandbox`

mod control;

use std::net::TcpStream;

use rustix::process::Signal;

use super::support::*;

/// Takes a lock as Redisson's `lock()` does, with the lease that its watchdog renews.
/// No test releases it.
const LEAK: &str = "LOCK.ACQUIRE job 63c8af9e-51b2-4c07-9d1e-7f3a20b6c4d8:7 LEASE 30000";

/// A shell command that sends a request to the first node and waits for the reply.
fn sending(request: &str) -> String {
    format!(r#"exec 3<>/dev/tcp/127.0.0.1/${{REDIS_URL##*:}}; printf '{request}\r\n' >&3; read -r _ <&3"#)
}

/// The command `leasehold sandbox OPTIONS -- bash -c SCRIPT`.
fn wrapping(options: &[&str], script: &str) -> std::process::Command {
    leasehold([&["sandbox"], options, &["--", "bash", "-c", script]].concat())
}

#[test]
fn without_a_command_it_prints_a_url_for_each_node_and_reports_when_stopped() {
    let first = Served::start(&mut leasehold(["sandbox", "--nodes", "2", "--cluster"]));
    let mut talk = first.talk();
    let second = Served { url: first.process.line(), process: first.process };
    talk.expect(LEAK, "OK").expect("CLUSTER KEYSLOT foo", "12182");
    second.talk().expect("GET job", "null").expect("SANDBOX.CLOCK FREEZE", "OK");

    second.process.signal(Signal::TERM);
    let finished = second.process.finish();
    assert!(finished.errors.starts_with("leasehold: node 1: still-held: At "), "{finished:?}");
    assert_eq!(finished.success(), "");
}

#[test]
fn a_command_gets_the_urls_and_its_output_and_exit_status_are_passed_on() {
    let finished = finish(&mut wrapping(&["--nodes", "3"], "echo $REDIS_URL $REDIS_URLS; exit 7"));
    assert_eq!((finished.status.code(), &*finished.errors), (Some(7), ""));
    let (url, urls) = finished.output.trim_end().split_once(' ').unwrap();
    let urls: Vec<_> = urls.split(',').collect();
    assert!(url.starts_with("redis://127.0.0.1:") && urls.len() == 3 && urls[0] == url, "{finished:?}");
}

#[test]
fn findings_are_printed_and_fail_the_run_only_if_asked_to() {
    let (leak, strict) = (sending(LEAK), &["--fail-on-findings"]);
    let finding =
        r#""job" is still held by "63c8af9e-51b2-4c07-9d1e-7f3a20b6c4d8:7" (thread 7, connection 1)"#;
    finish(&mut wrapping(&[], &leak)).failure(0, finding);
    finish(&mut wrapping(strict, &leak)).failure(1, finding);
    finish(&mut wrapping(strict, &format!("{leak}; exit 7"))).failure(7, finding);
    finish(&mut wrapping(strict, &sending("PING"))).success();
}

#[test]
fn a_reset_does_not_hide_an_unread_finding_and_the_report_has_it() {
    let folder = tempfile::tempdir().unwrap();
    let file = folder.path().join("findings.json");
    let script = [LEAK, "SANDBOX.RESET", "SET plain 1"].map(sending).join("; ");
    let options = ["--fail-on-findings", "--report", file.to_str().unwrap(), "--lock", "pla*"];
    assert_eq!(finish(&mut wrapping(&options, &script)).status.code(), Some(1));
    let report: serde_json::Value = serde_json::from_slice(&std::fs::read(&file).unwrap()).unwrap();
    assert_eq!([0, 1].map(|at| report["findings"][at]["kind"].as_str()), ["still-held", "no-ttl"].map(Some));
    finish(&mut wrapping(&[&options[..], &["--ignore", "j?b", "--ignore", "plain"]].concat(), &script))
        .success();
    finish(&mut wrapping(&["--ignore", "job["], "echo ran")).failure(1, "is unfinished");
}

#[test]
fn the_timeline_is_written_though_the_command_fails() {
    let folder = tempfile::tempdir().unwrap();
    let page = folder.path().join("locks.html");
    let script = format!("{}; exit 3", sending(LEAK));
    finish(&mut wrapping(&["--timeline", page.to_str().unwrap()], &script)).failure(3, "still-held");
    assert!(std::fs::read_to_string(page).unwrap().contains(r#""key":"job""#));
}

#[test]
fn mistakes_are_reported_before_the_command_runs() {
    let (folder, taken) = (tempfile::tempdir().unwrap(), Served::plain());
    let page = folder.path().join("absent/locks.html");
    finish(&mut wrapping(&["--timeline", page.to_str().unwrap()], "echo ran"))
        .failure(1, "cannot write the timeline");
    let port = taken.url.rsplit(':').next().unwrap();
    finish(&mut wrapping(&["--port", port], "echo ran")).failure(1, "cannot listen");
    finish(&mut wrapping(&["--port", "65535", "--nodes", "2"], "echo ran"))
        .failure(1, "choose a lower --port");
    finish(&mut leasehold(["sandbox", "--", "no-such-program"])).failure(127, "cannot run");
}

#[test]
fn a_signal_goes_to_the_command_and_the_sandbox_serves_until_the_command_ends() {
    let script = format!(
        "trap 'told=1' TERM; echo ready; until [ $told ]; do sleep 0.05; done; {} && exit 9",
        sending("PING")
    );
    let running = Running::start(&mut wrapping(&[], &script));
    running.line();
    running.signal(Signal::TERM);
    assert_eq!(running.finish().status.code(), Some(9));
}

/// A shell that starts a sandbox and waits for it. Its first line of output is a URL.
fn under_a_shell(arguments: &str) -> Served {
    Served::start(program("sh").args(["-c", &format!("'{BINARY}' sandbox {arguments} & wait")]))
}

#[test]
fn it_ends_with_the_process_that_started_it_and_so_does_its_command() {
    for arguments in ["", "-- sh -c 'echo $REDIS_URL; exec sleep 100'"] {
        let Served { process, url } = under_a_shell(arguments);
        process.signal(Signal::KILL);
        assert!(process.finish().errors.contains("the process that started the sandbox has ended"));
        assert!(TcpStream::connect(url.split_once("://").unwrap().1).is_err());
    }
}

#[test]
#[cfg(target_os = "linux")]
fn it_ends_at_once_if_its_parent_has_ended_already() {
    // The sandbox knows that it has been adopted when its parent is in another session. `setsid` ensures that
    // the adopting process is in another session.
    let script = format!("(while [ -e /proc/$$/cwd ]; do sleep 0.01; done; exec '{BINARY}' sandbox) &");
    let finished = finish(program("setsid").args(["sh", "-c", &script]));
    assert!(finished.errors.contains("the process that started the sandbox has ended"), "{finished:?}");
}

#[test]
fn it_outlives_its_parent_if_asked_to() {
    let served = under_a_shell("--outlive-parent");
    served.process.signal(Signal::KILL);
    let mut talk = served.talk();
    // This waits several times as long as the sandbox would take to notice that its parent has ended.
    talk.expect("SANDBOX.AWAIT job WAITERS 1 TIMEOUT 500", "0").expect("SHUTDOWN", "closed");
    assert_eq!(served.process.finish().errors, "");
}
