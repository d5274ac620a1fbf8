//! `leasehold run`, which is not available on Windows.
//!
//! `run` promises to end its command before the lock can pass to anyone else, even if `run` itself is
//! suspended. Windows offers job objects, but a job object ends the command only if `run` is killed.

use std::ffi::OsString;

use super::Exit;
use super::status::UsageError;

/// Run a command while holding a lock (not on Windows)
#[derive(clap::Args)]
pub struct Run {
    #[arg(hide = true, trailing_var_arg = true, allow_hyphen_values = true)]
    _arguments: Vec<OsString>,
}

impl Run {
    pub async fn run(self) -> Exit {
        let problem = "`run` is not available on Windows, where it could not promise to end the command before \
            the lock passes on; nothing was run. Use it under WSL, or take the lock with a client library";
        Err(UsageError(problem.into()).into())
    }
}

/// On Unix, `run` starts this binary again as a keeper, which supervises the command. That never happens on
/// Windows, so this returns `None`.
pub fn run_if_keeper() -> Option<Exit> {
    None
}
