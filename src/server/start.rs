//! Starts a server from its builder: checks the options, binds the sockets, recovers the data and spawns the
//! server's thread.

use std::io;
use std::net::{IpAddr, SocketAddr, TcpListener};
use std::path::PathBuf;
use std::sync::{Arc, mpsc};

use tokio::sync::Notify;

use super::admission::{self, Admission};
use super::builder::Setup;
use super::history::HistoryWriter;
use super::shared::Shared;
use super::{Server, ServerBuilder, TlsError, listener, tls};
use crate::clock::Clock;
use crate::engine::Engine;
use crate::journal::{Journal, JournalError};

/// Why a server did not start.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum StartError {
    /// The address is in use, or this process may not use it.
    #[error("cannot listen on {addr}: {cause}")]
    Listen {
        /// The address that was asked for.
        addr: SocketAddr,
        /// The system's error.
        cause: io::Error,
    },
    /// Other machines could reach the server at this address, and it has no password.
    #[error("{0} is reachable from other machines, so a password is required")]
    PasswordRequired(IpAddr),
    /// A password is empty, which would protect nothing.
    #[error("the password is empty")]
    EmptyPassword,
    /// The certificate or its key cannot be used.
    #[error(transparent)]
    Tls(#[from] TlsError),
    /// The Unix socket's path is in use, or this process may not use it.
    #[error("cannot listen on {path:?}: {cause}")]
    UnixSocket {
        /// The path that was asked for.
        path: PathBuf,
        /// The system's error.
        cause: io::Error,
    },
    /// The system could not create the server's thread or its event queue.
    #[error("cannot start the server's thread: {0}")]
    Thread(io::Error),
    /// The data directory cannot be used.
    #[error(transparent)]
    Journal(#[from] JournalError),
}

impl ServerBuilder {
    /// Starts the server. It accepts connections by the time this returns.
    pub fn start(mut self) -> Result<Server, StartError> {
        self.check_passwords()?;
        let admission = self.build_admission()?;
        let (sockets, addr) = self.bind_tcp()?;
        self.config.port = addr.port();
        self.config.background_sync = self.storage.options.background_sync;
        #[cfg(unix)]
        let unix_socket = (self.unix_socket.take())
            .map(|path| {
                super::unix::SocketFile::bind(&path).map_err(|cause| StartError::UnixSocket { path, cause })
            })
            .transpose()?;

        let clock = Clock::new();
        if self.manual_clock {
            clock.freeze();
        }
        let directory = self.directory();
        let (mut engine, journal) = match self.storage.open(&clock)? {
            Some((journal, store)) => (Engine::with_store(self.config, store, clock.read()), Some(journal)),
            None => (Engine::new(self.config, clock.read()), None),
        };
        let history =
            self.history.map(|thresholds| HistoryWriter::install(&mut engine, thresholds, directory));
        let input =
            ThreadInput { sockets, addr, engine, journal, history, clock, admission, setups: self.setups };
        let (result_sender, result_receiver) = mpsc::sync_channel(1);
        let thread = std::thread::Builder::new().name("leasehold".into()).spawn(move || {
            if let Err(error) = input.run(|shared| drop(result_sender.send(Ok(shared)))) {
                drop(result_sender.send(Err(error)));
            }
        });
        let thread = thread.map_err(StartError::Thread)?;
        let shared =
            result_receiver.recv().map_err(io::Error::other).flatten().map_err(StartError::Thread)?;
        let server = Server {
            shared,
            addr,
            thread: Some(thread),
            #[cfg(feature = "client")]
            clients_made: Default::default(),
        };
        #[cfg(unix)]
        if let Some(socket) = unix_socket {
            socket.start(&server.shared).map_err(StartError::Thread)?;
        }
        Ok(server)
    }

    /// Opens a listening socket for each address. It also returns the first address, with the actual port.
    fn bind_tcp(&self) -> Result<(Vec<TcpListener>, SocketAddr), StartError> {
        if !self.has_tcp {
            return Ok((Vec::new(), SocketAddr::new(self.ip, 0)));
        }
        listener::bind_all(SocketAddr::new(self.ip, self.config.port), &self.other_ips)
    }

    fn check_passwords(&self) -> Result<(), StartError> {
        let public_ip =
            [&self.ip].into_iter().chain(&self.other_ips).find(|ip| !ip.to_canonical().is_loopback());
        if let Some(&ip) = public_ip.filter(|_| self.config.passwords.is_empty()) {
            Err(StartError::PasswordRequired(ip))
        } else if self.config.passwords.iter().any(Vec::is_empty) {
            Err(StartError::EmptyPassword)
        } else {
            Ok(())
        }
    }

    /// Builds the [`Admission`], which decides whether to accept each new socket and whether it must use TLS.
    /// This also lowers the limit on clients to what the limit on open files allows.
    fn build_admission(&mut self) -> Result<Admission, StartError> {
        self.config.max_clients = self.config.max_clients.min(admission::max_sockets());
        let tls = self.tls.take().map(|pem| tls::acceptor(&pem.certificates, &pem.key));
        Ok(Admission::new(tls.transpose()?))
    }
}

/// Everything that is moved to the server's thread when it starts.
struct ThreadInput {
    sockets: Vec<TcpListener>,
    addr: SocketAddr,
    engine: Engine,
    journal: Option<Journal>,
    history: Option<HistoryWriter>,
    clock: Clock,
    admission: Admission,
    /// Callbacks that run on the server's thread before it accepts connections.
    setups: Vec<Setup>,
}

impl ThreadInput {
    /// The body of the server's thread. It calls `started` once connections are being accepted. The runtime
    /// is created and dropped on this thread, because dropping a runtime inside another runtime's task would
    /// panic.
    fn run(self, started: impl FnOnce(Arc<Shared>)) -> io::Result<()> {
        // This is notified each time the server's thread runs out of work.
        let idle = Arc::new(Notify::new());
        let on_idle = Arc::clone(&idle);
        let runtime = tokio::runtime::Builder::new_current_thread()
            .enable_all()
            .on_thread_park(move || on_idle.notify_waiters())
            .build()?;
        let handle = runtime.handle().clone();
        let shared = Arc::new(Shared::new(
            self.engine,
            self.journal,
            self.history,
            self.clock,
            self.admission,
            handle,
            idle,
        ));
        self.setups.into_iter().for_each(|setup| setup(&shared, self.addr));
        runtime.block_on(async {
            self.sockets.into_iter().try_for_each(|socket| listener::start(socket, &shared))?;
            // `run_essential` stops the server if the task panics.
            let (for_timers, for_journal) = (Arc::clone(&shared), Arc::clone(&shared));
            tokio::spawn(Arc::clone(&shared).run_essential(async move { for_timers.run_timers().await }));
            tokio::spawn(Arc::clone(&shared).run_essential(async move { for_journal.run_journal().await }));
            tokio::spawn(Arc::clone(&shared).run_essential(Arc::clone(&shared).run_history()));
            started(Arc::clone(&shared));
            shared.stopping().await;
            Ok(())
        })
    }
}
