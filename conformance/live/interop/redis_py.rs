//! The token lock, which Rust shares with redis-py. conformance/python/peer.py is the other side.

use std::io::{BufRead, BufReader, Write};
use std::process::{Command, Stdio};

use leasehold::{Lease, Wait};

use super::Site;
use crate::support::{BRISK, PATIENCE, assert_busy};

pub fn the_token_lock_is_shared_with_redis_py(site: &Site) {
    let mut process = Command::new(std::env::var("PYTHON").expect("PYTHON is not set: use conformance/run"))
        .args([concat!(env!("CARGO_MANIFEST_DIR"), "/conformance/python/peer.py"), &site.urls[0], "job"])
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .spawn()
        .unwrap();
    let mut replies = BufReader::new(process.stdout.take().unwrap()).lines();
    // A command is `acquire WAIT_MS LEASE_MS` or `release`, and the result is whether it succeeded.
    let mut python = |command: &str| -> bool {
        writeln!(process.stdin.as_ref().unwrap(), "{command}").unwrap();
        replies.next().expect("Python has exited").unwrap().parse().unwrap()
    };
    let lock = site.rust.token_lock("job").lease(Lease::renewed(BRISK));

    let guard = lock.acquire_blocking(Wait::NONE).unwrap();
    // Python waits for longer than one lease, so the lock stays taken only if Rust renews it.
    assert!(!python(&format!("acquire {} 600000", BRISK.as_millis() + 1000)));
    guard.release_blocking().unwrap();

    assert!(python("acquire 0 600000"));
    assert_busy(&lock, Wait::NONE);
    assert!(python("release"));

    // Once its lease has run out, Python cannot release the next holder's lock.
    assert!(python("acquire 0 500"));
    let guard = lock.acquire_blocking(Wait::up_to(PATIENCE)).unwrap();
    assert!(!python("release"));
    guard.release_blocking().unwrap();

    assert!(process.wait().unwrap().success());
}
