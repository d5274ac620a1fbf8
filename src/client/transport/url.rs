//! Parses the URL of one server or of a Sentinel service. Errors never quote the URL, because it may contain
//! a password.

use super::address::{Address, invalid, mistake_in};
use super::node::Location;
use super::sentinel::Sentinels;
use crate::client::base::Error;

const SENTINEL_PORT: u16 = 26379;

pub(in crate::client) fn parse(url: &str) -> Result<Location, Error> {
    let url = url.trim();
    // For `redis+sentinel://rest`, this is `redis` and `rest`.
    let sentinel_parts = url.split_once("://").and_then(|(scheme, rest)| {
        Some((scheme.to_ascii_lowercase().strip_suffix("+sentinel")?.to_owned(), rest))
    });
    match sentinel_parts {
        Some((scheme, rest)) => parse_sentinel_url(&scheme, rest).map(Location::Sentinels),
        None => Address::parse(url).map(Location::Address),
    }
}

/// Reads `[user:password@]host[:port],.../service[/database][?sentinel_password=...]`.
fn parse_sentinel_url(scheme: &str, rest: &str) -> Result<Sentinels, Error> {
    let (rest, query) = rest.split_once('?').unwrap_or((rest, ""));
    if let Some(mistake) = mistake_in(&format!("{scheme}://{rest}")) {
        return Err(invalid(mistake));
    }
    let (authority, path) = rest.split_once('/').unwrap_or((rest, ""));
    let (credentials, hosts) = authority.rsplit_once('@').unwrap_or(("", authority));
    let (service, database) = path.split_once('/').unwrap_or((path, ""));
    if service.is_empty() {
        return Err(invalid(
            "a Sentinel URL needs the service's name, as in redis+sentinel://a,b,c/mymaster",
        ));
    }
    let sentinels: Vec<_> =
        hosts.split(',').map(|host| parse_sentinel_address(scheme, host, query)).collect::<Result<_, _>>()?;
    // The primary's address is not known yet, so the first sentinel's address is used as a placeholder.
    let first_host = hosts.split(',').next().unwrap_or_default().trim();
    let primary = Address::parse(&format!("{scheme}://{credentials}@{first_host}/{database}"))?;
    Ok(Sentinels { sentinels, service: service.into(), primary })
}

/// Reads one sentinel's `host[:port]`, and its credentials from the URL's `query`.
fn parse_sentinel_address(scheme: &str, host: &str, query: &str) -> Result<Address, Error> {
    let base_url = format!("{scheme}://{}", host.trim());
    // A fragment is refused, because an unescaped `#` would otherwise cut a password short without an error.
    let url = redis::parse_redis_url(&format!("{base_url}?{query}")).filter(|url| url.fragment().is_none());
    let url = url.ok_or_else(|| invalid("a sentinel's address did not parse"))?;
    let mut address = Address::parse(&base_url)?;
    let mut settings = address.info.redis_settings().clone();
    for (name, value) in url.query_pairs() {
        settings = match &*name {
            "sentinel_username" => settings.set_username(value),
            "sentinel_password" => settings.set_password(value),
            _ => return Err(invalid("a Sentinel URL takes only sentinel_username and sentinel_password")),
        };
    }
    address.info = address.info.set_redis_settings(settings);
    // The password in `ClientOptions` is the primary's, so it is not sent to a sentinel.
    address.uses_password_option = false;
    // `Address::parse` defaults to Redis's port, whereas a sentinel has a different default port.
    Ok(address.relocate(address.host(), url.port().unwrap_or(SENTINEL_PORT)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_sentinel_url_gives_the_sentinels_and_the_primary_their_own_passwords() {
        let url = "Redis+Sentinel://app:p%40ss@a,[::1]:5000/orders/2?sentinel_password=s%26t\n";
        let Ok(Location::Sentinels(parsed)) = parse(url) else { panic!("not Sentinel") };
        let addresses: Vec<_> = parsed.sentinels.iter().map(Address::to_string).collect();
        assert_eq!(addresses, ["a:26379", "::1:5000"]);
        assert_eq!(parsed.sentinels[1].info.redis_settings().password(), Some("s&t"));
        let primary = parsed.primary.info.redis_settings();
        assert_eq!((primary.username(), primary.password(), primary.db()), (Some("app"), Some("p@ss"), 2));
        assert_eq!(parsed.service, "orders");
    }
}
