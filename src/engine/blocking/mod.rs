//! Sessions that wait.
//!
//! A blocked session runs nothing until it is answered. One that waits for a list, a sorted set or a
//! stream is queued on each of its keys, and its request simply runs again when one of them may have
//! something for it.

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

#[derive(Clone, Copy, Debug)]
pub(super) enum Collection {
    List,
    SortedSet,
    Stream,
}

/// A blocked `XREAD` or `XREADGROUP`.
pub(super) struct StreamWait {
    pub request: OwnedArgs,
    /// When the wait times out. The session's timer may fire earlier, for the request to run again.
    pub deadline_ms: Option<u64>,
    /// Whether the request fails once a key no longer holds a stream, as `XREADGROUP` does.
    pub needs_stream: bool,
}

/// What a blocked session waits for.
pub(super) enum Wait {
    /// The session waits until one of `keys` has something to pop. Then `request` runs again.
    Pop {
        keys: Vec<DbKey>,
        collection: Collection,
        command: &'static Command,
        request: OwnedArgs,
    },
    Stream {
        keys: Vec<DbKey>,
        wait: StreamWait,
    },
    /// The session waits for a native lock. The number is that of its waiter, which has its own timer.
    Lock(usize),
    /// Only the timeout ends the wait, and this function then writes the reply.
    Timeout(fn(&Engine, &mut dyn Reply) -> Outcome),
    /// The interceptor has delayed the session's next request until the timeout. No reply is due.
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

pub(super) struct Blocked {
    pub wait: Wait,
    timer: Option<TimerId>,
}

impl Blocked {
    pub fn is_delay(&self) -> bool {
        matches!(self.wait, Wait::Delay)
    }
}

#[derive(Default)]
pub(super) struct Blocking {
    /// For each key, who waits for each [`Collection`], longest first.
    queues: PerKey<[LinkedHashSet<SessionId>; 3]>,
    /// Awaited keys that have changed.
    ready: VecDeque<DbKey>,
}

impl Blocking {
    #[inline]
    pub fn note(&mut self, KeyChange { db, key, event }: KeyChange) {
        // These events cannot satisfy a waiter, and would make every reader of a stream run again for
        // nothing.
        if !matches!(event, Event::Expire | Event::Persist | Event::XDel | Event::XTrim) {
            self.mark_ready(db, key);
        }
    }

    /// Has the key's waiters served once the running request is over.
    #[inline]
    pub fn mark_ready(&mut self, db: usize, key: &[u8]) {
        let is_last = |last: &DbKey| last.db == db && *last.key == *key;
        if self.queues.get_mut(db, key).is_some() && !self.ready.back().is_some_and(is_last) {
            self.ready.push_back(DbKey::new(db, key));
        }
    }

    /// As [`mark_ready`](Self::mark_ready), for every key of a database.
    pub fn mark_all_ready(&mut self, db: usize) {
        self.ready.extend(self.queues.iter().map(|(key, _)| key).filter(|key| key.db == db).cloned());
    }

    pub fn awaited_keys(&self) -> usize {
        self.queues.len()
    }

    /// Blocks a session, and queues it on the keys that it waits for.
    fn block(
        &mut self,
        session: &mut Session,
        timers: &mut Wheel<Timer>,
        wait: Wait,
        deadline_ms: Option<u64>,
    ) {
        for (DbKey { db, key }, collection) in wait.queues() {
            session.quota_bytes += quota::cost(key);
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
            session.quota_bytes -= quota::cost(key);
            self.queues.remove_if(*db, key, |queues| {
                queues[collection as usize].remove(&session.id);
                queues.iter().all(LinkedHashSet::is_empty)
            });
        }
        Some(wait)
    }

    /// Who waits for a key to hold this collection, longest first.
    fn waiters(&mut self, db: usize, key: &[u8], collection: Collection) -> impl Iterator<Item = SessionId> {
        self.queues
            .get_mut(db, key)
            .into_iter()
            .flat_map(move |queues| queues[collection as usize].iter().copied())
    }
}
