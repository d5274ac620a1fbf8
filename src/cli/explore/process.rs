//! Runs the user's test command once for each trial, captures its output and kills any leftover processes.

use std::collections::VecDeque;
use std::ffi::OsString;
use std::io::{self, PipeReader, Read};
use std::process::{ExitCode, Stdio};
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use process_wrap::tokio::CommandWrap;
use tokio::sync::oneshot;

use crate::cli::system::child::{self, Ended};
use crate::cli::system::watcher::ProcessWatcher;

/// Only this many bytes from the end of a run's output are kept.
const MAX_OUTPUT_BYTES: usize = 1 << 20;

/// How long to wait for the output to close. A daemon that the command started may keep it open.
const OUTPUT_CLOSE_TIMEOUT: Duration = Duration::from_millis(500);

/// How one run of the command went.
pub enum RunOutcome {
    /// The command ended by itself.
    Ended { ended: Ended, output: String },
    /// The command was killed at its time limit.
    TimedOut { output: String },
    /// The command could not start, or the explorer was interrupted. The explorer should exit with this code.
    Abandoned(ExitCode),
}

pub struct Runner<'a> {
    /// The command's program and arguments.
    words: &'a [OsString],
    /// The sandbox's URL.
    url: String,
    /// Detects when the explorer is interrupted, and kills the command's processes.
    watcher: ProcessWatcher,
}

impl Runner<'_> {
    pub fn new(words: &[OsString], url: String) -> io::Result<Runner<'_>> {
        Ok(Runner { words, url, watcher: ProcessWatcher::new()? })
    }

    /// Runs the command until it ends or the future `time_limit` completes.
    pub async fn run(&mut self, time_limit: impl Future) -> io::Result<RunOutcome> {
        let (reader, writer) = io::pipe()?;
        let mut command = child::command(self.words);
        command.env("REDIS_URL", &self.url).env("REDIS_URLS", &self.url);
        command.stdin(Stdio::null()).stdout(writer.try_clone()?).stderr(writer);
        let mut command = CommandWrap::from(tokio::process::Command::from(command));
        // Grouping lets the command be killed together with the processes that it starts.
        self.watcher.group_processes(&mut command);
        let mut process = match command.spawn() {
            Ok(process) => process,
            Err(error) => {
                let status = child::report_start_failure(self.words, &error);
                return Ok(RunOutcome::Abandoned(self.watcher.ended(status).exit()));
            }
        };
        // `command` holds the pipe's write end, which must close before the reader sees the end of the
        // output.
        drop(command);
        let output = Output::collect(reader)?;
        let (mut status, mut exit_code_if_interrupted) = (None, None);
        tokio::select! {
            biased;
            code = self.watcher.interrupted() => exit_code_if_interrupted = Some(code),
            ended = process.inner_mut().wait() => status = Some(ended?),
            _ = time_limit => {}
        }
        // Any process left from this run would disturb the next run.
        let was_cut_short = status.is_none();
        self.watcher.kill(&mut *process, was_cut_short).await?;
        Ok(match (status, exit_code_if_interrupted) {
            (Some(status), _) => {
                RunOutcome::Ended { ended: self.watcher.ended(status), output: output.text().await }
            }
            (None, Some(code)) => RunOutcome::Abandoned(code),
            (None, None) => RunOutcome::TimedOut { output: output.text().await },
        })
    }
}

/// The last [`MAX_OUTPUT_BYTES`] that a run has written to its standard output and error.
struct Output {
    bytes: Arc<Mutex<VecDeque<u8>>>,
    /// Completes at the end of the output, when the reading thread drops the sender.
    closed: oneshot::Receiver<()>,
}

impl Output {
    fn collect(mut reader: PipeReader) -> io::Result<Output> {
        let ((sender, closed), bytes) = (oneshot::channel(), Arc::<Mutex<VecDeque<u8>>>::default());
        let collected = Arc::clone(&bytes);
        std::thread::Builder::new().spawn(move || {
            let mut chunk = [0; 8192];
            while let Ok(count @ 1..) = reader.read(&mut chunk) {
                let mut bytes = collected.lock();
                bytes.extend(&chunk[..count]);
                let excess = bytes.len().saturating_sub(MAX_OUTPUT_BYTES);
                bytes.drain(..excess);
            }
            drop(sender);
        })?;
        Ok(Output { bytes, closed })
    }

    async fn text(self) -> String {
        let _still_open = tokio::time::timeout(OUTPUT_CLOSE_TIMEOUT, self.closed).await;
        String::from_utf8_lossy(self.bytes.lock().make_contiguous()).into_owned()
    }
}
