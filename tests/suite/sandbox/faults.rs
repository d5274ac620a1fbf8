//! The faults that a sandbox injects, and the filters that choose their requests.

use std::pin::pin;

use futures_util::FutureExt;
use leasehold::{ClientOptions, Fault, Wait};

use super::*;

/// Publishes on `news` from a script whose key is `job`. The message must be appended.
const PUBLISHING: &str = "EVAL 'return redis.call(\"publish\", ARGV[1], ARGV[2])' 1 job news";

#[test]
fn an_error_replaces_the_command_and_is_counted_by_skip_and_times() {
    for connect in ROUTES {
        let sandbox = frozen();
        let mut peer = connect(&sandbox);
        peer.expect("sandbox.fault add error 'LOADING not yet' command Incr skip 1 times 2", "OK");
        peer.expect("INCR n", "1");
        peer.expect("INCR n", "-LOADING not yet");
        peer.expect(
            "SANDBOX.FAULT LIST",
            r#"[[fault ERROR "LOADING not yet" COMMAND Incr SKIP 1 TIMES 2 hits 1]]"#,
        );
        peer.expect("GET n", "1");
        peer.expect("INCR n", "-LOADING not yet");
        peer.expect("INCR n", "2");
        peer.expect("SANDBOX.FAULT LIST", "[]");
    }
}

#[test]
fn a_fault_acts_only_on_requests_that_match_all_its_filters() {
    let sandbox = frozen();
    let (mut ann, mut bob) = (Peer::named(&sandbox, "ann"), Peer::named(&sandbox, "bob"));
    let fault = sandbox.inject(Fault::error("ERR no").key("job:*").client("ann"));
    ann.expect("MGET other job:1", "-ERR no");
    ann.expect("EVAL 'return 1' 1 job:2", "-ERR no");
    ann.expect("SUBSCRIBE redisson_lock__channel:{job:3}", "-ERR no");
    ann.expect("SET other job:1", "OK");
    bob.expect("GET job:1", "nil");
    assert_eq!(fault.hits(), 3);

    drop(fault);
    ann.expect("GET job:1", "nil");
    let _subcommand = sandbox.inject(Fault::error("ERR one").command("client getname"));
    let _whole_command = sandbox.inject(Fault::error("ERR all").command("CLIENT"));
    ann.expect("CLIENT GETNAME", "-ERR one");
    ann.expect("CLIENT ID", "-ERR all");
    assert_eq!(sandbox.faults().len(), 2);
    sandbox.clear_faults();
    ann.expect("CLIENT GETNAME", "ann");
}

#[test]
fn no_fault_can_keep_a_test_from_clearing_it() {
    let sandbox = frozen();
    let mut peer = Peer::socket(&sandbox);
    peer.expect("SANDBOX.FAULT ADD DISCONNECT", "OK");
    peer.expect("SANDBOX.FAULT CLEAR", "OK");
    peer.expect("PING", "PONG");
}

#[test]
fn an_error_inside_a_transaction_aborts_all_of_it() {
    let sandbox = frozen();
    let mut peer = Peer::socket(&sandbox);
    for (command, verdict) in [("INCR", "-EXECABORT"), ("EXEC", "-OOM full")] {
        let _fault = sandbox.inject(Fault::error("OOM full").command(command));
        for queued in ["MULTI", "SET k v", "INCR n"] {
            peer.call(queued);
        }
        assert!(peer.call("EXEC").starts_with(verdict));
        peer.expect("DBSIZE", "0");
    }
}

#[test]
fn disconnect_runs_nothing_and_drop_reply_runs_the_command() {
    for connect in ROUTES {
        for (fault, total) in [(Fault::disconnect(), "1"), (Fault::drop_reply(), "2")] {
            let sandbox = frozen();
            let mut peer = connect(&sandbox);
            let _fault = sandbox.inject(fault.command("INCR").skip(1));
            peer.expect("INCR n", "1");
            peer.send("INCR n");
            peer.send("SET n 100");
            assert_eq!([peer.read(), peer.read()], [CLOSED; 2]);
            connect(&sandbox).expect("GET n", total);
        }
    }
}

#[test]
fn a_delay_holds_back_its_own_connection_until_the_clock_has_moved() {
    for connect in ROUTES {
        let sandbox = frozen();
        let (mut slow, mut other) = (connect(&sandbox), connect(&sandbox));
        let fault = sandbox.inject(Fault::delay(SECOND).command("SET"));
        slow.send("SET k v PX 5000");
        slow.send("GET k");
        while fault.hits() == 0 {
            std::thread::yield_now();
        }
        sandbox.advance(SECOND - MILLISECOND);
        other.expect("GET k", "nil");
        sandbox.advance(SECOND + MILLISECOND);
        assert_eq!([slow.read(), slow.read()], ["OK", "v"]);
        other.expect("PTTL k", "4000");
        assert_eq!(fault.hits(), 1);
    }
}

#[test]
fn a_delay_combines_with_a_later_fault() {
    let sandbox = Sandbox::start().unwrap();
    let mut peer = Peer::socket(&sandbox);
    peer.expect("SANDBOX.FAULT ADD DELAY 5 TIMES 1", "OK");
    peer.expect("SANDBOX.FAULT ADD ERROR BUSY TIMES 1", "OK");
    peer.expect("PING", "-BUSY");
    peer.expect("SANDBOX.FAULT LIST", "[]");
}

