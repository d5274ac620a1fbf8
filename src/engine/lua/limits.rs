//! What a script may use. Each limit is far above what lock scripts need. Fuzzing lowers two of
//! them, so that it meets them often and is not held up.

use std::time::Duration;

use crate::resp::Error;

/// Also keeps the lexer's 32-bit counters from overflowing.
pub(super) const SOURCE_BYTES: usize = 1 << 20;
/// Counted from the script's start, so that what others left behind is not held against it.
pub(super) const MEMORY_BYTES: usize = if cfg!(fuzzing) { 4 << 20 } else { 256 << 20 };
pub(super) const CPU_TIME: Duration = Duration::from_millis(if cfg!(fuzzing) { 20 } else { 5000 });
pub(super) const PATTERN_BYTES: usize = 16 << 10;
/// Readers of a reply recurse, and in-process they do so on the user's stack.
pub(super) const RESULT_DEPTH: usize = 64;
/// How many of the scripts that came with `EVAL` are kept, as in Redis.
pub(super) const EVAL_SCRIPTS: usize = 500;
/// For the scripts that came with `EVAL`, and again for those from `SCRIPT LOAD`.
pub(super) const CACHE_BYTES: usize = 64 << 20;

/// The limit that ended a script.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Exceeded {
    Memory,
    Time,
}

impl From<Exceeded> for Error {
    fn from(limit: Exceeded) -> Error {
        match limit {
            Exceeded::Memory => {
                format!("ERR Script exceeded the limit of {} MiB of memory", MEMORY_BYTES >> 20)
            }
            Exceeded::Time => {
                format!("ERR Script exceeded the limit of {} s of CPU time", CPU_TIME.as_secs())
            }
        }
        .into()
    }
}
