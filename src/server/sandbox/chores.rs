//! The sandbox's work that takes time, done on the server's thread while the asking session is blocked.

use std::sync::Arc;
use std::time::Duration;

use tokio::sync::mpsc::UnboundedReceiver;

use crate::engine::supervisor::Errand;
use crate::engine::{DbKey, Engine};
use crate::sandbox::{self, Chore, SECOND_TRY};
use crate::server::core::Core;

pub(super) async fn work(core: Arc<Core>, mut chores: UnboundedReceiver<(Errand, Chore)>) {
    while let Some((errand, chore)) = chores.recv().await {
        tokio::spawn(run(Arc::clone(&core), errand, chore));
    }
}

async fn run(core: Arc<Core>, errand: Errand, chore: Chore) {
    match chore {
        Chore::Advance(span) => {
            core.advance(span).await;
            core.with_engine(|engine| engine.finish_errand(errand, |reply| reply.ok()));
        }
        Chore::Await { lock, count, timeout } => {
            let came =
                await_waiters(&core, &lock, count, timeout, |engine| engine.awaits_errand(errand)).await;
            core.with_engine(|engine| engine.finish_errand(errand, |reply| reply.flag(came)));
        }
    }
}

/// Whether `count` clients came to wait for the lock in time. It gives up once the answer is not `wanted`.
pub(super) async fn await_waiters(
    core: &Core,
    lock: &DbKey,
    count: usize,
    timeout: Duration,
    wanted: impl Fn(&Engine) -> bool,
) -> bool {
    let give_up = core.clock.read().real + timeout;
    let activity =
        core.with_engine(|engine| sandbox::with(engine, |overseer, _| Arc::clone(&overseer.activity)));
    loop {
        let active = activity.notified();
        let (waiting, now, is_wanted) = core.with_engine(|engine| {
            let waiting =
                sandbox::with(engine, |overseer, engine| overseer.ledger.waiting(engine.now(), lock));
            (waiting, engine.now().real, wanted(engine))
        });
        if waiting >= count || now >= give_up || !is_wanted {
            return waiting >= count;
        }
        // A subscriber that never tries again comes to count with no activity at all.
        let _quiet = tokio::time::timeout((give_up - now).min(SECOND_TRY), active).await;
    }
}
