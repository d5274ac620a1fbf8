//! Uncontended cycles of one lock and one unlock, over raw connections.

use std::sync::Arc;

use sha1::{Digest, Sha1};

use crate::report::{Contender, Report, Unit, Workload, contender};
use crate::servers::{self, Product, Server};
use crate::wire::{self, Exchange, Laps, ROUND, Wire};

const CONNECTIONS: usize = 50;
/// How many locks a connection goes through before it repeats itself.
const LOCKS: usize = 256;

const LOCK: &str = include_str!("scripts/lock.lua");
const UNLOCK: &str = include_str!("scripts/unlock.lua");
const DELETE_OWN: &str = include_str!("scripts/delete_own.lua");

/// A way to lock.
#[derive(Clone, Copy, PartialEq)]
pub enum Style {
    RedissonBySha,
    RedissonByBody,
    SetNx,
    Native,
}

/// How much a connection sends before it waits.
#[derive(Clone, Copy)]
pub struct Pace {
    /// How many locks are pipelined together.
    depth: usize,
    /// Whether the locks are answered before their unlocks are sent.
    awaits_locks: bool,
}

impl Pace {
    pub const ONE: Pace = Pace { depth: 1, awaits_locks: true };
    const CYCLES: Pace = Pace { depth: 16, awaits_locks: false };
    pub const COMMANDS: Pace = Pace { depth: 16, awaits_locks: true };
}

/// One acquisition, with names as long as Redisson's.
pub struct Acquisition {
    pub key: String,
    owner: String,
    /// The key in which Redisson's unlock script saves its result, in case the request is sent again.
    latch: String,
}

impl Acquisition {
    pub fn new(key: String) -> Acquisition {
        let (client, thread, call) = (fastrand::u128(..), fastrand::u8(1..100), fastrand::u128(..));
        Acquisition {
            owner: format!("{client:036x}:{thread}"),
            latch: format!("redisson_unlock_latch:{{{key}}}:{call:032x}"),
            key,
        }
    }

    /// The same thread's acquisition of another lock.
    pub fn of_lock(&self, key: String) -> Acquisition {
        Acquisition { owner: self.owner.clone(), ..Acquisition::new(key) }
    }

    pub fn channel(&self) -> String {
        format!("redisson_lock__channel:{{{}}}", self.key)
    }
}

fn sha(script: &str) -> String {
    format!("{:x}", Sha1::digest(script))
}

pub async fn load_scripts(server: &Server) -> Wire {
    let mut wire = Wire::connect(server).await;
    for script in [LOCK, UNLOCK, DELETE_OWN] {
        wire.call(&["SCRIPT", "LOAD", script]).await;
    }
    wire
}

impl Style {
    /// The fastest way to take a reentrant lock on this server.
    pub fn best_for(server: &Server) -> Style {
        if server.is_leasehold() { Style::Native } else { Style::RedissonBySha }
    }

    fn eval(self, exchange: &mut Exchange, script: &str, rest: &[&str], reply: &str) {
        let sha = sha(script);
        let head = if self == Style::RedissonByBody { ["EVAL", script] } else { ["EVALSHA", &sha] };
        exchange.add(&[&head, rest].concat(), reply);
    }

    pub fn lock(self, exchange: &mut Exchange, Acquisition { key, owner, .. }: &Acquisition, lease_ms: &str) {
        match self {
            Style::Native => exchange.add(&["LOCK.ACQUIRE", key, owner, "LEASE", lease_ms], "+OK\r\n"),
            Style::SetNx => exchange.add(&["SET", key, owner, "NX", "PX", lease_ms], "+OK\r\n"),
            _ => self.eval(exchange, LOCK, &["1", key, lease_ms, owner], "$-1\r\n"),
        }
    }

    pub fn lock_waiting_forever(exchange: &mut Exchange, Acquisition { key, owner, .. }: &Acquisition) {
        exchange.add(&["LOCK.ACQUIRE", key, owner, "LEASE", "30000", "WAIT", "FOREVER"], "+OK\r\n");
    }

    pub fn unlock(self, exchange: &mut Exchange, acquisition: &Acquisition) {
        let Acquisition { key, owner, latch } = acquisition;
        match self {
            Style::Native => exchange.add(&["LOCK.RELEASE", key, owner], ":1\r\n"),
            Style::SetNx => self.eval(exchange, DELETE_OWN, &["1", key, owner], ":1\r\n"),
            _ => {
                // scripts/unlock.lua names these keys and arguments.
                let rest = ["3", key, &acquisition.channel(), latch, "0", "30000", owner, "PUBLISH", "18000"];
                self.eval(exchange, UNLOCK, &rest, ":1\r\n");
                // Redisson does not wait for this, so it costs no round trip.
                exchange.add(&["DEL", latch], ":1\r\n");
            }
        }
    }

