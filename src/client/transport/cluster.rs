//! Tracks which node of a Redis Cluster is the primary for each hash slot.
//!
//! The `redis` crate's cluster client is not used because it resends in the background: a cancelled
//! acquire could arrive after its release, and `WAIT` could travel on another connection than its write.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::select_ok;
use parking_lot::{Mutex, RwLock};
use redis_protocol::redis_keyslot;

use super::address::Address;
use super::handshake::Connector;
use super::node::{Location, Node, Purpose};
use super::quorum::majority_agrees;
use super::reply::Reply;
use crate::client::base::Error;
use crate::clock::Moment;

/// The shortest interval between two refreshes of the slot map.
const REFRESH_INTERVAL: Duration = Duration::from_millis(100);

/// How many random nodes, besides the one in the URL, are asked for the slot map at once.
const NODES_TO_ASK: usize = 3;

/// The key to pass to [`Error::refused`] for a command that has no key.
const NO_KEY: &[u8] = b"";

/// A cluster's slot map and nodes.
pub(super) struct Cluster {
    connector: Arc<Connector>,
    /// The node that the URL names, through which the others are discovered.
    seed: Arc<Node>,
    /// The address in the URL, whose credentials are used for all nodes.
    seed_address: Address,
    /// Every known node, by host and port.
    nodes: Mutex<HashMap<(String, u16), Arc<Node>>>,
    /// The slot map: the primary of each range of slots, by the range's last slot.
    primaries: RwLock<BTreeMap<u16, Arc<Node>>>,
    /// When the map was last fetched. A task keeps this mutex locked while it fetches the map, so that other
    /// tasks wait for its result instead of fetching the map too.
    refreshed_at: tokio::sync::Mutex<Moment>,
}

impl Cluster {
    pub fn new(connector: &Arc<Connector>, seed: &Arc<Node>, address: &Address) -> Arc<Cluster> {
        let (nodes, primaries, refreshed_at) = Default::default();
        let (seed, seed_address) = (seed.clone(), address.clone());
        Arc::new(Cluster { connector: connector.clone(), seed, seed_address, nodes, primaries, refreshed_at })
    }

    pub fn primary_of(&self, key: &[u8]) -> Option<Arc<Node>> {
        self.primaries.read().range(redis_keyslot(key)..).next().map(|(_, node)| node.clone())
    }

    pub fn primaries(&self) -> Vec<Arc<Node>> {
        let mut nodes: Vec<_> = self.primaries.read().values().cloned().collect();
        nodes.sort_by_key(Arc::as_ptr);
        nodes.dedup_by_key(|node| Arc::as_ptr(node));
        nodes
    }

    /// The node that a `MOVED` or `ASK` error points to. The error has the form `MOVED slot host:port`.
    pub fn target_of(&self, redirect: &str) -> Option<Arc<Node>> {
        let (host, port) = redirect.split(' ').nth(2)?.rsplit_once(':')?;
        Some(self.node(host, port.parse().ok()?))
    }

    /// The node at this address. Redis sends an empty host to mean the host that the client already uses.
    fn node(&self, host: &str, port: u16) -> Arc<Node> {
        let seed = &self.seed_address;
        let host = if host.is_empty() { seed.host() } else { host };
        // `relocate` copies the address with another host and port, and keeps its credentials and use of TLS.
        let create = || Node::new(&self.connector, Location::Address(seed.relocate(host, port)));
        self.nodes.lock().entry((host.into(), port)).or_insert_with(create).clone()
    }

    /// The node that a `[host, port, ...]` entry in a `CLUSTER SLOTS` reply describes.
    fn node_from_entry(&self, entry: &Reply) -> Option<Arc<Node>> {
        let [host, port, ..] = entry.items() else { return None };
        Some(self.node(&host.text(), port.integer()?.try_into().ok()?))
    }

    /// Fetches the slot map from whichever of a few nodes answers first. Does nothing if another refresh has
    /// only just ended.
    pub async fn refresh(&self) -> Result<(), Error> {
        let clock = &self.connector.context.clock;
        let started_at = clock.now();
        let mut refreshed_at = self.refreshed_at.lock().await;
        if started_at < *refreshed_at + REFRESH_INTERVAL {
            return Ok(());
        }
        let mut nodes = fastrand::choose_multiple(self.nodes.lock().values().cloned(), NODES_TO_ASK);
        nodes.push(self.seed.clone());
        let timeout = self.connector.context.options.reply_timeout();
        let answer = select_ok(nodes.iter().map(|node| Box::pin(self.slot_map_from(node, timeout)))).await;
        *refreshed_at = clock.now();
        let (slot_map, _unfinished_queries) = answer?;
        self.set_slot_map(slot_map.items());
        Ok(())
    }

    /// Whether a majority of the cluster's primaries, counting `primary` itself, say that `primary` is still
    /// a primary.
    pub async fn vouches_for(&self, primary: &Arc<Node>) -> bool {
        let (primaries, timeout) = (self.primaries(), self.connector.context.options.peer_timeout());
        let is_served_by_primary = |range: &Reply| {
            // A range has its first slot, its last slot and then its primary.
            let range_primary = range.items().get(2).and_then(|entry| self.node_from_entry(entry));
            range_primary.is_some_and(|node| Arc::ptr_eq(&node, primary))
        };
        let votes = primaries.iter().map(|voter| async {
            let slot_map = self.slot_map_from(voter, timeout).await;
            slot_map.is_ok_and(|ranges| ranges.items().iter().any(is_served_by_primary))
        });
        majority_agrees(votes.collect()).await
    }

    /// Stores the ranges of a `CLUSTER SLOTS` reply. Each range has its first and last slot, its primary and
    /// its replicas.
    fn set_slot_map(&self, ranges: &[Reply]) {
        let mut primaries = BTreeMap::new();
        // The end of this function removes unreferenced nodes from `self.nodes`. The references in `replicas`
        // prevent the removal of the replicas, which after a failover may be the only nodes left to ask.
        let mut replicas = Vec::new();
        for range in ranges {
            if let [_, Reply::Integer(last), primary, others @ ..] = range.items() {
                primaries.extend(self.node_from_entry(primary).map(|primary| (*last as u16, primary)));
                replicas.extend(others.iter().filter_map(|entry| self.node_from_entry(entry)));
            }
        }
        let former = self.primaries();
        *self.primaries.write() = primaries;
        let current = self.primaries();
        // Requests may be waiting for a primary that hung and has been replaced. Disconnecting makes them
        // retry.
        for demoted in former.into_iter().filter(|node| !current.iter().any(|it| Arc::ptr_eq(it, node))) {
            demoted.disconnect();
        }
        // A node that neither the map nor any request refers to has left the cluster.
        self.nodes.lock().retain(|_, node| Arc::strong_count(node) > 1);
    }

    /// One node's reply to `CLUSTER SLOTS`.
    async fn slot_map_from(&self, node: &Arc<Node>, timeout: Duration) -> Result<Reply, Error> {
        let query = async { node.connect(Purpose::Commands).await?.call(&[b"CLUSTER", b"SLOTS"]).await };
        let Some(reply) = self.connector.context.with_timeout(timeout, query).await else {
            node.connection_if_open(Purpose::Commands).inspect(|connection| node.replace_if_dead(connection));
            return Err(Error::no_reply(&node.address()));
        };
        match reply? {
            Reply::Error(message) => Err(Error::refused(&node.address(), NO_KEY, message)),
            ranges if ranges.items().is_empty() => {
                Err(Error::unavailable(&node.address(), "no slot is served"))
            }
            ranges => Ok(ranges),
        }
    }
}
