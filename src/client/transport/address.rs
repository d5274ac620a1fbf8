//! Parses the URL of one server into its address and the credentials to sign in with. Errors never quote the
//! URL, because it may contain a password.

use std::fmt;

use redis::{ConnectionAddr, ConnectionInfo, IntoConnectionInfo};

use crate::client::base::Error;

/// A URL parameter is ignored if its name contains one of these strings ("retr" matches "retry" and
/// "retries"). These are other libraries' tuning parameters, which do not affect which server or account is
/// used. Ignoring them lets this client share a URL with such a library.
const TUNING_WORDS: [&str; 14] = [
    "timeout",
    "pool",
    "retr",
    "idle",
    "keepalive",
    "health_check",
    "max_",
    "protocol",
    "encoding",
    "decode_responses",
    "client_name",
    "lib_",
    "family",
    "ssl_cert_reqs",
];

/// The parsed URL of one server.
#[derive(Clone)]
pub(in crate::client) struct Address {
    /// Where the server listens (a host and port, or a socket's path), and the user, password and database.
    pub(super) info: ConnectionInfo,
    /// Whether the password in the client's options applies if the URL has none. It is false for a sentinel,
    /// which has its own password.
    pub(super) uses_password_option: bool,
    /// The host name that the user gave, if a cluster or a sentinel has since redirected the client to
    /// another host. The server's certificate may be for either name.
    pub(super) given_host: Option<String>,
}

pub(super) fn invalid(reason: impl ToString) -> Error {
    Error::InvalidUrl { reason: reason.to_string() }
}

impl Address {
    /// Parses the URL of one server, or a bare `host:port`.
    pub(super) fn parse(text: &str) -> Result<Address, Error> {
        let text = text.trim();
        let text = if is_host_and_port(text) { format!("redis://{text}") } else { text.into() };
        if let Some(mistake) = mistake_in(&text) {
            return Err(invalid(mistake));
        }
        let url =
            redis::parse_redis_url(&text).ok_or_else(|| invalid("its scheme, host or port is wrong"))?;
        let info = url.clone().into_connection_info().map_err(invalid)?;
        let is_unix_socket = url.scheme().ends_with("unix");
        if url.fragment().is_some() {
            return Err(invalid("nothing after a # is supported; in a password, write # as %23"));
        } else if is_unix_socket && (!url.username().is_empty() || url.password().is_some()) {
            return Err(invalid("give a socket's user and password as ?user=...&pass=..."));
        }

        let mut settings = info.redis_settings().clone();
        // The database that the URL has named so far, in its path or in a parameter.
        let mut database =
            (!is_unix_socket && !url.path().trim_matches('/').is_empty()).then(|| settings.db());
        for (name, value) in url.query_pairs() {
            let differs = |known: Option<&str>| known.is_some_and(|known| known != value);
            settings = match &*name.to_ascii_lowercase() {
                "db" | "database" => {
                    let number = value.parse().map_err(|_| invalid("its database number is wrong"))?;
                    if database.replace(number).is_some_and(|other| other != number) {
                        return Err(invalid("it names two databases"));
                    }
                    settings.set_db(number)
                }
                "user" | "username" if differs(settings.username()) => {
                    return Err(invalid("it names two users"));
                }
                "user" | "username" => settings.set_username(value),
                "pass" | "password" if differs(settings.password()) => {
                    return Err(invalid("it has two passwords"));
                }
                "pass" | "password" => settings.set_password(value),
                name if TUNING_WORDS.iter().any(|word| name.contains(word)) => settings,
                // An unescaped & in a password makes the rest of the password look like a parameter, so this
                // error must not quote the parameter.
                _ if url.query().is_some_and(|query| query.to_ascii_lowercase().contains("pass")) => {
                    return Err(invalid(
                        "it has a parameter that is not supported; in a password, write & as %26",
                    ));
                }
                // A misplaced `user:password@` can end up in a parameter's name.
                name if name.contains([':', '@']) => {
                    return Err(invalid("it has a parameter that is not supported"));
                }
                _ => return Err(invalid(format!("the parameter {name:?} is not supported"))),
            };
        }
        Ok(Address { info: info.set_redis_settings(settings), uses_password_option: true, given_host: None })
    }

