//! A data directory in journal format 2 that records who took each lock, and when (the `ACQUIRED` effect).
//! Every later version must open it. Never regenerate this fixture: add a new one instead.
//!
//! The lock `whole` is in a file that a compaction wrote. The other two were taken in a later run.

use super::fixture::open_fixture;
use crate::server::Talk;

#[test]
fn a_directory_that_records_who_took_its_locks_opens() {
    let (_dir, server) = open_fixture("format-2-holders");
    let talk = Talk::to(&server);
    talk.expect("DBSIZE", "3");
    let billing = "address 127.0.0.1:53670 client_name billing label invoice-run";
    let shipping = "address 127.0.0.1:45098 client_name shipping label night-batch";
    for (key, owner, since_unix_ms, client) in [
        ("whole", "ann", 1_798_906_393_797_u64, billing),
        ("changed", "bob", 1_798_906_398_925, shipping),
        ("string-lock", "5c1d0e7a-93b4-4f6e-8a21-7d3f9b0c6e45", 1_798_906_398_945, shipping),
    ] {
        let info = talk.ask(&format!("LOCK.INFO {key}"));
        for expected in [&format!("since {since_unix_ms} "), &format!("owner {owner} count 1 "), client] {
            assert!(info.contains(expected), "{key} lacks `{expected}`: {info}");
        }
        // Each lease was an hour, and the recorded runs took a few seconds.
        let ttl_ms: u64 = talk.ask(&format!("PTTL {key}")).parse().unwrap();
        assert!((3_590_000..3_600_000).contains(&ttl_ms), "{key} has {ttl_ms} ms left");
    }
}
