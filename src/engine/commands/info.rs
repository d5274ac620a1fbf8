//! `INFO`. It has the Redis fields that clients and metrics exporters read, and an extra section about
//! locks. Each section is written by one function.

use std::fmt::{Display, Write};

use crate::engine::Mode;
use crate::engine::pubsub::Topic;
use crate::engine::statistics::Calls;
use crate::engine::store::DATABASES;
use crate::engine::{Engine, REDIS_VERSION};
use crate::resp::{Args, Outcome, Reply};

/// The text of one section.
struct Report(String);

impl Report {
    fn field(&mut self, name: impl Display, value: impl Display) {
        write!(self.0, "{name}:{value}\r\n").expect("a String takes any text");
    }
}

type WriteSection = fn(&Engine, &mut Report);

/// The only section that `INFO` leaves out by default.
const COMMAND_STATS: &str = "Commandstats";

const SECTIONS: &[(&str, WriteSection)] = &[
    ("Server", server),
    ("Clients", clients),
    ("Memory", memory),
    ("Persistence", persistence),
    ("Stats", stats),
    ("Replication", replication),
    ("Locks", locks),
    (COMMAND_STATS, command_stats),
    ("Errorstats", error_stats),
    ("Cluster", |engine, report| report.field("cluster_enabled", u8::from(engine.mode == Mode::Cluster))),
    ("Keyspace", keyspace),
];

/// `INFO [section...]`
pub(super) fn info(engine: &mut Engine, args: Args, reply: &mut dyn Reply) -> Outcome {
    let named = |name: &str| (1..args.len()).any(|at| args.is(at, name));
    let (all, default) = (named("all") || named("everything"), args.len() == 1 || named("default"));
    let is_wanted = |name: &str| all || named(name) || (default && name != COMMAND_STATS);
    let sections = SECTIONS.iter().filter(|(name, _)| is_wanted(name)).map(|(name, write_section)| {
        let mut report = Report(format!("# {name}\r\n"));
        write_section(engine, &mut report);
        report.0
    });
    reply.verbatim(*b"txt", sections.collect::<Vec<_>>().join("\r\n").as_bytes())
}

fn server(engine: &Engine, report: &mut Report) {
    let (uptime, (seconds, micros)) = ((engine.now.real - engine.started.real).as_secs(), engine.unix_time());
    report.field("redis_version", REDIS_VERSION);
    report.field("leasehold_version", env!("CARGO_PKG_VERSION"));
    // The Rust client reads this to learn that it can use the `LOCK.*` commands, and which of their options.
    report.field("leasehold_capabilities", "locks,heartbeat,renew-notify,label");
    report.field("redis_mode", engine.mode.name());
    // `os` must not contain `Windows`, or Redisson would assume that the format `L` of Lua's `struct` library
    // has 4 bytes. Here it always has 8. Redisson's check is case-sensitive, and `FAMILY` is in lower case.
    report.field("os", format_args!("{} {}", std::env::consts::FAMILY, std::env::consts::ARCH));
    report.field("arch_bits", usize::BITS);
    report.field("process_id", std::process::id());
    report.field("run_id", &engine.run_id);
    report.field("tcp_port", engine.config.port);
    report.field("server_time_usec", seconds * 1_000_000 + micros);
    report.field("uptime_in_seconds", uptime);
    report.field("uptime_in_days", uptime / 86_400);
}

fn clients(engine: &Engine, report: &mut Report) {
    report.field("connected_clients", engine.sessions.iter().count());
    report.field("maxclients", engine.config.max_clients);
    report.field("blocked_clients", engine.sessions.iter().filter(|session| session.is_blocked()).count());
    report.field("tracking_clients", engine.tracking.client_count());
    report.field("pubsub_clients", engine.sessions.iter().filter(|session| session.is_subscribed()).count());
    report.field("total_blocking_keys", engine.blocking.awaited_key_count());
}

