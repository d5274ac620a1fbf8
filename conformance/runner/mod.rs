//! Plays plain-text steps against a server and reports what it answered, byte for byte.
//!
//! The replay in `cargo test`, the recorder and the live comparison all go through this module, so they
//! cannot disagree about what a step means. `conformance/cases/README.md` describes the notation.

mod case;
mod relax;
mod reply;
mod step;
mod target;

pub use case::CaseFile;
pub use reply::Reply;
pub use step::{Action, Step};
pub use target::{Protocol, Target};
