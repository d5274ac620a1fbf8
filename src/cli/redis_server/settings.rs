//! The settings of Redis that leasehold honours. A later value replaces an earlier one.

use std::path::{Path, PathBuf};
use std::str::FromStr;

use tracing::level_filters::LevelFilter;

use super::directives::{self, Directive};
use super::unsupported;
use crate::cli::status::UsageError;
use crate::memory_size;

const DATABASES: u32 = 16;
/// How deep files may include each other. The limit stops a file that includes itself.
const MAX_INCLUDE_DEPTH: usize = 16;

/// Most fields are named after their setting in `redis.conf`. `None` means that the setting was not given.
#[derive(Default)]
pub struct Settings {
    pub bind: Option<Vec<String>>,
    pub port: Option<u16>,
    pub protected_mode: Option<bool>,
    pub unixsocket: Option<PathBuf>,
    pub unixsocketperm: Option<u32>,
    pub requirepass: Option<Vec<u8>>,
    pub tls_port: Option<u16>,
    pub tls_cert_file: Option<PathBuf>,
    pub tls_key_file: Option<PathBuf>,
    /// Whether `tls-auth-clients` demands a certificate of every client.
    pub tls_auth_clients: Option<bool>,
    /// Whether `dir` was given. If so, the process has already changed to that directory, as Redis does.
    pub has_dir: bool,
    /// Whether `save` has any schedule for snapshots.
    pub save: Option<bool>,
    pub appendonly: bool,
    pub dbfilename: Option<PathBuf>,
    pub appendfilename: Option<PathBuf>,
    pub appenddirname: Option<PathBuf>,
    pub maxclients: Option<u32>,
    pub maxmemory: Option<usize>,
    /// Whether `maxmemory-policy` asks for eviction.
    pub evicts: bool,
    pub notify_keyspace_events: Option<String>,
    pub daemonize: bool,
    pub pidfile: Option<PathBuf>,
    pub logfile: Option<PathBuf>,
    pub loglevel: Option<LevelFilter>,
    /// How many configuration files are being read at the moment, through nested `include` directives.
    include_depth: usize,
}

impl Settings {
    pub fn read_file(&mut self, path: &Path) -> Result<(), UsageError> {
        if self.include_depth == MAX_INCLUDE_DEPTH {
            return Err(UsageError(format!(
                "{path:?} is included {MAX_INCLUDE_DEPTH} files deep; does it include itself?"
            )));
        }
        let text =
            std::fs::read(path).map_err(|error| UsageError(format!("cannot read {path:?}: {error}")))?;
        self.include_depth += 1;
        self.apply_all(&directives::parse_file(&path.to_string_lossy(), &text)?)?;
        self.include_depth -= 1;
        Ok(())
    }

    pub fn apply_all(&mut self, directives: &[Directive]) -> Result<(), UsageError> {
        directives.iter().try_for_each(|directive| match &*directive.name {
            "include" => {
                self.read_file(text(directive).map_err(|problem| directive.error(&problem))?.as_ref())
            }
            _ => self.apply(directive).map_err(|problem| directive.error(&problem)),
        })
    }

