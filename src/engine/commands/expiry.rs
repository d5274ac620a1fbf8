//! Commands that set, clear and read a key's TTL, and the time units that they share with `SET`.

use super::flag::{FAST, READ, WRITE};
use super::{Command, Keys, Role, parse, row};
use crate::engine::Engine;
use crate::engine::store::Event;
use crate::resp::{Args, Error, Outcome, Reply};

/// Each row gives a command's name, arity, flags, key positions and handler. See [`Command`].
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

/// How a command expresses a time. The constants are named after the matching options of `SET`.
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

    /// The unit that an option such as `PX` names, in any letter case.
    pub fn named(option: &[u8]) -> Option<TimeUnit> {
        let units =
            [("px", TimeUnit::PX), ("ex", TimeUnit::EX), ("pxat", TimeUnit::PXAT), ("exat", TimeUnit::EXAT)];
        units.into_iter().find(|(name, _)| name.as_bytes().eq_ignore_ascii_case(option)).map(|(_, unit)| unit)
    }

    /// Converts `amount` of this unit to a Unix time. Returns `None` on overflow.
    #[inline]
    fn unix_ms(self, engine: &Engine, amount: i64) -> Option<i64> {
        amount.checked_mul(self.ms)?.checked_add(if self.absolute { 0 } else { engine.now.unix_ms() })
    }

    /// Parses the argument at `index`, which must be positive, and converts it to a Unix time.
    pub fn positive_unix_ms(self, engine: &Engine, args: Args, index: usize) -> Outcome<i64> {
        let amount = args.integer(index)?;
        self.unix_ms(engine, amount).filter(|_| amount > 0).ok_or_else(|| invalid_time(args))
    }
}

fn invalid_time(args: Args) -> Error {
    Error::quoting("ERR invalid expire time in '", &args[0].to_ascii_lowercase(), "' command")
}

impl Engine {
    /// Makes the key expire at `unix_ms`, or deletes it now if that time is not in the future. Returns
    /// whether the key existed.
    #[inline]
    pub(super) fn expire_at_unix_ms(&mut self, key: &[u8], unix_ms: i64) -> bool {
        match self.deadline_at(unix_ms) {
            Some(deadline_ms) => self.db().expire_at(key, Some(deadline_ms)),
            None => self.db().remove(key, Event::Del).is_some(),
        }
    }

    /// Removes the key's TTL. Returns whether it had one.
    pub(super) fn persist(&mut self, key: &[u8]) -> bool {
        self.db().deadline_ms(key).is_some() && self.db().expire_at(key, None)
    }
}

/// `EXPIRE key seconds [NX | XX | GT | LT]`, and the same in other units.
#[inline]
fn expire(engine: &mut Engine, args: Args, unit: TimeUnit, reply: &mut dyn Reply) -> Outcome {
    let (key, conditions) = (args[1], Conditions::parse(args)?);
    let unix_ms = unit.unix_ms(engine, args.integer(2)?).ok_or_else(|| invalid_time(args))?;
    // Only a condition needs the current TTL, so the usual request saves a lookup of the key.
    let is_unconditional = args.len() == 3;
    let allowed = is_unconditional || {
        let old_unix_ms = engine.db().deadline_ms(key).map(|deadline_ms| engine.unix_ms_of(deadline_ms));
        conditions.allow(old_unix_ms, unix_ms)
    };
    reply.flag(allowed && engine.expire_at_unix_ms(key, unix_ms))
}

/// The options of `EXPIRE`, which make it depend on the key's current TTL.
#[derive(Default)]
struct Conditions {
    /// `NX`
    only_without_ttl: bool,
    /// `XX`
    only_with_ttl: bool,
    /// `GT`
    only_later: bool,
    /// `LT`
    only_earlier: bool,
}

impl Conditions {
    #[inline]
    fn parse(args: Args) -> Outcome<Conditions> {
        let mut given = Conditions::default();
        for at in 3..args.len() {
            let mut flags = [
                ("nx", &mut given.only_without_ttl),
                ("xx", &mut given.only_with_ttl),
                ("gt", &mut given.only_later),
                ("lt", &mut given.only_earlier),
            ];
            if !parse::set_flag(args, at, &mut flags) {
                return Err(Error::quoting("ERR Unsupported option ", args[at], ""));
            }
        }
        if given.only_without_ttl && (given.only_with_ttl || given.only_later || given.only_earlier) {
            Err(Error::new("ERR NX and XX, GT or LT options at the same time are not compatible"))
        } else if given.only_later && given.only_earlier {
            Err(Error::new("ERR GT and LT options at the same time are not compatible"))
        } else {
            Ok(given)
        }
    }

    /// Whether the key's expiry time may change. A key without a TTL counts as expiring later than any time.
    fn allow(&self, old_unix_ms: Option<i64>, new_unix_ms: i64) -> bool {
        let Some(old_unix_ms) = old_unix_ms else { return !self.only_with_ttl && !self.only_later };
        !self.only_without_ttl
            && (!self.only_later || new_unix_ms > old_unix_ms)
            && (!self.only_earlier || new_unix_ms < old_unix_ms)
    }
}

/// `TTL key`, and the same in other units. The reply is -2 for a missing key, and -1 for a key without a TTL.
fn ttl(engine: &mut Engine, args: Args, unit: TimeUnit, reply: &mut dyn Reply) -> Outcome {
    if engine.db().lookup_read(args[1]).is_none() {
        return reply.integer(-2);
    }
    let Some(deadline_ms) = engine.db().deadline_ms(args[1]) else { return reply.integer(-1) };
    let ms = if unit.absolute { engine.unix_ms_of(deadline_ms) } else { engine.ms_until(deadline_ms) };
    let rounded_to_nearest_unit = ms.saturating_add(unit.ms / 2) / unit.ms;
    reply.integer(rounded_to_nearest_unit)
}
