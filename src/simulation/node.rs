//! A simulated server: a real engine and journal, on a clock that may run a little fast or slow.
//!
//! A *node* is one such server. It drives the engine as a real server does, and likewise holds its output in
//! a [`Barrier`] until the journal has synced. Stopping a node simulates a power cut.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use super::history::{History, HistoryEvent, QueueReply};
use super::network::{Network, Packet};
use super::plan::{Plan, Recovery};
use crate::Frame;
use crate::clock::{Moment, Now};
use crate::engine::{Config, Engine, Peer, SessionId, SessionState};
use crate::journal::tests::{Disk, wait_for_barrier};
use crate::journal::{Barrier, Journal, Options};
use crate::resp::{Args, frames};
use crate::sandbox::Checkpoint;

/// The Unix time on every node's clock at the start of a simulation.
const EPOCH_US: u64 = 1_800_000_000_000_000;

pub struct Node {
    /// This node's index among the simulation's nodes.
    number: usize,
    /// How many microseconds pass on this node's clock in each simulated millisecond.
    clock_rate: u64,
    /// The engine, or `None` while the node is down.
    engine: Option<Engine>,
    /// The simulated disk. To save time, only a node that will be restarted has a disk and a journal.
    disk: Option<Disk>,
    journal: Option<Arc<Journal>>,
    /// The data that a lagging replica has, if the plan restarts the node from a replica.
    replica: Option<Checkpoint>,
    /// The engine's session for each connection, by the connection's number in the network.
    sessions: BTreeMap<usize, SessionId>,
    history: History,
}

impl Node {
    pub fn new(number: usize, plan: &Plan, history: &History) -> Node {
        let mut node = Node {
            number,
            clock_rate: plan.clock_rates[number],
            engine: None,
            disk: (plan.recovery == Recovery::Journal && plan.stops(number)).then(Disk::default),
            journal: None,
            replica: (plan.recovery == Recovery::Replica).then(Checkpoint::default),
            sessions: BTreeMap::new(),
            history: history.clone(),
        };
        node.start(Duration::ZERO);
        node
    }

    /// What this node's clock shows at the simulated time `now`.
    fn time(&self, now: Duration) -> Now {
        let moment = Moment(EPOCH_US + now.as_micros() as u64 * self.clock_rate / 1000);
        Now { moment, real: moment, wall_offset_ms: 0, frozen: false }
    }

    pub fn start(&mut self, now: Duration) {
        if self.engine.is_some() {
            return;
        }
        let now = self.time(now);
        if let Some(disk) = &self.disk {
            let (journal, store) = Journal::open(Box::new(disk.clone()), Options::default(), || now).unwrap();
            self.engine = Some(Engine::with_store(Config::default(), store, now));
            self.journal = Some(Arc::new(journal));
        } else {
            let engine = self.engine.insert(Engine::new(Config::default(), now));
            self.replica.iter().for_each(|replica| replica.restore(engine));
        }
    }

    pub fn stop(&mut self, now: Duration) {
        self.engine = None;
        self.disk = self.disk.take().map(|disk| disk.after_power_cut(&mut fastrand::Rng::with_seed(0)));
        self.journal.take().inspect(|journal| journal.close().unwrap());
        for connection in std::mem::take(&mut self.sessions).into_keys() {
            self.history.record(now, HistoryEvent::Closed { connection });
        }
    }

    /// Brings the replica up to date, if there is one.
    pub fn replicate(&mut self) {
        if let (Some(engine), Some(replica)) = (&self.engine, &mut self.replica) {
            *replica = Checkpoint::of(engine);
        }
    }

    /// The simulated time at which the engine's next timer fires.
    pub fn next_timer(&self) -> Option<Duration> {
        let alarm = self.engine.as_ref()?.alarm();
        // The alarm has one deadline on the server's clock and one in real time. In a simulation, both are
        // measured on this node's clock. `clock_ms` has passed only when the clock shows `clock_ms + 1`.
        let moment_us = alarm.clock_ms.saturating_add(1).min(alarm.real_ms).checked_mul(1000)?;
        Some(Duration::from_micros((moment_us.saturating_sub(EPOCH_US) * 1000).div_ceil(self.clock_rate)))
    }

    /// Advances the engine to the current simulated time, and sends the output of any timers that fire.
    pub fn tick(&mut self, network: &mut Network) {
        let now = self.time(network.now);
        if let Some(engine) = &mut self.engine {
            engine.tick(now);
            self.send_output(network, None);
        }
    }

