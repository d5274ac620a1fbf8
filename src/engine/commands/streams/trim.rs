//! Trimming, which removes a stream's oldest entries. `XTRIM` and `XADD` take the same options for it.

use super::delete::PendingPolicy;
use super::ids;
use crate::engine::Engine;
use crate::engine::store::{Edit, Event, Stream, StreamChange, Threshold};
use crate::resp::{Args, Error, Outcome, Reply};

/// The most entries that an approximate trim removes if the request has no `LIMIT`.
const DEFAULT_LIMIT: usize = 10_000;

/// `MAXLEN | MINID [= | ~] threshold [LIMIT count] [KEEPREF | DELREF | ACKED]`, in any order.
#[derive(Default)]
pub(super) struct TrimOptions {
    /// `MAXLEN` or `MINID`, with its value.
    threshold: Option<Threshold>,
    /// `~`: the trim may stop early, where that saves work.
    approximate: bool,
    /// `LIMIT`: the most entries to remove. 0 means no limit.
    limit: Option<usize>,
    /// What to do about entries that consumer groups still refer to.
    policy: Option<PendingPolicy>,
}

impl TrimOptions {
    /// If the argument at index `at` begins a trim option, parses that option and returns how many arguments
    /// the option takes up. Otherwise returns `None`.
    pub fn parse_option(&mut self, args: Args, at: usize) -> Outcome<Option<usize>> {
        let parse_non_negative = |at, option| {
            let negative = || Error::from(format!("ERR The {option} argument must be >= 0."));
            usize::try_from(args.integer(at)?).map_err(|_| negative())
        };
        let has_operand = at + 1 < args.len();
        if has_operand && (args.is(at, "maxlen") || args.is(at, "minid")) {
            if self.threshold.is_some() {
                return Err(Error::new(
                    "ERR syntax error, MAXLEN and MINID options at the same time are not compatible",
                ));
            }
            let has_operator = at + 2 < args.len() && (args.is(at + 1, "~") || args.is(at + 1, "="));
            let threshold_at = at + 1 + usize::from(has_operator);
            self.approximate = has_operator && args.is(at + 1, "~");
            self.threshold = Some(match args.is(at, "maxlen") {
                true => Threshold::MaxLen(parse_non_negative(threshold_at, "MAXLEN")?),
                false => Threshold::MinId(ids::parse(args[threshold_at])?),
            });
            Ok(Some(threshold_at + 1 - at))
        } else if has_operand && args.is(at, "limit") {
            self.limit = Some(parse_non_negative(at + 1, "LIMIT")?);
            Ok(Some(2))
        } else if self.policy.is_none() {
            self.policy = PendingPolicy::parse(args, at);
            Ok(self.policy.map(|_| 1))
        } else {
            Ok(None)
        }
    }

    /// Checks that the combination of options is valid, once all have been parsed. If `needs_threshold` is
    /// true, `MAXLEN` or `MINID` is required.
    pub fn check(&self, needs_threshold: bool) -> Outcome {
        Err(Error::new(match (self.threshold, self.limit) {
            (None, Some(1..)) => {
                "ERR syntax error, LIMIT cannot be used without specifying a trimming strategy"
            }
            (None, _) if needs_threshold => "ERR syntax error, XTRIM must be called with a trimming strategy",
            (_, Some(_)) if !self.approximate => {
                "ERR syntax error, LIMIT cannot be used without the special ~ option"
            }
            _ => return Ok(()),
        }))
    }

    /// Trims the stream, and returns how many entries were removed.
    pub fn trim(&self, stream: &mut Edit<Stream>) -> usize {
        let Some(threshold) = self.threshold else { return 0 };
        let limit = match self.limit {
            None if self.approximate => DEFAULT_LIMIT,
            None | Some(0) => usize::MAX,
            Some(limit) => limit,
        };
        let policy = self.policy.unwrap_or_default();
        // Entries are stored in blocks called nodes, and dropping a whole node is cheaper than editing one.
        let whole_nodes_only = self.approximate && policy == PendingPolicy::Keep;
        let is_protected = |id| policy.forbids_deleting(stream, id);
        // Only `ACKED` protects entries. Otherwise `is_kept` is `None`, which saves a check per entry.
        let is_kept = (policy == PendingPolicy::MustBeAcknowledged).then_some(&is_protected as _);
        let (ranges, removed) = stream.entries.plan_trim(threshold, limit, whole_nodes_only, is_kept);
        for ids in ranges {
            if policy == PendingPolicy::Delete {
                let deleted: Vec<_> = stream.entries.range(ids.clone()).map(|(id, _)| id).collect();
                deleted.into_iter().for_each(|id| policy.remove_from_pending(stream, id));
            }
            stream.apply(StreamChange::Remove { ids });
        }
        removed
    }
}

/// `XTRIM key MAXLEN | MINID [= | ~] threshold [LIMIT count] [KEEPREF | DELREF | ACKED]`
pub(super) fn xtrim(engine: &mut Engine, args: Args, reply: &mut dyn Reply) -> Outcome {
    let first_option_index = 2;
    let (mut options, mut at) = (TrimOptions::default(), first_option_index);
    while at < args.len() {
        at += options.parse_option(args, at)?.ok_or(Error::SYNTAX)?;
    }
    let needs_threshold = true;
    options.check(needs_threshold)?;
    let stream = engine.db().edit::<Stream>(args[1], Event::XTrim)?;
    reply.count(stream.map_or(0, |mut stream| options.trim(&mut stream)))
}
