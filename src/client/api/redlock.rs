//! [`Redlock`], the client that takes each lock on a majority of several independent servers.

use std::fmt;

use super::client::Client;
use super::lock::Lock;
use crate::client::base::{ClientOptions, Error};
use crate::client::kinds::{self, LockSettings};
use crate::client::transport::parse_url;

/// A client of several independent servers, whose locks survive the loss of any minority of them.
///
/// If a server loses its data, keep it down for as long as the longest lease in use. Otherwise it can grant a
/// lock that is still held.
///
/// ```no_run
/// # use leasehold::{Redlock, Wait};
/// # async fn example() -> Result<(), leasehold::Error> {
/// let servers = Redlock::connect(["redis://a", "redis://b", "redis://c"]).await?;
/// let guard = servers.lock("nightly-report").acquire(Wait::NONE).await?;
/// guard.release().await
/// # }
/// ```
#[derive(Clone)]
pub struct Redlock(pub(super) Client);

impl Redlock {
    /// Connects to leasehold or Redis servers, of which a majority must be up.
    pub async fn connect(urls: impl IntoIterator<Item = impl AsRef<str>>) -> Result<Redlock, Error> {
        ClientOptions::new().connect_redlock(urls).await
    }

    /// The exclusive lock of this name. It has no fencing tokens, because the servers' independent counters
    /// do not form a single sequence.
    pub fn lock(&self, name: impl Into<String>) -> Lock {
        let settings = LockSettings { fenceable: false, ..LockSettings::new(&kinds::EXCLUSIVE, name.into()) };
        Lock::new(&self.0.state, settings)
    }

    /// Waits for background releases, such as those of dropped guards. See [`Client::flush`].
    pub async fn flush(&self) {
        self.0.flush().await;
    }
}

impl fmt::Debug for Redlock {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.debug_tuple("Redlock").field(&self.0).finish()
    }
}

impl ClientOptions {
    /// Like [`Redlock::connect`], but uses these options.
    pub async fn connect_redlock(
        self,
        urls: impl IntoIterator<Item = impl AsRef<str>>,
    ) -> Result<Redlock, Error> {
        let locations = urls.into_iter().map(|url| parse_url(url.as_ref())).collect::<Result<Vec<_>, _>>()?;
        if locations.is_empty() {
            return Err(Error::Misuse("Redlock needs at least one URL, and three to survive a failure"));
        }
        Client::open(self, locations).await.map(Redlock)
    }
}
