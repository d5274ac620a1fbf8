//! Takes a sandbox down and brings it back on the same TCP port, to simulate an outage or a restart.

use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;

use socket2::Socket;
use tokio::sync::Mutex;
use tokio::sync::mpsc::UnboundedReceiver;

use crate::engine::{Engine, SessionId};
use crate::sandbox::{self, Checkpoint, Outage, OutageRequest};
use crate::server::shared::Shared;
use crate::server::{Connection, StartError, block_on, listener};

/// A sandbox's TCP port, which is closed during an outage and reopened afterwards.
pub(super) struct Port {
    shared: Arc<Shared>,
    addr: SocketAddr,
    /// The other addresses on which the sandbox listens, with the same port.
    other_ips: Vec<IpAddr>,
    /// While the sandbox is down, a socket for each address, bound so that no other process gets the port.
    reservation: Mutex<Vec<Socket>>,
}

impl Port {
    pub fn new(shared: Arc<Shared>, addr: SocketAddr, other_ips: Vec<IpAddr>) -> Port {
        Port { shared, addr, other_ips, reservation: Mutex::default() }
    }

    /// Carries out the outages that clients ask for, in order.
    pub async fn serve(self: Arc<Port>, mut requests: UnboundedReceiver<OutageRequest>) {
        while let Some(OutageRequest { outage, sender: requester, reply: deferred }) = requests.recv().await {
            let result = self.simulate_outage(outage, Some(requester)).await;
            self.shared.with_engine(|engine| {
                engine.send_deferred(deferred, |reply| match result {
                    Ok(()) => reply.ok(),
                    Err(error) => reply.error(format!("ERR {error}").as_bytes()),
                });
            });
        }
    }

    /// Takes the sandbox down, and brings it back up unless `outage` is `Stop`. Every connection is dropped
    /// except `kept_open`, which asked for the outage and may later ask for a restart.
    pub async fn simulate_outage(
        &self,
        outage: Outage,
        kept_open: Option<SessionId>,
    ) -> Result<(), StartError> {
        let mut reservation = self.reservation.lock().await;
        self.shared.with_engine(|engine| {
            set_down(engine, true);
            // This closes the connections and empties the script cache, so `Stop` needs it too.
            sandbox::simulate_restart(engine, kept_open);
            // No key expires until `Engine::resume`.
            engine.suspend();
        });
        let accept_tasks = std::mem::take(&mut *self.shared.accepting.lock());
        for task in accept_tasks {
            task.abort();
            let _cancelled = task.await;
        }
        if reservation.is_empty() {
            let others = self.other_ips.iter().map(|&ip| SocketAddr::new(ip, self.addr.port()));
            // If reserving fails, the only risk is that another process takes the port before the restart.
            reservation.extend(others.chain([self.addr]).flat_map(listener::reserve));
        }
        match outage {
            Outage::Stop => return Ok(()),
            Outage::Restart => {}
            // Restoring an empty checkpoint removes all the data.
            Outage::RestartEmpty => self.shared.with_engine(|engine| Checkpoint::default().restore(engine)),
        }
        self.shared.with_engine(Engine::resume);
        reservation.clear();
        let (sockets, _) = listener::bind_all(self.addr, &self.other_ips)?;
        self.shared.with_engine(|engine| set_down(engine, false));
        let started = sockets.into_iter().try_for_each(|socket| listener::start(socket, &self.shared));
        started.map_err(|cause| StartError::Listen { addr: self.addr, cause })
    }

    /// Opens a connection for the test's own commands. This works even while the sandbox is down.
    pub fn control_connection(&self) -> Connection {
        // Holding this mutex keeps an outage from starting or ending while the connection is opened.
        let _reservation = block_on(self.reservation.lock());
        let was_down = self.shared.with_engine(|engine| set_down(engine, false));
        let connection = Connection::open(&self.shared);
        self.shared.with_engine(|engine| set_down(engine, was_down));
        connection
    }
}

/// Marks the sandbox as down or up, and returns whether it was down before.
fn set_down(engine: &mut Engine, is_down: bool) -> bool {
    sandbox::with_hooks(engine, |hooks, _| std::mem::replace(&mut hooks.is_down, is_down))
}
