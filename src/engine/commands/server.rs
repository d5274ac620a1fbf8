//! Commands about the server as a whole, such as `TIME`, `SHUTDOWN` and `WAIT`. Some exist only because
//! clients and metrics exporters send them, and give empty replies.

use super::flag::{ADMIN, BLOCKING, FAST, NO_MULTI, NO_SCRIPT, READ};
use super::{Command, Keys, config, container, help, info, row};
use crate::engine::Engine;
use crate::engine::blocking::Wait;
use crate::resp::{Args, Error, Outcome, Reply};

/// Each row gives a command's name, arity, flags, key positions and handler. See [`Command`]. A
/// `container` is a command with subcommands.
pub(super) const COMMANDS: &[Command] = &[
    row("cluster", -2, 0, Keys::None, |_, _, _| {
        Err(Error::new("ERR This instance has cluster support disabled"))
    }),
    container("config", config::SUBCOMMANDS),
    row("info", -1, 0, Keys::None, info::info),
    container("latency", LATENCY),
    container("memory", MEMORY),
    container("module", MODULE),
    row("monitor", 1, ADMIN | NO_SCRIPT, Keys::None, monitor),
    row("role", 1, NO_SCRIPT | FAST, Keys::None, role),
    row("shutdown", -1, ADMIN | NO_SCRIPT | NO_MULTI, Keys::None, shutdown),
    container("slowlog", SLOWLOG),
    row("time", 1, FAST, Keys::None, time),
    row("wait", 3, BLOCKING, Keys::None, wait),
    row("waitaof", 4, BLOCKING, Keys::None, waitaof),
];

/// The server records no latencies or slow commands. Metrics exporters ask for them anyway, and would report
/// an error reply as a failure.
const LATENCY: &[Command] = &[
    row("latency|help", 2, 0, Keys::None, help),
    row("latency|histogram", -2, ADMIN | NO_SCRIPT, Keys::None, |_, _, reply| reply.map(0)),
    row("latency|latest", 2, ADMIN | NO_SCRIPT, Keys::None, |_, _, reply| reply.array(0)),
];

const SLOWLOG: &[Command] = &[
    row("slowlog|get", -2, ADMIN, Keys::None, |_, _, reply| reply.array(0)),
    row("slowlog|help", 2, 0, Keys::None, help),
    row("slowlog|len", 2, ADMIN, Keys::None, |_, _, reply| reply.integer(0)),
];

const MEMORY: &[Command] = &[
    row("memory|help", 2, 0, Keys::None, help),
    row("memory|usage", -3, READ, Keys::Range { first: 2, last: 2, step: 1 }, memory_usage),
];

const MODULE: &[Command] = &[
    row("module|help", 2, 0, Keys::None, help),
    row("module|list", 2, ADMIN | NO_SCRIPT, Keys::None, |_, _, reply| reply.array(0)),
];

/// `TIME`
fn time(engine: &mut Engine, _: Args, reply: &mut dyn Reply) -> Outcome {
    let (seconds, microseconds) = engine.unix_time();
    reply.bulks([seconds, microseconds].into_iter().map(crate::resp::number::format_integer))
}

/// `ROLE`. The reply describes a master with a replication offset of 0 and no replicas.
fn role(_: &mut Engine, _: Args, reply: &mut dyn Reply) -> Outcome {
    reply.array(3)?;
    reply.text("master")?;
    reply.integer(0)?;
    reply.array(0)
}

/// `MEMORY USAGE key [SAMPLES count]`
fn memory_usage(engine: &mut Engine, args: Args, reply: &mut dyn Reply) -> Outcome {
    for at in (3..args.len()).step_by(2) {
        if !args.is(at, "samples") || at + 1 == args.len() || args.integer(at + 1)? < 0 {
            return Err(Error::SYNTAX);
        }
    }
    // Nothing is written. `lookup_write` is used because it counts neither a hit nor a miss.
    match engine.db().lookup_write(args[2]) {
        // `bytes` estimates the memory that the entry and its key use.
        Some(entry) => reply.count(entry.bytes(&args[2].into())),
        None => reply.null(),
    }
}

/// `MONITOR`
fn monitor(engine: &mut Engine, _: Args, reply: &mut dyn Reply) -> Outcome {
    if engine.current.in_exec_or_script {
        return Err(Error::new("ERR MONITOR isn't allowed for DENY BLOCKING client"));
    } else if !engine.monitors.add(&mut engine.sessions[engine.current.session]) {
        // As in Redis, a connection that is already monitoring gets no reply.
        return Ok(());
    }
    reply.ok()
}

/// `SHUTDOWN [NOSAVE | SAVE] [NOW] [FORCE] [ABORT]`. Success has no reply.
fn shutdown(engine: &mut Engine, args: Args, _: &mut dyn Reply) -> Outcome {
    let given = |option: &str| (1..args.len()).any(|at| args.is(at, option));
    let is_known = |at| ["nosave", "save", "now", "force", "abort"].iter().any(|option| args.is(at, option));
    if !(1..args.len()).all(is_known) || (given("save") && given("nosave")) {
        return Err(Error::SYNTAX);
    }
    if given("abort") {
        let is_alone = (1..args.len()).all(|at| args.is(at, "abort"));
        return Err(if is_alone { Error::new("ERR No shutdown in progress.") } else { Error::SYNTAX });
    }
    engine.is_shutdown_requested = true;
    engine.end_session(engine.current.session);
    Ok(())
}

/// Waits for `replicas` replicas, and then replies with `answer`. This server has no replicas, so a wait for
/// one or more lasts until its deadline. Inside a transaction or script there is no wait.
fn wait_for_replicas(
    engine: &mut Engine,
    replicas: i64,
    deadline_ms: Option<u64>,
    answer: fn(&Engine, &mut dyn Reply) -> Outcome,
    reply: &mut dyn Reply,
) -> Outcome {
    if replicas <= 0 || engine.current.in_exec_or_script {
        return answer(engine, reply);
    }
    engine.block(Wait::Timeout(answer), deadline_ms);
    Ok(())
}

/// `WAIT replicas timeout`. The reply is the number of replicas that have the writes, which is always 0.
fn wait(engine: &mut Engine, args: Args, reply: &mut dyn Reply) -> Outcome {
    let (replicas, deadline_ms) = (args.integer(1)?, engine.deadline_from_ms(args, 2)?);
    wait_for_replicas(engine, replicas, deadline_ms, |_, reply| reply.integer(0), reply)
}

/// `WAITAOF local replicas timeout`. The reply says whether this server has the writes on disk, and how many
/// replicas do, which is always 0.
fn waitaof(engine: &mut Engine, args: Args, reply: &mut dyn Reply) -> Outcome {
    let local = args.integer(1)?;
    if !(0..=1).contains(&local) {
        return Err(Error::new("ERR value is out of range, value must between 0 and 1"));
    }
    let (replicas, deadline_ms) = (super::parse::count(args, 2)? as i64, engine.deadline_from_ms(args, 3)?);
    if local == 1 && !engine.is_durable() {
        return Err(Error::new(
            "ERR WAITAOF cannot be used when numlocal is set but appendonly is disabled.",
        ));
    }
    // The reply is delayed until the journal has synced, even on a server that otherwise syncs in the
    // background.
    if let Some(journal) = &mut engine.store.recorder {
        journal.require_sync();
    }
    let answer = |engine: &Engine, reply: &mut dyn Reply| {
        reply.array(2)?;
        reply.flag(engine.is_durable())?;
        reply.integer(0)
    };
    wait_for_replicas(engine, replicas, deadline_ms, answer, reply)
}
