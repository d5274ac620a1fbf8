//! Recognises the values that identify the *owner* of a lock, such as random tokens and Redisson's
//! `uuid:thread`, and distinguishes them from ordinary data. A *token* here is a random id, not a fencing
//! token.

use std::ops::Range;

use crate::layout;

/// A value longer than this is treated as data, not as an owner.
pub(crate) const MAX_OWNER_BYTES: usize = 256;

/// How a short string begins in Java's serialisation, which Spring's `RedisTemplate` uses by default. Two
/// bytes of length follow.
const JAVA_STRING_HEADER: &[u8] = b"\xac\xed\x00\x05t";

/// PHP's `uniqid` gives the shortest tokens in common use.
const MIN_TOKEN_CHARS: usize = 13;

/// The position of the version digit in a UUID written with hyphens.
const UUID_VERSION_INDEX: usize = 14;
/// The UUID version that leasehold's own client uses, which sets its owners apart from Redisson's.
const OWN_CLIENT_UUID_VERSION: u8 = b'8';

/// From this length on, a word with many capitals and digits counts as a token. Real words are seldom so
/// long.
const LONG_TOKEN_CHARS: usize = 20;

/// A word counts as random if it switches between digits, uppercase and lowercase at least this often.
const MIN_CLASS_CHANGES: usize = 3;

/// The Unix times, in milliseconds, from the year 2001 to 2099.
const PLAUSIBLE_UNIX_MS: Range<f64> = 1e12..4.1e12;

/// Whether the value is a random token, a host and a process id, or a timestamp. Some locks store their
/// expiry time in place of an owner.
pub(crate) fn looks_like_owner(value: &[u8]) -> bool {
    as_text(value).is_some_and(|text| is_random(text) || is_host_and_pid(text))
        || parse_timestamp_ms(value).is_some()
}

/// Parses the value as a Unix time in seconds or milliseconds, and returns milliseconds. Only the years 2001
/// to 2099 are accepted.
pub(crate) fn parse_timestamp_ms(value: &[u8]) -> Option<i64> {
    let text = as_text(value).filter(|text| text.starts_with(|first: char| first.is_ascii_digit()))?;
    // Java writes a large double as `1.8E12`. Without a point, as in `17e8`, the text is more likely
    // hexadecimal.
    let number: f64 = text.parse().ok().filter(|_| text.contains('.') || !text.contains(['e', 'E']))?;
    [number, number * 1000.0].into_iter().find(|ms| PLAUSIBLE_UNIX_MS.contains(ms)).map(|ms| ms as i64)
}

/// Whether Redisson generated this owner. The owners of leasehold's own client have the same form, but with
/// a UUID of version 8.
pub(crate) fn is_redisson_owner(owner: &[u8]) -> bool {
    layout::client_of_owner(owner).is_some_and(|uuid| uuid[UUID_VERSION_INDEX] != OWN_CLIENT_UUID_VERSION)
}

pub(crate) fn is_shedlock_owner(owner: &[u8]) -> bool {
    owner.starts_with(b"ADDED:")
}

/// Strips the `:write` suffix that Redisson's read-write lock adds to a writer's owner, so that a thread has
/// the same name as a reader and as a writer.
pub(crate) fn without_write_suffix(owner: &[u8]) -> &[u8] {
    owner.strip_suffix(b":write").unwrap_or(owner)
}

/// Returns the thread number of an owner that consists of a process's UUID and that number, as Redisson's
/// owners do. Returns `None` for the owners of leasehold's own client.
pub(crate) fn thread_id(owner: &[u8]) -> Option<&[u8]> {
    let owner = without_write_suffix(owner);
    let at = owner.iter().rposition(|byte| !byte.is_ascii_digit())?;
    let (uuid, [b':' | b'-', number @ ..]) = owner.split_at(at) else { return None };
    // A UUID has 32 characters without its hyphens, and 36 with them.
    let is_uuid = match uuid.len() {
        32 => uuid.iter().all(u8::is_ascii_hexdigit),
        36 => {
            uuid[UUID_VERSION_INDEX] != OWN_CLIENT_UUID_VERSION
                && uuid.iter().all(|byte| byte.is_ascii_hexdigit() || *byte == b'-')
        }
        _ => false,
    };
    (is_uuid && !number.is_empty()).then_some(number)
}

/// Returns the value as text, without the header or the quotes that a serialiser adds. Returns `None` for a
/// binary, long or structured value, such as JSON.
pub(super) fn as_text(value: &[u8]) -> Option<&str> {
    let bare = value.strip_prefix(JAVA_STRING_HEADER).and_then(|rest| rest.get(2..)).unwrap_or(value);
    let is_plain = bare.len() <= MAX_OWNER_BYTES
        && bare.iter().all(|byte| (b' '..=b'~').contains(byte))
        && !matches!(bare.first(), Some(b'{' | b'[' | b'<'));
    Some(str::from_utf8(bare).ok().filter(|_| is_plain)?.trim_matches('"'))
}

