//! `leasehold run`
//!
//! This process takes the lock and renews it. It cannot act once it has been killed or stopped, so the
//! command runs under a second process, the [`keeper`], which is told each new deadline and ends the
//! command and all its descendants when the news stops. The lock is released after the keeper has gone.

pub mod keeper;
mod processes;
mod wire;

use std::convert::Infallible;
use std::ffi::OsString;
use std::io::{self, IsTerminal};
use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;
use std::time::Duration;

use leasehold::{Client, Error, Guard, Lease, Lock, Loss, Redlock, Wait};
use rustix::process::{Pid, Signal, kill_process};

use self::processes::Processes;
use self::wire::{Message, Wire};
use super::child::{Caught, Signals};
use super::options::{self, DEFAULT_URL, Password};
use super::status::{self, Usage};
use super::{Exit, complain};

/// After this long, someone at a terminal is told that the lock is awaited.
const SILENT_WAIT: Duration = Duration::from_secs(1);

/// Run a command while holding a lock
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  leasehold run --wait 0 nightly-report -- ./report.sh
  leasehold run --url redis://locks.internal --fenced schema -- ./migrate

The command and everything that it starts are ended before the lock can pass to anyone else.

Exit status: the command's, or 75 if the lock was busy, 69 if the servers could not be reached,
70 if the lock was lost, 77 if access was denied, 65 if the name holds something else.")]
pub struct Run {
    /// A leasehold, Redis or Valkey server. Several independent ones mean Redlock
    #[arg(long = "url", value_name = "URL", default_value = DEFAULT_URL)]
    #[arg(env = "LEASEHOLD_URL", hide_env_values = true)]
    urls: Vec<String>,
    #[command(flatten)]
    password: Password,
    /// Give up if the lock is busy for this long; 0 fails at once
    #[arg(long, value_name = "DURATION", env = "LEASEHOLD_WAIT", value_parser = wait)]
    #[arg(default_value = "forever")]
    wait: Wait,
    /// How long the lock outlives a crash. It is renewed for as long as the command runs
    #[arg(long, value_name = "DURATION", env = "LEASEHOLD_LEASE", value_parser = options::duration)]
    #[arg(default_value = "30s")]
    lease: Duration,
    /// Give the command a fencing token in LEASEHOLD_TOKEN
    #[arg(long)]
    fenced: bool,
    /// The lock's name
    name: String,
    /// The command and its arguments
    #[arg(last = true, required = true, value_hint = clap::ValueHint::CommandName)]
    command: Vec<OsString>,
}

fn wait(text: &str) -> Result<Wait, String> {
    if text.replace(' ', "").eq_ignore_ascii_case("forever") {
        return Ok(Wait::FOREVER);
    }
    options::duration(text).map(Wait::up_to)
}

/// How the command ended.
enum End {
    Exited(ExitStatus),
    /// The keeper cut it short, for want of a renewal.
    Overdue,
    /// The keeper cut it short, because the server no longer has the lock.
    Revoked(Error),
    /// The keeper was killed, and so we killed the command.
    Unkept,
}

enum Servers {
    One(Client),
    Several(Redlock),
}

impl Run {
    pub async fn run(self) -> Exit {
        let options = self.password.client_options()?;
        let servers = match self.urls.iter().flat_map(|list| options::urls(list)).collect::<Vec<_>>()[..] {
            [] => return Err(Usage("--url is empty".into()).into()),
            [url] => Servers::One(options.connect(url).await?),
            ref urls => Servers::Several(options.connect_redlock(urls).await?),
        };
        let mut signals = Signals::catch()?;
        let (guard, token) = tokio::select! {
            biased;
            Caught { signal, .. } = signals.next() => {
                servers.flush().await;
                return Ok(signals.ended(ExitStatus::from_raw(signal.as_raw())).exit());
            }
            never = self.say_why_it_waits() => match never {},
            acquired = self.acquire(&servers) => match acquired {
                Ok(acquired) => acquired,
                Err(error) => {
                    servers.flush().await;
                    return Err(error.into());
                }
            },
        };
        let end = self.supervise(&guard, token, &mut signals).await;
        let released = release(guard).await;
        match (end?, released) {
            (End::Overdue, _) => {
                complain(format_args!(
                    "the lock {:?} was lost: it was not renewed in time, so the command was ended",
                    self.name
                ));
                Ok(status::LOST.into())
            }
            (End::Revoked(lost), _) | (_, Err(lost)) => Err(lost.into()),
            (End::Exited(status), Ok(())) => Ok(signals.ended(status).exit()),
            (End::Unkept, Ok(())) => {
                complain("the process that watched over the command was killed, so the command was too");
                Ok(signals.ended(ExitStatus::from_raw(Signal::KILL.as_raw())).exit())
            }
        }
    }

