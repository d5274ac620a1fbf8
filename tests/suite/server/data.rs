//! What the data commands do with the clock, with memory and with native locks.

use super::{Talk, answer, frozen, ms};

fn used_memory(talk: &Talk) -> usize {
    let info = talk.ask("INFO memory");
    info.lines().find_map(|line| line.strip_prefix("used_memory:")).unwrap().parse().unwrap()
}

#[test]
fn stream_ids_and_idle_times_follow_the_clock() {
    let server = frozen();
    let talk = Talk::to(&server);
    let first = talk.ask("XADD jobs * n 1");
    let start_ms: u64 = first.strip_suffix("-0").unwrap().parse().unwrap();
    talk.expect("XADD jobs * n 2", &format!("{start_ms}-1")).expect("XGROUP CREATE jobs workers 0", "OK");
    talk.ask("XREADGROUP GROUP workers ann COUNT 1 STREAMS jobs >");
    server.advance(ms(4999));
    talk.expect("XADD jobs * n 3", &format!("{}-0", start_ms + 4999))
        .expect("XPENDING jobs workers - + 9", &format!("[[{first} ann 4999 1]]"))
        .expect("XAUTOCLAIM jobs workers bob 5000 0 JUSTID", "[0-0 [] []]");
    server.advance(ms(1));
    talk.expect("XAUTOCLAIM jobs workers bob 5000 0 JUSTID", &format!("[0-0 [{first}] []]"));
}

#[test]
fn a_blocked_reader_keeps_its_deadline_when_an_entry_is_too_old_for_it() {
    let server = frozen();
    let [talk, reader] = [(); 2].map(|()| Talk::to(&server));
    let read = reader.begin("XREAD BLOCK 1000 STREAMS jobs 9");
    server.advance(ms(999));
    talk.expect("XADD jobs 1 n 1", "1-0");
    assert!(talk.ask("INFO clients").contains("blocked_clients:1"));
    server.advance(ms(1));
    assert_eq!(answer(read), "null");
}

#[test]
fn a_blocked_consumer_claims_an_entry_as_soon_as_it_has_been_idle_long_enough() {
    let server = frozen();
    let [ann, bob] = [(); 2].map(|()| Talk::to(&server));
    ann.expect("XGROUP CREATE jobs workers 0 MKSTREAM", "OK").expect("XADD jobs 1 n 1", "1-0");
    ann.ask("XREADGROUP GROUP workers ann STREAMS jobs >");
    server.advance(ms(2000));
    let read = bob.begin("XREADGROUP GROUP workers bob BLOCK 60000 CLAIM 5000 STREAMS jobs >");
    server.advance(ms(50_000));
    assert_eq!(answer(read), "{jobs [[1-0 [n 1] 5000 1]]}");
}

#[test]
fn a_message_counts_as_a_duplicate_for_a_hundred_seconds() {
    let server = frozen();
    let talk = Talk::to(&server);
    let send = "XADD jobs IDMP ann order-1 * n 1";
    let first = talk.ask(send);
    server.advance(ms(99_999));
    talk.expect(send, &first);
    server.advance(ms(1));
    assert!(talk.ask("XINFO STREAM jobs").contains("pids-tracked 0 iids-tracked 0"));
    assert_ne!(talk.ask(send), first);
}

#[test]
fn each_part_of_a_stream_counts_as_memory_until_it_goes() {
    let server = frozen();
    let talk = Talk::to(&server);
    talk.expect("XGROUP CREATE jobs idle 0 MKSTREAM", "OK");
    let (empty, text) = (used_memory(&talk), "x".repeat(1000));
    let mut sizes = vec![empty];
    for command in [
        format!("XADD jobs * n {text}"),
        format!("XADD jobs IDMP ann {text} * n 1"),
        format!("XGROUP CREATE jobs {text} 0"),
        format!("XREADGROUP GROUP idle {text} STREAMS jobs >"),
    ] {
        talk.ask(&command);
        sizes.push(used_memory(&talk));
    }
    assert!(sizes.windows(2).all(|pair| pair[1] >= pair[0] + text.len()), "{sizes:?}");
    talk.expect(&format!("XGROUP DELCONSUMER jobs idle {text}"), "2")
        .expect(&format!("XGROUP DESTROY jobs {text}"), "1")
        .expect("XCFGSET jobs IDMP-MAXSIZE 5", "OK")
        .expect("XTRIM jobs MAXLEN 0", "2");
    assert_eq!(used_memory(&talk), empty);
}

