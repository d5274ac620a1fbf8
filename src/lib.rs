//! A small Redis-protocol server with native locks, and the lock client that goes with it.

#[cfg(feature = "client")]
mod client;
#[cfg_attr(not(all(feature = "client", feature = "server")), allow(dead_code))]
mod clock;
#[cfg(feature = "server")]
mod engine;
#[cfg(all(feature = "server", any(test, fuzzing)))]
#[path = "../fuzz/checks.rs"]
pub mod fuzzing;
#[cfg(feature = "server")]
mod journal;
mod layout;
#[cfg_attr(not(all(feature = "client", feature = "server")), allow(dead_code))]
mod link;
#[cfg(feature = "server")]
mod resp;
#[cfg(feature = "server")]
mod sandbox;
#[cfg(feature = "server")]
mod server;
#[cfg(all(test, feature = "client", feature = "server"))]
mod simulation;

/// A reply to an in-process command.
pub use redis_protocol::resp3::types::BytesFrame as Frame;

#[cfg(feature = "client")]
pub use self::client::{
    Client, ClientOptions, Error, Fenced, Guard, HeldLock, Latch, Lease, LeasedSemaphore, Lock, LockInfo,
    LockKind, Loss, Outage, Permits, Plain, Redlock, Semaphore, Wait, Writer,
};
#[cfg(feature = "server")]
pub use self::journal::JournalError;
#[cfg(feature = "server")]
pub use self::sandbox::{EventKind, Fault, Finding, FindingKind, History, LockEvent};
#[cfg(feature = "server")]
pub use self::server::{
    ActiveFault, Connection, PendingReply, Sandbox, Server, ServerBuilder, StartError, TlsError,
};
