//! The limits on scripts. Each is far above what lock scripts need.
//!
//! Fuzzing builds lower the limits on memory and time, so that the fuzzer reaches them often and quickly.

use std::time::Duration;

use crate::resp::Error;

/// The length of a script's source. The limit also keeps the lexer's 32-bit counters from overflowing.
pub(super) const MAX_SOURCE_BYTES: usize = 1 << 20;
/// The memory that a script may add to the heap. What earlier scripts left on the heap does not count.
pub(super) const MAX_MEMORY_BYTES: usize = if cfg!(fuzzing) { 4 << 20 } else { 256 << 20 };
pub(super) const MAX_CPU_TIME: Duration = Duration::from_millis(if cfg!(fuzzing) { 20 } else { 5000 });
/// The length of a pattern for `string.find` and similar functions.
pub(super) const MAX_PATTERN_BYTES: usize = 16 << 10;
/// How deeply a script's result may nest. Clients decode replies recursively, and an in-process client does
/// so on its caller's stack.
pub(super) const MAX_RESULT_DEPTH: usize = 64;
/// How many scripts from `EVAL` the cache keeps, as in Redis.
pub(super) const MAX_EVAL_SCRIPTS: usize = 500;
/// The memory for cached scripts from `EVAL`, and separately for those from `SCRIPT LOAD`.
pub(super) const MAX_CACHE_BYTES: usize = 64 << 20;

/// Library functions count their work in units, to decide when to check the limits. Processing this many
/// bytes of a string is one unit, as is processing one element of a table.
pub(super) const BYTES_PER_WORK_UNIT: usize = 8;

/// Fails with a message for the user if a script's source is too long.
pub(super) fn check_source_length(source: &[u8]) -> Result<(), String> {
    if source.len() > MAX_SOURCE_BYTES {
        return Err(format!("script is longer than the limit of {} MiB", MAX_SOURCE_BYTES >> 20));
    }
    Ok(())
}

/// Why a script was ended before it finished.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Stop {
    OutOfMemory,
    OutOfTime,
    /// Rust code that the script called has panicked. The panic resumes once Lua has returned.
    Panic,
}

impl From<Stop> for Error {
    fn from(reason: Stop) -> Error {
        match reason {
            Stop::OutOfMemory => {
                format!("ERR Script exceeded the limit of {} MiB of memory", MAX_MEMORY_BYTES >> 20)
            }
            Stop::OutOfTime => {
                format!("ERR Script exceeded the limit of {} s of CPU time", MAX_CPU_TIME.as_secs())
            }
            Stop::Panic => "ERR Script was ended by an internal error".to_owned(),
        }
        .into()
    }
}
