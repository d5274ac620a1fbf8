//! RESP, the Redis protocol. A [`Reader`] parses a connection's input into [`Args`]. Commands answer through
//! the [`Reply`] trait, which a [`Writer`] turns into bytes for the connection. For a client in the same
//! process, [`frames()`] decodes those bytes again. The modules `number`, `long_double`, `grisu` and
//! `memory_size` parse and print numbers exactly as Redis does.

mod args;
mod error;
mod frames;
mod grisu;
pub(crate) mod inline;
mod long_double;
pub(crate) mod memory_size;
pub(crate) mod number;
mod reader;
mod reply;
mod writer;

pub(crate) use args::{Args, OwnedArgs};
pub(crate) use error::{Error, Outcome};
pub(crate) use frames::frames;
#[cfg(any(test, fuzzing))]
pub(crate) use frames::take_frame;
pub(crate) use long_double::LongDouble;
pub(crate) use reader::{MAX_BUFFERED_BYTES, MAX_BULK_BYTES, Reader};
pub(crate) use reply::{Protocol, Reply};
pub(crate) use writer::Writer;

/// Returns the bytes before the first NUL, which is where Redis's C code would stop reading the string.
pub(crate) fn until_nul(bytes: &[u8]) -> &[u8] {
    &bytes[..memchr::memchr(0, bytes).unwrap_or(bytes.len())]
}
