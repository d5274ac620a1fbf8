//! A sandbox's simulated failovers, stops and restarts.

use leasehold::{Client, Error, Loss, Wait};

use super::*;

#[test]
fn a_failover_goes_back_to_the_checkpoint_and_drops_everyone_else() {
    for connect in ROUTES {
        let sandbox = frozen();
        let (mut test, mut other) = (connect(&sandbox), connect(&sandbox));
        for command in ["SET kept old PX 9000", "SET brief v PX 1000", "SELECT 3", "RPUSH list a", "SELECT 0"]
        {
            test.call(command);
        }
        let digest = test.call("SCRIPT LOAD 'return 1'");
        test.expect("SANDBOX.CHECKPOINT", "OK");
        test.expect("SET kept new", "OK");
        test.expect("LOCK.ACQUIRE job ann LEASE 30000", "OK");
        other.send("LOCK.ACQUIRE job bob LEASE 30000 WAIT FOREVER");
        sandbox.advance(2 * SECOND);

        test.expect("SANDBOX.FAILOVER", "OK");
        assert_eq!(other.read(), CLOSED);
        test.expect("KEYS *", "[kept]");
        test.expect("GET kept", "old");
        test.expect("PTTL kept", "7000");
        test.expect(&format!("SCRIPT EXISTS {digest}"), "[0]");
        test.expect("SELECT 3", "OK");
        test.expect("LRANGE list 0 -1", "[a]");
    }
}

#[test]
fn a_holder_learns_of_a_failover_at_its_next_renewal() {
    let sandbox = frozen();
    let guard = sandbox.client().lock("job").acquire_blocking(Wait::NONE).unwrap();
    sandbox.failover();
    sandbox.advance(10 * SECOND);
    assert!(matches!(guard.check(), Err(Error::Lost { name, cause: Loss::Revoked, .. }) if name == "job"));
}

#[test]
fn a_stopped_sandbox_refuses_everyone_and_comes_back_on_its_port() {
    let sandbox = frozen();
    let mut peers = ROUTES.map(|connect| connect(&sandbox));
    peers[0].expect("SET k v PX 5000", "OK");

    sandbox.stop();
    sandbox.stop();
    peers.iter_mut().for_each(|peer| peer.expect("PING", CLOSED));
    let refusal = TcpStream::connect(sandbox.addr()).unwrap_err();
    assert_eq!(refusal.kind(), std::io::ErrorKind::ConnectionRefused);
    assert!(Peer::in_process(&sandbox).call("PING").contains("the server has stopped"));
    sandbox.advance(SECOND);

    sandbox.restart().unwrap();
    Peer::socket(&sandbox).expect("PTTL k", "4000");
    sandbox.restart_empty().unwrap();
    Peer::socket(&sandbox).expect("GET k", "nil");
}

#[test]
fn only_locks_outlast_a_long_stop() {
    let sandbox = frozen();
    let mut peer = Peer::in_process(&sandbox);
    for command in
        ["SET code 1 PX 5000", "LOCK.ACQUIRE short ann LEASE 5000", "LOCK.ACQUIRE long ann LEASE 70000"]
    {
        peer.expect(command, "OK");
    }
    sandbox.stop();
    sandbox.advance(60 * SECOND);
    sandbox.restart().unwrap();
    let mut peer = Peer::in_process(&sandbox);
    // Nobody can renew while the server is down, so a lock keeps up to 30 seconds of the lease it had left.
    for (key, left_ms) in [("code", "-2"), ("short", "5000"), ("long", "30000")] {
        peer.expect(&format!("PTTL {key}"), left_ms);
    }
    sandbox.advance(5 * SECOND);
    peer.expect("KEYS *", "[long]");
}

#[test]
fn clients_reconnect_after_a_restart_and_keep_their_locks_if_the_data_stayed() {
    let sandbox = Sandbox::start().unwrap();
    for client in [sandbox.client(), Client::connect_blocking(sandbox.url()).unwrap()] {
        let guard = client.lock("job").acquire_blocking(Wait::NONE).unwrap();
        sandbox.restart().unwrap();
        assert_eq!(guard.release_blocking(), Ok(()));

        let guard = client.lock("job").acquire_blocking(Wait::NONE).unwrap();
        sandbox.restart_empty().unwrap();
        assert!(matches!(guard.extend_blocking(LONG), Err(Error::Lost { .. })));
    }
}

#[test]
fn locks_that_are_restored_or_copied_are_counted_once() {
    let sandbox = frozen();
    let mut peer = Peer::in_process(&sandbox);
    peer.expect("LOCK.ACQUIRE job ann LEASE 1000", "OK");
    peer.expect("SANDBOX.CHECKPOINT", "OK");
    peer.expect("SANDBOX.FAILOVER", "OK");
    peer.expect("COPY job twin", "1");
    assert!(peer.call("INFO").contains("locks_held:2\r"));
    sandbox.advance(SECOND);
    assert!(peer.call("INFO").contains("locks_held:0\r"));
}

#[test]
fn a_sandbox_on_a_fixed_port_is_ready_for_the_first_client_that_reaches_it() {
    // The client races with the sandbox's start, so one attempt would prove little.
    for _ in 0..20 {
        let addr = std::net::TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap();
        let (start_failed, mut reply) = (std::sync::OnceLock::new(), String::new());
        std::thread::scope(|scope| {
            let client = scope.spawn(|| {
                let mut attempts =
                    std::iter::from_fn(|| start_failed.get().is_none().then(|| TcpStream::connect(addr)));
                // A socket can be given the very port that it dials, and so reach itself.
                let stream = attempts
                    .find_map(|stream| stream.ok().filter(|it| it.local_addr().ok() != Some(addr)))?;
                stream.set_read_timeout(Some(LONG)).unwrap();
                Some(Peer::Socket(BufReader::new(stream)).call("SANDBOX.FINDINGS"))
            });
            match Server::builder().port(addr.port()).start_sandbox() {
                Ok(_sandbox) => reply = client.join().unwrap().unwrap(),
                // Something else has taken the port meanwhile.
                Err(_) => start_failed.set(()).unwrap(),
            }
        });
        assert!(reply == "[]" || start_failed.get().is_some(), "{reply}");
    }
}

/// Only Linux has more than one IPv4 loopback address by default.
#[cfg(target_os = "linux")]
#[test]
fn a_sandbox_goes_down_and_comes_back_on_all_its_addresses() {
    let other_ip = std::net::Ipv4Addr::new(127, 0, 0, 2).into();
    let sandbox = Server::builder().also_bind(other_ip).start_sandbox().unwrap();
    let addresses = [sandbox.addr(), (other_ip, sandbox.addr().port()).into()];
    for _ in 0..2 {
        sandbox.stop();
        for address in addresses {
            assert_eq!(
                TcpStream::connect(address).unwrap_err().kind(),
                std::io::ErrorKind::ConnectionRefused
            );
        }
        sandbox.restart().unwrap();
        for address in addresses {
            Peer::Socket(BufReader::new(TcpStream::connect(address).unwrap())).expect("PING", "PONG");
        }
    }
}
