//! The Redis protocol: requests in, replies out.

mod args;
mod error;
mod long_double;
pub(crate) mod number;
mod reply;
mod writer;

pub(crate) use args::Args;
pub(crate) use error::{Error, Outcome};
pub(crate) use long_double::LongDouble;
pub(crate) use reply::{Protocol, Reply};
pub(crate) use writer::Writer;
