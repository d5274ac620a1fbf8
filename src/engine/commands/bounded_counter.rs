//! `INCREX`, which increments a counter within bounds and sets its TTL in one step, as a rate limiter needs.
//! The counter is an integer or a float, and the [`Number`] trait lets one function handle both.

use std::ops::RangeInclusive;

use super::expiry::TimeUnit;
use super::set_options::TtlOption;
use crate::engine::Engine;
use crate::engine::store::{Blob, Event};
use crate::resp::{Args, Error, LongDouble, Outcome, Reply, number};

/// `INCREX key [BYINT n | BYFLOAT n] [SATURATE] [LBOUND n] [UBOUND n] [EX s | PX ms | EXAT s | PXAT ms |
/// PERSIST] [ENX]`
pub(super) fn increx(engine: &mut Engine, args: Args, reply: &mut dyn Reply) -> Outcome {
    let options = Options::parse(args)?;
    match options.increment {
        Some(Increment::Float(increment)) => apply_increment(engine, args, increment, &options, reply),
        Some(Increment::Integer(increment)) => apply_increment(engine, args, increment, &options, reply),
        None => apply_increment(engine, args, 1, &options, reply),
    }
}

enum Increment {
    Integer(i64),
    Float(LongDouble),
}

/// The options of `INCREX`. Unlike the options of `SET`, none may be repeated.
#[derive(Default)]
struct Options<'a> {
    increment: Option<Increment>,
    /// The bounds are kept as text until the type of the increment is known.
    lower: Option<&'a [u8]>,
    upper: Option<&'a [u8]>,
    /// `SATURATE`: a total that is out of bounds is clamped. Without this option, such an increment leaves
    /// the counter unchanged.
    saturate: bool,
    ttl: Option<TtlOption>,
    /// `ENX`: the TTL is set only if the key has none.
    ttl_only_if_none: bool,
}

impl<'a> Options<'a> {
    fn parse(args: Args<'a>) -> Outcome<Options<'a>> {
        let (mut options, mut at) = (Options::default(), 2);
        while at < args.len() {
            if options.parse_flag(args, at) {
                at += 1;
            } else {
                options.parse_option_with_value(args, at)?;
                at += 2;
            }
        }
        Ok(options)
    }

    /// Parses an option that has no value. Returns false if the argument is not such an option, or if it
    /// repeats or conflicts with an earlier option.
    fn parse_flag(&mut self, args: Args, at: usize) -> bool {
        if args.is(at, "saturate") && !self.saturate {
            self.saturate = true;
        } else if args.is(at, "enx") && !self.ttl_only_if_none && self.ttl != Some(TtlOption::Persist) {
            self.ttl_only_if_none = true;
        } else if args.is(at, "persist") && !self.ttl_only_if_none && self.ttl.is_none() {
            self.ttl = Some(TtlOption::Persist);
        } else {
            return false;
        }
        true
    }

    /// Parses an option and its value.
    fn parse_option_with_value(&mut self, args: Args<'a>, at: usize) -> Outcome {
        let value = *args.0.get(at + 1).ok_or(Error::SYNTAX)?;
        match TimeUnit::named(args[at]) {
            Some(unit) if self.ttl.is_none() => self.ttl = Some(TtlOption::Expire(unit, at + 1)),
            _ if args.is(at, "lbound") && self.lower.is_none() => self.lower = Some(value),
            _ if args.is(at, "ubound") && self.upper.is_none() => self.upper = Some(value),
            _ if args.is(at, "byint") && self.increment.is_none() => {
                self.increment = Some(Increment::Integer(parse_number("Increment", value)?));
            }
            _ if args.is(at, "byfloat") && self.increment.is_none() => {
                let increment = require_finite("BYFLOAT increment", parse_number("Increment", value)?)?;
                self.increment = Some(Increment::Float(increment));
            }
            _ => return Err(Error::SYNTAX),
        }
        Ok(())
    }
}

/// Adds `increment` within the bounds, and replies with the total and with how much was added.
fn apply_increment<N: Number>(
    engine: &mut Engine,
    args: Args,
    increment: N,
    options: &Options,
    reply: &mut dyn Reply,
) -> Outcome {
    let key = args[1];
    let lower = options.lower.map_or(Ok(*N::finite_values().start()), |text| parse_number("LBOUND", text))?;
    let upper = options.upper.map_or(Ok(*N::finite_values().end()), |text| parse_number("UBOUND", text))?;
    if lower > upper {
        return Err(Error::new("ERR LBOUND can't be greater than UBOUND"));
    }
    let expiry_unix_ms = match options.ttl {
        Some(TtlOption::Expire(unit, value_at)) => Some(unit.positive_unix_ms(engine, args, value_at)?),
        _ if options.ttl_only_if_none => return Err(Error::new("ERR ENX flag requires an expiration")),
        _ => None,
    };
    let old = engine
        .db()
        .lookup_write_as::<Blob>(key)?
        .map_or(Ok(N::ZERO), |text| require_finite("value", parse_number("value", text)?))?;
    let total = match old.plus(increment) {
        Some(sum) if lower <= sum && sum <= upper => sum,
        _ if !options.saturate => return reply_with(reply, old, N::ZERO),
        Some(sum) if sum < lower => lower,
        // The sum is too low for the type to represent.
        None if increment < N::ZERO => lower,
        _ => upper,
    };
    reply_with(reply, total, total.minus(old).ok_or(N::INCREMENT_OVERFLOWS)?)?;

    let expiry_unix_ms =
        expiry_unix_ms.filter(|_| !options.ttl_only_if_none || engine.db().deadline_ms(key).is_none());
    // If the expiry time has already passed, the key is deleted below, so the total is not stored.
    let is_in_future = |unix_ms| engine.deadline_at(unix_ms).is_some();
    if expiry_unix_ms.is_none_or(is_in_future) {
        engine.db().edit_or_create::<Blob>(key, N::EVENT)?.assign(&total.digits());
    }
    if let Some(unix_ms) = expiry_unix_ms {
        engine.expire_at_unix_ms(key, unix_ms);
    } else if options.ttl == Some(TtlOption::Persist) {
        engine.persist(key);
    }
    Ok(())
}

fn reply_with<N: Number>(reply: &mut dyn Reply, total: N, added: N) -> Outcome {
    reply.array(2)?;
    total.write(reply)?;
    added.write(reply)
}

/// `what` names the number in the error message.
fn parse_number<N: Number>(what: &str, text: &[u8]) -> Outcome<N> {
    N::parse(text).ok_or_else(|| format!("ERR {what} is not {}", N::DESCRIPTION).into())
}

fn require_finite<N: Number>(what: &str, value: N) -> Outcome<N> {
    if N::finite_values().contains(&value) {
        Ok(value)
    } else {
        Err(format!("ERR {what} cannot be Infinity").into())
    }
}

/// The type of a counter: an integer or a float. `plus` and `minus` return `None` if the result is outside
/// the type's range.
trait Number: Copy + PartialOrd {
    const ZERO: Self;
    /// The keyspace event that an increment sends.
    const EVENT: Event;
    /// The end of the error message "ERR value is not ...".
    const DESCRIPTION: &str;
    /// The error for when `SATURATE` has clamped the total, and the amount added does not fit in the type.
    const INCREMENT_OVERFLOWS: Error;

