//! Support for the idempotent forms of `XADD`, which let a producer retry without adding an entry twice.
//!
//! A *message* is identified by its producer and a name, which Redis calls the idempotent ID. A stream
//! remembers the entry ID of each recent message. `XCFGSET` sets how many messages are remembered, and for
//! how long. `XIDMPRECORD` associates a message with an entry that already exists. Neither command sends a
//! keyspace notification, which is what `Event::Unannounced` means.

use twox_hash::XxHash3_64;

use super::ids;
use crate::engine::Engine;
use crate::engine::store::{Edit, Event, IdempotencyLimits, Message, Stream, StreamChange};
use crate::resp::{Args, Error, Outcome, Reply};

/// The highest `IDMP-DURATION`.
const MAX_DURATION_SECONDS: i64 = 86_400;
/// The highest `IDMP-MAXSIZE`.
const MAX_MESSAGES: i64 = 10_000;

pub(super) fn forget_expired_messages(stream: &mut Edit<Stream>, now_unix_ms: i64) {
    // Messages from this Unix time or earlier have expired.
    let through_ms = stream.idempotency.expired_through_ms(now_unix_ms);
    if stream.idempotency.has_any_through(through_ms) {
        stream.apply(StreamChange::ForgetMessages { through_ms });
    }
}

/// The name that `IDMPAUTO` gives a message. The order of the fields does not matter.
pub(super) fn digest_of(fields: &[&[u8]]) -> [u8; 16] {
    // Each pair of a field and its value has a 128-bit digest, made of two 64-bit hashes with different
    // seeds. The digests are added up, which is why their order does not matter.
    let hash =
        |seed, pair: &[&[u8]]| pair.iter().fold(seed, |seed, text| XxHash3_64::oneshot_with_seed(seed, text));
    let pair_digests =
        fields.chunks(2).map(|pair| u128::from(hash(1, pair)) << 64 | u128::from(hash(2, pair)));
    pair_digests.fold(0, u128::wrapping_add).to_le_bytes()
}

/// `XIDMPRECORD key producer name id`
pub(super) fn xidmprecord(engine: &mut Engine, args: Args, reply: &mut dyn Reply) -> Outcome {
    let (message, id) = (Message { producer: args[2], name: args[3] }, ids::parse(args[4])?);
    if message.producer.is_empty() {
        return Err(Error::new("ERR producer ID must be non-empty"));
    } else if message.name.is_empty() {
        return Err(Error::new("ERR idempotent ID must be non-empty"));
    }
    let now_unix_ms = engine.now.unix_ms();
    let mut stream = engine.db().edit::<Stream>(args[1], Event::Unannounced)?.ok_or(Error::NO_SUCH_KEY)?;
    if !stream.entries.contains(id) {
        return Err(Error::new("ERR No such message in stream"));
    }
    forget_expired_messages(&mut stream, now_unix_ms);
    match stream.idempotency.find(message) {
        None => stream.apply(StreamChange::RememberMessage { message, id }),
        Some(known) if known == id => {}
        Some(_) => {
            return Err(Error::new("ERR IID already exists for this producer with a different stream ID"));
        }
    }
    reply.ok()
}

/// `XCFGSET key [IDMP-DURATION seconds] [IDMP-MAXSIZE count]`
pub(super) fn xcfgset(engine: &mut Engine, args: Args, reply: &mut dyn Reply) -> Outcome {
    let mut stream = engine.db().edit::<Stream>(args[1], Event::Unannounced)?.ok_or(Error::NO_SUCH_KEY)?;
    let (mut seconds, mut messages) = (None, None);
    for at in (2..args.len()).step_by(2) {
        let (setting, name, max, unit) = if at + 1 == args.len() {
            return Err(Error::SYNTAX);
        } else if args.is(at, "idmp-duration") {
            (&mut seconds, "IDMP-DURATION", MAX_DURATION_SECONDS, "seconds")
        } else if args.is(at, "idmp-maxsize") {
            (&mut messages, "IDMP-MAXSIZE", MAX_MESSAGES, "entries")
        } else {
            return Err(Error::SYNTAX);
        };
        if setting.is_some() {
            return Err(format!("ERR {name} specified multiple times").into());
        }
        let value = args.integer(at + 1)?;
        if !(1..=max).contains(&value) {
            return Err(format!("ERR {name} must be between 1 and {max} {unit}").into());
        }
        *setting = Some(value);
    }
    if args.len() == 2 {
        return Err(Error::new("ERR At least one parameter must be specified"));
    }
    let old = stream.idempotency.limits;
    let limits = IdempotencyLimits {
        seconds: seconds.map_or(old.seconds, i64::cast_unsigned),
        messages: messages.map_or(old.messages, |count| count as usize),
    };
    // Setting the limits makes the stream forget every message. That must not happen when several producers
    // each ask for the same limits.
    if limits != old {
        stream.apply(StreamChange::SetIdempotencyLimits(limits));
    }
    reply.ok()
}
