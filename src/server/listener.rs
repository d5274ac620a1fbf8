//! Accepting connections.

use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use socket2::{Domain, SockRef, Socket, TcpKeepalive, Type};
use tokio::net::{TcpListener, TcpStream};

use super::access::Ticket;
use super::connection;
use super::core::Core;
use crate::engine::Peer;

const BACKLOG: i32 = 4096;
/// So that a waiter whose machine has vanished leaves its queue in the end.
const KEEPALIVE: Duration = Duration::from_secs(60);
const HANDSHAKE_LIMIT: Duration = Duration::from_secs(10);
const PAUSE_AFTER_ERROR: Duration = Duration::from_millis(50);

/// Takes the port without listening, so that connections to it are refused.
pub(super) fn reserve(addr: SocketAddr) -> io::Result<Socket> {
    let socket = Socket::new(Domain::for_address(addr), Type::STREAM, None)?;
    // Lets a restart take its port back at once. On Windows it would let two servers share one.
    socket.set_reuse_address(cfg!(unix))?;
    socket.set_nonblocking(true)?;
    socket.bind(&addr.into())?;
    Ok(socket)
}

pub(super) fn bind(addr: SocketAddr) -> io::Result<(std::net::TcpListener, SocketAddr)> {
    let socket = reserve(addr)?;
    socket.listen(BACKLOG)?;
    let listener = std::net::TcpListener::from(socket);
    let addr = listener.local_addr()?;
    Ok((listener, addr))
}

/// Accepts connections until the task in [`Core::accepting`] is aborted, which closes the port.
pub(super) fn start(socket: std::net::TcpListener, core: &Arc<Core>) -> io::Result<()> {
    let _in_runtime = core.runtime.enter();
    *core.accepting.lock() = Some(tokio::spawn(accept(TcpListener::from_std(socket)?, Arc::clone(core))));
    Ok(())
}

async fn accept(listener: TcpListener, core: Arc<Core>) {
    while let Some((stream, remote)) = next(&core, || listener.accept()).await {
        // Setting up fails only if the client has already gone.
        let Ok(peer) = set_up(&stream, remote) else { continue };
        if let Some(ticket) = admit(&core, SockRef::from(&stream), core.door.tls.is_none()) {
            match &core.door.tls {
                None => tokio::spawn(connection::serve(stream, peer, Arc::clone(&core), ticket)),
                Some(tls) => tokio::spawn(serve_tls(tls.accept(stream), peer, Arc::clone(&core), ticket)),
            };
        }
    }
}

#[cfg(unix)]
pub(super) fn start_unix(file: super::access::SocketFile, core: &Arc<Core>) -> io::Result<()> {
    let (_in_runtime, core) = (core.runtime.enter(), Arc::clone(core));
    let listener = tokio::net::UnixListener::from_std(file.listener.try_clone()?)?;
    tokio::spawn(async move {
        let file = file;
        // Redis's form. `CLIENT LIST` separates its fields with spaces.
        let name = format!("{}:0", file.path.display()).replace(char::is_whitespace, "_");
        while let Some((stream, _)) = next(&core, || listener.accept()).await {
            if let Some(ticket) = admit(&core, SockRef::from(&stream), true) {
                let peer = Peer { remote: name.clone(), local: name.clone() };
                tokio::spawn(connection::serve(stream, peer, Arc::clone(&core), ticket));
            }
        }
    });
    Ok(())
}

/// The next connection, or `None` once the server takes no more.
async fn next<T, F: Future<Output = io::Result<T>>>(core: &Core, accept: impl Fn() -> F) -> Option<T> {
    let mut warned = false;
    loop {
        match core.door.while_open(accept()).await? {
            Ok(connection) => return Some(connection),
            // Most likely the whole process is out of descriptors, which passes when something closes.
            Err(error) if !std::mem::replace(&mut warned, true) => {
                tracing::warn!("cannot accept a connection: {error}");
            }
            Err(_) => tokio::time::sleep(PAUSE_AFTER_ERROR).await,
        }
    }
}

/// A socket for which there is no descriptor to spare is refused on the spot.
fn admit(core: &Core, socket: SockRef, in_clear: bool) -> Option<Ticket> {
    let ticket = core.door.admit();
    if ticket.is_none() {
        let refusal = core.with_engine(|engine| engine.turn_away());
        let _gone = in_clear.then(|| socket.send(&[b"-", refusal.text(), b"\r\n"].concat()));
    }
    ticket
}

async fn serve_tls(handshake: tokio_rustls::Accept<TcpStream>, peer: Peer, core: Arc<Core>, ticket: Ticket) {
    match core.door.while_open(tokio::time::timeout(HANDSHAKE_LIMIT, handshake)).await {
        Some(Ok(Ok(stream))) => connection::serve(stream, peer, core, ticket).await,
        Some(Ok(Err(error))) if error.kind() == io::ErrorKind::InvalidData => {
            tracing::warn!(
                client = peer.remote,
                "TLS handshake failed ({error}); a client must use rediss:// and trust the certificate"
            );
        }
        _ => tracing::debug!(client = peer.remote, "a client left its TLS handshake unfinished"),
    }
}

fn set_up(stream: &TcpStream, remote: SocketAddr) -> io::Result<Peer> {
    stream.set_nodelay(true)?;
    SockRef::from(stream).set_tcp_keepalive(&TcpKeepalive::new().with_time(KEEPALIVE))?;
    Ok(Peer { remote: remote.to_string(), local: stream.local_addr()?.to_string() })
}
