//! Blocked sessions, and what they wait for.
//!
//! A blocked session runs nothing until it is answered. A session that waits for a list, a sorted set or a
//! stream is queued on each of its keys. When one of those keys changes, the key is marked *ready*. After the
//! running request, [`serve`] runs the waiters' requests again.

mod serve;

use std::collections::VecDeque;

use hashlink::LinkedHashSet;

use super::commands::Command;
use super::per_key::{DbKey, PerKey};
use super::store::{Event, KeyChange};
use super::timers::Timer;
use super::wheel::{TimerId, Wheel};
use super::{Engine, Session, SessionId, quota};
use crate::resp::{Outcome, OwnedArgs, Reply};

/// The type of value that a blocked command waits for.
#[derive(Clone, Copy, Debug)]
pub(super) enum Collection {
    List,
    SortedSet,
    Stream,
}

/// A blocked `XREAD` or `XREADGROUP`.
pub(super) struct StreamWait {
    pub request: OwnedArgs,
    /// When the wait times out. The session's timer may fire earlier, so that `XREADGROUP ... CLAIM` can look
    /// for idle entries again.
    pub deadline_ms: Option<u64>,
    /// Whether the request fails once a key no longer holds a stream, as `XREADGROUP` does.
    pub needs_stream: bool,
}

/// What a blocked session waits for.
pub(super) enum Wait {
    /// The session waits until one of `keys` has something to pop. Then `request` runs again.
    Pop { keys: Vec<DbKey>, collection: Collection, command: &'static Command, request: OwnedArgs },
    /// The session waits for new entries in one of the streams at `keys`.
    Stream { keys: Vec<DbKey>, wait: StreamWait },
    /// The session waits in `LOCK.ACQUIRE`. The number identifies its entry in the lock's queue. That entry
    /// has its own timer.
    Lock(usize),
    /// Only the timeout ends the wait. The enclosed function then writes the reply.
    Timeout(fn(&Engine, &mut dyn Reply) -> Outcome),
    /// A fault that a test injected has delayed the session's next request until the timeout. No reply is
    /// sent when this wait ends.
    Delay,
    /// The session waits for the [`DeferredReply`](super::DeferredReply) with this number.
    DeferredReply(u64),
}

impl Wait {
    /// The key and collection of each queue that the waiting session is in.
    fn queues(&self) -> impl Iterator<Item = (&DbKey, Collection)> {
        let queues = match self {
            Wait::Pop { keys, collection, .. } => Some((keys, *collection)),
            Wait::Stream { keys, .. } => Some((keys, Collection::Stream)),
            _ => None,
        };
        queues.into_iter().flat_map(|(keys, collection)| keys.iter().map(move |key| (key, collection)))
    }
}

/// The state of a blocked session.
pub(super) struct Blocked {
    pub wait: Wait,
    /// `None` if the wait has no timeout, or the timer has just fired.
    timer: Option<TimerId>,
}

impl Blocked {
    pub fn is_delay(&self) -> bool {
        matches!(self.wait, Wait::Delay)
    }
}

/// The sessions that are blocked on keys.
#[derive(Default)]
pub(super) struct Blocking {
    /// For each key, a queue of waiting sessions for each [`Collection`], with the earliest waiter first.
    queues: PerKey<[LinkedHashSet<SessionId>; 3]>,
    /// The keys that have changed and whose waiters have yet to be served.
    ready: VecDeque<DbKey>,
}

impl Blocking {
    /// Marks the changed key as ready, if the change could satisfy a waiter.
    #[inline]
    pub fn note_change(&mut self, KeyChange { db, key, event }: KeyChange) {
        // These events cannot satisfy a waiter, and would make every reader of a stream run again needlessly.
        // `Event::Expire` means that a TTL was set, not that the key has expired.
        if !matches!(event, Event::Expire | Event::Persist | Event::XDel | Event::XTrim) {
            self.mark_ready(db, key);
        }
    }

    /// Marks a key so that its waiters, if it has any, are served after the running request.
    #[inline]
    pub fn mark_ready(&mut self, db: usize, key: &[u8]) {
        let is_same_key = |last: &DbKey| last.db == db && *last.key == *key;
        if self.queues.get_mut(db, key).is_some() && !self.ready.back().is_some_and(is_same_key) {
            self.ready.push_back(DbKey::new(db, key));
        }
    }

    /// As [`mark_ready`](Self::mark_ready), for every key of a database.
    pub fn mark_all_ready(&mut self, db: usize) {
        self.ready.extend(self.queues.iter().map(|(key, _)| key).filter(|key| key.db == db).cloned());
    }

    /// How many keys have waiters.
    pub fn awaited_key_count(&self) -> usize {
        self.queues.len()
    }

    /// Blocks a session, and queues it on the keys that it waits for. Each key counts against the session's
    /// memory quota until the wait ends.
    fn block(
        &mut self,
        session: &mut Session,
        timers: &mut Wheel<Timer>,
        wait: Wait,
        deadline_ms: Option<u64>,
    ) {
        for (DbKey { db, key }, collection) in wait.queues() {
            session.used_quota_bytes += quota::cost(key);
            self.queues.get_or_default(*db, key)[collection as usize].insert(session.id);
        }
        let timer = Timer::Blocked { session_slot: session.id.slot };
        session.blocked = Some(Blocked { wait, timer: deadline_ms.map(|ms| timers.insert(ms, timer)) });
    }

    /// Lets a session run again, and returns what it was waiting for.
    fn unblock(&mut self, session: &mut Session, timers: &mut Wheel<Timer>) -> Option<Wait> {
        let Blocked { wait, timer } = session.blocked.take()?;
        session.wake();
        if let Some(timer) = timer {
            timers.cancel(timer);
        }
        for (DbKey { db, key }, collection) in wait.queues() {
            session.used_quota_bytes -= quota::cost(key);
            self.queues.remove_if(*db, key, |queues| {
                queues[collection as usize].remove(&session.id);
                queues.iter().all(LinkedHashSet::is_empty)
            });
        }
        Some(wait)
    }

    /// The sessions that wait for the key to hold this collection, with the earliest first.
    fn waiters(&mut self, db: usize, key: &[u8], collection: Collection) -> impl Iterator<Item = SessionId> {
        self.queues
            .get_mut(db, key)
            .into_iter()
            .flat_map(move |queues| queues[collection as usize].iter().copied())
    }
}
