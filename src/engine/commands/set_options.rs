//! Parses and checks the options of `SET`. `GETEX`, `MSETEX` and `DELEX` each take some of the same options.

use twox_hash::XxHash3_64;

use self::ComparisonKind::{DigestDiffers, DigestEquals, ValueDiffers, ValueEquals};
use super::expiry::TimeUnit;
use super::parse;
use crate::engine::Engine;
use crate::engine::store::Blob;
use crate::resp::{Args, Error, Outcome};

/// The number of hexadecimal digits in a [`digest`].
const DIGEST_LEN: usize = 16;

/// The command whose options are being read.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum OptionsOf {
    Set,
    MSetEx,
    GetEx,
}

/// What a command is to do with the key's TTL.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum TtlOption {
    /// `KEEPTTL`
    Keep,
    /// `PERSIST`
    Persist,
    /// `EX`, `PX`, `EXAT` or `PXAT`, and the index of its argument.
    Expire(TimeUnit, usize),
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Existence {
    /// `NX`
    MustBeAbsent,
    /// `XX`
    MustExist,
}

/// The parsed options. Options that share a field, such as `NX` and `XX`, exclude each other. The same option
/// may be repeated.
#[derive(Default)]
pub(super) struct Options<'a> {
    pub existence: Option<Existence>,
    pub comparison: Option<Comparison<'a>>,
    pub ttl: Option<TtlOption>,
    /// `GET`: the reply is the old value.
    pub get: bool,
}

impl<'a> Options<'a> {
    /// Parses the arguments from index `at` to the end.
    #[inline]
    pub fn parse(args: Args<'a>, mut at: usize, command: OptionsOf) -> Outcome<Options<'a>> {
        let mut options = Options::default();
        while at < args.len() {
            // The order matters: `GETEX` and `MSETEX` accept only the options above their syntax error's arm.
            match (TimeUnit::named(args[at]), command) {
                (Some(unit), _) if at + 1 < args.len() => {
                    at += 1;
                    options.set_ttl(TtlOption::Expire(unit, at))?;
                }
                (_, OptionsOf::GetEx) if args.is(at, "persist") => options.set_ttl(TtlOption::Persist)?,
                (_, OptionsOf::GetEx) => return Err(Error::SYNTAX),
                _ if args.is(at, "nx") => options.set_existence(Existence::MustBeAbsent)?,
                _ if args.is(at, "xx") => options.set_existence(Existence::MustExist)?,
                _ if args.is(at, "keepttl") => options.set_ttl(TtlOption::Keep)?,
                (_, OptionsOf::MSetEx) => return Err(Error::SYNTAX),
                _ if args.is(at, "get") => options.get = true,
                _ => {
                    options.set_comparison(Comparison::parse(args, at).ok_or(Error::SYNTAX)?)?;
                    at += 1;
                }
            }
            at += 1;
        }
        Ok(options)
    }

    fn set_existence(&mut self, new: Existence) -> Outcome {
        if self.existence.replace(new).is_some_and(|old| old != new) { Err(Error::SYNTAX) } else { Ok(()) }
    }

    /// As in Redis, a comparison that follows `NX` or `XX` is an error, but the opposite order is accepted.
    fn set_comparison(&mut self, new: Comparison<'a>) -> Outcome {
        let other_kind = |old: Comparison| old.kind != new.kind;
        if self.existence.is_some() || self.comparison.replace(new).is_some_and(other_kind) {
            return Err(Error::SYNTAX);
        }
        Ok(())
    }

    fn set_ttl(&mut self, ttl: TtlOption) -> Outcome {
        match (self.ttl.replace(ttl), ttl) {
            (Some(TtlOption::Expire(earlier, _)), TtlOption::Expire(unit, _)) if earlier == unit => Ok(()),
            (Some(earlier), _) if earlier != ttl => Err(Error::SYNTAX),
            _ => Ok(()),
        }
    }

    /// The Unix time at which the key is to expire, if one was given.
    pub fn expiry_unix_ms(&self, engine: &Engine, args: Args) -> Outcome<Option<i64>> {
        match self.ttl {
            Some(TtlOption::Expire(unit, at)) => unit.positive_unix_ms(engine, args, at).map(Some),
            _ => Ok(None),
        }
    }

    /// Whether the options rule out writing an absent key, as `XX`, `IFEQ` and `IFDEQ` do.
    pub fn needs_existing_key(&self) -> bool {
        self.existence == Some(Existence::MustExist)
            || self.comparison.is_some_and(|comparison| matches!(comparison.kind, ValueEquals | DigestEquals))
    }

    /// Whether `NX`, `XX` and the comparison, where given, let `key` be written.
    #[inline]
    pub fn conditions_hold(&self, engine: &mut Engine, key: &[u8]) -> Outcome<bool> {
        if let Some(existence) = self.existence
            && (existence == Existence::MustExist) != engine.db().lookup_write(key).is_some()
        {
            return Ok(false);
        }
        self.comparison.map_or(Ok(true), |comparison| comparison.holds(engine, key))
    }
}

#[derive(Clone, Copy, PartialEq)]
enum ComparisonKind {
    ValueEquals,
    ValueDiffers,
    DigestEquals,
    DigestDiffers,
}

/// A condition on the key's current value: `IFEQ value | IFNE value | IFDEQ digest | IFDNE digest`.
#[derive(Clone, Copy)]
pub(super) struct Comparison<'a> {
    kind: ComparisonKind,
    operand: &'a [u8],
}

impl<'a> Comparison<'a> {
    pub fn parse(args: Args<'a>, at: usize) -> Option<Comparison<'a>> {
        let kinds = [
            ("ifeq", ValueEquals),
            ("ifne", ValueDiffers),
            ("ifdeq", DigestEquals),
            ("ifdne", DigestDiffers),
        ];
        Some(Comparison { kind: parse::choice(args, at, &kinds)?, operand: args.0.get(at + 1)? })
    }

    /// Whether the key meets the condition. A missing key is unequal to every value.
    pub fn holds(self, engine: &mut Engine, key: &[u8]) -> Outcome<bool> {
        let is_equal = match engine.db().lookup_write_as::<Blob>(key)? {
            None => false,
            Some(value) if matches!(self.kind, ValueEquals | ValueDiffers) => **value == *self.operand,
            Some(value) if self.operand.len() == DIGEST_LEN => {
                self.operand.eq_ignore_ascii_case(digest(value).as_bytes())
            }
            Some(_) => return Err(Error::new("ERR must be exactly 16 hexadecimal characters")),
        };
        let wants_equal = matches!(self.kind, ValueEquals | DigestEquals);
        Ok(is_equal == wants_equal)
    }
}

/// The hash of a value that `DIGEST` returns, and that `IFDEQ` and `IFDNE` compare.
pub(super) fn digest(value: &[u8]) -> String {
    format!("{:0DIGEST_LEN$x}", XxHash3_64::oneshot(value))
}
