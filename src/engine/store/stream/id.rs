//! The IDs of a stream's entries.

use crate::resp::number::Digits;

/// A time in Unix milliseconds, and a number that orders the entries of that millisecond.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct StreamId {
    pub ms: u64,
    pub sequence: u64,
}

impl StreamId {
    /// No entry has this ID.
    pub const ZERO: StreamId = StreamId { ms: 0, sequence: 0 };
    pub const MAX: StreamId = StreamId { ms: u64::MAX, sequence: u64::MAX };

    pub fn next(self) -> Option<StreamId> {
        Some(match self.sequence.checked_add(1) {
            Some(sequence) => StreamId { sequence, ..self },
            None => StreamId { ms: self.ms.checked_add(1)?, sequence: 0 },
        })
    }

    pub fn previous(self) -> Option<StreamId> {
        Some(match self.sequence.checked_sub(1) {
            Some(sequence) => StreamId { sequence, ..self },
            None => StreamId { ms: self.ms.checked_sub(1)?, sequence: u64::MAX },
        })
    }

    /// Formats the ID as `ms-sequence`.
    pub fn format(self) -> Digits {
        let mut text = Digits::from_slice(itoa::Buffer::new().format(self.ms).as_bytes());
        text.push(b'-');
        text.extend_from_slice(itoa::Buffer::new().format(self.sequence).as_bytes());
        text
    }
}
