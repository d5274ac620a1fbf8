//! The `leasehold` command: arguments and printing, over the library's public API.

mod serve;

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
}

/// A subcommand's exit status, or the one line that says why it failed.
type Exit = Result<ExitCode, Box<dyn std::error::Error>>;

pub fn main() -> ExitCode {
    let cli = Cli::parse();
    tracing_subscriber::fmt().with_writer(std::io::stderr).with_target(false).init();
    run(cli.command).unwrap_or_else(|error| {
        eprintln!("leasehold: {error}");
        ExitCode::FAILURE
    })
}

#[tokio::main(flavor = "current_thread")]
async fn run(command: Command) -> Exit {
    match command {
        Command::Serve(serve) => serve.run().await,
    }
}