    pub(super) fn host(&self) -> &str {
        match self.info.addr() {
            ConnectionAddr::Tcp(host, _) | ConnectionAddr::TcpTls { host, .. } => host,
            _ => "localhost",
        }
    }

    pub(super) fn database(&self) -> i64 {
        self.info.redis_settings().db()
    }

    /// A copy of this address with another host and port, and the same credentials and use of TLS.
    pub(super) fn relocate(&self, new_host: &str, new_port: u16) -> Address {
        let mut location = self.info.addr().clone();
        match &mut location {
            ConnectionAddr::TcpTls { host, port, .. } => (*host, *port) = (new_host.into(), new_port),
            location => *location = ConnectionAddr::Tcp(new_host.into(), new_port),
        }
        let given_host = (new_host != self.host()).then(|| self.host().into());
        Address { info: self.info.clone().set_addr(location), given_host, ..*self }
    }
}

/// Shows the host and port, or the socket's path, and never the credentials.
impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        self.info.addr().fmt(f)
    }
}

fn is_host_and_port(text: &str) -> bool {
    !text.contains(['/', '@']) && text.rsplit_once(':').is_some_and(|(_, port)| port.parse::<u16>().is_ok())
}

/// Returns advice if the URL has a common mistake that the parser would misread or report obscurely.
pub(super) fn mistake_in(url: &str) -> Option<&'static str> {
    match url.split_once(":/").map(|(_, rest)| rest) {
        None if url.starts_with('/') => Some("a socket's path needs unix:// before it"),
        None => Some("it needs redis:// before the host, or rediss:// for TLS"),
        // A password with an unescaped `/`, `?` or `#` is refused here. Otherwise the password's start could
        // be parsed as a port, and be shown in errors.
        Some(rest) => {
            let (credentials, _) = rest.strip_prefix('/')?.rsplit_once('@')?;
            // A third slash, as in `unix:///run/a@b.sock`, begins a path, so that URL has no credentials.
            (!credentials.starts_with('/') && credentials.contains(['/', '?', '#']))
                .then_some("in a password, write / as %2F, ? as %3F, # as %23 and @ as %40")
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_error_for_a_mistyped_url_names_the_mistake() {
        for (url, cause) in [
            ("localhost", "needs redis://"),
            ("/run/locks.sock", "needs unix://"),
            ("http://localhost", "scheme, host or port"),
            ("redis://localhost:63790000", "scheme, host or port"),
            ("redis://localhost/first", "database number"),
            ("redis://localhost?db=first", "database number"),
            ("redis://localhost/0?db=2", "two databases"),
            ("redis://ann@localhost?username=bob", "two users"),
            ("redis://localhost?ssl=true", "\"ssl\" is not supported"),
            ("redis://localhost?password=se&same", "%26"),
            ("redis://localhost#2", "after a #"),
            ("unix://ann@localhost/run/locks.sock", "?user="),
            ("redis://:se/same@localhost", "%2F"),
            ("redis://localhost?password=se@same", "%40"),
            ("redis://ann:1234#5@localhost", "%23"),
        ] {
            let error = Address::parse(url).err().map(|error| error.to_string());
            assert!(error.as_ref().is_some_and(|error| error.contains(cause)), "{url}: {error:?}");
        }
    }

    #[test]
    fn the_user_password_and_database_are_read_wherever_libraries_put_them() {
        for url in [
            "redis://ann:p@ss@localhost/2",
            "redis://localhost?db=2&username=ann&password=p%40ss&socket_timeout=5",
            "redis://ann:p%40ss@localhost/2?DB=2",
            "unix:///run/locks.sock?db=2&user=ann&pass=p@ss",
            "unix:///run/locks.sock?db=2&username=ann&password=p@ss",
        ] {
            let address = Address::parse(url).unwrap();
            let settings = address.info.redis_settings();
            assert_eq!(
                (settings.username(), settings.password(), settings.db()),
                (Some("ann"), Some("p@ss"), 2)
            );
        }
    }

    #[test]
    fn a_bare_host_and_port_is_plain_tcp() {
        for (text, shown) in [("localhost:7000", "localhost:7000"), ("[::1]:7000\n", "::1:7000")] {
            assert_eq!(Address::parse(text).unwrap().to_string(), shown);
        }
    }
}
