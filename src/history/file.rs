//! Stores a production server's incidents (unusual lock events, such as an expiry or a deadlock) in a file,
//! as one line of JSON each. The file is never synced, and a failure to write it only logs a warning.

use std::fs::{self, OpenOptions};
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::json;
use crate::engine::store::Incident;
use crate::log_limit::warn_limited;

const FILE_NAME: &str = "history.jsonl";

/// After this many bytes have been appended, the file is rewritten with only the incidents that are still in
/// memory.
const MAX_APPENDED_BYTES: usize = 4 << 20;

pub(crate) struct HistoryFile {
    path: PathBuf,
    /// The bytes appended since the file was last rewritten. `None` means that a rewrite is due: this process
    /// has not written the file yet, or a failed write may have left half a line.
    appended_bytes: Option<usize>,
}

impl HistoryFile {
    /// Opens the history in `directory`, and returns it with the incidents that earlier runs stored. Returns
    /// `None` if the file exists but cannot be read, since the first write would replace its incidents.
    pub fn open(directory: &Path) -> Option<(HistoryFile, Vec<Incident>)> {
        let path = directory.join(FILE_NAME);
        let bytes = match fs::read(&path) {
            Ok(bytes) => bytes,
            Err(error) if error.kind() == io::ErrorKind::NotFound => Vec::new(),
            Err(error) => {
                tracing::warn!(
                    "cannot read {}, so this run's history stays in memory: {error}",
                    path.display()
                );
                return None;
            }
        };
        let incidents = bytes.split(|&byte| byte == b'\n').filter_map(json::read).collect();
        Some((HistoryFile { path, appended_bytes: None }, incidents))
    }

    /// Whether the next [`write`](Self::write) replaces the file, and so must be given every incident and not
    /// only the new ones.
    pub fn is_rewrite_due(&self) -> bool {
        self.appended_bytes.is_none_or(|bytes| bytes > MAX_APPENDED_BYTES)
    }

    pub fn write(&mut self, incidents: &[Arc<Incident>]) {
        let lines: String = incidents.iter().map(|incident| json::write(incident) + "\n").collect();
        let written = match self.appended_bytes.filter(|_| !self.is_rewrite_due()) {
            Some(bytes) => append(&self.path, &lines).map(|()| bytes + lines.len()),
            None => self.replace(&lines).map(|()| 0),
        };
        if let Err(error) = &written {
            warn_limited!("cannot write the history to {}: {error}", self.path.display());
        }
        self.appended_bytes = written.ok();
    }

    /// Replaces the file atomically, through a temporary file.
    fn replace(&self, lines: &str) -> io::Result<()> {
        let temporary = self.path.with_extension("new");
        // An earlier attempt may have left this file. Usually there is none, so the error is ignored.
        let _ = fs::remove_file(&temporary);
        let replaced = append(&temporary, lines).and_then(|()| fs::rename(&temporary, &self.path));
        // The temporary file is removed on failure, because the disk may be full and the journal needs the
        // space.
        replaced.inspect_err(|_| drop(fs::remove_file(&temporary)))
    }
}

fn append(path: &Path, lines: &str) -> io::Result<()> {
    let mut options = OpenOptions::new();
    // Only the server's user may read the file.
    #[cfg(unix)]
    std::os::unix::fs::OpenOptionsExt::mode(&mut options, 0o600);
    options.create(true).append(true).open(path)?.write_all(lines.as_bytes())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_history_that_cannot_be_read_is_not_opened_for_writing() {
        let directory = tempfile::tempdir().unwrap();
        assert!(HistoryFile::open(directory.path()).is_some());
        // Not even root can read a directory as a file.
        fs::create_dir(directory.path().join(FILE_NAME)).unwrap();
        assert!(HistoryFile::open(directory.path()).is_none());
    }
}
