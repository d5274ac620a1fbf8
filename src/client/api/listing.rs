//! Finds the locks on a server, whoever took them.
//!
//! A leasehold server lists and describes its own. Elsewhere the keys are scanned a page at a time and
//! judged by their shape, with read-only commands that each take little time.

use std::collections::BTreeMap;
use std::time::Duration;

use futures_util::future::try_join_all;

use super::client::Client;
use super::lock_info;
use crate::client::base::{Error, LockParty, time_to_live};
use crate::client::transport::{Deployment, Reply, Route};
use crate::layout;
pub use crate::model::LockKind;
use crate::model::{self, Class, Holders};

const PAGE: &[u8] = b"500";

/// A larger hash is taken for other data.
const MOST_HOLDERS: i64 = 10_000;

/// The position of the last of a fair lock's waiters that is listed.
const LAST_IN_QUEUE: &[u8] = b"99";

/// A lock that was held a moment ago.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct HeldLock {
    /// Its key. Bytes that are not UTF-8 appear as U+FFFD.
    pub name: String,
    /// How it is laid out.
    pub kind: LockKind,
    /// Its owners. The owner of a string lock is the string's value.
    pub holders: Vec<String>,
    /// `None` if it was taken without a lease.
    pub time_left: Option<Duration>,
    /// How many wait for it. On Redis, those in a fair queue or the processes that listen for its release.
    pub waiters: usize,
    /// Whether it may be other data, such as a cache entry or an idempotency key. On Redis, which does not
    /// remember how a key was written, that goes for every string.
    pub candidate: bool,
    /// How long it is since it was free. Only a leasehold server knows.
    pub held_for: Option<Duration>,
    /// What is known of each of its holders.
    pub holds: Vec<LockParty>,
    /// The first hundred or so of its waiters, as far as they are known.
    pub queue: Vec<LockParty>,
    /// The Unix time at which it was taken, which tells it from a later hold by the same owner.
    pub(super) since_ms: Option<i64>,
}

impl Client {
    /// The held locks whose names match a glob such as `invoice:*`, in order of name.
    ///
    /// It is no snapshot: a lock that is taken or released meanwhile may or may not be listed.
    pub async fn locks(&self, pattern: &str) -> Result<Vec<HeldLock>, Error> {
        // A scan may give a key twice.
        let mut found = BTreeMap::new();
        for scanner in self.scanners().await? {
            scanner.scan(pattern, &mut found).await?;
        }
        Ok(found.into_values().collect())
    }

    /// One for each server that has some of the keys.
    pub(super) async fn scanners(&self) -> Result<Vec<Scanner<'_>>, Error> {
        let deployment = &self.state.backend.deployments()[0];
        Ok(deployment.primaries().await?.into_iter().map(|route| Scanner { deployment, route }).collect())
    }
}

/// Reads the locks of one server.
pub(super) struct Scanner<'a> {
    deployment: &'a Deployment,
    route: Route,
}

