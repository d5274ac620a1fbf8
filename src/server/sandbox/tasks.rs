//! Carries out the sandbox's [`Task`]s on the server's thread. A task is work that has to wait, which the
//! synchronous engine cannot do.

use std::sync::Arc;
use std::time::Duration;

use tokio::sync::mpsc::UnboundedReceiver;

use crate::clock::Moment;
use crate::engine::{DbKey, Engine};
use crate::sandbox::{self, Task};
use crate::server::shared::Shared;
use crate::tracker::{RETRY_AFTER_SUBSCRIBE, Tracker};

pub(super) async fn run_all(shared: Arc<Shared>, mut tasks: UnboundedReceiver<Task>) {
    while let Some(task) = tasks.recv().await {
        tokio::spawn(run(Arc::clone(&shared), task));
    }
}

async fn run(shared: Arc<Shared>, task: Task) {
    match task {
        Task::Advance { span, is_renewing: keeps_leases_alive, reply } => {
            if keeps_leases_alive {
                advance_renewing(&shared, span).await
            } else {
                shared.advance(span).await
            }
            shared.with_engine(|engine| engine.send_deferred(reply, |out| out.ok()));
        }
        Task::Await { lock, count, timeout, reply } => {
            let has_enough_waiters =
                await_waiters(&shared, &lock, count, timeout, |engine| engine.awaits_deferred(reply)).await;
            shared.with_engine(|engine| engine.send_deferred(reply, |out| out.flag(has_enough_waiters)));
        }
        // An *obstacle* is what keeps the program under test from getting its lock during one of the
        // explorer's trials, such as a rival client that holds the lock.
        Task::UpdateObstacle { after } => {
            tokio::time::sleep(after).await;
            shared.with_engine(sandbox::explorer::update_obstacle);
        }
        // A *run* is one execution of the program under test.
        Task::ConcludeRun { ending, reply } => {
            let result = super::explorer::conclude(&shared, ending).await;
            shared.with_engine(|engine| {
                engine.send_deferred(reply, |out| sandbox::explorer::write_result(result, out))
            });
        }
        Task::WakeWaiters(lock) => shared.with_engine(|engine| sandbox::wake_waiters(engine, &lock)),
    }
}

/// Advances the clock, and keeps alive the leases that clients are renewing. The clock moves in several
/// jumps, and before each jump those leases are extended past the end of `span`. Extending them once is not
/// enough, since a client's own renewal between jumps sets its lease back to the usual length.
pub(super) async fn advance_renewing(shared: &Shared, span: Duration) {
    shared
        .advance_with(span, |Moment(end_us)| {
            shared.with_engine(|engine| sandbox::extend_renewed_leases(engine, end_us / 1000))
        })
        .await;
}

/// Waits until `count` clients wait for the lock, and returns whether that happened before the timeout. The
/// wait also ends when `caller_is_waiting` returns false.
pub(super) async fn await_waiters(
    shared: &Shared,
    lock: &DbKey,
    count: usize,
    timeout: Duration,
    caller_is_waiting: impl Fn(&Engine) -> bool,
) -> bool {
    let deadline = shared.clock.read().real + timeout;
    let activity =
        shared.with_engine(|engine| sandbox::with_hooks(engine, |hooks, _| Arc::clone(&hooks.activity)));
    loop {
        let next_activity = activity.notified();
        let (waiting, now, is_caller_waiting) = shared.with_engine(|engine| {
            let waiting = engine
                .with_observer(|tracker: &mut Tracker, engine| tracker.waiter_count(engine.now(), lock));
            (waiting, engine.now().real, caller_is_waiting(engine))
        });
        if waiting >= count || now >= deadline || !is_caller_waiting {
            return waiting >= count;
        }
        // The count is checked after each request or timer, which is what `activity` signals. It is also
        // checked every `RETRY_AFTER_SUBSCRIBE`, because a subscriber that has been silent for that long
        // starts to count as a waiter.
        let _timed_out =
            tokio::time::timeout((deadline - now).min(RETRY_AFTER_SUBSCRIBE), next_activity).await;
    }
}
