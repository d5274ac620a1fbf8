//! Many clients that contend for one lock.

use std::cell::{Cell, RefCell};
use std::io::{Read, Write};
use std::net::TcpStream;
use std::rc::Rc;
use std::sync::Arc;
use std::time::{Duration, Instant};

use tokio::task::{JoinSet, LocalSet};

use crate::cycles::{self, Acquisition, Style};
use crate::redisson;
use crate::report::{Contender, Report, Sample, Unit, Workload, contender};
use crate::servers::{self, Product, Server};
use crate::wire::{self, Exchange, Frame, Meter, Wire};

pub fn run(report: &mut Report) {
    report.compare(
        Workload::new("64 real Redisson clients on one lock", Unit::PerSecond)
            .goal(5.0)
            .p99_goal(20.0)
            .rounds(3),
        servers::all,
        |servers| redisson::contention(servers, 64),
    );
    report.compare(
        Workload::new("64 clients on one lock: hand-overs", Unit::PerSecond).goal(10.0),
        servers::all,
        |servers| servers.iter().map(|server| contender(server.name, || contend(server, 64))).collect(),
    );
    // On Redis each release would wake all ten thousand clients, so leasehold is compared with itself, with a
    // short queue. The first contender of a row needs no name, because the report does not print it.
    report.compare(
        Workload::new("10,000 clients on one lock, beside 2", Unit::PerSecond).goal(None).rounds(3),
        || Product::Leasehold.start(None),
        |server| {
            vec![contender("", || contend(server, 10_000)), contender("2 clients", || contend(server, 2))]
        },
    );
    report.compare(
        Workload::new("Native lock with an idle subscriber, beside none", Unit::PerSecond).goal(0.9),
        || Product::Leasehold.start(None),
        |server| vec![cycle_one_lock("", server, 1), cycle_one_lock("no subscriber", server, 0)],
    );
}

/// One client takes and releases a native lock. The subscribers of the lock's channel never try to take it.
fn cycle_one_lock<'a>(name: &'a str, server: &'a Server, subscriber_count: usize) -> Contender<'a> {
    let acquisition = Acquisition::new(format!("observed-by-{subscriber_count}"));
    let subscribe = |_| {
        let mut socket = TcpStream::connect(server.addr).unwrap();
        socket.write_all(&wire::encode(&["SUBSCRIBE", &acquisition.channel()])).unwrap();
        let mut confirmation = [0; 17];
        socket.read_exact(&mut confirmation).unwrap();
        assert_eq!(&confirmation, b"*3\r\n$9\r\nsubscribe");
        socket
    };
    let sockets: Vec<_> = (0..subscriber_count).map(subscribe).collect();
    let [mut lock, mut unlock] = Default::default();
    Style::Native.lock(&mut lock, &acquisition, "30000");
    Style::Native.unlock(&mut unlock, &acquisition);
    let laps = [Arc::new(vec![vec![lock, unlock]])];
    contender(name, move || {
        let _still_subscribed = &sockets;
        wire::drive(server, &laps, 1, wire::ROUND)
    })
}

/// A client with connections of its own, as each process has.
struct Client {
    acquisition: Acquisition,
    commands: Wire,
    /// Its connection for subscribing, if it locks with scripts.
    subscriber: Option<Wire>,
    lock: Exchange,
    unlock: Exchange,
}

impl Client {
    async fn connect(server: &Server) -> Client {
        let (acquisition, style) = (Acquisition::new("contended".into()), Style::best_for(server));
        let [mut lock, mut unlock] = Default::default();
        style.unlock(&mut unlock, &acquisition);
        let subscriber = if style == Style::Native {
            Style::lock_waiting_forever(&mut lock, &acquisition);
            None
        } else {
            style.lock(&mut lock, &acquisition, "30000");
            Some(Wire::connect(server).await)
        };
        Client { acquisition, commands: Wire::connect(server).await, subscriber, lock, unlock }
    }

    /// A client that uses scripts acts like Redisson: it tries, subscribes, and retries after every message.
    async fn acquire(&mut self) {
        let Some(subscriber) = &mut self.subscriber else { return self.commands.exchange(&self.lock).await };
        let mut attempt = async || {
            self.commands.send(&self.lock.request).await;
            self.commands.receive().await.0 == Frame::Null
        };
        if attempt().await {
            return;
        }
        let channel = self.acquisition.channel();
        send_and_await_push(subscriber, &["SUBSCRIBE", &channel], b"subscribe").await;
        while !attempt().await {
            subscriber.receive().await;
            subscriber.discard_arrived();
        }
        subscriber.send(&wire::encode(&["UNSUBSCRIBE", &channel])).await;
    }
}

async fn send_and_await_push(subscriber: &mut Wire, command: &[&str], kind: &[u8]) {
    subscriber.send(&wire::encode(command)).await;
    while !matches!(subscriber.receive().await.0, Frame::Array(parts) if parts[0] == Frame::BulkString(kind.into()))
    {
    }
}

/// Each client holds the lock once before the measurement. A connection's first requests allocate its buffers
/// at both ends, and in a long queue each client has only a few hand-overs to spread that cost over.
async fn connect_and_warm_up(server: &Server, count: usize) -> Vec<Client> {
    let mut clients = Vec::new();
    for _ in 0..count {
        clients.push(Client::connect(server).await);
    }
    let mut tasks = JoinSet::new();
    for mut client in clients {
        tasks.spawn_local(async move {
            client.acquire().await;
            client.commands.exchange(&client.unlock).await;
            client
        });
    }
    tasks.join_all().await
}

/// What the clients of one measurement have seen. A holder is identified by its index among the clients.
#[derive(Default)]
struct Tally {
    holder: Cell<Option<usize>>,
    last_holder: Cell<usize>,
    handovers: Cell<usize>,
    waits: RefCell<Vec<Duration>>,
}

/// Measures hand-overs: grants that go to a client other than the last holder. The p99 is of the time that
/// those clients waited.
fn contend(server: &Server, count: usize) -> Sample {
    wire::block_on(LocalSet::new().run_until(async {
        cycles::load_scripts(server).await;
        let clients = connect_and_warm_up(server, count).await;
        let (tally, mut tasks) = (Rc::new(Tally::default()), JoinSet::new());
        let (meter, end) = (Meter::start(server), Instant::now() + 2 * wire::ROUND);
        for (number, mut client) in clients.into_iter().enumerate() {
            let tally = Rc::clone(&tally);
            tasks.spawn_local(async move {
                while let asked = Instant::now()
                    && asked < end
                {
                    client.acquire().await;
                    assert_eq!(tally.holder.replace(Some(number)), None, "two holders");
                    if tally.last_holder.replace(number) != number {
                        tally.handovers.set(tally.handovers.get() + 1);
                        tally.waits.borrow_mut().push(asked.elapsed());
                    }
                    // Lets the other tasks run, so that a second holder would be seen.
                    tokio::task::yield_now().await;
                    tally.holder.set(None);
                    client.commands.exchange(&client.unlock).await;
                }
                client
            });
        }
        let _still_connected = tasks.join_all().await;
        meter.finish(tally.handovers.get(), tally.waits.take())
    }))
}
