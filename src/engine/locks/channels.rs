//! The channels on which Redisson's waiters hear that a lock has been released.
//!
//! Redis sends each release to every subscriber. They all try for the lock, and all but one fail. Here, the
//! message about a plain exclusive lock is held back, and a [vacancy](super::vacancy) wakes the subscribers
//! in order. A *catch-up* then sends one message to each of those that were left out, so that nobody depends
//! on the server's guess about who is waiting.

use hashlink::{LinkedHashMap, LinkedHashSet};

use super::subscribers::{Subscribers, Subscription};
use crate::engine::Engine;
use crate::engine::pubsub::{self, Topic};
use crate::engine::store::{Blob, DATABASES, Store, Value};
use crate::engine::timers::RealTimer;
use crate::layout;

/// The real time between catch-ups. Each covers the releases before the previous one, so a subscriber hears
/// within twice this time, and one in a queue that moves quickly is never woken out of order.
const CATCH_UP_MS: u64 = 400;

/// About what a place in a lock's queue adds to a subscription's memory, if its channel has no other.
const SUBSCRIBER_BYTES: usize = 1024;

/// A channel serves the locks `name` and `{name}`, in every database.
#[derive(Default)]
pub(super) struct Channel {
    pub subscribers: Subscribers,
    /// For each of its locks, at [`lock_bit`], whether the last review found a plain exclusive lock.
    held: u32,
    /// The running request has published a release to all subscribers.
    pub was_broadcast: bool,
    /// The count of releases at the last catch-up.
    releases_due: u64,
    /// Every subscriber has heard of this many releases.
    releases_heard: u64,
}

const _: () = assert!(2 * DATABASES <= u32::BITS as usize);

fn lock_bit(db: usize, key: &[u8]) -> u32 {
    1 << (2 * db + usize::from(without_braces(key).len() < key.len()))
}

#[inline]
fn without_braces(key: &[u8]) -> &[u8] {
    layout::names_of_tag(key)[0]
}

/// The locks whose releases are published on `channel`. A read-write lock's channel, and that of a fair
/// lock's waiter, have none.
fn locks_of(channel: &[u8]) -> Option<[&[u8]; 2]> {
    let locks = layout::parse_channel(channel)?.locks;
    (*layout::lock_channel(locks[0]) == *channel).then_some(locks)
}

/// A read-write lock has a `mode` field, and a `FasterMultiLock` has three fields for each value.
fn is_plain_exclusive(store: &Store, db: usize, key: &[u8]) -> bool {
    let value = store.database(db).entries.get(key).map(|entry| &entry.value);
    matches!(value, Some(Value::Hash(hash)) if hash.only_field().is_some_and(|it| it != layout::MODE_FIELD))
}

impl Channel {
    /// Records whether one of the channel's locks is held now. Returns whether it was held before.
    pub fn update_held(&mut self, store: &Store, db: usize, key: &[u8]) -> bool {
        let (bit, before) = (lock_bit(db, key), self.held);
        self.held = if is_plain_exclusive(store, db, key) { before | bit } else { before & !bit };
        before & bit != 0
    }
}

/// The channels that have subscribers.
#[derive(Default)]
pub(super) struct Channels {
    /// By the lock's name without braces, so that a change to a key finds its channel without building a
    /// name.
    by_lock: LinkedHashMap<Blob, Channel>,
    /// The channels with releases that some subscriber may not have heard of. The next catch-up is scheduled
    /// unless this is empty.
    to_catch_up: LinkedHashSet<Blob>,
}

impl Channels {
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.by_lock.is_empty()
    }

    #[inline]
    pub fn of_lock(&mut self, key: &[u8]) -> Option<&mut Channel> {
        if self.is_empty() { None } else { self.by_lock.get_mut(without_braces(key)) }
    }

    /// Looks at the locks of a database again, after all its keys have been replaced.
    pub fn update_database(&mut self, store: &Store, db: usize) {
        for (name, channel) in &mut self.by_lock {
            for key in locks_of(&layout::lock_channel(name)).into_iter().flatten() {
                channel.update_held(store, db, key);
            }
        }
    }
}

impl Engine {
    /// From now on, subscribers hear what they would from Redis: each published release, at once. They keep
    /// their places among native waiters.
    pub fn broadcast_releases(&mut self) {
        self.locks.broadcasts_releases = true;
    }

    /// Gives a new subscriber of a lock's channel its place in the lock's queue.
    pub(in crate::engine) fn note_subscribed(&mut self, subscription: Subscription, name: &[u8]) {
        let Some(keys) = locks_of(name).filter(|_| subscription.1 != Topic::Pattern) else { return };
        let arrival = self.locks.arrivals.next();
        let channel = self.locks.channels.by_lock.entry(keys[0].into()).or_insert_with(Channel::default);
        if channel.subscribers.is_empty() {
            for (db, key) in (0..DATABASES).flat_map(|db| keys.map(|key| (db, key))) {
                channel.update_held(&self.store, db, key);
            }
        }
        channel.subscribers.add(subscription, arrival);
        self.sessions[subscription.0].quota_bytes += SUBSCRIBER_BYTES;
    }

