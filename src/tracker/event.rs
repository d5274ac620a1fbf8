//! The public types of a sandbox's lock history: each event, its kind, and the list of events.

use std::fmt;
use std::time::Duration;

use super::text::{Seconds, describe};

/// What happened to a lock.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
#[non_exhaustive]
pub enum EventKind {
    /// The owner took the lock.
    Acquired,
    /// The holder took the lock once more.
    Reentered,
    /// The holder undid one re-entry, and still holds the lock.
    Exited,
    /// The holder renewed its own lease. Compare [`Extended`](Self::Extended).
    Renewed,
    /// The owner asked for the lock and was refused.
    Refused,
    /// The owner began to wait: it queued, subscribed, or asked a second time.
    Waiting,
    /// The owner's wait ended without the lock.
    StoppedWaiting,
    /// The holder released the lock.
    Released,
    /// The holder's lease ran out.
    Expired,
    /// The lock was deleted by someone else, or by someone unknown. The event's owner is the holder.
    Removed,
    /// The lock was overwritten by someone else, or by someone unknown. The event's owner is the holder.
    Overwritten,
    /// The lock vanished in a flush, a failover or a restart without data.
    Lost,
    /// A failover to older data brought back a hold that had ended.
    Restored,
    /// The lock's TTL was set, to a longer or shorter time, by someone else or by someone unknown. The
    /// event's owner is the holder. The holder's own change is [`Renewed`](Self::Renewed).
    Extended,
    /// The owner tried to release the lock, but was not the holder or got an error.
    ReleaseFailed,
    /// The owner tried to renew the lease, but was no longer the holder or got an error.
    RenewalFailed,
    /// The owner asked whether it still held the lock, and the answer was no.
    CheckFailed,
    /// A semaphore's initial number of permits was set.
    PermitsSet,
    /// Someone took permits from a semaphore.
    PermitsTaken,
    /// Someone returned permits to a semaphore, or added some.
    PermitsReturned,
    /// A latch's initial count was set.
    LatchSet,
    /// Someone counted a latch down.
    CountedDown,
}

impl EventKind {
    /// The kind's name in `SANDBOX.HISTORY`, such as `re-entered`.
    pub fn name(self) -> &'static str {
        self.words().0
    }

    /// Returns the kind's name, and the words that go before and after the key in a sentence about the owner.
    fn words(self) -> (&'static str, &'static str, &'static str) {
        match self {
            EventKind::Acquired => ("acquired", "acquired", ""),
            EventKind::Reentered => ("re-entered", "re-entered", ""),
            EventKind::Exited => ("exited", "undid one re-entry of", ""),
            EventKind::Renewed => ("renewed", "renewed", ""),
            EventKind::Refused => ("refused", "failed to get", ""),
            EventKind::Waiting => ("waiting", "began to wait for", ""),
            EventKind::StoppedWaiting => ("stopped-waiting", "stopped waiting for", ""),
            EventKind::Released => ("released", "released", ""),
            EventKind::Expired => ("expired", "outlived its lease on", ""),
            EventKind::Removed => ("removed", "lost", " to a delete by"),
            EventKind::Overwritten => ("overwritten", "lost", " to a write by"),
            EventKind::Lost => ("lost", "lost", " with the server's data"),
            EventKind::Restored => ("restored", "got back", " from the checkpoint"),
            EventKind::Extended => ("extended", "had its lease on", " set by"),
            EventKind::ReleaseFailed => ("release-failed", "failed to release", ""),
            EventKind::RenewalFailed => ("renewal-failed", "failed to renew", ""),
            EventKind::CheckFailed => ("check-failed", "found that it no longer held", ""),
            EventKind::PermitsSet => ("permits-set", "set the permits of", ""),
            EventKind::PermitsTaken => ("permits-taken", "took permits from", ""),
            EventKind::PermitsReturned => ("permits-returned", "returned permits to", ""),
            EventKind::LatchSet => ("latch-set", "set the latch", ""),
            EventKind::CountedDown => ("counted-down", "counted down", ""),
        }
    }
}

/// One line of a [`History`]. It displays as a sentence.
///
/// Names that are not UTF-8 are escaped, and the middle of a very long name is replaced by a hash.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
#[non_exhaustive]
pub struct LockEvent {
    /// The event's number since the last reset, which orders the events of one millisecond.
    pub serial: u64,
    /// The event's time on the sandbox's clock, counted from the sandbox's start or last reset.
    pub at: Duration,
    /// What happened.
    pub kind: EventKind,
    /// The lock's database.
    pub db: usize,
    /// The lock's name.
    pub key: String,
    /// Who holds or wants the lock: a hash's field, a sorted set's member or a string's value. It is empty
    /// if only the connection is known.
    pub owner: String,
    /// The connection that the request came on: its name, or else `connection` and its `CLIENT ID`.
    pub client: String,
    /// The owner's process, as far as that can be told: its Redisson instance, or else its connection.
    pub process: String,
    /// The owner's thread, from `SANDBOX.ANNOTATE` or from the number in a Redisson owner.
    pub thread: Option<String>,
    /// The place in the owner's source code, from `SANDBOX.ANNOTATE`.
    pub location: Option<String>,
    /// Who removed or overwrote the owner's lock, or changed its TTL. It may be
    /// [`UNKNOWN_SENDER`](Self::UNKNOWN_SENDER).
    pub sender: Option<String>,
    /// The lock's TTL, after an event that leaves it held.
    pub lease: Option<Duration>,
    /// How many times the holder holds the lock after a re-entry or an exit, or else a semaphore's free
    /// permits or a latch's count.
    pub count: Option<i64>,
}

impl LockEvent {
    /// The value of [`sender`](Self::sender) when the request could have come from more than one owner.
    pub const UNKNOWN_SENDER: &str = "unknown";
}

impl fmt::Display for LockEvent {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let LockEvent { at, kind, key, owner, client, thread, location, sender, .. } = self;
        let (at, (_, verb, rest)) = (Seconds(*at), kind.words());
        // If someone else sent the request, `client` is that sender's connection and not the owner's.
        let actor = describe(
            owner,
            thread.as_deref(),
            if sender.is_some() { "" } else { client },
            location.as_deref(),
        );
        write!(f, "At {at}, {actor} {verb} {key:?}{rest}")?;
        match sender.as_deref() {
            Some(LockEvent::UNKNOWN_SENDER) => write!(f, " an unknown sender on {client}")?,
            Some(sender) => write!(f, " {sender}")?,
            None => {}
        }
        self.lease.iter().try_for_each(|lease| write!(f, " with a lease of {lease:?}"))?;
        self.count.iter().try_for_each(|count| write!(f, ", for a count of {count}"))?;
        f.write_str(".")
    }
}

/// Lock events in order of time. It displays each event as a sentence on its own line.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct History {
    /// The events, oldest first.
    pub events: Vec<LockEvent>,
    /// How many earlier events, of any lock, were dropped to keep the latest 100,000.
    pub dropped: u64,
}

impl History {
    /// The kind of each event, which is what most tests compare.
    pub fn kinds(&self) -> Vec<EventKind> {
        self.events.iter().map(|event| event.kind).collect()
    }

    /// Returns a sentence that says how many events were dropped, if any were.
    pub(crate) fn dropped_warning(&self) -> Option<String> {
        (self.dropped > 0).then(|| format!("{} earlier events were dropped.", self.dropped))
    }
}

impl fmt::Display for History {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        self.dropped_warning().iter().try_for_each(|warning| writeln!(f, "{warning}"))?;
        self.events.iter().try_for_each(|event| writeln!(f, "{event}"))
    }
}
