//! The public [`Sandbox`] type: a server for tests, with a Rust method for each `SANDBOX.*` command.

mod control;
mod explorer;
mod port;
mod records;
mod sentinels;
mod tasks;

use std::fmt;
use std::net::SocketAddr;
use std::ops::Deref;
use std::sync::Arc;
use std::time::Duration;

pub use self::explorer::Explorer;
use self::port::Port;
pub use self::sentinels::Sentinels;
use super::shared::Shared;
use super::{Server, ServerBuilder, StartError, block_on};
use crate::engine::Engine;
use crate::sandbox::{self, Fault, Outage, SandboxHooks};

/// A [`Server`] for tests, with faults on demand and a record of who held each lock. A sandbox has all of a
/// server's methods. Clients in other languages control the sandbox through the `SANDBOX.*` commands.
///
/// ```
/// use leasehold::{Frame, Sandbox};
///
/// let sandbox = Sandbox::start()?;
/// sandbox.call(["SET", "door", "ann", "NX", "PX", "30000"]);
/// sandbox.failover();
/// assert_eq!(sandbox.call(["GET", "door"]), Frame::Null);
/// # Ok::<(), leasehold::StartError>(())
/// ```
pub struct Sandbox {
    server: Server,
    /// Closes and reopens the listening socket, to simulate outages.
    port: Arc<Port>,
}

impl ServerBuilder {
    /// Starts the server as a [`Sandbox`].
    pub fn start_sandbox(self) -> Result<Sandbox, StartError> {
        self.start_sandbox_with(|_, _| {})
    }

    /// Starts a sandbox. `setup` is called with the engine and the server's address, after the sandbox's
    /// features have been added to the engine and before any client can connect.
    fn start_sandbox_with(mut self, setup: fn(&mut Engine, SocketAddr)) -> Result<Sandbox, StartError> {
        // In a sandbox, each lock's fencing tokens count from 1, as they do on Redis.
        self.config.rising_tokens = false;
        let (outage_sender, outage_requests) = tokio::sync::mpsc::unbounded_channel();
        let other_ips = self.other_ips.clone();
        // As on Redis, a release is announced to all of the lock's subscribers at once.
        let server = self
            .broadcast_releases()
            .before_listening(move |shared, addr| {
                let (task_sender, task_receiver) = tokio::sync::mpsc::unbounded_channel();
                shared.with_engine(|engine| {
                    sandbox::install(engine, shared.clock.clone(), task_sender, outage_sender)
                });
                shared.with_engine(|engine| setup(engine, addr));
                shared.runtime.spawn(tasks::run_all(Arc::clone(shared), task_receiver));
            })
            .start()?;
        let port = Arc::new(Port::new(Arc::clone(&server.shared), server.addr, other_ips));
        server.shared.runtime.spawn(Arc::clone(&port).serve(outage_requests));
        Ok(Sandbox { server, port })
    }

    /// Starts a sandbox that is [a cluster](Sandbox::into_cluster) before any client can reach it.
    pub fn start_cluster_sandbox(self) -> Result<Sandbox, StartError> {
        self.start_sandbox_with(sandbox::emulate_cluster)
    }
}

impl Sandbox {
    /// Starts a sandbox on a free loopback port, with a clock that follows real time. For other settings, use
    /// [`Server::builder`].
    pub fn start() -> Result<Sandbox, StartError> {
        Server::builder().start_sandbox()
    }

    /// Makes the sandbox a Redis Cluster of one node, for clients that are set up for a cluster. It then
    /// refuses commands whose keys lie in different slots, and has only database 0.
    #[must_use]
    pub fn into_cluster(self) -> Sandbox {
        self.shared.with_engine(|engine| sandbox::emulate_cluster(engine, self.addr));
        self
    }

    /// Injects a fault, which stays in force until the returned value is dropped.
    ///
    /// # Panics
    ///
    /// Panics if the fault could never trigger, for example because its glob is malformed or its command does
    /// not exist.
    #[track_caller]
    pub fn inject(&self, fault: Fault) -> ActiveFault {
        match self.with_hooks(|hooks, engine| hooks.faults.add(engine, fault)) {
            Ok(id) => ActiveFault { shared: Arc::clone(&self.shared), id },
            Err(problem) => panic!("cannot inject the fault: {problem}"),
        }
    }

    /// The faults that can still trigger.
    pub fn faults(&self) -> Vec<Fault> {
        self.with_hooks(|hooks, _| hooks.faults.list()).into_iter().map(|(fault, _)| fault).collect()
    }

