//! A reply as it was sent.
//!
//! Frame types from a client library will not do here: they merge RESP2's two nulls, parse doubles, reorder
//! maps and refuse errors that are not UTF-8, and each of those would hide a difference.

use std::fmt::{self, Display};
use std::io::{self, BufRead};

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Reply {
    /// The type byte and the rest of a one-line reply. RESP2's nulls are lines too.
    Line(u8, Vec<u8>),
    /// A bulk or verbatim string.
    Bulk(u8, Vec<u8>),
    /// An array, set, push or map. A map's keys and values alternate.
    Aggregate(u8, Vec<Reply>),
    /// A time, which two servers give slightly differently. `per_second` is how many of its units make a second.
    Drifting { value: i64, per_second: i64 },
    /// What happened in place of a reply, such as the connection closing.
    Event(&'static str),
}

impl Reply {
    pub const BLOCKED: Reply = Reply::Event("blocked");
    pub const CLOSED: Reply = Reply::Event("closed");
    pub const SILENT: Reply = Reply::Event("no reply");

    pub fn read(input: &mut impl BufRead) -> io::Result<Reply> {
        let mut line = Vec::new();
        if input.read_until(b'\n', &mut line)? == 0 {
            return Err(io::ErrorKind::UnexpectedEof.into());
        }
        let malformed = || io::Error::new(io::ErrorKind::InvalidData, escape(&line));
        let [kind, ref text @ .., b'\r', b'\n'] = line[..] else { return Err(malformed()) };
        let len = str::from_utf8(text).ok().and_then(|text| text.parse::<usize>().ok());
        match (kind, len) {
            (b'$' | b'=', Some(len)) => {
                let mut bytes = vec![0; len + 2];
                input.read_exact(&mut bytes)?;
                if bytes.split_off(len) == b"\r\n" { Ok(Reply::Bulk(kind, bytes)) } else { Err(malformed()) }
            }
            (b'*' | b'~' | b'>' | b'%', Some(len)) => {
                let len = if kind == b'%' { len * 2 } else { len };
                Ok(Reply::Aggregate(kind, (0..len).map(|_| Reply::read(input)).collect::<io::Result<_>>()?))
            }
            _ => Ok(Reply::Line(kind, text.to_vec())),
        }
    }

    /// The content of a string, a number or an error.
    pub fn text(&self) -> String {
        match self {
            Reply::Line(_, bytes) | Reply::Bulk(_, bytes) => String::from_utf8_lossy(bytes).into_owned(),
            _ => String::new(),
        }
    }

    pub fn items(&self) -> &[Reply] {
        match self {
            Reply::Aggregate(_, items) => items,
            _ => &[],
        }
    }
}

/// Writes `bytes` as printable ASCII, with the escapes that a line of a test case uses (see `step.rs`).
pub fn escape(bytes: &[u8]) -> String {
    bytes.escape_ascii().to_string().replace("\\'", "'")
}

impl Display for Reply {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            // An editor would strip a space at the end of a line.
            Reply::Line(kind, text) => match text.strip_suffix(b" ") {
                Some(text) => write!(f, "{}{}\\x20", char::from(*kind), escape(text)),
                None => write!(f, "{}{}", char::from(*kind), escape(text)),
            },
            Reply::Bulk(b'$', bytes) => write!(f, "\"{}\"", escape(bytes)),
            Reply::Bulk(kind, bytes) => write!(f, "{}\"{}\"", char::from(*kind), escape(bytes)),
            Reply::Aggregate(kind, items) => {
                let items = items.iter().map(Reply::to_string).collect::<Vec<_>>().join(", ");
                match kind {
                    b'*' => write!(f, "[{items}]"),
                    kind => write!(f, "{}[{items}]", char::from(*kind)),
                }
            }
            Reply::Drifting { value, per_second } => {
                // Rounds to the nearest 100 seconds.
                let unit = 100 * per_second;
                write!(f, "about :{}", value.saturating_add(unit / 2) / unit * unit)
            }
            Reply::Event(event) => write!(f, "({event})"),
        }
    }
}
