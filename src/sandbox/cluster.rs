//! Makes a sandbox behave as a Redis Cluster of one node that serves every slot.
//!
//! No request is ever redirected. The module provides what a cluster client can observe: the topology
//! commands, the refusal of commands whose keys lie in different slots, and the absence of every database but
//! the first.

use std::net::SocketAddr;

use redis_protocol::redis_keyslot;

use super::with_hooks;
use crate::engine::commands::flag::{FAST, RUNS_QUEUED};
use crate::engine::commands::{Command, Keys, container, help, row};
use crate::engine::{Engine, Session};
use crate::resp::{Args, Error, Outcome, Reply};

const SLOTS: i64 = 16_384;

/// Each row gives a command's name, arity, flags, key positions and handler. See [`Command`]. A
/// `container` is a command with subcommands.
pub(super) const COMMANDS: &[Command] = &[
    row("asking", 1, FAST, Keys::None, |_, _, reply| reply.ok()),
    container("cluster", SUBCOMMANDS),
    row("readonly", 1, FAST, Keys::None, |_, _, reply| reply.ok()),
    row("readwrite", 1, FAST, Keys::None, |_, _, reply| reply.ok()),
];

const SUBCOMMANDS: &[Command] = &[
    row("cluster|countkeysinslot", 3, 0, Keys::None, |engine, args, reply| {
        reply.count(keys_in_slot(engine, args)?.count())
    }),
    row("cluster|getkeysinslot", 4, 0, Keys::None, getkeysinslot),
    row("cluster|help", 2, 0, Keys::None, help),
    row("cluster|info", 2, 0, Keys::None, info),
    row("cluster|keyslot", 3, 0, Keys::None, |_, args, reply| reply.integer(redis_keyslot(args[2]).into())),
    row("cluster|myid", 2, 0, Keys::None, |engine, _, reply| reply.text(&Node::of(engine).id)),
    row("cluster|nodes", 2, 0, Keys::None, nodes),
    row("cluster|shards", 2, 0, Keys::None, shards),
    row("cluster|slots", 2, 0, Keys::None, slots),
];

/// The cluster's only node, which is this sandbox.
#[derive(Clone)]
pub(super) struct Node {
    id: String,
    addr: SocketAddr,
}

impl Node {
    pub fn new(addr: SocketAddr) -> Node {
        Node { id: crate::engine::new_run_id(), addr }
    }

    /// Returns the node, with the address through which the caller connected.
    fn of(engine: &mut Engine) -> Node {
        // `hooks` is the state that a sandbox adds to the engine.
        with_hooks(engine, |hooks, engine| {
            let node = hooks.cluster.clone().expect("only a cluster sandbox has the cluster commands");
            let caller = engine.current_session();
            let local_addr = engine.live_session(caller).and_then(|it| it.peer.local.parse().ok());
            Node { addr: local_addr.unwrap_or(node.addr), ..node }
        })
    }
}

/// Returns the error that a real cluster would give for this request, if any.
pub(super) fn refusal(session: &Session, command: &Command, args: Args) -> Option<Error> {
    let mut slots: Vec<_> = command.keys(args).map(redis_keyslot).collect();
    // For `EXEC`, which has the flag `RUNS_QUEUED`, the keys of the queued commands must be in one slot too.
    for (queued, queued_args) in session.queued().iter().filter(|_| command.has(RUNS_QUEUED)) {
        slots.extend(queued.keys(Args(&queued_args.borrow())).map(redis_keyslot));
    }
    if slots.iter().any(|&slot| slot != slots[0]) {
        return Some(Error::new("CROSSSLOT Keys in request don't hash to the same slot"));
    }
    // A command may have a rule of its own, such as `SELECT`, which must name database 0.
    (command.cluster_refusal)(args)
}

