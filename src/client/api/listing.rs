//! Lists the locks on a server, whichever library took them.
//!
//! A leasehold server lists and describes its locks with `LOCK.LIST` and `LOCK.INFO`. On any other server the
//! keys are scanned a page at a time, and recognised as locks by their name, type and contents. The scan uses
//! only read-only commands that each take little time.

use std::collections::BTreeMap;
use std::time::Duration;

use futures_util::future::try_join_all;

use super::client::Client;
use super::lock_info;
use crate::client::base::{Error, HolderOrWaiter, time_to_live};
use crate::client::transport::{Deployment, Reply, Route};
use crate::layout;
pub use crate::model::LockKind;
use crate::model::{self, Class, Holders};

/// The `COUNT` argument of each `SCAN` or `LOCK.LIST`.
const KEYS_PER_PAGE: &[u8] = b"500";

/// A hash with more fields than this is assumed not to be a lock. About this many members of a sorted set are
/// read as its holders.
const MAX_HOLDERS: i64 = 10_000;

/// Only the first hundred of a fair lock's waiters are listed.
const LAST_LISTED_WAITER_INDEX: &[u8] = b"99";

/// The key name to put in an error that is not about any key.
const NO_KEY: &[u8] = b"";

/// Whether a key without a TTL may be recognised as a lock, on a server that is not leasehold.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum KeysWithoutTtl {
    /// A scan skips such keys, because nearly all of them are ordinary data.
    Skip,
    Include,
}

/// A lock that was held when the server was asked about it.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct HeldLock {
    /// The lock's key. Bytes that are not UTF-8 appear as U+FFFD.
    pub name: String,
    /// The kind of lock, as recognised from the key's type and contents.
    pub kind: LockKind,
    /// The id of each holder. For a string lock, this is the string's value.
    pub holders: Vec<String>,
    /// How long until the lease ends, or `None` if the lock was taken without a lease.
    pub time_left: Option<Duration>,
    /// How many clients wait for the lock. On Redis, this counts the entries of a fair lock's queue and the
    /// processes that subscribe to the lock's channel.
    pub waiters: usize,
    /// Whether the key might be other data, such as a cache entry or an idempotency key, rather than a lock.
    /// On Redis this is true for every string, because Redis does not record which command set a key.
    pub candidate: bool,
    /// How long the lock has been held without a break. Only a leasehold server reports this.
    pub held_for: Option<Duration>,
    /// The same holders as in `holders`, with their details.
    pub holds: Vec<HolderOrWaiter>,
    /// The details of the first hundred or so waiters, as far as the server knows them.
    pub queue: Vec<HolderOrWaiter>,
    /// The Unix time at which the lock was taken. [`Client::unlock`] uses it to detect that the same holder
    /// has since released the lock and taken it again.
    pub(super) since_ms: Option<i64>,
}

impl Client {
    /// The held locks whose names match a glob such as `invoice:*`, in order of name.
    ///
    /// The list is not a snapshot: a lock that is taken or released meanwhile may or may not be listed.
    pub async fn locks(&self, pattern: &str) -> Result<Vec<HeldLock>, Error> {
        // The map removes duplicates, since a scan may return a key twice.
        let mut found = BTreeMap::new();
        for inspector in self.inspectors().await? {
            inspector.scan(pattern, &mut found).await?;
        }
        Ok(found.into_values().collect())
    }

    /// Returns an inspector for each primary: one for a single server, and several for a Cluster.
    pub(super) async fn inspectors(&self) -> Result<Vec<ServerInspector<'_>>, Error> {
        // Only a `Redlock` has several deployments. A `Client` has one.
        let deployment = &self.state.backend.deployments()[0];
        Ok(deployment
            .primaries()
            .await?
            .into_iter()
            .map(|route| ServerInspector { deployment, route })
            .collect())
    }
}

/// Reads the locks of one server, over one connection.
pub(super) struct ServerInspector<'a> {
    deployment: &'a Deployment,
    route: Route,
}

