//! Measures lock clients through their public APIs: ours (in-process, over TCP, blocking and as a command),
//! rslock and real Redisson. A *cycle* is one acquire and its release.

use std::process::Command;
use std::time::{Duration, Instant};

use leasehold::{Client, Lock, Wait};
use tokio::task::JoinSet;

use crate::redisson;
use crate::report::{Contender, Report, Sample, Unit, Workload, contender};
use crate::servers::{self, LEASEHOLD, Product, Server};
use crate::wire::{ROUND, block_on};

/// Makes a lock of one kind, with the given name.
type Kind = fn(&Client, String) -> Lock;

const EXCLUSIVE: Kind = |client, name| client.lock(name);
const KINDS: &[(&str, Kind)] = &[
    ("exclusive", EXCLUSIVE),
    ("fenced", |client, name| client.lock(name).fenced().into()),
    ("spin", |client, name| client.spin_lock(name)),
    ("fair", |client, name| client.fair_lock(name)),
    ("read", |client, name| client.read_lock(name)),
    ("write", |client, name| client.write_lock(name).into()),
    ("token", |client, name| client.token_lock(name)),
    ("deadline", |client, name| client.deadline_lock(name)),
    ("leased permit", |client, _| client.leased_semaphore("permits").permits(1)),
    ("multi", |client, name| Lock::all([client.lock(format!("{name}a")), client.lock(name)])),
];

/// The name of a row's first contender, which the report does not show.
const UNNAMED: &str = "";

pub fn run(report: &mut Report) {
    let rate = |name: String| Workload::new(name, Unit::PerSecond);
    report.compare(
        rate("Rust client in-process, beside TCP, one task".into()).goal(50.0),
        || {
            (
                leasehold::Server::builder().start().unwrap(),
                [Product::Redis.start(None), Product::Valkey.start(None)],
            )
        },
        |(embedded, others)| {
            let mut all = vec![contender(UNNAMED, || block_on(cycle(embedded.client(), EXCLUSIVE, 1)))];
            all.extend(on_each(others, |server| ours(server, EXCLUSIVE, 1)));
            all
        },
    );
    for tasks in [1, 64] {
        report.compare(
            rate(format!("Rust client on Redis, beside other clients, {tasks} at once")),
            || Product::Redis.start(None),
            |redis| {
                let us = contender(UNNAMED, move || ours(redis, EXCLUSIVE, tasks));
                vec![
                    us,
                    contender("rslock", move || rslock(redis, tasks)),
                    redisson::cycles("Redisson", redis, tasks),
                ]
            },
        );
        report.compare(rate(format!("Real Redisson, {tasks} at once")), servers::all, |servers| {
            servers.iter().map(|server| redisson::cycles(server.name, server, tasks)).collect()
        });
    }
    for &(name, kind) in KINDS {
        report.compare(rate(format!("Rust client, {name} lock, 64 tasks")), servers::all, |servers| {
            on_each(servers, move |server| ours(server, kind, 64))
        });
    }
    report.compare(rate("Blocking client, one thread".into()), servers::all, |servers| {
        on_each(servers, blocking)
    });
    report.compare(
        Workload::new("`leasehold run job -- true`", Unit::Milliseconds).goal(None).rounds(21),
        servers::all,
        |servers| {
            on_each(servers, |server| {
                let start = Instant::now();
                assert!(
                    Command::new(LEASEHOLD)
                        .args(["run", "--url", &server.url(), "job", "--", "true"])
                        .status()
                        .unwrap()
                        .success()
                );
                start.elapsed().into()
            })
        },
    );
}

fn on_each<'a>(servers: &'a [Server], measure: impl Fn(&Server) -> Sample + Copy + 'a) -> Vec<Contender<'a>> {
    servers.iter().map(|server| contender(server.name, move || measure(server))).collect()
}

/// Runs `tasks` tasks for one round, and returns their total cycles a second. `task` is given a lock name of
/// its own and the time at which to stop, and returns how many cycles it made.
async fn in_tasks<F: Future<Output = usize> + Send + 'static>(
    tasks: usize,
    task: impl Fn(String, Instant) -> F,
) -> Sample {
    let start = Instant::now();
    let tasks: JoinSet<_> = (0..tasks).map(|number| task(format!("job:{number}"), start + ROUND)).collect();
    (tasks.join_all().await.iter().sum::<usize>() as f64 / start.elapsed().as_secs_f64()).into()
}

/// Reads the clock only now and then, since a reading costs almost as much as an in-process cycle.
fn has_time_left(cycles: usize, end: Instant) -> bool {
    !cycles.is_multiple_of(16) || Instant::now() < end
}

async fn cycle(client: Client, kind: Kind, tasks: usize) -> Sample {
    client.leased_semaphore("permits").init(64).await.unwrap();
    in_tasks(tasks, |name, end| {
        let (lock, mut cycles) = (kind(&client, name), 0);
        async move {
            while has_time_left(cycles, end) {
                lock.acquire(Wait::NONE).await.unwrap().release().await.unwrap();
                cycles += 1;
            }
            cycles
        }
    })
    .await
}

fn ours(server: &Server, kind: Kind, tasks: usize) -> Sample {
    block_on(async { cycle(Client::connect(server.url()).await.unwrap(), kind, tasks).await })
}

fn blocking(server: &Server) -> Sample {
    let client = Client::connect_blocking(server.url()).unwrap();
    let (lock, start, mut cycles) = (client.lock("job"), Instant::now(), 0);
    while has_time_left(cycles, start + ROUND) {
        lock.acquire_blocking(Wait::NONE).unwrap().release_blocking().unwrap();
        cycles += 1;
    }
    (cycles as f64 / start.elapsed().as_secs_f64()).into()
}

fn rslock(server: &Server, tasks: usize) -> Sample {
    let manager = rslock::LockManager::new(vec![server.url()]);
    block_on(in_tasks(tasks, |name, end| {
        let (manager, mut cycles) = (manager.clone(), 0);
        async move {
            while has_time_left(cycles, end) {
                manager.unlock(&manager.lock(name.as_bytes(), Duration::from_secs(30)).await.unwrap()).await;
                cycles += 1;
            }
            cycles
        }
    }))
}
