//! How an application reaches `leasehold sandbox`: directly or through sentinels, and with what password.

use leasehold::{Sandbox, Sentinels, StartError};
use serde_json::{Value, json};

use crate::cli::options::Password;
use crate::cli::status::UsageError;

#[derive(clap::Args)]
// By default clap names the group after the struct, and the enclosing struct is also called `Options`.
#[group(id = "access")]
pub struct Options {
    /// Start three sentinels that report the sandbox as the primary with this service name
    #[arg(long, value_name = "NAME", num_args = 0..=1, default_missing_value = "mymaster")]
    #[arg(value_parser = parse_service_name, conflicts_with_all = ["cluster", "nodes"])]
    sentinel: Option<String>,
    /// The first sentinel's port; the other sentinels use the next ports. 0 picks any free ports
    #[arg(long, value_name = "N", default_value_t = 0, requires = "sentinel")]
    sentinel_port: u16,
    /// Require this password. Other users of the machine can read arguments, so never pass a real secret
    #[arg(long, value_name = "TEXT", value_parser = clap::builder::NonEmptyStringValueParser::new())]
    password: Option<String>,
    #[command(flatten)]
    password_from_file_or_variable: Password,
}

impl Options {
    /// The password from `--password`, or else the first password in the file or environment variable.
    pub fn password(&self) -> Result<Option<String>, UsageError> {
        if self.password.is_some() {
            Ok(self.password.clone())
        } else {
            Ok(self.password_from_file_or_variable.read_all()?.into_iter().next())
        }
    }

    /// Starts the sandbox's sentinels, if they were asked for.
    pub fn start_sentinels(&self, sandbox: &Sandbox) -> Result<Option<Sentinels>, StartError> {
        self.sentinel.as_ref().map(|name| sandbox.start_sentinels(name, self.sentinel_port)).transpose()
    }

    /// The environment variables that tell the child process how to connect.
    pub fn variables(
        &self,
        nodes: &[Sandbox],
        sentinels: Option<&Sentinels>,
        password: Option<&str>,
    ) -> Vec<(&'static str, String)> {
        let urls: Vec<_> = nodes.iter().map(|node| with_password(&node.url(), password)).collect();
        let mut variables = vec![("REDIS_URL", urls[0].clone()), ("REDIS_URLS", urls.join(","))];
        variables.extend(password.map(|password| ("REDIS_PASSWORD", password.into())));
        if let Some((sentinels, name)) = sentinels.zip(self.sentinel.clone()) {
            let addrs: Vec<_> = sentinels.addrs().iter().map(ToString::to_string).collect();
            variables.extend([
                ("REDIS_SENTINELS", addrs.join(",")),
                ("REDIS_SENTINEL_MASTER", name),
                ("REDIS_SENTINEL_URL", with_password(&sentinels.url(), password)),
            ]);
        }
        variables
    }

    /// The first line that `--control` prints, which tells a test framework how to connect.
    pub fn ready_line(
        &self,
        nodes: &[Sandbox],
        sentinels: Option<&Sentinels>,
        password: Option<&str>,
    ) -> Value {
        let address = |node: &Sandbox| {
            let (url, addr) = (with_password(&node.url(), password), node.addr());
            json!({ "url": url, "host": addr.ip().to_string(), "port": addr.port() })
        };
        let mut ready = json!({ "nodes": nodes.iter().map(address).collect::<Value>() });
        if let Some(password) = password {
            ready["password"] = password.into();
        }
        if let Some(first) = sentinels.map(|sentinels| sentinels.addrs()[0]) {
            ready["sentinel"] =
                json!({ "host": first.ip().to_string(), "port": first.port(), "master": self.sentinel });
        }
        ready
    }
}

fn with_password(url: &str, password: Option<&str>) -> String {
    let Some(password) = password else { return url.into() };
    // This encoding writes a space as `+`, which means a space only in a URL's query.
    let encoded =
        url::form_urlencoded::byte_serialize(password.as_bytes()).collect::<String>().replace('+', "%20");
    url.replacen("://", &format!("://:{encoded}@"), 1)
}

/// Allows only a few characters, because the name goes into a URL, and into Sentinel messages whose parts are
/// separated by spaces.
fn parse_service_name(name: &str) -> Result<String, &'static str> {
    if !name.is_empty() && name.chars().all(|c| c.is_ascii_alphanumeric() || "._-:".contains(c)) {
        Ok(name.into())
    } else {
        Err("expected a name of letters, digits and . _ - :")
    }
}
