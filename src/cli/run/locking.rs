//! Connects `leasehold run` to its servers, and detects whether an enclosing `run` already holds its lock.

use std::time::{Duration, Instant};

use leasehold::{Client, Error, Guard, Lock, Redlock};

use crate::cli::connection::Connection;

/// The environment variable that tells a nested `run` who holds the locks of the `run`s around it. Its value
/// is the owners of those locks, separated by spaces.
pub const ENCLOSING_OWNERS: &str = "LEASEHOLD_OWNERS";

/// One server, or several independent ones for Redlock.
pub enum Servers {
    One(Client),
    Several(Redlock),
}

impl Servers {
    /// Connects with the command-line options in `connection`. Keeps trying for `connection.timeout`, or for
    /// `wait` if that is longer.
    pub async fn connect(
        connection: &Connection,
        wait: Duration,
    ) -> Result<Servers, Box<dyn std::error::Error>> {
        let (urls, options, began) = (connection.urls()?, connection.client_options()?, Instant::now());
        let mut has_warned = false;
        loop {
            let attempt_began = Instant::now();
            let outcome = match urls[..] {
                [url] => options.clone().connect(url).await.map(Servers::One),
                _ => options.clone().connect_redlock(&urls).await.map(Servers::Several),
            };
            // The client gives up early only if trying again cannot help. So an attempt that used nearly all
            // of its timeout indicates an outage, which may end.
            let is_outage = attempt_began.elapsed() >= connection.timeout.mul_f32(0.99);
            match outcome {
                Err(error @ Error::Unavailable { .. }) if is_outage && began.elapsed() < wait => {
                    if !std::mem::replace(&mut has_warned, true) {
                        tracing::warn!(%error, "waiting through an outage");
                    }
                }
                outcome => return Ok(outcome?),
            }
        }
    }

    pub fn lock(&self, name: &str) -> Lock {
        match self {
            Servers::One(client) => client.lock(name),
            Servers::Several(redlock) => redlock.lock(name),
        }
    }

    /// Waits for the releases that are still being sent in the background.
    pub async fn flush(&self) {
        match self {
            Servers::One(client) => client.flush().await,
            Servers::Several(redlock) => redlock.flush().await,
        }
    }
}

/// Whether a `run` that this process descends from holds `lock`. Returns false if the server cannot be asked.
pub async fn is_held_by_enclosing_run(lock: &Lock) -> bool {
    let Ok(owners) = std::env::var(ENCLOSING_OWNERS) else { return false };
    let holders = lock.info().await.ok().flatten().map(|info| info.holders).unwrap_or_default();
    owners.split(' ').any(|owner| holders.iter().any(|holder| holder == owner))
}

/// The value of [`ENCLOSING_OWNERS`] for the command that runs under `guard`.
pub fn enclosing_owners_with(guard: &Guard) -> String {
    let outer = std::env::var(ENCLOSING_OWNERS).unwrap_or_default();
    format!("{outer} {}", guard.owner()).trim_start().into()
}
