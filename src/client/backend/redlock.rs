//! Redlock: the exclusive lock on a majority of independent servers.
//!
//! Every operation goes to all the nodes at once. Each node's answer is its *vote*, and the operation ends
//! when the votes decide it or a time limit passes. If an acquire gets no majority, the caller sends a
//! release to every node. That release follows the acquire on each connection, so it also undoes a grant that
//! came after the voting had ended.

use std::sync::Arc;
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::future::join_all;
use futures_util::stream::FuturesUnordered;

use super::releases::BackgroundReleases;
use crate::client::base::{Context, Error};
use crate::client::kinds::{Acquire, AcquireOutcome, Release, Renew, ScriptCall};
use crate::client::transport::{Answer, Deployment, Reply, Request, majority_of};

/// After a majority has decided an operation, the other connected nodes get this much longer to answer.
const SLOW_NODE_GRACE: Duration = Duration::from_millis(20);

/// The independent servers of a Redlock, each of which is called a *node* here.
pub(super) struct RedlockNodes(pub Vec<Arc<Deployment>>);

impl RedlockNodes {
    fn context(&self) -> &Context {
        self.0[0].context()
    }

    fn majority(&self) -> usize {
        majority_of(self.0.len())
    }

    /// Checks that a majority is up, that no server is listed twice and that none refuses this client.
    ///
    /// Each node has only `peer_timeout`, a fraction of the client's timeout, to answer. Slow nodes go on
    /// connecting in the background, so they may be ready for the caller's next attempt.
    pub async fn connect(&self) -> Result<(), Error> {
        let context = self.context();
        let outcomes = join_all(self.0.iter().map(async |node| {
            let server_id = context.with_timeout(context.options.peer_timeout(), node.connect()).await;
            (node.address(), server_id.unwrap_or_else(|| Err(Error::no_reply(&node.address()))))
        }))
        .await;
        for (index, (address, server_id)) in outcomes.iter().enumerate() {
            let is_same_server = |(earlier_address, earlier_server_id): &&(String, _)| {
                earlier_address == address || (server_id.is_ok() && earlier_server_id == server_id)
            };
            if let Some((first, _)) = outcomes[..index].iter().find(is_same_server) {
                return Err(Error::DuplicateServer { first: first.clone(), second: address.clone() });
            }
        }
        let failures: Vec<_> = outcomes.into_iter().filter_map(|(_, outcome)| outcome.err()).collect();
        let is_majority_up = self.0.len() - failures.len() >= self.majority();
        // `merge` gives `Unavailable` if every failure is an outage, and also if there are no failures.
        match Error::merge(failures) {
            Error::Unavailable { outages, .. } if is_majority_up => {
                outages.iter().for_each(|outage| tracing::warn!(%outage, "starting without a Redlock node"));
                Ok(())
            }
            error => Err(error),
        }
    }

    pub async fn acquire(&self, request: Acquire<'_>) -> AcquireOutcome {
        // No node may queue the request, because different waiters could be first on different nodes.
        let request = Acquire { wait: Duration::ZERO, notify: false, ..request };
        let granted = |answer: &Answer| {
            matches!(AcquireOutcome::from_answer(answer), Ok(AcquireOutcome::Granted { .. }))
        };
        let decided = |votes: &Votes| votes.majority_has_answered() && votes.outcome(granted).is_some();
        let limit = self.context().options.peer_timeout().min(request.lock.renewal_period());
        let votes = self.collect_votes(&request, limit, decided).await;
        match votes.outcome(granted) {
            // A Redlock has no fencing token.
            Some(true) => AcquireOutcome::Granted { token: 0 },
            // A majority answered, so the lock is busy and there is no error to report.
            _ if votes.majority_has_answered() => AcquireOutcome::NoMajority(None),
            _ => AcquireOutcome::NoMajority(Some(votes.error())),
        }
    }

    /// Returns, for each hold in the request, whether a majority of the nodes still has it.
    pub async fn renew(&self, request: Renew<'_>) -> Vec<Result<bool, Error>> {
        // Losing the lock on one node does not lose the lock, so no node is asked to notify the client of a
        // loss.
        let request = Renew { notify: false, ..request };
        let held = |votes: &Votes, index: usize| {
            votes.outcome(|answer| answer.reply.items().get(index) == Some(&Reply::Integer(1)))
        };
        let indexes = 0..request.holds.len();
        let decided = |votes: &Votes| indexes.clone().all(|index| held(votes, index).is_some());
        // The nodes are given more time for a renewal than for an acquire. The limit is at most one renewal
        // period, which leaves time to retry before the lease ends.
        let (first_lock, _owner) = request.holds[0];
        let limit = (2 * self.context().options.timeout).min(first_lock.renewal_period());
        let votes = self.collect_votes(&request, limit, decided).await;
        indexes.clone().map(|index| held(&votes, index).ok_or_else(|| votes.error())).collect()
    }

    /// Returns whether the owner still held the lock. The release goes on in the background on nodes that are
    /// too slow to vote in time.
    pub async fn release(
        &self,
        request: Release<'_>,
        background: &BackgroundReleases,
    ) -> Result<bool, Error> {
        let mut pending = Vec::new();
        for node in &self.0 {
            // `start` writes the request if a connection is open. `finish` spawns a task that awaits the
            // reply. If no connection was open, that task first connects and writes the request.
            let started = node.start(&request);
            let (was_connected, task) = (started.is_some(), background.finish(node, request, started));
            let answer = async { task.await.unwrap_or_else(|_| Err(Error::no_reply(&node.address()))) };
            pending.push(PendingVote { was_connected, answer });
        }
        let limit = self.context().options.peer_timeout();
        let votes = Votes::gather(self, limit, pending, |votes| votes.majority_has_answered()).await;
        match votes.outcome(Release::was_held) {
            Some(held) => Ok(held),
            // A majority has carried out the release, but only the nodes that did not answer could tell
            // whether the owner still had a majority. The caller has checked that its lease had not run out,
            // so the lock is assumed to have been held.
            None if votes.majority_has_answered() => Ok(true),
            None => Err(votes.error()),
        }
    }

