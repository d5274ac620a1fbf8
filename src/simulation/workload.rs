//! What the tasks do, through the client's public API: ask, give up, hold, extend, release and drop.

use std::time::Duration;

use fastrand::Rng;

use super::history::{Attempt, Fact, History, Share, Step};
use super::{MILLISECOND, SECOND, one_in, span};
use crate::clock::{Clock, Moment};
use crate::{Client, Error, Guard, Lease, Lock, Redlock, Wait};

const ROUNDS: usize = 5;
pub const PERMITS: u32 = 3;
pub const LATCH_COUNT: usize = 6;
const READERS: u32 = 1000;

/// The longest is more than a reader relies on at once.
const LEASES_MS: [u64; 8] = [60, 60, 200, 200, 1000, 3000, 16_000, 36_000];
const TRUSTED_BY_READERS: Duration = Duration::from_secs(30);

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Kind {
    Exclusive,
    Fair,
    Spin,
    Token,
    Deadline,
    ReadWrite,
    Permits,
    Redlock,
    Semaphore,
    Latch,
}

pub const KINDS: [Kind; 10] = {
    use Kind::*;
    [Exclusive, Fair, Spin, Token, Deadline, ReadWrite, Permits, Redlock, Semaphore, Latch]
};

impl Kind {
    /// The name of the one lock of this kind.
    pub fn name(self) -> &'static str {
        match self {
            Kind::Exclusive => "exclusive",
            Kind::Fair => "fair",
            Kind::Spin => "spin",
            Kind::Token => "token",
            Kind::Deadline => "deadline",
            Kind::ReadWrite => "read-write",
            Kind::Permits => "count:leased",
            Kind::Redlock => "redlock",
            Kind::Semaphore => "count:plain",
            Kind::Latch => "count:latch",
        }
    }

    fn is_leased(self) -> bool {
        !matches!(self, Kind::Semaphore | Kind::Latch)
    }

    fn all(self) -> Share {
        let whole = match self {
            Kind::ReadWrite => READERS,
            Kind::Permits | Kind::Semaphore => PERMITS,
            _ => 1,
        };
        Share { lock: self.name(), part: whole, whole }
    }

    fn some(self, random: &mut Rng) -> Share {
        let all = self.all();
        Share {
            part: if random.bool() { 1 } else { random.choice([all.whole.min(2), all.whole]).unwrap() },
            ..all
        }
    }
}

/// How one attempt asks.
#[derive(Clone, Copy)]
struct Terms {
    wait: Duration,
    lease: Duration,
    renewed: bool,
    /// When the task loses interest and drops the future.
    patience: Duration,
}

impl Terms {
    fn new(random: &mut Rng) -> Terms {
        Terms {
            wait: match random.u8(..4) {
                0 => Duration::ZERO,
                1 => Duration::MAX,
                _ => span(random, 4 * MILLISECOND, 16 * SECOND),
            },
            lease: Duration::from_millis(LEASES_MS[random.usize(..LEASES_MS.len())]),
            renewed: !one_in(random, 3),
            patience: if one_in(random, 5) { span(random, MILLISECOND / 20, SECOND) } else { Duration::MAX },
        }
    }

    fn lease(self) -> Lease {
        if self.renewed { Lease::renewed(self.lease) } else { Lease::fixed(self.lease) }
    }
}

#[derive(Clone)]
pub struct Worker {
    pub process: usize,
    pub client: Client,
    pub redlock: Redlock,
    pub clock: Clock,
    pub origin: Moment,
    pub history: History,
}

impl Worker {
    pub async fn work(self, kinds: Vec<Kind>, mut random: Rng) {
        let random = &mut random;
        for _ in 0..ROUNDS {
            self.sleep(span(random, MILLISECOND, 2 * SECOND)).await;
            let [kind, other] = [(); 2].map(|()| kinds[random.usize(..kinds.len())]);
            let mut terms = Terms::new(random);
            if !kind.is_leased() {
                // What these wait for may never come.
                terms.wait = terms.wait.min(3 * SECOND);
            }
            match kind {
                Kind::Latch => self.use_latch(terms, random).await,
                Kind::Semaphore => self.use_semaphore(kind.some(random), terms, random).await,
                _ => {
                    let mut members = vec![(kind, kind.some(random))];
                    if other != kind && other.is_leased() && random.bool() {
                        members.push((other, other.some(random)));
                    }
                    self.use_lock(&members, terms, random).await;
                }
            }
        }
    }

