//! Byte strings that keep short contents in place.

use std::borrow::Borrow;
use std::fmt;
use std::hash::{Hash, Hasher};
use std::ops::Deref;

const INLINE_BYTES: usize = 22;

/// A key, field, member or string value.
#[derive(Clone)]
pub(crate) enum Blob {
    Inline(u8, [u8; INLINE_BYTES]),
    Heap(Box<[u8]>),
    /// A string that has been appended to, and so has room to grow.
    #[expect(clippy::box_collection, reason = "a bare Vec would make every Blob larger")]
    Growing(Box<Vec<u8>>),
}

impl Blob {
    pub fn heap_bytes(&self) -> usize {
        match self {
            Blob::Inline(..) => 0,
            Blob::Heap(bytes) => bytes.len(),
            Blob::Growing(bytes) => bytes.capacity(),
        }
    }

    /// Overwrites from `offset` on, padding with zeros up to there.
    pub fn splice(&mut self, offset: usize, patch: &[u8]) {
        let mut bytes = match std::mem::take(self) {
            Blob::Growing(bytes) => bytes,
            Blob::Heap(bytes) => Box::new(bytes.into_vec()),
            inline => Box::new(inline.to_vec()),
        };
        let end = offset + patch.len();
        bytes.resize(bytes.len().max(end), 0);
        bytes[offset..end].copy_from_slice(patch);
        *self = Blob::Growing(bytes);
    }
}

impl Default for Blob {
    fn default() -> Blob {
        Blob::Inline(0, [0; INLINE_BYTES])
    }
}

impl From<&[u8]> for Blob {
    #[inline]
    fn from(bytes: &[u8]) -> Blob {
        if bytes.len() > INLINE_BYTES {
            return Blob::Heap(bytes.into());
        }
        let mut inline = [0; INLINE_BYTES];
        inline[..bytes.len()].copy_from_slice(bytes);
        Blob::Inline(bytes.len() as u8, inline)
    }
}

impl Deref for Blob {
    type Target = [u8];

    #[inline]
    fn deref(&self) -> &[u8] {
        match self {
            Blob::Inline(len, bytes) => &bytes[..usize::from(*len)],
            Blob::Heap(bytes) => bytes,
            Blob::Growing(bytes) => bytes,
        }
    }
}

impl AsRef<[u8]> for Blob {
    fn as_ref(&self) -> &[u8] {
        self
    }
}

impl Borrow<[u8]> for Blob {
    fn borrow(&self) -> &[u8] {
        self
    }
}

impl PartialEq for Blob {
    fn eq(&self, other: &Blob) -> bool {
        **self == **other
    }
}

impl Eq for Blob {}

impl Hash for Blob {
    fn hash<H: Hasher>(&self, state: &mut H) {
        (**self).hash(state);
    }
}

impl fmt::Debug for Blob {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "\"{}\"", self.escape_ascii())
    }
}
