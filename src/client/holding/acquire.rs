//! Acquires one lock of any kind, waiting for it if necessary.
//!
//! The wait is a state machine whose states are the variants of [`Stage`]. The reply to each request decides
//! what comes next: waiting in a leasehold server's queue, waiting in this client's own queue until a release
//! is published, another *round* of Redlock (one attempt to get a majority of its servers), or pausing
//! through an outage. Once the wait's time is up, one final request goes out with a wait of zero, so that a
//! refusal leaves no queue entry on the server.
//!
//! An *owner* is the id under which the lock is requested. The wait switches to a new owner whenever a late
//! reply to an earlier request could be mistaken for a valid grant.

use std::sync::Arc;
use std::time::Duration;

use super::acquisition::{HoldStart, OwnerEvent};
use super::local_queues::QueuedTask;
use super::release::ReleaseOnDrop;
use super::schedule::Disconnections;
use super::state::{ClientLock, ClientState};
use crate::client::base::{Backoff, Error, Loss, Wait, minus_clock_drift};
use crate::client::kinds::{Acquire, AcquireOutcome, Grant, HEARTBEAT_PERIOD};
use crate::client::transport::ConnectionState;
use crate::clock::Moment;

/// How long after the end of a wait the client still waits for the server to push its refusal.
const REFUSAL_GRACE: Duration = Duration::from_millis(100);

/// The acquire fails after this many grants have expired before they could be used, because the lease is
/// evidently too short.
const MAX_EXPIRED_GRANTS: u32 = 3;

/// What a wait does next.
enum Stage {
    /// The next step is to send an acquire request.
    SendRequest,
    /// The request is in a leasehold server's queue, and its outcome will be pushed on this connection.
    Queued(Arc<ConnectionState>),
    /// Someone else has the lock, which may be free after this long.
    Refused { retry_after: Option<Duration> },
    /// A round of Redlock has failed. The error is present if too few of its servers answered.
    NoMajority(Option<Error>),
    /// The request has failed.
    Failed(Error),
    /// The lock is granted, with a lease that began no earlier than `since`. `token` is the fencing token,
    /// or 0 if the lock has no fencing tokens.
    Granted { token: u64, since: Moment },
    /// The lock is granted, but the client does not know when the lease began.
    GrantedAtUnknownTime,
    /// A grant expired, or was revoked, before it could be used.
    GrantExpired,
}

/// The state of one call to [`acquire_one`].
struct Waiter<'a> {
    lock: &'a ClientLock,
    client: &'a ClientState,
    /// When the wait ends.
    until: Moment,
    /// The acquisition under the current owner. It is released if the wait fails or is cancelled.
    pending_hold: ReleaseOnDrop,
    /// When the latest request was sent.
    sent_at: Moment,
    /// How many of the client's connections had closed when the latest request was sent.
    disconnections: Disconnections,
    /// Whether the latest request repeated an earlier one under the same owner, which the server may already
    /// have queued or granted.
    is_repeat: bool,
    /// Whether a delayed copy of some request may still reach the server and be granted.
    has_unanswered_requests: bool,
    /// This task's entry in the client's own queue for the lock, once it has joined that queue.
    queue_entry: Option<Box<QueuedTask<'a>>>,
    /// The pauses between requests during an outage. It is `None` while the server answers.
    outage_backoff: Option<Backoff>,
    /// How many times the wait has reached [`Stage::GrantExpired`].
    expired_grants: u32,
}

/// Waits up to `wait` for the lock. Cancel safe.
///
/// `start` says whether the caller's hold is timed from the grant, or from when a multi-lock has all its
/// members.
pub(in crate::client) async fn acquire_one(
    lock: &ClientLock,
    wait: Wait,
    start: HoldStart,
) -> Result<ReleaseOnDrop, Error> {
    let mut waiter = Waiter::new(lock, wait);
    // If other tasks of this client already wait for the lock, this task goes behind them.
    if waiter.sent_at < waiter.until
        && lock.client.router.queues.has_waiters_for(&waiter.pending_hold.acquisition)
    {
        Box::pin(waiter.join_local_queue()).await;
        waiter.sent_at = waiter.now();
    }
    // The futures of the rarer stages are boxed, which keeps the future of an uncontended acquire small.
    let mut stage = waiter.send_request().await;
    loop {
        stage = match stage {
            Stage::SendRequest => {
                waiter.sent_at = waiter.now();
                waiter.send_request().await
            }
            Stage::Queued(connection) => Box::pin(waiter.wait_in_server_queue(&connection)).await?,
            Stage::Refused { retry_after } => Box::pin(waiter.wait_for_release(retry_after)).await?,
            Stage::NoMajority(error) => Box::pin(waiter.undo_round(error)).await,
            Stage::Failed(error) => Box::pin(waiter.wait_for_server(error)).await?,
            Stage::GrantedAtUnknownTime => Box::pin(waiter.renew_grant()).await,
            Stage::GrantExpired => waiter.restart_with_new_owner()?,
            Stage::Granted { token, since }
                if waiter.pending_hold.acquisition.record_grant(since, token, start) =>
            {
                // The client rechecks its held locks whenever a connection closes. If one closed during this
                // request, that check may have missed this lock.
                lock.client.router.schedule.recheck_locks_if_disconnected_since(waiter.disconnections);
                return Ok(waiter.pending_hold);
            }
            // `record_grant` returned false, because the server has already reported the lock as lost.
            Stage::Granted { .. } => Stage::GrantExpired,
        };
    }
}

