//! Deliberate bugs in the use of leasehold's own client, each with a corrected version.
//!
//! Each test runs with native locks, and again with the scripts that the client would send to Redis.

use std::collections::BTreeSet;
use std::mem;
use std::time::Duration;

use leasehold::{Client, ClientOptions, Error, Fault, Lease, Lock, Sandbox, Server, Wait};

const SECOND: Duration = Duration::from_secs(1);
const MINUTE: Duration = Duration::from_secs(60);

/// Checks that `program(sandbox, client, corrected)` gets exactly these findings when `corrected` is false,
/// and none when it is true.
async fn check(findings: &[&str], program: impl AsyncFn(&Sandbox, &Client, bool) -> Result<(), Error>) {
    for (mode, options) in
        [("native", ClientOptions::new()), ("scripts", ClientOptions::new().scripts_only())]
    {
        for corrected in [false, true] {
            let sandbox = Server::builder().manual_clock().start_sandbox().unwrap();
            let client = sandbox.client_with(options.clone().name("app"));
            match program(&sandbox, &client, corrected).await {
                Err(Error::Lost { .. }) if !corrected => {}
                outcome => outcome.unwrap(),
            }

            let report = sandbox.findings();
            let found: BTreeSet<_> = report.iter().map(|finding| finding.kind.name()).collect();
            let expected = if corrected { BTreeSet::new() } else { findings.iter().copied().collect() };
            assert_eq!(found, expected, "{mode}, fixed: {corrected}\n{report:#?}\n{}", sandbox.history());
        }
    }
}

/// Takes the lock and gives it back, unless it is busy.
async fn run_unless_busy(lock: &Lock) -> Result<(), Error> {
    match lock.acquire(Wait::NONE).await {
        Err(Error::Busy { .. }) => Ok(()),
        granted => granted?.release().await,
    }
}

#[tokio::test]
async fn work_outlasts_a_fixed_lease() {
    check(&["expired-while-held"], async |sandbox, client, corrected| {
        let lease = if corrected { Lease::renewed(MINUTE) } else { Lease::fixed(MINUTE) };
        let guard = client.lock("invoice:42").lease(lease).acquire(Wait::NONE).await?;
        sandbox.advance(2 * MINUTE);
        guard.release().await
    })
    .await;
}

#[tokio::test]
async fn a_guard_is_leaked_and_renews_for_ever() {
    check(&["still-held"], async |sandbox, client, corrected| {
        let guard = client.lock("invoice:42").acquire(Wait::NONE).await?;
        sandbox.advance(MINUTE);
        if corrected {
            return guard.release().await;
        }
        mem::forget(guard);
        Ok(())
    })
    .await;
}

#[tokio::test]
async fn an_impatient_task_forces_the_lock_open() {
    check(&["foreign-release"], async |_, client, corrected| {
        let lock = client.lock("invoice:42");
        let guard = lock.acquire(Wait::NONE).await?;
        if !corrected {
            lock.force_release().await?;
        }
        run_unless_busy(&lock).await?;
        guard.release().await
    })
    .await;
}

#[tokio::test]
async fn a_failover_comes_before_the_replica_has_the_lock() {
    check(&["two-holders"], async |sandbox, client, corrected| {
        let guard = client.lock("invoice:42").acquire(Wait::NONE).await?;
        if corrected {
            sandbox.checkpoint();
        }
        // The client checks its locks as soon as it has reconnected. The delay lets the second owner take
        // the lock before that check.
        let slow_network = sandbox.inject(Fault::delay(SECOND).client("app"));
        sandbox.failover();
        run_unless_busy(&sandbox.client().lock("invoice:42")).await?;
        drop(slow_network);
        sandbox.advance(SECOND);
        guard.release().await
    })
    .await;
}
