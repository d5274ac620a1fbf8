//! [`ServerBuilder`], which collects a server's options. `start.rs` turns it into a running server.

use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::path::PathBuf;
use std::sync::Arc;

use super::durable::{Location, Storage};
use super::history::Thresholds;
use super::shared::Shared;
use crate::engine::Config;

/// A function that configures a new server before any client can reach it. It is given the server's address.
pub(super) type Setup = Box<dyn FnOnce(&Arc<Shared>, SocketAddr) + Send + Sync>;

/// A TLS certificate chain and its private key, both in PEM.
pub(super) struct TlsPem {
    pub certificates: Vec<u8>,
    pub key: Vec<u8>,
}

/// The options of a [`Server`](super::Server).
#[must_use = "call `start` to run the server"]
pub struct ServerBuilder {
    pub(super) ip: IpAddr,
    /// Further addresses to listen on, with the same port.
    pub(super) other_ips: Vec<IpAddr>,
    pub(super) has_tcp: bool,
    pub(super) config: Config,
    /// Whether the clock starts frozen.
    pub(super) manual_clock: bool,
    /// Set if the server keeps a history of incidents. It says how long a hold or a wait must last to count
    /// as an incident.
    pub(super) history: Option<Thresholds>,
    pub(super) setups: Vec<Setup>,
    pub(crate) storage: Storage,
    pub(super) tls: Option<TlsPem>,
    #[cfg(unix)]
    pub(super) unix_socket: Option<PathBuf>,
}

impl Default for ServerBuilder {
    fn default() -> ServerBuilder {
        ServerBuilder {
            ip: Ipv4Addr::LOCALHOST.into(),
            other_ips: Vec::new(),
            has_tcp: true,
            config: Config::default(),
            manual_clock: false,
            history: None,
            setups: Vec::new(),
            storage: Storage::default(),
            tls: None,
            #[cfg(unix)]
            unix_socket: None,
        }
    }
}

impl ServerBuilder {
    /// Listens on this address instead of 127.0.0.1. A password is required unless it is a loopback address.
    pub fn bind(mut self, ip: IpAddr) -> Self {
        self.ip = ip;
        self
    }

    /// Listens on this address too, with the same port. A password is required unless it is a loopback
    /// address.
    pub fn also_bind(mut self, ip: IpAddr) -> Self {
        self.other_ips.push(ip);
        self
    }

    /// Opens no TCP port, so that the server can be reached only from this process or through its Unix
    /// socket.
    pub fn without_tcp(mut self) -> Self {
        self.has_tcp = false;
        self
    }

    /// Listens on this port instead of a free port that the system chooses.
    pub fn port(mut self, port: u16) -> Self {
        self.config.port = port;
        self
    }

    /// Requires this password on every connection except those made in this process.
    pub fn password(self, password: impl Into<Vec<u8>>) -> Self {
        self.passwords([password])
    }

    /// Like [`password`](Self::password), but accepts any of several passwords, so that clients can move to
    /// a new password one at a time.
    pub fn passwords(mut self, passwords: impl IntoIterator<Item: Into<Vec<u8>>>) -> Self {
        self.config.passwords = passwords.into_iter().map(Into::into).collect();
        self
    }

    /// Keeps the data in this directory, which is created if necessary, and starts with the data that is
    /// already there. No reply or message that reveals a change is sent before that change is on disk. This
    /// option implies [`rising_tokens`](Self::rising_tokens).
    ///
    /// ```
    /// # use leasehold::{Frame, Server};
    /// # let dir = tempfile::tempdir()?;
    /// let server = Server::builder().dir(dir.path()).start()?;
    /// server.call(["LOCK.ACQUIRE", "door", "ann", "LEASE", "30000"]);
    /// server.stop()?;
    ///
    /// let server = Server::builder().dir(dir.path()).start()?;
    /// assert_eq!(server.call(["LOCK.ACQUIRE", "door", "bob", "LEASE", "30000"]), Frame::Null);
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn dir(mut self, dir: impl Into<PathBuf>) -> Self {
        self.storage.location = Some(Location::Path(dir.into()));
        self.rising_tokens()
    }

    /// Makes fencing tokens start above the current Unix time in microseconds, instead of at 1. Tokens then
    /// keep increasing even after a flush or a restart that loses the data, and the server need not keep a
    /// token counter for a lock that is free. A [`Sandbox`](super::Sandbox) always counts from 1, as a
    /// counter in Redis would.
    pub fn rising_tokens(mut self) -> Self {
        self.config.rising_tokens = true;
        self
    }

    /// With a [`dir`](Self::dir), replies as soon as a change is written, and syncs to disk once a second.
    /// The data still survives a killed process, but a power cut or a crash of the system can free held
    /// locks.
    pub fn background_sync(mut self) -> Self {
        self.storage.options.background_sync = true;
        self
    }

    /// Accepts only TLS on the TCP port. `certificates` is the server's certificate followed by those of its
    /// issuers, and `key` is its private key. Both are PEM.
    pub fn tls(mut self, certificates: impl Into<Vec<u8>>, key: impl Into<Vec<u8>>) -> Self {
        self.tls = Some(TlsPem { certificates: certificates.into(), key: key.into() });
        self
    }

    /// Listens on a Unix socket as well, without TLS. Its file is removed when the server stops.
    #[cfg(unix)]
    pub fn unix_socket(mut self, path: impl Into<PathBuf>) -> Self {
        self.unix_socket = Some(path.into());
        self
    }

    /// Refuses connections beyond this many; 20,000 by default. The limit is lowered if the process may not
    /// open that many files.
    pub fn max_clients(mut self, count: usize) -> Self {
        self.config.max_clients = count;
        self
    }

    /// Refuses to add data beyond about this size. The default is 1 GiB, and 0 is no limit. No lock or data
    /// is evicted, and holders can still renew and release.
    pub fn max_memory(mut self, bytes: usize) -> Self {
        self.config.max_memory_bytes = bytes;
        self
    }

    /// Limits the memory that all connections together use for requests that cannot run yet and output that
    /// has not been read. The default is 2 GiB, which does not count the first 128 KiB of each connection.
    /// A connection that would exceed the limit is closed.
    pub fn max_client_memory(mut self, bytes: usize) -> Self {
        self.config.max_client_bytes = bytes;
        self
    }

    /// Starts with the clock frozen, so that time passes only by [`Server::advance`](super::Server::advance).
    pub fn manual_clock(mut self) -> Self {
        self.manual_clock = true;
        self
    }

    /// Delivers the message that announces a lock's release to all subscribers at once, as Redis does and as
    /// a sandbox always does. By default the subscribers are woken one at a time, which makes a contended
    /// lock several times faster.
    pub fn broadcast_releases(self) -> Self {
        self.before_listening(|shared, _| shared.with_engine(|engine| engine.broadcast_releases()))
    }

    /// Treats every string or single-owner hash whose name matches this glob as a lock, whichever commands
    /// write it. Use this for locks that the server would otherwise classify as ordinary data, or only as
    /// possible locks ("candidates").
    pub fn lock_pattern(self, glob: impl AsRef<[u8]>) -> Self {
        let glob = glob.as_ref().into();
        self.before_listening(|shared, _| {
            shared.with_engine(|engine| engine.store_mut().classifier.patterns.push(glob))
        })
    }

    pub(super) fn before_listening(
        mut self,
        setup: impl FnOnce(&Arc<Shared>, SocketAddr) + Send + Sync + 'static,
    ) -> Self {
        self.setups.push(Box::new(setup));
        self
    }
}
