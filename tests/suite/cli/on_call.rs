//! What an operator sees and does: who holds a lock, `history`, `unlock` and `health`.

use rustix::process::Signal;
use serde_json::{Value, json};

use super::support::{Finished, Running, Served, Talk, finish, leasehold, run, serve, until};

// Exit statuses of `leasehold`.
const WRONG_TYPE: i32 = 65;
const UNAVAILABLE: i32 = 69;
const BUSY: i32 = 75;

const TOKEN: &str = "9f3b1c7e5a2d4f6081b3c5d7e9f0a1b2";
const READERS: [&str; 2] =
    ["63c8af9e-51b2-4c07-9d1e-7f3a20b6c4d8:1", "63c8af9e-51b2-4c07-9d1e-7f3a20b6c4d8:2"];

fn command(server: &Served, args: &[&str]) -> Finished {
    finish(leasehold(args).args(["--url", &server.url]))
}

fn listed(server: &Served, subcommand: &str) -> Value {
    serde_json::from_str(&command(server, &[subcommand, "--json"]).success()).unwrap()
}

/// The history, with each event as `[kind, lock, the affected client, the client that caused it or null]`.
fn events(server: &Served) -> Value {
    let brief = |it: &Value| {
        let first = &it["involved"][0];
        json!([it["event"], first["name"], first["client_name"], it["sender"]["client_name"]])
    };
    listed(server, "history").as_array().unwrap().iter().map(brief).collect()
}

fn named(server: &Served, name: &str) -> Talk {
    let mut talk = server.talk();
    talk.expect(&format!("CLIENT SETNAME {name}"), "OK");
    talk
}

/// Takes a read lock with the commands of Redisson's script.
fn read(talk: &mut Talk, reader: &str) {
    talk.ask(&format!("HSET report mode read {reader} 1"));
    talk.expect(&format!("SET {{report}}:{reader}:rwlock_timeout:1 1 PX 600000"), "OK");
    talk.expect("PEXPIRE report 600000", "1");
}

