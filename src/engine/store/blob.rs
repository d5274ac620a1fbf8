//! Byte strings that store short contents inline, without allocating.

use std::borrow::Borrow;
use std::fmt;
use std::hash::{Hash, Hasher};
use std::ops::{Deref, DerefMut};

/// A key, field, member or string value. It takes 24 bytes, and holds up to 22 without allocating.
pub(crate) type Blob = SmallBytes<22>;

/// A byte string that stores up to `N` bytes inline.
#[derive(Clone)]
pub(crate) enum SmallBytes<const N: usize> {
    /// The length, and a buffer that begins with the bytes.
    Inline(u8, [u8; N]),
    /// A longer string, with no spare capacity.
    Heap(Box<[u8]>),
    /// A string that has been appended to, and so has room to grow.
    #[expect(clippy::box_collection, reason = "a bare Vec would make every variant larger")]
    Growing(Box<Vec<u8>>),
}

impl<const N: usize> SmallBytes<N> {
    #[inline]
    pub fn concat<const PARTS: usize>(parts: [&[u8]; PARTS]) -> Self {
        if parts.iter().map(|part| part.len()).sum::<usize>() > N {
            return Self::Heap(parts.concat().into());
        }
        let (mut inline, mut len) = ([0; N], 0);
        for part in parts {
            inline[len..len + part.len()].copy_from_slice(part);
            len += part.len();
        }
        Self::Inline(len as u8, inline)
    }

    #[inline]
    pub fn heap_bytes(&self) -> usize {
        match self {
            Self::Inline(..) => 0,
            Self::Heap(bytes) => bytes.len(),
            Self::Growing(bytes) => bytes.capacity(),
        }
    }

    /// Overwrites the bytes from `offset` on with `patch`. A shorter string is first padded with zeros.
    pub fn splice(&mut self, offset: usize, patch: &[u8]) {
        if let Some(existing) = self.get_mut(offset..offset + patch.len()) {
            return existing.copy_from_slice(patch);
        }
        let mut bytes = match std::mem::take(self) {
            Self::Growing(bytes) => bytes,
            Self::Heap(bytes) => Box::new(bytes.into_vec()),
            inline => Box::new(inline.to_vec()),
        };
        let end = offset + patch.len();
        bytes.resize(end, 0);
        bytes[offset..end].copy_from_slice(patch);
        *self = Self::Growing(bytes);
    }
}

impl<const N: usize> Default for SmallBytes<N> {
    fn default() -> Self {
        Self::Inline(0, [0; N])
    }
}

impl<const N: usize> From<&[u8]> for SmallBytes<N> {
    #[inline]
    fn from(bytes: &[u8]) -> Self {
        if bytes.len() > N { Self::Heap(bytes.into()) } else { Self::concat([bytes]) }
    }
}

impl<const N: usize> From<Vec<u8>> for SmallBytes<N> {
    fn from(bytes: Vec<u8>) -> Self {
        if bytes.len() > N { Self::Heap(bytes.into()) } else { Self::concat([&bytes]) }
    }
}

impl<const N: usize> Deref for SmallBytes<N> {
    type Target = [u8];

    #[inline]
    fn deref(&self) -> &[u8] {
        match self {
            Self::Inline(len, bytes) => &bytes[..usize::from(*len)],
            Self::Heap(bytes) => bytes,
            Self::Growing(bytes) => bytes,
        }
    }
}

impl<const N: usize> DerefMut for SmallBytes<N> {
    #[inline]
    fn deref_mut(&mut self) -> &mut [u8] {
        match self {
            Self::Inline(len, bytes) => &mut bytes[..usize::from(*len)],
            Self::Heap(bytes) => bytes,
            Self::Growing(bytes) => bytes,
        }
    }
}

impl<const N: usize> AsRef<[u8]> for SmallBytes<N> {
    fn as_ref(&self) -> &[u8] {
        self
    }
}

impl<const N: usize> Borrow<[u8]> for SmallBytes<N> {
    fn borrow(&self) -> &[u8] {
        self
    }
}

impl<const N: usize> PartialEq for SmallBytes<N> {
    fn eq(&self, other: &Self) -> bool {
        **self == **other
    }
}

impl<const N: usize> Eq for SmallBytes<N> {}

impl<const N: usize> Hash for SmallBytes<N> {
    fn hash<H: Hasher>(&self, state: &mut H) {
        (**self).hash(state);
    }
}

impl<const N: usize> fmt::Debug for SmallBytes<N> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "\"{}\"", self.escape_ascii())
    }
}
