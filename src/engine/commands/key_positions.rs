//! Describes which of a command's arguments are keys. Positions count from the command's name, which is at 0.

use std::ops::Range;

use crate::resp::{Args, number};

/// Where a command's keys are among its arguments.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Keys {
    /// The command has no keys.
    None,
    /// Every `step`th argument from `first` to `last`, inclusive. A negative `last` counts from the end.
    Range { first: u8, last: i8, step: u8 },
    /// The argument at this position, `numkeys`, says how many keys follow it.
    Counted(u8),
    /// As `Counted`, with a value after each key.
    CountedPairs(u8),
    /// The function returns the keys' positions. A command needs this if options may come before its keys.
    Computed(fn(Args) -> Range<usize>),
    /// The first argument is a key, and the function finds any others.
    OneAndComputed(fn(Args) -> Range<usize>),
}

impl Keys {
    pub const ONE: Keys = Keys::Range { first: 1, last: 1, step: 1 };
    pub const TWO: Keys = Keys::Range { first: 1, last: 2, step: 1 };
    pub const ALL: Keys = Keys::Range { first: 1, last: -1, step: 1 };
    pub const ALL_BUT_LAST: Keys = Keys::Range { first: 1, last: -2, step: 1 };
    /// `destination numkeys key...`
    pub const DESTINATION_AND_COUNTED: Keys = Keys::OneAndComputed(|args| {
        let (numkeys_at, step) = (2, 1);
        counted_keys(args, numkeys_at, step)
    });

    /// Returns the keys among a request's arguments. There are none if its `numkeys` argument is invalid.
    pub fn among<'a>(self, args: Args<'a>) -> impl Iterator<Item = &'a [u8]> + use<'a> {
        // The keys are the first `leading_keys` arguments, and then every `step`th argument in `range`.
        let (leading_keys, range, step) = match self {
            Keys::None => (0, 0..0, 1),
            Keys::Range { first, last, step } => {
                let last =
                    if last < 0 { args.len().saturating_add_signed(last.into()) } else { last as usize };
                (0, first.into()..last + 1, step.into())
            }
            Keys::Counted(at) => (0, counted_keys(args, at.into(), 1), 1),
            Keys::CountedPairs(at) => (0, counted_keys(args, at.into(), 2), 2),
            Keys::Computed(find) => (0, find(args), 1),
            Keys::OneAndComputed(find) => (1, find(args), 1),
        };
        let keys = args
            .0
            .get(range)
            .map(|keys| args.rest(1).take(leading_keys).chain(keys.iter().copied().step_by(step)));
        keys.into_iter().flatten()
    }

    /// The first key position, the last, and the step between keys, as `COMMAND INFO` reports them. They
    /// cover only keys whose positions are fixed.
    pub fn fixed_positions(self) -> [i64; 3] {
        match self {
            Keys::Range { first, last, step } => [first.into(), last.into(), step.into()],
            Keys::OneAndComputed(_) => [1; 3],
            _ => [0; 3],
        }
    }

    /// Whether the positions of some keys depend on the other arguments. Redis calls such keys *movable*.
    pub fn are_movable(self) -> bool {
        !matches!(self, Keys::None | Keys::Range { .. })
    }
}

/// The positions from the first key to the last, for keys that follow `numkeys` and are `step` apart. If
/// `numkeys` is not a positive integer, the range ends at `usize::MAX`. That is out of bounds, so
/// [`Keys::among`] finds no keys at all.
fn counted_keys(args: Args, numkeys_at: usize, step: usize) -> Range<usize> {
    let count = args.get(numkeys_at).and_then(|text| number::parse_integer(text)).filter(|&count| count > 0);
    let first = numkeys_at + 1;
    first..count.map_or(usize::MAX, |count| (first + 1).saturating_add((count as usize - 1) * step))
}
