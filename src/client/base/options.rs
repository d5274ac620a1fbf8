//! The settings of a client. The defaults suit production.

use std::fmt;
use std::path::PathBuf;
use std::time::Duration;

use super::error::Error;

/// Settings for a [`Client`](crate::Client) or a [`Redlock`](crate::Redlock).
///
/// ```no_run
/// # async fn example() -> Result<(), leasehold::Error> {
/// let client = leasehold::ClientOptions::new().name("billing").connect("redis://locks.internal").await?;
/// # Ok(()) }
/// ```
#[derive(Clone)]
#[must_use]
pub struct ClientOptions {
    // The setter of the same name documents each field.
    pub(in crate::client) name: Option<String>,
    pub(in crate::client) label: Option<String>,
    pub(in crate::client) password: Option<Password>,
    /// The paths of the client's certificate and of its private key.
    pub(in crate::client) certificate: Option<(PathBuf, PathBuf)>,
    pub(in crate::client) timeout: Duration,
    pub(in crate::client) replicas: Option<usize>,
    pub(in crate::client) allow_eviction: bool,
    pub(in crate::client) redisson_watchdog: Duration,
    pub(in crate::client) scripts_only: bool,
    pub(in crate::client) seed: Option<u64>,
}

/// Where the password comes from, for a URL that has none.
#[derive(Clone)]
pub(in crate::client) enum Password {
    Given(String),
    File(PathBuf),
}

impl ClientOptions {
    /// The defaults.
    pub fn new() -> ClientOptions {
        ClientOptions {
            name: None,
            label: None,
            password: None,
            certificate: None,
            timeout: Duration::from_secs(5),
            replicas: None,
            allow_eviction: false,
            redisson_watchdog: Duration::from_secs(30),
            scripts_only: false,
            seed: None,
        }
    }

    /// Names the client's connections, as `CLIENT SETNAME` does. Servers allow only printable ASCII without
    /// spaces, so other characters become `_`.
    pub fn name(mut self, name: impl AsRef<str>) -> Self {
        self.name = Some(name.as_ref().replace(|c: char| !c.is_ascii_graphic(), "_"));
        self
    }

    /// Sets the text that a leasehold server shows beside this client when it lists holders and waiters. The
    /// default is `host:pid:program`, without the program's arguments, which may be secrets. A client in the
    /// server's own process has no label by default.
    pub fn label(mut self, label: impl Into<String>) -> Self {
        self.label = Some(label.into());
        self
    }

    /// Authenticates with this password, unless the URL has one of its own.
    pub fn password(mut self, password: impl Into<String>) -> Self {
        self.password = Some(Password::Given(password.into()));
        self
    }

    /// Authenticates with the first line of this file, unless the URL has a password of its own.
    ///
    /// The file is read again for each new connection, so the password can change while the client runs.
    pub fn password_file(mut self, path: impl Into<PathBuf>) -> Self {
        self.password = Some(Password::File(path.into()));
        self
    }

    /// Presents this certificate to `rediss://` servers. By default, Redis requires a certificate from every
    /// TLS client.
    ///
    /// Both files are PEM, and are read again for each new connection.
    pub fn client_certificate(mut self, certificate: impl Into<PathBuf>, key: impl Into<PathBuf>) -> Self {
        self.certificate = Some((certificate.into(), key.into()));
        self
    }

    /// How long the client retries a connection or a request before it fails with [`Error::Unavailable`]; 5
    /// seconds by default. Waits and renewals go on for longer: until the wait or the lease ends.
    ///
    /// A connection that is silent for half of the timeout is replaced if a new connection gets an answer.
    /// Replicas, sentinels and Redlock nodes get a fifth of the timeout to answer.
    pub fn timeout(mut self, timeout: Duration) -> Self {
        self.timeout = timeout;
        self
    }

    /// How many replicas must confirm each grant and renewal. The default is all the replicas that are
    /// online.
    ///
    /// If fewer are required, a failover can promote a replica that does not have the lock.
    pub fn replicas(mut self, required: usize) -> Self {
        self.replicas = Some(required);
        self
    }

    /// Allows locks on a server that evicts keys when it is full. By default, the client refuses to use such
    /// a server and returns [`Error::Evicting`]. If a held lock is evicted, two holders can have it at once.
    pub fn allow_eviction(mut self) -> Self {
        self.allow_eviction = true;
        self
    }

    /// The shortest `lockWatchdogTimeout` of any Redisson client that shares read locks with this one;
    /// 30 seconds by default, as in Redisson.
    ///
    /// When a Redisson reader renews, it sets the TTL of the whole lock to that timeout, even if the TTL was
    /// longer. This client's readers therefore never rely on a lease longer than that timeout.
    pub fn redisson_watchdog(mut self, timeout: Duration) -> Self {
        self.redisson_watchdog = timeout;
        self
    }

    /// Uses scripts and pub/sub, as on Redis, even if the server has native locks.
    pub fn scripts_only(mut self) -> Self {
        self.scripts_only = true;
        self
    }

    /// Makes an in-process client's owner ids and random pauses the same in every run. A client that connects
    /// by URL ignores the seed, because its owner ids must differ from those of every other process.
    pub fn seed(mut self, seed: u64) -> Self {
        self.seed = Some(seed);
        self
    }

    pub(in crate::client) fn check(&self) -> Result<(), Error> {
        let one_day = Duration::from_secs(86_400);
        let is_valid = (Duration::from_millis(1)..=one_day).contains(&self.timeout);
        if is_valid { Ok(()) } else { Err(Error::Misuse("a client's timeout must be from 1 ms to a day")) }
    }

    pub(in crate::client) fn label_or_default(&self) -> String {
        self.label.clone().unwrap_or_else(|| {
            let (host, path) = (
                sysinfo::System::host_name().unwrap_or_default(),
                std::env::current_exe().unwrap_or_default(),
            );
            let program = path.file_name().unwrap_or_default();
            format!("{host}:{}:{}", std::process::id(), program.display())
        })
    }

    /// How long a connection may be silent before the client tests whether it is dead.
    pub(in crate::client) fn reply_timeout(&self) -> Duration {
        self.timeout / 2
    }

    /// How long replicas, sentinels and Redlock nodes have to answer.
    pub(in crate::client) fn peer_timeout(&self) -> Duration {
        self.timeout / 5
    }

    /// How long a server must remember a request's result, to recognise every resent copy of the request.
    /// A copy can be delayed on its way, so the window is four timeouts long, and at least 20 seconds.
    pub(in crate::client) fn resend_window(&self) -> Duration {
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
            .field("label", &self.label)
            .field("timeout", &self.timeout)
            .field("replicas", &self.replicas)
            .field("allow_eviction", &self.allow_eviction)
            .field("scripts_only", &self.scripts_only)
            .finish_non_exhaustive()
    }
}
