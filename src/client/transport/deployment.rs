//! A *deployment* is one keyspace: a single server, a Sentinel service or a Cluster.
//!
//! A [`Deployment`] finds the *route* for a key: the server that has the key, and an open connection to that
//! server. `sending.rs` adds the methods that send a request along a route and resend it.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, OnceLock};

use futures_util::future::try_join_all;

use super::cluster::Cluster;
use super::connection::Subscription;
use super::handshake::Connector;
use super::node::{Location, Node, Purpose};
use super::reply::Reply;
use super::request::Route;
use crate::client::base::{Context, Error};
use crate::clock::Moment;

/// For how long a failed request is resent.
#[derive(Clone, Copy, PartialEq)]
pub(in crate::client) enum Retries {
    /// Until the client's timeout, with growing pauses.
    UntilTimeout,
    /// Only a few times, with no pause. This suits a server in this process, which has no network to wait for
    /// and may have a frozen clock. It also suits a Redlock node, since the other nodes can form a majority.
    Few,
}

/// The servers of one keyspace, and the means to send them requests.
pub(in crate::client) struct Deployment {
    pub(super) connector: Arc<Connector>,
    /// The server that the URL names.
    seed: Arc<Node>,
    /// Set once the `seed` server turns out to be a node of a cluster.
    pub(super) cluster: OnceLock<Arc<Cluster>>,
    pub(super) retries: Retries,
    /// Set once the server has refused keys of several slots in one command.
    pub(super) has_seen_cross_slot_error: AtomicBool,
}

impl Deployment {
    pub fn new(connector: &Arc<Connector>, location: Location, retries: Retries) -> Arc<Deployment> {
        Arc::new(Deployment {
            connector: connector.clone(),
            seed: Node::new(connector, location),
            cluster: OnceLock::new(),
            retries,
            has_seen_cross_slot_error: AtomicBool::new(false),
        })
    }

    pub fn context(&self) -> &Context {
        &self.connector.context
    }

    /// Tries once to connect, and returns the server's id.
    pub async fn connect(&self) -> Result<String, Error> {
        let connection = self.seed.connect(Purpose::Commands).await?;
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

    /// Returns the id of the server that has `key`, and the database's number. Comparing these shows whether
    /// two clients refer to the same lock.
    pub async fn keyspace_of(&self, key: &[u8]) -> (String, i64) {
        let database = match &self.seed.location {
            Location::Local(_, server_name) => return (server_name.clone(), 0),
            Location::Address(address) => address.database(),
            Location::Sentinels(sentinels) => sentinels.primary.database(),
        };
        let context = self.context();
        let node = self.node_of(key);
        // `peer_timeout` is a fraction of the client's timeout. If no connection opens in that time, the
        // deployment's address is used in place of the server's id.
        let connection =
            context.with_timeout(context.options.peer_timeout(), node.connect(Purpose::Commands)).await;
        let server_id = connection.and_then(Result::ok).map(|it| it.capabilities.server_id.clone());
        (server_id.unwrap_or_else(|| self.address()), database)
    }

    /// Whether locks with different names may be on different servers, and so cannot share a command.
    pub fn is_sharded(&self) -> bool {
        // A server without RESP3 may be a proxy, which could send a whole command to the shard of its first
        // key.
        let may_be_proxy =
            || self.seed.latest_connection(Purpose::Commands).is_some_and(|it| !it.capabilities.speaks_resp3);
        self.cluster.get().is_some() || self.has_seen_cross_slot_error.load(Relaxed) || may_be_proxy()
    }

    /// Treats the server as a cluster's node from now on. Returns `None` if the server is in this
    /// process or was found through sentinels, since such a server cannot be in a cluster.
    pub(super) fn enter_cluster_mode(&self) -> Option<&Arc<Cluster>> {
        let Location::Address(address) = &self.seed.location else { return None };
        Some(self.cluster.get_or_init(|| Cluster::new(&self.connector, &self.seed, address)))
    }

    /// The node that serves `key`, as far as the client knows.
    pub(super) fn node_of(&self, key: &[u8]) -> Arc<Node> {
        self.cluster.get().and_then(|cluster| cluster.primary_of(key)).unwrap_or_else(|| self.seed.clone())
    }

    /// The route for `key`, if its connection is open.
    pub fn route_if_open(&self, key: &[u8]) -> Option<Route> {
        let node = self.node_of(key);
        Some(Route { connection: node.connection_if_open(Purpose::Commands)?, node })
    }

    /// Returns the route to `node`, after connecting to it if necessary.
    pub(super) async fn route_to(&self, node: Arc<Node>, deadline: Moment) -> Result<Route, Error> {
        match self
            .context()
            .with_deadline(self.context().connect_deadline(deadline), node.connect(Purpose::Commands))
            .await
        {
            Some(connection) => Ok(Route { connection: connection?, node }),
            None => Err(Error::no_reply(&node.address())),
        }
    }

    /// The time at which a request that begins now times out.
    pub(super) fn new_deadline(&self) -> Moment {
        self.context().clock.now() + self.context().options.timeout
    }

    /// A route to each primary: one for a single server, and several for a Cluster.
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

    /// Subscribes to a channel, or returns `None` if the server cannot push messages.
    pub async fn subscribe(&self, channel: &[u8]) -> Result<Option<Subscription>, Error> {
        let node = self.node_of(channel);
        if node
            .latest_connection(Purpose::Commands)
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
}
