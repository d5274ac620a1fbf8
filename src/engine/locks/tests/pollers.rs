//! Tests a client that polls for a lock, against two *native waiters* (clients of `LOCK.ACQUIRE`) that pass
//! the lock between them every millisecond. The lock is called `door`. `owner(n)` is the owner name that
//! Redisson would give thread `n`.

use super::{Fixture, owner};
use crate::engine::SessionId;

/// How long [`count_grants`] runs. Without a poller, the native waiters get the lock once per millisecond.
const RUN_MS: usize = 3000;

/// A pause that outlasts [`RUN_MS`], so that the poller never tries again.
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

/// Returns how often the poller and the native waiters get the lock in [`RUN_MS`]. `poller` is the poller's
/// owner name. `pause` takes the number of times in a row that the poller has been refused, and returns the
/// milliseconds until its next try.
fn count_grants(poller: &str, pause: impl Fn(u32) -> u64) -> (usize, usize) {
    // Another client holds the lock until both native waiters have queued.
    let mut fixture = Fixture::held();
    let natives = ["ann", "bob"].map(|name| (name, fixture.wait_natively(name)));
    fixture.unlock();
    let (mut poller_grants, mut native_grants, mut refusals, mut next_try_ms) = (0, 0, 0, 0);
    for ms in 0..RUN_MS as u64 {
        if ms == next_try_ms {
            if fixture.try_lock_as(poller) {
                // The poller releases the lock at once.
                fixture.run("DEL door");
                (poller_grants, refusals) = (poller_grants + 1, 0);
            } else {
                refusals += 1;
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
        // The pause doubles from 1 ms to 128 ms, as in Redisson's spin lock.
        let (poller_grants, native_grants) =
            count_grants(poller, |refusals| 1 << refusals.saturating_sub(1).min(7));
        // Each of the two native waiters gets between half and twice as many grants as the poller.
        assert!(
            poller_grants * 4 >= native_grants && native_grants >= poller_grants,
            "{poller_grants} grants beside {native_grants}"
        );
    }
}

#[test]
fn a_slow_poller_wins_a_third_of_its_tries_and_native_waiters_keep_half_of_their_grants() {
    for pause_ms in [10, 100, 500] {
        let (poller_grants, native_grants) = count_grants(&owner(1), |_| pause_ms);
        let tries = RUN_MS as u64 / pause_ms;
        assert!(
            poller_grants as u64 >= tries / 3 && native_grants >= RUN_MS / 2,
            "{pause_ms}: {poller_grants} beside {native_grants}"
        );
    }
}

#[test]
fn a_single_try_does_not_delay_native_waiters_and_a_poller_that_gives_up_delays_them_briefly() {
    assert_eq!(count_grants(&owner(1), |_| GIVE_UP_MS), (0, RUN_MS));
    // This poller tries twice, 10 ms apart, and then gives up. That costs the native waiters at most 50 ms.
    let (_, native_grants) = count_grants(&owner(1), |refusals| if refusals == 1 { 10 } else { GIVE_UP_MS });
    assert!((RUN_MS - 50..RUN_MS).contains(&native_grants), "{native_grants}");
}
