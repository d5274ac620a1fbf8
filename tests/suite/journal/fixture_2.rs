//! A directory in format 2, which every later version must open. Never regenerate it: add a new fixture.
//!
//! It has the records that format 1 lacks: a whole stream, every kind of change to a stream, a swap of two
//! databases, and the floor that all new fencing tokens must exceed.

use super::fixture::open_fixture;
use crate::server::Talk;

#[test]
fn a_directory_in_format_2_opens() {
    let (_dir, server) = open_fixture("format-2");
    let talk = Talk::to(&server);
    talk.expect("DBSIZE", "0").expect("SELECT 3", "OK");
    // The journal has the stream `changed` as a series of changes, and its copy `whole` as a whole stream.
    for key in ["changed", "whole"] {
        talk.expect(&format!("XRANGE {key} - 4"), "[[2-0 [n 2]] [4-0 [n 4 m 5]]]")
            .expect(&format!("XPENDING {key} workers"), "[2 2-0 4-0 [[ann 1]]]")
            .expect(&format!("XPENDING {key} workers 4 4 1"), "[[4-0  -1 7]]")
            .expect(
                &format!("XINFO GROUPS {key}"),
                "[{name workers consumers 1 pending 2 last-delivered-id 4-0 entries-read 4 lag 3}]",
            )
            .expect(&format!("XADD {key} IDMP ann order-1 * n 6"), "4102444800000-1");
        let info = talk.ask(&format!("XINFO STREAM {key}"));
        assert!(info.contains("max-deleted-entry-id 3-0 entries-added 7"), "{info}");
        assert!(info.contains("idmp-duration 1 idmp-maxsize 5"), "{info}");
    }
    talk.expect("GET redisson_lock_token:{door}", "1798895726425317");
}
