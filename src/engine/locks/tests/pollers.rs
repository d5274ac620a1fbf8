//! A client that polls, competing with two native waiters that pass the lock between them every millisecond.

use super::{Fixture, owner};
use crate::engine::SessionId;

impl Fixture {
    /// If one of the native clients holds the lock, it releases and waits again. Returns whether one did.
    pub(super) fn pass_between(&mut self, natives: &[(&str, SessionId)]) -> bool {
        let holder = self.holder();
        let Some(&(name, session)) = natives.iter().find(|(name, _)| *name == holder) else { return false };
        self.send(session, &["LOCK.RELEASE", "door", name]);
        self.send(session, &["LOCK.ACQUIRE", "door", name, "LEASE", "30000", "WAIT", "FOREVER"]);
        true
    }
}

/// Counts the grants to the poller and to the native clients in 3 s. `pause` is given how often the poller
/// has been refused in a row, and returns the time until its next try.
fn grants(poller: &str, pause: impl Fn(u32) -> u64) -> (usize, usize) {
    let mut fixture = Fixture::held();
    let natives = ["ann", "bob"].map(|name| (name, fixture.wait_natively(name)));
    fixture.unlock();
    let (mut polled, mut native, mut refusals, mut next_try_ms) = (0, 0, 0, 0);
    for ms in 0..3000 {
        if ms == next_try_ms {
            refusals += 1;
            if fixture.try_lock_as(poller) {
                fixture.run("DEL door");
                (polled, refusals) = (polled + 1, 0);
            }
            next_try_ms = ms + pause(refusals);
        }
        native += usize::from(fixture.pass_between(&natives));
        fixture.advance(1);
    }
    (polled, native)
}

#[test]
fn a_spin_lock_gets_a_share_like_that_of_a_native_waiter() {
    for poller in [&owner(1), "an-owner-of-another-form"] {
        let (polled, native) = grants(poller, |refusals| 1 << refusals.saturating_sub(1).min(7));
        assert!(polled * 4 >= native && native >= polled, "{polled} grants beside {native}");
    }
}

#[test]
fn a_slow_poller_wins_every_third_try_and_leaves_native_waiters_half_the_time() {
    for pause_ms in [10, 100, 500] {
        let (polled, native) = grants(&owner(1), |_| pause_ms);
        assert!(polled as u64 >= 1000 / pause_ms && native >= 1500, "{pause_ms}: {polled} beside {native}");
    }
}

#[test]
fn a_single_try_costs_native_waiters_nothing_and_a_poller_that_gives_up_costs_one_pause() {
    assert_eq!(grants(&owner(1), |_| 9000), (0, 3000));
    let (_, native) = grants(&owner(1), |refusals| if refusals == 1 { 10 } else { 9000 });
    assert!((2950..3000).contains(&native), "{native}");
}
