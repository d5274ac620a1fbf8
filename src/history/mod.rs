//! Presents a production server's incidents as command replies, log lines, a file and a timeline.
//!
//! An [`Incident`] is an unusual lock event: an expiry, a removal or overwrite by a non-holder, a long hold
//! or wait, or a deadlock. The engine records incidents, and this module turns them into text. Once a second
//! the server looks for deadlocks, and writes new incidents to the log and the [`HistoryFile`].

mod file;
pub(crate) mod json;
mod timeline;
mod wording;

use std::sync::Arc;

use hashbrown::HashSet;

pub(crate) use self::file::HistoryFile;
use crate::engine::commands::{Command, Keys, flag, row};
use crate::engine::store::{Incident, IncidentKind};
use crate::engine::{Engine, glob};
use crate::log_limit::warn_limited;
use crate::resp::{Args, Error, Outcome, Reply};

pub(crate) const COMMANDS: &[Command] = &[
    row("lock.deadlocks", 1, flag::READ, Keys::None, |engine, _, reply| {
        reply.bulks(engine.deadlocks().iter().map(wording::sentence))
    }),
    row("lock.history", -1, flag::READ | flag::NO_SCRIPT, Keys::None, history),
];

/// `LOCK.HISTORY [pattern [TIMELINE]]`
fn history(engine: &mut Engine, args: Args, reply: &mut dyn Reply) -> Outcome {
    let wants_timeline = args.is(2, "timeline");
    if args.len() > 2 + usize::from(wants_timeline) {
        return Err(Error::new("ERR syntax error, expected LOCK.HISTORY [pattern [TIMELINE]]"));
    }
    let pattern = args.get(1).copied().unwrap_or(b"*");
    let (mut incidents, _total) = incidents_after(engine, 0);
    incidents.retain(|it| it.involved.iter().any(|lock| glob::matches(pattern, lock.key.as_bytes())));
    match wants_timeline {
        true => reply.text(&timeline::page(&incidents, engine.now().unix_ms())),
        false => reply.bulks(incidents.iter().map(|incident| json::write(incident))),
    }
}

/// Returns all incidents except the first `skipped`, and the total number of incidents so far.
pub(crate) fn incidents_after(engine: &Engine, skipped: u64) -> (Vec<Arc<Incident>>, u64) {
    engine.store().incidents.as_ref().map(|all| (all.after(skipped), all.count())).unwrap_or_default()
}

/// Finds the incidents that need a periodic check: deadlocks, and the long waits of clients that gave up.
#[derive(Default)]
pub(crate) struct PeriodicCheck {
    /// The deadlocks found by the last check, so that each is recorded only once. A deadlock is identified by
    /// the key and the start time of each of its holds and waits.
    deadlocks: HashSet<Vec<(String, i64)>>,
}

impl PeriodicCheck {
    pub fn run(&mut self, engine: &mut Engine) {
        // A client that polls for a lock sends nothing when it gives up. This call ends the wait of each
        // client that has stopped retrying, and records an incident if that wait was long.
        engine.forget_silent_retriers();
        let already_recorded = std::mem::take(&mut self.deadlocks);
        for deadlock in engine.deadlocks() {
            let id: Vec<_> = deadlock.involved.iter().map(|it| (it.key.clone(), it.since_ms)).collect();
            if let Some(incidents) =
                engine.store_mut().incidents.as_mut().filter(|_| !already_recorded.contains(&id))
            {
                incidents.record(deadlock);
            }
            self.deadlocks.insert(id);
        }
    }
}

/// Logs an incident if it is serious. The arms are identical but separate, because each use of the macro has
/// its own rate limit.
pub(crate) fn log(incident: &Incident) {
    let sentence = || wording::sentence(incident);
    match incident.kind {
        IncidentKind::Expired => warn_limited!(per_minute: 10, "{}", sentence()),
        IncidentKind::Removed | IncidentKind::Overwritten => warn_limited!(per_minute: 10, "{}", sentence()),
        IncidentKind::Deadlock => warn_limited!(per_minute: 10, "{}", sentence()),
        IncidentKind::LongHold | IncidentKind::LongWait => {}
    }
}
