//! The sandbox's work that takes time, done on the server's thread while the asking session is blocked.

use std::sync::Arc;

use tokio::sync::mpsc::UnboundedReceiver;

use crate::engine::supervisor::Errand;
use crate::sandbox::Chore;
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
    }
}
