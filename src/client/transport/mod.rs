//! The transport sends a request to the right server and returns its answer. It knows nothing about locks.
//!
//! The files are listed from the lowest layer to the highest:
//!
//! | File | Job |
//! |---|---|
//! | `url`, `address` | Parse a URL into a server's address, or the addresses of a service's sentinels |
//! | `socket` | Opens a TCP, TLS or Unix socket, and finds the password |
//! | `state` | Tracks whether a connection is open, and passes on the messages that its server pushes |
//! | `pipe` | Writes commands to one server |
//! | `batch` | Combines many script calls into one `EVAL` |
//! | `connection` | Adds the server's capabilities, batching and subscriptions to a pipe |
//! | `request`, `script`, `reply` | What is sent on a connection, and what comes back |
//! | `handshake` | Signs in, and learns what the server can do |
//! | `node` | One server's connections, opened again when they break |
//! | `sentinel`, `cluster` | Say which server is the primary |
//! | `deployment` | Finds the server and the connection for a key, with or without Sentinel or Cluster |
//! | `sending` | Sends a [`Request`], follows redirects and resends |
//! | `replicas`, `quorum`, `confirm` | Check that a lock's acquisition or renewal would survive a failover |
//! | `dialer` | Opens plain connections for `leasehold check` |
//!
//! A *command* is written once to one connection. A *request* is an operation that may take several commands,
//! since it may be resent. Messages that servers push are passed to a [`ConnectionObserver`], which a higher
//! layer supplies.

mod address;
mod batch;
mod cluster;
mod confirm;
mod connection;
mod deployment;
mod dialer;
mod handshake;
mod node;
mod pipe;
mod quorum;
mod replicas;
mod reply;
mod request;
mod script;
mod sending;
mod sentinel;
mod socket;
mod state;
mod url;

pub(super) use self::connection::Subscription;
pub(super) use self::deployment::{Deployment, Retries};
pub use self::dialer::Dialer;
pub(super) use self::handshake::Connector;
pub(super) use self::node::Location;
pub(super) use self::pipe::SentCommand;
pub(super) use self::quorum::majority_of;
pub(super) use self::reply::Reply;
pub(super) use self::request::{Answer, Request, RequestWriter, Route, SentRequest};
pub(super) use self::script::Script;
pub(super) use self::state::{ConnectionObserver, ConnectionState};
pub(super) use self::url::parse as parse_url;
