//! `leasehold run`, which runs a command while holding a lock.
//!
//! This process takes the lock and renews it. It cannot end the command if it is itself killed or suspended,
//! so the command runs under a second process, the [`keeper`]. After each renewal, the keeper is told when
//! the lease will end. If the next renewal does not come in time, the keeper ends the command and all its
//! descendants. The lock is released after the keeper has exited.

mod channel;
mod keeper;
mod locking;

use std::convert::Infallible;
use std::ffi::OsString;
use std::io::{self, IsTerminal};
use std::os::unix::process::ExitStatusExt;
use std::path::Path;
use std::pin::pin;
use std::process::ExitStatus;
use std::time::{Duration, Instant};

use leasehold::{Error, Guard, Lease, Lock, Loss, Wait};
use rustix::process::{Pid, Signal, kill_process};

use self::channel::{Channel, Message};
pub use self::keeper::run_if_keeper;
use self::locking::Servers;
use super::connection::Connection;
use super::status::{self, UsageError};
use super::system::child::Ended;
use super::system::descendants::Descendants;
use super::system::signals::{CaughtSignal, Signals};
use super::{Exit, options, tell_user};

/// How long to wait for the lock before telling the user about the wait, if standard error is a terminal.
const SILENT_WAIT: Duration = Duration::from_secs(1);

/// The exit status when `--hold-at-most` ends the command. `timeout(1)` uses the same status.
const TIMED_OUT: u8 = 124;

/// Run a command while holding a lock
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  leasehold run --wait 0 nightly-report -- ./report.sh
  leasehold run --hold-at-least 1m --hold-at-most 1h backup -- ./backup.sh
  leasehold run --url redis://locks.internal --fenced schema -- ./migrate

The command and everything that it starts are ended before the lock can pass to anyone else.

Exit status: the command's, or 75 if the lock was busy, 69 if the servers could not be reached,
70 if the lock was lost, 77 if access was denied, 65 if the key holds another type of value,
124 if --hold-at-most ended the command.")]
pub struct Run {
    /// Give up if the lock is busy or the server is unreachable for this long; 0 fails at once
    /// [default: forever once connected, or 0 with --hold-at-least]
    #[arg(long, value_name = "DURATION", env = "LEASEHOLD_WAIT", value_parser = parse_wait)]
    wait: Option<Duration>,
    /// How long the lock outlives a crash. It is renewed for as long as the command runs
    #[arg(long, value_name = "DURATION", env = "LEASEHOLD_LEASE", value_parser = options::duration)]
    #[arg(default_value = "30s")]
    lease: Duration,
    /// Hold the lock for this long even if the command ends sooner, so that a cron job scheduled on several
    /// machines runs only once
    #[arg(long, value_name = "DURATION", env = "LEASEHOLD_HOLD_AT_LEAST", value_parser = options::duration)]
    hold_at_least: Option<Duration>,
    /// End the command if it runs for longer than this: SIGTERM, and SIGKILL 5 s later
    #[arg(long, value_name = "DURATION", env = "LEASEHOLD_HOLD_AT_MOST", value_parser = options::duration)]
    hold_at_most: Option<Duration>,
    /// Give the command a fencing token in LEASEHOLD_TOKEN
    #[arg(long)]
    fenced: bool,
    /// What `leasehold locks` shows beside this hold [default: HOST:PID:PROGRAM]
    #[arg(long, value_name = "TEXT", env = "LEASEHOLD_LABEL")]
    label: Option<String>,
    /// The lock's name
    name: String,
    /// The command and its arguments
    #[arg(last = true, required = true, value_hint = clap::ValueHint::CommandName)]
    command: Vec<OsString>,
    #[command(flatten)]
    connection: Connection,
}

fn parse_wait(text: &str) -> Result<Duration, String> {
    if text.replace(' ', "").eq_ignore_ascii_case("forever") {
        Ok(Duration::MAX)
    } else {
        options::duration(text)
    }
}

