//! Runs a lock operation on a client's servers.
//!
//! A *deployment* is one keyspace: a server, a Sentinel service or a Cluster. An ordinary client has one
//! deployment. A Redlock client has several, and an operation needs a majority of them. [`Backend`] hides
//! that difference from the layers above.

mod redlock;
mod releases;

use std::sync::Arc;

use self::redlock::RedlockNodes;
use self::releases::BackgroundReleases;
use super::base::{Backoff, Context, Error};
use super::kinds::{Acquire, AcquireOutcome, Release, Renew, ScriptCall};
use super::transport::{ConnectionObserver, Connector, Deployment, Location, Reply, Retries, Subscription};

/// The servers of one client.
pub(super) struct Backend {
    servers: Servers,
    releases: BackgroundReleases,
}

enum Servers {
    One(Arc<Deployment>),
    Redlock(RedlockNodes),
}

impl Backend {
    /// Each location is the address of one deployment, and several locations make a Redlock. `retries`
    /// applies only if there is a single location.
    pub fn new(
        context: &Arc<Context>,
        observer: Arc<dyn ConnectionObserver>,
        mut locations: Vec<Location>,
        retries: Retries,
    ) -> Backend {
        let connector = Connector::new(context, observer);
        let servers = match locations.len() {
            1 => Servers::One(Deployment::new(&connector, locations.remove(0), retries)),
            _ => Servers::Redlock(RedlockNodes(
                locations
                    .into_iter()
                    .map(|location| Deployment::new(&connector, location, Retries::Few))
                    .collect(),
            )),
        };
        Backend { servers, releases: BackgroundReleases::default() }
    }

    /// The one deployment, or each node of a Redlock.
    pub fn deployments(&self) -> &[Arc<Deployment>] {
        match &self.servers {
            Servers::One(deployment) => std::slice::from_ref(deployment),
            Servers::Redlock(RedlockNodes(nodes)) => nodes,
        }
    }

    /// Whether the server ran in this process and has been dropped, so that it will never come back.
    pub fn has_shut_down(&self) -> bool {
        self.deployments().iter().any(|deployment| deployment.has_shut_down())
    }

    /// Connects for the first time, and retries until the client's timeout.
    pub async fn connect(&self) -> Result<(), Error> {
        let context = self.deployments()[0].context();
        let give_up_at = context.clock.now() + context.options.timeout;
        let mut backoff = Backoff::for_reconnecting();
        loop {
            let outcome = match &self.servers {
                Servers::One(deployment) => {
                    match context
                        .with_deadline(context.connect_deadline(give_up_at), deployment.connect())
                        .await
                    {
                        Some(connected) => connected.map(drop),
                        None => Err(Error::no_reply(&deployment.address())),
                    }
                }
                Servers::Redlock(nodes) => nodes.connect().await,
            };
            if !outcome.as_ref().is_err_and(Error::is_temporary_outage) {
                return outcome;
            }
            backoff.pause(context, give_up_at).await;
            if context.clock.now() >= give_up_at {
                return outcome;
            }
        }
    }

    pub async fn acquire(&self, request: Acquire<'_>) -> Result<AcquireOutcome, Error> {
        match &self.servers {
            Servers::One(deployment) => AcquireOutcome::from_answer(&deployment.request(&request).await?),
            Servers::Redlock(nodes) => Ok(Box::pin(nodes.acquire(request)).await),
        }
    }

    /// Returns for each lock whether it is still held, or the error that prevented an answer.
    pub async fn renew(&self, request: Renew<'_>) -> Vec<Result<bool, Error>> {
        match &self.servers {
            Servers::One(deployment) => {
                match deployment.request(&request).await.and_then(|answer| request.still_held(&answer)) {
                    Ok(held) => held.into_iter().map(Ok).collect(),
                    Err(error) => vec![Err(error); request.holds.len()],
                }
            }
            Servers::Redlock(nodes) => nodes.renew(request).await,
        }
    }

    /// Returns whether the owner still held the lock.
    pub async fn release(&self, request: Release<'_>) -> Result<bool, Error> {
        match &self.servers {
            Servers::One(deployment) => Ok(Release::was_held(&deployment.request(&request).await?)),
            Servers::Redlock(nodes) => Box::pin(nodes.release(request, &self.releases)).await,
        }
    }

    /// Releases without blocking, so that a destructor can call this. If a connection is open, the request is
    /// queued on it before this returns, and so goes ahead of any later request.
    pub fn release_in_background(&self, request: Release) {
        for deployment in self.deployments() {
            // `start` sends the request if it can do so at once. `finish` spawns a task that does the rest.
            match deployment.start(&request) {
                Some(started) if started.has_succeeded() => {}
                started => drop(self.releases.finish(deployment, request, started)),
            }
        }
    }

    /// Completes once no release is under way in the background.
    pub async fn flush(&self) {
        self.releases.flush().await;
    }

    /// Runs a script, and returns its raw reply.
    pub async fn call(&self, request: ScriptCall<'_>) -> Result<Reply, Error> {
        match &self.servers {
            Servers::One(deployment) => Ok(deployment.request(&request).await?.reply),
            Servers::Redlock(nodes) => nodes.call(request).await,
        }
    }

    /// Subscribes to a channel, or gives `None` if waiters have to poll.
    pub async fn subscribe(&self, channel: &[u8]) -> Result<Option<Subscription>, Error> {
        match &self.servers {
            Servers::One(deployment) => deployment.subscribe(channel).await,
            Servers::Redlock(_) => Ok(None),
        }
    }
}
