//! Calling Lua functions from Rust, creating coroutines, and inspecting the call stack.

use std::ffi::{CStr, c_char, c_int};
use std::ptr::NonNull;

use mlua::ffi;

use super::{Index, Lua, LuaResult, Raised};

const ONE_RESULT: c_int = 1;
/// The handler index that tells `lua_pcall` to use no error handler.
const NO_HANDLER: Index = 0;

/// What Lua knows about a function on the call stack.
pub(in crate::engine::lua) struct FunctionInfo {
    /// The name by which the function was called.
    pub name: Vec<u8>,
    /// Whether the function was called as `object:name()`.
    pub is_method: bool,
    /// Whether the function is written in Rust or C.
    pub is_native: bool,
    /// The name of the function's source, such as `@user_script`.
    pub source: Vec<u8>,
    /// The source's name as error messages give it.
    pub short_source: Vec<u8>,
    /// The line that the function is running, or -1 for a native function.
    pub line: c_int,
}

impl Lua<'_> {
    /// Calls the function below the top `arguments` values, and replaces the function and its arguments with
    /// its first result, or with its error.
    pub fn call(self, arguments: c_int) -> LuaResult {
        self.protected_call(arguments, ONE_RESULT, None)
    }

    /// As [`Self::call`], but keeps every result.
    pub fn call_for_all_results(self, arguments: c_int) -> LuaResult {
        self.protected_call(arguments, ffi::LUA_MULTRET, None)
    }

    /// As [`Self::call`], but passes any error to the function at `handler` before the stack unwinds, as
    /// `xpcall` does.
    #[inline]
    pub fn call_with_handler(self, arguments: c_int, handler: Index) -> LuaResult {
        self.protected_call(arguments, ONE_RESULT, Some(handler))
    }

    #[inline]
    fn protected_call(self, arguments: c_int, results: c_int, handler: Option<Index>) -> LuaResult {
        assert!(arguments >= 0, "a Lua call cannot have a negative number of arguments");
        // The call pops the function and its arguments. `movable_index` panics if Rust still borrows any of
        // them.
        let function = self.frame.movable_index(-1 - arguments);
        let handler = handler.map_or(NO_HANDLER, |handler| self.frame.existing_index(handler));
        assert!(handler < function, "the error handler must be below the called function");
        // The allocator may refuse memory only inside a protected call, which catches the resulting error.
        self.shared.heap.allocation_may_fail.set(true);
        // SAFETY: the values exist and are not borrowed, and Lua makes room for the results. The call is
        // protected, and no panic unwinds out of it.
        let status = unsafe { ffi::lua_pcall(self.frame.state, arguments, results, handler) };
        self.shared.heap.allocation_may_fail.set(false);
        self.frame.reload_top();
        if status == ffi::LUA_OK { Ok(()) } else { Err(Raised::OnStack) }
    }

    /// Pushes a coroutine that will run the function at `function`.
    pub fn push_coroutine(self, function: Index) {
        let function = self.frame.existing_index(function);
        self.frame.reserve(2);
        let (pops, pushes) = (0, 1);
        let state = self.frame.begin_operation(pops, pushes);
        // SAFETY: this stack has room for the coroutine and for a copy of the function, and a new coroutine's
        // stack has room to receive that copy.
        unsafe { ffi::lua_xpush(state, ffi::lua_newthread(state), function) }
    }

    /// Makes room for `values` more values on a coroutine's stack. Does nothing if the value at `coroutine`
    /// is not a coroutine.
    ///
    /// Call this before resuming the coroutine. Lua's `resume` would grow the stack itself, but the allocator
    /// may refuse memory while Lua's code runs. The error would be raised in the coroutine, which is not yet
    /// running, so nothing could catch it. The allocator never refuses memory while Rust code runs.
    pub fn reserve_in_coroutine(self, coroutine: Index, values: c_int) {
        let Some(coroutine) = self.frame.absolute_index(coroutine).filter(|_| values > 0) else { return };
        // SAFETY: the value exists, and anything but a coroutine gives null.
        unsafe {
            if let Some(thread) = NonNull::new(ffi::lua_tothread(self.frame.state, coroutine)) {
                ffi::lua_checkstack(thread.as_ptr(), values);
            }
        }
    }

    /// Describes a function on the call stack. Level 0 is the running function, and 1 its caller.
    pub fn function_at(self, level: u8) -> Option<FunctionInfo> {
        // SAFETY: zeros are a valid `lua_Debug`, which Lua fills with null pointers or C strings.
        unsafe {
            let text =
                |text: *const c_char| if text.is_null() { b"?" } else { CStr::from_ptr(text).to_bytes() };
            let mut info: ffi::lua_Debug = std::mem::zeroed();
            if ffi::lua_getstack(self.frame.state, level.into(), &raw mut info) == 0 {
                return None;
            }
            // `n` asks for the function's name, `S` for its source and `l` for its current line.
            ffi::lua_getinfo(self.frame.state, c"nSl".as_ptr(), &raw mut info);
            Some(FunctionInfo {
                name: text(info.name).to_vec(),
                is_method: text(info.namewhat) == b"method",
                is_native: text(info.what) == b"C",
                source: text(info.source).to_vec(),
                short_source: text(info.short_src.as_ptr()).to_vec(),
                line: info.currentline,
            })
        }
    }
}
