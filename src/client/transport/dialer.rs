//! Opens raw connections for `leasehold check`, with the same handling of URLs, passwords and TLS as the lock
//! client.

use redis::aio::{MultiplexedConnection, PubSub};
use redis::{AsyncConnectionConfig, RedisConnectionInfo, RedisError};

use super::address::Address;
use super::handshake::{Connector, sign_in_error};
use super::node::Location;
use super::socket::{Stream, explain};
use super::state::NoObserver;
use super::url;
use crate::client::base::{ClientOptions, Context, Error};
use crate::clock::Clock;

/// Opens RESP2 connections to one server. It is not part of the crate's stable API.
#[doc(hidden)]
pub struct Dialer {
    connector: std::sync::Arc<Connector>,
    address: Address,
}

impl Dialer {
    /// Reads the URL and, if it names sentinels, asks them for the primary.
    pub async fn new(url: &str, options: ClientOptions) -> Result<Dialer, Error> {
        options.check()?;
        // With `None`, the client's UUID is random.
        let fixed_uuid_bits = None;
        let context = Context::new(Clock::new(), tokio::runtime::Handle::current(), options, fixed_uuid_bits);
        let connector = Connector::new(&context, std::sync::Arc::new(NoObserver));
        let address = match url::parse(url)? {
            Location::Address(address) => address,
            Location::Sentinels(sentinels) => sentinels.find_primary(&connector).await?.address,
            Location::Local(..) => unreachable!("no URL names a server in this process"),
        };
        Ok(Dialer { connector, address })
    }

    /// The server's address, without credentials.
    pub fn address(&self) -> String {
        self.address.to_string()
    }

    /// Opens a connection for commands. Each command times out after [`ClientOptions::timeout`].
    pub async fn open_for_commands(&self) -> Result<MultiplexedConnection, Error> {
        let config =
            AsyncConnectionConfig::new().set_response_timeout(Some(self.connector.context.options.timeout));
        self.open(async |login, stream| {
            let (connection, io_task) =
                MultiplexedConnection::new_with_config(&login, stream, config).await?;
            tokio::spawn(io_task);
            Ok(connection)
        })
        .await
    }

    /// Opens a connection for subscriptions.
    pub async fn open_for_subscriptions(&self) -> Result<PubSub, Error> {
        self.open(async |login, stream| PubSub::new(&login, stream).await).await
    }

    /// Describes the error of a command that got no reply, and adds advice if any applies.
    pub fn explain(error: &RedisError) -> String {
        explain(error)
    }

    /// Opens a socket, and passes it to `sign_in` with the credentials. The two steps share one timeout.
    async fn open<T>(
        &self,
        sign_in: impl AsyncFnOnce(RedisConnectionInfo, Box<dyn Stream>) -> Result<T, RedisError>,
    ) -> Result<T, Error> {
        let Connector { context, sockets, .. } = &*self.connector;
        let opening = async {
            let login = sockets.login(&self.address)?.set_protocol(redis::ProtocolVersion::RESP2);
            let stream = sockets.open(&self.address).await?;
            sign_in(login, stream).await.map_err(|error| sign_in_error(&self.address, error))
        };
        context
            .with_timeout(context.options.timeout, opening)
            .await
            .unwrap_or_else(|| Err(Error::no_reply(&self.address())))
    }
}
