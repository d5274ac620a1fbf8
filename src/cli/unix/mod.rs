//! The Unix-specific code of the subcommands. The `windows` module has the same items, except for the items
//! that only `leasehold run` uses. Some functions here return a `Result` only because they fail on Windows.

pub mod child;
pub mod descendants;
pub mod limits;
pub mod parent;
pub mod server_signals;
pub mod signals;
pub mod watcher;

use std::fs::Permissions;
use std::io;
use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::Command;

use leasehold::ServerBuilder;

use super::status::UsageError;

pub fn with_unix_socket(builder: ServerBuilder, path: &Path) -> Result<ServerBuilder, UsageError> {
    Ok(builder.unix_socket(path))
}

pub fn set_file_mode(path: &Path, mode: u32) -> io::Result<()> {
    std::fs::set_permissions(path, Permissions::from_mode(mode))
}

/// Makes the command a daemon: in a process group of its own, it does not get the terminal's Ctrl-C.
pub fn detach(command: &mut Command) -> Result<(), UsageError> {
    command.process_group(0);
    Ok(())
}

/// A command line that a shell splits into these words.
pub fn command_line(words: &[String]) -> String {
    shlex::try_join(words.iter().map(String::as_str)).expect("a process's arguments have no NUL")
}
