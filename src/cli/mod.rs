//! The `leasehold` command: arguments and printing, over the library's public API.

mod child;
mod options;
mod run;
mod serve;
mod status;

use std::fmt::Display;
use std::io::Write;
use std::process::ExitCode;

use clap::{Parser, Subcommand};

/// A small Redis-protocol server with native locks.
#[derive(Parser)]
#[command(version)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    Serve(serve::Serve),
    Run(run::Run),
    #[command(hide = true)]
    Keep(run::keeper::Keep),
}

/// A subcommand's exit status, or the one line that says why it failed.
type Exit = Result<ExitCode, Box<dyn std::error::Error>>;

pub fn main() -> ExitCode {
    let cli = Cli::parse();
    tracing_subscriber::fmt()
        .with_writer(std::io::stderr)
        .with_target(false)
        .log_internal_errors(false)
        .init();
    run(cli.command).unwrap_or_else(|error| {
        complain(&error);
        status::of(&*error)
    })
}

/// Unlike `eprintln!`, it survives a closed pipe or a terminal that has hung up.
fn complain(message: impl Display) {
    let _unheard = writeln!(std::io::stderr(), "leasehold: {message}");
}

#[tokio::main(flavor = "current_thread")]
async fn run(command: Command) -> Exit {
    match command {
        Command::Serve(serve) => serve.run().await,
        Command::Run(run) => run.run().await,
        Command::Keep(keep) => keep.run().await,
    }
}
