//! The [`Request`] trait, which the client's higher layers implement, and the types for writing a request and
//! receiving its answer.

use std::sync::Arc;

use super::connection::{Capabilities, Connection};
use super::node::Node;
use super::pipe::SentCommand;
use super::reply::Reply;
use super::script::Script;
use crate::client::base::Error;
use crate::clock::Moment;
use crate::layout::Name;

/// An operation on one key. It must be safe to repeat, since the transport resends it.
pub(in crate::client) trait Request: Sync {
    /// The key that decides which node gets the request.
    fn key(&self) -> &[u8];

    /// Sends the request as a command or a script call, depending on what the server supports.
    fn write(&self, writer: RequestWriter) -> SentCommand;

    /// Whether the replicas must confirm the request's changes, given this reply. That is needed if the
    /// caller relies on the changes to survive a failover.
    fn must_be_replicated(&self, _reply: &Reply) -> bool {
        false
    }

    /// Whether the request takes a lock. Such a request is not sent to a server that evicts keys.
    fn takes_lock(&self) -> bool {
        false
    }

    /// The latest time at which a reply is still useful. If this is later than the client's timeout, the
    /// transport waits for a slow server until then. By default, only the timeout applies.
    fn useful_until(&self) -> Moment {
        Moment::default()
    }
}

/// A server, and the connection to it that a request uses.
#[derive(Clone)]
pub(in crate::client) struct Route {
    pub(super) node: Arc<Node>,
    pub connection: Arc<Connection>,
}

/// A request that has been written to a connection, and whose reply has not been read yet.
pub(in crate::client) struct SentRequest {
    pub(super) route: Route,
    pub(super) sent: SentCommand,
}

impl SentRequest {
    /// Whether the request has already succeeded, as most requests to a server in this process have.
    pub fn has_succeeded(&self) -> bool {
        matches!(&self.sent, SentCommand::Ready(Ok(reply)) if !matches!(reply, Reply::Error(_)))
    }
}

/// The successful result of a request: a reply other than an error, and how it arrived.
pub(in crate::client) struct Answer {
    pub reply: Reply,
    /// The connection that brought the reply.
    pub connection: Arc<Connection>,
    /// Whether the request was resent, so that an earlier copy may have run or may still run.
    pub resent: bool,
}

impl Answer {
    /// The error for a reply of a shape that the caller cannot read.
    pub fn unexpected(&self) -> Error {
        Error::unexpected(self.connection.server(), &self.reply)
    }
}

/// Writes one attempt at a request to its connection.
#[derive(Clone, Copy)]
pub(in crate::client) struct RequestWriter<'a> {
    pub(super) connection: &'a Arc<Connection>,
    /// The key's hash slot is migrating to this node, which serves the key only after the command `ASKING`.
    pub(super) asking: bool,
    /// The server no longer has the script in its cache, so the call must include the script's text.
    pub(super) resend_script: bool,
}

impl<'a> RequestWriter<'a> {
    pub fn capabilities(self) -> &'a Capabilities {
        &self.connection.capabilities
    }

    pub fn command(self, args: &[&[u8]]) -> SentCommand {
        if self.asking {
            let reply_count = 2;
            self.connection.pipe.write_pair(&[b"ASKING"], args, reply_count)
        } else {
            self.connection.send(args)
        }
    }

    /// Calls a script. On a busy connection, the call may be batched with other calls of the same script.
    pub fn script(self, script: &'static Script, keys: &[Name], args: &[&[u8]]) -> SentCommand {
        if !(self.asking || self.resend_script)
            && let Some(sent) = self.connection.batch(script, keys, args)
        {
            return sent;
        }
        // `single` is the form of the script that handles one call and not a batch.
        script.single.call(&self.connection.pipe, self.resend_script, keys, args.iter().copied(), |call| {
            self.command(call)
        })
    }
}
