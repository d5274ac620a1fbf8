//! Lua scripting: the Lua 5.1 that Redis runs, with Redis's conversions and libraries.
//!
//! [`Scripts`] is the script cache, and creates the interpreter when the first script arrives. A script's
//! `redis.call` passes its arguments from Lua's stack to the [`Host`], which is the engine. The command
//! writes its reply straight back onto that stack.
//!
//! All scripts share one Lua VM, but no script can change what a later script sees (see `globals`). A script
//! that exceeds a limit ends with an error (see `limits`). All `unsafe` code is in `vm`.

mod bytecode;
mod cache;
mod globals;
mod helpers;
mod interpreter;
mod library;
mod limits;
mod parameters;
mod result;
mod shebang;
mod sink;
#[cfg(test)]
mod tests;
mod vm;

pub(crate) use cache::{Script, Scripts};

use crate::resp::{Args, Outcome, Reply};

/// Runs a script's commands.
pub(crate) trait Host {
    /// Runs one command, for `redis.call`.
    fn call(&mut self, args: Args, reply: &mut dyn Reply) -> Outcome;

    /// Whether the arguments name a command, for `redis.acl_check_cmd`.
    fn has_command(&self, args: Args) -> bool;
}
