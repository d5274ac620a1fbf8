//! Redis's glob patterns: `*`, `?`, `[a-z]`, `[^a]` and `\`.
//!
//! Retrying a long pattern at every position of a long text could stall the server. So a [`Matcher`] has a
//! limited number of *steps*, each of which reads one byte of the pattern. Ordinary patterns never reach the
//! limit.

use std::cell::Cell;

use crate::resp::{Error, Outcome};

/// The steps that a matcher starts with.
const INITIAL_STEPS: usize = 1 << 20;
/// The steps that a matcher gains for each byte of a text that it is given.
const STEPS_PER_TEXT_BYTE: usize = 64;
/// How much of a pattern an error message quotes.
const MAX_QUOTED_BYTES: usize = 64;

/// Fails with a message for the user if the glob has an unclosed `[` or ends in a lone backslash.
pub(crate) fn check_complete(glob: &[u8]) -> Result<(), String> {
    let (shown, examples) =
        (glob[..glob.len().min(MAX_QUOTED_BYTES)].escape_ascii(), r"'job:*', 'job:[0-9]' or 'job\[1\]'");
    if is_complete(glob) {
        Ok(())
    } else {
        Err(format!("the glob '{shown}' is unfinished; a glob looks like {examples}"))
    }
}

/// Matches a client's pattern against texts, in time proportional to their total length.
pub(crate) struct Matcher<'a> {
    pattern: &'a [u8],
    /// `None` once the matcher has run out of steps.
    steps_left: Cell<Option<usize>>,
}

impl<'a> Matcher<'a> {
    pub fn new(pattern: &'a [u8]) -> Matcher<'a> {
        Matcher { pattern, steps_left: Cell::new(Some(INITIAL_STEPS)) }
    }

    /// Whether the pattern matches all of `text`. Returns false once the matcher has run out of steps.
    pub fn matches(&self, text: &[u8]) -> bool {
        let Some(left) = self.steps_left.get() else { return false };
        let mut left = left.saturating_add((text.len() + 1).saturating_mul(STEPS_PER_TEXT_BYTE));
        let is_match = matches_within(self.pattern, text, &mut left);
        self.steps_left.set(is_match.map(|_| left));
        is_match == Some(true)
    }

    /// Call this after the last match. Fails if the matcher ran out of steps, since its answers may then have
    /// been wrong.
    pub fn finish(&self) -> Outcome {
        self.steps_left
            .get()
            .map(drop)
            .ok_or(Error::new("ERR the pattern is too costly to match; shorten it"))
    }
}

/// Whether `pattern` matches all of `text`. A match that runs out of steps counts as no match.
pub(crate) fn matches(pattern: &[u8], text: &[u8]) -> bool {
    Matcher::new(pattern).matches(text)
}

/// Whether `pattern` matches all of `text`, or `None` if the steps run out. After a mismatch only the latest
/// star is retried, so there is no recursion and no exponential case.
fn matches_within(mut pattern: &[u8], mut text: &[u8], steps_left: &mut usize) -> Option<bool> {
    if text.is_empty() {
        // In Redis, stars do not match an empty text. The exception is a lone `*`, which Redis accepts for
        // any text without running its matcher.
        return Some(matches!(pattern, b"" | b"*"));
    }
    // After a mismatch, the latest star matches one more byte and the search resumes. This is the pattern
    // after that star, and the text at which the search would resume.
    let mut retry: Option<(&[u8], &[u8])> = None;
    while let [byte, rest @ ..] = text {
        let (is_item_match, after_item) = match_one(pattern, *byte);
        *steps_left = steps_left.checked_sub((pattern.len() - after_item.len()).max(1))?;
        if let [b'*', after_star @ ..] = pattern {
            if after_star.is_empty() {
                return Some(true);
            }
            retry = Some((after_star, rest));
            pattern = after_star;
        } else if is_item_match {
            (pattern, text) = (after_item, rest);
        } else if let Some((after_star, from)) = retry {
            (pattern, text) = (after_star, from);
            retry = Some((after_star, from.get(1..).unwrap_or_default()));
        } else {
            return Some(false);
        }
    }
    // The text is used up, so the rest of the pattern matches only if it is all stars.
    let stars = pattern.iter().take_while(|&&byte| byte == b'*').count();
    *steps_left = steps_left.checked_sub(stars)?;
    Some(stars == pattern.len())
}

/// Whether every `[` is closed and every backslash escapes a byte. As in Redis, an incomplete pattern can
/// still be used for matching.
fn is_complete(pattern: &[u8]) -> bool {
    let (mut bytes, mut in_class) = (pattern.iter(), false);
    while let Some(byte) = bytes.next() {
        match byte {
            b'\\' if bytes.next().is_none() => return false,
            b'[' | b']' => in_class = *byte == b'[',
            _ => {}
        }
    }
    !in_class
}

/// Returns whether the pattern's first item (a literal byte, a `?` or a `[...]` class) matches `byte`, and
/// the rest of the pattern after that item.
fn match_one(pattern: &[u8], byte: u8) -> (bool, &[u8]) {
    match pattern {
        [] => (false, pattern),
        [b'?', rest @ ..] => (true, rest),
        [b'[', b'^', class @ ..] => {
            let (is_member, rest) = match_class(class, byte);
            (!is_member, rest)
        }
        [b'[', class @ ..] => match_class(class, byte),
        [b'\\', literal, rest @ ..] | [literal, rest @ ..] => (*literal == byte, rest),
    }
}

/// Whether `byte` is a member of a class, given from just after its `[` or `[^`. Also returns the pattern
/// after the class.
fn match_class(mut class: &[u8], byte: u8) -> (bool, &[u8]) {
    let mut found = false;
    loop {
        let (low, high, rest) = match *class {
            [b'\\', literal, ref rest @ ..] => (literal, literal, rest),
            [] => return (found, class),
            [b']', ref rest @ ..] => return (found, rest),
            [from, b'-', to, ref rest @ ..] => (from.min(to), from.max(to), rest),
            [literal, ref rest @ ..] => (literal, literal, rest),
        };
        found |= (low..=high).contains(&byte);
        class = rest;
    }
}

#[cfg(test)]
mod tests {
    use super::matches;

    #[test]
    fn each_kind_of_item_matches_as_in_redis() {
        for (pattern, yes, no) in [
            ("h?llo", "hello", "hllo"),
            ("h*llo", "hllo", "hellox"),
            ("*a*b", "xaxxab", "xaxxa"),
            ("h[ae]llo", "hallo", "hillo"),
            ("h[^e]llo", "hallo", "hello"),
            ("[c-a]", "b", "d"),
            (r"\*[\]]", "*]", "a]"),
            ("[ab", "a", "["),
            ("a\\", "a\\", "a"),
        ] {
            assert!(matches(pattern.as_bytes(), yes.as_bytes()), "{pattern} on {yes}");
            assert!(!matches(pattern.as_bytes(), no.as_bytes()), "{pattern} on {no}");
        }
    }

    #[test]
    fn a_pattern_with_thousands_of_stars_fails_without_endless_backtracking() {
        assert!(!matches(format!("{}b", "a*".repeat(5000)).as_bytes(), &[b'a'; 10_000]));
    }
}
