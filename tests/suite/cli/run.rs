//! `leasehold run`: taking the lock, and what it reports.
//!
//! The helper `run(url, options, script)` runs a shell script under the lock named `job`. A process that a
//! signal ends has the status 128 plus the signal's number, so 143 means SIGTERM.

use rustix::process::Signal;

use super::support::{BINARY, Running, Served, finish, leasehold, program, run, serve, until};

#[test]
fn the_command_runs_under_the_lock_and_its_streams_and_exit_code_pass_through() {
    let server = Served::plain();
    let mut job = Running::start(&mut run(&server.url, &[], "echo in; read x; echo $x; echo $x >&2; exit 7"));
    assert_eq!(job.line(), "in");
    server.talk().expect("EXISTS job", "1");
    job.say("hello");
    let end = job.finish();
    assert_eq!((end.status.code(), &*end.output, &*end.errors), (Some(7), "hello\n", "hello\n"));
    server.talk().expect("DBSIZE", "0");
}

#[test]
fn arguments_reach_the_command_as_they_are() {
    let server = Served::plain();
    let words = ["printf", "<%s>", "--keep", "--", "", "a b", "$HOME;", "--help"];
    let mut command = leasehold([&["run", "job", "--"][..], &words].concat());
    let output = finish(command.env("LEASEHOLD_URL", &server.url)).success();
    assert_eq!(output, "<--keep><--><><a b><$HOME;><--help>\n");
}

#[test]
fn the_command_inherits_our_limits_and_no_stray_descriptor() {
    let (server, script) = (Served::plain(), "ulimit -n; ls /dev/fd");
    let under = |wrapper: &[&str]| {
        let lowered = ["-c", "ulimit -S -n 200; exec \"$@\"", "sh"];
        finish(program("sh").args(lowered).args(wrapper).args(["sh", "-c", script])).success()
    };
    assert_eq!(under(&[BINARY, "run", "--url", &server.url, "job", "--"]), under(&[]));
}

#[test]
fn a_busy_lock_gives_exit_code_75_or_is_waited_for() {
    let server = Served::plain();
    let mut talk = server.talk();
    talk.expect("LOCK.ACQUIRE job ann LEASE 600000", "OK");
    for wait in ["0", "50ms", "50MS"] {
        finish(&mut run(&server.url, &["--wait", wait], "echo ran")).failure(75, "busy");
    }
    let patient =
        Running::start(run(&server.url, &["--wait", "Forever"], "echo ran").env("LEASEHOLD_WAIT", "0"));
    until("it queues", || talk.info("locks_waiting") == 1);
    talk.expect("LOCK.RELEASE job ann", "1");
    assert_eq!(patient.finish().success(), "ran\n");
}

#[test]
fn a_signal_ends_the_wait_and_leaves_the_queue() {
    let server = Served::plain();
    let mut talk = server.talk();
    talk.expect("LOCK.ACQUIRE job ann LEASE 600000", "OK");
    let waiter = Running::start(&mut run(&server.url, &[], "echo ran"));
    until("it queues", || talk.info("locks_waiting") == 1);
    waiter.signal(Signal::TERM);
    let end = waiter.finish();
    assert_eq!((end.status.code(), &*end.output, talk.info("locks_waiting")), (Some(143), "", 0));
}

#[test]
fn contenders_never_overlap_and_their_tokens_rise() {
    let (server, dir) = (Served::plain(), tempfile::tempdir().unwrap());
    let script = "mkdir inside && echo $LEASEHOLD_TOKEN >> tokens && rmdir inside";
    let start = |_| Running::start(run(&server.url, &["--fenced"], script).current_dir(&dir));
    for job in [(); 8].map(start) {
        job.finish().success();
    }
    let tokens = std::fs::read_to_string(dir.path().join("tokens")).unwrap();
    let tokens: Vec<u64> = tokens.lines().map(|token| token.parse().unwrap()).collect();
    assert_eq!(tokens, Vec::from_iter(tokens[0]..tokens[0] + 8));
}

