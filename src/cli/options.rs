//! Options that several subcommands share.

use std::path::PathBuf;
use std::time::Duration;

use clap::builder::{PathBufValueParser, TypedValueParser};
use leasehold::ClientOptions;

use super::status::UsageError;
use crate::password_file::passwords;

const PASSWORD_VARIABLE: &str = "LEASEHOLD_PASSWORD";

/// Parses a duration such as `500ms`, `.5s` or `1m 30s`.
pub fn duration(text: &str) -> Result<Duration, String> {
    let text = text.trim();
    match text.parse::<f64>() {
        Ok(0.0) => Ok(Duration::ZERO),
        Ok(number) if number.is_finite() && number > 0.0 => {
            Err(format!("it needs a unit, as in {text}ms, {text}s or {text}m"))
        }
        _ if matches!(text.as_bytes(), [b'.', b'0'..=b'9', ..]) => duration(&format!("0{text}")),
        // The text is lower-cased because humantime reads `5M` as five months, not five minutes.
        _ => humantime::parse_duration(&text.to_lowercase())
            .map_err(|error| format!("{error}; a duration reads like 500ms, 5s or 2m")),
    }
}

/// Parses a path and expands a leading `~`, since a shell does not expand it in an environment file or after
/// `--option=`.
pub fn path() -> impl TypedValueParser<Value = PathBuf> {
    PathBufValueParser::new().try_map(|path| match path.strip_prefix("~") {
        Ok(rest) => dirs::home_dir().map(|home| home.join(rest)).ok_or("this user has no home directory"),
        Err(_) => Ok(path),
    })
}

/// Reads passwords from a file or an environment variable, since other users of the machine can read a
/// process's arguments.
#[derive(clap::Args)]
pub struct Password {
    /// A file with a password on each line: a server accepts any of them, and a client sends the first.
    /// Without it, LEASEHOLD_PASSWORD is used, if set
    #[arg(long, value_name = "FILE", env = "LEASEHOLD_PASSWORD_FILE", value_parser = path())]
    password_file: Option<PathBuf>,
}

impl Password {
    /// The passwords that a server accepts.
    pub fn read_all(&self) -> Result<Vec<String>, UsageError> {
        let (source, text) = match (&self.password_file, std::env::var(PASSWORD_VARIABLE)) {
            (Some(path), _) => (format!("the password file {path:?}"), read_text(path)),
            (None, Err(std::env::VarError::NotPresent)) => return Ok(Vec::new()),
            // `VarError`'s own message is not used, because it would reveal the password.
            (None, value) => (PASSWORD_VARIABLE.into(), value.map_err(|_| "it is not UTF-8".into())),
        };
        text.and_then(|text| Ok(passwords(&text)?))
            .map_err(|why| UsageError(format!("cannot use {source}: {why}")))
    }

    /// The options for a client. If there is a password file, the options hold its path, so that the client
    /// rereads the file whenever it reconnects.
    pub fn client_options(&self) -> Result<ClientOptions, UsageError> {
        Ok(match (self.read_all()?.first(), &self.password_file) {
            (None, _) => ClientOptions::new(),
            (Some(_), Some(path)) => ClientOptions::new().password_file(path),
            (Some(password), None) => ClientOptions::new().password(password),
        })
    }
}

/// The text of a file, without the byte order mark that some editors add.
pub fn read_text(path: &std::path::Path) -> Result<String, String> {
    let text = std::fs::read_to_string(path).map_err(|error| error.to_string())?;
    Ok(text.trim_start_matches('\u{feff}').into())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_duration_may_begin_with_a_point_but_needs_a_digit() {
        assert_eq!(duration(".5s"), Ok(Duration::from_millis(500)));
        assert!(duration(".").is_err());
    }
}
