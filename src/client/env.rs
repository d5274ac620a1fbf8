//! What every part of one client shares: its time, runtime, randomness and inbox.

use std::hash::{BuildHasher, RandomState};
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use dashmap::DashMap;
use parking_lot::Mutex;
use smallvec::SmallVec;
use tokio::runtime::Handle;

use super::ClientOptions;
use super::claim::{Claim, Event};
use super::rooms::Rooms;
use crate::clock::{Clock, Moment};

/// `uuid:number`, as Redisson's are, but the number names an acquisition instead of a thread.
pub(super) type Owner = SmallVec<[u8; 64]>;

const UUID_LEN: usize = 36;

pub(super) struct Env {
    pub clock: Clock,
    /// Where background tasks run.
    pub runtime: Handle,
    pub options: ClientOptions,
    pub inbox: Inbox,
    uuid: String,
    owners: AtomicU64,
    jitter: Mutex<fastrand::Rng>,
}

impl Env {
    /// `identity` must differ between any two clients of a server. Without one it is drawn at random.
    pub fn new(
        clock: Clock,
        runtime: Handle,
        options: ClientOptions,
        identity: Option<[u64; 2]>,
    ) -> Arc<Env> {
        // The standard library keys its hashers from the operating system; `fastrand` uses the time.
        let [high, low] = identity.unwrap_or_else(|| [0, 1].map(|half| RandomState::new().hash_one(half)));
        let hex = format!("{high:016x}{low:016x}");
        // Version 8 is how the fair lock's script knows our waiters from Redisson's.
        let uuid =
            format!("{}-{}-8{}-8{}-{}", &hex[..8], &hex[8..12], &hex[13..16], &hex[17..20], &hex[20..]);
        let jitter = Mutex::new(fastrand::Rng::with_seed(high ^ low));
        Arc::new(Env { clock, runtime, options, inbox: Inbox::default(), uuid, owners: 1.into(), jitter })
    }

    /// An owner that has never been used, and its number.
    pub fn new_owner(&self, suffix: &str) -> (u64, Owner) {
        let number = self.owners.fetch_add(1, Relaxed);
        let mut owner = Owner::from_slice(self.uuid.as_bytes());
        owner.push(b':');
        owner.extend_from_slice(itoa::Buffer::new().format(number).as_bytes());
        if !suffix.is_empty() {
            owner.extend_from_slice(suffix.as_bytes());
        }
        (number, owner)
    }

    /// `None` if the clock reaches `deadline` first.
    pub async fn before<T>(&self, deadline: Moment, work: impl Future<Output = T>) -> Option<T> {
        tokio::select! {
            biased;
            outcome = work => Some(outcome),
            () = self.clock.sleep_until(deadline) => None,
        }
    }

    pub async fn within<T>(&self, limit: Duration, work: impl Future<Output = T>) -> Option<T> {
        self.before(self.clock.now() + limit, work).await
    }
}

/// Pauses that double up to a limit, each cut at random by up to half.
pub(super) struct Backoff {
    next: Duration,
    limit: Duration,
}

impl Backoff {
    pub fn new(first: Duration, limit: Duration) -> Backoff {
        Backoff { next: first, limit }
    }

    pub fn next(&mut self, env: &Env) -> Duration {
        let micros = self.next.as_micros() as u64;
        self.next = self.limit.min(self.next * 2);
        Duration::from_micros(env.jitter.lock().u64(micros / 2..=micros))
    }
}

/// Hands what servers push to whoever waits for it.
///
/// A server in this process calls in while it holds its own lock. So nothing here sends a command or
/// drops a claim, and no command is sent while one of these tables is locked.
#[derive(Default)]
pub(super) struct Inbox {
    /// The claims that a native server may send news of, by their owner's number.
    pub claims: DashMap<u64, Arc<Claim>, foldhash::fast::FixedState>,
    pub rooms: Rooms,
}

impl Inbox {
    /// Returns whether the owner is still known.
    pub fn deliver(&self, line: u64, event: &[u8], owner: &[u8], token: Option<i64>) -> bool {
        let number = owner.get(UUID_LEN + 1..).and_then(|digits| str::from_utf8(digits).ok()?.parse().ok());
        let Some(claim) = number.and_then(|number| self.claims.get(&number)) else { return false };
        match event {
            b"granted" => claim.hear(line, Event::Granted { token: token.unwrap_or(0) as u64 }),
            b"refused" => claim.hear(line, Event::Refused),
            b"lost" => claim.hear(line, Event::Lost),
            _ => {}
        }
        true
    }

    /// Has every waiter check whether the connection that it relies on is still open.
    pub fn wake_all(&self) {
        self.claims.iter().for_each(|claim| claim.changed.notify_waiters());
        self.rooms.ring_all();
    }
}
