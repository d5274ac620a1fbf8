//! Tests of the journal on a simulated [`Disk`]. Most use a [`Run`], which drives an engine and its journal
//! directly, with no server. The tests in `faults` use a whole server.

mod crashes;
mod damage;
mod disk;
mod downtime;
#[cfg(feature = "client")]
mod faults;
#[cfg(feature = "client")]
#[path = "../../../tests/suite/journal/load.rs"]
mod load;
mod replay;
mod space;
mod streams;

use std::fmt::Write;

pub(crate) use self::disk::Disk;
use super::{Barrier, Compaction, Journal, JournalError, NextStep, Options};
use crate::clock::{Moment, Now};
use crate::engine::store::{DATABASES, Value};
use crate::engine::{Config, Engine, Peer, SessionId};
use crate::resp::Args;

/// The Unix time at which most tests start.
const START_MS: u64 = 1_800_000_000_000;
/// Options with which a few dozen commands trigger a compaction, and the compaction takes many steps.
/// `slack_bytes` is how many bytes of outdated records the files may hold before they are compacted.
const EAGER_COMPACTION: Options = Options { background_sync: false, slack_bytes: 2048 };

/// A clock reading at the given Unix time. Its monotonic time is arbitrary, as after a real restart.
fn clock_at(unix_ms: u64) -> Now {
    let monotonic_ms = 7000 + unix_ms % 1000;
    let moment = moment_after(Moment(0), monotonic_ms);
    Now { moment, real: moment, wall_offset_ms: (unix_ms - monotonic_ms) as i64, frozen: false }
}

fn moment_after(Moment(microseconds): Moment, ms: u64) -> Moment {
    Moment(microseconds + ms * 1000)
}

/// Blocks until the barrier releases the output that it holds. Meanwhile this function polls
/// `Journal::coordinate`, without which nothing is written to disk. `journal` may be `None` only if the
/// barrier has nothing to wait for.
pub(crate) fn wait_for_barrier<T>(barrier: &mut Barrier<T>, journal: Option<&Journal>) -> T {
    pollster::block_on(async {
        tokio::select! {
            biased;
            released = std::future::poll_fn(|cx| barrier.poll_release(cx)) => released.unwrap().unwrap(),
            () = async { journal.unwrap().coordinate().await } => panic!("the journal failed"),
        }
    })
}

/// A running engine and its journal. A test simulates a restart by starting a new `Run` on the same disk.
struct Run {
    engine: Engine,
    session: SessionId,
    journal: Journal,
    /// The compaction that is in progress, if any.
    compaction: Option<Compaction>,
}

impl Run {
    fn try_start(disk: &Disk, now: Now) -> Result<Run, JournalError> {
        let (journal, store) = Journal::open(Box::new(disk.clone()), EAGER_COMPACTION, || now)?;
        let mut engine = Engine::with_store(Config::default(), store, now);
        let session = engine.open(Peer::in_process()).unwrap();
        Ok(Run { engine, session, journal, compaction: None })
    }

    fn start(disk: &Disk, unix_ms: u64) -> Run {
        Run::try_start(disk, clock_at(unix_ms)).unwrap()
    }

    /// Runs a command, without waiting for the disk, and returns its reply.
    fn send(&mut self, command: &str) -> String {
        let words: Vec<_> = command.split(' ').map(str::as_bytes).collect();
        self.engine.execute(self.session, Args(&words));
        self.engine.commit();
        let mut output = Vec::new();
        self.engine.take_output(self.session, &mut output);
        String::from_utf8_lossy(&output).trim().into()
    }

    /// Runs a command and waits for the disk, so that its changes get a journal record of their own.
    fn call(&mut self, command: &str) -> String {
        let reply = self.send(command);
        self.wait_until_persisted();
        reply
    }

    fn wait_until_persisted(&self) {
        assert!(self.try_wait_until_persisted(), "the journal failed");
    }

    /// Waits until every change so far is on disk. Returns false if the journal fails first.
    fn try_wait_until_persisted(&self) -> bool {
        pollster::block_on(async {
            tokio::select! {
                () = self.journal.coordinate() => false,
                persisted = self.journal.wait_until_persisted(self.journal.position()) => persisted.is_ok(),
            }
        })
    }

    fn advance_clock(&mut self, ms: u64) {
        let moment = moment_after(self.engine.now().moment, ms);
        self.engine.tick(Now { moment, real: moment, ..self.engine.now() });
        self.engine.commit();
    }

    /// Begins a compaction if one is due, or takes its next step. Returns true if the compaction has ended.
    fn step_compaction(&mut self) -> bool {
        let (now, store) = (self.engine.now(), self.engine.store_mut());
        let Some(compaction) = &mut self.compaction else {
            self.compaction = Compaction::begin_if_due(&self.journal, now, store);
            return false;
        };
        let is_done = compaction.step(&self.journal, now, store) == NextStep::Done;
        if is_done {
            self.compaction = None;
            self.try_wait_until_persisted();
        }
        is_done
    }

    /// Describes every live key, with its TTL, class, holder and value, in sorted lines that tests can
    /// compare.
    fn dump(&mut self) -> Vec<String> {
        let (now_ms, store) = (self.engine.now().ms(), self.engine.store());
        let mut lines = Vec::new();
        for db in 0..DATABASES {
            for (key, entry) in store.database(db).entries.iter() {
                let left_ms = store.deadline_ms(entry).map(|deadline_ms| deadline_ms.saturating_sub(now_ms));
                let mut line = format!("{db} {key:?} {left_ms:?} {:?} {} ", entry.class(), entry.is_fenced());
                let acquisition = store.acquisition(entry);
                line += &format!("{:?} ", acquisition.map(|it| (it.since_ms, &it.taker.address)));
                line += entry.value.type_name();
                match &entry.value {
                    Value::String(string) => write!(line, "{string:?}"),
                    Value::List(list) => write!(line, "{:?}", ***list),
                    Value::SortedSet(set) => {
                        write!(line, "{:?}", set.range(0..set.len()).collect::<Vec<_>>())
                    }
                    Value::Stream(stream) => {
                        stream.for_each_change(|change| line += &format!("{change:?} "));
                        Ok(())
                    }
                    // Hashes and sets have no fixed order, so a `BTreeMap` sorts them.
                    Value::Hash(hash) => {
                        write!(line, "{:?}", hash.iter().collect::<std::collections::BTreeMap<_, _>>())
                    }
                    Value::Set(set) => {
                        write!(line, "{:?}", set.iter().collect::<std::collections::BTreeMap<_, _>>())
                    }
                }
                .unwrap();
                let has_expired = left_ms == Some(0);
                if !has_expired {
                    lines.push(line);
                }
            }
        }
        lines.sort();
        lines
    }
}
