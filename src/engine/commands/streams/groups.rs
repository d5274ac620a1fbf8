//! `XGROUP`, which creates and removes a stream's consumer groups and their consumers, and sets how far a
//! group has read.

use super::{ids, no_group};
use crate::engine::Engine;
use crate::engine::commands::misused_subcommand;
use crate::engine::store::{Edit, Event, Progress, Stream, StreamChange, StreamId};
use crate::resp::{Args, Error, Outcome, Reply};

const NO_STREAM: Error = Error::new(
    "ERR The XGROUP subcommand requires the key to exist. Note that for CREATE you may want to use the \
     MKSTREAM option to create an empty stream automatically.",
);

/// The length of `XGROUP CREATE key group id MKSTREAM ENTRIESREAD count`.
const MAX_CREATE_ARGS: usize = 8;
/// The length of `XGROUP SETID key group id ENTRIESREAD count`.
const MAX_SETID_ARGS: usize = 7;

/// `[MKSTREAM] [ENTRIESREAD count]`
#[derive(Default)]
struct Options {
    /// Whether to create the stream if it does not exist.
    make_stream: bool,
    /// How many entries count as already read by the group, or `None` if that is unknown. The group's lag is
    /// computed from this.
    entries_read: Option<u64>,
}

impl Options {
    fn parse(args: Args, allows_make_stream: bool) -> Outcome<Options> {
        // The options follow `XGROUP subcommand key group id`.
        let (mut options, mut at) = (Options::default(), 5);
        while at < args.len() {
            if allows_make_stream && args.is(at, "mkstream") {
                options.make_stream = true;
            } else if args.is(at, "entriesread") && at + 1 < args.len() {
                at += 1;
                options.entries_read = match args.integer(at)? {
                    ..-1 => return Err(Error::new("ERR value for ENTRIESREAD must be positive or -1")),
                    // -1 means unknown, and becomes `None`.
                    count => count.try_into().ok(),
                };
            } else {
                return Err(misused_subcommand(args));
            }
            at += 1;
        }
        Ok(options)
    }

    fn progress(&self, stream: &Stream, last_delivered: StreamId) -> Progress {
        let entries_read =
            self.entries_read.map(|count| count.min(stream.counters.entries_added).cast_signed());
        Progress { last_delivered, entries_read }
    }
}

/// Opens the stream for a subcommand whose arguments begin `key group`. Fails unless both exist.
fn edit_with_group<'a>(engine: &'a mut Engine, args: Args<'a>, event: Event) -> Outcome<Edit<'a, Stream>> {
    let stream = engine.db().edit::<Stream>(args[2], event)?.ok_or(NO_STREAM)?;
    if stream.groups.contains_key(args[3]) { Ok(stream) } else { Err(no_group(args)) }
}

/// `XGROUP CREATE key group id | $ [MKSTREAM] [ENTRIESREAD count]`
pub(super) fn create(engine: &mut Engine, args: Args, reply: &mut dyn Reply) -> Outcome {
    let allows_make_stream = true;
    let (key, group, options) = (args[2], args[3], Options::parse(args, allows_make_stream)?);
    let mut stream = engine.db().edit_or_create::<Stream>(key, Event::XGroupCreate)?;
    let is_new = stream.is_new();
    if is_new && !options.make_stream {
        return Err(NO_STREAM);
    } else if args.len() > MAX_CREATE_ARGS {
        return Err(misused_subcommand(args));
    }
    let id = if args[4] == b"$" { stream.counters.last_id } else { ids::parse(args[4])? };
    if stream.groups.contains_key(group) {
        return Err(Error::new("BUSYGROUP Consumer Group name already exists"));
    }
    stream.apply(StreamChange::SetGroup { group, progress: options.progress(&stream, id) });
    drop(stream);
    if is_new {
        // Creating a group does not affect `WATCH`, but creating the key must.
        engine.db().note_change(key, Event::Modified);
    }
    reply.ok()
}

/// `XGROUP SETID key group id | $ [ENTRIESREAD count]`
pub(super) fn set_id(engine: &mut Engine, args: Args, reply: &mut dyn Reply) -> Outcome {
    let allows_make_stream = false;
    let options = Options::parse(args, allows_make_stream)?;
    let mut stream = edit_with_group(engine, args, Event::XGroupSetId)?;
    if args.len() > MAX_SETID_ARGS {
        return Err(misused_subcommand(args));
    }
    let id = if args[4] == b"$" {
        stream.counters.last_id
    } else {
        let sequence_if_omitted = 0;
        // This also accepts `-` and `+`, for the least and the greatest ID.
        ids::parse_or_extreme(args[4], sequence_if_omitted)?
    };
    stream.apply(StreamChange::SetGroup { group: args[3], progress: options.progress(&stream, id) });
    reply.ok()
}

/// `XGROUP DESTROY key group`
pub(super) fn destroy(engine: &mut Engine, args: Args, reply: &mut dyn Reply) -> Outcome {
    let mut stream = engine.db().edit::<Stream>(args[2], Event::XGroupDestroy)?.ok_or(NO_STREAM)?;
    if !stream.groups.contains_key(args[3]) {
        return reply.flag(false);
    }
    stream.apply(StreamChange::RemoveGroup { group: args[3] });
    drop(stream);
    // The commands of the group's blocked consumers run again, and find that the group is gone.
    engine.blocking.mark_ready(engine.current.db, args[2]);
    reply.flag(true)
}

/// `XGROUP CREATECONSUMER key group consumer`
pub(super) fn create_consumer(engine: &mut Engine, args: Args, reply: &mut dyn Reply) -> Outcome {
    let (group, consumer, now_unix_ms) = (args[3], args[4], engine.now.unix_ms());
    // No keyspace event is sent unless `touch_consumer` creates the consumer.
    let mut stream = edit_with_group(engine, args, Event::Unannounced)?;
    let is_new = !stream.groups[group].consumers().contains_key(consumer);
    if is_new {
        touch_consumer(&mut stream, group, consumer, now_unix_ms);
    }
    reply.flag(is_new)
}

/// Records that a consumer was seen now, and creates it if it is new. The group must exist.
pub(super) fn touch_consumer(stream: &mut Edit<Stream>, group: &[u8], consumer: &[u8], now_unix_ms: i64) {
    if !stream.groups[group].consumers().contains_key(consumer) {
        stream.apply(StreamChange::SetConsumer { group, consumer, active_unix_ms: None });
        stream.set_event(Event::XGroupCreateConsumer);
    }
    stream.mark_seen(group, consumer, now_unix_ms);
}

/// `XGROUP DELCONSUMER key group consumer`. Replies with how many entries the consumer had pending.
pub(super) fn delete_consumer(engine: &mut Engine, args: Args, reply: &mut dyn Reply) -> Outcome {
    let (group, consumer) = (args[3], args[4]);
    let mut stream = edit_with_group(engine, args, Event::XGroupDelConsumer)?;
    let pending = stream.groups[group].consumers().get(consumer).map(|consumer| consumer.pending.len());
    if pending.is_some() {
        stream.apply(StreamChange::RemoveConsumer { group, consumer });
    }
    reply.count(pending.unwrap_or(0))
}
