//! The client's lowest layer: errors, options, durations, and the clock and runtime that a client runs on.

mod context;
mod durations;
mod error;
mod holder_or_waiter;
mod options;

pub(super) use self::context::{Backoff, Context};
pub use self::durations::{Lease, Wait};
pub(super) use self::durations::{check_lease_length, millis_rounded_up, minus_clock_drift, time_to_live};
pub use self::error::{Cause, Error, Loss, Outage};
pub use self::holder_or_waiter::HolderOrWaiter;
pub use self::options::ClientOptions;
pub(super) use self::options::Password;
