//! Lists, which are stored as double-ended queues.

use std::collections::VecDeque;
use std::ops::{Deref, Range};

use super::{Blob, Edit, Effect};

/// An end of a list or of a sorted set. In a sorted set, the lowest score is on the left.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum End {
    Left,
    Right,
}

#[derive(Clone, Debug, Default)]
pub(crate) struct List {
    items: VecDeque<Blob>,
    /// The bytes that the items have allocated on the heap, not counting the queue's own buffer.
    item_bytes: usize,
}

impl Deref for List {
    type Target = VecDeque<Blob>;

    fn deref(&self) -> &VecDeque<Blob> {
        &self.items
    }
}

impl<'a> FromIterator<&'a [u8]> for List {
    fn from_iter<I: IntoIterator<Item = &'a [u8]>>(items: I) -> List {
        let items: VecDeque<_> = items.into_iter().map(Blob::from).collect();
        List { item_bytes: items.iter().map(Blob::heap_bytes).sum(), items }
    }
}

impl List {
    pub(super) fn heap_bytes(&self) -> usize {
        self.item_bytes + self.items.capacity() * size_of::<Blob>()
    }

    /// The item at one end.
    pub fn end(&self, end: End) -> Option<&Blob> {
        match end {
            End::Left => self.front(),
            End::Right => self.back(),
        }
    }

    fn shrink_if_mostly_empty(&mut self) {
        if self.items.len() < self.items.capacity() / 8 {
            self.items.shrink_to(self.items.len() * 2);
        }
    }
}

/// The methods that change a list in the store. Each change is recorded in the journal as an [`Effect`].
impl Edit<'_, List> {
    pub fn push(&mut self, end: End, item: &[u8]) {
        self.insert(if end == End::Left { 0 } else { self.len() }, item);
    }

    pub fn insert(&mut self, index: usize, item: &[u8]) {
        let list = self.change(Effect::ListInsert { index, item });
        let item = Blob::from(item);
        list.item_bytes += item.heap_bytes();
        match index {
            0 => list.items.push_front(item),
            _ if index == list.len() => list.items.push_back(item),
            _ => list.items.insert(index, item),
        }
    }

    pub fn set(&mut self, index: usize, item: &[u8]) {
        let list = self.change(Effect::ListSet { index, item });
        let old = std::mem::replace(&mut list.items[index], item.into());
        list.item_bytes = list.item_bytes + list.items[index].heap_bytes() - old.heap_bytes();
    }

    /// Drops `count` items, which the list must have, from one end.
    pub fn pop(&mut self, end: End, count: usize) {
        let len = self.len();
        self.keep(if end == End::Left { count..len } else { 0..len - count });
    }

    /// Drops every item outside `range`.
    pub fn keep(&mut self, range: Range<usize>) {
        let list = self.change(Effect::ListKeep { range: range.clone() });
        // The back is dropped first, so that the indexes in `range` stay valid.
        for dropped in [range.end..list.len(), 0..range.start] {
            list.item_bytes -= list.items.drain(dropped).map(|item| item.heap_bytes()).sum::<usize>();
        }
        list.shrink_if_mostly_empty();
    }

    /// Removes up to `limit` copies of `item`, starting at the end `from`, and returns how many were removed.
    pub fn remove(&mut self, item: &[u8], from: End, limit: usize) -> usize {
        let found = self.iter().enumerate().filter(|(_, other)| ***other == *item).map(|(index, _)| index);
        let mut indexes: Vec<_> = match from {
            End::Left => found.take(limit).collect(),
            End::Right => found.rev().take(limit).collect(),
        };
        indexes.sort_unstable();
        let (Some(&first), Some(&last)) = (indexes.first(), indexes.last()) else { return 0 };
        let list = self.change(Effect::ListRemove { item, from, max_count: indexes.len() });
        // Within `first..=last`, swap the items to keep to the front. That leaves the copies of `item` next
        // to each other, so that one `drain` removes them all.
        let mut kept_end = first;
        for index in first..=last {
            if *list.items[index] != *item {
                list.items.swap(kept_end, index);
                kept_end += 1;
            }
        }
        list.item_bytes -= list.items.drain(kept_end..=last).map(|item| item.heap_bytes()).sum::<usize>();
        list.shrink_if_mostly_empty();
        indexes.len()
    }
}
