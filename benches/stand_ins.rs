//! The sandbox beside other stand-ins for Redis, each as a process that a test in any language can use.

use std::process::Command;
use std::time::Instant;

use crate::cycles::{Acquisition, Pace, Style};
use crate::report::{Report, Unit, Workload, contender};
use crate::servers::{LEASEHOLD, Server, tool};
use crate::wire::{self, Exchange, ROUND, Wire, block_on};

type Launcher = fn() -> Command;

const STAND_INS: [(&str, Launcher); 4] = [
    ("leasehold", || command(LEASEHOLD, &["sandbox"])),
    ("miniredis", || command(&tool("MINIREDIS"), &[])),
    ("fakeredis", || command(&tool("PYTHON"), &["conformance/python/fakeredis_server.py"])),
    ("jedis-mock", || java("JedisMock")),
];

/// Runs a class of conformance/java/standins.
pub fn java(class: &str) -> Command {
    command("java", &["-cp", &tool("STAND_INS_CLASSPATH"), class])
}

pub fn command(program: &str, args: &[&str]) -> Command {
    let mut command = Command::new(program);
    command.args(args);
    command
}

pub fn run(report: &mut Report) {
    let start_and_lock = |name, launcher: Launcher| {
        let (start, mut lock) = (Instant::now(), Exchange::default());
        let server = Server::spawn(name, &mut launcher());
        Style::RedissonByBody.lock(&mut lock, &Acquisition::new("first".into()), "30000");
        block_on(async { Wire::connect(&server).await.exchange(&lock).await });
        start.elapsed()
    };
    report.compare(
        Workload::new("Sandbox process: start and first lock", Unit::Milliseconds).rounds(9),
        || (),
        |()| STAND_INS.map(|(name, launcher)| contender(name, move || start_and_lock(name, launcher))).into(),
    );
    report.compare(
        Workload::new("Sandbox process: Redisson-shaped scripts, 8 connections", Unit::PerSecond).rounds(3),
        || {
            (
                STAND_INS.map(|(name, launcher)| Server::spawn(name, &mut launcher())),
                Style::RedissonByBody.laps(8, Pace::ONE),
            )
        },
        |(servers, laps)| {
            // A lap is one lock and its unlock.
            let cycles_per_lap = 1;
            servers
                .iter()
                .map(|server| {
                    contender(server.name, move || wire::drive(server, laps, cycles_per_lap, ROUND))
                })
                .collect()
        },
    );
}
