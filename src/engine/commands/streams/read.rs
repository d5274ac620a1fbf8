//! Commands that read a stream's entries: `XRANGE` reads a range of IDs, and `XREAD` and `XREADGROUP` read
//! the entries after an ID, optionally blocking until there are some. `read_group` has the part that is
//! particular to consumer groups.

use std::ops::Range;

use smallvec::SmallVec;

use super::read_group::{self, GroupRead};
use super::{ids, no_key_or_group, reply_entries};
use crate::engine::Engine;
use crate::engine::blocking::StreamWait;
use crate::engine::store::{End, Stream, StreamId};
use crate::resp::{Args, Error, Outcome, Protocol, Reply};

/// `XLEN key`
pub(super) fn xlen(engine: &mut Engine, args: Args, reply: &mut dyn Reply) -> Outcome {
    reply.count(engine.db().lookup_read_as::<Stream>(args[1])?.map_or(0, |stream| stream.entries.len()))
}

/// `XRANGE key start end [COUNT count]`, `XREVRANGE key end start [COUNT count]`
///
/// `from` is `End::Left` for `XRANGE`, which starts at the oldest entry, and `End::Right` for `XREVRANGE`.
pub(super) fn xrange(engine: &mut Engine, args: Args, from: End, reply: &mut dyn Reply) -> Outcome {
    let ids = match from {
        End::Left => ids::parse_range(args[2], args[3])?,
        End::Right => ids::parse_range(args[3], args[2])?,
    };
    let mut count = usize::MAX;
    for at in (4..args.len()).step_by(2) {
        if !args.is(at, "count") || at + 1 == args.len() {
            return Err(Error::SYNTAX);
        }
        count = args.integer(at + 1)?.try_into().unwrap_or(0);
    }
    let Some(stream) = engine.db().lookup_read_as::<Stream>(args[1])? else { return reply.array(0) };
    match from {
        _ if count == 0 => reply.null_array(),
        End::Left => reply_entries(reply, stream.entries.range(ids).take(count)),
        End::Right => reply_entries(reply, stream.entries.range(ids).rev().take(count)),
    }
}

/// The positions of the keys of `XREAD` or `XREADGROUP`, which are the first half of the arguments after
/// `STREAMS`. The range is empty if an option is unknown.
pub(super) fn key_positions(args: Args) -> Range<usize> {
    let mut at = 1;
    while at < args.len() && !args.is(at, "streams") {
        // Each option is skipped together with its values.
        at += if args.is(at, "noack") {
            1
        } else if ["count", "block", "claim"].iter().any(|option| args.is(at, option)) {
            2
        } else if args.is(at, "group") {
            3
        } else {
            return 0..0;
        };
    }
    at + 1..at + 1 + args.len().saturating_sub(at + 1) / 2
}

/// What `XREAD` or `XREADGROUP` does when it finds no entries.
#[derive(Clone, Copy)]
enum IfNoEntries {
    ReplyNull,
    /// Wait for entries. Without a deadline, the wait has no limit.
    Block {
        deadline_ms: Option<u64>,
    },
}

/// The options of `XREAD` or `XREADGROUP`.
struct ReadOptions<'a> {
    /// The most entries to return from each stream.
    count: usize,
    if_no_entries: IfNoEntries,
    /// Present for `XREADGROUP`.
    group: Option<GroupRead<'a>>,
    /// The positions of the keys. The IDs follow them, in the same order.
    keys: Range<usize>,
}

