//! Tests of races in the client that random runs would rarely hit. There is no server: each test reads the
//! client's requests and writes the replies itself.

use std::time::Duration;

use tokio::sync::oneshot;

use super::history::History;
use super::network::{Network, Packet, SharedNetwork};
use super::plan::{FaultLevel, Plan};
use super::process::Process;
use super::workload::Worker;
use super::{MILLISECOND, SECOND};
use crate::resp::take_frame;
use crate::{ClientOptions, Error, Frame, Lease, Wait};

// Replies, as RESP text without the final line ending.
const QUEUED: &str = "+QUEUED";
/// The replies to a `LOCK.RENEW` of one lock.
const RENEWED: &str = "*1\r\n:1";
const NOT_RENEWED: &str = "*1\r\n:0";
/// The reply of the semaphore's script when too few permits are free.
const NO_PERMITS: &str = "*1\r\n:-1";
/// A null, which a grant has in place of a fencing token if the request asked for no token.
const NO_TOKEN: &str = "_";

/// One client process with one task. The test stands in for the servers.
struct Scenario<T> {
    process: Process,
    network: SharedNetwork,
    /// Receives the task's result.
    outcome: oneshot::Receiver<T>,
}

struct Request {
    connection: usize,
    /// The command's name and its arguments.
    words: Vec<String>,
}

fn frame(resp: &str) -> Frame {
    take_frame(&mut format!("{resp}\r\n").as_bytes()).unwrap()
}

impl<T: 'static> Scenario<T> {
    fn new(task: impl AsyncFnOnce(Worker) -> T + 'static) -> Scenario<T> {
        let (seed, process_number) = (0, 0);
        let mut plan = Plan {
            fault_level: FaultLevel::None,
            loses_pushes: false,
            latency: MILLISECOND,
            ..Plan::new(seed)
        };
        let network = Network::new(&mut plan);
        let (mut process, worker) =
            Process::new(process_number, &network, &History::default(), ClientOptions::new(), plan.random);
        let (sender, outcome) = oneshot::channel();
        process.spawn(async move { drop(sender.send(task(worker).await)) });
        Scenario { process, network, outcome }
    }

    /// Lets time pass until the client's next request arrives, and returns that request.
    #[track_caller]
    fn request(&mut self) -> Request {
        loop {
            let mut network = self.network.lock();
            let next = [network.next_arrival(), self.process.next_run_time()].into_iter().flatten().min();
            network.now = next.expect("the client has nothing more to say").max(network.now);
            if let Some((connection, Packet::Request(words))) = network.take_arrived() {
                return Request {
                    connection,
                    words: words.into_iter().flat_map(String::from_utf8).collect(),
                };
            }
            let now = network.now;
            drop(network);
            self.process.run(now, &self.network);
        }
    }

    /// Returns the next request, which must have `word` as its command's name or as an argument.
    #[track_caller]
    fn expect(&mut self, word: &str) -> Request {
        let request = self.request();
        assert!(request.words.iter().any(|it| it == word), "expected {word}, not {:?}", request.words);
        request
    }

    fn deliver(&mut self, connection: usize, packet: Packet) {
        self.process.inbox.push_back((connection, packet));
        let now = self.network.lock().now;
        self.process.run(now, &self.network);
    }

    fn reply(&mut self, request: &Request, resp: &str) {
        self.deliver(request.connection, Packet::Reply(frame(resp)));
    }

    /// Expects a request that contains `word`, and replies with the RESP text `resp`.
    #[track_caller]
    fn answer(&mut self, word: &str, resp: &str) -> Request {
        let request = self.expect(word);
        self.reply(&request, resp);
        request
    }

    /// Pushes the grant of a queued `LOCK.ACQUIRE`. `token` is the fencing token as RESP text, or
    /// [`NO_TOKEN`].
    fn push_grant(&mut self, Request { connection, words }: &Request, token: &str) {
        let (key, owner) = (words[1].as_str(), words[2].as_str());
        let names = ["lock", "granted", key, owner].map(|name| frame(&format!("+{name}")));
        self.deliver(*connection, Packet::Push(names.into_iter().chain([frame(token)]).collect()));
    }

    fn advance(&mut self, span: Duration) {
        self.network.lock().now += span;
    }
}

