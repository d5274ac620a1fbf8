//! A server whose memory is full.

use leasehold::{ClientOptions, Error, Wait};

use super::support::{Served, Talk, serve};

const FULL: &str = "OOM command not allowed when used memory > 'maxmemory'.";
const LIMIT: u64 = 1 << 20;
const RESERVE: u64 = 4 << 20;

/// Releases as Redisson does, leaving a receipt.
const UNLOCK: &str = "if redis.call('hincrby', KEYS[1], ARGV[1], -1) == 0 then redis.call('del', KEYS[1]) end
    return redis.call('set', 'receipt:' .. KEYS[1], 1, 'px', 10000)";

fn small_server() -> (Served, Talk) {
    let server = Served::start(&mut serve(&["--max-memory", "1MiB"]));
    let talk = server.talk();
    (server, talk)
}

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
