//! A stream's entries, stored in blocks called *nodes*, each of up to 100 entries.
//!
//! Finding an ID is two binary searches, and trimming drops whole nodes. A node has the same size limits as
//! in Redis, because clients can see those limits in how much an approximate trim (`~`) removes.

use std::collections::VecDeque;
use std::ops::RangeInclusive;

use super::StreamId;

const MAX_NODE_ENTRIES: usize = 100;
const MAX_NODE_BYTES: usize = 4096;
/// A short string's length is stored as one byte. A longer string's is stored as this byte and then a `u32`.
const LONG_LENGTH_MARKER: u8 = u8::MAX;

#[derive(Clone, Debug, Default)]
pub(crate) struct Entries {
    /// No node is empty.
    nodes: VecDeque<Node>,
    len: usize,
    heap_bytes: usize,
}

#[derive(Clone, Debug, Default)]
struct Node {
    /// The entries that have not been removed, in order.
    headers: Vec<EntryHeader>,
    /// Each entry's fields and values, with a length before each. A removed entry's bytes stay until the node
    /// is dropped.
    bytes: Vec<u8>,
    /// How many entries were added, the removed ones included.
    added: usize,
    /// The ID that was added last, even if its entry has been removed.
    last_added: StreamId,
}

#[derive(Clone, Copy, Debug)]
struct EntryHeader {
    id: StreamId,
    /// Where the entry starts in the node's `bytes`.
    offset: u32,
    /// How many fields and values the entry has.
    string_count: u32,
}

/// An entry's fields and values, alternating.
#[derive(Clone, Debug)]
pub(crate) struct Fields<'a> {
    bytes: &'a [u8],
    remaining: usize,
}

impl<'a> Iterator for Fields<'a> {
    type Item = &'a [u8];

    #[inline]
    fn next(&mut self) -> Option<&'a [u8]> {
        self.remaining = self.remaining.checked_sub(1)?;
        let len = match *self.bytes.split_off_first()? {
            LONG_LENGTH_MARKER => u32::from_le_bytes(self.bytes.split_off(..4)?.try_into().ok()?) as usize,
            short => short.into(),
        };
        self.bytes.split_off(..len)
    }

    fn size_hint(&self) -> (usize, Option<usize>) {
        (self.remaining, Some(self.remaining))
    }
}

impl ExactSizeIterator for Fields<'_> {}

/// How far to trim.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Threshold {
    MaxLen(usize),
    MinId(StreamId),
}

impl Node {
    fn heap_bytes(&self) -> usize {
        size_of::<Node>() + self.headers.capacity() * size_of::<EntryHeader>() + self.bytes.capacity()
    }

    fn last_id(&self) -> StreamId {
        self.headers[self.headers.len() - 1].id
    }

    /// The indexes in `headers` of the entries with these IDs.
    fn headers_in(&self, ids: &RangeInclusive<StreamId>) -> std::ops::Range<usize> {
        let start = self.headers.partition_point(|header| header.id < *ids.start());
        let end = match self.last_id() <= *ids.end() {
            true => self.headers.len(),
            false => self.headers.partition_point(|header| header.id <= *ids.end()),
        };
        start..end.max(start)
    }

    fn fields(&self, header: &EntryHeader) -> Fields<'_> {
        Fields { bytes: &self.bytes[header.offset as usize..], remaining: header.string_count as usize }
    }
}

impl Entries {
    pub fn len(&self) -> usize {
        self.len
    }

    pub fn node_count(&self) -> usize {
        self.nodes.len()
    }

    pub(super) fn heap_bytes(&self) -> usize {
        self.heap_bytes
    }

    pub fn first_id(&self) -> Option<StreamId> {
        self.nodes.front().map(|node| node.headers[0].id)
    }

    pub fn last_id(&self) -> Option<StreamId> {
        self.nodes.back().map(Node::last_id)
    }

