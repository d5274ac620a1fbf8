//! Describing a server, and starting it.

use std::io;
use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::path::PathBuf;
use std::sync::Arc;

use tokio::sync::Notify;

use super::core::Core;
use super::durable::{Place, Storage};
use super::{Server, listener};
use crate::clock::Clock;
use crate::engine::Config;
use crate::engine::store::Store;
use crate::journal::{Journal, JournalError};

/// Why a server did not start.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum StartError {
    /// The address is in use, or is not ours to use.
    #[error("cannot listen on {addr}: {cause}")]
    Listen {
        /// The address that was asked for.
        addr: SocketAddr,
        /// What the system said.
        cause: io::Error,
    },
    /// Other machines could reach it, and it has no password.
    #[error("{0} is reachable from other machines, so a password is required")]
    PasswordRequired(IpAddr),
    /// The system would not give it a thread or an event queue.
    #[error("cannot start the server's thread: {0}")]
    Thread(io::Error),
    /// Its data directory cannot be used.
    #[error(transparent)]
    Journal(#[from] JournalError),
}

/// The options of a [`Server`].
#[must_use = "call `start` to run the server"]
pub struct ServerBuilder {
    ip: IpAddr,
    config: Config,
    manual_clock: bool,
    pub(crate) storage: Storage,
}

impl Default for ServerBuilder {
    fn default() -> ServerBuilder {
        ServerBuilder {
            ip: Ipv4Addr::LOCALHOST.into(),
            config: Config::default(),
            manual_clock: false,
            storage: Storage::default(),
        }
    }
}

impl ServerBuilder {
    /// Listens on this address instead of 127.0.0.1. Any but a loopback address needs a password.
    pub fn bind(mut self, ip: IpAddr) -> Self {
        self.ip = ip;
        self
    }

    /// Listens on this port instead of a free one.
    pub fn port(mut self, port: u16) -> Self {
        self.config.port = port;
        self
    }

    /// Requires this password of every connection but those made in this process.
    pub fn password(mut self, password: impl Into<Vec<u8>>) -> Self {
        self.config.password = Some(password.into());
        self
    }

    /// Keeps the data in this directory, which is created if need be, and starts from what it holds.
    /// Nothing that reveals a change leaves the server before the change is on disk.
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
        self.storage.place = Some(Place::Path(dir.into()));
        self
    }

    /// With a [`dir`](Self::dir), answers once a change is written, and syncs every second. That survives
    /// a killed process. A power cut or a crash of the system can free held locks and repeat tokens.
    pub fn background_sync(mut self) -> Self {
        self.storage.options.background_sync = true;
        self
    }

    /// Starts with the clock frozen, so that time passes only by [`Server::advance`].
    pub fn manual_clock(mut self) -> Self {
        self.manual_clock = true;
        self
    }

    /// Starts the server. It accepts connections by the time this returns.
    pub fn start(mut self) -> Result<Server, StartError> {
        if !self.ip.is_loopback() && self.config.password.is_none() {
            return Err(StartError::PasswordRequired(self.ip));
        }
        let wanted = SocketAddr::new(self.ip, self.config.port);
        let (socket, addr) =
            listener::bind(wanted).map_err(|cause| StartError::Listen { addr: wanted, cause })?;
        self.config.port = addr.port();

        let mut clock = Clock::new();
        if self.manual_clock {
            clock.freeze();
        }
        let stored = self.storage.open(&mut clock)?;
        let (started, core) = std::sync::mpsc::sync_channel(1);
        let thread = std::thread::Builder::new().name("leasehold".into()).spawn(move || {
            // The runtime lives and dies on this thread: dropping one inside another's task would panic.
            if let Err(error) = run(socket, self.config, clock, stored, |core| drop(started.send(Ok(core)))) {
                drop(started.send(Err(error)));
            }
        });
        let thread = thread.map_err(StartError::Thread)?;
        let core = core.recv().map_err(io::Error::other).and_then(|core| core).map_err(StartError::Thread)?;
        Ok(Server {
            core,
            addr,
            thread: Some(thread),
            #[cfg(feature = "client")]
            clients: Default::default(),
        })
    }
}

/// The server's thread.
fn run(
    socket: std::net::TcpListener,
    config: Config,
    clock: Clock,
    stored: Option<(Journal, Store)>,
    started: impl FnOnce(Arc<Core>),
) -> io::Result<()> {
    let idle = Arc::new(Notify::new());
    let bell = Arc::clone(&idle);
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .on_thread_park(move || bell.notify_waiters())
        .build()?;
    let core = Arc::new(Core::new(config, clock, runtime.handle().clone(), idle).recovered(stored));
    runtime.block_on(async {
        listener::start(socket, &core)?;
        let timekeeper = Arc::clone(&core);
        tokio::spawn(async move { timekeeper.keep_time().await });
        tokio::spawn(Arc::clone(&core).keep_journal());
        started(Arc::clone(&core));
        core.stopping().await;
        Ok(())
    })
}
