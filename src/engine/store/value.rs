//! The types of value that a key can hold.

use super::{Blob, Hash, List, Set, SortedSet, Stream};

#[derive(Clone, Debug)]
pub(crate) enum Value {
    String(Blob),
    Hash(Hash),
    Set(Set),
    List(Box<List>),
    SortedSet(Box<SortedSet>),
    Stream(Box<Stream>),
}

// Every key has a `Value`, so its size must not grow unnoticed.
const _: () = assert!(size_of::<Value>() <= 48);

impl Value {
    pub fn type_name(&self) -> &'static str {
        match self {
            Value::String(_) => "string",
            Value::Hash(_) => "hash",
            Value::Set(_) => "set",
            Value::List(_) => "list",
            Value::SortedSet(_) => "zset",
            Value::Stream(_) => "stream",
        }
    }

    /// An estimate of the bytes that the value has allocated. Computing it takes constant time, and the
    /// result changes only when the value does.
    #[inline(always)]
    pub(super) fn heap_bytes(&self) -> usize {
        match self {
            Value::String(string) => string.heap_bytes(),
            Value::Hash(hash) => hash.heap_bytes(),
            // A set is stored as a boxed hash.
            Value::Set(set) => size_of::<Hash>() + set.heap_bytes(),
            Value::List(list) => size_of::<List>() + list.heap_bytes(),
            Value::SortedSet(set) => size_of::<SortedSet>() + set.heap_bytes(),
            Value::Stream(stream) => size_of::<Stream>() + stream.heap_bytes(),
        }
    }

    /// Whether the value is a collection with no elements, whose key must be removed. As in Redis, an empty
    /// string or stream keeps its key.
    #[inline(always)]
    pub(super) fn is_empty_collection(&self) -> bool {
        match self {
            Value::String(_) | Value::Stream(_) => false,
            Value::Hash(hash) => hash.is_empty(),
            Value::Set(set) => set.is_empty(),
            Value::List(list) => list.is_empty(),
            Value::SortedSet(set) => set.len() == 0,
        }
    }
}

/// One of the types of [`Value`].
pub(crate) trait ValueType: 'static {
    /// A value of this type with nothing in it.
    fn empty() -> Value;
    /// The contents of `value`, if it has this type.
    fn of(value: &Value) -> Option<&Self>;
    fn of_mut(value: &mut Value) -> Option<&mut Self>;
}

macro_rules! value_types {
    ($($variant:ident: $kind:ty),*) => {$(
        impl ValueType for $kind {
            #[inline]
            fn empty() -> Value {
                Value::$variant(Default::default())
            }

            #[inline]
            fn of(value: &Value) -> Option<&Self> {
                if let Value::$variant(inner) = value { Some(inner) } else { None }
            }

            #[inline]
            fn of_mut(value: &mut Value) -> Option<&mut Self> {
                if let Value::$variant(inner) = value { Some(inner) } else { None }
            }
        }
    )*};
}

value_types!(String: Blob, Hash: Hash, Set: Set, List: List, SortedSet: SortedSet, Stream: Stream);