    pub(in crate::engine) fn note_unsubscribed(&mut self, subscription: Subscription, name: &[u8]) {
        let Some(keys @ [key, _]) = locks_of(name).filter(|_| subscription.1 != Topic::Pattern) else {
            return;
        };
        self.sessions[subscription.0].quota_bytes -= SUBSCRIBER_BYTES;
        let Some(channel) = self.locks.channels.of_lock(key) else { return };
        let vacancy = channel.subscribers.remove(subscription);
        if channel.subscribers.is_empty() {
            self.locks.channels.by_lock.remove(key);
        }
        if let Some(vacancy) = vacancy {
            self.locks.stop_awaiting(vacancy, subscription, keys);
        }
    }

    /// Whether a message that is being published is held back from those who subscribe to its channel by
    /// name. It is if it announces that the running request has freed a plain exclusive lock.
    #[inline]
    pub(in crate::engine) fn holds_back(&mut self, topic: Topic, name: &[u8], message: &[u8]) -> bool {
        !self.locks.channels.is_empty()
            && message == layout::WAKE_ONE
            && self.pubsub.count(topic, name) > 0
            && self.holds_back_release(name)
    }

    fn holds_back_release(&mut self, name: &[u8]) -> bool {
        let Some(keys) = locks_of(name) else { return false };
        let Some(channel) = self.locks.channels.of_lock(keys[0]) else { return false };
        let (db, entries) = (self.current.db, &self.store.database(self.current.db).entries);
        if !keys.iter().any(|key| channel.held & lock_bit(db, key) != 0 && entries.get(key).is_none()) {
            return false;
        } else if self.locks.broadcasts_releases {
            channel.was_broadcast = true;
            return false;
        }
        // The request may yet take the lock again, and there would then be no vacancy to count the release.
        self.count_release(keys[0]);
        true
    }

    /// Counts a release that every subscriber of the lock's channel is to hear of, by a catch-up at the
    /// latest.
    pub(super) fn count_release(&mut self, key: &[u8]) {
        let Some(channel) = self.locks.channels.of_lock(key) else { return };
        channel.subscribers.releases += 1;
        if channel.subscribers.releases == channel.releases_heard + 1 {
            self.schedule_catch_up(without_braces(key).into());
        }
    }

    fn schedule_catch_up(&mut self, key: Blob) {
        if self.locks.channels.to_catch_up.is_empty() {
            self.real_timers.insert(self.now.real_ms() + CATCH_UP_MS, RealTimer::CatchUp);
        }
        self.locks.channels.to_catch_up.insert(key);
    }

    /// Sends a message to each subscriber that has not heard of a release from before the previous catch-up.
    pub(in crate::engine) fn catch_up_subscribers(&mut self) {
        for key in std::mem::take(&mut self.locks.channels.to_catch_up) {
            let Some(channel) = self.locks.channels.of_lock(&key) else { continue };
            let overdue = channel.subscribers.pick_unaware_of(channel.releases_due);
            channel.releases_heard =
                std::mem::replace(&mut channel.releases_due, channel.subscribers.releases);
            let has_more = channel.releases_heard < channel.releases_due;
            self.wake(&key, &overdue);
            if has_more {
                self.schedule_catch_up(key);
            }
        }
    }

    /// Sends a message to each of the lock's subscribers that has not heard of its last release.
    pub(super) fn wake_all_unaware(&mut self, key: &[u8]) {
        if let Some(Channel { subscribers, .. }) = self.locks.channels.of_lock(key) {
            let unaware = subscribers.pick_unaware_of(subscribers.releases);
            self.wake(key, &unaware);
        }
    }

    /// Sends these subscribers the message of a release. A server that broadcasts has sent it already.
    pub(super) fn wake(&mut self, key: &[u8], subscriptions: &[Subscription]) {
        if !self.locks.broadcasts_releases {
            let channel = layout::lock_channel(key);
            for &(id, topic) in subscriptions {
                pubsub::send_message(&mut self.sessions[id], topic, &channel, layout::WAKE_ONE);
            }
        }
    }

    /// Publishes a release, as Redisson's unlock does. Redisson subscribes to the shard channel where it
    /// believes that it is on a cluster.
    #[inline]
    pub(super) fn publish_release(&mut self, key: &[u8]) {
        if !self.pubsub.is_idle() {
            let channel = layout::lock_channel(key);
            self.publish(Topic::Channel, &channel, layout::WAKE_ONE);
            self.publish(Topic::Shard, &channel, layout::WAKE_ONE);
        }
    }

    /// How many clients subscribe to the lock's channel.
    pub(in crate::engine) fn subscriber_count(&self, key: &[u8]) -> usize {
        self.pubsub.count_by_name(&layout::lock_channel(key))
    }
}
