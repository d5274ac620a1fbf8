//! Clients that take locks until the server dies, and a record of what the server acknowledged to them.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::thread;

use parking_lot::Mutex;
use redis::{Connection, RedisResult, cmd, pipe};

/// Ten hours, so that no lock expires during a test.
const LEASE: [&str; 2] = ["LEASE", "36000000"];
/// The fenced locks that all clients compete for.
const CONTESTED: [&str; 2] = ["contested:0", "contested:1"];
/// How many locks are kept held, and how many releases are remembered.
const REMEMBERED: usize = 60;

#[derive(Default)]
pub struct Workload {
    next_owner: AtomicU64,
    acknowledged: Mutex<Acknowledged>,
}

#[derive(Default)]
struct Acknowledged {
    /// The owners that hold a lock of their own. Such a lock's key is its owner's number.
    held: VecDeque<u64>,
    /// The owners that have released their own lock.
    released: VecDeque<u64>,
    /// The fencing tokens that each contested lock has given out.
    tokens: BTreeMap<&'static str, BTreeSet<i64>>,
    /// The highest value seen of the keys `left` and `right`, which each transaction increments together.
    count: i64,
}

fn connect(url: &str) -> RedisResult<Connection> {
    redis::Client::open(url)?.get_connection()
}

impl Workload {
    /// How many fencing tokens have been given out.
    pub fn tokens(&self) -> usize {
        self.acknowledged.lock().tokens.values().map(BTreeSet::len).sum()
    }

    /// Runs the clients, and `meanwhile`, until the server dies. Each round also writes `filler_bytes` of
    /// data, to make the journal grow.
    pub fn run(&self, url: &str, clients: usize, filler_bytes: usize, meanwhile: impl FnOnce()) {
        let client = || -> RedisResult<()> {
            let (mut connection, filler) = (connect(url)?, vec![b'x'; filler_bytes]);
            loop {
                self.run_round(&mut connection, &filler)?;
            }
        };
        thread::scope(|scope| {
            for _ in 0..clients {
                scope.spawn(|| client().map_err(|error| assert!(error.is_io_error(), "{error}")));
            }
            meanwhile();
        });
    }

    fn run_round(&self, connection: &mut Connection, filler: &[u8]) -> RedisResult<()> {
        let owner = self.next_owner.fetch_add(1, Relaxed);
        let key = CONTESTED[owner as usize % CONTESTED.len()];
        let mut acquire = cmd("LOCK.ACQUIRE");
        let token = acquire.arg((key, owner, &LEASE, "WAIT", "FOREVER", "FENCED")).query(connection)?;
        self.note_token(key, token);
        cmd("LOCK.RELEASE").arg((key, owner)).exec(connection)?;

        let granted: Option<String> = cmd("LOCK.ACQUIRE").arg((owner, owner, &LEASE)).query(connection)?;
        assert!(granted.is_some());
        let oldest = self.acknowledged.lock().remember(|acknowledged| &mut acknowledged.held, owner);
        if let Some(owner) = oldest {
            assert_eq!(cmd("LOCK.RELEASE").arg((owner, owner)).query::<i64>(connection)?, 1);
            self.acknowledged.lock().remember(|acknowledged| &mut acknowledged.released, owner);
        }

        let mut transaction = pipe();
        transaction.atomic().incr("left", 1).set("filler", filler).ignore().incr("right", 1);
        self.note_counts(transaction.query(connection)?);
        Ok(())
    }

    fn note_token(&self, key: &'static str, token: i64) {
        let mut acknowledged = self.acknowledged.lock();
        let tokens = acknowledged.tokens.entry(key).or_default();
        assert!(tokens.last() < Some(&token), "{key} gave token {token} after {:?}", tokens.last());
        tokens.insert(token);
    }

    fn note_counts(&self, (left, right): (i64, i64)) {
        assert_eq!(left, right, "a transaction was kept in part");
        let count = &mut self.acknowledged.lock().count;
        *count = left.max(*count);
    }

    /// Panics if a restarted server has forgotten anything. Returns an error if it dies meanwhile.
    pub fn audit(&self, url: &str) -> RedisResult<()> {
        let (mut connection, acknowledged) = (connect(url)?, self.acknowledged.lock());
        for (owners, is_held) in [(&acknowledged.held, true), (&acknowledged.released, false)] {
            let mut questions = pipe();
            for owner in owners {
                questions.hexists(owner, owner);
            }
            let answers: Vec<bool> =
                if owners.is_empty() { vec![] } else { questions.query(&mut connection)? };
            assert!(answers.iter().all(|&held| held == is_held), "held of {owners:?}: {answers:?}");
        }
        let counts: [Option<i64>; 2] = cmd("MGET").arg(("left", "right")).query(&mut connection)?;
        let counts = counts.map(Option::unwrap_or_default);
        assert!(
            counts[0] >= acknowledged.count,
            "the count fell from {} to {}",
            acknowledged.count,
            counts[0]
        );
        drop(acknowledged);
        self.note_counts(counts.into());

        // The contested locks may still be held by clients that stopped when the server died.
        cmd("DEL").arg(&CONTESTED).exec(&mut connection)?;
        for key in CONTESTED {
            self.note_token(
                key,
                cmd("LOCK.ACQUIRE").arg((key, "audit", &LEASE, "FENCED")).query(&mut connection)?,
            );
        }
        cmd("DEL").arg(&CONTESTED).exec(&mut connection)
    }
}

impl Acknowledged {
    /// Adds `owner` to the list that `list` selects. If that list is then too long, removes and returns its
    /// oldest owner.
    fn remember(
        &mut self,
        list: impl FnOnce(&mut Acknowledged) -> &mut VecDeque<u64>,
        owner: u64,
    ) -> Option<u64> {
        let list = list(self);
        list.push_back(owner);
        if list.len() > REMEMBERED { list.pop_front() } else { None }
    }
}
