//! Counts the votes of several servers that were asked the same question at once.

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;

/// Whether more than half of the votes are true. This returns as soon as they are, without waiting for the
/// rest.
pub(super) async fn majority_agrees(mut votes: FuturesUnordered<impl Future<Output = bool>>) -> bool {
    let (voters, mut in_favour) = (votes.len(), 0);
    while let Some(agrees) = votes.next().await {
        in_favour += usize::from(agrees);
        if in_favour >= majority_of(voters) {
            return true;
        }
    }
    false
}

/// The fewest votes that are more than half of all votes.
pub(in crate::client) fn majority_of(voters: usize) -> usize {
    voters / 2 + 1
}
