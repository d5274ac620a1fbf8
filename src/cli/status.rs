//! Exit statuses, numbered as in `sysexits.h` so that a script can tell the failures apart.

use std::ffi::OsStr;
use std::io;
use std::process::ExitCode;

use leasehold::Error;

use super::tell_user;

/// The status for a usage error, which is the one that clap uses.
const USAGE: u8 = 2;
/// The key holds something other than the expected kind of lock.
const WRONG_TYPE: u8 = 65;
/// The server is unreachable, replied with an error, or cannot hold the lock safely.
pub const UNAVAILABLE: u8 = 69;
/// The lock was lost while it was held.
pub const LOST: u8 = 70;
/// The lock was not acquired, because someone else holds it.
pub const BUSY: u8 = 75;
/// The server rejected the credentials, or the user lacks a permission.
const DENIED: u8 = 77;
/// The statuses that a shell gives for a program that it cannot run, and for one that it cannot find.
const CANNOT_RUN: u8 = 126;
const NOT_FOUND: u8 = 127;

/// A mistake in an option, or in a file that an option names.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct UsageError(pub String);

#[derive(Debug, thiserror::Error)]
#[error("{0:?} does not look like a lock, so it was left alone")]
pub struct NotALock(pub String);

/// Prints why a program did not start, and returns the exit status that a shell would use.
pub fn report_cannot_start(program: &OsStr, error: &io::Error) -> u8 {
    tell_user(format_args!("cannot run {program:?}: {error}"));
    if error.kind() == io::ErrorKind::NotFound { NOT_FOUND } else { CANNOT_RUN }
}

/// The status to exit with after this error.
pub fn of(error: &(dyn std::error::Error + 'static)) -> ExitCode {
    match error.downcast_ref() {
        None if error.is::<UsageError>() => USAGE.into(),
        None if error.is::<NotALock>() => WRONG_TYPE.into(),
        None => ExitCode::FAILURE,
        Some(Error::Busy { .. }) => BUSY.into(),
        Some(Error::Lost { .. }) => LOST.into(),
        Some(Error::Denied { .. }) => DENIED.into(),
        Some(Error::WrongType { .. }) => WRONG_TYPE.into(),
        Some(
            Error::Unavailable { .. }
            | Error::Unconfirmed { .. }
            | Error::Evicting { .. }
            | Error::Server { .. },
        ) => UNAVAILABLE.into(),
        Some(_) => USAGE.into(),
    }
}
