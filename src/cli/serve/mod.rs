//! `leasehold serve`

mod credentials;
mod memory;

use std::error::Error;
use std::io::Write;
use std::net::{IpAddr, Ipv4Addr};
use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Duration;

use bytesize::ByteSize;
use clap::builder::{BoolishValueParser, PossibleValuesParser, TypedValueParser};
use leasehold::{Server, ServerBuilder, StartError};
use tracing::level_filters::LevelFilter;

use self::credentials::Credentials;
pub use self::credentials::read_pem;
pub use self::memory::builder_for_this_machine;
use super::status::UsageError;
use super::system::server_signals::ServerSignals;
use super::system::{self, limits};
use super::{Exit, options};

/// How long a stopping server waits for clients that are not reading their replies.
const DRAIN_LIMIT: Duration = Duration::from_secs(5);

const LOG_LEVELS: [&str; 5] = ["off", "error", "warn", "info", "debug"];

/// Run a lock server
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  leasehold serve --port 6380 --dir /var/lib/leasehold
  leasehold serve --bind 0.0.0.0 --password-file password --tls-cert cert.pem --tls-key key.pem

SIGHUP rereads the password file and the TLS files. Each line of the password file is a valid password.")]
pub struct Serve {
    /// The address to listen on. A non-loopback address needs a password
    #[arg(long, value_name = "ADDR", env = "LEASEHOLD_BIND", value_parser = parse_address)]
    #[arg(default_value = "127.0.0.1")]
    bind: IpAddr,
    /// The port to listen on, or 0 for a free one
    #[arg(long, value_name = "N", env = "LEASEHOLD_PORT", value_parser = parse_port, default_value_t = 6379)]
    port: u16,
    /// Where to keep the data [default: leasehold/PORT in the user's state directory]
    #[arg(long, value_name = "DIR", env = "LEASEHOLD_DIR", value_parser = options::path())]
    dir: Option<PathBuf>,
    /// Reply before a change is synced to disk. Changes survive a killed process, but not a power cut
    #[arg(long, env = "LEASEHOLD_BACKGROUND_SYNC", value_parser = BoolishValueParser::new())]
    background_sync: bool,
    /// Keep nothing on disk: a restart frees every lock
    #[arg(long, env = "LEASEHOLD_MEMORY", value_parser = BoolishValueParser::new())]
    memory: bool,
    /// Listen on this Unix socket too
    #[arg(long, value_name = "PATH", env = "LEASEHOLD_UNIX_SOCKET", value_parser = options::path())]
    unix_socket: Option<PathBuf>,
    #[command(flatten)]
    credentials: Credentials,
    /// Refuse connections beyond this many
    #[arg(long, value_name = "N", env = "LEASEHOLD_MAX_CLIENTS", default_value_t = 20_000)]
    #[arg(value_parser = clap::value_parser!(u32).range(1..))]
    max_clients: u32,
    /// Refuse to add data beyond this size; 0 is no limit [default: 1GiB, or half the memory if less]
    #[arg(long, value_name = "SIZE", env = "LEASEHOLD_MAX_MEMORY", value_parser = parse_size)]
    max_memory: Option<ByteSize>,
    /// Treat the keys that match this glob as locks, whichever commands write them. May be repeated
    #[arg(long, value_name = "GLOB", env = "LEASEHOLD_LOCK")]
    lock: Vec<String>,
    /// Record in the lock history any hold that lasts at least this long
    #[arg(long, value_name = "DURATION", env = "LEASEHOLD_LONG_HOLD", value_parser = options::duration)]
    #[arg(default_value = "1m")]
    long_hold: Duration,
    /// Record in the lock history any wait that lasts at least this long
    #[arg(long, value_name = "DURATION", env = "LEASEHOLD_LONG_WAIT", value_parser = options::duration)]
    #[arg(default_value = "10s")]
    long_wait: Duration,
    /// The lowest severity to log
    #[arg(
        long,
        value_name = "LEVEL",
        env = "LEASEHOLD_LOG_LEVEL",
        default_value = "info",
        ignore_case = true
    )]
    #[arg(value_parser = PossibleValuesParser::new(LOG_LEVELS).try_map(|name| name.parse::<LevelFilter>()))]
    pub log_level: LevelFilter,
}

impl Serve {
    pub async fn run(self) -> Exit {
        let start = || {
            let server = self.builder()?.start().map_err(with_remedy)?;
            self.announce(&server);
            Ok(server)
        };
        until_stopped(self.max_clients, start, |server| self.credentials.reload(server)).await
    }

