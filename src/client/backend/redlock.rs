//! Redlock: the exclusive lock on a majority of independent servers.
//!
//! Every operation goes to all nodes at once, and ends when a majority has decided it or the nodes' time is
//! up. The caller releases a round that fails on every node. On each connection that release follows the
//! acquire, so it also undoes a grant that comes late.

use std::sync::Arc;
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::future::join_all;
use futures_util::stream::FuturesUnordered;

use super::releases::BackgroundReleases;
use crate::client::base::{Context, Error};
use crate::client::kinds::{Acquire, Call, Release, Renew, Verdict};
use crate::client::transport::{Answer, Deployment, Reply, Request};

/// How long connected nodes are still awaited once a majority has decided.
const STRAGGLER_GRACE: Duration = Duration::from_millis(20);

pub(super) struct Nodes(pub Vec<Arc<Deployment>>);

impl Nodes {
    fn context(&self) -> &Context {
        self.0[0].context()
    }

    fn majority(&self) -> usize {
        self.0.len() / 2 + 1
    }

    /// Checks that a majority is up, that no server is listed twice and that none refuses this client.
    ///
    /// A hung minority delays this only briefly. Slow nodes go on connecting, in time for another try.
    pub async fn connect(&self) -> Result<(), Error> {
        let context = self.context();
        let outcomes = join_all(self.0.iter().map(async |node| {
            let identity = context.within(context.options.peer_timeout(), node.connect()).await;
            (node.address(), identity.unwrap_or_else(|| Err(Error::no_reply(&node.address()))))
        }))
        .await;
        for (index, (second, identity)) in outcomes.iter().enumerate() {
            let same =
                |(first, other): &&(String, _)| first == second || (identity.is_ok() && other == identity);
            if let Some((first, _)) = outcomes[..index].iter().find(same) {
                return Err(Error::DuplicateServer { first: first.clone(), second: second.clone() });
            }
        }
        let failures: Vec<_> = outcomes.into_iter().filter_map(|(_, outcome)| outcome.err()).collect();
        let enough = self.0.len() - failures.len() >= self.majority();
        match Error::merge(failures) {
            Error::Unavailable { outages, .. } if enough => {
                outages.iter().for_each(|outage| tracing::warn!(%outage, "starting without a Redlock node"));
                Ok(())
            }
            error => Err(error),
        }
    }

    pub async fn acquire(&self, request: Acquire<'_>) -> Verdict {
        // No node may queue the request, since waiters would each be first on different nodes.
        let request = Acquire { wait: Duration::ZERO, notify: false, ..request };
        let granted = |answer: &Answer| matches!(Verdict::of(answer), Ok(Verdict::Granted { .. }));
        let decided = |votes: &Votes| votes.has_quorum() && votes.outcome(granted).is_some();
        let limit = self.context().options.peer_timeout().min(request.lock.renewal_period());
        let votes = self.vote(&request, limit, decided).await;
        match votes.outcome(granted) {
            Some(true) => Verdict::Granted { token: 0 },
            _ => Verdict::NoMajority((!votes.has_quorum()).then(|| votes.error())),
        }
    }

    pub async fn renew(&self, request: Renew<'_>) -> Vec<Result<bool, Error>> {
        // Losing the lock on one node does not lose the lock, so no node is asked to push a loss.
        let request = Renew { notify: false, ..request };
        let held = |votes: &Votes, hold: usize| {
            votes.outcome(|answer| answer.reply.items().get(hold) == Some(&Reply::Integer(1)))
        };
        let holds = 0..request.holds.len();
        let decided = |votes: &Votes| holds.clone().all(|hold| held(votes, hold).is_some());
        // Nodes get longer to answer than for a grant, but a round that fails still leaves time for another.
        let limit = (2 * self.context().options.timeout).min(request.holds[0].0.renewal_period());
        let votes = self.vote(&request, limit, decided).await;
        holds.clone().map(|hold| held(&votes, hold).ok_or_else(|| votes.error())).collect()
    }

    pub async fn release(&self, request: &Release, background: &BackgroundReleases) -> Result<bool, Error> {
        let mut pending = Vec::new();
        for node in &self.0 {
            let started = node.start(request);
            let (was_connected, task) = (started.is_some(), background.finish(node, request, started));
            pending.push((was_connected, async {
                task.await.unwrap_or_else(|_| Err(Error::no_reply(&node.address())))
            }));
        }
        let votes =
            Votes::gather(self, self.context().options.peer_timeout(), pending, |it| it.has_quorum()).await;
        match votes.outcome(Release::was_held) {
            Some(held) => Ok(held),
            // The guard was valid, a majority is free now, and the silent nodes do not say otherwise.
            None if votes.has_quorum() => Ok(true),
            None => Err(votes.error()),
        }
    }

