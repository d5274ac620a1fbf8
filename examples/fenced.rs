//! A production lock: a renewed lease, work that stops if the lock is lost, and a fencing token.
//!
//! Start a server with `leasehold serve --memory`, or use Redis, and run a few of these at once:
//!
//! ```text
//! cargo run --example fenced -- redis://127.0.0.1:6379
//! ```

use std::process::ExitCode;
use std::time::Duration;

use leasehold::{Client, Error, Wait};

#[tokio::main(flavor = "current_thread")]
async fn main() -> ExitCode {
    let Some(url) = std::env::args().nth(1) else {
        eprintln!("usage: fenced URL");
        return ExitCode::from(2);
    };
    match settle_invoice(&url, 42).await {
        Ok(()) => return ExitCode::SUCCESS,
        Err(Error::Busy { .. }) => eprintln!("another worker is settling this invoice; try again later"),
        Err(lost @ Error::Lost { .. }) => eprintln!("stopped part of the way through: {lost}"),
        Err(error) => eprintln!("{error}"),
    }
    ExitCode::FAILURE
}

async fn settle_invoice(url: &str, invoice: u32) -> Result<(), Error> {
    let client = Client::connect(url).await?;
    let lock = client.lock(format!("invoice:{invoice}")).fenced();
    lock.run(Wait::up_to(Duration::from_secs(5)), async |held| {
        for entry in ["charge", "fee", "receipt"] {
            post(entry, held.token()).await;
        }
    })
    .await
}

/// Stands in for a database, which would turn away a holder that has been overtaken:
///
/// ```sql
/// UPDATE invoices SET state = $1, token = $2 WHERE id = 42 AND token <= $2
/// ```
async fn post(entry: &str, token: u64) {
    tokio::time::sleep(Duration::from_millis(300)).await;
    println!("posted the {entry} with token {token}");
}
