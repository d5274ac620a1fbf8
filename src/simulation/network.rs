//! The simulated network between the client processes and the servers, which are called nodes.
//!
//! Each direction of a connection keeps its packets in order, as TCP does. There are three kinds of fault:
//!
//! * A *stall* delays a packet and those behind it, so a request can arrive long after its client gave up.
//! * A *cut* loses a packet and all later packets. Each end finds out after a separate random delay.
//! * A push (a message that the server sends unasked) may be lost without affecting its connection.

use std::collections::{BTreeMap, VecDeque};
use std::io;
use std::sync::Arc;
use std::time::Duration;

use fastrand::Rng;
use parking_lot::Mutex;
use tokio::runtime::Handle;
use tokio::sync::oneshot;

use super::plan::{FaultLevel, NODES, Plan};
use super::{MILLISECOND, SECOND, one_in, random_duration};
use crate::Frame;
use crate::clock::Clock;
use crate::local::{CallReply, LocalConnection, LocalServer, PushHandler};

/// The longest that a stall lasts, or a cut goes unnoticed.
const LONGEST_FAULT: Duration = Duration::from_secs(3);

/// On average, one push in this many gets a fault. Pushes are rare and each one matters, so they get faults
/// more often than other packets do.
const PUSHES_PER_FAULT: u32 = 3;

pub type SharedNetwork = Arc<Mutex<Network>>;

pub enum Packet {
    Request(Vec<Vec<u8>>),
    /// Tells the server that the connection has closed.
    ClosedByClient,
    Reply(Frame),
    Push(Vec<Frame>),
    /// Tells the client that the connection has closed.
    ClosedByServer,
}

impl Packet {
    pub fn is_for_server(&self) -> bool {
        matches!(self, Packet::Request(_) | Packet::ClosedByClient)
    }
}

pub struct Connection {
    pub process: usize,
    pub node: usize,
    /// Receives the client's pushes. It is `None` once the client knows that the connection is closed.
    handler: Option<Arc<dyn PushHandler>>,
    /// The callers that wait for replies, oldest first.
    unanswered: VecDeque<oneshot::Sender<Frame>>,
    /// When the latest packet in each direction arrives. No later packet may arrive before it.
    last_arrival_at_client: Duration,
    last_arrival_at_server: Duration,
    /// Whether the connection has been cut, so that packets sent on it are lost.
    is_cut: bool,
}

pub struct Network {
    pub now: Duration,
    pub fault_level: FaultLevel,
    /// Every connection that was ever opened. A connection's number is its index here.
    pub connections: Vec<Connection>,
    /// How many connections have not yet been dropped by their clients.
    pub connections_in_use: usize,
    /// For each node, whether it is running.
    pub is_up: [bool; NODES],
    /// For each process, the time until which it can reach no node.
    pub partitions: BTreeMap<usize, Duration>,
    /// For each node, the time until which it reads no request.
    pub stalled_until: [Duration; NODES],
    /// The faults that have not been recorded in the history yet, each with the number of its connection.
    pub faults: Vec<(&'static str, usize)>,
    /// For each process, the time until which no further fault is injected into its packets.
    fault_free_until: BTreeMap<usize, Duration>,
    /// Each packet and its connection, keyed by the time of arrival and then by the order of sending.
    in_flight: BTreeMap<(Duration, u64), (usize, Packet)>,
    packets_sent: u64,
    /// The longest that a packet takes to arrive if no fault delays it.
    latency: Duration,
    /// On average, one packet in this many gets a fault.
    packets_per_fault: u32,
    /// Whether half of all pushes are lost, in addition to the other faults.
    loses_pushes: bool,
    random: Rng,
}

impl Network {
    pub fn new(plan: &mut Plan) -> SharedNetwork {
        Arc::new(Mutex::new(Network {
            now: Duration::ZERO,
            fault_level: plan.fault_level,
            connections: Vec::new(),
            connections_in_use: 0,
            is_up: [true; NODES],
            partitions: BTreeMap::new(),
            stalled_until: Default::default(),
            faults: Vec::new(),
            fault_free_until: BTreeMap::new(),
            in_flight: BTreeMap::new(),
            packets_sent: 0,
            latency: plan.latency,
            packets_per_fault: plan.packets_per_fault,
            loses_pushes: plan.loses_pushes,
            random: plan.random.fork(),
        }))
    }

    pub fn next_arrival(&self) -> Option<Duration> {
        self.in_flight.first_key_value().map(|((at, _), _)| *at)
    }

    /// Removes the next packet that has arrived, and returns it with the number of its connection.
    pub fn take_arrived(&mut self) -> Option<(usize, Packet)> {
        self.in_flight.first_entry().filter(|first| first.key().0 <= self.now).map(|first| first.remove())
    }

    pub fn send(&mut self, connection: usize, packet: Packet) {
        let Connection { process, is_cut, .. } = self.connections[connection];
        if is_cut {
            return;
        } else if self.is_partitioned(process) {
            return self.cut(connection);
        } else if self.loses_pushes && matches!(packet, Packet::Push(_)) && self.random.bool() {
            return self.faults.push(("lost push", connection));
        }
        let mut delay = random_duration(&mut self.random, self.latency / 4, self.latency);
        if self.draw_fault(process, &packet) {
            // For a push, the three kinds of fault are equally likely. Any other packet cannot be lost on its
            // own, so it gets a stall in two cases out of three.
            match (self.random.u8(..3), &packet) {
                (0, Packet::Push(_)) => return self.faults.push(("lost push", connection)),
                (0 | 1, _) => self.faults.push(("stall", connection)),
                (_, lost_packet) => {
                    let is_reply = matches!(lost_packet, Packet::Reply(_));
                    self.faults.push((if is_reply { "lost reply" } else { "disconnect" }, connection));
                    return self.cut(connection);
                }
            }
            delay = random_duration(&mut self.random, 20 * MILLISECOND, LONGEST_FAULT);
        }
        self.schedule_arrival(connection, packet, delay);
    }

