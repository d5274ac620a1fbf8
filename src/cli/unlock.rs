//! `leasehold unlock`

use std::io::{self, Write};
use std::process::ExitCode;

use leasehold::{Client, Error, HeldLock, HolderOrWaiter};

use super::connection::Connection;
use super::databases::Databases;
use super::locks::{FoundLock, write_table};
use super::status::{self, UsageError};
use super::{Exit, tell_user};

/// Free a stuck lock, after showing who holds it
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  leasehold unlock invoice:42
  leasehold unlock --yes --owner 5c1d0e7a-93b4-4f6e-8a21-7d3f9b0c6e45:31 invoice:42

The holder is not stopped, and may go on working as if it had the lock. Stop it first.")]
pub struct Unlock {
    /// Free the lock only if this owner holds it. Required if the lock has several holders
    #[arg(long, allow_hyphen_values = true)]
    owner: Option<String>,
    /// Do not ask for confirmation
    #[arg(long, short)]
    yes: bool,
    /// The lock's name
    name: String,
    #[command(flatten)]
    connection: Connection,
}

type Failure = Box<dyn std::error::Error>;

impl Unlock {
    pub async fn run(self) -> Exit {
        let (client, found) = self.find().await?;
        write_table(io::stdout(), std::slice::from_ref(&found))?;
        let (name, lock) = (&self.name, &found.lock);
        let hold = self.choose_holder(lock)?;
        if !self.yes && !confirm(name)? {
            return Err("nothing was freed; answer y, or give --yes".into());
        } else if !client.unlock(lock, hold).await? {
            return Err(format!("that hold of {name:?} has ended meanwhile, so nothing was freed").into());
        }
        writeln!(io::stdout(), "Freed {name:?}.")?;
        Ok(ExitCode::SUCCESS)
    }

    /// Returns the lock and a client for its database. Every database is searched, unless the URL names one.
    async fn find(&self) -> Result<(Client, FoundLock), Failure> {
        let (name, mut found, mut has_non_lock_key) = (&self.name, Vec::new(), false);
        for (db, client) in Databases::connect(&self.connection).await?.clients().await? {
            match client.held_lock(name).await {
                Err(Error::WrongType { .. }) => has_non_lock_key = true,
                lock => found.extend(lock?.map(|lock| (client, FoundLock { lock, db }))),
            }
        }
        match found.len() {
            0 if has_non_lock_key => Err(status::NotALock(name.clone()).into()),
            0 => Err(format!("{name:?} is not held").into()),
            1 => Ok(found.remove(0)),
            _ => {
                let numbers: Vec<_> = found.iter().filter_map(|(_, found)| found.db).collect();
                Err(UsageError(format!("{name:?} is held in databases {numbers:?}; name one in the URL"))
                    .into())
            }
        }
    }

    /// The holder to remove: the one that `--owner` names, or the only one.
    fn choose_holder<'a>(&self, lock: &'a HeldLock) -> Result<&'a HolderOrWaiter, Failure> {
        match (&self.owner, &lock.holds[..]) {
            (None, [only]) => Ok(only),
            (None, _) => Err(UsageError("it has several holders; choose one with --owner".into()).into()),
            (Some(owner), holds) => (holds.iter().find(|hold| hold.owner == *owner))
                .ok_or_else(|| format!("{owner:?} does not hold it, so nothing was freed").into()),
        }
    }
}

/// Asks the user whether to free the lock.
fn confirm(name: &str) -> io::Result<bool> {
    tell_user(format_args!("the holder may go on working as if it had the lock. Free {name:?}? [y/N]"));
    let mut answer = String::new();
    io::stdin().read_line(&mut answer)?;
    Ok(["y", "yes"].iter().any(|yes| answer.trim().eq_ignore_ascii_case(yes)))
}
