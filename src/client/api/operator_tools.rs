//! The client's methods for operators: inspect a lock, force its release, and read deadlocks and the history.
//!
//! They send their commands through a [`ServerInspector`], which reads the locks of one server. Its method
//! `call` returns an error reply as a [`Reply`], while `query` turns most error replies into an `Err`.

use super::client::Client;
use super::listing::{HeldLock, KeysWithoutTtl, LockKind, ServerInspector};
use crate::client::base::{Error, HolderOrWaiter};
use crate::client::transport::Reply;
use crate::layout;
use crate::model::{has_lock_word, looks_like_owner};

const UNLOCK: &str = include_str!("unlock.lua");

impl Client {
    /// Describes the lock with this name, or returns `None` if it is free. Any library may have taken the
    /// lock. A key that does not look like a lock gives [`Error::WrongType`].
    pub async fn held_lock(&self, name: &str) -> Result<Option<HeldLock>, Error> {
        let key = name.as_bytes();
        let Some(inspector) = self.inspector_with_key(key).await? else { return Ok(None) };
        // A candidate is a key, usually a string, that may be a lock or may be other data. It counts as a
        // lock only if there is further evidence.
        let is_lock = |lock: &HeldLock| {
            let has_owner_like_value = lock.holds.iter().any(|hold| looks_like_owner(&hold.raw_owner));
            if !lock.candidate {
                true
            } else if inspector.is_native() {
                // A leasehold server's `LOCK.INFO` describes any string, but it reports `held_for` only if a
                // locking command, such as `SET NX PX`, set the string.
                lock.held_for.is_some() && (has_owner_like_value || has_lock_word(key))
            } else {
                // Redis does not record which command set the key, so only the TTL, value and name can tell.
                (lock.time_left.is_some() && has_owner_like_value) || has_lock_word(key)
            }
        };
        match inspector.describe(key, KeysWithoutTtl::Include).await?.filter(is_lock) {
            None if inspector.has_key(key).await? => Err(Error::WrongType { name: name.into() }),
            lock => Ok(lock),
        }
    }

    /// Removes `hold`, which is one of the [`holds`](HeldLock::holds) of `lock`, and wakes the lock's
    /// waiters. If that holder has released the lock meanwhile, this changes nothing and returns false.
    ///
    /// The holder is not stopped. It keeps working until it detects that it has lost the lock, which it may
    /// never do.
    pub async fn unlock(&self, lock: &HeldLock, hold: &HolderOrWaiter) -> Result<bool, Error> {
        // A group lock is Redisson's `FasterMultiLock`.
        if lock.kind == LockKind::Group {
            return Err(Error::Misuse("one holder of a FasterMultiLock cannot be freed; DEL frees them all"));
        }
        let key = lock.name.as_bytes();
        let Some(inspector) = self.inspector_with_key(key).await? else { return Ok(false) };
        // A leasehold server attributes a request to an owner whose exact id is among its arguments, and
        // would record this removal as the holder's own release. So the id gets a prefix, which the script
        // strips.
        let prefixed_owner = [b"=", &*hold.raw_owner].concat();
        // This is when the lock was taken. The script compares it with the server's current record, and
        // removes nothing if the same owner has released the lock and taken it again.
        let since = lock.since_ms.map(|ms| ms.to_string()).unwrap_or_default();
        let reply = inspector
            .query_named_key(&[b"EVAL", UNLOCK.as_bytes(), b"1", key, &prefixed_owner, since.as_bytes()])
            .await?;
        let was_removed = reply == Reply::Integer(1);
        if was_removed {
            inspector.wake_waiters(key).await?;
        }
        Ok(was_removed)
    }

    /// The numbers of the databases that have keys, or `None` if the server does not report them.
    pub async fn databases(&self) -> Result<Option<Vec<u32>>, Error> {
        let Reply::Bytes(info) = self.call_first_primary(&[b"INFO", b"keyspace"]).await? else {
            return Ok(None);
        };
        // Each database has a line such as `db0:keys=3,expires=1`.
        let database_number = |line: &str| line.strip_prefix("db")?.split_once(':')?.0.parse().ok();
        Ok(Some(String::from_utf8_lossy(&info).lines().filter_map(database_number).collect()))
    }

