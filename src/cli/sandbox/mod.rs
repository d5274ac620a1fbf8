//! `leasehold sandbox`

mod access;

use std::ffi::OsString;
use std::io::{BufReader, Write};
use std::path::PathBuf;
use std::process::ExitCode;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use leasehold::{Sandbox, Sentinels, Server, StartError};

use super::output_file::OutputFile;
use super::system::signals::Signals;
use super::system::{child, parent};
use super::{Exit, options, tell_user};

/// When the process that started the sandbox ends, the user's command is asked to exit and is given this long
/// to do so.
const COMMAND_EXIT_GRACE: Duration = Duration::from_secs(5);

/// Run a server for tests, with a controllable clock, faults on demand and a history of locks
#[derive(clap::Args)]
#[command(after_help = "Examples:\n  \
    leasehold sandbox -- mvn test\n  \
    leasehold sandbox --sentinel mymaster --sentinel-port 26379 --password secret -- mvn test\n  \
    leasehold sandbox --nodes 5 --timeline locks.html --fail-on-findings -- pytest")]
pub struct Options {
    /// The port to listen on, or 0 for a free one. Further nodes use the ports after it
    #[arg(long, value_name = "N", default_value_t = 0)]
    port: u16,
    /// How many independent servers to start, as for Redlock
    #[arg(long, value_name = "N", default_value_t = 1, value_parser = clap::value_parser!(u16).range(1..=64))]
    nodes: u16,
    /// Act as a Redis Cluster of one node, and refuse cross-slot commands
    #[arg(long)]
    cluster: bool,
    #[command(flatten)]
    access: access::Options,
    /// At the end, write who held what and when to this HTML page
    #[arg(long, value_name = "FILE", value_parser = options::path())]
    timeline: Option<PathBuf>,
    /// At the end, write the findings and the hints to this JSON file
    #[arg(long, value_name = "FILE", value_parser = options::path())]
    report: Option<PathBuf>,
    /// Report nothing about the keys that match this glob. May be repeated
    #[arg(long, value_name = "GLOB")]
    ignore: Vec<String>,
    /// Treat the keys that match this glob as locks, whichever commands write them. May be repeated
    #[arg(long, value_name = "GLOB")]
    lock: Vec<String>,
    /// Exit with 1 if there are findings, even if the command succeeded
    #[arg(long)]
    fail_on_findings: bool,
    /// Keep running after the process that started the sandbox has ended
    #[arg(long)]
    outlive_parent: bool,
    /// Read a test framework's requests from standard input, as lines of JSON, and exit when the input closes
    #[arg(long, conflicts_with_all = ["command", "timeline", "report", "fail_on_findings", "outlive_parent"])]
    control: bool,
    /// A command to run with REDIS_URL and REDIS_URLS set. The sandbox exits with the command's status
    #[arg(last = true, value_name = "COMMAND")]
    command: Vec<OsString>,
}

impl Options {
    pub async fn run(self) -> Exit {
        self.port
            .checked_add(self.nodes - 1)
            .ok_or("the nodes' ports would pass 65535; choose a lower --port")?;
        let parent_ended = wait_for_parent_to_end(self.outlive_parent);
        let password = self.access.password()?;
        let nodes = (0..self.nodes).map(|index| self.start_node(index, password.as_deref()));
        let nodes = nodes.collect::<Result<Vec<_>, _>>()?;
        let sentinels = self.access.start_sentinels(&nodes[0])?;
        if nodes.len() > 1 {
            // Tell the sandboxes that they are the nodes of one Redlock.
            Sandbox::group(&nodes);
        }
        for node in &nodes {
            let any_kind = None;
            self.ignore.iter().try_for_each(|glob| node.always_ignore(glob, any_kind))?;
        }
        if self.control {
            let ready_line = self.access.ready_line(&nodes, sentinels.as_ref(), password.as_deref());
            writeln!(std::io::stdout(), "{ready_line}")?;
            serve_test_framework(nodes.into(), parent_ended).await;
            return Ok(ExitCode::SUCCESS);
        }
        let parent_ended = async {
            parent_ended.await;
            tell_user(
                "stopping, since the process that started the sandbox has ended (see --outlive-parent)",
            );
        };
        let timeline =
            self.timeline.as_deref().map(|path| OutputFile::create("timeline", path)).transpose()?;
        let report = self.report.as_deref().map(|path| OutputFile::create("report", path)).transpose()?;
        let command_status = if self.command.is_empty() {
            serve(&nodes, sentinels.as_ref(), parent_ended).await.map(|()| None)?
        } else {
            let variables = self.access.variables(&nodes, sentinels.as_ref(), password.as_deref());
            Some(run_command(&self.command, variables, parent_ended).await?)
        };
        let has_findings = print_findings(&nodes);
        let written = [
            timeline.map(|output| output.write(&Sandbox::timeline_of(&nodes))),
            report.map(|output| output.write(&Sandbox::report_of(&nodes))),
        ];
        let failures: Vec<_> = written.into_iter().filter_map(|written| written?.err()).collect();
        failures.iter().for_each(tell_user);
        Ok(match command_status {
            Some(status) if !status.success() => status.exit(),
            _ if !failures.is_empty() || (has_findings && self.fail_on_findings) => ExitCode::FAILURE,
            _ => ExitCode::SUCCESS,
        })
    }

