//! The named ways in which two servers' replies to one step of a test case may differ. If the step names no
//! relaxation, the replies must match exactly.
//!
//! A reply's `kind` is its RESP type: `-` is an error, `:` an integer, `,` a double and `=` verbatim text.

use std::fmt::{self, Display};
use std::str::FromStr;

use super::Reply;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Relaxation {
    /// Elements come in the order of a hash table.
    AnyOrder,
    /// A positive time in seconds that depends on when it was asked for.
    Drift,
    /// The same in milliseconds.
    DriftMs,
    /// Random or machine-specific content: types and lengths still count.
    Shape,
    /// Each server has its own wording, as in `HELP`, so only the outermost type counts.
    Type,
    /// Timestamps and ports within a line: runs of four or more digits.
    Digits,
    /// The times in a reply about a stream's groups, and the shape of Redis's radix tree.
    StreamTimes,
    /// Only these fields are compared, in a map or in text such as the reply to `INFO` or `CLIENT LIST`.
    Fields(Vec<String>),
}

const NAMES: [(&str, Relaxation); 7] = [
    ("any-order", Relaxation::AnyOrder),
    ("drift", Relaxation::Drift),
    ("drift-ms", Relaxation::DriftMs),
    ("shape", Relaxation::Shape),
    ("type", Relaxation::Type),
    ("digits", Relaxation::Digits),
    ("stream-times", Relaxation::StreamTimes),
];

/// A number of milliseconds above this is a Unix time, and not a duration.
const UNIX_MS_IN_2001: i64 = 1_000_000_000_000;

impl Relaxation {
    /// Removes from `reply` what may differ. An error is never relaxed.
    pub fn apply(&self, reply: Reply) -> Reply {
        match (self, reply) {
            (_, error @ Reply::Line(b'-', _)) => error,
            (Self::AnyOrder, Reply::Aggregate(kind, items)) => {
                let mut items: Vec<_> = items.into_iter().map(|item| self.apply(item)).collect();
                items.sort();
                Reply::Aggregate(kind, items)
            }
            (Self::Drift | Self::DriftMs, reply @ Reply::Line(b':', _)) => match reply.text().parse() {
                Ok(value @ 1..) => {
                    Reply::Drifting { value, per_second: if *self == Self::Drift { 1 } else { 1000 } }
                }
                _ => reply,
            },
            (Self::Type, Reply::Aggregate(kind, _)) => Reply::Aggregate(kind, vec![Reply::Event("any")]),
            (Self::Shape | Self::Type, Reply::Line(kind @ (b':' | b','), _)) => Reply::Line(kind, "?".into()),
            (Self::Shape | Self::Type, Reply::Bulk(kind, _)) => Reply::Bulk(kind, "?".into()),
            (Self::Digits, Reply::Line(kind, text)) => Reply::Line(kind, mask_digits(&text)),
            (Self::Drift | Self::DriftMs | Self::Shape | Self::Digits, Reply::Aggregate(kind, items)) => {
                Reply::Aggregate(kind, items.into_iter().map(|item| self.apply(item)).collect())
            }
            (Self::StreamTimes, Reply::Aggregate(kind, items)) => {
                let relaxed = (0..items.len()).map(|at| self.apply(relax_stream_item(&items, at)));
                Reply::Aggregate(kind, relaxed.collect())
            }
            (Self::Fields(names), Reply::Aggregate(kind, items)) => {
                let pairs = items.chunks(2).filter(|pair| names.contains(&pair[0].text()));
                Reply::Aggregate(kind, pairs.flatten().cloned().collect())
            }
            (Self::Fields(names), Reply::Bulk(kind, text)) => {
                let text = String::from_utf8_lossy(&text);
                let text = if kind == b'=' { text.trim_start_matches("txt:") } else { &text };
                let named =
                    |field: &&str| names.iter().any(|name| field.split([':', '=']).next() == Some(name));
                Reply::Bulk(kind, text.split_whitespace().filter(named).collect::<Vec<_>>().join(" ").into())
            }
            (_, reply) => reply,
        }
    }
}

/// Returns `items[at]`, relaxed if it is a time or a count of radix tree nodes. A time is either the value of
/// a field such as `idle`, or the last but one element of a pending or claimed entry. Such an entry starts
/// with its id.
fn relax_stream_item(items: &[Reply], at: usize) -> Reply {
    let field = at.checked_sub(1).map(|before| items[before].text()).unwrap_or_default();
    let is_entry = items[0].text().split_once('-').is_some_and(|(ms, _)| ms.parse::<u64>().is_ok());
    let is_time = ["idle", "inactive", "seen-time", "active-time"].contains(&&*field)
        || (is_entry && at + 2 == items.len());
    match (&items[at], items[at].text().parse()) {
        _ if field == "radix-tree-nodes" => Reply::Line(b':', "?".into()),
        (Reply::Line(b':', _), Ok(UNIX_MS_IN_2001..)) if is_time => Reply::Line(b':', "?".into()),
        (Reply::Line(b':', _), Ok(value @ 0..)) if is_time => Reply::Drifting { value, per_second: 1000 },
        (item, _) => item.clone(),
    }
}

/// Replaces each run of four or more digits with `?`.
fn mask_digits(text: &[u8]) -> Vec<u8> {
    let runs = text.chunk_by(|left, right| left.is_ascii_digit() && right.is_ascii_digit());
    runs.flat_map(|run| if run.len() >= 4 { b"?" } else { run }).copied().collect()
}

impl FromStr for Relaxation {
    type Err = String;

    fn from_str(name: &str) -> Result<Self, String> {
        if let Some(fields) = name.strip_prefix("fields=") {
            return Ok(Self::Fields(fields.split(',').map(str::to_owned).collect()));
        }
        let known = NAMES.into_iter().find(|(known, _)| *known == name);
        known.map(|(_, relaxation)| relaxation).ok_or_else(|| format!("no relaxation is called ~{name}"))
    }
}

impl Display for Relaxation {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Fields(names) => write!(f, "fields={}", names.join(",")),
            _ => f.write_str(NAMES.iter().find(|(_, known)| known == self).unwrap().0),
        }
    }
}
