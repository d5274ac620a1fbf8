//! The [`Sandbox`] methods that report who held which lock, who waits, and which mistakes were found.

use std::sync::Arc;
use std::time::Duration;

use super::{Sandbox, tasks};
use crate::engine::{DbKey, Engine};
use crate::sandbox::{self, report, timeline};
use crate::server::block_on;
use crate::tracker::{Finding, FindingKind, History, IgnoreRule, Quorum, Severity, Tracker};

impl Sandbox {
    fn with_tracker<T>(&self, work: impl FnOnce(&mut Tracker, &Engine) -> T) -> T {
        self.shared.with_engine(|engine| engine.with_observer(work))
    }

    /// Completes with true once at least `count` clients wait for a lock in database 0, or with false
    /// after `timeout` of real time. Queued, subscribed and polling waiters all count. Cancel safe.
    pub async fn await_waiters(&self, key: impl AsRef<[u8]>, count: usize, timeout: Duration) -> bool {
        let (shared, lock) = (Arc::clone(&self.shared), DbKey::new(0, key.as_ref()));
        // This check ends the wait early when a network client disconnects. A Rust caller has no connection
        // to lose.
        let caller_is_waiting = |_: &Engine| true;
        // The wait runs on the server's thread, so that the caller needs no runtime.
        let wait =
            async move { tasks::await_waiters(&shared, &lock, count, timeout, caller_is_waiting).await };
        self.shared.runtime.spawn(wait).await.unwrap_or(false)
    }

    /// Like [`await_waiters`](Sandbox::await_waiters), but blocks the calling thread.
    #[must_use = "false means that the clients did not come"]
    pub fn await_waiters_blocking(&self, key: impl AsRef<[u8]>, count: usize, timeout: Duration) -> bool {
        block_on(self.await_waiters(key, count, timeout))
    }

    /// What has happened to every lock.
    pub fn history(&self) -> History {
        self.with_tracker(|tracker, engine| tracker.history(engine.now(), None))
    }

    /// What has happened to the lock of this name, in any database.
    pub fn history_of(&self, key: impl AsRef<[u8]>) -> History {
        self.with_tracker(|tracker, engine| tracker.history(engine.now(), Some(key.as_ref())))
    }

    /// The mistakes that are proven by the requests since the last reset. The test is assumed to be over, so
    /// leaving a lock held can also be a mistake. Correct lock code has no findings.
    ///
    /// ```
    /// let sandbox = leasehold::Server::builder().manual_clock().start_sandbox()?;
    /// sandbox.call(["LOCK.ACQUIRE", "door", "ann", "LEASE", "5000"]);
    /// sandbox.advance(std::time::Duration::from_secs(5));
    /// sandbox.call(["LOCK.RELEASE", "door", "ann"]);
    /// assert_eq!(sandbox.findings()[0].kind, leasehold::FindingKind::ExpiredWhileHeld);
    /// # Ok::<(), leasehold::StartError>(())
    /// ```
    pub fn findings(&self) -> Vec<Finding> {
        let with_hints = false;
        self.shared.with_engine(|engine| report::read_findings(engine, with_hints))
    }

    /// The suspected mistakes since the last reset, which the traffic does not prove. Correct lock code may
    /// have some.
    pub fn hints(&self) -> Vec<Finding> {
        let mut hints = self.with_tracker(Tracker::findings);
        hints.retain(|hint| hint.severity == Severity::Hint);
        hints
    }

    /// The findings of a whole test suite. These are the findings of earlier tests that were not read before
    /// a reset, followed by the current [`findings`](Sandbox::findings).
    pub fn findings_of_run(&self) -> Vec<Finding> {
        let findings = records([self]).into_iter().flat_map(|record| record.findings);
        findings.filter(|finding| finding.severity == Severity::Finding).collect()
    }

    /// Suppresses findings and hints about the keys that match a glob, until the next reset. `kind` limits
    /// this to one kind. Fails if the glob is incomplete, as with an unclosed `[`.
    pub fn ignore(&self, glob: impl AsRef<[u8]>, kind: Option<FindingKind>) -> Result<(), String> {
        let ignore = IgnoreRule::new(glob.as_ref(), kind)?;
        self.with_tracker(|tracker, _| tracker.ignore(ignore));
        Ok(())
    }

    /// Like [`ignore`](Sandbox::ignore), but the rule is not removed by a reset.
    pub fn always_ignore(&self, glob: impl AsRef<[u8]>, kind: Option<FindingKind>) -> Result<(), String> {
        let ignore = IgnoreRule::new(glob.as_ref(), kind)?;
        self.shared.with_engine(|engine| sandbox::always_ignore(engine, ignore));
        Ok(())
    }

    /// Tells sandboxes that they are the nodes of a Redlock, so that an owner is not counted as a holder
    /// unless a majority of them grant the lock.
    ///
    /// # Panics
    ///
    /// If there are more than 64 nodes.
    pub fn group(nodes: &[Sandbox]) {
        assert!(nodes.len() <= Quorum::MAX_NODES, "a group has at most {} nodes", Quorum::MAX_NODES);
        for (node, quorum) in nodes.iter().zip(Quorum::of(nodes.len())) {
            node.with_tracker(|tracker, _| tracker.join_quorum(quorum));
        }
    }

    /// The history and the findings as one self-contained HTML page.
    pub fn timeline(&self) -> String {
        Sandbox::timeline_of([self])
    }

    /// One [`timeline`](Sandbox::timeline) page for several sandboxes, such as the nodes of a Redlock.
    pub fn timeline_of<'a>(nodes: impl IntoIterator<Item = &'a Sandbox>) -> String {
        timeline::page(&records(nodes))
    }

    /// The [test suite's findings](Sandbox::findings_of_run) and the hints of one or more sandboxes, as JSON.
    pub fn report_of<'a>(nodes: impl IntoIterator<Item = &'a Sandbox>) -> String {
        report::to_json(&records(nodes))
    }
}

/// Each node's history and findings: one record for each earlier test that left findings unread, and one for
/// the current test.
fn records<'a>(nodes: impl IntoIterator<Item = &'a Sandbox>) -> Vec<timeline::Record> {
    let of_node =
        |(number, node): (usize, &Sandbox)| node.shared.with_engine(|engine| report::records(engine, number));
    (1..).zip(nodes).flat_map(of_node).collect()
}
