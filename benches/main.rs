//! Benchmarks that compare leasehold with Redis and Valkey, in one run.
//!
//! `cargo bench [-- WORD...]` runs the rows whose section or name contains a WORD. `-- --publish` runs
//! them all and rewrites the figures and the chart in docs/. Servers are pinned to one core and the load
//! to another, the servers are measured in turn, and every reply is checked. It needs Linux and two cores.

mod chart;
mod clients;
mod commands;
mod cycles;
mod defaults;
mod growth;
mod handover;
mod packages;
#[path = "../conformance/live/real.rs"]
#[expect(dead_code, reason = "shared with the live tests")]
mod real;
mod redisson;
mod report;
mod scale;
mod servers;
mod stand_ins;
mod wire;

use report::Report;

fn main() {
    let args: Vec<_> = std::env::args().skip(1).collect();
    let has = |flag: &str| args.iter().any(|arg| arg == flag);
    if has(servers::ECHO_FLAG) {
        // The benchmarks start this same program as their echo server.
        return servers::echo();
    } else if !has("--bench") {
        return println!("The benchmarks run under `cargo bench`.");
    } else if std::env::var_os("BENCH_TOOLS").is_none() {
        // This installs the other servers and clients, and runs this program again with `BENCH_TOOLS` set.
        return servers::rerun_with_tools(&args);
    }
    servers::pin_load();
    let mut report = Report::new(args.iter().filter(|arg| !arg.starts_with("--")).cloned().collect());

    report.section("Locking");
    cycles::run(&mut report);
    handover::run(&mut report);
    report.section("Default settings");
    defaults::run(&mut report);
    report.section("Footprint");
    scale::footprint(&mut report);
    report.section("Clients");
    clients::run(&mut report);
    report.section("Stalls");
    scale::stalls(&mut report);
    report.section("Commands");
    commands::run(&mut report);
    report.section("Stand-ins");
    stand_ins::run(&mut report);
    packages::run(&mut report);
    report.section("Ten times the usual size");
    growth::run(&mut report);

    if has("--publish") {
        report.publish();
    }
}
