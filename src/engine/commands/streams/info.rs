//! `XINFO`, which describes a stream, its consumer groups and their consumers. In the replies, `pel` is the
//! list of pending entries (delivered but not acknowledged), and `idmp`, `pids` and `iids` concern the
//! producer IDs and idempotent IDs of `XADD IDMP`. A *message* is one such pair of IDs, which the stream
//! remembers for a while in order to detect duplicates.

use super::{lag, no_group, reply_entries, reply_entry, reply_id};
use crate::engine::Engine;
use crate::engine::commands::misused_subcommand;
use crate::engine::store::{Consumer, Delivery, Group, Stream, StreamId};
use crate::resp::{Args, Error, Outcome, Reply};

/// How many entries, and how many pending entries, `XINFO STREAM FULL` shows without a `COUNT`.
const DEFAULT_COUNT: usize = 10;

/// The time that is shown for a consumer that has never been given an entry.
const NEVER_ACTIVE: i64 = -1;

/// Tells [`reply_fields`] that the given fields are the whole map.
const NO_MORE_PAIRS: usize = 0;

/// A value in one of the maps that `XINFO` replies with.
enum FieldValue<'a> {
    Name(&'a [u8]),
    Count(usize),
    Integer(i64),
    /// A value that cannot be determined, which is sent as null.
    Unknown,
    Id(StreamId),
}

/// Begins a map with `fields`. The caller writes `more_pairs` pairs after them.
fn reply_fields(reply: &mut dyn Reply, fields: &[(&str, FieldValue)], more_pairs: usize) -> Outcome {
    reply.map(fields.len() + more_pairs)?;
    fields.iter().try_for_each(|(name, value)| {
        reply.text(name)?;
        match *value {
            FieldValue::Name(name) => reply.bulk(name),
            FieldValue::Count(count) => reply.count(count),
            FieldValue::Integer(integer) => reply.integer(integer),
            FieldValue::Unknown => reply.null(),
            FieldValue::Id(id) => reply_id(reply, id),
        }
    })
}

/// Looks up the stream whose key is the argument that follows the subcommand.
fn look_up<'a>(engine: &'a mut Engine, args: Args) -> Outcome<&'a Stream> {
    engine.db().lookup_read_as::<Stream>(args[2])?.ok_or(Error::NO_SUCH_KEY)
}

/// When the consumer last tried to read or claim. The journal does not store that time, so after a restart it
/// defaults to the server's start.
fn seen_unix_ms(consumer: &Consumer, started_unix_ms: i64) -> i64 {
    consumer.seen_unix_ms.unwrap_or(started_unix_ms)
}

fn progress_fields(stream: &Stream, group: &Group) -> [(&'static str, FieldValue<'static>); 3] {
    [
        ("last-delivered-id", FieldValue::Id(group.progress.last_delivered)),
        ("entries-read", group.progress.entries_read.map_or(FieldValue::Unknown, FieldValue::Integer)),
        ("lag", lag::lag(stream, group.progress).map_or(FieldValue::Unknown, FieldValue::Integer)),
    ]
}

/// `XINFO CONSUMERS key group`
pub(super) fn consumers(engine: &mut Engine, args: Args, reply: &mut dyn Reply) -> Outcome {
    let (now_unix_ms, started_unix_ms) = (engine.now.unix_ms(), engine.started.unix_ms());
    let group = look_up(engine, args)?.groups.get(args[3]).ok_or_else(|| no_group(args))?;
    let ms_since = |unix_ms: i64| (now_unix_ms - unix_ms).max(0);
    reply.array(group.consumers().len())?;
    group.consumers().iter().try_for_each(|(name, consumer)| {
        let fields = [
            ("name", FieldValue::Name(name)),
            ("pending", FieldValue::Count(consumer.pending.len())),
            ("idle", FieldValue::Integer(ms_since(seen_unix_ms(consumer, started_unix_ms)))),
            ("inactive", FieldValue::Integer(consumer.active_unix_ms.map_or(NEVER_ACTIVE, ms_since))),
        ];
        reply_fields(reply, &fields, NO_MORE_PAIRS)
    })
}

/// `XINFO GROUPS key`
pub(super) fn groups(engine: &mut Engine, args: Args, reply: &mut dyn Reply) -> Outcome {
    let stream = look_up(engine, args)?;
    reply.array(stream.groups.len())?;
    stream.groups.iter().try_for_each(|(name, group)| {
        let [last_delivered, entries_read, lag] = progress_fields(stream, group);
        let fields = [
            ("name", FieldValue::Name(name)),
            ("consumers", FieldValue::Count(group.consumers().len())),
            ("pending", FieldValue::Count(group.pending_len())),
            last_delivered,
            entries_read,
            lag,
        ];
        reply_fields(reply, &fields, NO_MORE_PAIRS)
    })
}

