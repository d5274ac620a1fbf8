//! Lets the script calls of many tasks share one run, which spares a busy server much of their cost.
//!
//! While a connection has few requests under way, each goes at once. Past that, calls of one shape
//! gather in an outbox until the tasks that are ready have had their turn. Anything else that is sent
//! empties the outbox first, so the order on the wire is still the order of the calls.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use futures_util::FutureExt;
use parking_lot::Mutex;
use tokio::sync::oneshot;

use super::connection::Received;
use super::{Connection, Reply, Script, Sent, is_transient};
use crate::layout::Name;

/// How many requests must be under way for a call to wait for others.
const BUSY: usize = 6;

/// Small enough that the server runs one batch while the client fills the next.
const MOST_CALLS: usize = 32;

/// A call with more keys is a renewal, which is a batch already.
const MOST_KEYS: usize = 4;

#[derive(Default)]
pub(super) struct Outbox {
    batch: Mutex<Option<Batch>>,
    /// The server would not take a batch, as happens when its keys lie on different shards.
    refused: AtomicBool,
}

struct Batch {
    script: &'static Script,
    /// How many keys and arguments each call has.
    shape: (usize, usize),
    keys: Vec<Name>,
    args: Vec<Name>,
    callers: Vec<oneshot::Sender<Received>>,
}

impl Batch {
    /// A lock comes up once at most, or those who watch it could miss a moment at which it was free.
    fn admits(&self, script: &Script, keys: &[Name], args: &[&[u8]]) -> bool {
        std::ptr::eq(self.script, script)
            && self.shape == (keys.len(), args.len())
            && self.callers.len() < MOST_CALLS
            && self.keys.iter().step_by(keys.len()).all(|key| *key != keys[0])
    }
}

impl Connection {
    /// Puts a call in the outbox, unless it is better sent by itself.
    pub(super) fn post(
        self: &Arc<Self>,
        script: &'static Script,
        keys: &[Name],
        args: &[&[u8]],
    ) -> Option<Sent> {
        // Each request under way holds a reference.
        let worthwhile = Arc::strong_count(self) > BUSY && keys.len() <= MOST_KEYS;
        if !worthwhile || !self.profile.batches || self.outbox.refused.load(Relaxed) {
            return None;
        }
        let mut open = self.outbox.batch.lock();
        if let Some(full) = open.take_if(|batch| !batch.admits(script, keys, args)) {
            self.dispatch(full);
        }
        let batch = open.get_or_insert_with(|| {
            let connection = self.clone();
            self.line.env.runtime.spawn(tokio::task::yield_now().map(move |()| connection.flush()));
            let (keys, args) = (keys.len(), args.len());
            let room = |width| Vec::with_capacity(width * MOST_CALLS);
            Batch { script, shape: (keys, args), keys: room(keys), args: room(args), callers: Vec::new() }
        });
        batch.keys.extend(keys.iter().map(|key| Name::from_slice(key)));
        batch.args.extend(args.iter().map(|arg| Name::from_slice(arg)));
        let (caller, reply) = oneshot::channel();
        batch.callers.push(caller);
        Some(Sent::Pending(
            reply.map(|reply| reply.unwrap_or_else(|_| Err("the client stopped".into()))).boxed(),
        ))
    }

    pub(super) fn flush(&self) {
        let mut open = self.outbox.batch.lock();
        if let Some(batch) = open.take() {
            self.dispatch(batch);
        }
    }

    /// Called with the outbox locked, so that nothing overtakes the batch.
    fn dispatch(&self, Batch { script, keys, args, callers, .. }: Batch) {
        let Some(connection) = self.line.connection() else { return };
        let mut count = itoa::Buffer::new();
        let args = args.iter().map(|arg| &arg[..]).chain([count.format(callers.len()).as_bytes()]);
        let sent = script.batched.call(self, false, &keys, args, |command| self.write(command));
        self.line.env.runtime.spawn(async move {
            let shared = match connection.await_reply(sent).await {
                Ok(Reply::List(replies)) if replies.len() == callers.len() => {
                    return callers
                        .into_iter()
                        .zip(replies)
                        .for_each(|(caller, reply)| drop(caller.send(Ok(reply))));
                }
                Ok(Reply::Error(error)) if is_transient(&error) || error.starts_with("NOSCRIPT") => {
                    Ok(Reply::Error(error))
                }
                Ok(reply) => {
                    tracing::debug!(server = connection.line.server, ?reply, "batches are refused");
                    connection.outbox.refused.store(true, Relaxed);
                    Ok(Reply::Error("TRYAGAIN outside a batch".into()))
                }
                Err(cause) => Err(cause),
            };
            callers.into_iter().for_each(|caller| drop(caller.send(shared.clone())));
        });
    }
}
