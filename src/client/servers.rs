//! Carries out operations on a client's one back end, or on a majority of a Redlock's.

use std::sync::Arc;
use std::time::Duration;

use tokio::sync::watch;
use tokio::task::{AbortHandle, JoinHandle};

use super::Error;
use super::claim::Claim;
use super::env::Env;
use super::ops::{Acquire, Release, Renew, Verdict};
use super::redlock;
use super::transport::{Answer, Backend, Flight};
use super::watchdog::Watchdog;

/// The inside of a client. Locks, guards and unfinished releases keep it alive.
pub(super) struct Core {
    pub env: Arc<Env>,
    pub backends: Vec<Backend>,
    pub watchdog: Arc<Watchdog>,
    watchdog_task: AbortHandle,
    /// How many releases are under way in the background.
    errands: watch::Sender<usize>,
}

impl Core {
    pub fn new(env: Arc<Env>, backends: Vec<Backend>) -> Arc<Core> {
        let watchdog = Arc::new(Watchdog::new());
        let watchdog_task = env.runtime.spawn(watchdog.clone().run(env.clone())).abort_handle();
        Arc::new(Core { env, backends, watchdog, watchdog_task, errands: watch::Sender::new(0) })
    }

    /// The back end, unless there are several to vote.
    pub fn sole(&self) -> Option<&Backend> {
        match &self.backends[..] {
            [backend] => Some(backend),
            _ => None,
        }
    }

    pub async fn acquire(&self, claim: &Arc<Claim>, wait: Duration) -> Result<Verdict, Error> {
        match self.sole() {
            Some(backend) => Verdict::of(&backend.request(&Acquire { claim, wait, notify: true }).await?),
            None => Box::pin(redlock::acquire(self, claim)).await,
        }
    }

    /// For each claim, whether it is still held, or why that is not known.
    pub async fn renew(&self, claims: &[Arc<Claim>], term: Duration) -> Vec<Result<bool, Error>> {
        let renew = Renew { claims, term };
        let Some(backend) = self.sole() else { return redlock::renew(self, &renew).await };
        match backend.request(&renew).await.and_then(|answer| renew.held(&answer)) {
            Ok(held) => held.into_iter().map(Ok).collect(),
            Err(error) => vec![Err(error); claims.len()],
        }
    }

    pub async fn renew_one(&self, claim: &Arc<Claim>, term: Duration) -> Result<bool, Error> {
        self.renew(std::slice::from_ref(claim), term).await.remove(0)
    }

    /// Returns whether the lock was held to the end.
    pub async fn release(self: &Arc<Self>, claim: &Arc<Claim>) -> Result<bool, Error> {
        match self.sole() {
            Some(backend) => Ok(Release::was_held(&backend.request(&Release(claim)).await?)),
            None => Box::pin(redlock::release(self, claim)).await,
        }
    }

    /// Sends the release before returning if a connection is open, and never blocks.
    pub fn release_in_background(&self, claim: &Arc<Claim>) {
        for (index, backend) in self.backends.iter().enumerate() {
            match backend.start(&Release(claim)) {
                Some(flight) if flight.has_landed() => claim.unregister(),
                flight => drop(self.finish_release(claim, index, flight)),
            }
        }
    }

    /// Sees a release through on one back end, whether or not anyone awaits it.
    pub fn finish_release(
        &self,
        claim: &Arc<Claim>,
        backend: usize,
        flight: Option<Flight>,
    ) -> JoinHandle<Result<Answer, Error>> {
        self.errands.send_modify(|count| *count += 1);
        let errand = Errand(claim.clone());
        self.env.runtime.spawn(async move {
            let Errand(claim) = &errand;
            let answer = claim.spec.core.backends[backend].finish(&Release(claim), flight).await;
            if let Err(error) = &answer {
                tracing::debug!(lock = claim.spec.name, %error, "release failed; the lease will run out");
            }
            answer
        })
    }

    pub async fn flush(&self) {
        let _ = self.errands.subscribe().wait_for(|count| *count == 0).await;
    }
}

impl Drop for Core {
    fn drop(&mut self) {
        self.watchdog_task.abort();
    }
}

/// Ends a background release, even one whose runtime shuts down.
struct Errand(Arc<Claim>);

impl Drop for Errand {
    fn drop(&mut self) {
        self.0.unregister();
        self.0.spec.core.errands.send_modify(|count| *count -= 1);
    }
}