    /// Returns one sentence for each current deadlock, in any database. Only a leasehold server that keeps a
    /// history detects deadlocks.
    pub async fn deadlocks(&self) -> Result<Vec<String>, Error> {
        if !self.inspectors().await?.iter().any(ServerInspector::is_native) {
            return Ok(Vec::new());
        }
        Ok(self.call_first_primary(&[b"LOCK.DEADLOCKS"]).await?.items().iter().map(Reply::text).collect())
    }

    /// The history of the locks whose names match a glob, oldest first, as one JSON object for each event.
    pub async fn history_json(&self, pattern: &str) -> Result<Vec<String>, Error> {
        let events = self.query_history(&[b"LOCK.HISTORY", pattern.as_bytes()]).await?;
        Ok(events.items().iter().map(Reply::text).collect())
    }

    /// The history of the locks whose names match a glob, as an HTML page.
    pub async fn history_timeline(&self, pattern: &str) -> Result<String, Error> {
        Ok(self.query_history(&[b"LOCK.HISTORY", pattern.as_bytes(), b"TIMELINE"]).await?.text())
    }

    async fn query_history(&self, args: &[&[u8]]) -> Result<Reply, Error> {
        let message = match self.call_first_primary(args).await? {
            Reply::Error(message) if message.starts_with("ERR unknown command") => {
                "it keeps no history; `leasehold serve` does".into()
            }
            Reply::Error(message) => message,
            reply => return Ok(reply),
        };
        let no_key = b"";
        Err(Error::refused(&self.state.backend.deployments()[0].address(), no_key, message))
    }

    /// Runs a command on the primary, or on the first primary of a Cluster. Any error reply is left to the
    /// caller.
    async fn call_first_primary(&self, args: &[&[u8]]) -> Result<Reply, Error> {
        match self.inspectors().await?.first() {
            Some(inspector) => inspector.call(args).await,
            None => Ok(Reply::Nil),
        }
    }

    /// Returns the inspector of the server that has the key, or `None` if the key does not exist.
    async fn inspector_with_key(&self, key: &[u8]) -> Result<Option<ServerInspector<'_>>, Error> {
        for inspector in self.inspectors().await? {
            if inspector.has_key(key).await? {
                return Ok(Some(inspector));
            }
        }
        Ok(None)
    }
}

impl ServerInspector<'_> {
    async fn has_key(&self, key: &[u8]) -> Result<bool, Error> {
        Ok(self.query_named_key(&[b"EXISTS", key]).await? == Reply::Integer(1))
    }

    /// Publishes the messages that wake Redisson's waiters, for every kind of lock that the key could be. A
    /// refused `PUBLISH` is ignored, because the lock has been freed all the same.
    async fn wake_waiters(&self, key: &[u8]) -> Result<(), Error> {
        let channel = layout::lock_channel(key).to_vec();
        let first_waiter = self.query(&[b"LINDEX", &layout::fair_queue(key), b"0"]).await?;
        // Each waiter for a fair lock has a channel of its own, and only the first waiter is woken.
        let fair_wake_up = (first_waiter != Reply::Nil)
            .then(|| ([&channel, &b":"[..], first_waiter.bytes()].concat(), layout::WAKE_ONE));
        let read_write_wake_up = (layout::read_write_channel(key).to_vec(), layout::WAKE_ALL);
        for (channel, message) in
            [(channel, layout::WAKE_ONE), read_write_wake_up].into_iter().chain(fair_wake_up)
        {
            self.call(&[b"PUBLISH", &channel, message]).await?;
            if self.has_shard_channels() {
                self.call(&[b"SPUBLISH", &channel, message]).await?;
            }
        }
        Ok(())
    }
}
