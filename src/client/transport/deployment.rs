//! Sends requests to a *deployment*, which is one keyspace: a single server, a Sentinel service or a Cluster.
//!
//! A [`Deployment`] reconnects, follows redirects, reloads scripts and resends until the client's timeout.
//! Dropping a request's future stops the resending, so on a healthy connection a cancelled request cannot
//! arrive after a request that is sent later.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, OnceLock};

use futures_util::future::{BoxFuture, try_join_all};

use super::cluster::Cluster;
use super::connection::Subscription;
use super::handshake::Connector;
use super::node::{Location, Node, Purpose};
use super::pipe::{Received, SentCommand, connection_closed};
use super::reply::{Reply, error_code, is_transient};
use super::request::{Answer, Request, RequestWriter, Route, SentRequest};
use crate::client::base::{Backoff, Context, Error};
use crate::clock::Moment;

/// How many times a request is resent without a pause.
const IMMEDIATE_RESENDS: u32 = 3;

/// For how long a failed request is resent.
#[derive(Clone, Copy, PartialEq)]
pub(in crate::client) enum Retries {
    /// Until the client's timeout, with growing pauses.
    UntilTimeout,
    /// Only a few times, with no pause. A server in this process has no network to wait for and may have a
    /// frozen clock, and a Redlock node is only one of several.
    Few,
}

/// The servers of one keyspace, and the means to send them requests.
pub(in crate::client) struct Deployment {
    pub(super) connector: Arc<Connector>,
    /// The server that the URL names.
    seed: Arc<Node>,
    /// Set once that server turns out to be a node of a cluster.
    pub(super) cluster: OnceLock<Arc<Cluster>>,
    retries: Retries,
    /// Set once the server has refused keys of several slots in one command.
    has_seen_cross_slot_error: AtomicBool,
}

/// What the earlier attempts at a request require of the next attempt.
#[derive(Default)]
struct RetryState {
    /// The first attempt, if it was written before the retry loop began.
    already_sent: Option<SentRequest>,
    /// The node that a `MOVED` or `ASK` error has pointed to.
    redirect: Option<Arc<Node>>,
    /// Whether that error was `ASK`, so that `ASKING` must precede the command.
    asking: bool,
    /// Whether to send the script's text again.
    resend_script: bool,
    /// Whether an earlier attempt may have run.
    resent: bool,
}

impl Deployment {
    pub fn new(connector: &Arc<Connector>, location: Location, retries: Retries) -> Arc<Deployment> {
        let (seed, (cluster, has_seen_cross_slot_error)) =
            (Node::new(connector, location), Default::default());
        Arc::new(Deployment {
            connector: connector.clone(),
            seed,
            cluster,
            retries,
            has_seen_cross_slot_error,
        })
    }

    pub fn context(&self) -> &Context {
        &self.connector.context
    }

    /// Tries once to connect, and returns the server's id.
    pub async fn connect(&self) -> Result<String, Error> {
        let connection = self.seed.connect(Purpose::Locks).await?;
        if let Some(cluster) =
            connection.capabilities.is_cluster_node.then(|| self.enter_cluster_mode()).flatten()
        {
            cluster.refresh().await?;
        }
        Ok(connection.capabilities.server_id.clone())
    }

    pub fn address(&self) -> String {
        self.seed.address()
    }

    /// Whether this is a server in this process that has been dropped, and so will never be back.
    pub fn has_shut_down(&self) -> bool {
        matches!(&self.seed.location, Location::Local(local, _) if local.has_shut_down())
    }

    /// The server and database in which `key` lies, for telling whether two clients mean the same lock.
    pub async fn keyspace_of(&self, key: &[u8]) -> (String, i64) {
        let database = match &self.seed.location {
            Location::Local(_, name) => return (name.clone(), 0),
            Location::Address(address) => address.database(),
            Location::Sentinels(sentinels) => sentinels.primary.database(),
        };
        let context = self.context();
        let node = self.node_of(key);
        let connection =
            context.with_timeout(context.options.peer_timeout(), node.connect(Purpose::Locks)).await;
        let server_id = connection.and_then(Result::ok).map(|it| it.capabilities.server_id.clone());
        (server_id.unwrap_or_else(|| self.address()), database)
    }

    /// Whether locks with different names may be on different servers, and so cannot share a command.
    pub fn is_sharded(&self) -> bool {
        // A server without RESP3 may be a proxy, which could send a whole command to the shard of its first
        // key.
        let is_proxied =
            || self.seed.latest_connection(Purpose::Locks).is_some_and(|it| !it.capabilities.speaks_resp3);
        self.cluster.get().is_some() || self.has_seen_cross_slot_error.load(Relaxed) || is_proxied()
    }

    /// Treats the server as a cluster's node from now on. Only a server at a plain address can be one.
    fn enter_cluster_mode(&self) -> Option<&Arc<Cluster>> {
        let Location::Address(address) = &self.seed.location else { return None };
        Some(self.cluster.get_or_init(|| Cluster::new(&self.connector, &self.seed, address)))
    }

