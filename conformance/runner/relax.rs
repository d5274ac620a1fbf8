//! The named ways in which a step lets two replies differ. A step that names none must match exactly.

use std::fmt::{self, Display};
use std::str::FromStr;

use super::Reply;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Relaxation {
    /// Elements come in the order of a hash table.
    AnyOrder,
    /// A positive time in seconds, or in milliseconds, that depends on when it was asked for.
    Drift,
    DriftMs,
    /// Random or machine-specific content: types and lengths still count.
    Shape,
    /// Each server's own wording, as in `HELP`: only the outermost type counts.
    Type,
    /// Timestamps and ports within a line: runs of four or more digits.
    Digits,
    /// Only these fields count, of a map or of text such as `INFO` and `CLIENT LIST` give.
    Fields(Vec<String>),
}

const NAMES: [(&str, Relaxation); 6] = [
    ("any-order", Relaxation::AnyOrder),
    ("drift", Relaxation::Drift),
    ("drift-ms", Relaxation::DriftMs),
    ("shape", Relaxation::Shape),
    ("type", Relaxation::Type),
    ("digits", Relaxation::Digits),
];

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