    /// Inspects or forces the lock on every node, and answers as one server would.
    pub async fn call(&self, request: Call<'_>) -> Result<Reply, Error> {
        let votes = self.vote(&request, self.context().options.peer_timeout(), |_| false).await;
        if !votes.has_quorum() {
            return Err(votes.error());
        }
        if votes.answers().any(|answer| answer.reply == Reply::Integer(1)) {
            return Ok(Reply::Integer(1));
        }
        // An owner counts as the holder if the silent nodes could give it a majority. Its shortest lease is
        // the time left.
        let held = votes.answers().filter(|answer| {
            let holder = answer.reply.items().get(1);
            holder.is_some() && votes.outcome(|other| other.reply.items().get(1) == holder) != Some(false)
        });
        let soonest = held.min_by_key(|answer| answer.reply.items()[0].integer());
        Ok(soonest.map_or(Reply::Nil, |answer| answer.reply.clone()))
    }

    /// Sends a request to every node, and gathers the answers until `decided` or for `limit` at most.
    async fn vote(
        &self,
        request: &impl Request,
        limit: Duration,
        decided: impl Fn(&Votes) -> bool,
    ) -> Votes<'_> {
        let mut pending = Vec::new();
        for node in &self.0 {
            let started = node.start(request);
            pending.push((started.is_some(), node.finish(request, started)));
        }
        let votes = Votes::gather(self, limit, pending, decided).await;
        // A vote may end too soon to tell a slow node from a dead connection.
        for (_, node) in votes.by_node.iter().zip(&self.0).filter(|(vote, _)| vote.is_none()) {
            node.probe_connection(request.key());
        }
        votes
    }
}

/// The nodes' answers to one request.
struct Votes<'a> {
    nodes: &'a Nodes,
    /// `None` for a node that has neither answered nor failed.
    by_node: Vec<Option<Result<Answer, Error>>>,
}

impl<'a> Votes<'a> {
    /// `pending` has, for each node, whether it was connected to begin with, and its answer to come.
    async fn gather(
        nodes: &'a Nodes,
        limit: Duration,
        pending: Vec<(bool, impl Future<Output = Result<Answer, Error>>)>,
        decided: impl Fn(&Votes) -> bool,
    ) -> Votes<'a> {
        let context = nodes.context();
        let mut deadline = context.clock.now() + limit;
        let mut votes = Votes { nodes, by_node: nodes.0.iter().map(|_| None).collect() };
        let (mut arriving, mut connected) = (FuturesUnordered::new(), 0);
        for (node, (was_connected, vote)) in pending.into_iter().enumerate() {
            connected += usize::from(was_connected);
            arriving.push(async move { (node, was_connected, vote.await) });
        }
        while let Some(Some((node, was_connected, vote))) = context.before(deadline, arriving.next()).await {
            connected -= usize::from(was_connected);
            votes.by_node[node] = Some(vote.and_then(|answer| votes.unless_counted(answer)));
            if decided(&votes) {
                if connected == 0 {
                    break;
                }
                deadline = deadline.min(context.clock.now() + STRAGGLER_GRACE);
            }
        }
        votes
    }

    /// Refuses a second vote from one server. A node that was down at the start may turn out to be another
    /// node's second address.
    fn unless_counted(&self, answer: Answer) -> Result<Answer, Error> {
        let second = &answer.connection;
        let mut connections = self.answers().map(|answer| &answer.connection);
        match connections.find(|first| first.capabilities.server_id == second.capabilities.server_id) {
            Some(first) => Err(Error::DuplicateServer {
                first: first.state.server.clone(),
                second: second.state.server.clone(),
            }),
            None => Ok(answer),
        }
    }

    fn answers(&self) -> impl Iterator<Item = &Answer> {
        self.by_node.iter().flatten().flatten()
    }

    fn has_quorum(&self) -> bool {
        self.answers().count() >= self.nodes.majority()
    }

    /// True if a majority agrees, false if so many disagree that none can, and otherwise `None`.
    fn outcome(&self, agrees: impl Fn(&Answer) -> bool) -> Option<bool> {
        let agreeing = self.answers().filter(|answer| agrees(answer)).count();
        let disagreeing = self.answers().count() - agreeing;
        let has_majority = agreeing >= self.nodes.majority();
        (has_majority || self.by_node.len() - disagreeing < self.nodes.majority()).then_some(has_majority)
    }

    /// Names the nodes that gave no answer.
    fn error(&self) -> Error {
        Error::merge(self.by_node.iter().zip(&self.nodes.0).filter_map(|(vote, node)| match vote {
            Some(vote) => vote.as_ref().err().cloned(),
            None => Some(Error::no_reply(&node.address())),
        }))
    }
}
