//! The [`Reply`] trait, to which commands write their results. One implementation encodes RESP for a
//! connection, and another builds Lua values for a script, so a command need not know who called it.

use super::{Outcome, number};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum Protocol {
    #[default]
    Resp2,
    Resp3,
}

impl Protocol {
    pub fn version(self) -> i64 {
        if self == Protocol::Resp2 { 2 } else { 3 }
    }
}

/// Receives one reply, depth first: the header of an array, set, map or push, and then its elements.
///
/// A command gives each value's RESP3 type, and the implementation converts it if the receiver uses RESP2. A
/// method fails only when the reply would exceed a size limit, and that error ends the command.
pub(crate) trait Reply {
    fn protocol(&self) -> Protocol;

    /// Changes the protocol. `HELLO` and `RESET` call this before they reply, so that their own replies use
    /// the new protocol.
    fn switch_protocol(&mut self, _protocol: Protocol) {}

    fn status(&mut self, text: &[u8]) -> Outcome;
    /// Writes an error as an element of an array, or as a script's result. A command that fails returns its
    /// error instead of calling this.
    fn error(&mut self, text: &[u8]) -> Outcome;
    fn integer(&mut self, value: i64) -> Outcome;
    fn bulk(&mut self, value: &[u8]) -> Outcome;
    fn double(&mut self, value: f64) -> Outcome;
    fn boolean(&mut self, value: bool) -> Outcome;
    fn big_number(&mut self, digits: &[u8]) -> Outcome;
    fn verbatim(&mut self, format: [u8; 3], text: &[u8]) -> Outcome;
    fn null(&mut self) -> Outcome;
    fn null_array(&mut self) -> Outcome;

    fn array(&mut self, len: usize) -> Outcome;
    fn set(&mut self, len: usize) -> Outcome;
    fn map(&mut self, pairs: usize) -> Outcome;
    fn push(&mut self, len: usize) -> Outcome;

    /// The current end of the reply, for a later [`rewind`](Self::rewind).
    fn position(&self) -> usize {
        0
    }

    /// Discards what was written after `position`. `EXEC` uses this to replace the partial reply of a failed
    /// command. Only the implementations that `EXEC` writes to need this method.
    fn rewind(&mut self, _position: usize) {}

    /// Writes a double that is already formatted as text, and may have more digits than an `f64` keeps.
    fn decimal(&mut self, digits: &[u8]) -> Outcome {
        match self.protocol() {
            Protocol::Resp2 => self.bulk(digits),
            Protocol::Resp3 => self.double(number::parse_score_bound(digits).unwrap_or(f64::NAN)),
        }
    }

    fn ok(&mut self) -> Outcome {
        self.status(b"OK")
    }

    fn count(&mut self, count: usize) -> Outcome {
        self.integer(count as i64)
    }

    /// Writes the integer 1 or 0. Unlike [`Self::boolean`], it is an integer in RESP3 too.
    fn flag(&mut self, value: bool) -> Outcome {
        self.integer(value.into())
    }

    fn text(&mut self, text: &str) -> Outcome {
        self.bulk(text.as_bytes())
    }

    /// Writes a bulk string, or null.
    fn optional(&mut self, value: Option<&[u8]>) -> Outcome {
        match value {
            Some(value) => self.bulk(value),
            None => self.null(),
        }
    }
}

impl dyn Reply + '_ {
    /// Writes an array of bulk strings.
    pub fn bulks(&mut self, mut items: impl ExactSizeIterator<Item: AsRef<[u8]>>) -> Outcome {
        self.array(items.len())?;
        items.try_for_each(|item| self.bulk(item.as_ref()))
    }

    /// Begins a list of `len` pairs, which is an array of two-element arrays in RESP3 and one flat array in
    /// RESP2. Call [`Self::pair`] before each pair.
    pub fn pairs(&mut self, len: usize) -> Outcome {
        match self.protocol() {
            Protocol::Resp2 => self.array(len.saturating_mul(2)),
            Protocol::Resp3 => self.array(len),
        }
    }

    /// Begins one of the pairs that [`Self::pairs`] announced.
    pub fn pair(&mut self) -> Outcome {
        match self.protocol() {
            Protocol::Resp2 => Ok(()),
            Protocol::Resp3 => self.array(2),
        }
    }
}
