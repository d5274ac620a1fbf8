//! The channels on which Redisson's waiters hear that a lock has been released.
//!
//! Redis sends each release to every subscriber. They all try for the lock, and all but one fail. leasehold
//! withholds the message if the lock is *plain exclusive*, which means a hash whose one field is its owner.
//! The subscribers are instead woken in order, while the lock is left free for them (a
//! [vacancy](super::vacancy)).
//!
//! The server may guess wrongly which subscribers are waiting. So a periodic *catch-up* sends one message to
//! each subscriber that has not been told of a release.
//!
//! All times here are *real time*, which keeps running when a test freezes or moves the server's clock.

use hashlink::{LinkedHashMap, LinkedHashSet};

use super::subscribers::{Subscribers, Subscription};
use crate::engine::Engine;
use crate::engine::pubsub::{self, Topic};
use crate::engine::store::{Blob, DATABASES, Store, Value};
use crate::engine::timers::RealTimer;
use crate::layout;

/// The real time between catch-ups. A catch-up reports only the releases from before the previous catch-up,
/// so every subscriber hears of a release within twice this time. In a queue that moves quickly, each
/// subscriber's turn comes sooner than that, so no catch-up wakes it out of order.
const CATCH_UP_MS: u64 = 400;

/// How long the subscribers that a catch-up has woken are assumed to be trying for the lock. If the lock is
/// taken in that time, the server cannot tell whether the subscriber whose turn it was has taken it.
const CATCH_UP_RESPONSE_MS: u64 = 100;

/// Roughly the memory used by a subscriber's place in the queue, if it is its channel's only subscriber.
const SUBSCRIBER_BYTES: usize = 1024;

/// The state of one release channel. The locks `name` and `{name}` share a channel, as do the locks with
/// those names in every database.
#[derive(Default)]
pub(super) struct Channel {
    pub subscribers: Subscribers,
    /// A bit for each of the channel's locks, set if it was held as a plain exclusive lock when last checked.
    held_bits: u32,
    /// Whether the running request has published a release to all subscribers.
    pub was_broadcast: bool,
    /// The value of [`Subscribers::releases`] at the last catch-up. The next catch-up reports the releases up
    /// to this number.
    releases_at_last_catch_up: u64,
    /// Every subscriber has heard of this many releases.
    releases_heard_by_all: u64,
    /// Until this real time, subscribers that a catch-up has woken may be trying for the lock.
    pub catch_up_responses_until_ms: u64,
}

// `Channel::held_bits` must have room for two locks in each database.
const _: () = assert!(2 * DATABASES <= u32::BITS as usize);

/// The lock's bit in [`Channel::held_bits`]. Each database has two, for `name` and for `{name}`.
fn lock_bit(db: usize, key: &[u8]) -> u32 {
    1 << (2 * db + usize::from(without_braces(key).len() < key.len()))
}

/// Returns `job` for the key `{job}`. A key that is not a single hash tag is returned unchanged.
#[inline]
fn without_braces(key: &[u8]) -> &[u8] {
    let [bare_name, _] = layout::names_of_tag(key);
    bare_name
}

/// The two locks whose releases are published on `channel`: first `name`, and then `{name}`. Returns `None`
/// unless `channel` belongs to an exclusive lock. Read-write locks and a fair lock's waiters have other
/// channels.
fn locks_of(channel: &[u8]) -> Option<[&[u8]; 2]> {
    let locks = layout::parse_channel(channel)?.locks;
    (*layout::lock_channel(locks[0]) == *channel).then_some(locks)
}

/// Whether the key is a hash whose one field is its owner. That rules out a read-write lock, which has a
/// `mode` field, and Redisson's `FasterMultiLock`, which has three fields for each item that it locks.
fn is_plain_exclusive(store: &Store, db: usize, key: &[u8]) -> bool {
    let value = store.database(db).entries.get(key).map(|entry| &entry.value);
    matches!(value, Some(Value::Hash(hash)) if hash.only_field().is_some_and(|it| it != layout::MODE_FIELD))
}

impl Channel {
    /// Records whether one of the channel's locks is held now. Returns whether it was held before.
    pub fn update_held(&mut self, store: &Store, db: usize, key: &[u8]) -> bool {
        let (bit, before) = (lock_bit(db, key), self.held_bits);
        self.held_bits = if is_plain_exclusive(store, db, key) { before | bit } else { before & !bit };
        before & bit != 0
    }
}

/// The channels that have subscribers.
#[derive(Default)]
pub(super) struct Channels {
    /// Keyed by the lock's name without braces, so that a key's channel can be found without building the
    /// channel's name.
    by_lock: LinkedHashMap<Blob, Channel>,
    /// The keys in `by_lock` of the channels with releases that some subscriber may not have heard of. The
    /// catch-up's timer is set whenever this set is not empty.
    awaiting_catch_up: LinkedHashSet<Blob>,
}

impl Channels {
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.by_lock.is_empty()
    }

    /// The channel of the lock at `key`, if that channel has subscribers.
    #[inline]
    pub fn of_lock(&mut self, key: &[u8]) -> Option<&mut Channel> {
        if self.is_empty() { None } else { self.by_lock.get_mut(without_braces(key)) }
    }

    /// Records again which locks of a database are held, after all its keys have been replaced.
    pub fn update_database(&mut self, store: &Store, db: usize) {
        for (lock_name, channel) in &mut self.by_lock {
            for key in locks_of(&layout::lock_channel(lock_name)).into_iter().flatten() {
                channel.update_held(store, db, key);
            }
        }
    }
}

impl Engine {
    /// From now on, every subscriber is sent each published release at once, as in Redis. Subscribers still
    /// keep their places in the queue that they share with native waiters.
    pub fn broadcast_releases(&mut self) {
        self.locks.broadcasts_releases = true;
    }

