//! `daemonize yes`: starts the server as another process, and exits once that process is ready.

use std::ffi::OsString;
use std::io::{self, BufRead, BufReader, Write};
use std::path::Path;
use std::process::{Command, ExitCode, Stdio};

use crate::cli::{Exit, system};

/// This environment variable is set in the daemon, so that it does not start another daemon.
const IS_DAEMON_VARIABLE: &str = "LEASEHOLD_IS_DAEMON";

pub fn is_running_as_daemon() -> bool {
    std::env::var_os(IS_DAEMON_VARIABLE).is_some()
}

/// Starts the daemon with this process's `arguments` and original `working_dir`. `stdin` is the configuration
/// that this process has read from its standard input, if any. If the daemon fails to start, this process
/// ends with the daemon's error message and exit status.
pub fn start(arguments: &[OsString], working_dir: &Path, stdin: &[u8]) -> Exit {
    let mut command = Command::new(std::env::current_exe()?);
    command.arg(super::NAME).args(arguments).env(IS_DAEMON_VARIABLE, "1").current_dir(working_dir);
    system::detach(&mut command)?;
    // The daemon gets pipes of its own. If it inherited this process's pipes, it would keep them open, and a
    // parent that reads this process's output until end of file would hang.
    let mut daemon = command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn()?;
    // The write fails if the daemon has already exited, which the code below reports.
    let _ = daemon.stdin.take().expect("it is piped").write_all(stdin);
    for line in BufReader::new(daemon.stdout.take().expect("it is piped")).lines() {
        if line?.starts_with(super::READY) {
            return Ok(ExitCode::SUCCESS);
        }
    }
    let output = daemon.wait_with_output()?;
    io::stderr().write_all(&output.stderr)?;
    Ok(output.status.code().map_or(ExitCode::FAILURE, |code| (code as u8).into()))
}
