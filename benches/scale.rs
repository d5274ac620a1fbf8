//! A million locks and ten thousand connections: what they cost, and how long they delay other clients.

use std::time::{Duration, Instant};

use leasehold::Wait;

use crate::cycles::{self, Acquisition, Pace, Style};
use crate::report::{Report, Sample, Unit, Workload, contender, p99};
use crate::servers::{self, Product, Server};
use crate::wire::{self, Exchange, Frame, ROUND, Wire, block_on};

const MILLION: usize = 1_000_000;

/// Takes a million locks. `lease_ms` maps each lock's number to its lease.
async fn hold_a_million(server: &Server, lease_ms: impl Fn(usize) -> usize) -> Wire {
    let (mut wire, style) = (cycles::load_scripts(server).await, Style::best_for(server));
    let lock = |exchange: &mut Exchange, number| {
        style.lock(exchange, &Acquisition::new(format!("order:{number}")), &lease_ms(number).to_string());
    };
    wire.fill(MILLION, lock).await;
    wire
}

/// Measures each product with whatever servers `measure` starts.
fn each_product<S: Into<Sample> + 'static>(
    report: &mut Report,
    workload: Workload,
    measure: fn(Product) -> S,
) {
    report.compare(
        workload,
        || (),
        |()| Product::ALL.map(|product| contender(product.name(), move || measure(product))).into(),
    );
}

pub fn footprint(report: &mut Report) {
    each_product(
        report,
        Workload::new("Memory for each of a million held locks", Unit::Bytes).rounds(1),
        |product| {
            let server = product.start(None);
            let before = server.resident_bytes();
            block_on(hold_a_million(&server, |_| 600_000));
            (server.resident_bytes() - before) / MILLION as f64
        },
    );
    each_product(
        report,
        Workload::new("Memory for each of 10,000 idle connections", Unit::Bytes).rounds(1),
        |product| {
            let server = product.start(None);
            let before = server.resident_bytes();
            block_on(async {
                let idle = idle_connections(&server).await;
                (server.resident_bytes() - before) / idle.len() as f64
            })
        },
    );
    let embedded = Workload::new("Embedded start, first lock and stop, beside a process", Unit::Milliseconds);
    each_product(report, embedded.goal(10.0).rounds(31), start_lock_and_stop);
    report.compare(
        Workload::new("Restart with a million locks", Unit::Milliseconds).rounds(3),
        || Product::ALL.map(|product| (product, dir_with_a_million_locks(product))),
        |dirs| {
            dirs.iter()
                .map(|(product, dir)| contender(product.name(), || restart(*product, dir.path())))
                .collect()
        },
    );
}

fn start_lock_and_stop(product: Product) -> Duration {
    block_on(async {
        let start = Instant::now();
        if product == Product::Leasehold {
            let server = leasehold::Server::builder().start().unwrap();
            server.client().lock("first").acquire(Wait::NONE).await.unwrap().release().await.unwrap();
        } else {
            let (server, mut lock) = (product.start(None), Exchange::default());
            Style::RedissonByBody.lock(&mut lock, &Acquisition::new("first".into()), "30000");
            Wire::connect(&server).await.exchange(&lock).await;
        }
        start.elapsed()
    })
}

fn dir_with_a_million_locks(product: Product) -> tempfile::TempDir {
    let dir = servers::data_dir();
    let server = product.start(Some(dir.path()));
    block_on(async {
        let mut wire = hold_a_million(&server, |_| 3_600_000).await;
        // Redis gets its best case: a freshly compacted file.
        if product != Product::Leasehold {
            wait_for_any_aof_rewrite(&mut wire).await;
            wire.call(&["BGREWRITEAOF"]).await;
            wait_for_any_aof_rewrite(&mut wire).await;
        }
    });
    dir
}

async fn wait_for_any_aof_rewrite(wire: &mut Wire) {
    while info(wire).await.contains("aof_rewrite_in_progress:1") {
        tokio::time::sleep(Duration::from_millis(50)).await;
    }
}

async fn info(wire: &mut Wire) -> String {
    let Frame::BulkString(text) = wire.call(&["INFO"]).await else { panic!("INFO gave no text") };
    String::from_utf8(text).unwrap()
}

fn restart(product: Product, dir: &std::path::Path) -> Duration {
    let start = Instant::now();
    let server = product.start(Some(dir));
    let keys = block_on(async { Wire::connect(&server).await.call(&["DBSIZE"]).await });
    assert_eq!(keys, Frame::Integer(MILLION as i64));
    start.elapsed()
}

async fn idle_connections(server: &Server) -> Vec<Wire> {
    let mut idle = Vec::new();
    for _ in 0..10_000 {
        let mut wire = Wire::connect(server).await;
        wire.call(&["PING"]).await;
        idle.push(wire);
    }
    idle
}

