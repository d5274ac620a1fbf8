//! A job that must run on one machine at a time, in a program without async.
//!
//! ```text
//! cargo run --example blocking -- redis://127.0.0.1:6379
//! ```

use std::time::Duration;

use leasehold::{Client, Error, Lease, Wait};

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let client = Client::connect_blocking(std::env::args().nth(1).ok_or("usage: blocking URL")?)?;
    let lock = client.lock("nightly-report").lease(Lease::renewed(Duration::from_secs(3)));
    let guard = match lock.acquire_blocking(Wait::NONE) {
        Err(Error::Busy { .. }) => {
            println!("another machine is writing the report");
            return Ok(());
        }
        outcome => outcome?,
    };
    // The job outlasts the lease, which a background thread renews.
    for page in 1..=5 {
        guard.check()?;
        std::thread::sleep(Duration::from_secs(1));
        println!("wrote page {page}");
    }
    Ok(guard.release_blocking()?)
}