    fn builder(&self) -> Result<ServerBuilder, UsageError> {
        // With `rising_tokens`, fencing tokens start above the current Unix time in microseconds, so they
        // keep increasing even after a restart that loses the data.
        let mut builder = builder_for_this_machine()
            .bind(self.bind)
            .port(self.port)
            .max_clients(self.max_clients as usize)
            .history(self.long_hold, self.long_wait)
            .rising_tokens();
        builder = self.lock.iter().fold(builder, ServerBuilder::lock_pattern);
        if let Some(size) = self.max_memory {
            let no_limit = 0;
            builder = builder.max_memory(size.as_u64().try_into().unwrap_or(no_limit));
        }
        // The conflict between `--memory` and the disk options is not left to clap, which would report it
        // even if an environment variable such as `LEASEHOLD_MEMORY` is set to `false`.
        if self.memory && (self.dir.is_some() || self.background_sync) {
            let conflict = "--memory keeps nothing on disk, so it cannot go with --dir or --background-sync";
            return Err(UsageError(format!(
                "{conflict}, whether given as options or as LEASEHOLD_* variables"
            )));
        } else if !self.memory {
            let dir = self.dir.clone().map_or_else(|| default_dir(self.port), Ok);
            builder = builder.dir(dir.map_err(|why| UsageError(why.into()))?);
        }
        if self.background_sync {
            builder = builder.background_sync();
        }
        if let Some(path) = &self.unix_socket {
            builder = system::with_unix_socket(builder, path)?;
        }
        self.credentials.apply(builder)
    }

    /// Prints the server's URLs. A closed standard output is not an error.
    fn announce(&self, server: &Server) {
        let socket = self.unix_socket.iter().flat_map(std::path::absolute).flat_map(url::Url::from_file_path);
        for url in [server.url()].into_iter().chain(socket.map(|file| format!("unix://{}", file.path()))) {
            let _may_be_closed = writeln!(std::io::stdout(), "{url}");
        }
    }
}

/// What a signal asks of the server.
pub enum SignalRequest {
    Stop,
    #[cfg_attr(windows, expect(dead_code, reason = "Windows has no SIGHUP"))]
    Reload,
}

/// Calls `start`, and runs the server that it returns until that server stops by itself or a signal stops it.
/// SIGHUP calls `reload`.
pub async fn until_stopped(
    max_clients: u32,
    start: impl FnOnce() -> Result<Server, Box<dyn Error>>,
    reload: impl Fn(&Server),
) -> Exit {
    // Signals are caught before the server starts, so that it stops cleanly even during a long recovery.
    let mut signals = ServerSignals::catch()?;
    let insufficient_file_limit = limits::raise_open_files(max_clients);
    let server = start()?;
    // A limit that still allows half of `max_clients` is not worth a warning.
    if let Some(files) = insufficient_file_limit.filter(|&files| files < u64::from(max_clients) / 2) {
        tracing::warn!(
            "only {files} files may be open, too few for {max_clients} clients; raise `ulimit -n`"
        );
    }
    tokio::spawn(memory::release_freed_pages());
    loop {
        tokio::select! {
            () = server.stopped() => break,
            request = signals.next() => match request {
                SignalRequest::Reload => reload(&server),
                SignalRequest::Stop => break drain(&server),
            },
        }
    }
    server.stop()?;
    Ok(ExitCode::SUCCESS)
}

/// Lets clients read the replies that are on their way, before the server stops.
fn drain(server: &Server) {
    tracing::info!("stopping");
    if !server.drain(DRAIN_LIMIT) {
        tracing::warn!("some clients had not read their replies after {DRAIN_LIMIT:?}");
    }
}

/// Returns the error's message, with the command-line option that would fix it. The library's own messages
/// cannot mention options.
fn with_remedy(error: StartError) -> String {
    match &error {
        StartError::PasswordRequired(_) => format!("{error}; give --password-file or set LEASEHOLD_PASSWORD"),
        StartError::Listen { cause, .. } if cause.kind() == std::io::ErrorKind::AddrInUse => {
            format!("{error}; stop the other server or choose another --port")
        }
        _ => error.to_string(),
    }
}

fn parse_address(text: &str) -> Result<IpAddr, &'static str> {
    match text.trim().trim_matches(['[', ']']) {
        name if name.eq_ignore_ascii_case("localhost") => Ok(Ipv4Addr::LOCALHOST.into()),
        ip => ip.parse().map_err(|_| "expected an IP address such as 127.0.0.1 or ::1, without a port"),
    }
}

fn parse_port(text: &str) -> Result<u16, &'static str> {
    // If a Kubernetes service is named `leasehold`, its namespace's pods get `LEASEHOLD_PORT=tcp://IP:PORT`.
    text.trim().parse().map_err(|_| match text.starts_with("tcp://") {
        true => "Kubernetes puts a URL in LEASEHOLD_PORT if a service is named leasehold; give --port",
        false => "expected a number from 0 to 65535",
    })
}

fn parse_size(text: &str) -> Result<ByteSize, &'static str> {
    let (text, hint) = (text.trim(), "expected a size with its unit, such as 512MiB or 2GB");
    let lacks_unit = text != "0" && text.parse::<f64>().is_ok();
    if lacks_unit { Err(hint) } else { text.parse().map_err(|_| hint) }
}

/// Each port has its own directory, so that a restart finds its own data and no other server's.
fn default_dir(port: u16) -> Result<PathBuf, &'static str> {
    if port == 0 {
        return Err("--port 0 has no default data directory: give --dir DIR, or --memory to keep nothing");
    }
    let state = dirs::state_dir().or_else(dirs::data_local_dir);
    let state = state.ok_or("this user has no home directory to keep data in: give --dir DIR")?;
    Ok(state.join("leasehold").join(port.to_string()))
}
