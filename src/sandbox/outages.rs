//! Simulates outages in a sandbox's engine: an early expiry, a restart, and the loss of data in a failover.
//! The listening socket is handled by `server::sandbox::port`.

use super::commands::{SANDBOX_FLAGS, usage_error};
use crate::engine::commands::flag::BLOCKING;
use crate::engine::commands::{Command, Keys, row};
use crate::engine::store::{DATABASES, Entry, Event};
use crate::engine::{DbKey, DeferredReply, Engine, SessionId};
use crate::resp::{Error, Outcome};

pub(super) const COMMANDS: &[Command] = &[
    row("sandbox.restart", -1, SANDBOX_FLAGS | BLOCKING, Keys::None, |engine, args, _| match args.len() {
        1 => request_outage(engine, Outage::Restart),
        2 if args.is(1, "empty") => request_outage(engine, Outage::RestartEmpty),
        _ => Err(usage_error("syntax error", "SANDBOX.RESTART [EMPTY]")),
    }),
    row("sandbox.stop", 1, SANDBOX_FLAGS | BLOCKING, Keys::None, |engine, _, _| {
        request_outage(engine, Outage::Stop)
    }),
];

#[derive(Clone, Copy)]
pub(crate) enum Outage {
    /// The sandbox goes down and stays down.
    Stop,
    /// The sandbox goes down, unless it is down already, and comes back with its data.
    Restart,
    /// The sandbox goes down and comes back with no data.
    RestartEmpty,
}

/// An outage that a client has asked for. The server carries it out, since the server owns the listening
/// socket.
pub(crate) struct OutageRequest {
    pub outage: Outage,
    pub sender: SessionId,
    pub reply: DeferredReply,
}

fn request_outage(engine: &mut Engine, outage: Outage) -> Outcome {
    let sender = engine.current_session();
    let request = OutageRequest { outage, sender, reply: engine.defer_reply() };
    // Sending fails only if the server is stopping.
    let _ = super::with_hooks(engine, |hooks, _| hooks.outages.send(request));
    Ok(())
}

pub(crate) struct SavedKey {
    pub key: DbKey,
    pub entry: Entry,
    /// When the key expires, on the engine's clock.
    pub deadline_ms: Option<u64>,
}

impl SavedKey {
    pub fn duplicate(&self) -> SavedKey {
        SavedKey { key: self.key.clone(), entry: self.entry.duplicate(), deadline_ms: self.deadline_ms }
    }
}

/// A copy of every key, which acts as a replica's data in a simulated failover. The default has no keys.
#[derive(Default)]
pub(crate) struct Checkpoint {
    pub keys: Vec<SavedKey>,
}

impl Checkpoint {
    pub fn of(engine: &Engine) -> Checkpoint {
        Checkpoint::of_matching_keys(engine, |_, _| true)
    }

    /// Copies only the keys that `is_wanted` accepts, given each key's entry and deadline.
    pub fn of_matching_keys(engine: &Engine, is_wanted: impl Fn(&Entry, Option<u64>) -> bool) -> Checkpoint {
        let store = engine.store();
        let entries = (0..DATABASES).flat_map(|db| {
            let entries = store.database(db).entries.iter();
            let wanted = entries.filter(|(_, entry)| is_wanted(entry, store.deadline_ms(entry)));
            wanted.map(move |(key, entry)| SavedKey {
                key: DbKey::new(db, key),
                entry: entry.duplicate(),
                deadline_ms: store.deadline_ms(entry),
            })
        });
        Checkpoint { keys: entries.collect() }
    }

    /// Replaces all data with the checkpoint's keys that have not expired since, and forgets all scripts.
    pub fn restore(&self, engine: &mut Engine) {
        (0..DATABASES).for_each(|db| engine.flush(db));
        // Clients that use client-side caching must drop their caches.
        engine.invalidate_everything();
        engine.forget_scripts();
        let delay_ms = 0;
        self.write_keys(engine, delay_ms);
    }

    /// Writes the keys with their deadlines postponed by `delay_ms`, leaving out those that have expired.
    pub fn write_keys(&self, engine: &mut Engine, delay_ms: u64) {
        let store = engine.store_mut();
        for SavedKey { key: DbKey { db, key }, entry, deadline_ms } in &self.keys {
            let deadline_ms = deadline_ms.map(|deadline_ms| deadline_ms + delay_ms);
            // Deadlines at or before `due_ms` have passed.
            if deadline_ms.is_none_or(|deadline_ms| deadline_ms > store.due_ms) {
                // The write is reported in the same way as the destination of a `COPY`.
                store.db(*db).put(key, entry.duplicate(), deadline_ms, Event::CopyTo);
            }
        }
        engine.propagate_changes();
    }
}

/// Ends a key's lease now. Returns whether there was such a key.
pub(crate) fn expire(engine: &mut Engine, db: usize, key: &[u8]) -> bool {
    let existed = engine.store_mut().db(db).expire_now(key);
    engine.propagate_changes();
    let is_clock_moved = super::with_hooks(engine, |hooks, engine| hooks.is_clock_moved(engine));
    // Waiters sleep until the lease's original end, so they must be woken. If a test has frozen or advanced
    // the clock, the sandbox already wakes them at every expiry.
    if existed && !is_clock_moved {
        super::wake_waiters(engine, &DbKey::new(db, key));
    }
    existed
}

/// Makes the engine look like a new process to its clients: closes every connection but `kept_open`, forgets
/// all scripts and changes the run id.
pub(crate) fn simulate_restart(engine: &mut Engine, kept_open: Option<SessionId>) {
    let others = engine.live_sessions().map(|session| session.id).filter(|&id| Some(id) != kept_open);
    others.collect::<Vec<_>>().into_iter().for_each(|id| engine.abort(id));
    engine.end_pause();
    engine.forget_scripts();
    engine.change_run_id();
    engine.propagate_changes();
}

/// Ends any `CLIENT PAUSE`, and fails every blocked request, for a reset of the sandbox. Interrupting a
/// request that a fault has delayed would make that request run, so its connection is closed instead.
pub(super) fn end_waits(engine: &mut Engine) {
    engine.end_pause();
    let blocked = engine.live_sessions().filter(|session| session.is_blocked()).map(|session| session.id);
    for id in blocked.collect::<Vec<_>>() {
        if engine.is_delayed(id) {
            engine.end_session(id);
        } else {
            engine.interrupt(id, Some(Error::new("ERR the wait ended because the sandbox was reset")));
        }
    }
}
