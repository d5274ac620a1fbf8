//! Starts the simulated Redis Sentinels of a sandbox, each as a small server on its own port. Their commands
//! are in `sandbox::sentinel`.

use std::fmt;
use std::io;
use std::net::{Ipv4Addr, SocketAddr};
use std::sync::Arc;

use super::Sandbox;
use crate::sandbox;
use crate::sandbox::sentinel::{self, Service};
use crate::server::shared::Shared;
use crate::server::{Server, StartError};

/// The smallest real deployment has three sentinels, and Redisson refuses to start with only one.
const SENTINEL_COUNT: u16 = 3;

/// Three Redis Sentinels that name a [`Sandbox`] as their primary, and announce its failovers. Dropping
/// this stops them.
///
/// ```
/// let sandbox = leasehold::Sandbox::start()?;
/// let sentinels = sandbox.start_sentinels("mymaster", 0)?;
/// assert_eq!(sentinels.addrs().len(), 3);
/// assert!(sentinels.url().starts_with("redis+sentinel://127.0.0.1:"));
/// # Ok::<(), leasehold::StartError>(())
/// ```
#[must_use = "dropping it stops the sentinels"]
pub struct Sentinels {
    name: String,
    servers: Vec<Server>,
}

impl Sandbox {
    /// Starts sentinels on loopback that report this sandbox as the primary of the service `name`. They
    /// listen on `first_port` and the two ports after it, or on free ports if `first_port` is 0.
    /// They need no password, but accept any password that a client sends.
    pub fn start_sentinels(&self, name: impl Into<String>, first_port: u16) -> Result<Sentinels, StartError> {
        let (weak_sandbox, mut primary) = (Arc::downgrade(&self.shared), self.addr());
        if primary.ip().is_unspecified() {
            primary.set_ip(Ipv4Addr::LOCALHOST.into());
        }
        let service = Arc::new(Service {
            name: name.into(),
            primary,
            // The epoch is the number of failovers so far.
            epoch: self.with_hooks(|hooks, _| hooks.failovers.subscribe()),
            fail_over: Box::new(move || {
                if let Some(shared) = weak_sandbox.upgrade() {
                    let session_kept_open = None;
                    shared.with_engine(|engine| sandbox::fail_over(engine, session_kept_open));
                }
            }),
            sentinels: Default::default(),
        });
        if first_port.checked_add(SENTINEL_COUNT - 1).is_none() {
            let cause = io::Error::new(io::ErrorKind::InvalidInput, "the sentinels' ports would pass 65535");
            return Err(StartError::Listen { addr: (Ipv4Addr::LOCALHOST, first_port).into(), cause });
        }
        let ports = (0..SENTINEL_COUNT).map(|offset| if first_port == 0 { 0 } else { first_port + offset });
        let servers =
            ports.map(|port| start_sentinel(Arc::clone(&service), port)).collect::<Result<_, _>>()?;
        Ok(Sentinels { name: service.name.clone(), servers })
    }
}

fn start_sentinel(service: Arc<Service>, port: u16) -> Result<Server, StartError> {
    let set_up = move |shared: &Arc<Shared>, addr| {
        let (mut epoch, sentinel_server) = (service.epoch.clone(), Arc::clone(shared));
        let mut announced_epoch = *epoch.borrow();
        shared.with_engine(|engine| sentinel::install(engine, service, addr));
        shared.runtime.spawn(async move {
            // Each failover raises the epoch by one. The wait fails once the sandbox is gone.
            while epoch.wait_for(|&epoch| epoch > announced_epoch).await.is_ok() {
                announced_epoch += 1;
                sentinel_server.with_engine(|engine| sentinel::announce_failover(engine, announced_epoch));
            }
        });
    };
    Server::builder().port(port).before_listening(set_up).start()
}

impl Sentinels {
    /// The addresses that the sentinels listen on.
    pub fn addrs(&self) -> Vec<SocketAddr> {
        self.servers.iter().map(Server::addr).collect()
    }

    /// The URL by which the lock client finds the sandbox through these sentinels, such as
    /// `redis+sentinel://127.0.0.1:26379,127.0.0.1:26380,127.0.0.1:26381/mymaster`. It has no password.
    pub fn url(&self) -> String {
        let addrs: Vec<_> = self.addrs().iter().map(SocketAddr::to_string).collect();
        format!("redis+sentinel://{}/{}", addrs.join(","), self.name)
    }
}

impl fmt::Debug for Sentinels {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.debug_struct("Sentinels").field("name", &self.name).field("addrs", &self.addrs()).finish()
    }
}
