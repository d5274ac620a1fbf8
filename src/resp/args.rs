//! The arguments of a request, with helpers for parsing them. [`Args`] borrows them from a connection's
//! buffer or from a script, and [`OwnedArgs`] is a copy.

use std::ops::{Deref, RangeInclusive};

use smallvec::SmallVec;

use super::{Error, Outcome, number};

/// The command's name, at index 0, and then its arguments. The number of arguments is checked before a
/// handler runs, so a handler may index any argument that its command requires.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Args<'a>(pub &'a [&'a [u8]]);

impl<'a> Deref for Args<'a> {
    type Target = [&'a [u8]];

    fn deref(&self) -> &Self::Target {
        self.0
    }
}

impl<'a> Args<'a> {
    #[inline]
    pub fn integer(self, index: usize) -> Outcome<i64> {
        number::parse_integer(self[index]).ok_or(Error::NOT_INTEGER)
    }

    /// Parses an integer, and returns `error` if the argument is not one or is outside `range`.
    #[inline]
    pub fn integer_in(self, index: usize, range: RangeInclusive<i64>, error: Error) -> Outcome<i64> {
        number::parse_integer(self[index]).filter(|value| range.contains(value)).ok_or(error)
    }

    pub fn double(self, index: usize) -> Outcome<f64> {
        number::parse_double(self[index]).ok_or(Error::NOT_FLOAT)
    }

    /// Whether the argument is present and is `word`, in any letter case.
    #[inline]
    pub fn is(self, index: usize, word: &str) -> bool {
        // Upper and lower case differ only in bit 0x20, which is ignored for letters. When `word` is a
        // literal, this compiles to one or two wide comparisons instead of a branch for each letter.
        let case_bit = |letter: u8| if letter.is_ascii_alphabetic() { 0x20 } else { 0 };
        let differences = |argument: &[u8]| {
            argument
                .iter()
                .zip(word.bytes())
                .fold(0, |all, (given, wanted)| all | (given ^ wanted) & !case_bit(wanted))
        };
        self.get(index).is_some_and(|argument| argument.len() == word.len() && differences(argument) == 0)
    }

    /// The arguments from `index` on.
    pub fn rest(self, index: usize) -> impl ExactSizeIterator<Item = &'a [u8]> + Clone {
        self.0[index..].iter().copied()
    }

    /// The arguments from `index` on, two at a time.
    pub fn pairs(self, index: usize) -> impl ExactSizeIterator<Item = (&'a [u8], &'a [u8])> + Clone {
        self.0[index..].chunks_exact(2).map(|pair| (pair[0], pair[1]))
    }
}

/// A copy of a request that will run later, such as one that `MULTI` has queued.
#[derive(Clone, Debug)]
pub(crate) struct OwnedArgs(Box<[Box<[u8]>]>);

impl From<Args<'_>> for OwnedArgs {
    fn from(args: Args) -> OwnedArgs {
        OwnedArgs(args.rest(0).map(Box::from).collect())
    }
}

impl OwnedArgs {
    pub fn borrow(&self) -> SmallVec<[&[u8]; 16]> {
        self.0.iter().map(|argument| &**argument).collect()
    }
}
