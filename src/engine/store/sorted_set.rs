//! Sorted sets.
//!
//! A sorted set's members are stored twice: as a table from member to score, and in sorted order as a list of
//! short vectors called *chunks*. An insertion shifts the items of only one chunk. Finding a member's place
//! is two binary searches, and finding its rank also adds up the lengths of the earlier chunks.

use std::ops::Range;

use super::{Blob, Edit, Effect, Table};

/// A chunk that reaches this length is split in half.
const MAX_CHUNK_LEN: usize = 512;

/// A score and its member, in the order in which they sort.
type ScoredMember = (f64, Blob);

#[derive(Clone, Debug, Default)]
pub(crate) struct SortedSet {
    scores: Table<f64>,
    /// The members in order of score, and then of their bytes. No chunk is empty.
    chunks: Vec<Vec<ScoredMember>>,
    /// The heap memory of the members' bytes. Each member counts twice: in `scores` and in `chunks`.
    member_bytes: usize,
}

impl SortedSet {
    /// Builds a set from members that are all different and already in order. A score of -0 becomes 0.
    pub fn from_sorted(members: &[(&[u8], f64)]) -> SortedSet {
        let mut set = SortedSet { scores: Table::with_capacity(members.len()), ..SortedSet::default() };
        // The chunks start half full, which leaves room for insertions.
        for batch in members.chunks(MAX_CHUNK_LEN / 2) {
            // Adding zero drops the sign of -0.
            let chunk: Vec<ScoredMember> =
                batch.iter().map(|&(member, score)| (score + 0.0, member.into())).collect();
            for (score, member) in &chunk {
                set.scores.push(member, *score);
                set.member_bytes += 2 * member.heap_bytes();
            }
            set.chunks.push(chunk);
        }
        set
    }

    pub fn len(&self) -> usize {
        self.scores.len()
    }

    pub fn score(&self, member: &[u8]) -> Option<f64> {
        self.scores.get(member).copied()
    }

    pub fn rank(&self, member: &[u8]) -> Option<usize> {
        let target = (self.score(member)?, member);
        Some(self.count_while(|other_score, other| (other_score, other) < target))
    }

    /// Counts the members for which `is_before` is true. Those members must all sort before the others.
    pub fn count_while(&self, is_before: impl Fn(f64, &[u8]) -> bool) -> usize {
        let (chunk, offset) = self.search(is_before);
        self.chunks[..chunk].iter().map(Vec::len).sum::<usize>() + offset
    }

    /// All members and their scores, lowest first.
    pub fn iter(&self) -> impl DoubleEndedIterator<Item = (&[u8], f64)> {
        self.chunks.iter().flatten().map(|(score, member)| (&**member, *score))
    }

    /// The members with these ranks, lowest first.
    pub fn range(&self, ranks: Range<usize>) -> impl DoubleEndedIterator<Item = (&[u8], f64)> {
        let (first_chunk, start_offset) = self.locate(ranks.start);
        let (last_chunk, end_offset) = self.locate(ranks.end);
        (first_chunk..self.chunks.len().min(last_chunk + 1))
            .flat_map(move |chunk| {
                let items = &self.chunks[chunk];
                let start = if chunk == first_chunk { start_offset } else { 0 };
                let end = if chunk == last_chunk { end_offset } else { items.len() };
                &items[start..end]
            })
            .map(|(score, member)| (&**member, *score))
    }

    /// The member at `position` in the table of scores. This is not the sorted order, but it suits scans and
    /// random picks.
    pub fn nth(&self, position: usize) -> (&[u8], f64) {
        let (member, score) = self.scores.at(position);
        (member, *score)
    }

    pub(super) fn heap_bytes(&self) -> usize {
        self.member_bytes + self.len() * (Table::<f64>::ENTRY_BYTES + size_of::<ScoredMember>())
    }

    /// The chunk and offset of the first member for which `is_before` is false.
    fn search(&self, is_before: impl Fn(f64, &[u8]) -> bool) -> (usize, usize) {
        let is_before = |(score, member): &ScoredMember| is_before(*score, member);
        let chunk = self
            .chunks
            .partition_point(|chunk| chunk.last().is_some_and(is_before))
            .min(self.chunks.len().saturating_sub(1));
        (chunk, self.chunks.get(chunk).map_or(0, |items| items.partition_point(is_before)))
    }

