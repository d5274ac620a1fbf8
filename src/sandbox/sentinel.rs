//! Makes an engine behave as a Redis Sentinel that monitors a sandbox.
//!
//! Each sentinel is a separate engine, which accepts only the commands of a sentinel. The sandbox is always
//! the primary, at one address, and has no replicas. So a failover changes no address: the sentinels only
//! increase the *epoch*, which is the count of failovers, and announce the failover.

use std::net::SocketAddr;
use std::sync::Arc;

use parking_lot::Mutex;
use tokio::sync::watch;

use crate::engine::Engine;
use crate::engine::commands::flag::{FAST, NO_AUTH};
use crate::engine::commands::{Command, Keys, container, help, row};
use crate::engine::hooks::{Interceptor, Message, Observer, Request, Signal, Verdict};
use crate::resp::{Args, Error, Outcome, Reply};

/// An error quotes at most this much of an unknown command's name, as Redis's error does.
const MAX_QUOTED_NAME_BYTES: usize = 128;

/// The commands that a sentinel accepts. `AUTH`, `ROLE` and `SENTINEL` are defined in this file.
const ALLOWED: &str =
    "client command hello info ping psubscribe punsubscribe quit reset subscribe unsubscribe
    auth role sentinel";

/// Each row gives a command's name, arity, flags (0 for none), key positions and handler. See [`Command`].
const COMMANDS: &[Command] = &[
    // Applications differ in whether they give their sentinels a password, so every password is accepted.
    row("auth", -2, NO_AUTH | FAST, Keys::None, |_, _, reply| reply.ok()),
    row("role", 1, FAST, Keys::None, role),
    // A container is a command that does nothing without a subcommand.
    container("sentinel", SUBCOMMANDS),
];

const SUBCOMMANDS: &[Command] = &[
    row("sentinel|ckquorum", 3, 0, Keys::None, ckquorum),
    row("sentinel|failover", 3, 0, Keys::None, failover),
    row("sentinel|get-master-addr-by-name", 3, 0, Keys::None, get_master_addr_by_name),
    row("sentinel|help", 2, 0, Keys::None, help),
    row("sentinel|master", 3, 0, Keys::None, |engine, args, reply| {
        Sentinel::for_service(engine, args[2])?.service.describe(reply)
    }),
    row("sentinel|masters", 2, 0, Keys::None, |engine, _, reply| {
        reply.array(1)?;
        Sentinel::of(engine).service.describe(reply)
    }),
    row("sentinel|myid", 2, 0, Keys::None, |engine, _, reply| reply.text(&Sentinel::of(engine).id)),
    row("sentinel|replicas", 3, 0, Keys::None, replicas),
    row("sentinel|sentinels", 3, 0, Keys::None, sentinels),
    row("sentinel|slaves", 3, 0, Keys::None, replicas),
];

/// The state that all the sentinels of one sandbox share.
pub(crate) struct Service {
    /// The name by which clients ask for the primary.
    pub name: String,
    pub primary: SocketAddr,
    /// How many failovers the sandbox has had.
    pub epoch: watch::Receiver<u64>,
    /// Makes the sandbox fail over. This is called while a sentinel's engine is locked, which is safe because
    /// the sandbox never locks a sentinel's engine.
    pub fail_over: Box<dyn Fn() + Send + Sync>,
    /// Each sentinel's id and address.
    pub sentinels: Mutex<Vec<(String, SocketAddr)>>,
}

/// One sentinel's state. It is installed as the engine's interceptor, which can refuse any request.
#[derive(Clone)]
struct Sentinel {
    id: String,
    service: Arc<Service>,
}

/// Makes an engine, which listens at `addr`, one of the service's sentinels.
pub(crate) fn install(engine: &mut Engine, service: Arc<Service>, addr: SocketAddr) {
    let id = crate::engine::new_run_id();
    service.sentinels.lock().push((id.clone(), addr));
    engine.set_interceptor(Sentinel { id, service });
    engine.emulate_sentinel(COMMANDS);
}

/// Tells a sentinel's subscribers of the failover that began `epoch`.
pub(crate) fn announce_failover(engine: &mut Engine, epoch: u64) {
    let service = Sentinel::of(engine).service;
    let (name, address) = (&service.name, format!("{} {}", service.primary.ip(), service.primary.port()));
    engine.publish_from_server("+new-epoch", &epoch.to_string());
    engine.publish_from_server("+failover-end", &format!("master {name} {address}"));
    // This message gives the primary's old address and then its new address, which here are the same.
    engine.publish_from_server("+switch-master", &format!("{name} {address} {address}"));
}

impl Sentinel {
    fn of(engine: &mut Engine) -> Sentinel {
        engine.with_interceptor(|sentinel: &mut Sentinel, _| sentinel.clone())
    }

    /// Returns the engine's sentinel, or an error if the service that it monitors is not called `name`.
    fn for_service(engine: &mut Engine, name: &[u8]) -> Outcome<Sentinel> {
        let sentinel = Sentinel::of(engine);
        if sentinel.service.name.as_bytes() == name {
            Ok(sentinel)
        } else {
            Err(Error::new("ERR No such master with that name"))
        }
    }
}

