//! Where the server listens, and whether clients need a password or TLS.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, UdpSocket};

use leasehold::ServerBuilder;

use super::settings::Settings;
use crate::cli::serve::read_pem;
use crate::cli::status::UsageError;
use crate::cli::system;

const DEFAULT_PORT: u16 = 6379;

/// The server's only TCP port, which is `tls-port` if that is set. 0 means that the server uses no TCP.
pub fn port(settings: &Settings) -> u16 {
    settings.tls_port.or(settings.port).unwrap_or(DEFAULT_PORT)
}

pub fn configure(mut builder: ServerBuilder, settings: &Settings) -> Result<ServerBuilder, UsageError> {
    if let Some(password) = settings.requirepass.clone() {
        builder = builder.password(password);
    }
    if settings.tls_port.is_some() {
        builder = with_tls(builder, settings)?;
    }
    if let Some(path) = &settings.unixsocket {
        builder = system::with_unix_socket(builder, path)?;
    }
    let addresses = if port(settings) == 0 { Vec::new() } else { addresses(settings)? };
    match addresses.split_first() {
        Some((&first, others)) => Ok(others
            .iter()
            .copied()
            .fold(builder.bind(first).port(port(settings)), ServerBuilder::also_bind)),
        None if settings.unixsocket.is_some() => Ok(builder.without_tcp()),
        None => Err(UsageError(
            "these settings listen nowhere; give a port and an address to bind, or a unixsocket".into(),
        )),
    }
}

/// The addresses that `bind` names, IPv4 first. By default that is every interface if there is a password, as
/// in Redis, and otherwise only loopback.
///
/// In the syntax of `bind`, `*` is every IPv4 interface and `::*` is every IPv6 interface. A leading dash
/// marks an address to skip if this machine does not have it.
fn addresses(settings: &Settings) -> Result<Vec<IpAddr>, UsageError> {
    let names: Vec<&str> = match (&settings.bind, &settings.requirepass) {
        (Some(names), _) => names.iter().map(String::as_str).collect(),
        (None, Some(_)) => vec!["*", "-::*"],
        (None, None) => {
            if settings.protected_mode == Some(false) {
                tracing::warn!("protected-mode: without requirepass, only this machine can connect");
            }
            vec!["127.0.0.1", "-::1"]
        }
    };
    let mut addresses = Vec::new();
    for name in names {
        let (is_optional, name) = name.strip_prefix('-').map_or((false, name), |name| (true, name));
        let ip = match name {
            "*" => Ipv4Addr::UNSPECIFIED.into(),
            "::*" => Ipv6Addr::UNSPECIFIED.into(),
            _ if name.eq_ignore_ascii_case("localhost") => Ipv4Addr::LOCALHOST.into(),
            _ => name.parse().map_err(|_| UsageError(format!("bind: {name:?} is not an IP address")))?,
        };
        if !is_optional || is_local_address(ip) {
            addresses.push(ip);
        }
    }
    addresses.sort();
    addresses.dedup();
    Ok(addresses)
}

/// Whether this machine has the address. For a wildcard address, the loopback address of the same family is
/// tried.
fn is_local_address(ip: IpAddr) -> bool {
    let tried = match ip {
        IpAddr::V4(Ipv4Addr::UNSPECIFIED) => Ipv4Addr::LOCALHOST.into(),
        IpAddr::V6(Ipv6Addr::UNSPECIFIED) => Ipv6Addr::LOCALHOST.into(),
        _ => ip,
    };
    UdpSocket::bind((tried, 0)).is_ok()
}

fn with_tls(builder: ServerBuilder, settings: &Settings) -> Result<ServerBuilder, UsageError> {
    // By default Redis also opens a plain port and demands client certificates, so both must be turned off.
    if settings.port != Some(0) {
        return Err(UsageError("tls-port: leasehold has one port, with TLS or without; add `port 0`".into()));
    } else if settings.tls_auth_clients != Some(false) {
        return Err(UsageError(
            "tls-auth-clients: leasehold cannot check clients' certificates; set it to no".into(),
        ));
    }
    match (&settings.tls_cert_file, &settings.tls_key_file) {
        (Some(certificates), Some(key)) => Ok(builder.tls(read_pem(certificates)?, read_pem(key)?)),
        _ => Err(UsageError("tls-port: it needs tls-cert-file and tls-key-file".into())),
    }
}

/// Applies `unixsocketperm` to the running server's socket.
pub fn set_socket_mode(settings: &Settings) -> Result<(), UsageError> {
    if let (Some(path), Some(mode)) = (&settings.unixsocket, settings.unixsocketperm) {
        system::set_file_mode(path, mode)
            .map_err(|error| UsageError(format!("unixsocketperm: cannot change {path:?}: {error}")))?;
    }
    Ok(())
}
