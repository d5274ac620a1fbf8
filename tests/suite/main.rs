//! Every integration test, in one binary because linking is the slow part.

mod cli;
mod client;
mod journal;
mod sandbox;
mod scripts;
mod server;
