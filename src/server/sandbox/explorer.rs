//! The Rust API of the explorer, which reruns a test on an embedded sandbox with one fault at a time.
//!
//! Each rerun is a *trial*. Its fault is an error, a lost reply, or a *rival*: a simulated client that takes
//! the test's lock. The logic is in `sandbox::explorer`, and this file adds the parts that wait.

use std::fmt;
use std::future::poll_fn;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::pin::pin;
use std::process::{ExitCode, Termination};
use std::sync::Arc;
use std::task::Poll;
use std::time::Duration;

use super::Sandbox;
use crate::engine::Engine;
use crate::sandbox::explorer::{
    self, Ending, Exploration, ExploreError, ExploreOptions, Runs, Trial, TrialResult,
};
use crate::server::block_on;
use crate::server::shared::Shared;

/// How long to wait after a run for a release that is still in flight.
const RELEASE_GRACE: Duration = Duration::from_secs(1);
const RELEASE_POLL_INTERVAL: Duration = Duration::from_millis(5);

/// How often to check whether the program has stalled, which means that it has long been inactive.
const STALL_POLL_INTERVAL: Duration = Duration::from_millis(250);

impl Sandbox {
    /// Runs a test with no faults, and then reruns it once for each fault at each place where it uses a lock.
    /// The sandbox is reset before and after each run. A rerun is allowed to fail or panic. If a rerun hangs,
    /// its future is dropped.
    ///
    /// ```
    /// use leasehold::{ExploreOptions, Sandbox, Wait};
    ///
    /// # #[tokio::main(flavor = "current_thread")]
    /// # async fn main() -> Result<(), Box<dyn std::error::Error>> {
    /// let sandbox = Sandbox::start()?;
    /// let test = async || {
    ///     let guard = sandbox.client().lock("door").acquire(Wait::NONE).await?;
    ///     guard.release().await
    /// };
    /// let exploration = sandbox.explore(ExploreOptions::default(), test).await?;
    /// assert!(!exploration.has_findings(), "{exploration}");
    /// # Ok(())
    /// # }
    /// ```
    pub async fn explore<T: Termination>(
        &self,
        options: ExploreOptions,
        mut test: impl AsyncFnMut() -> T,
    ) -> Result<Exploration, ExploreError> {
        self.reset();
        let explorer = self.explorer(options);
        if test().await.report() != ExitCode::SUCCESS {
            return Err(ExploreError::FirstRunFailed);
        }
        explorer.finish().await;
        for trial in explorer.trials()? {
            self.reset();
            explorer.begin(&trial.id)?;
            let mut run = pin!(test());
            let run =
                poll_fn(|context| match catch_unwind(AssertUnwindSafe(|| run.as_mut().poll(context))) {
                    Ok(Poll::Pending) => Poll::Pending,
                    _returned_or_panicked => Poll::Ready(()),
                });
            tokio::select! {
                biased;
                () = run => explorer.finish().await,
                () = explorer.timed_out() => explorer.abort().await,
            };
        }
        self.reset();
        Ok(explorer.report())
    }

    /// As [`explore`](Sandbox::explore), for a test that blocks. A test that hangs cannot be stopped.
    pub fn explore_blocking<T: Termination>(
        &self,
        options: ExploreOptions,
        mut test: impl FnMut() -> T,
    ) -> Result<Exploration, ExploreError> {
        block_on(self.explore(options, async || test()))
    }

    /// Starts to record the *first run*, which has no faults, for a caller that runs the program itself.
    pub fn explorer(&self, options: ExploreOptions) -> Explorer {
        self.shared.with_engine(|engine| explorer::start(engine, options));
        Explorer { shared: Arc::clone(&self.shared) }
    }
}

/// An exploration that is under way. Dropping it ends the exploration.
///
/// The caller runs the program and calls [`finish`](Self::finish). Then, for each of the
/// [`trials`](Self::trials), it resets the sandbox, calls [`begin`](Self::begin), runs the program and calls
/// `finish` again.
///
/// # Panics
///
/// The methods panic once a client has ended the exploration with `SANDBOX.EXPLORE END`.
pub struct Explorer {
    shared: Arc<Shared>,
}

