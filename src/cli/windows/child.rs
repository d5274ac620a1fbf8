//! Runs a command as a child process, so that it behaves as if the shell had run it directly.
//!
//! The command shares our console, so it gets Ctrl-C without our help. It runs in a job object, so that
//! it and its descendants are killed when this process ends, even by a crash.

use std::ffi::OsString;
use std::io;
use std::os::windows::process::ExitStatusExt;
use std::path::Path;
use std::process::{Command, ExitCode, ExitStatus};

use process_wrap::tokio::{CommandWrap, JobObject, KillOnDrop};

use super::signals::Signals;
use crate::cli::status;

/// Runs a command until it exits, with these environment variables added. `words` are its program and
/// arguments.
pub async fn run(words: &[OsString], variables: Vec<(&str, String)>) -> io::Result<Ended> {
    // Catch Ctrl-C, so that this process keeps waiting while the command handles it.
    let _signals = Signals::catch()?;
    let mut command = command(words);
    command.envs(variables);
    let mut command = CommandWrap::from(tokio::process::Command::from(command));
    put_in_job(&mut command);
    match command.spawn() {
        // `inner_mut` is the command's own process. Waiting on `job` would wait for its descendants too.
        Ok(mut job) => job.inner_mut().wait().await.map(Ended),
        Err(error) => Ok(Ended(report_start_failure(words, &error))),
    }
}

/// Does nothing, since Windows has no way to ask one process to end. The command is killed when the future of
/// [`run`] is dropped.
pub fn ask_to_end() -> io::Result<()> {
    Ok(())
}

/// The command whose program and arguments are `words`.
pub fn command(words: &[OsString]) -> Command {
    // By itself `Command` finds only `.exe` files, while Maven, Gradle and npm are `.cmd` or `.bat` files.
    // The current directory is searched too, as `cmd` does, so that scripts such as `mvnw` are found.
    let found = which::which(&words[0]).or_else(|_| which::which(Path::new(".").join(&words[0])));
    let mut command = Command::new(found.unwrap_or_else(|_| words[0].clone().into()));
    command.args(&words[1..]);
    command
}

/// Sets the command to start in a job object. Windows kills the job's processes when our handle to it closes.
pub(super) fn put_in_job(command: &mut CommandWrap) {
    command.wrap(KillOnDrop).wrap(JobObject);
}

/// Prints why a command did not start, and returns the exit status that a shell would use.
pub fn report_start_failure(words: &[OsString], error: &io::Error) -> ExitStatus {
    ExitStatus::from_raw(status::report_cannot_start(&words[0], error).into())
}

/// How a command ended.
pub struct Ended(pub(super) ExitStatus);

impl Ended {
    pub fn success(&self) -> bool {
        self.0.success()
    }

    /// Returns the command's status, for this process to exit with. An `ExitCode` holds only a byte, so if
    /// the status does not fit, this exits the process at once instead of returning.
    pub fn exit(self) -> ExitCode {
        let code = self.0.code().expect("on Windows every process ends with a code");
        u8::try_from(code).unwrap_or_else(|_| std::process::exit(code)).into()
    }
}
