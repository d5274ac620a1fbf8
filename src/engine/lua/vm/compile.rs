//! Source to function, and function to bytecode.

use std::ffi::{c_char, c_int, c_void};
use std::iter::{self, Chain, Once};
use std::slice::{self, Chunks};

use mlua::ffi;

use super::{Lua, Raised, Step};
use crate::engine::lua::limits;

/// Some source takes quadratic time to compile, so it is fed in pieces and the limits are checked between.
const PIECE_BYTES: usize = 4096;

struct Feed<'a> {
    lua: Lua<'a>,
    pieces: Chain<Once<&'a [u8]>, Chunks<'a, u8>>,
}

unsafe extern "C-unwind" fn read(
    _: *mut ffi::lua_State,
    feed: *mut c_void,
    len: *mut usize,
) -> *const c_char {
    // SAFETY: `compile` passes its `Feed`, and Lua a place for the length.
    let (feed, len) = unsafe { (&mut *feed.cast::<Feed>(), &mut *len) };
    let piece = feed.pieces.next().filter(|piece| feed.lua.work(piece.len()).is_ok()).unwrap_or_default();
    *len = piece.len();
    piece.as_ptr().cast()
}

unsafe extern "C-unwind" fn write(
    _: *mut ffi::lua_State,
    piece: *const c_void,
    len: usize,
    out: *mut c_void,
) -> c_int {
    if len > 0 {
        // SAFETY: `bytecode` passes its vector, and Lua `len` bytes.
        unsafe { (*out.cast::<Vec<u8>>()).extend_from_slice(slice::from_raw_parts(piece.cast(), len)) };
    }
    0
}

impl Lua<'_> {
    /// Pushes the function that `source` defines. Bytecode is never loaded: Lua does not verify it.
    pub fn compile(self, source: &[u8], name: &[u8]) -> Step {
        if source.len() > limits::SOURCE_BYTES {
            let limit = limits::SOURCE_BYTES >> 20;
            self.push_bytes(format!("script is longer than the limit of {limit} MiB").as_bytes());
            return Err(Raised);
        }
        // The parser does not keep the name from the collector, so the same string waits on the stack.
        self.push_bytes(name.split(|&byte| byte == 0).next().unwrap_or_default());
        // Lua takes for bytecode only what starts with its signature.
        let pieces = iter::once(&b" "[..]).chain(source.chunks(PIECE_BYTES));
        let mut feed = Feed { lua: self, pieces };
        // SAFETY: the parser runs protected, `feed` outlives it, and Lua's strings end in a zero.
        let status = unsafe {
            ffi::lua_load(self.state, read, (&raw mut feed).cast(), ffi::lua_tostring(self.state, -1))
        };
        self.remove(-2);
        if let Some(limit) = self.shared.meter.exceeded() {
            self.pop(1);
            self.push_bytes(crate::resp::Error::from(limit).text());
            return Err(Raised);
        }
        if status == ffi::LUA_OK { Ok(()) } else { Err(Raised) }
    }

    /// The function on top of the stack, in the format of `luac`.
    pub fn bytecode(self) -> Vec<u8> {
        let mut out = Vec::new();
        // SAFETY: the stack discipline, and `out` outlives the call.
        unsafe { ffi::lua_dump_(self.state, write, (&raw mut out).cast()) };
        out
    }
}
