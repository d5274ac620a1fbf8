//! `XADD`, which appends an entry to a stream, and `XSETID`, which sets the ID that new entries must follow.
//!
//! With `IDMP` or `IDMPAUTO`, `XADD` is idempotent. The entry is then a *message*, identified by its producer
//! and a name, and adding the same message again only returns the ID of the entry that was added the first
//! time. See `idempotency`.

use super::idempotency::{digest_of, forget_expired_messages};
use super::ids::{self, NewId};
use super::reply_id;
use super::trim::TrimOptions;
use crate::engine::Engine;
use crate::engine::store::{Event, Message, Stream, StreamChange, StreamCounters, StreamId};
use crate::resp::{Args, Error, Outcome, Reply};

/// The arguments of `XADD` that come before the fields.
struct AddOptions<'a> {
    trim: TrimOptions,
    /// False with `NOMKSTREAM`.
    may_create: bool,
    /// The producer of `IDMP` or `IDMPAUTO`.
    producer: Option<&'a [u8]>,
    /// The message's name, given with `IDMP`. With `IDMPAUTO` it is `None`, and the name is derived from the
    /// fields.
    message_name: Option<&'a [u8]>,
    id: NewId,
}

impl<'a> AddOptions<'a> {
    /// Returns the options, and the fields and values that follow them.
    fn parse(args: Args<'a>) -> Outcome<(AddOptions<'a>, &'a [&'a [u8]])> {
        let mut options = AddOptions {
            trim: TrimOptions::default(),
            may_create: true,
            producer: None,
            message_name: None,
            id: NewId::Automatic,
        };
        let mut at = 2;
        while at < args.len() && args[at] != b"*" {
            // Each branch gives the number of arguments that it consumed, including the option's name.
            at += if let Some(len) = options.trim.parse_option(args, at)? {
                len
            } else if args.is(at, "nomkstream") {
                options.may_create = false;
                1
            } else if args.is(at, "idmpauto") && at + 1 < args.len() {
                options.set_message("IDMPAUTO", args.0[at + 1], None)?;
                2
            } else if args.is(at, "idmp") && at + 2 < args.len() {
                options.set_message("IDMP", args.0[at + 1], Some(args.0[at + 2]))?;
                3
            } else {
                options.id = NewId::parse(args[at])?;
                break;
            };
        }
        if options.producer.is_some() && options.id != NewId::Automatic {
            return Err(Error::new(
                "ERR syntax error, IDMP/IDMPAUTO can be used only with auto-generated IDs",
            ));
        }
        // Unlike `XTRIM`, `XADD` does not require a `MAXLEN` or `MINID` threshold.
        let needs_threshold = false;
        options.trim.check(needs_threshold)?;
        let fields =
            args.0.get(at + 1..).filter(|fields| !fields.is_empty() && fields.len().is_multiple_of(2));
        Ok((options, fields.ok_or_else(|| Error::arity("xadd"))?))
    }

    fn set_message(&mut self, option: &str, producer: &'a [u8], name: Option<&'a [u8]>) -> Outcome {
        if self.producer.is_some() {
            return Err(Error::new("ERR syntax error, IDMP/IDMPAUTO specified multiple times"));
        } else if producer.is_empty() {
            return Err(format!("ERR syntax error, {option} requires a non-empty producer ID").into());
        } else if name.is_some_and(<[u8]>::is_empty) {
            return Err(Error::new("ERR syntax error, IDMP requires a non-empty idempotent ID"));
        }
        (self.producer, self.message_name) = (Some(producer), name);
        Ok(())
    }
}

/// `XADD key [NOMKSTREAM] [IDMP producer name | IDMPAUTO producer] [trim options] * | id field value...`
pub(super) fn xadd(engine: &mut Engine, args: Args, reply: &mut dyn Reply) -> Outcome {
    let ((options, fields), now_unix_ms) = (AddOptions::parse(args)?, engine.now.unix_ms());
    if options.id == NewId::Exactly(StreamId::ZERO) {
        return Err(Error::new("ERR The ID specified in XADD must be greater than 0-0"));
    }
    // A duplicate message must cause no keyspace event, so the edit is `Unannounced` and the events are sent
    // separately below.
    let mut stream = engine.db().edit_or_create::<Stream>(args[1], Event::Unannounced)?;
    if stream.is_new() && !options.may_create {
        return reply.null();
    }
    forget_expired_messages(&mut stream, now_unix_ms);
    let digest = (options.producer.is_some() && options.message_name.is_none()).then(|| digest_of(fields));
    let name = options.message_name.or(digest.as_ref().map(|digest| &digest[..]));
    let message = options.producer.zip(name).map(|(producer, name)| Message { producer, name });
    if let Some(id) = message.and_then(|message| stream.idempotency.find(message)) {
        let duplicate_messages = stream.counters.duplicate_messages.wrapping_add(1);
        stream.apply(StreamChange::SetCounters(StreamCounters { duplicate_messages, ..stream.counters }));
        return reply_id(reply, id);
    }
    let id = options.id.resolve(stream.counters.last_id, now_unix_ms)?;
    stream.apply(StreamChange::Add { id, fields });
    if let Some(message) = message {
        stream.apply(StreamChange::RememberMessage { message, id });
    }
    let trimmed = options.trim.trim(&mut stream);
    drop(stream);
    engine.db().note_change(args[1], Event::XAdd);
    if trimmed > 0 {
        engine.db().note_change(args[1], Event::XTrim);
    }
    reply_id(reply, id)
}

/// `XSETID key last-id [ENTRIESADDED count] [MAXDELETEDID id]`
pub(super) fn xsetid(engine: &mut Engine, args: Args, reply: &mut dyn Reply) -> Outcome {
    let too_small = |than: &str| Err(format!("ERR The ID specified in XSETID is smaller than {than}").into());
    let (last_id, mut entries_added, mut max_deleted_id) = (ids::parse(args[2])?, None, StreamId::ZERO);
    for at in (3..args.len()).step_by(2) {
        if at + 1 == args.len() {
            return Err(Error::SYNTAX);
        } else if args.is(at, "entriesadded") {
            let count = u64::try_from(args.integer(at + 1)?);
            entries_added = Some(count.map_err(|_| Error::new("ERR entries_added must be positive"))?);
        } else if args.is(at, "maxdeletedid") {
            max_deleted_id = ids::parse(args[at + 1])?;
        } else {
            return Err(Error::SYNTAX);
        }
        if last_id < max_deleted_id {
            return too_small("the provided max_deleted_entry_id");
        }
    }
    let mut stream = engine.db().edit::<Stream>(args[1], Event::XSetId)?.ok_or(Error::NO_SUCH_KEY)?;
    let old = stream.counters;
    if last_id < old.max_deleted_id {
        return too_small("current max_deleted_entry_id");
    } else if Some(last_id) < stream.entries.last_id() {
        return too_small("the target stream top item");
    } else if entries_added.is_some_and(|count| count < stream.entries.len() as u64) {
        return Err(Error::new(
            "ERR The entries_added specified in XSETID is smaller than the target stream length",
        ));
    }
    stream.apply(StreamChange::SetCounters(StreamCounters {
        last_id,
        max_deleted_id: if max_deleted_id == StreamId::ZERO { old.max_deleted_id } else { max_deleted_id },
        entries_added: entries_added.unwrap_or(old.entries_added),
        ..old
    }));
    reply.ok()
}
