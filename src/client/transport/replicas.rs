//! Confirms a grant or renewal on a primary's replicas, any of which a failover may promote.
//!
//! The number to wait for is the most that the primary has had online during this connection. A
//! shortfall ends the connection, so the next request finds the primary again and counts afresh.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU64, AtomicUsize};
use std::time::Duration;

use super::Connection;
use crate::client::Error;
use crate::clock::Moment;

/// How long a replica that has just come online can go unnoticed.
const RECOUNT: Duration = Duration::from_secs(1);

pub(super) struct Replicas {
    required: AtomicUsize,
    recount_at_us: AtomicU64,
}

impl Replicas {
    pub fn fixed(required: usize) -> Replicas {
        Replicas { required: required.into(), recount_at_us: Moment::NEVER.0.into() }
    }

    /// Starts from the text of `INFO`.
    pub fn counted(info: &str, now: Moment) -> Replicas {
        Replicas { required: online(info).into(), recount_at_us: (now + RECOUNT).0.into() }
    }

    /// Whether this connection's writes can ever need confirming.
    pub fn matter(&self) -> bool {
        self.recount_at_us.load(Relaxed) != Moment::NEVER.0 || self.required.load(Relaxed) > 0
    }
}

fn online(info: &str) -> usize {
    info.lines().filter(|line| line.starts_with("slave") && line.contains("state=online")).count()
}

impl Connection {
    /// Waits until the replicas have all that this connection wrote.
    pub(super) async fn confirm(&self) -> Result<(), Error> {
        let (env, replicas) = (&self.line.env, &self.replicas);
        let now = env.clock.now();
        let postpone = |at| (at <= now.0).then_some((now + RECOUNT).0);
        if replicas.recount_at_us.fetch_update(Relaxed, Relaxed, postpone).is_ok() {
            let info = self.call(&[b"INFO", b"replication"]).await?;
            replicas.required.fetch_max(online(&info.text()), Relaxed);
        }
        let required = replicas.required.load(Relaxed);
        if required == 0 {
            return Ok(());
        }
        let limit_ms = env.options.peer_timeout().as_millis().max(1).to_string();
        let reply = self.call(&[b"WAIT", required.to_string().as_bytes(), limit_ms.as_bytes()]).await?;
        let confirmed = reply.integer().unwrap_or(0) as usize;
        if confirmed >= required {
            return Ok(());
        }
        self.line.close();
        Err(Error::Unconfirmed { server: self.line.server.clone(), confirmed, required })
    }
}