/// Why the command ended.
enum EndReason {
    /// The command ended by itself.
    Exited(ExitStatus),
    /// The keeper ended it, because it had run for as long as `--hold-at-most` allows.
    TimeWasUp,
    /// The keeper ended it, because the lock was not renewed in time.
    RenewalOverdue,
    /// The keeper ended it, because the server reported that this process no longer holds the lock.
    Revoked(Error),
    /// The keeper was killed, and so this process killed the command.
    KeeperKilled,
}

impl Run {
    pub async fn run(mut self) -> Exit {
        if self.hold_at_most.is_some_and(|most| most.is_zero() || self.hold_at_least > Some(most)) {
            return Err(UsageError(
                "--hold-at-most must be above 0, and no less than --hold-at-least".into(),
            )
            .into());
        }
        let began = Instant::now();
        self.connection.label = self.label.take().or_else(|| Some(self.default_label()));
        let servers = Servers::connect(&self.connection, self.wait.unwrap_or_default()).await?;
        let lock = servers.lock(&self.name).lease(Lease::renewed(self.lease));
        let lock = lock.hold_at_least(self.hold_at_least.unwrap_or_default());
        if locking::is_held_by_enclosing_run(&lock).await {
            tell_user(format_args!(
                "the lock {:?} is held by the `leasehold run` that started this one, so waiting would never end",
                self.name
            ));
            return Ok(status::BUSY.into());
        }

        // A job that should run once among several machines must not wait for its turn.
        let default_wait = if self.hold_at_least.is_some() { Duration::ZERO } else { Duration::MAX };
        let wait = Wait::up_to(self.wait.unwrap_or(default_wait).saturating_sub(began.elapsed()));
        let mut signals = Signals::catch()?;
        let (guard, token) = tokio::select! {
            biased;
            CaughtSignal { signal, .. } = signals.next() => {
                // Cancelling the acquire sends a release in the background, to leave the lock's queue.
                // `flush` waits for that release.
                servers.flush().await;
                return Ok(Ended::new(ExitStatus::from_raw(signal.as_raw()), &mut signals).exit());
            }
            never = self.announce_long_wait() => match never {},
            acquired = self.acquire(lock, wait) => match acquired {
                Ok(acquired) => acquired,
                Err(error) => {
                    servers.flush().await;
                    return Err(error.into());
                }
            },
        };
        let end = self.supervise(&guard, token, &mut signals).await;
        let released = guard.release_after_work().await;
        self.report(end?, released, signals)
    }

    /// `HOST:PID:PROGRAM`. The command's arguments are left out, since they may be secrets.
    fn default_label(&self) -> String {
        let (host, program) =
            (sysinfo::System::host_name().unwrap_or_default(), Path::new(&self.command[0]).file_name());
        format!("{host}:{}:{}", std::process::id(), program.unwrap_or_default().display())
    }

    /// Says what went wrong, if anything did, and returns the exit status. [`Ended::exit`] converts the
    /// command's status into this process's own.
    fn report(&self, end: EndReason, released: Result<(), Error>, mut signals: Signals) -> Exit {
        match (end, released) {
            (EndReason::RenewalOverdue, _) => {
                tell_user(format_args!(
                    "the lock {:?} was lost: it was not renewed in time, so the command was ended",
                    self.name
                ));
                Ok(status::LOST.into())
            }
            (EndReason::Revoked(lost), _) | (_, Err(lost)) => Err(lost.into()),
            (EndReason::Exited(status), Ok(())) => Ok(Ended::new(status, &mut signals).exit()),
            (EndReason::TimeWasUp, Ok(())) => {
                tell_user("the command ran for as long as --hold-at-most allows, so it was ended");
                Ok(TIMED_OUT.into())
            }
            (EndReason::KeeperKilled, Ok(())) => {
                tell_user("the process that watched over the command was killed, so the command was too");
                Ok(Ended::new(ExitStatus::from_raw(Signal::KILL.as_raw()), &mut signals).exit())
            }
        }
    }

