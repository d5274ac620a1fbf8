//! Checks that a server will not lose a lock: that it evicts no keys, and that its replicas have confirmed
//! each grant and renewal.
//!
//! If only some replicas confirm a write, the server may be a former primary that has been cut off. The write
//! is then accepted only if most sentinels, or most of the cluster's primaries, *vouch* for the server, which
//! means that they say it is still the primary. `replicas.rs` has the rules for counting.
//!
//! A [`Route`] is a server (`node`) together with the connection to it that a request uses. `node.record`
//! holds what the client knows about that server's replicas and eviction policy.

use std::time::Duration;

use futures_util::future::join_all;

use super::deployment::Deployment;
use super::node::{Location, Node, Purpose};
use super::replicas::{Confirmation, ReplicaCounting, ServerStatus};
use super::reply::{Reply, error_code, is_transient};
use super::request::Route;
use crate::client::base::Error;
use crate::clock::Moment;

/// For this long after the sentinels or the cluster have vouched for a primary, they are not asked again.
const VOUCHING_LIFETIME: Duration = Duration::from_secs(1);

impl Deployment {
    /// Whether writes on this route may need to be confirmed by replicas.
    pub(super) fn may_have_replicas(&self, route: &Route) -> bool {
        route.connection.capabilities.replica_counting != ReplicaCounting::Never
            || self.context().options.replicas.is_some_and(|required| required > 0)
    }

    /// The server's eviction policy as last read, if that policy can evict keys and the client's options do
    /// not allow eviction.
    pub(super) fn forbidden_eviction_policy(&self, route: &Route) -> Option<String> {
        let server_answers_info = route.connection.capabilities.replica_counting == ReplicaCounting::ByInfo;
        if !server_answers_info || self.context().options.allow_eviction {
            return None;
        }
        route.node.record.lock().status.eviction_policy.clone()
    }

    /// Fails with [`Error::Evicting`] if the server evicts keys, unless the user allows that.
    pub(super) async fn refuse_if_evicting(&self, route: &Route, deadline: Moment) -> Result<(), Error> {
        if self.forbidden_eviction_policy(route).is_some() {
            // The policy may have been corrected since it was last read.
            self.refresh_status(route, deadline).await?;
        }
        let server = route.connection.server();
        self.forbidden_eviction_policy(route)
            .map_or(Ok(()), |policy| Err(Error::Evicting { server: server.into(), policy }))
    }

    /// Waits until enough replicas have everything that was written on this route's connection, or fails with
    /// [`Error::Unconfirmed`].
    pub(super) async fn wait_for_replica_confirmation(
        &self,
        route: &Route,
        deadline: Moment,
    ) -> Result<(), Error> {
        let (context, record) = (self.context(), &route.node.record);
        // When the server's status is out of date, `claim_refresh` returns true to only one caller.
        if record.lock().claim_refresh(context.clock.now()) {
            Box::pin(self.refresh_status(route, deadline)).await?;
        }
        // `awaited` is the number that `WAIT` asks for. It is less than `required` while a replica is offline
        // or hangs.
        let (awaited, required) = match context.options.replicas {
            Some(required) => (required, required),
            None => {
                let record = record.lock();
                (record.awaited, record.expected_replicas)
            }
        };
        if required == 0 {
            return Ok(());
        }
        let confirmed = Box::pin(self.send_wait_command(route, awaited, deadline)).await?;
        let is_safe = match context.options.replicas {
            Some(required) => confirmed >= required,
            None => {
                let confirmation = record.lock().classify_write(confirmed, context.clock.now());
                match confirmation {
                    Confirmation::Complete => true,
                    Confirmation::Partial => Box::pin(self.is_vouched_for(route, confirmed)).await,
                    Confirmation::Failed => false,
                }
            }
        };
        if is_safe {
            return Ok(());
        }
        // Closing the connection makes the next request look up the primary again, in case this server has
        // been replaced.
        route.connection.state.close();
        if let Some(cluster) = self.cluster.get().cloned() {
            context.runtime.spawn(async move { cluster.refresh().await });
        }
        Err(Error::Unconfirmed { server: route.connection.server().into(), confirmed, required })
    }

