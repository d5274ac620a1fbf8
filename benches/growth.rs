//! Each feature at its usual size and at ten times that size.
//!
//! A row gives the items handled in a second at the large size, beside the same rate at the usual size. So a ratio
//! of 1 or more means that the time grows no faster than the job.

use std::process::Command;
use std::time::{Duration, Instant};

use crate::cycles::{Acquisition, Style};
use crate::report::{Report, Unit, Workload, contender};
use crate::servers::{LEASEHOLD, Product, Server};
use crate::stand_ins::command;
use crate::wire::{Exchange, Frame, Wire, block_on};

struct Feature {
    name: &'static str,
    /// What the size counts.
    items: &'static str,
    usual_size: usize,
    /// Sets up a job of the given size, and times the feature on it.
    time: fn(usize) -> Duration,
}

const FEATURES: &[Feature] = &[
    Feature { name: "New fenced names", items: "names", usual_size: 50_000, time: take_new_fenced_names },
    Feature { name: "`leasehold locks`", items: "locks", usual_size: 1_000, time: list_locks },
    Feature {
        name: "`leasehold history`",
        items: "events",
        usual_size: 100,
        time: |events| read_history(events, "--json", r#""event":"removed""#),
    },
    Feature {
        name: "`leasehold history --timeline`",
        items: "events",
        usual_size: 100,
        time: |events| read_history(events, "--timeline=/dev/stdout", "order:"),
    },
    Feature { name: "`LOCK.DEADLOCKS`", items: "deadlocks", usual_size: 100, time: find_deadlocks },
    Feature {
        name: "Sandbox: findings of expired leases",
        items: "locks",
        usual_size: 100,
        time: find_expiries,
    },
    Feature {
        name: "Sandbox: nested locks in one order",
        items: "pairs",
        usual_size: 1_000,
        time: nest_locks,
    },
    Feature {
        name: "Sandbox: the history",
        items: "cycles",
        usual_size: 2_000,
        time: |cycles| ask_after_cycles(cycles, "SANDBOX.HISTORY"),
    },
    Feature {
        name: "Sandbox: the timeline",
        items: "cycles",
        usual_size: 2_000,
        time: |cycles| ask_after_cycles(cycles, "SANDBOX.TIMELINE"),
    },
    Feature {
        name: "Sandbox: a reset",
        items: "cycles",
        usual_size: 2_000,
        time: |cycles| ask_after_cycles(cycles, "SANDBOX.RESET"),
    },
    Feature { name: "`leasehold explore` of a shell script", items: "trials", usual_size: 6, time: explore },
];

pub fn run(report: &mut Report) {
    for &Feature { name, items, usual_size, time } in FEATURES {
        let rate = move |size| size as f64 / time(size).as_secs_f64();
        let large_size = usual_size * 10;
        report.compare(
            Workload::new(format!("{name}, {large_size} {items}"), Unit::PerSecond).rounds(3).goal(None),
            || format!("{usual_size} {items}"),
            |usual| vec![contender("", move || rate(large_size)), contender(usual, move || rate(usual_size))],
        );
    }
}

fn numbered(number: usize) -> Acquisition {
    Acquisition::new(format!("order:{number}"))
}

/// Takes `count` locks as Redisson does, each for a minute.
async fn take_locks(server: &Server, count: usize) -> Wire {
    let mut wire = Wire::connect(server).await;
    wire.fill(count, |exchange, number| Style::RedissonByBody.lock(exchange, &numbered(number), "60000"))
        .await;
    wire
}

/// Times a request, whose reply must hold `text` at least `count` times.
async fn time_request(wire: &mut Wire, request: &str, text: &str, count: usize) -> Duration {
    // The reply is not parsed, since that would take longer than the server does.
    const END: &str = "+PONG\r\n";
    let start = Instant::now();
    wire.send(format!("{request}\r\nPING\r\n").as_bytes()).await;
    let reply = wire.read_through(END.as_bytes()).await;
    let elapsed = start.elapsed();
    assert_mentions(&reply, text, count);
    elapsed
}

/// Times a command of ours against `server`. Its output must hold `text` at least `count` times.
fn time_command(server: &Server, args: &[&str], text: &str, count: usize) -> Duration {
    let start = Instant::now();
    let output = command(LEASEHOLD, args).args(["--url", &server.url()]).output().unwrap();
    let elapsed = start.elapsed();
    assert_mentions(&output.stdout, text, count);
    elapsed
}

fn assert_mentions(output: &[u8], text: &str, count: usize) {
    let output = String::from_utf8_lossy(output);
    assert!(output.matches(text).count() >= count, "expected {count} of {text} in {output:.300}");
}

fn take_new_fenced_names(names: usize) -> Duration {
    // The replies are tokens that are not known in advance, so they are turned off rather than compared.
    // Instead, the last name's token counter shows that the requests ran.
    let (server, mut requests) = (Product::Leasehold.start(None), Exchange::default());
    requests.add(&["CLIENT", "REPLY", "OFF"], "");
    for key in (0..names).map(|number| format!("order:{number}")) {
        requests.add(&["LOCK.ACQUIRE", &key, "worker", "LEASE", "30000", "FENCED"], "");
        requests.add(&["LOCK.RELEASE", &key, "worker"], "");
    }
    requests.add(&["CLIENT", "REPLY", "ON"], "+OK\r\n");
    block_on(async {
        let (mut wire, start) = (Wire::connect(&server).await, Instant::now());
        wire.exchange(&requests).await;
        let elapsed = start.elapsed();
        let counter = format!("redisson_lock_token:{{order:{}}}", names - 1);
        assert!(matches!(wire.call(&["GET", &counter]).await, Frame::BulkString(_)));
        elapsed
    })
}

fn list_locks(locks: usize) -> Duration {
    let server = Product::Leasehold.start(None);
    block_on(take_locks(&server, locks));
    time_command(&server, &["locks"], "order:", locks)
}

fn read_history(events: usize, option: &str, text: &str) -> Duration {
    let server = Product::Leasehold.start(None);
    let remove = |exchange: &mut Exchange, number| exchange.add(&["DEL", &numbered(number).key], ":1\r\n");
    block_on(async {
        take_locks(&server, events).await;
        Wire::connect(&server).await.fill(events, remove).await;
    });
    time_command(&server, &["history", option], text, events)
}

/// Each deadlock is of two owners, who each hold one lock and wait for the other's.
fn find_deadlocks(deadlocks: usize) -> Duration {
    let server = Product::Leasehold.start(None);
    let deadlock = |exchange: &mut Exchange, number| {
        for (key, owner, reply) in [
            ("a", "ann", "+OK\r\n"),
            ("b", "bo", "+OK\r\n"),
            ("b", "ann", "+QUEUED\r\n"),
            ("a", "bo", "+QUEUED\r\n"),
        ] {
            let (key, owner) = (format!("order:{key}{number}"), format!("{owner}{number}"));
            exchange
                .add(&["LOCK.ACQUIRE", &key, &owner, "LEASE", "60000", "WAIT", "FOREVER", "NOTIFY"], reply);
        }
    };
    block_on(async {
        let mut wire = Wire::connect(&server).await;
        // NOTIFY needs RESP3.
        wire.send(b"CLIENT REPLY SKIP\r\nHELLO 3\r\n").await;
        wire.fill(deadlocks, deadlock).await;
        // The server reports a deadlock only once its waits have lasted a second.
        tokio::time::sleep(Duration::from_millis(1100)).await;
        time_request(&mut wire, "LOCK.DEADLOCKS", "order:a", deadlocks).await
    })
}

/// Times an advance of the clock that ends every lease, and then the request for the findings.
fn find_expiries(locks: usize) -> Duration {
    let server = Server::sandbox();
    block_on(async {
        let (mut wire, start) = (take_locks(&server, locks).await, Instant::now());
        wire.call(&["SANDBOX.CLOCK", "ADVANCE", "61000"]).await;
        start.elapsed() + time_request(&mut wire, "SANDBOX.FINDINGS ALL", "order:", 1).await
    })
}

/// One thread takes lock 1 while it holds lock 0, then lock 2 while it holds lock 1, and so on. That makes
/// one long chain, which the sandbox must search for a cycle in the order of the locks.
fn nest_locks(pairs: usize) -> Duration {
    let (server, thread) = (Server::sandbox(), numbered(0));
    let nest = |exchange: &mut Exchange, number| {
        let [outer, inner] = [number, number + 1].map(|number| thread.of_lock(numbered(number).key));
        Style::RedissonByBody.lock(exchange, &outer, "30000");
        Style::RedissonByBody.lock(exchange, &inner, "30000");
        Style::RedissonByBody.unlock(exchange, &inner);
        Style::RedissonByBody.unlock(exchange, &outer);
    };
    block_on(async {
        let (mut wire, start) = (Wire::connect(&server).await, Instant::now());
        wire.fill(pairs, nest).await;
        assert_eq!(wire.call(&["SANDBOX.FINDINGS"]).await, Frame::Array(Vec::new()));
        start.elapsed()
    })
}

fn ask_after_cycles(cycles: usize, request: &str) -> Duration {
    let server = Server::sandbox();
    let cycle = |exchange: &mut Exchange, number| {
        let acquisition = numbered(number);
        Style::RedissonByBody.lock(exchange, &acquisition, "30000");
        Style::RedissonByBody.unlock(exchange, &acquisition);
    };
    let (text, count) = if request == "SANDBOX.RESET" { ("+OK", 1) } else { ("order:", cycles) };
    block_on(async {
        let mut wire = Wire::connect(&server).await;
        wire.fill(cycles, cycle).await;
        time_request(&mut wire, request, text, count).await
    })
}

/// The explored script takes almost no time, so this measures the explorer itself, including its start-up
/// and its first run of the script.
fn explore(trials: usize) -> Duration {
    const TRIALS_FOR_EACH_LOCK: usize = 6;
    // The names have no digits, so that the explorer does not treat the locks as one family.
    // `$0` is the number of locks to take.
    const TEST: &str = r#"exec 3<>/dev/tcp/127.0.0.1/${REDIS_URL##*:}
        send() { echo "$*" >&3; read -r reply <&3; }
        doors=(front back side cellar attic garage garden kitchen office porch)
        for door in "${doors[@]:0:$0}"; do
            send SET "$door:lock" ann NX PX 60000
            [[ $reply == +OK* ]] || exit 1
            send INCR visits
            send DELEX "$door:lock" IFEQ ann
        done"#;
    let (locks, start) = ((trials / TRIALS_FOR_EACH_LOCK).to_string(), Instant::now());
    let output =
        Command::new(LEASEHOLD).args(["explore", "--", "bash", "-c", TEST, &locks]).output().unwrap();
    let elapsed = start.elapsed();
    assert_eq!(String::from_utf8_lossy(&output.stdout).trim(), format!("0 findings in {trials} trials."));
    elapsed
}
