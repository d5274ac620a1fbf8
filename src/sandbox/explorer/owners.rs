//! Derives the lock value of the *rival*, the simulated client that competes with the program under test,
//! from the program's own value. That value is the lock's *owner*. Its format is kept, since the program may
//! parse it.

use std::ops::Range;

use crate::model;

/// Returns the positions of a value's words, which are its sequences of letters and digits.
fn words(value: &[u8]) -> impl Iterator<Item = Range<usize>> {
    let mut end = 0;
    let chunks = value.chunk_by(|one, next| one.is_ascii_alphanumeric() == next.is_ascii_alphanumeric());
    chunks.filter_map(move |chunk| {
        end += chunk.len();
        chunk[0].is_ascii_alphanumeric().then_some(end - chunk.len()..end)
    })
}

/// Returns a different owner of the same form, by changing the last character of the longest word. Timestamps
/// and JSON's field names and literals are never changed, so an owner that has only such words is returned as
/// it is.
pub(super) fn different_owner(owner: &[u8]) -> Vec<u8> {
    let can_change = |word: &Range<usize>| {
        let (text, is_field_name) = (&owner[word.clone()], owner[word.end..].starts_with(b"\":"));
        let is_json_literal = owner.starts_with(b"{") && matches!(text, b"true" | b"false" | b"null");
        !is_field_name && !is_json_literal && model::parse_timestamp_ms(text).is_none()
    };
    let mut other = owner.to_vec();
    match words(owner).filter(can_change).max_by_key(Range::len) {
        Some(word) => {
            let last = &mut other[word.end - 1];
            // A digit must stay a digit, a hexadecimal digit hexadecimal, and a letter a letter.
            let is_highest_of_its_kind = b"9fFzZ".contains(last);
            *last = if is_highest_of_its_kind { *last - 1 } else { *last + 1 };
        }
        // The owner has no words at all, so it is given one.
        None if words(owner).next().is_none() => other.push(b'1'),
        None => {}
    }
    other
}

/// Adds `by_ms` to each Unix time in the value, so that a deadline copied from an earlier run of the test is
/// in the future again.
pub(super) fn shift_times(value: &[u8], by_ms: i64) -> Vec<u8> {
    let mut moved = value.to_vec();
    for word in words(value) {
        let Some(time_ms) = model::parse_timestamp_ms(&value[word.clone()]) else { continue };
        // If the word is in seconds, cutting the new time to the word's length converts it back to seconds.
        if let Some(digits) = (time_ms + by_ms).to_string().as_bytes().get(..word.len()) {
            moved[word].copy_from_slice(digits);
        }
    }
    moved
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn another_owner_has_the_same_form() {
        for (owner, other) in [
            ("63c8af9e-51b2-4c07-9d1e-7f3a20b6c4df:7:write", "63c8af9e-51b2-4c07-9d1e-7f3a20b6c4de:7:write"),
            (r#"{"hostname":"web","until":1800000000000}"#, r#"{"hostname":"wec","until":1800000000000}"#),
            ("1800000000000", "1800000000000"),
            (r#"{"id":7,"ok":false}"#, r#"{"id":8,"ok":false}"#),
            ("true", "truf"),
            ("1", "2"),
            ("", "1"),
        ] {
            assert_eq!(different_owner(owner.as_bytes()), other.as_bytes(), "{owner}");
        }
    }

    #[test]
    fn times_move_in_their_own_unit() {
        assert_eq!(shift_times(b"ann:1800000000000:42", 5000), b"ann:1800000005000:42");
        assert_eq!(shift_times(b"1800000000.25", 5000), b"1800000005.25");
        assert_eq!(shift_times(b"63c8af9e-17e8-4c07", 5000), b"63c8af9e-17e8-4c07");
    }
}
