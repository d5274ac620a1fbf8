//! The fourth layer: it carries out an operation on one deployment, or on a majority of a Redlock's.
//!
//! The layers above see one [`Backend`] either way.

mod redlock;
mod releases;

use std::sync::Arc;

use self::redlock::Nodes;
use self::releases::BackgroundReleases;
use super::base::{Backoff, Context, Error};
use super::kinds::{Acquire, Call, Release, Renew, Verdict};
use super::transport::{ConnectionObserver, Connector, Deployment, Location, Reply, Retries, Subscription};

/// The servers of one client.
pub(super) struct Backend {
    servers: Servers,
    releases: BackgroundReleases,
}

enum Servers {
    One(Arc<Deployment>),
    Redlock(Nodes),
}

impl Backend {
    /// Several locations make a Redlock. `retries` applies if there is only one.
    pub fn new(
        context: &Arc<Context>,
        observer: Arc<dyn ConnectionObserver>,
        mut locations: Vec<Location>,
        retries: Retries,
    ) -> Backend {
        let connector = Connector::new(context, observer);
        let servers = match locations.len() {
            1 => Servers::One(Deployment::new(&connector, locations.remove(0), retries)),
            _ => Servers::Redlock(Nodes(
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
            Servers::Redlock(Nodes(nodes)) => nodes,
        }
    }

    /// Whether the server is one in this process that has been dropped, so that waiting is pointless.
    pub fn has_shut_down(&self) -> bool {
        self.deployments().iter().any(|deployment| deployment.has_shut_down())
    }

    /// Makes first contact, and keeps trying until the client's timeout.
    pub async fn connect(&self) -> Result<(), Error> {
        let context = self.deployments()[0].context();
        let give_up = context.clock.now() + context.options.timeout;
        let mut backoff = Backoff::for_reconnecting();
        loop {
            let outcome = match &self.servers {
                Servers::One(deployment) => {
                    match context.before(context.end_of_attempt(give_up), deployment.connect()).await {
                        Some(connected) => connected.map(drop),
                        None => Err(Error::no_reply(&deployment.address())),
                    }
                }
                Servers::Redlock(nodes) => nodes.connect().await,
            };
            if !outcome.as_ref().is_err_and(Error::may_pass) {
                return outcome;
            }
            backoff.pause(context, give_up).await;
            if context.clock.now() >= give_up {
                return outcome;
            }
        }
    }

    pub async fn acquire(&self, request: Acquire<'_>) -> Result<Verdict, Error> {
        match &self.servers {
            Servers::One(deployment) => Verdict::of(&deployment.request(&request).await?),
            Servers::Redlock(nodes) => Ok(Box::pin(nodes.acquire(request)).await),
        }
    }

    /// Returns for each hold whether it is still held, or why that is not known.
    pub async fn renew(&self, request: Renew<'_>) -> Vec<Result<bool, Error>> {
        match &self.servers {
            Servers::One(deployment) => {
                match deployment.request(&request).await.and_then(|it| request.held(&it)) {
                    Ok(held) => held.into_iter().map(Ok).collect(),
                    Err(error) => vec![Err(error); request.holds.len()],
                }
            }
            Servers::Redlock(nodes) => nodes.renew(request).await,
        }
    }

    /// Returns whether the lock was held to the end.
    pub async fn release(&self, request: &Release) -> Result<bool, Error> {
        match &self.servers {
            Servers::One(deployment) => Ok(Release::was_held(&deployment.request(request).await?)),
            Servers::Redlock(nodes) => Box::pin(nodes.release(request, &self.releases)).await,
        }
    }

    /// Writes the release before it returns, if a connection is open, and never blocks.
    pub fn release_in_background(&self, request: &Release) {
        for deployment in self.deployments() {
            match deployment.start(request) {
                Some(started) if started.has_succeeded() => {}
                started => drop(self.releases.finish(deployment, request, started)),
            }
        }
    }

    /// Completes once no release is under way in the background.
    pub async fn flush(&self) {
        self.releases.flush().await;
    }

    pub async fn call(&self, request: Call<'_>) -> Result<Reply, Error> {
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
