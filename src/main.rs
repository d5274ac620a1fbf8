//! The `leasehold` binary.

mod cli;
// The `redis-server` subcommand parses its configuration file with the library's parsers for inline requests
// and memory sizes. Those are private to the library, so the binary compiles the same files.
#[path = "resp/inline.rs"]
mod inline;
#[path = "resp/memory_size.rs"]
mod memory_size;
#[cfg(any(target_env = "musl", test))]
mod musl;
mod password_file;
#[cfg(unix)]
mod uptime;

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() -> std::process::ExitCode {
    cli::main()
}
