//! The sandbox's commands for its clock, for ending a lease and for a reset.

use leasehold::{Error, Fault, Wait};

use super::*;

fn unix_seconds(peer: &mut Peer) -> u64 {
    peer.call("TIME")[1..].split(' ').next().unwrap().parse().unwrap()
}

#[test]
fn one_clock_drives_ttls_time_timeouts_and_lock_waits() {
    for connect in ROUTES {
        let sandbox = Sandbox::start().unwrap();
        let [mut test, mut popper, mut waiter] =
            [connect, Peer::in_process, Peer::in_process].map(|it| it(&sandbox));
        test.expect("sandbox.clock freeze", "OK");
        let start = unix_seconds(&mut test);
        test.expect("LOCK.ACQUIRE job ann LEASE 30000", "OK");
        popper.send("BLPOP queue 20");
        waiter.send("LOCK.ACQUIRE job bob LEASE 10000 WAIT FOREVER");

        test.expect("SANDBOX.CLOCK ADVANCE 34000", "OK");
        assert_eq!((popper.read(), waiter.read()), ("nil".into(), "OK".into()));
        // Bob's lease began when Ann's ended, and not when the advance did.
        test.expect("PTTL job", "6000");
        assert_eq!(unix_seconds(&mut test), start + 34);
    }
}

#[test]
fn a_pipeline_sees_each_advance_before_its_next_command() {
    for connect in ROUTES {
        let sandbox = Sandbox::start().unwrap();
        let mut peer = connect(&sandbox);
        let commands = ["SANDBOX.CLOCK FREEZE", "SET k v PX 1000", "SANDBOX.CLOCK ADVANCE 999", "PTTL k"];
        commands.iter().for_each(|command| peer.send(command));
        assert_eq!(commands.map(|_| peer.read()), ["OK", "OK", "OK", "1"]);
    }
}

#[test]
fn a_running_clock_can_be_advanced_and_a_frozen_one_resumed() {
    let sandbox = frozen();
    let mut peer = Peer::socket(&sandbox);
    peer.expect("SANDBOX.CLOCK RESUME", "OK");
    peer.expect("SET k v EX 3600", "OK");
    peer.expect("SANDBOX.CLOCK ADVANCE 3600001", "OK");
    peer.expect("GET k", "nil");
    peer.expect("BLPOP queue 0.001", "nil");
}

#[test]
fn a_bad_clock_command_is_shown_the_right_form() {
    let sandbox = frozen();
    let mut peer = Peer::socket(&sandbox);
    for bad in ["", "STOP", "ADVANCE", "ADVANCE -5", "ADVANCE 5s", "ADVANCE 9223372036854775807", "FREEZE 1"]
    {
        let reply = peer.call(&format!("SANDBOX.CLOCK {bad}"));
        assert!(
            reply.starts_with("-ERR") && reply.ends_with("FREEZE | RESUME | ADVANCE ms [RENEWING]"),
            "{reply}"
        );
    }
}

#[test]
fn an_advance_by_command_renews_an_in_process_holder_until_it_is_cut_off() {
    let sandbox = frozen();
    let guard = sandbox.client().lock("job").acquire_blocking(Wait::NONE).unwrap();
    let mut peer = Peer::socket(&sandbox);
    peer.expect("SANDBOX.CLOCK ADVANCE 3600000", "OK");
    assert_eq!(guard.check(), Ok(()));

    let _cut_off = sandbox.inject(Fault::disconnect().command("LOCK.RENEW"));
    peer.expect("SANDBOX.CLOCK ADVANCE 30000", "OK");
    assert!(matches!(guard.check(), Err(Error::Lost { .. })));
    peer.expect("EXISTS job", "0");
}

#[test]
fn expire_ends_a_lease_as_an_expiry_would() {
    let sandbox = frozen();
    let [mut test, mut waiter, mut listener] =
        [Peer::socket, Peer::in_process, Peer::socket].map(|it| it(&sandbox));
    test.expect("CONFIG SET notify-keyspace-events Ex", "OK");
    listener.call("SUBSCRIBE __keyevent@0__:expired");
    test.expect("LOCK.ACQUIRE job ann LEASE 30000", "OK");
    waiter.send("LOCK.ACQUIRE job bob LEASE 10000 WAIT FOREVER");

    test.expect("SANDBOX.EXPIRE job", "OK");
    assert_eq!(waiter.read(), "OK");
    assert_eq!(listener.read(), "[message __keyevent@0__:expired job]");
    assert!(sandbox.expire("job"));
    assert!(!sandbox.expire("job"));
}

#[test]
fn reset_leaves_a_clean_slate() {
    let sandbox = Sandbox::start().unwrap();
    let mut peer = Peer::socket(&sandbox);
    let start = unix_seconds(&mut peer);
    for command in ["SET k v", "SANDBOX.CHECKPOINT", "SANDBOX.CLOCK FREEZE", "SANDBOX.CLOCK ADVANCE 86400000"]
    {
        peer.expect(command, "OK");
    }
    peer.expect("SANDBOX.FAULT ADD DISCONNECT", "OK");

    peer.expect("SANDBOX.RESET", "OK");
    peer.expect("DBSIZE", "0");
    // This times out only if the clock is running again.
    peer.expect("BLPOP queue 0.05", "nil");
    assert!(unix_seconds(&mut peer).abs_diff(start) < 3600);
    // A failover would bring `k` back if the checkpoint had survived the reset.
    peer.expect("SANDBOX.FAILOVER", "OK");
    peer.expect("DBSIZE", "0");
}