impl<'a> Waiter<'a> {
    fn new(lock: &'a ClientLock, wait: Wait) -> Waiter<'a> {
        let (client, sent_at) = (&*lock.client, lock.client.context.clock.now());
        Waiter {
            lock,
            client,
            until: sent_at + wait.0,
            pending_hold: ReleaseOnDrop::new(lock),
            sent_at,
            disconnections: client.router.schedule.disconnections(),
            is_repeat: false,
            has_unanswered_requests: false,
            queue_entry: None,
            outage_backoff: None,
            expired_grants: 0,
        }
    }

    fn now(&self) -> Moment {
        self.client.context.clock.now()
    }

    /// Sends an acquire request that the server may keep queued for `wait`. `notify` asks a leasehold server
    /// to push the outcome of a queued request, instead of blocking the connection.
    async fn acquire_on_server(&self, wait: Duration) -> Result<AcquireOutcome, Error> {
        let (lock, owner) = (&*self.lock.settings, &self.pending_hold.acquisition.owner[..]);
        let resend_window = self.client.context.options.resend_window();
        self.client
            .backend
            .acquire(Acquire { lock, owner, wait, until: self.until, notify: true, resend_window })
            .await
    }

    async fn send_request(&mut self) -> Stage {
        self.is_repeat = self.pending_hold.may_be_on_server();
        self.disconnections = self.client.router.schedule.disconnections();
        self.pending_hold.mark_maybe_on_server();
        let stage = match self.acquire_on_server(self.until - self.sent_at).await {
            Err(error) => return Stage::Failed(error),
            Ok(AcquireOutcome::NoMajority(error @ Some(_))) => return Stage::NoMajority(error),
            Ok(AcquireOutcome::NoMajority(None)) => Stage::NoMajority(None),
            Ok(AcquireOutcome::Granted { token }) => self.stage_after_grant(token),
            Ok(AcquireOutcome::Queued(connection)) => Stage::Queued(connection),
            Ok(AcquireOutcome::Refused { retry_after, resent }) => {
                self.has_unanswered_requests |= resent;
                Stage::Refused { retry_after }
            }
        };
        if self.outage_backoff.take().is_some() {
            tracing::info!(lock = self.lock.settings.name, "the server is back");
        }
        stage
    }

    /// Handles a grant that answers the latest request. Its lease is counted from when that request was sent.
    /// If the lease would then already be due for renewal, the next stage renews it first.
    fn stage_after_grant(&self, token: u64) -> Stage {
        let lock = &self.lock.settings;
        // Latches and plain semaphores have no lease, so their grants never need renewal.
        let has_lease = lock.kind.grant == Grant::Lease;
        let is_fresh = !has_lease || self.now() - self.sent_at <= lock.renewal_period();
        if is_fresh { Stage::Granted { token, since: self.sent_at } } else { Stage::GrantedAtUnknownTime }
    }

    /// Waits for the server to push the outcome of the queued request. If no push comes in time, the request
    /// is sent again, which shows the server that this waiter is alive.
    async fn wait_in_server_queue(&mut self, connection: &ConnectionState) -> Result<Stage, Error> {
        let repeat_at = (self.sent_at + HEARTBEAT_PERIOD).min(self.until.max(self.sent_at) + REFUSAL_GRACE);
        let event = self
            .client
            .context
            .with_deadline(repeat_at, self.pending_hold.acquisition.next_event(connection))
            .await;
        match event.flatten() {
            // If the request was a repeat, the push may answer an earlier request, so the start of the lease
            // is unknown.
            Some(OwnerEvent::Granted { token }) if !self.is_repeat => Ok(self.stage_after_grant(token)),
            // `Offered` is a grant that the server takes back unless the owner renews it soon.
            Some(OwnerEvent::Granted { .. } | OwnerEvent::Offered) => Ok(Stage::GrantedAtUnknownTime),
            Some(OwnerEvent::Refused) if self.now() >= self.until => {
                // The server may have refused an earlier request just before the repeat arrived. The repeat
                // would then still be queued, and needs a release to withdraw it.
                if !self.is_repeat {
                    self.pending_hold.mark_nothing_on_server();
                }
                Err(self.lock.settings.busy_error())
            }
            _ => {
                self.pending_hold.acquisition.clear_event();
                Ok(Stage::SendRequest)
            }
        }
    }

    /// After a refusal, waits in the client's own queue until a retry may succeed, or fails if the wait is
    /// over.
    async fn wait_for_release(&mut self, retry_after: Option<Duration>) -> Result<Stage, Error> {
        let was_final_request = self.sent_at >= self.until;
        // A fair lock keeps a refused owner queued on the server, unless the request had a wait of zero.
        let stays_in_fair_queue = self.lock.settings.kind.has_fair_queue && !was_final_request;
        if !stays_in_fair_queue && !self.has_unanswered_requests {
            self.pending_hold.mark_nothing_on_server();
        }
        match &mut self.queue_entry {
            _ if was_final_request => return Err(self.lock.settings.busy_error()),
            Some(entry) => entry.wait_before_retry(self.sent_at, retry_after, self.until).await,
            None => self.join_local_queue().await,
        }
        Ok(Stage::SendRequest)
    }

    /// Joins the client's own queue for the lock, and returns once this task is first or the wait is over.
    async fn join_local_queue(&mut self) {
        let ClientState { router, backend, context, .. } = self.client;
        self.queue_entry = Some(
            QueuedTask::join(&router.queues, backend, context, &self.pending_hold.acquisition, self.until)
                .await,
        );
    }

    /// Sends a release after a failed round of Redlock, because a minority of the servers may have granted
    /// the lock or may still grant it.
    async fn undo_round(&mut self, error: Option<Error>) -> Stage {
        // With a new owner, no late answer to this round can count in the next.
        let failed_round = self.replace_owner();
        match error {
            // Dropping `failed_round` sends the release in the background, so that unreachable servers cause
            // no delay.
            Some(error) => Stage::Failed(error),
            None => {
                // The release reports the lock as lost, which is expected because it was never held.
                let _ = failed_round.release().await;
                Stage::Refused { retry_after: None }
            }
        }
    }

    /// Handles a failed request. It pauses before a retry if the error is temporary and the wait has time
    /// left, and otherwise returns the error.
    async fn wait_for_server(&mut self, error: Error) -> Result<Stage, Error> {
        match error {
            Error::Unavailable { .. } => self.has_unanswered_requests = true,
            // The primary granted the lock, but too few replicas confirmed it, so a failover could undo the
            // grant.
            Error::Unconfirmed { .. } => {
                // If this release fails, the lock is freed when its lease ends.
                let _ = self.replace_owner().release().await;
            }
            Error::WrongType { .. } => {
                self.pending_hold.mark_nothing_on_server();
                return Err(error);
            }
            _ => return Err(error),
        }
        if self.now() >= self.until || self.client.backend.has_shut_down() {
            return Err(error);
        }
        let backoff = self.outage_backoff.get_or_insert_with(|| {
            tracing::warn!(lock = self.lock.settings.name, %error, "waiting through an outage");
            Backoff::for_reconnecting()
        });
        backoff.pause(&self.client.context, self.until).await;
        self.pending_hold.acquisition.clear_event();
        Ok(Stage::SendRequest)
    }

    /// Renews a grant, so that its lease can be counted from a known moment. A *term* is the length of a
    /// lease.
    async fn renew_grant(&mut self) -> Stage {
        let (lock, since) = (&self.lock.settings, self.now());
        // The result is the fencing token (0 if the lock is not fenced), or `None` if the grant has gone.
        let token = if lock.fenced {
            // The owner may have been granted the lock a second time, with a newer token. Acquiring again
            // renews the lease and returns the current token.
            self.acquire_on_server(Duration::ZERO).await.map(|outcome| match outcome {
                AcquireOutcome::Granted { token } => Some(token),
                _ => None,
            })
        } else {
            self.client
                .renew(&self.pending_hold.acquisition, lock.initial_term())
                .await
                .map(|held| held.then_some(0))
        };
        // The reply is usable only if it came before the new lease ended. `max_trusted_term` limits how much
        // of a read lock's lease the client relies on, since a Redisson client can shorten that lease.
        match token {
            Ok(Some(token))
                if self.now() - since < minus_clock_drift(lock.initial_term().min(lock.max_trusted_term)) =>
            {
                Stage::Granted { token, since }
            }
            Ok(_) => Stage::GrantExpired,
            Err(error) => Stage::Failed(error),
        }
    }

    /// Starts again under a new owner, after a grant that could not be used.
    fn restart_with_new_owner(&mut self) -> Result<Stage, Error> {
        self.expired_grants += 1;
        if self.expired_grants == MAX_EXPIRED_GRANTS {
            return Err(self.lock.settings.lost_error(Loss::Expired));
        }
        drop(self.replace_owner());
        Ok(Stage::SendRequest)
    }

    /// Makes later requests use a new owner. Returns the old owner's pending hold, which releases the lock
    /// when dropped.
    fn replace_owner(&mut self) -> ReleaseOnDrop {
        // A fair lock's channel is named after the owner, so the new owner must subscribe to its own.
        if self.lock.settings.kind.has_fair_queue {
            self.queue_entry = None;
        }
        std::mem::replace(&mut self.pending_hold, ReleaseOnDrop::new(self.lock))
    }
}