    fn start_node(&self, index: u16, password: Option<&str>) -> Result<Sandbox, StartError> {
        let port = if self.port == 0 { 0 } else { self.port + index };
        let builder = Server::builder().port(port).passwords(password);
        let builder = self.lock.iter().fold(builder, |builder, glob| builder.lock_pattern(glob));
        if self.cluster { builder.start_cluster_sandbox() } else { builder.start_sandbox() }
    }
}

/// Prints the URLs, and serves until a signal comes, the parent process ends or every node stops.
async fn serve(
    nodes: &[Sandbox],
    sentinels: Option<&Sentinels>,
    parent_ended: impl Future,
) -> std::io::Result<()> {
    let mut signals = Signals::catch()?;
    let mut urls = nodes.iter().map(|node| node.url()).chain(sentinels.map(Sentinels::url));
    urls.try_for_each(|url| writeln!(std::io::stdout(), "{url}"))?;
    tokio::select! {
        _ = signals.next() => {}
        _ = parent_ended => {}
        _ = join_all(nodes.iter().map(|node| node.stopped())) => {}
    }
    Ok(())
}

/// Serves a test framework until our input closes or the framework, which is our parent process, ends. Both
/// events are watched, because a child that the framework has forked may keep the input open.
async fn serve_test_framework(nodes: Arc<[Sandbox]>, parent_ended: impl Future) {
    // Nothing is sent on this channel. Dropping the sender wakes the receiver.
    let (sender, input_closed) = tokio::sync::oneshot::channel::<()>();
    std::thread::spawn(move || {
        Sandbox::control(nodes, BufReader::new(std::io::stdin()), std::io::stdout());
        drop(sender);
    });
    tokio::select! {
        _ = input_closed => {}
        _ = parent_ended => {}
    }
}

/// Runs the command, and ends it if `parent_ended` completes first.
async fn run_command(
    command: &[OsString],
    variables: Vec<(&str, String)>,
    parent_ended: impl Future,
) -> std::io::Result<child::Ended> {
    let end_with_parent = async {
        parent_ended.await;
        child::ask_to_end()?;
        tokio::time::sleep(COMMAND_EXIT_GRACE).await;
        Err(std::io::Error::other("the process that started the sandbox has ended"))
    };
    tokio::select! {
        biased;
        ended = child::run(command, variables) => ended,
        ended = end_with_parent => ended,
    }
}

/// Completes once the process that started this one has ended. Never completes if `outlive_parent` is true.
fn wait_for_parent_to_end(outlive_parent: bool) -> impl Future<Output = ()> {
    let parent_ended = parent::ended();
    async move { if outlive_parent { std::future::pending().await } else { parent_ended.await } }
}

/// Prints the findings, including unread findings from before a reset, and returns whether there were any.
fn print_findings(nodes: &[Sandbox]) -> bool {
    let mut count = 0;
    for (index, node) in nodes.iter().enumerate() {
        let prefix = if nodes.len() > 1 { format!("node {}: ", index + 1) } else { String::new() };
        for finding in node.findings_of_run() {
            tell_user(format_args!("{prefix}{finding}"));
            count += 1;
        }
    }
    count > 0
}
