//! `XACK` and `XNACK`. An entry that has been delivered to a consumer is *pending* until `XACK` says that it
//! has been processed. `XNACK` gives the entry back unprocessed: it stays pending with no consumer, so that
//! another consumer can claim it at once.

use std::ops::Range;

use super::{edit_groups, ids, require_group};
use crate::engine::Engine;
use crate::engine::commands::parse;
use crate::engine::store::{Delivery, Edit, Event, Stream, StreamChange, StreamId};
use crate::resp::{Args, Error, Outcome, Reply};

/// Removes `id` from the pending entries of `group`, which must exist. Returns whether it was pending.
pub(super) fn acknowledge(stream: &mut Edit<Stream>, group: &[u8], id: StreamId) -> bool {
    let is_pending = stream.groups[group].delivery(id).is_some();
    if is_pending {
        stream.apply(StreamChange::RemovePending { group, id });
    }
    is_pending
}

/// `XACK key group id...`
pub(super) fn xack(engine: &mut Engine, args: Args, reply: &mut dyn Reply) -> Outcome {
    let stream = edit_groups(engine, args[1])?.filter(|stream| stream.groups.contains_key(args[2]));
    let Some(mut stream) = stream else { return reply.count(0) };
    let ids = ids::parse_list(args, 3..args.len())?.into_iter();
    reply.count(ids.filter(|&id| acknowledge(&mut stream, args[2], id)).count())
}

/// What `XNACK` does to an entry's count of deliveries.
#[derive(Clone, Copy)]
enum CountChange {
    /// `SILENT`: the last delivery does not count.
    Decrement,
    /// `FAIL`: the count does not change.
    Keep,
    /// `RETRYCOUNT` sets the count to its argument, and `FATAL` sets it to `i64::MAX`.
    Set(i64),
}

struct NackOptions {
    count_change: CountChange,
    /// The positions of the IDs among the arguments.
    id_positions: Range<usize>,
    /// `FORCE`: an entry that is not pending is made pending.
    force: bool,
}

impl NackOptions {
    fn parse(args: Args) -> Outcome<NackOptions> {
        let modes = [
            ("silent", CountChange::Decrement),
            ("fail", CountChange::Keep),
            ("fatal", CountChange::Set(i64::MAX)),
        ];
        let mut count_change =
            parse::choice(args, 3, &modes).ok_or(Error::new("ERR mode must be SILENT, FAIL, or FATAL"))?;
        // The options follow `XNACK key group mode`.
        let (mut id_positions, mut force, mut at) = (None, false, 4);
        while at < args.len() {
            if args.is(at, "ids") && at + 1 < args.len() {
                let not_positive = Error::new("ERR numids must be a positive integer");
                let count = args.integer_in(at + 1, 1..=i32::MAX.into(), not_positive)? as usize;
                let first_id_at = at + 2;
                at = first_id_at + count;
                id_positions = Some(first_id_at..at);
                if at > args.len() {
                    return Err(Error::new("ERR number of IDs doesn't match numids"));
                }
            } else if args.is(at, "retrycount") && at + 1 < args.len() {
                match args.integer(at + 1)? {
                    count @ 0.. => count_change = CountChange::Set(count),
                    _ => return Err(Error::new("ERR Invalid RETRYCOUNT value, must be >= 0")),
                }
                at += 2;
            } else if args.is(at, "force") {
                force = true;
                at += 1;
            } else {
                return Err(Error::quoting("ERR Unrecognized XNACK option '", args[at], "'"));
            }
        }
        let id_positions = id_positions.ok_or(Error::new("ERR syntax error, expected IDS keyword"))?;
        Ok(NackOptions { count_change, id_positions, force })
    }
}

/// `XNACK key group SILENT | FAIL | FATAL IDS count id... [RETRYCOUNT count] [FORCE]`
pub(super) fn xnack(engine: &mut Engine, args: Args, reply: &mut dyn Reply) -> Outcome {
    // With `Event::Unannounced`, the change sends no keyspace event and does not affect `WATCH`.
    let mut stream = require_group(engine.db().edit::<Stream>(args[1], Event::Unannounced)?, args)?;
    let (group, options, mut given_back) = (args[2], NackOptions::parse(args)?, 0);
    for id in ids::parse_list(args, options.id_positions)? {
        let old_count = match stream.groups[group].delivery(id) {
            Some(delivery) => delivery.count,
            None if options.force && stream.entries.contains(id) => 0,
            None => continue,
        };
        let count = match options.count_change {
            CountChange::Decrement => old_count.max(1) - 1,
            CountChange::Keep => old_count,
            CountChange::Set(count) => count,
        };
        // An entry with no consumer has no delivery time.
        let delivery = Delivery { consumer: None, unix_ms: 0, count };
        stream.apply(StreamChange::SetPending { group, id, delivery });
        given_back += 1;
    }
    drop(stream);
    if given_back > 0 {
        // Consumers that are blocked in `XREADGROUP ... CLAIM` can now claim these entries.
        engine.blocking.mark_ready(engine.current.db, args[1]);
    }
    reply.count(given_back)
}
