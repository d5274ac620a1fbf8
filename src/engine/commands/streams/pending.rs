//! `XPENDING`, which lists a consumer group's *pending* entries: those that have been delivered but not
//! acknowledged. An entry's *idle* time is the time since its last delivery.

use std::ops::RangeInclusive;

use super::{ids, reply_id, require_group};
use crate::engine::Engine;
use crate::engine::store::{Delivery, Group, Stream, StreamId};
use crate::resp::{Args, Error, Outcome, Reply, number};

/// Whether an entry has been idle for at least `min_idle_ms`. An entry that `XNACK` gave back has no
/// consumer, and always counts as idle.
pub(super) fn is_idle(delivery: Delivery, min_idle_ms: i64, now_unix_ms: i64) -> bool {
    delivery.consumer.is_none() || (now_unix_ms - delivery.unix_ms).max(0) >= min_idle_ms
}

/// `[IDLE min-idle-time] start end count [consumer]`
struct Filter<'a> {
    min_idle_ms: i64,
    ids: RangeInclusive<StreamId>,
    count: usize,
    consumer: Option<&'a [u8]>,
}

impl<'a> Filter<'a> {
    fn parse(args: Args<'a>) -> Outcome<Filter<'a>> {
        // `XPENDING key group` is followed by three to six arguments.
        if !(6..=9).contains(&args.len()) {
            return Err(Error::SYNTAX);
        }
        let (min_idle_ms, start_at) = if args.is(3, "idle") { (args.integer(4)?, 5) } else { (0, 3) };
        let (end_at, count_at, consumer_at) = (start_at + 1, start_at + 2, start_at + 3);
        if count_at >= args.len() {
            return Err(Error::SYNTAX);
        }
        let count = args.integer(count_at)?.try_into().unwrap_or(0);
        let ids = ids::parse_range(args[start_at], args[end_at])?;
        Ok(Filter { min_idle_ms, ids, count, consumer: args.0.get(consumer_at).copied() })
    }

    /// Applies the filter to `pending`, which must already start at the first ID of the range.
    fn select<'g>(
        &self,
        pending: impl Iterator<Item = (StreamId, Delivery<'g>)>,
        now_unix_ms: i64,
    ) -> Vec<(StreamId, Delivery<'g>)> {
        let in_range = pending.take_while(|(id, _)| id <= self.ids.end());
        in_range
            .filter(|&(_, delivery)| is_idle(delivery, self.min_idle_ms, now_unix_ms))
            .take(self.count)
            .collect()
    }
}

/// `XPENDING key group [[IDLE min-idle-time] start end count [consumer]]`
pub(super) fn xpending(engine: &mut Engine, args: Args, reply: &mut dyn Reply) -> Outcome {
    let (filter, now_unix_ms) =
        ((args.len() > 3).then(|| Filter::parse(args)).transpose()?, engine.now.unix_ms());
    let group = &require_group(engine.db().lookup_read_as::<Stream>(args[1])?, args)?.groups[args[2]];
    let Some(filter) = filter else { return summarise(group, reply) };
    let selected = match filter.consumer {
        None => filter.select(group.pending_from(*filter.ids.start()), now_unix_ms),
        Some(name) => group.consumers().get(name).map_or_else(Vec::new, |consumer| {
            filter.select(group.pending_of(consumer, *filter.ids.start()), now_unix_ms)
        }),
    };
    reply.array(selected.len())?;
    selected.into_iter().try_for_each(|(id, delivery)| {
        reply.array(4)?;
        reply_id(reply, id)?;
        reply.bulk(delivery.consumer.unwrap_or_default())?;
        // The idle time of an entry with no consumer is reported as -1.
        reply.integer(delivery.consumer.map_or(-1, |_| (now_unix_ms - delivery.unix_ms).max(0)))?;
        reply.integer(delivery.count)
    })
}

/// Replies with the number of pending entries, their first and last IDs, and the number that each consumer
/// has.
fn summarise(group: &Group, reply: &mut dyn Reply) -> Outcome {
    reply.array(4)?;
    reply.count(group.pending_len())?;
    for first_or_last in
        [group.pending_from(StreamId::ZERO).next(), group.pending_from(StreamId::ZERO).next_back()]
    {
        reply.optional(first_or_last.map(|(id, _)| id.format()).as_deref())?;
    }
    if group.pending_len() == 0 {
        return reply.null_array();
    }
    let mut consumers = group.consumers().iter().filter(|(_, consumer)| !consumer.pending.is_empty());
    reply.array(consumers.clone().count())?;
    consumers.try_for_each(|(name, consumer)| {
        reply.bulks([&name[..], &number::format_integer(consumer.pending.len() as i64)].into_iter())
    })
}
