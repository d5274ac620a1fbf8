//! A small Redis-protocol server with native locks, and the lock client that goes with it.

mod clock;
#[cfg(feature = "server")]
mod engine;
mod layout;
mod link;
#[cfg(feature = "server")]
mod resp;

/// A reply to an in-process command.
pub use redis_protocol::resp3::types::BytesFrame as Frame;
