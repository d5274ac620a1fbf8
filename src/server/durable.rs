//! The extra work of a server with a data directory: recovering, running the journal, and closing it.

use std::io;
use std::path::PathBuf;
use std::time::Duration;

use super::shared::Shared;
use crate::clock::Clock;
use crate::engine::store::{DATABASES, Store};
use crate::journal::{Compaction, Directory, Journal, JournalError, NextStep, Options, SystemDirectory};

/// How often an idle server checks whether to compact the journal. If locks are held, it also writes a
/// *heartbeat* this often: an empty journal record that shows that the server was still running at that time.
const IDLE_CHECK_PERIOD: Duration = Duration::from_millis(500);

/// The server's data directory and the options of its journal.
#[derive(Default)]
pub(crate) struct Storage {
    /// `None` if the server keeps its data only in memory.
    pub location: Option<Location>,
    pub options: Options,
}

pub(crate) enum Location {
    Path(PathBuf),
    #[cfg(test)]
    /// A directory on a simulated disk.
    Simulated(Box<dyn Directory>),
}

impl Storage {
    /// Opens the journal and recovers its data. Returns `None` if the server keeps its data only in memory.
    pub(super) fn open(self, clock: &Clock) -> Result<Option<(Journal, Store)>, JournalError> {
        let directory: Box<dyn Directory> = match self.location {
            None => return Ok(None),
            Some(Location::Path(path)) => Box::new(SystemDirectory::lock(&path)?),
            #[cfg(test)]
            Some(Location::Simulated(directory)) => directory,
        };
        let path = directory.path().to_owned();
        let (journal, store) = Journal::open(directory, self.options, || clock.read())?;
        let keys: usize = (0..DATABASES).map(|db| store.database(db).entries.len()).sum();
        tracing::info!("keeping data in {} ({keys} keys recovered)", path.display());
        Ok(Some((journal, store)))
    }
}

impl Shared {
    /// Runs the journal's syncs and compactions for as long as the server runs, and stops the server if the
    /// journal fails.
    pub async fn run_journal(&self) {
        let Some(journal) = &self.journal else { return };
        tokio::select! {
            biased;
            // `coordinate` passes queued records to the writer thread, and reports when they are on disk.
            () = journal.coordinate() => {}
            _ = self.compact(journal) => {}
            () = self.record_heartbeats_while_idle(journal) => {}
        }
        self.stop();
    }

    /// Compacts the journal whenever that is due, in short steps between which requests are served. It
    /// returns only if the journal fails.
    async fn compact(&self, journal: &Journal) -> io::Result<()> {
        loop {
            let begun = self
                .with_engine(|engine| Compaction::begin_if_due(journal, engine.now(), engine.store_mut()));
            let Some(mut compaction) = begun else {
                let _ = tokio::time::timeout(IDLE_CHECK_PERIOD, journal.wait_for_progress()).await;
                continue;
            };
            loop {
                match self.with_engine(|engine| compaction.step(journal, engine.now(), engine.store_mut())) {
                    NextStep::AfterSync => journal.wait_until_persisted(journal.position()).await?,
                    NextStep::AtOnce => tokio::task::yield_now().await,
                    NextStep::Done => break,
                }
            }
            journal.wait_until_persisted(journal.position()).await?;
        }
    }

    /// Periodically writes a heartbeat while locks are held and nothing else is written. Recovery assumes
    /// that a crash happened at the time of the last record, and computes each lock's remaining lease from
    /// that time.
    async fn record_heartbeats_while_idle(&self, journal: &Journal) {
        loop {
            let position = journal.position();
            tokio::time::sleep(IDLE_CHECK_PERIOD).await;
            self.with_engine(|engine| {
                let has_locks = (0..DATABASES).any(|db| engine.store().database(db).locks > 0);
                let is_clock_running = !engine.now().frozen;
                if has_locks && journal.position() == position && is_clock_running {
                    journal.record_heartbeat(engine.now());
                }
            });
        }
    }

    /// Records the time of the stop, syncs the journal and unlocks the data directory.
    pub fn close_journal(&self) -> Result<(), JournalError> {
        let Some(journal) = &self.journal else { return Ok(()) };
        self.with_engine(|engine| journal.record_heartbeat(engine.now()));
        journal.close()
    }
}
