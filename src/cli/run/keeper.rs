//! The keeper: a process that starts the command, and ends it before the lock's lease can expire.
//!
//! Its parent, the *holder*, is the `leasehold run` that holds the lock. The keeper starts the command in the
//! holder's process group and then leaves that group and the terminal, so a signal to the shell's job does
//! not reach it. It keeps the command from running without the lock, even if the holder cannot act:
//!
//! | When | The keeper |
//! |---|---|
//! | The holder dies, which closes the socket | Kills the command |
//! | The holder is stopped | Stops the command, until the holder continues |
//! | The lock's deadline draws near | Sends the command SIGTERM, and then SIGKILL |
//!
//! It prints nothing while the command runs, because a full pipe or a paused terminal would block it.

use std::ffi::OsString;
use std::io;
use std::os::fd::{AsRawFd, FromRawFd, RawFd};
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, ExitCode, ExitStatus};
use std::time::Duration;

use clap::Parser;
use rustix::io::{FdFlags, fcntl_setfd};
use rustix::process::{Pid, Signal, getpgrp, getppid, setsid};
use tokio::signal::unix::{SignalKind, signal};

use super::channel::{Channel, Message, now};
use crate::cli::system::child;
use crate::cli::system::descendants::Descendants;
use crate::cli::system::signals::{self, CaughtSignal, Signals};
use crate::cli::{Exit, options};

/// The keeper's process name. It is not "leasehold", so that killing or stopping processes by that name
/// leaves the keeper to clean up.
const NAME: &std::ffi::CStr = c"lease-keeper";

/// The first argument of a keeper. It is not a subcommand, so that help and completions never offer it.
const KEEPER_FLAG: &str = "--keep";

/// How often the keeper checks whether the holder has been stopped. The OS does not tell a child when its
/// parent stops.
const POLL_INTERVAL: Duration = Duration::from_millis(100);

/// How long after the command's end the processes that it left running get SIGTERM.
const LEFTOVER_TERMINATE_DELAY: Duration = Duration::from_millis(500);

/// How long after the command's end the processes that it left running get SIGKILL.
const LEFTOVER_KILL_DELAY: Duration = Duration::from_secs(5);

/// How long a command that has reached `--hold-at-most` gets between SIGTERM and SIGKILL.
const TIME_LIMIT_GRACE: Duration = Duration::from_secs(5);

/// Starts a keeper for `command`, with `variables` added to its environment. The keeper runs nothing until it
/// has been sent a deadline.
pub fn start(
    command: &[OsString],
    lease: Duration,
    variables: &[(&str, String)],
) -> io::Result<(Child, Channel)> {
    let (ours, theirs) = UnixStream::pair()?;
    // Clearing close-on-exec lets the keeper inherit its end of the socket pair.
    fcntl_setfd(&theirs, FdFlags::empty())?;
    // Our executable file may have been replaced or removed while we waited for the lock. On Linux,
    // `/proc/self/exe` still leads to the original.
    let program = if cfg!(target_os = "linux") { "/proc/self/exe".into() } else { std::env::current_exe()? };
    let keeper = Command::new(program)
        .arg0(&*NAME.to_string_lossy())
        .args([KEEPER_FLAG, &theirs.as_raw_fd().to_string(), &format!("{}ms", lease.as_millis()), "--"])
        .args(command)
        .envs(variables.iter().cloned())
        .spawn()?;
    Ok((keeper, Channel::new(ours)?))
}