/// The unexpired keys in the hash slot that the argument after the subcommand names.
fn keys_in_slot<'a>(engine: &'a Engine, args: Args) -> Outcome<impl Iterator<Item = &'a [u8]> + use<'a>> {
    let (slot, store) = (args.integer_in(2, 0..=SLOTS - 1, Error::new("ERR Invalid slot"))?, engine.store());
    let unexpired = store.database(0).entries.iter().filter(|(_, entry)| !store.is_due(entry));
    Ok(unexpired.map(|(key, _)| &**key).filter(move |key| i64::from(redis_keyslot(key)) == slot))
}

/// `CLUSTER GETKEYSINSLOT slot count`
fn getkeysinslot(engine: &mut Engine, args: Args, reply: &mut dyn Reply) -> Outcome {
    let invalid = || Error::new("ERR Invalid slot or number of keys");
    let count = args.integer_in(3, 0..=i64::MAX, invalid())?;
    reply.bulks(
        keys_in_slot(engine, args)
            .map_err(|_| invalid())?
            .take(count as usize)
            .collect::<Vec<_>>()
            .into_iter(),
    )
}

/// `CLUSTER INFO`
fn info(_: &mut Engine, _: Args, reply: &mut dyn Reply) -> Outcome {
    let counts = [
        ("slots_assigned", SLOTS),
        ("slots_ok", SLOTS),
        ("slots_pfail", 0),
        ("slots_fail", 0),
        ("known_nodes", 1),
        ("size", 1),
        ("current_epoch", 1),
        ("my_epoch", 1),
    ];
    let lines = counts.map(|(name, count)| format!("cluster_{name}:{count}\r\n")).concat();
    reply.verbatim(*b"txt", format!("cluster_state:ok\r\n{lines}").as_bytes())
}

/// `CLUSTER NODES`. There is no cluster bus, so the bus port after `@` is 0.
fn nodes(engine: &mut Engine, _: Args, reply: &mut dyn Reply) -> Outcome {
    let Node { id, addr } = Node::of(engine);
    // After the flags come the node's master (`-` for none), the times of its last ping and pong, and its
    // epoch.
    let line =
        format!("{id} {}:{}@0 myself,master - 0 0 1 connected 0-{}\n", addr.ip(), addr.port(), SLOTS - 1);
    reply.verbatim(*b"txt", line.as_bytes())
}

/// `CLUSTER SLOTS`
fn slots(engine: &mut Engine, _: Args, reply: &mut dyn Reply) -> Outcome {
    let Node { id, addr } = Node::of(engine);
    // The reply is `[[first slot, last slot, [ip, port, id, {}]]]`.
    reply.array(1)?;
    reply.array(3)?;
    [0, SLOTS - 1].into_iter().try_for_each(|slot| reply.integer(slot))?;
    reply.array(4)?;
    reply.text(&addr.ip().to_string())?;
    reply.integer(addr.port().into())?;
    reply.text(&id)?;
    reply.map(0)
}

/// `CLUSTER SHARDS`
fn shards(engine: &mut Engine, _: Args, reply: &mut dyn Reply) -> Outcome {
    let Node { id, addr } = Node::of(engine);
    let ip = addr.ip().to_string();
    // The reply is `[{slots: [first slot, last slot], nodes: [{id, port, ...}]}]`.
    reply.array(1)?;
    reply.map(2)?;
    reply.text("slots")?;
    reply.array(2)?;
    [0, SLOTS - 1].into_iter().try_for_each(|slot| reply.integer(slot))?;
    reply.text("nodes")?;
    reply.array(1)?;
    reply.map(7)?;
    ["id", &id, "port"].into_iter().try_for_each(|word| reply.text(word))?;
    reply.integer(addr.port().into())?;
    ["ip", &ip, "endpoint", &ip, "role", "master", "replication-offset"]
        .into_iter()
        .try_for_each(|word| reply.text(word))?;
    reply.integer(0)?;
    ["health", "online"].into_iter().try_for_each(|word| reply.text(word))
}