#[test]
fn the_lock_is_kept_for_longer_than_its_lease() {
    let server = Served::plain();
    finish(&mut run(&server.url, &["--lease", "3s"], "sleep 4")).success();
    assert_eq!(server.talk().info("locks_expired_while_held"), 0);
}

#[test]
fn signals_are_passed_on_and_the_lock_is_held_through_the_clean_up() {
    let server = Served::plain();
    for (signal, name) in [(Signal::TERM, "TERM"), (Signal::INT, "INT"), (Signal::USR1, "USR1")] {
        let script = format!("trap 'echo got; read x; exit 3' {name}; echo in; while sleep 0.05; do :; done");
        let mut job = Running::start(&mut run(&server.url, &[], &script));
        assert_eq!(job.line(), "in");
        job.signal(signal);
        assert_eq!(job.line(), "got");
        server.talk().expect("EXISTS job", "1");
        job.say("");
        assert_eq!(job.finish().status.code(), Some(3));
    }
    assert_eq!(finish(&mut run(&server.url, &[], "kill -TERM $$")).status.code(), Some(143));
}

#[test]
fn under_nohup_a_hangup_is_still_ignored() {
    let server = Served::plain();
    let script = "kill -HUP $$; echo in; read x; echo survived";
    let mut job = Running::start(
        program("nohup").args([BINARY, "run", "--url", &server.url, "job", "--"]).args(["sh", "-c", script]),
    );
    assert_eq!(job.line(), "in");
    job.signal(Signal::HUP);
    job.say("");
    assert_eq!(job.finish().success(), "survived\n");
}

#[test]
fn a_command_that_cannot_start_is_reported_as_a_shell_would() {
    let server = Served::plain();
    for (command, code) in [("no-such-program", 127), ("/", 126)] {
        finish(&mut leasehold(["run", "--url", &server.url, "job", "--", command]))
            .failure(code, "cannot run");
        server.talk().expect("DBSIZE", "0");
    }
}

#[test]
fn several_urls_need_a_majority() {
    let [first, second, third] = [(); 3].map(|()| Served::plain());
    let urls = [&first, &second, &third].map(|server| server.url.clone());
    let redlock = |more: &[&str], script| {
        let options = [&["--url", &urls[1], "--url", &urls[2], "--wait", "0"], more].concat();
        run(&urls[0], &options, script)
    };
    finish(&mut redlock(&["--fenced"], "echo ran")).failure(2, "no fencing token");
    first.talk().expect("LOCK.ACQUIRE job ann LEASE 600000", "OK");
    assert_eq!(finish(&mut redlock(&[], "echo ran")).success(), "ran\n");
    second.talk().expect("LOCK.ACQUIRE job ann LEASE 600000", "OK");
    let mut by_variable = leasehold(["run", "--wait", "0", "job", "--", "true"]);
    for separator in [" ", ",", ", "] {
        finish(by_variable.env("LEASEHOLD_URL", urls.join(separator))).failure(75, "busy");
    }
    third.talk().expect("DBSIZE", "0");
    // The two servers are suspended rather than killed. They keep their ports, so no other test's server can
    // answer in their place.
    first.process.signal(Signal::STOP);
    second.process.signal(Signal::STOP);
    finish(&mut redlock(&[], "echo ran")).failure(69, "cannot reach");
}

#[test]
fn bad_input_names_its_cause_shows_no_password_and_changes_nothing() {
    let server = Served::start(serve(&[]).env("LEASEHOLD_PASSWORD", "sesame"));
    let url_with = |password: &str| server.url.replace("://", &format!("://:{password}@"));
    let mut talk = server.talk();
    talk.expect("AUTH sesame", "OK").expect("RPUSH list x", "1");
    let dir = tempfile::tempdir().unwrap();
    let nowhere = format!("unix://{}/absent?pass=sesame", dir.path().display());
    for (url, lease, name, code, cause) in [
        (url_with("sesame"), "0", "job", 2, "a lease must be"),
        (url_with("sesame"), "400d", "job", 2, "a lease must be"),
        (url_with("sesame"), "30s", "", 2, "must not be empty"),
        (url_with("sesame"), "30s", "list", 65, "holds something other"),
        (url_with("sesame-ish"), "30s", "job", 77, "denied access"),
        (server.url.clone(), "30s", "job", 77, "denied access"),
        (url_with("sesame").replace("redis:", "http:"), "30s", "job", 2, "invalid URL"),
        (nowhere, "30s", "job", 69, "cannot reach"),
    ] {
        let mut command = leasehold(["run", "--url", &url, "--lease", lease, name, "--", "echo", "ran"]);
        assert!(!finish(&mut command).failure(code, cause).contains("sesame"));
    }
    talk.expect("KEYS *", "[list]");
}