impl Scanner<'_> {
    pub fn is_native(&self) -> bool {
        let capabilities = &self.route.connection.capabilities;
        capabilities.native_locks && capabilities.reports_holders
    }

    pub fn is_sharded(&self) -> bool {
        self.route.connection.capabilities.has_shard_channels
    }

    /// Runs a command, and leaves any error reply to the caller.
    pub async fn call(&self, args: &[&[u8]]) -> Result<Reply, Error> {
        self.deployment.call(&self.route, args).await
    }

    async fn scan(&self, pattern: &str, found: &mut BTreeMap<Vec<u8>, HeldLock>) -> Result<(), Error> {
        let verb: &[u8] = if self.is_native() { b"LOCK.LIST" } else { b"SCAN" };
        let mut cursor = b"0".to_vec();
        loop {
            let page = self.ask(&[verb, &cursor, b"MATCH", pattern.as_bytes(), b"COUNT", PAGE]).await?;
            let [next, keys] = page.items() else {
                return Err(Error::unexpected(&self.route.connection.state.server, &page));
            };
            let keys: Vec<_> = keys.items().iter().map(Reply::bytes).collect();
            let locks = try_join_all(keys.iter().map(|key| self.describe(key, true))).await?;
            found.extend(keys.into_iter().zip(locks).filter_map(|(key, lock)| Some((key.to_vec(), lock?))));
            cursor = next.bytes().into();
            if cursor == b"0" {
                return Ok(());
            }
        }
    }

    /// Runs a command. It gives a null if its key has changed type or moved to another node since the scan,
    /// or is one that this user may not read, which `SCAN` lists all the same.
    pub async fn ask(&self, args: &[&[u8]]) -> Result<Reply, Error> {
        let is_about_the_key = |error: &str| {
            ["WRONGTYPE", "MOVED", "ASK"].iter().any(|code| error.starts_with(code))
                || (error.starts_with("NOPERM") && !error.contains("to run the"))
        };
        match self.call(args).await? {
            Reply::Error(message) if is_about_the_key(&message) => Ok(Reply::Nil),
            Reply::Error(message) => Err(Error::refused(&self.route.connection.state.server, b"", message)),
            reply => Ok(reply),
        }
    }

    /// `needs_lease` has a scan of Redis pass over the keys that have no TTL, which are nearly all data.
    pub async fn describe(&self, key: &[u8], needs_lease: bool) -> Result<Option<HeldLock>, Error> {
        let lock = match () {
            () if model::is_helper_key(key) => None,
            () if self.is_native() => lock_info::held_lock(key, &self.ask(&[b"LOCK.INFO", key]).await?),
            () => self.by_shape(key, needs_lease).await?,
        };
        let Some(mut lock) = lock else { return Ok(None) };
        lock.waiters += match lock.kind {
            LockKind::Exclusive | LockKind::Group => {
                let queued = self.ask(&[b"LLEN", &layout::fair_queue(key)]).await?.integer().unwrap_or(0);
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

    /// Puts a fair lock's waiters first, in their order, with whatever the server has said of them.
    async fn add_fair_queue(&self, key: &[u8], queue: &mut Vec<LockParty>) -> Result<(), Error> {
        let owners = self.ask(&[b"LRANGE", &layout::fair_queue(key), b"0", LAST_IN_QUEUE]).await?;
        for owner in owners.items().iter().rev().map(Reply::bytes) {
            let known = queue.iter().position(|waiter| waiter.raw_owner == owner).map(|at| queue.remove(at));
            queue.insert(0, known.unwrap_or_else(|| LockParty::new(owner, 0)));
        }
        Ok(())
    }

    async fn subscribers(&self, channel: &[u8]) -> Result<usize, Error> {
        let verb: &[u8] = if self.is_sharded() { b"SHARDNUMSUB" } else { b"NUMSUB" };
        // Some proxies and users have no PUBSUB, and the rest is still worth showing.
        let counts = self.call(&[b"PUBSUB", verb, channel]).await?;
        Ok(counts.items().get(1).and_then(Reply::integer).unwrap_or(0) as usize)
    }

    async fn by_shape(&self, key: &[u8], needs_lease: bool) -> Result<Option<HeldLock>, Error> {
        let time_left = self.ask(&[b"PTTL", key]).await?.integer().and_then(time_to_live);
        if time_left.is_none() && needs_lease {
            return Ok(None);
        }
        let lock = |kind, holders: Holders, class| HeldLock {
            name: String::from_utf8_lossy(key).into(),
            kind,
            holders: holders.iter().map(|(holder, _)| String::from_utf8_lossy(holder).into()).collect(),
            holds: holders.iter().map(|&(holder, count)| LockParty::new(holder, count as u64)).collect(),
            queue: Vec::new(),
            held_for: None,
            since_ms: None,
            time_left,
            waiters: 0,
            candidate: class != Class::Lock,
        };
        Ok(match self.ask(&[b"TYPE", key]).await?.bytes() {
            b"hash" if self.ask(&[b"HLEN", key]).await?.integer() <= Some(MOST_HOLDERS) => {
                let hash = self.ask(&[b"HGETALL", key]).await?;
                let fields = hash.items().chunks_exact(2).map(|pair| (pair[0].bytes(), pair[1].bytes()));
                model::scanned_hash(key, fields).map(|(kind, holders, class)| lock(kind, holders, class))
            }
            b"zset" => {
                let first = self.ask(&[b"ZRANGE", key, b"0", b"1"]).await?;
                let Some(kind) = model::kind_of_sorted_set(key, first.items().iter().map(Reply::bytes))
                else {
                    return Ok(None);
                };
                let all = self.ask(&[b"ZRANGE", key, b"0", MOST_HOLDERS.to_string().as_bytes()]).await?;
                let holders = model::sorted_set_holders(all.items().iter().map(Reply::bytes));
                Some(lock(kind, holders, Class::Lock))
            }
            b"string" => {
                let last_byte = model::MAX_OWNER_BYTES.to_string();
                let value = self.ask(&[b"GETRANGE", key, b"0", last_byte.as_bytes()]).await?;
                model::resembles_lock(key, value.bytes())
                    .then(|| lock(LockKind::String, vec![(value.bytes(), 1)], Class::Candidate))
            }
            _ => None,
        })
    }
}
