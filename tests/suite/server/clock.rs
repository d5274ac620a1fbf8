//! One clock for TTLs, `TIME` and timeouts.

use std::time::{Duration, Instant};

use leasehold::Server;

use super::{Talk, answer, frozen, ms};

#[test]
fn a_key_expires_exactly_when_a_frozen_clock_reaches_its_deadline() {
    let server = frozen();
    let talk = Talk::to(&server);
    talk.expect("SET door ann PX 86400000", "OK");
    server.advance(ms(86_399_999));
    talk.expect("PTTL door", "1");
    server.advance(ms(1));
    talk.expect("DBSIZE", "0");
}

#[test]
fn advancing_does_what_falls_due_in_order_and_at_its_own_time() {
    let server = frozen();
    let [talk, blocked, listener] = [(); 3].map(|()| Talk::to(&server));
    talk.expect("CONFIG SET notify-keyspace-events Ex", "OK");
    listener.ask("SUBSCRIBE __keyevent@0__:expired");
    talk.expect("SET late x PX 9000", "OK").expect("SET early x PX 1000", "OK");
    let timeout = blocked.begin("BLPOP queue 2");
    let _runs_after_the_timeout = blocked.begin("SET middle x PX 3000");
    server.advance(Duration::from_secs(3600));
    assert_eq!(answer(timeout), "null");
    let expired = ["early", "middle", "late"].map(|key| format!("message __keyevent@0__:expired {key}"));
    assert_eq!(listener.pushes()[1..], expired);
}

#[test]
fn a_running_clock_can_be_advanced_and_runs_on() {
    let server = Server::builder().start().unwrap();
    let talk = Talk::to(&server);
    talk.expect("SET door ann PX 600000", "OK");
    server.advance(ms(600_000));
    talk.expect("EXISTS door", "0").expect("BLPOP queue 0.001", "null");
}

#[test]
fn on_real_time_an_untouched_lease_ends_by_itself_and_never_early() {
    let server = Server::builder().start().unwrap();
    let talk = Talk::to(&server);
    for round in 0..40 {
        let asked = Instant::now();
        talk.expect(&format!("LOCK.ACQUIRE {round} ann LEASE 2"), "OK");
        talk.expect(&format!("LOCK.ACQUIRE {round} bob LEASE 2 WAIT FOREVER"), "OK");
        assert!(asked.elapsed() >= ms(2));
    }
}

#[test]
fn the_furthest_deadline_is_kept_exactly() {
    let server = frozen();
    let talk = Talk::to(&server);
    talk.expect("SET door ann PXAT 9223372036854775807", "OK");
    server.advance(Duration::from_secs(100 * 365 * 86_400));
    talk.expect("PEXPIRETIME door", "9223372036854775807");
}
