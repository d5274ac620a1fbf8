//! Combines the script calls of many tasks into one `EVAL`, called a *batch*.
//!
//! Calls of the same script with the same numbers of keys and arguments are collected in a [`Batcher`] until
//! every task that is ready has run. The connection flushes the batch before it sends anything else, so the
//! server gets the calls in the order in which they were made.
//!
//! Measured with 64 tasks that lock and unlock on Redis 8.8, this cuts the CPU time of one lock and unlock
//! by a third on the server (from 20.4 to 13.6 µs) and by a fifth in the client (from 8.2 to 6.6 µs).

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use futures_util::FutureExt;
use parking_lot::Mutex;
use tokio::runtime::Handle;
use tokio::sync::oneshot;

use super::pipe::{Pipe, Received, SentCommand, connection_closed};
use super::reply::{Reply, is_transient};
use super::script::Script;
use crate::layout::Name;

/// The most calls in a batch. Batches are small so that the server can run one batch while the client fills
/// the next.
const MAX_CALLS: usize = 32;

/// A call with more keys than this renews many locks at once, and gains nothing from batching.
const MAX_KEYS: usize = 4;

/// Collects one connection's script calls into batches, and sends them.
pub(super) struct Batcher {
    pipe: Arc<Pipe>,
    runtime: Handle,
    /// The batch that is being filled.
    batch: Mutex<Option<Batch>>,
    /// Set once the server has refused a whole batch, for example because an ACL forbids one of its keys.
    refused: Arc<AtomicBool>,
}

/// Calls that will run in one `EVAL`. `keys` and `args` hold the keys and arguments of all the calls, in
/// order.
struct Batch {
    script: &'static Script,
    keys_per_call: usize,
    args_per_call: usize,
    keys: Vec<Name>,
    args: Vec<Name>,
    /// Where each call's reply goes.
    callers: Vec<oneshot::Sender<Received>>,
}

impl Batch {
    /// Whether the call may join this batch. A lock, which is a call's first key, may be in a batch only
    /// once. Otherwise the lock could be released and acquired within one script, and other clients would
    /// never see it free.
    fn admits(&self, script: &Script, keys: &[Name], args: &[&[u8]]) -> bool {
        std::ptr::eq(self.script, script)
            && (self.keys_per_call, self.args_per_call) == (keys.len(), args.len())
            && self.callers.len() < MAX_CALLS
            && self.keys.iter().step_by(keys.len()).all(|key| *key != keys[0])
    }
}

impl Batcher {
    pub fn new(pipe: &Arc<Pipe>, runtime: &Handle) -> Arc<Batcher> {
        let (batch, refused) = Default::default();
        Arc::new(Batcher { pipe: pipe.clone(), runtime: runtime.clone(), batch, refused })
    }

    /// Adds a call to the batch, or returns `None` if the call should be sent by itself.
    pub fn add(
        self: &Arc<Self>,
        script: &'static Script,
        keys: &[Name],
        args: &[&[u8]],
    ) -> Option<SentCommand> {
        if keys.len() > MAX_KEYS || self.refused.load(Relaxed) {
            return None;
        }
        let mut current = self.batch.lock();
        if let Some(previous) = current.take_if(|batch| !batch.admits(script, keys, args)) {
            self.send(previous);
        }
        let batch = current.get_or_insert_with(|| {
            // The flush yields first, so that the other ready tasks can add their calls to the new batch.
            let batcher = self.clone();
            self.runtime.spawn(tokio::task::yield_now().map(move |()| batcher.flush()));
            let (keys_per_call, args_per_call) = (keys.len(), args.len());
            let [keys, args] =
                [keys_per_call, args_per_call].map(|count| Vec::with_capacity(count * MAX_CALLS));
            Batch { script, keys_per_call, args_per_call, keys, args, callers: Vec::new() }
        });
        batch.keys.extend(keys.iter().map(|key| Name::from_slice(key)));
        batch.args.extend(args.iter().map(|arg| Name::from_slice(arg)));
        let (caller, reply) = oneshot::channel();
        batch.callers.push(caller);
        Some(SentCommand::Pending(
            reply.map(|reply| reply.unwrap_or_else(|_| Err(connection_closed()))).boxed(),
        ))
    }

    /// Sends the batch that is being filled, if there is one.
    pub fn flush(&self) {
        let mut current = self.batch.lock();
        if let Some(batch) = current.take() {
            self.send(batch);
        }
    }

    /// Sends a batch. The caller must hold the mutex `self.batch`, so that no later command overtakes the
    /// batch.
    fn send(&self, Batch { script, keys, args, callers, .. }: Batch) {
        // The batched script takes the number of calls as its last argument.
        let mut digits = itoa::Buffer::new();
        let args = args.iter().map(|arg| &arg[..]).chain([digits.format(callers.len()).as_bytes()]);
        let resend_script = false;
        let sent =
            script.batched.call(&self.pipe, resend_script, &keys, args, |command| self.pipe.write(command));
        self.runtime.spawn(distribute_replies(sent, callers, self.refused.clone()));
    }
}

/// Gives each caller its part of a batch's reply. If the whole batch failed, all callers get the same error.
async fn distribute_replies(
    sent: SentCommand,
    callers: Vec<oneshot::Sender<Received>>,
    refused: Arc<AtomicBool>,
) {
    let shared_outcome = match sent.received().await {
        Ok(Reply::List(replies)) if replies.len() == callers.len() => {
            return callers.into_iter().zip(replies).for_each(|(caller, reply)| drop(caller.send(Ok(reply))));
        }
        Ok(Reply::Error(error)) if is_transient(&error) || error.starts_with("NOSCRIPT") => {
            Ok(Reply::Error(error))
        }
        Ok(reply) => {
            tracing::debug!(?reply, "the server refuses batches");
            refused.store(true, Relaxed);
            // `TRYAGAIN` makes each caller resend its call by itself, and so get its own outcome.
            Ok(Reply::Error("TRYAGAIN outside a batch".into()))
        }
        Err(cause) => Err(cause),
    };
    callers.into_iter().for_each(|caller| drop(caller.send(shared_outcome.clone())));
}