impl<'a> ReadOptions<'a> {
    fn parse(engine: &Engine, args: Args<'a>) -> Outcome<ReadOptions<'a>> {
        let is_group_read = args.is(0, "xreadgroup");
        let require_xreadgroup = |option: &str| {
            let text = || {
                format!("ERR The {option} option is only supported by XREADGROUP. You called XREAD instead.")
            };
            if is_group_read { Ok(()) } else { Err(Error::from(text())) }
        };
        let (mut count, mut if_no_entries, mut at) = (usize::MAX, IfNoEntries::ReplyNull, 1);
        let (mut group_and_consumer, mut needs_ack, mut claim_idle_ms) = (None, true, None);
        while !(args.is(at, "streams") && at + 1 < args.len()) {
            if args.is(at, "noack") {
                require_xreadgroup("NOACK")?;
                needs_ack = false;
            } else if args.is(at, "group") && at + 2 < args.len() {
                require_xreadgroup("GROUP")?;
                group_and_consumer = Some((args.0[at + 1], args.0[at + 2]));
                at += 2;
            } else {
                if at + 1 >= args.len() {
                    return Err(Error::SYNTAX);
                } else if args.is(at, "count") {
                    count = args
                        .integer(at + 1)?
                        .try_into()
                        .ok()
                        .filter(|&count| count > 0)
                        .unwrap_or(usize::MAX);
                } else if args.is(at, "block") {
                    if_no_entries =
                        IfNoEntries::Block { deadline_ms: engine.deadline_from_ms(args, at + 1)? };
                } else if args.is(at, "claim") {
                    require_xreadgroup("CLAIM")?;
                    claim_idle_ms = Some(parse_min_idle_time(args, at + 1)?);
                } else {
                    return Err(Error::SYNTAX);
                }
                at += 1;
            }
            at += 1;
        }
        let keys_and_ids = args.len() - at - 1;
        if !keys_and_ids.is_multiple_of(2) {
            let (name, id) =
                if is_group_read { ("xreadgroup", "ID or '>'") } else { ("xread", "ID, '+', or '$'") };
            return Err(format!(
                "ERR Unbalanced '{name}' list of streams: for each stream key an {id} must be specified."
            )
            .into());
        } else if is_group_read && group_and_consumer.is_none() {
            return Err(Error::new("ERR Missing GROUP option for XREADGROUP"));
        }
        let group = group_and_consumer.map(|(group, consumer)| GroupRead {
            group,
            consumer,
            needs_ack,
            claim_idle_ms,
        });
        Ok(ReadOptions { count, if_no_entries, group, keys: at + 1..at + 1 + keys_and_ids / 2 })
    }

    /// Checks a key, and resolves its ID argument to the ID after which to read. Returns `None` for `>`,
    /// which asks for the entries that the group has not delivered yet.
    fn resolve_start_id(&self, engine: &mut Engine, key: &[u8], id: &[u8]) -> Outcome<Option<StreamId>> {
        let stream = engine.db().lookup_read_as::<Stream>(key)?;
        if let Some(GroupRead { group, .. }) = self.group
            && !stream.is_some_and(|stream| stream.groups.contains_key(group))
        {
            return Err(no_key_or_group(key, group, " in XREADGROUP with GROUP option"));
        }
        match (id, self.group) {
            (b">", Some(_)) => Ok(None),
            (b">", None) => Err(Error::new(
                "ERR The > ID can be specified only when calling XREADGROUP using the GROUP <group> <consumer> option.",
            )),
            (b"$" | b"+", Some(_)) => Err(format!(
                "ERR The {id} ID is meaningless in the context of XREADGROUP: you want to read the history of this \
                 consumer by specifying a proper ID, or use the > ID to get new messages. The {id} ID would just \
                 return an empty result set.",
                id = id.escape_ascii()
            )
            .into()),
            // `$` asks for the entries that are added from now on, and `+` asks for the last entry.
            (b"$", None) => Ok(Some(stream.map_or(StreamId::ZERO, |stream| stream.counters.last_id))),
            (b"+", None) => {
                let before_last = stream.and_then(|stream| stream.entries.last_id()?.previous());
                Ok(Some(before_last.unwrap_or_default()))
            }
            _ => ids::parse(id).map(Some),
        }
    }
}

fn parse_min_idle_time(args: Args, at: usize) -> Outcome<i64> {
    match args.integer(at).map_err(|_| Error::new("ERR min-idle-time is not an integer or out of range"))? {
        ..0 => Err(Error::new("ERR min-idle-time must be a positive integer")),
        idle_ms => Ok(idle_ms),
    }
}

/// `XREAD [COUNT count] [BLOCK ms] STREAMS key... id...`, and `XREADGROUP`, which also takes
/// `GROUP group consumer [CLAIM min-idle-time] [NOACK]`.
pub(super) fn xread(engine: &mut Engine, args: Args, reply: &mut dyn Reply) -> Outcome {
    let options = ReadOptions::parse(engine, args)?;
    read(engine, args, options, reply)
}

/// Runs a blocked request again, after one of its streams has changed. If the request must go on waiting, it
/// keeps its original deadline.
pub(in crate::engine) fn resume_read(
    engine: &mut Engine,
    args: Args,
    deadline_ms: Option<u64>,
    reply: &mut dyn Reply,
) -> Outcome {
    let options = ReadOptions {
        if_no_entries: IfNoEntries::Block { deadline_ms },
        ..ReadOptions::parse(engine, args)?
    };
    read(engine, args, options, reply)
}

fn read(engine: &mut Engine, args: Args, options: ReadOptions, reply: &mut dyn Reply) -> Outcome {
    let (keys, ids) = (&args[options.keys.clone()], &args[options.keys.end..]);
    let starts = keys.iter().zip(ids).map(|(key, id)| Ok((*key, options.resolve_start_id(engine, key, id)?)));
    let starts = starts.collect::<Outcome<SmallVec<[_; 4]>>>()?;
    let has_replied = match options.group {
        Some(group) => read_group::read(engine, group, &starts, options.count, reply)?,
        None => read_without_group(engine, &starts, options.count, reply)?,
    };
    match options.if_no_entries {
        _ if has_replied => Ok(()),
        IfNoEntries::Block { deadline_ms } if !engine.current.in_exec_or_script => {
            // The request is saved to run again. Each `$` is replaced by the stream's current last ID.
            // Otherwise the request would skip the entries that are added while it waits.
            let mut saved_args: Vec<Vec<u8>> = args.rest(0).map(<[u8]>::to_vec).collect();
            for (id, (_, start)) in
                saved_args[options.keys.end..].iter_mut().zip(&starts).filter(|(id, _)| *id == b"$")
            {
                *id = start.unwrap_or_default().format().to_vec();
            }
            let wait = StreamWait {
                request: Args(&saved_args.iter().map(Vec::as_slice).collect::<Vec<_>>()).into(),
                deadline_ms,
                // `XREADGROUP` fails if a stream is deleted while it waits.
                needs_stream: options.group.is_some(),
            };
            // With `CLAIM`, the request also runs again when a pending entry has been idle for long enough.
            let retry_at_ms = options.group.and_then(|group| read_group::next_claim_ms(engine, group, keys));
            engine.block_on_streams(keys, wait, retry_at_ms)
        }
        IfNoEntries::Block { .. } | IfNoEntries::ReplyNull => reply.null_array(),
    }
}

/// Replies with each stream's entries after its start ID. Returns false, without replying, if there are none.
fn read_without_group(
    engine: &mut Engine,
    starts: &[(&[u8], Option<StreamId>)],
    count: usize,
    reply: &mut dyn Reply,
) -> Outcome<bool> {
    engine.db().read_many(|db| {
        let mut found = SmallVec::<[_; 4]>::new();
        for &(key, start) in starts {
            let stream = db.lookup_as::<Stream>(key)?.filter(|stream| stream.entries.last_id() > start);
            found.extend(
                stream.zip(start).map(|(stream, start)| (key, stream.entries.after(start).take(count))),
            );
        }
        reply_by_stream(reply, found.into_iter(), |reply, _, entries| reply_entries(reply, entries))
    })
}

/// Replies with each key and its entries: as a map in RESP3, and as an array of pairs in RESP2. `write`
/// writes one key's entries. Returns false, without replying, if `streams` is empty.
pub(super) fn reply_by_stream<'a, T>(
    reply: &mut dyn Reply,
    streams: impl ExactSizeIterator<Item = (&'a [u8], T)>,
    mut write: impl FnMut(&mut dyn Reply, &[u8], T) -> Outcome,
) -> Outcome<bool> {
    let is_map = reply.protocol() == Protocol::Resp3;
    match streams.len() {
        0 => return Ok(false),
        len if is_map => reply.map(len)?,
        len => reply.array(len)?,
    }
    for (key, entries) in streams {
        if !is_map {
            reply.array(2)?;
        }
        reply.bulk(key)?;
        write(reply, key, entries)?;
    }
    Ok(true)
}
