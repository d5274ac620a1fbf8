//! Compiles source into a function, and dumps a function as bytecode.

use std::ffi::{c_char, c_int, c_void};
use std::iter::{self, Chain, Once};
use std::slice::{self, Chunks};

use mlua::ffi;

use super::{Lua, LuaResult, Raised};
use crate::engine::lua::limits;

/// Some scripts take quadratic time to compile, so the parser gets the source in pieces of this size, and the
/// script's limits are checked between the pieces.
const PIECE_BYTES: usize = 4096;

/// The source code that the parser has not read yet.
struct Source<'a> {
    lua: Lua<'a>,
    pieces: Chain<Once<&'a [u8]>, Chunks<'a, u8>>,
}

/// Gives the parser the next piece of source, or nothing once the script has exceeded a limit.
///
/// # Safety
/// Only Lua calls this, as a `lua_Reader` whose context is a [`Source`].
unsafe extern "C-unwind" fn read(
    _: *mut ffi::lua_State,
    source: *mut c_void,
    len: *mut usize,
) -> *const c_char {
    // SAFETY: `compile` passes its `Source`, and Lua passes a valid place for the length.
    let (source, len) = unsafe { (&mut *source.cast::<Source>(), &mut *len) };
    let piece =
        source.pieces.next().filter(|piece| source.lua.count_work(piece.len()).is_ok()).unwrap_or_default();
    *len = piece.len();
    piece.as_ptr().cast()
}

/// Appends a piece of bytecode to the output, and returns 0, which tells Lua that the write succeeded.
///
/// # Safety
/// Only Lua calls this, as a `lua_Writer` whose context is a `Vec<u8>`.
unsafe extern "C-unwind" fn write(
    _: *mut ffi::lua_State,
    piece: *const c_void,
    len: usize,
    out: *mut c_void,
) -> c_int {
    if len > 0 {
        // SAFETY: `bytecode` passes its vector, and Lua passes `len` bytes.
        unsafe { (*out.cast::<Vec<u8>>()).extend_from_slice(slice::from_raw_parts(piece.cast(), len)) };
    }
    0
}

impl Lua<'_> {
    /// Pushes the function that `source` defines, or pushes an error message and returns `Raised::OnStack`.
    /// Bytecode is never loaded, because Lua does not verify it.
    pub fn compile(self, source: &[u8], name: &[u8]) -> LuaResult {
        if let Err(message) = limits::check_source_length(source) {
            self.push_bytes(message.as_bytes());
            return Err(Raised::OnStack);
        }
        // The parser does not protect the source's name from the garbage collector, so the name is kept on
        // the stack. Lua interns strings, so the pushed name is the same object that the parser uses.
        self.push_bytes(crate::resp::until_nul(name));
        // Lua reads input as bytecode only if it starts with a signature. The leading space prevents that.
        let mut source =
            Source { lua: self, pieces: iter::once(&b" "[..]).chain(source.chunks(PIECE_BYTES)) };
        let (pops, pushes) = (0, 1);
        let state = self.frame.begin_operation(pops, pushes);
        // SAFETY: `lua_load` catches the parser's errors and pushes exactly one value. `source` outlives the
        // call, and the name ends in a zero byte, as all Lua strings do.
        let status =
            unsafe { ffi::lua_load(state, read, (&raw mut source).cast(), ffi::lua_tostring(state, -1)) };
        // The function or the error message takes the name's place on the stack.
        self.replace(-2);
        // If a limit was exceeded, the parser may have seen only part of the source.
        if let Some(reason) = self.shared.meter.stopped() {
            self.pop(1);
            self.push_bytes(crate::resp::Error::from(reason).text());
            return Err(Raised::OnStack);
        }
        if status == ffi::LUA_OK { Ok(()) } else { Err(Raised::OnStack) }
    }

    /// The bytecode of the function on top of the stack, in the format of `luac`. Any other value gives no
    /// bytes.
    pub fn bytecode(self) -> Vec<u8> {
        // This panics if the stack is empty.
        self.frame.existing_index(-1);
        let mut out = Vec::new();
        // SAFETY: the value exists, and `out` outlives the call.
        unsafe { ffi::lua_dump_(self.frame.state, write, (&raw mut out).cast()) };
        out
    }
}
