//! Tests a client that polls for a lock, against two native waiters that pass the lock between them every
//! millisecond. `owner(n)` is the owner name that Redisson would give thread `n`.

use super::{Fixture, owner};
use crate::engine::SessionId;

/// A pause that outlasts the 3 s for which [`grants`] runs, so that the poller never tries again.
const GIVE_UP_MS: u64 = 9000;

impl Fixture {
    /// If one of `natives` holds the lock, releases it and queues that client again. Returns false if none of
    /// them holds the lock. Each of `natives` is the owner and the session of a client of `LOCK.ACQUIRE`.
    pub(super) fn release_and_requeue(&mut self, natives: &[(&str, SessionId)]) -> bool {
        let holder = self.holder();
        let Some(&(name, session)) = natives.iter().find(|(name, _)| *name == holder) else { return false };
        self.send(session, &["LOCK.RELEASE", "door", name]);
        self.send(session, &["LOCK.ACQUIRE", "door", name, "LEASE", "30000", "WAIT", "FOREVER"]);
        true
    }
}

/// Returns how often the poller and the native waiters get the lock in 3 s. `poller` is the poller's owner
/// name. `pause` takes the number of times in a row that the poller has been refused, and returns the
/// milliseconds until its next try.
fn grants(poller: &str, pause: impl Fn(u32) -> u64) -> (usize, usize) {
    let mut fixture = Fixture::held();
    let natives = ["ann", "bob"].map(|name| (name, fixture.wait_natively(name)));
    fixture.unlock();
    let (mut poller_grants, mut native_grants, mut refusals, mut next_try_ms) = (0, 0, 0, 0);
    for ms in 0..3000 {
        if ms == next_try_ms {
            refusals += 1;
            if fixture.try_lock_as(poller) {
                fixture.run("DEL door");
                (poller_grants, refusals) = (poller_grants + 1, 0);
            }
            next_try_ms = ms + pause(refusals);
        }
        native_grants += usize::from(fixture.release_and_requeue(&natives));
        fixture.advance(1);
    }
    (poller_grants, native_grants)
}

#[test]
fn a_spinning_poller_gets_the_lock_about_as_often_as_a_native_waiter() {
    for poller in [&owner(1), "an-owner-of-another-form"] {
        let (poller_grants, native_grants) =
            grants(poller, |refusals| 1 << refusals.saturating_sub(1).min(7));
        assert!(
            poller_grants * 4 >= native_grants && native_grants >= poller_grants,
            "{poller_grants} grants beside {native_grants}"
        );
    }
}

#[test]
fn a_slow_poller_wins_every_third_try_and_leaves_native_waiters_half_the_time() {
    for pause_ms in [10, 100, 500] {
        let (poller_grants, native_grants) = grants(&owner(1), |_| pause_ms);
        assert!(
            poller_grants as u64 >= 1000 / pause_ms && native_grants >= 1500,
            "{pause_ms}: {poller_grants} beside {native_grants}"
        );
    }
}

#[test]
fn a_single_try_does_not_delay_native_waiters_and_a_poller_that_gives_up_delays_them_briefly() {
    assert_eq!(grants(&owner(1), |_| GIVE_UP_MS), (0, 3000));
    let (_, native_grants) = grants(&owner(1), |refusals| if refusals == 1 { 10 } else { GIVE_UP_MS });
    assert!((2950..3000).contains(&native_grants), "{native_grants}");
}
