//! The Windows-specific parts of the subcommands. The `unix` module has items of the same names.

pub mod child;
pub mod parent;
pub mod signals;
pub mod watcher;

use std::io;
use std::path::Path;
use std::process::Command;

use leasehold::ServerBuilder;

use super::status::UsageError;

/// Windows has no `ulimit`, so these functions return `None`, which means that no limit applies.
pub mod limits {
    pub fn raise_open_files(_clients: u32) -> Option<u64> {
        None
    }

    pub fn max_memory_bytes() -> Option<u64> {
        None
    }
}

/// Windows has no signal that asks for a reload, so every signal stops the server.
pub mod server_signals {
    use super::signals::Signals;
    use crate::cli::serve::SignalRequest;

    pub struct ServerSignals(Signals);

    impl ServerSignals {
        pub fn catch() -> std::io::Result<ServerSignals> {
            Signals::catch().map(ServerSignals)
        }

        /// Waits for the next signal. Cancel safe.
        pub async fn next(&mut self) -> SignalRequest {
            self.0.next().await;
            SignalRequest::Stop
        }
    }
}

pub fn with_unix_socket(_: ServerBuilder, path: &Path) -> Result<ServerBuilder, UsageError> {
    Err(UsageError(format!(
        "cannot listen on {path:?}: on Windows leasehold has no Unix sockets; use a port"
    )))
}

pub fn set_file_mode(_: &Path, _mode: u32) -> io::Result<()> {
    Err(io::ErrorKind::Unsupported.into())
}

/// Refuses to start a daemon. On Windows a child inherits this process's standard streams even if its own are
/// redirected, so a program that reads this process's output to the end would wait until the daemon exits.
pub fn detach(_: &mut Command) -> Result<(), UsageError> {
    Err(UsageError("daemonize: on Windows the server runs only in the foreground; set it to no".into()))
}

/// Joins words into a Windows command line, quoting them where necessary.
pub fn command_line(words: &[String]) -> String {
    let quoted = |word: &String| {
        let is_plain = !word.is_empty() && word.chars().all(|c| c.is_alphanumeric() || r"-_./\:".contains(c));
        // Backslashes at the end are doubled, or the last would escape the closing quote.
        let last_backslashes = &word[word.trim_end_matches('\\').len()..];
        if is_plain { word.clone() } else { format!("\"{}{last_backslashes}\"", word.replace('"', "\"\"")) }
    };
    words.iter().map(quoted).collect::<Vec<_>>().join(" ")
}
