//! Subscriptions, and the delivery of published messages.

use hashbrown::HashMap;
use hashlink::LinkedHashSet;

use super::glob::Matcher;
use super::hooks::{Message, Signal};
use super::session::Sessions;
use super::store::Blob;
use super::{Engine, Session, SessionId, quota};
use crate::log_limit::warn_limited;
use crate::resp::{Error, Outcome};

/// The limit on the total length of all patterns. It is needed because every published message is matched
/// against every pattern.
const MAX_PATTERN_BYTES: usize = 256 << 10;
/// Each pattern counts as at least this long, which also limits their number.
const MIN_PATTERN_BYTES: usize = 32;

/// The kind of a subscription: to a channel, a pattern or a shard channel.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) enum Topic {
    Channel,
    Pattern,
    /// A shard channel, which `SSUBSCRIBE` and `SPUBLISH` use. It is unrelated to an ordinary channel of the
    /// same name.
    Shard,
}

#[derive(Default)]
pub(super) struct PubSub {
    /// The subscribers of each channel or pattern, in one map for each [`Topic`].
    subscribers: [HashMap<Blob, LinkedHashSet<SessionId>>; 3],
    /// The total of [`pattern_bytes`] over all subscribed patterns.
    total_pattern_bytes: usize,
}

/// How many bytes a subscribed name counts against [`MAX_PATTERN_BYTES`].
fn pattern_bytes(topic: Topic, name: &[u8]) -> usize {
    if topic == Topic::Pattern { name.len().max(MIN_PATTERN_BYTES) } else { 0 }
}

impl PubSub {
    /// Whether there are no subscriptions at all.
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.subscribers.iter().all(HashMap::is_empty)
    }

    /// The channels or patterns that have subscribers.
    pub fn names(&self, topic: Topic) -> impl ExactSizeIterator<Item = &Blob> {
        self.subscribers[topic as usize].keys()
    }

    /// The number of sessions that subscribe to this channel or pattern.
    pub fn count(&self, topic: Topic, name: &[u8]) -> usize {
        self.subscribers[topic as usize].get(name).map_or(0, LinkedHashSet::len)
    }

    /// The total number of subscriptions to the ordinary channel and the shard channel that are named
    /// `channel`. Pattern subscriptions are not counted.
    pub fn count_by_name(&self, channel: &[u8]) -> usize {
        self.count(Topic::Channel, channel) + self.count(Topic::Shard, channel)
    }

    /// Fails unless the session may subscribe to all of `names`.
    pub fn check_limits<'a>(
        &self,
        session: &Session,
        topic: Topic,
        names: impl Iterator<Item = &'a [u8]> + Clone,
    ) -> Outcome {
        let new_patterns =
            names.clone().filter(|name| topic == Topic::Pattern && self.count(topic, name) == 0);
        let added_bytes: usize = new_patterns.map(|name| pattern_bytes(topic, name)).sum();
        if self.total_pattern_bytes + added_bytes > MAX_PATTERN_BYTES {
            return Err(Error::new("ERR the server's subscribed patterns are at the limit of 256 KiB"));
        }
        session.check_quota(names)
    }

    /// Returns whether the subscription is new.
    fn subscribe(&mut self, session: &mut Session, topic: Topic, name: &[u8]) -> bool {
        if session.subscriptions[topic as usize].contains(name) {
            return false;
        }
        session.subscriptions[topic as usize].insert(name.into());
        session.used_quota_bytes += quota::cost(name);
        let ids = self.subscribers[topic as usize].entry(name.into()).or_default();
        if ids.is_empty() {
            self.total_pattern_bytes += pattern_bytes(topic, name);
        }
        ids.insert(session.id);
        true
    }

    /// Returns whether the session was subscribed.
    fn unsubscribe(&mut self, session: &mut Session, topic: Topic, name: &[u8]) -> bool {
        session.subscriptions[topic as usize].remove(name);
        let subscribers = &mut self.subscribers[topic as usize];
        let Some(ids) = subscribers.get_mut(name).filter(|ids| ids.contains(&session.id)) else {
            return false;
        };
        ids.remove(&session.id);
        session.used_quota_bytes -= quota::cost(name);
        if ids.is_empty() {
            subscribers.remove(name);
            self.total_pattern_bytes -= pattern_bytes(topic, name);
        }
        true
    }

    /// Sends a message to the subscribers of a channel or shard channel, but not to pattern subscribers.
    /// Returns the number of subscribers.
    fn send_by_name(&self, sessions: &mut Sessions, topic: Topic, channel: &[u8], message: &[u8]) -> usize {
        let Some(ids) = self.subscribers[topic as usize].get(channel) else { return 0 };
        ids.iter().for_each(|&id| send_message(&mut sessions[id], topic, channel, message));
        ids.len()
    }

    /// Sends a message to the subscribers of each pattern that matches the channel. Returns the number of
    /// subscriptions reached.
    fn send_by_pattern(&self, sessions: &mut Sessions, channel: &[u8], message: &[u8]) -> usize {
        let mut reached = 0;
        for (pattern, ids) in &self.subscribers[Topic::Pattern as usize] {
            let matcher = Matcher::new(pattern);
            // As in Redis, an empty channel name matches only the empty pattern. It does not even match `*`,
            // although `KEYS *` lists an empty key.
            if matcher.matches(channel) && (!channel.is_empty() || pattern.is_empty()) {
                ids.iter()
                    .for_each(|&id| send_push(&mut sessions[id], &[b"pmessage", pattern, channel, message]));
                reached += ids.len();
            } else if matcher.finish().is_err() {
                // The matcher gave up, because the pattern took too many steps. The publisher may be
                // releasing a lock, so its command must not fail. The pattern's subscribers are disconnected
                // instead.
                warn_limited!("closing the subscribers of a pattern that is too costly to match");
                ids.iter().for_each(|&id| sessions[id].abort());
            }
        }
        reached
    }
}

