//! The `leasehold` command. It parses arguments and prints results, and does the work through the library's
//! public API.

mod check;
mod connection;
mod databases;
mod explore;
mod health;
mod history;
mod locks;
mod options;
mod output_file;
mod redis_server;
#[cfg_attr(windows, path = "windows/run.rs")]
mod run;
mod sandbox;
mod serve;
mod status;
// The Unix and Windows versions have the same items, so that their callers work on either operating system.
#[cfg_attr(unix, path = "unix/mod.rs")]
#[cfg_attr(windows, path = "windows/mod.rs")]
mod system;
mod text;
mod unlock;
mod variables;

use std::fmt::Display;
use std::io::Write;
use std::process::ExitCode;

use clap::{CommandFactory, Parser, Subcommand};
use tracing::level_filters::LevelFilter;
use tracing_subscriber::fmt::writer::BoxMakeWriter;

/// A small Redis-protocol server with native locks.
#[derive(Parser)]
#[command(
    version,
    after_help = "\
Examples:
  leasehold serve
  leasehold run nightly-report -- ./report.sh
  leasehold locks"
)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    Serve(serve::Serve),
    Sandbox(sandbox::Options),
    Explore(explore::Explore),
    Run(run::Run),
    Locks(locks::Locks),
    History(history::History),
    Unlock(unlock::Unlock),
    Health(health::Health),
    Check(check::Check),
    RedisServer(redis_server::RedisServer),
    /// Print a tab-completion script for a shell
    #[command(after_help = "\
Examples:
  leasehold completions bash > ~/.local/share/bash-completion/completions/leasehold
  leasehold completions fish > ~/.config/fish/completions/leasehold.fish")]
    Completions {
        /// The shell that will run the script
        #[arg(ignore_case = true)]
        shell: clap_complete::Shell,
    },
}

/// A subcommand's exit status, or the one line that says why it failed.
type Exit = Result<ExitCode, Box<dyn std::error::Error>>;

pub fn main() -> ExitCode {
    // `leasehold run` starts this binary again as a keeper, the process that supervises its command.
    let exit = run::run_if_keeper().unwrap_or_else(run_subcommand);
    exit.unwrap_or_else(|error| {
        tell_user(&error);
        status::of(&*error)
    })
}

fn start_logging(writer: BoxMakeWriter, level: LevelFilter) {
    let logger = tracing_subscriber::fmt().with_writer(writer).with_max_level(level);
    logger.with_target(false).log_internal_errors(false).init();
}

/// Prints a line on standard error. Unlike `eprintln!`, it survives a closed pipe or a terminal that has hung
/// up.
fn tell_user(message: impl Display) {
    let _may_be_closed = writeln!(std::io::stderr(), "leasehold: {}", printable(message));
}

/// Replaces control characters with spaces. A message may quote a server, which must not control the
/// terminal.
fn printable(message: impl Display) -> String {
    message.to_string().replace(char::is_control, " ")
}

#[tokio::main(flavor = "current_thread")]
async fn run_subcommand() -> Exit {
    // `variables::parse` also reads the environment variables that can be used in place of options.
    let Cli { command } = variables::parse(redis_server::process_arguments())?;
    match &command {
        // `redis-server` starts logging later, once it has read its `logfile` setting.
        Command::RedisServer(_) => {}
        Command::Serve(serve) => start_logging(BoxMakeWriter::new(std::io::stderr), serve.log_level),
        _ => start_logging(BoxMakeWriter::new(std::io::stderr), LevelFilter::INFO),
    }
    match command {
        Command::Serve(serve) => serve.run().await,
        Command::Sandbox(sandbox) => sandbox.run().await,
        Command::Explore(explore) => explore.run().await,
        Command::Run(run) => run.run().await,
        Command::Locks(locks) => locks.run().await,
        Command::History(history) => history.run().await,
        Command::Unlock(unlock) => unlock.run().await,
        Command::Health(health) => health.run().await,
        Command::Check(check) => check.run().await,
        Command::RedisServer(redis_server) => redis_server.run().await,
        Command::Completions { shell } => completions(shell),
    }
}

fn completions(shell: clap_complete::Shell) -> Exit {
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut Cli::command(), "leasehold", &mut script);
    std::io::stdout().write_all(&script)?;
    Ok(ExitCode::SUCCESS)
}