pub fn stalls(report: &mut Report) {
    report.compare(
        Workload::new(
            "Expiry to the next waiter's grant among a million TTLs, p99 (goal: 5 ms)",
            Unit::Milliseconds,
        )
        .rounds(1),
        || Product::Leasehold.start(None),
        |server| vec![contender("", || block_on(lateness_of_grants(server)))],
    );
    let longest = |name| {
        Workload::new(format!("Longest wait of another client while {name}"), Unit::Milliseconds)
            .goal(None)
            .rounds(3)
    };
    each_product(report, longest("the keyspace grows to a million"), |product| {
        let server = product.start(None);
        longest_ping_during(&server, async { drop(hold_a_million(&server, |_| 600_000).await) })
    });
    each_product(report, longest("a million keys expire at once"), |product| expire_together(product).0);
    let expiring =
        Workload::new("Time for a million keys that expire at once to go", Unit::Milliseconds).rounds(1);
    each_product(report, expiring, |product| expire_together(product).1);
    each_product(
        report,
        Workload::new("Scripted locks beside 10,000 idle connections", Unit::PerSecond).rounds(3),
        |product| {
            let (server, runtime) = (product.start(None), tokio::runtime::Runtime::new().unwrap());
            let _idle = runtime
                .block_on(async { (cycles::load_scripts(&server).await, idle_connections(&server).await) });
            wire::drive(&server, &Style::RedissonBySha.laps(50, Pace::ONE), 1, ROUND)
        },
    );
}

/// The p99 of the time from a lease's end to its waiter's grant. The lease is counted from when the holder
/// sends its request, so the figure includes a round trip.
async fn lateness_of_grants(server: &Server) -> Duration {
    // These leases end one after another throughout the measurement.
    let mut holder = hold_a_million(server, |number| 2000 + number % 60_000).await;
    let (mut waiter, mut lateness) = (Wire::connect(server).await, Vec::new());
    for number in 0..500 {
        let ([mut hold, mut wait], lease_ms) = (<[Exchange; 2]>::default(), fastrand::u64(5..20));
        Style::Native.lock(&mut hold, &Acquisition::new(format!("expiring:{number}")), &lease_ms.to_string());
        Style::lock_waiting_forever(&mut wait, &Acquisition::new(format!("expiring:{number}")));
        let asked = Instant::now();
        holder.exchange(&hold).await;
        waiter.exchange(&wait).await;
        lateness
            .push(asked.elapsed().checked_sub(Duration::from_millis(lease_ms)).expect("a lease ended early"));
    }
    p99(lateness).unwrap()
}

fn longest_ping_during(server: &Server, work: impl Future<Output = ()>) -> Duration {
    let (addr, done) = (server.url(), std::sync::atomic::AtomicBool::new(false));
    std::thread::scope(|scope| {
        let pinger = scope.spawn(|| {
            let mut connection = redis::Client::open(addr).unwrap().get_connection().unwrap();
            let mut longest = Duration::ZERO;
            while !done.load(std::sync::atomic::Ordering::Relaxed) {
                let start = Instant::now();
                redis::cmd("PING").exec(&mut connection).unwrap();
                longest = longest.max(start.elapsed());
                std::thread::sleep(Duration::from_micros(200));
            }
            longest
        });
        block_on(work);
        done.store(true, std::sync::atomic::Ordering::Relaxed);
        pinger.join().unwrap()
    })
}

/// Queues a waiter on each of 100,000 locks in another database. Such waiters must not slow the expiry of
/// unrelated keys.
async fn await_other_locks(server: &Server) -> Wire {
    let mut wire = Wire::connect(server).await;
    wire.send(b"CLIENT REPLY SKIP\r\nHELLO 3\r\n").await;
    wire.call(&["SELECT", "1"]).await;
    let queue = |exchange: &mut Exchange, number: usize| {
        for (owner, reply) in [("holder", "+OK\r\n"), ("waiter", "+QUEUED\r\n")] {
            let terms = ["LEASE", "600000", "WAIT", "FOREVER", "NOTIFY"];
            exchange.add(&[&["LOCK.ACQUIRE", &number.to_string(), owner], &terms[..]].concat(), reply);
        }
    };
    wire.fill(100_000, queue).await;
    wire
}

/// The longest wait of another client, and the time until the last key has gone.
fn expire_together(product: Product) -> (Duration, Duration) {
    /// The time allowed for setting the keys, after which they all expire.
    const LEAD: Duration = Duration::from_secs(8);
    let (server, runtime) = (product.start(None), tokio::runtime::Runtime::new().unwrap());
    let _waiters = server.is_leasehold().then(|| runtime.block_on(await_other_locks(&server)));
    let (due, due_unix) = (Instant::now() + LEAD, std::time::UNIX_EPOCH.elapsed().unwrap() + LEAD);
    let due_unix = due_unix.as_millis().to_string();
    let set = |exchange: &mut Exchange, number: usize| {
        exchange.add(&["SET", &number.to_string(), "x", "PXAT", &due_unix], "+OK\r\n")
    };
    block_on(async { Wire::connect(&server).await.fill(MILLION, set).await });
    // The pings begin just before the keys expire.
    let spare = (due - LEAD / 100).checked_duration_since(Instant::now());
    std::thread::sleep(spare.expect("the keys were due before all had been set"));
    let longest = longest_ping_during(&server, async {
        let mut wire = Wire::connect(&server).await;
        while wire.call(&["DBSIZE"]).await != Frame::Integer(0) {
            tokio::time::sleep(Duration::from_millis(5)).await;
        }
    });
    (longest, due.elapsed())
}
