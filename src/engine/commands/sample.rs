//! Chooses random elements of a collection, for `SPOP`, `SRANDMEMBER`, `HRANDFIELD` and `ZRANDMEMBER`.

use hashbrown::HashMap;

use super::parse;
use crate::resp::{Args, Error, Outcome};

/// Picks random positions in a collection of `len` elements. A positive `count` gives up to that many
/// distinct positions. A negative `count` gives exactly `-count` positions, which may repeat.
pub(super) fn positions(len: usize, count: i64) -> impl ExactSizeIterator<Item = usize> {
    let wanted = count.unsigned_abs() as usize;
    let picks = if count < 0 && len > 0 { wanted } else { wanted.min(len) };
    // Distinct picks come from a Fisher-Yates shuffle of `0..len`: each step swaps the element at index
    // `pick` with the element at a random index, `other`, and yields the latter. `moved` maps an index to its
    // element only where a swap has changed it, so a few picks from a large collection cost little.
    let mut moved = HashMap::new();
    (0..picks).map(move |pick| {
        if count < 0 {
            fastrand::usize(..len)
        } else if picks == len {
            // Every position is wanted, so no shuffle is needed.
            pick
        } else {
            let (other, displaced) = (fastrand::usize(pick..len), moved.remove(&pick).unwrap_or(pick));
            if other == pick { displaced } else { moved.insert(other, displaced).unwrap_or(other) }
        }
    })
}

/// Parses `count [option]` after the key, as in `HRANDFIELD key 3 WITHVALUES`. Returns the count, and whether
/// the option was given.
pub(super) fn count_and_option(args: Args, option: &str) -> Outcome<(i64, bool)> {
    let (count_at, option_at) = (2, 3);
    let count = parse::negatable_integer(args, count_at)?;
    match args.len() {
        3 => Ok((count, false)),
        4 if !args.is(option_at, option) => Err(Error::SYNTAX),
        // The option doubles the length of the reply, and that length must fit in an `i64`.
        4 if count.abs() > i64::MAX / 2 => Err(Error::new("ERR value is out of range")),
        4 => Ok((count, true)),
        _ => Err(Error::SYNTAX),
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    #[test]
    fn a_positive_count_never_repeats_and_can_reach_every_position() {
        fastrand::seed(1);
        let mut seen = BTreeSet::new();
        for _ in 0..200 {
            let picked: BTreeSet<_> = super::positions(10, 7).collect();
            assert_eq!(picked.len(), 7);
            seen.extend(picked);
        }
        assert_eq!(seen, (0..10).collect());
    }
}
