//! The client's top layer: the public types that programs use.

mod blocking;
mod client;
mod counters;
mod guard;
mod listing;
mod lock;
mod lock_info;
mod markers;
mod operator_tools;
mod redlock;
#[cfg(all(test, feature = "server"))]
mod simulated;

pub use self::client::Client;
pub use self::counters::{Latch, LeasedSemaphore, Permits, Semaphore};
pub use self::guard::Guard;
pub use self::listing::{HeldLock, LockKind};
pub use self::lock::{Lock, LockInfo};
pub use self::markers::{Fenced, Plain, Writer};
pub use self::redlock::Redlock;