    /// Gives a new subscriber of a lock's channel its place in the lock's queue.
    pub(in crate::engine) fn note_subscribed(&mut self, subscription: Subscription, channel_name: &[u8]) {
        let (session, topic) = subscription;
        let Some(keys) = locks_of(channel_name).filter(|_| topic != Topic::Pattern) else { return };
        let arrival = self.locks.arrivals.next();
        let channel = self.locks.channels.by_lock.entry(keys[0].into()).or_insert_with(Channel::default);
        // A channel with no subscribers has just been created, so its `held_bits` are not filled in yet.
        if channel.subscribers.is_empty() {
            for (db, key) in (0..DATABASES).flat_map(|db| keys.map(|key| (db, key))) {
                channel.update_held(&self.store, db, key);
            }
        }
        channel.subscribers.add(subscription, arrival);
        self.sessions[session].used_quota_bytes += SUBSCRIBER_BYTES;
    }

    pub(in crate::engine) fn note_unsubscribed(&mut self, subscription: Subscription, channel_name: &[u8]) {
        let (session, topic) = subscription;
        let Some(keys @ [key, _]) = locks_of(channel_name).filter(|_| topic != Topic::Pattern) else {
            return;
        };
        self.sessions[session].used_quota_bytes -= SUBSCRIBER_BYTES;
        let Some(channel) = self.locks.channels.of_lock(key) else { return };
        let woken_for_vacancy = channel.subscribers.remove(subscription);
        if channel.subscribers.is_empty() {
            self.locks.channels.by_lock.remove(key);
        }
        // If the lock is being left free for this subscriber, there is no longer a reason to wait for it.
        if let Some(vacancy) = woken_for_vacancy {
            self.locks.stop_awaiting(vacancy, subscription, keys);
        }
    }

    /// Whether to withhold a published message from its channel's subscribers. That is done if the message
    /// announces that the running request has freed a plain exclusive lock. Pattern subscribers always get
    /// the message. (`WAKE_ONE` is the message that Redisson publishes when it releases a lock.)
    #[inline]
    pub(in crate::engine) fn try_withhold(
        &mut self,
        topic: Topic,
        channel_name: &[u8],
        message: &[u8],
    ) -> bool {
        !self.locks.channels.is_empty()
            && message == layout::WAKE_ONE
            && self.pubsub.count(topic, channel_name) > 0
            && self.try_withhold_release(channel_name)
    }

    fn try_withhold_release(&mut self, channel_name: &[u8]) -> bool {
        let Some(keys) = locks_of(channel_name) else { return false };
        let Some(channel) = self.locks.channels.of_lock(keys[0]) else { return false };
        let (db, entries) = (self.current.db, &self.store.database(self.current.db).entries);
        let was_just_freed =
            |key: &&[u8]| channel.held_bits & lock_bit(db, key) != 0 && entries.get(key).is_none();
        if !keys.iter().any(was_just_freed) {
            return false;
        } else if self.locks.broadcasts_releases {
            channel.was_broadcast = true;
            return false;
        }
        // The withheld release must be counted, so that a catch-up reports it. The start of a vacancy counts
        // a release too, but there will be no vacancy if this request takes the lock again.
        self.count_release(keys[0]);
        true
    }

    /// Adds one to the channel's count of releases. A subscriber that is not told of this release sooner will
    /// be told by a catch-up.
    pub(super) fn count_release(&mut self, key: &[u8]) {
        let Some(channel) = self.locks.channels.of_lock(key) else { return };
        channel.subscribers.releases += 1;
        // If an earlier release is still unheard, a catch-up is already scheduled.
        let is_first_unheard = channel.subscribers.releases == channel.releases_heard_by_all + 1;
        if is_first_unheard {
            self.schedule_catch_up(without_braces(key).into());
        }
    }

    fn schedule_catch_up(&mut self, key: Blob) {
        if self.locks.channels.awaiting_catch_up.is_empty() {
            self.real_timers.insert(self.now.real_ms() + CATCH_UP_MS, RealTimer::CatchUp);
        }
        self.locks.channels.awaiting_catch_up.insert(key);
    }

    /// Sends a message to each subscriber that has not heard of a release from before the previous catch-up.
    pub(in crate::engine) fn catch_up_subscribers(&mut self) {
        for key in std::mem::take(&mut self.locks.channels.awaiting_catch_up) {
            let Some(channel) = self.locks.channels.of_lock(&key) else { continue };
            let overdue = channel.subscribers.pick_unaware_of(channel.releases_at_last_catch_up);
            if !overdue.is_empty() {
                channel.catch_up_responses_until_ms = self.now.real_ms() + CATCH_UP_RESPONSE_MS;
            }
            channel.releases_heard_by_all =
                std::mem::replace(&mut channel.releases_at_last_catch_up, channel.subscribers.releases);
            let has_unheard_releases = channel.releases_heard_by_all < channel.releases_at_last_catch_up;
            self.wake(&key, &overdue);
            if has_unheard_releases {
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

    /// Tells these subscribers of a release, unless the server broadcasts releases and so has told them
    /// already.
    pub(super) fn wake(&mut self, key: &[u8], subscriptions: &[Subscription]) {
        if !self.locks.broadcasts_releases {
            let channel = layout::lock_channel(key);
            for &(id, topic) in subscriptions {
                pubsub::send_message(&mut self.sessions[id], topic, &channel, layout::WAKE_ONE);
            }
        }
    }

    /// Publishes a release, as Redisson's unlock does. The shard channel gets the message too, because
    /// Redisson subscribes to that channel when it believes that the server is a cluster.
    #[inline]
    pub(super) fn publish_release(&mut self, key: &[u8]) {
        if !self.pubsub.is_empty() {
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
