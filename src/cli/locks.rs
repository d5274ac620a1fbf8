//! `leasehold locks`

use std::io::{self, IsTerminal, Write};
use std::time::Duration;

use leasehold::{Error, HeldLock, HolderOrWaiter};
use serde_json::{Value, json};

use super::connection::Connection;
use super::databases::Databases;
use super::text::{ascii_json, escaped, exit_after, in_whole_seconds};
use super::{Exit, printable, tell_user};

const WATCH_INTERVAL: Duration = Duration::from_secs(1);
const CLEAR_SCREEN: &str = "\x1b[H\x1b[2J";

/// List the locks that are held, with who holds and who waits
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  leasehold locks 'invoice:*'
  leasehold locks --url redis://locks.internal --watch
  leasehold locks --json | jq '.[] | select(.held_for_ms > 60000)'")]
pub struct Locks {
    /// Print a JSON array on one line
    #[arg(long)]
    json: bool,
    /// List the locks again every second, until interrupted
    #[arg(long)]
    watch: bool,
    /// List only the names that match this glob
    #[arg(default_value = "*")]
    pattern: String,
    #[command(flatten)]
    connection: Connection,
}

pub struct FoundLock {
    pub lock: HeldLock,
    /// The number of its database, or `None` if the URL names the database.
    pub db: Option<u32>,
}

/// Refuses a URL that was given in place of a pattern.
pub fn check_pattern(pattern: &str) -> Result<(), Error> {
    if redis::parse_redis_url(pattern).is_some() && pattern.contains("://") {
        return Err(Error::Misuse("that is a URL where a pattern belongs; put --url before it"));
    }
    Ok(())
}

impl Locks {
    pub async fn run(self) -> Exit {
        check_pattern(&self.pattern)?;
        let mut databases = Databases::connect(&self.connection).await?;
        loop {
            // The outer result comes from asking the server, and the inner result from printing.
            match self.list(&mut databases).await.map(|(locks, deadlocks)| self.print(&locks, &deadlocks)) {
                Ok(Ok(())) if self.watch => {}
                Ok(printed) => return exit_after(printed),
                Err(outage @ Error::Unavailable { .. }) if self.watch => tell_user(outage),
                Err(error) => return Err(error.into()),
            }
            tokio::time::sleep(WATCH_INTERVAL).await;
        }
    }

    /// The locks, and a sentence about each deadlock.
    async fn list(&self, databases: &mut Databases) -> Result<(Vec<FoundLock>, Vec<String>), Error> {
        let mut found = Vec::new();
        for (db, client) in databases.clients().await? {
            found.extend(client.locks(&self.pattern).await?.into_iter().map(|lock| FoundLock { lock, db }));
        }
        Ok((found, databases.url_client.deadlocks().await?))
    }

    fn print(&self, locks: &[FoundLock], deadlocks: &[String]) -> io::Result<()> {
        let mut out = io::BufWriter::new(io::stdout().lock());
        if self.json {
            let objects: Vec<_> = locks.iter().map(|lock| ascii_json(&json(lock).to_string())).collect();
            writeln!(out, "[{}]", objects.join(","))?;
            deadlocks.iter().for_each(tell_user);
            return out.flush();
        } else if self.watch {
            out.write_all(if io::stdout().is_terminal() { CLEAR_SCREEN } else { "\n" }.as_bytes())?;
        }
        write_table(&mut out, locks)?;
        deadlocks.iter().try_for_each(|deadlock| writeln!(out, "\n{}", printable(deadlock)))?;
        out.flush()
    }
}

/// Writes a row for each lock and its first holder, followed by a row for each other holder and each waiter.
pub fn write_table(out: impl Write, locks: &[FoundLock]) -> io::Result<()> {
    let mut table = tabwriter::TabWriter::new(out);
    writeln!(table, "NAME\tKIND\tTIME LEFT\tWAITERS\tHOLDER\tFOR\tCLIENT")?;
    for FoundLock { lock, db } in locks {
        let database = db.filter(|&db| db != 0).map(|db| format!(" (db {db})")).unwrap_or_default();
        let candidate = if lock.candidate { " (candidate)" } else { "" };
        let time_left = lock.time_left.map_or("no lease".into(), in_whole_seconds);
        let (name, kind) = (escaped(&lock.name), lock.kind.as_str());
        // These cells are filled in only on the lock's first row.
        let mut lock_cells =
            Some(format!("{name}{database}\t{kind}{candidate}\t{time_left}\t{}", lock.waiters));
        for hold in &lock.holds {
            writeln!(table, "{}\t{}", lock_cells.take().unwrap_or("\t\t\t".into()), cells(hold))?;
        }
        lock.queue.iter().try_for_each(|waiter| writeln!(table, "\t\t\twaiting:\t{}", cells(waiter)))?;
    }
    table.flush()
}

/// The HOLDER, FOR and CLIENT cells of a holder or a waiter.
fn cells(who: &HolderOrWaiter) -> String {
    let count_suffix = if who.count > 1 { format!(" ({} times)", who.count) } else { String::new() };
    let client_details = [&who.address, &who.client_name, &who.label].into_iter().flatten();
    let client =
        client_details.map(|text| escaped(text)).reduce(|all, next| all + " " + &next).unwrap_or("-".into());
    format!(
        "{}{count_suffix}\t{}\t{client}",
        escaped(&who.owner),
        who.age.map_or("-".into(), in_whole_seconds)
    )
}

fn json(FoundLock { lock, db }: &FoundLock) -> Value {
    let ms = |span: Option<Duration>| span.map(|span| span.as_millis() as u64);
    let describe = |client: &HolderOrWaiter, age_field: &str| {
        json!({
            "owner": client.owner,
            "count": client.count,
            age_field: ms(client.age),
            "address": client.address,
            "client_name": client.client_name,
            "label": client.label,
        })
    };
    // `holders` has only the owners and `waiters` is a count. `holds` and `queue` give the details of each.
    json!({
        "name": lock.name,
        "db": db,
        "kind": lock.kind.as_str(),
        "holders": lock.holders,
        "time_left_ms": ms(lock.time_left),
        "waiters": lock.waiters,
        "candidate": lock.candidate,
        "held_for_ms": ms(lock.held_for),
        "holds": lock.holds.iter().map(|hold| describe(hold, "held_for_ms")).collect::<Value>(),
        "queue": lock.queue.iter().map(|waiter| describe(waiter, "waited_ms")).collect::<Value>(),
    })
}
