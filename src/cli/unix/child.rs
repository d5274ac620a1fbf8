//! Runs a command as a child process, so that it behaves as if the shell had run it directly.
//!
//! The command stays in our process group and keeps our standard streams, so it can read the terminal, and
//! Ctrl-C, Ctrl-Z and pipelines work without our help. This module only has to forward the signals that were
//! sent to this process alone, and to exit with the command's status.

use std::ffi::OsString;
use std::io;
use std::os::unix::process::ExitStatusExt;
use std::process::{Command, ExitCode, ExitStatus};

use rustix::process::{Pid, Signal, getpgrp, getpid, kill_process};
use signal_hook::consts::SIGINT;

use super::signals::Signals;
use crate::cli::status;

/// Runs a command until it exits, with these environment variables added.
pub async fn run(words: &[OsString], variables: Vec<(&str, String)>) -> io::Result<Ended> {
    let mut signals = Signals::catch()?;
    let mut command = command(words);
    command.envs(variables);
    let mut child = match tokio::process::Command::from(command).spawn() {
        Ok(child) => child,
        Err(error) => return Ok(Ended::new(report_start_failure(words, &error), &mut signals)),
    };
    loop {
        tokio::select! {
            status = child.wait() => return Ok(Ended::new(status?, &mut signals)),
            caught = signals.next() => {
                if let Some(pid) = child.id().and_then(|id| Pid::from_raw(id as i32)) {
                    caught.forward(pid, getpgrp());
                }
            }
        }
    }
}

/// Asks the running command to end. This sends SIGTERM to our own process, and [`run`] passes it on.
pub fn ask_to_end() -> io::Result<()> {
    Ok(kill_process(getpid(), Signal::TERM)?)
}

/// The command whose program and arguments are `words`. On Linux the command's process is killed if the
/// thread that spawned it ends.
pub fn command(words: &[OsString]) -> Command {
    let mut command = Command::new(&words[0]);
    command.args(&words[1..]);
    #[cfg(target_os = "linux")]
    {
        use std::os::unix::process::CommandExt;

        let parent = getpid();
        let die_with_parent = move || {
            rustix::process::set_parent_process_death_signal(Some(Signal::KILL))?;
            // If the parent died before the call above, the signal will never come.
            let is_parent_alive = rustix::process::getppid() == Some(parent);
            if is_parent_alive { Ok(()) } else { Err(io::ErrorKind::Interrupted.into()) }
        };
        #[allow(unsafe_code)]
        // SAFETY: the closure makes two system calls, and neither allocates nor takes a lock.
        unsafe {
            command.pre_exec(die_with_parent)
        };
    }
    command
}

/// Prints why a command did not start, and returns the exit status that a shell would give.
pub fn report_start_failure(words: &[OsString], error: &io::Error) -> ExitStatus {
    // A raw wait status has the exit code in its second byte.
    ExitStatus::from_raw(i32::from(status::report_cannot_start(&words[0], error)) << 8)
}

/// How a command ended.
pub struct Ended {
    status: ExitStatus,
    /// Whether Ctrl-C killed the command.
    interrupted: bool,
}

impl Ended {
    pub fn new(status: ExitStatus, signals: &mut Signals) -> Ended {
        Ended { status, interrupted: status.signal() == Some(SIGINT) && signals.last_was_ctrl_c() }
    }

    pub fn success(&self) -> bool {
        self.status.success()
    }

    /// Our own exit status. If Ctrl-C killed the command, this process kills itself with SIGINT instead of
    /// returning. A shell breaks out of the script or loop that called us only if we die of that signal.
    pub fn exit(self) -> ExitCode {
        if self.interrupted {
            let _survived = signal_hook::low_level::emulate_default_handler(SIGINT);
        }
        // As in a shell, death by a signal gives 128 plus the signal's number.
        let code = self.status.code().or(self.status.signal().map(|signal| 128 + signal));
        ExitCode::from(code.unwrap_or(1) as u8)
    }
}
