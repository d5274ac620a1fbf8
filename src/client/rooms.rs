//! Where a client's tasks wait for a lock when the server keeps no queue for them.
//!
//! The tasks that want one lock line up in a room, and only the first asks the server. It sleeps until
//! a release is published, the holder's lease ends or a second has passed, so a lost message costs a
//! second at most. With no subscription to rely on, it polls with a growing, jittered pause.

use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use dashmap::DashMap;
use tokio::sync::{Mutex, OwnedMutexGuard, watch};

use super::claim::Claim;
use super::env::{Backoff, Env};
use super::spec::Spec;
use super::transport::Subscription;
use crate::clock::Moment;
use crate::layout::Name;

const LOOK_AGAIN: Duration = Duration::from_secs(1);
const SHORTEST_POLL: Duration = Duration::from_millis(1);
const LONGEST_POLL: Duration = Duration::from_millis(128);

#[derive(Default)]
pub(super) struct Rooms {
    /// By channel, or for a kind without one by the lock's name.
    rooms: DashMap<Name, Room>,
    seats: AtomicUsize,
}

#[derive(Default)]
struct Room {
    seats: usize,
    bell: watch::Sender<()>,
    /// The right to ask the server, and the subscription that passes down the line with it. Readers
    /// line up apart from writers, since a lock that refuses a writer may admit them.
    lines: [Arc<Mutex<Option<Subscription>>>; 2],
}

impl Rooms {
    pub fn ring(&self, channel: &[u8]) {
        if let Some(room) = self.rooms.get(channel) {
            room.bell.send_replace(());
        }
    }

    pub fn ring_all(&self) {
        self.rooms.iter().for_each(|room| room.bell.send_replace(()));
    }

    /// Whether other tasks already wait for what `claim` is after.
    pub fn has_line_for(&self, claim: &Claim) -> bool {
        self.seats.load(Relaxed) > 0 && self.rooms.contains_key(&room_of(claim))
    }
}

fn room_of(claim: &Claim) -> Name {
    let spec = &claim.spec;
    let mut room = spec.channel().unwrap_or_else(|| spec.key().into());
    if spec.kind.queued {
        room.push(b':');
        room.extend_from_slice(&claim.owner);
    }
    room
}

/// One task's place in a room.
pub(super) struct Seat<'a> {
    spec: &'a Spec,
    room: Name,
    bell: watch::Receiver<()>,
    line: Arc<Mutex<Option<Subscription>>>,
    turn: Option<OwnedMutexGuard<Option<Subscription>>>,
    subscribe_at: Moment,
    backoff: Backoff,
}

impl<'a> Seat<'a> {
    /// Lines up, and returns when it is time to ask: at the head of the line, or at `until`.
    pub async fn take(spec: &'a Spec, claim: &Claim, until: Moment) -> Box<Seat<'a>> {
        let mut seat = Box::new(Seat::new(spec, room_of(claim)));
        seat.turn = seat.env().before(until, seat.line.clone().lock_owned()).await;
        seat.subscribe(until).await;
        seat.bell.mark_unchanged();
        seat
    }

    fn new(spec: &'a Spec, name: Name) -> Seat<'a> {
        let rooms = &spec.core.env.inbox.rooms;
        rooms.seats.fetch_add(1, Relaxed);
        let mut room = rooms.rooms.entry(name.clone()).or_default();
        room.seats += 1;
        Seat {
            spec,
            room: name,
            bell: room.bell.subscribe(),
            line: room.lines[usize::from(spec.kind.exclusive)].clone(),
            turn: None,
            subscribe_at: Moment::default(),
            backoff: Backoff::new(SHORTEST_POLL, LONGEST_POLL),
        }
    }

    fn env(&self) -> &'a Env {
        &self.spec.core.env
    }

    fn is_subscribed(&self) -> bool {
        self.turn.as_deref().and_then(Option::as_ref).is_some_and(Subscription::is_open)
    }

    /// Subscribes if that is possible and needed. Returns whether it did.
    async fn subscribe(&mut self, until: Moment) -> bool {
        let (env, subscribed) = (self.env(), self.is_subscribed());
        let (Some(backend), Some(turn)) = (self.spec.core.sole(), &mut self.turn) else { return false };
        if subscribed || self.spec.kind.channel.is_none() || env.clock.now() < self.subscribe_at {
            return false;
        }
        **turn = match env.before(until, backend.subscribe(&self.room)).await {
            Some(Ok(subscription)) => subscription,
            Some(Err(error)) => {
                tracing::debug!(lock = self.spec.name, %error, "cannot subscribe; polling instead");
                None
            }
            None => None,
        };
        self.subscribe_at = env.clock.now() + if turn.is_some() { Duration::ZERO } else { LOOK_AGAIN };
        turn.is_some()
    }

    /// Waits until it is worth asking again after a request, sent at `asked`, was refused.
    pub async fn pause(&mut self, asked: Moment, free_in: Option<Duration>, until: Moment) {
        if self.subscribe(until).await {
            // A release may have been published while nobody listened.
            return;
        }
        let env = self.env();
        let look_again =
            if self.is_subscribed() { asked + LOOK_AGAIN } else { env.clock.now() + self.backoff.next(env) };
        let free = free_in.map_or(Moment::NEVER, |span| asked + span.max(SHORTEST_POLL));
        env.before(until.min(look_again).min(free), self.bell.changed()).await;
    }
}

impl Drop for Seat<'_> {
    fn drop(&mut self) {
        let rooms = &self.env().inbox.rooms;
        rooms.seats.fetch_sub(1, Relaxed);
        rooms.rooms.remove_if_mut(&self.room, |_, room| {
            room.seats -= 1;
            room.seats == 0
        });
    }
}
