//! Chooses where the data is kept. Paths are relative to the `dir` setting, because the process has already
//! made that its working directory.

use std::path::{Path, PathBuf};

use super::network;
use super::settings::Settings;
use crate::cli::status::UsageError;

/// The directory for the journal, or `None` if the settings turn off both `appendonly` and `save`.
///
/// If `dir` or `dbfilename` is given, the directory is named after Redis's snapshot file. Otherwise it is
/// named after the server's port or socket, because test harnesses start several servers from one working
/// directory.
///
/// If Redis has left data that would be ignored, this fails when `dir` or `dbfilename` is given, and
/// otherwise warns.
pub fn directory(settings: &Settings) -> Result<Option<PathBuf>, UsageError> {
    let is_location_given = settings.has_dir || settings.dbfilename.is_some();
    // Port 0 means that the server does not use TCP.
    let mut name = match (network::port(settings), &settings.unixsocket) {
        _ if is_location_given => snapshot(settings).with_extension("").into_os_string(),
        (0, Some(socket)) => socket.into(),
        (port, _) => format!("dump-{port}").into(),
    };
    name.push(".leasehold");
    // As in Redis, snapshots are on unless `save` is given with an empty schedule.
    let has_snapshots = settings.save != Some(false);
    let is_persistent = settings.appendonly || has_snapshots;
    let directory = Some(PathBuf::from(name)).filter(|_| is_persistent);
    // Redis's files matter only until leasehold has data of its own.
    if let Some(file) =
        existing_redis_file(settings).filter(|_| !directory.as_deref().is_some_and(Path::exists))
    {
        let problem = format!("{file:?} is Redis's data, which leasehold cannot read");
        if is_location_given {
            return Err(UsageError(format!(
                "dir: {problem}; to start empty, move it away or choose another dir"
            )));
        }
        tracing::warn!("{problem}, so the server starts empty");
    }
    Ok(directory)
}

/// The file in which Redis would keep its snapshot.
fn snapshot(settings: &Settings) -> &Path {
    settings.dbfilename.as_deref().unwrap_or("dump.rdb".as_ref())
}

/// A file that Redis would load with these settings.
fn existing_redis_file(settings: &Settings) -> Option<&Path> {
    let files = if settings.appendonly {
        let directory = settings.appenddirname.as_deref().unwrap_or("appendonlydir".as_ref());
        vec![directory, settings.appendfilename.as_deref().unwrap_or("appendonly.aof".as_ref())]
    } else {
        vec![snapshot(settings)]
    };
    files.into_iter().find(|file| file.exists())
}
