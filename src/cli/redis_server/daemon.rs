//! `daemonize yes`: starts the server as another process, and exits once that process is ready.

use std::ffi::OsString;
use std::io::{self, BufRead, BufReader, Write};
use std::path::Path;
use std::process::{Command, ExitCode, Stdio};

use crate::cli::{Exit, system};

/// This variable is set in the daemon, so that it does not start another daemon.
const IS_DAEMON_VARIABLE: &str = "LEASEHOLD_IS_DAEMON";

pub fn is_running_as_daemon() -> bool {
    std::env::var_os(IS_DAEMON_VARIABLE).is_some()
}

/// Starts the daemon with this process's `arguments`, working directory and standard input. If the daemon
/// fails to start, this process ends with the daemon's message and status.
pub fn start(arguments: &[OsString], working_dir: &Path, stdin: &[u8]) -> Exit {
    let mut command = Command::new(std::env::current_exe()?);
    command.arg(super::NAME).args(arguments).env(IS_DAEMON_VARIABLE, "1").current_dir(working_dir);
    system::detach(&mut command)?;
    // The daemon gets pipes of its own. If it kept ours open, a parent that reads them to their end would
    // hang.
    let mut server = command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn()?;
    let _ended_early = server.stdin.take().expect("it is piped").write_all(stdin);
    for line in BufReader::new(server.stdout.take().expect("it is piped")).lines() {
        if line?.starts_with(super::READY) {
            return Ok(ExitCode::SUCCESS);
        }
    }
    let output = server.wait_with_output()?;
    io::stderr().write_all(&output.stderr)?;
    Ok(output.status.code().map_or(ExitCode::FAILURE, |code| (code as u8).into()))
}
