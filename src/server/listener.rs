//! Accepting connections.

use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use socket2::{Domain, SockRef, Socket, TcpKeepalive, Type};
use tokio::net::{TcpListener, TcpStream};

use super::connection;
use super::core::Core;
use crate::engine::Peer;

const BACKLOG: i32 = 4096;
/// So that a waiter whose machine has vanished leaves its queue in the end.
const KEEPALIVE: Duration = Duration::from_secs(60);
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
    loop {
        match listener.accept().await {
            Ok((stream, remote)) => {
                // Setting up fails only if the client has already gone.
                if let Ok(peer) = set_up(&stream, remote) {
                    tokio::spawn(connection::serve(stream, peer, Arc::clone(&core)));
                }
            }
            // Most likely out of descriptors, which passes when a client leaves.
            Err(error) => {
                tracing::warn!("cannot accept a connection: {error}");
                tokio::time::sleep(PAUSE_AFTER_ERROR).await;
            }
        }
    }
}

fn set_up(stream: &TcpStream, remote: SocketAddr) -> io::Result<Peer> {
    stream.set_nodelay(true)?;
    SockRef::from(stream).set_tcp_keepalive(&TcpKeepalive::new().with_time(KEEPALIVE))?;
    Ok(Peer { remote: remote.to_string(), local: stream.local_addr()?.to_string() })
}
