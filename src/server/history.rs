//! The background work for a server's [history](crate::history) of *incidents*, such as an expired lease or a
//! deadlock. The engine records most incidents in memory as they happen. Once a second, a task here looks for
//! deadlocks and for polling clients that gave up after a long wait. It then writes the new incidents to the
//! log and the data directory.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;

use super::ServerBuilder;
use super::durable::Location;
use super::shared::Shared;
use crate::engine::Engine;
use crate::engine::store::Incidents;
use crate::history::{self, HistoryFile, PeriodicCheck};

const CHECK_PERIOD: Duration = Duration::from_secs(1);

/// A hold or a wait that lasts at least this long is an incident.
#[derive(Clone, Copy)]
pub(super) struct Thresholds {
    hold: Duration,
    wait: Duration,
}

impl ServerBuilder {
    /// Keeps a history of expired leases, forced releases, deadlocks, holds that last at least `long_hold`
    /// and waits that last at least `long_wait`. The history is logged, served by `LOCK.HISTORY`, and stored
    /// in the [`dir`](Self::dir).
    pub fn history(mut self, long_hold: Duration, long_wait: Duration) -> Self {
        self.history = Some(Thresholds { hold: long_hold, wait: long_wait });
        self
    }

    /// The data directory, if the server has one.
    pub(super) fn directory(&self) -> Option<PathBuf> {
        if let Some(Location::Path(path)) = &self.storage.location { Some(path.clone()) } else { None }
    }
}

/// Writes incidents to the log and to the history file.
pub(super) struct HistoryWriter {
    /// The history file, if the server has a data directory and could read the file.
    file: Option<HistoryFile>,
    /// How many incidents have been written so far, including those of earlier runs.
    written_count: u64,
}

impl HistoryWriter {
    /// Turns on the engine's history, and loads the incidents of earlier runs from the data directory.
    pub fn install(engine: &mut Engine, thresholds: Thresholds, directory: Option<PathBuf>) -> HistoryWriter {
        let ms = |span: Duration| span.as_millis().try_into().unwrap_or(i64::MAX);
        let mut incidents = Incidents::new(ms(thresholds.hold), ms(thresholds.wait));
        let (file, earlier) = directory.as_deref().and_then(HistoryFile::open).unzip();
        earlier.into_iter().flatten().for_each(|incident| incidents.record(incident));
        let writer = HistoryWriter { file, written_count: incidents.count() };
        engine.store_mut().incidents = Some(Box::new(incidents));
        let acl_category = "lock";
        engine.add_commands(acl_category, history::COMMANDS);
        writer
    }
}

impl Shared {
    /// Checks for incidents and writes them out, for as long as the server runs. It returns at once if the
    /// server keeps no history.
    pub async fn run_history(self: Arc<Shared>) {
        let mut periodic_check = PeriodicCheck::default();
        while let Some(writer) = &self.history {
            tokio::time::sleep(CHECK_PERIOD).await;
            let recorded_count = self.with_engine(|engine| {
                periodic_check.run(engine);
                engine.store().incidents.as_ref().map(|incidents| incidents.count())
            });
            if recorded_count != Some(writer.lock().written_count) {
                let shared = Arc::clone(&self);
                // An error means that the server is stopping. It can be ignored, because the server writes
                // the history once more as it stops.
                let _ = tokio::task::spawn_blocking(move || shared.write_history()).await;
            }
        }
    }

    /// Logs and stores the new incidents. This may wait for the disk, but never while it holds the engine's
    /// mutex.
    pub fn write_history(&self) {
        let Some(mut writer) = self.history.as_ref().map(Mutex::lock) else { return };
        // If the file is to be rewritten instead of appended to, it needs every incident that is in memory.
        let is_rewrite_due = writer.file.as_ref().is_some_and(HistoryFile::is_rewrite_due);
        let ((new, recorded_count), all) = self.read_engine(|engine| {
            let all = is_rewrite_due.then(|| {
                let (incidents, _recorded_count) = history::incidents_after(engine, 0);
                incidents
            });
            (history::incidents_after(engine, writer.written_count), all)
        });
        new.iter().for_each(|incident| history::log(incident));
        writer.written_count = recorded_count;
        if let Some(file) = writer.file.as_mut().filter(|_| !new.is_empty()) {
            file.write(&all.unwrap_or(new));
        }
    }
}