#[test]
fn a_duration_needs_its_unit() {
    for (text, hint) in
        [("5", "5ms, 5s or 5m"), ("0.5", "needs a unit"), ("soon", "like 500ms"), ("-1", "like 500ms")]
    {
        let end =
            finish(&mut leasehold(["run", "--url=nowhere", &format!("--wait={text}"), "job", "--", "true"]));
        assert!(end.status.code() == Some(2) && end.errors.contains(hint), "{end:?}");
    }
}

#[test]
fn a_bare_address_and_a_duration_without_its_leading_zero_are_read() {
    let server = Served::plain();
    finish(&mut run(server.url.trim_start_matches("redis://"), &["--wait", ".5s"], "true")).success();
}

#[test]
fn an_ignored_sigchld_does_not_hide_the_commands_status() {
    let server = Served::plain();
    let wrapper =
        ["-c", "trap '' CHLD; exec \"$@\"", "bash", BINARY, "run", "--url", &server.url, "job", "--"];
    assert_eq!(finish(program("bash").args(wrapper).args(["sh", "-c", "exit 7"])).status.code(), Some(7));
}

#[test]
fn a_nested_run_on_an_enclosing_lock_says_so() {
    let server = Served::plain();
    let nested = |names: &[&str]| {
        let wrappers = names.iter().flat_map(|name| [BINARY, "run", name, "--"]).skip(1);
        finish(leasehold(wrappers.chain(["true"])).env("LEASEHOLD_URL", &server.url))
    };
    nested(&["outer", "inner"]).success();
    nested(&["outer", "inner", "outer"]).failure(75, "the `leasehold run` that started this one");
}

#[test]
fn with_hold_at_least_a_short_job_runs_once() {
    let server = Served::plain();
    let job = || finish(&mut run(&server.url, &["--hold-at-least", "10m", "--lease", "1h"], "echo ran"));
    assert_eq!(job().success(), "ran\n");
    job().failure(75, "busy");
    assert!((500..=600).contains(&server.talk().ask("TTL job").parse::<u32>().unwrap()));
}

#[test]
fn hold_at_least_does_not_apply_to_a_command_that_never_started() {
    let server = Served::plain();
    let args = ["run", "--url", &server.url, "--hold-at-least", "10m", "job", "--", "no-such-program"];
    finish(&mut leasehold(args)).failure(127, "no-such-program");
    server.talk().expect("EXISTS job", "0");
    assert_eq!(
        finish(&mut run(&server.url, &["--hold-at-least", "10m"], "exit 127")).status.code(),
        Some(127)
    );
    server.talk().expect("EXISTS job", "1");
}

#[test]
fn hold_at_most_ends_a_hung_job_before_it_frees_the_lock() {
    let server = Served::plain();
    let script = "trap 'echo ending; read x; exit' TERM; while :; do sleep 0.05; done 2>/dev/null";
    let mut job = Running::start(&mut run(&server.url, &["--hold-at-most", "2s"], script));
    assert_eq!(job.line(), "ending");
    server.talk().expect("EXISTS job", "1");
    job.say("");
    job.finish().failure(124, "--hold-at-most");
    server.talk().expect("EXISTS job", "0");
    finish(&mut run(&server.url, &["--hold-at-least", "2s", "--hold-at-most", "1s"], "true"))
        .failure(2, "no less");
}
