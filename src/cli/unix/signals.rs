//! Catches the signals that would end this process, so that it can clean up first, or pass them on to the
//! *command*: the user's program, which this process runs.

use std::io;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use rustix::process::{Pid, Signal, getpgid, kill_process};
use signal_hook::consts::{
    SIGCHLD, SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGTSTP, SIGTTIN, SIGTTOU, SIGUSR1, SIGUSR2,
};
use signal_hook::iterator::SignalsInfo;
use signal_hook::iterator::exfiltrator::WithOrigin;
use tokio::sync::mpsc;

/// A signal that this process has received.
#[derive(Clone, Copy)]
pub struct CaughtSignal {
    pub signal: Signal,
    /// Whether the signal came from Ctrl-C or Ctrl-\, which the terminal sends to our whole process group.
    pub from_terminal: bool,
}

impl CaughtSignal {
    /// Sends the signal to the command, unless the command has already received it from the terminal. That is
    /// the case if the signal came from the terminal and the command is in `group`, our process group. Some
    /// commands, such as `timeout`, leave that group.
    pub fn forward(self, command: Pid, group: Pid) {
        if !self.from_terminal || getpgid(Some(command)) != Ok(group) {
            // The command may have exited already, so an error is ignored.
            let _ = kill_process(command, self.signal);
        }
    }
}

/// The signals that would otherwise end this process.
pub struct Signals {
    caught: mpsc::UnboundedReceiver<CaughtSignal>,
    /// The latest signal that has been taken from `caught`.
    last: Option<CaughtSignal>,
}

impl Signals {
    /// Starts to catch the signals. A signal that is being ignored, as under `nohup`, stays ignored, both
    /// here and in the command.
    pub fn catch() -> io::Result<Signals> {
        // Our parent may have set SIGCHLD to be ignored, which makes the kernel discard the exit statuses of
        // our children. Installing a handler undoes that. The flag that the handler sets is never read.
        signal_hook::flag::register(SIGCHLD, Arc::new(AtomicBool::new(false)))?;
        let wanted = [SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2];
        let mut source = SignalsInfo::<WithOrigin>::new(wanted.into_iter().filter(|&it| !is_ignored(it)))?;
        let (sender, caught) = mpsc::unbounded_channel();
        std::thread::Builder::new().spawn(move || {
            for origin in &mut source {
                // The terminal's signals come from the kernel, so they have no sending process or a pid of 0.
                let has_sender = origin.process.is_some_and(|process| process.pid != 0);
                let from_terminal = matches!(origin.signal, SIGINT | SIGQUIT) && !has_sender;
                // Sending fails only if `Signals` has been dropped.
                let _ = Signal::from_named_raw(origin.signal)
                    .map(|signal| sender.send(CaughtSignal { signal, from_terminal }));
            }
        })?;
        Ok(Signals { caught, last: None })
    }

    /// Waits for the next signal. Cancel safe.
    pub async fn next(&mut self) -> CaughtSignal {
        let Some(caught) = self.caught.recv().await else { return std::future::pending().await };
        *self.last.insert(caught)
    }

    /// Whether the latest signal so far is the terminal's Ctrl-C. This also takes, and so hides from
    /// [`next`](Self::next), any signals that `next` has not returned yet.
    pub fn last_was_ctrl_c(&mut self) -> bool {
        while let Ok(caught) = self.caught.try_recv() {
            self.last = Some(caught);
        }
        self.last.is_some_and(|last| last.from_terminal && last.signal == Signal::INT)
    }
}

/// Keeps the terminal's stop signals, such as Ctrl-Z's, from stopping this process. They are caught rather
/// than ignored, because the command would inherit an ignored signal, but does not inherit a handler.
pub fn survive_terminal_stops() -> io::Result<()> {
    for signal in [SIGTSTP, SIGTTIN, SIGTTOU].into_iter().filter(|&it| !is_ignored(it)) {
        signal_hook::flag::register(signal, Arc::default())?;
    }
    Ok(())
}

#[allow(unsafe_code)]
fn is_ignored(signal: i32) -> bool {
    // SAFETY: all zeroes is a valid `sigaction`, and with no new action the call only fills it in.
    unsafe {
        let mut action: libc::sigaction = std::mem::zeroed();
        libc::sigaction(signal, std::ptr::null(), &mut action) == 0 && action.sa_sigaction == libc::SIG_IGN
    }
}