    /// Takes the whole of each lock without waiting.
    pub async fn sweep(self, kinds: Vec<Kind>, mut random: Rng) {
        let terms = Terms { wait: Duration::ZERO, lease: SECOND, renewed: true, patience: Duration::MAX };
        for kind in kinds {
            match kind {
                Kind::Latch => {}
                Kind::Semaphore => self.use_semaphore(kind.all(), terms, &mut random).await,
                _ => self.use_lock(&[(kind, kind.all())], terms, &mut random).await,
            }
        }
    }

    fn lock(&self, kind: Kind, Share { lock: name, part, .. }: Share) -> Lock {
        match kind {
            Kind::Exclusive => self.client.lock(name),
            Kind::Fair => self.client.fair_lock(name),
            Kind::Spin => self.client.spin_lock(name),
            Kind::Token => self.client.token_lock(name),
            Kind::Deadline => self.client.deadline_lock(name),
            Kind::ReadWrite if part == READERS => self.client.write_lock(name).into(),
            Kind::ReadWrite => self.client.read_lock(name),
            Kind::Permits => self.client.leased_semaphore(name).permits(part),
            Kind::Redlock => self.redlock.lock(name),
            Kind::Semaphore | Kind::Latch => unreachable!("these have no guards"),
        }
    }

    async fn use_lock(&self, members: &[(Kind, Share)], terms: Terms, random: &mut Rng) {
        let lock =
            Lock::all(members.iter().map(|&(kind, share)| self.lock(kind, share))).lease(terms.lease());
        let number = self.begin(members.iter().map(|member| member.1).collect(), terms);
        let wait = Wait::up_to(terms.wait);
        match *members {
            [(Kind::ReadWrite, share)] if share.part == READERS && random.bool() => {
                self.write_then_read(number, share, terms, random).await;
            }
            [(kind, Share { whole: 1, .. })] if kind != Kind::Redlock && !one_in(random, 4) => {
                let Some(guard) = self.ask(number, terms, lock.fenced().acquire(wait)).await else { return };
                self.hold(number, &guard, Some(guard.token()), terms, random).await;
                self.let_go(number, guard, Guard::release, random).await;
            }
            _ => {
                let Some(guard) = self.ask(number, terms, lock.acquire(wait)).await else { return };
                self.hold(number, &guard, None, terms, random).await;
                self.let_go(number, guard, Guard::release, random).await;
            }
        }
    }

    async fn write_then_read(&self, writer: usize, share: Share, terms: Terms, random: &mut Rng) {
        let lock = self.client.write_lock(share.lock).lease(terms.lease());
        let Some(guard) = self.ask(writer, terms, lock.acquire(Wait::up_to(terms.wait))).await else {
            return;
        };
        self.hold(writer, &guard, None, terms, random).await;
        // With less to go, the downgrade could find the lease over through nobody's fault.
        if guard.time_left() < 10 * MILLISECOND {
            return;
        }
        let reader = self.begin(vec![Share { part: 1, ..share }], terms);
        let Some(guard) = self.ask(reader, terms, guard.downgrade()).await else { return };
        self.step(reader, Step::Downgraded { from: writer });
        self.hold(reader, &guard, None, terms, random).await;
        self.let_go(reader, guard, Guard::release, random).await;
    }

    async fn use_semaphore(&self, share: Share, terms: Terms, random: &mut Rng) {
        let (semaphore, number) = (self.client.semaphore(share.lock), self.begin(vec![share], terms));
        let asking = semaphore.acquire(share.part, Wait::up_to(terms.wait));
        let Some(permits) = self.ask(number, terms, asking).await else { return };
        self.step(number, Step::Granted { until: Duration::MAX, token: None });
        self.sleep(span(random, MILLISECOND, 2 * SECOND)).await;
        self.step(number, Step::Done { valid: true });
        self.let_go(number, permits, crate::Permits::release, random).await;
    }

