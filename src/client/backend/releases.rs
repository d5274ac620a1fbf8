//! Runs releases in background tasks, so that they finish even if their caller has been dropped.

use std::sync::Arc;

use tokio::sync::watch;
use tokio::task::JoinHandle;

use crate::client::base::Error;
use crate::client::kinds::{OwnedRelease, Release};
use crate::client::transport::{Answer, Deployment, SentRequest};

/// Tracks the releases that are under way. Nothing is sent on the channel: each release's task holds a
/// receiver until it ends or is cancelled, so the channel is closed exactly when no release is running.
#[derive(Default)]
pub(super) struct BackgroundReleases(watch::Sender<()>);

impl BackgroundReleases {
    /// Spawns a task that completes a release. `started` is the result of [`Deployment::start`], which is
    /// `None` if no connection was open.
    pub fn finish(
        &self,
        deployment: &Arc<Deployment>,
        request: Release,
        started: Option<SentRequest>,
    ) -> JoinHandle<Result<Answer, Error>> {
        let runtime = &deployment.context().runtime;
        let (deployment, release) = (deployment.clone(), OwnedRelease::from(request));
        let under_way = self.0.subscribe();
        runtime.spawn(async move {
            let request = release.as_request();
            let answer = deployment.finish(&request, started).await;
            if let Err(error) = &answer {
                tracing::debug!(lock = request.lock.name, %error, "release failed; the lease will run out");
            }
            drop(under_way);
            answer
        })
    }

    /// Completes once no release is under way.
    pub async fn flush(&self) {
        self.0.closed().await;
    }
}