/// Does the keeper's work if this process was started as one, and otherwise returns `None`.
pub fn run_if_keeper() -> Option<Exit> {
    std::env::args_os().nth(1).is_some_and(|first| first == KEEPER_FLAG).then(main)
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> Exit {
    Keeper::parse().run().await
}

/// The arguments that [`start`] gives a keeper.
#[derive(Parser)]
struct Keeper {
    // The keeper's end of the socket pair that connects it to the holder. 0 to 2 are the standard streams.
    #[arg(long = "keep", value_parser = clap::value_parser!(RawFd).range(3..))]
    socket: RawFd,
    #[arg(value_parser = options::duration)]
    lease: Duration,
    #[arg(last = true, required = true)]
    command: Vec<OsString>,
}

/// When to send SIGTERM, and when to send SIGKILL. Like the deadlines in this file, both are readings of
/// [`now`], a clock that the holder and the keeper share.
#[derive(Clone, Copy)]
struct Countdown {
    terminate: Duration,
    kill: Duration,
}

impl Countdown {
    /// The times at which to end a command whose lock is held until `deadline`. While renewals succeed, at
    /// least two thirds of the lease is left. SIGTERM is due with at most a quarter left, so it is sent only
    /// after several renewals have failed.
    fn before(deadline: Duration, lease: Duration) -> Countdown {
        Countdown {
            terminate: deadline.saturating_sub((lease / 4).min(Duration::from_secs(30))),
            kill: deadline.saturating_sub((lease / 16).min(Duration::from_secs(1))),
        }
    }
}

impl Keeper {
    async fn run(self) -> Exit {
        #[allow(unsafe_code)]
        // SAFETY: `start` left this descriptor open for us, and nothing else here knows its number.
        let socket = unsafe { UnixStream::from_raw_fd(self.socket) };
        fcntl_setfd(&socket, FdFlags::CLOEXEC)?;
        #[cfg(target_os = "linux")]
        rustix::thread::set_name(NAME)?;
        // To stop a service, a manager such as systemd signals all of its processes. The holder forwards the
        // signal to the command, so the keeper only has to survive it.
        let _caught_signals = Signals::catch()?;
        // The command starts before the keeper leaves the terminal. The terminal must not stop the keeper in
        // between, because a stopped keeper could not end the command.
        signals::survive_terminal_stops()?;
        let mut channel = Channel::new(socket)?;
        if let Some(Message::HeldUntil(deadline)) = channel.receive().await {
            let report = self.supervise(deadline, &mut channel).await?;
            channel.send(report).await;
        }
        Ok(ExitCode::SUCCESS)
    }

    /// Runs the command until it and its descendants have ended, and returns the report for the holder.
    async fn supervise(&self, deadline: Duration, channel: &mut Channel) -> io::Result<Message> {
        let (descendants, mut child_ended) = (Descendants::adopt()?, signal(SignalKind::child())?);
        let lease_countdown = Countdown::before(deadline, self.lease);
        if now() >= lease_countdown.terminate {
            // The lock is too close to its deadline for the command to start.
            channel.send(Message::NotStarted).await;
            return Ok(Message::RenewalOverdue);
        }
        let command = match child::command(&self.command).spawn() {
            Ok(command) => Pid::from_child(&command),
            Err(error) => {
                channel.send(Message::NotStarted).await;
                return Ok(Message::Exited(child::report_start_failure(&self.command, &error)));
            }
        };
        let group = getpgrp();
        setsid()?;
        let mut processes = ProcessTree {
            descendants,
            command,
            group,
            lease_countdown,
            exit: None,
            time_limit_countdown: None,
            phase: Phase::Running,
            is_renewal_overdue: false,
        };
        while processes.reap() {
            let was_terminating = processes.phase == Phase::Terminating;
            let until_next_check = processes.send_due_signals();
            // If SIGTERM was just sent, and not because of the lease or `--hold-at-most`, then the command
            // has ended and left processes running.
            if processes.phase == Phase::Terminating
                && !was_terminating
                && !processes.is_renewal_overdue
                && processes.time_limit_countdown.is_none()
            {
                channel.send(Message::Leftovers).await;
            }
            tokio::select! {
                biased;
                message = channel.receive() => match message {
                    Some(Message::HeldUntil(deadline)) => {
                        processes.set_lease_countdown(Countdown::before(deadline, self.lease));
                    }
                    Some(Message::Signal(caught)) => processes.forward(caught),
                    Some(Message::TimeLimitReached) => {
                        processes.time_limit_countdown =
                            Some(Countdown { terminate: now(), kill: now() + TIME_LIMIT_GRACE });
                    }
                    // The holder sends no other message, so the socket has closed: the holder has died.
                    _ => processes.descendants.kill_all().await,
                },
                _ = child_ended.recv() => {}
                () = tokio::time::sleep(until_next_check) => {}
            }
        }
        Ok(processes
            .exit
            .filter(|_| !processes.is_renewal_overdue)
            .map_or(Message::RenewalOverdue, |(status, _)| Message::Exited(status)))
    }
}

/// The command and its descendants.
struct ProcessTree {
    descendants: Descendants,
    command: Pid,
    /// The holder's process group.
    group: Pid,
    /// When the processes must end so that they do not outlive the lock, unless a renewal comes first.
    lease_countdown: Countdown,
    /// When the processes must end because of `--hold-at-most`, once that time has come.
    time_limit_countdown: Option<Countdown>,
    /// How and when the command itself ended.
    exit: Option<(ExitStatus, Duration)>,
    phase: Phase,
    /// Set once the processes are being ended because the lock was not renewed in time.
    is_renewal_overdue: bool,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Phase {
    /// The processes are left to run.
    Running,
    /// The processes have been sent SIGSTOP, because the holder is stopped.
    Stopped,
    /// The processes have been sent SIGTERM.
    Terminating,
}

impl ProcessTree {
    /// Collects the processes that have ended, and returns whether any are left.
    fn reap(&mut self) -> bool {
        self.descendants.reap(|pid, status| {
            if pid == self.command {
                self.exit.get_or_insert((status, now()));
            }
        })
    }

    /// Restarts the lease's countdown. Once a renewal is overdue, its late arrival does not postpone SIGKILL.
    fn set_lease_countdown(&mut self, countdown: Countdown) {
        if !self.is_renewal_overdue || countdown.kill < self.lease_countdown.kill {
            self.lease_countdown = countdown;
        }
    }

    /// Passes a signal to the command or, once the command has ended, to the processes that it left running.
    fn forward(&mut self, caught: CaughtSignal) {
        match self.exit {
            None => caught.forward(self.command, self.group),
            Some(_) => self.descendants.signal_all(caught.signal),
        }
    }

    /// Sends the signals that are due, and returns how soon to call this again.
    fn send_due_signals(&mut self) -> Duration {
        let (now, mut due) = (now(), self.lease_countdown);
        self.is_renewal_overdue |= now >= due.terminate;
        let leftovers = self.exit.map(|(_, ended)| Countdown {
            terminate: ended + LEFTOVER_TERMINATE_DELAY,
            kill: ended + LEFTOVER_KILL_DELAY,
        });
        for other in [leftovers, self.time_limit_countdown].into_iter().flatten() {
            due = Countdown { terminate: due.terminate.min(other.terminate), kill: due.kill.min(other.kill) };
        }
        if now >= due.kill {
            // The command is killed first, because finding its descendants means searching every process.
            self.forward(CaughtSignal { signal: Signal::KILL, from_terminal: false });
            self.descendants.signal_all(Signal::KILL);
            return POLL_INTERVAL;
        } else if now >= due.terminate {
            self.terminate();
            return POLL_INTERVAL.min(due.kill - now);
        }
        let is_holder_stopped = getppid().is_some_and(|holder| self.descendants.is_stopped(holder));
        match (self.phase, is_holder_stopped) {
            (Phase::Running, true) => self.enter(Phase::Stopped, &[Signal::STOP]),
            (Phase::Stopped, false) => self.enter(Phase::Running, &[Signal::CONT]),
            _ => {}
        }
        POLL_INTERVAL.min(due.terminate - now)
    }

    /// Sends SIGTERM, and SIGCONT so that a stopped command can clean up while the lock is still held.
    fn terminate(&mut self) {
        if self.phase != Phase::Terminating {
            self.enter(Phase::Terminating, &[Signal::TERM, Signal::CONT]);
        }
    }

    fn enter(&mut self, phase: Phase, signals: &[Signal]) {
        self.phase = phase;
        signals.iter().for_each(|&signal| self.descendants.signal_all(signal));
    }
}