impl Interceptor for Sentinel {
    fn intercept(&mut self, _: &Engine, Request { args, .. }: Request) -> Verdict {
        if ALLOWED.split_whitespace().any(|name| args.is(0, name)) {
            return Verdict::Run;
        }
        let hint = format!("', since this is a sentinel; the sandbox is at {}", self.service.primary);
        let name = &args[0][..args[0].len().min(MAX_QUOTED_NAME_BYTES)];
        Verdict::Fail(Error::quoting("ERR unknown command '", name, &hint))
    }

    fn delivers(&mut self, _: &Engine, _: Message) -> bool {
        true
    }

    fn accepts_connections(&self) -> bool {
        true
    }
}

/// Every interceptor must also be an observer, but a sentinel has nothing to observe.
impl Observer for Sentinel {
    fn observe(&mut self, _: &Engine, _: Signal) {}
}

impl Service {
    /// Replies as `SENTINEL MASTER` does.
    fn describe(&self, reply: &mut dyn Reply) -> Outcome {
        let (sentinels, epoch) = (self.sentinels.lock().len(), *self.epoch.borrow());
        let fields = [
            ("name", &*self.name),
            ("runid", ""),
            ("flags", "master"),
            ("info-refresh", "0"),
            ("role-reported", "master"),
            ("role-reported-time", "0"),
            ("config-epoch", &epoch.to_string()),
            ("num-slaves", "0"),
            ("num-other-sentinels", &(sentinels - 1).to_string()),
            ("quorum", &(sentinels / 2 + 1).to_string()),
            ("failover-timeout", "180000"),
            ("parallel-syncs", "1"),
        ];
        describe_instance(reply, self.primary, &fields)
    }
}

/// Replies with the map that describes a primary or a sentinel: `fields`, followed by the fields of a healthy
/// connection.
fn describe_instance(reply: &mut dyn Reply, addr: SocketAddr, fields: &[(&str, &str)]) -> Outcome {
    let connection_fields = [
        ("ip", &*addr.ip().to_string()),
        ("port", &addr.port().to_string()),
        ("link-pending-commands", "0"),
        ("link-refcount", "1"),
        ("last-ping-sent", "0"),
        ("last-ok-ping-reply", "0"),
        ("last-ping-reply", "0"),
        ("down-after-milliseconds", "30000"),
    ];
    reply.map(fields.len() + connection_fields.len())?;
    fields
        .iter()
        .chain(&connection_fields)
        .try_for_each(|(name, value)| reply.text(name).and_then(|()| reply.text(value)))
}

/// `ROLE`
fn role(engine: &mut Engine, _: Args, reply: &mut dyn Reply) -> Outcome {
    reply.array(2)?;
    reply.text("sentinel")?;
    reply.array(1)?;
    reply.text(&Sentinel::of(engine).service.name)
}

/// `SENTINEL CKQUORUM name`
fn ckquorum(engine: &mut Engine, args: Args, reply: &mut dyn Reply) -> Outcome {
    let count = Sentinel::for_service(engine, args[2])?.service.sentinels.lock().len();
    reply.status(
        format!("OK {count} usable Sentinels. Quorum and failover authorization can be reached").as_bytes(),
    )
}

/// `SENTINEL FAILOVER name`
fn failover(engine: &mut Engine, args: Args, reply: &mut dyn Reply) -> Outcome {
    (Sentinel::for_service(engine, args[2])?.service.fail_over)();
    reply.ok()
}

/// `SENTINEL GET-MASTER-ADDR-BY-NAME name`
fn get_master_addr_by_name(engine: &mut Engine, args: Args, reply: &mut dyn Reply) -> Outcome {
    let Ok(Sentinel { service, .. }) = Sentinel::for_service(engine, args[2]) else {
        return reply.null_array();
    };
    reply.bulks([service.primary.ip().to_string(), service.primary.port().to_string()].into_iter())
}

/// `SENTINEL REPLICAS name`
fn replicas(engine: &mut Engine, args: Args, reply: &mut dyn Reply) -> Outcome {
    Sentinel::for_service(engine, args[2])?;
    reply.array(0)
}

/// `SENTINEL SENTINELS name`, which lists the other sentinels.
fn sentinels(engine: &mut Engine, args: Args, reply: &mut dyn Reply) -> Outcome {
    let this = Sentinel::for_service(engine, args[2])?;
    let all = this.service.sentinels.lock();
    reply.array(all.len() - 1)?;
    all.iter().filter(|(id, _)| *id != this.id).try_for_each(|(id, addr)| {
        let fields = [
            ("name", &**id),
            ("runid", id),
            ("flags", "sentinel"),
            ("last-hello-message", "0"),
            ("voted-leader", "?"),
            ("voted-leader-epoch", "0"),
        ];
        describe_instance(reply, *addr, &fields)
    })
}
