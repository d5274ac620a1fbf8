//! The durability barrier, where a connection's output waits for the disk.
//!
//! A client must not learn of a change that a crash could still undo. So each piece of output is tagged with
//! the journal's current position, and is held until that position is *persisted*: synced to disk, or only
//! written if the server syncs in the background.

use std::collections::VecDeque;
use std::io;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use super::{Journal, Position};

/// Holds one connection's output back, in order, until every change that the output may reveal is persisted.
/// On a server with no journal it holds nothing back.
pub(crate) struct Barrier<T> {
    journal: Option<Arc<Journal>>,
    /// The waiting output, oldest first, each with the position that must be persisted before it is sent.
    held: VecDeque<(Position, T)>,
    /// Completes when the oldest output in `held` may be sent.
    first_persisted: Option<Pin<Box<dyn Future<Output = io::Result<()>> + Send>>>,
}

impl<T> Barrier<T> {
    pub fn new(journal: Option<Arc<Journal>>) -> Barrier<T> {
        Barrier { journal, held: VecDeque::new(), first_persisted: None }
    }

    /// Whether there is a journal to wait for.
    #[inline]
    pub fn is_active(&self) -> bool {
        self.journal.is_some()
    }

    /// Queues output that the engine has just produced. The engine must already have committed its changes to
    /// the journal, so that the current position covers them.
    #[inline]
    pub fn hold(&mut self, output: T) {
        self.held.push_back((self.journal.as_ref().map_or(0, |journal| journal.position()), output));
    }

    /// Returns the oldest output once it may be sent, or `None` if no output is held. An error means that the
    /// journal has failed, and the caller must close the connection.
    #[inline]
    pub fn poll_release(&mut self, cx: &mut Context) -> Poll<io::Result<Option<T>>> {
        if let (Some(journal), Some(&(position, _))) = (&self.journal, self.held.front()) {
            let persisted =
                self.first_persisted.get_or_insert_with(|| Box::pin(journal.wait_until_persisted(position)));
            let outcome = ready!(persisted.as_mut().poll(cx));
            self.first_persisted = None;
            outcome?;
        }
        Poll::Ready(Ok(self.held.pop_front().map(|(_, output)| output)))
    }
}
