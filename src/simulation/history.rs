//! The record of a simulated run, which the checker reads. It has only what the users of the locks, and
//! someone watching the network, could have seen.
//!
//! All times are measured from the start of the run. Processes, nodes (servers) and connections are
//! identified by their numbers.

use std::cell::RefCell;
use std::rc::Rc;
use std::time::Duration;

/// How much of a lock an attempt takes. An exclusive lock has a capacity of 1, and a semaphore has one unit
/// for each permit. A writer takes all the units of a read-write lock, and a reader takes only a few.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Share {
    pub lock: &'static str,
    pub units: u32,
    pub capacity: u32,
}

/// One call to acquire a lock, made by a task in a simulated process.
#[derive(Clone, Debug, PartialEq)]
pub struct Attempt {
    pub process: usize,
    /// One share for each member of a multi-lock, or else a single share.
    pub shares: Vec<Share>,
    /// The longest time to wait for the lock.
    pub wait: Duration,
    /// How long after the request a grant must stay valid, apart from the allowance for clock drift.
    pub lease: Duration,
    /// Whether the client renews the lease.
    pub renewed: bool,
}

/// A step in the life of an attempt.
#[derive(Clone, Debug, PartialEq)]
pub enum AttemptEvent {
    Requested(Attempt),
    /// The attempt has got a guard, which reports that it is valid `until` this time.
    Granted {
        until: Duration,
        /// The fencing token, if the lock is fenced.
        token: Option<u64>,
    },
    /// The grant came from downgrading the write lock of attempt `from`.
    Downgraded {
        from: usize,
    },
    /// The guard reports a new deadline.
    Renewed {
        until: Duration,
    },
    /// The guard has reported that the lock is lost.
    Lost,
    /// The task has finished its work, and the guard reports whether it is still valid.
    Done {
        valid: bool,
    },
    /// The release has returned, and reports whether the lock was held to the end.
    Released {
        held: bool,
    },
    /// The wait has timed out before the lock was granted.
    Busy,
    /// The acquire has failed because the server was unreachable.
    Unavailable,
    /// A release or downgrade has failed, or an acquire has failed because each lease that it was granted
    /// expired before it could be used.
    Failed(String),
    /// The task has abandoned the attempt by dropping its future.
    Cancelled,
}

/// A server's reply or push about a `LOCK.ACQUIRE`. When one command or timer causes several of them, they
/// are recorded in the order of these variants.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum QueueReply {
    Queued,
    Refused,
    GrantedAtOnce,
    GrantedAfterWaiting,
}

#[derive(Clone, Debug, PartialEq)]
pub enum HistoryEvent {
    /// A step of the attempt with this number, which is the index of its `Requested` event in the history.
    Attempt(usize, AttemptEvent),
    /// A server has answered a `LOCK.ACQUIRE`.
    Answered {
        answer: QueueReply,
        node: usize,
        connection: usize,
        lock: String,
        owner: String,
    },
    /// A connection has ended for its server, which has either seen it close or stopped running.
    Closed {
        connection: usize,
    },
    /// A task has begun to count down the run's countdown latch.
    CountingDown,
    /// A count-down has been confirmed.
    CountedDown,
    /// A wait for the latch has ended. `open` is true if the count reached zero, and false if the wait ran
    /// out.
    Latch {
        requested_at: Duration,
        open: bool,
    },
    /// An operator has deleted the lock.
    ForceReleased(&'static str),
    /// A process has been paused, and runs nothing until the time `until`.
    Paused {
        process: usize,
        until: Duration,
    },
    Killed {
        process: usize,
    },
    /// An event that the checker ignores, but that helps a person to read the history. The number identifies
    /// the connection, node or process that the event concerns.
    Note(&'static str, usize),
    /// The work is over and every abandoned lease has expired, so all locks must be free.
    FinalCheck,
    /// A key, task or connection that still exists at the end of the run.
    Leftover(String),
}

#[derive(Clone, Default)]
pub struct History(Rc<RefCell<Vec<(Duration, HistoryEvent)>>>);

impl History {
    pub fn record(&self, at: Duration, event: HistoryEvent) {
        self.0.borrow_mut().push((at, event));
    }

    /// Records the start of an attempt, and returns the attempt's number.
    pub fn begin(&self, at: Duration, attempt: Attempt) -> usize {
        let number = self.0.borrow().len();
        self.record(at, HistoryEvent::Attempt(number, AttemptEvent::Requested(attempt)));
        number
    }

    pub fn take(&self) -> Vec<(Duration, HistoryEvent)> {
        self.0.take()
    }
}