    fn finite_values() -> RangeInclusive<Self>;
    fn parse(text: &[u8]) -> Option<Self>;
    fn plus(self, other: Self) -> Option<Self>;
    fn minus(self, other: Self) -> Option<Self>;
    /// The number as it is stored in a string.
    fn digits(self) -> Vec<u8>;
    fn write(self, reply: &mut dyn Reply) -> Outcome;
}

impl Number for i64 {
    const ZERO: i64 = 0;
    const EVENT: Event = Event::IncrBy;
    const DESCRIPTION: &str = "an integer or out of range";
    const INCREMENT_OVERFLOWS: Error = Error::new("ERR applied increment would overflow");

    fn finite_values() -> RangeInclusive<i64> {
        i64::MIN..=i64::MAX
    }

    fn parse(text: &[u8]) -> Option<i64> {
        number::parse_integer(text)
    }

    fn plus(self, other: i64) -> Option<i64> {
        self.checked_add(other)
    }

    fn minus(self, other: i64) -> Option<i64> {
        self.checked_sub(other)
    }

    fn digits(self) -> Vec<u8> {
        number::format_integer(self).into_vec()
    }

    fn write(self, reply: &mut dyn Reply) -> Outcome {
        reply.integer(self)
    }
}

impl Number for LongDouble {
    const ZERO: LongDouble = LongDouble::ZERO;
    const EVENT: Event = Event::IncrByFloat;
    const DESCRIPTION: &str = "a valid float";
    const INCREMENT_OVERFLOWS: Error = Error::new("ERR applied increment would be Infinity");

    fn finite_values() -> RangeInclusive<LongDouble> {
        LongDouble::finite_range()
    }

    fn parse(text: &[u8]) -> Option<LongDouble> {
        LongDouble::parse(text)
    }

    fn plus(self, other: LongDouble) -> Option<LongDouble> {
        self.checked_add(other)
    }

    fn minus(self, other: LongDouble) -> Option<LongDouble> {
        self.checked_sub(other)
    }

    fn digits(self) -> Vec<u8> {
        self.format()
    }

    fn write(self, reply: &mut dyn Reply) -> Outcome {
        reply.decimal(&self.format())
    }
}
