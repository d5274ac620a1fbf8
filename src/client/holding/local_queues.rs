//! Queues for the tasks of one client that wait for the same lock, used when the server does not queue their
//! requests.
//!
//! Only the first task in a queue sends requests. After a refusal it sleeps until a release is published, the
//! holder's lease ends or a second has passed, so a lost message costs a second at most. If the task cannot
//! subscribe to the lock's channel, it polls with a growing pause.

use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use dashmap::DashMap;
use tokio::sync::{Mutex, OwnedMutexGuard, watch};

use super::acquisition::Acquisition;
use crate::client::backend::Backend;
use crate::client::base::{Backoff, Context};
use crate::client::transport::Subscription;
use crate::clock::Moment;
use crate::layout::Name;

/// How often a subscribed task retries even if no release has been published, and how often a failed
/// subscription is tried again.
const RECHECK_INTERVAL: Duration = Duration::from_secs(1);
const SHORTEST_POLL: Duration = Duration::from_millis(1);
const LONGEST_POLL: Duration = Duration::from_millis(128);

/// The task that holds this mutex is first in its queue, and the others wait for the mutex in order. The
/// mutex contains the subscription to the lock's channel, so the next task inherits the subscription.
type HeadMutex = Arc<Mutex<Option<Subscription>>>;

#[derive(Default)]
pub(super) struct LocalQueues {
    /// The key is the lock's channel, or the lock's name if it has no channel.
    queues: DashMap<Name, Queue>,
    /// How many tasks wait in all the queues. While it is zero, an acquire need not look for its queue.
    waiters: AtomicUsize,
}

#[derive(Default)]
struct Queue {
    waiters: usize,
    /// Wakes the queue's tasks when a release is published or a connection closes.
    wake: watch::Sender<()>,
    /// Readers and writers wait on separate mutexes, because a lock that refuses a writer may still admit
    /// readers. `shared_head` is for the readers, and `exclusive_head` is for the writers.
    shared_head: HeadMutex,
    exclusive_head: HeadMutex,
}

impl LocalQueues {
    pub fn wake(&self, channel: &[u8]) {
        if let Some(queue) = self.queues.get(channel) {
            queue.wake.send_replace(());
        }
    }

    pub fn wake_all(&self) {
        self.queues.iter().for_each(|queue| queue.wake.send_replace(()));
    }

    /// Whether other tasks already wait for the same lock.
    pub fn has_waiters_for(&self, acquisition: &Acquisition) -> bool {
        self.waiters.load(Relaxed) > 0 && self.queues.contains_key(&queue_name(acquisition))
    }
}

/// The queue's key in [`LocalQueues`], which is also the channel that the queue's first task subscribes to.
fn queue_name(Acquisition { lock, owner, .. }: &Acquisition) -> Name {
    let mut name = lock.channel().unwrap_or_else(|| lock.key().into());
    // Each waiter for a fair lock has its own channel and its own place in the server's list, so it gets a
    // local queue to itself.
    if lock.kind.has_fair_queue {
        name.push(b':');
        name.extend_from_slice(owner);
    }
    name
}

/// One task's entry in a queue. Dropping the entry leaves the queue.
pub(super) struct QueuedTask<'a> {
    queues: &'a LocalQueues,
    backend: &'a Backend,
    context: &'a Context,
    name: Name,
    /// The receiving end of the queue's `wake`.
    woken: watch::Receiver<()>,
    /// The guard of the queue's [`HeadMutex`], once this task is first.
    head: Option<OwnedMutexGuard<Option<Subscription>>>,
    /// The earliest time for the next attempt to subscribe, or `NEVER` if the lock has no channel.
    subscribe_at: Moment,
    /// The pauses between polls, while there is no subscription.
    backoff: Backoff,
}

impl<'a> QueuedTask<'a> {
    /// Joins the queue, and returns once this task is first or the time `until` has come.
    pub async fn join(
        queues: &'a LocalQueues,
        backend: &'a Backend,
        context: &'a Context,
        acquisition: &Acquisition,
        until: Moment,
    ) -> Box<QueuedTask<'a>> {
        let (kind, name) = (acquisition.lock.kind, queue_name(acquisition));
        queues.waiters.fetch_add(1, Relaxed);
        let (woken, head) = {
            let mut queue = queues.queues.entry(name.clone()).or_default();
            queue.waiters += 1;
            let head = if kind.is_exclusive { &queue.exclusive_head } else { &queue.shared_head };
            (queue.wake.subscribe(), head.clone())
        };
        let at_once = Moment::default();
        let subscribe_at = if kind.channel.is_some() { at_once } else { Moment::NEVER };
        let backoff = Backoff::new(SHORTEST_POLL, LONGEST_POLL);
        let mut task =
            Box::new(QueuedTask { queues, backend, context, name, woken, head: None, subscribe_at, backoff });
        task.head = context.with_deadline(until, head.lock_owned()).await;
        task.subscribe(until).await;
        // The caller is about to send a request, so releases that were published until now need no retry.
        task.woken.mark_unchanged();
        task
    }

    fn is_subscribed(&self) -> bool {
        self.head.as_deref().and_then(Option::as_ref).is_some_and(Subscription::is_open)
    }

    /// Subscribes to the lock's channel if this task is first and has no working subscription. Returns
    /// whether it made a new subscription.
    async fn subscribe(&mut self, until: Moment) -> bool {
        let is_needed = !self.is_subscribed() && self.context.clock.now() >= self.subscribe_at;
        let Some(subscription) = self.head.as_deref_mut().filter(|_| is_needed) else { return false };
        *subscription = match self.context.with_deadline(until, self.backend.subscribe(&self.name)).await {
            Some(Ok(subscription)) => subscription,
            Some(Err(error)) => {
                tracing::debug!(%error, "cannot subscribe; polling instead");
                None
            }
            None => None,
        };
        if subscription.is_none() {
            self.subscribe_at = self.context.clock.now() + RECHECK_INTERVAL;
        }
        subscription.is_some()
    }

    /// Waits until a retry may succeed, but not past `until`. The refused request was sent at `sent_at`, and
    /// `retry_after` is the server's estimate of how long the lock will stay unavailable.
    pub async fn wait_before_retry(&mut self, sent_at: Moment, retry_after: Option<Duration>, until: Moment) {
        if self.subscribe(until).await {
            // A release may have been published before the subscription began.
            return;
        }
        let next_poll = if self.is_subscribed() {
            sent_at + RECHECK_INTERVAL
        } else {
            self.backoff.end_of_next_pause(self.context)
        };
        let may_be_free_at = retry_after.map_or(Moment::NEVER, |span| sent_at + span.max(SHORTEST_POLL));
        self.context.with_deadline(until.min(next_poll).min(may_be_free_at), self.woken.changed()).await;
    }
}

impl Drop for QueuedTask<'_> {
    fn drop(&mut self) {
        self.queues.waiters.fetch_sub(1, Relaxed);
        self.queues.queues.remove_if_mut(&self.name, |_, queue| {
            queue.waiters -= 1;
            queue.waiters == 0
        });
    }
}
