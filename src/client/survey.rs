//! Finds the locks on a server, whoever took them.
//!
//! A leasehold server lists and describes its own. Elsewhere the keys are scanned a page at a time and
//! judged by their shape, with read-only commands that each take little time.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::try_join_all;

use super::ops::span;
use super::transport::{Connection, Reply};
use super::{Client, Error};
use crate::layout;

const PAGE: &[u8] = b"500";

/// A larger hash or a longer string is taken for other data.
const MOST_HOLDERS: i64 = 10_000;
const LONGEST_TOKEN: usize = 256;

/// A lock that was held a moment ago.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct HeldLock {
    /// Its key. Bytes that are not UTF-8 appear as U+FFFD.
    pub name: String,
    /// How it is laid out.
    pub kind: LockKind,
    /// Its owners. That of a string lock is the string.
    pub holders: Vec<String>,
    /// `None` if it was taken without a lease.
    pub time_left: Option<Duration>,
    /// How many are queued, and how many processes listen for its release. Pollers cannot be seen.
    pub waiters: usize,
}

/// What a [`HeldLock`] looks like.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum LockKind {
    /// A native lock, or Redisson's plain, fair, fenced or spin lock.
    Exclusive,
    /// A read-write lock that readers hold.
    Read,
    /// A read-write lock that a writer holds.
    Write,
    /// A string taken with `NX`. Redis does not remember that, so there it is any short text with a TTL.
    String,
}

impl LockKind {
    /// Its name in `LOCK.INFO`.
    pub fn as_str(self) -> &'static str {
        match self {
            LockKind::Exclusive => "exclusive",
            LockKind::Read => "read",
            LockKind::Write => "write",
            LockKind::String => "string",
        }
    }

    fn named(name: &[u8]) -> Option<LockKind> {
        let all = [LockKind::Exclusive, LockKind::Read, LockKind::Write, LockKind::String];
        all.into_iter().find(|kind| kind.as_str().as_bytes() == name)
    }
}

impl Client {
    /// The held locks whose names match a glob such as `invoice:*`, in order of name.
    ///
    /// It is no snapshot: a lock that is taken or released meanwhile may or may not be listed.
    pub async fn locks(&self, pattern: &str) -> Result<Vec<HeldLock>, Error> {
        // A scan may give a key twice.
        let mut found = BTreeMap::new();
        for connection in self.core.backends[0].primaries().await? {
            let survey = Survey(connection);
            let verb: &[u8] = if survey.0.profile.native { b"LOCK.LIST" } else { b"SCAN" };
            let mut cursor = b"0".to_vec();
            loop {
                let page = survey.ask(&[verb, &cursor, b"MATCH", pattern.as_bytes(), b"COUNT", PAGE]).await?;
                let [next, keys] = page.items() else {
                    return Err(Error::unexpected(&survey.0.line.server, &page));
                };
                let keys: Vec<_> = keys.items().iter().map(Reply::bytes).collect();
                let locks = try_join_all(keys.iter().map(|key| survey.describe(key))).await?;
                found.extend(
                    keys.into_iter().zip(locks).filter_map(|(key, lock)| Some((key.to_vec(), lock?))),
                );
                cursor = next.bytes().into();
                if cursor == b"0" {
                    break;
                }
            }
        }
        Ok(found.into_values().collect())
    }
}

struct Survey(Arc<Connection>);

impl Survey {
    /// A key that has changed its type or moved to another node since the scan gives a null.
    async fn ask(&self, args: &[&[u8]]) -> Result<Reply, Error> {
        let passed = |error: &str| ["WRONGTYPE", "MOVED", "ASK"].iter().any(|code| error.starts_with(code));
        match self.0.call(args).await? {
            Reply::Error(message) if passed(&message) => Ok(Reply::Nil),
            Reply::Error(message) => Err(Error::refused(&self.0.line.server, b"", message)),
            reply => Ok(reply),
        }
    }

    async fn describe(&self, key: &[u8]) -> Result<Option<HeldLock>, Error> {
        let lock = match () {
            () if layout::is_auxiliary(key) => None,
            () if self.0.profile.native => self.as_told(key).await?,
            () => self.by_shape(key).await?,
        };
        let Some(mut lock) = lock else { return Ok(None) };
        lock.waiters += match lock.kind {
            LockKind::Exclusive => {
                let queued = self.ask(&[b"LLEN", &layout::fair_queue(key)]).await?.integer().unwrap_or(0);
                queued as usize + self.listeners(&layout::lock_channel(key)).await?
            }
            LockKind::Read | LockKind::Write => self.listeners(&layout::read_write_channel(key)).await?,
            LockKind::String => 0,
        };
        Ok(Some(lock))
    }

    async fn listeners(&self, channel: &[u8]) -> Result<usize, Error> {
        let verb: &[u8] = if self.0.profile.sharded { b"SHARDNUMSUB" } else { b"NUMSUB" };
        // Some proxies and users have no PUBSUB, and the rest is still worth showing.
        let counts = self.0.call(&[b"PUBSUB", verb, channel]).await?;
        Ok(counts.items().get(1).and_then(Reply::integer).unwrap_or(0) as usize)
    }

    async fn as_told(&self, key: &[u8]) -> Result<Option<HeldLock>, Error> {
        let info = self.ask(&[b"LOCK.INFO", key]).await?;
        let field =
            |name: &[u8]| Some(&info.items().chunks_exact(2).find(|pair| pair[0].bytes() == name)?[1]);
        let read = || {
            Some(HeldLock {
                name: String::from_utf8_lossy(key).into(),
                kind: LockKind::named(field(b"kind")?.bytes())?,
                holders: field(b"holders")?.items().iter().map(Reply::text).collect(),
                time_left: span(field(b"ttl")?.integer()?),
                waiters: field(b"waiters")?.integer()? as usize,
            })
        };
        Ok(read())
    }

    async fn by_shape(&self, key: &[u8]) -> Result<Option<HeldLock>, Error> {
        let time_left = self.ask(&[b"PTTL", key]).await?.integer().and_then(span);
        if time_left.is_none() {
            return Ok(None);
        }
        let shape = match self.ask(&[b"TYPE", key]).await?.bytes() {
            b"hash" if self.ask(&[b"HLEN", key]).await?.integer() <= Some(MOST_HOLDERS) => {
                owners(&self.ask(&[b"HGETALL", key]).await?)
            }
            b"string" => {
                token(&self.ask(&[b"GETRANGE", key, b"0", LONGEST_TOKEN.to_string().as_bytes()]).await?)
            }
            _ => None,
        };
        let name = String::from_utf8_lossy(key).into();
        Ok(shape.map(|(kind, holders)| HeldLock { name, kind, holders, time_left, waiters: 0 }))
    }
}

fn owners(hash: &Reply) -> Option<(LockKind, Vec<String>)> {
    let (mut kind, mut holders) = (LockKind::Exclusive, Vec::new());
    for pair in hash.items().chunks_exact(2) {
        match (pair[0].bytes(), pair[1].bytes()) {
            (layout::MODE_FIELD, mode @ (b"read" | b"write")) => kind = LockKind::named(mode)?,
            _ if pair[1].text().parse::<i64>().is_ok_and(|count| count > 0) => holders.push(pair[0].text()),
            _ => return None,
        }
    }
    (!holders.is_empty()).then_some((kind, holders))
}

fn token(string: &Reply) -> Option<(LockKind, Vec<String>)> {
    let text =
        str::from_utf8(string.bytes()).ok().filter(|text| (1..=LONGEST_TOKEN).contains(&text.len()))?;
    Some((LockKind::String, vec![text.into()]))
}
