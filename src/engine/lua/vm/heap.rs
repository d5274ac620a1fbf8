//! Lua's allocator, and the schedule of garbage collection.
//!
//! Small blocks that Lua frees are kept in a free list for their size, since the next script will need the
//! same sizes again.
//!
//! A script that exceeds its memory limit is always stopped the next time that its limits are checked. But
//! the allocation that crosses the limit fails only if it is large and Lua's own code asks for it. Small
//! allocations must succeed, because Lua needs them to report the error. Allocations for Rust code must
//! succeed, because Lua would raise the error with a `longjmp` over that code's destructors.

use std::alloc::{self, Layout};
use std::cell::Cell;
use std::ffi::{c_int, c_void};
use std::ptr;

use mlua::ffi;

use super::{Lua, Shared};
use crate::engine::lua::limits::{self, Stop};

/// Sizes are rounded up to a multiple of this, and each multiple has its own free list.
const SIZE_STEP_BYTES: usize = 16;
/// The largest block that goes to a free list.
const MAX_FREE_LIST_BLOCK_BYTES: usize = 256;
/// An allocation up to this size succeeds even past the memory limit, since Lua needs such blocks to report
/// the error.
const NEVER_REFUSED_BYTES: usize = 64 << 10;
/// An upper bound on the size of one block, far above a script's memory limit. The bound also keeps every
/// table below the 2²⁶ keys at which Lua raises "table overflow". So Rust code can set a table's key without
/// the risk that this error jumps over its destructors.
const MAX_BLOCK_BYTES: usize = 1 << 30;
/// How much the free lists may hold. Debug builds keep little, so that memory checkers see most frees.
const MAX_FREE_BYTES: usize = if cfg!(debug_assertions) { 1 << 10 } else { 1 << 20 };
/// How much is allocated before garbage is collected: enough to be worth a collection's fixed cost, and
/// little enough to stay in the processor's cache.
const MIN_BYTES_BETWEEN_COLLECTIONS: usize = 256 << 10;

#[derive(Default)]
pub(in crate::engine::lua) struct Heap {
    /// The bytes that Lua has allocated, plus the bytes that library functions written in Rust hold for the
    /// script.
    used: Cell<usize>,
    /// The value of `used` at which the running script is stopped.
    limit: Cell<usize>,
    /// How much more may be allocated before a collection is due. It is negative once one is due.
    bytes_until_collection: Cell<isize>,
    /// The bytes that survived the last collection.
    live: Cell<usize>,
    /// Whether Lua's own code is running, and not Rust code, so that an allocation may fail.
    pub(super) allocation_may_fail: Cell<bool>,
    /// The first free block of each size, or null. A free block starts with the address of the next.
    free_lists: [Cell<*mut u8>; MAX_FREE_LIST_BLOCK_BYTES / SIZE_STEP_BYTES + 1],
    /// The total size of the blocks in `free_lists`.
    free_bytes: Cell<usize>,
}

fn layout(size: usize) -> Layout {
    assert!(size < MAX_BLOCK_BYTES, "Lua's blocks are within the memory limit");
    Layout::from_size_align(
        size.next_multiple_of(SIZE_STEP_BYTES),
        align_of::<f64>().max(align_of::<usize>()),
    )
    .expect("the size is small and the alignment a power of two")
}

impl Heap {
    pub fn used(&self) -> usize {
        self.used.get()
    }

    /// How much work to count towards the script's time limit for iterating over a table of unknown capacity.
    /// The amount is proportional to the heap's size, since no table is larger than the heap.
    pub fn table_walk_work(&self) -> usize {
        const HEAP_BYTES_PER_WORK_UNIT: usize = 4096;
        self.used() / HEAP_BYTES_PER_WORK_UNIT
    }

    /// Sets the limit for a script that is about to start, relative to the memory that is already in use.
    pub(super) fn reset_limit(&self) {
        self.limit.set(self.used() + limits::MAX_MEMORY_BYTES);
    }

    #[inline]
    pub(super) fn has_room(&self, bytes: usize) -> bool {
        self.used().saturating_add(bytes) <= self.limit.get()
    }

    /// Counts a change in the memory that Lua, or a library function written in Rust, holds for the script.
    #[inline]
    pub fn count_resize(&self, old_bytes: usize, new_bytes: usize) {
        self.used.set(self.used() + new_bytes - old_bytes);
    }

    #[inline]
    fn allocate_block(&self, size: usize) -> *mut u8 {
        let size_class = size.div_ceil(SIZE_STEP_BYTES);
        if let Some(list) = self.free_lists.get(size_class).filter(|list| !list.get().is_null()) {
            self.free_bytes.set(self.free_bytes.get() - size_class * SIZE_STEP_BYTES);
            // SAFETY: a free block starts with the address of the next.
            return list.replace(unsafe { list.get().cast::<*mut u8>().read() });
        }
        // SAFETY: Lua never asks for a block of no size.
        let block = unsafe { alloc::alloc(layout(size)) };
        if block.is_null() { alloc::handle_alloc_error(layout(size)) } else { block }
    }

