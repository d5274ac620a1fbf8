//! The errors of opening and writing a data directory. Their messages are shown to the server's operator.

use std::io;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::PathBuf;

/// Ends the message of an error that stops a server from starting because data has been lost.
const RECOVERY_ADVICE: &str = "Nothing was changed. To start empty, which frees every lock, \
    move the directory aside; to keep what can be kept, see docs/journal.md";

/// Why a data directory could not be opened, or why a server stopped to protect its data.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum JournalError {
    /// Another server is using the directory.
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
        /// The operating system's error.
        cause: io::Error,
    },
    /// Data that had been synced to the disk has since been corrupted.
    #[error("{file} is damaged at offset {offset}. {RECOVERY_ADVICE}")]
    Damaged {
        /// The damaged file.
        file: PathBuf,
        /// Where its first bad record begins, in bytes.
        offset: u64,
    },
    /// A journal file is missing, and the later files hold only the changes that followed it.
    #[error("{file} is missing, and the later files build on it. {RECOVERY_ADVICE}")]
    Missing {
        /// The file that should be there.
        file: PathBuf,
    },
    /// The directory, or a file in it, was removed or replaced while the server was using it.
    #[error("{file} was removed or replaced while the server was using it, so a restart would lose data")]
    Removed {
        /// The file that is gone.
        file: PathBuf,
    },
    /// A bug made the server panic. It stopped at once, since its data may have been half changed.
    #[error("the server stopped because of a bug, and acknowledged nothing after it: {message}")]
    Panicked {
        /// The panic's message.
        message: String,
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
    /// Returns a function, for use with `map_err`, that wraps an I/O error with the action and path that
    /// failed.
    pub(super) fn io(action: &'static str, path: impl Into<PathBuf>) -> impl FnOnce(io::Error) -> Self {
        move |cause| JournalError::Io { action, path: path.into(), cause }
    }

    /// Makes an error from the payload that `catch_unwind` returned.
    pub(crate) fn from_panic(payload: &(dyn std::any::Any + Send)) -> JournalError {
        let text = payload.downcast_ref::<String>().map(String::as_str);
        let text = text.or_else(|| payload.downcast_ref::<&str>().copied());
        JournalError::Panicked { message: text.unwrap_or("a panic with no message").into() }
    }

    /// Runs `work`, and turns a panic into an error.
    pub(super) fn catching_panics(work: impl FnOnce() -> Result<(), Self>) -> Result<(), Self> {
        catch_unwind(AssertUnwindSafe(work)).unwrap_or_else(|payload| Err(Self::from_panic(&*payload)))
    }

    /// Whether the disk is full, or a quota or a limit on the size of files has been reached.
    pub(super) fn is_out_of_space(&self) -> bool {
        use io::ErrorKind::{FileTooLarge, QuotaExceeded, StorageFull};
        let Self::Io { cause, .. } = self else { return false };
        matches!(cause.kind(), StorageFull | QuotaExceeded | FileTooLarge)
    }
}
