use leasehold::{Client, ClientOptions, Wait};

use super::*;

const CROSS_SLOT: &str = "-CROSSSLOT Keys in request don't hash to the same slot";

#[test]
fn it_describes_one_node_that_has_every_slot() {
    let sandbox = frozen().into_cluster();
    let (mut peer, port) = (Peer::socket(&sandbox), sandbox.addr().port());
    let id = peer.call("CLUSTER MYID");
    peer.expect("CLUSTER SLOTS", &format!("[[0 16383 [127.0.0.1 {port} {id} []]]]"));
    peer.expect(
        "CLUSTER NODES",
        &format!("{id} 127.0.0.1:{port}@0 myself,master - 0 0 1 connected 0-16383\n"),
    );
    peer.expect("SET foo v", "OK");
    peer.expect("CLUSTER KEYSLOT foo", "12182");
    peer.expect("CLUSTER GETKEYSINSLOT 12182 5", "[foo]");
    peer.expect("CLUSTER COUNTKEYSINSLOT 1", "0");
    for (command, part) in [
        ("CLUSTER INFO", "cluster_state:ok"),
        ("CLUSTER SHARDS", "slots [0 16383] nodes"),
        ("INFO", "cluster_enabled:1"),
        ("INFO", "redis_mode:cluster"),
        ("HELLO", "mode cluster"),
    ] {
        assert!(peer.call(command).contains(part), "{command}");
    }
    assert_eq!(peer.call("COMMAND LIST").split(['[', ' ', ']']).filter(|&name| name == "cluster").count(), 1);
}

#[test]
fn it_refuses_what_a_cluster_would_and_a_plain_sandbox_does_not() {
    let (cluster, plain) = (frozen().into_cluster(), frozen());
    let (mut peer, mut unclustered) = (Peer::socket(&cluster), Peer::socket(&plain));
    for (command, refusal) in [
        ("MGET a b", CROSS_SLOT),
        ("EVAL 'return 1' 2 a b", CROSS_SLOT),
        ("LOCK.RENEW 1000 a ann b bob", CROSS_SLOT),
        ("COPY {job}a {job}b DB 2", "-ERR DB index is out of range"),
        ("SELECT 1", "-ERR SELECT is not allowed in cluster mode"),
        ("MOVE job 3", "-ERR MOVE is not allowed in cluster mode"),
    ] {
        peer.expect(command, refusal);
        assert!(!unclustered.call(command).starts_with('-'));
    }
    peer.expect("MGET {job}a {job}b", "[nil nil]");
    peer.expect("SELECT 0", "OK");
    for queued in ["MULTI", "SET a 1", "SET b 1"] {
        peer.call(queued);
    }
    peer.expect("EXEC", CROSS_SLOT);
    peer.expect("DBSIZE", "0");
}

#[test]
fn our_client_keeps_locks_in_many_slots_on_it() {
    let sandbox = frozen().into_cluster();
    let in_process =
        [ClientOptions::new(), ClientOptions::new().scripts_only()].map(|it| sandbox.client_with(it));
    // `advance` waits for the renewals of in-process clients only, so the TCP client's hold is kept short.
    for (client, hold_time) in in_process
        .into_iter()
        .zip([LONG; 2])
        .chain([(Client::connect_blocking(sandbox.url()).unwrap(), SECOND)])
    {
        let guards =
            ["a", "b", "c"].map(|name| client.lock(name).fenced().acquire_blocking(Wait::NONE).unwrap());
        sandbox.advance(hold_time);
        guards.into_iter().for_each(|guard| guard.release_blocking().unwrap());
    }
    assert_eq!(sandbox.findings(), []);
}