    pub fn get(&self, id: StreamId) -> Option<Fields<'_>> {
        let node = self.nodes.get(self.first_node_reaching(id))?;
        Some(node.fields(&node.headers[node.headers.binary_search_by_key(&id, |header| header.id).ok()?]))
    }

    pub fn contains(&self, id: StreamId) -> bool {
        self.get(id).is_some()
    }

    pub fn range(
        &self,
        ids: RangeInclusive<StreamId>,
    ) -> impl DoubleEndedIterator<Item = (StreamId, Fields<'_>)> + Clone {
        self.nodes.range(self.nodes_overlapping(&ids)).flat_map(move |node| {
            node.headers[node.headers_in(&ids)].iter().map(|header| (header.id, node.fields(header)))
        })
    }

    pub fn iter(&self) -> impl DoubleEndedIterator<Item = (StreamId, Fields<'_>)> + Clone {
        self.range(StreamId::ZERO..=StreamId::MAX)
    }

    /// The entries whose IDs are greater than `id`.
    pub fn after(&self, id: StreamId) -> impl Iterator<Item = (StreamId, Fields<'_>)> + Clone {
        let no_ids = StreamId::MAX..=StreamId::ZERO;
        self.range(id.next().map_or(no_ids, |next| next..=StreamId::MAX))
    }

    /// The index of the first node whose last ID is `id` or greater.
    fn first_node_reaching(&self, id: StreamId) -> usize {
        self.nodes.partition_point(|node| node.last_id() < id)
    }

    fn nodes_overlapping(&self, ids: &RangeInclusive<StreamId>) -> std::ops::Range<usize> {
        let start = self.first_node_reaching(*ids.start());
        let end = match self.last_id() <= Some(*ids.end()) {
            true => self.nodes.len(),
            false => self.first_node_reaching(*ids.end()) + 1,
        };
        start..end.max(start)
    }

    /// Adds an entry, whose ID must be greater than all the others.
    pub(super) fn push(&mut self, id: StreamId, fields: &[&[u8]]) {
        let size: usize = fields.iter().map(|string| 1 + string.len()).sum();
        let has_room =
            |node: &Node| node.added < MAX_NODE_ENTRIES && node.bytes.len() + size < MAX_NODE_BYTES;
        if !self.nodes.back().is_some_and(has_room) {
            self.start_node();
        }
        let node = self.nodes.back_mut().expect("there is a node with room");
        self.heap_bytes -= node.heap_bytes();
        node.headers.push(EntryHeader {
            id,
            offset: node.bytes.len() as u32,
            string_count: fields.len() as u32,
        });
        // `size` counts one byte for each string's length, but a long string's length needs a `u32` as well.
        let max_long_strings = (size / usize::from(LONG_LENGTH_MARKER)).min(fields.len());
        node.bytes.reserve(size + size_of::<u32>() * max_long_strings);
        for string in fields {
            match u8::try_from(string.len()) {
                Ok(short) if short != LONG_LENGTH_MARKER => node.bytes.push(short),
                _ => node
                    .bytes
                    .extend([LONG_LENGTH_MARKER].into_iter().chain((string.len() as u32).to_le_bytes())),
            }
            node.bytes.extend_from_slice(string);
        }
        (node.added, node.last_added) = (node.added + 1, id);
        self.heap_bytes += node.heap_bytes();
        self.len += 1;
    }

    /// Appends an empty node, and frees the spare capacity of the node before it, which will not grow again.
    fn start_node(&mut self) {
        if let Some(full) = self.nodes.back_mut() {
            self.heap_bytes -= full.heap_bytes();
            full.headers.shrink_to_fit();
            full.bytes.shrink_to_fit();
            self.heap_bytes += full.heap_bytes();
        }
        self.nodes.push_back(Node::default());
        self.heap_bytes += size_of::<Node>();
    }

    pub(super) fn remove(&mut self, ids: RangeInclusive<StreamId>) {
        // Only the first and the last of these nodes can keep any entries, so the emptied ones are adjacent.
        let mut emptied = 0..0;
        for index in self.nodes_overlapping(&ids) {
            let node = &mut self.nodes[index];
            self.len -= node.headers.drain(node.headers_in(&ids)).len();
            if node.headers.is_empty() {
                self.heap_bytes -= node.heap_bytes();
                let first_emptied = if emptied.is_empty() { index } else { emptied.start };
                emptied = first_emptied..index + 1;
            }
        }
        self.nodes.drain(emptied);
    }

    /// Returns the ranges of IDs that a trim would remove, and the number of entries in those ranges.
    ///
    /// The trim stops before a node that would take it past `limit` entries. With `whole_nodes_only`, it also
    /// stops before a node that it could only partly remove. Entries for which `is_kept` returns true are
    /// skipped.
    pub fn plan_trim(
        &self,
        threshold: Threshold,
        limit: usize,
        whole_nodes_only: bool,
        is_kept: Option<&dyn Fn(StreamId) -> bool>,
    ) -> (Vec<RangeInclusive<StreamId>>, usize) {
        let (mut ranges, mut removed) = (Vec::<RangeInclusive<_>>::new(), 0);
        // Whether the previous entry is to be removed, so that the next removal can join its range.
        let mut extends_last_range = false;
        for node in &self.nodes {
            let is_whole_node_trimmed = match threshold {
                Threshold::MaxLen(max_len) => self.len - removed - node.headers.len() >= max_len,
                Threshold::MinId(min_id) => node.last_added < min_id,
            };
            if removed + node.headers.len() > limit || (whole_nodes_only && !is_whole_node_trimmed) {
                break;
            }
            // The node is handled in one step if all of it goes, and otherwise entry by entry.
            let step = if is_whole_node_trimmed && is_kept.is_none() { node.headers.len() } else { 1 };
            for headers in node.headers.chunks(step) {
                let (first, last) = (headers[0].id, headers[headers.len() - 1].id);
                match threshold {
                    Threshold::MaxLen(max_len) if self.len - removed <= max_len => break,
                    Threshold::MinId(min_id) if first >= min_id => break,
                    _ if is_kept.is_some_and(|is_kept| is_kept(first)) => extends_last_range = false,
                    _ => {
                        let start =
                            ranges.pop_if(|_| extends_last_range).map_or(first, |range| *range.start());
                        ranges.push(start..=last);
                        (removed, extends_last_range) = (removed + headers.len(), true);
                    }
                }
            }
            if !is_whole_node_trimmed {
                break;
            }
        }
        (ranges, removed)
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use super::*;

    #[test]
    fn entries_agree_with_a_map_and_give_all_their_memory_back() {
        let mut random = fastrand::Rng::with_seed(3);
        let (mut entries, mut oracle) = (Entries::default(), BTreeMap::new());
        let id = |ms| StreamId { ms, sequence: 1 };
        for ms in 1..3000 {
            // An occasional value is long enough to need the long form of its length, or to fill a node.
            let value = vec![ms as u8; if random.u8(..40) == 0 { random.usize(250..5000) } else { 3 }];
            entries.push(id(ms), &[b"field", &value]);
            oracle.insert(id(ms), vec![b"field".to_vec(), value]);
            let start = random.u64(..=ms);
            // Most ranges are a single ID, and an occasional range spans several nodes.
            let ids = id(start)..=id(start + if random.u8(..20) == 0 { random.u64(..400) } else { 0 });
            let found =
                entries.range(ids.clone()).map(|(id, fields)| (id, fields.map(<[u8]>::to_vec).collect()));
            assert!(found.eq(oracle.range(ids.clone()).map(|(&id, fields)| (id, fields.clone()))));
            assert_eq!(entries.contains(id(start)), oracle.contains_key(&id(start)));
            if random.u8(..8) == 0 {
                entries.remove(ids.clone());
                oracle.retain(|id, _| !ids.contains(id));
            }
            assert_eq!(entries.len(), oracle.len());
        }
        entries.remove(StreamId::ZERO..=StreamId::MAX);
        assert_eq!((entries.len(), entries.node_count(), entries.heap_bytes()), (0, 0, 0));
    }
}