    /// Runs the lock script's operation `inspect` or `force` (a forced release) on every node, and combines
    /// the replies into the reply that a single server would give.
    pub async fn call(&self, request: ScriptCall<'_>) -> Result<Reply, Error> {
        let never_decided_early = |_: &Votes| false;
        let votes =
            self.collect_votes(&request, self.context().options.peer_timeout(), never_decided_early).await;
        if !votes.majority_has_answered() {
            return Err(votes.error());
        }
        // `force` replies 1 if it freed the lock.
        if votes.answers().any(|answer| answer.reply == Reply::Integer(1)) {
            return Ok(Reply::Integer(1));
        }
        // `inspect` replies `[milliseconds left, holders]`. An owner counts as the holder if it has a
        // majority, or could reach a majority with the nodes that did not answer. Of the replies that name
        // such an owner, the reply with the least time left is returned.
        let answers_with_holder = votes.answers().filter(|answer| {
            let holder = answer.reply.items().get(1);
            holder.is_some() && votes.outcome(|other| other.reply.items().get(1) == holder) != Some(false)
        });
        let first_to_expire = answers_with_holder.min_by_key(|answer| answer.reply.items()[0].integer());
        Ok(first_to_expire.map_or(Reply::Nil, |answer| answer.reply.clone()))
    }

    /// Sends a request to every node, and gathers the answers until `decided` is true or `limit` has passed.
    async fn collect_votes(
        &self,
        request: &impl Request,
        limit: Duration,
        decided: impl Fn(&Votes) -> bool,
    ) -> Votes<'_> {
        let mut pending = Vec::new();
        for node in &self.0 {
            let started = node.start(request);
            pending.push(PendingVote {
                was_connected: started.is_some(),
                answer: node.finish(request, started),
            });
        }
        let votes = Votes::gather(self, limit, pending, decided).await;
        // A node that has not answered may be slow, or its connection may be dead and need replacing.
        for (_, node) in votes.by_node.iter().zip(&self.0).filter(|(vote, _)| vote.is_none()) {
            node.probe_connection(request.key());
        }
        votes
    }
}

/// One node's answer, which is still to come.
struct PendingVote<F> {
    /// Whether the node had an open connection when the request began. Only such nodes get
    /// [`SLOW_NODE_GRACE`].
    was_connected: bool,
    answer: F,
}

/// The nodes' answers to one request.
struct Votes<'a> {
    nodes: &'a RedlockNodes,
    /// `None` for a node that has neither answered nor failed.
    by_node: Vec<Option<Result<Answer, Error>>>,
}

impl<'a> Votes<'a> {
    /// Awaits the nodes' answers until `decided` is true or `limit` has passed.
    async fn gather(
        nodes: &'a RedlockNodes,
        limit: Duration,
        pending: Vec<PendingVote<impl Future<Output = Result<Answer, Error>>>>,
        decided: impl Fn(&Votes) -> bool,
    ) -> Votes<'a> {
        let context = nodes.context();
        let mut deadline = context.clock.now() + limit;
        let mut votes = Votes { nodes, by_node: nodes.0.iter().map(|_| None).collect() };
        let (mut arriving, mut connected_and_pending) = (FuturesUnordered::new(), 0);
        for (node, PendingVote { was_connected, answer }) in pending.into_iter().enumerate() {
            connected_and_pending += usize::from(was_connected);
            arriving.push(async move { (node, was_connected, answer.await) });
        }
        while let Some((node, was_connected, vote)) =
            context.with_deadline(deadline, arriving.next()).await.flatten()
        {
            connected_and_pending -= usize::from(was_connected);
            votes.by_node[node] = Some(vote.and_then(|answer| votes.reject_duplicate(answer)));
            if decided(&votes) {
                if connected_and_pending == 0 {
                    break;
                }
                deadline = deadline.min(context.clock.now() + SLOW_NODE_GRACE);
            }
        }
        votes
    }

    /// Turns a second vote from the same server into an error. `connect` cannot catch every duplicate: a node
    /// that was down at the time may turn out to be another address of a listed server.
    fn reject_duplicate(&self, answer: Answer) -> Result<Answer, Error> {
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

    /// Whether a majority of the nodes has answered, whether or not they agree.
    fn majority_has_answered(&self) -> bool {
        self.answers().count() >= self.nodes.majority()
    }

    /// Returns true if a majority of the nodes gave an answer that `agrees` accepts, false if so many gave
    /// other answers that no such majority is possible, and `None` while neither is true yet.
    fn outcome(&self, agrees: impl Fn(&Answer) -> bool) -> Option<bool> {
        let agreeing = self.answers().filter(|answer| agrees(answer)).count();
        let disagreeing = self.answers().count() - agreeing;
        let has_majority = agreeing >= self.nodes.majority();
        (has_majority || self.by_node.len() - disagreeing < self.nodes.majority()).then_some(has_majority)
    }

    /// An error that lists the nodes that failed or have not answered.
    fn error(&self) -> Error {
        Error::merge(self.by_node.iter().zip(&self.nodes.0).filter_map(|(vote, node)| match vote {
            Some(vote) => vote.as_ref().err().cloned(),
            None => Some(Error::no_reply(&node.address())),
        }))
    }
}
