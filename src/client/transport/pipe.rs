//! A [`Pipe`] writes commands to one server, either over a socket or directly to a server in this process.
//!
//! Writing is synchronous: by the time `write` returns, the command is queued ahead of any later command, and
//! only its reply is awaited. So a destructor, which cannot await, can still queue a release behind the
//! acquire that it undoes.

use std::sync::Arc;
use std::sync::atomic::AtomicU64;

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use redis::aio::MultiplexedConnection;
use tokio::task::AbortHandle;

use super::reply::Reply;
use crate::client::base::Cause;
use crate::local::{CallReply, LocalConnection};

/// A reply, or the reason why no reply will come.
pub(super) type Received = Result<Reply, Cause>;

/// The reply to a command that has been written, which may still be on its way.
pub(in crate::client) enum SentCommand {
    /// The outcome is known already, as it usually is from a server in this process.
    Ready(Received),
    /// The future yields the outcome. It must be awaited even if the reply is not needed, because the `redis`
    /// crate discards a queued command whose future has been dropped.
    Pending(BoxFuture<'static, Received>),
}

impl SentCommand {
    /// Waits for the outcome, with no timeout.
    pub(super) async fn received(self) -> Received {
        match self {
            SentCommand::Ready(received) => received,
            SentCommand::Pending(reply) => reply.await,
        }
    }
}

pub(super) struct Pipe {
    endpoint: Endpoint,
    /// One bit for each script whose text has been sent on this pipe.
    pub loaded_scripts: AtomicU64,
}

enum Endpoint {
    /// A connection to a server in this process.
    Local(Arc<dyn LocalConnection>),
    /// A socket, and the task that reads and writes it.
    Remote(MultiplexedConnection, AbortHandle),
}

impl Pipe {
    pub fn local(connection: Arc<dyn LocalConnection>) -> Pipe {
        Pipe { endpoint: Endpoint::Local(connection), loaded_scripts: 0.into() }
    }

    pub fn remote(socket: MultiplexedConnection, socket_task: AbortHandle) -> Pipe {
        Pipe { endpoint: Endpoint::Remote(socket, socket_task), loaded_scripts: 0.into() }
    }

    pub fn is_in_process(&self) -> bool {
        matches!(self.endpoint, Endpoint::Local(_))
    }

    pub fn write(&self, args: &[&[u8]]) -> SentCommand {
        match &self.endpoint {
            Endpoint::Local(connection) => match connection.call(args) {
                CallReply::Ready(frame) => SentCommand::Ready(Ok(frame.into())),
                CallReply::Pending(reply) => SentCommand::Pending(
                    reply.map(|frame| frame.map(Reply::from).map_err(|_| connection_closed())).boxed(),
                ),
            },
            Endpoint::Remote(socket, _) => {
                let (mut socket, command) = (socket.clone(), command(args));
                enqueue(async move { socket.send_packed_command(&command).await })
            }
        }
    }

    /// Writes two commands with nothing between them. `reply_count` is how many replies the two commands get
    /// in all, not counting pushes. Only the last reply is returned.
    pub fn write_pair(&self, first: &[&[u8]], second: &[&[u8]], reply_count: usize) -> SentCommand {
        let Endpoint::Remote(socket, _) = &self.endpoint else { unreachable!("only a cluster needs this") };
        let (mut socket, mut both) = (socket.clone(), redis::pipe());
        both.add_command(command(first)).add_command(command(second));
        enqueue(async move {
            let (replies_to_skip, replies_to_keep) = (reply_count - 1, 1);
            let mut replies = socket.send_packed_commands(&both, replies_to_skip, replies_to_keep).await?;
            Ok(replies.pop().unwrap_or_default())
        })
    }
}

impl Drop for Pipe {
    fn drop(&mut self) {
        // Without this, the socket's task would wait for ever for the replies of a dead server.
        if let Endpoint::Remote(_, socket_task) = &self.endpoint {
            socket_task.abort();
        }
    }
}

/// The cause to give when a connection ends before a reply.
pub(super) fn connection_closed() -> Cause {
    Cause::new("the connection closed")
}

fn command(args: &[&[u8]]) -> redis::Cmd {
    let mut command = redis::Cmd::with_capacity(args.len(), args.iter().map(|arg| arg.len()).sum());
    for arg in args {
        command.arg(arg);
    }
    command
}

/// Polls a command's future once. The first poll puts the command in the socket's queue, and never has to
/// wait, because that queue has room for far more commands than a process can have in flight.
fn enqueue(sending: impl Future<Output = redis::RedisResult<redis::Value>> + Send + 'static) -> SentCommand {
    let mut reply = sending.map(|reply| reply.map(Reply::from).map_err(Cause::new)).boxed();
    match tokio::task::unconstrained(&mut reply).now_or_never() {
        Some(received) => SentCommand::Ready(received),
        None => SentCommand::Pending(reply),
    }
}
