//! A server whose memory is full.

use std::io::{BufRead, Write};

use leasehold::{ClientOptions, Error, Wait};

use super::support::{BINARY, Served, Talk, program, serve, until};

const FULL: &str = "OOM command not allowed when used memory > 'maxmemory'.";
const LIMIT: u64 = 1 << 20;
/// A script that has begun may write anything up to this far past the limit, and small keys up to twice as
/// far.
const RESERVE: u64 = 4 << 20;

/// Releases as Redisson does: it also writes a receipt, a small short-lived key that records the release.
const UNLOCK: &str = "if redis.call('hincrby', KEYS[1], ARGV[1], -1) == 0 then redis.call('del', KEYS[1]) end
    return redis.call('set', 'receipt:' .. KEYS[1], 1, 'px', 10000)";

fn small_server() -> (Served, Talk) {
    let server = Served::start(&mut serve(&["--max-memory", "1MiB"]));
    let talk = server.talk();
    (server, talk)
}

/// Takes the data past [`LIMIT`], and checks that the server then refuses a new key.
fn fill(talk: &mut Talk) {
    talk.expect("SETRANGE filler 1100000 x", "1100001").expect("SET new x", FULL);
}

#[test]
fn memory_is_limited_by_default() {
    assert!((1..=1 << 30).contains(&Served::plain().talk().info("maxmemory")));
}

#[test]
fn nothing_can_be_added_even_to_existing_keys_and_nothing_is_evicted() {
    let (_server, mut talk) = small_server();
    for command in ["SET string x PX 600000", "HSET hash a 1", "RPUSH list a", "SADD set a", "ZADD zset 1 a"]
    {
        talk.ask(command);
    }
    fill(&mut talk);
    let (used, long) = (talk.info("used_memory"), "x".repeat(1000));
    for command in [
        "LOCK.ACQUIRE job ann LEASE 1000",
        &format!("SET string {long} XX"),
        "SET absent value IFNE xx",
        &format!("HSET hash a {long}"),
        &format!("RENAME string {long}"),
        "APPEND string x",
        "SETRANGE string 1000000 x",
        "COPY filler string REPLACE",
        "HINCRBY hash b 1",
        "RPUSH list b",
        "SADD set b",
        "ZADD zset CH 1 a 2 b",
    ] {
        talk.expect(command, FULL);
    }
    assert!(talk.call(&["EVAL", "return redis.call('set', 'new', 1)", "0"]).starts_with(FULL));
    assert_eq!(talk.info("used_memory"), used);
    talk.expect("DBSIZE", "6").expect("DEL filler", "1").expect("SET new x", "OK");
}

#[test]
fn holders_renew_and_release_directly() {
    let (_server, mut talk) = small_server();
    talk.expect("LOCK.ACQUIRE native ann LEASE 600000", "OK").expect("SET string ann NX PX 600000", "OK");
    talk.expect("ZADD permits 1 ann", "1");
    fill(&mut talk);
    for (command, reply) in [
        ("LOCK.ACQUIRE native ann LEASE 600000", "OK"),
        ("LOCK.ACQUIRE native bob LEASE 600000", "null"),
        ("LOCK.RENEW 700000 native ann", "[1]"),
        ("LOCK.RELEASE native ann", "1"),
        ("SET string bob NX PX 700000", "null"),
        ("SET string ann-until-later XX PX 700000", "OK"),
        ("SET string ann IFEQ ann-until-later PX 700000", "OK"),
        ("PEXPIRE string 800000", "1"),
        ("ZADD permits XX 2 ann", "0"),
        ("DELEX string IFEQ ann", "1"),
        ("SET string ann XX PX 700000", "null"),
    ] {
        talk.expect(command, reply);
    }
}

