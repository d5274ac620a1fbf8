//! Shortens the keys and owners that clients send, so that they are cheap to keep, and formats them for
//! the text of findings.

use std::borrow::Cow;
use std::fmt;
use std::hash::BuildHasher;
use std::time::Duration;

use foldhash::fast::FixedState;

use crate::engine::store::SmallBytes;
use crate::model::MAX_OWNER_BYTES;

/// How many bytes are kept from the start, and from the end, of a name that is shortened.
const END_BYTES: usize = 112;

/// An owner or another name that the tracker keeps. Each lock and unlock copies its owner several times, so
/// this is large enough to hold a Redisson owner without allocating.
pub(super) type NameBytes = SmallBytes<54>;

pub(super) fn hash_of(value: impl std::hash::Hash) -> u64 {
    FixedState::default().hash_one(value)
}

/// Returns the name, shortened if it is very long. A hash replaces its middle, so that different names stay
/// different.
#[inline]
pub(super) fn abridged(name: &[u8]) -> Cow<'_, [u8]> {
    if name.len() <= MAX_OWNER_BYTES { name.into() } else { replace_middle(name).into() }
}

fn replace_middle(name: &[u8]) -> Vec<u8> {
    // A cut moves back by up to three bytes, to the start of a UTF-8 character.
    let is_continuation_byte = |byte: u8| byte & 0xc0 == 0x80;
    let cut = |at: usize| (at - 3..=at).rfind(|&at| !is_continuation_byte(name[at])).unwrap_or(at);
    let middle = format!("…{:016x}…", hash_of(name));
    [&name[..cut(END_BYTES)], middle.as_bytes(), &name[cut(name.len() - END_BYTES)..]].concat()
}

/// Converts a key, an owner or a client's name to text. Bytes that are not UTF-8 are escaped.
pub(crate) fn to_text(name: &[u8]) -> String {
    let name = abridged(name);
    str::from_utf8(&name).map_or_else(|_| name.escape_ascii().to_string(), String::from)
}

/// Displays a duration as seconds with three decimals, such as `1.500s`.
pub(super) struct Seconds(pub Duration);

impl fmt::Display for Seconds {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{:.3}s", self.0.as_secs_f64())
    }
}

/// Describes an owner with all that is known about it, as in `"ann" (thread 7, web, at Job.java:12)`. Quoting
/// keeps control characters out of terminals.
pub(super) fn describe(owner: &str, thread: Option<&str>, client: &str, location: Option<&str>) -> String {
    let thread = thread.map(|thread| format!("thread {}", thread.escape_debug()));
    let location = location.map(|location| format!("at {}", location.escape_debug()));
    let client = Some(client.to_owned()).filter(|client| !client.is_empty());
    let details = [thread, client, location].into_iter().flatten().collect::<Vec<_>>().join(", ");
    match (owner, &*details) {
        ("", "") => "someone".into(),
        ("", _) => details,
        (_, "") => format!("{owner:?}"),
        _ => format!("{owner:?} ({details})"),
    }
}
