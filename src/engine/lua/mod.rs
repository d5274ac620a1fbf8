//! Lua scripts: the Lua 5.1 that Redis runs, with its conversions and libraries.
//!
//! [`Scripts`] is the cache, and makes the interpreter when the first script arrives. A script's
//! `redis.call` borrows its arguments from Lua's stack and hands them to the [`Host`], whose reply goes
//! straight back onto that stack. Scripts share one VM but can leave nothing in it (`sandbox`), and one
//! that goes past a limit ends with an error (`limits`). All `unsafe` code is in `vm`.

mod bytecode;
mod cache;
mod helpers;
mod interpreter;
mod library;
mod limits;
mod result;
mod sandbox;
mod shebang;
mod sink;
#[cfg(test)]
mod tests;
mod vm;

pub(crate) use cache::{Script, Scripts};

use crate::resp::{Args, Outcome, Reply};

/// Runs a script's commands.
pub(crate) trait Host {
    fn call(&mut self, args: Args, reply: &mut dyn Reply) -> Outcome;

    fn has_command(&self, args: Args) -> bool;
}