    /// Takes the lock, with its fencing token under `--fenced`.
    async fn acquire(&self, lock: Lock, wait: Wait) -> Result<(Guard, Option<u64>), Error> {
        if !self.fenced {
            return Ok((lock.acquire(wait).await?, None));
        }
        let guard = lock.fenced().acquire(wait).await?;
        let token = guard.token();
        Ok((guard.into(), Some(token)))
    }

    async fn announce_long_wait(&self) -> Infallible {
        tokio::time::sleep(SILENT_WAIT).await;
        if io::stderr().is_terminal() {
            tell_user(format_args!("waiting for the lock {:?}", self.name));
        }
        std::future::pending().await
    }

    /// Runs the command under a keeper, and returns once nothing that it started is left.
    async fn supervise(
        &self,
        guard: &Guard,
        token: Option<u64>,
        signals: &mut Signals,
    ) -> io::Result<EndReason> {
        // If the command never starts, another machine should be free to run it.
        let cancel_hold_at_least = |_: &io::Error| guard.cancel_hold_at_least();
        // If the keeper is killed, its orphans become our children, so that we can kill them.
        let mut descendants = Descendants::adopt().inspect_err(cancel_hold_at_least)?;
        let mut variables = vec![(locking::ENCLOSING_OWNERS, locking::enclosing_owners_with(guard))];
        variables.extend(token.map(|token| ("LEASEHOLD_TOKEN", token.to_string())));
        let (mut keeper, mut channel) =
            keeper::start(&self.command, self.lease, &variables).inspect_err(cancel_hold_at_least)?;
        // Renewal continues after `--hold-at-most` has passed, so that the command is gone before the lock is
        // free.
        let (mut hold_at_most_timer, mut time_is_up) =
            (pin!(tokio::time::sleep(self.hold_at_most.unwrap_or(Duration::MAX))), false);
        // A keeper that exits without saying why the command ended must have been killed.
        let mut end = EndReason::KeeperKilled;
        let (mut is_lost, mut next_renewal) = (false, Box::pin(guard.renewed()));
        send_deadline(&mut channel, guard).await;
        loop {
            tokio::select! {
                renewal = &mut next_renewal, if !is_lost => {
                    // A lost lock has no time left, so the deadline sent below then ends the command.
                    is_lost = renewal.is_err();
                    next_renewal = Box::pin(guard.renewed());
                    send_deadline(&mut channel, guard).await;
                    // A SIGSTOP to our process group may have hit the keeper too, before it left that group.
                    // Sending SIGCONT fails only if the keeper has exited.
                    let _ = kill_process(Pid::from_child(&keeper), Signal::CONT);
                }
                () = &mut hold_at_most_timer, if !time_is_up => {
                    time_is_up = true;
                    channel.send(Message::TimeLimitReached).await;
                }
                caught = signals.next() => channel.send(Message::Signal(caught)).await,
                message = channel.receive() => match message {
                    Some(Message::Exited(_)) if time_is_up => end = EndReason::TimeWasUp,
                    Some(Message::Exited(status)) => end = EndReason::Exited(status),
                    Some(Message::NotStarted) => guard.cancel_hold_at_least(),
                    Some(Message::Leftovers) => tell_user("ending what the command left running"),
                    Some(Message::RenewalOverdue) => end = match guard.check() {
                        Err(revoked @ Error::Lost { cause: Loss::Revoked, .. }) => EndReason::Revoked(revoked),
                        _ => EndReason::RenewalOverdue,
                    },
                    // The channel has closed, because the keeper has exited.
                    _ => break,
                },
            }
        }
        keeper.wait()?;
        if matches!(end, EndReason::KeeperKilled) {
            descendants.kill_all().await;
        }
        Ok(end)
    }
}

/// Tells the keeper until when the lock is held. This reads the clock first and calls `time_left` second, so
/// that a pause between those two steps can only make the deadline earlier.
async fn send_deadline(channel: &mut Channel, guard: &Guard) {
    let now = channel::now();
    channel.send(Message::HeldUntil(now + guard.time_left())).await;
}