#[test]
fn holders_and_the_history_survive_a_restart() {
    let directory = tempfile::tempdir().unwrap();
    let start = || Served::start(leasehold(["serve", "--port", "0", "--dir"]).arg(directory.path()));
    let server = start();
    let (mut ann, mut bob) = (named(&server, "ann"), named(&server, "bob"));
    ann.expect("LOCK.ACQUIRE brief ann LEASE 1", "OK").expect("LOCK.ACQUIRE door ann LEASE 600000", "OK");
    read(&mut ann, READERS[0]);
    read(&mut bob, READERS[1]);
    bob.expect("SELECT 3", "OK").expect(&format!("SET job {TOKEN} NX PX 600000"), "OK");
    bob.expect("CLIENT SETNAME renamed", "OK").expect(&format!("SET job {TOKEN} XX PX 700000"), "OK");
    until("the lease ends", || ann.ask("EXISTS brief") == "0");
    // This is when the hold began, as the 13 digits of a Unix time in milliseconds.
    let since = |talk: &mut Talk| talk.ask("LOCK.INFO door").split("since ").nth(1).unwrap()[..13].to_owned();
    let (before, address) = (since(&mut ann), ann.0.get_ref().local_addr().unwrap().to_string());
    server.process.signal(Signal::TERM);
    assert!(server.process.finish().errors.contains(r#"The lease on "brief" ran out"#));

    let server = start();
    let locks = listed(&server, "locks");
    let who = |lock: usize, hold: usize| {
        json!([locks[lock]["name"], locks[lock]["db"], locks[lock]["holds"][hold]["client_name"]])
    };
    let expected = json!([["door", 0, "ann"], ["report", 0, "ann"], ["report", 0, "bob"], ["job", 3, "bob"]]);
    assert_eq!(json!([who(0, 0), who(1, 0), who(1, 1), who(2, 0)]), expected);
    assert_eq!((&locks[0]["holds"][0]["address"], since(&mut server.talk())), (&json!(address), before));
    assert!(server.talk().info("locks_oldest_hold_ms") >= locks[0]["held_for_ms"].as_u64().unwrap().max(1));
    assert_eq!(events(&server), json!([["expired", "brief", "ann", null]]));
}

#[test]
fn only_the_unusual_is_in_the_history_and_never_a_strings_value() {
    let server = Served::plain();
    let (mut ann, mut pooled, mut bob) =
        (named(&server, "ann"), named(&server, "ann"), named(&server, "bob"));
    let take = format!("SET job {TOKEN} NX PX 600000");
    ann.expect("SET cached page PX 1", "OK").expect("SET seen 1 NX PX 1", "OK");
    ann.expect("LOCK.ACQUIRE door ann LEASE 600000", "OK").expect("LOCK.RELEASE door ann", "1");
    ann.expect(&take, "OK");
    pooled.expect("DEL job", "1");
    ann.expect(&take, "OK");
    assert_eq!(bob.call(&["EVAL", "return redis.call('del', KEYS[1])", "1", "job", TOKEN]), "1");
    until("the data expires", || ann.ask("EXISTS cached seen") == "0");
    assert_eq!(events(&server), json!([]));

    ann.expect(&take, "OK");
    bob.expect("DEL job", "1");
    ann.expect(&take, "OK");
    bob.expect("SET job page", "OK");
    ann.expect("LOCK.ACQUIRE door ann LEASE 600000", "OK");
    bob.expect("FLUSHALL", "OK");
    let by_bob = |event, lock| json!([event, lock, "ann", "bob"]);
    let expected = [by_bob("removed", "job"), by_bob("overwritten", "job"), by_bob("removed", "door")];
    assert_eq!(events(&server), json!(expected));
    until("they are logged", || server.process.errors().contains(r#""door" was removed by "bob""#));
    assert!(!format!("{}{}", server.process.errors(), listed(&server, "history")).contains(TOKEN));
}

#[test]
fn long_holds_and_waits_are_in_the_history() {
    let server = Served::start(&mut serve(&["--long-hold", "20ms", "--long-wait", "20ms"]));
    let (mut ann, mut bob) = (named(&server, "ann"), named(&server, "bob"));
    ann.expect("LOCK.ACQUIRE door ann LEASE 600000", "OK");
    bob.send(&["LOCK.ACQUIRE", "door", "bob", "LEASE", "600000", "WAIT", "FOREVER"]);
    until("the wait is long", || ann.info("locks_longest_current_wait_ms") >= 20);
    ann.expect("LOCK.RELEASE door ann", "1");
    assert_eq!(
        events(&server),
        json!([["long-hold", "door", "ann", null], ["long-wait", "door", "bob", null]])
    );
    assert_eq!(listed(&server, "locks")[0]["holds"][0]["client_name"], "bob");
}

#[test]
fn a_flood_of_expiries_is_bounded_and_hides_nothing_else() {
    let server = Served::plain();
    let mut ann = named(&server, "ann");
    ann.expect("LOCK.ACQUIRE door ann LEASE 600000", "OK").expect("DEL door", "1");
    ann.call(&["EVAL", "for i = 1, 3000 do redis.call('lock.acquire', i, 'ann', 'lease', 1) end", "0"]);
    until("they expire", || ann.info("locks_held") == 0);
    let events = events(&server);
    // The history keeps 1,000 events of each kind.
    assert_eq!((events.as_array().unwrap().len(), &events[0][0]), (1001, &json!("removed")));
    server.process.signal(Signal::TERM);
    // The log takes 10 expiries a minute, and the test may reach into a second minute.
    assert!(server.process.finish().errors.matches("ran out").count() <= 20);
}

#[test]
fn a_deadlock_is_shown_and_unlock_ends_it() {
    let server = Served::plain();
    let (mut ann, mut bob) = (named(&server, "ann"), named(&server, "bob"));
    ann.expect("LOCK.ACQUIRE a ann LEASE 600000", "OK");
    bob.expect("LOCK.ACQUIRE b bob LEASE 600000", "OK");
    ann.send(&["LOCK.ACQUIRE", "b", "ann", "LEASE", "600000", "WAIT", "FOREVER"]);
    bob.send(&["LOCK.ACQUIRE", "a", "bob", "LEASE", "600000", "WAIT", "FOREVER"]);
    until("it is logged", || server.process.errors().contains("Deadlock: "));
    let table = command(&server, &["locks"]).success();
    assert!(
        table.contains(r#"holds "a" and waits for "b""#) && table.contains(r#"holds "b" and waits for "a""#)
    );
    assert!(command(&server, &["unlock", "--yes", "a"]).success().ends_with("Freed \"a\".\n"));
    assert_eq!(bob.hear(), "OK");
    assert!(!command(&server, &["locks"]).success().contains("Deadlock"));
    let history = events(&server);
    assert_eq!((&history[0][0], &history[1]), (&json!("deadlock"), &json!(["removed", "a", "ann", null])));
}

#[test]
fn unlock_asks_and_frees_only_the_hold_that_it_showed() {
    let server = Served::plain();
    let mut ann = server.talk();
    ann.expect("LOCK.ACQUIRE door ann LEASE 600000", "OK");
    let answer = |answer: &str, meanwhile: &mut dyn FnMut()| {
        let mut unlock = Running::start(&mut leasehold(["unlock", "--url", &server.url, "door"]));
        assert!(unlock.line().starts_with("NAME") && unlock.line().contains("ann"));
        meanwhile();
        unlock.say(answer);
        unlock.finish()
    };
    assert!(answer("", &mut || {}).errors.contains("nothing was freed"));
    let mut take_again =
        || _ = ann.expect("DEL door", "1").expect("LOCK.ACQUIRE door ann LEASE 600000", "OK");
    assert!(answer("y", &mut take_again).errors.contains("has ended meanwhile"));
    answer("Y\r", &mut || {}).success();
    command(&server, &["unlock", "--yes", "door"]).failure(1, "is not held");
}

#[test]
fn unlock_frees_one_reader_and_leaves_data_alone() {
    let server = Served::plain();
    let mut talk = server.talk();
    talk.expect(&format!("SET session {TOKEN} PX 600000"), "OK").expect("RPUSH list a", "1");
    talk.expect("HSET counts a 1", "1").expect("SET seen 1 NX", "OK");
    for key in ["session", "list", "counts", "seen"] {
        command(&server, &["unlock", "--yes", key]).failure(WRONG_TYPE, "does not look like a lock");
    }
    READERS.into_iter().for_each(|reader| read(&mut talk, reader));
    assert!(command(&server, &["unlock", "--yes", "report"]).errors.contains("--owner"));
    command(&server, &["unlock", "--yes", "--owner", READERS[0], "report"]).success();
    talk.expect("HKEYS report", &format!("[mode {}]", READERS[1]));
}

#[test]
fn a_busy_run_names_the_holder_without_its_arguments() {
    let server = Served::plain();
    let holder = Running::start(&mut run(&server.url, &[], "echo started; read sesame"));
    assert_eq!(holder.line(), "started");
    let label = format!(":{}:sh\" at 127.0.0.1:", holder.pid().as_raw_nonzero());
    let message = finish(&mut run(&server.url, &["--wait", "0"], "true")).failure(BUSY, &label);
    assert!(!message.contains("sesame"));
}

#[test]
fn control_characters_and_markup_in_names_and_labels_are_made_harmless() {
    let (server, directory) = (Served::plain(), tempfile::tempdir().unwrap());
    let (mut talk, text) = (server.talk(), "\x1b[2J\n\u{9b}\u{202e}</script>");
    assert_eq!(talk.call(&["CLIENT", "SETINFO", "LABEL", text]), "OK");
    assert_eq!(talk.call(&["LOCK.ACQUIRE", text, text, "LEASE", "1"]), "OK");
    talk.expect("LOCK.ACQUIRE job ann LEASE 600000", "OK");
    until("it is logged", || server.process.errors().contains("ran out"));
    let printed =
        [&["locks"][..], &["history"], &["history", "--json"]].map(|it| command(&server, it).success());
    let busy = finish(&mut run(&server.url, &["--wait", "0"], "true")).errors;
    for output in printed.into_iter().chain([busy, server.process.errors()]) {
        assert!(output.contains("[2J") && !output.contains("J\n"), "{output}");
        assert!(!output.contains(['\x1b', '\u{9b}', '\u{202e}']), "{output}");
    }
    let page = directory.path().join("page.html");
    command(&server, &["history", "--timeline", page.to_str().unwrap()]).success();
    let page = std::fs::read_to_string(page).unwrap();
    assert!(page.contains("expired-while-held") && !page.contains("\u{202e}</script>"));
}

#[test]
fn health_fails_for_a_server_that_does_not_answer() {
    let server = Served::plain();
    assert_eq!(command(&server, &["health"]).success(), "");
    server.process.signal(Signal::STOP);
    command(&server, &["health", "--timeout", "200ms"]).failure(UNAVAILABLE, "cannot reach");
}
