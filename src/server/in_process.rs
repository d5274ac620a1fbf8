//! The public [`Connection`], through which a program sends raw commands to a server in its own process. It
//! wraps the internal connection of `local_connection.rs`, which the lock client also uses.

use std::sync::{Arc, mpsc};
use std::time::Duration;

use super::block_on;
use super::shared::Shared;
use crate::Frame;
use crate::local::{CallReply, LocalConnection, LocalServer, PushHandler};

/// A RESP3 connection to a [`Server`](super::Server) in this process. Dropping it closes it.
///
/// Errors arrive as error frames, as they would over a socket. A command on a closed connection also gets an
/// error frame.
pub struct Connection {
    /// The connection, or the error with which the server refused it.
    inner: std::io::Result<Arc<dyn LocalConnection>>,
    pushes: mpsc::Receiver<Vec<Frame>>,
}

/// Keeps pushes until the caller asks for them.
struct PushQueue(mpsc::Sender<Vec<Frame>>);

impl PushHandler for PushQueue {
    fn push(&self, message: Vec<Frame>) {
        // Sending fails only if the `Connection` has been dropped, and then nobody wants the push.
        let _ = self.0.send(message);
    }

    fn closed(&self) {}
}

fn error(text: impl std::fmt::Display) -> Frame {
    Frame::SimpleError { data: format!("ERR {text}").into(), attributes: None }
}

impl Connection {
    pub(super) fn open(shared: &Arc<Shared>) -> Connection {
        let (sender, pushes) = mpsc::channel();
        Connection { inner: shared.connect(Arc::new(PushQueue(sender))), pushes }
    }

    /// Runs a command and waits for its reply. A command that is answered only by pushes, such as
    /// `SUBSCRIBE`, gives a null.
    pub fn call(&self, command: impl IntoIterator<Item: AsRef<[u8]>>) -> Frame {
        self.send(command).wait()
    }

    /// Runs a command without waiting for its reply, which is useful for a blocking command.
    pub fn send(&self, command: impl IntoIterator<Item: AsRef<[u8]>>) -> PendingReply {
        let words: Vec<_> = command.into_iter().collect();
        let args: Vec<_> = words.iter().map(AsRef::as_ref).collect();
        PendingReply(match &self.inner {
            Ok(_) if args.is_empty() => CallReply::Ready(error("a command needs a name")),
            Ok(inner) => inner.call(&args),
            Err(refusal) => CallReply::Ready(error(refusal)),
        })
    }

    /// The next push, such as a pub/sub message, waiting at most `timeout` of real time.
    pub fn next_push(&self, timeout: Duration) -> Option<Vec<Frame>> {
        self.pushes.recv_timeout(timeout).ok()
    }
}

/// The reply to a command that has been sent.
pub struct PendingReply(CallReply);

impl PendingReply {
    /// Blocks the thread until the reply comes.
    pub fn wait(self) -> Frame {
        block_on(self.received())
    }

    /// Completes when the reply comes. Dropping the future does not withdraw the command.
    pub async fn received(self) -> Frame {
        match self.0 {
            CallReply::Ready(frame) => frame,
            CallReply::Pending(receiver) => {
                receiver.await.unwrap_or_else(|_| error("the connection is closed"))
            }
        }
    }
}