    /// The requests that each connection repeats. A lap takes `depth` locks and then releases them.
    pub fn laps(self, connections: usize, Pace { depth, awaits_locks }: Pace) -> Vec<Laps> {
        let lap = || {
            let [mut locks, mut unlocks] = <[Exchange; 2]>::default();
            for _ in 0..depth {
                let acquisition = Acquisition::new(format!("order:{}", fastrand::u64(..10u64.pow(14))));
                self.lock(&mut locks, &acquisition, "30000");
                self.unlock(&mut unlocks, &acquisition);
            }
            if awaits_locks {
                return vec![locks, unlocks];
            }
            locks.request.extend(unlocks.request);
            locks.reply.extend(unlocks.reply);
            vec![locks]
        };
        (0..connections).map(|_| Arc::new((0..LOCKS / depth).map(|_| lap()).collect())).collect()
    }
}

/// A contender for each server, which locks in `style`. A server without native locks runs Redisson-shaped
/// scripts in their place.
pub fn contenders(servers: &[Server], style: Style, connections: usize, pace: Pace) -> Vec<Contender<'_>> {
    let for_server = |server| {
        wire::block_on(load_scripts(server));
        let style = if style == Style::Native { Style::best_for(server) } else { style };
        let laps = style.laps(connections, pace);
        contender(server.name, move || wire::drive(server, &laps, pace.depth, ROUND))
    };
    servers.iter().map(for_server).collect()
}

pub fn run(report: &mut Report) {
    // A goal is the least ratio to the other servers' rate that is good enough. Some are met by less than
    // the noise between rounds, so these rows take more rounds than usual.
    let rate = |name| Workload::new(name, Unit::PerSecond).rounds(15);
    for (name, style, pace, goal) in [
        ("Redisson-shaped scripts, EVALSHA, 16 cycles pipelined", Style::RedissonBySha, Pace::CYCLES, 2.5),
        ("Redisson-shaped scripts, EVAL, 16 cycles pipelined", Style::RedissonByBody, Pace::CYCLES, 2.5),
        (
            "Redisson-shaped scripts, EVALSHA, 16 commands pipelined",
            Style::RedissonBySha,
            Pace::COMMANDS,
            3.0,
        ),
        ("Redisson-shaped scripts, EVALSHA, not pipelined", Style::RedissonBySha, Pace::ONE, 1.5),
        ("Redisson-shaped scripts, EVAL, not pipelined", Style::RedissonByBody, Pace::ONE, 1.5),
        ("SET NX PX and a delete script, 16 cycles pipelined", Style::SetNx, Pace::CYCLES, 2.0),
        ("Native, 16 cycles pipelined", Style::Native, Pace::CYCLES, 10.0),
        ("Native, 16 commands pipelined", Style::Native, Pace::COMMANDS, 10.0),
        ("Native, not pipelined", Style::Native, Pace::ONE, 2.0),
    ] {
        report.compare(rate(name).goal(goal), servers::all, |servers| {
            contenders(servers, style, CONNECTIONS, pace)
        });
    }
    report.compare(
        rate("Native, not pipelined, beside an echo server").goal(None),
        || [Product::Leasehold.start(None), Server::echo()],
        |[ours, echo]| {
            let echoed =
                |exchange: &Exchange| Exchange { reply: exchange.request.clone(), ..exchange.clone() };
            let echo_laps =
                |laps: Laps| Arc::new(laps.iter().map(|lap| lap.iter().map(echoed).collect()).collect());
            let laps: Vec<_> =
                Style::Native.laps(CONNECTIONS, Pace::ONE).into_iter().map(echo_laps).collect();
            let mut all = contenders(std::slice::from_ref(ours), Style::Native, CONNECTIONS, Pace::ONE);
            all.push(contender(echo.name, move || wire::drive(echo, &laps, 1, ROUND)));
            all
        },
    );
    report.compare(
        rate("Durable native, beside appendfsync always").goal(2.0),
        servers::all_durable,
        |(servers, _)| contenders(servers, Style::Native, CONNECTIONS, Pace::ONE),
    );
    report.compare(
        rate("The sandbox with every finding on, scripts, 16 commands pipelined").goal(1.3),
        || [Server::sandbox(), Product::Redis.start(None), Product::Valkey.start(None)],
        |servers| contenders(servers, Style::RedissonBySha, CONNECTIONS, Pace::COMMANDS),
    );
}