    /// Runs `WAIT`, which blocks until `awaited` replicas have confirmed or it times out. Returns how many
    /// replicas have confirmed.
    async fn send_wait_command(
        &self,
        route: &Route,
        awaited: usize,
        deadline: Moment,
    ) -> Result<usize, Error> {
        if awaited == 0 {
            return Ok(0);
        }
        let limit_ms = self.context().options.peer_timeout().as_millis().max(1).to_string();
        let sent = route.connection.send(&[b"WAIT", awaited.to_string().as_bytes(), limit_ms.as_bytes()]);
        let server = route.connection.server();
        match self.receive(route, sent, deadline).await? {
            Reply::Error(message) if is_transient(&message) => Err(Error::unavailable(server, message)),
            // The primary became a replica, either during the wait (`UNBLOCKED`) or before it ("WAIT cannot
            // be used with replica instances").
            Reply::Error(message)
                if error_code(&message) == "UNBLOCKED" || message.contains("with replica") =>
            {
                Ok(0)
            }
            Reply::Error(message) => {
                let message = format!(
                    "{message}; without WAIT a failover can lose a held lock: allow WAIT, or accept the risk \
                     with --replicas 0 or ClientOptions::replicas(0)"
                );
                let no_key = b"";
                Err(Error::refused(server, no_key, message))
            }
            reply => Ok(reply.integer().unwrap_or(0) as usize),
        }
    }

    /// Whether the server is still the primary, although only `confirmed` of its replicas have confirmed a
    /// write.
    async fn is_vouched_for(&self, Route { node, connection }: &Route, confirmed: usize) -> bool {
        let started_at = self.context().clock.now();
        if started_at < node.record.lock().vouched_until {
            return true;
        }
        let is_primary = match (&node.location, self.cluster.get()) {
            (Location::Sentinels(sentinels), _) => {
                sentinels.vouch_for(&self.connector, connection.server()).await
            }
            (_, Some(cluster)) => cluster.vouches_for(node).await,
            _ => return self.outnumbers_missing_replicas(node, confirmed).await,
        };
        if is_primary {
            node.record.lock().vouched_until = started_at + VOUCHING_LIFETIME;
        }
        is_primary
    }

    /// Whether a primary with neither sentinels nor a cluster still has a majority. An operator or a hosting
    /// service may have promoted any missing replica, so each one counts against the primary. The exception
    /// is a replica whose port refuses connections, because its process has ended.
    async fn outnumbers_missing_replicas(&self, node: &Node, confirmed: usize) -> bool {
        // `accept_majority` returns whether the primary and the replicas that confirmed are a majority. If
        // they are, it also stops expecting the missing replicas.
        if node.record.lock().accept_majority(confirmed) {
            return true;
        }
        let (context, missing) = (self.context(), node.record.lock().missing.clone());
        let probes = missing.iter().map(|address| async move {
            let (host, port) = address;
            let probe = self.connector.sockets.is_port_closed(host, *port);
            if context.with_timeout(context.options.peer_timeout(), probe).await == Some(true) {
                node.record.lock().forget_replica(address);
            }
        });
        join_all(probes).await;
        node.record.lock().accept_majority(confirmed)
    }

    /// Reads the server's replicas and eviction policy again. If the server refuses, the old status is kept.
    async fn refresh_status(&self, route: &Route, deadline: Moment) -> Result<(), Error> {
        let status = match route.connection.capabilities.replica_counting {
            ReplicaCounting::Never => None,
            ReplicaCounting::ByInfo => {
                // Before Redis 7, INFO takes one section at a time.
                let [replication, memory] = [&b"replication"[..], b"memory"]
                    .map(|section| route.connection.send(&[b"INFO", section]));
                match (
                    self.receive(route, replication, deadline).await?,
                    self.receive(route, memory, deadline).await?,
                ) {
                    (Reply::Error(_), _) | (_, Reply::Error(_)) => None,
                    (replication, memory) => {
                        Some(ServerStatus::from_info(&(replication.text() + &memory.text())))
                    }
                }
            }
            counting @ ReplicaCounting::ByWait { .. } => self.count_by_wait(route, counting).await,
        };
        if let Some(status) = status {
            route.node.record.lock().update(status, self.context().clock.now());
        }
        Ok(())
    }

    /// Counts the replicas with `WAIT`. `WAIT` reports how many replicas have its connection's writes. The
    /// connection for subscriptions has written nothing, so on that connection every online replica counts.
    async fn count_by_wait(&self, route: &Route, counting: ReplicaCounting) -> Option<ServerStatus> {
        let query = async {
            let connection = route.node.connect(Purpose::Subscriptions).await.ok()?;
            let count = connection.call(counting.wait_command()).await.ok()?.integer()?;
            // After a Sentinel failover this connection may lead to another server, whose count is of no use.
            (connection.server() == route.connection.server()).then_some(count as usize)
        };
        let Some(count) = self.context().with_timeout(self.context().options.peer_timeout(), query).await
        else {
            // The query timed out, so its connection may be dead.
            route.node.connection_if_open(Purpose::Subscriptions).inspect(|it| it.state.close());
            return None;
        };
        Some(ServerStatus { replicas: count?, ..ServerStatus::default() })
    }
}