/// Subscribing and publishing are methods of the engine, because they affect more than [`PubSub`]. A
/// subscriber of a lock's channel gets a place in the lock's queue (`note_subscribed`), and a sandbox's
/// [hooks](super::hooks) get a [`Signal`].
impl Engine {
    pub(super) fn subscribe(&mut self, id: SessionId, topic: Topic, name: &[u8]) {
        if self.pubsub.subscribe(&mut self.sessions[id], topic, name) {
            self.note_subscribed((id, topic), name);
        }
    }

    pub(super) fn unsubscribe(&mut self, id: SessionId, topic: Topic, name: &[u8]) {
        if self.pubsub.unsubscribe(&mut self.sessions[id], topic, name) {
            self.note_unsubscribed((id, topic), name);
            self.signal(Signal::Unsubscribed { channel: name, session: id });
        }
    }

    pub(super) fn unsubscribe_everywhere(&mut self, id: SessionId) {
        for topic in [Topic::Channel, Topic::Pattern, Topic::Shard] {
            for name in std::mem::take(&mut self.sessions[id].subscriptions[topic as usize]) {
                self.unsubscribe(id, topic, &name);
            }
        }
    }

    pub fn has_subscribers(&self) -> bool {
        !self.pubsub.is_empty()
    }

    /// Sends a message to the subscribers of both the ordinary channel and the shard channel named `channel`,
    /// but not to pattern subscribers. Unlike with [`publish`](Self::publish), an injected fault cannot drop
    /// the message.
    pub fn deliver(&mut self, channel: &[u8], message: &[u8]) {
        for topic in [Topic::Channel, Topic::Shard] {
            if self.pubsub.send_by_name(&mut self.sessions, topic, channel, message) > 0 {
                self.signal(Signal::Published { channel });
            }
        }
    }

    /// Publishes on a channel or a shard channel, and returns how many subscriptions the message reaches. A
    /// message that announces a lock's release may be withheld, so that the lock's waiters can be woken one
    /// at a time. The subscribers of a withheld message still count as reached.
    pub(super) fn publish(&mut self, topic: Topic, channel: &[u8], message: &[u8]) -> usize {
        let is_withheld = self.try_withhold(topic, channel, message);
        if self.hooks.are_installed() {
            let subscribers = self.pubsub.count(topic, channel);
            // The interceptor is the hook through which a sandbox injects faults.
            if self.interceptor_drops(Message::Published { channel, subscribers }) {
                return 0;
            } else if subscribers > 0 {
                self.signal(Signal::Published { channel });
            }
        }
        let mut reached = match is_withheld {
            true => self.pubsub.count(topic, channel),
            false => self.pubsub.send_by_name(&mut self.sessions, topic, channel, message),
        };
        if topic == Topic::Channel {
            reached += self.pubsub.send_by_pattern(&mut self.sessions, channel, message);
        }
        reached
    }
}

/// Sends a message to one subscriber of a channel or a shard channel.
pub(super) fn send_message(session: &mut Session, topic: Topic, channel: &[u8], message: &[u8]) {
    let kind = if topic == Topic::Shard { &b"smessage"[..] } else { b"message" };
    send_push(session, &[kind, channel, message]);
}

/// Sends a push message that consists of `parts`.
fn send_push(session: &mut Session, parts: &[&[u8]]) {
    session.send(|out| {
        out.push(parts.len())?;
        parts.iter().try_for_each(|part| out.bulk(part))
    });
}