    /// Decides at random whether to inject a fault into this packet, and returns true if so.
    fn draw_fault(&mut self, process: usize, packet: &Packet) -> bool {
        let packets_per_fault =
            if matches!(packet, Packet::Push(_)) { PUSHES_PER_FAULT } else { self.packets_per_fault };
        let fault_free_until = self.fault_free_until.entry(process).or_default();
        let has_fault = self.fault_level != FaultLevel::None
            && self.now >= *fault_free_until
            && one_in(&mut self.random, packets_per_fault);
        if has_fault && self.fault_level == FaultLevel::Network {
            // At this level the client gets time to recover between faults.
            *fault_free_until = self.now + LONGEST_FAULT + 2 * SECOND;
        }
        has_fault
    }

    fn is_partitioned(&self, process: usize) -> bool {
        self.partitions.get(&process).is_some_and(|until| self.now < *until)
    }

    /// Schedules the packet's arrival, after `delay` and after every earlier packet in the same direction.
    fn schedule_arrival(&mut self, connection: usize, packet: Packet, delay: Duration) {
        let state = &mut self.connections[connection];
        let (arrival, stalled_until) = if packet.is_for_server() {
            (&mut state.last_arrival_at_server, self.stalled_until[state.node])
        } else {
            (&mut state.last_arrival_at_client, Duration::ZERO)
        };
        *arrival = (self.now + delay).max(*arrival).max(stalled_until);
        self.packets_sent += 1;
        self.in_flight.insert((*arrival, self.packets_sent), (connection, packet));
    }

    fn cut(&mut self, connection: usize) {
        if !std::mem::replace(&mut self.connections[connection].is_cut, true) {
            for packet in [Packet::ClosedByClient, Packet::ClosedByServer] {
                let delay = random_duration(&mut self.random, self.latency, LONGEST_FAULT);
                self.schedule_arrival(connection, packet, delay);
            }
        }
    }

    /// Cuts all of a node's connections, and drops the packets that were on their way to it.
    pub fn take_down(&mut self, node: usize) {
        self.is_up[node] = false;
        for connection in 0..self.connections.len() {
            if self.connections[connection].node == node {
                self.cut(connection);
            }
        }
        self.in_flight.retain(|_, (connection, packet)| {
            self.connections[*connection].node != node || !packet.is_for_server()
        });
    }
}

/// Hands a packet to its client. The network is unlocked before the client's handler runs, because the
/// handler may use it.
pub fn deliver(network: &SharedNetwork, connection: usize, packet: Packet) {
    let mut network = network.lock();
    let connection = &mut network.connections[connection];
    let Some(handler) = connection.handler.clone() else { return };
    match packet {
        Packet::Reply(frame) => {
            drop(connection.unanswered.pop_front().expect("a reply has a request").send(frame))
        }
        Packet::Push(message) => {
            drop(network);
            handler.push(message);
        }
        // The only other packet that a client receives is `ClosedByServer`.
        _ => {
            connection.handler = None;
            connection.unanswered.clear();
            drop(network);
            handler.closed();
        }
    }
}

/// The endpoint through which one process connects to one node.
pub struct NodeEndpoint {
    pub network: SharedNetwork,
    pub process: usize,
    pub node: usize,
    pub clock: Clock,
    pub runtime: Handle,
}

impl LocalServer for NodeEndpoint {
    fn connect(&self, handler: Arc<dyn PushHandler>) -> io::Result<Arc<dyn LocalConnection>> {
        let mut network = self.network.lock();
        if !network.is_up[self.node] || network.is_partitioned(self.process) {
            return Err(io::ErrorKind::ConnectionRefused.into());
        }
        network.connections_in_use += 1;
        network.connections.push(Connection {
            process: self.process,
            node: self.node,
            handler: Some(handler),
            unanswered: VecDeque::new(),
            last_arrival_at_client: Duration::ZERO,
            last_arrival_at_server: Duration::ZERO,
            is_cut: false,
        });
        Ok(Arc::new(Socket { network: Arc::clone(&self.network), connection: network.connections.len() - 1 }))
    }

    fn simulates_network(&self) -> bool {
        true
    }

    fn clock(&self) -> Clock {
        self.clock.clone()
    }

    fn runtime(&self) -> Handle {
        self.runtime.clone()
    }
}

/// The client's end of a connection.
struct Socket {
    network: SharedNetwork,
    connection: usize,
}

impl LocalConnection for Socket {
    fn call(&self, args: &[&[u8]]) -> CallReply {
        let (mut network, (sender, receiver)) = (self.network.lock(), oneshot::channel());
        // If the connection is closed, `sender` is dropped, which makes the call fail.
        if network.connections[self.connection].handler.is_some() {
            network.connections[self.connection].unanswered.push_back(sender);
            network.send(self.connection, Packet::Request(args.iter().map(|arg| arg.to_vec()).collect()));
        }
        CallReply::Pending(receiver)
    }
}

impl Drop for Socket {
    fn drop(&mut self) {
        let mut network = self.network.lock();
        network.connections_in_use -= 1;
        network.send(self.connection, Packet::ClosedByClient);
        let connection = &mut network.connections[self.connection];
        connection.unanswered.clear();
        // The handler's destructor may use the network, so the network is unlocked first.
        let handler = connection.handler.take();
        drop(network);
        drop(handler);
    }
}