    /// # Safety
    /// `block` came from [`Self::allocate_block`] for `size`, and is not used again.
    #[inline]
    unsafe fn free_block(&self, block: *mut u8, size: usize) {
        let size_class = size.div_ceil(SIZE_STEP_BYTES);
        let free_bytes = self.free_bytes.get() + size_class * SIZE_STEP_BYTES;
        match self.free_lists.get(size_class) {
            Some(list) if free_bytes <= MAX_FREE_BYTES => {
                self.free_bytes.set(free_bytes);
                // SAFETY: every block is large enough, and aligned, for an address.
                unsafe { block.cast::<*mut u8>().write(list.replace(block)) }
            }
            // SAFETY: this is the layout that the block was allocated with.
            _ => unsafe { alloc::dealloc(block, layout(size)) },
        }
    }
}

impl Drop for Heap {
    fn drop(&mut self) {
        for (size_class, list) in self.free_lists.iter().enumerate() {
            while !list.get().is_null() {
                // SAFETY: the list is not empty, so this takes one of its blocks, which have this layout.
                unsafe {
                    alloc::dealloc(
                        self.allocate_block(size_class * SIZE_STEP_BYTES),
                        layout(size_class * SIZE_STEP_BYTES),
                    )
                }
            }
        }
    }
}

/// Allocates, resizes or frees a block for Lua.
///
/// # Safety
/// Only Lua calls this, as a `lua_Alloc` whose context is a [`Shared`].
pub(super) unsafe extern "C" fn allocate(
    context: *mut c_void,
    old: *mut c_void,
    old_size: usize,
    size: usize,
) -> *mut c_void {
    // SAFETY: the context is the VM's `Shared`, which outlives the Lua state.
    let Shared { heap, meter, .. } = unsafe { &*context.cast::<Shared>() };
    let mut new = ptr::null_mut();
    if size > 0 {
        if size > old_size && !heap.has_room(size - old_size) {
            meter.stop(Stop::OutOfMemory);
            if size > NEVER_REFUSED_BYTES && heap.allocation_may_fail.get() {
                return ptr::null_mut();
            }
        }
        heap.bytes_until_collection.set(heap.bytes_until_collection.get().saturating_sub_unsigned(size));
        new = heap.allocate_block(size);
    }
    if !old.is_null() {
        // SAFETY: Lua passes a block from this allocator with its size, and does not use the block again.
        unsafe {
            if size > 0 {
                ptr::copy_nonoverlapping(old.cast(), new, old_size.min(size));
            }
            heap.free_block(old.cast(), old_size);
        }
    }
    heap.count_resize(old_size, size);
    new.cast()
}

impl Lua<'_> {
    #[inline]
    pub fn collection_is_due(self) -> bool {
        self.shared.heap.bytes_until_collection.get() < 0
    }

    /// Collects all garbage between two scripts, and schedules the next collection.
    ///
    /// This also sets Lua's automatic collection to start well after the next scheduled one. The automatic
    /// collection therefore runs only inside a script that allocates a lot.
    pub fn collect(self) {
        let heap = &self.shared.heap;
        // Cycles are repeated until the heap's size has settled. One cycle is not enough if the size has
        // changed much: `pause_percent` is computed from the previous size, and Lua's buffers shrink only by
        // half in each cycle.
        loop {
            // Lua's *pause* is the heap size at which Lua next collects, as a percentage of the live size.
            // Lua reads it at the end of a cycle. `pause_percent` means twice the live size, plus up to four
            // times `MIN_BYTES_BETWEEN_COLLECTIONS`. The `max` keeps the percentage bounded for a tiny heap.
            let pause_percent = 200
                + 400 * MIN_BYTES_BETWEEN_COLLECTIONS
                    / heap.live.get().max(MIN_BYTES_BETWEEN_COLLECTIONS / 16);
            let usual_pause = self.control_collector(ffi::LUA_GCSETPAUSE, pause_percent as c_int);
            self.run_collector_cycle();
            self.control_collector(ffi::LUA_GCSETPAUSE, usual_pause);
            let previous = heap.live.replace(heap.used());
            let has_settled = heap.used().abs_diff(previous) <= MIN_BYTES_BETWEEN_COLLECTIONS + previous / 8;
            if has_settled {
                break;
            }
        }
        heap.bytes_until_collection.set(MIN_BYTES_BETWEEN_COLLECTIONS.max(heap.used() / 2) as isize);
    }

    /// Runs one cycle of the collector.
    pub fn run_collector_cycle(self) {
        // The VM sets the collector's step multiplier to 0, which makes a single step run a whole cycle.
        let step_size = 0;
        self.control_collector(ffi::LUA_GCSTEP, step_size);
    }

    fn control_collector(self, operation: c_int, value: c_int) -> c_int {
        // SAFETY: this cannot raise an error, since there are no finalizers and no allocation fails while
        // Rust code runs.
        unsafe { ffi::lua_gc(self.frame.state, operation, value) }
    }
}