#[test]
fn a_runaway_script_is_stopped_and_unlock_scripts_still_work() {
    let (_server, mut talk) = small_server();
    talk.expect("HSET java ann 2", "1").expect("RPUSH log first", "1");
    fill(&mut talk);
    let runaway = "redis.call('pexpire', 'log', 600000)
        for i = 1, 1000 do redis.call('rpush', 'log', string.rep('x', 100000)) end";
    assert!(talk.call(&["EVAL", runaway, "0"]).starts_with(FULL));
    assert!((LIMIT + RESERVE..LIMIT + RESERVE + 200_000).contains(&talk.info("used_memory")));
    for left in ["1", "0"] {
        assert_eq!(talk.call(&["EVAL", UNLOCK, "1", "java", "ann"]), "OK");
        talk.expect("EXISTS java", left);
    }
    let litter =
        "redis.call('del', 'nothing') for i = 1, 100000 do redis.call('set', i, string.rep('x', 900)) end";
    assert!(talk.call(&["EVAL", litter, "0"]).starts_with(FULL));
    assert!(talk.info("used_memory") < LIMIT + 2 * RESERVE + 2000);
}

#[test]
fn every_release_on_a_full_server_succeeds_or_changes_nothing() {
    const CYCLES: usize = 12_000;
    let (_server, mut talk) = small_server();
    // Each release leaves a receipt of its own, which has a long name and outlasts the test.
    let unlock = UNLOCK.replace("10000", "600000").replace("KEYS[1], 1, 'px'", "KEYS[1] .. ARGV[2], 1, 'px'");
    let (key, digest) = ("k".repeat(900), talk.call(&["SCRIPT", "LOAD", &unlock]));
    talk.expect(&format!("HSET {key} ann {CYCLES}"), "1").expect(&format!("PEXPIRE {key} 600000"), "1");
    fill(&mut talk);
    let unlocks: String = (0..CYCLES).map(|n| format!("EVALSHA {digest} 1 {key} ann {n}\n")).collect();
    talk.0.get_mut().write_all(unlocks.as_bytes()).unwrap();
    let refused = (&mut talk.0).lines().take(CYCLES).filter(|reply| reply.as_ref().unwrap() != "+OK").count();
    assert!(refused > 0, "the receipts never used up their room");
    talk.expect(&format!("HGET {key} ann"), &refused.to_string());
    assert!((LIMIT + 2 * RESERVE..2 * LIMIT + 3 * RESERVE).contains(&talk.info("used_memory")));
    assert_eq!(talk.call(&["EVAL", "return redis.call('pexpire', KEYS[1], 700000)", "1", &key]), "1");
}

/// `serve`, in a process that may map only this much memory.
#[cfg(target_os = "linux")]
fn capped(mebibytes: usize, options: &[&str]) -> Served {
    let script = format!("ulimit -v {} && exec \"$0\" serve --port 0 \"$@\"", mebibytes << 10);
    Served::start(program("sh").args(["-c", &script, BINARY]).args(options))
}

#[cfg(target_os = "linux")]
#[test]
fn a_script_that_rewrites_one_key_for_ever_does_not_exhaust_a_durable_server() {
    let dir = tempfile::tempdir().unwrap();
    let server = capped(1024, &["--dir", dir.path().to_str().unwrap()]);
    let mut talk = server.talk();
    let script = "while true do redis.call('set', KEYS[1], ARGV[1]) end";
    assert!(talk.call(&["EVAL", script, "1", "doc", &"x".repeat(4096)]).contains("has rewritten more data"));
    talk.expect("STRLEN doc", "4096");
}

#[cfg(target_os = "linux")]
#[test]
fn hgetdel_removes_nothing_if_its_reply_is_too_large() {
    // One reply may take a quarter of the memory.
    let (server, mebibyte) = (capped(1024, &["--memory", "--max-memory", "0"]), "x".repeat(1 << 20));
    let (mut talk, fields) = (server.talk(), (0..260).map(|n| n.to_string()).collect::<Vec<_>>());
    for field in &fields {
        assert_eq!(talk.call(&["HSET", "big", field, &mebibyte]), "1");
    }
    let reply = talk.ask(&format!("HGETDEL big FIELDS 260 {}", fields.join(" ")));
    assert!(reply.contains("reply is larger than the limit"), "{reply:.100}");
    talk.expect("HLEN big", "260");
}

