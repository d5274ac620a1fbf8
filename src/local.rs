//! The interface between the lock client and a server in the same process. Apart from these traits, the
//! client and the server import nothing from each other.

use std::io;
use std::sync::Arc;

use tokio::sync::oneshot;

use crate::Frame;
use crate::clock::Clock;

/// A server in this process.
pub(crate) trait LocalServer: Send + Sync {
    /// Opens a RESP3 connection. Fails while the server is stopped.
    fn connect(&self, handler: Arc<dyn PushHandler>) -> io::Result<Arc<dyn LocalConnection>>;

    /// Whether the server has been dropped, so that waiting for it to come back is pointless.
    fn has_shut_down(&self) -> bool {
        false
    }

    /// Whether the server is reached through a simulated network. Its clients then batch their calls and send
    /// heartbeats, as they do over a socket.
    fn simulates_network(&self) -> bool {
        false
    }

    /// The server's clock, which its clients must use too.
    fn clock(&self) -> Clock;

    /// The runtime on which a client's background tasks must run. When a test moves the clock by hand, the
    /// server waits at each deadline until this runtime is idle, which makes the test repeatable.
    fn runtime(&self) -> tokio::runtime::Handle;
}

/// One connection. Commands run in the order of the calls. Dropping it closes the connection.
pub(crate) trait LocalConnection: Send + Sync {
    /// Sends a command. A command that is answered only by pushes, such as `SUBSCRIBE`, yields a null.
    fn call(&self, args: &[&[u8]]) -> CallReply;
}

/// Receives a connection's pushes, and the news that it has closed. The methods may be called from any
/// thread, and must neither block nor use the connection.
pub(crate) trait PushHandler: Send + Sync {
    fn push(&self, message: Vec<Frame>);

    fn closed(&self);
}

/// A command's reply. Most replies are ready at once, because the command runs on the caller's thread.
pub(crate) enum CallReply {
    Ready(Frame),
    /// The sender is dropped if the connection closes first.
    Pending(oneshot::Receiver<Frame>),
}
