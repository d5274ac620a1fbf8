//! The options that tell a client subcommand how to connect to a server.

use std::path::PathBuf;
use std::time::Duration;

use leasehold::ClientOptions;

use super::options::{self, Password};
use super::status::UsageError;

#[derive(clap::Args)]
#[command(next_help_heading = "Connection")]
pub struct Connection {
    /// A leasehold, Redis or Valkey server, a Cluster or a Sentinel service. Given several URLs,
    /// `leasehold run` uses Redlock
    #[arg(long = "url", value_name = "URL", default_value = "redis://127.0.0.1:6379")]
    #[arg(env = "LEASEHOLD_URL", hide_env_values = true)]
    urls: Vec<String>,
    #[command(flatten)]
    password: Password,
    /// How long to keep trying a server that does not answer
    #[arg(long, value_name = "DURATION", env = "LEASEHOLD_TIMEOUT", value_parser = options::duration)]
    #[arg(default_value = "5s")]
    pub timeout: Duration,
    /// How many replicas must confirm a grant or renewal [default: all that are online]
    #[arg(long, value_name = "N", env = "LEASEHOLD_REPLICAS")]
    pub replicas: Option<usize>,
    /// Use a server even if it evicts keys when it is full, which can let two clients hold the same lock
    #[arg(long, env = "LEASEHOLD_ALLOW_EVICTION", value_parser = clap::builder::BoolishValueParser::new())]
    allow_eviction: bool,
    /// A PEM certificate to present to a rediss:// server
    #[arg(long, value_name = "FILE", env = "LEASEHOLD_CLIENT_CERT", value_parser = options::path())]
    #[arg(requires = "client_key")]
    client_cert: Option<PathBuf>,
    /// The PEM key of that certificate
    #[arg(long, value_name = "FILE", env = "LEASEHOLD_CLIENT_KEY", value_parser = options::path())]
    #[arg(requires = "client_cert")]
    client_key: Option<PathBuf>,
    /// The text that a leasehold server shows beside this client in lists of holders and waiters. `None`
    /// keeps the default, `host:pid:program`.
    #[arg(skip)]
    pub label: Option<String>,
}

impl Connection {
    /// The URLs, of which there is at least one.
    pub fn urls(&self) -> Result<Vec<&str>, UsageError> {
        let urls: Vec<_> = self.urls.iter().flat_map(|list| split_urls(list)).collect();
        if urls.is_empty() { Err(UsageError("--url is empty".into())) } else { Ok(urls) }
    }

    /// The URL, for a subcommand that works with a single server. Fails if several URLs were given.
    pub fn one_url(&self) -> Result<&str, UsageError> {
        match self.urls()?[..] {
            [url] => Ok(url),
            ref urls => Err(UsageError(format!(
                "this takes one server at a time, and has the URLs of {}; give one",
                urls.len()
            ))),
        }
    }

    /// Replaces the URLs from `--url` with `url`.
    pub fn set_url(&mut self, url: String) {
        self.urls = vec![url];
    }

    pub fn client_options(&self) -> Result<ClientOptions, UsageError> {
        let mut options = self.password.client_options()?.timeout(self.timeout);
        if let Some(label) = &self.label {
            options = options.label(label);
        }
        if let Some(required) = self.replicas {
            options = options.replicas(required);
        }
        if let (Some(certificate), Some(key)) = (&self.client_cert, &self.client_key) {
            options = options.client_certificate(certificate, key);
        }
        Ok(if self.allow_eviction { options.allow_eviction() } else { options })
    }
}

/// Splits a list at spaces, and at each comma that comes just before a scheme such as `redis://`. Other
/// commas may be part of a URL.
fn split_urls(list: &str) -> Vec<&str> {
    let is_scheme = |text: &str| text.chars().all(|c| c.is_ascii_alphabetic() || c == '+');
    let begins_url = |text: &str| text.split_once("://").is_some_and(|(scheme, _)| is_scheme(scheme));
    let mut urls = Vec::new();
    for mut word in list.split_whitespace() {
        while let Some((at, _)) = word.match_indices(',').find(|(at, _)| begins_url(&word[at + 1..])) {
            urls.push(&word[..at]);
            word = &word[at + 1..];
        }
        urls.push(word.trim_end_matches(','));
    }
    // A comma with a space before it leaves an empty piece.
    urls.retain(|url| !url.is_empty());
    urls
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_url_list_is_not_split_at_commas_in_a_password_or_between_sentinels() {
        let urls = ["redis://:a,b@one", "redis+sentinel://x,y:1/main", "rediss://two"];
        for separator in [" ", ",", ", ", " , ", " ,", "\r\n"] {
            assert_eq!(super::split_urls(&urls.join(separator)), urls);
        }
    }
}
