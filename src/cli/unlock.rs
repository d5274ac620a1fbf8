//! `leasehold unlock`

use std::io::{self, Write};
use std::process::ExitCode;

use leasehold::{Client, Error, HeldLock, HolderOrWaiter};

use super::connection::Connection;
use super::databases::Databases;
use super::locks::{Found, write_table};
use super::status::{self, Usage};
use super::{Exit, complain};

/// Free a stuck lock, after showing who holds it
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  leasehold unlock invoice:42
  leasehold unlock --yes --owner 5c1d0e7a-93b4-4f6e-8a21-7d3f9b0c6e45:31 invoice:42

The holder is not stopped, and may go on working as if it had the lock. Stop it first.")]
pub struct Unlock {
    /// Free the lock only if this owner holds it. Needed if it has several holders
    #[arg(long, allow_hyphen_values = true)]
    owner: Option<String>,
    /// Do not ask first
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
        let (name, lock) = (&self.name, &found.1);
        let hold = self.choose(lock)?;
        if !self.yes && !confirm(name)? {
            return Err("nothing was freed; answer y, or give --yes".into());
        } else if !client.unlock(lock, hold).await? {
            return Err(format!("that hold of {name:?} has ended meanwhile, so nothing was freed").into());
        }
        writeln!(io::stdout(), "Freed {name:?}.")?;
        Ok(ExitCode::SUCCESS)
    }

    /// Looks in every database, unless the URL names one.
    async fn find(&self) -> Result<(Client, Found), Failure> {
        let (name, mut found, mut is_data) = (&self.name, Vec::new(), false);
        for (db, client) in Databases::connect(&self.connection).await?.clients().await? {
            match client.held_lock(name).await {
                Err(Error::WrongType { .. }) => is_data = true,
                lock => found.extend(lock?.map(|lock| (client, (db, lock)))),
            }
        }
        match found.len() {
            0 if is_data => Err(status::NotALock(name.clone()).into()),
            0 => Err(format!("{name:?} is not held").into()),
            1 => Ok(found.remove(0)),
            _ => {
                let numbers: Vec<_> = found.iter().filter_map(|(_, (db, _))| *db).collect();
                Err(Usage(format!("{name:?} is held in databases {numbers:?}; name one in the URL")).into())
            }
        }
    }

    fn choose<'a>(&self, lock: &'a HeldLock) -> Result<&'a HolderOrWaiter, Failure> {
        match (&self.owner, &lock.holds[..]) {
            (None, [only]) => Ok(only),
            (None, _) => Err(Usage("it has several holders; choose one with --owner".into()).into()),
            (Some(owner), holds) => (holds.iter().find(|hold| hold.owner == *owner))
                .ok_or_else(|| format!("{owner:?} does not hold it, so nothing was freed").into()),
        }
    }
}

fn confirm(name: &str) -> io::Result<bool> {
    complain(format_args!("the holder may go on working as if it had the lock. Free {name:?}? [y/N]"));
    let mut answer = String::new();
    io::stdin().read_line(&mut answer)?;
    Ok(["y", "yes"].iter().any(|yes| answer.trim().eq_ignore_ascii_case(yes)))
}