fn memory(engine: &Engine, report: &mut Report) {
    report.field("used_memory", engine.store.bytes());
    report
        .field("used_memory_human", format_args!("{:.2}M", engine.store.bytes() as f64 / f64::from(1 << 20)));
    report.field("used_memory_lua", engine.scripts.as_ref().map_or(0, |scripts| scripts.bytes()));
    report.field("number_of_cached_scripts", engine.scripts.as_ref().map_or(0, |scripts| scripts.len()));
    report.field("maxmemory", engine.config.max_memory_bytes);
    report.field("maxmemory_policy", "noeviction");
}

fn persistence(engine: &Engine, report: &mut Report) {
    report.field("loading", 0);
    report.field("aof_enabled", u8::from(engine.is_durable()));
}

fn stats(engine: &Engine, report: &mut Report) {
    report.field("total_connections_received", engine.counters.connections);
    report.field("total_commands_processed", engine.counters.commands);
    report.field("rejected_connections", engine.counters.rejected_connections);
    report.field("expired_keys", engine.store.counters.expired);
    report.field("evicted_keys", 0);
    report.field("keyspace_hits", engine.store.counters.hits);
    report.field("keyspace_misses", engine.store.counters.misses);
    report.field("pubsub_channels", engine.pubsub.names(Topic::Channel).len());
    report.field("pubsub_patterns", engine.pubsub.names(Topic::Pattern).len());
    report.field("pubsubshard_channels", engine.pubsub.names(Topic::Shard).len());
    report.field("total_error_replies", engine.counters.statistics.total_errors);
}

/// Commands are not timed, because reading the clock takes longer than many commands do. Metrics exporters
/// expect the fields `usec` and `usec_per_call`, so both are reported as 0.
fn command_stats(engine: &Engine, report: &mut Report) {
    for (name, Calls { run, failed, rejected }) in engine.counters.statistics.used_commands(&engine.commands)
    {
        report.field(
            format_args!("cmdstat_{name}"),
            format_args!(
                "calls={run},usec=0,usec_per_call=0.00,rejected_calls={rejected},failed_calls={failed}"
            ),
        );
    }
}

fn error_stats(engine: &Engine, report: &mut Report) {
    for (code, count) in engine.counters.statistics.errors() {
        report.field(format_args!("errorstat_{}", code.escape_ascii()), format_args!("count={count}"));
    }
}

fn replication(_: &Engine, report: &mut Report) {
    report.field("role", "master");
    report.field("connected_slaves", 0);
    report.field("master_repl_offset", 0);
}

/// The `Locks` section. A *candidate* is a key that may be a lock, such as one created by `SET NX`.
fn locks(engine: &Engine, report: &mut Report) {
    let counters = &engine.locks.counters;
    let databases = || (0..DATABASES).map(|db| engine.store.database(db));
    report.field("locks_held", databases().map(|db| db.locks + db.candidates).sum::<usize>());
    report.field("locks_candidates", databases().map(|db| db.candidates).sum::<usize>());
    report.field("locks_waiting", engine.locks.waiter_count());
    report.field("locks_granted", engine.store.counters.locks_taken);
    report.field("locks_expired_while_held", engine.store.counters.locks_expired);
    report.field("locks_released", counters.released);
    report.field("locks_refused", counters.refused);
    report.field("locks_granted_after_wait", counters.waited);
    report.field("locks_wait_total_ms", counters.waited_ms);
    report.field("locks_wait_longest_ms", counters.longest_wait_ms);
    let oldest_ms = engine.store.acquisitions.oldest_lock_ms();
    report.field("locks_oldest_hold_ms", oldest_ms.map_or(0, |since_ms| engine.age_ms(since_ms)));
    report.field("locks_longest_current_wait_ms", engine.longest_current_wait_ms());
}

fn keyspace(engine: &Engine, report: &mut Report) {
    for db in 0..DATABASES {
        let database = engine.store.database(db);
        if let keys @ 1.. = database.entries.len() {
            report.field(
                format_args!("db{db}"),
                format_args!("keys={keys},expires={},avg_ttl=0", database.keys_with_ttl),
            );
        }
    }
}
