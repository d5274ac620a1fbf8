//! Which node of a Redis Cluster serves which slot.
//!
//! The `redis` crate's cluster client is not used because it resends in the background: a cancelled
//! acquire could land after its release, and `WAIT` could travel on another connection than its write.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::select_ok;
use parking_lot::{Mutex, RwLock};
use redis::ConnectionInfo;
use redis_protocol::redis_keyslot;

use super::node::{Node, Purpose};
use super::url::{host_of, relocate};
use super::{Env, Reply, Source};
use crate::client::Error;
use crate::clock::Moment;

/// The least time between two readings of the slot map.
const REFRESH: Duration = Duration::from_millis(100);

/// How many nodes are asked for the map at once.
const INFORMANTS: usize = 3;

pub(super) struct Cluster {
    env: Arc<Env>,
    seed: ConnectionInfo,
    nodes: Mutex<HashMap<(String, u16), Arc<Node>>>,
    /// Each range's primary, by the range's last slot.
    primaries: RwLock<BTreeMap<u16, Arc<Node>>>,
    refreshed: tokio::sync::Mutex<Moment>,
}

impl Cluster {
    pub fn new(env: &Arc<Env>, seed: &ConnectionInfo) -> Cluster {
        let (nodes, primaries, refreshed) = Default::default();
        Cluster { env: env.clone(), seed: seed.clone(), nodes, primaries, refreshed }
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

    /// The node that a `MOVED` or `ASK` error points to.
    pub fn target_of(&self, redirect: &str) -> Option<Arc<Node>> {
        let (host, port) = redirect.split(' ').nth(2)?.rsplit_once(':')?;
        Some(self.node(host, port.parse().ok()?))
    }

    fn node(&self, host: &str, port: u16) -> Arc<Node> {
        let host = if host.is_empty() { host_of(&self.seed) } else { host };
        let create = || Node::new(&self.env, Source::Address(relocate(&self.seed, host, port)));
        self.nodes.lock().entry((host.into(), port)).or_insert_with(create).clone()
    }

    /// Reads the map from `seed` or a few other nodes, whichever answers first.
    pub async fn refresh(&self, seed: &Arc<Node>) -> Result<(), Error> {
        let asked = self.env.clock.now();
        let mut refreshed = self.refreshed.lock().await;
        if asked < *refreshed + REFRESH {
            return Ok(());
        }
        let mut informants = fastrand::choose_multiple(self.nodes.lock().values().cloned(), INFORMANTS);
        informants.push(seed.clone());
        let answer = select_ok(informants.iter().map(|node| Box::pin(slots(node)))).await;
        *refreshed = self.env.clock.now();
        self.adopt(answer?.0.items());
        Ok(())
    }

    fn adopt(&self, ranges: &[Reply]) {
        let node = |entry: &Reply| match entry.items() {
            [host, port, ..] => Some(self.node(&host.text(), port.integer()?.try_into().ok()?)),
            _ => None,
        };
        let mut primaries = BTreeMap::new();
        // Replicas are remembered too: after a failover they may be the only ones left to ask.
        let mut members = Vec::new();
        for range in ranges {
            if let [_, Reply::Integer(last), primary, replicas @ ..] = range.items() {
                primaries.extend(node(primary).map(|primary| (*last as u16, primary)));
                members.extend(replicas.iter().filter_map(node));
            }
        }
        *self.primaries.write() = primaries;
        self.nodes.lock().retain(|_, node| Arc::strong_count(node) > 1);
    }
}

async fn slots(node: &Arc<Node>) -> Result<Reply, Error> {
    let connection = node.connection(Purpose::Commands).await?;
    match connection.call(&[b"CLUSTER", b"SLOTS"]).await? {
        Reply::Error(message) => Err(Error::refused(&connection.line.server, b"", message)),
        ranges if ranges.items().is_empty() => Err(Error::unavailable(&node.address(), "no slot is served")),
        ranges => Ok(ranges),
    }
}
