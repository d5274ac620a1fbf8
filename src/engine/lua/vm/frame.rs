//! The [`Lua`] handle, and the checks that keep every stack operation within bounds.
//!
//! Lua gives each call of a *native function* (one written in Rust) its own part of the stack. A [`Frame`]
//! tracks the height of that part, so that a check is a comparison and not a call into Lua. It also tracks
//! which values are *pinned*. While Rust borrows the bytes of a string on the stack, that string and all the
//! values below it are pinned, and must not be popped, moved or replaced.

use std::cell::Cell;
use std::ffi::c_int;

use mlua::ffi;

use super::Shared;

/// A place on the stack: 1 is the bottom and -1 the top.
pub(in crate::engine::lua) type Index = c_int;

/// A handle on the stack of the running native function, or of the main thread if none runs.
#[derive(Clone, Copy)]
pub(in crate::engine::lua) struct Lua<'a> {
    pub(super) frame: &'a Frame,
    /// The state that all native functions of this VM share.
    pub shared: &'a Shared,
}

/// The state of one function's part of the stack. The invariant is `pinned_until_end <= pinned <= top <=
/// capacity`.
pub(super) struct Frame {
    pub state: *mut ffi::lua_State,
    /// Whether this is a native function's frame. The outermost frame has no function, and so no upvalues.
    pub is_native: bool,
    /// How many values the stack has.
    top: Cell<Index>,
    /// How many values Lua has made room for.
    capacity: Cell<Index>,
    /// The values up to this index are pinned.
    pinned: Cell<Index>,
    /// The values up to this index stay pinned until the frame ends.
    pinned_until_end: Cell<Index>,
}

impl Frame {
    /// # Safety
    /// `state` is a VM's main thread, which outlives the frame, runs no function and has no other frame.
    #[inline]
    pub unsafe fn outermost(state: *mut ffi::lua_State) -> Frame {
        // SAFETY: the caller guarantees that `state` is live.
        let top = unsafe { ffi::lua_gettop(state) };
        let is_native = false;
        Frame::new(state, is_native, top, top.max(ffi::LUA_MINSTACK))
    }

    /// # Safety
    /// Lua has just called a C function with `state`, and the frame ends before that function does.
    #[inline]
    pub unsafe fn of_native(state: *mut ffi::lua_State) -> Frame {
        // SAFETY: the caller guarantees that `state` is live.
        let top = unsafe { ffi::lua_gettop(state) };
        let is_native = true;
        Frame::new(state, is_native, top, top + ffi::LUA_MINSTACK)
    }

    #[inline]
    fn new(state: *mut ffi::lua_State, is_native: bool, top: Index, capacity: Index) -> Frame {
        let (top, capacity) = (Cell::new(top), Cell::new(capacity));
        Frame { state, is_native, top, capacity, pinned: Cell::new(0), pinned_until_end: Cell::new(0) }
    }

    #[inline]
    pub fn top(&self) -> Index {
        // SAFETY: the state outlives the frame.
        debug_assert_eq!(self.top.get(), unsafe { ffi::lua_gettop(self.state) });
        self.top.get()
    }

    /// Converts an index to a positive one. Returns `None` for an index past the top, such as that of a
    /// missing argument.
    #[inline]
    pub fn absolute_index(&self, index: Index) -> Option<Index> {
        let top = self.top();
        if index > 0 {
            return (index <= top).then_some(index);
        }
        assert!(index < 0 && index >= -top, "the index is below the Lua stack");
        Some(top + 1 + index)
    }

    /// Converts an index to a positive one. Panics if there is no such value.
    #[inline]
    pub fn existing_index(&self, index: Index) -> Index {
        self.absolute_index(index).expect("the index is above the Lua stack")
    }

    /// Like [`Self::existing_index`], but also panics if the value is pinned.
    #[inline]
    pub fn movable_index(&self, index: Index) -> Index {
        let index = self.existing_index(index);
        assert!(index > self.pinned_count(), "a borrowed Lua string must stay on the stack");
        index
    }

    /// Prepares for a call of the C API that pops `pops` values and then pushes `pushes`: checks the pops,
    /// makes room for the pushes and records the new height. Returns the state for that call, which must
    /// follow before anything can panic.
    #[inline]
    pub fn begin_operation(&self, pops: c_int, pushes: c_int) -> *mut ffi::lua_State {
        let top = self.top();
        if pops != 0 {
            assert!(
                pops > 0 && pops <= top - self.pinned_count(),
                "a popped Lua value is missing or borrowed"
            );
        }
        if pushes > pops {
            self.reserve(pushes - pops);
        }
        self.top.set(top - pops + pushes);
        self.state
    }

    /// Reads the stack's height from Lua, after an operation with a varying number of results.
    #[inline]
    pub fn reload_top(&self) {
        // SAFETY: the state outlives the frame.
        self.top.set(unsafe { ffi::lua_gettop(self.state) });
        self.capacity.set(self.capacity.get().max(self.top.get()));
    }

    /// Makes room for `count` more values, or panics if the stack is full.
    #[inline]
    pub fn reserve(&self, count: c_int) {
        if count > self.capacity.get() - self.top.get() {
            self.grow_or_panic(count);
        }
    }

    #[cold]
    fn grow_or_panic(&self, count: c_int) {
        assert!(self.grow(count), "the Lua stack is full");
    }

    /// Makes room for `count` more values, or returns false if the frame would exceed Lua's limit of 8,000.
    #[inline]
    pub fn grow(&self, count: c_int) -> bool {
        // SAFETY: `lua_checkstack` reports failure through its result, and does not raise a Lua error.
        let has_room = count >= 0 && unsafe { ffi::lua_checkstack(self.state, count) } != 0;
        if has_room {
            self.capacity.set(self.capacity.get().max(self.top.get() + count));
        }
        has_room
    }

    #[inline]
    pub fn pinned_count(&self) -> Index {
        self.pinned.get()
    }

    /// Pins the values up to the positive `index` until the frame ends.
    #[inline]
    pub fn pin(&self, index: Index) {
        self.pinned_until_end.set(self.pinned_until_end.get().max(index));
        self.pinned.set(self.pinned_count().max(index));
    }

    /// Pins the values up to the positive `index` while `work` runs.
    #[inline]
    pub fn pin_during<T>(&self, index: Index, work: impl FnOnce() -> T) -> T {
        let before = self.pinned.replace(self.pinned_count().max(index));
        let result = work();
        self.pinned.set(before.max(self.pinned_until_end.get()));
        result
    }

    /// Unpins all values. The exclusive borrow proves that no handle, and so no borrowed string, is left.
    pub fn unpin_all(&mut self) {
        (self.pinned, self.pinned_until_end) = (Cell::new(0), Cell::new(0));
    }
}
