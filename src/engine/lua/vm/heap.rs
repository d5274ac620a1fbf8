//! Lua's allocator and the pace of its collector.
//!
//! Small blocks that Lua frees wait in a list for their size, since the next script will want the same
//! again. Going over the limit always ends the script, but a request is refused only if it is large and
//! comes from Lua's own code: Lua needs small blocks to report an error, and Rust must not be jumped over.

use std::alloc::{self, Layout};
use std::cell::Cell;
use std::ffi::{c_int, c_void};
use std::ptr;

use mlua::ffi;

use super::{Lua, Shared};
use crate::engine::lua::limits::{self, Exceeded};

const GRAIN_BYTES: usize = 16;
const SMALL_BYTES: usize = 256;
const NEVER_REFUSED_BYTES: usize = 64 << 10;
/// Debug builds keep few spare blocks, so that memory checkers see most frees.
const SPARE_BYTES: usize = if cfg!(debug_assertions) { 1 << 10 } else { 1 << 20 };
/// The garbage that is worth a collection: enough to pay for marking, and little enough to stay in cache.
const GARBAGE_BYTES: usize = 256 << 10;

#[derive(Default)]
pub(in crate::engine::lua) struct Heap {
    used: Cell<usize>,
    limit: Cell<usize>,
    /// What may still be allocated before a collection is due.
    allowance: Cell<isize>,
    /// What survived the last collection.
    live: Cell<usize>,
    /// Whether Lua's own code is running, which can be refused memory.
    pub(super) refusable: Cell<bool>,
    spare: [Cell<*mut u8>; SMALL_BYTES / GRAIN_BYTES + 1],
    spare_bytes: Cell<usize>,
}

fn layout(size: usize) -> Layout {
    Layout::from_size_align(size.next_multiple_of(GRAIN_BYTES), align_of::<f64>().max(align_of::<usize>()))
        .expect("sizes are within the memory limit")
}

impl Heap {
    pub fn used(&self) -> usize {
        self.used.get()
    }

    /// The work to allow for one step that may walk any table.
    pub fn walking_work(&self) -> usize {
        self.used() / 4096
    }

    pub(super) fn start(&self) {
        self.limit.set(self.used() + limits::MEMORY_BYTES);
    }

    #[inline]
    pub(super) fn has_room(&self, bytes: usize) -> bool {
        self.used().saturating_add(bytes) <= self.limit.get()
    }

    /// Counts memory that a native function holds for the script.
    #[inline]
    pub fn resize(&self, old_bytes: usize, new_bytes: usize) {
        self.used.set(self.used() + new_bytes - old_bytes);
    }

    #[inline]
    fn take(&self, size: usize) -> *mut u8 {
        let grains = size.div_ceil(GRAIN_BYTES);
        if let Some(list) = self.spare.get(grains).filter(|list| !list.get().is_null()) {
            self.spare_bytes.set(self.spare_bytes.get() - grains * GRAIN_BYTES);
            // SAFETY: a spare block starts with the address of the next.
            return list.replace(unsafe { list.get().cast::<*mut u8>().read() });
        }
        // SAFETY: Lua never asks for a block of no size.
        let block = unsafe { alloc::alloc(layout(size)) };
        if block.is_null() { alloc::handle_alloc_error(layout(size)) } else { block }
    }

    /// # Safety
    /// `block` came from [`Self::take`] for `size`, and is not used again.
    #[inline]
    unsafe fn give_back(&self, block: *mut u8, size: usize) {
        let grains = size.div_ceil(GRAIN_BYTES);
        let spare_bytes = self.spare_bytes.get() + grains * GRAIN_BYTES;
        match self.spare.get(grains) {
            Some(list) if spare_bytes <= SPARE_BYTES => {
                self.spare_bytes.set(spare_bytes);
                // SAFETY: every block is large enough, and aligned, for an address.
                unsafe { block.cast::<*mut u8>().write(list.replace(block)) }
            }
            // SAFETY: this is the layout that it was allocated with.
            _ => unsafe { alloc::dealloc(block, layout(size)) },
        }
    }
}

impl Drop for Heap {
    fn drop(&mut self) {
        for (grains, list) in self.spare.iter().enumerate() {
            while !list.get().is_null() {
                // SAFETY: the list is not empty, so this takes one of its blocks, which have this layout.
                unsafe { alloc::dealloc(self.take(grains * GRAIN_BYTES), layout(grains * GRAIN_BYTES)) }
            }
        }
    }
}

/// # Safety
/// As `lua_Alloc`, with a [`Shared`] as the context.
pub(super) unsafe extern "C" fn allocate(
    context: *mut c_void,
    old: *mut c_void,
    old_size: usize,
    size: usize,
) -> *mut c_void {
    // SAFETY: the caller's promise.
    let Shared { heap, meter, .. } = unsafe { &*context.cast::<Shared>() };
    let mut new = ptr::null_mut();
    if size > 0 {
        if size > old_size && !heap.has_room(size - old_size) {
            meter.stop(Exceeded::Memory);
            if size > NEVER_REFUSED_BYTES && heap.refusable.get() {
                return ptr::null_mut();
            }
        }
        heap.allowance.set(heap.allowance.get().saturating_sub_unsigned(size));
        new = heap.take(size);
    }
    if !old.is_null() {
        // SAFETY: Lua passes a block of ours with its size, and forgets it.
        unsafe {
            if size > 0 {
                ptr::copy_nonoverlapping(old.cast(), new, old_size.min(size));
            }
            heap.give_back(old.cast(), old_size);
        }
    }
    heap.resize(old_size, size);
    new.cast()
}

impl Lua<'_> {
    #[inline]
    pub fn collection_is_due(self) -> bool {
        self.shared.heap.allowance.get() < 0
    }

    /// Collects all garbage. Lua's own trigger is set well past the point at which the next collection
    /// is due, so that it serves only a script that allocates much, and keeps that one's garbage in
    /// proportion to what it holds.
    pub fn collect(self) {
        let heap = &self.shared.heap;
        // The trigger is reckoned from the previous size, and Lua's buffers shrink only by half in a
        // cycle, so a large change takes more cycles.
        loop {
            let pause_percent = 200 + 400 * GARBAGE_BYTES / heap.live.get().max(GARBAGE_BYTES / 16);
            let usual = self.control_collector(ffi::LUA_GCSETPAUSE, pause_percent as c_int);
            self.collect_within_script();
            self.control_collector(ffi::LUA_GCSETPAUSE, usual);
            let previous = heap.live.replace(heap.used());
            if heap.used().abs_diff(previous) <= GARBAGE_BYTES + previous / 8 {
                break;
            }
        }
        heap.allowance.set(GARBAGE_BYTES.max(heap.used() / 2) as isize);
    }

    pub fn collect_within_script(self) {
        self.control_collector(ffi::LUA_GCSTEP, 0);
    }

    fn control_collector(self, operation: c_int, value: c_int) -> c_int {
        // SAFETY: there are no finalizers, and the allocator refuses Rust nothing, so this cannot raise.
        unsafe { ffi::lua_gc(self.state, operation, value) }
    }
}
