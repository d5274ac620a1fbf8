//! The settings of a client. The defaults suit production.

use std::fmt;
use std::time::Duration;

use super::Error;

/// Settings for a [`Client`](super::Client) or a [`Redlock`](super::Redlock).
///
/// ```no_run
/// # async fn example() -> Result<(), leasehold::Error> {
/// let client = leasehold::ClientOptions::new().name("billing").connect("redis://locks.internal").await?;
/// # Ok(()) }
/// ```
#[derive(Clone)]
#[must_use]
pub struct ClientOptions {
    pub(super) name: Option<String>,
    pub(super) password: Option<String>,
    pub(super) timeout: Duration,
    pub(super) replicas: Option<usize>,
    pub(super) scripts_only: bool,
    pub(super) seed: Option<u64>,
}

impl ClientOptions {
    /// The defaults.
    pub fn new() -> ClientOptions {
        let timeout = Duration::from_secs(5);
        ClientOptions { name: None, password: None, timeout, replicas: None, scripts_only: false, seed: None }
    }

    /// Names the client's connections, as `CLIENT SETNAME` does. Servers allow only printable ASCII
    /// without spaces, so other characters become `_`.
    pub fn name(mut self, name: impl AsRef<str>) -> Self {
        self.name = Some(name.as_ref().replace(|c: char| !c.is_ascii_graphic(), "_"));
        self
    }

    /// Signs in with this password, unless the URL has one of its own.
    pub fn password(mut self, password: impl Into<String>) -> Self {
        self.password = Some(password.into());
        self
    }

    /// How long a request is retried before it fails as [`Error::Unavailable`]; 5 seconds by default.
    ///
    /// A connection that is silent for half of this is replaced. Replicas, sentinels and Redlock nodes
    /// get a fifth of it to answer.
    pub fn timeout(mut self, timeout: Duration) -> Self {
        self.timeout = timeout;
        self
    }

    /// How many replicas must confirm each grant and renewal. By default, all that are online.
    ///
    /// With fewer, a failover can promote one that does not know the lock.
    pub fn replicas(mut self, required: usize) -> Self {
        self.replicas = Some(required);
        self
    }

    /// Uses scripts and pub/sub, as on Redis, even if the server has native locks.
    pub fn scripts_only(mut self) -> Self {
        self.scripts_only = true;
        self
    }

    /// Makes an in-process client's owners and jitter the same in every run. A client that connects
    /// by URL ignores it, because its owners must differ from those of every other process.
    pub fn seed(mut self, seed: u64) -> Self {
        self.seed = Some(seed);
        self
    }

    pub(super) fn check(&self) -> Result<(), Error> {
        let sensible = (Duration::from_millis(1)..=Duration::from_secs(86_400)).contains(&self.timeout);
        if sensible { Ok(()) } else { Err(Error::Misuse("a client's timeout must be from 1 ms to a day")) }
    }

    pub(super) fn reply_timeout(&self) -> Duration {
        self.timeout / 2
    }

    pub(super) fn peer_timeout(&self) -> Duration {
        self.timeout / 5
    }

    /// How long a server must remember a request to recognise every copy of it.
    pub(super) fn memory(&self) -> Duration {
        self.timeout.max(Duration::from_secs(5)).saturating_mul(4)
    }
}

impl Default for ClientOptions {
    fn default() -> ClientOptions {
        ClientOptions::new()
    }
}

impl fmt::Debug for ClientOptions {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.debug_struct("ClientOptions")
            .field("name", &self.name)
            .field("timeout", &self.timeout)
            .field("replicas", &self.replicas)
            .field("scripts_only", &self.scripts_only)
            .finish_non_exhaustive()
    }
}
