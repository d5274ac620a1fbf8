//! Decides whether a new socket is admitted and whether it must speak TLS, and tracks the open sockets so
//! that a draining server can wait for them.

use std::sync::Arc;

use parking_lot::Mutex;
use tokio::sync::{OwnedSemaphorePermit, Semaphore, watch};
use tokio_rustls::TlsAcceptor;

/// How many client sockets the process can have open, given its limit on open files.
pub(super) fn max_sockets() -> usize {
    #[cfg(unix)]
    if let Some(limit) = super::unix::max_open_files() {
        /// Clients may not use these descriptors, so that the journal can always open a file.
        const SPARE_FILES: usize = 32;
        return (limit.min(u32::MAX.into()) as usize).saturating_sub(SPARE_FILES).max(1);
    }
    Semaphore::MAX_PERMITS
}

/// The admission state that all of a server's listeners and sockets share.
pub(super) struct Admission {
    /// The TLS settings for new connections to the port, or `None` for plain text.
    pub tls: Mutex<Option<TlsAcceptor>>,
    /// Has one permit for each socket that may be open, including those that are still in their TLS
    /// handshake.
    socket_permits: Arc<Semaphore>,
    /// Becomes true when the server stops admitting connections. Each listener and socket holds a receiver,
    /// so that [`Self::wait_until_drained`] can wait until the last receiver is dropped.
    is_closed: watch::Sender<bool>,
}

/// A socket's permission to be open. The socket's task keeps the permit until the socket closes.
pub(super) struct AdmissionPermit {
    _socket_permit: OwnedSemaphorePermit,
    /// Keeps [`Admission::wait_until_drained`] waiting.
    _receiver: watch::Receiver<bool>,
}

impl Admission {
    pub fn new(tls: Option<TlsAcceptor>) -> Admission {
        let socket_permits = Arc::new(Semaphore::new(max_sockets().min(Semaphore::MAX_PERMITS)));
        Admission { tls: Mutex::new(tls), socket_permits, is_closed: watch::Sender::new(false) }
    }

    /// Returns `None` if the limit on open sockets has been reached.
    pub fn admit(&self) -> Option<AdmissionPermit> {
        let permit = Arc::clone(&self.socket_permits).try_acquire_owned().ok()?;
        Some(AdmissionPermit { _socket_permit: permit, _receiver: self.is_closed.subscribe() })
    }

    /// Awaits `work`, or returns `None` if the server stops admitting connections first.
    pub async fn unless_closed<T>(&self, work: impl Future<Output = T>) -> Option<T> {
        let mut is_closed = self.is_closed.subscribe();
        tokio::select! {
            biased;
            _ = is_closed.wait_for(|&is_closed| is_closed) => None,
            output = work => Some(output),
        }
    }

    /// Stops admitting connections.
    pub fn close(&self) {
        self.is_closed.send_replace(true);
    }

    /// Completes once no listener or socket is left.
    pub async fn wait_until_drained(&self) {
        // `Sender::closed` waits for every receiver to be dropped. It does not look at the channel's value.
        self.is_closed.closed().await;
    }
}
