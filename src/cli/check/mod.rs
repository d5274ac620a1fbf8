//! `leasehold check`: which kinds of lock work on a hosted Redis or a proxy.
//!
//! Each probe tries one thing that locks depend on. A kind of lock works if every probe that it needs has
//! passed. The probes touch only keys of their own, which have TTLs and are removed at the end.

mod advice;
mod endpoint;
mod probes;
mod requirements;

use std::io::{self, Write};
use std::process::ExitCode;

use leasehold::{Dialer, Error};
use redis::InfoDict;
use serde_json::{Value, json};

use self::advice::Advice;
use self::endpoint::{Endpoint, Failure};
use self::probes::Probe;
use self::requirements::{COMMON_NEEDS, KINDS, Requirements};
use super::connection::Connection;
use super::{Exit, printable, status, tell_user};

/// Find out which kinds of lock work on a hosted Redis or a proxy
///
/// Safe on production: it writes a few keys that begin with "leasehold-check:", gives them TTLs and removes
/// them afterwards. It flushes nothing and changes no setting.
#[derive(clap::Args)]
#[command(
    after_help = "Exits with 1 if some kind of lock would misbehave, or 69 if the server cannot be reached.\n\n\
                        Example:\n  leasehold check --password-file secret rediss://redis.example.com:6380"
)]
pub struct Check {
    /// The server to check, as an alternative to --url: redis://[user:password@]host[:port][/db],
    /// rediss://... for TLS, redis+sentinel://host,.../service or unix:///path
    #[arg(value_name = "URL")]
    endpoint: Option<String>,
    /// A prefix for the check's keys and channels, for a user whose ACL allows only certain names
    #[arg(long, value_name = "PREFIX", default_value = "", hide_default_value = true)]
    key_prefix: String,
    /// Print the report as JSON
    #[arg(long)]
    json: bool,
    // The command-line options that say how to connect.
    #[command(flatten)]
    connection: Connection,
}

impl Check {
    pub async fn run(mut self) -> Exit {
        if let Some(url) = self.endpoint.take() {
            self.connection.set_url(url);
        }
        let dialer = Dialer::new(self.connection.one_url()?, self.connection.client_options()?).await?;
        // Only the address is ever printed, since the URL may hold a password.
        let address = dialer.address();
        let opened = match dialer.open_for_commands().await {
            Ok(first_connection) => {
                Endpoint::open(dialer, first_connection, &self.key_prefix, self.connection.timeout).await
            }
            // A bad local file is the user's mistake. Any other error becomes a `Failure`, which is reported
            // below as a server that cannot be used.
            Err(error @ Error::InvalidFile { .. }) => return Err(error.into()),
            Err(error) => Err(error.into()),
        };
        let report = match opened {
            Ok(endpoint) => Report::from_probing(endpoint, address, self.connection.replicas).await,
            Err(Failure(why)) => {
                tell_user(format!("cannot use {address}: {why}"));
                return Ok(status::UNAVAILABLE.into());
            }
        };
        let out = &mut io::stdout().lock();
        if self.json { writeln!(out, "{:#}", report.to_json()) } else { report.print(out) }?;
        Ok(if report.all_work() { ExitCode::SUCCESS } else { ExitCode::FAILURE })
    }
}

/// The result of one probe.
enum Verdict {
    Passed,
    Failed(String),
    /// The probe was not run, because a probe that it depends on did not pass.
    Skipped,
}

struct Report {
    address: String,
    probes: Vec<(Probe, Verdict)>,
    advice: Vec<Advice>,
}

