//! One server's URL, and the usual reasons why it does not work. The client and `leasehold check` both
//! compile this file. No message quotes a URL, which may hold a password.

use redis::{ConnectionAddr, ConnectionInfo, ErrorKind, IntoConnectionInfo, RedisError};

/// `password` is for a URL that has none of its own.
pub(crate) fn parse(url: &str, password: Option<&str>) -> Result<ConnectionInfo, String> {
    let url = url.trim();
    if let Some(mistake) = mistake_in(url) {
        return Err(mistake.into());
    }
    let info = url.into_connection_info().map_err(|error| match redis::parse_redis_url(url) {
        Some(_) => error.to_string(),
        None => "its scheme, host or port is wrong".into(),
    })?;
    if matches!(info.addr(), ConnectionAddr::TcpTls { .. }) {
        // Without a default, rustls panics in a program that links two providers.
        #[allow(deprecated, reason = "the other provider is far slower to build")]
        let _already_chosen = rustls::crypto::ring::default_provider().install_default();
    }
    let settings = info.redis_settings().clone();
    Ok(match (settings.password(), password) {
        (None, Some(password)) => info.set_redis_settings(settings.set_password(password)),
        _ => info,
    })
}

fn mistake_in(url: &str) -> Option<&'static str> {
    match url.split_once(":/").map(|(_, rest)| rest) {
        None if url.starts_with('/') => Some("a socket's path needs unix:// before it"),
        None => Some("it needs redis:// before the host, or rediss:// for TLS"),
        // Left alone, the start of such a password could be taken for a port, and so be shown.
        Some(rest) => {
            let (credentials, _) = rest.strip_prefix('/')?.rsplit_once('@')?;
            (!credentials.starts_with('/') && credentials.contains(['/', '?', '#']))
                .then_some("in a password, write / as %2F, ? as %3F and # as %23")
        }
    }
}

/// Why a connection failed, with the way out of a mistake about TLS.
pub(crate) fn explain(error: &RedisError) -> String {
    let message = error.to_string();
    // The TLS library's errors arrive as text.
    let remedy = if error.kind() == ErrorKind::Parse {
        return "its reply is not in Redis's protocol; if the port speaks TLS, use rediss://".into();
    } else if message.contains("corrupt message") {
        "if the port does not speak TLS, use redis://"
    } else if message.contains("CaUsedAsEndEntity") {
        "issue the server's certificate again, with basicConstraints=CA:FALSE"
    } else if message.contains("UnknownIssuer") || message.contains("BadSignature") {
        "to trust a private or self-signed certificate, name its file in SSL_CERT_FILE"
    } else {
        return message;
    };
    format!("{message}; {remedy}")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_mistyped_url_gets_its_cause() {
        for (url, cause) in [
            ("localhost:6379", "needs redis://"),
            ("/run/locks.sock", "needs unix://"),
            ("http://localhost", "scheme, host or port"),
            ("redis://localhost:63790000", "scheme, host or port"),
            ("redis://localhost/first", "database number"),
            ("redis://:se/same@localhost", "%2F"),
            ("redis://ann:1234#5@localhost", "%23"),
        ] {
            assert!(parse(url, None).is_err_and(|reason| reason.contains(cause)), "{url}");
        }
    }

    #[test]
    fn the_urls_own_password_comes_first() {
        for (url, password) in [
            ("redis://localhost", "other"),
            ("redis://:p@ss@localhost/2", "p@ss"),
            ("unix:///run/locks.sock?pass=p@ss", "p@ss"),
        ] {
            assert_eq!(parse(url, Some("other")).unwrap().redis_settings().password(), Some(password));
        }
    }
}
