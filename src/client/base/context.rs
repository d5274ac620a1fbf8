//! What every layer of one client shares: the clock, the runtime, the options and a source of random pauses.

use std::hash::{BuildHasher, RandomState};
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::runtime::Handle;

use super::options::ClientOptions;
use crate::clock::{Clock, Moment};

pub(in crate::client) struct Context {
    pub clock: Clock,
    /// The runtime on which background tasks run.
    pub runtime: Handle,
    pub options: ClientOptions,
    /// Identifies this client. The id under which each acquisition holds its lock is `uuid:number`.
    pub uuid: String,
    /// Randomises the pauses of a [`Backoff`].
    jitter: Mutex<fastrand::Rng>,
}

impl Context {
    /// `uuid_bits` become the client's UUID, and must differ between any two clients of a server. If they are
    /// `None`, they are drawn at random.
    pub fn new(
        clock: Clock,
        runtime: Handle,
        options: ClientOptions,
        uuid_bits: Option<[u64; 2]>,
    ) -> Arc<Self> {
        // `RandomState` is seeded by the operating system. `fastrand` is seeded by the time, so two processes
        // could draw the same bits from it.
        let [high, low] = uuid_bits.unwrap_or_else(|| [0, 1].map(|half| RandomState::new().hash_one(half)));
        let hex = format!("{high:016x}{low:016x}");
        // The UUID's third group begins with its version, 8, which distinguishes this client's ids from
        // Redisson's, whose version is 4. The 8 that begins the fourth group marks the standard UUID variant.
        let uuid =
            format!("{}-{}-8{}-8{}-{}", &hex[..8], &hex[8..12], &hex[13..16], &hex[17..20], &hex[20..]);
        let jitter = Mutex::new(fastrand::Rng::with_seed(high ^ low));
        Arc::new(Context { clock, runtime, options, uuid, jitter })
    }

    /// Awaits `work`, or returns `None` if the clock reaches `deadline` first.
    pub async fn with_deadline<T>(&self, deadline: Moment, work: impl Future<Output = T>) -> Option<T> {
        tokio::select! {
            biased;
            outcome = work => Some(outcome),
            () = self.clock.sleep_until(deadline) => None,
        }
    }

    /// The deadline for an attempt to connect that begins now, as part of an operation that ends at
    /// `give_up_at`. The attempt always gets at least `peer_timeout`, a fifth of the client's timeout, even
    /// if that runs past `give_up_at`. It can then fail with the real cause instead of a timeout.
    pub fn connect_deadline(&self, give_up_at: Moment) -> Moment {
        give_up_at.max(self.clock.now() + self.options.peer_timeout())
    }

    /// Awaits `work`, or returns `None` if that takes longer than `limit`.
    pub async fn with_timeout<T>(&self, limit: Duration, work: impl Future<Output = T>) -> Option<T> {
        self.with_deadline(self.clock.now() + limit, work).await
    }
}

/// Exponential backoff: pauses that double up to a limit. Each pause is shortened at random by up to half, so
/// that clients do not all retry at the same time.
pub(in crate::client) struct Backoff {
    /// The length of the next pause, before it is randomised.
    next: Duration,
    limit: Duration,
}

impl Backoff {
    pub fn new(first: Duration, limit: Duration) -> Backoff {
        Backoff { next: first, limit }
    }

    /// The pauses between attempts to reach a server.
    pub fn for_reconnecting() -> Backoff {
        Backoff::new(Duration::from_millis(10), Duration::from_millis(250))
    }

    /// Returns the time at which a pause that begins now would end, and doubles the following pause.
    pub fn end_of_next_pause(&mut self, context: &Context) -> Moment {
        let micros = self.next.as_micros() as u64;
        self.next = self.limit.min(self.next * 2);
        context.clock.now() + Duration::from_micros(context.jitter.lock().u64(micros / 2..=micros))
    }

    /// Sleeps for the next pause, but not past `deadline`.
    pub async fn pause(&mut self, context: &Context, deadline: Moment) {
        context.clock.sleep_until(deadline.min(self.end_of_next_pause(context))).await;
    }
}
