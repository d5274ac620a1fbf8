//! What a user gets with no options: a leasehold that syncs every write, beside servers that sync none.

use std::fs::File;
use std::os::unix::fs::FileExt;
use std::time::Instant;

use tempfile::TempDir;

use crate::cycles::{self, Pace, Style};
use crate::report::{Report, Unit, Workload, contender};
use crate::servers::{self, Product, Server};
use crate::wire::ROUND;

/// leasehold, Redis and Valkey, each with its default durability, and leasehold's data directory.
fn default_servers() -> ([Server; 3], TempDir) {
    let dir = servers::data_dir();
    (Product::ALL.map(|product| product.start((product == Product::Leasehold).then(|| dir.path()))), dir)
}

pub fn run(report: &mut Report) {
    let rate = |name| Workload::new(name, Unit::PerSecond).goal(None);
    for (name, style, connections, pace) in [
        ("Redisson-shaped scripts, 1 connection", Style::RedissonBySha, 1, Pace::ONE),
        ("Redisson-shaped scripts, 8 connections", Style::RedissonBySha, 8, Pace::ONE),
        ("Redisson-shaped scripts, 50 connections", Style::RedissonBySha, 50, Pace::ONE),
        (
            "Redisson-shaped scripts, 50 connections, 16 commands pipelined",
            Style::RedissonBySha,
            50,
            Pace::COMMANDS,
        ),
        ("Native, 50 connections, 16 commands pipelined", Style::Native, 50, Pace::COMMANDS),
    ] {
        report.compare(rate(name), default_servers, |(servers, _)| {
            cycles::contenders(servers, style, connections, pace)
        });
    }
    report.compare(
        rate("Redisson-shaped scripts, 1 connection, beside appendfsync always"),
        servers::all_durable,
        |(servers, _)| cycles::contenders(servers, Style::RedissonBySha, 1, Pace::ONE),
    );
    report.compare(
        rate("Redisson-shaped scripts, 1 connection, beside two bare syncs"),
        default_servers,
        |(servers, _)| {
            let mut all = cycles::contenders(&servers[..1], Style::RedissonBySha, 1, Pace::ONE);
            all.push(contender("the disk", bare_cycles_a_second));
            all
        },
    );
}

/// The most lock-and-unlock cycles a second that the disk allows, with no server involved. A cycle writes a
/// short record and syncs it, twice, in a file whose blocks are already allocated.
fn bare_cycles_a_second() -> f64 {
    const RECORD: [u8; 256] = [1; 256];
    const RECORDS: usize = 4096;
    let dir = servers::data_dir();
    let file = File::create(dir.path().join("records")).unwrap();
    file.write_all_at(&vec![0; RECORDS * RECORD.len()], 0).and_then(|()| file.sync_all()).unwrap();
    let (start, mut syncs) = (Instant::now(), 0);
    while start.elapsed() < ROUND {
        let offset = syncs % RECORDS * RECORD.len();
        file.write_all_at(&RECORD, offset as u64).and_then(|()| file.sync_data()).unwrap();
        syncs += 1;
    }
    syncs as f64 / 2.0 / start.elapsed().as_secs_f64()
}