    /// Handles a packet from a client, which is either a request or a notice that the connection has closed.
    pub fn receive(&mut self, network: &mut Network, connection: usize, packet: Packet) {
        self.tick(network);
        let Some(engine) = &mut self.engine else { return };
        if let Packet::Request(words) = packet {
            let id = *self.sessions.entry(connection).or_insert_with(|| new_session(engine));
            let args: Vec<_> = words.iter().map(Vec::as_slice).collect();
            // `batch.lua` runs several of a client's script calls in one request. Its use is noted so that a
            // test can check that the simulation exercises batching.
            if args[0] == b"EVAL" && args[1].ends_with(include_bytes!("../client/kinds/batch.lua")) {
                self.history.record(network.now, HistoryEvent::Note("batch script", connection));
            }
            engine.execute(id, Args(&args));
            assert_eq!(engine.status(id).state, SessionState::Ready, "no client blocks its connection");
            self.send_output(network, Some((connection, &args)));
        } else if let Some(id) = self.sessions.remove(&connection) {
            engine.close(id);
            self.history.record(network.now, HistoryEvent::Closed { connection });
            self.send_output(network, None);
        }
    }

    /// Runs a command directly, without the network. Returns `None` if the node is down.
    pub fn call(&mut self, network: &mut Network, command: &str) -> Option<Frame> {
        self.tick(network);
        let engine = self.engine.as_mut()?;
        let (id, args) = (new_session(engine), Vec::from_iter(command.split(' ').map(str::as_bytes)));
        engine.execute(id, Args(&args));
        let reply = frames(&take_output(engine, id)).next();
        engine.close(id);
        self.send_output(network, None);
        reply
    }

    /// Sends the pending output of every session, and records any answers to `LOCK.ACQUIRE` in the history.
    /// `request` is the connection and the arguments of the command that has just run, if there is one.
    fn send_output(&mut self, network: &mut Network, request: Option<(usize, &[&[u8]])>) {
        let Some(engine) = &mut self.engine else { return };
        let outputs = Vec::from_iter(
            self.sessions.iter().map(|(&connection, &id)| (connection, take_output(engine, id))),
        );
        engine.commit();
        let mut barrier = Barrier::new(self.journal.clone());
        barrier.hold(outputs);
        let mut answers = Vec::new();
        for (connection, output) in wait_for_barrier(&mut barrier, self.journal.as_deref()) {
            let mut unanswered = request.filter(|&(requester, _)| requester == connection);
            for frame in frames(&output) {
                let packet = match frame {
                    Frame::Push { data, .. } => {
                        answers.extend(acquire_answer_in_push(&data).map(|answer| (answer, connection)));
                        Packet::Push(data)
                    }
                    reply => {
                        let (_, args) = unanswered.take().expect("a reply has a request");
                        answers
                            .extend(acquire_answer_in_reply(args, &reply).map(|answer| (answer, connection)));
                        Packet::Reply(reply)
                    }
                };
                network.send(connection, packet);
            }
            // Some commands are answered only by pushes. Such a command gets a null reply, as it does on an
            // in-process connection.
            if unanswered.is_some() {
                network.send(connection, Packet::Reply(Frame::Null));
            }
        }
        // The checker follows each queue through the history, so a refused waiter must leave the queue before
        // the next waiter is granted the lock. Sorting puts the answers in that order (see `QueueReply`).
        answers.sort();
        for (AcquireAnswer { answer, lock, owner }, connection) in answers {
            self.history.record(
                network.now,
                HistoryEvent::Answered { answer, node: self.number, connection, lock, owner },
            );
        }
    }
}

fn new_session(engine: &mut Engine) -> SessionId {
    engine.open(Peer::in_process()).unwrap()
}

fn take_output(engine: &mut Engine, id: SessionId) -> Vec<u8> {
    let mut output = Vec::new();
    engine.take_output(id, &mut output);
    output
}

/// The contents of a string frame. Any other frame gives an empty string.
pub fn text(frame: &Frame) -> String {
    match frame {
        Frame::BlobString { data, .. } | Frame::SimpleString { data, .. } => {
            String::from_utf8_lossy(data).into()
        }
        _ => String::new(),
    }
}

/// An answer to `LOCK.ACQUIRE`, and whose request it answers.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct AcquireAnswer {
    answer: QueueReply,
    lock: String,
    owner: String,
}

fn acquire_answer_in_push(push: &[Frame]) -> Option<AcquireAnswer> {
    let [_, event, lock, owner, _] = push else { return None };
    let answer = match &*text(event) {
        // `offered` is a grant that the server takes back unless the owner renews it soon.
        "granted" | "offered" => QueueReply::GrantedAfterWaiting,
        "refused" => QueueReply::Refused,
        _ => return None,
    };
    Some(AcquireAnswer { answer, lock: text(lock), owner: text(owner) })
}

fn acquire_answer_in_reply(args: &[&[u8]], reply: &Frame) -> Option<AcquireAnswer> {
    let [b"LOCK.ACQUIRE", lock, owner, ..] = args else { return None };
    let answer = match reply {
        Frame::Null => return None,
        _ if text(reply) == "QUEUED" => QueueReply::Queued,
        _ => QueueReply::GrantedAtOnce,
    };
    let [lock, owner] = [lock, owner].map(|bytes| String::from_utf8_lossy(bytes).into());
    Some(AcquireAnswer { answer, lock, owner })
}
