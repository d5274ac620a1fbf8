//! Describing a server, and starting it.

use std::io;
use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::sync::Arc;

use tokio::sync::Notify;

use super::core::Core;
use super::{Server, listener};
use crate::clock::Clock;
use crate::engine::Config;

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
}

/// The options of a [`Server`].
#[must_use = "call `start` to run the server"]
pub struct ServerBuilder {
    ip: IpAddr,
    config: Config,
    manual_clock: bool,
}

impl Default for ServerBuilder {
    fn default() -> ServerBuilder {
        ServerBuilder { ip: Ipv4Addr::LOCALHOST.into(), config: Config::default(), manual_clock: false }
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

        let clock = Clock::new();
        if self.manual_clock {
            clock.freeze();
        }
        let (started, core) = std::sync::mpsc::sync_channel(1);
        let thread = std::thread::Builder::new().name("leasehold".into()).spawn(move || {
            // The runtime lives and dies on this thread: dropping one inside another's task would panic.
            if let Err(error) = run(socket, self.config, clock, |core| drop(started.send(Ok(core)))) {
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
    started: impl FnOnce(Arc<Core>),
) -> io::Result<()> {
    let idle = Arc::new(Notify::new());
    let bell = Arc::clone(&idle);
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .on_thread_park(move || bell.notify_waiters())
        .build()?;
    let core = Arc::new(Core::new(config, clock, runtime.handle().clone(), idle));
    runtime.block_on(async {
        listener::start(socket, &core)?;
        let timekeeper = Arc::clone(&core);
        tokio::spawn(async move { timekeeper.keep_time().await });
        started(Arc::clone(&core));
        core.stopping().await;
        Ok(())
    })
}
