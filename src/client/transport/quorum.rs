//! Counts the votes of several servers that were asked the same question at once.

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;

/// Whether more than half of the votes are true. This returns as soon as they are, without waiting for the
/// rest.
pub(super) async fn majority_agrees(mut votes: FuturesUnordered<impl Future<Output = bool>>) -> bool {
    let (voters, mut in_favour) = (votes.len(), 0);
    while let Some(agrees) = votes.next().await {
        in_favour += usize::from(agrees);
        if is_majority(in_favour, voters) {
            return true;
        }
    }
    false
}

pub(super) fn is_majority(part: usize, whole: usize) -> bool {
    2 * part > whole
}
