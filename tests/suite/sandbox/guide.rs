//! The Rust example of docs/testing.md, and a check that the guide shows only code that is run.

use std::time::Duration;

use leasehold::{Error, Fault, FindingKind, Server, Wait};

#[tokio::test]
async fn a_holder_that_is_cut_off_learns_that_it_has_lost_the_lock() {
    let sandbox = Server::builder().manual_clock().start_sandbox().unwrap();
    let guard = sandbox.client().lock("invoice:42").acquire(Wait::NONE).await.unwrap();

    sandbox.advance(Duration::from_secs(3600)); // 360 renewals, at once
    assert_eq!(guard.check(), Ok(()));

    let _outage = sandbox.inject(Fault::error("LOADING try later").command("LOCK.RENEW"));
    sandbox.advance(Duration::from_secs(30));
    assert!(matches!(guard.check(), Err(Error::Lost { .. })));
    assert_eq!(sandbox.findings()[0].kind, FindingKind::ExpiredWhileHeld);
}

#[tokio::test]
async fn a_lost_reply_does_not_cost_a_waiter_the_lock() {
    let sandbox = leasehold::Sandbox::start().unwrap();
    let guard = sandbox.client().lock("invoice:42").acquire(Wait::NONE).await.unwrap();

    let fault = sandbox.inject(Fault::drop_reply().command("LOCK.ACQUIRE").times(1));
    let lock = sandbox.client().lock("invoice:42");
    let waiter = tokio::spawn(async move { lock.acquire(Wait::FOREVER).await?.release().await });
    assert!(sandbox.await_waiters("invoice:42", 1, Duration::from_secs(30)).await);

    guard.release().await.unwrap();
    waiter.await.unwrap().unwrap();
    assert_eq!(fault.hits(), 1);
    assert_eq!(sandbox.findings(), [], "{}", sandbox.history());
}

#[test]
fn the_guide_shows_only_code_that_is_run() {
    let guide = include_str!("../../../docs/testing.md");
    for (language, source) in [
        ("rust", include_str!("guide.rs")),
        ("java", include_str!("../../../conformance/java/guide/InvoiceLockTest.java")),
        ("python", include_str!("../../../conformance/python/test_guide.py")),
    ] {
        let blocks: Vec<_> = guide.split("```").filter_map(|part| part.strip_prefix(language)).collect();
        assert!(!blocks.is_empty(), "the guide has no {language}");
        blocks.iter().for_each(|block| assert!(source.contains(block), "this is not run:{block}"));
    }
}