    /// The chunk and offset of the member with this rank. The search starts at the nearer end of the set.
    fn locate(&self, rank: usize) -> (usize, usize) {
        let (mut chunk, mut first_rank_in_chunk) =
            if rank <= self.len() / 2 { (0, 0) } else { (self.chunks.len(), self.len()) };
        while first_rank_in_chunk > rank {
            chunk -= 1;
            first_rank_in_chunk -= self.chunks[chunk].len();
        }
        while let Some(items) =
            self.chunks.get(chunk).filter(|items| first_rank_in_chunk + items.len() <= rank)
        {
            (chunk, first_rank_in_chunk) = (chunk + 1, first_rank_in_chunk + items.len());
        }
        (chunk, rank - first_rank_in_chunk)
    }

    pub fn insert(&mut self, member: &[u8], score: f64) {
        match self.scores.find(member) {
            Some(position) => {
                let old = std::mem::replace(self.scores.value_mut(position), score);
                self.remove_from_order(member, old);
            }
            None => drop(self.scores.push(member, score)),
        }
        let (chunk, offset) = self.search(|other_score, other| (other_score, other) < (score, member));
        if self.chunks.is_empty() {
            self.chunks.push(Vec::new());
        }
        let items = &mut self.chunks[chunk];
        items.insert(offset, (score, member.into()));
        self.member_bytes += 2 * items[offset].1.heap_bytes();
        if items.len() == MAX_CHUNK_LEN {
            let upper = items.split_off(MAX_CHUNK_LEN / 2);
            items.shrink_to_fit();
            self.chunks.insert(chunk + 1, upper);
        }
    }

    /// Returns whether the set had the member.
    fn delete(&mut self, member: &[u8]) -> bool {
        let Some(position) = self.scores.find(member) else { return false };
        let (_, score) = self.scores.swap_remove(position);
        self.remove_from_order(member, score);
        true
    }

    /// Removes the member from `chunks` only.
    fn remove_from_order(&mut self, member: &[u8], score: f64) {
        let (chunk, offset) = self.search(|other_score, other| (other_score, other) < (score, member));
        self.member_bytes -= 2 * self.chunks[chunk].remove(offset).1.heap_bytes();
        // Merging small chunks keeps their number low, and so keeps ranks quick to compute.
        let len = self.chunks[chunk].len();
        if len == 0 {
            self.chunks.remove(chunk);
        } else if self.chunks.get(chunk + 1).is_some_and(|next| len + next.len() < MAX_CHUNK_LEN / 2) {
            let next = self.chunks.remove(chunk + 1);
            self.chunks[chunk].extend(next);
        }
    }
}

/// The methods that change a sorted set in the store. Each change is recorded in the journal as an
/// [`Effect`].
impl Edit<'_, SortedSet> {
    pub fn set(&mut self, member: &[u8], score: f64) {
        self.change(Effect::SortedSetAdd { member, score }).insert(member, score);
    }

    pub fn remove(&mut self, member: &[u8]) -> bool {
        self.score(member).is_some() && self.change(Effect::SortedSetRemove { member }).delete(member)
    }

    pub fn remove_ranks(&mut self, ranks: Range<usize>) {
        let members: Vec<Blob> = self.range(ranks).rev().map(|(member, _)| member.into()).collect();
        for member in members {
            self.remove(&member);
        }
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use super::*;

    #[test]
    fn order_and_ranks_agree_with_sorting_as_chunks_split_and_merge() {
        const ROUNDS: u32 = 24;
        let mut random = fastrand::Rng::with_seed(7);
        let (mut set, mut oracle) = (SortedSet::default(), BTreeMap::new());
        for round in 0..ROUNDS {
            for _ in 0..1000 {
                let (member, score) = (random.u32(..4000).to_string().into_bytes(), random.i32(-50..50));
                // Removals grow more likely with each round, so the set first grows and then shrinks.
                if random.u32(..ROUNDS) >= round {
                    set.insert(&member, score.into());
                    oracle.insert(member, score);
                } else {
                    assert_eq!(set.delete(&member), oracle.remove(&member).is_some());
                }
            }
            let mut sorted: Vec<_> =
                oracle.iter().map(|(member, &score)| (&member[..], f64::from(score))).collect();
            sorted.sort_by(|a, b| a.1.total_cmp(&b.1));
            let from = random.usize(..sorted.len());
            for ranks in [0..sorted.len(), from..from, from..random.usize(from..=sorted.len())] {
                assert_eq!(set.range(ranks.clone()).collect::<Vec<_>>(), sorted[ranks]);
            }
            assert_eq!(set.rank(sorted[from].0), Some(from));
        }
    }
}