#[test]
fn drop_script_publish_spares_a_plain_publish_and_drop_publish_spares_none() {
    let sandbox = frozen();
    let (mut publisher, mut listener) = (Peer::socket(&sandbox), Peer::socket(&sandbox));
    listener.call("SUBSCRIBE news");
    for (fault, receivers_of_plain) in [
        ("DROP-SCRIPT-PUBLISH", "1"),
        ("DROP-SCRIPT-PUBLISH KEY job", "1"),
        ("DROP-SCRIPT-PUBLISH COMMAND EVAL", "1"),
        ("DROP-PUBLISH KEY ne*", "0"),
        ("DROP-PUBLISH COMMAND PUBLISH", "0"),
    ] {
        publisher.expect(&format!("SANDBOX.FAULT ADD {fault}"), "OK");
        publisher.expect(&format!("{PUBLISHING} scripted"), "0");
        publisher.expect("PUBLISH news plain", receivers_of_plain);
        publisher.expect("SANDBOX.FAULT CLEAR", "OK");
    }
    publisher.expect(&format!("{PUBLISHING} last"), "1");
    for heard in ["plain", "plain", "plain", "last"] {
        assert_eq!(listener.read(), format!("[message news {heard}]"));
    }
}

#[test]
fn drop_publish_loses_a_native_release_on_either_kind_of_channel() {
    for verb in ["SUBSCRIBE", "SSUBSCRIBE"] {
        let sandbox = frozen();
        let (mut holder, mut listener) = (Peer::in_process(&sandbox), Peer::socket(&sandbox));
        listener.call(&format!("{verb} redisson_lock__channel:{{job}}"));
        let fault = sandbox.inject(Fault::drop_publish().key("job").times(1));
        holder.expect("LOCK.ACQUIRE job ann LEASE 1000", "OK");
        holder.expect("LOCK.RELEASE job ann", "1");
        // A message about the release would have arrived before this reply.
        listener.expect("PING", "[pong ]");
        assert_eq!(fault.hits(), 1, "{verb}");
    }
}

#[tokio::test]
async fn a_waiter_whose_grant_is_lost_finds_out_by_asking_again() {
    let sandbox = frozen();
    let guard = sandbox.client().lock("job").acquire(Wait::NONE).await.unwrap();
    let lock = sandbox.client_with(ClientOptions::new().name("bob")).lock("job");
    let mut waiter = pin!(lock.acquire(Wait::FOREVER));
    assert!(waiter.as_mut().now_or_never().is_none());

    let fault = sandbox.inject(Fault::drop_notify().client("bob"));
    guard.release().await.unwrap();
    assert!(waiter.as_mut().now_or_never().is_none());
    assert_eq!(fault.hits(), 1);
    sandbox.advance(5 * SECOND);
    waiter.await.unwrap().release().await.unwrap();
}

#[test]
fn the_error_for_a_bad_fault_says_what_is_wrong_and_shows_the_syntax() {
    let sandbox = frozen();
    let mut peer = Peer::socket(&sandbox);
    for (bad, problem) in [
        ("", "takes ADD, LIST or CLEAR"),
        ("ADD", "needs an action"),
        ("ADD EXPLODE", "'EXPLODE' is no kind of fault"),
        ("ADD ERROR", "'ERROR' needs a value"),
        ("ADD ERROR try again", "quote a text that has spaces"),
        (r#"ADD ERROR "a\r\n+OK""#, "is one line"),
        ("ADD DELAY -1", "'DELAY' needs a whole number"),
        ("ADD DISCONNECT KEY job:[0-9", "the glob 'job:[0-9' is unfinished"),
        ("ADD DISCONNECT KEY job\\", "is unfinished"),
        ("ADD DISCONNECT KEY a key b", "'key' is given twice"),
        ("ADD DISCONNECT COMMAND GETT", "'GETT' is no command"),
        ("ADD DISCONNECT COMMAND SANDBOX.RESET", "exempt"),
        ("ADD DISCONNECT TIMES 0", "TIMES is 1 or more"),
        ("ADD DISCONNECT SKIP", "'SKIP' needs a value"),
    ] {
        let reply = peer.call(&format!("SANDBOX.FAULT {bad}"));
        assert!(reply.contains(problem) && reply.ends_with("[SKIP n] [TIMES n]"), "{bad}: {reply}");
    }
    peer.expect("SANDBOX.FAULT LIST", "[]");
}

#[test]
#[should_panic = "'LOCK.AQUIRE' is no command of this server"]
fn inject_panics_for_a_fault_that_could_never_act() {
    let _fault = frozen().inject(Fault::disconnect().command("LOCK.AQUIRE"));
}

#[test]
fn a_failed_renewal_is_tried_again_for_every_lock_that_shared_it() {
    let sandbox = frozen();
    let client = sandbox.client();
    // `b` is due a second after `a`, so it is renewed early, in the same request. That request fails, and the
    // retry a second later falls at exactly the time for which `b` was already scheduled.
    let guards = ["a", "b"].map(|name| {
        sandbox.advance(SECOND);
        client.lock(name).acquire_blocking(leasehold::Wait::NONE).unwrap()
    });
    let fault = sandbox.inject(Fault::error("ERR not now").command("LOCK.RENEW").times(1));
    sandbox.advance(LONG);
    assert_eq!((fault.hits(), guards.map(|guard| guard.check())), (1, [Ok(()), Ok(())]));
}
