//! Every integration test, in one binary because linking is the slow part.

mod cases;
mod check;
mod cli;
mod client;
mod journal;
#[allow(dead_code, reason = "the comparison with real servers uses the rest of this module")]
#[path = "../../conformance/runner/mod.rs"]
mod runner;
mod sandbox;
mod scripts;
mod server;
