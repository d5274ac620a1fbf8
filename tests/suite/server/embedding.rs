//! Servers inside the test's own process.

use std::net::{Ipv4Addr, TcpListener};

use leasehold::{Server, StartError};

use super::{Talk, answer, frozen, ms, show};

#[test]
fn many_run_side_by_side_and_share_nothing() {
    let servers = [(); 20].map(|()| frozen());
    for server in &servers {
        Talk::to(server).expect("SETNX door ann", "1").expect("EVAL return(redis.call('dbsize')) 0", "1");
    }
}

#[tokio::test]
async fn every_method_works_inside_an_async_test() {
    let server = frozen();
    let talk = Talk::to(&server);
    // This is more waits than Tokio's cooperative budget allows a task without yielding.
    for _ in 0..300 {
        let timeout = talk.begin("BLPOP queue 1");
        server.advance(ms(1000));
        assert_eq!(answer(timeout), "null");
    }
}

#[test]
fn dropping_a_server_frees_its_port_and_ends_every_wait() {
    let server = frozen();
    let (addr, talk) = (server.addr(), Talk::to(&server));
    let wait = talk.begin("BLPOP queue 0");
    assert!(matches!(Server::builder().port(addr.port()).start(), Err(StartError::Listen { .. })));
    drop(server);
    assert_eq!([answer(wait), talk.ask("PING")], ["ERR the connection is closed"; 2]);
    // A freed port can still be busy: another test may be handed it, or hold a copy of the socket between
    // fork and exec. So it is enough that the port of one dropped server in fifty can be bound again.
    let rebound = (0..50).any(|_| {
        let addr = frozen().addr();
        TcpListener::bind(addr).is_ok()
    });
    assert!(rebound);
}

#[cfg(target_os = "linux")]
#[test]
fn dropping_servers_leaves_no_threads() {
    const SERVERS: usize = 400;
    (0..SERVERS).for_each(|_| drop(Talk::to(&frozen()).begin("BLPOP queue 0")));
    // Other tests have threads too, but never that many.
    assert!(std::fs::read_dir("/proc/self/task").unwrap().count() < SERVERS);
}

#[test]
fn an_address_that_others_can_reach_needs_a_password() {
    let refused = Server::builder().bind(Ipv4Addr::UNSPECIFIED.into()).start();
    assert!(matches!(refused, Err(StartError::PasswordRequired(_))));
}

#[test]
fn a_paused_command_and_those_behind_it_run_in_order_afterwards() {
    let server = frozen();
    let [writer, admin] = [(); 2].map(|()| Talk::to(&server));
    admin.expect("CLIENT PAUSE 600000 WRITE", "OK");
    let replies = ["INCR n", "GET n", "INCR n"].map(|command| writer.begin(command));
    admin.expect("GET n", "null").expect("CLIENT UNPAUSE", "OK");
    assert_eq!(replies.map(answer), ["1", "1", "2"]);
}

#[test]
fn a_scan_misses_no_key_that_stays_while_others_come_and_go() {
    let server = frozen();
    let (talk, mut random) = (Talk::to(&server), fastrand::Rng::with_seed(3));
    for number in 0..600 {
        talk.expect(&format!("SET {number} x"), "OK");
    }
    // During the scan, odd-numbered keys are deleted and new keys are added. The even-numbered keys stay.
    let (mut cursor, mut seen) = ("0".to_owned(), Vec::new());
    loop {
        let page = talk.ask(&format!("SCAN {cursor} COUNT 7")).replace(['[', ']'], "");
        let mut words = page.split_whitespace().map(String::from);
        cursor = words.next().unwrap();
        seen.extend(words);
        if cursor == "0" {
            break;
        }
        for _ in 0..5 {
            talk.ask(&format!("DEL {}", random.usize(..300) * 2 + 1));
        }
        talk.ask(&format!("SET new{} x", random.u32(..)));
    }
    assert!((0..600).step_by(2).all(|kept| seen.contains(&kept.to_string())));
}

#[test]
fn a_reply_that_could_never_be_sent_is_refused_at_once() {
    let server = frozen();
    Talk::to(&server).expect("SADD set x", "1");
    assert!(
        show(&server.call(["SRANDMEMBER", "set", "-9223372036854775807"])).contains("larger than the limit")
    );
}

#[test]
fn resetting_a_sandbox_lets_no_wait_or_delayed_write_into_the_next_test() {
    let sandbox = Server::builder().manual_clock().start_sandbox().unwrap();
    let [test, popper, writer] = [(); 3].map(|()| Talk::to(&sandbox));
    test.expect("SANDBOX.FAULT ADD DELAY 1000 COMMAND SET", "OK");
    let leftovers = [popper.begin("BLPOP queue 0"), writer.begin("SET late x")];
    test.expect("CLIENT PAUSE 600000 WRITE", "OK").expect("SANDBOX.RESET", "OK");
    let ends = ["ERR the wait ended because the sandbox was reset", "ERR the connection is closed"];
    assert_eq!(leftovers.map(answer), ends);
    sandbox.advance(ms(1000));
    test.expect("RPUSH queue x", "1").expect("KEYS *", "[queue]");
}
