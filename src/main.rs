//! The `leasehold` binary.

mod cli;
// `redis-server` reads its settings in the syntax that the server has for requests.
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
