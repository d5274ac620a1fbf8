//! The lock client, through a sandbox's sentinels.

use std::time::Duration;

use leasehold::{ClientOptions, Error, Server, Wait};

#[tokio::test]
async fn the_client_finds_the_sandbox_through_its_sentinels_before_and_after_a_failover() {
    let sandbox = Server::builder().password("sesame").start_sandbox().unwrap();
    let any_free_port = 0;
    let sentinels = sandbox.start_sentinels("orders", any_free_port).unwrap();
    let client = ClientOptions::new().password("sesame").connect(sentinels.url()).await.unwrap();
    let wait = Wait::up_to(Duration::from_secs(60));
    let kept = client.lock("kept").acquire(wait).await.unwrap();
    sandbox.checkpoint();
    let lost = client.lock("lost").acquire(wait).await.unwrap();

    sandbox.failover();

    let after = client.lock("after").acquire(wait).await.unwrap();
    assert!(matches!(lost.release().await, Err(Error::Lost { .. })));
    kept.release().await.unwrap();
    after.release().await.unwrap();
}
