//! Clients for the simulation tests. Their servers run in this process, but the clients retry as they would
//! across a network.

use std::sync::Arc;

use super::client::Client;
use super::redlock::Redlock;
use crate::client::base::{ClientOptions, Context};
use crate::client::holding::ClientState;
use crate::client::transport::{Location, Retries};
use crate::local::LocalServer;

impl Client {
    /// The first server supplies the clock and the runtime. `seed` becomes the client's UUID, so it must be
    /// unique.
    pub(crate) fn simulated(servers: &[Arc<dyn LocalServer>], options: ClientOptions, seed: u64) -> Client {
        let uuid_bits = Some([seed, 0]);
        let context = Context::new(servers[0].clock(), servers[0].runtime(), options, uuid_bits);
        let locations = servers
            .iter()
            .enumerate()
            .map(|(node, server)| Location::Local(server.clone(), format!("node {node}")));
        Client::new(ClientState::new(context, locations.collect(), Retries::UntilTimeout))
    }

    pub(crate) fn into_redlock(self) -> Redlock {
        Redlock(self)
    }
}
