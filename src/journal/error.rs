//! What can go wrong with a data directory.

use std::io;
use std::path::PathBuf;

const WAY_OUT: &str = "Nothing was changed. To start empty, which frees every lock and resets every token, \
    move the directory aside; to keep what can be kept, see docs/journal.md";

/// Why a data directory could not be opened, or kept up to date.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum JournalError {
    /// Another server has the directory.
    #[error("{dir} is in use by another server: stop that one, or choose another directory")]
    InUse {
        /// The data directory.
        dir: PathBuf,
    },
    /// A read, a write or a sync failed.
    #[error("cannot {action} {path}: {cause}")]
    Io {
        /// What was being done, such as `write` or `sync`.
        action: &'static str,
        /// The file or directory.
        path: PathBuf,
        /// What the system said.
        cause: io::Error,
    },
    /// Something that had reached the disk is no longer as it was written.
    #[error("{file} is damaged at offset {offset}. {WAY_OUT}")]
    Damaged {
        /// The damaged file.
        file: PathBuf,
        /// Where its first bad record begins, in bytes.
        offset: u64,
    },
    /// A file that the later ones build on is gone.
    #[error("{file} is missing, and the later files build on it. {WAY_OUT}")]
    Missing {
        /// The file that should be there.
        file: PathBuf,
    },
    /// A later version of leasehold wrote the directory.
    #[error(
        "{file} has format {version} at offset 8, which is newer than this program reads. Nothing was \
         changed. Run the version of leasehold that wrote it, or a later one"
    )]
    NewerFormat {
        /// The file that cannot be read.
        file: PathBuf,
        /// Its format's number.
        version: u32,
    },
}

impl JournalError {
    /// For `map_err`.
    pub(super) fn io(action: &'static str, path: impl Into<PathBuf>) -> impl FnOnce(io::Error) -> Self {
        move |cause| JournalError::Io { action, path: path.into(), cause }
    }
}