#[cfg(target_os = "linux")]
#[test]
fn a_reply_a_request_or_a_transaction_too_large_for_the_memory_ends_only_itself() {
    let (server, mebibyte) = (capped(1024, &["--memory"]), "x".repeat(1 << 20));
    let mut talk = server.talk();
    assert_eq!(talk.call(&["SET", "big", &mebibyte]), "OK");
    assert!(talk.ask(&format!("MGET{}", " big".repeat(1000))).contains("reply is larger than the limit"));
    let argument = format!("${}\r\n{mebibyte}\r\n", mebibyte.len());
    let echo = format!("*2\r\n$4\r\nECHO\r\n{argument}");
    for (start, piece) in [("*1001\r\n$4\r\nMGET\r\n", &argument), ("MULTI\r\n", &echo)] {
        let mut socket = server.socket();
        socket.write_all(start.as_bytes()).unwrap();
        assert!((0..1000).any(|_| socket.write_all(piece.as_bytes()).is_err()));
    }
    talk.expect("PING", "PONG");
}

#[test]
fn a_script_may_load_much_new_data_and_go_on_after_renaming_it() {
    let dir = tempfile::tempdir().unwrap();
    let server = Served::start(crate::journal::serve::serve_from(dir.path()).args(["--max-memory", "64MiB"]));
    let load = "for i = 1, 20 do redis.call('rpush', 'new', string.rep('x', 1e6)) end return 1";
    let rename = "redis.call('rename', 'new', 'live') return redis.call('expire', 'live', 60)";
    for script in [load, rename] {
        assert_eq!(server.talk().call(&["EVAL", script, "0"]), "1");
    }
}

#[cfg(target_os = "linux")]
#[test]
fn a_burst_to_subscribers_that_do_not_read_stays_in_bounds_and_the_memory_comes_back() {
    let server = capped(1024, &["--memory"]);
    let mut subscribers: Vec<_> = (0..200).map(|_| server.talk()).collect();
    subscribers.iter_mut().for_each(|talk| _ = talk.expect("SUBSCRIBE news", "[subscribe news 1]"));
    let (mut talk, idle_kib) = (server.talk(), server.resident_kib());
    let burst = "for i = 1, 1000 do redis.call('publish', 'news', ARGV[1]) end return 1";
    assert_eq!(talk.call(&["EVAL", burst, "0", &"x".repeat(8192)]), "1");
    until("it logs the cause", || server.process.errors().contains("clients hold all that they may"));
    drop(subscribers);
    until("the memory is returned", || server.resident_kib() < idle_kib + (32 << 10));
}

#[test]
fn a_transaction_queued_while_there_was_room_cannot_overrun_the_limit() {
    let (_server, mut talk) = small_server();
    talk.expect("MULTI", "OK");
    (0..50).for_each(|key| _ = talk.expect(&format!("SETRANGE {key} 1000000 x"), "QUEUED"));
    assert!(talk.ask("EXEC").contains(FULL));
    assert!(talk.info("used_memory") < 2 * LIMIT + RESERVE);
}

#[tokio::test]
async fn the_client_extends_and_releases_every_kind_of_lock() {
    let (server, mut talk) = small_server();
    let client = ClientOptions::new().scripts_only().connect(&server.url).await.unwrap();
    let locks = [
        client.lock("a"),
        client.fair_lock("b"),
        client.read_lock("c"),
        client.write_lock("d").into(),
        client.token_lock("e"),
        client.deadline_lock("f"),
    ];
    let mut guards = Vec::new();
    for lock in &locks {
        guards.push(lock.acquire(Wait::NONE).await.unwrap());
    }
    fill(&mut talk);
    let refused = client.lock("new").acquire(Wait::NONE).await;
    assert!(matches!(&refused, Err(Error::Server { message, .. }) if message.contains("OOM")), "{refused:?}");
    for guard in guards {
        guard.extend(std::time::Duration::from_secs(600)).await.unwrap();
        guard.release().await.unwrap();
    }
    talk.expect("EXISTS a b c d e f", "0");
}
