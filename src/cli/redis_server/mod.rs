//! `leasehold redis-server`, for test harnesses and scripts that start `redis-server` themselves.
//!
//! The `directives` module parses Redis's configuration syntax, `settings` has the settings that leasehold
//! supports, and `unsupported` ignores or refuses the others. `network` and `storage` apply the settings to a
//! server, which then runs as it does in `leasehold serve`.

mod daemon;
mod directives;
mod network;
mod settings;
mod storage;
mod unsupported;

use std::ffi::OsString;
use std::fs::File;
use std::io::{self, Read, Write};
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use leasehold::{Frame, JournalError, Server, ServerBuilder, StartError};
use tracing::level_filters::LevelFilter;
use tracing_subscriber::fmt::writer::BoxMakeWriter;

use self::directives::CommandLine;
use self::settings::Settings;
use super::status::UsageError;
use super::{Exit, serve};

/// The name of the subcommand. If the binary is started under this name, it runs the subcommand.
const NAME: &str = "redis-server";

/// The start of the line that says that the server is ready.
const READY: &str = "* Ready to accept connections";

/// Redis's default for the `maxclients` setting.
const DEFAULT_MAX_CLIENTS: u32 = 10_000;

/// Stand in for redis-server, with its options and configuration files
#[derive(clap::Args)]
#[command(
    override_usage = "leasehold redis-server [FILE] [--NAME VALUE...]... [-]",
    after_help = "\
Starting leasehold through a link named redis-server also runs this subcommand.
-v prints the version.

Examples:
  leasehold redis-server --port 6380 --save ''
  leasehold redis-server /etc/redis/redis.conf --loglevel warning
  echo 'port 6380' | leasehold redis-server -"
)]
pub struct RedisServer {
    /// A configuration file, then settings that override it, and - to read settings from standard input
    #[arg(trailing_var_arg = true, allow_hyphen_values = true)]
    arguments: Vec<OsString>,
}

/// The process's arguments, with this subcommand added if the program was started as `redis-server`.
pub fn process_arguments() -> Vec<OsString> {
    let mut arguments: Vec<_> = std::env::args_os().collect();
    if arguments.first().and_then(|program| Path::new(program).file_stem()).is_some_and(|name| name == NAME) {
        arguments.splice(..1, ["leasehold".into(), NAME.into()]);
    }
    arguments
}

impl RedisServer {
    pub async fn run(self) -> Exit {
        if self.arguments.first().is_some_and(|first| first == "-v" || first == "--version") {
            writeln!(io::stdout(), "{}", version_line())?;
            return Ok(ExitCode::SUCCESS);
        }
        // Applying the `dir` setting changes the working directory, but a daemon must start in the original.
        let starting_dir = std::env::current_dir()?;
        let command_line = CommandLine::parse(&self.arguments)?;
        let mut stdin = Vec::new();
        if command_line.reads_stdin {
            io::stdin().read_to_end(&mut stdin)?;
        }
        let mut settings = Settings::default();
        command_line.file.map(|file| settings.read_file(file)).transpose()?;
        settings.apply_all(&directives::parse_file("standard input", &stdin)?)?;
        settings.apply_all(&command_line.options)?;
        if settings.daemonize && !daemon::is_running_as_daemon() {
            return daemon::start(&self.arguments, &starting_dir, &stdin);
        }
        start_logging(&settings)?;
        // Declared outside `start`, so that the file is not removed until the server has stopped.
        let mut pidfile = None;
        let start = || {
            let server = builder(&settings)?.start().map_err(with_remedy)?;
            finish_setup(&server, &settings)?;
            pidfile = settings.pidfile.clone().map(PidFile::write);
            announce(&server, &settings);
            Ok(server)
        };
        // Redis ignores SIGHUP, so this server does too.
        let on_sighup = |_: &Server| {};
        serve::until_stopped(settings.maxclients.unwrap_or(DEFAULT_MAX_CLIENTS), start, on_sighup).await
    }
}

/// What `-v` prints. Harnesses assume that the first version number in it is Redis's version.
fn version_line() -> String {
    let (redis, ours) = (Server::REDIS_VERSION, env!("CARGO_PKG_VERSION"));
    format!(
        "Redis server v={redis} sha=00000000:0 malloc=mimalloc bits={} build=leasehold-{ours}",
        usize::BITS
    )
}

