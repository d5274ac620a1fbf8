//! Tests of the queue of a lock called `door`. They run on an engine whose clock they control.

mod messages;
mod order;
mod pollers;
mod random;
mod takers;

use std::time::Duration;

use crate::clock::{Moment, Now};
use crate::engine::{Config, Engine, Peer, SessionId};
use crate::resp::Args;

const CHANNEL: &str = "redisson_lock__channel:{door}";

/// The clock's time at the start of each test, in microseconds.
const START_US: u64 = 1_024_000_000;

/// Takes the lock, or returns its TTL. Its arguments are the lease and the owner.
const ACQUIRE: &str = "
    if redis.call('exists', KEYS[1]) == 1 then return redis.call('pttl', KEYS[1]) end
    redis.call('hincrby', KEYS[1], ARGV[2], 1)
    redis.call('pexpire', KEYS[1], ARGV[1])";

/// Frees the lock, publishes the release and returns the number of receivers. Its argument is `publish` or
/// `spublish`.
const RELEASE: &str = "redis.call('del', KEYS[1]) return redis.call(ARGV[1], KEYS[2], 0)";

/// The owner name that Redisson would give a thread. Each thread below 1000 has its own client. Threads 1000
/// to 1999 share a client, as do threads 2000 to 2999.
fn owner(thread: usize) -> String {
    let client = if thread < 1000 { thread } else { thread / 1000 * 1000 };
    format!("0b7e1c52-6f0a-4c39-9d57-{client:012}:{thread}")
}

/// An engine, and a connection for commands that do not block.
struct Fixture {
    engine: Engine,
    now: Now,
    session: SessionId,
}

impl Fixture {
    fn new() -> Fixture {
        let start = Moment(START_US);
        // `moment` is the clock's time, and `real` is what it would show had it never been frozen or moved.
        // These tests keep the two equal.
        let now = Now { moment: start, real: start, ..Now::default() };
        let mut engine = Engine::new(Config::default(), now);
        let session = engine.open(Peer::in_process()).unwrap();
        Fixture { engine, now, session }
    }

    /// Returns a fixture in which Redisson's thread 0 holds the lock.
    fn held() -> Fixture {
        let mut fixture = Fixture::new();
        assert!(fixture.try_lock(0));
        fixture
    }

    fn advance(&mut self, ms: u64) {
        for _ in 0..ms {
            let later = self.now.real + Duration::from_millis(1);
            (self.now.moment, self.now.real) = (later, later);
            self.engine.tick(self.now);
        }
    }

    /// What the session has been sent since the last call, as RESP.
    fn output(&mut self, session: SessionId) -> String {
        let mut output = Vec::new();
        self.engine.take_output(session, &mut output);
        String::from_utf8(output).unwrap()
    }

    /// Sends a command, and returns the reply as RESP. Panics if the reply is an error.
    fn send(&mut self, session: SessionId, words: &[&str]) -> String {
        self.engine.execute(session, Args(&words.iter().map(|word| word.as_bytes()).collect::<Vec<_>>()));
        let reply = self.output(session);
        assert!(!reply.starts_with('-'), "{words:?}: {reply}");
        reply.trim_end().into()
    }

    /// Sends a command on the fixture's own connection, and returns the reply as RESP.
    fn run(&mut self, command: &str) -> String {
        self.send(self.session, &command.split(' ').collect::<Vec<_>>())
    }

    /// Opens a connection, sends a command on it and discards the reply. Returns the connection.
    fn connect(&mut self, command: &str) -> SessionId {
        let session = self.engine.open(Peer::in_process()).unwrap();
        self.send(session, &command.split(' ').collect::<Vec<_>>());
        session
    }

    fn subscribe(&mut self) -> SessionId {
        self.connect(&format!("SUBSCRIBE {CHANNEL}"))
    }

    fn try_lock_as(&mut self, owner: &str) -> bool {
        let lease_ms = "30000";
        // The script returns null, which is `_` in RESP3, if it took the lock.
        self.send(self.session, &["EVAL", ACQUIRE, "1", "door", lease_ms, owner]) == "_"
    }

    fn try_lock(&mut self, thread: usize) -> bool {
        self.try_lock_as(&owner(thread))
    }

    fn unlock(&mut self) -> String {
        self.send(self.session, &["EVAL", RELEASE, "2", "door", CHANNEL, "publish"])
    }

    /// Waits as Redisson does: tries, subscribes and tries again. Returns the subscriber.
    fn wait_as_redisson(&mut self, thread: usize) -> SessionId {
        assert!(!self.try_lock(thread));
        let subscriber = self.subscribe();
        assert!(!self.try_lock(thread));
        subscriber
    }

    /// Waits with `LOCK.ACQUIRE` on a new connection, and returns that connection.
    fn wait_natively(&mut self, owner: &str) -> SessionId {
        self.connect(&format!("LOCK.ACQUIRE door {owner} LEASE 30000 WAIT FOREVER"))
    }

    /// Returns the holder's owner name, or an empty string if the lock is free.
    fn holder(&mut self) -> String {
        // The reply's first two lines are the array's length and the name's length.
        self.run("HKEYS door").lines().nth(2).unwrap_or_default().into()
    }

    /// How many messages each subscriber has been sent since the last call.
    fn heard<const N: usize>(&mut self, subscribers: [SessionId; N]) -> [usize; N] {
        subscribers.map(|session| self.output(session).matches("message\r\n").count())
    }
}
