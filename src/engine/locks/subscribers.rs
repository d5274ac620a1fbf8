//! The subscribers of one lock's channel, in the order in which they are to be woken.
//!
//! A subscriber may be waiting for the lock, but it may also be a client that only listens, a stopped
//! process or a waiter in another database. The server cannot tell these apart, and does not know which
//! client a subscription belongs to. So it judges a subscriber by what follows its wake-up. If the lock
//! stays free, the subscriber has *missed* that wake-up, and is *suspended* from the queue for a while.
//!
//! A [vacancy](super::vacancy) is the period for which a released lock is left free for the woken
//! subscribers.

use std::collections::BTreeMap;

use hashlink::LinkedHashMap;

use super::Arrival;
use crate::engine::SessionId;
use crate::engine::pubsub::Topic;

/// The minimum length of the suspension after a subscriber's first, second, third and any later miss.
const SUSPENSIONS_MS: [u64; 4] = [8, 32, 128, 512];

/// All the threads of a client share one subscription. The client may therefore take the lock once for each
/// waiting thread, up to this many times, before its subscription goes to the back of the queue.
const MAX_WINS: usize = 32;

/// A subscriber goes to the back of the queue after this many wake-ups at which the server could not tell who
/// took the lock.
pub(super) const MAX_UNKNOWN_OUTCOMES: u8 = 8;

/// A subscriber also goes to the back after losing the lock this many times to [newcomers](Winner::Newcomer),
/// so that the subscribers behind it are not held up for ever. On a busy lock newcomers can win half of the
/// time, so a lower limit would send many waiters to the back.
pub(super) const MAX_LOSSES: u8 = 32;

/// A *response time* runs from when the lock comes free until a woken subscriber takes it. It is capped at
/// this value, since a longer time may include the wait for earlier subscribers that never responded.
const MAX_RESPONSE_MS: u64 = 16;

/// A session, and whether it subscribes to the channel or to the shard channel of the same name.
pub(super) type Subscription = (SessionId, Topic);

/// Who has taken a lock that a subscriber was woken for.
#[derive(Clone, Copy)]
pub(super) enum Winner {
    /// The woken subscriber's client. `threads` is how many of its threads were waiting, including the
    /// winner.
    Woken { threads: usize },
    /// A thread that has not waited, and took the lock at its first try.
    Newcomer,
    /// The server cannot tell.
    Unknown,
}

struct Subscriber {
    /// The subscriber's place in the queue. A subscriber that joined earlier has a lower number.
    arrival: Arrival,
    /// The value of [`Subscribers::releases`] when the subscriber subscribed or was last sent a message.
    releases_heard: u64,
    /// How many wake-ups the subscriber has missed. This count, `unknown_outcomes` and `losses` are reset
    /// whenever the subscriber's client takes the lock, or the subscriber goes to the back of the queue.
    misses: u8,
    /// How often the subscriber's client has taken the lock since the subscriber joined the back of the
    /// queue.
    wins: usize,
    /// The highest number of threads that the client had waiting at any of those wins.
    max_threads: usize,
    /// How often the subscriber has been woken and the server could not tell who took the lock.
    unknown_outcomes: u8,
    /// How often the subscriber has been woken and a newcomer took the lock.
    losses: u8,
    /// The real time at which the suspension ends, if the subscriber is suspended.
    suspended_until_ms: Option<u64>,
    /// The index of the last vacancy that the subscriber was woken for. That vacancy may have ended since.
    woken_for: Option<usize>,
}

#[derive(Default)]
pub(super) struct Subscribers {
    all: LinkedHashMap<Subscription, Subscriber>,
    /// The subscribers that are not suspended.
    queue: BTreeMap<Arrival, Subscription>,
    /// The suspended subscribers, by the end of their suspension.
    suspended: BTreeMap<(u64, Arrival), Subscription>,
    /// The number of releases so far that the subscribers must be told about.
    pub releases: u64,
    /// A moving average of the subscribers' response times.
    average_response_us: u64,
}

impl Subscribers {
    pub fn is_empty(&self) -> bool {
        self.all.is_empty()
    }

    pub fn add(&mut self, subscription: Subscription, arrival: Arrival) {
        let subscriber = Subscriber {
            arrival,
            releases_heard: self.releases,
            misses: 0,
            wins: 0,
            max_threads: 0,
            unknown_outcomes: 0,
            losses: 0,
            suspended_until_ms: None,
            woken_for: None,
        };
        self.all.insert(subscription, subscriber);
        self.queue.insert(arrival, subscription);
    }