#[test]
fn a_full_server_takes_no_entries_but_lets_consumers_finish_theirs() {
    let server = frozen();
    let talk = Talk::to(&server);
    talk.expect("XGROUP CREATE jobs workers 0 MKSTREAM", "OK").expect("XADD jobs 1 n 1", "1-0");
    talk.expect("CONFIG SET maxmemory 1", "OK");
    for command in ["XADD jobs 2 n 2", "SETBIT bits 9 1", "PFADD visitors ann", "SUNIONSTORE out set"] {
        assert!(talk.ask(command).starts_with("OOM"), "{command}");
    }
    talk.expect("XREADGROUP GROUP workers ann STREAMS jobs >", "{jobs [[1-0 [n 1]]]}")
        .expect("XACKDEL jobs workers IDS 1 1", "[1]");
}

#[test]
fn consumers_cannot_take_a_full_server_beyond_its_reserve() {
    /// How far past `maxmemory` consumers may take the data, so that they can finish their work.
    const RESERVE: usize = 4 << 20;
    for command in [
        "XREADGROUP GROUP workers NAME STREAMS jobs >",
        "XCLAIM jobs workers NAME 0 1 FORCE",
        "XAUTOCLAIM jobs workers NAME 0 0",
    ] {
        let server = frozen();
        let talk = Talk::to(&server);
        talk.expect("XADD jobs 1 n 1", "1-0").expect("XGROUP CREATE jobs workers 0", "OK");
        talk.expect("CONFIG SET maxmemory 1", "OK");
        talk.ask("XREADGROUP GROUP workers ann STREAMS jobs >");

        let as_new_consumer = |number| command.replace("NAME", &format!("{number}{}", "x".repeat(60_000)));
        assert!((0..100).any(|number| talk.ask(&as_new_consumer(number)).starts_with("OOM")), "{command}");
        assert!((RESERVE..RESERVE + (1 << 20)).contains(&used_memory(&talk)));
        talk.expect("XACK jobs workers 1", "1");
    }
}

#[test]
fn xnack_cannot_take_a_full_server_beyond_its_reserve() {
    let server = frozen();
    let talk = Talk::to(&server);
    talk.expect("XGROUP CREATE jobs workers 0 MKSTREAM", "OK").expect("XADD jobs 1 n 1", "1-0");
    talk.expect(&format!("XADD jobs 2 n {}", "x".repeat(5 << 20)), "2-0");
    talk.expect("XNACK jobs workers FAIL IDS 1 1 FORCE", "1").expect("CONFIG SET maxmemory 1", "OK");
    assert!(talk.ask("XNACK jobs workers FAIL IDS 1 2 FORCE").starts_with("OOM"));
}

#[test]
fn a_blocked_consumer_is_refused_too_once_the_reserve_is_used_up() {
    let server = frozen();
    let (talk, reader) = (Talk::to(&server), Talk::to(&server));
    talk.expect("XGROUP CREATE jobs workers 0 MKSTREAM", "OK").expect("CONFIG SET maxmemory 100000", "OK");
    let waiting = reader.begin("XREADGROUP GROUP workers ann BLOCK 0 STREAMS jobs >");
    talk.expect(&format!("XADD jobs 1 n {}", "x".repeat(5 << 20)), "1-0");
    assert!(answer(waiting).starts_with("OOM"));
}

#[test]
fn sort_refuses_to_store_more_than_a_gibibyte() {
    let server = frozen();
    let talk = Talk::to(&server);
    talk.expect("SETRANGE big:1 1048575 x", "1048576")
        .expect("RPUSH ids 1", "1")
        .expect("SET out kept", "OK");
    let sort = format!("SORT ids{} STORE out", " GET big:*".repeat(1025));
    talk.expect(&sort, "ERR result of SORT is larger than the limit of 1 GiB").expect("GET out", "kept");
}

#[test]
fn swapdb_takes_a_lock_from_its_holder_and_fails_its_waiters_as_a_flush_does() {
    let server = frozen();
    let [ann, bob] = [(); 2].map(|()| Talk::to(&server));
    ann.expect("LOCK.ACQUIRE door ann LEASE 9000 NOTIFY", "OK");
    let wait = bob.begin("LOCK.ACQUIRE door bob LEASE 9000 WAIT FOREVER");
    ann.expect("SWAPDB 0 1", "OK");
    assert_eq!(answer(wait), "ERR the wait for the lock ended because of a flush");
    assert_eq!(ann.pushes(), ["lock lost door ann null"]);
    ann.expect("SELECT 1", "OK").expect("PTTL door", "9000");
    server.advance(ms(9000));
    ann.expect("DBSIZE", "0");
}