/// Whether a word of the text is a random token.
fn is_random(text: &str) -> bool {
    let mut words = text.split([':', ' ', '.', '@']).map(str::as_bytes);
    words.any(|word| {
        word.len() >= MIN_TOKEN_CHARS && (mixes_character_classes(word) || has_token_alphabet(word))
    })
}

/// Whether the word often switches between digits, uppercase letters and lowercase letters, as random text
/// does and real words do not. A lowercase letter after a capital is not a switch, as it is usual in words.
fn mixes_character_classes(word: &[u8]) -> bool {
    let is_change = |pair: &&[u8]| match (pair[0], pair[1]) {
        (b'0'..=b'9', next) => next.is_ascii_alphabetic(),
        (b'a'..=b'z', next) => next.is_ascii_digit() || next.is_ascii_uppercase(),
        (b'A'..=b'Z', next) => next.is_ascii_digit(),
        _ => false,
    };
    word.windows(2).filter(is_change).count() >= MIN_CLASS_CHANGES
}

/// Whether the word is all hexadecimal, or is long and at least a third of its characters are capitals or
/// digits. This catches the random tokens that [`mixes_character_classes`] misses by chance, such as one in
/// thirty of Go's base-32 tokens.
fn has_token_alphabet(word: &[u8]) -> bool {
    let is_long_with_many_capitals_or_digits = || {
        word.len() >= LONG_TOKEN_CHARS
            && word.iter().all(u8::is_ascii_alphanumeric)
            && 3 * word.iter().filter(|byte| !byte.is_ascii_lowercase()).count() >= word.len()
    };
    word.iter().any(u8::is_ascii_alphabetic)
        && (word.iter().all(u8::is_ascii_hexdigit) || is_long_with_many_capitals_or_digits())
}

/// Whether the text is the JVM's `4242@host`, ShedLock's `ADDED:time@host`, or `host:4242`. A number
/// of three to seven digits is taken to be a process id.
fn is_host_and_pid(text: &str) -> bool {
    let is_pid = |part: &str| (3..=7).contains(&part.len()) && part.bytes().all(|byte| byte.is_ascii_digit());
    match text.split_once('@') {
        Some((before, _)) => is_pid(before) || is_shedlock_owner(before.as_bytes()),
        None => text.split(':').nth(1).is_some_and(is_pid) && !text.contains([' ', '/']),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_token_of_the_usual_alphabets_looks_like_an_owner() {
        let base32 = "ABCDEFGHIJKLMNOPQRSTUVWXYZ234567";
        let base62 = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789";
        let mut random = fastrand::Rng::with_seed(1);
        for (alphabet, length) in [(base32, 26), (base62, 32), ("0123456789abcdef", 32)] {
            for _ in 0..2000 {
                let token: Vec<_> =
                    (0..length).map(|_| alphabet.as_bytes()[random.usize(..alphabet.len())]).collect();
                assert!(looks_like_owner(&token), "{}", token.escape_ascii());
            }
        }
        for words in ["ORDER_PAYMENT_COMPLETED", "PaymentCompletedNotification", "12345678901234567890123"] {
            assert!(!looks_like_owner(words.as_bytes()), "{words}");
        }
    }

    #[test]
    fn tokens_hosts_and_deadlines_look_like_owners_and_other_values_do_not() {
        let uuid = "63c8af9e-51b2-4c07-9d1e-7f3a20b6c4d8";
        let (quoted, in_json) = (format!("\"{uuid}\""), format!("{{\"id\":\"{uuid}\"}}"));
        let serialised = [JAVA_STRING_HEADER, b"\x00\x24", uuid.as_bytes()].concat();
        let owners =
            ["Zk3/xQ9pLm2Tz8vB1cWn0A==", "4242@web-1", "web-1:4242", "1800000000000", "1800000000.25"];
        for owner in [uuid, &quoted, "ADDED:2027-01-02T12:00:00.000Z@web-1"].into_iter().chain(owners) {
            assert!(looks_like_owner(owner.as_bytes()), "{owner}");
        }
        assert!(looks_like_owner(&serialised));
        for data in
            ["", "1", "processing", "PaymentCompleted", "ann@example.com", "2027-01-02T12:00", &in_json]
        {
            assert!(!looks_like_owner(data.as_bytes()), "{data}");
        }
    }
}
