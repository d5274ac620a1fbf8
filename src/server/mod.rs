//! The server. It keeps an [`Engine`](crate::engine::Engine), which holds the data and runs commands, behind
//! a mutex. A thread of the server's own drives the engine.
//!
//! The thread runs a task for each connection, and tasks that accept connections, fire timers and write the
//! journal. Callers in the same process run their commands on their own thread, under the same mutex.

mod admission;
mod builder;
#[cfg(feature = "client")]
mod client;
mod connection;
pub(crate) mod durable;
mod history;
mod in_process;
mod listener;
mod local_connection;
mod sandbox;
mod shared;
mod start;
#[cfg(test)]
mod tests;
mod time;
mod tls;
#[cfg(unix)]
mod unix;

use std::net::SocketAddr;
use std::sync::Arc;
use std::thread::JoinHandle;
use std::time::Duration;

pub use builder::ServerBuilder;
pub use in_process::{Connection, PendingReply};
pub use sandbox::{ActiveFault, Explorer, Sandbox, Sentinels};
pub use start::StartError;
pub use tls::TlsError;

use self::shared::Shared;
use crate::{Frame, JournalError};

/// A running server, with a thread of its own. Dropping it frees the port and the thread.
///
/// No method needs an async runtime, and all may be called inside one.
///
/// ```
/// use std::time::Duration;
///
/// let server = leasehold::Server::builder().manual_clock().start()?;
/// server.call(["SET", "door", "ann", "NX", "PX", "30000"]);
/// server.advance(Duration::from_secs(30));
/// assert_eq!(server.call(["GET", "door"]), leasehold::Frame::Null);
/// # Ok::<(), leasehold::StartError>(())
/// ```
pub struct Server {
    shared: Arc<Shared>,
    addr: SocketAddr,
    thread: Option<JoinHandle<()>>,
    /// How many in-process clients have been made. Each new client mixes this count into its id, so that
    /// clients with the same random seed get different ids.
    #[cfg(feature = "client")]
    clients_made: std::sync::atomic::AtomicU64,
}

impl Server {
    /// The version of Redis that the server reports to its clients.
    pub const REDIS_VERSION: &str = crate::engine::REDIS_VERSION;

    /// Returns the builder of a server. By default the server keeps its data in memory, listens on a free
    /// loopback port, and follows real time.
    pub fn builder() -> ServerBuilder {
        ServerBuilder::default()
    }

    /// The address that the server listens on. The port is 0 if the server is [without
    /// TCP](ServerBuilder::without_tcp).
    pub fn addr(&self) -> SocketAddr {
        self.addr
    }

    /// The server's URL, such as `redis://127.0.0.1:6379`, or `rediss://` with TLS. It never includes the
    /// password.
    pub fn url(&self) -> String {
        format!("redis{}://{}", if self.shared.admission.tls.lock().is_some() { "s" } else { "" }, self.addr)
    }

    /// Opens a connection that needs no socket.
    pub fn connection(&self) -> Connection {
        Connection::open(&self.shared)
    }

    /// Runs one command on a connection of its own, and waits for the reply.
    pub fn call(&self, command: impl IntoIterator<Item: AsRef<[u8]>>) -> Frame {
        self.connection().call(command)
    }

    /// Replaces the passwords, any of which lets a client in. Connections that have already authenticated
    /// stay open. This fails, and changes nothing, if the list is empty or has an empty password.
    pub fn set_passwords(&self, passwords: impl IntoIterator<Item: Into<Vec<u8>>>) -> Result<(), StartError> {
        let passwords: Vec<Vec<u8>> = passwords.into_iter().map(Into::into).collect();
        if passwords.is_empty() || passwords.iter().any(Vec::is_empty) {
            return Err(StartError::EmptyPassword);
        }
        self.shared.with_engine(|engine| engine.set_passwords(passwords));
        Ok(())
    }

    /// Makes new TCP connections use TLS with this certificate chain and key, in the format that
    /// [`ServerBuilder::tls`] takes. Open connections are not affected. If this fails, nothing changes.
    pub fn set_tls(&self, certificates: impl AsRef<[u8]>, key: impl AsRef<[u8]>) -> Result<(), TlsError> {
        *self.shared.admission.tls.lock() = Some(tls::acceptor(certificates.as_ref(), key.as_ref())?);
        Ok(())
    }

    /// Stops the server's clock. That clock governs TTLs, `TIME`, and the timeouts of blocking commands and
    /// lock waits. In-process clients use it too.
    pub fn freeze(&self) {
        self.shared.clock.freeze();
    }

    /// Lets a frozen clock run again, starting from its current reading.
    pub fn resume(&self) {
        self.shared.clock.resume();
    }

    /// Moves the clock forward, whether it is frozen or running. This returns once every expiry, timeout and
    /// renewal by an in-process client in that span has happened, in order.
    pub fn advance(&self, span: Duration) {
        let shared = Arc::clone(&self.shared);
        // This fails only if the server has stopped, and then there is no clock to move.
        let _ = block_on(self.shared.runtime.spawn(async move { shared.advance(span).await }));
    }

    /// Stops listening, and closes each socket once the requests that have arrived on it have been answered.
    /// Clients that are blocked are disconnected. The server waits at most `limit` for clients to read their
    /// replies, and this returns whether every socket closed in that time.
    pub fn drain(&self, limit: Duration) -> bool {
        let shared = Arc::clone(&self.shared);
        let draining = self.shared.runtime.spawn(async move {
            shared.admission.close();
            // Yielding lets the runtime learn which sockets have input, before the connections read for the
            // last time.
            tokio::task::yield_now().await;
            shared.with_engine(|engine| engine.drain());
            tokio::time::timeout(limit, shared.admission.wait_until_drained()).await.is_ok()
        });
        // The task fails only if the server has stopped, and then every socket is closed.
        block_on(draining).unwrap_or(true)
    }

    /// Completes once the server has stopped by itself: on `SHUTDOWN`, because its data could not be written
    /// or its directory was removed, or because of a panic. [`stop`](Server::stop) then returns the cause.
    /// Cancel safe.
    pub async fn stopped(&self) {
        self.shared.stopping().await;
    }

    /// Stops the server as dropping it does: its data is synced, and its port and directory are free again.
    /// This fails if a write or a sync failed, now or earlier, or if the server panicked. Even then, no
    /// change that was acknowledged to a client is lost, unless syncs were [in the
    /// background](ServerBuilder::background_sync).
    pub fn stop(mut self) -> Result<(), JournalError> {
        self.stop_and_close_journal()
    }

    fn stop_and_close_journal(&mut self) -> Result<(), JournalError> {
        self.shared.stop();
        if let Some(thread) = self.thread.take() {
            // A panic in the engine or in a task that the server needs is reported by `take_panic` below.
            let _ = thread.join();
        }
        // This writes the last incidents to the log and the history file.
        self.shared.write_history();
        let closed = self.shared.close_journal();
        self.shared.take_panic().map_or(closed, Err)
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        if let Err(failure) = self.stop_and_close_journal() {
            tracing::error!("{failure}");
        }
    }
}

impl std::fmt::Debug for Server {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Server").field("addr", &self.addr).finish_non_exhaustive()
    }
}

/// Blocks the calling thread on work that the server's thread does. The caller may be inside a Tokio task, so
/// Tokio's cooperative scheduling is turned off. Otherwise, once the task had used up its budget, the future
/// would stay pending until the task yielded, which a blocked task cannot do.
fn block_on<T>(future: impl Future<Output = T>) -> T {
    pollster::block_on(tokio::task::unconstrained(future))
}