/// `XINFO STREAM key [FULL [COUNT count]]`
pub(super) fn stream(engine: &mut Engine, args: Args, reply: &mut dyn Reply) -> Outcome {
    let (now_unix_ms, started_unix_ms) = (engine.now.unix_ms(), engine.started.unix_ms());
    let stream = look_up(engine, args)?;
    // The most entries to show, or `None` without the option `FULL`.
    let entry_limit = match args.len() {
        3 => None,
        4 if args.is(3, "full") => Some(DEFAULT_COUNT),
        6 if args.is(3, "full") && args.is(4, "count") => Some(match args.integer(5)? {
            0 => usize::MAX,
            count => count.try_into().unwrap_or(DEFAULT_COUNT),
        }),
        _ => return Err(misused_subcommand(args)),
    };
    let Some(limit) = entry_limit else {
        let more_pairs = 3;
        reply_fields(reply, &stream_fields(stream, now_unix_ms), more_pairs)?;
        reply.text("groups")?;
        reply.count(stream.groups.len())?;
        let ends = [
            ("first-entry", stream.entries.iter().next()),
            ("last-entry", stream.entries.iter().next_back()),
        ];
        return ends.into_iter().try_for_each(|(name, entry)| {
            reply.text(name)?;
            match entry {
                Some(entry) => reply_entry(reply, entry),
                None => reply.null(),
            }
        });
    };
    let more_pairs = 2;
    reply_fields(reply, &stream_fields(stream, now_unix_ms), more_pairs)?;
    reply.text("entries")?;
    reply_entries(reply, stream.entries.iter().take(limit))?;
    reply.text("groups")?;
    reply.array(stream.groups.len())?;
    stream.groups.iter().try_for_each(|(name, group)| {
        describe_group(reply, stream, name, group, limit)?;
        describe_consumers(reply, group, limit, started_unix_ms)
    })
}

fn stream_fields(stream: &Stream, now_unix_ms: i64) -> [(&'static str, FieldValue<'static>); 13] {
    let Stream { entries, counters, idempotency, .. } = stream;
    let expiry_cutoff_ms = idempotency.expired_through_ms(now_unix_ms);
    let (producers, messages) = idempotency.count_after(expiry_cutoff_ms);
    [
        ("length", FieldValue::Count(entries.len())),
        // Redis keeps a stream's entries in blocks, and indexes the blocks with a radix tree. This server has
        // blocks, which `node_count` counts, but no tree. So it reports one root with a leaf for each block.
        ("radix-tree-keys", FieldValue::Count(entries.node_count())),
        ("radix-tree-nodes", FieldValue::Count(entries.node_count() + 1)),
        ("last-generated-id", FieldValue::Id(counters.last_id)),
        ("max-deleted-entry-id", FieldValue::Id(counters.max_deleted_id)),
        ("entries-added", FieldValue::Integer(counters.entries_added.cast_signed())),
        ("recorded-first-entry-id", FieldValue::Id(entries.first_id().unwrap_or_default())),
        ("idmp-duration", FieldValue::Integer(idempotency.limits.seconds.cast_signed())),
        ("idmp-maxsize", FieldValue::Count(idempotency.limits.messages)),
        ("pids-tracked", FieldValue::Count(producers)),
        ("iids-tracked", FieldValue::Count(messages)),
        ("iids-added", FieldValue::Integer(counters.messages_added.cast_signed())),
        ("iids-duplicates", FieldValue::Integer(counters.duplicate_messages.cast_signed())),
    ]
}

/// Writes a group's map for `XINFO STREAM FULL`, except for the last pair, which [`describe_consumers`]
/// writes. At most `limit` pending entries are shown.
fn describe_group(
    reply: &mut dyn Reply,
    stream: &Stream,
    name: &[u8],
    group: &Group,
    limit: usize,
) -> Outcome {
    let [last_delivered, entries_read, lag] = progress_fields(stream, group);
    // Entries that `XNACK` gave back have no consumer, and `oldest_first` lists them before all the others.
    let nacked = group.oldest_first().take_while(|(_, delivery)| delivery.consumer.is_none()).count();
    let fields = [
        ("name", FieldValue::Name(name)),
        last_delivered,
        entries_read,
        lag,
        ("pel-count", FieldValue::Count(group.pending_len())),
        ("nacked-count", FieldValue::Count(nacked)),
    ];
    let more_pairs = 2;
    reply_fields(reply, &fields, more_pairs)?;
    let with_consumer = true;
    describe_pending(reply, group.pending_from(StreamId::ZERO).take(limit).collect(), with_consumer)
}

fn describe_consumers(reply: &mut dyn Reply, group: &Group, limit: usize, started_unix_ms: i64) -> Outcome {
    reply.text("consumers")?;
    reply.array(group.consumers().len())?;
    group.consumers().iter().try_for_each(|(name, consumer)| {
        let fields = [
            ("name", FieldValue::Name(name)),
            ("seen-time", FieldValue::Integer(seen_unix_ms(consumer, started_unix_ms))),
            ("active-time", FieldValue::Integer(consumer.active_unix_ms.unwrap_or(NEVER_ACTIVE))),
            ("pel-count", FieldValue::Count(consumer.pending.len())),
        ];
        let more_pairs = 1;
        reply_fields(reply, &fields, more_pairs)?;
        let pending = group.pending_of(consumer, StreamId::ZERO).take(limit).collect();
        let with_consumer = false;
        describe_pending(reply, pending, with_consumer)
    })
}

fn describe_pending(
    reply: &mut dyn Reply,
    pending: Vec<(StreamId, Delivery)>,
    with_consumer: bool,
) -> Outcome {
    reply.text("pending")?;
    reply.array(pending.len())?;
    pending.into_iter().try_for_each(|(id, delivery)| {
        // Each item is `[id, consumer, time of delivery, count of deliveries]`, with or without the consumer.
        reply.array(3 + usize::from(with_consumer))?;
        reply_id(reply, id)?;
        if with_consumer {
            reply.bulk(delivery.consumer.unwrap_or_default())?;
        }
        reply.integer(delivery.unix_ms)?;
        reply.integer(delivery.count)
    })
}
