//! The load generator. Requests and their expected replies are bytes made in advance, so that the
//! generator costs less than the fastest server.

use std::sync::Arc;
use std::time::{Duration, Instant};

use redis_protocol::resp2::decode::decode;
pub use redis_protocol::resp2::types::OwnedFrame as Frame;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::task::JoinSet;

use crate::report::{Sample, p99};
use crate::servers::Server;

/// How long each side of a comparison runs before the next side has its turn.
pub const ROUND: Duration = Duration::from_millis(500);

pub fn block_on<T>(future: impl Future<Output = T>) -> T {
    tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap().block_on(future)
}

/// Requests that are sent together, and the replies that they must get.
#[derive(Clone, Default)]
pub struct Exchange {
    pub request: Vec<u8>,
    pub reply: Vec<u8>,
}

impl Exchange {
    pub fn add(&mut self, command: &[&str], reply: &str) {
        self.request.extend(encode(command));
        self.reply.extend(reply.bytes());
    }
}

pub fn encode(command: &[&str]) -> Vec<u8> {
    redis::pack_command(&command.iter().map(|word| word.as_bytes().to_vec()).collect::<Vec<_>>())
}

/// A connection to a server.
pub struct Wire {
    stream: TcpStream,
    input: Vec<u8>,
}

impl Wire {
    pub async fn connect(server: &Server) -> Wire {
        let stream = TcpStream::connect(server.addr).await.unwrap();
        stream.set_nodelay(true).unwrap();
        Wire { stream, input: Vec::with_capacity(1024) }
    }

    pub async fn send(&mut self, request: &[u8]) {
        self.stream.write_all(request).await.unwrap();
    }

    async fn read(&mut self) {
        assert_ne!(self.stream.read_buf(&mut self.input).await.unwrap(), 0, "the server hung up");
    }

    pub async fn expect(&mut self, reply: &[u8]) {
        let mut checked = 0;
        loop {
            let arrived = self.input.len().min(reply.len());
            let (got, wanted) = (&self.input[checked..arrived], &reply[checked..arrived]);
            assert!(
                got == wanted,
                "expected {:.200}, got {:.200}",
                wanted.escape_ascii().to_string(),
                got.escape_ascii().to_string()
            );
            if arrived == reply.len() {
                return drop(self.input.drain(..arrived));
            }
            checked = arrived;
            self.read().await;
        }
    }

    pub async fn exchange(&mut self, exchange: &Exchange) {
        self.send(&exchange.request).await;
        self.expect(&exchange.reply).await;
    }

    /// The next reply, which must not be an error, and its bytes. Cancel safe.
    pub async fn receive(&mut self) -> (Frame, Vec<u8>) {
        loop {
            if let Some((frame, len)) = decode(&self.input).unwrap() {
                assert!(!matches!(frame, Frame::Error(_)), "{frame:?}");
                return (frame, self.input.drain(..len).collect());
            }
            self.input.reserve(self.input.len());
            self.read().await;
        }
    }

    /// Everything that arrives, until it ends with `end`.
    pub async fn read_through(&mut self, end: &[u8]) -> Vec<u8> {
        while !self.input.ends_with(end) {
            self.input.reserve(self.input.len());
            self.read().await;
        }
        std::mem::take(&mut self.input)
    }

    /// Drops the complete replies in the input buffer, so that wake-ups that arrived together count as one.
    pub fn discard_arrived(&mut self) {
        while let Some((_, len)) = decode(&self.input).unwrap() {
            self.input.drain(..len);
        }
    }

    pub async fn call(&mut self, command: &[&str]) -> Frame {
        self.send(&encode(command)).await;
        self.receive().await.0
    }

    /// Sends `count` requests, a thousand at a time. `add` is given each one's number.
    pub async fn fill(&mut self, count: usize, mut add: impl FnMut(&mut Exchange, usize)) {
        for start in (0..count).step_by(1000) {
            let mut exchange = Exchange::default();
            (start..count.min(start + 1000)).for_each(|number| add(&mut exchange, number));
            self.exchange(&exchange).await;
        }
    }
}

/// The laps that one connection repeats in turn. A *lap* is a series of exchanges that are timed together.
pub type Laps = Arc<Vec<Vec<Exchange>>>;

/// Runs each connection's laps for `time`, and measures operations a second. A lap is `per_lap` operations.
pub fn drive(server: &Server, connections: &[Laps], per_lap: usize, time: Duration) -> Sample {
    block_on(async {
        let mut wires = Vec::new();
        for _ in connections {
            wires.push(Wire::connect(server).await);
        }
        let (meter, mut tasks) = (Meter::start(server), JoinSet::new());
        let end = Instant::now() + time;
        for (mut wire, laps) in wires.into_iter().zip(connections.to_vec()) {
            tasks.spawn(async move {
                let (mut times, mut last) = (Vec::new(), Instant::now());
                while last < end {
                    for exchange in &laps[times.len() % laps.len()] {
                        wire.exchange(exchange).await;
                    }
                    let now = Instant::now();
                    times.push(now - std::mem::replace(&mut last, now));
                }
                times
            });
        }
        let times = tasks.join_all().await.concat();
        meter.finish(times.len() * per_lap, times)
    })
}

/// Measures a rate, and the server's CPU time for each operation.
pub struct Meter<'a> {
    server: &'a Server,
    cpu: Duration,
    start: Instant,
}

impl Meter<'_> {
    pub fn start(server: &Server) -> Meter<'_> {
        Meter { server, cpu: server.cpu(), start: Instant::now() }
    }

    pub fn finish(self, count: usize, times: Vec<Duration>) -> Sample {
        let value = count as f64 / self.start.elapsed().as_secs_f64();
        Sample {
            value,
            cpu: Some(self.server.cpu().saturating_sub(self.cpu) / count as u32),
            p99: p99(times),
        }
    }
}
