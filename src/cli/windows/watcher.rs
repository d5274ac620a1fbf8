//! Keeps track of the processes in each test run of `leasehold explore`, and of the signals that tell the
//! explorer to stop.

use std::io;
use std::process::{ExitCode, ExitStatus};

use process_wrap::tokio::{ChildWrapper, CommandWrap};

use super::child::{self, Ended};
use super::signals::Signals;

/// The exit status after Ctrl-C, as on Unix.
const INTERRUPTED: u8 = 130;

pub struct ProcessWatcher(Signals);

impl ProcessWatcher {
    pub fn new() -> io::Result<ProcessWatcher> {
        Signals::catch().map(ProcessWatcher)
    }

    /// Gives the command its own job object, so that killing it also kills the processes that it starts.
    pub fn group_processes(&self, command: &mut CommandWrap) {
        child::put_in_job(command);
    }

    /// Completes with our exit status once a signal tells us to stop. Cancel safe.
    pub async fn interrupted(&mut self) -> ExitCode {
        self.0.next().await;
        INTERRUPTED.into()
    }

    /// Describes how a command that exited with `status` ended.
    pub fn ended(&mut self, status: ExitStatus) -> Ended {
        Ended(status)
    }

    /// Kills the command's job, and waits until it is empty. No process can leave a job, so even a daemon
    /// that a build tool started is killed. `_was_cut_short` says that the run timed out or was interrupted,
    /// which matters only on Unix.
    pub async fn kill(&mut self, command: &mut dyn ChildWrapper, _was_cut_short: bool) -> io::Result<()> {
        command.start_kill()?;
        command.wait().await.map(drop)
    }
}
