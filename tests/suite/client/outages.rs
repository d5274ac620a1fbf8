//! Waiters and holders through restarts, reconnections and changes of password.

use std::pin::pin;
use std::time::Duration;

use futures_util::FutureExt;
use leasehold::{Client, ClientOptions, Error, Lease, Loss, Sandbox, Server, Wait};

use super::behaviour::proxy::Proxy;
use super::behaviour::site::{LONG, assert_lost, while_pending};

const SECOND: Duration = Duration::from_secs(1);

fn frozen() -> Sandbox {
    Server::builder().manual_clock().start_sandbox().unwrap()
}

#[tokio::test]
async fn a_wait_lasts_through_an_outage_and_reports_it_only_when_the_wait_runs_out() {
    for options in [ClientOptions::new(), ClientOptions::new().scripts_only()] {
        let sandbox = frozen();
        let client = sandbox.client_with(options);
        sandbox.stop();
        let mut patient = pin!(client.lock("a").acquire(Wait::FOREVER));
        let mut brief = pin!(client.lock("b").acquire(Wait::up_to(60 * SECOND)));
        for _ in 0..60 {
            assert!(patient.as_mut().now_or_never().is_none() && brief.as_mut().now_or_never().is_none());
            sandbox.advance(SECOND);
            // Tokio stops a task's futures from making progress if the task never yields.
            tokio::task::yield_now().await;
        }
        assert!(matches!(brief.await, Err(Error::Unavailable { .. })));
        sandbox.restart().unwrap();
        assert!(patient.await.is_ok());
    }
}

/// The worst moment for an outage is just before a renewal, and the best is just after one.
#[tokio::test]
async fn a_default_holder_survives_any_outage_of_18_seconds_and_none_of_30() {
    for (since_renewal_ms, outage_s, survives) in [(9999, 18, true), (0, 28, true), (0, 30, false)] {
        let sandbox = frozen();
        let guard = sandbox.client().lock("a").acquire(Wait::NONE).await.unwrap();
        sandbox.advance(Duration::from_millis(since_renewal_ms));
        sandbox.stop();
        sandbox.advance(outage_s * SECOND);
        sandbox.restart().unwrap();
        sandbox.advance(60 * SECOND);
        assert_eq!(guard.check().is_ok(), survives, "{outage_s} s");
    }
}

#[tokio::test]
async fn a_loss_is_still_pushed_after_a_reconnection() {
    for lease in [Lease::default(), Lease::fixed(LONG)] {
        let sandbox = frozen();
        let guard = sandbox.client().lock("a").lease(lease).acquire(Wait::NONE).await.unwrap();
        sandbox.stop();
        sandbox.restart().unwrap();
        sandbox.advance(2 * SECOND);
        sandbox.call(["DEL", "a"]);
        // The clock stands still, so no renewal can bring the news.
        let lost = tokio::time::timeout(LONG / 10, guard.lost()).await.unwrap();
        assert!(matches!(lost, Error::Lost { cause: Loss::Revoked, .. }));
    }
}

#[tokio::test]
async fn a_native_queue_keeps_its_order_while_the_server_is_slow() {
    let server = Server::builder().start().unwrap();
    let guard = server.client().lock("a").acquire(Wait::NONE).await.unwrap();
    let proxy = Proxy::start(&server.url()).await;
    let slowed = ClientOptions::new().timeout(SECOND).connect(&proxy.url).await.unwrap();
    proxy.hold_replies(true);
    let mut first = tokio::spawn(slowed.lock("a").acquire(Wait::FOREVER));
    proxy.seen("lock.acquire", 1).await;
    // The client probes a silent connection by opening another, which sends `HELLO`. After several probes,
    // the silence has outlasted the client's timeout.
    while_pending(&mut first, proxy.seen("hello", 5)).await;
    let mut second = pin!(server.client().lock("a").acquire(Wait::FOREVER));
    assert!(second.as_mut().now_or_never().is_none());
    guard.release().await.unwrap();
    proxy.hold_replies(false);
    while_pending(&mut second, first).await.unwrap().unwrap().release().await.unwrap();
    assert!(second.await.is_ok());
}

#[tokio::test]
async fn the_password_file_is_read_again_for_each_connection() {
    let dir = tempfile::tempdir().unwrap();
    let file = dir.path().join("password");
    let connect = async |url: String| ClientOptions::new().password_file(&file).connect(url).await;
    let old = Server::builder().password("old").start().unwrap();
    assert!(matches!(connect(old.url()).await, Err(Error::InvalidFile { .. })));

    std::fs::write(&file, "\u{feff}old\r\nolder\r\n").unwrap();
    let guard = connect(old.url()).await.unwrap().lock("a").acquire(Wait::NONE).await.unwrap();
    // While the file is empty, as in the middle of a rotation, the client uses the last good password.
    std::fs::write(&file, "").unwrap();
    old.call(["CLIENT", "KILL", "TYPE", "normal"]);
    assert_eq!(guard.extend(LONG).await, Ok(()));

    std::fs::write(&file, "new\nold\n").unwrap();
    let address = old.addr();
    drop(old);
    let _new = Server::builder().port(address.port()).password("new").start().unwrap();
    // Only a client that has logged in with the new password can learn that this server lacks the lock.
    assert_lost(guard.extend(LONG).await);
}

#[tokio::test]
async fn an_outage_has_the_systems_error_as_its_source() {
    let dir = tempfile::tempdir().unwrap();
    let url = format!("unix://{}/absent", dir.path().display());
    let error = ClientOptions::new().timeout(SECOND).connect(url).await.map(|_: Client| ()).unwrap_err();
    let source = std::error::Error::source(&error).and_then(|source| source.downcast_ref::<std::io::Error>());
    assert_eq!(source.map(std::io::Error::kind), Some(std::io::ErrorKind::NotFound), "{error:?}");
}
