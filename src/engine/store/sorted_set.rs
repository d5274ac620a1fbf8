//! Sorted sets: a table of scores, and the members in order as a list of short sorted runs.
//!
//! Finding a member is two binary searches. A rank also adds up the lengths of the runs before it.

use std::ops::Range;

use super::{Blob, Edit, Effect, Table};

const MAX_RUN_LEN: usize = 512;

/// A score and its member, in the order in which they sort.
type Scored = (f64, Blob);

#[derive(Clone, Debug, Default)]
pub(crate) struct SortedSet {
    scores: Table<f64>,
    /// The members in order of score, and then of their bytes. No run is empty.
    runs: Vec<Vec<Scored>>,
    /// What the members have allocated. Each is stored twice, in `scores` and in `runs`.
    heap_bytes: usize,
}

impl SortedSet {
    /// Builds a set from members that are all different and already in order. A score of -0 becomes 0.
    pub fn from_sorted(members: &[(&[u8], f64)]) -> SortedSet {
        let mut set = SortedSet { scores: Table::with_capacity(members.len()), ..SortedSet::default() };
        for chunk in members.chunks(MAX_RUN_LEN / 2) {
            let run: Vec<Scored> =
                chunk.iter().map(|&(member, score)| (score + 0.0, member.into())).collect();
            for (score, member) in &run {
                set.scores.push(member, *score);
                set.heap_bytes += 2 * member.heap_bytes();
            }
            set.runs.push(run);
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
        let place = (self.score(member)?, member);
        Some(self.count_while(|score, member| (score, member) < place))
    }

    /// Counts the members for which `below` holds. They must all sort before the others.
    pub fn count_while(&self, below: impl Fn(f64, &[u8]) -> bool) -> usize {
        let (run, offset) = self.search(below);
        self.runs[..run].iter().map(Vec::len).sum::<usize>() + offset
    }

    /// All members and their scores, lowest first.
    pub fn iter(&self) -> impl DoubleEndedIterator<Item = (&[u8], f64)> {
        self.runs.iter().flatten().map(|(score, member)| (&**member, *score))
    }

    /// The members with these ranks, lowest first.
    pub fn range(&self, ranks: Range<usize>) -> impl DoubleEndedIterator<Item = (&[u8], f64)> {
        let ((first, from), (last, to)) = (self.locate(ranks.start), self.locate(ranks.end));
        (first..self.runs.len().min(last + 1))
            .flat_map(move |run| {
                let items = &self.runs[run];
                &items[if run == first { from } else { 0 }..if run == last { to } else { items.len() }]
            })
            .map(|(score, member)| (&**member, *score))
    }

    /// The member in table row `row`, an order that suits scans and random picks.
    pub fn nth(&self, row: usize) -> (&[u8], f64) {
        let (member, score) = self.scores.at(row);
        (member, *score)
    }

    pub(super) fn heap_bytes(&self) -> usize {
        self.heap_bytes + self.len() * (Table::<f64>::ROW_BYTES + size_of::<Scored>())
    }

    /// The run and offset of the first item for which `below` fails.
    fn search(&self, below: impl Fn(f64, &[u8]) -> bool) -> (usize, usize) {
        let below = |(score, member): &Scored| below(*score, member);
        let run = self
            .runs
            .partition_point(|run| run.last().is_some_and(below))
            .min(self.runs.len().saturating_sub(1));
        (run, self.runs.get(run).map_or(0, |items| items.partition_point(below)))
    }

    /// The run and offset of a rank, counted from the nearer end.
    fn locate(&self, rank: usize) -> (usize, usize) {
        let (mut run, mut start) =
            if rank <= self.len() / 2 { (0, 0) } else { (self.runs.len(), self.len()) };
        while start > rank {
            run -= 1;
            start -= self.runs[run].len();
        }
        while let Some(items) = self.runs.get(run).filter(|items| start + items.len() <= rank) {
            (run, start) = (run + 1, start + items.len());
        }
        (run, rank - start)
    }

    pub fn insert(&mut self, member: &[u8], score: f64) {
        match self.scores.find(member) {
            Some(row) => {
                let old = std::mem::replace(self.scores.value_mut(row), score);
                self.remove_from_order(member, old);
            }
            None => drop(self.scores.push(member, score)),
        }
        let (run, offset) = self.search(|other_score, other| (other_score, other) < (score, member));
        if self.runs.is_empty() {
            self.runs.push(Vec::new());
        }
        let items = &mut self.runs[run];
        items.insert(offset, (score, member.into()));
        self.heap_bytes += 2 * items[offset].1.heap_bytes();
        if items.len() == MAX_RUN_LEN {
            let upper = items.split_off(MAX_RUN_LEN / 2);
            items.shrink_to_fit();
            self.runs.insert(run + 1, upper);
        }
    }

    fn delete(&mut self, member: &[u8]) -> Option<()> {
        let (_, score) = self.scores.swap_remove(self.scores.find(member)?);
        self.remove_from_order(member, score);
        Some(())
    }

    fn remove_from_order(&mut self, member: &[u8], score: f64) {
        let (run, offset) = self.search(|other_score, other| (other_score, other) < (score, member));
        self.heap_bytes -= 2 * self.runs[run].remove(offset).1.heap_bytes();
        // Merging keeps the runs few and full, and with them the cost of a rank.
        let len = self.runs[run].len();
        if len == 0 {
            self.runs.remove(run);
        } else if self.runs.get(run + 1).is_some_and(|next| len + next.len() < MAX_RUN_LEN / 2) {
            let next = self.runs.remove(run + 1);
            self.runs[run].extend(next);
        }
    }
}

impl Edit<'_, SortedSet> {
    pub fn set(&mut self, member: &[u8], score: f64) {
        self.change(Effect::SortedSetAdd { member, score }).insert(member, score);
    }

    pub fn remove(&mut self, member: &[u8]) -> bool {
        self.score(member).is_some()
            && self.change(Effect::SortedSetRemove { member }).delete(member).is_some()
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
    fn order_and_ranks_agree_with_sorting_as_runs_split_and_merge() {
        let mut random = fastrand::Rng::with_seed(7);
        let (mut set, mut oracle) = (SortedSet::default(), BTreeMap::new());
        for round in 0..24 {
            for _ in 0..1000 {
                let (member, score) = (random.u32(..4000).to_string().into_bytes(), random.i32(-50..50));
                if random.u32(..24) >= round {
                    set.insert(&member, score.into());
                    oracle.insert(member, score);
                } else {
                    assert_eq!(set.delete(&member).is_some(), oracle.remove(&member).is_some());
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
