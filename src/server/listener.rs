//! Binds the server's TCP ports, accepts connections on them, and starts a task for each connection.

use std::io;
use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;
use std::time::Duration;

use socket2::{Domain, SockRef, Socket, TcpKeepalive, Type};
use tokio::net::{TcpListener, TcpStream};

use super::admission::AdmissionPermit;
use super::shared::Shared;
use super::{StartError, connection};
use crate::engine::Peer;
use crate::log_limit::warn_limited;

const BACKLOG: i32 = 4096;
/// TCP keepalive closes the connection of a machine that has vanished, which takes its waiters out of their
/// queues.
const KEEPALIVE: Duration = Duration::from_secs(60);
const TLS_HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(10);
const PAUSE_AFTER_ACCEPT_ERROR: Duration = Duration::from_millis(50);

fn new_socket(addr: SocketAddr) -> io::Result<Socket> {
    let socket = Socket::new(Domain::for_address(addr), Type::STREAM, None)?;
    // This option lets a restarted server bind its port again at once. On Windows it would let two servers
    // share a port.
    socket.set_reuse_address(cfg!(unix))?;
    socket.set_nonblocking(true)?;
    Ok(socket)
}

/// Binds the port without listening, so that connections to it are refused but the port stays in use. On
/// Linux, another program can still take the port if it asks for that port and sets `SO_REUSEADDR`.
pub(super) fn reserve(addr: SocketAddr) -> io::Result<Socket> {
    let socket = new_socket(addr)?;
    socket.bind(&addr.into())?;
    Ok(socket)
}

/// Listens on `first`, and on the same port of each other address. Returns the listeners and the address that
/// was bound for `first`, which has the port that the system chose if `first` asked for port 0.
pub(super) fn bind_all(
    first: SocketAddr,
    other_ips: &[IpAddr],
) -> Result<(Vec<std::net::TcpListener>, SocketAddr), StartError> {
    let failed = |addr| move |cause| StartError::Listen { addr, cause };
    let (socket, addr) = bind(first).map_err(failed(first))?;
    let mut sockets = vec![socket];
    for other in other_ips.iter().map(|&ip| SocketAddr::new(ip, addr.port())) {
        sockets.push(bind_additional_address(other).map_err(failed(other))?);
    }
    Ok((sockets, addr))
}

fn bind(addr: SocketAddr) -> io::Result<(std::net::TcpListener, SocketAddr)> {
    let socket = reserve(addr)?;
    socket.listen(BACKLOG)?;
    let listener = std::net::TcpListener::from(socket);
    let addr = listener.local_addr()?;
    Ok((listener, addr))
}

/// Listens on an additional address. An IPv6 socket is made IPv6-only, so that it does not clash with the
/// server's IPv4 sockets.
fn bind_additional_address(addr: SocketAddr) -> io::Result<std::net::TcpListener> {
    let socket = new_socket(addr)?;
    if addr.is_ipv6() {
        socket.set_only_v6(true)?;
    }
    socket.bind(&addr.into())?;
    socket.listen(BACKLOG)?;
    Ok(socket.into())
}

/// Spawns the task that accepts connections, and adds it to [`Shared::accepting`]. Aborting that task
/// closes the port. If the task panics, the server stops.
pub(super) fn start(socket: std::net::TcpListener, shared: &Arc<Shared>) -> io::Result<()> {
    let _in_runtime = shared.runtime.enter();
    let task = accept(TcpListener::from_std(socket)?, Arc::clone(shared));
    shared.accepting.lock().push(tokio::spawn(Arc::clone(shared).run_essential(task)));
    Ok(())
}

async fn accept(listener: TcpListener, shared: Arc<Shared>) {
    while let Some((stream, remote)) = next_connection(&shared, || listener.accept()).await {
        // Configuring the socket fails only if the client has already disconnected.
        let Ok(peer) = configure_socket(&stream, remote) else { continue };
        let tls = shared.admission.tls.lock().clone();
        if let Some(permit) = admit(&shared, SockRef::from(&stream), tls.is_none()) {
            match tls {
                None => tokio::spawn(connection::serve(stream, peer, Arc::clone(&shared), permit)),
                Some(tls) => tokio::spawn(serve_tls(tls.accept(stream), peer, Arc::clone(&shared), permit)),
            };
        }
    }
}

/// Returns the next connection, or `None` once the server has stopped admitting connections.
pub(super) async fn next_connection<T, F: Future<Output = io::Result<T>>>(
    shared: &Shared,
    accept: impl Fn() -> F,
) -> Option<T> {
    loop {
        match shared.admission.unless_closed(accept()).await? {
            Ok(connection) => return Some(connection),
            // The likeliest cause is that the process is out of file descriptors, so a later try can succeed
            // once a connection has closed.
            Err(error) => {
                warn_limited!("cannot accept a connection: {error}");
                tokio::time::sleep(PAUSE_AFTER_ACCEPT_ERROR).await;
            }
        }
    }
}

/// Returns a permit that counts the socket towards the limit on open sockets. If that limit has been reached,
/// this returns `None`, after sending the client an error unless the client expects TLS.
pub(super) fn admit(shared: &Shared, socket: SockRef, is_plain_text: bool) -> Option<AdmissionPermit> {
    let permit = shared.admission.admit();
    if permit.is_none() {
        let refusal = shared.with_engine(|engine| engine.reject_connection());
        if is_plain_text {
            // The socket is about to be closed, so a failure to send does not matter.
            let _ = socket.send(&[b"-", refusal.text(), b"\r\n"].concat());
        }
    }
    permit
}

async fn serve_tls(
    handshake: tokio_rustls::Accept<TcpStream>,
    peer: Peer,
    shared: Arc<Shared>,
    permit: AdmissionPermit,
) {
    match shared.admission.unless_closed(tokio::time::timeout(TLS_HANDSHAKE_TIMEOUT, handshake)).await {
        Some(Ok(Ok(stream))) => connection::serve(stream, peer, shared, permit).await,
        Some(Ok(Err(error))) if error.kind() == io::ErrorKind::InvalidData => {
            warn_limited!(
                per_minute: 5,
                client = peer.remote,
                "TLS handshake failed ({error}); a client must use rediss:// and trust the certificate"
            );
        }
        _ => tracing::debug!(client = peer.remote, "a client left its TLS handshake unfinished"),
    }
}

/// Sets the socket's options, and returns the addresses of its two ends.
fn configure_socket(stream: &TcpStream, remote: SocketAddr) -> io::Result<Peer> {
    stream.set_nodelay(true)?;
    SockRef::from(stream).set_tcp_keepalive(&TcpKeepalive::new().with_time(KEEPALIVE))?;
    Ok(Peer { remote: remote.to_string(), local: stream.local_addr()?.to_string() })
}