    /// Removes a subscriber, and returns the index of the last vacancy that it was woken for.
    pub fn remove(&mut self, subscription: Subscription) -> Option<usize> {
        let subscriber = self.all.remove(&subscription)?;
        match subscriber.suspended_until_ms {
            Some(until_ms) => self.suspended.remove(&(until_ms, subscriber.arrival)),
            None => self.queue.remove(&subscriber.arrival),
        };
        subscriber.woken_for
    }

    pub fn first_arrival(&self) -> Option<Arrival> {
        self.queue.keys().next().copied()
    }

    /// Puts each subscriber whose suspension is over back in its old place in the queue.
    pub fn end_suspensions(&mut self, now_ms: u64) {
        while let Some(entry) = self.suspended.first_entry().filter(|entry| entry.key().0 <= now_ms) {
            let ((_, arrival), subscription) = entry.remove_entry();
            self.all[&subscription].suspended_until_ms = None;
            self.queue.insert(arrival, subscription);
        }
    }

    /// Picks the first `count` queued subscribers that arrived before `before`, for the caller to send a
    /// message to.
    pub fn pick_first(&mut self, count: usize, before: Arrival, vacancy: usize) -> Vec<Subscription> {
        let picked: Vec<_> = self.queue.range(..before).take(count).map(|(_, &it)| it).collect();
        for subscription in &picked {
            let subscriber = &mut self.all[subscription];
            (subscriber.releases_heard, subscriber.woken_for) = (self.releases, Some(vacancy));
        }
        picked
    }

    /// Picks all subscribers that have yet to hear of the release with this number, for the caller to send a
    /// message to.
    pub fn pick_unaware_of(&mut self, release: u64) -> Vec<Subscription> {
        let unaware = self.all.iter_mut().filter(|(_, subscriber)| subscriber.releases_heard < release);
        let pick = |(&subscription, subscriber): (&Subscription, &mut Subscriber)| {
            subscriber.releases_heard = self.releases;
            subscription
        };
        unaware.map(pick).collect()
    }

    /// The time to allow a live subscriber for taking the lock: three times the average response time.
    pub fn slow_response_ms(&self) -> u64 {
        3 * self.average_response_us / 1000
    }

    pub fn note_response(&mut self, response_ms: u64) {
        let response_us = 1000 * response_ms.min(MAX_RESPONSE_MS);
        // The newest response has a weight of one eighth.
        self.average_response_us = (7 * self.average_response_us + response_us) / 8;
    }

    pub fn misses(&self, subscription: Subscription) -> u8 {
        self.all.get(&subscription).map_or(0, |subscriber| subscriber.misses)
    }

    /// Suspends a subscriber, because it was woken and the lock has stayed free.
    pub fn note_miss(&mut self, subscription: Subscription, now_ms: u64) {
        let Some(subscriber) = self.all.get_mut(&subscription) else { return };
        if self.queue.remove(&subscriber.arrival).is_some() {
            let span_ms = SUSPENSIONS_MS[usize::from(subscriber.misses).min(SUSPENSIONS_MS.len() - 1)];
            // A subscriber that only listens delays a hand-over each time that it rejoins the queue. Rounding
            // the end up makes such subscribers rejoin together, so that they all delay the same hand-over.
            let until_ms = (now_ms + span_ms + 1).next_multiple_of(span_ms);
            subscriber.misses = subscriber.misses.saturating_add(1);
            subscriber.suspended_until_ms = Some(until_ms);
            self.suspended.insert((until_ms, subscriber.arrival), subscription);
        }
    }

    /// Records who took the lock after this subscriber was woken. If the subscriber has now reached its limit
    /// of wins, losses or unknown outcomes, it moves to `back`, the place at the back of the queue.
    pub fn note_taken(&mut self, subscription: Subscription, winner: Winner, back: Arrival) {
        let Some(subscriber) = self.all.get_mut(&subscription) else { return };
        let has_reached_limit = match winner {
            Winner::Woken { threads } => {
                (subscriber.misses, subscriber.unknown_outcomes, subscriber.losses) = (0, 0, 0);
                subscriber.wins += 1;
                subscriber.max_threads = subscriber.max_threads.max(threads);
                subscriber.wins >= subscriber.max_threads.min(MAX_WINS)
            }
            Winner::Unknown => {
                subscriber.unknown_outcomes += 1;
                subscriber.unknown_outcomes == MAX_UNKNOWN_OUTCOMES
            }
            Winner::Newcomer => {
                subscriber.losses += 1;
                subscriber.losses == MAX_LOSSES
            }
        };
        if has_reached_limit {
            let releases_heard = subscriber.releases_heard;
            self.remove(subscription);
            self.add(subscription, back);
            self.all[&subscription].releases_heard = releases_heard;
        }
    }
}
