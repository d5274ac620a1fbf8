//! Setting and reading TTLs.

use super::flag::{FAST, READ, WRITE};
use super::{Command, Keys, Role, row};
use crate::engine::Engine;
use crate::engine::store::Event;
use crate::resp::{Args, Error, Outcome, Reply};

pub(super) const COMMANDS: &[Command] = &[
    row("expire", -3, WRITE | FAST, Keys::ONE, |engine, args, reply| {
        expire(engine, args, TimeUnit::EX, reply)
    })
    .with_role(Role::SetsTtl),
    row("expireat", -3, WRITE | FAST, Keys::ONE, |engine, args, reply| {
        expire(engine, args, TimeUnit::EXAT, reply)
    })
    .with_role(Role::SetsTtl),
    row("expiretime", 2, READ | FAST, Keys::ONE, |engine, args, reply| {
        ttl(engine, args, TimeUnit::EXAT, reply)
    }),
    row("persist", 2, WRITE | FAST, Keys::ONE, |engine, args, reply| reply.flag(engine.persist(args[1])))
        .with_role(Role::SetsTtl),
    row("pexpire", -3, WRITE | FAST, Keys::ONE, |engine, args, reply| {
        expire(engine, args, TimeUnit::PX, reply)
    })
    .with_role(Role::SetsTtl),
    row("pexpireat", -3, WRITE | FAST, Keys::ONE, |engine, args, reply| {
        expire(engine, args, TimeUnit::PXAT, reply)
    })
    .with_role(Role::SetsTtl),
    row("pexpiretime", 2, READ | FAST, Keys::ONE, |engine, args, reply| {
        ttl(engine, args, TimeUnit::PXAT, reply)
    }),
    row("pttl", 2, READ | FAST, Keys::ONE, |engine, args, reply| ttl(engine, args, TimeUnit::PX, reply))
        .with_role(Role::ReadsTtl),
    row("ttl", 2, READ | FAST, Keys::ONE, |engine, args, reply| ttl(engine, args, TimeUnit::EX, reply))
        .with_role(Role::ReadsTtl),
];

/// How a command states a time, named after the options of `SET`.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct TimeUnit {
    /// The milliseconds in one unit.
    ms: i64,
    /// Whether the time counts from the Unix epoch, and not from now.
    absolute: bool,
}

impl TimeUnit {
    pub const EX: TimeUnit = TimeUnit { ms: 1000, absolute: false };
    pub const PX: TimeUnit = TimeUnit { ms: 1, absolute: false };
    pub const EXAT: TimeUnit = TimeUnit { ms: 1000, absolute: true };
    pub const PXAT: TimeUnit = TimeUnit { ms: 1, absolute: true };

    pub fn named(option: &[u8]) -> Option<TimeUnit> {
        let units =
            [("px", TimeUnit::PX), ("ex", TimeUnit::EX), ("pxat", TimeUnit::PXAT), ("exat", TimeUnit::EXAT)];
        units.into_iter().find(|(name, _)| name.as_bytes().eq_ignore_ascii_case(option)).map(|(_, unit)| unit)
    }

    #[inline]
    fn unix_ms(self, engine: &Engine, amount: i64) -> Option<i64> {
        amount.checked_mul(self.ms)?.checked_add(if self.absolute { 0 } else { engine.now.unix_ms() })
    }

    /// The Unix time that the argument at `index` stands for, in a command that takes none below 1.
    pub fn positive_unix_ms(self, engine: &Engine, args: Args, index: usize) -> Outcome<i64> {
        let amount = args.integer(index)?;
        self.unix_ms(engine, amount).filter(|_| amount > 0).ok_or_else(|| invalid_time(args))
    }
}

fn invalid_time(args: Args) -> Error {
    Error::quoting("ERR invalid expire time in '", &args[0].to_ascii_lowercase(), "' command")
}

impl Engine {
    /// Sets the key's TTL, or deletes the key if that time has come. Returns whether the key existed.
    #[inline]
    pub(super) fn expire_at_unix_ms(&mut self, key: &[u8], unix_ms: i64) -> bool {
        match self.deadline_at(unix_ms) {
            Some(deadline_ms) => self.db().expire_at(key, Some(deadline_ms)),
            None => self.db().remove(key, Event::Del).is_some(),
        }
    }

    pub(super) fn persist(&mut self, key: &[u8]) -> bool {
        self.db().deadline_ms(key).is_some() && self.db().expire_at(key, None)
    }
}

/// `EXPIRE key seconds [NX | XX | GT | LT]`, and the same in other units.
#[inline]
fn expire(engine: &mut Engine, args: Args, unit: TimeUnit, reply: &mut dyn Reply) -> Outcome {
    let (key, [nx, xx, gt, lt]) = (args[1], conditions(args)?);
    let unix_ms = unit.unix_ms(engine, args.integer(2)?).ok_or_else(|| invalid_time(args))?;
    let allowed = args.len() == 3
        || match engine.db().deadline_ms(key).map(|deadline_ms| engine.unix_ms_of(deadline_ms)) {
            None => !xx && !gt,
            Some(old_ms) => !(nx || (gt && unix_ms <= old_ms) || (lt && unix_ms >= old_ms)),
        };
    reply.flag(allowed && engine.expire_at_unix_ms(key, unix_ms))
}

#[inline]
fn conditions(args: Args) -> Outcome<[bool; 4]> {
    let mut given = [false; 4];
    for at in 3..args.len() {
        let known = ["nx", "xx", "gt", "lt"].iter().position(|name| args.is(at, name));
        given[known.ok_or_else(|| Error::quoting("ERR Unsupported option ", args[at], ""))?] = true;
    }
    match given {
        [true, xx, gt, lt] if xx || gt || lt => {
            Err(Error::new("ERR NX and XX, GT or LT options at the same time are not compatible"))
        }
        [_, _, true, true] => Err(Error::new("ERR GT and LT options at the same time are not compatible")),
        _ => Ok(given),
    }
}

/// `TTL key`, and the same in other units.
fn ttl(engine: &mut Engine, args: Args, unit: TimeUnit, reply: &mut dyn Reply) -> Outcome {
    if engine.db().lookup_read(args[1]).is_none() {
        return reply.integer(-2);
    }
    let Some(deadline_ms) = engine.db().deadline_ms(args[1]) else { return reply.integer(-1) };
    let ms = if unit.absolute { engine.unix_ms_of(deadline_ms) } else { engine.ms_until(deadline_ms) };
    reply.integer(ms.saturating_add(unit.ms / 2) / unit.ms)
}