    fn apply(&mut self, directive: &Directive) -> Result<(), String> {
        match &*directive.name {
            "bind" => self.bind = Some(words(directive)),
            "port" => self.port = Some(port(directive)?),
            "protected-mode" => self.protected_mode = Some(yes_or_no(directive)?),
            "unixsocket" => self.unixsocket = path(directive)?,
            "unixsocketperm" => {
                let mode = u32::from_str_radix(text(directive)?, 8).ok().filter(|&mode| mode <= 0o777);
                self.unixsocketperm =
                    Some(mode.ok_or("expected an octal mode such as 700")?).filter(|&mode| mode != 0);
            }
            "requirepass" => {
                self.requirepass = Some(bytes(directive)?.to_vec()).filter(|password| !password.is_empty())
            }
            "tls-port" => self.tls_port = Some(port(directive)?).filter(|&port| port != 0),
            "tls-cert-file" => self.tls_cert_file = path(directive)?,
            "tls-key-file" => self.tls_key_file = path(directive)?,
            "tls-auth-clients" => {
                self.tls_auth_clients =
                    Some(choice(directive, &[("yes", true), ("no", false), ("optional", false)])?);
            }
            "dir" => {
                let dir = text(directive)?;
                std::env::set_current_dir(dir).map_err(|error| format!("cannot use {dir:?}: {error}"))?;
                self.has_dir = true;
            }
            "save" => {
                let schedule = words(directive);
                if !schedule.len().is_multiple_of(2)
                    || schedule.iter().any(|word| word.parse::<u64>().is_err())
                {
                    return Err("expected pairs of seconds and changes, or \"\" for no snapshots".into());
                }
                self.save = Some(!schedule.is_empty());
            }
            "appendonly" => self.appendonly = yes_or_no(directive)?,
            "dbfilename" => self.dbfilename = path(directive)?,
            "appendfilename" => self.appendfilename = path(directive)?,
            "appenddirname" => self.appenddirname = path(directive)?,
            "databases" => {
                number_in(directive, 1..=DATABASES)
                    .map_err(|problem| format!("{problem}, which is all that leasehold has"))?;
            }
            "maxclients" => self.maxclients = Some(number_in(directive, 1..=u32::MAX)?),
            "maxmemory" => {
                self.maxmemory = Some(
                    memory_size::parse(text(directive)?)
                        .ok_or("expected a whole size such as 512mb or 2gb")?,
                );
            }
            "maxmemory-policy" => self.evicts = !text(directive)?.eq_ignore_ascii_case("noeviction"),
            "notify-keyspace-events" => self.notify_keyspace_events = Some(text(directive)?.into()),
            "daemonize" => self.daemonize = yes_or_no(directive)?,
            "pidfile" => self.pidfile = path(directive)?,
            "logfile" => self.logfile = path(directive)?,
            "loglevel" => {
                let levels = [
                    ("debug", LevelFilter::TRACE),
                    ("verbose", LevelFilter::DEBUG),
                    ("notice", LevelFilter::INFO),
                    ("warning", LevelFilter::WARN),
                    ("nothing", LevelFilter::OFF),
                ];
                self.loglevel = Some(choice(directive, &levels)?);
            }
            _ => unsupported::check(directive)?,
        }
        Ok(())
    }
}

/// The value of a setting that takes exactly one value.
fn bytes(directive: &Directive) -> Result<&[u8], &'static str> {
    match &directive.values[..] {
        [value] => Ok(value),
        [] => Err("it needs a value"),
        [_, rest @ ..] if rest.iter().any(|word| word.starts_with(b"#")) => {
            Err("a comment needs a line of its own")
        }
        _ => Err("it takes one value; put quotes around a value with spaces"),
    }
}

fn text(directive: &Directive) -> Result<&str, String> {
    Ok(str::from_utf8(bytes(directive)?).map_err(|_| "its value is not UTF-8")?)
}

/// The values of a setting that takes a list. They may come as one argument with spaces.
fn words(directive: &Directive) -> Vec<String> {
    String::from_utf8_lossy(&directive.values.join(&b' ')).split_whitespace().map(String::from).collect()
}

/// The value of a setting that takes a path. An empty path turns the setting off, and gives `None`.
fn path(directive: &Directive) -> Result<Option<PathBuf>, String> {
    Ok(Some(text(directive)?).filter(|path| !path.is_empty()).map(PathBuf::from))
}

fn port(directive: &Directive) -> Result<u16, String> {
    number_in(directive, 0..=u16::MAX)
}

fn number_in<T>(directive: &Directive, range: std::ops::RangeInclusive<T>) -> Result<T, String>
where
    T: FromStr + PartialOrd + std::fmt::Display,
{
    let number = text(directive)?.parse().ok().filter(|number| range.contains(number));
    number.ok_or_else(|| format!("expected a number from {} to {}", range.start(), range.end()))
}

fn yes_or_no(directive: &Directive) -> Result<bool, String> {
    choice(directive, &[("yes", true), ("no", false)])
}

fn choice<T: Copy>(directive: &Directive, choices: &[(&str, T)]) -> Result<T, String> {
    let word = text(directive)?;
    let found = choices.iter().find(|(name, _)| name.eq_ignore_ascii_case(word));
    let names = || choices.iter().map(|&(name, _)| name).collect::<Vec<_>>().join(", ");
    found.map(|&(_, value)| value).ok_or_else(|| format!("expected one of {}", names()))
}
