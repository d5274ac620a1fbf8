//! A vector in fixed-size pages, so that growing never copies more than one page.

use std::ops::{Index, IndexMut};

const PAGE_LEN: usize = 1024;

#[derive(Clone, Debug)]
pub(crate) struct Pages<T> {
    pages: Vec<Vec<T>>,
    len: usize,
}

impl<T> Default for Pages<T> {
    fn default() -> Self {
        Pages { pages: Vec::new(), len: 0 }
    }
}

impl<T> Pages<T> {
    pub fn len(&self) -> usize {
        self.len
    }

    /// Returns the new item's index.
    #[inline]
    pub fn push(&mut self, item: T) -> usize {
        let page = self.len / PAGE_LEN;
        if page == self.pages.len() {
            // The first page grows by doubling, which keeps small collections small.
            self.pages.push(Vec::with_capacity(if page == 0 { 0 } else { PAGE_LEN }));
        }
        self.pages[page].push(item);
        self.len += 1;
        self.len - 1
    }

    /// Removes an item, and moves the last item into its place.
    #[inline]
    pub fn swap_remove(&mut self, index: usize) -> T {
        self.len -= 1;
        let page = self.len / PAGE_LEN;
        let last = self.pages[page].pop().expect("the last page in use is not empty");
        // One spare page is kept. Otherwise pushing and removing at a page boundary would allocate every
        // time.
        self.pages.truncate(page + 2);
        if index == self.len { last } else { std::mem::replace(&mut self[index], last) }
    }
}

impl<T> Index<usize> for Pages<T> {
    type Output = T;

    #[inline]
    fn index(&self, index: usize) -> &T {
        &self.pages[index / PAGE_LEN][index % PAGE_LEN]
    }
}

impl<T> IndexMut<usize> for Pages<T> {
    #[inline]
    fn index_mut(&mut self, index: usize) -> &mut T {
        &mut self.pages[index / PAGE_LEN][index % PAGE_LEN]
    }
}
