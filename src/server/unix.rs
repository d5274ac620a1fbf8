//! The parts of the server that exist only on Unix: the Unix socket, and the limit on open files.

use std::io;
use std::os::unix::fs::FileTypeExt;
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use rustix::process::{Resource, getrlimit};
use socket2::SockRef;

use super::connection;
use super::listener::{admit, next_connection};
use super::shared::Shared;
use crate::engine::Peer;

/// How many files the process may have open, if there is a limit.
pub(super) fn max_open_files() -> Option<u64> {
    getrlimit(Resource::Nofile).current
}

/// A listening Unix socket. Dropping it removes its file.
pub(super) struct SocketFile {
    listener: UnixListener,
    path: PathBuf,
}

impl SocketFile {
    /// Listens at `path`. A socket file that a crashed server left there is replaced. Any other file there is
    /// an error.
    pub fn bind(path: &Path) -> io::Result<SocketFile> {
        if let Ok(existing) = path.symlink_metadata() {
            if !existing.file_type().is_socket() {
                return Err(io::Error::new(io::ErrorKind::AlreadyExists, "it exists and is not a socket"));
            } else if UnixStream::connect(path).is_err_and(|e| e.kind() == io::ErrorKind::ConnectionRefused) {
                std::fs::remove_file(path)?;
            }
        }
        let file = SocketFile { path: std::path::absolute(path)?, listener: UnixListener::bind(path)? };
        file.listener.set_nonblocking(true)?;
        Ok(file)
    }

    /// Spawns a task that accepts connections until the server stops admitting them. If the task panics, the
    /// server stops.
    pub fn start(self, shared: &Arc<Shared>) -> io::Result<()> {
        let _in_runtime = shared.runtime.enter();
        let listener = tokio::net::UnixListener::from_std(self.listener.try_clone()?)?;
        tokio::spawn(Arc::clone(shared).run_essential(self.accept(listener, Arc::clone(shared))));
        Ok(())
    }

    async fn accept(self, listener: tokio::net::UnixListener, shared: Arc<Shared>) {
        // Redis shows a Unix socket's address as `path:0`. Whitespace is replaced, because `CLIENT LIST`
        // separates its fields with spaces.
        let name = format!("{}:0", self.path.display()).replace(char::is_whitespace, "_");
        while let Some((stream, _)) = next_connection(&shared, || listener.accept()).await {
            let is_plain_text = true;
            if let Some(permit) = admit(&shared, SockRef::from(&stream), is_plain_text) {
                let peer = Peer { remote: name.clone(), local: name.clone() };
                tokio::spawn(connection::serve(stream, peer, Arc::clone(&shared), permit));
            }
        }
    }
}

impl Drop for SocketFile {
    fn drop(&mut self) {
        let _already_gone = std::fs::remove_file(&self.path);
    }
}
