//! Reads URLs, of one server or of a Sentinel service. No error quotes one: it may hold a password.

use redis::{ConnectionAddr, ConnectionInfo};

use super::Source;
use super::sentinel::Sentinels;
use crate::address;
use crate::client::{ClientOptions, Error};

const SENTINEL_PORT: u16 = 26379;

pub(in crate::client) fn parse(url: &str, options: &ClientOptions) -> Result<Source, Error> {
    let url = url.trim();
    let sentinel = url.split_once("://").and_then(|(scheme, rest)| {
        Some((scheme.to_ascii_lowercase().strip_suffix("+sentinel")?.to_owned(), rest))
    });
    match sentinel {
        Some((scheme, rest)) => sentinels(&scheme, rest, options).map(Source::Sentinels),
        None => server(url, options.password.as_deref()).map(Source::Address),
    }
}

fn invalid(reason: impl ToString) -> Error {
    Error::InvalidUrl { reason: reason.to_string() }
}

fn server(url: &str, password: Option<&str>) -> Result<ConnectionInfo, Error> {
    address::parse(url, password).map_err(invalid)
}

/// Reads `[user:password@]host[:port],.../service[/database][?sentinel_password=...]`.
fn sentinels(scheme: &str, rest: &str, options: &ClientOptions) -> Result<Sentinels, Error> {
    let (rest, query) = rest.split_once('?').unwrap_or((rest, ""));
    let (authority, path) = rest.split_once('/').unwrap_or((rest, ""));
    let (credentials, hosts) = authority.rsplit_once('@').unwrap_or(("", authority));
    let (service, database) = path.split_once('/').unwrap_or((path, ""));
    if service.is_empty() {
        return Err(invalid(
            "a Sentinel URL needs the service's name, as in redis+sentinel://a,b,c/mymaster",
        ));
    }
    let sentinel = |host: &str| {
        let address = format!("{scheme}://{}", host.trim());
        let url = redis::parse_redis_url(&format!("{address}?{query}"));
        let url = url.ok_or_else(|| invalid("a sentinel's address did not parse"))?;
        let info = server(&address, None)?;
        let mut settings = info.redis_settings().clone();
        for (name, value) in url.query_pairs() {
            settings = match &*name {
                "sentinel_username" => settings.set_username(value),
                "sentinel_password" => settings.set_password(value),
                _ => {
                    return Err(invalid("a Sentinel URL takes only sentinel_username and sentinel_password"));
                }
            };
        }
        let host = host_of(&info).to_owned();
        Ok(relocate(&info.set_redis_settings(settings), &host, url.port().unwrap_or(SENTINEL_PORT)))
    };
    Ok(Sentinels {
        sentinels: hosts.split(',').map(sentinel).collect::<Result<_, _>>()?,
        service: service.into(),
        template: server(
            &format!("{scheme}://{credentials}@primary/{database}"),
            options.password.as_deref(),
        )?,
    })
}

pub(super) fn host_of(info: &ConnectionInfo) -> &str {
    match info.addr() {
        ConnectionAddr::Tcp(host, _) | ConnectionAddr::TcpTls { host, .. } => host,
        _ => "localhost",
    }
}

/// The same credentials and security at another address.
pub(super) fn relocate(info: &ConnectionInfo, new_host: &str, new_port: u16) -> ConnectionInfo {
    let mut address = info.addr().clone();
    match &mut address {
        ConnectionAddr::TcpTls { host, port, .. } => (*host, *port) = (new_host.into(), new_port),
        address => *address = ConnectionAddr::Tcp(new_host.into(), new_port),
    }
    info.clone().set_addr(address)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_sentinel_url_keeps_the_two_passwords_apart() {
        let url = "Redis+Sentinel://app:p%40ss@a,[::1]:5000/orders/2?sentinel_password=s%26t\n";
        let Ok(Source::Sentinels(parsed)) = parse(url, &ClientOptions::new()) else { panic!("not Sentinel") };
        let addresses: Vec<_> = parsed.sentinels.iter().map(|info| info.addr().to_string()).collect();
        assert_eq!(addresses, ["a:26379", "::1:5000"]);
        assert_eq!(parsed.sentinels[1].redis_settings().password(), Some("s&t"));
        let primary = parsed.template.redis_settings();
        assert_eq!((primary.username(), primary.password(), primary.db()), (Some("app"), Some("p@ss"), 2));
        assert_eq!(parsed.service, "orders");
    }
}
