//! `leasehold sandbox`

use std::ffi::OsString;
use std::fs::File;
use std::io::Write;
use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Duration;

use futures_util::future::join_all;
use leasehold::{Sandbox, Server, StartError};
use rustix::process::{Pid, Signal, getpid, getppid, kill_process};

use super::{Exit, child, complain, options};

/// No system tells a process of its parent's end both portably and rightly: Linux's signal also comes
/// when just the thread that spawned it ends, as a JVM's do.
const PARENT_CHECK: Duration = Duration::from_millis(100);

/// How long a command has to end by itself once there is nobody left to wait for it.
const ORPHAN_GRACE: Duration = Duration::from_secs(5);

/// Run a server for tests, with a clock to move, faults on demand and a history of locks
#[derive(clap::Args)]
#[command(after_help = "Examples:\n  \
    leasehold sandbox -- mvn test\n  \
    leasehold sandbox --nodes 5 --timeline locks.html --fail-on-findings -- pytest")]
pub struct Options {
    /// The port to listen on, or 0 for a free one. Further nodes take the ports after it
    #[arg(long, value_name = "N", default_value_t = 0)]
    port: u16,
    /// How many independent servers to start, as for Redlock
    #[arg(long, value_name = "N", default_value_t = 1, value_parser = clap::value_parser!(u16).range(1..=64))]
    nodes: u16,
    /// Pose as a Redis Cluster of one node, and refuse cross-slot commands
    #[arg(long)]
    cluster: bool,
    /// At the end, write who held what and when to this HTML page
    #[arg(long, value_name = "FILE", value_parser = options::path())]
    timeline: Option<PathBuf>,
    /// Exit with 1 if there are findings, though the command succeeded
    #[arg(long)]
    fail_on_findings: bool,
    /// Keep running after the process that started it has ended
    #[arg(long)]
    outlive_parent: bool,
    /// A command to run with REDIS_URL and REDIS_URLS set. The sandbox ends with it, and with its status
    #[arg(last = true, value_name = "COMMAND")]
    command: Vec<OsString>,
}

impl Options {
    pub async fn run(self) -> Exit {
        self.port
            .checked_add(self.nodes - 1)
            .ok_or("the nodes' ports would pass 65535; choose a lower --port")?;
        let orphaned = orphaned(self.outlive_parent);
        let nodes = (0..self.nodes).map(|index| self.start(index)).collect::<Result<Vec<_>, _>>()?;
        // Opened now, so that a bad path does not cost a whole test run.
        let timeline =
            self.timeline.as_ref().map(|path| File::create(path).map_err(|it| self.unwritable(it)));
        let timeline = timeline.transpose()?;
        let ended = if self.command.is_empty() {
            serve(&nodes, orphaned).await.map(|()| None)?
        } else {
            Some(wrap(&self.command, &nodes, orphaned).await?)
        };
        let has_findings = report(&nodes);
        let written = timeline.map(|mut file| file.write_all(Sandbox::timeline_of(&nodes).as_bytes()));
        let unwritten = written.and_then(Result::err).map(|error| complain(self.unwritable(error))).is_some();
        Ok(match ended {
            Some(ended) if !ended.success() => ended.exit(),
            _ if unwritten || (has_findings && self.fail_on_findings) => ExitCode::FAILURE,
            _ => ExitCode::SUCCESS,
        })
    }

    fn start(&self, index: u16) -> Result<Sandbox, StartError> {
        let port = if self.port == 0 { 0 } else { self.port + index };
        let sandbox = Server::builder().port(port).start_sandbox()?;
        Ok(if self.cluster { sandbox.into_cluster() } else { sandbox })
    }

    fn unwritable(&self, error: std::io::Error) -> String {
        format!("cannot write the timeline to {:?}: {error}", self.timeline.clone().unwrap_or_default())
    }
}

/// Serves until it is told to stop.
async fn serve(nodes: &[Sandbox], orphaned: impl Future) -> std::io::Result<()> {
    let mut signals = child::Signals::catch()?;
    nodes.iter().try_for_each(|node| writeln!(std::io::stdout(), "{}", node.url()))?;
    tokio::select! {
        _ = signals.next() => {}
        _ = orphaned => {}
        _ = join_all(nodes.iter().map(|node| node.stopped())) => {}
    }
    Ok(())
}

async fn wrap(
    command: &[OsString],
    nodes: &[Sandbox],
    orphaned: impl Future,
) -> std::io::Result<child::Ended> {
    let urls: Vec<_> = nodes.iter().map(|node| node.url()).collect();
    let abandoned = async {
        orphaned.await;
        // It is passed on to the command like any other.
        kill_process(getpid(), Signal::TERM)?;
        tokio::time::sleep(ORPHAN_GRACE).await;
        Err(std::io::Error::other("the process that started the sandbox has ended"))
    };
    tokio::select! {
        biased;
        ended = child::run(command, [("REDIS_URL", urls[0].clone()), ("REDIS_URLS", urls.join(","))]) => ended,
        ended = abandoned => ended,
    }
}

/// Completes once the process that started this one has ended.
fn orphaned(never: bool) -> impl Future<Output = ()> {
    let (me, parent) = (getpid(), getppid());
    // It may have ended already. A process is born into its parent's session, unless it leads its own.
    let adopted =
        session_of(me) != me.as_raw_pid() && parent.is_some_and(|it| session_of(it) != session_of(me));
    async move {
        if never {
            return std::future::pending().await;
        }
        while !adopted && getppid() == parent {
            tokio::time::sleep(PARENT_CHECK).await;
        }
        complain("stopping, since the process that started the sandbox has ended (see --outlive-parent)");
    }
}

/// In a container the answer can be 0, on which rustix's `getsid` panics.
#[allow(unsafe_code)]
fn session_of(process: Pid) -> i32 {
    // SAFETY: the call takes a number and touches no memory.
    unsafe { libc::getsid(process.as_raw_pid()) }
}

/// Prints the findings, and returns whether there were any.
fn report(nodes: &[Sandbox]) -> bool {
    let mut count = 0;
    for (index, node) in nodes.iter().enumerate() {
        let place = if nodes.len() > 1 { format!("node {}: ", index + 1) } else { String::new() };
        for finding in node.findings() {
            complain(format_args!("{place}{finding}"));
            count += 1;
        }
    }
    count > 0
}
