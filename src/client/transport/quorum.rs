//! Asks several servers a question at once, for the answer of their majority.

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;

/// Whether more than half of the votes are true. It returns as soon as they are, without the slower votes.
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
