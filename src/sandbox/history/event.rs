//! The history as its readers see it.

use std::fmt;
use std::time::Duration;

/// What happened to a lock.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum EventKind {
    /// The owner took it.
    Acquired,
    /// The holder took it once more.
    Reentered,
    /// The holder undid one re-entry, and still holds it.
    Exited,
    /// The holder's lease was set again.
    Renewed,
    /// The owner asked for it and was turned down.
    Refused,
    /// The owner began to wait: it queued, subscribed, or asked a second time.
    Waiting,
    /// The owner's wait ended without the lock.
    StoppedWaiting,
    /// The holder gave it up.
    Released,
    /// The holder's lease ran out.
    Expired,
    /// Someone else deleted it. The owner is the holder, and the client is who did it.
    Removed,
    /// Someone else wrote over it. The owner is the holder, and the client is who did it.
    Overwritten,
    /// It vanished in a flush, a failover or a restart without data.
    Lost,
    /// A failover brought back a hold that had ended.
    Restored,
}

impl EventKind {
    /// Its name in `SANDBOX.HISTORY`, such as `re-entered`.
    pub fn name(self) -> &'static str {
        self.words().0
    }

    /// Its name, and what goes before and after the key in a sentence about the owner.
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
        }
    }
}

/// One line of a [`History`]. It displays as a sentence.
///
/// Names that are not UTF-8 are escaped, and very long ones are cut short.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct LockEvent {
    /// When, on the sandbox's clock, counted from its start or its last reset.
    pub at: Duration,
    /// What happened.
    pub kind: EventKind,
    /// The lock's database.
    pub db: usize,
    /// The lock's name.
    pub key: String,
    /// The hash's field or the string's value. Empty for a waiter known only by its subscription.
    pub owner: String,
    /// The connection's name, or else `connection` and its `CLIENT ID`.
    pub client: String,
    /// The lock's TTL, after an event that leaves it held.
    pub lease: Option<Duration>,
}

impl fmt::Display for LockEvent {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let LockEvent { at, kind, key, owner, client, .. } = self;
        let (at, (_, verb, rest)) = (Stamp(*at), kind.words());
        match kind {
            EventKind::Removed | EventKind::Overwritten => {
                write!(f, "At {at}, {owner:?} {verb} {key:?}{rest} {client}")?
            }
            _ => write!(f, "At {at}, {} {verb} {key:?}{rest}", Party { owner, client })?,
        }
        self.lease.iter().try_for_each(|lease| write!(f, " with a lease of {lease:?}"))?;
        f.write_str(".")
    }
}

/// Lock events in order of time. It displays as one sentence a line.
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

    pub(crate) fn notice(&self) -> Option<String> {
        (self.dropped > 0).then(|| format!("{} earlier events were dropped.", self.dropped))
    }
}

impl fmt::Display for History {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        self.notice().iter().try_for_each(|notice| writeln!(f, "{notice}"))?;
        self.events.iter().try_for_each(|event| writeln!(f, "{event}"))
    }
}

/// A time in a sentence.
pub(super) struct Stamp(pub Duration);

impl fmt::Display for Stamp {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{:.3}s", self.0.as_secs_f64())
    }
}

/// An owner and its client in a sentence. Quoting keeps control characters out of terminals.
pub(super) struct Party<'a> {
    pub owner: &'a str,
    pub client: &'a str,
}

impl fmt::Display for Party<'_> {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Party { owner: "", client } => f.write_str(client),
            Party { owner, client: "" } => write!(f, "{owner:?}"),
            Party { owner, client } => write!(f, "{owner:?} ({client})"),
        }
    }
}
