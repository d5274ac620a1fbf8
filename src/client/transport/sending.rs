//! Sends a request to a [`Deployment`] and awaits the reply. If necessary this reconnects, follows redirects,
//! reloads scripts and resends, until the client's timeout.
//!
//! Dropping a request's future stops the resending, so on a healthy connection a cancelled request cannot
//! arrive after a request that is sent later.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use futures_util::future::BoxFuture;

use super::deployment::{Deployment, Retries};
use super::node::Node;
use super::pipe::{Received, SentCommand, connection_closed};
use super::reply::{Reply, error_code, is_transient};
use super::request::{Answer, Request, RequestWriter, Route, SentRequest};
use crate::client::base::{Backoff, Error};
use crate::clock::Moment;

/// How many times a request is resent without a pause.
const IMMEDIATE_RESENDS: u32 = 3;

/// The state that is carried from one attempt at a request to the next.
#[derive(Default)]
struct RetryState {
    /// The first attempt, if it was written before the retry loop began.
    already_sent: Option<SentRequest>,
    /// The node that a `MOVED` or `ASK` error has pointed to.
    redirect: Option<Arc<Node>>,
    /// Whether that error was `ASK`, so that `ASKING` must precede the command.
    asking: bool,
    /// Whether to send the script's text again, because the server replied `NOSCRIPT`.
    resend_script: bool,
    /// Whether the server may have executed an earlier attempt. The answer reports this as `resent`.
    may_have_run: bool,
}

impl Deployment {
    /// Writes a request at once, without waiting for the reply. Returns `None` if a connection must first be
    /// opened, or if the request takes a lock and the server was last seen to evict keys. This function needs
    /// no async runtime, so destructors may call it.
    pub fn start(&self, request: &impl Request) -> Option<SentRequest> {
        let route = self.route_if_open(request.key())?;
        if request.takes_lock() && self.forbidden_eviction_policy(&route).is_some() {
            return None;
        }
        let sent = request.write(RequestWriter {
            connection: &route.connection,
            asking: false,
            resend_script: false,
        });
        Some(SentRequest { route, sent })
    }

    /// Sends a request and returns its answer, resending it if necessary.
    pub async fn request(&self, request: &impl Request) -> Result<Answer, Error> {
        self.finish(request, self.start(request)).await
    }

    /// Completes a request. `started` is what [`start`](Self::start) returned for it.
    pub async fn finish(
        &self,
        request: &impl Request,
        started: Option<SentRequest>,
    ) -> Result<Answer, Error> {
        match started {
            // The fast path: the reply is already here, as it usually is from a server in this process.
            Some(SentRequest { route, sent: SentCommand::Ready(Ok(reply)) })
                if !matches!(reply, Reply::Error(_)) && !self.may_have_replicas(&route) =>
            {
                Ok(Answer { reply, connection: route.connection, resent: false })
            }
            already_sent => {
                Box::pin(self.retry(request, RetryState { already_sent, ..Default::default() })).await
            }
        }
    }

    /// Repeats the request until it succeeds, fails with a permanent error, or reaches the deadline or the
    /// limit that [`Retries`] sets.
    async fn retry(&self, request: &impl Request, mut state: RetryState) -> Result<Answer, Error> {
        let (context, deadline) = (self.context(), self.new_deadline());
        let (mut backoff, mut resends) = (Backoff::for_reconnecting(), 0);
        loop {
            let error = match self.attempt(request, &mut state, deadline).await {
                Err(error @ Error::Unavailable { .. }) => error,
                outcome => return outcome,
            };
            tracing::debug!(%error, "request failed");
            resends += 1;
            if resends > IMMEDIATE_RESENDS && self.retries == Retries::UntilTimeout {
                backoff.pause(context, deadline).await;
            }
            if let Some(cluster) = self.cluster.get() {
                // If no node can give the slot map, the next attempt uses the old map.
                let _ = Box::pin(cluster.refresh()).await;
            }
            if context.clock.now() >= deadline
                || (resends > IMMEDIATE_RESENDS && self.retries == Retries::Few)
            {
                return Err(error);
            }
        }
    }

