//! The operations on the data directory that differ between Unix and Windows.

#[cfg(unix)]
pub(super) use self::unix::*;
#[cfg(windows)]
pub(super) use self::windows::*;

#[cfg(unix)]
mod unix {
    use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt};
    use std::path::Path;
    use std::{fs, io};

    pub fn make_directory_private(builder: &mut fs::DirBuilder) {
        builder.mode(0o700);
    }

    pub fn make_file_private(options: &mut fs::OpenOptions) {
        options.mode(0o600);
    }

    pub fn sync_directory(path: &Path) -> io::Result<()> {
        fs::File::open(path)?.sync_all()
    }

    /// Opens the directory itself and its lock file. Locking both keeps other servers out even if somebody
    /// removes the file.
    pub fn open_for_locking(
        directory: &Path,
        file: &Path,
        options: fs::OpenOptions,
    ) -> io::Result<Vec<fs::File>> {
        Ok(vec![fs::File::open(directory)?, options.open(file)?])
    }

    /// Whether a failure to open a file means that it has been removed.
    pub fn means_removed(error: &io::Error) -> bool {
        matches!(error.kind(), io::ErrorKind::NotFound | io::ErrorKind::NotADirectory)
    }
}

#[cfg(windows)]
mod windows {
    use std::os::windows::fs::OpenOptionsExt;
    use std::path::Path;
    use std::{fs, io};

    use windows_sys::Win32::Storage::FileSystem::{
        FILE_FLAG_BACKUP_SEMANTICS, FILE_SHARE_READ, FILE_SHARE_WRITE,
    };

    /// Does nothing, because a directory inherits its permissions from its parent.
    pub fn make_directory_private(_: &mut fs::DirBuilder) {}

    /// Does nothing, because a file inherits its permissions from its directory.
    pub fn make_file_private(_: &mut fs::OpenOptions) {}

    /// Windows opens a directory only with `FILE_FLAG_BACKUP_SEMANTICS`, and flushes it only if it is open
    /// for writing.
    pub fn sync_directory(path: &Path) -> io::Result<()> {
        fs::File::options().write(true).custom_flags(FILE_FLAG_BACKUP_SEMANTICS).open(path)?.sync_all()
    }

    /// Opens only the lock file, because Windows cannot lock a directory. The share mode leaves out
    /// `FILE_SHARE_DELETE`, so nobody can remove or rename the file while it is open.
    pub fn open_for_locking(
        _directory: &Path,
        file: &Path,
        mut options: fs::OpenOptions,
    ) -> io::Result<Vec<fs::File>> {
        Ok(vec![options.share_mode(FILE_SHARE_READ | FILE_SHARE_WRITE).open(file)?])
    }

    /// Whether a failure to open a file means that it has been removed. A file that is removed while it is
    /// open may keep its name until it is closed, and access to it is denied meanwhile.
    pub fn means_removed(error: &io::Error) -> bool {
        matches!(error.kind(), io::ErrorKind::NotFound | io::ErrorKind::PermissionDenied)
    }
}
