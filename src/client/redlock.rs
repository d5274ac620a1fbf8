//! The exclusive lock on a majority of independent servers.
//!
//! Every operation goes to all nodes at once and ends when a majority has decided it, or at the nodes'
//! timeout. A round that fails is released everywhere: on each connection the release follows the
//! acquire, so it also undoes a grant that comes late. Waiting, renewal and loss are the usual ones.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::future::join_all;
use futures_util::stream::FuturesUnordered;

use super::claim::Claim;
use super::ops::{Acquire, Call, Release, Renew, Verdict};
use super::servers::Core;
use super::spec::Spec;
use super::transport::{Answer, Reply, Request};
use super::{Client, ClientOptions, Error, Lock, kinds};

/// How long connected nodes are still awaited once a majority has decided.
const STRAGGLER_GRACE: Duration = Duration::from_millis(20);

/// A client of several independent servers, whose locks survive the loss of any minority of them.
///
/// A server that restarts without its data must stay away for the longest lease in use.
///
/// ```no_run
/// # use leasehold::{Redlock, Wait};
/// # async fn example() -> Result<(), leasehold::Error> {
/// let servers = Redlock::connect(["redis://a", "redis://b", "redis://c"]).await?;
/// let guard = servers.lock("nightly-report").acquire(Wait::NONE).await?;
/// guard.release().await
/// # }
/// ```
#[derive(Clone)]
pub struct Redlock(pub(super) Client);

impl Redlock {
    /// Connects to leasehold or Redis servers, of which a majority must be up.
    pub async fn connect(urls: impl IntoIterator<Item = impl AsRef<str>>) -> Result<Redlock, Error> {
        ClientOptions::new().connect_redlock(urls).await
    }

    /// The exclusive lock of this name. It cannot be fenced: independent counters form no one sequence.
    pub fn lock(&self, name: impl Into<String>) -> Lock {
        Lock::new(Spec { fenceable: false, ..Spec::new(&self.0.core, &kinds::EXCLUSIVE, name.into()) })
    }

    /// As [`Client::flush`].
    pub async fn flush(&self) {
        self.0.flush().await;
    }
}

impl fmt::Debug for Redlock {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.debug_tuple("Redlock").field(&self.0).finish()
    }
}

fn majority(core: &Core) -> usize {
    core.backends.len() / 2 + 1
}

/// Checks that a majority is up, that no server is listed twice and that none refuses this client.
pub(super) async fn connect(core: &Core) -> Result<(), Error> {
    // A hung minority delays the start but little, and a slow majority still gets its time.
    match connect_within(core, core.env.options.peer_timeout()).await {
        Err(Error::Unavailable { .. }) => connect_within(core, core.env.options.reply_timeout()).await,
        outcome => outcome,
    }
}

async fn connect_within(core: &Core, limit: Duration) -> Result<(), Error> {
    let outcomes = join_all(core.backends.iter().map(async |backend| {
        let outcome = core.env.within(limit, backend.connect()).await;
        (backend.address(), outcome.unwrap_or_else(|| Err(silent(&backend.address()))))
    }))
    .await;
    for (index, (second, identity)) in outcomes.iter().enumerate() {
        let same = |(first, other): &&(String, _)| first == second || (identity.is_ok() && other == identity);
        if let Some((first, _)) = outcomes[..index].iter().find(same) {
            return Err(Error::DuplicateServer { first: first.clone(), second: second.clone() });
        }
    }
    let failures: Vec<_> = outcomes.into_iter().filter_map(|(_, outcome)| outcome.err()).collect();
    let enough = core.backends.len() - failures.len() >= majority(core);
    match Error::merge(failures) {
        Error::Unavailable { outages } if enough => {
            outages.iter().for_each(|outage| tracing::warn!(%outage, "starting without a Redlock node"));
            Ok(())
        }
        error => Err(error),
    }
}

fn silent(server: &str) -> Error {
    Error::unavailable(server, "no reply in time")
}

/// The nodes' answers to one request.
struct Ballot<'a> {
    core: &'a Core,
    /// One for each node, `None` until it has answered or failed.
    votes: Vec<Option<Result<Answer, Error>>>,
}