const ENDED_MESSAGE: &str = "the exploration has been ended from elsewhere";

impl Explorer {
    /// The trials to run, once the first run is finished.
    pub fn trials(&self) -> Result<Vec<Trial>, ExploreError> {
        self.with_runs(|runs, _| runs.trials())
    }

    /// Sets up this trial's fault for the next run of the program.
    pub fn begin(&self, id: &str) -> Result<Trial, ExploreError> {
        self.with_runs(|runs, engine| runs.begin(engine, id))
    }

    /// Returns the result of a run that has ended by itself, whether it failed or not. If the run has left a
    /// lock held and a connection open, this waits up to a second for a release. The findings in the result
    /// are marked as read, so after the next reset [`Sandbox::findings_of_run`] does not report them again.
    pub async fn finish(&self) -> TrialResult {
        self.conclude(Ending::Finished).await
    }

    /// As [`finish`](Self::finish), but blocks the calling thread.
    pub fn finish_blocking(&self) -> TrialResult {
        block_on(self.finish())
    }

    /// Returns the result of a run that the caller has stopped. A lock that is still held is a finding only
    /// if the program had long been idle, and so was not about to release it.
    pub async fn abort(&self) -> TrialResult {
        self.conclude(Ending::Aborted).await
    }

    /// Completes once the program has been inactive for a long time since the trial's fault, or the trial
    /// has taken far longer than the first run. Cancel safe.
    pub async fn timed_out(&self) {
        let shared = &self.shared;
        let deadline = shared.clock.read().real + self.with_runs(|runs, _| runs.time_limit());
        while shared.clock.read().real < deadline && !self.with_runs(|runs, engine| runs.has_stalled(engine))
        {
            // The sleep runs on the server's thread, so that the caller needs no runtime. It fails if the
            // server has stopped.
            if shared.runtime.spawn(async { tokio::time::sleep(STALL_POLL_INTERVAL).await }).await.is_err() {
                return;
            }
        }
    }

    /// The results so far.
    pub fn report(&self) -> Exploration {
        self.with_runs(|runs, _| runs.report())
    }

    /// The history and the findings of the last run that has a result, as one self-contained HTML page.
    pub fn timeline(&self) -> String {
        self.with_runs(|runs, _| runs.timeline())
    }

    async fn conclude(&self, ending: Ending) -> TrialResult {
        let shared = Arc::clone(&self.shared);
        let result = self.shared.runtime.spawn(async move { conclude(&shared, ending).await }).await;
        // The task fails if the server has stopped. No more requests can arrive then, so the run is
        // concluded here without waiting.
        result.ok().flatten().unwrap_or_else(|| self.with_runs(|runs, engine| runs.conclude(engine, ending)))
    }

    /// Calls `work` with the explorer's record of the first run and the trials, while the engine is locked.
    fn with_runs<T>(&self, work: impl FnOnce(&mut Runs, &mut Engine) -> T) -> T {
        let work =
            |engine: &mut Engine| explorer::with_state(engine, |state, engine| work(&mut state.runs, engine));
        self.shared.with_engine(work).expect(ENDED_MESSAGE)
    }
}

impl Drop for Explorer {
    fn drop(&mut self) {
        // This fails only if the server panics, and a destructor must not raise that panic again.
        let _ = self.shared.try_with_engine(explorer::end);
    }
}

impl fmt::Debug for Explorer {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.debug_struct("Explorer").finish_non_exhaustive()
    }
}

/// Returns a run's result once the requests that are in flight have arrived, or `None` if no exploration is
/// under way. This must run on the server's thread.
pub(super) async fn conclude(shared: &Shared, ending: Ending) -> Option<TrialResult> {
    shared.wait_until_idle().await;
    let deadline = shared.clock.read().real + RELEASE_GRACE;
    while ending == Ending::Finished
        && shared.clock.read().real < deadline
        && shared.with_engine(|engine| {
            explorer::with_state(engine, |state, engine| state.awaits_release(engine))
        })?
    {
        tokio::time::sleep(RELEASE_POLL_INTERVAL).await;
    }
    shared.with_engine(|engine| {
        explorer::with_state(engine, |state, engine| state.runs.conclude(engine, ending))
    })
}
