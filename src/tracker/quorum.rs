//! Shares the answers of a Redlock's nodes between their trackers.
//!
//! A Redlock client holds a lock only if a majority of independent servers grant it. One node's tracker
//! cannot tell from its own traffic whether an owner reached that majority, so every node records its answers
//! here.

use std::sync::Arc;

use hashlink::LinkedHashMap;
use parking_lot::Mutex;

use super::text::hash_of;
use crate::engine::DbKey;

/// Answers are remembered for this many pairs of a lock and an owner.
const MAX_REMEMBERED_PAIRS: usize = 100_000;

/// The nodes that one owner has asked for one lock, and the nodes whose last answer was a grant. Each node is
/// one bit.
#[derive(Clone, Copy, Default)]
struct Answers {
    asked: u64,
    granted: u64,
}

/// One node's handle to the answers of all nodes.
pub(crate) struct Quorum {
    /// The answers, keyed by a hash of the lock and the owner, oldest first.
    answers: Arc<Mutex<LinkedHashMap<u64, Answers>>>,
    /// This node's bit in [`Answers`].
    node_bit: u64,
    node_count: u32,
}

impl Quorum {
    pub const MAX_NODES: usize = u64::BITS as usize;

    /// Returns a handle for each node. `nodes` must not exceed [`MAX_NODES`](Self::MAX_NODES).
    pub fn of(nodes: usize) -> impl Iterator<Item = Quorum> {
        let answers = Arc::default();
        (0..nodes).map(move |node| Quorum {
            answers: Arc::clone(&answers),
            node_bit: 1 << node,
            node_count: nodes as u32,
        })
    }

    pub(super) fn note_answer(&self, lock: &DbKey, owner: &[u8], is_granted: bool) {
        let mut all = self.answers.lock();
        let answers = all.entry(hash_of((lock, owner))).or_insert_with(Answers::default);
        answers.asked |= self.node_bit;
        answers.granted =
            if is_granted { answers.granted | self.node_bit } else { answers.granted & !self.node_bit };
        if all.len() > MAX_REMEMBERED_PAIRS {
            all.pop_front();
        }
    }

    pub(super) fn has_asked_others(&self, lock: &DbKey, owner: &[u8]) -> bool {
        self.answers_to(lock, owner).asked & !self.node_bit != 0
    }

    /// Whether the owner got the lock: from a majority of the nodes, or from this node if the owner asked no
    /// other node.
    pub(super) fn has_acquired(&self, lock: &DbKey, owner: &[u8]) -> bool {
        let Answers { asked, granted } = self.answers_to(lock, owner);
        asked == self.node_bit || granted.count_ones() * 2 > self.node_count
    }

    fn answers_to(&self, lock: &DbKey, owner: &[u8]) -> Answers {
        self.answers.lock().get(&hash_of((lock, owner))).copied().unwrap_or_default()
    }
}