impl<'a> Ballot<'a> {
    /// Gathers votes until `decided`. With each comes whether its node was connected to begin with.
    async fn gather(
        core: &'a Core,
        term: Duration,
        votes: impl Iterator<Item = (bool, impl Future<Output = Result<Answer, Error>>)>,
        decided: impl Fn(&Ballot) -> bool,
    ) -> Ballot<'a> {
        let env = &core.env;
        let mut deadline = env.clock.now() + env.options.peer_timeout().min(term / 3);
        let mut ballot = Ballot { core, votes: core.backends.iter().map(|_| None).collect() };
        let (mut pending, mut connected) = (FuturesUnordered::new(), 0);
        for (node, (was_connected, vote)) in votes.enumerate() {
            connected += usize::from(was_connected);
            pending.push(async move { (node, was_connected, vote.await) });
        }
        while let Some(Some((node, was_connected, vote))) = env.before(deadline, pending.next()).await {
            connected -= usize::from(was_connected);
            ballot.votes[node] = Some(vote.and_then(|answer| ballot.unless_counted(answer)));
            if decided(&ballot) {
                if connected == 0 {
                    break;
                }
                deadline = deadline.min(env.clock.now() + STRAGGLER_GRACE);
            }
        }
        ballot
    }

    async fn on(
        core: &'a Core,
        request: &impl Request,
        term: Duration,
        decided: impl Fn(&Ballot) -> bool,
    ) -> Self {
        let mut votes = Vec::new();
        for backend in &core.backends {
            let flight = backend.start(request);
            votes.push((flight.is_some(), backend.finish(request, flight)));
        }
        let ballot = Ballot::gather(core, term, votes.into_iter(), decided).await;
        // No ballot waits long enough to tell a slow node from a dead connection.
        for (_, backend) in ballot.votes.iter().zip(&core.backends).filter(|(vote, _)| vote.is_none()) {
            backend.suspect(request.key());
        }
        ballot
    }

    /// A node that was down at the start may turn out to be another node's second address.
    fn unless_counted(&self, answer: Answer) -> Result<Answer, Error> {
        let second = &answer.connection;
        match self.answers().find(|first| first.connection.profile.identity == second.profile.identity) {
            Some(first) => Err(Error::DuplicateServer {
                first: first.connection.line.server.clone(),
                second: second.line.server.clone(),
            }),
            None => Ok(answer),
        }
    }

    fn answers(&self) -> impl Iterator<Item = &Answer> {
        self.votes.iter().flatten().flatten()
    }

    fn is_quorate(&self) -> bool {
        self.answers().count() >= majority(self.core)
    }

    /// True if a majority agrees, false if so many disagree that none can, and otherwise `None`.
    fn outcome(&self, agrees: impl Fn(&Answer) -> bool) -> Option<bool> {
        let ayes = self.answers().filter(|answer| agrees(answer)).count();
        let noes = self.answers().count() - ayes;
        let carried = ayes >= majority(self.core);
        (carried || self.votes.len() - noes < majority(self.core)).then_some(carried)
    }

    /// Names the nodes that gave no answer.
    fn error(&self) -> Error {
        Error::merge(self.votes.iter().zip(&self.core.backends).filter_map(|(vote, backend)| match vote {
            Some(vote) => vote.as_ref().err().cloned(),
            None => Some(silent(&backend.address())),
        }))
    }
}

pub(super) async fn acquire(core: &Core, claim: &Claim) -> Result<Verdict, Error> {
    let granted = |answer: &Answer| matches!(Verdict::of(answer), Ok(Verdict::Granted { .. }));
    let request = Acquire { claim, wait: Duration::ZERO, notify: false };
    let decided = |ballot: &Ballot| ballot.is_quorate() && ballot.outcome(granted).is_some();
    let ballot = Ballot::on(core, &request, claim.spec.lease.term, decided).await;
    match ballot.outcome(granted) {
        Some(true) => Ok(Verdict::Granted { token: 0 }),
        _ if ballot.is_quorate() => Ok(Verdict::Refused { free_in: None, resent: false }),
        _ => Err(ballot.error()),
    }
}

pub(super) async fn renew(core: &Core, request: &Renew<'_>) -> Vec<Result<bool, Error>> {
    let held = |ballot: &Ballot, claim: usize| {
        ballot.outcome(|answer| answer.reply.items().get(claim) == Some(&Reply::Integer(1)))
    };
    let claims = 0..request.claims.len();
    let decided = |ballot: &Ballot| claims.clone().all(|claim| held(ballot, claim).is_some());
    let ballot = Ballot::on(core, request, request.term, decided).await;
    claims.clone().map(|claim| held(&ballot, claim).ok_or_else(|| ballot.error())).collect()
}

pub(super) async fn release(core: &Core, claim: &Arc<Claim>) -> Result<bool, Error> {
    let mut votes = Vec::new();
    for (node, backend) in core.backends.iter().enumerate() {
        let flight = backend.start(&Release(claim));
        let (connected, task) = (flight.is_some(), core.finish_release(claim, node, flight));
        votes.push((connected, async { task.await.unwrap_or_else(|_| Err(silent(&backend.address()))) }));
    }
    let ballot = Ballot::gather(core, Duration::MAX, votes.into_iter(), |ballot| ballot.is_quorate()).await;
    match ballot.outcome(Release::was_held) {
        Some(held) => Ok(held),
        // The guard was valid, a majority is free now, and the silent nodes do not say otherwise.
        None if ballot.is_quorate() => Ok(true),
        None => Err(ballot.error()),
    }
}

/// Inspects or forces every node, and answers as one server would.
pub(super) async fn call(core: &Core, request: &Call<'_>) -> Result<Reply, Error> {
    let ballot = Ballot::on(core, request, Duration::MAX, |_| false).await;
    if !ballot.is_quorate() {
        return Err(ballot.error());
    }
    if ballot.answers().any(|answer| answer.reply == Reply::Integer(1)) {
        return Ok(Reply::Integer(1));
    }
    // The holder is whoever may have a majority, for as long as the first of its leases.
    let held = ballot.answers().filter(|answer| {
        let holder = answer.reply.items().get(1);
        holder.is_some() && ballot.outcome(|other| other.reply.items().get(1) == holder) != Some(false)
    });
    let soonest = held.min_by_key(|answer| answer.reply.items()[0].integer());
    Ok(soonest.map_or(Reply::Nil, |answer| answer.reply.clone()))
}