impl ServerInspector<'_> {
    /// Whether the server has `LOCK.LIST` and `LOCK.INFO`, and the client is allowed to use them.
    pub fn is_native(&self) -> bool {
        let capabilities = &self.route.connection.capabilities;
        capabilities.native_locks && capabilities.reports_holders
    }

    /// Whether the server is a cluster node with sharded pub/sub.
    pub fn has_shard_channels(&self) -> bool {
        self.route.connection.capabilities.has_shard_channels
    }

    /// Runs a command, and leaves any error reply to the caller.
    pub async fn call(&self, args: &[&[u8]]) -> Result<Reply, Error> {
        self.deployment.call(&self.route, args).await
    }

    /// Adds the server's locks whose names match `pattern` to `found`, by key.
    async fn scan(&self, pattern: &str, found: &mut BTreeMap<Vec<u8>, HeldLock>) -> Result<(), Error> {
        let command: &[u8] = if self.is_native() { b"LOCK.LIST" } else { b"SCAN" };
        let mut cursor = b"0".to_vec();
        loop {
            let page = self
                .query(&[command, &cursor, b"MATCH", pattern.as_bytes(), b"COUNT", KEYS_PER_PAGE])
                .await?;
            let [next_cursor, keys] = page.items() else {
                return Err(Error::unexpected(&self.route.connection.state.server, &page));
            };
            let keys: Vec<_> = keys.items().iter().map(Reply::bytes).collect();
            let locks = try_join_all(keys.iter().map(|key| self.describe(key, KeysWithoutTtl::Skip))).await?;
            found.extend(keys.into_iter().zip(locks).filter_map(|(key, lock)| Some((key.to_vec(), lock?))));
            cursor = next_cursor.bytes().into();
            if cursor == b"0" {
                return Ok(());
            }
        }
    }

    /// Runs a command, and turns an error reply into an `Err`. An error that concerns only the command's key
    /// gives `Nil` instead: the key may have changed type or moved to another node since the scan, and `SCAN`
    /// also lists keys that this user may not read.
    pub async fn query(&self, args: &[&[u8]]) -> Result<Reply, Error> {
        self.check_reply(self.call(args).await?)
    }

    /// As [`Self::query`], for a key that the user has asked about by name. It is an error if that key is
    /// denied to the user or is partway through a move to another node, since `Nil` would pass for a free lock.
    pub async fn query_named_key(&self, args: &[&[u8]]) -> Result<Reply, Error> {
        match self.call(args).await? {
            Reply::Error(message) if message.starts_with("NOPERM") || message.starts_with("ASK") => {
                Err(Error::refused(&self.route.connection.state.server, NO_KEY, message))
            }
            reply => self.check_reply(reply),
        }
    }

    fn check_reply(&self, reply: Reply) -> Result<Reply, Error> {
        // A `NOPERM` error that says "to run the" forbids the command itself, not the key.
        let is_about_the_key = |error: &str| {
            ["WRONGTYPE", "MOVED", "ASK"].iter().any(|code| error.starts_with(code))
                || (error.starts_with("NOPERM") && !error.contains("to run the"))
        };
        match reply {
            Reply::Error(message) if is_about_the_key(&message) => Ok(Reply::Nil),
            Reply::Error(message) => {
                Err(Error::refused(&self.route.connection.state.server, NO_KEY, message))
            }
            reply => Ok(reply),
        }
    }

    /// Describes the lock at `key`, or returns `None` if the key is not a lock.
    pub async fn describe(&self, key: &[u8], without_ttl: KeysWithoutTtl) -> Result<Option<HeldLock>, Error> {
        // A helper key is one that a lock library keeps beside a lock's own key, such as a fair lock's queue.
        // Only the lock's own key is listed.
        let lock = if model::is_helper_key(key) {
            None
        } else if self.is_native() {
            lock_info::parse_lock_info(key, &self.query(&[b"LOCK.INFO", key]).await?)
        } else {
            self.recognise_by_contents(key, without_ttl).await?
        };
        let Some(mut lock) = lock else { return Ok(None) };
        lock.waiters += match lock.kind {
            LockKind::Exclusive | LockKind::Group => {
                let queued = self.query(&[b"LLEN", &layout::fair_queue(key)]).await?.integer().unwrap_or(0);
                if queued > 0 {
                    self.add_fair_queue(key, &mut lock.queue).await?;
                }
                queued as usize + self.subscribers(&layout::lock_channel(key)).await?
            }
            LockKind::Read | LockKind::Write => self.subscribers(&layout::read_write_channel(key)).await?,
            LockKind::String | LockKind::Semaphore => 0,
        };
        lock.waiters = lock.waiters.max(lock.queue.len());
        Ok(Some(lock))
    }

    /// Reads the Redis list in which a fair lock's waiters queue, and puts those waiters at the front of
    /// `queue`, in the list's order. Any details that `queue` already has about them are kept.
    async fn add_fair_queue(&self, key: &[u8], queue: &mut Vec<HolderOrWaiter>) -> Result<(), Error> {
        let owners =
            self.query(&[b"LRANGE", &layout::fair_queue(key), b"0", LAST_LISTED_WAITER_INDEX]).await?;
        let reentry_count = 0;
        for owner in owners.items().iter().rev().map(Reply::bytes) {
            let known = queue.iter().position(|waiter| waiter.raw_owner == owner).map(|at| queue.remove(at));
            queue.insert(0, known.unwrap_or_else(|| HolderOrWaiter::new(owner, reentry_count)));
        }
        Ok(())
    }

    /// Returns the number of subscribers to `channel`.
    async fn subscribers(&self, channel: &[u8]) -> Result<usize, Error> {
        let command: &[u8] = if self.has_shard_channels() { b"SHARDNUMSUB" } else { b"NUMSUB" };
        // Some proxies and ACL users cannot run `PUBSUB`. The error counts as zero, so that the lock is still
        // listed.
        let counts = self.call(&[b"PUBSUB", command, channel]).await?;
        // The reply is the channel's name followed by its count.
        Ok(counts.items().get(1).and_then(Reply::integer).unwrap_or(0) as usize)
    }

    /// Reads a key with ordinary commands, and describes it if it is laid out like a known library's lock.
    async fn recognise_by_contents(
        &self,
        key: &[u8],
        without_ttl: KeysWithoutTtl,
    ) -> Result<Option<HeldLock>, Error> {
        let time_left = self.query(&[b"PTTL", key]).await?.integer().and_then(time_to_live);
        if time_left.is_none() && without_ttl == KeysWithoutTtl::Skip {
            return Ok(None);
        }
        let lock = |kind, holders: Holders, class| HeldLock {
            name: String::from_utf8_lossy(key).into(),
            kind,
            holders: holders.iter().map(|(holder, _)| String::from_utf8_lossy(holder).into()).collect(),
            holds: holders.iter().map(|&(holder, count)| HolderOrWaiter::new(holder, count as u64)).collect(),
            queue: Vec::new(),
            held_for: None,
            since_ms: None,
            time_left,
            waiters: 0,
            candidate: class != Class::Lock,
        };
        Ok(match self.query(&[b"TYPE", key]).await?.bytes() {
            b"hash" if self.query(&[b"HLEN", key]).await?.integer() <= Some(MAX_HOLDERS) => {
                let hash = self.query(&[b"HGETALL", key]).await?;
                let fields = hash.items().chunks_exact(2).map(|pair| (pair[0].bytes(), pair[1].bytes()));
                model::classify_scanned_hash(key, fields)
                    .map(|(kind, holders, class)| lock(kind, holders, class))
            }
            b"zset" => {
                let first_two = self.query(&[b"ZRANGE", key, b"0", b"1"]).await?;
                let Some(kind) = model::kind_of_sorted_set(key, first_two.items().iter().map(Reply::bytes))
                else {
                    return Ok(None);
                };
                let all = self.query(&[b"ZRANGE", key, b"0", MAX_HOLDERS.to_string().as_bytes()]).await?;
                let holders = model::sorted_set_holders(all.items().iter().map(Reply::bytes));
                Some(lock(kind, holders, Class::Lock))
            }
            b"string" => {
                // The range is inclusive, so this reads one byte more than an owner may have. A longer value
                // is therefore not mistaken for an owner.
                let last_byte = model::MAX_OWNER_BYTES.to_string();
                let value = self.query(&[b"GETRANGE", key, b"0", last_byte.as_bytes()]).await?;
                let reentry_count = 1;
                model::resembles_lock(key, value.bytes())
                    .then(|| lock(LockKind::String, vec![(value.bytes(), reentry_count)], Class::Candidate))
            }
            _ => None,
        })
    }
}