    /// The node that serves `key`, as far as the client knows.
    fn node_of(&self, key: &[u8]) -> Arc<Node> {
        self.cluster.get().and_then(|cluster| cluster.primary_of(key)).unwrap_or_else(|| self.seed.clone())
    }

    /// The route for `key`, if its connection is open.
    pub fn route_if_open(&self, key: &[u8]) -> Option<Route> {
        let node = self.node_of(key);
        Some(Route { connection: node.connection_if_open(Purpose::Locks)?, node })
    }

    /// Returns the route to `node`, after connecting to it if necessary.
    async fn route_to(&self, node: Arc<Node>, deadline: Moment) -> Result<Route, Error> {
        match self
            .context()
            .with_deadline(self.context().connect_deadline(deadline), node.connect(Purpose::Locks))
            .await
        {
            Some(connection) => Ok(Route { connection: connection?, node }),
            None => Err(Error::no_reply(&node.address())),
        }
    }

    /// The time at which a request that begins now times out.
    fn new_deadline(&self) -> Moment {
        self.context().clock.now() + self.context().options.timeout
    }

    /// A route to each server that has some of the keys.
    pub async fn primaries(&self) -> Result<Vec<Route>, Error> {
        let mut nodes = vec![self.seed.clone()];
        if let Some(cluster) = self.cluster.get() {
            cluster.refresh().await?;
            nodes = cluster.primaries();
        }
        try_join_all(nodes.into_iter().map(|node| self.route_to(node, self.new_deadline()))).await
    }

    /// Runs one command on one server, and does not resend it.
    pub async fn call(&self, route: &Route, args: &[&[u8]]) -> Result<Reply, Error> {
        self.receive(route, route.connection.send(args), self.new_deadline()).await
    }

    /// Subscribes to a channel, or gives `None` if the server cannot push messages.
    pub async fn subscribe(&self, channel: &[u8]) -> Result<Option<Subscription>, Error> {
        let node = self.node_of(channel);
        if node
            .latest_connection(Purpose::Locks)
            .is_some_and(|connection| !connection.capabilities.speaks_resp3)
        {
            return Ok(None);
        }
        let connection = node.connect(Purpose::Subscriptions).await?;
        if connection.capabilities.speaks_resp3 {
            connection.subscribe(channel).await.map(Some)
        } else {
            Ok(None)
        }
    }

    /// Pings the server of `key` in the background, so that a dead connection is detected and replaced. This
    /// is for a caller that stopped waiting for a reply before it could tell a dead connection from a slow
    /// server.
    pub fn probe_connection(self: &Arc<Self>, key: &[u8]) {
        if let Some(route) =
            self.route_if_open(key).filter(|route| !route.connection.is_being_probed.load(Relaxed))
        {
            let deployment = self.clone();
            self.context().runtime.spawn(async move { drop(deployment.call(&route, &[b"PING"]).await) });
        }
    }

    /// Writes a request at once, or returns `None` if it first needs a connection or a check of the eviction
    /// policy. This needs no runtime, so destructors may call it.
    pub fn start(&self, request: &impl Request) -> Option<SentRequest> {
        let route = self.route_if_open(request.key())?;
        if request.takes_lock() && self.eviction_policy(&route).is_some() {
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

    /// Makes attempts until one has a final outcome, or until [`Retries`] allows no more.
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

    /// Makes one attempt. After an [`Error::Unavailable`], another attempt may succeed.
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
        let resent = std::mem::replace(&mut state.resent, true);
        let reply_by = deadline.max(request.useful_until());
        match self.receive(&route, sent, reply_by).await? {
            Reply::Error(message) => {
                // The server refused this copy, so it has changed nothing.
                state.resent = resent;
                Err(self.handle_error_reply(request, &route, message, state))
            }
            reply => {
                if self.may_have_replicas(&route) && request.must_be_replicated(&reply) {
                    self.confirm(&route, reply_by).await?;
                }
                Ok(Answer { reply, connection: route.connection, resent })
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

    /// Turns an error reply into a final error, or into [`Error::Unavailable`] after it has recorded in `state`
    /// what the next attempt must do differently.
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
                connection.pipe.loaded_scripts.store(0, Relaxed);
                state.resend_script = true;
            }
            code @ ("MOVED" | "ASK") => {
                state.redirect = self.enter_cluster_mode().and_then(|cluster| cluster.target_of(&message));
                state.asking = code == "ASK" && state.redirect.is_some();
            }
            // The server has become a replica. Before Redis 7, the code is in the middle of a script's error.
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

    /// Keeps waiting for a reply that is overdue. Meanwhile it checks whether the connection is dead, and
    /// asks the cluster whether the server has been replaced.
    async fn receive_late(
        &self,
        Route { node, connection }: &Route,
        mut reply: BoxFuture<'static, Received>,
        deadline: Moment,
    ) -> Result<Reply, Error> {
        let context = self.context();
        for round in 0.. {
            let now = context.clock.now();
            node.replace_if_dead(connection);
            if let Some(cluster) = self.cluster.get().cloned() {
                context.runtime.spawn(async move { cluster.refresh().await });
            }
            if now >= deadline {
                break;
            } else if round == 1 {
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
