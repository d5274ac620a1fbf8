//! Who is subscribed to what, and delivery.

use hashbrown::HashMap;
use hashlink::LinkedHashSet;

use super::session::Sessions;
use super::store::Blob;
use super::supervisor::{Message, Signal};
use super::{Engine, SessionId, glob};

/// What can be subscribed to.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Topic {
    Channel,
    Pattern,
    Shard,
}

#[derive(Default)]
pub(super) struct PubSub {
    /// By [`Topic`].
    subscribers: [HashMap<Blob, LinkedHashSet<SessionId>>; 3],
}

impl PubSub {
    #[inline]
    pub fn is_idle(&self) -> bool {
        self.subscribers.iter().all(HashMap::is_empty)
    }

    pub fn names(&self, topic: Topic) -> impl ExactSizeIterator<Item = &Blob> {
        self.subscribers[topic as usize].keys()
    }

    pub fn count(&self, topic: Topic, name: &[u8]) -> usize {
        self.subscribers[topic as usize].get(name).map_or(0, LinkedHashSet::len)
    }
}

impl Engine {
    pub(super) fn subscribe(&mut self, topic: Topic, name: &[u8]) {
        if !self.session().subscriptions[topic as usize].contains(name) {
            self.session().subscriptions[topic as usize].insert(name.into());
            self.pubsub.subscribers[topic as usize]
                .entry(name.into())
                .or_default()
                .insert(self.current.session);
        }
    }

    pub(super) fn unsubscribe(&mut self, id: SessionId, topic: Topic, name: &[u8]) {
        self.sessions[id].subscriptions[topic as usize].remove(name);
        let subscribers = &mut self.pubsub.subscribers[topic as usize];
        if subscribers.get_mut(name).is_some_and(|ids| ids.remove(&id) && ids.is_empty()) {
            subscribers.remove(name);
        }
        self.signal(Signal::Unsubscribed { channel: name, session: id });
    }

    pub(super) fn unsubscribe_everywhere(&mut self, id: SessionId) {
        for topic in [Topic::Channel, Topic::Pattern, Topic::Shard] {
            for name in std::mem::take(&mut self.sessions[id].subscriptions[topic as usize]) {
                self.unsubscribe(id, topic, &name);
            }
        }
    }

    /// Publishes on a channel or a shard channel, and returns how many subscriptions it reached.
    pub(super) fn publish(&mut self, topic: Topic, channel: &[u8], message: &[u8]) -> usize {
        if self.supervisor.is_some()
            && self.loses(Message::Published { channel, subscribers: self.pubsub.count(topic, channel) })
        {
            return 0;
        }
        let kind = if topic == Topic::Shard { &b"smessage"[..] } else { b"message" };
        let direct = self.pubsub.subscribers[topic as usize].get(channel);
        let mut reached = direct.map_or(0, |ids| deliver(&mut self.sessions, ids, &[kind, channel, message]));
        if topic == Topic::Channel {
            for (pattern, ids) in &self.pubsub.subscribers[Topic::Pattern as usize] {
                if glob::matches(pattern, channel) {
                    reached += deliver(&mut self.sessions, ids, &[b"pmessage", pattern, channel, message]);
                }
            }
        }
        reached
    }
}

fn deliver(sessions: &mut Sessions, ids: &LinkedHashSet<SessionId>, parts: &[&[u8]]) -> usize {
    for &id in ids {
        sessions[id].send(|out| {
            out.push(parts.len())?;
            parts.iter().try_for_each(|part| out.bulk(part))
        });
    }
    ids.len()
}
