//! The search for deadlocks, which are cycles of holds and waits. A production server looks for all of them
//! once a second, and the sandbox's tracker looks for a cycle whenever a new wait begins.

use std::hash::Hash;

use hashbrown::{HashMap, HashSet};

use super::LockKind;

impl LockKind {
    /// Whether a wait for such a lock can be part of a deadlock. A wait for a semaphore or a `Group`
    /// (Redisson's `FasterMultiLock`) cannot, since such a wait does not depend on any one holder.
    pub(crate) fn can_deadlock(self) -> bool {
        !matches!(self, LockKind::Group | LockKind::Semaphore)
    }
}

/// Searches a directed graph depth first from each of `starts`, and returns cycles that have no node in
/// common, each as its edges in order.
///
/// `edges_from` gives a node's edges, each with the node that it leads to. It is called at most once for each
/// node. A cycle counts only if `may_start_cycle` accepts the node at which the search entered it.
pub(crate) fn find_cycles<Node: Copy + Eq + Hash, Edge, Edges: Iterator<Item = (Edge, Node)>>(
    starts: impl IntoIterator<Item = Node>,
    mut edges_from: impl FnMut(Node) -> Edges,
    may_start_cycle: impl Fn(Node) -> bool,
) -> Vec<Vec<Edge>> {
    let (mut visited, mut cycles) = (HashSet::new(), Vec::new());
    for start in starts {
        if !visited.insert(start) {
            continue;
        }
        // The nodes from `start` to the current node, each with the edges that are left to follow from it.
        let mut path = vec![(start, edges_from(start))];
        // The index in `path` of each node that is on the path.
        let mut depths = HashMap::<_, _>::from([(start, 0)]);
        // The edges between the nodes of `path`.
        let mut followed = Vec::new();
        while let Some((_, edges)) = path.last_mut() {
            // How many nodes stay on the path. The search backtracks past a node that has no edges left, or
            // past all the nodes of a cycle that it has just found.
            let kept_depth = match edges.next() {
                None => path.len() - 1,
                Some((edge, next)) if visited.insert(next) => {
                    depths.insert(next, path.len());
                    path.push((next, edges_from(next)));
                    followed.push(edge);
                    continue;
                }
                // An edge to a visited node closes a cycle if that node is still on the path.
                Some((edge, next)) => {
                    let Some(&depth) = depths.get(&next).filter(|_| may_start_cycle(next)) else { continue };
                    cycles.push(followed.drain(depth..).chain([edge]).collect());
                    depth
                }
            };
            path.drain(kept_depth..).for_each(|(node, _)| _ = depths.remove(&node));
            followed.truncate(kept_depth.saturating_sub(1));
        }
    }
    cycles
}

#[cfg(test)]
mod tests {
    use super::find_cycles;

    /// A node is a letter, and each word of `graph` is an edge, such as `ab` from `a` to `b`. The search
    /// starts from each letter of `starts`. Each cycle is returned in the notation of `graph`.
    fn cycles(graph: &str, starts: &str, may_start_cycle: impl Fn(char) -> bool) -> Vec<String> {
        let edges_from = |node: char| {
            let edges = graph.split(' ').filter(move |edge| edge.starts_with(node));
            edges.map(|edge| (edge, edge.chars().last().unwrap()))
        };
        find_cycles(starts.chars(), edges_from, may_start_cycle).iter().map(|cycle| cycle.join(" ")).collect()
    }

    #[test]
    fn each_separate_cycle_is_found_without_the_edges_that_lead_to_it() {
        assert_eq!(cycles("ab bx bc cd db ae ef fe gg", "abcdefg", |_| true), ["bc cd db", "ef fe", "gg"]);
        assert_eq!(cycles("ab ac bd cd", "abcd", |_| true), Vec::<String>::new());
    }

    #[test]
    fn a_rejected_cycle_does_not_hide_an_accepted_cycle() {
        assert_eq!(cycles("ab bc cb ca", "a", |node| node == 'a'), ["ab bc ca"]);
    }

    #[test]
    fn a_long_cycle_needs_no_deep_stack() {
        let found = find_cycles([0], |node| [((), (node + 1) % 100_000)].into_iter(), |_| true);
        assert_eq!(found.iter().map(Vec::len).collect::<Vec<_>>(), [100_000]);
    }
}
