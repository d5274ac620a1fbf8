//! Creates lock clients that call this server directly, without a socket.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use super::Server;
use crate::{Client, ClientOptions};

impl Server {
    /// Returns a lock client that calls this server directly. Its leases and waits follow the server's clock.
    /// The server's thread renews the leases, so the client works in both async and blocking code.
    ///
    /// ```
    /// use std::time::Duration;
    ///
    /// use leasehold::{Server, Wait};
    ///
    /// let server = Server::builder().manual_clock().start()?;
    /// let guard = server.client().lock("door").acquire_blocking(Wait::NONE)?;
    /// server.advance(Duration::from_secs(3600));
    /// guard.release_blocking()?;
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn client(&self) -> Client {
        self.client_with(ClientOptions::new())
    }

    /// Like [`client`](Server::client), with these settings. The client needs no password.
    pub fn client_with(&self, options: ClientOptions) -> Client {
        // The client takes an `Arc<dyn LocalServer>`, and the type that has that trait is itself an `Arc`.
        let server = Arc::new(Arc::clone(&self.shared));
        let server_name = format!("{} in this process", self.addr);
        // Without this number, clients whose options have the same random seed would get the same UUID.
        let ordinal = self.clients_made.fetch_add(1, Relaxed);
        Client::in_process(server, server_name, options, ordinal)
    }
}
