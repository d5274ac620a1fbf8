//! The pub/sub commands. `engine::pubsub` keeps the subscriptions and delivers the messages.
//!
//! A [`Topic`] is a kind of subscription: to a channel, a pattern or a shard channel.

use super::flag::{FAST, MAY_WRITE, NO_SCRIPT, PUBSUB, SUBSCRIBER};
use super::{Command, Keys, Role, container, help, row};
use crate::engine::pubsub::Topic::{self, Channel, Pattern, Shard};
use crate::engine::store::Blob;
use crate::engine::{Engine, glob};
use crate::resp::{Args, Error, Outcome, Reply};

/// `SUBSCRIBER` allows a command on a RESP2 connection that is subscribed.
const SUBSCRIBE_FLAGS: u32 = PUBSUB | NO_SCRIPT | SUBSCRIBER;
const PUBLISH_FLAGS: u32 = PUBSUB | FAST | MAY_WRITE;

/// Each row gives a command's name, arity, flags, key positions and handler. See [`Command`].
pub(super) const COMMANDS: &[Command] = &[
    row("psubscribe", -2, SUBSCRIBE_FLAGS, Keys::None, |engine, args, reply| {
        subscribe(engine, args, Pattern, reply)
    }),
    row("publish", 3, PUBLISH_FLAGS, Keys::None, |engine, args, reply| {
        reply.count(engine.publish(Channel, args[1], args[2]))
    })
    .with_role(Role::Publishes),
    container("pubsub", SUBCOMMANDS),
    row("punsubscribe", -1, SUBSCRIBE_FLAGS, Keys::None, |engine, args, reply| {
        unsubscribe(engine, args, Pattern, reply)
    }),
    row("spublish", 3, PUBLISH_FLAGS, Keys::ONE, |engine, args, reply| {
        reply.count(engine.publish(Shard, args[1], args[2]))
    })
    .with_role(Role::Publishes),
    row("ssubscribe", -2, SUBSCRIBE_FLAGS, Keys::ALL, |engine, args, reply| {
        subscribe(engine, args, Shard, reply)
    })
    .with_role(Role::Subscribes),
    row("subscribe", -2, SUBSCRIBE_FLAGS, Keys::None, |engine, args, reply| {
        subscribe(engine, args, Channel, reply)
    })
    .with_role(Role::Subscribes),
    row("sunsubscribe", -1, SUBSCRIBE_FLAGS, Keys::ALL, |engine, args, reply| {
        unsubscribe(engine, args, Shard, reply)
    }),
    row("unsubscribe", -1, SUBSCRIBE_FLAGS, Keys::None, |engine, args, reply| {
        unsubscribe(engine, args, Channel, reply)
    }),
];

const SUBCOMMANDS: &[Command] = &[
    row("pubsub|channels", -2, PUBSUB, Keys::None, |engine, args, reply| {
        channels(engine, args, Channel, reply)
    }),
    row("pubsub|help", 2, 0, Keys::None, help),
    row("pubsub|numpat", 2, PUBSUB, Keys::None, |engine, _, reply| {
        reply.count(engine.pubsub.names(Pattern).len())
    }),
    row("pubsub|numsub", -2, PUBSUB, Keys::None, |engine, args, reply| numsub(engine, args, Channel, reply)),
    row("pubsub|shardchannels", -2, PUBSUB, Keys::None, |engine, args, reply| {
        channels(engine, args, Shard, reply)
    }),
    row("pubsub|shardnumsub", -2, PUBSUB, Keys::None, |engine, args, reply| {
        numsub(engine, args, Shard, reply)
    }),
];

/// `SUBSCRIBE channel...`, `PSUBSCRIBE pattern...`, `SSUBSCRIBE channel...`
fn subscribe(engine: &mut Engine, args: Args, topic: Topic, reply: &mut dyn Reply) -> Outcome {
    if topic == Shard && engine.current.in_exec_or_script {
        return Err(Error::new("ERR SSUBSCRIBE isn't allowed for a DENY BLOCKING client"));
    }
    engine.pubsub.check_limits(&engine.sessions[engine.current.session], topic, args.rest(1))?;
    args.rest(1).try_for_each(|name| {
        engine.subscribe(engine.current.session, topic, name);
        confirm(engine, args, topic, Some(name), reply)
    })
}

/// `UNSUBSCRIBE [channel...]`, `PUNSUBSCRIBE [pattern...]`, `SUNSUBSCRIBE [channel...]`
fn unsubscribe(engine: &mut Engine, args: Args, topic: Topic, reply: &mut dyn Reply) -> Outcome {
    let names: Vec<Blob> = match args.len() {
        1 => engine.session().subscriptions[topic as usize].iter().cloned().collect(),
        _ => args.rest(1).map(Blob::from).collect(),
    };
    if names.is_empty() {
        return confirm(engine, args, topic, None, reply);
    }
    names.iter().try_for_each(|name| {
        engine.unsubscribe(engine.current.session, topic, name);
        confirm(engine, args, topic, Some(name), reply)
    })
}

/// Writes the push message that confirms subscribing to or unsubscribing from `name`. It ends with the number
/// of subscriptions that the session now has.
fn confirm(
    engine: &mut Engine,
    args: Args,
    topic: Topic,
    name: Option<&[u8]>,
    reply: &mut dyn Reply,
) -> Outcome {
    let [channels, patterns, shard_channels] = &engine.session().subscriptions;
    let element_count = 3;
    reply.push(element_count)?;
    reply.bulk(&args[0].to_ascii_lowercase())?;
    reply.optional(name)?;
    reply.count(if topic == Shard { shard_channels.len() } else { channels.len() + patterns.len() })
}

/// `PUBSUB CHANNELS [pattern]`, `PUBSUB SHARDCHANNELS [pattern]`
fn channels(engine: &mut Engine, args: Args, topic: Topic, reply: &mut dyn Reply) -> Outcome {
    if args.len() > 3 {
        return Err(super::misused_subcommand(args));
    }
    let matcher = glob::Matcher::new(args.get(2).copied().unwrap_or(b"*"));
    let names: Vec<_> = engine.pubsub.names(topic).filter(|name| matcher.matches(name)).collect();
    // `finish` fails if the pattern was too costly to match.
    matcher.finish().and_then(|()| reply.bulks(names.into_iter()))
}

/// `PUBSUB NUMSUB [channel...]`, `PUBSUB SHARDNUMSUB [channel...]`
fn numsub(engine: &mut Engine, args: Args, topic: Topic, reply: &mut dyn Reply) -> Outcome {
    reply.array((args.len() - 2) * 2)?;
    args.rest(2)
        .try_for_each(|name| reply.bulk(name).and_then(|()| reply.count(engine.pubsub.count(topic, name))))
}