impl Report {
    /// Runs the probes. `replicas` is the value of `--replicas`: how many replicas must confirm a lock.
    async fn from_probing(endpoint: Endpoint, address: String, replicas: Option<usize>) -> Report {
        let info = endpoint.ask(&["INFO"]).await.unwrap_or_else(|| InfoDict::new(""));
        let waits_for_replicas = replicas.or(info.get("connected_slaves")).is_some_and(|count| count > 0);
        let applies = |&probe: &Probe| probe != Probe::Replication || waits_for_replicas;
        let mut report =
            Report { address, probes: Vec::new(), advice: advice::gather(&endpoint, &info).await };
        for probe in Probe::ALL.into_iter().filter(applies) {
            let verdict =
                if probe.builds_on().is_none_or(|needed| matches!(report.verdict(needed), Verdict::Passed)) {
                    probe
                        .run(&endpoint)
                        .await
                        .map_or_else(|Failure(why)| Verdict::Failed(why), |()| Verdict::Passed)
                } else {
                    Verdict::Skipped
                };
            report.probes.push((probe, verdict));
        }
        endpoint.clean_up().await;
        report
    }

    /// The kinds of lock to report on. A kind is left out if it needs a probe that does not apply to this
    /// server, such as the replication probe when there are no replicas.
    fn kinds(&self) -> impl Iterator<Item = &'static Requirements> {
        let applies = |(needed, _): &(Probe, _)| self.probes.iter().any(|(probe, _)| probe == needed);
        KINDS.iter().filter(move |kind| kind.needs.iter().all(applies))
    }

    fn verdict(&self, probe: Probe) -> &Verdict {
        self.probes
            .iter()
            .find(|(tried, _)| *tried == probe)
            .map_or(&Verdict::Skipped, |(_, verdict)| verdict)
    }

    /// Why a kind of lock would misbehave. A skipped probe is not listed, since the failure that caused the
    /// skip is listed.
    fn problems(&self, kind: &Requirements) -> Vec<&'static str> {
        let needs = COMMON_NEEDS.iter().chain(kind.needs);
        needs
            .filter(|(probe, _)| matches!(self.verdict(*probe), Verdict::Failed(_)))
            .map(|(_, why)| *why)
            .collect()
    }

    fn all_work(&self) -> bool {
        self.kinds().all(|kind| self.problems(kind).is_empty())
    }

    fn print(&self, out: &mut impl Write) -> io::Result<()> {
        writeln!(out, "What locks depend on, at {}:", self.address)?;
        for (probe, verdict) in &self.probes {
            let (_, title) = probe.describe();
            match verdict {
                Verdict::Passed => writeln!(out, "  ok       {title}"),
                Verdict::Failed(why) => writeln!(out, "  FAILED   {title}: {}", printable(why)),
                Verdict::Skipped => writeln!(out, "  skipped  {title}"),
            }?;
        }
        writeln!(out, "\nKinds of lock:")?;
        for kind in self.kinds() {
            let problems = self.problems(kind);
            writeln!(out, "  {:8} {}", if problems.is_empty() { "works" } else { "BROKEN" }, kind.title)?;
            problems.iter().try_for_each(|problem| writeln!(out, "             {problem}"))?;
        }
        if !self.advice.is_empty() {
            writeln!(out, "\nAdvice:")?;
        }
        self.advice.iter().try_for_each(|(_, text)| writeln!(out, "  {}", printable(text)))
    }

    fn to_json(&self) -> Value {
        let probes = self.probes.iter().map(|(probe, verdict)| {
            let (name, title) = probe.describe();
            let (result, detail) = match verdict {
                Verdict::Passed => ("ok", None),
                Verdict::Failed(why) => ("failed", Some(why)),
                Verdict::Skipped => ("skipped", None),
            };
            json!({ "name": name, "title": title, "result": result, "detail": detail })
        });
        let locks = self.kinds().map(|kind| {
            let problems = self.problems(kind);
            json!({ "name": kind.name, "title": kind.title, "works": problems.is_empty(), "problems": problems })
        });
        let advice = self.advice.iter().map(|(topic, text)| json!({ "topic": topic, "text": text }));
        json!({
            "address": self.address,
            "ok": self.all_work(),
            "probes": Value::from_iter(probes),
            "locks": Value::from_iter(locks),
            "advice": Value::from_iter(advice),
        })
    }
}
