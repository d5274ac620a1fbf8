//! `leasehold history`

use std::io::{self, Write};
use std::path::PathBuf;
use std::process::ExitCode;
use std::time::{Duration, UNIX_EPOCH};

use serde_json::Value;

use super::connection::Connection;
use super::text::{ascii_json, exit_after};
use super::{Exit, locks, options, printable};

/// The latest Unix time that RFC 3339 can represent.
const END_OF_YEAR_9999_MS: u64 = 253_402_300_799_999;

/// The width of the column that shows each event's kind, which fits the longest kind.
const KIND_WIDTH: usize = "overwritten".len();

/// Show expired leases, forced releases, deadlocks, and long holds and waits
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  leasehold history 'invoice:*'
  leasehold history --json | jq '.[] | select(.event == \"expired\")'
  leasehold history --timeline last-night.html")]
pub struct History {
    /// Print a JSON array on one line
    #[arg(long)]
    json: bool,
    /// Write the history to this file as an HTML page, instead of printing it
    #[arg(long, value_name = "FILE", value_parser = options::path(), conflicts_with = "json")]
    timeline: Option<PathBuf>,
    /// Show only the locks whose names match this glob
    #[arg(default_value = "*")]
    pattern: String,
    #[command(flatten)]
    connection: Connection,
}

impl History {
    pub async fn run(self) -> Exit {
        locks::check_pattern(&self.pattern)?;
        let client = self.connection.client_options()?.connect(self.connection.one_url()?).await?;
        if let Some(path) = &self.timeline {
            let page = client.history_timeline(&self.pattern).await?;
            std::fs::write(path, page).map_err(|error| format!("cannot write {path:?}: {error}"))?;
            return Ok(ExitCode::SUCCESS);
        }
        let events = client.history_json(&self.pattern).await?;
        let print_result = self.print(&events);
        exit_after(print_result)
    }

    /// Prints `events`, each of which is the text of a JSON object.
    fn print(&self, events: &[String]) -> io::Result<()> {
        let mut out = io::BufWriter::new(io::stdout().lock());
        if self.json {
            writeln!(out, "[{}]", ascii_json(&events.join(",")))?;
            return out.flush();
        }
        for event in events {
            let event: Value = serde_json::from_str(event)?;
            let time_ms = event["time_ms"].as_u64().unwrap_or(0).min(END_OF_YEAR_9999_MS);
            let time = humantime::format_rfc3339_millis(UNIX_EPOCH + Duration::from_millis(time_ms));
            let [kind, text] = ["event", "text"].map(|name| printable(event[name].as_str().unwrap_or("")));
            writeln!(out, "{time}  {kind:KIND_WIDTH$}  {text}")?;
        }
        out.flush()
    }
}