    /// Tries the request once. After an [`Error::Unavailable`], another attempt may succeed.
    async fn attempt(
        &self,
        request: &impl Request,
        state: &mut RetryState,
        deadline: Moment,
    ) -> Result<Answer, Error> {
        let SentRequest { route, sent } = match state.already_sent.take() {
            Some(started) => started,
            None => Box::pin(self.connect_and_write(request, state, deadline)).await?,
        };
        // This attempt has been written, so the server may execute it even if no reply arrives.
        let earlier_attempt_may_have_run = std::mem::replace(&mut state.may_have_run, true);
        // Some requests keep waiting past the client's timeout, for as long as a late reply is still useful.
        let reply_by = deadline.max(request.useful_until());
        match self.receive(&route, sent, reply_by).await? {
            Reply::Error(message) => {
                // The server refused this attempt, so the attempt has changed nothing.
                state.may_have_run = earlier_attempt_may_have_run;
                Err(self.handle_error_reply(request, &route, message, state))
            }
            reply => {
                if self.may_have_replicas(&route) && request.must_be_replicated(&reply) {
                    self.wait_for_replica_confirmation(&route, reply_by).await?;
                }
                Ok(Answer { reply, connection: route.connection, resent: earlier_attempt_may_have_run })
            }
        }
    }

    async fn connect_and_write(
        &self,
        request: &impl Request,
        state: &mut RetryState,
        deadline: Moment,
    ) -> Result<SentRequest, Error> {
        let node = state.redirect.take().unwrap_or_else(|| self.node_of(request.key()));
        let asking = std::mem::take(&mut state.asking);
        let route = self.route_to(node, deadline).await?;
        if request.takes_lock() {
            self.refuse_if_evicting(&route, deadline).await?;
        }
        let sent = request.write(RequestWriter {
            connection: &route.connection,
            asking,
            resend_script: state.resend_script,
        });
        Ok(SentRequest { route, sent })
    }

    /// Turns an error reply into a permanent error, or into [`Error::Unavailable`] if the request should be
    /// tried again. In that case `state` records what the next attempt must do differently.
    fn handle_error_reply(
        &self,
        request: &impl Request,
        route: &Route,
        mut message: String,
        state: &mut RetryState,
    ) -> Error {
        let connection = &route.connection;
        match error_code(&message) {
            "NOSCRIPT" => {
                // `loaded_scripts` has a bit for each script that has been sent. The server may have lost
                // all of them.
                connection.pipe.loaded_scripts.store(0, Relaxed);
                state.resend_script = true;
            }
            code @ ("MOVED" | "ASK") => {
                state.redirect = self.enter_cluster_mode().and_then(|cluster| cluster.target_of(&message));
                state.asking = code == "ASK" && state.redirect.is_some();
            }
            // The server has become a replica, so the next attempt must connect anew to find the primary. The
            // whole message is searched, because before Redis 7 a script's error starts with other text.
            _ if message.contains("READONLY") => connection.state.close(),
            code if is_transient(code) => {}
            code => {
                if code == "CROSSSLOT" {
                    self.has_seen_cross_slot_error.store(true, Relaxed);
                    message += "; on a cluster, a name with { needs a whole hash tag, as in job:{42}";
                }
                return Error::refused(connection.server(), request.key(), message);
            }
        }
        Error::unavailable(connection.server(), message)
    }

    /// Awaits a reply until `deadline`, or until the connection is found to be dead.
    pub(super) async fn receive(
        &self,
        route: &Route,
        sent: SentCommand,
        deadline: Moment,
    ) -> Result<Reply, Error> {
        let mut reply = match sent {
            SentCommand::Ready(received) => return route.connection.record_reply(received),
            SentCommand::Pending(reply) => reply,
        };
        match route.connection.with_timeout(self.context().options.reply_timeout(), &mut reply).await {
            Some(received) => route.connection.record_reply(received),
            None => Box::pin(self.receive_late(route, reply, deadline)).await,
        }
    }

    /// Keeps waiting for a reply that is overdue. Meanwhile this checks whether the connection is dead, and
    /// asks the cluster whether the server has been replaced.
    async fn receive_late(
        &self,
        Route { node, connection }: &Route,
        mut reply: BoxFuture<'static, Received>,
        deadline: Moment,
    ) -> Result<Reply, Error> {
        let context = self.context();
        for extra_waits in 0.. {
            let now = context.clock.now();
            node.replace_if_dead(connection);
            if let Some(cluster) = self.cluster.get().cloned() {
                context.runtime.spawn(async move { cluster.refresh().await });
            }
            if now >= deadline {
                break;
            } else if extra_waits == 1 {
                tracing::warn!(server = connection.server(), "the server does not answer; still waiting");
            }
            tokio::select! {
                biased;
                received = &mut reply => return connection.record_reply(received),
                () = connection.state.closed() => return connection.record_reply(Err(connection_closed())),
                () = context.clock.sleep_until(deadline.min(now + context.options.reply_timeout())) => {}
            }
        }
        Err(Error::no_reply(connection.server()))
    }
}
