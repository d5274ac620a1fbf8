//! The file operations that the journal needs, and their implementation on the real file system. They are
//! traits so that tests can substitute a simulated disk that loses power.

use std::fs::{self, TryLockError};
use std::io::{self, Read, Seek, Write};
use std::path::{Path, PathBuf};

use super::{JournalError, platform};

/// A data directory that no other server is using. Creating, renaming or removing a file is sure to survive a
/// power cut only after the directory has been synced.
pub(crate) trait Directory: Send + Sync {
    fn path(&self) -> &Path;
    fn list(&self) -> io::Result<Vec<String>>;
    fn open(&self, name: &str) -> io::Result<Box<dyn File>>;
    /// Creates a file, or empties it if it exists.
    fn create(&self, name: &str) -> io::Result<Box<dyn File>>;
    fn rename(&self, from: &str, to: &str) -> io::Result<()>;
    fn remove(&self, name: &str) -> io::Result<()>;
    fn sync(&self) -> io::Result<()>;
    /// The disk space that is available to this process's user.
    fn free_bytes(&self) -> io::Result<u64>;
}

/// An open file in a [`Directory`].
pub(crate) trait File: Read + Write + Seek + Send {
    fn truncate(&mut self, len: u64) -> io::Result<()>;
    fn sync(&mut self) -> io::Result<()>;
}

/// A directory on the real file system, locked against other servers until it is dropped.
pub(crate) struct SystemDirectory {
    path: PathBuf,
    /// Handles to the lock file and, on Unix, to the directory itself. Their locks keep other servers out.
    locks: Vec<fs::File>,
}

impl SystemDirectory {
    /// Creates the directory if need be, private to this user, and locks it.
    pub fn lock(path: &Path) -> Result<SystemDirectory, JournalError> {
        let path = std::path::absolute(path).map_err(JournalError::io("find", path))?;
        let missing_levels = path.ancestors().take_while(|directory| !directory.exists()).count();
        let mut builder = fs::DirBuilder::new();
        platform::make_directory_private(&mut builder);
        builder.recursive(true).create(&path).map_err(JournalError::io("create", &path))?;

        let lock_path = path.join("lock");
        if !lock_path.exists() {
            // Without a lock file, the directory and its parents may have just been created. Syncing each
            // parent makes them survive a power cut.
            for (level, parent) in path.ancestors().skip(1).enumerate() {
                // A failure counts only in a parent that gained a directory and that this user may open. The
                // higher ones may be on a file system that cannot sync.
                if let Err(cause) = platform::sync_directory(parent)
                    && level < missing_levels
                    && cause.kind() != io::ErrorKind::PermissionDenied
                {
                    return Err(JournalError::io("sync", parent)(cause));
                }
            }
        }
        let mut options = private_file_options();
        options.create(true);
        let locks = platform::open_for_locking(&path, &lock_path, options)
            .map_err(JournalError::io("write in", &path))?;
        let directory = SystemDirectory { path, locks };
        match directory.locks.iter().try_for_each(fs::File::try_lock) {
            Ok(()) => Ok(directory),
            Err(TryLockError::WouldBlock) => Err(JournalError::InUse { dir: directory.path.clone() }),
            Err(TryLockError::Error(cause)) => Err(JournalError::io("lock", &directory.path)(cause)),
        }
    }
}

impl Drop for SystemDirectory {
    /// Unlocks explicitly. Closing the handles would not be enough, because a child process shares them
    /// between its fork and its exec.
    fn drop(&mut self) {
        for lock in &self.locks {
            // If unlocking fails, closing the handle still releases the lock.
            let _ = lock.unlock();
        }
    }
}

fn private_file_options() -> fs::OpenOptions {
    let mut options = fs::OpenOptions::new();
    platform::make_file_private(&mut options);
    options.read(true).write(true);
    options
}

impl Directory for SystemDirectory {
    fn path(&self) -> &Path {
        &self.path
    }

    fn list(&self) -> io::Result<Vec<String>> {
        fs::read_dir(&self.path)?.map(|entry| Ok(entry?.file_name().to_string_lossy().into())).collect()
    }

    fn open(&self, name: &str) -> io::Result<Box<dyn File>> {
        Ok(Box::new(private_file_options().open(self.path.join(name))?))
    }

    fn create(&self, name: &str) -> io::Result<Box<dyn File>> {
        Ok(Box::new(private_file_options().create(true).truncate(true).open(self.path.join(name))?))
    }

    fn rename(&self, from: &str, to: &str) -> io::Result<()> {
        fs::rename(self.path.join(from), self.path.join(to))
    }

    fn remove(&self, name: &str) -> io::Result<()> {
        fs::remove_file(self.path.join(name))
    }

    fn sync(&self) -> io::Result<()> {
        platform::sync_directory(&self.path)
    }

    fn free_bytes(&self) -> io::Result<u64> {
        fs4::available_space(&self.path)
    }
}

impl File for fs::File {
    fn truncate(&mut self, len: u64) -> io::Result<()> {
        self.set_len(len)
    }

    fn sync(&mut self) -> io::Result<()> {
        self.sync_data()
    }
}
