//! The extra work of a server with a data directory: recovering, running the journal, and closing it.

use std::io;
use std::path::PathBuf;
use std::time::Duration;

use super::shared::Shared;
use crate::clock::Clock;
use crate::engine::store::{DATABASES, Store};
use crate::journal::{Compaction, Directory, Journal, JournalError, NextStep, Options, SystemDirectory};

/// How often a quiet server records the time while locks are held, and looks whether to compact.
const QUIET_PERIOD: Duration = Duration::from_millis(500);

/// Where a server keeps its data, and how.
#[derive(Default)]
pub(crate) struct Storage {
    pub location: Option<Location>,
    pub options: Options,
}

pub(crate) enum Location {
    Path(PathBuf),
    #[cfg(test)]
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
    /// Runs for as long as the server does, and stops it if the journal fails.
    pub async fn keep_journal(&self) {
        let Some(journal) = &self.journal else { return };
        tokio::select! {
            biased;
            () = journal.coordinate() => {}
            _failed = self.compact(journal) => {}
            () = self.record_quiet_time(journal) => {}
        }
        self.stop();
    }

    async fn compact(&self, journal: &Journal) -> io::Result<()> {
        loop {
            let due = self
                .with_engine(|engine| Compaction::begin_if_due(journal, engine.now(), engine.store_mut()));
            let Some(mut compaction) = due else {
                let _quiet = tokio::time::timeout(QUIET_PERIOD, journal.progress()).await;
                continue;
            };
            loop {
                match self.with_engine(|engine| compaction.step(journal, engine.now(), engine.store_mut())) {
                    NextStep::AfterSync => journal.secured(journal.position()).await?,
                    NextStep::AtOnce => tokio::task::yield_now().await,
                    NextStep::Done => break,
                }
            }
            journal.secured(journal.position()).await?;
        }
    }

    /// Recovery takes the time of the last record as the time of a crash, and works out each lock's remaining
    /// lease from it. So while any lock is held, a quiet server still writes a record now and then.
    async fn record_quiet_time(&self, journal: &Journal) {
        loop {
            let position = journal.position();
            tokio::time::sleep(QUIET_PERIOD).await;
            self.with_engine(|engine| {
                let has_locks = (0..DATABASES).any(|db| engine.store().database(db).locks > 0);
                if has_locks && journal.position() == position && !engine.now().frozen {
                    journal.record_heartbeat(engine.now());
                }
            });
        }
    }

    /// Notes the time of the stop, syncs, and frees the directory.
    pub fn close_journal(&self) -> Result<(), JournalError> {
        let Some(journal) = &self.journal else { return Ok(()) };
        self.with_engine(|engine| journal.record_heartbeat(engine.now()));
        journal.close()
    }
}
