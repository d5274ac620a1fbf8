//! Every integration test, in one binary because linking is the slow part.

mod cases;
mod check;
mod cli;
mod client;
mod journal;
#[allow(dead_code, reason = "the live comparison uses the rest")]
#[path = "../../conformance/runner/mod.rs"]
mod runner;
mod sandbox;
mod scripts;
mod server;