    async fn use_latch(&self, terms: Terms, random: &mut Rng) {
        let (latch, asked) = (self.client.latch(Kind::Latch.name()), self.now());
        if one_in(random, 3) {
            self.history.note(asked, Fact::CountingDown);
            if let Some(Ok(_)) = self.within(terms.patience, latch.count_down()).await {
                self.history.note(self.now(), Fact::CountedDown);
            }
        } else if let Some(outcome @ (Ok(()) | Err(Error::Busy { .. }))) =
            self.within(terms.patience, latch.wait(Wait::up_to(terms.wait))).await
        {
            self.history.note(self.now(), Fact::Latch { asked, open: outcome.is_ok() });
        }
    }

    fn begin(&self, shares: Vec<Share>, Terms { wait, lease, renewed, .. }: Terms) -> usize {
        let is_reader = shares.iter().any(|share| share.whole == READERS && share.part < READERS);
        let lease = if is_reader { lease.min(TRUSTED_BY_READERS) } else { lease };
        self.history.begin(self.now(), Attempt { process: self.process, shares, wait, lease, renewed })
    }

    async fn ask<T>(
        &self,
        number: usize,
        terms: Terms,
        asking: impl Future<Output = Result<T, Error>>,
    ) -> Option<T> {
        let step = match self.within(terms.patience, asking).await {
            Some(Ok(guard)) => return Some(guard),
            Some(Err(Error::Busy { .. })) => Step::Busy,
            Some(Err(error)) => failure(error),
            None => Step::Cancelled,
        };
        self.step(number, step);
        None
    }

    /// Works for a while, perhaps past the lease, and notes all that the guard says meanwhile.
    async fn hold<K>(
        &self,
        number: usize,
        guard: &Guard<K>,
        token: Option<u64>,
        terms: Terms,
        random: &mut Rng,
    ) {
        self.step(number, Step::Granted { until: self.now() + guard.time_left(), token });
        let listening = async {
            while let Ok(left) = guard.renewed().await {
                if left.is_zero() {
                    break;
                }
                self.step(number, Step::Renewed { until: self.now() + left });
            }
            guard.lost().await;
            self.step(number, Step::Lost);
        };
        let working = async {
            let longest = (3 * terms.lease).min(12 * SECOND);
            self.sleep(span(random, longest / 128, longest)).await;
            match random.u8(..8) {
                0 => drop(guard.extend(span(random, 30 * MILLISECOND, 4 * SECOND)).await),
                1 => drop(guard.reenter()),
                _ => return,
            }
            self.sleep(span(random, longest / 8, longest)).await;
        };
        tokio::select! {
            biased;
            () = listening => {}
            () = working => {}
        }
        self.step(number, Step::Done { valid: guard.check().is_ok() });
    }

    /// Releases, begins to, or just drops.
    async fn let_go<T>(
        &self,
        number: usize,
        held: T,
        release: impl AsyncFnOnce(T) -> Result<(), Error>,
        random: &mut Rng,
    ) {
        let patience = match random.u8(..6) {
            0 => return,
            1 => span(random, MILLISECOND / 20, 4 * MILLISECOND),
            _ => Duration::MAX,
        };
        let step = match self.within(patience, release(held)).await {
            Some(Ok(())) => Step::Released { held: true },
            Some(Err(Error::Lost { .. })) => Step::Released { held: false },
            Some(Err(error)) => failure(error),
            None => Step::Cancelled,
        };
        self.step(number, step);
    }

    fn step(&self, number: usize, step: Step) {
        self.history.note(self.now(), Fact::Step(number, step));
    }

    fn now(&self) -> Duration {
        self.clock.now() - self.origin
    }

    async fn sleep(&self, span: Duration) {
        self.clock.sleep_until(self.clock.now() + span).await;
    }

    async fn within<T>(&self, limit: Duration, work: impl Future<Output = T>) -> Option<T> {
        tokio::select! {
            biased;
            () = self.sleep(limit) => None,
            outcome = work => Some(outcome),
        }
    }
}

/// No fault of the simulation's is a reason for any other error.
fn failure(error: Error) -> Step {
    assert!(matches!(error, Error::Unavailable { .. } | Error::Lost { .. }), "{error}");
    Step::Failed(error.to_string())
}
