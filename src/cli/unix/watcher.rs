//! Keeps track of the processes in each test run of `leasehold explore`, and of the signals that tell
//! `leasehold explore` to stop.

use std::io;
use std::process::{ExitCode, ExitStatus};

use process_wrap::tokio::{ChildWrapper, CommandWrap, ProcessGroup};

use super::child::Ended;
use super::descendants::Descendants;
use super::signals::Signals;

/// By the shell's convention, a program that a signal ends exits with this number plus the signal's number.
const SIGNAL_EXIT_BASE: u8 = 128;

pub struct ProcessWatcher {
    descendants: Descendants,
    signals: Signals,
}

impl ProcessWatcher {
    pub fn new() -> io::Result<ProcessWatcher> {
        // `adopt` makes orphaned descendants our children, so that we can still find them. It fails under
        // QEMU. There, as on macOS, we rely on killing the process group.
        Ok(ProcessWatcher {
            descendants: Descendants::adopt().unwrap_or_default(),
            signals: Signals::catch()?,
        })
    }

    /// Gives the command its own process group, so that killing it also kills the processes that it starts.
    pub fn group_processes(&self, command: &mut CommandWrap) {
        command.wrap(ProcessGroup::leader());
    }

    /// Completes with our exit status once a signal tells us to stop. Cancel safe.
    pub async fn interrupted(&mut self) -> ExitCode {
        ExitCode::from(SIGNAL_EXIT_BASE + self.signals.next().await.signal.as_raw() as u8)
    }

    /// Describes how a command that exited with `status` ended.
    pub fn ended(&mut self, status: ExitStatus) -> Ended {
        Ended::new(status, &mut self.signals)
    }

    /// Kills the command's process group. If the run `was_cut_short`, processes that have left the group are
    /// killed too. Otherwise they stay, since a build tool's daemon makes the next run quicker.
    pub async fn kill(&mut self, command: &mut dyn ChildWrapper, was_cut_short: bool) -> io::Result<()> {
        // This fails if the group has no processes left.
        let _ = command.start_kill();
        // Through `inner_mut`, this waits only for the command's own process, and not for its whole group.
        command.inner_mut().wait().await?;
        if was_cut_short {
            self.descendants.kill_all().await;
        } else {
            self.descendants.reap(|_pid, _status| {});
        }
        Ok(())
    }
}
