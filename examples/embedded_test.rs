//! Testing code that takes locks, with a server in the test's own process and a clock that it moves.
//!
//! ```text
//! cargo test --example embedded_test
//! ```

use std::time::Duration;

use leasehold::{Client, Error, Guard, Lease, Server, Wait};

/// The code under test: a seat is held for one customer at a time, for ten minutes.
async fn reserve(client: &Client, seat: &str) -> Result<Guard, Error> {
    client
        .lock(format!("seat:{seat}"))
        .lease(Lease::fixed(Duration::from_secs(600)))
        .acquire(Wait::NONE)
        .await
}

async fn a_reservation_lapses() -> Result<(), Box<dyn std::error::Error>> {
    let server = Server::builder().manual_clock().start()?;
    let (first, second) = (server.client(), server.client());

    let reservation = reserve(&first, "12A").await?;
    assert!(matches!(reserve(&second, "12A").await, Err(Error::Busy { .. })));

    server.advance(Duration::from_secs(600));
    assert!(matches!(reservation.check(), Err(Error::Lost { .. })));
    reserve(&second, "12A").await?.release().await?;
    Ok(())
}

#[tokio::test]
async fn a_lapsed_reservation_frees_its_seat() {
    a_reservation_lapses().await.unwrap();
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    a_reservation_lapses().await?;
    println!("ten minutes passed, and the seat was free again");
    Ok(())
}