fn builder(settings: &Settings) -> Result<ServerBuilder, UsageError> {
    if settings.evicts && settings.maxmemory.is_some_and(|bytes| bytes > 0) {
        let reason = "leasehold never evicts, since that would free held locks; use noeviction";
        return Err(UsageError(format!("maxmemory-policy: {reason}")));
    }
    let builder = serve::builder_for_this_machine()
        .max_clients(settings.maxclients.unwrap_or(DEFAULT_MAX_CLIENTS) as usize);
    let builder = settings.maxmemory.into_iter().fold(builder, ServerBuilder::max_memory);
    // This server stands in for Redis in tests, so a lock's release message must reach all subscribers at
    // once, as on Redis.
    let builder = network::configure(builder.broadcast_releases(), settings)?;
    Ok(storage::directory(settings)?.into_iter().fold(builder, ServerBuilder::dir))
}

/// Returns the error's message, with advice on which Redis setting would fix the error.
fn with_remedy(error: StartError) -> String {
    match &error {
        StartError::PasswordRequired(_) => format!("bind: {error}; set requirepass, or bind 127.0.0.1"),
        StartError::Journal(JournalError::InUse { .. }) => {
            format!("{error}; give each server its own dir or dbfilename, or keep nothing with save \"\"")
        }
        _ => error.to_string(),
    }
}

/// Applies the settings that need a running server.
fn finish_setup(server: &Server, settings: &Settings) -> Result<(), UsageError> {
    if let Some(classes) = &settings.notify_keyspace_events
        && let Frame::SimpleError { data, .. } =
            server.call(["CONFIG", "SET", "notify-keyspace-events", classes])
    {
        return Err(UsageError(format!("notify-keyspace-events: {data}")));
    }
    network::set_socket_mode(settings)
}

/// Logs to the `logfile`, or else to standard output, as Redis does.
fn start_logging(settings: &Settings) -> Result<(), UsageError> {
    let writer = match settings.logfile.clone() {
        Some(path) => {
            open_log(&path).map_err(|error| UsageError(format!("logfile: cannot open {path:?}: {error}")))?;
            // The file is opened for each line, so that it can be rotated.
            BoxMakeWriter::new(move || -> Box<dyn Write> {
                if let Ok(file) = open_log(&path) { Box::new(file) } else { Box::new(io::stderr()) }
            })
        }
        None => BoxMakeWriter::new(io::stdout),
    };
    super::start_logging(writer, settings.loglevel.unwrap_or(LevelFilter::INFO));
    Ok(())
}

fn open_log(path: &Path) -> io::Result<File> {
    File::options().append(true).create(true).open(path)
}

/// Prints the line that harnesses wait for, with the wording of both current and old versions of Redis.
/// The line goes to standard output and the log file regardless of the log level.
fn announce(server: &Server, settings: &Settings) {
    // The port is 0 if the server does not listen on TCP.
    let (transport, place) = match (server.addr().port(), &settings.unixsocket) {
        (0, Some(socket)) => ("unix", format!("at {}", super::printable(socket.display()))),
        (port, _) => (if settings.tls_port.is_some() { "tls" } else { "tcp" }, format!("on port {port}")),
    };
    let line = format!("{READY} {transport}. The server is now ready to accept connections {place}\n");
    // A failure to write the line does not stop the server.
    let _ = settings.logfile.as_deref().map(|path| open_log(path)?.write_all(line.as_bytes()));
    let _ = io::stdout().write_all(line.as_bytes());
}

/// The path of a file that holds the process's id, or `None` if the file could not be written. Dropping this
/// value removes the file.
struct PidFile(Option<PathBuf>);

impl PidFile {
    /// Writes the file. As in Redis, a failure is only logged, because Redis's sample configuration names a
    /// file that only root can write.
    fn write(path: PathBuf) -> PidFile {
        let written = std::fs::write(&path, format!("{}\n", std::process::id()));
        PidFile(
            written
                .inspect_err(|error| tracing::warn!("pidfile: cannot write {path:?}: {error}"))
                .ok()
                .map(|()| path),
        )
    }
}

impl Drop for PidFile {
    fn drop(&mut self) {
        // A failure is ignored, since the file may already have been removed.
        let _ = self.0.as_ref().map(std::fs::remove_file);
    }
}