    async fn acquire(&self, servers: &Servers) -> Result<(Guard, Option<u64>), Error> {
        let lock = servers.lock(&self.name).lease(Lease::renewed(self.lease));
        if !self.fenced {
            return Ok((lock.acquire(self.wait).await?, None));
        }
        let guard = lock.fenced().acquire(self.wait).await?;
        let token = guard.token();
        Ok((guard.into(), Some(token)))
    }

    async fn say_why_it_waits(&self) -> Infallible {
        tokio::time::sleep(SILENT_WAIT).await;
        if io::stderr().is_terminal() {
            complain(format_args!("waiting for the lock {:?}", self.name));
        }
        std::future::pending().await
    }

    /// Runs the command under a keeper, and returns once nothing that it started is left.
    async fn supervise(&self, guard: &Guard, token: Option<u64>, signals: &mut Signals) -> io::Result<End> {
        let mut processes = Processes::adopt()?;
        let (mut keeper, mut wire) = keeper::start(&self.command, self.lease, token)?;
        let (mut end, mut lost, mut renewed) = (End::Unkept, false, Box::pin(guard.renewed()));
        send_deadline(&mut wire, guard).await;
        loop {
            tokio::select! {
                renewal = &mut renewed, if !lost => {
                    lost = renewal.is_err();
                    renewed = Box::pin(guard.renewed());
                    send_deadline(&mut wire, guard).await;
                    // In case it was stopped with the job just as it left it, or by mistake.
                    let _gone = kill_process(Pid::from_child(&keeper), Signal::CONT);
                }
                caught = signals.next() => wire.send(Message::Signal(caught)).await,
                message = wire.receive() => match message {
                    Some(Message::Exited(status)) => end = End::Exited(status),
                    Some(Message::Leftovers) => complain("ending what the command left running"),
                    Some(Message::Overdue) => end = match guard.check() {
                        Err(revoked @ Error::Lost { cause: Loss::Revoked, .. }) => End::Revoked(revoked),
                        _ => End::Overdue,
                    },
                    _ => break,
                },
            }
        }
        keeper.wait()?;
        if matches!(end, End::Unkept) {
            processes.kill_all().await;
        }
        Ok(end)
    }
}

/// The clock is read first, so a pause between the two readings can only bring the deadline forward.
async fn send_deadline(wire: &mut Wire, guard: &Guard) {
    let now = wire::now();
    wire.send(Message::HeldUntil(now + guard.time_left())).await;
}

/// Fails only if the lock was lost. Work that was done under it is not spoilt by a later outage.
async fn release(guard: Guard) -> Result<(), Error> {
    match guard.release().await {
        Err(lost @ Error::Lost { .. }) => return Err(lost),
        Err(error) => complain(format_args!("the lock stays held until its lease ends: {error}")),
        Ok(()) => {}
    }
    Ok(())
}

impl Servers {
    fn lock(&self, name: &str) -> Lock {
        match self {
            Servers::One(client) => client.lock(name),
            Servers::Several(redlock) => redlock.lock(name),
        }
    }

    async fn flush(&self) {
        match self {
            Servers::One(client) => client.flush().await,
            Servers::Several(redlock) => redlock.flush().await,
        }
    }
}