#[test]
fn the_lease_of_a_late_grant_is_not_counted_from_a_later_repeat_of_the_request() {
    let mut scenario = Scenario::new(async |worker| {
        worker.client.lock("a").lease(Lease::fixed(SECOND)).acquire(Wait::FOREVER).await.map(drop)
    });
    let first = scenario.answer("LOCK.ACQUIRE", QUEUED);
    // A queued waiter repeats its request regularly, as a heartbeat.
    let second = scenario.expect("LOCK.ACQUIRE");
    // The first request's grant arrives late: its lease has already ended, and the push that says so is lost.
    scenario.push_grant(&first, NO_TOKEN);
    scenario.reply(&second, QUEUED);
    assert!(scenario.outcome.try_recv().is_err(), "there is a guard for a lease that is over");
    // The client checks the doubtful grant, finds that it has no hold, and acquires the lock afresh.
    scenario.answer("LOCK.RENEW", NOT_RENEWED);
    scenario.answer("LOCK.RELEASE", ":0");
    scenario.answer("LOCK.ACQUIRE", "+OK");
    assert_eq!(scenario.outcome.try_recv(), Ok(Ok(())));
}

#[test]
fn a_late_grant_takes_its_token_from_the_hold_that_is_confirmed() {
    let mut scenario = Scenario::new(async |worker| {
        let lock = worker.client.lock("a").lease(Lease::fixed(SECOND)).fenced();
        lock.acquire(Wait::NONE).await.map(|guard| guard.token())
    });
    let request = scenario.expect("LOCK.ACQUIRE");
    // The reply grants token 5, but is delayed. Meanwhile the lease ends, another holder gets token 6, and a
    // delayed duplicate of the request is granted token 7.
    scenario.advance(2 * SECOND);
    scenario.reply(&request, ":5");
    // The client must confirm the late grant. A renewal would succeed but leave it with the stale token 5,
    // whereas a repeated `LOCK.ACQUIRE` returns the current token.
    let confirmation = scenario.request();
    scenario.reply(&confirmation, if confirmation.words[0] == "LOCK.RENEW" { RENEWED } else { ":7" });
    assert_eq!(scenario.outcome.try_recv(), Ok(Ok(7)));
}

#[test]
fn a_refused_request_is_withdrawn_if_a_copy_of_it_may_still_arrive() {
    let mut scenario =
        Scenario::new(async |worker| worker.client.semaphore("a").acquire(1, Wait::NONE).await.map(drop));
    // "acquire" and "release" are arguments that choose the operation of the semaphore's script. The first
    // request gets no reply, so the client sends it again on a new connection, which it first tests with
    // `PING`.
    let unanswered = scenario.expect("acquire");
    scenario.answer("PING", "+PONG");
    let resent = scenario.answer("acquire", NO_PERMITS);
    assert_ne!(unanswered.connection, resent.connection);
    assert_eq!(scenario.outcome.try_recv(), Ok(Err(Error::Busy { name: "a".into(), holders: Vec::new() })));
    // The first request could still arrive and take a permit, so the client must release that permit.
    scenario.expect("release");
}

#[test]
fn a_redlock_holder_replaces_connections_that_have_gone_silent() {
    let mut scenario = Scenario::new(async |worker| {
        let guard = worker.redlock.lock("a").acquire(Wait::NONE).await?;
        // Waits for the next successful renewal.
        guard.renewed().await.map(drop)
    });
    // Each of the Redlock's three servers grants the lock, and never replies on that connection again.
    let dead_connections = [(); 3].map(|()| scenario.answer("LOCK.ACQUIRE", "+OK").connection);
    let outcome = loop {
        let request = scenario.request();
        if !dead_connections.contains(&request.connection) {
            scenario.reply(&request, RENEWED);
        }
        if let Ok(outcome) = scenario.outcome.try_recv() {
            break outcome;
        }
    };
    assert_eq!(outcome, Ok(()));
}

#[test]
fn a_multi_lock_waits_through_an_outage_that_begins_once_all_its_members_are_granted() {
    let mut scenario = Scenario::new(async |worker| {
        let lock = crate::Lock::all(["a", "b"].map(|name| worker.client.lock(name)));
        lock.lease(Lease::fixed(600 * SECOND)).acquire(Wait::FOREVER).await.map(drop)
    });
    let mut grants = 0;
    let outcome = loop {
        let request = scenario.request();
        grants += usize::from(request.words[0] == "LOCK.ACQUIRE");
        let reply = match &*request.words[0] {
            "LOCK.ACQUIRE" => "+OK",
            "LOCK.RELEASE" => ":1",
            // Once both locks are granted, the client restarts their leases. Those requests fail until it
            // gives up and acquires both locks again, which makes four grants in all.
            _ if grants == 2 => "-LOADING the server is starting",
            _ => RENEWED,
        };
        scenario.reply(&request, reply);
        if let Ok(outcome) = scenario.outcome.try_recv() {
            break outcome;
        }
    };
    assert_eq!((outcome, grants), (Ok(()), 4));
}
