//! The algorithm that `SDIFF` and `ZDIFF` share, which removes the members of several sets from a first set.

use hashbrown::HashSet;

/// A set or sorted set whose members are to be left out of the result.
pub(super) trait ExcludedSet<'a>: Copy {
    fn member_count(self) -> usize;
    fn member_names(self) -> impl Iterator<Item = &'a [u8]>;
    /// Returns a function that tests for a member. The caller will call it `searches` times.
    fn membership_test(self, searches: usize) -> impl Fn(&[u8]) -> bool;
}

/// Returns the `members` that are in none of `others`, in their original order. `name_of` gives a member's
/// name.
pub(super) fn subtract<'a, M: Copy>(
    mut members: Vec<M>,
    name_of: impl Fn(M) -> &'a [u8],
    others: impl Iterator<Item: ExcludedSet<'a>> + Clone,
) -> Vec<M> {
    // Searching each of the other sets for every member would be quadratic if there are many small sets. It
    // is then cheaper to gather their members into one table. In the estimates below, inserting into that
    // table costs as much as two searches.
    let search_cost = members.len().saturating_mul(others.clone().count());
    let gather_cost = members.len() + 2 * others.clone().map(ExcludedSet::member_count).sum::<usize>();
    if gather_cost < search_cost {
        let excluded: HashSet<_> = others.flat_map(ExcludedSet::member_names).collect();
        members.retain(|&member| !excluded.contains(name_of(member)));
    } else {
        for other in others {
            let contains = other.membership_test(members.len());
            members.retain(|&member| !contains(name_of(member)));
        }
    }
    members
}