    /// Ends every fault.
    pub fn clear_faults(&self) {
        self.with_hooks(|hooks, _| hooks.faults.clear());
    }

    /// As [`advance`](Server::advance), but connected holders that renew their leases keep their locks while
    /// the clock moves. This simulates slow work, whereas `advance` simulates a paused process.
    pub fn advance_renewing(&self, span: Duration) {
        let shared = Arc::clone(&self.shared);
        // An error is ignored, since the task is cancelled if the server stops.
        let _ =
            block_on(self.shared.runtime.spawn(async move { tasks::advance_renewing(&shared, span).await }));
    }

    /// Saves the current data as the data of a simulated replica, for [`failover`](Sandbox::failover).
    pub fn checkpoint(&self) {
        self.shared.with_engine(sandbox::checkpoint);
    }

    /// Promotes the simulated replica. The data goes back to the checkpoint (or is emptied if there is
    /// none), scripts are forgotten, and every connection is dropped.
    pub fn failover(&self) {
        let session_kept_open = None;
        self.shared.with_engine(|engine| sandbox::fail_over(engine, session_kept_open));
    }

    /// Expires a key in database 0 now, as if its lease had ended. Returns whether there was such a key.
    pub fn expire(&self, key: impl AsRef<[u8]>) -> bool {
        let database = 0;
        self.shared.with_engine(|engine| sandbox::expire(engine, database, key.as_ref()))
    }

    /// Forgets data, scripts, faults, the checkpoint, the history of locks and the findings. The clock
    /// returns to the machine's time, and is frozen only if the sandbox started with a frozen clock.
    /// Connections stay open.
    pub fn reset(&self) {
        self.shared.with_engine(sandbox::reset);
    }

    /// Simulates an outage, which lasts until [`restart`](Sandbox::restart). Unlike [`Server::stop`], this
    /// does not end the server: [`shut_down`](Sandbox::shut_down) does.
    ///
    /// The sandbox drops every connection, and refuses new ones from this process and from others. The
    /// downtime counts against TTLs as it does on a durable server. However, a lock keeps at least 30 s of
    /// its lease, or all of its remaining lease if that was less than 30 s.
    pub fn stop(&self) {
        // Only a restart can fail, since only a restart binds the port.
        let _ = self.simulate_outage(Outage::Stop);
    }

    /// Stops the sandbox if it is running, and starts it again on the same port. It keeps its data, as a
    /// durable server does.
    pub fn restart(&self) -> Result<(), StartError> {
        self.simulate_outage(Outage::Restart)
    }

    /// As [`restart`](Sandbox::restart), but loses the data, like a server that keeps nothing on disk.
    pub fn restart_empty(&self) -> Result<(), StartError> {
        self.simulate_outage(Outage::RestartEmpty)
    }

    /// Ends the sandbox for good, as [`Server::stop`] ends a server.
    pub fn shut_down(self) -> Result<(), crate::JournalError> {
        self.server.stop()
    }

    fn simulate_outage(&self, outage: Outage) -> Result<(), StartError> {
        let session_kept_open = None;
        block_on(self.port.simulate_outage(outage, session_kept_open))
    }

    /// Calls `work` with the *hooks*: the state that a sandbox adds to the engine, such as its faults.
    fn with_hooks<T>(&self, work: impl FnOnce(&mut SandboxHooks, &Engine) -> T) -> T {
        self.shared.with_engine(|engine| sandbox::with_hooks(engine, work))
    }
}

impl Deref for Sandbox {
    type Target = Server;

    fn deref(&self) -> &Server {
        &self.server
    }
}

impl fmt::Debug for Sandbox {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.debug_struct("Sandbox").field("addr", &self.addr).finish_non_exhaustive()
    }
}

/// A [`Fault`] in force. Dropping it ends the fault.
#[must_use = "dropping it ends the fault; keep it in a variable such as `_fault`"]
pub struct ActiveFault {
    shared: Arc<Shared>,
    id: u64,
}

impl ActiveFault {
    /// How many times the fault has triggered, or 0 once it has been cleared.
    pub fn hits(&self) -> u64 {
        self.shared.with_engine(|engine| sandbox::with_hooks(engine, |hooks, _| hooks.faults.hits(self.id)))
    }
}

impl Drop for ActiveFault {
    fn drop(&mut self) {
        self.shared
            .with_engine(|engine| sandbox::with_hooks(engine, |hooks, _| hooks.faults.remove(self.id)));
    }
}

impl fmt::Debug for ActiveFault {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.debug_struct("ActiveFault").field("hits", &self.hits()).finish_non_exhaustive()
    }
}
