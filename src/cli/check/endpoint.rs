//! The server being checked, and the names that the probes may use on it.

use std::cell::RefCell;
use std::time::Duration;

use redis::{Client, Connection, ConnectionInfo, ErrorKind, RedisResult, ServerErrorKind};

/// How long to wait for a connection, a reply or a message.
pub const PATIENCE: Duration = Duration::from_secs(3);

/// Enough to land on one node of a cluster of fifty, 98 times in 100.
const TAG_ATTEMPTS: usize = 200;

pub struct Endpoint {
    client: Client,
    prefix: String,
    keys: RefCell<Vec<String>>,
}

impl Endpoint {
    /// Fails if the server cannot be reached or will not let us in.
    pub fn open(info: ConnectionInfo) -> RedisResult<Endpoint> {
        let mut endpoint =
            Endpoint { client: Client::open(info)?, prefix: String::new(), keys: RefCell::default() };
        let mut connection = endpoint.connect()?;
        redis::cmd("PING").exec(&mut connection)?;
        // A cluster's node serves only some hash tags. Finding one keeps the check on the node it was given.
        for _ in 0..TAG_ATTEMPTS {
            endpoint.prefix = format!("leasehold-check:{{{:016x}}}:", fastrand::u64(..));
            match redis::cmd("EXISTS").arg(&endpoint.prefix).exec(&mut connection) {
                Err(error) if error.kind() == ErrorKind::Server(ServerErrorKind::Moved) => {}
                _ => break,
            }
        }
        Ok(endpoint)
    }

    /// Each probe has its own connections, since a proxy may close one that sends what it does not know.
    pub fn connect(&self) -> RedisResult<Connection> {
        let connection = self.client.get_connection_with_timeout(PATIENCE)?;
        connection.set_read_timeout(Some(PATIENCE))?;
        connection.set_write_timeout(Some(PATIENCE))?;
        Ok(connection)
    }

    /// A key or channel name that nobody else uses. The key is removed when the check ends.
    pub fn name(&self, suffix: &str) -> String {
        let name = format!("{}{suffix}", self.prefix);
        self.keys.borrow_mut().push(name.clone());
        name
    }
}

impl Drop for Endpoint {
    fn drop(&mut self) {
        // Should this fail, the keys' TTLs remove them.
        let _ = self
            .connect()
            .and_then(|mut connection| redis::cmd("DEL").arg(self.keys.take()).exec(&mut connection));
    }
}
